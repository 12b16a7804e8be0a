//! A virtual machine that the Machine API built passes to this provider, and is not built again.

use capz_harness::{Ran, Setup, World, condition, is_ready, promised};
use serde_json::{Value, json};

const MACHINE_API: &str = "openshift-machine-api";
const CLUSTER_API: &str = "openshift-cluster-api";
const SET: &str = "fern-workers";

#[tokio::test]
async fn machines_pass_from_the_machine_api_to_the_provider() {
    let mut world = World::with(Setup {
        alone: true,
        openshift: true,
        flags: vec!["--namespace=".to_owned()],
        ..Setup::default()
    })
    .await;
    MACHINE_API.clone_into(&mut world.namespace);
    let example = world.template("openshift.yaml");
    world.save_objects("new.json", &example);
    let plan = world.plan("").await;
    world.apply(example).await;
    let is_running = |set: &Value| set["status"]["readyReplicas"] == 1;
    world
        .until_object("MachineSet.machine.openshift.io", SET, is_running)
        .await;
    world.until_ready("MachineAutoscaler", SET).await;
    let has_sent_all = async || world.sent_for(&plan, 0).await == promised(&plan);
    world.until("the planned writes", has_sent_all).await;
    let tree = Ran::of(&mut world.command("status fern -n openshift-cluster-api"))
        .await
        .text();
    assert!(
        tree.contains("a mirror") && !tree.contains("paused"),
        "{tree}"
    );
    let machine = world.list("Machine.machine.openshift.io").await.remove(0);
    let name = machine["metadata"]["name"].as_str().unwrap();
    let vm = world.id(
        "fern-rg",
        &format!("Microsoft.Compute/virtualMachines/{name}"),
    );
    let built = world.resource(&vm).await;

    for (kind, name) in [("Machine", name), ("MachineSet", SET)] {
        let kind = format!("{kind}.machine.openshift.io");
        world
            .patch(
                &kind,
                name,
                json!({"spec": {"authoritativeAPI": "ClusterAPI"}}),
            )
            .await;
        world
            .until_object(&kind, name, |object| {
                object["status"]["authoritativeAPI"] == "ClusterAPI"
                    && condition(object, "Synchronized")["status"] == "True"
            })
            .await;
    }
    CLUSTER_API.clone_into(&mut world.namespace);
    world.until_ready("AzureMachine", name).await;
    assert_eq!(world.resource(&vm).await["properties"], built["properties"]);
    assert_eq!(world.bodies("virtualMachines").await, [] as [Value; 0]);

    // The next one is the provider's, built from the converted template.
    let sets = "MachineSet.cluster.x-k8s.io";
    world.scale(sets, SET, 2).await;
    // The real core counts no Machine as ready in a Cluster without a control plane.
    world
        .until("the second machine", async || {
            let all = world.list("AzureMachine").await;
            all.len() == 2 && all.iter().all(is_ready)
        })
        .await;
    let body = world.bodies("virtualMachines").await.remove(0);
    assert_eq!(body["zones"], built["zones"]);
    for part in [
        "/properties/hardwareProfile/vmSize",
        "/properties/storageProfile/imageReference/id",
    ] {
        assert_eq!(body.pointer(part), built.pointer(part));
    }

    let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": "yes"}}});
    world.patch("Machine.cluster.x-k8s.io", name, mark).await;
    world.scale(sets, SET, 1).await;
    MACHINE_API.clone_into(&mut world.namespace);
    world.until_gone("Machine.machine.openshift.io", name).await;
    let left = world.resources().await;
    assert!(!left.iter().any(|id| id.contains(name)), "{left:?}");
    assert_eq!(world.list("Machine.machine.openshift.io").await.len(), 1);
}
