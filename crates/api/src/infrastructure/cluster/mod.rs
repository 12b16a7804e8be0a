//! The spec and status of AzureCluster: the shared infrastructure of a self-managed cluster.

mod cloud_provider;
mod conversion;
mod defaults;
mod edit;
mod load_balancer;
mod network;
mod private_link;
mod subnet;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cloud_provider::*;
pub(crate) use self::conversion::{LIST_VERSION, RETIRED_VERSION, convert_cluster};
pub(crate) use self::defaults::BASTION_RANGE;
pub use self::load_balancer::*;
pub use self::network::*;
pub use self::private_link::*;
pub use self::subnet::*;
use super::common::is_default;
use super::{
    Condition, Endpoint, IdentityReference, Object, Provisioning, Tags, UpstreamOperation,
};

pub type AzureCluster = Object<AzureClusterSpec, AzureClusterStatus>;

/// The resource group, network and load balancers of a cluster that runs on your own machines.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AzureClusterSpec {
    /// The Azure region. Required; cannot change.
    pub location: String,
    /// The AzureClusterIdentity to sign in with. Required.
    pub identity_ref: Option<IdentityReference>,
    /// The subscription; by default the manager's. Cannot change.
    #[serde(rename = "subscriptionID")]
    pub subscription_id: String,
    /// AzurePublicCloud (the default), AzureUSGovernmentCloud, AzureUSSecCloud or AzureChinaCloud. Cannot change.
    pub azure_environment: String,
    /// The resource group, by default named as this object. It is created unless it exists. Cannot
    /// change.
    pub resource_group: String,
    /// An edge zone of the region to build in. Needs the feature gate EdgeZone.
    pub extended_location: Option<ExtendedLocation>,
    /// Tags for the cluster's resources, machines included.
    pub additional_tags: Tags,
    /// The network, its subnets and the load balancers.
    pub network_spec: NetworkSpec,
    /// Access to the machines without public addresses.
    pub bastion_spec: BastionSpec,
    /// Settings for single zones, by name. A zone listed here takes control plane machines only if
    /// it says so.
    pub failure_domains: BTreeMap<String, FailureDomain>,
    /// Settings for the azure.json file of the cloud provider. Cannot change.
    pub cloud_provider_config_overrides: Option<CloudProviderOverrides>,
    /// With false, the control plane runs elsewhere: it gets no subnet and no load balancer, and
    /// whoever runs it sets controlPlaneEndpoint.
    #[schemars(extend("default" = true))]
    pub control_plane_enabled: Option<bool>,
    /// Where the API server answers; by default at its load balancer. Cannot change once set.
    pub control_plane_endpoint: Endpoint,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ExtendedLocation {
    /// The edge zone's name.
    pub name: String,
    /// EdgeZone.
    #[serde(rename = "type")]
    pub type_: ExtendedLocationType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ExtendedLocationType {
    #[default]
    EdgeZone,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FailureDomain {
    /// Whether control plane machines may be placed in the zone.
    pub control_plane: Option<bool>,
    /// Notes on the zone, which Cluster API passes on.
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BastionSpec {
    /// An Azure Bastion host; an empty object gives one with defaults. It can be added later, but
    /// not changed or removed.
    pub azure_bastion: Option<AzureBastion>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AzureBastion {
    /// The host's name; by default `<cluster>-azure-bastion`.
    pub name: String,
    /// The host's subnet, which Azure wants named AzureBastionSubnet. Its security group and route
    /// table, if named, must exist.
    pub subnet: SubnetSpec,
    /// The host's address; by default `<cluster>-azure-bastion-pip`.
    #[serde(rename = "publicIP")]
    pub public_ip: PublicIpSpec,
    /// The pricing tier.
    pub sku: BastionSku,
    /// Lets native SSH and RDP clients connect. Needs the Standard tier.
    pub enable_tunneling: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum BastionSku {
    #[default]
    Basic,
    Standard,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AzureClusterStatus {
    /// Whether the infrastructure was completed.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Progress of the first provisioning.
    pub initialization: Provisioning,
    /// The zones in which machines can be placed.
    pub failure_domains: BTreeMap<String, FailureDomain>,
    /// The state of the infrastructure and of each of its parts.
    pub conditions: Vec<Condition>,
    /// Left by upstream CAPZ. Operations are now recorded in annotations.
    pub long_running_operation_states: Vec<UpstreamOperation>,
}

impl AzureClusterSpec {
    /// Whether the control plane's machines, and its load balancer, are this cluster's.
    pub fn has_control_plane(&self) -> bool {
        self.control_plane_enabled != Some(false)
    }

    /// The listed subnets, and the bastion's.
    pub fn subnets(&self) -> impl Iterator<Item = &SubnetSpec> {
        let bastion = self.bastion_spec.azure_bastion.iter();
        (self.network_spec.subnets.iter()).chain(bastion.map(|host| &host.subnet))
    }
}

impl AzureClusterStatus {
    /// Whether the infrastructure has been complete at least once.
    pub fn is_provisioned(&self) -> bool {
        self.ready || self.initialization.provisioned == Some(true)
    }
}
