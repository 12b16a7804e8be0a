//! The spec and status of AzureManagedControlPlane: an AKS cluster.

mod autoscaler;
mod extension;
mod network;
mod ranges;
mod security;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::autoscaler::*;
pub use self::extension::*;
pub use self::network::*;
pub use self::ranges::*;
pub use self::security::*;
use super::common::{fill, is_default};
use super::{
    Condition, ControlPlaneInitialization, Endpoint, IdentityReference, Object, RunningVersion,
    Tags, UpstreamOperation, non_empty,
};
use crate::names::region_name;

pub type AzureManagedControlPlane = Object<ControlPlaneSpec, ControlPlaneStatus>;

/// An AKS cluster with its resource group and network.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneSpec {
    /// The Kubernetes version, such as v1.34.3. It cannot be lowered.
    #[schemars(length(min = 2))]
    pub version: String,
    /// The Azure region. Cannot change.
    pub location: String,
    /// The AzureClusterIdentity to sign in with.
    pub identity_ref: IdentityReference,
    /// The subscription; by default the manager's. Cannot change.
    #[serde(default, rename = "subscriptionID")]
    pub subscription_id: String,
    /// AzurePublicCloud (the default), AzureUSGovernmentCloud, AzureUSSecCloud or AzureChinaCloud. Cannot change.
    #[serde(default)]
    pub azure_environment: String,
    /// The cluster's resource group; by default the Cluster's name. Cannot change.
    #[serde(default)]
    pub resource_group_name: String,
    /// The group that AKS creates for the nodes; by default `MC_<group>_<name>_<location>`. Cannot
    /// change.
    #[serde(default)]
    pub node_resource_group_name: String,
    /// Tags for the resource groups, the network, the cluster and private endpoints.
    #[serde(default)]
    pub additional_tags: Tags,
    /// The pricing tier; by default Free.
    pub sku: Option<Sku>,
    /// The start of the API server's host name; by default the object's name. Cannot change.
    pub dns_prefix: Option<String>,
    /// An authorized-keys line in base64 for the nodes' user azureuser. An empty string asks for a
    /// generated key whose private half is discarded; absent sends no key. Cannot change.
    pub ssh_public_key: Option<String>,
    /// The identity that the control plane acts as; by default one that Azure assigns.
    pub identity: Option<ClusterIdentity>,
    /// The ARM ID of the managed identity for the kubelets.
    #[serde(default)]
    pub kubelet_user_assigned_identity: String,
    /// The network that the nodes join. It is created unless it exists.
    pub virtual_network: Option<VirtualNetwork>,
    /// The plugin for pod networking. Cannot change.
    #[serde(default)]
    pub network_plugin: NetworkPlugin,
    /// With overlay, pods take addresses from the Cluster's pod range, not from the subnet.
    pub network_plugin_mode: Option<NetworkPluginMode>,
    /// What enforces NetworkPolicies. Cannot change.
    pub network_policy: Option<NetworkPolicy>,
    /// What forwards packets. Cilium needs overlay mode and the cilium policy. Cannot change.
    pub network_dataplane: Option<NetworkDataplane>,
    /// How traffic leaves the cluster. Cannot change.
    pub outbound_type: Option<OutboundType>,
    /// The address of the cluster's DNS service, inside the Cluster's service range; by default the
    /// one that ends in .10. Cannot change.
    #[serde(rename = "dnsServiceIP")]
    pub dns_service_ip: Option<String>,
    /// The kind of load balancer. Cannot change.
    #[serde(default, rename = "loadBalancerSKU")]
    pub load_balancer_sku: LoadBalancerSku,
    /// Outbound addresses and ports of the load balancer.
    pub load_balancer_profile: Option<LoadBalancerProfile>,
    /// Who can reach the API server.
    pub api_server_access_profile: Option<ApiServerAccessProfile>,
    /// The proxy through which nodes reach the internet. Cannot change.
    pub http_proxy_config: Option<HttpProxyConfig>,
    /// Sign-in with Microsoft Entra. It cannot be removed once set.
    pub aad_profile: Option<AadProfile>,
    /// Switches certificate credentials off, leaving only Entra. Needs aadProfile; cannot change once
    /// set.
    pub disable_local_accounts: Option<bool>,
    /// The issuer of service account tokens that Entra can trust.
    pub oidc_issuer_profile: Option<OidcIssuerProfile>,
    /// Security features. Each can be disabled, but not removed.
    pub security_profile: Option<SecurityProfile>,
    /// AKS add-ons. Each can be disabled, but not removed.
    #[serde(default)]
    pub addon_profiles: Vec<AddonProfile>,
    /// Settings of the autoscaler that AKS runs for pools with a scaling range.
    pub autoscaler_profile: Option<AutoscalerProfile>,
    /// Upgrades that AKS makes by itself.
    pub auto_upgrade_profile: Option<AutoUpgradeProfile>,
    /// Makes the cluster a member of an existing fleet.
    pub fleets_member: Option<FleetsMember>,
    /// Cluster extensions. One that leaves the list is uninstalled.
    #[serde(default)]
    pub extensions: Vec<Extension>,
    /// Uses the preview API of AKS for the cluster and its pools, so that patches can set its fields.
    #[serde(default)]
    pub enable_preview_features: bool,
    /// JSON merge patches, as JSON or YAML text, applied in order to the generated ManagedCluster.
    #[serde(default)]
    pub aso_managed_cluster_patches: Vec<String>,
    /// Where the API server answers. Written by the controller.
    #[serde(default)]
    pub control_plane_endpoint: Endpoint,
    /// Empty. ClusterClass needs the field to exist, although AKS has no control plane Machines.
    pub machine_template: Option<NoMachines>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NoMachines {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Sku {
    /// Standard has an uptime agreement and costs money. Paid is its old name.
    pub tier: SkuTier,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SkuTier {
    #[default]
    Free,
    Paid,
    Standard,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct AddonProfile {
    /// The add-on's name in AKS, such as azurepolicy.
    pub name: String,
    /// Whether the add-on runs.
    pub enabled: bool,
    /// The add-on's settings.
    #[serde(default)]
    pub config: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AutoUpgradeProfile {
    /// Which releases AKS moves to. Once set it cannot be removed; use none.
    pub upgrade_channel: Option<UpgradeChannel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradeChannel {
    NodeImage,
    None,
    Patch,
    Rapid,
    Stable,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetsMember {
    /// The member's name in the fleet; by default the Cluster's name. Cannot change once set.
    #[serde(default)]
    pub name: String,
    /// The group that the fleet updates this member with.
    #[serde(default)]
    #[schemars(extend("default" = "default"))]
    pub group: String,
    /// The fleet's name.
    pub manager_name: String,
    /// The fleet's resource group.
    pub manager_resource_group: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ControlPlaneStatus {
    /// Whether the cluster was completed.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Whether the API server was usable once.
    #[serde(skip_serializing_if = "is_default")]
    pub initialized: bool,
    /// Progress of the first provisioning.
    pub initialization: ControlPlaneInitialization,
    /// True, since Azure runs the control plane and it has no Machines.
    pub external_managed_control_plane: Option<bool>,
    /// The Kubernetes version that AKS runs.
    pub version: String,
    /// The Kubernetes versions that AKS runs, oldest first.
    pub versions: Vec<RunningVersion>,
    /// The running version, while an upgrade channel lets AKS change it.
    #[schemars(length(min = 2))]
    pub auto_upgrade_version: String,
    /// The issuer of service account tokens, if it is enabled.
    pub oidc_issuer_profile: Option<OidcIssuerStatus>,
    /// The state of the cluster and of each of its parts.
    pub conditions: Vec<Condition>,
    /// Left by upstream CAPZ. Operations are now recorded on the ASO objects.
    pub long_running_operation_states: Vec<UpstreamOperation>,
}

/// Values with their defaults. Admission stores them, but the planner applies them again, since
/// objects may be older than a default.
impl AzureManagedControlPlane {
    pub fn resource_group(&self) -> &str {
        non_empty(&self.spec.resource_group_name)
            .or(self.cluster_name())
            .unwrap_or_default()
    }

    pub fn node_resource_group(&self) -> String {
        let (group, name) = (self.resource_group(), self.name());
        let location = region_name(&self.spec.location);
        non_empty(&self.spec.node_resource_group_name)
            .map_or_else(|| format!("MC_{group}_{name}_{location}"), str::to_owned)
    }

    pub fn dns_prefix(&self) -> &str {
        let prefix = self.spec.dns_prefix.as_deref();
        prefix.and_then(non_empty).unwrap_or(self.name())
    }

    /// The namespace and name of the AzureClusterIdentity.
    pub fn identity_key(&self) -> (&str, &str) {
        let reference = &self.spec.identity_ref;
        let namespace = non_empty(&reference.namespace).unwrap_or(self.namespace());
        (namespace, &reference.name)
    }

    /// The network, with every name and range filled in.
    pub fn virtual_network(&self) -> VirtualNetwork {
        let (network_range, subnet_range) = match self.spec.network_plugin_mode {
            Some(NetworkPluginMode::Overlay) => (OVERLAY_NETWORK_RANGE, OVERLAY_SUBNET_RANGE),
            None => (NETWORK_RANGE, SUBNET_RANGE),
        };
        let mut network = self.spec.virtual_network.clone().unwrap_or_default();
        fill(&mut network.name, self.name());
        fill(&mut network.resource_group, self.resource_group());
        fill(&mut network.cidr_block, network_range);
        fill(&mut network.subnet.name, self.name());
        fill(&mut network.subnet.cidr_block, subnet_range);
        network
    }
}

impl ControlPlaneSpec {
    pub fn tier(&self) -> SkuTier {
        match self.sku.as_ref().map(|sku| sku.tier).unwrap_or_default() {
            SkuTier::Paid => SkuTier::Standard,
            tier => tier,
        }
    }

    pub fn has_managed_entra(&self) -> bool {
        self.aad_profile.as_ref().is_some_and(|aad| aad.managed)
    }

    pub fn has_oidc_issuer(&self) -> bool {
        self.oidc_issuer_profile.as_ref().is_some_and(|p| p.enabled)
    }

    pub fn upgrade_channel(&self) -> Option<UpgradeChannel> {
        self.auto_upgrade_profile.as_ref()?.upgrade_channel
    }

    /// Whether AKS changes the Kubernetes version by itself.
    pub fn upgrades_itself(&self) -> bool {
        use UpgradeChannel::{Patch, Rapid, Stable};
        matches!(self.upgrade_channel(), Some(Patch | Rapid | Stable))
    }
}
