//! Virtual network peerings, and the private DNS zone of a private API server.

use capz_api::Fault;
use capz_api::infrastructure::{PeeringProperties, PrivateDnsMode, Tags, non_empty};
use capz_arm_types::ArmId;
use serde_json::json;

use super::{Network, NetworkOwnership, other_group};
use crate::graph::ResourceType::{DnsRecordV4, DnsRecordV6};
use crate::graph::{Resource, ResourceType};
use crate::kinds::self_managed::network::{in_group, misnamed};

const RECORD: &str = "apiserver";

/// The two resources of each peering: to the remote network, and back.
pub(super) fn peerings(
    network: &Network,
    ownership: NetworkOwnership,
) -> Result<Vec<Resource>, Fault> {
    let direction = |from: &ArmId, to: &ArmId, settings: &PeeringProperties| {
        let name = format!("{}-To-{}", from.name(), to.name());
        let id = from.child("virtualNetworkPeerings", &name);
        let mut properties = json!(settings);
        properties["remoteVirtualNetwork"] = json!({"id": to});
        let body = json!({"properties": properties});
        let resource = Resource::new(ResourceType::Peering, id.map_err(misnamed)?, body);
        Ok::<_, Fault>(as_peering(resource, network, ownership))
    };
    // Azure refuses to peer with a network while a subnet or a peering of it is being written.
    let mut needs = vec![network.vnet.clone()];
    for subnet in network.spec.subnets() {
        needs.push(network.subnet_id(&subnet.name)?);
    }
    let peers = peers(network)?;
    let listed = || network.spec.network_spec.vnet.peerings.iter().zip(&peers);
    let mut directions = Vec::new();
    for (peering, peer) in listed() {
        let forward = direction(&network.vnet, peer, &peering.forward_peering_properties)?;
        directions.push(forward.after(needs.clone()));
    }
    needs.extend(directions.iter().map(|forward| forward.id().clone()));
    for (peering, peer) in listed() {
        let reverse = direction(peer, &network.vnet, &peering.reverse_peering_properties)?;
        directions.push(reverse.after(needs.clone()));
    }
    Ok(directions)
}

/// A peering has no tags. One that joins two borrowed networks may be older than the cluster.
pub(super) fn as_peering(
    resource: Resource,
    network: &Network,
    ownership: NetworkOwnership,
) -> Resource {
    match ownership {
        NetworkOwnership::Own => resource.part_of(&network.vnet),
        NetworkOwnership::Borrowed | NetworkOwnership::Unknown => resource,
    }
}

fn peers(network: &Network) -> Result<Vec<ArmId>, Fault> {
    let peerings = network.spec.network_spec.vnet.peerings.iter();
    let peers = peerings.map(|peering| {
        let group = other_group(network, &peering.resource_group)?;
        in_group(&group, "virtualNetworks", &peering.remote_vnet_name)
    });
    peers.collect()
}

/// The host name of a private API server.
pub(super) fn private_host(network: &Network) -> String {
    format!("{RECORD}.{}", zone_name(network))
}

fn zone_name(network: &Network) -> String {
    let chosen = non_empty(&network.spec.network_spec.private_dns_zone_name);
    chosen.map_or_else(|| format!("{}.capz.io", network.cluster), str::to_owned)
}

/// The zone, its links to the network and to each peer, and the API server's record.
pub(super) fn private_dns(network: &Network) -> Result<Vec<Resource>, Fault> {
    let spec = &network.spec.network_spec;
    let is_wanted = spec.is_private() && spec.private_dns_zone != Some(PrivateDnsMode::None);
    let Some(balancer) = spec.api_server_lb.as_ref().filter(|_| is_wanted) else {
        return Ok(Vec::new());
    };
    let group = non_empty(&spec.private_dns_zone_resource_group);
    let group = other_group(network, group.unwrap_or(network.group.name()))?;
    let zone = in_group(&group, "privateDnsZones", &zone_name(network))?;
    let tagged = |type_, id, properties| {
        let tags = network.tags(None, None, &Tags::new());
        let body = json!({"location": "global", "tags": tags, "properties": properties});
        Resource::new(type_, id, body)
    };

    let mut resources = vec![tagged(ResourceType::DnsZone, zone.clone(), None).after([group])];
    for vnet in [network.vnet.clone()].into_iter().chain(peers(network)?) {
        let id = zone.child("virtualNetworkLinks", &format!("{}-link", vnet.name()));
        let properties = json!({"registrationEnabled": false, "virtualNetwork": {"id": vnet}});
        let id = id.map_err(misnamed)?;
        let link = tagged(ResourceType::DnsLink, id, Some(properties));
        resources.push(link.after([zone.clone(), vnet]));
    }
    let address = balancer.private_ip();
    let (type_, segment, list, field) = match address.contains(':') {
        true => (DnsRecordV6, "AAAA", "aaaaRecords", "ipv6Address"),
        false => (DnsRecordV4, "A", "aRecords", "ipv4Address"),
    };
    let id = zone.child(segment, RECORD).map_err(misnamed)?;
    let body = json!({"properties": {"ttl": 300, list: [{field: address}]}});
    resources.push(Resource::new(type_, id, body).after([zone]));
    Ok(resources)
}
