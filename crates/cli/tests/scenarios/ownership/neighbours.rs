//! Clusters that share a group or a network, or that ask for the same names.

use capz_harness::{AksApi, CLUSTER, Objects, World, on_both_apis};
use kube::api::{DeleteParams, PropagationPolicy};
use serde_json::{Value, json};

use super::CONTROL_PLANE;

on_both_apis!(the_same_template_in_a_second_namespace_is_refused);

/// A self-managed cluster with one worker, each called `name`.
pub(super) fn self_managed<M>(world: &World<M>, name: &str, worker: &str, spec: Value) -> Objects {
    let objects = world
        .bare_cluster(json!({}))
        .and(world.worker(worker, json!({})));
    let text = json!(objects.0)
        .to_string()
        .replace("\"fern\"", &format!("\"{name}\""));
    Objects(serde_json::from_str(&text).unwrap()).edit("AzureCluster", name, json!({"spec": spec}))
}

#[tokio::test]
async fn the_last_of_two_clusters_in_one_network_cleans_up() {
    let world = World::new().await;
    let subnets = json!([
        {"name": "masters", "role": "control-plane"},
        {"name": "workers", "role": "node", "natGateway": {"name": "egress"}},
    ]);
    let shared = json!({"resourceGroup": "shared", "networkSpec": {"vnet": {"name": "shared"}, "subnets": subnets}});
    for name in ["blue", "green"] {
        world
            .apply(self_managed(
                &world,
                name,
                &format!("{name}-0"),
                shared.clone(),
            ))
            .await;
        world
            .until_ready("AzureMachine", &format!("{name}-0"))
            .await;
    }
    let of_green = |ids: Vec<String>| {
        Vec::from_iter(ids.into_iter().filter(|id| {
            ["green", "egress", "subnets"]
                .iter()
                .any(|it| id.contains(it))
        }))
    };
    let (before, writes) = (
        of_green(world.resources().await),
        world.writes().await.len(),
    );

    world.delete_cluster("blue").await;
    assert_eq!(of_green(world.resources().await), before);
    let sent = world.writes_after(writes).await;
    assert!(
        sent.iter()
            .all(|write| write.starts_with("DELETE") && write.contains("blue")),
        "{sent:?}"
    );
    assert_eq!(
        world
            .resource(&world.id("shared", "Microsoft.Compute/virtualMachines/blue-0"))
            .await,
        Value::Null
    );
    world.assert_spared(&world.group("shared"), "green").await;
    world.until_ready("AzureCluster", "green").await;

    world.delete_cluster("green").await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_cluster_in_the_group_of_another_outlasts_that_one_however_it_goes() {
    let mut world = World::with_neighbours("10m").await;
    let (second, third) = (world.neighbour().await, world.neighbour().await);
    let in_group = |world: &World<()>, name| {
        world.template_with(
            "aks.yaml",
            &[("CLUSTER_NAME", name), ("AZURE_RESOURCE_GROUP", CLUSTER)],
        )
    };
    world.create_aks(world.aks()).await;
    for (other, name) in [(&second, "oak"), (&third, "elm")] {
        other.apply(in_group(other, name)).await;
        other.until_ready(CONTROL_PLANE, name).await;
    }
    let writes = world.writes().await.len();

    let uid = world.get("ResourceGroup", CLUSTER).await["metadata"]["uid"].take();
    world.delete("ResourceGroup", CLUSTER).await;
    world
        .until_object("ResourceGroup", CLUSTER, |it| {
            it["metadata"]["uid"] != uid && capz_harness::is_ready(it)
        })
        .await;
    assert_eq!(world.writes_after(writes).await, [""; 0]);

    // The garbage collector deletes the ASO objects before their owner has seen its own deletion.
    world.manager.kill();
    let foreground = DeleteParams {
        propagation_policy: Some(PropagationPolicy::Foreground),
        ..DeleteParams::default()
    };
    world
        .api("Cluster")
        .await
        .delete(CLUSTER, &foreground)
        .await
        .unwrap();
    world
        .until_object("ManagedCluster", CLUSTER, |it| {
            it["metadata"]["deletionTimestamp"].is_string()
        })
        .await;
    world.restart_manager().await;
    world.until_gone("Cluster", CLUSTER).await;
    assert_eq!(
        world.writes_after(writes).await,
        ["DELETE managedClusters/fern", "DELETE virtualNetworks/fern"]
    );

    second.delete("Namespace", &second.namespace).await;
    second.until_gone("Namespace", &second.namespace).await;
    assert_eq!(
        world.top_level().await,
        [
            "managedClusters/elm",
            "resourceGroups/fern",
            "virtualNetworks/elm"
        ]
    );
    third.delete_cluster("elm").await;
    assert_eq!(world.resources().await, [""; 0]);
}

async fn the_same_template_in_a_second_namespace_is_refused(api: AksApi) {
    let world = World::with_neighbours("1s").await;
    let other = world.neighbour().await;
    world.create_aks(world.template(api.template())).await;
    let (writes, resources) = (world.writes().await, world.resources().await);

    let variables = [
        ("KUBERNETES_VERSION", "v1.35.0"),
        ("WORKER_MACHINE_COUNT", "7"),
    ];
    other
        .apply(other.template_with(api.template(), &variables))
        .await;
    let message = other
        .until_reason(api.control_plane(), CLUSTER, "NameTaken")
        .await;
    assert!(
        message.contains(&format!("Cluster {}/fern", world.namespace)),
        "{message}"
    );
    let secrets = json!(other.list("Secret").await).to_string();
    assert!(!secrets.contains("kubeconfig"), "{secrets}");
    other.delete_cluster(CLUSTER).await;
    assert_eq!(
        (world.writes().await, world.resources().await),
        (writes, resources)
    );

    world.until_aks_ready().await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_self_managed_cluster_of_the_same_name_and_group_is_refused() {
    let world = World::with_neighbours("1s").await;
    let other = world.neighbour().await;
    world
        .apply(
            world
                .bare_cluster(json!({}))
                .and(world.control_plane_for_real_core(CLUSTER))
                .and(world.scale_set_pool("pool", 2, json!({}))),
        )
        .await;
    let instances = world.until_scale_set_has("pool", 2).await;
    let writes = world.writes().await;

    other
        .apply(
            other
                .bare_cluster(json!({}))
                .and(other.scale_set_pool("pool", 1, json!({}))),
        )
        .await;
    let message = other
        .until_reason("AzureCluster", CLUSTER, "NameTaken")
        .await;
    assert!(
        message.contains(&format!("Cluster {}/fern", world.namespace)),
        "{message}"
    );
    other.delete_cluster(CLUSTER).await;
    assert_eq!(world.writes().await, writes);
    assert_eq!(world.until_scale_set_has("pool", 2).await, instances);
}

#[tokio::test]
async fn two_clusters_of_one_namespace_each_get_a_child_of_the_same_name() {
    let world = World::new().await;
    let subnets = json!([{"name": "all", "role": "cluster", "natGateway": {"name": "egress"}}]);
    let spec = json!({"networkSpec": {"vnet": {"name": "net"}, "subnets": subnets}});
    let mut objects = Objects::default();
    for name in ["elm", "oak"] {
        let mut cluster = self_managed(&world, name, name, spec.clone());
        cluster.0.truncate(3);
        objects = objects.and(cluster);
    }
    world.save_objects("new.json", &objects);
    let plan = world.plan("").await;
    world.apply(objects).await;
    for name in ["elm", "oak"] {
        world.until_ready("AzureCluster", name).await;
        let subnet = world
            .resource(&world.network_id(name, "virtualNetworks/net/subnets/all"))
            .await;
        assert_eq!(
            subnet["properties"]["natGateway"]["id"],
            world.network_id(name, "natGateways/egress")
        );
    }
    assert_eq!(
        world.sent_for(&plan, 0).await,
        capz_harness::promised(&plan)
    );

    world.delete_cluster("elm").await;
    let writes = world.writes().await.len();
    world
        .set(
            "AzureCluster",
            "oak",
            json!({"additionalTags": {"team": "red"}}),
        )
        .await;
    world
        .until_resource(&world.network_id("oak", "natGateways/egress"), |it| {
            it["tags"]["team"] == "red"
        })
        .await;
    assert!(
        world
            .writes_after(writes)
            .await
            .iter()
            .all(|write| write.starts_with("PUT"))
    );
    world.delete_cluster("oak").await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_cluster_that_waited_to_adopt_creates_its_own_once_the_holder_is_gone() {
    let world = World::with_neighbours("1s").await;
    let other = world.neighbour().await;
    world.create_aks(world.aks()).await;
    let adopting = json!({"metadata": {"annotations": {capz_api::names::annotation::ADOPT_RESOURCES: "managedClusters/fern"}}});
    other
        .apply(other.aks().edit(CONTROL_PLANE, CLUSTER, adopting))
        .await;
    other
        .until_reason(CONTROL_PLANE, CLUSTER, "NameTaken")
        .await;
    world.delete_cluster(CLUSTER).await;
    other.until_aks_ready().await;

    // The plan cannot see that the group was left to this cluster, and must not call it safe.
    world.save_objects("old.json", &other.aks());
    world.save("new.json", json!(other.aks().0[0]).to_string());
    let plan = world.plan("--from old.json --live").await;
    let group = plan["resources"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["id"] == world.group(CLUSTER));
    assert_eq!(group.unwrap()["action"], "delete", "{plan}");
    other.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}
