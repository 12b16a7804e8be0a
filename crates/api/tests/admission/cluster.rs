use capz_api::features::{Gate, Gates};

use super::*;

const KIND: Kind = Kind::Cluster;
const TEMPLATE: Kind = Kind::ClusterTemplate;
const OWNED: &str = "id: x, tags: {sigs.k8s.io_cluster-api-provider-azure_cluster_fern: owned}";
const RULE: &str = "name: a, protocol: Tcp, priority: 200, source: '*', sourcePorts: '*', destination: '*', destinationPorts: '80'";

/// Cases about `spec.networkSpec`, whose path `~` abbreviates in a refusal.
#[track_caller]
fn assert_networks(cases: &[(&str, &str)]) {
    for (network, expected) in cases {
        let expected = expected.replace('~', "spec.networkSpec");
        assert_creations(KIND, &[(&format!("networkSpec: {{{network}}}"), &expected)]);
    }
}

/// Cases about the first subnet, one for nodes, whose path `~` abbreviates in a refusal.
#[track_caller]
fn assert_subnets(cases: &[(&str, &str)]) {
    for (subnet, expected) in cases {
        let network = format!("subnets: [{{name: nodes, role: node, {subnet}}}]");
        assert_networks(&[(&network, &expected.replace('~', "~.subnets[0]"))]);
    }
}

#[test]
fn a_minimal_cluster_gets_upstreams_defaults_and_no_empty_fields() {
    let once = defaulted(object(KIND, ""), None);
    let expected = "
        vnet: {name: fern-vnet, resourceGroup: fern, cidrBlocks: [10.0.0.0/8]}
        subnets:
        - {name: fern-controlplane-subnet, role: control-plane, cidrBlocks: [10.0.0.0/16],
           securityGroup: {name: fern-controlplane-nsg}, routeTable: {name: fern-node-routetable}}
        - {name: fern-node-subnet, role: node, cidrBlocks: [10.1.0.0/16],
           securityGroup: {name: fern-node-nsg}, routeTable: {name: fern-node-routetable},
           natGateway: {name: fern-node-natgw, ip: {name: pip-fern-node-natgw}}}
        apiServerLB:
          {name: fern-public-lb, type: Public, sku: Standard, idleTimeoutInMinutes: 4,
           backendPool: {name: fern-public-lb-backendPool},
           frontendIPs: [{name: fern-public-lb-frontEnd, publicIP: {name: pip-fern-apiserver}}]}";
    assert_eq!(once["spec"]["networkSpec"], yaml(expected));
    assert_eq!(once["spec"]["resourceGroup"], "fern");
    assert_eq!(defaulted(once.clone(), Some(&once)), once);

    let template = defaulted(
        object(TEMPLATE, "networkSpec: {subnets: [{name: a, role: node}]}"),
        None,
    );
    let expected = "
        vnet: {cidrBlocks: [10.0.0.0/8]}
        subnets: [{name: a, role: node, cidrBlocks: [10.1.0.0/16]}]
        apiServerLB: {type: Public, sku: Standard, idleTimeoutInMinutes: 4}";
    assert_eq!(
        template["spec"]["template"]["spec"]["networkSpec"],
        yaml(expected)
    );
}

#[test]
fn a_cluster_needs_a_location_an_identity_and_a_valid_name() {
    #[rustfmt::skip]
    assert_creations(KIND, &[
        ("", ACCEPTED),
        ("location: null", "spec.location: is required"),
        ("identityRef: null", "spec.identityRef: is required"),
        ("identityRef: {kind: Secret}", "spec.identityRef.kind: must be AzureClusterIdentity"),
        ("resourceGroup: 'a/b'", "spec.resourceGroup: not a name for a resource group"),
        ("resourceGroup: 5", "spec.resourceGroup: must be a string"),
        ("azureEnvironment: AzureGermanCloud", "spec.azureEnvironment: not an Azure cloud"),
        ("additionalTags: {'a/b': c}", "spec.additionalTags.a/b: not a tag name"),
        ("controlPlaneEndpoint: {port: 70000}", "spec.controlPlaneEndpoint.port: 1 to 65535"),
        ("extendedLocation: {name: e, type: EdgeZone}", "spec.extendedLocation: feature gate EdgeZone"),
        ("cloudProviderConfigOverrides: {backOffs: {cloudProviderBackoff: true}}", ACCEPTED),
        ("controlPlaneEnabled: false, networkSpec: {apiServerLB: {name: a}}", ACCEPTED),
        ("bastionSpec: {azureBastion: {}}, networkSpec: {vnet: {cidrBlocks: [10.0.0.0/12]}}", ACCEPTED),
        ("bastionSpec: {azureBastion: {enableTunneling: true}}", "spec.bastionSpec.azureBastion.enableTunneling: Standard"),
        ("bastionSpec: {azureBastion: {subnet: {name: jump}}}", "spec.bastionSpec.azureBastion.subnet.name: AzureBastionSubnet"),
        ("bastionSpec: {azureBastion: {subnet: {cidrBlocks: [10.1.0.0/26]}}}", "spec.bastionSpec.azureBastion.subnet.cidrBlocks[0]: overlaps 10.1.0.0/16"),
    ]);
    for (name, expected) in [
        ("a".repeat(44), ACCEPTED),
        ("a".repeat(45), "metadata.name: 2 to 44"),
        ("a.b".to_owned(), "metadata.name: 2 to 44"),
    ] {
        let named = patched(object(KIND, ""), &format!("metadata: {{name: {name}}}"));
        assert_faults(&create(named, &Context::default()), expected, &name);
    }
}

#[test]
fn subnet_ranges_must_be_inside_the_network_and_not_overlap() {
    #[rustfmt::skip]
    assert_networks(&[
        ("vnet: {cidrBlocks: [ten]}", "~.vnet.cidrBlocks[0]: not an address range"),
        ("vnet: {cidrBlocks: [10.0.0.1/8]}", "~.vnet.cidrBlocks[0]: write 10.0.0.0/8"),
        ("vnet: {cidrBlocks: [10.0.0.0/8, 10.9.0.0/16]}", "~.vnet.cidrBlocks[1]: overlaps 10.0.0.0/8"),
        ("vnet: {cidrBlocks: [10.0.0.0/16]}", "~.subnets[1].cidrBlocks[0]: outside the network"),
        ("vnet: {cidrBlocks: [10.0.0.0/16], id: borrowed}", ACCEPTED),
        ("subnets: [{name: a, role: cluster}, {name: b, role: node, cidrBlocks: [10.0.8.0/24]}]", "~.subnets[1].cidrBlocks[0]: overlaps 10.0.0.0/16"),
        ("subnets: [{name: a, role: bastion}]", "~.subnets[0].cidrBlocks: is required"),
    ]);
    #[rustfmt::skip]
    assert_subnets(&[
        ("cidrBlocks: [10.1.0.0/30]", "~.cidrBlocks[0]: /29"),
        ("cidrBlocks: [10.1.0.0/16, 'fd00::/64']", "~.cidrBlocks[1]: outside the network"),
        ("cidrBlocks: ['fd00::/56']", "~.cidrBlocks[0]: /64 | ~.cidrBlocks[0]: outside the network"),
    ]);
}

#[test]
fn a_private_link_needs_an_internal_frontend_and_addresses() {
    let with = |fields: &str| {
        format!(
            "subnets: [{{name: all, role: cluster}}], apiServerLB: {{type: Internal, frontendIPs: [{{name: inner, privateIP: 10.0.0.9}}], privateLinks: [{{name: api, lbFrontendIPConfigNames: [inner], {fields}}}]}}"
        )
    };
    let nat = |fields: &str| with(&format!("natIPConfigurations: [{{subnet: all, {fields}}}]"));
    let valid = nat("allocationMethod: Dynamic");
    #[rustfmt::skip]
    assert_networks(&[
        (&valid, ACCEPTED),
        (&valid.replace("natIPC", "natIpC"), ACCEPTED),
        (&nat("allocationMethod: Static, privateIPAddress: 10.0.0.20"), ACCEPTED),
        (&nat("allocationMethod: Static"), "~.apiServerLB.privateLinks[0].natIPConfigurations[0].privateIPAddress: is required"),
        (&nat("allocationMethod: Static, privateIPAddress: 10.9.0.20"), "~.apiServerLB.privateLinks[0].natIPConfigurations[0].privateIPAddress: in that subnet"),
        (&nat("allocationMethod: Dynamic, privateIPAddress: 10.0.0.20"), "~.apiServerLB.privateLinks[0].natIPConfigurations[0].privateIPAddress: no effect"),
        (&valid.replace("subnet: all", "subnet: other"), "~.apiServerLB.privateLinks[0].natIPConfigurations[0].subnet: not a subnet"),
        (&valid.replace("[inner]", "[outer]"), "~.apiServerLB.privateLinks[0].lbFrontendIPConfigNames: inner"),
        (&valid.replace("name: api,", "name: api, autoApprovedSubscriptions: [a],"), "~.apiServerLB.privateLinks[0].autoApprovedSubscriptions[0]: allowedSubscriptions"),
        (&with(""), "~.apiServerLB.privateLinks[0].natIPConfigurations: has 0 entries"),
        ("apiServerLB: {privateLinks: [{name: api}]}", "~.apiServerLB.privateLinks: only for an internal"),
        ("nodeOutboundLB: {privateLinks: [{name: api}]}", "~.nodeOutboundLB.privateLinks: only for an internal"),
    ]);
}

#[test]
fn names_and_links_must_suit_azure() {
    let long = format!(
        "vnet: {{peerings: [{{remoteVnetName: {}}}], name: {0}x}}",
        "n".repeat(40)
    );
    let internal = "apiServerLB: {type: Internal}";
    #[rustfmt::skip]
    assert_networks(&[
        ("vnet: {name: 'a b'}", "~.vnet.name: not a name for a network resource"),
        ("vnet: {resourceGroup: 'net(1)'}", ACCEPTED),
        ("vnet: {resourceGroup: net.}", "~.vnet.resourceGroup: no dot at the end"),
        ("vnet: {peerings: [{remoteVnetName: a}, {remoteVnetName: A}]}", "~.vnet.peerings[1].remoteVnetName: listed twice"),
        ("vnet: {peerings: [{remoteVnetName: fern-vnet}]}", "~.vnet.peerings[0].remoteVnetName: own network"),
        (&long, "~.vnet.peerings[0].remoteVnetName: longer than 80"),
        ("subnets: [{name: a, role: node}, {name: A, role: node}]", "~.subnets[1].name: used twice"),
        ("subnets: [{name: -a, role: node}]", "~.subnets[0].name: not a name"),
        ("subnets: [{name: a}]", "~.subnets[0].role: is required"),
        ("subnets: [{name: a, role: node, natGateway: {name: g}}, {name: b, role: node, natGateway: {name: g, zones: ['1']}}]", "~.subnets[1].natGateway: differs"),
        (&format!("{internal}, privateDNSZoneName: k8s.example.com, privateDNSZoneResourceGroup: dns"), ACCEPTED),
        (&format!("{internal}, privateDNSZoneName: local"), "~.privateDNSZoneName: two labels"),
        (&format!("{internal}, privateDNSZoneResourceGroup: dns"), "~.privateDNSZoneResourceGroup: needs privateDNSZoneName"),
        ("privateDNSZoneName: k8s.example.com", "~.privateDNSZoneName: only for a private API server"),
    ]);
    let link = "privateLinkServiceConnections: [{privateLinkServiceID: '@/Microsoft.Storage/storageAccounts/s'}]";
    #[rustfmt::skip]
    assert_subnets(&[
        ("routeTable: {name: 'a/b'}", "~.routeTable.name: not a name"),
        ("natGateway: {zones: ['1', '2']}", "~.natGateway.zones: can only be in one"),
        ("natGateway: {ip: {dnsName: A_b.example.com}}", "~.natGateway.ip.dnsName: lower-case"),
        ("serviceEndpoints: [{service: Microsoft.Storage.Global, locations: ['*', eastus2]}]", ACCEPTED),
        ("serviceEndpoints: [{service: Storage, locations: []}]", "~.serviceEndpoints[0].service: not an Azure service | ~.serviceEndpoints[0].locations: is required"),
        ("serviceEndpoints: [{service: Microsoft.Sql, locations: [East US, a, a]}]", "~.serviceEndpoints[0].locations[0]: not a region | ~.serviceEndpoints[0].locations[2]: twice"),
        (&format!("privateEndpoints: [{{name: e, privateIPAddresses: [10.1.0.9], {link}}}]"), ACCEPTED),
        (&format!("privateEndpoints: [{{name: e, privateIPAddresses: [10.2.0.9], {link}}}]"), "~.privateEndpoints[0].privateIPAddresses[0]: not an address in the subnet"),
        ("privateEndpoints: [{name: e}]", "~.privateEndpoints[0].privateLinkServiceConnections: is required"),
    ]);
}

#[test]
fn security_rules_must_be_complete_and_distinct() {
    let with = |edits: &[&str]| {
        let rule = |edit: &&str| patched(yaml(&format!("{{{RULE}}}")), &format!("{{{edit}}}"));
        format!(
            "securityGroup: {}",
            json!({"securityRules": Vec::from_iter(edits.iter().map(rule))})
        )
    };
    #[rustfmt::skip]
    let cases: &[(&[&str], &str)] = &[
        (&["", "name: b, direction: Outbound, destinationPorts: 1000-2000"], ACCEPTED),
        (&["source: null, sources: [10.0.0.0/8]"], ACCEPTED),
        (&["priority: 99"], "~[0].priority: 100 to 4096"),
        (&["priority: null"], "~[0].priority: is required"),
        (&["sources: [10.0.0.0/8]"], "~[0].sources: cannot be used with source"),
        (&["source: AzureCloud.westeurope, destination: 'fd00::/8'"], ACCEPTED),
        (&["source: 10.0.0.0/99"], "~[0].source: an address or a range"),
        (&["source: null"], "~[0].source: is required"),
        (&["destinationPorts: '80,443'"], "~[0].destinationPorts: one port"),
        (&["", "name: b"], "~[1].priority: that of rule \"a\""),
        (&["", "priority: 300"], "~[1].name: listed twice"),
    ];
    for (edits, expected) in cases {
        assert_subnets(&[(
            &with(edits),
            &expected.replace('~', "~.securityGroup.securityRules"),
        )]);
    }
    // Node subnets share one group.
    let two = |edit| {
        let (first, second) = (with(&[""]), with(&[edit]));
        format!("subnets: [{{name: a, role: node, {first}}}, {{name: b, role: node, {second}}}]")
    };
    assert_networks(&[
        (&two(""), ACCEPTED),
        (
            &two("action: Deny"),
            "~.subnets[1].securityGroup.securityRules[0]: differs",
        ),
    ]);
}

#[test]
fn load_balancers_must_suit_their_purpose() {
    let both = "apiServerLB: {frontendIPs: [{name: a, publicIP: {name: p}}, {name: b, privateIP: 10.0.0.9}]}";
    #[rustfmt::skip]
    assert_networks(&[
        ("apiServerLB: {sku: Basic}", "~.apiServerLB.sku: use Standard"),
        ("apiServerLB: {type: Private}", "~.apiServerLB.type: Public or Internal"),
        ("apiServerLB: {name: 'a b'}", "~.apiServerLB.name: not a name"),
        ("apiServerLB: {idleTimeoutInMinutes: 31}", "~.apiServerLB.idleTimeoutInMinutes: 4 to 30"),
        ("apiServerLB: {frontendIPsCount: 2}", "~.apiServerLB.frontendIPsCount: out of range"),
        (both, "~.apiServerLB.frontendIPs: APIServerILB"),
        ("apiServerLB: {type: Internal, frontendIPs: [{name: a, publicIP: {name: p}}]}", "~.apiServerLB.frontendIPs: no publicIP"),
        ("apiServerLB: {type: Internal, frontendIPs: [{name: a, privateIP: 10.1.0.9}]}", "~.apiServerLB.frontendIPs[0].privateIP: control plane's subnet"),
        ("controlPlaneOutboundLB: {}", "~.controlPlaneOutboundLB: only for a private API server"),
        ("nodeOutboundLB: {frontendIPsCount: 16, idleTimeoutInMinutes: 60}", ACCEPTED),
        ("nodeOutboundLB: {frontendIPsCount: 2000000000}", "~.nodeOutboundLB.frontendIPsCount: 0 to 16"),
        ("nodeOutboundLB: {name: fern-public-lb}", "~.nodeOutboundLB.name: another of the load balancers"),
        ("additionalAPIServerLBPorts: [{name: a, port: 1}, {name: b, port: 1}]", "~.additionalAPIServerLBPorts[1].port: passed on already"),
        ("additionalAPIServerLBPorts: [{name: LBRuleHTTPS, port: 0}]", "~.additionalAPIServerLBPorts[0].name: API server's rule | ~.additionalAPIServerLBPorts[0].port: out of range"),
    ]);
    let context = Context {
        gates: Gates::default().with(Gate::ApiServerIlb, true),
        ..Context::default()
    };
    for (network, expected) in [
        (both, ACCEPTED),
        ("", ACCEPTED),
        (
            "subnets: [{name: a, role: cluster, cidrBlocks: [10.8.0.0/16]}]",
            "spec.networkSpec.apiServerLB.frontendIPs: control plane's subnet",
        ),
    ] {
        let cluster = object(KIND, &format!("networkSpec: {{{network}}}"));
        assert_faults(&create(cluster, &context), expected, network);
    }
}

#[test]
fn fields_that_identify_resources_are_immutable() {
    let network = |fields: &str| format!("networkSpec: {{{fields}}}");
    let nodes = |vnet: &str, fields: &str| {
        network(&format!(
            "vnet: {{{vnet}}}, subnets: [{{name: a, role: node, {fields}}}]"
        ))
    };
    let zones = |zones: &str| network(&format!("apiServerLB: {{availabilityZones: [{zones}]}}"));
    let private = |ip: &str| {
        network(&format!(
            "apiServerLB: {{type: Internal, frontendIPs: [{{name: a, privateIP: {ip}}}]}}"
        ))
    };
    let exponent = |value: &str| {
        format!(
            "cloudProviderConfigOverrides: {{backOffs: {{cloudProviderBackoffExponent: '{value}'}}}}"
        )
    };
    let (endpoint, bastion) = (
        "controlPlaneEndpoint: {host: a, port: 443}",
        "bastionSpec: {azureBastion: {}}",
    );
    let range = "cidrBlocks: [10.7.0.0/16]";
    #[rustfmt::skip]
    assert_updates(KIND, &[
        ("", "additionalTags: {a: b}, identityRef: {name: other}", ACCEPTED),
        ("", "location: eastus", "spec.location: set it back to \"westeurope\""),
        ("", "subscriptionID: a", "spec.subscriptionID: remove it"),
        ("", "resourceGroup: a", "spec.resourceGroup: cannot change"),
        ("", "azureEnvironment: null", ACCEPTED),
        ("", "azureEnvironment: AzureChinaCloud", "spec.azureEnvironment: cannot change"),
        ("", "controlPlaneEnabled: false", "spec.controlPlaneEnabled: cannot be turned off"),
        ("", endpoint, ACCEPTED),
        (endpoint, "controlPlaneEndpoint: {host: b}", "spec.controlPlaneEndpoint.host: cannot change"),
        ("", bastion, ACCEPTED),
        (bastion, "bastionSpec: null", "spec.bastionSpec.azureBastion: cannot change"),
        (&exponent("1500m"), &exponent("1.5"), ACCEPTED),
        (&exponent("1.5"), &exponent("2"), "spec.cloudProviderConfigOverrides: cannot change"),
        ("", &network("vnet: {name: a}"), "spec.networkSpec.vnet.name: cannot change"),
        ("", &network("privateDNSZone: None"), "spec.networkSpec.privateDNSZone: cannot change"),
        ("", &network("apiServerLB: {idleTimeoutInMinutes: 5}"), "spec.networkSpec.apiServerLB.idleTimeoutInMinutes: cannot change"),
        ("", &network("apiServerLB: {name: a}"), "spec.networkSpec.apiServerLB.name: cannot change"),
        (&zones("'1', '2'"), &zones("'2', '1'"), ACCEPTED),
        (&zones("'1', '2'"), &zones("'1'"), "spec.networkSpec.apiServerLB.availabilityZones: cannot change"),
        (&private("10.0.0.9"), &private("10.0.0.8"), "spec.networkSpec.apiServerLB.frontendIPs[0].privateIP: cannot change"),
        (&private("10.0.0.9"), &network("controlPlaneOutboundLB: {}"), "spec.networkSpec.controlPlaneOutboundLB: cannot change"),
        (&network("nodeOutboundLB: {}"), &network("nodeOutboundLB: {frontendIPsCount: 3}"), ACCEPTED),
        (&network("nodeOutboundLB: {}"), &network("nodeOutboundLB: {name: a}"), "spec.networkSpec.nodeOutboundLB.name: cannot change"),
        (&nodes("", ""), &nodes("", "securityGroup: {name: b}"), "spec.networkSpec.subnets[0].securityGroup.name: cannot change"),
        (&nodes("", ""), &nodes("", "routeTable: {name: b}"), "spec.networkSpec.subnets[0].routeTable.name: cannot change"),
        (&nodes("", ""), &nodes("", "natGateway: {name: b}"), "spec.networkSpec.subnets[0].natGateway.name: cannot change"),
        (&nodes("id: x", ""), &nodes("", range), ACCEPTED),
        (&nodes(OWNED, ""), &nodes("", range), "spec.networkSpec.subnets[0].cidrBlocks: cannot change"),
    ]);
}

#[test]
fn applying_a_manifest_again_keeps_what_the_controller_wrote() {
    let manifest = object(KIND, "networkSpec: {subnets: [{name: a, role: node}]}");
    // A borrowed subnet from before gateways became the default.
    let written = "controlPlaneEndpoint: {host: a, port: 6443}, networkSpec: {
        vnet: {id: v, cidrBlocks: [172.16.0.0/12]},
        subnets: [{name: a, role: node, id: s, cidrBlocks: [172.16.0.0/24]}]}";
    let stored = defaulted(object(KIND, written), None);
    assert_eq!(
        stored["spec"]["networkSpec"]["subnets"][0]["natGateway"],
        Value::Null
    );
    assert_eq!(defaulted(manifest, Some(&stored)), stored);
}

#[test]
fn a_template_is_checked_like_a_cluster_and_changes_only_in_a_dry_run() {
    #[rustfmt::skip]
    assert_creations(TEMPLATE, &[
        ("location: null, identityRef: null", ACCEPTED),
        ("networkSpec: {subnets: [{name: a, role: cluster}]}", ACCEPTED),
        ("networkSpec: {subnets: [{name: a, role: node, cidrBlocks: [11.0.0.0/16]}]}", "spec.template.spec.networkSpec.subnets[0].cidrBlocks[0]: outside"),
        ("networkSpec: {apiServerLB: {sku: Basic}}", "spec.template.spec.networkSpec.apiServerLB.sku: use Standard"),
        ("resourceGroup: a", "spec.template.spec.resourceGroup: not a known field"),
    ]);
    #[rustfmt::skip]
    assert_updates(TEMPLATE, &[
        ("", "networkSpec: null", ACCEPTED),
        ("", "additionalTags: {a: b}", "spec.template.spec.additionalTags: cannot change"),
    ]);

    let old = defaulted(object(TEMPLATE, ""), None);
    let trial = "metadata: {annotations: {topology.cluster.x-k8s.io/dry-run: ''}}";
    let new = patched(object(TEMPLATE, "location: eastus"), trial);
    for (dry_run, expected) in [
        (true, ACCEPTED),
        (false, "spec.template.spec.location: cannot change"),
    ] {
        let context = Context {
            dry_run,
            ..Context::default()
        };
        assert_faults(&update(&old, new.clone(), &context), expected, "trial");
    }
}
