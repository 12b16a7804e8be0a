//! Private link services in front of an internal API server.

use capz_harness::{CLUSTER, Objects, World, condition, promised};
use serde_json::{Value, json};

const PARTNER: &str = "22222222-0000-0000-0000-000000000000";

fn link(name: &str) -> Value {
    json!({
        "name": name, "lbFrontendIPConfigNames": ["inner"], "allowedSubscriptions": [PARTNER],
        "natIPConfigurations": [
            {"subnet": "nodes", "allocationMethod": "Dynamic"},
            {"subnet": "nodes", "allocationMethod": "Static", "privateIPAddress": "10.1.0.200"},
        ],
    })
}

fn cluster(world: &World, links: &[Value]) -> Objects {
    let frontend = json!({"name": "inner", "privateIP": "10.0.0.100"});
    world.bare_cluster(json!({"networkSpec": {
        "subnets": [{"name": "masters", "role": "control-plane"}, {"name": "nodes", "role": "node"}],
        "apiServerLB": {"type": "Internal", "frontendIPs": [frontend], "privateLinks": links},
    }}))
}

/// Plans and applies the cluster with these links, and returns the plan and the writes.
async fn change(world: &World, links: &[Value]) -> (Value, Vec<String>) {
    let objects = cluster(world, links);
    world.save_objects("new.json", &objects);
    let plan = world
        .plan(&format!("--from-cluster --live -n {}", world.namespace))
        .await;
    let first = world.writes().await.len();
    world.apply(objects).await;
    let is_done = async || world.writes().await.len() >= first + promised(&plan).len();
    world.until("the planned writes", is_done).await;
    world.until_ready("AzureCluster", CLUSTER).await;
    world.until_idle().await;
    assert_eq!(world.sent_for(&plan, first).await, promised(&plan));
    (plan, world.writes_after(first).await)
}

#[tokio::test]
async fn a_link_is_built_edited_and_removed_as_planned() {
    let mut world = World::new().await;
    change(&world, &[link("api")]).await;
    let id = world.network_id(CLUSTER, "privateLinkServices/api");
    let service = &world.resource(&id).await["properties"];
    assert_eq!(service["visibility"]["subscriptions"], json!([PARTNER]));
    assert_eq!(
        service["ipConfigurations"][1]["name"],
        "nodes-natipconfig-2"
    );
    let ready = world.get("AzureCluster", CLUSTER).await;
    assert_eq!(condition(&ready, "PrivateLinksReady")["status"], "True");
    world.assert_quiet().await;

    let mut approved = link("api");
    approved["autoApprovedSubscriptions"] = json!([PARTNER]);
    let (plan, writes) = change(&world, &[approved.clone()]).await;
    assert_eq!(
        plan["clusters"][0]["effects"],
        json!(["exposure", "update"])
    );
    assert_eq!(writes, ["PUT privateLinkServices/api"]);
    change(&world, &[link("api")]).await;
    assert_eq!(
        world.resource(&id).await["properties"]["autoApproval"]["subscriptions"][0],
        Value::Null
    );

    approved["natIPConfigurations"][1]["privateIPAddress"] = json!("10.1.0.201");
    let refusal = world
        .try_apply(cluster(&world, &[approved]))
        .await
        .unwrap_err();
    assert!(
        refusal.contains("natIPConfigurations") && refusal.contains("cannot change"),
        "{refusal}"
    );

    let (_, writes) = change(&world, &[]).await;
    assert_eq!(
        writes,
        ["DELETE privateLinkServices/api", "PUT subnets/nodes"]
    );
    world.assert_quiet().await;
}

#[tokio::test]
async fn a_link_goes_with_its_cluster_from_an_own_and_from_a_borrowed_group() {
    for is_borrowed in [false, true] {
        let world = World::new().await;
        if is_borrowed {
            world.provide(&world.group(CLUSTER), json!({})).await;
        }
        let before = world.resources().await;
        change(&world, &[link("api")]).await;
        world.delete_cluster(CLUSTER).await;
        assert_eq!(
            world.resources().await,
            before,
            "{}",
            world.notes("ResourceSpared").await
        );
    }
}
