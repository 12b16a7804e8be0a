//! OpenShift's and Cluster API's own CRDs, and MachineSets as OpenShift's installer writes them.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use capz_autoscaling::convert;
use serde_json::{Value, json};
use support::samples::{PROVIDER_SPEC, with_defaults};
use support::*;

fn documents(path: &str) -> Vec<Value> {
    let folder = std::env::var_os("CAPZ_REFERENCE_DATA").expect("CAPZ_REFERENCE_DATA is set");
    let text = std::fs::read_to_string(PathBuf::from(folder).join(path)).unwrap();
    support::documents(&text)
}

/// Every field of a schema, with its type.
fn fields(schema: &Value, path: &str) -> Vec<String> {
    let mut found = vec![format!(
        "{path}: {} {} {}",
        schema["type"], schema["enum"], schema["default"]
    )];
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        found.extend(fields(field, &format!("{path}.{name}")));
    }
    found.extend(
        schema
            .get("items")
            .into_iter()
            .flat_map(|item| fields(item, &format!("{path}[]"))),
    );
    found
}

#[test]
fn our_kinds_have_openshifts_fields() {
    let theirs = documents("crds/openshift.yaml");
    for ours in capz_api::autoscaling::crds().map(|crd| json!(crd)) {
        let theirs = theirs.iter().find(|crd| name(crd) == name(&ours)).unwrap();
        let [ours, theirs] = [&ours, theirs].map(|crd| {
            let (spec, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
            let fields = fields(
                &version["schema"]["openAPIV3Schema"]["properties"]["spec"],
                "spec",
            );
            (
                &spec["scope"],
                &spec["names"]["shortNames"],
                &version["name"],
                fields,
            )
        });
        assert_eq!(ours, theirs);
    }
}

#[tokio::test]
async fn installer_sets_convert_and_convert_back_on_the_real_crds() {
    let mut crds = documents("crds/openshift.yaml");
    crds.retain(|crd| crd["spec"]["group"] == "machine.openshift.io");
    // Without core's webhook, its own schema takes taints as if the gate were on.
    let core = documents("crds/cluster-api.yaml").into_iter();
    let core = core.filter(|crd| {
        ["machinesets.cluster.x-k8s.io", "machines.cluster.x-k8s.io"].contains(&name(crd))
    });
    for mut crd in core.map(|crd| merged(crd, json!({"spec": {"conversion": null}}))) {
        // The stand-in for core leaves an empty message out of its conditions.
        let versions = crd["spec"]["versions"].as_array_mut().unwrap();
        let stored = versions
            .iter_mut()
            .find(|version| version["storage"] == true)
            .unwrap();
        let status = &mut stored["schema"]["openAPIV3Schema"]["properties"]["status"];
        status["properties"]["conditions"]["items"]["properties"]["message"]["default"] = "".into();
        crds.push(crd);
    }
    let world = World::openshift("compat", &crds).await;
    let admin = world.admin();

    let sets = documents("../cases/openshift-machinesets.yaml");
    assert_eq!(sets.len(), 3);
    world.sandbox.apply(&sets).await.unwrap();
    for set in &sets {
        let (name, count) = (name(set), set["spec"]["replicas"].as_i64().unwrap());
        let machines = admin.until_machines(name, count).await;
        // The VM's ID is the one change to a spec that is not the handover's.
        for machine in &machines {
            let has_vm = |machine: &Value| machine["spec"]["providerID"].is_string();
            admin.until(MAPI_MACHINE, machine, has_vm).await;
        }
        for active in ["ClusterAPI", "MachineAPI"] {
            for (kind, name) in machines
                .iter()
                .map(|machine| (MAPI_MACHINE, &**machine))
                .chain([(MAPI_SET, name)])
            {
                let before = admin.get(kind, name).await;
                let after = admin.hand_over(kind, name, active).await;
                let asked = merged(before["spec"].clone(), json!({"authoritativeAPI": active}));
                assert_eq!(
                    convert::pruned(after["spec"].clone()),
                    convert::pruned(asked)
                );
            }
            let stored = admin.get(MAPI_SET, name).await;
            for map in ["labels", "annotations"] {
                let mut kept = stored["metadata"][map].as_object().unwrap().clone();
                kept.retain(|key, _| !key.contains("azure-sync-"));
                assert_eq!(json!(kept), set["metadata"][map]);
            }
        }
        assert_eq!(admin.until_machines(name, count).await, machines);

        // What Cluster API stored is enough, without the original provider spec.
        let twin = admin.get(CAPI_SET, name).await;
        let template = admin
            .get(
                TEMPLATE,
                text(&twin["spec"]["template"]["spec"]["infrastructureRef"]["name"]),
            )
            .await;
        let mut bare = merged(set.clone(), json!({"metadata": {"annotations": null}}));
        bare.pointer_mut(PROVIDER_SPEC).unwrap().take();
        let back = convert::set_to_machine_api(&twin, &template, &samples::cluster_info(), &bare);
        assert_eq!(back.faults, []);
        assert_eq!(
            with_defaults(&json!({"spec": back.spec})),
            with_defaults(set)
        );
        assert_eq!(
            json!(back.metadata.annotations),
            set["metadata"]["annotations"]
        );
        let mut keys = twin["metadata"]["annotations"].as_object().unwrap().keys();
        assert!(!keys.any(|key| key.contains("machine.openshift.io")));
    }

    let gpu = admin.get(CAPI_SET, name(&sets[1])).await;
    for (key, value) in [
        ("cpu", "4"),
        ("memory", "30064771072"),
        ("gpu-count", "1"),
        ("gpu-type", "nvidia.com/gpu"),
        (
            "labels",
            "kubernetes.io/arch=amd64,cluster-api/accelerator=nvidia-t4,node-role.kubernetes.io/gpu=",
        ),
        ("taints", "nvidia.com/gpu=present:NoSchedule"),
    ] {
        assert_eq!(
            annotation(
                &gpu,
                &format!("capacity.cluster-autoscaler.kubernetes.io/{key}")
            ),
            value
        );
    }
}
