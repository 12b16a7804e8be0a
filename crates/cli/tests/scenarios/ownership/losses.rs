//! Objects that are lost, renamed or restored, and answers of Azure that are false.

use capz_api::admission::PLACEHOLDER_SSH_KEY;
use capz_harness::{AksApi, CLUSTER, Objects, Setup, World, is_ready, on_both_apis};
use capz_simulator::Call;
use serde_json::{Value, json};

on_both_apis!(
    a_renamed_pool_keeps_its_nodes,
    a_deleted_namespace_leaves_nothing,
    a_cluster_is_taken_back_from_a_backup
);

#[tokio::test]
async fn aks_outlasts_the_definition_of_its_object() {
    let world = World::with(Setup {
        alone: true,
        ..Setup::default()
    })
    .await;
    world.create_aks(world.template("aks-aso.yaml")).await;
    let writes = world.writes().await.len();
    let name = "managedclusters.containerservice.azure.com";
    let mut definition = world.get("CustomResourceDefinition", name).await;
    world.delete("CustomResourceDefinition", name).await;
    world.until_gone("CustomResourceDefinition", name).await;
    assert_eq!(world.writes_after(writes).await, [""; 0]);

    json_patch::merge(
        &mut definition,
        &json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}, "status": null}),
    );
    let definitions = world.api("CustomResourceDefinition").await;
    definitions
        .create(
            &Default::default(),
            &serde_json::from_value(definition).unwrap(),
        )
        .await
        .unwrap();
    world
        .until("its object to be made again", async || {
            let found = world.api("ManagedCluster").await.get_opt(CLUSTER).await;
            found.is_ok_and(|found| {
                json!(found)["metadata"]["annotations"]
                    .to_string()
                    .contains("created")
            })
        })
        .await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.writes_after(writes).await,
        ["DELETE resourceGroups/fern"]
    );
}

/// The example's pool `apps` under another name.
pub(super) fn renamed_pool(example: &Objects, api: AksApi, cluster: &str, name: &str) -> Objects {
    let mut example = example.clone();
    let objects = ["MachinePool", api.pool()].map(|kind| {
        let text = example.find(kind, &format!("{cluster}-apps")).to_string();
        serde_json::from_str(&text.replace(&format!("{cluster}-apps\""), &format!("{name}\"")))
            .unwrap()
    });
    Objects(objects.into())
}

async fn a_renamed_pool_keeps_its_nodes(api: AksApi) {
    let world = World::new().await;
    let example = world.template(api.template());
    world.create_aks(example.clone()).await;
    let writes = world.writes().await.len();
    let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": CLUSTER}}});
    world
        .apply(renamed_pool(&example, api, CLUSTER, "fern-web").edit(api.pool(), "fern-web", label))
        .await;
    world.delete("MachinePool", "fern-apps").await;
    world.until_gone("MachinePool", "fern-apps").await;
    world.until_aks_ready().await;
    assert_eq!(world.writes_after(writes).await, [""; 0]);

    world.delete("MachinePool", "fern-web").await;
    world.until_gone("MachinePool", "fern-web").await;
    assert_eq!(world.writes_after(writes).await, ["DELETE agentPools/apps"]);
}

#[tokio::test]
async fn a_renamed_embedded_cluster_is_the_same_cluster() {
    let mut world = World::new().await;
    let mut example = world.template("aks-aso.yaml");
    world.create_aks(example.clone()).await;
    let writes = world.writes().await.len();
    world.save_objects("old.json", &example);

    for object in &mut example.0 {
        for resource in object
            .pointer_mut("/spec/resources")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            let patch = match resource["kind"].as_str().unwrap() {
                "ResourceGroup" => continue,
                "ManagedCluster" => {
                    json!({"metadata": {"name": "aks"}, "spec": {"azureName": CLUSTER}})
                }
                _ => json!({"spec": {"owner": {"name": "aks"}}}),
            };
            json_patch::merge(resource, &patch);
        }
    }
    world.save_objects("new.json", &example);
    assert_eq!(
        capz_harness::promised(&world.plan("--from old.json --live").await),
        [""; 0]
    );
    world.apply(example).await;
    world.until_gone("ManagedCluster", CLUSTER).await;
    world.until_aks_ready().await;
    world.assert_quiet().await;
    assert_eq!(world.writes_after(writes).await, [""; 0]);
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn false_404s_cost_no_machine() {
    let world = World::watchful().await;
    world.create_bare_cluster(json!({})).await;
    world
        .apply(
            world
                .scale_set_pool("pool", 2, json!({}))
                .and(world.control_plane_for_real_core(CLUSTER))
                .and(world.worker("one", json!({}))),
        )
        .await;
    let instances = world.until_scale_set_has("pool", 2).await;
    world.until_ready("AzureMachine", "one").await;
    let writes = world.writes().await;

    let (scale_set, vm) = (world.scale_set_id("pool"), world.vm_id("one"));
    tokio::join!(
        world.deny_until_read_again(&scale_set, 5),
        world.deny_until_read_again(&vm, 3)
    );
    assert_eq!(world.until_scale_set_has("pool", 2).await, instances);
    assert_eq!(
        world.until_ready("AzureMachine", "one").await["status"]["failureReason"],
        Value::Null
    );
    assert_eq!(world.writes().await, writes);
    assert_eq!(world.notes("VMDeleted").await, "");
}

#[tokio::test]
async fn a_deletion_outlasts_false_404s() {
    let world = World::new().await;
    world.create_aks(world.aks()).await;
    world.deny(&world.group(CLUSTER), 6).await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn nothing_is_written_after_the_deletion_of_the_group() {
    let world = World::with_flags(&["--sync-period=200ms"]).await;
    world.create_aks(world.aks()).await;
    let deletions = world.filter().call(Call::Delete);
    let held = world.azure.hold_next(deletions).await.unwrap();
    world.delete("Cluster", CLUSTER).await;
    held.reached().await.unwrap();

    // This drift would be corrected if the manager still wrote anything.
    world
        .azure
        .edit(world.aks_id(), json!({"tags": {"Name": "other"}}))
        .await
        .unwrap();
    world
        .azure
        .edit(world.pool_id("apps"), json!({"properties": {"count": 9}}))
        .await
        .unwrap();
    for (kind, name) in [
        ("ManagedCluster", CLUSTER),
        ("ManagedClustersAgentPool", "fern-apps"),
    ] {
        world.until_message(kind, name, "is not changed").await;
    }
    held.finish().await.unwrap();
    world.until_gone("Cluster", CLUSTER).await;
    assert_eq!(world.writes_after(4).await, ["DELETE resourceGroups/fern"]);
    assert_eq!(world.resources().await, [""; 0]);
}

/// The namespace goes while no manager runs, so its credentials are deleted before anything else is.
async fn delete_namespace(world: &mut World) {
    world.manager.kill();
    world.delete("Namespace", &world.namespace).await;
    world
        .until("all objects to be deleted", async || {
            world
                .everything()
                .await
                .iter()
                .all(|it| it["metadata"]["deletionTimestamp"].is_string())
        })
        .await;
    world.restart_manager().await;
    world.until_gone("Namespace", &world.namespace).await;
    assert_eq!(world.resources().await, [""; 0]);
}

async fn a_deleted_namespace_leaves_nothing(api: AksApi) {
    let mut world = World::new().await;
    world.create_aks(world.template(api.template())).await;
    delete_namespace(&mut world).await;
}

#[tokio::test]
async fn a_deleted_namespace_leaves_no_machine_in_a_borrowed_group() {
    let mut world = World::new().await;
    world.provide(&world.group("net"), json!({})).await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"clientSecret": "s3cret"}});
    let identity = json!({"spec": {"type": "ServicePrincipal", "clientSecret": {"name": "login"}}});
    let cluster = world
        .bare_cluster(json!({"networkSpec": {"vnet": {"resourceGroup": "net"}}}))
        .edit("AzureClusterIdentity", CLUSTER, identity)
        .and(world.control_plane_for_real_core(CLUSTER));
    world
        .apply(
            cluster
                .and(secret)
                .and(world.worker("one", json!({})))
                .and(world.scale_set_pool("pool", 1, json!({}))),
        )
        .await;
    world.until_scale_set_has("pool", 1).await;
    world.until_ready("AzureMachine", "one").await;
    world.delete("Namespace", &world.namespace).await;
    world.restart_manager().await;
    world.until_gone("Namespace", &world.namespace).await;
    assert_eq!(world.resources().await, [world.group("net")]);
}

pub(super) async fn restore_from_backup<M>(world: &World<M>, is_meant: impl Fn(&Value) -> bool) {
    let mut backup = world.backup().await;
    backup.retain(is_meant);
    world.wipe(&backup).await;
    world.restore(&backup, false).await;
}

async fn a_cluster_is_taken_back_from_a_backup(api: AksApi) {
    let mut world = World::new().await;
    world.create_aks(world.template(api.template())).await;
    let writes = world.writes().await.len();
    world.manager.kill();
    restore_from_backup(&world, |_| true).await;
    world.restart_manager().await;
    world.until_aks_ready().await;

    world.set_replicas("fern-apps", 3).await;
    world.until_pool_has("fern-apps", 3).await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.writes_after(writes).await,
        ["PUT agentPools/apps", "DELETE resourceGroups/fern"]
    );
}

#[tokio::test]
async fn machines_are_taken_back_from_a_backup_and_a_cluster_from_its_manifests() {
    let mut world = World::new().await;
    let manifests = world
        .bare_cluster(json!({}))
        .and(world.control_plane_for_real_core(CLUSTER))
        .and(world.scale_set_pool(
            "pool",
            2,
            json!({"template": {"sshPublicKey": PLACEHOLDER_SSH_KEY}}),
        ));
    world.apply(manifests.clone()).await;
    let instances = world.until_scale_set_has("pool", 2).await;
    let writes = world.writes().await.len();
    world.manager.kill();
    restore_from_backup(&world, |_| true).await;
    world.restart_manager().await;
    assert_eq!(world.until_scale_set_has("pool", 2).await, instances);
    assert_eq!(world.writes_after(writes).await, [""; 0]);
    world.set_replicas("pool", 1).await;
    world.until_scale_set_has("pool", 1).await;

    // A new management cluster has nothing but what is in Git, and the tags.
    world.manager.kill();
    world.wipe(&world.backup().await).await;
    world
        .apply(manifests.set("MachinePool", "pool", json!({"replicas": 1})))
        .await;
    let writes = world.writes().await.len();
    world.restart_manager().await;
    world.until_scale_set_has("pool", 1).await;
    assert!(is_ready(&world.get("AzureCluster", CLUSTER).await));
    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.writes_after(writes).await,
        ["DELETE resourceGroups/fern"]
    );
}

#[tokio::test]
async fn the_clusters_deletion_takes_over_from_that_of_its_last_system_pool() {
    let world = World::new().await;
    world.create_aks(world.template("aks-aso.yaml")).await;
    world.delete("MachinePool", "fern-system").await;
    world
        .until_reason(
            "ManagedClustersAgentPool",
            "fern-system",
            "MustDefineAtLeastOneSystemPool",
        )
        .await;
    world
        .azure
        .put(
            world.pool_id("extra"),
            json!({"properties": {"mode": "User", "count": 1, "vmSize": "Standard_D2s_v3"}}),
        )
        .await
        .unwrap();
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
    assert!(
        world
            .notes("DeletingContents")
            .await
            .contains("agentPools/extra")
    );
}
