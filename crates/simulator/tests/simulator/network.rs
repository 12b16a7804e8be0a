//! Parents, children, references and locks.

use serde_json::{Value, json};

use crate::client::Answer;
use crate::world::{VERSION, World, id, interface, located, network};

async fn with_hub() -> (World, String) {
    let (world, hub) = (World::new().await, id("Network/virtualNetworks/hub"));
    world
        .write(
            &hub,
            network(&[("a", "10.128.0.0/29"), ("b", "10.128.1.0/24")]),
        )
        .await;
    (world, hub)
}

fn subnet(range: &str) -> Value {
    json!({"properties": {"addressPrefix": range}})
}

#[tokio::test]
async fn an_old_api_version_erases_the_subnets_that_a_put_leaves_out() {
    let (world, hub) = with_hub().await;
    let bare = located(json!({"addressSpace": {"addressPrefixes": ["10.128.0.0/9"]}}));
    assert_eq!(
        world.write(&hub, bare.clone()).await["properties"]["subnets"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    Answer::to(
        world
            .client
            .request("PUT", &format!("{hub}?api-version=2020-11-01"), &bare),
    )
    .await;
    assert_eq!(
        world.get(&hub).await.body["properties"]["subnets"],
        json!([])
    );
}

#[tokio::test]
async fn a_route_table_put_erases_the_routes_that_it_leaves_out() {
    let (world, table) = (World::new().await, id("Network/routeTables/routes"));
    world.write(&table, located(json!({}))).await;
    let route = json!({"properties": {"addressPrefix": "0.0.0.0/0", "nextHopType": "Internet"}});
    world.write(&format!("{table}/routes/out"), route).await;
    assert_eq!(
        world.write(&table, world.get(&table).await.body).await["properties"]["routes"][0]["name"],
        "out"
    );
    assert_eq!(
        world.write(&table, located(json!({}))).await["properties"]["routes"],
        json!([])
    );
}

#[tokio::test]
async fn a_subnet_in_use_cannot_be_removed_in_any_way() {
    let (world, hub) = with_hub().await;
    let (used, nic) = (
        format!("{hub}/subnets/a"),
        id("Network/networkInterfaces/nic"),
    );
    world.write(&nic, interface(&used)).await;
    let before = world.get(&hub).await.body;
    for answer in [
        world.delete(&used).await,
        world.delete(&hub).await,
        world.put(&hub, network(&[])).await,
    ] {
        assert_eq!(answer.refusal(), (400, "InUseSubnetCannotBeDeleted"));
    }
    assert_eq!(world.get(&hub).await.body, before);
    world.delete(&nic).await;
    assert_eq!(world.delete(&hub).await.status, 202);
    assert_eq!(world.delete(&hub).await.status, 204);
}

#[tokio::test]
async fn subnets_must_lie_inside_their_network_and_not_overlap() {
    let (world, hub) = with_hub().await;
    let cases = [
        ("192.168.0.0/24", "NetcfgSubnetRangeOutsideVnet"),
        ("10.128.0.0/16", "NetcfgSubnetRangesOverlap"),
        ("10.129.0.1/24", "InvalidCIDRNotation"),
    ];
    for (range, code) in cases {
        assert_eq!(
            world
                .put(&format!("{hub}/subnets/c"), subnet(range))
                .await
                .refusal(),
            (400, code)
        );
    }
}

#[tokio::test]
async fn addresses_start_at_the_fifth_and_run_out() {
    let (world, hub) = with_hub().await;
    let body = interface(&format!("{hub}/subnets/a"));
    for last in 4..=6 {
        let nic = world
            .write(
                &id(&format!("Network/networkInterfaces/n{last}")),
                body.clone(),
            )
            .await;
        assert_eq!(
            nic["properties"]["ipConfigurations"][0]["properties"]["privateIPAddress"],
            format!("10.128.0.{last}")
        );
    }
    assert_eq!(
        world
            .put(&id("Network/networkInterfaces/n7"), body)
            .await
            .refusal(),
        (400, "SubnetIsFull")
    );
}

#[tokio::test]
async fn writing_a_child_makes_the_parents_etag_stale() {
    let (world, hub) = with_hub().await;
    let read = world.get(&hub).await;
    let put_if = |etag: &str| {
        Answer::to(
            world
                .client
                .request("PUT", &format!("{hub}?{VERSION}"), &read.body)
                .header("If-Match", etag),
        )
    };
    world
        .write(&format!("{hub}/subnets/c"), subnet("10.128.2.0/24"))
        .await;
    assert_eq!(
        put_if(&read.headers["etag"]).await.refusal(),
        (412, "PreconditionFailed")
    );
    assert_eq!(
        put_if(&world.get(&hub).await.headers["etag"]).await.status,
        200
    );
}

#[tokio::test]
async fn a_busy_child_locks_its_siblings_and_is_superseded_by_its_own_next_write() {
    let (world, hub) = with_hub().await;
    let _hold = world.hold(&hub).await;
    let first = world
        .put(&format!("{hub}/subnets/c"), subnet("10.128.2.0/24"))
        .await;
    let locked = world
        .put(&format!("{hub}/subnets/d"), subnet("10.128.3.0/24"))
        .await;
    assert_eq!(locked.refusal(), (429, "RetryableError"));
    assert_eq!(
        locked.body["error"]["details"][0]["code"],
        "RetryableErrorDueToAnotherOperation"
    );

    let second = world
        .put(&format!("{hub}/subnets/c"), subnet("10.128.4.0/24"))
        .await;
    assert_eq!(world.poll(&first).await.body["status"], "Canceled");
    assert_eq!(world.poll(&second).await.body["status"], "Succeeded");
}

#[tokio::test]
async fn a_direct_edit_can_make_a_subnet_huge_and_a_write_keeps_it_so() {
    let (world, hub) = with_hub().await;
    let large = format!("{hub}/subnets/b");
    let users: Vec<_> = (0..15_000)
        .map(|n| json!({"id": id(&format!("Network/networkInterfaces/n/ipConfigurations/{n}"))}))
        .collect();
    world
        .control
        .edit(&large, json!({"properties": {"ipConfigurations": users}}))
        .await
        .unwrap();
    let read = world.write(&large, subnet("10.128.1.0/24")).await;
    assert_eq!(
        read["properties"]["ipConfigurations"]
            .as_array()
            .unwrap()
            .len(),
        15_000
    );
}
