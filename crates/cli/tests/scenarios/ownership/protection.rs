//! Resources that the user wants kept: by a policy, by a tag, or by deletion protection.

use capz_api::names::annotation::DELETION_PROTECTION;
use capz_api::names::tag;
use capz_harness::{AksApi, CLUSTER, World, on_both_apis};
use serde_json::{Value, json};

use super::{CONTROL_PLANE, POLICY};

on_both_apis!(a_protected_cluster_keeps_its_resources_when_its_objects_vanish);

/// Each of four clusters in one namespace is kept from deletion in a different way.
#[tokio::test]
async fn aks_stays_with_its_network_under_each_kind_of_restraint() {
    let world = World::new().await;
    let names = ["skipped", "detached", "untagged", "fern"];
    for name in names {
        world
            .apply(world.template_with("aks.yaml", &[("CLUSTER_NAME", name)]))
            .await;
    }
    for name in names {
        world
            .until_ready("AzureManagedMachinePool", &format!("{name}-apps"))
            .await;
        world.until_ready(CONTROL_PLANE, name).await;
    }
    let (writes, resources) = (world.writes().await, world.resources().await);
    world
        .annotate("ManagedCluster", "skipped", POLICY, Some("skip"))
        .await;
    world
        .annotate(
            "ManagedCluster",
            "detached",
            POLICY,
            Some("detach-on-delete"),
        )
        .await;
    world
        .azure
        .edit(
            world.group("untagged"),
            json!({"tags": {tag::ownership("untagged"): null}}),
        )
        .await
        .unwrap();
    futures::future::join_all(names[..3].iter().map(|name| world.delete_cluster(name))).await;
    world
        .annotate(
            "Namespace",
            &world.namespace,
            POLICY,
            Some("detach-on-delete"),
        )
        .await;
    world.delete_cluster(CLUSTER).await;

    assert_eq!(
        (world.writes().await, world.resources().await),
        (writes, resources)
    );
    world
        .assert_spared(&world.aks_id(), "the reconcile policy of Namespace")
        .await;
    world
        .assert_spared(&world.group("untagged"), "its ownership tag was removed")
        .await;
    let subnet = world.network_id("detached", "virtualNetworks/detached/subnets/detached");
    world.assert_spared(&subnet, "needs it").await;
}

async fn assert_refused(world: &World, kind: &str, name: &str) {
    let refusal = world.try_delete(kind, name).await.unwrap_err();
    assert!(refusal.contains("remove the annotation first"), "{refusal}");
}

/// Deletes an object without admission's check, as the deletion of its CRD does.
async fn make_vanish(world: &World, kind: &str, name: &str) {
    world
        .annotate(
            kind,
            name,
            "clusterctl.cluster.x-k8s.io/delete-for-move",
            Some(""),
        )
        .await;
    world.delete(kind, name).await;
    world.until_gone(kind, name).await;
}

async fn a_protected_cluster_keeps_its_resources_when_its_objects_vanish(api: AksApi) {
    let world = World::new().await;
    world
        .create_aks(
            world
                .template(api.template())
                .and(world.pool_of(api, "old", 1)),
        )
        .await;
    for (kind, name) in [
        ("Cluster", CLUSTER),
        ("MachinePool", "fern-apps"),
        ("ManagedCluster", CLUSTER),
    ] {
        world
            .annotate(kind, name, DELETION_PROTECTION, Some("true"))
            .await;
        assert_refused(&world, kind, name).await;
    }
    world
        .annotate(
            "ManagedCluster",
            CLUSTER,
            DELETION_PROTECTION,
            Some("false"),
        )
        .await;
    let writes = world.writes().await.len();
    world.set_replicas("fern-apps", 1).await;
    world.until_pool_has("fern-apps", 1).await;
    for (kind, name) in [
        (api.control_plane(), CLUSTER),
        ("MachinePool", "fern-old"),
        (api.pool(), "fern-old"),
    ] {
        let refusal = world.try_delete(kind, name).await.unwrap_err();
        assert!(
            refusal.contains("Cluster fern has deletion protection"),
            "{refusal}"
        );
    }
    world
        .annotate(
            "MachinePool",
            "fern-old",
            DELETION_PROTECTION,
            Some("false"),
        )
        .await;
    world.delete("MachinePool", "fern-old").await;
    world.until_gone("MachinePool", "fern-old").await;

    make_vanish(&world, "MachinePool", "fern-apps").await;
    make_vanish(&world, "Cluster", CLUSTER).await;
    assert_eq!(
        world.writes_after(writes).await,
        ["PUT agentPools/apps", "DELETE agentPools/old"]
    );
    world
        .assert_spared(
            &world.pool_id("apps"),
            "MachinePool fern-apps has deletion protection",
        )
        .await;
    world
        .assert_spared(&world.aks_id(), "Cluster fern has deletion protection")
        .await;
}

#[tokio::test]
async fn a_protected_cluster_replaces_machines_and_keeps_them_when_its_namespace_goes() {
    let world = World::new().await;
    let protected = json!({"metadata": {"annotations": {DELETION_PROTECTION: "true"}}});
    let cluster = world
        .bare_cluster(json!({}))
        .edit("Cluster", CLUSTER, protected)
        .and(world.control_plane_for_real_core(CLUSTER));
    let machines = world
        .worker("one", json!({}))
        .and(world.worker("two", json!({})));
    world
        .apply(
            cluster
                .and(machines)
                .and(world.scale_set_pool("pool", 2, json!({}))),
        )
        .await;
    world.until_scale_set_has("pool", 2).await;
    world.until_ready("AzureMachine", "one").await;
    world.until_ready("AzureMachine", "two").await;
    world.delete_machines(&["two"]).await;
    assert_eq!(world.resource(&world.vm_id("two")).await, Value::Null);
    world.set_replicas("pool", 1).await;
    world.until_scale_set_has("pool", 1).await;

    let writes = world.writes().await;
    world.delete("Namespace", &world.namespace).await;
    world.until_gone("AzureMachine", "one").await;
    world
        .until("the pool's machines to go", async || {
            world.list("AzureMachinePoolMachine").await.is_empty()
        })
        .await;
    assert_eq!(world.writes().await, writes);
    assert_eq!(
        world.get("Cluster", CLUSTER).await["metadata"]["deletionTimestamp"],
        Value::Null
    );
    world
        .annotate("Cluster", CLUSTER, DELETION_PROTECTION, None)
        .await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_protected_cluster_keeps_the_last_machines_of_its_control_plane() {
    let world = World::with_nodes().await;
    world
        .create_self_managed(world.self_managed_without_workers())
        .await;
    world
        .annotate("Cluster", CLUSTER, DELETION_PROTECTION, Some("true"))
        .await;
    let (writes, name) = (world.writes().await, "fern-control-plane");
    assert!(world.try_delete("KubeadmControlPlane", name).await.is_err());
    make_vanish(&world, "KubeadmControlPlane", name).await;
    assert_eq!(world.writes().await, writes);
    world
        .annotate("Cluster", CLUSTER, DELETION_PROTECTION, None)
        .await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_protected_scale_set_keeps_what_it_needs_of_its_cluster() {
    let world = World::new().await;
    let protected = json!({"metadata": {"annotations": {DELETION_PROTECTION: "true"}}});
    let pool = world
        .scale_set_pool("pool", 1, json!({}))
        .edit("MachinePool", "pool", protected);
    let cluster = world
        .bare_cluster(json!({}))
        .and(world.control_plane_for_real_core(CLUSTER));
    world.apply(cluster.and(pool)).await;
    world.until_scale_set_has("pool", 1).await;
    make_vanish(&world, "MachinePool", "pool").await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.instances("pool").await.len(), 1);
    let needed = [
        "natGateways/fern-node-natgw",
        "networkSecurityGroups/fern-node-nsg",
        "publicIPAddresses/pip-fern-node-natgw",
        "resourceGroups/fern",
        "routeTables/fern-node-routetable",
        "virtualMachineScaleSets/pool",
        "virtualNetworks/fern-vnet",
    ];
    assert_eq!(world.top_level().await, needed);
}

/// Our own operator stands in for the user's. Only the policies are checked here.
#[tokio::test]
async fn an_external_operator_may_delete_only_while_the_cluster_is_deleted() {
    let mut world = World::with_flags(&["--controllers=service-operator"]).await;
    let flags = ["--service-operator=external", "--controllers=aks"];
    let _provider = world.start_beside("provider", &flags).await;
    world.provide(&world.group(CLUSTER), json!({})).await;
    world.create_aks(world.aks()).await;
    let policy =
        async |kind| world.get(kind, CLUSTER).await["metadata"]["annotations"][POLICY].take();
    assert_eq!(
        [
            policy("ResourceGroup").await,
            policy("ManagedCluster").await
        ],
        ["skip", "detach-on-delete"]
    );
    world.restart_manager().await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.top_level().await, ["resourceGroups/fern"]);
}
