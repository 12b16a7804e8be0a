//! What Azure's cloud controller and disk driver read and write of machines.

use serde_json::{Value, json};

use crate::client::Answer;
use crate::world::{SUBSCRIPTION, VERSION, World, id, interface, located, network};

const CONFIGURATION: &str =
    "/properties/networkProfileConfiguration/networkInterfaceConfigurations";

/// A scale set of two instances and a VM, in one subnet. Returns the IDs of the set and the VM.
async fn machines(world: &World) -> [String; 2] {
    world
        .write(
            &id("Network/virtualNetworks/hub"),
            network(&[("nodes", "10.128.0.0/24")]),
        )
        .await;
    let (nic, body) = (
        id("Network/networkInterfaces/nic"),
        interface(&id("Network/virtualNetworks/hub/subnets/nodes")),
    );
    world.write(&nic, body.clone()).await;
    let [pool, vm] = ["virtualMachineScaleSets/pool", "virtualMachines/vm"]
        .map(|it| id(&format!("Compute/{it}")));
    let profile = json!({"networkProfile": {"networkInterfaceConfigurations": [{"name": "eth", "properties": body["properties"]}]}});
    let mut set = located(json!({"virtualMachineProfile": profile}));
    set["sku"] = json!({"name": "Standard_D2s_v5", "capacity": 2});
    world.write(&pool, set).await;
    let properties = json!({"hardwareProfile": {"vmSize": "Standard_D2s_v5"}, "networkProfile": {"networkInterfaces": [{"id": nic}]}});
    world.write(&vm, located(properties)).await;
    [pool, vm]
}

#[tokio::test]
async fn only_an_instance_view_shows_the_power_state() {
    let world = World::new().await;
    let [pool, vm] = machines(&world).await;
    let expanded = async |id: &str| {
        let url = format!("{id}?{VERSION}&$expand=instanceView");
        Answer::to(world.client.request("GET", &url, &Value::Null))
            .await
            .body
    };
    let power = |view: &Value| view["statuses"][1]["code"].clone();
    assert!(world.get(&vm).await.body["properties"]["instanceView"].is_null());
    assert_eq!(
        power(&expanded(&vm).await["properties"]["instanceView"]),
        "PowerState/running"
    );

    world
        .send("POST", &format!("{pool}/deallocate"), Value::Null)
        .await;
    let listed = expanded(&format!("{pool}/virtualMachines")).await;
    assert_eq!(
        power(&listed["value"][1]["properties"]["instanceView"]),
        "PowerState/deallocated"
    );
    let alone = world
        .get(&format!("{pool}/virtualMachines/0/instanceView"))
        .await;
    assert_eq!(power(&alone.body), "PowerState/deallocated");
}

#[tokio::test]
async fn an_instance_has_an_address_and_joins_a_backend_pool_by_itself() {
    let world = World::new().await;
    let [pool, _] = machines(&world).await;
    let (balancer, instance) = (
        id("Network/loadBalancers/web"),
        format!("{pool}/virtualMachines/1"),
    );
    world
        .write(
            &balancer,
            located(json!({"backendAddressPools": [{"name": "nodes"}]})),
        )
        .await;
    let backends = format!("{balancer}/backendAddressPools/nodes");
    let mut configurations = world
        .get(&instance)
        .await
        .body
        .pointer(CONFIGURATION)
        .cloned()
        .expect("a configuration");
    configurations[0]["properties"]["ipConfigurations"][0]["properties"]["loadBalancerBackendAddressPools"] =
        json!([{"id": backends}]);
    let body = json!({"properties": {"networkProfileConfiguration": {"networkInterfaceConfigurations": configurations}}});
    world.write(&instance, body).await;

    let own = format!("{instance}/networkInterfaces/eth");
    let address = world.get(&own).await.body["properties"]["ipConfigurations"][0].take();
    assert_eq!(address["properties"]["privateIPAddress"], "10.128.0.6");
    let members = world.get(&backends).await.body["properties"]["backendIPConfigurations"].take();
    assert_eq!(members, json!([{"id": address["id"]}]));
    assert_eq!(world.delete(&balancer).await.status, 400);
    world.delete(&instance).await;
    assert_eq!(world.delete(&balancer).await.status, 202);
}

#[tokio::test]
async fn a_disk_is_attached_to_one_machine_of_its_zone_and_outlives_it() {
    let world = World::new().await;
    let [pool, vm] = machines(&world).await;
    let (instance, disk) = (
        format!("{pool}/virtualMachines/0"),
        id("Compute/disks/data"),
    );
    let mut body = located(json!({"creationData": {"createOption": "Empty"}, "diskSizeGB": 8}));
    world.write(&disk, body.clone()).await;
    let with = |disk: &str, is_leaving: bool| {
        let entry = json!({"lun": 0, "createOption": "Attach", "managedDisk": {"id": disk}, "toBeDetached": is_leaving});
        located(json!({"storageProfile": {"dataDisks": [entry]}}))
    };
    let disks = |machine: Value| machine["properties"]["storageProfile"]["dataDisks"].clone();
    for (machine, other) in [(&vm, &instance), (&instance, &vm)] {
        assert_eq!(
            disks(world.write(machine, with(&disk, false)).await)[0]["diskSizeGB"],
            8
        );
        assert_eq!(world.get(&disk).await.body["managedBy"], **machine);
        assert_eq!(
            world.put(other, with(&disk, false)).await.refusal(),
            (409, "OperationNotAllowed")
        );
        assert_eq!(
            disks(world.write(machine, with(&disk, true)).await),
            json!([])
        );
    }
    world.write(&instance, with(&disk, false)).await;
    world.delete(&instance).await;
    assert_eq!(
        world.get(&disk).await.body["properties"]["diskState"],
        "Unattached"
    );

    body["zones"] = json!(["2"]);
    world.write(&id("Compute/disks/far"), body).await;
    assert_eq!(
        world
            .put(&vm, with(&id("Compute/disks/far"), false))
            .await
            .status,
        400
    );
}

#[tokio::test]
async fn the_resource_provider_lists_the_zones_of_each_region() {
    let world = World::new().await;
    let provider = world
        .get(&format!(
            "/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute"
        ))
        .await;
    let regions = provider.body["resourceTypes"][0]["zoneMappings"]
        .as_array()
        .unwrap();
    assert!(regions.contains(&json!({"location": "eastus", "zones": ["1", "2", "3"]})));
}
