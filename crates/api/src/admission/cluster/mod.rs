//! The defaults and rules for AzureCluster and its template.

mod balancers;
mod private_links;
mod ranges;
mod security;
mod subnets;
mod update;

use serde_json::Value;

pub(super) use self::update::validate_update;
use super::azure::{account, group_name, resource_name};
use super::check::{Check, is_match};
use super::defaults::fill;
use super::{as_instance, structure};
use crate::features::{Gate, Gates};
use crate::infrastructure::{
    AzureCluster, AzureClusterSpec, BastionSku, Kind, PublicIpSpec, SubnetSpec, parse,
};

const NETWORK: &str = "spec.networkSpec";
const BASTION: &str = "spec.bastionSpec.azureBastion";
/// The number of tags that the controller adds: name, role and ownership.
const RESERVED_TAGS: usize = 3;
/// Azure's limit on the names of most network resources.
const MAX_NAME_LEN: usize = 80;

pub(super) fn default(kind: Kind, object: &mut Value, old: Option<&Value>) {
    let pointer = match kind.is_template() {
        true => "/spec/template/spec",
        false => "/spec",
    };
    // The schema requires the subnet's role, so it must be set before the object is parsed.
    if let Some(subnet) = object.pointer_mut(&format!("{pointer}/bastionSpec/azureBastion/subnet"))
    {
        fill(subnet, "role", "bastion");
    }
    let (valid, _) = structure::check(kind, object);
    let Ok(given) = parse::<AzureCluster>(&as_instance(kind, &valid)) else {
        return;
    };
    let mut cluster = given.clone();
    if !kind.is_template()
        && let Some(Ok(old)) = old.map(parse::<AzureCluster>)
    {
        cluster.spec.inherit(&old.spec, given.name());
    }
    if let Some(stored) = object.pointer_mut(pointer) {
        let defaulted = with_defaults(&cluster, kind.is_template());
        given.spec.apply_changes(&defaulted, stored);
    }
}

/// The spec with its defaults. Resource names derive from the cluster's name, so they stay empty in a
/// template, and in an object with generateName that has no name yet.
fn with_defaults(cluster: &AzureCluster, is_template: bool) -> AzureClusterSpec {
    if !is_template && !cluster.name().is_empty() {
        return cluster.defaulted();
    }
    let mut spec = cluster.spec.clone();
    spec.fill_settings();
    spec
}

/// Whether the controller has recorded in the spec that the cluster owns its virtual network.
fn owns_network(cluster: &AzureCluster) -> bool {
    let mut names = cluster.cluster_name().into_iter().chain([cluster.name()]);
    names.any(|name| cluster.spec.network_spec.vnet.is_owned_by(name))
}

/// Every subnet, including the bastion's, with its field path.
fn subnets(spec: &AzureClusterSpec) -> impl Iterator<Item = (String, &SubnetSpec)> {
    let listed = spec.network_spec.subnets.len();
    let path = move |index| match index < listed {
        true => format!("{NETWORK}.subnets[{index}]"),
        false => format!("{BASTION}.subnet"),
    };
    (0..).map(path).zip(spec.subnets())
}

pub(super) fn validate(check: &mut Check, cluster: &AzureCluster, gates: &Gates) {
    let spec = &with_defaults(cluster, check.is_template);
    if !check.is_template && !basics(check, cluster.name(), spec) {
        return;
    }
    if spec.extended_location.is_some() && !gates.enabled(Gate::EdgeZone) {
        let problem = "needs the feature gate EdgeZone";
        let remedy = "run the manager with --feature-gates=EdgeZone=true";
        check.refuse("spec.extendedLocation", problem, remedy);
    }
    check.tags("spec.additionalTags", &spec.additional_tags, RESERVED_TAGS);

    // The controller copies the ranges of a borrowed network from Azure, so only their syntax is
    // checked.
    let is_borrowed = !spec.network_spec.vnet.id.is_empty() && !owns_network(cluster);
    let subnet_ranges = ranges::validate(check, spec, is_borrowed);
    network(check, spec);
    subnets::validate(check, spec, &subnet_ranges);
    security::validate(check, spec);
    balancers::validate(check, spec, &subnet_ranges, gates);
    private_dns(check, spec);
    bastion(check, spec);
}

/// Validates the cluster's location, identity, endpoint, name and resource group. Returns whether the
/// name is valid: most other names derive from it, and would repeat its fault.
fn basics(check: &mut Check, name: &str, spec: &AzureClusterSpec) -> bool {
    let (subscription, cloud) = (&spec.subscription_id, &spec.azure_environment);
    account(check, &spec.location, subscription, cloud);
    let remedy = "name an AzureClusterIdentity";
    match &spec.identity_ref {
        None => check.refuse("spec.identityRef", "is required", remedy),
        Some(identity) => {
            check.required("spec.identityRef.name", &identity.name, remedy);
            if identity.kind != Kind::ClusterIdentity.name() {
                let problem = "must be AzureClusterIdentity";
                check.refuse("spec.identityRef.kind", problem, "set it to that");
            }
        }
    }
    let port = Some(spec.control_plane_endpoint.port).filter(|port| *port != 0);
    check.within("spec.controlPlaneEndpoint.port", port, 1..=65535);

    let is_name = is_match!(name, "[a-z0-9][-a-z0-9]{0,42}[a-z0-9]");
    let remedy = "use 2 to 44 lower-case letters, digits or -, with a letter or digit at each end";
    let what = "a name for an AzureCluster";
    check.format("metadata.name", name, is_name, what, remedy);
    if is_name {
        group_name(check, "spec.resourceGroup", &spec.resource_group, 90);
    }
    is_name
}

/// Validates the name of a resource group, unless it is the cluster's, which is validated already.
fn other_group(check: &mut Check, field: &str, name: &str, spec: &AzureClusterSpec) {
    if name != spec.resource_group {
        group_name(check, field, name, 90);
    }
}

fn network(check: &mut Check, spec: &AzureClusterSpec) {
    let (path, vnet) = (format!("{NETWORK}.vnet"), &spec.network_spec.vnet);
    resource_name(check, &format!("{path}.name"), &vnet.name, 64);
    let field = format!("{path}.resourceGroup");
    other_group(check, &field, &vnet.resource_group, spec);
    check.tags(&format!("{path}.tags"), &vnet.tags, 0);

    let path = format!("{path}.peerings");
    for (index, peering) in vnet.peerings.iter().enumerate() {
        let (peer, group) = (&peering.remote_vnet_name, &peering.resource_group);
        let field = format!("{path}[{index}].resourceGroup");
        other_group(check, &field, group, spec);
        let field = format!("{path}[{index}].remoteVnetName");
        if !check.is_template {
            check.required(&field, peer, "name the network to peer with");
        }
        resource_name(check, &field, peer, 64);
        if !peer.is_empty()
            && peer.eq_ignore_ascii_case(&vnet.name)
            && group.eq_ignore_ascii_case(&vnet.resource_group)
        {
            check.refuse(&field, "is the cluster's own network", "name another one");
        } else if vnet.name.len() + "-To-".len() + peer.len() > MAX_NAME_LEN {
            let problem = format!("makes the peering's name longer than {MAX_NAME_LEN} characters");
            check.refuse(&field, problem, "give the cluster's network a shorter name");
        }
    }
    // A peering is named after its two networks, whatever their groups.
    let peers = vnet.peerings.iter().map(|it| &it.remote_vnet_name);
    check.unique(&path, "remoteVnetName", peers);
}

fn private_dns(check: &mut Check, spec: &AzureClusterSpec) {
    let network = &spec.network_spec;
    let field = format!("{NETWORK}.privateDNSZoneName");
    let zone = &network.private_dns_zone_name;
    let is_zone = zone.len() <= 253 && is_match!(zone, r"(?-u:\w[-\w]{0,62}(\.\w[-\w]{0,62})+)");
    let remedy = "write at least two labels, as in k8s.example.com";
    check.format(&field, zone, is_zone, "the name of a DNS zone", remedy);
    if !zone.is_empty() && spec.has_control_plane() && !network.is_private() {
        let remedy = "set apiServerLB.type to Internal, or remove this field";
        check.refuse(&field, "is only for a private API server", remedy);
    }
    let field = format!("{NETWORK}.privateDNSZoneResourceGroup");
    let group = &network.private_dns_zone_resource_group;
    group_name(check, &field, group, 90);
    if zone.is_empty() && !group.is_empty() {
        let remedy = "name the zone too, or remove this field";
        check.refuse(&field, "needs privateDNSZoneName", remedy);
    }
}

fn bastion(check: &mut Check, spec: &AzureClusterSpec) {
    let Some(host) = &spec.bastion_spec.azure_bastion else {
        return;
    };
    resource_name(check, &format!("{BASTION}.name"), &host.name, MAX_NAME_LEN);
    public_ip(check, &format!("{BASTION}.publicIP"), &host.public_ip);
    if host.enable_tunneling && host.sku != BastionSku::Standard {
        let field = format!("{BASTION}.enableTunneling");
        check.refuse(&field, "needs the Standard tier", "set sku to Standard");
    }
    if !host.subnet.name.eq_ignore_ascii_case("AzureBastionSubnet") {
        let problem = "is not the name that Azure demands";
        let field = format!("{BASTION}.subnet.name");
        check.refuse(&field, problem, "set it to AzureBastionSubnet");
    }
}

fn public_ip(check: &mut Check, path: &str, ip: &PublicIpSpec) {
    resource_name(check, &format!("{path}.name"), &ip.name, MAX_NAME_LEN);
    let host = &ip.dns_name;
    check.format(
        &format!("{path}.dnsName"),
        host,
        is_match!(
            host,
            r"[a-z0-9][-a-z0-9]{1,61}[a-z0-9](\.[-a-zA-Z0-9]{1,63})*"
        ),
        "a host name that Azure registers",
        "begin it with a label of 3 to 63 lower-case letters, digits or -",
    );
}
