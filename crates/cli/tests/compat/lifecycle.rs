//! Upstream's default and ClusterClass templates, from creation to deletion.

use capz_harness::kubeadm::SSH_KEY;
use capz_harness::{CLUSTER, Objects, World, condition};
use serde_json::{Value, json};

const OLD: &str = "v1.33.5";
const NEW: &str = "v1.34.3";

fn templates(world: &World, names: &[&str]) -> Objects {
    let variables = [
        ("KUBERNETES_VERSION", OLD),
        ("WORKER_MACHINE_COUNT", "1"),
        ("AZURE_SSH_PUBLIC_KEY_B64", SSH_KEY),
        ("ASO_CREDENTIAL_SECRET_NAME", "credential"),
    ];
    let each = names
        .iter()
        .map(|name| crate::upstream_template(world, &format!("cluster-{name}.yaml"), &variables));
    each.fold(Objects::default(), Objects::and)
}

/// Waits for exactly `count` Nodes, all of one version.
async fn until_nodes(world: &World, count: usize, version: &str) {
    let has_version = |node: &Value| node["status"]["nodeInfo"]["kubeletVersion"] == version;
    world
        .until(&format!("{count} Nodes of {version}"), async || {
            let nodes = world.nodes(CLUSTER).await;
            nodes.len() == count && nodes.iter().all(has_version)
        })
        .await;
}

/// Counts the writes that start with `start`, as in `PUT virtualMachines/`.
async fn count(world: &World, start: &str) -> usize {
    world
        .writes()
        .await
        .iter()
        .filter(|write| write.starts_with(start))
        .count()
}

async fn delete(world: &World) {
    world.delete("Cluster", CLUSTER).await;
    world.until_gone("Cluster", CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn the_default_template_is_created_scaled_upgraded_and_deleted() {
    let mut world = World::with_nodes().await;
    world
        .create_self_managed(templates(&world, &["template"]))
        .await;
    until_nodes(&world, 2, OLD).await;

    for workers in [2, 1] {
        world.scale("MachineDeployment", "fern-md-0", workers).await;
        world.until_machines_ready().await;
        until_nodes(&world, workers as usize + 1, OLD).await;
    }
    world.upgrade_machines(NEW).await;
    until_nodes(&world, 2, NEW).await;
    // The real core stops counting an old Machine before it has gone.
    let are_gone = async || world.list("Machine").await.len() == 2;
    world.until("the old Machines to go", are_gone).await;
    assert_eq!(count(&world, "PUT virtualMachines/").await, 5);
    assert_eq!(count(&world, "DELETE virtualMachines/").await, 3);
    let mut resources = world.resources().await;
    resources.retain(|id| id.contains("/disks/"));
    assert_eq!(
        resources.len(),
        3,
        "two for the control plane, one for the worker: {resources:#?}"
    );
    world.assert_quiet().await;

    delete(&world).await;
}

async fn until_available(world: &World) {
    let is_done = |cluster: &Value| {
        ["Available", "TopologyReconciled"].iter().all(|type_| {
            let found = condition(cluster, type_);
            found["status"] == "True"
                && found["observedGeneration"] == cluster["metadata"]["generation"]
        })
    };
    world.until_object("Cluster", CLUSTER, is_done).await;
}

/// Both templates make two Nodes.
async fn class_is_created_upgraded_and_deleted(world: &World, class: Objects, cluster: &str) {
    world.apply(class).await;
    // Core checks a Cluster against its class only once it has read that.
    let is_read =
        |class: &Value| class["status"]["observedGeneration"] == class["metadata"]["generation"];
    world
        .until_object("ClusterClass", "demo-class", is_read)
        .await;
    world.apply(templates(world, &[cluster])).await;
    until_available(world).await;
    until_nodes(world, 2, OLD).await;

    world
        .patch(
            "Cluster",
            CLUSTER,
            json!({"spec": {"topology": {"version": NEW}}}),
        )
        .await;
    until_nodes(world, 2, NEW).await;
    until_available(world).await;
    delete(world).await;
}

#[tokio::test]
#[ignore = "ClusterClass needs Cluster API's real core, in CAPZ_CLUSTER_API"]
async fn the_kubeadm_class_is_created_upgraded_and_deleted() {
    let world = World::with_nodes().await;
    let class = templates(&world, &["template-clusterclass"]);
    class_is_created_upgraded_and_deleted(&world, class, "template-topology").await;
}

#[tokio::test]
#[ignore = "ClusterClass needs Cluster API's real core, in CAPZ_CLUSTER_API"]
async fn the_aks_class_is_created_upgraded_and_deleted() {
    let world = World::with_nodes().await;
    let class = templates(&world, &["template-aks-clusterclass"]);
    class_is_created_upgraded_and_deleted(&world, class, "template-aks-topology").await;
}

#[tokio::test]
#[ignore = "ClusterClass needs Cluster API's real core, in CAPZ_CLUSTER_API"]
async fn the_aks_class_of_embedded_resources_is_created_upgraded_and_deleted() {
    let world = World::with_nodes().await;
    let class = templates(&world, &["template-aks-aso-clusterclass"])
        .and(world.credential("credential", Some("secret")));
    class_is_created_upgraded_and_deleted(&world, class, "template-aks-aso-topology").await;
}
