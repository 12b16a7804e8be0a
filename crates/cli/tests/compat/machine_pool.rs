//! Upstream's template with a machine pool.

use capz_harness::{CLUSTER, World};
use serde_json::{Value, json};

use crate::reference;

const POOL: &str = "fern-mp-0";

/// What upstream sent for the scale set, in this world's names.
fn upstream_body(world: &World) -> Value {
    let log = std::fs::read_to_string(reference("requests/machinepool.jsonl")).unwrap();
    let line = log
        .lines()
        .find(|line| line.contains("/virtualMachineScaleSets/"))
        .unwrap();
    let request: Value = serde_json::from_str(line).unwrap();
    let subscription = request["url"].as_str().unwrap().split('/').nth(2).unwrap();
    let body = request["request"].to_string();
    serde_json::from_str(
        &body
            .replace("demo-machinepool", CLUSTER)
            .replace(subscription, &world.subscription),
    )
    .unwrap()
}

#[tokio::test]
async fn the_machinepool_template_is_created_scaled_upgraded_and_deleted() {
    let mut world = World::with_nodes().await;
    let counts = [
        ("CONTROL_PLANE_MACHINE_COUNT", "1"),
        ("WORKER_MACHINE_COUNT", "2"),
    ];
    world
        .apply(crate::upstream_template(
            &world,
            "cluster-template-machinepool.yaml",
            &counts,
        ))
        .await;
    let first = world.until_scale_set_has(POOL, 2).await;

    let mut bodies = [
        world.scale_set_bodies(POOL).await.remove(0),
        upstream_body(&world),
    ];
    for generated in [
        "/properties/virtualMachineProfile/osProfile/customData",
        "/properties/virtualMachineProfile/osProfile/linuxConfiguration/ssh/publicKeys/0/keyData",
        "/tags/capz-custom-data-hash",
    ] {
        for body in &mut bodies {
            body.pointer_mut(generated).unwrap().take();
        }
    }
    bodies[1]["tags"]["capz-rs_cluster"] = format!("{}/fern", world.namespace).into();
    assert_eq!(bodies[0], bodies[1]);

    world.set_replicas(POOL, 4).await;
    let grown = world.until_scale_set_has(POOL, 4).await;
    assert_eq!(grown[..2], first);
    world.set_replicas(POOL, 3).await;
    assert_eq!(world.until_scale_set_has(POOL, 3).await, grown[1..]);

    let version = "v1.34.4";
    world.upgrade_machines(version).await;
    world
        .patch(
            "MachinePool",
            POOL,
            json!({"spec": {"template": {"spec": {"version": version}}}}),
        )
        .await;
    world
        .until("the pool's Nodes to be replaced", async || {
            let machines = world.of_pool("AzureMachinePoolMachine", POOL).await;
            machines
                .iter()
                .all(|machine| machine["status"]["version"] == version)
        })
        .await;
    let upgraded = world.until_scale_set_has(POOL, 3).await;
    assert!(upgraded.iter().all(|id| !grown.contains(id)));
    // The template's surge is 25%, which makes one.
    assert_eq!(world.capacities(POOL).await.into_iter().max(), Some(4));
    assert_eq!(
        world
            .deleted_instances()
            .await
            .iter()
            .filter(|id| id.contains(POOL))
            .count(),
        4
    );
    world
        .until_object("MachinePool", POOL, |pool| {
            pool["status"]["readyReplicas"] == 3
        })
        .await;
    world.assert_quiet().await;

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}
