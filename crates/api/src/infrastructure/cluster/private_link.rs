//! Private link services, through which other networks reach an internal API server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PrivateLink {
    /// The service's name, in the cluster's resource group.
    pub name: String,
    /// The addresses that its connections come from, 1 to 8. Cannot change.
    #[serde(rename = "natIPConfigurations")]
    pub nat_ip_configurations: Vec<NatIpConfiguration>,
    /// The same list, as Giant Swarm's provider spells it. Give one of the two.
    #[serde(rename = "natIpConfigurations")]
    pub nat_ip_configurations_respelt: Vec<NatIpConfiguration>,
    /// The load balancer's frontends that it leads to.
    #[serde(rename = "lbFrontendIPConfigNames")]
    pub frontend_names: Vec<String>,
    /// The subscriptions that may ask for a connection. Without any, only those with a role on the
    /// service may.
    pub allowed_subscriptions: Vec<String>,
    /// Those of them whose connections need no approval.
    pub auto_approved_subscriptions: Vec<String>,
    /// Whether each connection starts with a header of the PROXY protocol.
    pub enable_proxy_protocol: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NatIpConfiguration {
    /// Dynamic, or Static for a given address.
    pub allocation_method: AllocationMethod,
    /// The name of one of the cluster's subnets.
    pub subnet: String,
    /// For Static: an address in that subnet.
    #[serde(default, rename = "privateIPAddress")]
    pub private_ip_address: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum AllocationMethod {
    Static,
    Dynamic,
}

impl PrivateLink {
    /// The NAT addresses, with the name of the field that has them.
    pub fn nat_addresses(&self) -> (&'static str, &[NatIpConfiguration]) {
        match self.nat_ip_configurations_respelt.is_empty() {
            true => ("natIPConfigurations", &self.nat_ip_configurations),
            false => ("natIpConfigurations", &self.nat_ip_configurations_respelt),
        }
    }
}
