//! The manager must not act on cached state that a change has made stale.

use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_harness::{CLUSTER, World};
use capz_simulator::{Call, Effect};
use serde_json::{Value, json};

#[tokio::test]
async fn a_policy_that_changes_just_before_a_delete_prevents_it() {
    let world = World::new().await;
    let credential = world.credential("aso-credential", Some("s"));
    world.apply(credential).await;
    world.apply(world.resource_group("kept", json!({}))).await;
    world.until_ready("ResourceGroup", "kept").await;
    world.until_idle().await;

    let reads = world.filter().call(Call::Get);
    let read = world
        .azure
        .inject_once(reads, Effect::HoldAnswer)
        .await
        .unwrap();
    world.delete("ResourceGroup", "kept").await;
    read.reached().await.unwrap();
    let detached = json!({"metadata": {"annotations": {RECONCILE_POLICY: "detach-on-delete"}}});
    world.patch("ResourceGroup", "kept", detached).await;
    read.finish().await.unwrap();

    world.until_gone("ResourceGroup", "kept").await;
    assert_eq!(world.writes().await, ["PUT resourceGroups/kept"]);
}

#[tokio::test]
async fn an_object_that_leaves_the_watch_filter_releases_its_locks() {
    let world = World::with_flags(&["--watch-filter=red"]).await;
    let team =
        |name: &str| json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": name}}});
    let cluster = world
        .bare_cluster(json!({}))
        .edit("AzureCluster", CLUSTER, team("red"));
    world.apply(cluster).await;
    world.until_ready("AzureCluster", CLUSTER).await;

    // The NAT rules of one load balancer are written one at a time.
    let machine = |name| {
        world
            .control_plane_machine(name, json!({}))
            .edit("AzureMachine", name, team("red"))
    };
    let rule = world.hold_next_put("inboundNatRules").await;
    world.apply(machine("first")).await;
    rule.reached().await.unwrap();
    world.apply(machine("second")).await;
    let waits = |object: &Value| object["status"].to_string().contains("another operation");
    world.until_object("AzureMachine", "second", waits).await;

    world.patch("AzureMachine", "first", team("blue")).await;
    let has_tried = async || {
        world
            .writes()
            .await
            .contains(&"PUT inboundNatRules/second".to_owned())
    };
    world.until("the second machine's turn", has_tried).await;
}

#[tokio::test]
async fn each_update_has_an_event_that_names_its_own_change() {
    let world = World::new().await;
    world
        .apply(world.credential("aso-credential", Some("s")))
        .await;
    world.apply(world.resource_group("tagged", json!({}))).await;
    world.until_ready("ResourceGroup", "tagged").await;
    for (tag, value) in [("first", "1"), ("second", "1"), ("second", "2")] {
        let patch = json!({"spec": {"tags": {tag: value}}});
        world.patch("ResourceGroup", "tagged", patch).await;
        world.until_ready("ResourceGroup", "tagged").await;
    }
    let mut events = Vec::from_iter(world.events("Updating").await.iter().map(|event| {
        let (_, fields) = event["message"]
            .as_str()
            .unwrap()
            .rsplit_once(": ")
            .unwrap();
        (fields.to_owned(), event["series"]["count"].as_u64())
    }));
    events.sort();
    assert_eq!(
        events,
        [
            ("tags.first".to_owned(), None),
            ("tags.second".to_owned(), Some(2))
        ]
    );
}
