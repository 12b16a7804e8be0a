//! Machines, scale sets, and the limits that they meet.

use capz_simulator::Setting;
use serde_json::{Value, json};

use crate::world::{SUBSCRIPTION, VERSION, World, id, interface, located, network};

fn scale_set(capacity: u64, zones: &[&str]) -> Value {
    let mut body = located(
        json!({"virtualMachineProfile": {"priority": "Spot", "osProfile": {"computerNamePrefix": "node"}}}),
    );
    body["sku"] = json!({"name": "Standard_D2s_v5", "capacity": capacity});
    body["zones"] = json!(zones);
    body
}

async fn instances(world: &World, scale_set: &str, field: &str) -> Value {
    let list = world
        .get(&format!("{scale_set}/virtualMachines"))
        .await
        .body;
    list["value"]
        .as_array()
        .expect("a list")
        .iter()
        .map(|instance| instance.pointer(field).cloned())
        .collect()
}

#[tokio::test]
async fn an_evicted_instance_passes_through_deleting_and_its_id_is_not_reused() {
    let (world, pool) = (
        World::new().await,
        id("Compute/virtualMachineScaleSets/pool"),
    );
    world.write(&pool, scale_set(3, &[])).await;
    let (victim, hold) = (format!("{pool}/virtualMachines/1"), world.hold(&pool).await);
    world.control.evict(&victim).await.unwrap();
    assert_eq!(
        world.get(&victim).await.body["properties"]["provisioningState"],
        "Deleting"
    );
    hold.finish().await.unwrap();
    assert_eq!(world.get(&victim).await.status, 404);

    let mut larger = scale_set(3, &[]);
    larger["sku"]["name"] = json!("Standard_D4s_v5");
    world.write(&pool, larger).await;
    assert_eq!(
        instances(&world, &pool, "/instanceId").await,
        json!(["0", "2", "3"])
    );
    assert_eq!(
        instances(&world, &pool, "/properties/latestModelApplied").await,
        json!([false, false, true])
    );
}

#[tokio::test]
async fn a_full_zone_allocates_only_some_instances() {
    let (world, pool) = (
        World::new().await,
        id("Compute/virtualMachineScaleSets/pool"),
    );
    world
        .set(Setting::ZoneCapacity {
            subscription: SUBSCRIPTION.into(),
            zone: "1".into(),
            instances: Some(4),
        })
        .await;
    let accepted = world.put(&pool, scale_set(6, &["1"])).await;
    assert_eq!(
        world.poll(&accepted).await.refusal(),
        (200, "ZonalAllocationFailed")
    );
    assert_eq!(
        instances(&world, &pool, "/zones/0").await,
        json!(["1", "1", "1", "1"])
    );
    assert_eq!(
        world.write(&pool, scale_set(4, &["1"])).await["properties"]["provisioningState"],
        "Succeeded"
    );
}

#[tokio::test]
async fn quota_is_reported_and_enforced() {
    let (world, pool) = (
        World::new().await,
        id("Compute/virtualMachineScaleSets/pool"),
    );
    world
        .set(Setting::CoreQuota {
            subscription: SUBSCRIPTION.into(),
            cores: Some(5),
        })
        .await;
    world.write(&pool, scale_set(2, &[])).await;
    assert_eq!(
        world.put(&pool, scale_set(3, &[])).await.refusal(),
        (409, "OperationNotAllowed")
    );
    let usages = world
        .get(&format!(
            "/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/eastus/usages"
        ))
        .await;
    let cores = &usages.body["value"][0];
    assert_eq!(
        json!([
            cores["name"]["value"],
            cores["currentValue"],
            cores["limit"]
        ]),
        json!(["cores", 4, 5])
    );
}

#[tokio::test]
async fn a_size_is_listed_with_its_restricted_zones_and_refused_there() {
    let (world, pool) = (
        World::new().await,
        id("Compute/virtualMachineScaleSets/pool"),
    );
    let size = "Standard_D2s_v5";
    world
        .set(Setting::RestrictedZones {
            subscription: SUBSCRIPTION.into(),
            size: size.into(),
            zones: vec!["2".into()],
        })
        .await;
    let skus = format!(
        "/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/skus?{VERSION}&$filter=location eq 'eastus'"
    );
    let page = world.follow(&skus).await.body;
    let listed = page["value"]
        .as_array()
        .unwrap()
        .iter()
        .find(|sku| sku["name"] == size)
        .unwrap();
    assert_eq!(
        listed["restrictions"][0]["restrictionInfo"]["zones"],
        json!(["2"])
    );
    assert_eq!(
        listed["capabilities"][1],
        json!({"name": "MemoryGB", "value": "8"})
    );
    assert_eq!(
        world.put(&pool, scale_set(1, &["2"])).await.refusal(),
        (409, "SkuNotAvailable")
    );
}

#[tokio::test]
async fn a_vm_holds_its_interface_keeps_its_custom_data_and_leaves_its_disk_behind() {
    let world = World::new().await;
    let (hub, nic, vm) = (
        id("Network/virtualNetworks/hub"),
        id("Network/networkInterfaces/nic"),
        id("Compute/virtualMachines/vm"),
    );
    let body = |data: &str| {
        located(json!({
            "hardwareProfile": {"vmSize": "Standard_B2s"}, "networkProfile": {"networkInterfaces": [{"id": nic}]},
            "osProfile": {"customData": data},
        }))
    };
    assert_eq!(
        world.put(&vm, body("first")).await.refusal(),
        (404, "NotFound")
    );
    world.write(&hub, network(&[("a", "10.128.0.0/24")])).await;
    world
        .write(&nic, interface(&format!("{hub}/subnets/a")))
        .await;
    let created = world.write(&vm, body("first")).await;
    assert_eq!(
        world.put(&vm, body("second")).await.refusal(),
        (409, "PropertyChangeNotAllowed")
    );
    assert_eq!(world.delete(&nic).await.refusal(), (400, "NicInUse"));

    let disk = created["properties"]["storageProfile"]["osDisk"]["managedDisk"]["id"]
        .as_str()
        .unwrap();
    assert_eq!(world.get(disk).await.body["managedBy"], vm);
    world.delete(&vm).await;
    assert_eq!(
        world.get(disk).await.body["properties"]["diskState"],
        "Unattached"
    );
}

#[tokio::test]
async fn a_flexible_scale_set_makes_ordinary_machines_that_leave_nothing_behind() {
    let world = World::new().await;
    let hub = id("Network/virtualNetworks/hub");
    world.write(&hub, network(&[("a", "10.128.0.0/24")])).await;
    let before = world.ids().await;
    let pool = id("Compute/virtualMachineScaleSets/pool");
    let mut body = scale_set(2, &[]);
    body["properties"]["orchestrationMode"] = "Flexible".into();
    assert_eq!(
        world.put(&pool, body.clone()).await.refusal(),
        (400, "InvalidParameter")
    );

    let nic =
        json!({"name": "nic", "properties": interface(&format!("{hub}/subnets/a"))["properties"]});
    body["properties"]["platformFaultDomainCount"] = 1.into();
    body["properties"]["virtualMachineProfile"]["networkProfile"] =
        json!({"networkApiVersion": "2020-11-01", "networkInterfaceConfigurations": [nic]});
    world.write(&pool, body).await;
    let members = async |set: &str| {
        let machines = id("Compute/virtualMachines");
        let url = format!("{machines}?{VERSION}&$filter='virtualMachineScaleSet/id' eq '{set}'");
        let answer =
            crate::client::Answer::to(world.client.request("GET", &url, &Value::Null)).await;
        answer.body["value"].as_array().expect("a list").clone()
    };
    let made = members(&pool).await;
    assert_eq!((made.len(), members(&hub).await.len()), (2, 0));

    world
        .control
        .evict(made[0]["id"].as_str().unwrap())
        .await
        .unwrap();
    assert_eq!(world.get(&pool).await.body["sku"]["capacity"], 1);
    world.delete(&pool).await;
    assert_eq!(world.ids().await, before);
}
