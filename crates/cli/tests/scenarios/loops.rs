//! An object whose passes go round in a loop is slowed down, and that is reported.

use capz_harness::{CLUSTER, World, condition, is_ready};
use serde_json::json;

#[tokio::test]
async fn a_fight_with_another_writer_is_slowed_reported_and_forgotten_once_it_ends() {
    const PLANE: &str = "AzureManagedControlPlane";
    let mut world = World::new().await;
    world.create_aks(world.aks()).await;
    let writes = world.writes().await;

    // Like a GitOps tool, the test restores its own value each time the manager has written.
    let mut rounds = 0;
    let theirs = json!({"data": {"tls.key": "dGhlaXJz"}});
    let is_reported = async || {
        if world.secret("fern-ca", "tls.key").await.unwrap() != "theirs" {
            world.patch("Secret", "fern-ca", theirs.clone()).await;
            rounds += 1;
        }
        condition(&world.get(PLANE, CLUSTER).await, "Settled")["status"] == "False"
    };
    world.until("the loop to be reported", is_reported).await;
    assert!((20..60).contains(&rounds), "{rounds}");

    let plane = world.get(PLANE, CLUSTER).await;
    let settled = condition(&plane, "Settled");
    assert_eq!(settled["reason"], "ReconcileLoop");
    let message = settled["message"].as_str().unwrap();
    let write = format!("update Secret {}/fern-ca: data.tls.key", world.namespace);
    assert!(message.contains(&write), "{message}");
    assert!(is_ready(&plane));
    assert!(world.manager_log().contains(message));
    assert_eq!(world.metric("capz_reconcile_loops").await, 1.0);
    let status = world.status(CLUSTER).await;
    assert!(
        status.stdout.contains("cause: ReconcileLoop"),
        "{}",
        status.stdout
    );

    let is_calm = |plane: &serde_json::Value| condition(plane, "Settled").is_null();
    world.until_object(PLANE, CLUSTER, is_calm).await;
    assert_eq!(world.metric("capz_reconcile_loops").await, 0.0);
    assert_ne!(world.secret("fern-ca", "tls.key").await.unwrap(), "theirs");
    world.assert_quiet().await;
    assert_eq!(world.writes().await, writes);
}

/// The planner has `2.0`, and the API server returns `2`.
#[tokio::test]
async fn a_whole_number_that_is_written_as_a_fraction_is_no_loop() {
    let mut world = World::new().await;
    let spec = json!({
        "scaleSetPriority": "Spot",
        "spotMaxPrice": -1,
        "asoManagedClustersAgentPoolPatches": [r#"{"spec": {"maxPods": 50.0}}"#],
    });
    let patch = json!({"spec": spec});
    let objects = world
        .aks()
        .edit("AzureManagedMachinePool", "fern-apps", patch);
    world.create_aks(objects).await;
    world.assert_no_loop().await;
    world.assert_quiet().await;
    let pool = world
        .resource(&format!("{}/agentPools/apps", world.aks_id()))
        .await;
    assert_eq!(pool["properties"]["spotMaxPrice"], -1);
    assert_eq!(pool["properties"]["maxPods"], 50);
    assert_eq!(world.writes().await.len(), 4);
}
