//! Upstream's AKS templates, unchanged, with the values of its `example.env`.

use capz_harness::{AksApi, CLUSTER, Objects, World, has_real_core};
use serde_json::{Value, json};

const POOLS: [&str; 2] = ["fern-pool0", "fern-pool1"];

/// Only the names that keep scenarios apart differ from `example.env`.
fn template(world: &World, flavour: &str, given: &[(&str, &str)]) -> Objects {
    let client = (
        "AZURE_CLIENT_ID_USER_ASSIGNED_IDENTITY",
        world.client_id.as_str(),
    );
    let name = format!("cluster-template-{flavour}.yaml");
    crate::upstream_template(world, &name, &[given, &[client]].concat())
}

/// Upstream's aks-aso templates leave this Secret to the user.
fn credential(world: &World) -> Value {
    world.credential("demo-aso-credential", Some("made up"))
}

async fn until_nodes(world: &World, count: usize, version: &str) {
    world.until_aks_ready().await;
    world
        .until(&format!("{count} Nodes of {version}"), async || {
            let nodes = world.nodes(CLUSTER).await;
            let is_current = |node: &Value| node["status"]["nodeInfo"]["kubeletVersion"] == version;
            nodes.len() == count && nodes.iter().all(is_current)
        })
        .await;
}

async fn lifecycle(api: AksApi, creation: &[&str]) {
    let mut world = World::with_nodes().await;
    let flavour = api.pick("aks", "aks-aso");
    if api == AksApi::Embedded {
        world.apply(credential(&world)).await;
    }
    world.apply(template(&world, flavour, &[])).await;
    until_nodes(&world, 4, "v1.34.3").await;
    world
        .until_object("Cluster", CLUSTER, |cluster| {
            let done = json!({"infrastructureProvisioned": true, "controlPlaneInitialized": true});
            cluster["status"]["initialization"] == done
                && cluster["status"]["phase"] == "Provisioned"
        })
        .await;
    world.assert_quiet().await;
    assert_eq!(world.writes().await, creation);

    // Each change is the template again, with another value.
    let upgrade = ("KUBERNETES_VERSION", "v1.35.1");
    world.apply(template(&world, flavour, &[upgrade])).await;
    until_nodes(&world, 4, upgrade.1).await;
    let mut scaled = template(&world, flavour, &[upgrade, ("WORKER_MACHINE_COUNT", "3")]);
    world.apply(scaled.clone()).await;
    until_nodes(&world, 6, upgrade.1).await;
    let mut edits = world.writes_after(creation.len()).await;
    edits[1..].sort();
    let [first, second] = ["PUT agentPools/pool0", "PUT agentPools/pool1"];
    assert_eq!(
        edits,
        ["PUT managedClusters/fern", first, first, second, second]
    );

    let further = ["MachinePool", api.pool()].map(|kind| {
        let text = scaled.find(kind, POOLS[1]).to_string();
        serde_json::from_str(&text.replace("pool1", "pool2")).unwrap()
    });
    world.apply(Objects(further.into())).await;
    until_nodes(&world, 9, upgrade.1).await;
    world.delete("MachinePool", POOLS[1]).await;
    world.until_gone("MachinePool", POOLS[1]).await;
    until_nodes(&world, 6, upgrade.1).await;
    world.assert_quiet().await;
    let edited = creation.len() + edits.len();
    assert_eq!(
        world.writes_after(edited).await,
        ["PUT agentPools/pool2", "DELETE agentPools/pool1"]
    );

    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.writes_after(edited + 2).await,
        ["DELETE resourceGroups/fern"]
    );
    assert_eq!(world.resources().await, [""; 0]);
    world
        .until("only the credential to be left", async || {
            world.everything().await.len() == 1
        })
        .await;
}

#[tokio::test]
async fn aks_is_created_upgraded_scaled_and_deleted() {
    let creation = [
        "PUT resourceGroups/fern",
        "PUT virtualNetworks/fern",
        "PUT subnets/fern",
        "PUT managedClusters/fern",
    ];
    lifecycle(AksApi::Managed, &creation).await;
}

#[tokio::test]
async fn aks_aso_is_created_upgraded_scaled_and_deleted() {
    let creation = ["PUT resourceGroups/fern", "PUT managedClusters/fern"];
    lifecycle(AksApi::Embedded, &creation).await;
}

async fn topology(flavour: &str) {
    assert!(has_real_core(), "set CAPZ_CLUSTER_API");
    let mut world = World::with_nodes().await;
    let class = template(&world, &format!("{flavour}-clusterclass"), &[]);
    world.apply(class.and(credential(&world))).await;
    let cluster = format!("{flavour}-topology");
    world.apply(template(&world, &cluster, &[])).await;
    world
        .until("its pools", async || {
            world.list("MachinePool").await.len() == 2
        })
        .await;
    until_nodes(&world, 2, "v1.34.3").await;
    world.assert_quiet().await;

    world
        .apply(template(
            &world,
            &cluster,
            &[("KUBERNETES_VERSION", "v1.35.1")],
        ))
        .await;
    until_nodes(&world, 2, "v1.35.1").await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
#[ignore = "a ClusterClass needs Cluster API's real core"]
async fn aks_topology_is_created_upgraded_and_deleted() {
    topology("aks").await;
}

#[tokio::test]
#[ignore = "a ClusterClass needs Cluster API's real core"]
async fn aks_aso_topology_is_created_upgraded_and_deleted() {
    topology("aks-aso").await;
}
