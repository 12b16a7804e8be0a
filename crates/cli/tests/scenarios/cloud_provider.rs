//! Installing, repairing and abandoning the cloud provider in a cluster whose Nodes wait for it.

use capz_harness::cloud_provider::labelled;
use capz_harness::kubeadm::WORKERS;
use capz_harness::{CLUSTER, Objects, Setup, World};
use kube::api::DeleteParams;
use serde_json::{Value, json};

const SET: &str = "fern-azure-addons";
const USERS_OWN: &str = "
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata: {name: files}
spec:
  clusterSelector: {matchLabels: {files: own}}
  resources: [{kind: ConfigMap, name: files}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: files}
data:
  driver: |
    apiVersion: apps/v1
    kind: DaemonSet
    metadata: {namespace: kube-system, name: files}
    spec:
      selector: {matchLabels: {app: files}}
      template:
        metadata: {labels: {app: files}}
        spec: {containers: [{name: files, image: 'mirror.test/azurefile-csi:v1.30.0'}]}
";

fn option(name: &str, value: impl Into<Value>) -> Value {
    let key = format!("azure-addons.infrastructure.cluster.x-k8s.io/{name}");
    json!({"metadata": {"annotations": {key: value.into()}}})
}

/// One Windows worker beside the others.
fn windows_workers(world: &World) -> Objects {
    let mut example = world.self_managed();
    let named = |object: &mut Value| {
        object["metadata"]["name"] = json!("fern-win");
        object.take()
    };
    let kinds = ["MachineDeployment", "AzureMachineTemplate"];
    let labels = json!({"cluster.x-k8s.io/deployment-name": "fern-win"});
    let machine = json!({
        "metadata": {"labels": labels},
        "spec": {"version": "v1.33.5", "infrastructureRef": {"name": "fern-win"}},
    });
    let disk = json!({"spec": {"osDisk": {"osType": "Windows", "diskSizeGB": 128}}});
    Objects(Vec::from(
        kinds.map(|kind| named(example.find(kind, WORKERS))),
    ))
    .edit(
        kinds[0],
        "fern-win",
        json!({"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": machine}}),
    )
    .edit(kinds[1], "fern-win", json!({"spec": {"template": disk}}))
}

#[tokio::test]
async fn the_label_brings_what_is_missing_and_its_removal_takes_nothing_away() {
    let setup = Setup {
        nodes: true,
        flags: vec!["--sync-period=3s".to_owned()],
        ..Setup::default()
    };
    let mut world = World::with(setup).await;
    let variables = [
        ("KUBERNETES_VERSION", "v1.33.5"),
        ("WORKER_MACHINE_COUNT", "1"),
    ];
    let cluster = world
        .template_with("self-managed-acr.yaml", &variables)
        .with_strict_nodes();
    let cluster = cluster.edit("Cluster", CLUSTER, labelled(Value::Null));
    let cluster = cluster.edit(
        "Cluster",
        CLUSTER,
        json!({"metadata": {"labels": {"files": "own"}}}),
    );
    world.apply(cluster.and(world.yaml(USERS_OWN))).await;

    let waiting = world
        .until_cloud_provider("NodesWaiting", "azure-addons=managed")
        .await;
    assert_eq!(waiting["severity"], "Warning");
    assert!(!world.waiting_nodes().await.is_empty());
    let guest = world.guest().await;
    assert_eq!(guest.delivered().await, [""; 0]);

    // An invalid setting is reported, and the valid ones are not applied either.
    world
        .patch("Cluster", CLUSTER, option("disk-drivers", "disabled"))
        .await;
    world.patch("Cluster", CLUSTER, labelled("managed")).await;
    world
        .until_cloud_provider("InvalidSettings", "/disk-drivers: is not a setting")
        .await;
    assert!(world.get("ClusterResourceSet", SET).await.is_null());

    world
        .patch("Cluster", CLUSTER, option("disk-drivers", Value::Null))
        .await;
    world
        .until_cloud_provider(
            "Installed",
            "file-driver is left to ClusterResourceSet files",
        )
        .await;
    world.apply(windows_workers(&world)).await;
    world.until_machines_ready().await;
    world
        .until("the taints to go", async || {
            world.waiting_nodes().await.is_empty()
        })
        .await;
    let all = [
        "cloud-controller-manager v1.33.12",
        "csi-azuredisk-controller v1.34.5",
        "cloud-node-manager v1.33.12",
        "cloud-node-manager-windows v1.33.12",
        "csi-azuredisk-node v1.34.5",
        "csi-azuredisk-node-win v1.34.5-windows-hp",
        "disk.csi.azure.com CSIDriver",
        "azurefile-csi StorageClass",
        "managed-csi StorageClass",
    ];
    world
        .until("all components", async || guest.delivered().await == all)
        .await;

    world.until_cloud_provider("Installed", "").await;
    let agents = guest.api("DaemonSet");
    agents
        .delete("cloud-node-manager", &DeleteParams::background())
        .await
        .unwrap();
    world
        .until("the repair", async || guest.delivered().await == all)
        .await;

    world
        .patch("Cluster", CLUSTER, option("cloud-node-manager", "v1.33.17"))
        .await;
    world
        .until_cloud_provider("Installed", "cloud-node-manager v1.33.17")
        .await;
    world.assert_quiet().await;

    let before = guest.delivered().await;
    world.patch("Cluster", CLUSTER, labelled(Value::Null)).await;
    world
        .patch(
            "Cluster",
            CLUSTER,
            option("cloud-node-manager", Value::Null),
        )
        .await;
    world
        .until_cloud_provider("NotManaged", "cloud-controller-manager")
        .await;
    world.until_gone("ClusterResourceSet", SET).await;
    world.until_gone("ConfigMap", SET).await;
    assert_eq!(guest.delivered().await, before);
    assert!(!world.get("ClusterResourceSet", "files").await.is_null());
}
