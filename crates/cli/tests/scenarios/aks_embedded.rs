//! What only the AzureASOManaged kinds do: keep a list of ASO objects, and adopt clusters.

use capz_harness::{CLUSTER, Objects, World};
use capz_simulator::Effect;
use serde_json::{Value, json};

const INFRASTRUCTURE: &str = "AzureASOManagedCluster";
const CONTROL_PLANE: &str = "AzureASOManagedControlPlane";
const POOL: &str = "AzureASOManagedMachinePool";
const ADOPT: &str = "sigs.k8s.io/cluster-api-provider-azure-adopt";

fn resource(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let annotations = json!({"serviceoperator.azure.com/credential-from": "fern-credential"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}, "spec": spec})
}

fn group(name: &str) -> Value {
    resource(
        "resources.azure.com/v1api20200601",
        "ResourceGroup",
        name,
        json!({"location": "westeurope"}),
    )
}

fn network(group: &str) -> Value {
    let spec = json!({"owner": {"name": group}, "location": "westeurope", "addressSpace": {"addressPrefixes": ["10.1.0.0/16"]}});
    resource(
        "network.azure.com/v1api20240301",
        "VirtualNetwork",
        "corp",
        spec,
    )
}

fn subnet() -> Value {
    let spec = json!({"owner": {"name": "corp"}, "addressPrefix": "10.1.0.0/20"});
    resource(
        "network.azure.com/v1api20240301",
        "VirtualNetworksSubnet",
        "nodes",
        spec,
    )
}

async fn embed(world: &World, kind: &str, resources: Value) {
    world
        .patch(kind, CLUSTER, json!({"spec": {"resources": resources}}))
        .await;
}

#[tokio::test]
async fn the_example_is_created_and_its_whole_file_deleted_but_for_the_credential() {
    let mut world = World::new().await;
    let example = world.template("aks-aso.yaml");
    world.create_aks(example.clone()).await;
    let infrastructure = world.until_ready(INFRASTRUCTURE, CLUSTER).await;
    let listed = json!({"group": "resources.azure.com", "version": "v1api20200601", "kind": "ResourceGroup", "name": CLUSTER});
    assert_eq!(
        infrastructure["status"]["resources"],
        json!([{"resource": listed, "ready": true}])
    );
    let host = &world.resource(&world.aks_id()).await["properties"]["fqdn"];
    assert_eq!(
        &infrastructure["spec"]["controlPlaneEndpoint"]["host"],
        host
    );
    world.assert_quiet().await;

    // The object that embeds the group is deleted first. It must neither delete AKS nor be left behind.
    world.delete(INFRASTRUCTURE, CLUSTER).await;
    world
        .until_message(INFRASTRUCTURE, CLUSTER, "delete the Cluster")
        .await;
    world.delete_cluster(CLUSTER).await;
    let writes = [
        "PUT resourceGroups/fern",
        "PUT managedClusters/fern",
        "PUT maintenanceConfigurations/aksManagedNodeOSUpgradeSchedule",
        "DELETE resourceGroups/fern",
    ];
    assert_eq!(world.writes().await, writes);
    assert_eq!(world.resources().await, [""; 0]);
    world
        .until("only the credential to be left", async || {
            world.everything().await.len() == 2
        })
        .await;
}

#[tokio::test]
async fn a_condition_names_the_resource_that_is_stuck_and_why() {
    let mut world = World::new().await;
    world.create_aks(world.template("aks-aso.yaml")).await;

    // The subnet is listed first, but only waits for its network.
    let denial = Effect::refuse(403, "RequestDisallowedByPolicy");
    let denial = world
        .azure
        .inject_always(world.puts("virtualNetworks"), denial)
        .await
        .unwrap();
    embed(
        &world,
        INFRASTRUCTURE,
        json!([subnet(), network(CLUSTER), group(CLUSTER)]),
    )
    .await;
    let message = world
        .until_reason(INFRASTRUCTURE, CLUSTER, "RequestDisallowedByPolicy")
        .await;
    assert!(message.starts_with("VirtualNetwork corp: "), "{message}");
    let listed = world.get(INFRASTRUCTURE, CLUSTER).await["status"]["resources"].take();
    let readiness = Vec::from_iter(
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| &entry["ready"]),
    );
    assert_eq!(readiness, [false, false, true]);
    denial.finish().await.unwrap();
    // A new manager tries again at once.
    world.restart_manager().await;
    world.until_ready(INFRASTRUCTURE, CLUSTER).await;

    // An edit that the API server refuses for one resource does not hold up the others.
    let (mut renamed, mut tagged) = (subnet(), group(CLUSTER));
    renamed["spec"]["azureName"] = json!("other");
    tagged["spec"]["tags"] = json!({"env": "dev"});
    embed(
        &world,
        INFRASTRUCTURE,
        json!([renamed, network(CLUSTER), tagged]),
    )
    .await;
    let ready = world
        .until_message(INFRASTRUCTURE, CLUSTER, "spec.azureName")
        .await;
    assert!(
        ready["message"]
            .to_string()
            .contains("VirtualNetworksSubnet"),
        "{ready}"
    );
    world
        .until_resource(&world.group(CLUSTER), |found| found["tags"]["env"] == "dev")
        .await;

    let mut resources = world.get(CONTROL_PLANE, CLUSTER).await["spec"]["resources"].take();
    resources[1] = network(CLUSTER);
    embed(&world, CONTROL_PLANE, resources.clone()).await;
    let message = world
        .until_reason(CONTROL_PLANE, CLUSTER, "ResourceConflict")
        .await;
    assert!(
        message.contains("VirtualNetwork corp is controlled by AzureASOManagedCluster fern"),
        "{message}"
    );
    embed(&world, CONTROL_PLANE, json!([resources[0]])).await;

    world.set(POOL, "fern-apps", json!({"count": 7})).await;
    let message = world
        .until_reason(POOL, "fern-apps", "ConflictingValue")
        .await;
    assert!(
        message.contains("spec.resources[0].spec.count is 7"),
        "{message}"
    );
    world.set(POOL, "fern-apps", json!({"count": null})).await;

    // A resource that is removed from a list is deleted.
    embed(&world, INFRASTRUCTURE, json!([group(CLUSTER)])).await;
    world.until_ready(INFRASTRUCTURE, CLUSTER).await;
    world.until_aks_ready().await;
    world.assert_quiet().await;
    let mut deletions = world.writes().await;
    deletions.retain(|write| write.starts_with("DELETE"));
    let expected = [
        "DELETE maintenanceConfigurations/aksManagedNodeOSUpgradeSchedule",
        "DELETE virtualNetworks/corp",
    ];
    assert_eq!(deletions, expected);
}

#[tokio::test]
async fn a_pools_subnet_in_the_users_network_is_created_first_and_goes_with_the_cluster() {
    let world = World::watchful().await;
    let reference = json!({"vnetSubnetReference": {"group": "network.azure.com", "kind": "VirtualNetworksSubnet", "name": "nodes"}});
    let mut objects = (world
        .template("aks-aso.yaml")
        .and(group("net"))
        .and(network("net")))
    .set(POOL, "fern-system", reference.clone())
    .set(POOL, "fern-apps", reference);
    objects.find(POOL, "fern-system")["spec"]["resources"]
        .as_array_mut()
        .unwrap()
        .push(subnet());
    world.create_aks(objects).await;
    let corp = world.id("net", "Microsoft.Network/virtualNetworks/corp");
    let apps = world.resource(&world.pool_id("apps")).await;
    assert_eq!(
        apps["properties"]["vnetSubnetID"],
        format!("{corp}/subnets/nodes")
    );
    assert_eq!(world.bodies("managedClusters").await.len(), 1);

    world.delete_cluster(CLUSTER).await;
    world.until_gone("VirtualNetworksSubnet", "nodes").await;
    assert_eq!(world.resources().await, [world.group("net"), corp]);
}

/// Makes AKS cluster `name` in the group `fern` by other means, and returns ASO objects that declare it.
async fn live_cluster(world: &World, name: &str) -> Objects {
    const API: &str = "containerservice.azure.com/v1api20240901";
    let pools = [
        (
            "system",
            json!({"mode": "System", "count": 2, "vmSize": "Standard_D2s_v3"}),
        ),
        (
            "apps",
            json!({"mode": "User", "count": 3, "vmSize": "Standard_D2s_v3", "enableAutoScaling": true, "minCount": 1, "maxCount": 6}),
        ),
    ];
    let profiles = pools.clone().map(|(name, mut profile)| {
        profile["name"] = json!(name);
        profile
    });
    let id = world.id(
        CLUSTER,
        &format!("Microsoft.ContainerService/managedClusters/{name}"),
    );
    let identity = json!({"type": "SystemAssigned"});
    let properties = json!({"dnsPrefix": name, "agentPoolProfiles": profiles, "addonProfiles": {"azurepolicy": {"enabled": true}}});
    world
        .azure
        .put(world.group(CLUSTER), json!({"location": "westeurope"}))
        .await
        .unwrap();
    world
        .azure
        .put(
            &id,
            json!({"location": "westeurope", "identity": identity, "properties": properties}),
        )
        .await
        .unwrap();
    world
        .azure
        .autoscale(format!("{id}/agentPools/apps"), 5)
        .await
        .unwrap();
    // The sandbox gives it an API server only now. A kubeconfig that was read earlier would lead nowhere.
    let is_served = async || {
        let clusters = world.azure.inventory(0).await.unwrap().clusters;
        clusters
            .iter()
            .any(|it| it.id.eq_ignore_ascii_case(&id) && it.has_api_server)
    };
    world.until("its API server", is_served).await;

    let spec = json!({"owner": {"name": CLUSTER}, "location": "westeurope", "dnsPrefix": name, "identity": identity, "agentPoolProfiles": profiles});
    let mut declared = vec![resource(API, "ManagedCluster", name, spec)];
    for (pool, mut spec) in pools {
        json_patch::merge(
            &mut spec,
            &json!({"azureName": pool, "owner": {"name": name}}),
        );
        declared.push(resource(
            API,
            "ManagedClustersAgentPool",
            &format!("{name}-{pool}"),
            spec,
        ));
    }
    for object in &mut declared {
        object["metadata"]["annotations"][ADOPT] = json!("true");
    }
    Objects(declared)
}

fn credential_and_group(world: &World) -> Objects {
    let mut example = world.template("aks-aso.yaml");
    example
        .0
        .retain(|object| object["kind"] == "Secret" || object["kind"] == "AzureClusterIdentity");
    example.and(group(CLUSTER))
}

#[tokio::test]
async fn a_live_cluster_is_adopted_without_a_write() {
    let mut world = World::new().await;
    let declared = live_cluster(&world, CLUSTER).await;
    let before = world.resources().await;
    world
        .apply(credential_and_group(&world).and(declared))
        .await;

    for (name, replicas) in [("fern-system", 2), ("fern-apps", 5)] {
        assert_eq!(
            world.until_pool_has(name, replicas).await["spec"]["replicas"],
            replicas
        );
    }
    world.until_aks_ready().await;
    world.until_ready(INFRASTRUCTURE, CLUSTER).await;
    world.assert_quiet().await;
    assert_eq!(world.writes().await, [""; 0]);
    assert_eq!(world.resources().await, before);

    // From here on it is a cluster like any other.
    world
        .set("MachinePool", "fern-system", json!({"replicas": 3}))
        .await;
    world.until_pool_has("fern-system", 3).await;
    world
        .set(CONTROL_PLANE, CLUSTER, json!({"tags": {"env": "dev"}}))
        .await;
    let cluster = world
        .until_resource(&world.aks_id(), |found| found["tags"]["env"] == "dev")
        .await;
    assert_eq!(
        cluster["properties"]["addonProfiles"]["azurepolicy"]["enabled"],
        true
    );
    // Its group was not marked for adoption.
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [world.group(CLUSTER)]);
    assert!(world.get("ResourceGroup", CLUSTER).await.is_object());
}

#[tokio::test]
async fn a_group_outlives_its_cluster_while_another_lives_in_it() {
    let world = World::new().await;
    world.create_aks(world.template("aks-aso.yaml")).await;
    world.apply(live_cluster(&world, "oak").await).await;
    assert_eq!(
        world.until_ready(INFRASTRUCTURE, "oak").await["spec"]["resources"],
        json!([])
    );
    world.until_pool_has("oak-apps", 5).await;

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.writes_after(3).await, ["DELETE managedClusters/fern"]);
    world
        .assert_spared(&world.group(CLUSTER), "it holds managedClusters/oak")
        .await;
    world
        .set("MachinePool", "oak-system", json!({"replicas": 1}))
        .await;
    world.until_pool_has("oak-system", 1).await;
}
