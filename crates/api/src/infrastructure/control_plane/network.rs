//! The network of an AKS cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const NETWORK_RANGE: &str = "10.0.0.0/8";
pub(crate) const SUBNET_RANGE: &str = "10.240.0.0/16";
// Overlay pods default to 10.244.0.0/16, which the network must then leave free.
pub(super) const OVERLAY_NETWORK_RANGE: &str = "10.224.0.0/12";
pub(super) const OVERLAY_SUBNET_RANGE: &str = "10.224.0.0/16";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VirtualNetwork {
    /// The network's name; by default the control plane's. Cannot change.
    pub name: String,
    /// The network's resource group; by default the cluster's. Cannot change.
    pub resource_group: String,
    /// The network's address range. Cannot change.
    #[schemars(extend("default" = NETWORK_RANGE))]
    pub cidr_block: String,
    /// The subnet for the nodes. It is created unless it exists.
    pub subnet: Subnet,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Subnet {
    /// The subnet's name; by default the control plane's. Cannot change.
    pub name: String,
    /// The subnet's address range, inside the network's. Cannot change.
    #[schemars(extend("default" = SUBNET_RANGE))]
    pub cidr_block: String,
    /// Azure services that the subnet reaches over Azure's own network.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["service"]))]
    pub service_endpoints: Vec<ServiceEndpoint>,
    /// Private endpoints in the subnet. One that leaves the list is deleted.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub private_endpoints: Vec<PrivateEndpoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ServiceEndpoint {
    /// The service, such as Microsoft.Storage.
    pub service: String,
    /// The service's regions.
    pub locations: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrivateEndpoint {
    /// The endpoint's name.
    pub name: String,
    /// The endpoint's region; by default the cluster's.
    #[serde(default)]
    pub location: String,
    /// The services that the endpoint connects to. At least one is needed.
    #[serde(default)]
    pub private_link_service_connections: Vec<PrivateLinkConnection>,
    /// Whether the owner of the service has to approve the connections.
    pub manual_approval: Option<bool>,
    /// A name for the endpoint's network interface.
    #[serde(default)]
    pub custom_network_interface_name: String,
    /// Fixed addresses inside the subnet.
    #[serde(default, rename = "privateIPAddresses")]
    pub private_ip_addresses: Vec<String>,
    /// ARM IDs of the application security groups that the endpoint joins.
    #[serde(default)]
    pub application_security_groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PrivateLinkConnection {
    /// The connection's name; by default made from the endpoint's.
    pub name: String,
    /// The ARM ID of the resource to connect to.
    #[serde(rename = "privateLinkServiceID")]
    pub private_link_service_id: String,
    /// The parts of that resource to connect to, such as blob.
    #[serde(rename = "groupIDs")]
    pub group_ids: Vec<String>,
    /// A note for whoever approves the connection.
    #[schemars(length(max = 140))]
    pub request_message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetworkPlugin {
    #[default]
    Azure,
    Kubenet,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetworkPluginMode {
    Overlay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetworkPolicy {
    Azure,
    Calico,
    Cilium,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetworkDataplane {
    Azure,
    Cilium,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OutboundType {
    LoadBalancer,
    #[serde(rename = "managedNATGateway")]
    ManagedNatGateway,
    #[serde(rename = "userAssignedNATGateway")]
    UserAssignedNatGateway,
    UserDefinedRouting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum LoadBalancerSku {
    Basic,
    #[default]
    Standard,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LoadBalancerProfile {
    /// How many outbound addresses AKS creates, 1 to 100. Excludes outboundIPs and outboundIPPrefixes.
    #[serde(rename = "managedOutboundIPs")]
    pub managed_outbound_ips: Option<i64>,
    /// ARM IDs of your own public IP prefixes for outbound traffic.
    #[serde(rename = "outboundIPPrefixes")]
    pub outbound_ip_prefixes: Vec<String>,
    /// ARM IDs of your own public IP addresses for outbound traffic.
    #[serde(rename = "outboundIPs")]
    pub outbound_ips: Vec<String>,
    /// SNAT ports for each node, 0 to 64000. With 0, Azure chooses.
    pub allocated_outbound_ports: Option<i64>,
    /// How long an idle outbound flow lasts, 4 to 120.
    pub idle_timeout_in_minutes: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApiServerAccessProfile {
    /// The address ranges that may reach a public API server. Empty admits all.
    #[serde(rename = "authorizedIPRanges")]
    pub authorized_ip_ranges: Vec<String>,
    /// Gives the API server a private address only. Cannot change.
    pub enable_private_cluster: Option<bool>,
    /// Also publishes the private address under a public name. Cannot change.
    #[serde(rename = "enablePrivateClusterPublicFQDN")]
    pub enable_private_cluster_public_fqdn: Option<bool>,
    /// System, None, or the ARM ID of your own private DNS zone. Cannot change.
    #[serde(rename = "privateDNSZone")]
    pub private_dns_zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HttpProxyConfig {
    /// The proxy's URL for HTTP.
    pub http_proxy: Option<String>,
    /// The proxy's URL for HTTPS.
    pub https_proxy: Option<String>,
    /// Hosts and ranges that are reached directly.
    pub no_proxy: Vec<String>,
    /// The proxy's certificate authority, as PEM in base64.
    pub trusted_ca: Option<String>,
}
