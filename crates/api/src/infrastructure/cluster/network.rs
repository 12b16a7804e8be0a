//! The network spec of an AzureCluster: virtual network, peerings and private DNS.

use ipnet::Ipv6Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LoadBalancerPort, LoadBalancerSpec, PrivateLink, SubnetRole, SubnetSpec};
use crate::infrastructure::Tags;
use crate::names::tag;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NetworkSpec {
    /// The virtual network. One that exists without this cluster's ownership tag is borrowed.
    pub vnet: VnetSpec,
    /// The subnets. One for the control plane and one for nodes are added if none serves that role.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub subnets: Vec<SubnetSpec>,
    /// The load balancer in front of the API servers.
    #[serde(rename = "apiServerLB")]
    pub api_server_lb: Option<LoadBalancerSpec>,
    /// Additional ports that the API servers' load balancer forwards. Each needs a security rule too.
    #[serde(rename = "additionalAPIServerLBPorts")]
    pub additional_api_server_lb_ports: Vec<LoadBalancerPort>,
    /// The outbound load balancer for nodes that have no NAT gateway. A public cluster with IPv6 nodes
    /// always has one.
    #[serde(rename = "nodeOutboundLB")]
    pub node_outbound_lb: Option<LoadBalancerSpec>,
    /// The outbound load balancer for the control plane of a private cluster. Cannot change.
    #[serde(rename = "controlPlaneOutboundLB")]
    pub control_plane_outbound_lb: Option<LoadBalancerSpec>,
    /// With None, a private cluster gets no DNS zone, and you must ensure that its API server's name
    /// resolves. Cannot change.
    #[serde(rename = "privateDNSZone")]
    pub private_dns_zone: Option<PrivateDnsMode>,
    /// The DNS zone of a private cluster; by default `<Cluster>.capz.io`. Cannot change.
    #[serde(rename = "privateDNSZoneName")]
    pub private_dns_zone_name: String,
    /// That zone's resource group; by default the cluster's. Cannot change.
    #[serde(rename = "privateDNSZoneResourceGroup")]
    pub private_dns_zone_resource_group: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum PrivateDnsMode {
    System,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VnetSpec {
    /// The network's name; by default `<cluster>-vnet`. Cannot change.
    pub name: String,
    /// The network's resource group; by default the cluster's. Cannot change.
    pub resource_group: String,
    /// The address ranges; by default 10.0.0.0/8. For a borrowed network, the controller writes its
    /// real ones here.
    pub cidr_blocks: Vec<String>,
    /// Networks of the same subscription to peer with, in both directions.
    pub peerings: Vec<Peering>,
    /// The network's ARM ID. Written by the controller.
    pub id: String,
    /// Further tags for the network. The controller adds the ownership tag here if the network is the
    /// cluster's own.
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peering {
    /// The other network's name.
    pub remote_vnet_name: String,
    /// The other network's resource group; by default the cluster's.
    #[serde(default)]
    pub resource_group: String,
    /// Settings of the peering in the cluster's network.
    #[serde(default)]
    pub forward_peering_properties: PeeringProperties,
    /// Settings of the peering in the other network.
    #[serde(default)]
    pub reverse_peering_properties: PeeringProperties,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PeeringProperties {
    /// Whether machines of the two networks reach each other.
    pub allow_virtual_network_access: Option<bool>,
    /// Whether traffic is let in that the peer only forwards.
    pub allow_forwarded_traffic: Option<bool>,
    /// Whether the peer may use this side's gateways.
    pub allow_gateway_transit: Option<bool>,
    /// Whether this side uses the peer's gateways.
    pub use_remote_gateways: Option<bool>,
}

impl NetworkSpec {
    /// The first subnet for control plane machines.
    pub fn control_plane_subnet(&self) -> Option<&SubnetSpec> {
        self.subnets_for(SubnetRole::ControlPlane).next()
    }

    /// The subnets with this `role`, or with the role `cluster`, which serves every role.
    pub fn subnets_for(&self, role: SubnetRole) -> impl Iterator<Item = &SubnetSpec> {
        let serves = move |subnet: &&SubnetSpec| {
            subnet.role == Some(role) || subnet.role == Some(SubnetRole::Cluster)
        };
        self.subnets.iter().filter(serves)
    }

    pub(crate) fn has_ipv6_nodes(&self) -> bool {
        let mut subnets = self.subnets.iter();
        subnets.any(|subnet| subnet.holds_nodes() && subnet.has_ipv6())
    }

    pub fn private_links(&self) -> &[PrivateLink] {
        self.api_server_lb
            .as_ref()
            .map_or(&[], |it| &it.private_links)
    }

    /// Whether the API server has a private address only.
    pub fn is_private(&self) -> bool {
        self.api_server_lb
            .as_ref()
            .is_some_and(LoadBalancerSpec::is_internal)
    }
}

impl VnetSpec {
    /// Whether `tags` has the ownership tag of the Cluster named `cluster`. The controller writes it.
    pub fn is_owned_by(&self, cluster: &str) -> bool {
        let ownership = self.tags.get(&tag::ownership(cluster));
        ownership.is_some_and(|value| value == tag::OWNED)
    }

    pub fn has_ipv6(&self) -> bool {
        any_ipv6(&self.cidr_blocks)
    }
}

pub(super) fn any_ipv6(ranges: &[String]) -> bool {
    ranges.iter().any(|range| range.parse::<Ipv6Net>().is_ok())
}
