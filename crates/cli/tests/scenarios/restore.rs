//! Objects that have lost their owner references, as in a restore from a backup.

use capz_harness::{AksApi, CLUSTER, World, condition, is_ours, kind_and_name, on_both_apis};
use serde_json::{Value, json};

on_both_apis!(an_aks_cluster_takes_its_objects_back);

/// The owners that are this provider's or its service operator's, in a fixed order.
fn our_owners(object: &Value) -> Vec<String> {
    let owners = object["metadata"]["ownerReferences"].as_array();
    let mut ours: Vec<_> = (owners.into_iter().flatten())
        .filter(|owner| is_ours(owner))
        .map(Value::to_string)
        .collect();
    ours.sort();
    ours
}

/// During a pause, removes all owner references from the objects that ours own. Then waits until the
/// manager has restored its own.
async fn lose_and_regain_owners(world: &World) {
    world.set("Cluster", CLUSTER, json!({"paused": true})).await;
    let is_at_work = |object: &Value| {
        object["kind"].as_str().unwrap().starts_with("Azure")
            && condition(object, "Paused")["status"] == "False"
    };
    world
        .until("the pause", async || {
            !world.everything().await.iter().any(is_at_work)
        })
        .await;

    let mut owned = world.everything().await;
    owned.retain(|object| !our_owners(object).is_empty());
    assert!(owned.iter().any(|object| object["kind"] == "ResourceGroup"));
    for [kind, name] in owned.iter().map(kind_and_name) {
        let patch = json!({"metadata": {"ownerReferences": null}});
        world.patch(kind, name, patch).await;
    }

    world
        .set("Cluster", CLUSTER, json!({"paused": false}))
        .await;
    for before in &owned {
        let [kind, name] = kind_and_name(before);
        let is_back = |now: &Value| our_owners(now) == our_owners(before);
        world.until_object(kind, name, is_back).await;
    }
}

#[tokio::test]
async fn a_self_managed_cluster_and_its_pool_take_their_objects_back() {
    let world = World::new().await;
    let objects = world.self_managed_example("self-managed-pool.yaml", CLUSTER);
    world.create_self_managed(objects).await;
    let pool = "fern-workers";
    let instances = world.until_scale_set_has(pool, 2).await;

    lose_and_regain_owners(&world).await;
    assert_eq!(world.until_scale_set_has(pool, 2).await, instances);
    world.set_replicas(pool, 1).await;
    world.until_scale_set_has(pool, 1).await;
    assert_eq!(world.instances(pool).await.len(), 1);

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

async fn an_aks_cluster_takes_its_objects_back(api: AksApi) {
    let world = World::new().await;
    world.create_aks(world.template(api.template())).await;

    lose_and_regain_owners(&world).await;
    world.until_aks_ready().await;

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}
