//! The load balancers of an AzureCluster, and public addresses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PrivateLink;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LoadBalancerSpec {
    /// The load balancer's name, in the cluster's resource group. Cannot change once set.
    pub name: String,
    /// Public (the default) or, for the API server, Internal. Cannot change.
    #[serde(rename = "type")]
    pub type_: String,
    /// Standard, the only one supported.
    pub sku: String,
    /// The addresses. The API server has one. Those for outbound traffic are generated from
    /// frontendIPsCount, and replace any that are written here.
    #[serde(rename = "frontendIPs")]
    pub frontend_ips: Vec<FrontendIp>,
    /// How many addresses outbound traffic uses, 0 to 16; by default 1.
    #[serde(rename = "frontendIPsCount")]
    pub frontend_ips_count: Option<i32>,
    /// The pool that machines join.
    pub backend_pool: BackendPool,
    /// How long an idle connection lasts, 4 (the default) to 30. Cannot change.
    pub idle_timeout_in_minutes: Option<i32>,
    /// The zones of its addresses. By default a public address is in all zones of the region. Cannot
    /// change.
    #[schemars(length(max = 3), inner(regex(pattern = "^[1-3]$")))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub availability_zones: Vec<String>,
    /// For an internal API server: up to 8 private link services in front of it.
    pub private_links: Vec<PrivateLink>,
    /// The load balancer's ARM ID, for information only. It is found by its name.
    pub id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct FrontendIp {
    /// The frontend's name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// For an Internal load balancer: its address in the control plane's subnet. Cannot change.
    #[serde(default, rename = "privateIP")]
    pub private_ip: String,
    /// For a Public load balancer: its address.
    #[serde(rename = "publicIP")]
    pub public_ip: Option<PublicIpSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PublicIpSpec {
    /// The address's name, in the cluster's resource group. One that exists is used as it is.
    pub name: String,
    /// The host name of the address. Its first label is registered in Azure's zone for the region.
    pub dns_name: String,
    /// Azure's IP tags, such as a routing preference.
    pub ip_tags: Vec<IpTag>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct IpTag {
    /// The kind of tag, such as RoutingPreference.
    #[serde(rename = "type")]
    pub type_: String,
    /// Its value, such as Internet.
    pub tag: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct BackendPool {
    /// The pool's name; by default made from the load balancer's.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct LoadBalancerPort {
    /// The name of the load balancing rule.
    pub name: String,
    /// The TCP port, on the load balancer and on the machines.
    pub port: i32,
}

impl LoadBalancerSpec {
    pub(crate) const PUBLIC: &str = "Public";
    pub const INTERNAL: &str = "Internal";
    pub const STANDARD: &str = "Standard";
    /// The private address of an API server's load balancer, unless a frontend has another.
    pub(super) const DEFAULT_PRIVATE_IP: &str = "10.0.0.100";
    pub(crate) const MAX_FRONTENDS: i32 = 16;

    pub fn is_internal(&self) -> bool {
        self.type_ == Self::INTERNAL
    }

    /// The frontends of this load balancer. A public load balancer's spec may also list a private
    /// frontend, which belongs to the additional internal load balancer.
    pub fn frontends(&self) -> impl Iterator<Item = &FrontendIp> {
        let frontends = self.frontend_ips.iter();
        frontends.filter(|frontend| self.is_internal() || frontend.public_ip.is_some())
    }

    pub fn public_ips(&self) -> impl Iterator<Item = &PublicIpSpec> {
        let frontends = self.frontend_ips.iter();
        frontends.filter_map(|frontend| frontend.public_ip.as_ref())
    }

    /// The address of its first private frontend, or the default one.
    pub fn private_ip(&self) -> &str {
        let mut addresses = self.frontend_ips.iter().map(|f| f.private_ip.as_str());
        let given = addresses.find(|address| !address.is_empty());
        given.unwrap_or(Self::DEFAULT_PRIVATE_IP)
    }
}
