//! Several clusters under one manager. `cargo xtask bench` has the same at full size.

use std::time::Instant;

use capz_harness::{CLUSTER, Objects, World};
use capz_simulator::{Call, Effect, Filter};
use serde_json::json;

use crate::identities::sibling;

#[tokio::test]
async fn a_malformed_object_and_a_cluster_that_always_fails_hold_up_no_other() {
    // With one worker for each kind, a pass that blocks would stop everything.
    let world = World::with_flags(&[
        "--azurecluster-concurrency=1",
        "--azuremachinepool-concurrency=1",
        "--service-operator-concurrency=1",
    ])
    .await;
    let refused = Filter::under(world.group("refused"));
    let failure = Effect::refuse(500, "InternalServerError");
    let injected = world.azure.inject_always(refused.clone(), failure).await;
    injected.unwrap();
    let annotations = json!({
        "serviceoperator.azure.com/resource-id": "no ID",
        "capz-rs.infrastructure.cluster.x-k8s.io/journal": "{",
    });
    let group = world.resource_group("malformed", annotations);
    let credential = world.credential("aso-credential", Some("secret"));

    let started = Instant::now();
    let broken = sibling(&world, "refused", &[]).and(sibling(&world, "malformed", &[]));
    let objects = Objects(vec![group, credential]).and(broken);
    world.apply(objects.and(world.aks())).await;
    for pool in ["fern-system", "fern-apps"] {
        world.until_ready("AzureManagedMachinePool", pool).await;
    }

    let plane = "AzureManagedControlPlane";
    world.until_message(plane, "malformed", "resource-id").await;
    (world.until_reason(plane, "refused", "InternalServerError")).await;
    assert_eq!(world.writes().await.len(), 4);
    let tries = world.requests(refused.call(Call::Get)).await.len();
    assert!(tries as u64 <= 3 + started.elapsed().as_secs(), "{tries}");

    // Each of the three clusters has its own finalizer on the identity, and removes only that.
    let holders = async || {
        let identity = world.get("AzureClusterIdentity", CLUSTER).await;
        identity["metadata"]["finalizers"].as_array().unwrap().len()
    };
    assert_eq!(holders().await, 3);
    world.delete_cluster("malformed").await;
    assert_eq!(holders().await, 2);
}

#[tokio::test]
async fn a_settled_cluster_is_checked_without_asking_for_its_credentials_each_time() {
    let world = World::with_flags(&["--sync-period=500ms"]).await;
    world.create_aks(world.aks()).await;
    let seen = world.requests(world.filter()).await.last().unwrap().number;
    let count = async |call| {
        let filter = world.filter().of_type("managedClusters").call(call);
        world.requests(filter.after(seen)).await.len()
    };
    let started = Instant::now();
    let is_renewed = async || count(Call::Post).await >= 2;
    world
        .until("the credentials to be renewed", is_renewed)
        .await;
    // Six periods lie between two calls, however few checks a busy machine fits into them.
    let most = 2 + started.elapsed().as_secs() as usize / 3;
    assert!(count(Call::Post).await <= most);
    assert_eq!(world.writes().await.len(), 4);
}
