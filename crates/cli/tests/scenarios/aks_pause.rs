//! Pausing an AKS cluster, as `clusterctl move` does.

use capz_harness::{AksApi, CLUSTER, World, condition, on_both_apis};
use capz_simulator::Call;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};

const POLICY: &str = "serviceoperator.azure.com/reconcile-policy";
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";

on_both_apis!(a_pause_stops_all_writes_and_each_object_gets_its_policy_back);

fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

/// The ASO objects' policies, by kind and name.
async fn policies(world: &World) -> Value {
    let objects = world.everything().await.into_iter();
    let entries = objects
        .filter(|object| annotation(object, "serviceoperator.azure.com/resource-id").is_string());
    let entries = entries.map(|object| {
        let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
        (name.replace('"', ""), annotation(&object, POLICY).clone())
    });
    entries.collect()
}

async fn pause(world: &World, api: AksApi) {
    world.set("Cluster", CLUSTER, json!({"paused": true})).await;
    for kind in ["AzureASOManagedCluster", api.control_plane(), api.pool()] {
        let is_free = |object: &Value| annotation(object, BLOCK_MOVE).is_null();
        world
            .until("the move to be allowed", async || {
                world.list(kind).await.iter().all(is_free)
            })
            .await;
    }
}

async fn a_pause_stops_all_writes_and_each_object_gets_its_policy_back(api: AksApi) {
    let mut world = World::new().await;
    let mut objects = (world
        .template(api.template())
        .and(world.pool_of(api, "spot", 1)))
    .set(
        api.pool(),
        "fern-spot",
        json!({"scaleSetPriority": "Spot", "nodeLabels": {"team": "red"}}),
    )
    .edit(
        "MachinePool",
        "fern-spot",
        json!({"metadata": {"annotations": {"cluster.x-k8s.io/replicas-managed-by": "outside"}}}),
    );
    // A group that is not ours to write, and a pool that is not ours to delete.
    world
        .azure
        .put(world.group(CLUSTER), json!({"location": "westeurope"}))
        .await
        .unwrap();
    let detached = json!({"metadata": {"annotations": {POLICY: "detach-on-delete"}}});
    if api == AksApi::Managed {
        let patches = json!({"asoManagedClustersAgentPoolPatches": [detached.to_string()]});
        objects = objects.set(api.pool(), "fern-apps", patches);
    } else {
        json_patch::merge(
            &mut objects.find(api.pool(), "fern-apps")["spec"]["resources"][0],
            &detached,
        );
        let group = &mut objects.find("AzureASOManagedCluster", CLUSTER)["spec"]["resources"][0];
        group["metadata"]["annotations"][POLICY] = json!("skip");
    }
    world.create_aks(objects).await;
    let (before, created) = (policies(&world).await, world.writes().await.len());
    assert_eq!(before["ResourceGroup fern"], "skip");
    assert_eq!(
        before["ManagedClustersAgentPool fern-apps"],
        "detach-on-delete"
    );
    assert_eq!(
        before["ManagedCluster fern"],
        api.pick(json!("manage"), Value::Null)
    );
    for (kind, name) in [(api.control_plane(), CLUSTER), (api.pool(), "fern-apps")] {
        assert_eq!(annotation(&world.get(kind, name).await, BLOCK_MOVE), "true");
    }

    pause(&world, api).await;
    let paused = policies(&world).await;
    assert!(
        paused
            .as_object()
            .unwrap()
            .values()
            .all(|policy| policy == "skip"),
        "{paused}"
    );
    world
        .until_object(api.control_plane(), CLUSTER, |found| {
            condition(found, "Paused")["status"] == "True"
        })
        .await;
    world
        .set("MachinePool", "fern-apps", json!({"replicas": 3}))
        .await;
    world
        .azure
        .put(world.pool_id("spot"), json!({"properties": {"count": 4}}))
        .await
        .unwrap();
    world.assert_quiet().await;
    assert_eq!(world.writes().await.len(), created);

    // A move carries no status over, and may end before the new manager has read Azure.
    world.manager.kill();
    for object in world.everything().await {
        let (kind, name) = (
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap(),
        );
        if object["status"].is_object() && !["Cluster", "MachinePool"].contains(&kind) {
            let (objects, erased) = (world.api(kind).await, Patch::Merge(json!({"status": null})));
            objects
                .patch_status(name, &PatchParams::default(), &erased)
                .await
                .unwrap();
        }
    }
    world
        .set("Cluster", CLUSTER, json!({"paused": false}))
        .await;
    world.restart_manager().await;
    world.until_pool_has("fern-spot", 4).await;
    world.until_aks_ready().await;
    assert_eq!(policies(&world).await, before);
    assert_eq!(
        annotation(&world.get(api.control_plane(), CLUSTER).await, BLOCK_MOVE),
        "true"
    );
    world.assert_quiet().await;
    assert_eq!(world.writes_after(created).await, ["PUT agentPools/apps"]);
}

#[tokio::test]
async fn a_pause_does_not_strand_a_pool_that_waits_to_be_deleted() {
    let (world, api) = (World::new().await, AksApi::Managed);
    world.create_aks(world.aks()).await;
    let update = world.hold_next_put("managedClusters").await;
    world
        .set(
            api.control_plane(),
            CLUSTER,
            json!({"sku": {"tier": "Standard"}}),
        )
        .await;
    update.reached().await.unwrap();
    world.delete("MachinePool", "fern-apps").await;
    world
        .until_reason(api.pool(), "fern-apps", "ReconciliationBlocked")
        .await;

    pause(&world, api).await;
    update.finish().await.unwrap();
    world
        .set("Cluster", CLUSTER, json!({"paused": false}))
        .await;
    world.until_gone("MachinePool", "fern-apps").await;
    assert_eq!(
        world
            .requests(world.filter().call(Call::Delete))
            .await
            .len(),
        1
    );
    assert_eq!(world.resource(&world.pool_id("apps")).await, Value::Null);
}

#[tokio::test]
async fn an_embedded_object_that_upstream_paused_is_resumed_and_a_users_skip_is_not() {
    let world = World::new().await;
    let mut objects = world.template("aks-aso.yaml");
    let mut skipped = |kind| {
        let mut resource = objects.find(kind, CLUSTER)["spec"]["resources"][0].clone();
        resource["metadata"]["annotations"][POLICY] = json!("skip");
        resource
    };
    let (group, cluster) = (
        skipped("AzureASOManagedCluster"),
        skipped("AzureASOManagedControlPlane"),
    );
    world
        .azure
        .put(world.group(CLUSTER), json!({"location": "westeurope"}))
        .await
        .unwrap();
    world.apply(group).await;
    let type_ = GroupVersionKind::gvk(
        "containerservice.azure.com",
        "v1api20250801",
        "ManagedCluster",
    );
    let clusters = Api::<DynamicObject>::namespaced_with(
        world.client.clone(),
        &world.namespace,
        &ApiResource::from_gvk(&type_),
    );
    let upstream = PatchParams::apply("capz-manager");
    clusters
        .patch(CLUSTER, &upstream, &Patch::Apply(cluster))
        .await
        .unwrap();

    world.create_aks(objects).await;
    let policies = policies(&world).await;
    assert_eq!(policies["ResourceGroup fern"], "skip");
    assert_eq!(policies["ManagedCluster fern"], Value::Null);
}
