//! The public IP addresses of an AzureCluster, and the DNS name of its API server.

use capz_api::Fault;
use capz_api::infrastructure::{PublicIpSpec, SubnetSpec, Tags, non_empty};
use capz_arm_types::CloudName;
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::Network;
use crate::graph::{Resource, ResourceType, UNKNOWN, UpdatePolicy};
use crate::kinds::self_managed::sizes::region_name;

pub(super) const PUBLIC_IPS: &str = "publicIPAddresses";

/// The addresses of load balancers, NAT gateways and the bastion.
pub(super) fn public(network: &Network) -> Result<Vec<Resource>, Fault> {
    let spec = &network.spec.network_spec;
    let api_server = api_server(network);
    let balancers = [
        &spec.api_server_lb,
        &spec.control_plane_outbound_lb,
        &spec.node_outbound_lb,
    ];
    let mut resources = Vec::new();
    for balancer in balancers.into_iter().flatten() {
        let zones = match &balancer.availability_zones[..] {
            [] => &network.zones[..],
            chosen => chosen,
        };
        for listed in balancer.public_ips() {
            let named = api_server.as_ref().filter(|ip| ip.name == listed.name);
            let edge = network.extended_location();
            resources.push(address(network, named.unwrap_or(listed), zones, edge)?);
        }
    }
    // Gateways and bastions are not built in edge zones.
    let gateways = network.spec.subnets().filter_map(SubnetSpec::gateway);
    let bastion = network.spec.bastion_spec.azure_bastion.iter();
    for ip in (gateways.map(|gateway| &gateway.ip)).chain(bastion.map(|host| &host.public_ip)) {
        resources.push(address(network, ip, &network.zones, Value::Null)?);
    }
    Ok(resources)
}

/// One public IP. It is never updated: the region's zones may change, and Azure cannot move an address.
fn address(
    network: &Network,
    ip: &PublicIpSpec,
    zones: &[String],
    edge: Value,
) -> Result<Resource, Fault> {
    let dns = non_empty(&ip.dns_name)
        .map(|name| json!({"domainNameLabel": name.split('.').next(), "fqdn": name}));
    let ip_tags = ip.ip_tags.iter();
    let ip_tags = ip_tags.map(|tag| json!({"ipTagType": tag.type_, "tag": tag.tag}));
    let body = json!({
        "name": ip.name,
        "location": network.spec.location,
        "extendedLocation": edge,
        "zones": null_if_empty(zones),
        "sku": {"name": "Standard"},
        "tags": network.tags(Some(&ip.name), None, &Tags::new()),
        "properties": {
            "publicIPAddressVersion": "IPv4",
            "publicIPAllocationMethod": "Static",
            "dnsSettings": dns,
            "ipTags": null_if_empty(Vec::from_iter(ip_tags)),
        },
    });
    let id = network.id(PUBLIC_IPS, &ip.name)?;
    Ok(Resource::new(ResourceType::PublicIp, id, body)
        .with_update_policy(UpdatePolicy::CreateOrRepair)
        .after([network.group.clone()]))
}

/// The public address of the API server, with its host name filled in.
pub(super) fn api_server(network: &Network) -> Option<PublicIpSpec> {
    let balancer = network.spec.network_spec.api_server_lb.as_ref()?;
    let mut ip = balancer.public_ips().next()?.clone();
    if ip.dns_name.is_empty() {
        let (subscription, group) = (network.group.subscription(), network.group.name());
        // The name is in every certificate and kubeconfig, so it must be the one upstream makes.
        let hash =
            crate::kinds::self_managed::fnv1a(&format!("{subscription}/{group}/{}", ip.name));
        let suffix = match CloudName::parse(&network.spec.azure_environment) {
            Some(CloudName::China) => "cloudapp.chinacloudapi.cn",
            Some(CloudName::UsGovernment) => "cloudapp.usgovcloudapi.net",
            Some(CloudName::UsSecret) => network.secret_dns_suffix.as_deref().unwrap_or(UNKNOWN),
            Some(CloudName::Public) | None => "cloudapp.azure.com",
        };
        let region = region_name(&network.spec.location);
        ip.dns_name = format!("{}-{hash:x}.{region}.{suffix}", network.cluster).to_lowercase();
    }
    Some(ip)
}
