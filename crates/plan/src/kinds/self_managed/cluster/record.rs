//! What the controller writes into an AzureCluster, for Cluster API, machines and users to read.

use std::collections::BTreeMap;

use capz_api::infrastructure::{AzureClusterSpec, Endpoint, FailureDomain, non_empty, parse};
use capz_api::names::tag;
use serde_json::Value;

use super::{Network, NetworkOwnership, OwnershipLookup, addresses, balancers, links, parts};
use crate::children::Key;

/// The failure domains, given the zones that the region offers. An edge zone has none.
pub fn failure_domains(
    spec: &AzureClusterSpec,
    zones: Vec<String>,
) -> BTreeMap<String, FailureDomain> {
    let domain = |zone: String| {
        let listed = spec.failure_domains.get(&zone);
        let domain = FailureDomain {
            control_plane: Some(listed.is_none_or(|it| it.control_plane == Some(true))),
            attributes: listed.map(|it| it.attributes.clone()).unwrap_or_default(),
        };
        (zone, domain)
    };
    let is_offered = |_: &String| spec.extended_location.is_none();
    zones.into_iter().filter(is_offered).map(domain).collect()
}

/// The API server's endpoint. With an external control plane it is unset until that sets it.
pub(super) fn endpoint(network: &Network) -> Endpoint {
    let given = &network.spec.control_plane_endpoint;
    if !network.spec.has_control_plane() {
        return given.clone();
    }
    let default_host = || match addresses::api_server(network) {
        Some(public) => public.dns_name,
        None => links::private_host(network),
    };
    Endpoint {
        host: non_empty(&given.host).map_or_else(default_host, str::to_owned),
        port: balancers::frontend_port(network),
    }
}

/// The spec, updated with what Azure reports. `object` returns an ASO object, or null.
///
/// The actual CIDR blocks of a borrowed network or subnet are written only once, with its ID. Writing
/// them again would conflict with a ClusterClass or a GitOps tool that sets other ones.
pub(super) fn recorded<'a>(
    network: &Network,
    ownership_of: OwnershipLookup,
    object: impl Fn(&Key) -> &'a Value,
) -> AzureClusterSpec {
    let mut spec = network.spec.clone();
    let id_of = |key: &Key| {
        let id = object(key)["status"]["id"].as_str();
        id.filter(|_| ownership_of(key) != NetworkOwnership::Unknown)
    };
    let key = parts::network_key(network);
    let Some(id) = id_of(&key) else {
        return spec;
    };

    let vnet = &mut spec.network_spec.vnet;
    if vnet.id.is_empty() && ownership_of(&key) == NetworkOwnership::Borrowed {
        let space = &object(&key)["status"]["addressSpace"];
        set_cidr_blocks(&mut vnet.cidr_blocks, space);
    }
    set_id(&mut vnet.id, id);
    let ownership_tag = tag::ownership(&network.cluster);
    match ownership_of(&key) {
        NetworkOwnership::Own => drop(vnet.tags.insert(ownership_tag, tag::OWNED.to_owned())),
        NetworkOwnership::Borrowed => drop(vnet.tags.remove(&ownership_tag)),
        NetworkOwnership::Unknown => {}
    }

    for subnet in &mut spec.network_spec.subnets {
        let key = parts::subnet_key(network, subnet);
        let Some(id) = id_of(&key) else { continue };
        let is_borrowed =
            NetworkOwnership::of_subnet(network, &key, ownership_of) == NetworkOwnership::Borrowed;
        if subnet.id.is_empty() && is_borrowed {
            set_cidr_blocks(&mut subnet.cidr_blocks, &object(&key)["status"]);
        }
        set_id(&mut subnet.id, id);
        let gateway = subnet.gateway().map(parts::gateway_key);
        if let Some(id) = gateway.and_then(|key| id_of(&key)) {
            set_id(&mut subnet.nat_gateway.id, id);
        }
    }

    let balancers = spec.network_spec.api_server_lb.iter_mut();
    let frontends = balancers.flat_map(|balancer| &mut balancer.frontend_ips);
    if let Some(listed) = frontends.filter_map(|it| it.public_ip.as_mut()).next()
        && let Some(named) = addresses::api_server(network)
    {
        *listed = named;
    }
    spec
}

/// Sets `field` unless only the case differs, since Azure returns one ID in several casings.
fn set_id(field: &mut String, id: &str) {
    if !field.eq_ignore_ascii_case(id) {
        id.clone_into(field);
    }
}

fn set_cidr_blocks(field: &mut Vec<String>, reported: &Value) {
    let mut ranges: Vec<String> = parse(&reported["addressPrefixes"]).unwrap_or_default();
    if ranges.is_empty() {
        ranges.extend(reported["addressPrefix"].as_str().map(str::to_owned));
    }
    if !ranges.is_empty() {
        *field = ranges;
    }
}
