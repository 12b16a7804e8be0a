//! An AKS cluster from its manifests to its deletion.

use capz_harness::{AksApi, CLUSTER, World, condition};
use capz_simulator::Effect;
use serde_json::json;

const CONTROL_PLANE: &str = "AzureManagedControlPlane";
const CREATION: [&str; 4] = [
    "PUT resourceGroups/fern",
    "PUT virtualNetworks/fern",
    "PUT subnets/fern",
    "PUT managedClusters/fern",
];

#[tokio::test]
async fn a_cluster_is_created_scaled_and_deleted() {
    let mut world = World::with_nodes().await;
    world.create_aks(world.aks()).await;
    assert_eq!(world.writes().await, CREATION);
    assert_eq!(world.nodes(CLUSTER).await.len(), 3);
    let network = &world.resource(&world.aks_id()).await["properties"]["networkProfile"];
    assert_eq!(network["serviceCidr"], "172.20.0.0/16");
    assert_eq!(network["dnsServiceIP"], "172.20.0.10");
    world.assert_quiet().await;

    world
        .patch("MachinePool", "fern-apps", json!({"spec": {"replicas": 3}}))
        .await;
    world.until_pool_has("fern-apps", 3).await;
    world
        .apply(world.pool_of(AksApi::Managed, "batch", 1))
        .await;
    world.until_pool_has("fern-batch", 1).await;
    assert_eq!(world.nodes(CLUSTER).await.len(), 5);

    world.delete("MachinePool", "fern-apps").await;
    world.until_gone("MachinePool", "fern-apps").await;
    world
        .until("its Nodes to go", async || {
            world.nodes(CLUSTER).await.len() == 2
        })
        .await;
    let edits = [
        "PUT agentPools/apps",
        "PUT agentPools/batch",
        "DELETE agentPools/apps",
    ];
    assert_eq!(world.writes().await[CREATION.len()..], edits);
    world.assert_quiet().await;

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
    world
        .until("only the identity to be left", async || {
            world.everything().await.len() == 1
        })
        .await;
}

#[tokio::test]
async fn a_manager_that_is_killed_repeats_no_accepted_write() {
    let mut world = World::new().await;
    let network = world.hold_next_put("virtualNetworks").await;
    // Azure accepts the cluster, but the manager is killed before it gets the answer.
    let unanswered = world
        .azure
        .inject_once(world.puts("managedClusters"), Effect::HoldAnswer);
    let unanswered = unanswered.await.unwrap();
    world.apply(world.aks()).await;

    for held in [network, unanswered] {
        held.reached().await.unwrap();
        world.restart_manager().await;
        held.finish().await.unwrap();
    }
    world.until_aks_ready().await;
    assert_eq!(world.writes().await, CREATION);
    world.assert_quiet().await;
}

#[tokio::test]
async fn a_failed_creation_is_reported_with_azures_code_and_tried_again() {
    let mut world = World::watchful().await;
    let failure = Effect::fail_operation("QuotaExceeded");
    let failing = world
        .azure
        .inject_always(world.puts("managedClusters"), failure);
    let failing = failing.await.unwrap();
    world.apply(world.aks()).await;

    let message = world
        .until_reason(CONTROL_PLANE, CLUSTER, "QuotaExceeded")
        .await;
    assert!(
        message.contains("raise the subscription's quota"),
        "{message}"
    );
    failing.finish().await.unwrap();
    world.until_aks_ready().await;
    world.assert_quiet().await;
}

#[tokio::test]
async fn a_cluster_waits_for_a_system_pool_and_keeps_its_last() {
    let world = World::new().await;
    let without = world.aks().without("MachinePool", "fern-system");
    world
        .apply(without.without("AzureManagedMachinePool", "fern-system"))
        .await;
    let ready = world.until_message(CONTROL_PLANE, CLUSTER, "System").await;
    assert_eq!(ready["status"], "False");
    assert_eq!(world.bodies("managedClusters").await.len(), 0);

    world.create_aks(world.aks()).await;
    let refusal = world
        .try_delete("AzureManagedMachinePool", "fern-system")
        .await
        .unwrap_err();
    assert!(refusal.contains("last system pool"), "{refusal}");
    let demoted = json!({"spec": {"mode": "User"}});
    let refusal = world
        .try_patch("AzureManagedMachinePool", "fern-system", demoted)
        .await
        .unwrap_err();
    assert!(refusal.contains("spec.mode"), "{refusal}");
}

#[tokio::test]
async fn a_dns_address_outside_the_service_range_stops_the_cluster() {
    let world = World::new().await;
    let outside = json!({"spec": {"dnsServiceIP": "10.9.0.10"}});
    world
        .apply(world.aks().edit(CONTROL_PLANE, CLUSTER, outside))
        .await;

    world
        .until_message(CONTROL_PLANE, CLUSTER, "172.20.0.0/16")
        .await;
    let control_plane = world.get(CONTROL_PLANE, CLUSTER).await;
    let message = condition(&control_plane, "Ready")["message"].to_string();
    assert!(message.contains("spec.dnsServiceIP"), "{message}");
    assert_eq!(world.bodies("managedClusters").await.len(), 0);
}

#[tokio::test]
async fn one_wrong_object_keeps_all_from_being_applied() {
    let world = World::new().await;
    let wrong = json!({"spec": {"version": "latest"}});
    let refusal = world
        .try_apply(world.aks().edit(CONTROL_PLANE, CLUSTER, wrong))
        .await
        .unwrap_err();
    assert!(refusal.contains("spec.version"), "{refusal}");
    assert_eq!(world.everything().await.len(), 0);
}
