//! What a new scale set is sent.

use capz_arm_types::ArmId;
use capz_plan::kinds::self_managed::pool;
use capz_plan::rehearsal;
use serde_json::json;

use super::*;

fn profile(world: &World) -> Value {
    world.body().pointer(PROFILE).unwrap().clone()
}

#[test]
fn a_pool_gets_the_security_settings_and_disk_defaults_of_a_machine() {
    let profile = profile(&World::plain().template(
        "securityProfile: {securityType: TrustedLaunch, encryptionAtHost: true, uefiSettings: {secureBootEnabled: true, vTpmEnabled: true}},
         dataDisks: [{nameSuffix: data, diskSizeGB: 64}], spotVMOptions: {maxPrice: 50m}, terminateNotificationTimeout: 7",
    ));
    for (key, expected) in [
        (
            "/securityProfile",
            "{securityType: TrustedLaunch, encryptionAtHost: true, uefiSettings: {secureBootEnabled: true, vTpmEnabled: true}}",
        ),
        (
            "/storageProfile/dataDisks",
            "[{createOption: Empty, lun: 0, diskSizeGB: 64, caching: ReadWrite}]",
        ),
        ("/evictionPolicy", "Deallocate"),
        ("/billingProfile", "{maxPrice: 0.05}"),
        (
            "/scheduledEventsProfile/terminateNotificationProfile",
            "{enable: true, notBeforeTimeout: PT7M}",
        ),
    ] {
        assert_eq!(profile.pointer(key), Some(&yaml(expected)), "{key}");
    }
}

#[test]
fn each_mode_has_its_own_properties() {
    let outline = |world: World| {
        let mut properties = world.body()["properties"].take();
        let profile = properties
            .as_object_mut()
            .unwrap()
            .remove("virtualMachineProfile");
        (
            properties,
            profile.unwrap()["networkProfile"]["networkApiVersion"].take(),
        )
    };
    let uniform = "{orchestrationMode: Uniform, singlePlacementGroup: false, overprovision: false, upgradePolicy: {mode: Manual}}";
    assert_eq!(
        outline(World::plain().spec("zoneBalance: true")),
        (yaml(uniform), Value::Null)
    );

    let world = World::plain().spec("orchestrationMode: Flexible, zoneBalance: true");
    let world = world.with("owner: {spec: {failureDomains: ['3', '1']}}");
    assert_eq!(world.body()["zones"], json!(["1", "3"]));
    let flexible = "{orchestrationMode: Flexible, singlePlacementGroup: false, platformFaultDomainCount: 1, zoneBalance: true}";
    assert_eq!(outline(world), (yaml(flexible), json!("2020-11-01")));
}

#[test]
fn only_the_first_address_joins_the_outbound_pool_and_each_interface_gets_ipv6() {
    let world = World::plain()
        .with("cluster: {spec: {networkSpec: {nodeOutboundLB: {}, vnet: {cidrBlocks: [10.0.0.0/8, '2001:db8::/56']}}}}")
        .template("networkInterfaces: [{privateIPConfigs: 2}, {subnetName: pods, acceleratedNetworking: false}]");
    let subnet = |name| {
        format!("subnet: {{id: '@/Microsoft.Network/virtualNetworks/fern-vnet/subnets/{name}'}}")
    };
    let (nodes, pods) = (subnet("fern-node-subnet"), subnet("pods"));
    let expected = yaml(&format!(
        "
- name: p-nic-0
  properties:
    primary: true
    enableAcceleratedNetworking: true
    enableIPForwarding: true
    ipConfigurations:
    - name: ipConfig0
      properties: {{primary: true, privateIPAddressVersion: IPv4, {nodes}, loadBalancerBackendAddressPools: [{{id: '@/Microsoft.Network/loadBalancers/fern/backendAddressPools/fern-outboundBackendPool'}}]}}
    - {{name: ipConfig1, properties: {{privateIPAddressVersion: IPv4, {nodes}}}}}
    - {{name: ipConfigv6, properties: {{primary: false, privateIPAddressVersion: IPv6, {nodes}}}}}
- name: p-nic-1
  properties:
    enableAcceleratedNetworking: false
    enableIPForwarding: true
    ipConfigurations:
    - {{name: ipConfig0, properties: {{primary: true, privateIPAddressVersion: IPv4, {pods}}}}}
    - {{name: ipConfigv6, properties: {{primary: false, privateIPAddressVersion: IPv6, {pods}}}}}"
    ));
    assert_eq!(
        profile(&world)["networkProfile"]["networkInterfaceConfigurations"],
        expected
    );
}

#[test]
fn every_secret_is_marked_and_a_long_windows_name_is_shortened() {
    let world = World::plain().with("pool: {metadata: {name: fern-mp-win}}").template(
        "osDisk: {osType: Windows}, disableVMBootstrapExtension: false,
         vmExtensions: [{name: Open, publisher: a, version: '1'}, {name: Script, publisher: a, version: '1', protectedSettings: {key: hush}}]",
    );
    let mut desired = world.model().scale_set(None, Some(1)).desired;
    assert_eq!(desired.id.name(), "win-p-win");
    assert_eq!(desired.secrets.len(), 4);
    for pointer in &desired.secrets {
        desired.body.pointer_mut(pointer).unwrap().take();
    }
    let rest = desired.body.to_string();
    for secret in ["hush", "\"password\"", "am9pbg==", "powershell"] {
        assert!(!rest.contains(secret), "{secret}");
    }
}

#[test]
fn what_cannot_be_built_is_named_by_field() {
    let two =
        "cluster: {spec: {networkSpec: {subnets: [{name: a, role: node}, {name: b, role: node}]}}}";
    for (world, expected) in [
        (
            World::plain().spec("location: eastus"),
            "spec.location: \"eastus\" is not the region",
        ),
        (
            World::plain().with(two),
            "spec.template.networkInterfaces[0].subnetName: is required",
        ),
        (
            World::plain().template("vmSize: Standard_B1s"),
            "spec.template.vmSize: Standard_B1s has less than",
        ),
        (
            World::plain().with("owner: {spec: {failureDomains: ['4']}}"),
            "spec.template.vmSize: Standard_D2s_v3 is not available in zone 4",
        ),
        (
            World::plain().with("owner: {spec: {template: {spec: {version: null}}}}"),
            "spec.template.image: is not set",
        ),
    ] {
        let refusal = world
            .planned(|inputs| {
                rehearsal::machine_pool(
                    inputs,
                    &Gates::default(),
                    &rehearsal::check_size(
                        inputs.catalogue,
                        &pool::demand(inputs.pool, inputs.machine_pool),
                    ),
                    &Default::default(),
                    None,
                )
            })
            .unwrap_err()
            .to_string();
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}

#[test]
fn only_a_scale_sets_own_instances_can_be_named_for_deletion() {
    let compute = format!("{GROUP}/Microsoft.Compute");
    let set = ArmId::parse(&format!("{compute}/virtualMachineScaleSets/p")).unwrap();
    for (rest, is_own) in [
        ("virtualMachineScaleSets/p/virtualMachines/3", true),
        ("virtualMachines/p_0a1b2c3d", true),
        ("virtualMachineScaleSets/p", false),
        ("virtualMachineScaleSets/p/extensions/3", false),
        ("virtualMachineScaleSets/q/virtualMachines/3", false),
        ("virtualMachines/p-control-plane", false),
        ("virtualMachines/p2_0a1b2c3d", false),
        ("disks/p_0a1b2c3d", false),
    ] {
        let found = pool::instance_id(&set, &format!("azure://{compute}/{rest}"));
        assert_eq!(found.is_some(), is_own, "{rest}");
    }
}
