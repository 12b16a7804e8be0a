//! What OpenShift has around the sync: its policies, its accounts, and an AzureCluster without a
//! subscription.

use capz_autoscaling::Settings;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::limits::limits;
use crate::openshift;
use crate::support::samples::{SUBSCRIPTION, machine_set};
use crate::support::*;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const POLICY: Kind = Kind::new(ADMISSION, "ValidatingAdmissionPolicy", "");
const BINDING: Kind = Kind::new(ADMISSION, "ValidatingAdmissionPolicyBinding", "");
const OPENSHIFTS: &str = "cluster-api-machine-vap";

/// A policy with the name of OpenShift's. Like that, it lets only one account change the set `locked`.
fn lock() -> [Value; 2] {
    let rule = json!({"apiGroups": ["cluster.x-k8s.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["machinesets"], "resourceNames": ["locked"]});
    let expression = "object.spec == oldObject.spec || request.userInfo.username == 'system:serviceaccount:openshift-cluster-api:capi-controllers'";
    [
        POLICY.object(OPENSHIFTS, json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]}})),
        BINDING.object(OPENSHIFTS, json!({"spec": {"policyName": OPENSHIFTS, "validationActions": ["Deny"]}})),
    ]
}

#[tokio::test]
async fn the_sync_writes_as_the_account_that_openshifts_policies_exempt() {
    let world = openshift().await;
    let admin = world.admin();
    if !has_openshifts_manifests() {
        world.sandbox.apply(&lock()).await.unwrap();
    }
    admin
        .create(MAPI_SET, "locked", machine_set("locked", 0))
        .await
        .unwrap();
    admin.until(CAPI_SET, "locked", Value::is_object).await;
    let manager = world
        .unrestricted("system:serviceaccount:capz-system:capz-manager")
        .dry();
    let scale = json!({"spec": {"replicas": 1}});
    let is_refused = async || manager.patch(CAPI_SET, "locked", scale.clone()).await.err();
    until(async || is_refused().await.ok_or("allowed".to_owned())).await;
    admin.patch(MAPI_SET, "locked", scale).await.unwrap();
    admin.until_machines("locked", 1).await;

    admin
        .create(LIMITS, "locked", limits(MAPI_SET.reference("locked"), 0, 2))
        .await
        .unwrap();
    let message = admin
        .until_reason(LIMITS, "locked", "Ready", "MirrorReadOnly")
        .await;
    assert!(message.contains("can grow but not shrink"), "{message}");
    if !has_openshifts_manifests() {
        admin
            .delete(BINDING, OPENSHIFTS, DeleteParams::default())
            .await;
        admin
            .until_reason(LIMITS, "locked", "Ready", crate::limits::READY)
            .await;
    }
}

#[tokio::test]
async fn our_policies_exempt_openshifts_core_and_provider() {
    let world = openshift().await;
    let admin = world.admin();
    admin
        .create(MAPI_SET, "exempt", machine_set("exempt", 1))
        .await
        .unwrap();
    let machine = admin.until_machines("exempt", 1).await.remove(0);
    let write = annotation_patch("clusterctl.cluster.x-k8s.io/block-move", "true");
    let outcome = async |account: &str| {
        let actor = world.unrestricted(&format!(
            "system:serviceaccount:openshift-cluster-api:{account}"
        ));
        actor
            .dry()
            .patch(AZURE_MACHINE, &machine, write.clone())
            .await
    };
    until(async || outcome("default").await.err().ok_or("allowed".to_owned())).await;
    assert_eq!(
        [outcome("capi-manager").await, outcome("capz-manager").await],
        [Ok(()), Ok(())]
    );
}

/// OpenShift's policies would refuse the set's own write.
#[tokio::test]
async fn the_sync_gives_a_mirror_what_its_set_in_cluster_api_would_write() {
    let world = openshift().await;
    let admin = world.admin();
    admin
        .create(MAPI_SET, "mixed", machine_set("mixed", 1))
        .await
        .unwrap();
    let machine = admin.until_machines("mixed", 1).await.remove(0);
    admin.hand_over(MAPI_SET, "mixed", "ClusterAPI").await;
    let counts_it = |set: &Value| {
        condition(set, "Paused")["status"] == "False" && set["status"]["readyReplicas"] == 1
    };
    admin.until(CAPI_SET, "mixed", counts_it).await;
    let mirror = admin.get(CAPI_MACHINE, &machine).await;
    assert_eq!(condition(&mirror, "Ready")["status"], "True");
    // While the set is paused, only the sync can be the writer.
    let edit = json!({"spec": {"template": {"spec": {"minReadySeconds": 7}}}});
    let cluster = Kind::new("cluster.x-k8s.io/v1beta2", "Cluster", CAPI_SET.namespace);
    let pause = async |is_paused: bool| {
        admin
            .patch(
                cluster,
                samples::CLUSTER,
                json!({"spec": {"paused": is_paused}}),
            )
            .await
            .unwrap()
    };
    pause(true).await;
    admin
        .until(CAPI_SET, "mixed", |set| {
            condition(set, "Paused")["status"] == "True"
        })
        .await;
    until(async || admin.patch(CAPI_SET, "mixed", edit.clone()).await).await;
    let mirror = admin
        .until(CAPI_MACHINE, &machine, |it| {
            it["spec"]["minReadySeconds"] == 7
        })
        .await;
    pause(false).await;
    assert_eq!(
        mirror["metadata"]["labels"]["cluster.x-k8s.io/set-name"],
        "mixed"
    );
}

#[tokio::test]
async fn the_subscription_is_the_managers_default_or_else_that_of_openshifts_provider() {
    const OWN: &str = "99999999-2222-3333-4444-555555555555";
    let world = openshift().await;
    let admin = world.admin();
    for (set, own, expected) in [("ours", Some(OWN), OWN), ("theirs", None, SUBSCRIPTION)] {
        let default_subscription = own.map(str::to_owned);
        world.stop().await;
        world.restart_with(Settings {
            default_subscription,
            ..Settings::default()
        });
        admin
            .create(MAPI_SET, set, machine_set(set, 0))
            .await
            .unwrap();
        admin.until(CAPI_SET, set, Value::is_object).await;
        let template = admin.list(TEMPLATE, set).await.remove(0);
        let image = text(&template["spec"]["template"]["spec"]["image"]["id"]);
        assert!(
            image.starts_with(&format!("/subscriptions/{expected}/")),
            "{image}"
        );
    }
}
