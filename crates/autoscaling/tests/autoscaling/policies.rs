//! Who may write what, on each half under each authority.

use serde_json::{Value, json};

use crate::openshift;
use crate::support::samples::machine_set;
use crate::support::*;

const AGREED: &str = "sigs.k8s.io/cluster-api-provider-azure-sync-agreed";

/// Who, besides the sync, may make a write to a mirror.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Allowed {
    Autoscaler,
    Administrator,
    Nobody,
}

/// The kind, the write (null for `/scale`), and who may make it while that half is a mirror.
fn writes() -> Vec<(Kind, Value, Allowed)> {
    let label = |key: &str| json!({"metadata": {"labels": {key: "blue"}}});
    let mut writes = Vec::new();
    for (set, machine, mark) in [
        (MAPI_SET, MAPI_MACHINE, MAPI_MARK),
        (CAPI_SET, CAPI_MACHINE, CAPI_MARK),
    ] {
        let limit = mark.replace(
            "delete-machine",
            "cluster-api-autoscaler-node-group-max-size",
        );
        let template = json!({"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}});
        writes.extend([
            (set, Value::Null, Allowed::Autoscaler),
            (set, json!({"spec": {"replicas": 7}}), Allowed::Autoscaler),
            (
                set,
                merged(template.clone(), json!({"spec": {"replicas": 7}})),
                Allowed::Nobody,
            ),
            (set, template, Allowed::Nobody),
            (set, annotation_patch(&limit, "9"), Allowed::Nobody),
            (
                set,
                annotation_patch("capacity.cluster-autoscaler.kubernetes.io/cpu", "9"),
                Allowed::Nobody,
            ),
            (set, annotation_patch(AGREED, "{}"), Allowed::Nobody),
            (set, label("team"), Allowed::Nobody),
            (
                set,
                label("app.kubernetes.io/instance"),
                Allowed::Administrator,
            ),
            (machine, annotation_patch(mark, "now"), Allowed::Autoscaler),
            (
                machine,
                merged(annotation_patch(mark, "now"), label("other")),
                Allowed::Nobody,
            ),
            (
                machine,
                merged(
                    annotation_patch(mark, "now"),
                    json!({"metadata": {"ownerReferences": []}}),
                ),
                Allowed::Nobody,
            ),
            (
                machine,
                json!({"spec": {"providerID": "azure:///other"}}),
                Allowed::Nobody,
            ),
            (
                machine,
                annotation_patch("example.test/note", "x"),
                Allowed::Administrator,
            ),
        ]);
    }
    writes.extend([
        (CAPI_SET, annotation_patch(PAUSED, "other"), Allowed::Nobody),
        (
            AZURE_MACHINE,
            annotation_patch(PAUSED, "other"),
            Allowed::Nobody,
        ),
    ]);
    writes
}

/// Whether a refusal is from one of OpenShift's policies. The API server reports only the first.
fn is_openshifts(message: &str) -> bool {
    has_openshifts_manifests()
        && message.contains("ValidatingAdmissionPolicy")
        && !message.contains("'capz-")
}

/// A set with one Machine, all of it under `authority`. Returns the Machine's name.
async fn pair(world: &World, set: &str, authority: &str) -> String {
    let admin = world.admin();
    admin
        .create(MAPI_SET, set, machine_set(set, 1))
        .await
        .unwrap();
    let machine = admin.until_machines(set, 1).await.remove(0);
    if authority == "ClusterAPI" {
        admin.hand_over(MAPI_MACHINE, &machine, authority).await;
        admin.hand_over(MAPI_SET, set, authority).await;
        // So that the label has been copied in this direction too.
        admin
            .until(MAPI_SET, set, |set| {
                set["metadata"]["annotations"].to_string().contains("team")
            })
            .await;
    }
    machine
}

#[tokio::test]
async fn mirrors_are_read_only_except_for_the_autoscalers_count_and_mark() {
    let world = openshift().await;
    let (admin, actors) = (world.admin(), world.unrestricted_actors().map(Actor::dry));
    let mut pairs = Vec::new();
    for (set, authority) in [
        ("old", "MachineAPI"),
        ("new", "ClusterAPI"),
        ("between", "Migrating"),
    ] {
        pairs.push((set, pair(&world, set, authority).await, authority));
    }
    // Stop the controllers, which would otherwise end the handover.
    world.stop().await;
    for (kind, name) in [(MAPI_SET, "between"), (MAPI_MACHINE, &pairs[2].1)] {
        admin
            .patch_status(kind, name, json!({"authoritativeAPI": "Migrating"}))
            .await;
    }

    // Policies read the other half from a cache, which has to catch up.
    until(async || {
        for (set, machine, authority) in &pairs {
            for (kind, write, allowed) in writes() {
                let own = if kind.namespace == MAPI_SET.namespace {
                    "MachineAPI"
                } else {
                    "ClusterAPI"
                };
                let is_free = own == *authority;
                // The previously authoritative half has no list of copied keys.
                if *authority == "Migrating"
                    && kind == MAPI_SET
                    && write["metadata"]["labels"]["team"].is_string()
                {
                    continue;
                }
                // OpenShift's policies leave the autoscaler only `/scale`.
                let is_left = write.is_null() || !has_openshifts_manifests();
                let expected = [
                    is_free
                        || allowed == Allowed::Autoscaler && is_left && *authority != "Migrating",
                    true,
                    is_free || allowed == Allowed::Administrator,
                ];
                let name = if kind.kind == "MachineSet" {
                    *set
                } else {
                    machine.as_str()
                };
                for ((actor, who), expected) in actors
                    .iter()
                    .zip(["autoscaler", "sync", "administrator"])
                    .zip(expected)
                {
                    let outcome = match &write {
                        Value::Null => actor.scale(kind, name, 0).await,
                        patch => actor.patch(kind, name, patch.clone()).await,
                    };
                    let why = if *authority == "Migrating" {
                        "being handed over"
                    } else {
                        "it is a mirror"
                    };
                    if outcome.is_ok() != expected
                        || outcome
                            .as_ref()
                            .is_err_and(|message| !message.contains(why) && !is_openshifts(message))
                    {
                        return Err(format!(
                            "{who} under {authority}, {kind:?} {write}: {outcome:?}"
                        ));
                    }
                }
            }
        }
        Ok(())
    })
    .await;

    // An administrator may request a handover, but the autoscaler may not.
    let back = json!({"spec": {"authoritativeAPI": "MachineAPI"}});
    for (kind, name) in [(MAPI_SET, "new"), (MAPI_MACHINE, &pairs[1].1)] {
        assert!(actors[0].patch(kind, name, back.clone()).await.is_err());
        actors[2].patch(kind, name, back.clone()).await.unwrap();
    }
    // RBAC alone keeps the real autoscaler from a set's spec.
    let refusal = world
        .autoscaler()
        .patch(MAPI_SET, "old", back)
        .await
        .unwrap_err();
    assert!(refusal.contains("cannot patch"), "{refusal}");
    world.restart();
    admin
        .until(MAPI_SET, "between", |set| is_settled(set, "MachineAPI"))
        .await;
}

#[tokio::test]
async fn a_second_authoritative_object_of_the_same_name_is_refused() {
    let world = openshift().await;
    let (admin, dry) = (world.admin(), world.admin().dry());
    let unconvertible = samples::provider_spec_patch(json!({"securityGroup": "nsg"}));
    admin
        .create(
            MAPI_SET,
            "lone",
            merged(machine_set("lone", 0), unconvertible),
        )
        .await
        .unwrap();
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AzureMachineTemplate", "name": "none"});
    let machine = json!({"clusterName": samples::CLUSTER, "bootstrap": {"dataSecretName": "data"}, "infrastructureRef": reference});
    let native = json!({"spec": {"clusterName": samples::CLUSTER, "replicas": 0, "selector": {}, "template": {"spec": machine}}});
    admin
        .create(CAPI_SET, "native", native.clone())
        .await
        .unwrap();

    for (kind, name, object, remedy) in [
        (CAPI_SET, "lone", native, annotation_patch(PAUSED, "")),
        (
            MAPI_SET,
            "native",
            machine_set("native", 0),
            json!({"spec": {"authoritativeAPI": "ClusterAPI"}}),
        ),
    ] {
        let refusal = until(async || {
            dry.create(kind, name, object.clone())
                .await
                .err()
                .ok_or("allowed".to_owned())
        })
        .await;
        assert!(
            refusal.contains("is authoritative; choose another name") || is_openshifts(&refusal),
            "{refusal}"
        );
        dry.create(kind, name, merged(object, remedy))
            .await
            .unwrap();
    }
}
