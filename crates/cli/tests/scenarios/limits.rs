//! Specs as large as Azure allows. The planner's own tests check the size of their records.

use capz_harness::{AksApi, CLUSTER, Objects, World};
use serde_json::{Value, json};

fn with_rules(world: &World, count: usize, first_port: usize) -> Objects {
    let rule = |number: usize| {
        let port = if number == 0 {
            first_port
        } else {
            10_000 + number
        };
        json!({
            "name": format!("allow-partner-{number}"), "description": uuid::Uuid::from_u128(number as u128).to_string(),
            "direction": "Inbound", "priority": 100 + number, "protocol": "Tcp",
            "source": format!("10.{}.{}.0/24", number / 256, number % 256), "sourcePorts": "*",
            "destination": "*", "destinationPorts": port.to_string(),
        })
    };
    let group = json!({"name": "rules", "securityRules": Vec::from_iter((0..count).map(rule))});
    let subnets = json!([{"name": "masters", "role": "control-plane"}, {"name": "workers", "role": "node", "securityGroup": group}]);
    world.bare_cluster(json!({"networkSpec": {"subnets": subnets}}))
}

#[tokio::test]
async fn a_long_list_of_security_rules_can_be_edited() {
    edit_rules(60).await;
}

#[tokio::test]
#[ignore = "the API server takes a minute over it"]
async fn a_thousand_security_rules_can_be_edited() {
    edit_rules(1000).await;
}

async fn edit_rules(count: usize) {
    let world = World::new().await;
    let refusal = world
        .try_apply(with_rules(&world, 1001, 80))
        .await
        .unwrap_err();
    assert!(refusal.contains("at most 1000"), "{refusal}");
    world.apply(with_rules(&world, count, 80)).await;
    world.until_ready("AzureCluster", CLUSTER).await;

    world.apply(with_rules(&world, count - 1, 443)).await;
    let is_edited = |group: &Value| {
        let rules = group["properties"]["securityRules"].as_array().unwrap();
        rules.len() == count - 1
            && rules
                .iter()
                .any(|rule| rule["properties"]["destinationPortRange"] == "443")
    };
    world
        .until_resource(
            &world.network_id(CLUSTER, "networkSecurityGroups/rules"),
            is_edited,
        )
        .await;
    let cluster = world.until_ready("AzureCluster", CLUSTER).await;
    assert!(cluster["metadata"]["annotations"].to_string().len() < 32 << 10);
    assert_eq!(world.bodies("networkSecurityGroups").await.len(), 3);
}

#[tokio::test]
#[ignore = "the API server takes a minute over it"]
async fn aks_is_created_with_a_hundred_pools_of_45_tags() {
    let mut world = World::new().await;
    let tags = |pool: usize| {
        (0..45).map(move |tag| {
            (
                format!("cost-centre-{tag}"),
                json!(format!("department-{pool}-{tag}")),
            )
        })
    };
    let mut objects = world.aks();
    for number in 2..100 {
        let spec = json!({"additionalTags": serde_json::Map::from_iter(tags(number))});
        let pool = world.pool_of(AksApi::Managed, &format!("p{number}"), 0);
        objects =
            objects.and(pool.set("AzureManagedMachinePool", &format!("fern-p{number}"), spec));
    }
    let network = world.hold_next_put("virtualNetworks").await;
    world.apply(objects).await;
    world
        .until("each pool to have its owner", async || {
            let pools = world.list("AzureManagedMachinePool").await;
            pools
                .iter()
                .all(|it| it["metadata"]["ownerReferences"].is_array())
        })
        .await;
    network.reached().await.unwrap();
    network.finish().await.unwrap();
    let aks = world
        .until_property(&world.aks_id(), "provisioningState", json!("Succeeded"))
        .await;
    assert_eq!(aks["agentPoolProfiles"].as_array().unwrap().len(), 100);
    assert_eq!(
        aks["agentPoolProfiles"][50]["tags"]
            .as_object()
            .unwrap()
            .len(),
        45
    );
    world.manager.kill();
    world.wipe(&world.backup().await).await;
}
