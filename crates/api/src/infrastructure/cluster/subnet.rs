//! A subnet of an AzureCluster, with its security group, route table and NAT gateway.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PublicIpSpec;
use super::network::any_ipv6;
use crate::infrastructure::{PrivateEndpoint, ServiceEndpoint, Tags};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("required" = ["name", "role"]))]
pub struct SubnetSpec {
    /// The subnet's name. It is created unless it exists.
    pub name: String,
    /// What the subnet is for. One of role cluster holds both the control plane and nodes.
    pub role: Option<SubnetRole>,
    /// The address ranges, inside the network's; by default 10.0.0.0/16 for the control plane and
    /// 10.n.0.0/16 for the n-th node subnet. Cannot change in a network that the cluster owns.
    pub cidr_blocks: Vec<String>,
    /// The network security group.
    pub security_group: SecurityGroupSpec,
    /// The route table, which the cloud provider fills.
    pub route_table: RouteTableSpec,
    /// The NAT gateway for the nodes' outbound traffic. Node subnets get one by default, unless they
    /// have IPv6 or an id.
    pub nat_gateway: NatGatewaySpec,
    /// Azure services that the subnet reaches over Azure's own network.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["service"]))]
    pub service_endpoints: Vec<ServiceEndpoint>,
    /// Private endpoints in the subnet. One that leaves the list is deleted.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub private_endpoints: Vec<PrivateEndpoint>,
    /// The subnet's ARM ID. Written by the controller.
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SubnetRole {
    Node,
    ControlPlane,
    Bastion,
    Cluster,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SecurityGroupSpec {
    /// The group's name, in the network's resource group. Subnets may share one. Cannot change.
    pub name: String,
    /// The rules. Those that others add in Azure stay. The control plane's group also lets SSH and
    /// the API server's port in, unless a rule here has exactly that destination port.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub security_rules: Vec<SecurityRule>,
    /// Further tags for the group.
    pub tags: Tags,
    /// The group's ARM ID, for information only. The group is found by its name.
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecurityRule {
    /// The rule's name.
    pub name: String,
    /// What the rule is for, in at most 140 characters.
    #[serde(default)]
    pub description: String,
    /// The protocol, or * for all.
    pub protocol: SecurityProtocol,
    /// The direction of the traffic; by default Inbound.
    pub direction: Option<SecurityDirection>,
    /// What happens to the traffic.
    #[serde(default)]
    pub action: SecurityAction,
    /// From 100 to 4096, once for each direction. The lowest number that matches decides.
    pub priority: Option<i32>,
    /// Where traffic comes from: a range, an address, a service tag or *. Excludes sources.
    pub source: Option<String>,
    /// Several ranges or addresses that traffic comes from.
    #[serde(default)]
    pub sources: Vec<String>,
    /// A port, a range such as 1000-2000, or *.
    pub source_ports: Option<String>,
    /// Where traffic goes: a range, an address, a service tag or *.
    pub destination: Option<String>,
    /// A port, a range such as 1000-2000, or *.
    pub destination_ports: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SecurityProtocol {
    #[default]
    Tcp,
    Udp,
    Icmp,
    #[serde(rename = "*")]
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SecurityDirection {
    Inbound,
    Outbound,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SecurityAction {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct RouteTableSpec {
    /// The table's name, in the network's resource group. Cannot change once set.
    pub name: String,
    /// The table's ARM ID, for information only. The table is found by its name.
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct NatGatewaySpec {
    /// The gateway's name, in the cluster's resource group. Cannot change once set.
    pub name: String,
    /// The gateway's address; by default `pip-<gateway>`.
    pub ip: PublicIpSpec,
    /// The zone of the gateway; by default Azure chooses.
    pub zones: Vec<String>,
    /// The gateway's ARM ID. Written by the controller.
    pub id: String,
}

impl SubnetSpec {
    pub fn has_ipv6(&self) -> bool {
        any_ipv6(&self.cidr_blocks)
    }

    /// Whether worker machines may be placed in it.
    pub fn holds_nodes(&self) -> bool {
        matches!(self.role, Some(SubnetRole::Node | SubnetRole::Cluster))
    }

    /// The NAT gateway that is built for it, if any.
    pub fn gateway(&self) -> Option<&NatGatewaySpec> {
        Some(&self.nat_gateway).filter(|gateway| self.holds_nodes() && !gateway.name.is_empty())
    }
}
