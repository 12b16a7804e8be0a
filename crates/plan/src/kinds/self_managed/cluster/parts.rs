//! The ASO objects of an AzureCluster: groups, network, NAT gateways, subnets, private endpoints,
//! private link services and bastion.

use capz_api::Fault;
use capz_api::infrastructure::{
    AzureBastion, NatGatewaySpec, PrivateLink, SubnetSpec, Tags, non_empty,
};
use capz_api::names::condition;
use capz_arm_types::ArmId;
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::addresses::PUBLIC_IPS;
use super::traffic::{ROUTE_TABLES, SECURITY_GROUPS};
use super::{Network, NetworkOwnership, OwnershipLookup, network_group};
use crate::children::{
    Child, ENDPOINT_API, Key, NETWORK_API, group_key, name_conflict, private_endpoint, reference,
    resource_group,
};
use crate::kinds::self_managed::network::{in_group, misnamed};
use crate::tags::{COMMON, tags};

const SUBNET: &str = "VirtualNetworksSubnet";
pub(super) const LINK_POLICIES: &str = "privateLinkServiceNetworkPolicies";

/// An ASO object, with its place among the cluster's other resources.
#[derive(Clone, Debug)]
pub struct Part {
    pub child: Child,
    pub id: ArmId,
    /// The resources without an ASO object that it refers to.
    uses: Vec<ArmId>,
}

impl Part {
    fn new(child: Child, id: ArmId) -> Self {
        let uses = Vec::new();
        Self { child, id, uses }
    }

    /// The resources without an ASO object that must be ready before it is written.
    pub(super) fn needs(&self, network: &Network, ownership_of: OwnershipLookup) -> &[ArmId] {
        let key = &self.child.key;
        let is_borrowed = key.kind == SUBNET
            && NetworkOwnership::of_subnet(network, key, ownership_of)
                == NetworkOwnership::Borrowed;
        if is_borrowed { &[] } else { &self.uses }
    }
}

/// The objects, each after those that it needs.
pub fn parts(network: &Network) -> Result<Vec<Part>, Fault> {
    let spec = &network.spec;
    let mut parts = groups(network)?;
    parts.push(virtual_network(network));
    for gateway in spec.subnets().filter_map(SubnetSpec::gateway) {
        let part = nat_gateway(network, gateway)?;
        if parts.iter().all(|earlier| earlier.id != part.id) {
            parts.push(part);
        }
    }
    for listed in &spec.network_spec.subnets {
        parts.push(subnet(network, listed, true)?);
    }
    if let Some(host) = &spec.bastion_spec.azure_bastion {
        parts.push(subnet(network, &host.subnet, false)?);
        parts.push(bastion(network, host)?);
    }
    for subnet in spec.subnets() {
        let subnet_id = network.subnet_id(&subnet.name)?;
        for endpoint in &subnet.private_endpoints {
            let tags = json!(network.tags(Some(&endpoint.name), None, &Tags::new()));
            let (group, location) = (&spec.resource_group, &spec.location);
            let child = private_endpoint(endpoint, group, location, &subnet_id, tags)
                .after(group_key(group))
                .after(subnet_key(network, subnet));
            let id = network.id("privateEndpoints", &endpoint.name)?;
            parts.push(Part::new(child, id));
        }
    }
    if let Some(balancer) = &spec.network_spec.api_server_lb {
        for link in &balancer.private_links {
            parts.push(private_link(network, &balancer.name, link)?);
        }
    }
    match name_conflict(parts.iter().map(|part| &part.child)) {
        Some((problem, remedy)) => Err(Fault::new("spec.networkSpec", problem, remedy)),
        None => Ok(parts),
    }
}

pub(super) fn network_key(network: &Network) -> Key {
    Key::new("VirtualNetwork", network.vnet.name())
}

pub(super) fn subnet_key(network: &Network, subnet: &SubnetSpec) -> Key {
    Key::new(SUBNET, &format!("{}-{}", network.vnet.name(), subnet.name))
}

pub(super) fn gateway_key(gateway: &NatGatewaySpec) -> Key {
    Key::new("NatGateway", &gateway.name)
}

fn groups(network: &Network) -> Result<Vec<Part>, Fault> {
    let mut ids = vec![network.group.clone(), network_group(network)?];
    ids.dedup();
    let group = |id: ArmId| {
        let tags = json!(network.tags(Some(id.name()), COMMON, &Tags::new()));
        Part::new(resource_group(id.name(), &network.spec.location, tags), id)
    };
    Ok(ids.into_iter().map(group).collect())
}

fn virtual_network(network: &Network) -> Part {
    let vnet = &network.spec.network_spec.vnet;
    let (key, group) = (network_key(network), group_key(&vnet.resource_group));
    // Upstream copies Azure's tags into the network's own, so the cluster's must win over those.
    let user_tags = [&vnet.tags, &network.spec.additional_tags];
    let spec = json!({
        "azureName": vnet.name,
        "owner": group.as_owner(),
        "location": network.spec.location,
        "extendedLocation": network.extended_location(),
        "tags": tags(&network.cluster_id, Some(&vnet.name), COMMON, &user_tags),
        "addressSpace": {"addressPrefixes": vnet.cidr_blocks},
    });
    let child = Child::new(NETWORK_API, key, condition::VNET_READY, spec);
    Part::new(child.after(group), network.vnet.clone())
}

fn nat_gateway(network: &Network, gateway: &NatGatewaySpec) -> Result<Part, Fault> {
    let (key, group) = (gateway_key(gateway), group_key(network.group.name()));
    let address = network.id(PUBLIC_IPS, &gateway.ip.name)?;
    let spec = json!({
        "azureName": gateway.name,
        "owner": group.as_owner(),
        "location": network.spec.location,
        "tags": network.tags(Some(&gateway.name), None, &Tags::new()),
        "sku": {"name": "Standard"},
        "zones": null_if_empty(&gateway.zones),
        "publicIpAddresses": [id_reference(&address)],
    });
    let condition = condition::NAT_GATEWAYS_READY;
    let child = Child::new(ENDPOINT_API, key, condition, spec);
    Ok(Part {
        child: child.after(group),
        id: network.id("natGateways", &gateway.name)?,
        uses: vec![address],
    })
}

/// `is_listed` is false for the bastion's subnet, whose security group and route table are the user's.
fn subnet(network: &Network, subnet: &SubnetSpec, is_listed: bool) -> Result<Part, Fault> {
    let named = |group: &ArmId, type_, name: &str| {
        let id = non_empty(name).map(|name| in_group(group, type_, name));
        id.transpose()
    };
    let group = network_group(network)?;
    let security_group = named(&group, SECURITY_GROUPS, &subnet.security_group.name)?;
    let route_table = named(&group, ROUTE_TABLES, &subnet.route_table.name)?;
    let gateway = named(&network.group, "natGateways", &subnet.nat_gateway.name)?;

    let (key, owner) = (subnet_key(network, subnet), network_key(network));
    let ranges = &subnet.cidr_blocks;
    let links = network.spec.network_spec.private_links().iter();
    let has_link = links
        .flat_map(|it| it.nat_addresses().1)
        .any(|it| it.subnet == subnet.name);
    let spec = json!({
        "azureName": subnet.name,
        "owner": owner.as_owner(),
        "addressPrefix": ranges.first().filter(|_| ranges.len() == 1),
        "addressPrefixes": null_if_empty(ranges),
        "networkSecurityGroup": security_group.as_ref().map(id_reference),
        "routeTable": route_table.as_ref().map(id_reference),
        "natGateway": gateway.as_ref().map(id_reference),
        // Azure gives a private link service no address from a subnet that has these policies.
        LINK_POLICIES: has_link.then_some("Disabled"),
        "serviceEndpoints": null_if_empty(&subnet.service_endpoints),
    });
    let mut child = Child::new(NETWORK_API, key, condition::SUBNETS_READY, spec).after(owner);
    // A subnet that holds no nodes gets no gateway, but may share theirs.
    let built = network.spec.subnets().filter_map(SubnetSpec::gateway);
    let shared = built.filter(|built| built.name.eq_ignore_ascii_case(&subnet.nat_gateway.name));
    child.needs.extend(shared.take(1).map(gateway_key));

    let uses = [security_group, route_table].into_iter().flatten();
    Ok(Part {
        child,
        id: network.subnet_id(&subnet.name)?,
        uses: uses.filter(|_| is_listed).collect(),
    })
}

fn bastion(network: &Network, host: &AzureBastion) -> Result<Part, Fault> {
    let group = group_key(network.group.name());
    let address = network.id(PUBLIC_IPS, &host.public_ip.name)?;
    let spec = json!({
        "azureName": host.name,
        "owner": group.as_owner(),
        "location": network.spec.location,
        // Without the user's tags: Azure takes ten minutes over any update of a bastion.
        "tags": tags(&network.cluster_id, Some(&host.name), Some("Bastion"), &[]),
        "sku": {"name": host.sku},
        "enableTunneling": host.enable_tunneling,
        "dnsName": format!("{}-bastion", host.name.to_lowercase()),
        "ipConfigurations": [{
            "name": format!("{}-bastionIP", host.name),
            "subnet": id_reference(&network.subnet_id(&host.subnet.name)?),
            "publicIPAddress": id_reference(&address),
            "privateIPAllocationMethod": "Dynamic",
        }],
    });
    let key = Key::new("BastionHost", &host.name);
    let child = Child::new(ENDPOINT_API, key, condition::BASTION_HOST_READY, spec);
    Ok(Part {
        child: child.after(group).after(subnet_key(network, &host.subnet)),
        id: network.id("bastionHosts", &host.name)?,
        uses: vec![address],
    })
}

fn private_link(network: &Network, balancer: &str, link: &PrivateLink) -> Result<Part, Fault> {
    let (group, balancer) = (
        group_key(network.group.name()),
        network.id("loadBalancers", balancer)?,
    );
    let (mut addresses, mut frontends) = (Vec::new(), Vec::new());
    for (index, nat) in link.nat_addresses().1.iter().enumerate() {
        addresses.push(json!({
            "name": format!("{}-natipconfig-{}", nat.subnet, index + 1),
            "primary": (index == 0).then_some(true),
            "subnet": id_reference(&network.subnet_id(&nat.subnet)?),
            "privateIPAllocationMethod": nat.allocation_method,
            "privateIPAddress": non_empty(&nat.private_ip_address),
        }));
    }
    for name in &link.frontend_names {
        let id = balancer.child("frontendIPConfigurations", name);
        frontends.push(id_reference(&id.map_err(misnamed)?));
    }
    let subscriptions = |ids: &[String]| (!ids.is_empty()).then(|| json!({"subscriptions": ids}));
    let spec = json!({
        "azureName": link.name,
        "owner": group.as_owner(),
        "location": network.spec.location,
        "tags": network.tags(Some(&link.name), None, &Tags::new()),
        "ipConfigurations": addresses,
        "loadBalancerFrontendIpConfigurations": frontends,
        "visibility": subscriptions(&link.allowed_subscriptions),
        "autoApproval": subscriptions(&link.auto_approved_subscriptions),
        "enableProxyProtocol": link.enable_proxy_protocol,
    });
    let key = Key::new("PrivateLinkService", &link.name);
    let mut child =
        Child::new(ENDPOINT_API, key, condition::PRIVATE_LINKS_READY, spec).after(group);
    let is_used = |subnet: &&SubnetSpec| {
        link.nat_addresses()
            .1
            .iter()
            .any(|it| it.subnet == subnet.name)
    };
    let subnets = network.spec.subnets().filter(is_used);
    child
        .needs
        .extend(subnets.map(|it| subnet_key(network, it)));
    Ok(Part {
        child,
        id: network.id("privateLinkServices", &link.name)?,
        uses: vec![balancer],
    })
}

fn id_reference(id: &ArmId) -> Value {
    json!({"reference": reference(id.as_str())})
}
