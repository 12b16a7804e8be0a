//! Resources of other teams, under our names and in our groups.

use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_harness::{AksApi, CLUSTER, Objects, World};
use capz_simulator::{Call, Effect};
use serde_json::{Value, json};

use super::CONTROL_PLANE;

#[tokio::test]
async fn an_aks_cluster_of_our_name_is_refused_until_it_is_adopted() {
    let world = World::new().await;
    world.provide(&world.group(CLUSTER), json!({})).await;
    let network = world.network_id(CLUSTER, "virtualNetworks/fern");
    let subnets = json!([{"name": CLUSTER, "properties": {"addressPrefix": "10.240.0.0/16"}}]);
    world
        .provide(
            &network,
            json!({"addressSpace": {"addressPrefixes": ["10.240.0.0/12"]}, "subnets": subnets}),
        )
        .await;
    world
        .plant_aks(&world.aks_id(), Some(&format!("{network}/subnets/fern")))
        .await;
    let before = world.resource(&world.aks_id()).await;
    world.save_objects("new.json", &world.aks());
    assert!(
        world.plan("--live").await["refusals"]
            .to_string()
            .contains("NameTaken")
    );

    world.apply(world.aks()).await;
    let message = world
        .until_reason(CONTROL_PLANE, CLUSTER, "NameTaken")
        .await;
    assert!(
        message.ends_with(&format!("{ADOPT_RESOURCES}=managedClusters/fern")),
        "{message}"
    );
    world
        .until_reason("AzureManagedMachinePool", "fern-apps", "NameTaken")
        .await;
    assert_eq!(
        world.requests(world.filter().call(Call::Post)).await.len(),
        0
    );
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resource(&world.aks_id()).await, before);
    assert_eq!(
        world.top_level().await,
        [
            "managedClusters/fern",
            "resourceGroups/fern",
            "virtualNetworks/fern"
        ]
    );
    world
        .assert_spared(&world.aks_id(), "not this cluster's")
        .await;

    let adopting = json!({"metadata": {"annotations": {ADOPT_RESOURCES: "managedClusters/fern"}}, "spec": {"dnsPrefix": "theirs"}});
    let cluster = world.aks().edit(
        "Cluster",
        CLUSTER,
        json!({"spec": {"clusterNetwork": null}}),
    );
    world
        .create_aks(cluster.edit(CONTROL_PLANE, CLUSTER, adopting))
        .await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.top_level().await,
        ["resourceGroups/fern", "virtualNetworks/fern"]
    );
}

#[tokio::test]
async fn a_borrowed_group_stays_borrowed_whatever_azure_answers() {
    let world = World::watchful().await;
    let group = world.group(CLUSTER);
    world.provide(&group, json!({})).await;
    world.plant_disk(CLUSTER, "data", json!({})).await;
    world.create_aks(world.aks()).await;
    world.deny_until_read_again(&group, 2).await;
    world.until_aks_ready().await;

    // A pool that someone else added to our cluster is not ours either.
    let subnet = world.network_id(CLUSTER, "virtualNetworks/fern/subnets/fern");
    let pool = json!({"properties": {"mode": "User", "count": 3, "vmSize": "Standard_D2s_v3", "vnetSubnetID": subnet}});
    world.azure.put(world.pool_id("gpu"), pool).await.unwrap();
    let writes = world.writes().await.len();
    world.apply(world.pool_of(AksApi::Managed, "gpu", 1)).await;
    world
        .until_reason("AzureManagedMachinePool", "fern-gpu", "NameTaken")
        .await;
    world.delete("MachinePool", "fern-gpu").await;
    world.until_gone("MachinePool", "fern-gpu").await;
    assert_eq!(world.writes_after(writes).await, [""; 0]);

    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.top_level().await,
        ["disks/data", "resourceGroups/fern"]
    );
    assert_eq!(world.bodies("resourceGroups").await, [] as [Value; 0]);
}

/// What the plan for deleting everything says of each resource, as in `none orders: stays...`.
async fn planned_deletion(world: &World, objects: &Objects) -> Vec<String> {
    world.save_objects("old.json", objects);
    world.save_objects("new.json", &Objects(objects.0[..1].to_vec()));
    let plan = world.plan("--from old.json --live").await;
    let line = |it: &Value| {
        let [action, id, remark] =
            ["action", "id", "remark"].map(|key| it[key].as_str().unwrap_or_default());
        format!("{action} {}: {remark}", id.rsplit('/').next().unwrap())
    };
    plan["resources"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

fn assert_has(lines: &[String], line: &str) {
    assert!(lines.iter().any(|it| it == line), "{line}: {lines:#?}");
}

/// A cluster with one worker, and with what its cloud provider and its disk driver have made.
async fn cluster_with_workload(world: &World) -> Objects {
    let objects = world
        .bare_cluster(json!({}))
        .and(world.worker("one", json!({})));
    world.apply(objects.clone()).await;
    world.until_ready("AzureMachine", "one").await;
    world
        .plant_disk(
            CLUSTER,
            "pvc-1",
            json!({"k8s-azure-created-by": "kubernetes-azure-dd"}),
        )
        .await;
    let address = world.network_id(CLUSTER, "publicIPAddresses/fern-a1");
    let standard = json!({"location": "westeurope", "sku": {"name": "Standard"}});
    let with = |fields: Value| {
        let mut body = standard.clone();
        json_patch::merge(&mut body, &fields);
        body
    };
    let tagged = json!({"tags": {"k8s-azure-cluster-name": CLUSTER}, "properties": {"publicIPAllocationMethod": "Static"}});
    world.azure.put(&address, with(tagged)).await.unwrap();
    let subnet = json!({"id": world.network_id(CLUSTER, "virtualNetworks/fern-vnet/subnets/fern-node-subnet")});
    for (name, frontend) in [
        ("fern", json!({"publicIPAddress": {"id": address}})),
        ("fern-internal", json!({"subnet": subnet})),
    ] {
        let body = with(
            json!({"properties": {"frontendIPConfigurations": [{"name": "a1", "properties": frontend}]}}),
        );
        world
            .azure
            .put(
                world.network_id(CLUSTER, &format!("loadBalancers/{name}")),
                body,
            )
            .await
            .unwrap();
    }
    objects
}

#[tokio::test]
async fn a_group_with_only_the_clusters_own_resources_goes_with_one_request() {
    let world = World::new().await;
    let objects = cluster_with_workload(&world).await;
    world
        .apply(
            world
                .scale_set_pool("flex", 1, json!({"orchestrationMode": "Flexible"}))
                .and(world.control_plane_for_real_core(CLUSTER)),
        )
        .await;
    world.until_scale_set_has("flex", 1).await;
    let planned = planned_deletion(&world, &objects).await;
    assert_has(&planned, "delete pvc-1: goes with fern");

    let writes = world.writes().await.len();
    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.writes_after(writes).await,
        ["DELETE resourceGroups/fern"]
    );
    let notes = world.notes("DeletingContents").await;
    assert!(
        notes.contains("disks/pvc-1") && notes.contains("virtualMachines/one"),
        "{notes}"
    );
}

#[tokio::test]
async fn what_others_put_into_our_group_stays_and_is_named() {
    let world = World::new().await;
    let objects = cluster_with_workload(&world).await;
    let disk = world.plant_disk(CLUSTER, "theirs", json!({})).await;
    let planned = planned_deletion(&world, &objects).await;
    assert_has(
        &planned,
        "none theirs: stays in Azure: it is not this cluster's",
    );
    assert_has(
        &planned,
        "none fern: stays in Azure: it holds disks/theirs, which stays",
    );
    assert_has(&planned, "delete pvc-1: ");

    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.top_level().await,
        ["disks/theirs", "resourceGroups/fern"]
    );
    world.assert_spared(&disk, "not this cluster's").await;
    world
        .assert_spared(&world.group(CLUSTER), "it holds disks/theirs")
        .await;
}

#[tokio::test]
async fn a_resource_that_arrives_just_before_the_delete_stays_and_the_machines_still_go() {
    let world = World::new().await;
    cluster_with_workload(&world).await;
    let hold = json!({"metadata": {"finalizers": ["azuremachine.infrastructure.cluster.x-k8s.io", "example.com/hold"]}});
    world.patch("AzureMachine", "one", hold).await;
    world.delete("Cluster", CLUSTER).await;
    world
        .until_object("AzureMachine", "one", |it| {
            it["metadata"]["finalizers"] == json!(["example.com/hold"])
        })
        .await;
    let lists = world.filter().call(Call::Get).of_type("virtualNetworks");
    let held = world
        .azure
        .inject_once(lists, Effect::HoldRequest)
        .await
        .unwrap();
    world
        .patch(
            "AzureMachine",
            "one",
            json!({"metadata": {"finalizers": null}}),
        )
        .await;
    held.reached().await.unwrap();
    world.plant_database(CLUSTER).await;
    held.finish().await.unwrap();

    world.until_gone("Cluster", CLUSTER).await;
    assert_eq!(
        world.top_level().await,
        ["resourceGroups/fern", "servers/orders"]
    );
}

#[tokio::test]
async fn a_group_that_cannot_be_listed_is_emptied_of_ours_and_stays() {
    let world = World::new().await;
    world.create_aks(world.aks()).await;
    let lists = world
        .filter()
        .call(Call::Get)
        .of_type("resourceGroups/resources");
    world
        .azure
        .inject_always(lists, Effect::refuse(403, "AuthorizationFailed"))
        .await
        .unwrap();
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.top_level().await, ["resourceGroups/fern"]);
    world
        .assert_spared(&world.group(CLUSTER), "could not be listed")
        .await;
}

#[tokio::test]
async fn an_embedded_group_that_was_found_stays() {
    let world = World::new().await;
    world.provide(&world.group(CLUSTER), json!({})).await;
    world.plant_disk(CLUSTER, "data", json!({})).await;
    world.create_aks(world.template("aks-aso.yaml")).await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(
        world.top_level().await,
        ["disks/data", "resourceGroups/fern"]
    );
    world
        .assert_spared(&world.group(CLUSTER), "existed before its object")
        .await;
}

#[tokio::test]
async fn a_balancer_a_bastion_and_a_dns_record_of_our_names_are_left_as_they_are() {
    let world = World::new().await;
    world.provide(&world.group(CLUSTER), json!({})).await;
    let zone = world.network_id(CLUSTER, "privateDnsZones/fern.capz.io");
    world
        .azure
        .put(&zone, json!({"location": "global"}))
        .await
        .unwrap();
    let record = json!({"properties": {"ttl": 60, "aRecords": [{"ipv4Address": "192.0.2.1"}]}});
    world
        .azure
        .put(format!("{zone}/A/apiserver"), record)
        .await
        .unwrap();
    world
        .provide(
            &world.network_id(CLUSTER, "loadBalancers/fern-internal-lb"),
            json!({}),
        )
        .await;
    let subnets = ["AzureBastionSubnet", "ends"].iter().zip(0..).map(|(name, number)| json!({"name": name, "properties": {"addressPrefix": format!("172.16.{number}.0/24")}}));
    let network = world.network_id(CLUSTER, "virtualNetworks/theirs");
    world.provide(&network, json!({"addressSpace": {"addressPrefixes": ["172.16.0.0/16"]}, "subnets": Vec::from_iter(subnets)})).await;
    let address = world.network_id(CLUSTER, "publicIPAddresses/theirs");
    world.azure.put(&address, json!({"location": "westeurope", "sku": {"name": "Standard"}, "properties": {"publicIPAllocationMethod": "Static"}})).await.unwrap();
    let configuration = json!({"subnet": {"id": format!("{network}/subnets/AzureBastionSubnet")}, "publicIPAddress": {"id": address}});
    world
        .provide(
            &world.network_id(CLUSTER, "bastionHosts/fern-azure-bastion"),
            json!({"ipConfigurations": [{"name": "a", "properties": configuration}]}),
        )
        .await;
    let service = world.id("store", "Microsoft.Storage/storageAccounts/data");
    let connection =
        json!({"name": "a", "properties": {"privateLinkServiceId": service, "groupIds": ["blob"]}});
    world.provide(&world.network_id(CLUSTER, "privateEndpoints/blob"), json!({"subnet": {"id": format!("{network}/subnets/ends")}, "privateLinkServiceConnections": [connection]})).await;
    let before = world.azure.resources(&world.subscription).await.unwrap();

    let endpoint = json!({"name": "blob", "privateLinkServiceConnections": [{"privateLinkServiceID": service, "groupIDs": ["blob"]}]});
    let subnets = json!([{"name": "all", "role": "cluster", "cidrBlocks": ["10.0.0.0/16"], "privateEndpoints": [endpoint]}]);
    let spec = json!({"networkSpec": {"apiServerLB": {"type": "Internal"}, "subnets": subnets}, "bastionSpec": {"azureBastion": {}}});
    world.apply(world.bare_cluster(spec)).await;
    let taken = [
        "LoadBalancersReady",
        "PrivateDNSRecordReady",
        "BastionHostReady",
        "PrivateEndpointsReady",
    ];
    world
        .until_object("AzureCluster", CLUSTER, |it| {
            taken
                .iter()
                .all(|type_| capz_harness::condition(it, type_)["reason"] == "NameTaken")
        })
        .await;
    world.delete_cluster(CLUSTER).await;
    let after = world.azure.resources(&world.subscription).await.unwrap();
    assert_eq!(json!(after), json!(before));
}
