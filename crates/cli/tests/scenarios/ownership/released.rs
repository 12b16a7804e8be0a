//! What format version 1 stored. The fixtures were written by that release: its sandbox built an AKS
//! cluster of each API, a cluster with a machine, and one with a scale set.

use capz_harness::{Objects, Setup, World, has_real_core, is_ours, is_ready, kind_and_name};
use capz_plan::containment;
use capz_simulator::Call;
use serde_json::{Value, json};

const CLUSTERS: [&str; 4] = ["managed", "embedded", "machines", "sets"];

#[tokio::test]
async fn clusters_of_format_1_get_no_write_and_still_scale_and_go() {
    open_scale_and_delete(|_| {}).await;
}

/// Upstream stores the same objects, without our annotations.
#[tokio::test]
async fn clusters_without_our_annotations_get_no_write_and_still_scale_and_go() {
    open_scale_and_delete(|object| {
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.retain(|key, _| !key.starts_with("capz-rs."));
        }
    })
    .await;
}

async fn open_scale_and_delete(edit: fn(&mut Value)) {
    let setup = Setup {
        alone: true,
        stored: Some(include_str!("../fixtures/format-1/simulator.jsonl")),
        subscription: Some("00000000-0000-0000-0000-000000000001".to_owned()),
        ..Setup::default()
    };
    let mut world = World::with(setup).await;
    world.manager.kill();
    let lines = include_str!("../fixtures/format-1/objects.jsonl").lines();
    let mut objects = Vec::from_iter(lines.map(|line| serde_json::from_str(line).unwrap()));
    objects.iter_mut().for_each(edit);
    // The stand-in wrote these statuses. The real core's schemas refuse them, and it writes its own.
    for object in objects
        .iter_mut()
        .filter(|it| has_real_core() && !is_ours(it))
    {
        object.as_object_mut().unwrap().remove("status");
    }
    world.restore(&objects, true).await;
    let resources = world.resources().await;

    world.restart_manager_with(&["--sync-period=1s"]).await;
    for object in objects.iter().filter(|it| is_ours(it) && is_ready(it)) {
        let [kind, name] = kind_and_name(object);
        // Under the real core, the pool needs a control plane. Creating one writes, so that comes later.
        if !(has_real_core() && kind.starts_with("AzureMachinePool")) {
            world.until_ready(kind, name).await;
        }
    }
    world
        .until("every resource to have been read", async || {
            let reads = json!(world.requests(world.filter().call(Call::Get)).await).to_string();
            let mut ids = objects.iter().filter_map(|it| it["status"]["id"].as_str());
            let was_read = |path: &str| {
                reads
                    .to_lowercase()
                    .contains(&format!("{path}?").to_lowercase())
            };
            ids.all(|id| {
                let source = containment::source_of(&id.parse().unwrap());
                let list = source.as_ref().map(containment::collection_of);
                was_read(id)
                    || source.is_some_and(|it| was_read(it.as_str()))
                    || list.is_some_and(|it| was_read(&format!("{}/{it}", world.subscription)))
            })
        })
        .await;
    world.restart_manager_with(&[]).await;
    world.assert_quiet().await;
    assert_eq!(world.writes().await, [""; 0]);
    assert_eq!(world.resources().await, resources);
    let cluster = world.get("ManagedCluster", "managed").await;
    assert!(
        !cluster["metadata"].to_string().contains("example@"),
        "{cluster}"
    );

    for pool in ["managed-apps", "embedded-apps"] {
        world.set_replicas(pool, 3).await;
        world.until_pool_has(pool, 3).await;
    }
    world.apply(world.control_plane_for_real_core("sets")).await;
    world.set_replicas("pool", 2).await;
    world.until_scale_set_has("pool", 2).await;
    let text = json!(
        world
            .worker("second", json!({"identity": "SystemAssigned"}))
            .0
    )
    .to_string();
    world
        .apply(Objects(
            serde_json::from_str(&text.replace("\"fern\"", "\"machines\"")).unwrap(),
        ))
        .await;
    world.until_ready("AzureMachine", "second").await;
    let role = world
        .requests(world.puts("roleAssignments"))
        .await
        .pop()
        .unwrap()
        .id;
    assert!(
        !role.contains("resourceGroups"),
        "an existing cluster keeps its scope: {role}"
    );

    // The next necessary write adds the new ownership tag, and leaves the SSH rule unchanged.
    world
        .set(
            "AzureCluster",
            "machines",
            json!({"additionalTags": {"team": "red"}}),
        )
        .await;
    let group = world.network_id(
        "machines",
        "networkSecurityGroups/machines-controlplane-nsg",
    );
    let group = world
        .until_resource(&group, |it| it["tags"]["team"] == "red")
        .await;
    assert_eq!(group["tags"]["capz-rs_cluster"], "default/machines");
    assert!(
        !group["properties"]["securityRules"]
            .to_string()
            .contains("VirtualNetwork")
    );

    futures::future::join_all(CLUSTERS.map(|name| world.delete_cluster(name))).await;
    assert_eq!(world.resources().await, [""; 0]);
}
