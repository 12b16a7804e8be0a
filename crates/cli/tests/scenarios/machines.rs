//! Single machines from their creation to their deletion.

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_harness::{CLUSTER, World, condition};
use capz_simulator::{Call, Setting};
use serde_json::{Value, json};

const MACHINE: &str = "AzureMachine";

fn script(command: &str) -> Value {
    json!([{
        "name": "CustomScript", "publisher": "Microsoft.Azure.Extensions", "version": "2.1",
        "protectedSettings": {"commandToExecute": command},
    }])
}

#[tokio::test]
async fn a_machine_with_every_part_is_built_once_and_leaves_nothing() {
    let mut world = World::new().await;
    world
        .create_external_cluster(world.bare_cluster(json!({})))
        .await;
    let (before, written) = (world.resources().await, world.writes().await.len());
    let creation = world.hold_next_put("virtualMachines").await;
    let spec = json!({
        "failureDomain": "3",
        "allocatePublicIP": true,
        "networkInterfaces": [{"privateIPConfigs": 2}, {}],
        "dataDisks": [{"nameSuffix": "data", "diskSizeGB": 16}],
        "identity": "SystemAssigned",
        "disableVMBootstrapExtension": false,
        "vmExtensions": script("hush-one"),
        "additionalTags": {"env": "dev", "squad": "red"},
    });
    world.apply(world.worker("full", spec)).await;
    let vm = creation.reached().await.unwrap();
    world.restart_manager().await;
    // An edit that is made while the VM is still being created is not lost.
    let edit = json!({"spec": {"additionalTags": {"squad": null, "tier": "gold"}}});
    world.patch(MACHINE, "full", edit).await;
    let policy = [("cost".to_owned(), "77".to_owned())].into();
    let (scope, tags) = (vm.clone(), policy);
    world
        .azure
        .set(Setting::PolicyTags { scope, tags })
        .await
        .unwrap();
    creation.finish().await.unwrap();

    let machine = world.until_ready(MACHINE, "full").await;
    assert_eq!(machine["spec"]["providerID"], format!("azure://{vm}"));
    assert_eq!(
        machine["spec"]["networkInterfaces"][0]["subnetName"],
        "fern-node-subnet"
    );
    let status = &machine["status"];
    assert_eq!(
        [&status["ready"], &status["initialization"]["provisioned"]],
        [true; 2]
    );
    assert_eq!(
        [&status["vmState"], &status["failureDomain"]],
        ["Succeeded", "3"]
    );
    let addresses = status["addresses"].as_array().unwrap().iter();
    let types = Vec::from_iter(addresses.map(|address| &address["type"]));
    assert_eq!(
        types,
        [
            "InternalDNS",
            "InternalIP",
            "ExternalIP",
            "InternalIP",
            "InternalIP"
        ]
    );
    assert_eq!(condition(&machine, "BootstrapSucceeded")["status"], "True");
    let data = world.azure.received_secret(
        &vm,
        "properties.osProfile.customData",
        json!(BASE64_STANDARD.encode(format!("join {} full", world.namespace))),
    );
    assert!(data.await.unwrap());
    let live = world.resource(&vm).await;
    let tags = ["env", "squad", "tier", "cost"].map(|key| live["tags"][key].as_str());
    assert_eq!(tags, [Some("dev"), None, Some("gold"), Some("77")]);
    let roles = world.bodies("roleAssignments").await;
    assert_eq!(
        roles[0]["properties"]["principalId"],
        live["identity"]["principalId"]
    );
    let mut writes = world.writes().await.split_off(written);
    writes.retain(|write| !write.contains("roleAssignments"));
    writes.sort();
    let expected = [
        "PUT extensions/CAPZ.Linux.Bootstrapping",
        "PUT extensions/CustomScript",
        "PUT networkInterfaces/full-nic-0",
        "PUT networkInterfaces/full-nic-1",
        "PUT publicIPAddresses/pip-full",
        "PUT tags/default",
        "PUT virtualMachines/full",
    ];
    assert_eq!(writes, expected);
    let told = json!([
        machine["metadata"]["annotations"],
        status,
        world.list("Event.").await
    ]);
    assert!(!(told.to_string() + &world.manager_log()).contains("hush-one"));
    world.assert_quiet().await;

    // Extensions follow the spec. The size cannot change, which a condition reports.
    let edit = json!({"spec": {"vmExtensions": script("hush-two"), "vmSize": "Standard_D4s_v3"}});
    world.patch(MACHINE, "full", edit).await;
    let machine = world.until_ready(MACHINE, "full").await;
    let message = condition(&machine, "VMUpToDate")["message"].as_str();
    assert!(message.unwrap().contains("spec.vmSize"));
    let extension = format!("{vm}/extensions/CustomScript");
    let command = json!({"commandToExecute": "hush-two"});
    let sent = world
        .azure
        .received_secret(&extension, "properties.protectedSettings", command);
    assert!(sent.await.unwrap());
    world
        .patch(MACHINE, "full", json!({"spec": {"vmExtensions": null}}))
        .await;
    world.until_resource(&extension, Value::is_null).await;

    // The disk driver attaches a volume, which must outlive the machine.
    let volume = world.id(CLUSTER, "Microsoft.Compute/disks/pvc-1");
    let disk = json!({"location": "westeurope", "properties": {"creationData": {"createOption": "Empty"}, "diskSizeGB": 4}});
    world.azure.put(&volume, disk).await.unwrap();
    let mut live = world.resource(&vm).await;
    let disks = live["properties"]["storageProfile"]["dataDisks"].as_array_mut();
    (disks.unwrap()).push(
        json!({"lun": 1, "name": "pvc-1", "createOption": "Attach", "managedDisk": {"id": volume}}),
    );
    world.azure.put(&vm, live).await.unwrap();

    world.delete_machines(&["full"]).await;
    let mut left = world.resources().await;
    left.retain(|id| !before.contains(id));
    assert_eq!(left, [volume]);
    assert_eq!(world.bodies("virtualMachines").await.len(), 1);
}

#[tokio::test]
async fn control_plane_machines_share_a_set_and_get_a_port_each() {
    let world = World::new().await;
    world
        .create_bare_cluster(json!({"location": "westus"}))
        .await;
    let set = world.id(
        CLUSTER,
        "Microsoft.Compute/availabilitySets/fern_control-plane-as",
    );
    let names = ["a", "b", "c"];
    let machines = names.map(|name| world.control_plane_machine(name, json!({})));
    let all = machines.into_iter().reduce(|all, one| all.and(one));
    world.apply(all.unwrap()).await;
    for name in names {
        world.until_ready(MACHINE, name).await;
    }
    let rules = world.bodies("inboundNatRules").await;
    let mut ports = Vec::from_iter(
        rules
            .iter()
            .map(|rule| rule["properties"]["frontendPort"].as_i64()),
    );
    ports.sort();
    assert_eq!(ports, [22, 2201, 2202].map(Some));
    let members = |set: Value| {
        set["properties"]["virtualMachines"]
            .as_array()
            .map(Vec::len)
    };
    assert_eq!(members(world.resource(&set).await), Some(3));

    world.delete_machines(&["a"]).await;
    assert_eq!(members(world.resource(&set).await), Some(2));
    world.delete_machines(&["b", "c"]).await;
    assert_eq!(world.resource(&set).await, Value::Null);

    // When the whole group goes, only what lies outside it needs a request of its own.
    let role = json!({"scope": format!("/subscriptions/{}", world.subscription)});
    let last = world.worker(
        "last",
        json!({"identity": "SystemAssigned", "systemAssignedIdentityRole": role}),
    );
    world.apply(last).await;
    world.until_ready(MACHINE, "last").await;
    let seen = world.requests(world.filter()).await.pop().unwrap().number;
    world.delete_cluster(CLUSTER).await;
    let deletions = world
        .requests(world.filter().call(Call::Delete).after(seen))
        .await;
    let types = Vec::from_iter(
        deletions
            .iter()
            .map(|each| each.resource_type.rsplit('/').next()),
    );
    assert_eq!(types, ["roleAssignments", "resourceGroups"].map(Some));
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_machine_never_takes_or_deletes_anothers_virtual_machine() {
    let world = World::new().await;
    world
        .create_external_cluster(world.bare_cluster(json!({})))
        .await;
    // A Windows name is shortened to its start and its end, which these two share.
    let (first, second) = ("fern-pool-one-12345", "fern-pool-two-12345");
    let windows = |name| world.worker(name, json!({"osDisk": {"osType": "Windows"}}));
    world.apply(windows(first)).await;
    world.until_ready(MACHINE, first).await;
    let (resources, writes) = (world.resources().await, world.writes().await);

    world.apply(windows(second)).await;
    let message = world.until_reason(MACHINE, second, "NameTaken").await;
    assert!(message.contains(first), "{message}");
    world.delete_machines(&[second]).await;

    // The same for one that another cluster or a person made.
    let disown = json!({"tags": {"sigs.k8s.io_cluster-api-provider-azure_cluster_fern": null}});
    let interface = world.id(
        CLUSTER,
        "Microsoft.Network/networkInterfaces/fern-pool-12345-nic",
    );
    for id in [world.vm_id("fern-pool-12345"), interface] {
        world.azure.edit(id, disown.clone()).await.unwrap();
    }
    let abandon = json!({"metadata": {"finalizers": null, "annotations": {"cluster.x-k8s.io/managed-by": "nobody"}}});
    world.patch(MACHINE, first, abandon).await;
    world.delete_machines(&[first]).await;
    world.apply(windows(second)).await;
    let message = world.until_reason(MACHINE, second, "NameTaken").await;
    assert!(message.contains("ownership tag"), "{message}");
    world.delete_machines(&[second]).await;
    assert_eq!(
        (world.resources().await, world.writes().await),
        (resources, writes)
    );
}
