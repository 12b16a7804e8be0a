//! What each field of the spec puts into Azure's resources.

use capz_api::conditions::Reason;
use capz_plan::kinds::self_managed::machine::nat_port;

use super::*;

#[test]
fn each_setting_reaches_the_virtual_machine() {
    let cases = [
        ("", "{zones: null, identity: null, plan: null, properties: {priority: null, securityProfile: null, availabilitySet: null,
              diagnosticsProfile: {bootDiagnostics: {enabled: true}}, osProfile: {allowExtensionOperations: true}}}"),
        ("failureDomain: '2'", "zones: ['2']"),
        ("image: {marketplace: {publisher: p, offer: o, sku: s, version: v, thirdPartyImage: true}}",
         "{plan: {publisher: p, product: o, name: s}, properties: {storageProfile: {imageReference: {sku: s, version: v}}}}"),
        ("image: {computeGallery: {subscriptionID: sub, resourceGroup: fern, gallery: g, name: i, version: v}}",
         "properties: {storageProfile: {imageReference: {id: '@/Microsoft.Compute/galleries/g/images/i/versions/v'}}}"),
        ("spotVMOptions: {maxPrice: 40m}", "properties: {priority: Spot, evictionPolicy: Deallocate, billingProfile: {maxPrice: 0.04}}"),
        ("spotVMOptions: {}, osDisk: {diffDiskSettings: {option: Local, placement: CacheDisk}}",
         "properties: {evictionPolicy: Delete, billingProfile: null, storageProfile: {osDisk: {caching: ReadOnly, diffDiskSettings: {option: Local, placement: CacheDisk}}}}"),
        ("securityProfile: {encryptionAtHost: true, securityType: TrustedLaunch, uefiSettings: {secureBootEnabled: true}}",
         "properties: {securityProfile: {encryptionAtHost: true, securityType: TrustedLaunch, uefiSettings: {secureBootEnabled: true}}}"),
        ("vmSize: Standard_DC2as_v5, securityProfile: {securityType: ConfidentialVM, uefiSettings: {vTpmEnabled: true}},
          osDisk: {managedDisk: {storageAccountType: Premium_LRS, securityProfile: {securityEncryptionType: VMGuestStateOnly}}}",
         "properties: {securityProfile: {securityType: ConfidentialVM}, storageProfile: {osDisk: {managedDisk: {securityProfile: {securityEncryptionType: VMGuestStateOnly}}}}}"),
        ("dataDisks: [{nameSuffix: fast, diskSizeGB: 8, managedDisk: {storageAccountType: UltraSSD_LRS, diskEncryptionSet: {id: k}}}]",
         "properties: {additionalCapabilities: {ultraSSDEnabled: true}, storageProfile: {dataDisks: [{name: m_fast, lun: 0, caching: None, managedDisk: {diskEncryptionSet: {id: k}}}]}}"),
        ("diagnostics: {boot: {storageAccountType: UserManaged, userManaged: {storageAccountURI: 'https://a.example'}}}",
         "properties: {diagnosticsProfile: {bootDiagnostics: {enabled: true, storageUri: 'https://a.example'}}}"),
        ("capacityReservationGroupID: r, virtualMachineScaleSetID: s, disableExtensionOperations: true",
         "properties: {capacityReservation: {capacityReservationGroup: {id: r}}, virtualMachineScaleSet: {id: s}, osProfile: {allowExtensionOperations: false}}"),
        ("additionalTags: {env: dev}", "tags: {env: dev, Name: m, kubernetes.io_cluster_fern: owned, sigs.k8s.io_cluster-api-provider-azure_role: node}"),
    ];
    for (spec, expected) in cases {
        let spec = spec.replace('\n', " ");
        World::plain()
            .spec(&spec)
            .assert_body("m", &expected.replace('\n', " "));
    }
    let placed = World::plain().spec("failureDomain: '2'");
    let placed = placed.with("owner: {spec: {failureDomain: '1'}}");
    placed.assert_body("m", "zones: ['1']");
}

#[test]
fn windows_gets_a_short_name_and_a_secret_password() {
    let world = World::plain().spec("osDisk: {osType: Windows}");
    let world = world.with("machine: {metadata: {name: fern-win-pool-abcde-12345, annotations: {windowsServerVersion: windows-2025}}}");
    let plan = world.plan();
    assert_eq!(names(&plan), ["fern-win-12345-nic", "fern-win-12345"]);
    let vm = &plan[1].desired;
    let secrets = ["customData", "adminPassword"].map(|key| format!("/properties/osProfile/{key}"));
    assert_eq!(vm.secrets, secrets);
    assert!(
        vm.body
            .to_string()
            .contains("/Images/capi-win-2025-containerd/Versions/1.34.3")
    );
}

#[test]
fn only_the_first_interface_has_pools_a_public_address_and_dns_servers() {
    let world = World::plain().spec(
        "allocatePublicIP: true, dnsServers: [10.0.0.10], enableIPForwarding: true, \
         networkInterfaces: [{privateIPConfigs: 2}, {subnetName: other, acceleratedNetworking: false}]",
    );
    assert_eq!(names(&world.plan()), ["pip-m", "m-nic-0", "m-nic-1", "m"]);
    world.assert_body("pip-m", "{zones: ['1', '2'], sku: {name: Standard}}");
    world.assert_body(
        "m-nic-0",
        "properties: {enableAcceleratedNetworking: true, enableIPForwarding: true, dnsSettings: {dnsServers: [10.0.0.10]}, ipConfigurations: [\
           {name: pipConfig, properties: {primary: true, publicIPAddress: {id: '@/Microsoft.Network/publicIPAddresses/pip-m'}}}, \
           {name: m-nic-0-1, properties: {primary: false, publicIPAddress: null}}]}",
    );
    world.assert_body(
        "m-nic-1",
        "properties: {enableAcceleratedNetworking: false, dnsSettings: {dnsServers: null}, ipConfigurations: [\
           {properties: {publicIPAddress: null, subnet: {id: '@/Microsoft.Network/virtualNetworks/fern-vnet/subnets/other'}}}]}",
    );
    world.assert_body(
        "m",
        "properties: {networkProfile: {networkInterfaces: [{properties: {primary: true}}, {properties: {primary: false}}]}}",
    );
}

#[test]
fn a_worker_joins_the_outbound_pool_only_without_another_way_out() {
    let pools = |list: &str| {
        format!(
            "properties: {{ipConfigurations: [{{properties: {{loadBalancerBackendAddressPools: [{list}]}}}}]}}"
        )
    };
    let pool = "{id: '@/Microsoft.Network/loadBalancers/fern/backendAddressPools/fern-outboundBackendPool'}";
    let balanced = || World::plain().with("cluster: {spec: {networkSpec: {nodeOutboundLB: {}}}}");
    let no_gateway =
        "cluster: {spec: {networkSpec: {subnets: [{name: nodes, role: node, id: borrowed}]}}}";
    balanced().assert_body("m-nic", &pools(""));
    balanced()
        .with(no_gateway)
        .assert_body("m-nic", &pools(pool));
    let public = balanced().with(no_gateway).spec("allocatePublicIP: true");
    public.assert_body("m-nic", &pools(""));
}

#[test]
fn a_nat_rule_keeps_its_port_or_takes_the_first_free_one() {
    let balancer = yaml(
        "properties:
           inboundNatRules: [{name: a, properties: {frontendPort: 22}}, {name: B, properties: {frontendPort: 2203}}]
           loadBalancingRules: [{name: extra, properties: {frontendPort: 2201}}]",
    );
    assert_eq!(nat_port(&Value::Null, "a"), 22);
    assert_eq!(
        ["a", "b", "c"].map(|rule| nat_port(&balancer, rule)),
        [22, 2203, 2202]
    );
}

#[test]
fn an_availability_set_is_for_machines_that_nothing_else_places() {
    let zoneless = || World::plain().with("cluster: {status: null}");
    assert_eq!(names(&zoneless().plan()), ["m-nic", "fern_md-as", "m"]);
    zoneless().assert_body(
        "m",
        "properties: {availabilitySet: {id: '@/Microsoft.Compute/availabilitySets/fern_md-as'}}",
    );
    let control_plane = zoneless().with(CONTROL_PLANE).plan();
    assert!(names(&control_plane).contains(&"fern_control-plane-as"));
    for world in [
        World::plain(),
        zoneless().spec("spotVMOptions: {}"),
        zoneless().spec("failureDomain: '1'"),
        zoneless().spec("virtualMachineScaleSetID: s"),
        zoneless().with("owner: {metadata: {labels: null}}"),
        zoneless().with("cluster: {spec: {extendedLocation: {name: edge, type: EdgeZone}}}"),
    ] {
        assert_eq!(names(&world.plan()), ["m-nic", "m"], "{}", world.0);
    }
}

#[test]
fn extensions_and_the_role_follow_the_virtual_machine() {
    let spec = "identity: SystemAssigned, disableVMBootstrapExtension: false, \
                vmExtensions: [{name: Script, publisher: p, version: '2.1', protectedSettings: {key: hush}}]";
    let plan = World::plain().spec(spec).plan();
    assert_eq!(names(&plan)[3..], ["Script", "CAPZ.Linux.Bootstrapping"]);
    assert!(
        plan[2].id().as_str().starts_with(
            "/subscriptions/sub/resourceGroups/fern/providers/Microsoft.Authorization/"
        )
    );
    assert!(
        plan[2..]
            .iter()
            .all(|each| each.desired.depends_on == [plan[1].id().clone()])
    );
    assert_eq!(plan[3].desired.secrets, ["/properties/protectedSettings"]);

    let wanted = || World::plain().spec("disableVMBootstrapExtension: false");
    let arm = wanted().spec("vmSize: Standard_D2ps_v5");
    arm.assert_body(
        "CAPZ.Linux.Bootstrapping",
        "properties: {typeHandlerVersion: '1.1'}",
    );
    for world in [
        wanted().spec("disableExtensionOperations: true"),
        wanted().with("cluster: {spec: {azureEnvironment: AzureChinaCloud}}"),
    ] {
        assert_eq!(names(&world.plan()), ["m-nic", "m"]);
    }
}

#[test]
fn what_cannot_be_built_is_refused_with_its_field() {
    let two_subnets =
        "cluster: {spec: {networkSpec: {subnets: [{name: a, role: node}, {name: b, role: node}]}}}";
    let long_name = format!(
        "{{cluster: {{status: null}}, owner: {{metadata: {{labels: {{cluster.x-k8s.io/deployment-name: {}}}}}}}}}",
        "d".repeat(75)
    );
    let spec = |fields| World::plain().spec(fields);
    let confidential =
        "osDisk: {managedDisk: {securityProfile: {securityEncryptionType: VMGuestStateOnly}}}";
    for (world, reason, words) in [
        (
            spec("vmSize: Standard_B1s"),
            Reason::SizeNotCapable,
            "spec.vmSize: Standard_B1s has less than",
        ),
        (
            spec("failureDomain: '4'"),
            Reason::ZoneNotAvailable,
            "zone 4 of westeurope",
        ),
        (
            spec("vmSize: Standard_D2s_v5, osDisk: {diffDiskSettings: {option: Local}}"),
            Reason::SizeNotCapable,
            "ephemeral",
        ),
        (
            spec(confidential),
            Reason::SizeNotCapable,
            "not a confidential size",
        ),
        (
            spec("vmSize: Standard_D2ps_v5, securityProfile: {uefiSettings: {vTpmEnabled: true}}"),
            Reason::SizeNotCapable,
            "trusted launch",
        ),
        (
            World::plain().with("owner: {spec: null}"),
            Reason::InvalidSpec,
            "spec.image: is not set",
        ),
        (
            World::plain().with(two_subnets),
            Reason::InvalidSpec,
            "set subnetName to one of a, b",
        ),
        (
            World::plain().with(&long_name),
            Reason::InvalidSpec,
            "by 3 characters",
        ),
    ] {
        let why = world.try_plan().unwrap_err();
        assert!(
            why.reason == reason && why.to_string().contains(words),
            "{why:?}"
        );
    }
}
