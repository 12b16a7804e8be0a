//! The spec and status of AzureManagedMachinePool: an AKS agent pool.

mod node;
mod price;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::node::*;
pub use self::price::*;
use super::common::is_default;
use super::{Condition, Object, Provisioning, Tags, UpstreamOperation, non_empty};

pub type AzureManagedMachinePool = Object<MachinePoolSpec, MachinePoolStatus>;

/// An AKS agent pool. Its node count and Kubernetes version come from its MachinePool.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachinePoolSpec {
    /// The pool's name in AKS; by default the object's. Lower-case letters and digits, at most 12, or
    /// 6 for Windows. Cannot change.
    #[serde(default)]
    pub name: String,
    /// System pools run the cluster's own pods, and every cluster needs one.
    pub mode: PoolMode,
    /// The size of the virtual machines, such as Standard_D2s_v3. Cannot change.
    pub sku: String,
    /// The operating system. System pools are Linux. Cannot change.
    #[serde(default)]
    pub os_type: OsType,
    /// Whether the system disk is stored remotely or on the host. Cannot change.
    #[serde(default)]
    pub os_disk_type: OsDiskType,
    /// The size of the system disk. With 0 or none, AKS chooses. Cannot change.
    #[serde(rename = "osDiskSizeGB")]
    pub os_disk_size_gb: Option<i64>,
    /// The zones that nodes are spread over. Cannot change.
    #[serde(default)]
    pub availability_zones: Vec<String>,
    /// The most pods on one node, 10 to 250. Cannot change.
    pub max_pods: Option<i64>,
    /// Labels for the nodes.
    #[serde(default)]
    pub node_labels: Tags,
    /// Taints for the nodes.
    #[serde(default)]
    pub taints: Vec<Taint>,
    /// Tags for the pool's scale set.
    #[serde(default)]
    pub additional_tags: Tags,
    /// Hands the node count to the autoscaler of AKS, within this range.
    pub scaling: Option<Scaling>,
    /// Whether a node that is no longer needed is deleted or only stopped.
    #[serde(default)]
    pub scale_down_mode: ScaleDownMode,
    /// Spot machines are cheaper, and Azure may take them away. Cannot change.
    pub scale_set_priority: Option<ScaleSetPriority>,
    /// The most to pay for a Spot machine, in US dollars an hour; -1 for up to the regular price.
    pub spot_max_price: Option<Price>,
    /// An existing subnet of the cluster's network; by default the cluster's. Cannot change once set.
    #[serde(default)]
    pub subnet_name: String,
    /// Uses a FIPS-validated system image. Cannot change once set.
    #[serde(rename = "enableFIPS")]
    pub enable_fips: Option<bool>,
    /// Encrypts temporary disks and disk caches on the host. Cannot change once set.
    pub enable_encryption_at_host: Option<bool>,
    /// Lets the nodes attach Ultra disks. Cannot change.
    #[serde(rename = "enableUltraSSD")]
    pub enable_ultra_ssd: Option<bool>,
    /// Gives each node a public address. Cannot change.
    #[serde(rename = "enableNodePublicIP")]
    pub enable_node_public_ip: Option<bool>,
    /// The ARM ID of the public IP prefix that those addresses come from. Cannot change.
    #[serde(default, rename = "nodePublicIPPrefixID")]
    pub node_public_ip_prefix_id: String,
    /// The disk that holds images and emptyDir volumes. Cannot change.
    pub kubelet_disk_type: Option<KubeletDiskType>,
    /// Settings of the kubelet. Cannot change.
    pub kubelet_config: Option<KubeletConfig>,
    /// Settings of the Linux kernel. Cannot change.
    #[serde(rename = "linuxOSConfig")]
    pub linux_os_config: Option<LinuxOsConfig>,
    /// JSON merge patches, as JSON or YAML text, applied in order to the generated
    /// ManagedClustersAgentPool.
    #[serde(default)]
    pub aso_managed_clusters_agent_pool_patches: Vec<String>,
    /// The provider IDs of the pool's nodes. Written by the controller.
    #[serde(default, rename = "providerIDList")]
    pub provider_id_list: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum PoolMode {
    System,
    #[default]
    User,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OsType {
    #[default]
    Linux,
    Windows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OsDiskType {
    Ephemeral,
    #[default]
    Managed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ScaleDownMode {
    Deallocate,
    #[default]
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ScaleSetPriority {
    Regular,
    Spot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum KubeletDiskType {
    #[serde(rename = "OS")]
    Os,
    Temporary,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Taint {
    /// The taint's key.
    pub key: String,
    /// The taint's value, which may be empty.
    pub value: String,
    /// What happens to pods that do not tolerate the taint.
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    NoExecute,
    PreferNoSchedule,
}

impl std::fmt::Display for Taint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}:{:?}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Scaling {
    /// The fewest nodes.
    pub min_size: Option<i64>,
    /// The most nodes.
    pub max_size: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachinePoolStatus {
    /// Whether the pool exists and its nodes are known.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Progress of the first provisioning.
    pub initialization: Provisioning,
    /// The number of nodes.
    pub replicas: Option<i32>,
    /// The state of the pool.
    pub conditions: Vec<Condition>,
    /// Never written; errors are in the conditions.
    pub error_reason: String,
    /// Never written; errors are in the conditions.
    pub error_message: String,
    /// Left by upstream CAPZ. Operations are now recorded on the ASO objects.
    pub long_running_operation_states: Vec<UpstreamOperation>,
}

impl AzureManagedMachinePool {
    /// The pool's name in AKS.
    pub fn pool_name(&self) -> &str {
        non_empty(&self.spec.name).unwrap_or(self.name())
    }
}
