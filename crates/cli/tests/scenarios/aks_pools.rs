//! The agent pools of an AKS cluster: their labels, their failures, their size and their nodes.

use capz_harness::{AksApi, CLUSTER, World, condition, on_both_apis};
use capz_simulator::{Call, Effect};
use serde_json::{Value, json};

const MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";

on_both_apis!(
    labels_and_taints_come_and_go_and_those_of_aks_stay,
    a_pool_that_failed_says_why_and_takes_the_next_edit,
    an_autoscaler_owns_the_count,
    a_creation_that_failed_takes_smaller_pools,
    a_pool_that_is_deleted_while_aks_is_being_created_does_not_stay,
);

async fn labels_and_taints_come_and_go_and_those_of_aks_stay(api: AksApi) {
    let mut world = World::new().await;
    let taints = api.pick("taints", "nodeTaints");
    let taint = api.pick(
        json!({"key": "batch", "value": "yes", "effect": "NoSchedule"}),
        json!("batch=yes:NoSchedule"),
    );
    let objects = (world
        .template(api.template())
        .and(world.pool_of(api, "spot", 1)))
    .set(api.pool(), "fern-spot", json!({"scaleSetPriority": "Spot"}))
    .set(
        api.pool(),
        "fern-apps",
        json!({"nodeLabels": {"tier": "gold"}, taints: [taint]}),
    );
    world.create_aks(objects).await;
    world.assert_quiet().await;
    assert_eq!(world.bodies("agentPools").await.len(), 0);

    world
        .set(
            api.pool(),
            "fern-spot",
            json!({"nodeLabels": {"team": "red"}}),
        )
        .await;
    let labels = json!({"team": "red", "kubernetes.azure.com/scalesetpriority": "spot"});
    let spot = world
        .until_property(&world.pool_id("spot"), "nodeLabels", labels)
        .await;
    assert_eq!(
        spot["nodeTaints"],
        json!(["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"])
    );

    world
        .set(
            api.pool(),
            "fern-apps",
            json!({"nodeLabels": null, taints: null}),
        )
        .await;
    let apps = world
        .until_property(&world.pool_id("apps"), "nodeLabels", Value::Null)
        .await;
    assert_eq!(apps.get("nodeTaints"), None);
    world.until_aks_ready().await;
    world.until_idle().await;
    let settled = world.get(api.pool(), "fern-apps").await;
    world.assert_quiet().await;
    assert_eq!(
        world.get(api.pool(), "fern-apps").await,
        settled,
        "readiness flapped"
    );
    let bodies = world.bodies("agentPools").await;
    assert_eq!(bodies.len(), 2);
    assert_eq!(bodies[1]["properties"]["nodeLabels"], json!({}));
    assert_eq!(bodies[1]["properties"]["nodeTaints"], json!([]));
}

async fn a_pool_that_failed_says_why_and_takes_the_next_edit(api: AksApi) {
    let mut world = World::new().await;
    world.limit_cores(Some(12)).await;
    world.create_aks(world.template(api.template())).await;

    world.apply(world.pool_of(api, "big", 8)).await;
    world
        .until_reason(api.pool(), "fern-big", "QuotaExceeded")
        .await;
    assert_ne!(
        world.get(api.pool(), "fern-big").await["status"]["ready"],
        true
    );
    let failed = &world.resource(&world.pool_id("big")).await["properties"];
    assert_eq!(
        (&failed["provisioningState"], &failed["count"]),
        (&json!("Failed"), &json!(8))
    );

    world
        .set("MachinePool", "fern-big", json!({"replicas": 2}))
        .await;
    world.until_aks_ready().await;
    world.assert_quiet().await;
    assert_eq!(
        world.bodies("agentPools").await.pop().unwrap()["properties"]["count"],
        2
    );
}

async fn a_creation_that_failed_takes_smaller_pools(api: AksApi) {
    let world = World::new().await;
    world.limit_cores(Some(12)).await;
    let objects = world.template_with(api.template(), &[("WORKER_MACHINE_COUNT", "8")]);
    world.apply(objects).await;
    world
        .until_reason(api.control_plane(), CLUSTER, "QuotaExceeded")
        .await;
    world
        .set("MachinePool", "fern-apps", json!({"replicas": 2}))
        .await;
    world.until_aks_ready().await;
}

async fn a_pool_that_is_deleted_while_aks_is_being_created_does_not_stay(api: AksApi) {
    let world = World::new().await;
    let creation = world.hold_next_put("managedClusters").await;
    world.apply(world.template(api.template())).await;
    creation.reached().await.unwrap();
    world
        .until_reason(api.pool(), "fern-apps", "WaitingForControlPlane")
        .await;
    assert!(world.resource(&world.pool_id("apps")).await.is_object());

    world.delete("MachinePool", "fern-apps").await;
    world
        .until_object("ManagedClustersAgentPool", "fern-apps", |pool| {
            pool["metadata"]["deletionTimestamp"].is_string()
        })
        .await;
    creation.finish().await.unwrap();
    world.until_gone("MachinePool", "fern-apps").await;
    world.until_aks_ready().await;
    assert_eq!(world.resource(&world.pool_id("apps")).await, Value::Null);
}

async fn an_autoscaler_owns_the_count(api: AksApi) {
    let flags = ["--sync-period=1h", "--autoscaled-sync-period=1s"];
    let mut world = World::with_flags(&flags).await;
    let (on, off) = api.pick(
        (
            json!({"scaling": {"minSize": 1, "maxSize": 6}}),
            json!({"scaling": null}),
        ),
        (
            json!({"enableAutoScaling": true, "minCount": 1, "maxCount": 6}),
            json!({"enableAutoScaling": null, "minCount": null, "maxCount": null}),
        ),
    );
    let outside = json!({"metadata": {"annotations": {MANAGED_BY: "outside"}}});
    let objects = (world
        .template(api.template())
        .and(world.pool_of(api, "batch", 3)))
    .set(api.pool(), "fern-apps", on)
    .edit("MachinePool", "fern-batch", outside);
    world.create_aks(objects).await;
    let first = &world.bodies("managedClusters").await[0]["properties"]["agentPoolProfiles"][0];
    assert_eq!(
        (&first["name"], &first["count"]),
        (&json!("apps"), &json!(2))
    );

    let (apps, batch) = (world.pool_id("apps"), world.pool_id("batch"));
    world.azure.autoscale(&apps, 5).await.unwrap();
    let grown = world.until_pool_has("fern-apps", 5).await;
    assert_eq!(grown["spec"]["replicas"], 5);
    assert_eq!(
        grown["metadata"]["annotations"][MANAGED_BY],
        api.pick("true", "aks")
    );
    for count in [6, 4] {
        world
            .azure
            .put(&batch, json!({"properties": {"count": count}}))
            .await
            .unwrap();
        assert_eq!(
            world.until_pool_has("fern-batch", count).await["spec"]["replicas"],
            count
        );
    }
    world.assert_quiet().await;
    assert_eq!(world.bodies("agentPools").await.len(), 0);

    for (name, id) in [("fern-apps", &apps), ("fern-batch", &batch)] {
        world
            .set(api.pool(), name, json!({"nodeLabels": {"team": "red"}}))
            .await;
        world
            .until_property(id, "nodeLabels", json!({"team": "red"}))
            .await;
    }
    world.until_aks_ready().await;

    // Two edits of one Git commit, of which the MachinePool's arrives first.
    world
        .set("MachinePool", "fern-apps", json!({"replicas": 4}))
        .await;
    world.set(api.pool(), "fern-apps", off).await;
    let fixed = world.until_pool_has("fern-apps", 4).await;
    assert_eq!(fixed["metadata"]["annotations"].get(MANAGED_BY), None);
    world.assert_quiet().await;
    let sent =
        world.bodies("agentPools").await.into_iter().map(|body| {
            json!(["count", "minCount", "maxCount"].map(|key| &body["properties"][key]))
        });
    assert_eq!(
        json!(Vec::from_iter(sent)),
        json!([[5, 1, 6], [4, null, null], [4, null, null]])
    );
    assert_eq!(
        world.resource(&apps).await["properties"]["enableAutoScaling"],
        false
    );
}

#[tokio::test]
async fn provider_ids_are_the_nodes_own_whether_azure_or_the_nodes_tell() {
    let (world, api) = (World::with_nodes().await, AksApi::Managed);
    let group = json!({"nodeResourceGroupName": format!("{:X<70}", "MC_Fern_")});
    let objects = world.template_with("aks.yaml", &[("WORKER_MACHINE_COUNT", "3")]);
    world
        .create_aks(objects.set(api.control_plane(), CLUSTER, group))
        .await;
    let assert_matched = async |count| {
        let pool = world.until_pool_has("fern-apps", count).await;
        let mut nodes = world.nodes(CLUSTER).await;
        nodes.retain(|node| node["metadata"]["labels"]["kubernetes.azure.com/agentpool"] == "apps");
        let ids = Vec::from_iter(nodes.iter().map(|node| &node["spec"]["providerID"]));
        assert_eq!(pool["spec"]["providerIDList"], json!(ids));
        assert!(ids[0].to_string().contains("/resourceGroups/mc_fern_xxx"));
    };
    assert_matched(3).await;

    // An identity that may not read the node resource group.
    let reads = world
        .filter()
        .call(Call::Get)
        .of_type("virtualMachineScaleSets");
    let refusal = Effect::refuse(403, "AuthorizationFailed");
    let forbidden = world.azure.inject_always(reads, refusal).await.unwrap();
    world
        .set("MachinePool", "fern-apps", json!({"replicas": 4}))
        .await;
    forbidden.reached().await.unwrap();
    assert_matched(4).await;
    let pool = world.get(api.pool(), "fern-apps").await;
    assert_eq!(condition(&pool, "AgentPoolsReady")["status"], "True");
}
