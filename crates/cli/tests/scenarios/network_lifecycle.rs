//! An AzureCluster from creation to deletion.

use capz_harness::kubeadm::WORKERS;
use capz_harness::{CLUSTER, World, condition};
use capz_simulator::{Effect, Setting};
use serde_json::{Value, json};

const KIND: &str = "AzureCluster";

async fn until_writes(world: &World, count: usize) -> Vec<String> {
    let look = async || Some(world.writes().await).filter(|writes| writes.len() >= count);
    world.until_some("further writes", look).await
}

/// Every operation is held, so a write that is seen cannot have waited for those still running.
#[tokio::test]
async fn independent_resources_are_created_side_by_side() {
    let mut world = World::new().await;
    let hold = async |type_| {
        let held = (world.azure).inject_always(world.puts(type_), Effect::HoldOperation);
        held.await.unwrap()
    };
    let addresses = hold("publicIPAddresses").await;
    let base = [
        hold("virtualNetworks").await,
        hold("networkSecurityGroups").await,
        hold("routeTables").await,
    ];
    let (gateway, balancer) = (hold("natGateways").await, hold("loadBalancers").await);
    world.apply(world.bare_cluster(json!({}))).await;

    let mut seen = 0;
    let mut expect = async |world: &World, wave: &[&str]| {
        let mut writes = until_writes(world, seen + wave.len()).await.split_off(seen);
        writes.sort();
        assert_eq!(writes, wave);
        seen += wave.len();
    };
    let first = [
        "PUT networkSecurityGroups/fern-controlplane-nsg",
        "PUT networkSecurityGroups/fern-node-nsg",
        "PUT publicIPAddresses/pip-fern-apiserver",
        "PUT publicIPAddresses/pip-fern-node-natgw",
        "PUT resourceGroups/fern",
        "PUT routeTables/fern-node-routetable",
        "PUT virtualNetworks/fern-vnet",
    ];
    expect(&world, &first).await;
    // The operations in flight are picked up, not repeated.
    world.restart_manager().await;
    addresses.finish().await.unwrap();
    let second = [
        "PUT loadBalancers/fern-public-lb",
        "PUT natGateways/fern-node-natgw",
    ];
    expect(&world, &second).await;
    for held in base {
        held.finish().await.unwrap();
    }
    expect(&world, &["PUT subnets/fern-controlplane-subnet"]).await;
    gateway.finish().await.unwrap();
    expect(&world, &["PUT subnets/fern-node-subnet"]).await;

    let waiting = world.until_object(KIND, CLUSTER, |it| {
        condition(it, "SubnetsReady")["status"] == "True"
    });
    let waiting = waiting.await;
    assert_eq!(
        condition(&waiting, "LoadBalancersReady")["reason"],
        "Creating"
    );
    assert_eq!(waiting["spec"]["controlPlaneEndpoint"], Value::Null);
    assert_eq!(waiting["status"]["ready"], Value::Null);
    balancer.finish().await.unwrap();

    let ready = world.until_ready(KIND, CLUSTER).await;
    let address = world.network_id(CLUSTER, "publicIPAddresses/pip-fern-apiserver");
    let host = world.resource(&address).await["properties"]["dnsSettings"]["fqdn"].take();
    let endpoint = json!({"host": host, "port": 6443});
    assert_eq!(ready["spec"]["controlPlaneEndpoint"], endpoint);
    let cluster = world.until_object("Cluster", CLUSTER, |it| {
        it["status"]["initialization"]["infrastructureProvisioned"] == true
    });
    let cluster = cluster.await;
    assert_eq!(cluster["spec"]["controlPlaneEndpoint"], endpoint);
    let zones = ["1", "2", "3"].map(|name| json!({"name": name, "controlPlane": true}));
    assert_eq!(cluster["status"]["failureDomains"], json!(zones));

    // Applying the manifest again keeps what the controller has written into it.
    world.apply(world.bare_cluster(json!({}))).await;
    assert_eq!(world.get(KIND, CLUSTER).await["spec"], ready["spec"]);
    world.assert_quiet().await;
    assert_eq!(world.events("FieldsNotApplied").await, [Value::Null; 0]);

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.writes().await[seen..], ["DELETE resourceGroups/fern"]);
    assert_eq!(world.resources().await, [""; 0]);
}

fn elaborate(world: &World) -> Value {
    let account = world.id("hub", "Microsoft.Storage/storageAccounts/logs");
    json!({
        "additionalTags": {"env": "dev"},
        "bastionSpec": {"azureBastion": {}},
        "networkSpec": {
            "vnet": {"resourceGroup": "fern-net", "peerings": [{
                "resourceGroup": "hub",
                "remoteVnetName": "hub",
                "reversePeeringProperties": {"allowForwardedTraffic": true},
            }]},
            "apiServerLB": {"type": "Internal"},
            "controlPlaneOutboundLB": {},
            "nodeOutboundLB": {"frontendIPsCount": 2},
            "privateDNSZoneName": "k8s.example.com",
            "privateDNSZoneResourceGroup": "hub",
            "subnets": [
                {"name": "masters", "role": "control-plane"},
                {"name": "nodes", "role": "node", "privateEndpoints": [{
                    "name": "logs",
                    "privateLinkServiceConnections": [{"privateLinkServiceID": account, "groupIDs": ["blob"]}],
                }]},
                {"name": "extra", "role": "node", "securityGroup": {"name": "extra"}, "routeTable": {"name": "extra"}},
            ],
        },
    })
}

async fn provide_hub(world: &World) {
    world.provide(&world.group("hub"), json!({})).await;
    let space = json!({"addressSpace": {"addressPrefixes": ["192.168.0.0/16"]}});
    let hub = world.network_id("hub", "virtualNetworks/hub");
    world.provide(&hub, space).await;
}

async fn assert_nothing_was_refused(world: &World) {
    let mut refused = world.requests(world.filter().writes()).await;
    refused.retain(|write| write.status >= 400);
    let refused = refused.iter().map(|write| (&write.id, &write.code));
    assert_eq!(Vec::from_iter(refused), []);
}

#[tokio::test]
async fn a_private_cluster_in_a_borrowed_group_follows_edits_and_goes_piece_by_piece() {
    let mut world = World::new().await;
    provide_hub(&world).await;
    world.provide(&world.group(CLUSTER), json!({})).await;
    let before = world.resources().await;

    let mut spec = elaborate(&world);
    let ready = world.create_bare_cluster(spec.clone()).await;
    let host = &ready["spec"]["controlPlaneEndpoint"]["host"];
    assert_eq!(host, "apiserver.k8s.example.com");
    let record = world.network_id("hub", "privateDnsZones/k8s.example.com/A/apiserver");
    let records = world.resource(&record).await["properties"]["aRecords"].take();
    assert_eq!(records, json!([{"ipv4Address": "10.0.0.100"}]));
    let reverse = "virtualNetworks/hub/virtualNetworkPeerings/hub-To-fern-vnet";
    let reverse = world.resource(&world.network_id("hub", reverse)).await;
    assert_eq!(reverse["properties"]["peeringState"], "Connected");
    assert_eq!(reverse["properties"]["allowForwardedTraffic"], true);
    world.assert_quiet().await;

    let created = world.writes().await.len();
    let network = &mut spec["networkSpec"];
    network["vnet"]["peerings"] = json!([]);
    network["nodeOutboundLB"]["frontendIPsCount"] = json!(1);
    network["subnets"] = json!([
        {"name": "masters", "role": "control-plane"},
        {"name": "nodes", "role": "node"},
    ]);
    world.patch(KIND, CLUSTER, json!({"spec": spec})).await;
    let ready = world.until_ready(KIND, CLUSTER).await;
    let mut writes = world.writes().await.split_off(created);
    writes.sort();
    let expected = [
        "DELETE natGateways/fern-node-natgw-2",
        "DELETE networkSecurityGroups/extra",
        "DELETE privateEndpoints/logs",
        "DELETE publicIPAddresses/pip-fern-node-natgw-2",
        "DELETE publicIPAddresses/pip-fern-node-outbound-1",
        "DELETE publicIPAddresses/pip-fern-node-outbound-2",
        "DELETE routeTables/extra",
        "DELETE subnets/extra",
        "DELETE virtualNetworkLinks/hub-link",
        "DELETE virtualNetworkPeerings/fern-vnet-To-hub",
        "DELETE virtualNetworkPeerings/hub-To-fern-vnet",
        "PUT loadBalancers/fern",
        "PUT publicIPAddresses/pip-fern-node-outbound",
    ];
    assert_eq!(writes, expected);
    assert_eq!(condition(&ready, "PrivateEndpointsReady"), &Value::Null);

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, before);
    assert_nothing_was_refused(&world).await;
}

#[tokio::test]
async fn what_lies_outside_the_clusters_own_groups_goes_with_them() {
    let world = World::new().await;
    provide_hub(&world).await;
    let before = world.resources().await;
    world.create_bare_cluster(elaborate(&world)).await;

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, before);
    assert_nothing_was_refused(&world).await;
}

#[tokio::test]
async fn a_refusal_is_reported_and_holds_up_only_what_depends_on_it() {
    let world = World::new().await;
    let refusal = Effect::refuse(400, "PublicIPCountLimitReached");
    let refusal = (world.azure).inject_always(world.puts("publicIPAddresses"), refusal);
    let refusal = refusal.await.unwrap();
    world.apply(world.bare_cluster(json!({}))).await;

    let message = world.until_reason(KIND, CLUSTER, "PublicIPCountLimitReached");
    assert!(
        message
            .await
            .starts_with("publicIPAddresses/pip-fern-apiserver: ")
    );
    let subnet = "virtualNetworks/fern-vnet/subnets/fern-controlplane-subnet";
    let subnet = world.network_id(CLUSTER, subnet);
    world.until_resource(&subnet, Value::is_object).await;
    assert_eq!(world.bodies("loadBalancers").await, [Value::Null; 0]);

    refusal.finish().await.unwrap();
    let tag = json!({"spec": {"additionalTags": {"try": "again"}}});
    world.patch(KIND, CLUSTER, tag).await;
    world.until_ready(KIND, CLUSTER).await;
}

#[tokio::test]
async fn a_paused_cluster_is_left_alone_until_it_is_resumed() {
    let world = World::new().await;
    world.create_bare_cluster(json!({})).await;
    let pause = |on| json!({"spec": {"paused": on}});
    world.patch("Cluster", CLUSTER, pause(true)).await;
    let is_paused = |it: &Value| condition(it, "Paused")["status"] == "True";
    let paused = world.until_object(KIND, CLUSTER, is_paused).await;
    let block = "clusterctl.cluster.x-k8s.io/block-move";
    assert_eq!(paused["metadata"]["annotations"][block], Value::Null);

    let writes = world.writes().await;
    let tag = json!({"spec": {"additionalTags": {"env": "dev"}}});
    world.patch(KIND, CLUSTER, tag).await;
    world.until_idle().await;
    assert_eq!(world.writes().await, writes);

    world.patch("Cluster", CLUSTER, pause(false)).await;
    let balancer = world.network_id(CLUSTER, "loadBalancers/fern-public-lb");
    for id in [world.group(CLUSTER), balancer] {
        (world.until_resource(&id, |it| it["tags"]["env"] == "dev")).await;
    }
}

#[tokio::test]
async fn infrastructure_and_control_plane_may_be_somebody_elses() {
    let world = World::new().await;
    let managed_by =
        |by: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/managed-by": by}}});
    let objects = world.bare_cluster(json!({"controlPlaneEnabled": false}));
    world
        .apply(objects.edit(KIND, CLUSTER, managed_by(json!("terraform"))))
        .await;
    let is_adopted = |it: &Value| it["metadata"]["ownerReferences"].is_array();
    world.until_object(KIND, CLUSTER, is_adopted).await;
    world.until_idle().await;
    let untouched = world.get(KIND, CLUSTER).await;
    assert_eq!(untouched["metadata"]["finalizers"], Value::Null);
    assert!(world.requests(world.filter()).await.is_empty());

    world.patch(KIND, CLUSTER, managed_by(Value::Null)).await;
    (world.until_reason(KIND, CLUSTER, "ExternallyManagedControlPlane")).await;
    assert_eq!(world.bodies("loadBalancers").await, [Value::Null; 0]);
    assert_eq!(world.bodies("subnets").await.len(), 1);
    let endpoint = json!({"controlPlaneEndpoint": {"host": "api.example.com", "port": 443}});
    world.patch(KIND, CLUSTER, json!({"spec": endpoint})).await;
    world.until_ready(KIND, CLUSTER).await;
}

#[tokio::test]
async fn a_cluster_with_a_wrong_subscription_can_be_deleted() {
    let world = World::new().await;
    let unknown = Setting::SubscriptionKnown {
        subscription: world.subscription.clone(),
        known: false,
    };
    world.azure.set(unknown).await.unwrap();
    world.apply(world.bare_cluster(json!({}))).await;
    world
        .until_reason(KIND, CLUSTER, "SubscriptionNotFound")
        .await;

    world.delete_cluster(CLUSTER).await;
    world.delete("AzureClusterIdentity", CLUSTER).await;
    world.until_gone("AzureClusterIdentity", CLUSTER).await;
    assert_eq!(world.writes().await, [""; 0]);
}

#[tokio::test]
async fn a_group_that_vanishes_during_the_deletion_is_not_created_again() {
    let world = World::watchful().await;
    world.create_self_managed(world.self_managed()).await;
    let finalizers = |held: &[&str]| json!({"metadata": {"finalizers": held}});
    let workers = world.get("MachineDeployment", WORKERS).await;
    let mut held = Vec::from_iter(
        workers["metadata"]["finalizers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str),
    );
    held.push("example.com/hold");
    world
        .patch("MachineDeployment", WORKERS, finalizers(&held))
        .await;
    let created = world.writes().await.len();

    world.delete("Cluster", CLUSTER).await;
    world.until_reason(KIND, CLUSTER, "Deleting").await;
    world.azure.delete(world.group(CLUSTER)).await.unwrap();
    (world.until_message("ResourceGroup", CLUSTER, "not created again")).await;
    let is_empty = async || world.list("MachineSet").await.is_empty();
    world.until("the workers to go", is_empty).await;
    world
        .patch("MachineDeployment", WORKERS, finalizers(&[]))
        .await;

    world.until_gone("Cluster", CLUSTER).await;
    for kind in ["AzureMachine", KIND, "ResourceGroup", "VirtualNetwork"] {
        assert_eq!(world.list(kind).await, [Value::Null; 0], "{kind}");
    }
    assert_eq!(world.writes().await[created..], [""; 0]);
    assert_eq!(world.resources().await, [""; 0]);
}

/// As when a whole file is deleted with kubectl.
#[tokio::test]
async fn an_azure_cluster_outlasts_its_machines() {
    let world = World::new().await;
    world
        .create_self_managed(world.self_managed_without_workers())
        .await;
    let created = world.writes().await.len();
    world.delete("AzureClusterIdentity", CLUSTER).await;
    world.delete(KIND, CLUSTER).await;
    world
        .until_message(KIND, CLUSTER, "waiting for AzureMachine")
        .await;
    assert_eq!(world.writes().await.len(), created);

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
    world.until_gone("AzureClusterIdentity", CLUSTER).await;
}
