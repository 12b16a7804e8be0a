//! Stopping, and starting again in the same folder.

use std::io::Write;
use std::path::{Path, PathBuf};

use capz_simulator::{Error, Options, Setting, Simulator};
use serde_json::json;

use crate::world::{GROUP, SUBSCRIPTION, World, cluster, id, interface, network};

fn journal(dir: &Path) -> PathBuf {
    dir.join("simulator/state.jsonl")
}

fn append(dir: &Path, text: &str) {
    let mut file = std::fs::OpenOptions::new()
        .append(true)
        .open(journal(dir))
        .expect("the journal");
    file.write_all(text.as_bytes()).expect("room");
}

#[tokio::test]
async fn resources_references_settings_and_tokens_survive() {
    let (world, hub) = (World::new().await, id("Network/virtualNetworks/hub"));
    world
        .write(
            &hub,
            network(&[("b", "10.128.1.0/24"), ("a", "10.128.0.0/24")]),
        )
        .await;
    world
        .write(
            &id("Network/networkInterfaces/nic"),
            interface(&format!("{hub}/subnets/a")),
        )
        .await;
    world
        .write(&id("ContainerService/managedClusters/fern"), cluster())
        .await;
    world
        .set(Setting::SubscriptionKnown {
            subscription: "gone".into(),
            known: false,
        })
        .await;
    let resources = json!(world.control.resources(SUBSCRIPTION).await.unwrap());
    let (inventory, token) = (
        world.control.inventory(0).await.unwrap(),
        world.client.token.clone(),
    );

    let mut world = World::start(world.stop(), |_| {}).await;
    world.client.token = token;
    assert_eq!(
        json!(world.control.resources(SUBSCRIPTION).await.unwrap()),
        resources
    );
    let after = world.control.inventory(0).await.unwrap();
    assert!(after.version > inventory.version && after.instances == inventory.instances);
    assert_eq!(
        world.delete(&hub).await.code(),
        "InUseSubnetCannotBeDeleted"
    );
    assert_eq!(
        world.get("/subscriptions/gone").await.code(),
        "SubscriptionNotFound"
    );
}

#[tokio::test]
async fn a_running_operation_goes_on_and_ends_without_being_polled() {
    let world = World::with(|options| options.latency = "300ms".parse().unwrap()).await;
    let aks = id("ContainerService/managedClusters/fern");
    world.hold(&aks).await;
    let accepted = world.put(&aks, cluster()).await;

    let world = World::start(world.stop(), |_| {}).await;
    let mut inventory = world.control.inventory(0).await.unwrap();
    if inventory.instances.is_empty() {
        inventory = world.control.inventory(inventory.version).await.unwrap();
    }
    assert_eq!(inventory.instances.len(), 2);
    assert_eq!(world.poll(&accepted).await.body["status"], "Succeeded");
}

#[tokio::test]
async fn a_line_cut_off_by_a_crash_is_ignored_but_other_damage_is_reported() {
    let dir = World::new().await.stop();
    append(dir.path(), "[{\"Arm\":");
    let world = World::start(dir, |_| {}).await;
    assert_eq!(world.ids().await, [GROUP]);

    let dir = world.stop();
    append(dir.path(), "nonsense\n");
    let error = Simulator::start(Options::new(dir.path()))
        .await
        .err()
        .unwrap();
    assert!(
        matches!(&error, Error::Damaged { path, .. } if *path == journal(dir.path())),
        "{error}"
    );
}

#[tokio::test]
async fn two_simulators_cannot_share_a_folder() {
    let world = World::new().await;
    assert!(matches!(
        Simulator::start(Options::new(world.dir.path())).await,
        Err(Error::InUse(_))
    ));
}

#[tokio::test]
async fn saving_a_write_costs_the_same_however_many_clusters_there_are() {
    let world = World::new().await;
    let size = || std::fs::metadata(journal(world.dir.path())).unwrap().len();
    let mut costs = Vec::new();
    for number in 10..40 {
        let before = size();
        world
            .write(
                &id(&format!("ContainerService/managedClusters/c{number}")),
                cluster(),
            )
            .await;
        costs.push(size() - before);
    }
    assert!(costs[29] < costs[0] * 11 / 10, "{costs:?}");
}
