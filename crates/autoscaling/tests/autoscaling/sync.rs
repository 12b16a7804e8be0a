//! Mirrors, scaling through them, handovers and deletions.

use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::openshift;
use crate::support::samples::{machine_set, provider_spec_patch};
use crate::support::*;

const CPU: &str = "capacity.cluster-autoscaler.kubernetes.io/cpu";

fn template_name(set: &Value) -> &str {
    text(&set["spec"]["template"]["spec"]["infrastructureRef"]["name"])
}

async fn until_none(admin: &Actor, set: &str, kinds: &[Kind]) {
    for kind in kinds {
        until(async || match admin.list(*kind, set).await.pop() {
            Some(left) => Err(format!("{left} is left")),
            None => Ok(()),
        })
        .await;
    }
}

#[tokio::test]
async fn a_set_is_mirrored_scaled_through_its_mirror_handed_over_and_back() {
    let world = openshift().await;
    let (admin, autoscaler) = (world.admin(), world.autoscaler());
    let user_data = json!({"stringData": {"userData": "ignite"}});
    admin
        .create(SECRET, "worker-user-data", user_data)
        .await
        .unwrap();
    admin
        .create(MAPI_SET, "life", machine_set("life", 2))
        .await
        .unwrap();
    let machines = admin.until_machines("life", 2).await;

    let has_counts =
        |set: &Value| set["status"]["readyReplicas"] == 2 && annotation(set, CPU) == "4";
    let mirror = admin.until(CAPI_SET, "life", has_counts).await;
    assert_eq!(
        annotation(&mirror, "capacity.cluster-autoscaler.kubernetes.io/memory"),
        "17179869184"
    );
    assert_eq!(mirror["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    let machine = admin
        .until(CAPI_MACHINE, &machines[0], |machine| {
            machine["status"]["phase"] == "Running"
        })
        .await;
    let original = admin.get(MAPI_MACHINE, &machines[0]).await;
    let azure = admin.get(AZURE_MACHINE, &machines[0]).await;
    assert_eq!(machine["status"]["nodeRef"]["name"], machines[0]);
    assert_eq!(
        machine["metadata"]["ownerReferences"][0]["uid"],
        mirror["metadata"]["uid"]
    );
    for half in [&machine, &azure] {
        assert_eq!(half["spec"]["providerID"], original["spec"]["providerID"]);
    }
    for paused in [
        &mirror,
        &machine,
        &azure,
        &admin.get(TEMPLATE, template_name(&mirror)).await,
    ] {
        assert_eq!(annotation(paused, PAUSED), "");
    }
    let copy = admin
        .until(
            SECRET.within(CAPI_SET.namespace),
            "worker-user-data",
            Value::is_object,
        )
        .await;
    assert_eq!(
        copy["data"],
        json!({"value": "aWduaXRl", "format": "aWduaXRpb24="})
    );

    // A new VM size creates a new template, and the old one is deleted.
    admin
        .patch(
            MAPI_SET,
            "life",
            provider_spec_patch(json!({"vmSize": "Standard_D8s_v5"})),
        )
        .await
        .unwrap();
    admin
        .until(CAPI_SET, "life", |set| annotation(set, CPU) == "8")
        .await;
    admin
        .until(TEMPLATE, template_name(&mirror), Value::is_null)
        .await;

    // The set would remove its newest Machine. The mark reaches it first, even after a restart.
    autoscaler.scale(CAPI_SET, "life", 3).await.unwrap();
    admin.until_machines("life", 3).await;
    world.stop().await;
    world.mark_mirror(&machines[0]).await;
    autoscaler.scale(CAPI_SET, "life", 2).await.unwrap();
    world.restart();
    let left = admin.until_machines("life", 2).await;
    assert!(!left.contains(&machines[0]), "{left:?}");
    admin
        .until(AZURE_MACHINE, &machines[0], Value::is_null)
        .await;

    let before = admin.get(MAPI_SET, "life").await;
    let after = admin.hand_over(MAPI_SET, "life", "ClusterAPI").await;
    assert_eq!(after["spec"]["template"], before["spec"]["template"]);
    let set = admin.get(CAPI_SET, "life").await;
    let template = admin.get(TEMPLATE, template_name(&set)).await;
    assert!(annotation(&set, PAUSED).is_null() && annotation(&template, PAUSED).is_null());

    // Cluster API's template now decides, and its Machines get mirrors.
    let larger = merged(
        template["spec"].clone(),
        json!({"template": {"spec": {"vmSize": "Standard_D16s_v5"}}}),
    );
    admin
        .create(TEMPLATE, "larger", json!({"spec": larger}))
        .await
        .unwrap();
    let edit = json!({"spec": {"replicas": 3, "template": {"spec": {"infrastructureRef": {"name": "larger"}}}}});
    until(async || admin.patch(CAPI_SET, "life", edit.clone()).await).await;
    let all = admin.until_machines("life", 3).await;
    let newest = all.iter().find(|name| !left.contains(name)).unwrap();
    let newest = admin
        .until(MAPI_MACHINE, newest, |machine| {
            is_settled(machine, "ClusterAPI")
        })
        .await;
    assert_eq!(
        newest["spec"]["providerSpec"]["value"]["vmSize"],
        "Standard_D16s_v5"
    );
    assert_eq!(
        annotation(&admin.get(CAPI_SET, "life").await, CPU),
        &Value::Null
    );

    let back = admin.hand_over(MAPI_SET, "life", "MachineAPI").await;
    assert_eq!(
        back.pointer(samples::PROVIDER_SPEC).unwrap()["vmSize"],
        "Standard_D16s_v5"
    );
    assert_eq!(admin.until_machines("life", 3).await, all);

    admin
        .delete(MAPI_SET, "life", DeleteParams::background())
        .await;
    until_none(
        &admin,
        "life",
        &[MAPI_MACHINE, CAPI_MACHINE, AZURE_MACHINE, TEMPLATE],
    )
    .await;
    assert!(
        admin.get(CAPI_SET, "life").await.is_null()
            && admin.get(TEMPLATE, "larger").await.is_object()
    );
}

#[tokio::test]
async fn when_both_halves_change_the_authoritative_one_wins_and_marks_are_withdrawn() {
    let world = openshift().await;
    let (admin, autoscaler) = (world.admin(), world.autoscaler());
    admin
        .create(MAPI_SET, "clash", machine_set("clash", 2))
        .await
        .unwrap();
    let machines = admin.until_machines("clash", 2).await;
    admin
        .until(CAPI_SET, "clash", |set| {
            set["metadata"]["annotations"]
                .to_string()
                .contains("agreed")
        })
        .await;
    world.stop().await;
    world.mark_mirror(&machines[0]).await;
    autoscaler.scale(CAPI_SET, "clash", 1).await.unwrap();
    admin.scale(MAPI_SET, "clash", 3).await.unwrap();
    world.restart();

    let all = admin.until_machines("clash", 3).await;
    assert!(machines.iter().all(|name| all.contains(name)));
    assert!(annotation(&admin.get(MAPI_MACHINE, &machines[0]).await, MAPI_MARK).is_null());
    assert!(annotation(&admin.get(CAPI_MACHINE, &machines[0]).await, CAPI_MARK).is_null());

    // A scale-down that was under way has lost its mark, and must not take another Machine.
    admin
        .until(MAPI_SET, "clash", |set| set["status"]["readyReplicas"] == 3)
        .await;
    autoscaler.scale(CAPI_SET, "clash", 2).await.unwrap();
    until(async || {
        let events = admin.api(EVENT).list(&Default::default()).await.unwrap();
        let events = json!(events.items).to_string();
        events
            .contains("would remove a Machine that is not marked")
            .then_some(())
            .ok_or(events)
    })
    .await;
    assert_eq!(admin.until_machines("clash", 3).await, all);
}

#[tokio::test]
async fn a_set_that_does_not_convert_says_why_and_still_scales() {
    let world = openshift().await;
    let (admin, autoscaler) = (world.admin(), world.autoscaler());
    let unconverted = async |name| {
        admin
            .until_reason(
                MAPI_SET,
                name,
                "Synchronized",
                "FailedToConvertMAPIMachineSetToCAPI",
            )
            .await
    };
    let taints = json!({"spec": {"template": {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}}});
    admin
        .create(
            MAPI_SET,
            "tainted",
            merged(machine_set("tainted", 0), taints),
        )
        .await
        .unwrap();
    // OpenShift's core has the gate on.
    if shipped::has_openshifts_core() {
        let has_taint = |set: &Value| set["spec"]["template"]["spec"]["taints"][0]["key"] == "gpu";
        admin.until(CAPI_SET, "tainted", has_taint).await;
    } else {
        assert!(
            unconverted("tainted")
                .await
                .contains("MachineTaintPropagation")
        );
        assert!(admin.get(CAPI_SET, "tainted").await.is_null());
    }
    admin
        .delete(MAPI_SET, "tainted", DeleteParams::background())
        .await;
    until_none(&admin, "tainted", &[TEMPLATE]).await;

    let elsewhere =
        json!({"metadata": {"labels": {"machine.openshift.io/cluster-api-cluster": "oak"}}});
    admin
        .create(
            MAPI_SET,
            "stray",
            merged(machine_set("stray", 0), elsewhere),
        )
        .await
        .unwrap();
    let message = admin
        .until_reason(
            MAPI_SET,
            "stray",
            "Synchronized",
            "FailedToGetCAPIInfraResources",
        )
        .await;
    assert!(
        message.contains("no Cluster openshift-cluster-api/oak"),
        "{message}"
    );

    admin
        .create(MAPI_SET, "odd", machine_set("odd", 0))
        .await
        .unwrap();
    admin.until(CAPI_SET, "odd", Value::is_object).await;
    let edit = merged(
        provider_spec_patch(json!({"natRule": 2})),
        json!({"spec": {"authoritativeAPI": "ClusterAPI"}}),
    );
    admin.patch(MAPI_SET, "odd", edit).await.unwrap();
    assert!(
        unconverted("odd")
            .await
            .contains("providerSpec.value.natRule")
    );
    autoscaler.scale(CAPI_SET, "odd", 1).await.unwrap();
    let set = admin
        .until(MAPI_SET, "odd", |set| set["status"]["replicas"] == 1)
        .await;
    assert_eq!(set["status"]["authoritativeAPI"], "MachineAPI");

    // Its Machine has no mirror, so Cluster API would make a second one.
    admin
        .patch(
            MAPI_SET,
            "odd",
            provider_spec_patch(json!({"natRule": null})),
        )
        .await
        .unwrap();
    let message = admin
        .until_reason(MAPI_SET, "odd", "Synchronized", "ResourceSynchronized")
        .await;
    assert!(message.contains("in the Machine API only"), "{message}");
}

#[tokio::test]
async fn deleting_a_mirror_or_orphaning_a_set_removes_no_machine() {
    let world = openshift().await;
    let admin = world.admin();
    for (set, active, params) in [
        ("left", "ClusterAPI", DeleteParams::background()),
        ("swept", "ClusterAPI", DeleteParams::foreground()),
        ("orphaned", "MachineAPI", DeleteParams::orphan()),
    ] {
        let authority = json!({"spec": {"authoritativeAPI": active}});
        admin
            .create(MAPI_SET, set, merged(machine_set(set, 1), authority))
            .await
            .unwrap();
        let machine = admin.until_machines(set, 1).await.remove(0);
        admin.delete(MAPI_SET, set, params).await;
        admin.until(MAPI_SET, set, Value::is_null).await;

        let is_orphan = |machine: &Value| machine["metadata"]["ownerReferences"].is_null();
        let (real, mirror) = if active == "ClusterAPI" {
            (CAPI_MACHINE, MAPI_MACHINE)
        } else {
            (MAPI_MACHINE, CAPI_MACHINE)
        };
        admin.until(mirror, &machine, is_orphan).await;
        let machine = admin.get(real, &machine).await;
        assert!(
            machine.is_object() && machine["metadata"]["deletionTimestamp"].is_null(),
            "{set}"
        );
        assert_eq!(
            admin.get(CAPI_SET, set).await.is_object(),
            active == "ClusterAPI"
        );
    }

    // In contrast, deleting a mirror in Cluster API deletes the whole pair.
    admin
        .create(MAPI_SET, "doomed", machine_set("doomed", 1))
        .await
        .unwrap();
    admin.until_machines("doomed", 1).await;
    admin
        .delete(CAPI_SET, "doomed", DeleteParams::background())
        .await;
    admin.until(MAPI_SET, "doomed", Value::is_null).await;
    until_none(
        &admin,
        "doomed",
        &[MAPI_MACHINE, CAPI_MACHINE, AZURE_MACHINE, TEMPLATE],
    )
    .await;
}
