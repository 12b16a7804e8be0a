//! The resources around an AzureManagedControlPlane: networks, endpoints, fleets, extensions and health.

use capz_harness::{CLUSTER, World, condition};
use capz_simulator::{Call, Setting};
use serde_json::{Value, json};

const CONTROL_PLANE: &str = "AzureManagedControlPlane";

/// Every resource, as a GET would return it.
async fn resource_bodies(world: &World) -> Vec<Value> {
    let resources = world.azure.resources(&world.subscription).await.unwrap();
    resources
        .into_iter()
        .map(|resource| resource.body)
        .collect()
}

#[tokio::test]
async fn a_borrowed_network_is_never_written() {
    let mut world = World::new().await;
    let [network, rules, routes] = [
        "virtualNetworks/corp",
        "networkSecurityGroups/rules",
        "routeTables/routes",
    ]
    .map(|rest| world.id("net", &format!("Microsoft.Network/{rest}")));
    for id in [&world.group("net"), &rules, &routes] {
        world.provide(id, json!({})).await;
    }
    let subnets = [("nodes", "10.1.0.0/20"), ("more", "10.1.16.0/20")].map(|(name, range)| {
        let properties = json!({"addressPrefix": range, "networkSecurityGroup": {"id": rules}, "routeTable": {"id": routes}});
        json!({"name": name, "properties": properties})
    });
    world
        .provide(
            &network,
            json!({"addressSpace": {"addressPrefixes": ["10.1.0.0/16"]}, "subnets": subnets}),
        )
        .await;
    let before = resource_bodies(&world).await;

    // The ranges are left at their defaults, which are not the network's.
    let fields = json!({
        "resourceGroupName": "fern-rg",
        "additionalTags": {"env": "dev"},
        "virtualNetwork": {"name": "corp", "resourceGroup": "net", "subnet": {"name": "nodes"}},
    });
    let objects = (world.aks().set(CONTROL_PLANE, CLUSTER, fields)).set(
        "AzureManagedMachinePool",
        "fern-apps",
        json!({"subnetName": "more"}),
    );
    world.create_aks(objects).await;
    let pools = &world.bodies("managedClusters").await[0]["properties"]["agentPoolProfiles"];
    assert_eq!(pools[0]["vnetSubnetID"], format!("{network}/subnets/more"));
    world.assert_quiet().await;

    world.delete_cluster(CLUSTER).await;
    let writes = [
        "PUT resourceGroups/fern-rg",
        "PUT managedClusters/fern",
        "DELETE resourceGroups/fern-rg",
    ];
    assert_eq!(world.writes().await, writes);
    assert_eq!(resource_bodies(&world).await, before);
}

#[tokio::test]
async fn in_a_borrowed_group_the_network_goes_after_the_cluster_that_uses_it() {
    let world = World::new().await;
    world.provide(&world.group(CLUSTER), json!({})).await;
    world.create_aks(world.aks()).await;
    let deletions = world.filter().call(Call::Delete).of_type("managedClusters");
    let deletion = world.azure.hold_next(deletions).await.unwrap();

    world.delete("Cluster", CLUSTER).await;
    deletion.reached().await.unwrap();
    world
        .until_message(
            CONTROL_PLANE,
            CLUSTER,
            "ManagedCluster fern: Azure is deleting",
        )
        .await;
    deletion.finish().await.unwrap();
    world.until_gone("Cluster", CLUSTER).await;
    assert_eq!(
        world.writes_after(3).await,
        ["DELETE managedClusters/fern", "DELETE virtualNetworks/fern"]
    );
    assert_eq!(world.resources().await, [world.group(CLUSTER)]);
}

#[tokio::test]
async fn endpoints_extensions_and_a_fleet_membership_follow_the_spec() {
    let mut world = World::new().await;
    let fleet = world.id("fleets", "Microsoft.ContainerService/fleets/all");
    world.provide(&world.group("fleets"), json!({})).await;
    world.provide(&fleet, json!({})).await;
    let before = world.resources().await;
    let account = world.id("data", "Microsoft.Storage/storageAccounts/files");
    let endpoint = |name: &str, manual: bool| {
        let connection = json!({"privateLinkServiceID": account, "groupIDs": ["blob"]});
        json!({"name": name, "manualApproval": manual, "privateLinkServiceConnections": [connection]})
    };
    let flux = |level: &str| json!({"name": "flux", "extensionType": "microsoft.flux", "configurationSettings": {"logLevel": level}});
    let fields = json!({
        "virtualNetwork": {"subnet": {"privateEndpoints": [endpoint("direct", false), endpoint("asked", true)]}},
        "extensions": [flux("info"), {"name": "dapr", "extensionType": "microsoft.dapr"}],
        "fleetsMember": {"name": "fern", "group": "early", "managerName": "all", "managerResourceGroup": "fleets"},
    });
    world
        .apply(world.aks().set(CONTROL_PLANE, CLUSTER, fields))
        .await;

    // An endpoint that awaits approval holds up nothing else.
    world
        .until_ready("AzureManagedMachinePool", "fern-apps")
        .await;
    let waiting = world
        .until_object(CONTROL_PLANE, CLUSTER, |found| {
            let is_done = |type_| condition(found, type_)["status"] == "True";
            let message = condition(found, "PrivateEndpointsReady")["message"].to_string();
            is_done("FleetReady") && is_done("AKSExtensionsReady") && message.contains("approve")
        })
        .await;
    assert!(
        condition(&waiting, "Ready")["message"]
            .to_string()
            .contains("PrivateEndpoint asked")
    );
    let asked = world.id(CLUSTER, "Microsoft.Network/privateEndpoints/asked");
    let approved =
        json!({"properties": {"privateLinkServiceConnectionState": {"status": "Approved"}}});
    let connection = format!("{asked}/manualPrivateLinkServiceConnections/asked-0");
    world.azure.edit(connection, approved).await.unwrap();
    // A new manager reads Azure at once.
    world.restart_manager().await;
    world.until_aks_ready().await;
    let member = world.resource(&format!("{fleet}/members/fern")).await;
    assert_eq!(member["properties"]["clusterResourceId"], world.aks_id());
    world.assert_quiet().await;
    assert_eq!(world.writes().await.len(), 9);

    let fewer = json!({
        "virtualNetwork": {"subnet": {"privateEndpoints": null}},
        "extensions": [flux("debug")],
        "fleetsMember": {"group": "late"},
    });
    world.set(CONTROL_PLANE, CLUSTER, fewer).await;
    let settled = world.until_ready(CONTROL_PLANE, CLUSTER).await;
    assert_eq!(condition(&settled, "PrivateEndpointsReady"), &Value::Null);
    world.assert_quiet().await;
    let mut edits = world.writes_after(9).await;
    edits.sort();
    let expected = [
        "DELETE extensions/dapr",
        "DELETE privateEndpoints/asked",
        "DELETE privateEndpoints/direct",
        "PUT extensions/flux",
        "PUT members/fern",
    ];
    assert_eq!(edits, expected);

    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.writes_after(14).await,
        ["DELETE members/fern", "DELETE resourceGroups/fern"]
    );
    assert_eq!(world.resources().await, before);
    assert_eq!(world.events("FieldsNotApplied").await, [Value::Null; 0]);
}

#[tokio::test]
async fn resource_health_is_a_condition_while_its_gate_is_on() {
    const AVAILABLE: &str = "AzureResourceAvailable";
    let mut world =
        World::with_flags(&["--sync-period=1s", "--feature-gates=AKSResourceHealth=true"]).await;
    world.create_aks(world.aks()).await;
    assert_eq!(
        condition(&world.get(CONTROL_PLANE, CLUSTER).await, AVAILABLE)["status"],
        "True"
    );

    let outage = Setting::Health {
        id: world.aks_id(),
        state: "Unavailable".to_owned(),
        reason: "platform initiated".to_owned(),
        summary: "The API server does not answer.".to_owned(),
    };
    world.azure.set(outage).await.unwrap();
    let message = world
        .until_reason(CONTROL_PLANE, CLUSTER, "PlatformInitiated")
        .await;
    assert_eq!(message, "The API server does not answer.");
    let down = world.get(CONTROL_PLANE, CLUSTER).await;
    assert_eq!(condition(&down, AVAILABLE)["severity"], "Error");
    assert_eq!(condition(&down, "Available")["reason"], "PlatformInitiated");
    assert_eq!(down["status"]["initialized"], true);

    world
        .restart_manager_with(&["--feature-gates=AKSResourceHealth=false"])
        .await;
    let ready = world.until_ready(CONTROL_PLANE, CLUSTER).await;
    assert_eq!(condition(&ready, AVAILABLE), &Value::Null);
    assert_eq!(world.writes().await.len(), 4);
}
