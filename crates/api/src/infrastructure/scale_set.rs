//! AzureMachinePool, a virtual machine scale set, and AzureMachinePoolMachine, one of its instances.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::common::is_default;
use super::{
    Condition, Image, MachineTemplateStatus, Object, Provisioning, Tags, UpstreamOperation,
    VmIdentity, VmSpec,
};

pub type AzureMachinePool = Object<ScaleSetSpec, ScaleSetStatus>;
pub type AzureMachinePoolMachine = Object<PoolMachineSpec, PoolMachineStatus>;

/// A virtual machine scale set. Its MachinePool gives the count, the zones and the Kubernetes
/// version.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleSetSpec {
    /// The Azure region, which is that of the cluster's network.
    pub location: String,
    /// The template of the instances. Another image or size replaces the instances; any other edit
    /// reaches only those that are made after it.
    pub template: InstanceTemplate,
    #[serde(flatten)]
    pub identity: VmIdentity,
    /// Tags for the scale set. They win over the cluster's.
    #[serde(default)]
    pub additional_tags: Tags,
    /// With Flexible, the instances are ordinary virtual machines. Cannot change.
    #[serde(default)]
    pub orchestration_mode: OrchestrationMode,
    /// Over how many fault domains the instances are spread; for Flexible by default 1.
    pub platform_fault_domain_count: Option<i32>,
    /// Whether Azure must keep the zones equally full. It applies from two zones up.
    pub zone_balance: Option<bool>,
    /// How instances are replaced and removed.
    #[serde(default)]
    pub strategy: PoolStrategy,
    /// The scale set's ID. Written by the controller.
    #[serde(default, rename = "providerID")]
    pub provider_id: String,
    /// The IDs that the pool's Nodes have. Written by the controller.
    #[serde(default, rename = "providerIDList")]
    pub provider_id_list: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceTemplate {
    #[serde(flatten)]
    pub vm: VmSpec,
    /// How many minutes of notice, 5 to 15, an instance gets before Azure deletes it.
    pub terminate_notification_timeout: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OrchestrationMode {
    Flexible,
    #[default]
    Uniform,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolStrategy {
    /// Always RollingUpdate.
    #[serde(rename = "type")]
    pub type_: PoolStrategyType,
    /// The pace of a rollout.
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum PoolStrategyType {
    #[default]
    RollingUpdate,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RollingUpdate {
    /// How many instances may exist beyond the replicas: a number, or a percentage rounded up.
    pub max_surge: IntOrPercent,
    /// How many of the replicas may be unready: a number, or a percentage rounded down. If this and
    /// maxSurge are both 0, no instance is replaced.
    pub max_unavailable: IntOrPercent,
    /// Which of several instances that are otherwise alike goes first.
    pub delete_policy: DeletePolicy,
}

impl RollingUpdate {
    /// Whether the limits allow replacing an instance. With both limits at 0, the old ones stay.
    pub fn allows_rollout(&self) -> bool {
        let limits = [&self.max_surge, &self.max_unavailable];
        limits.iter().any(|limit| limit.hundredths_of(1) != Some(0))
    }
}

impl Default for RollingUpdate {
    fn default() -> Self {
        Self {
            max_surge: IntOrPercent::Count(1),
            max_unavailable: IntOrPercent::Count(0),
            delete_policy: DeletePolicy::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum DeletePolicy {
    Random,
    Newest,
    #[default]
    Oldest,
}

/// A number of instances, or a percentage of the replicas such as `25%`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
pub enum IntOrPercent {
    Count(i64),
    Percent(String),
}

impl IntOrPercent {
    /// The number of instances times 100, so that the caller can round. A percentage is taken of
    /// `whole`. `None` if the value is negative or malformed.
    pub fn hundredths_of(&self, whole: u64) -> Option<u64> {
        match self {
            Self::Count(count) => Some(u64::try_from(*count).ok()?.saturating_mul(100)),
            Self::Percent(text) => {
                let percent: u64 = text.strip_suffix('%')?.parse().ok()?;
                Some(percent.saturating_mul(whole))
            }
        }
    }
}

impl JsonSchema for IntOrPercent {
    fn schema_name() -> Cow<'static, str> {
        "Share".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScaleSetStatus {
    /// Whether the scale set has been built. It stays true while the pool is scaled or updated.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Progress of the first provisioning.
    pub initialization: Provisioning,
    /// How many instances have a ready Node.
    pub replicas: Option<i32>,
    /// The MachinePool's replicas at the last time that the pool had reached that number.
    pub last_reconciled_replicas: Option<i32>,
    /// Azure's provisioning state of the scale set, or Updating while the count is not yet right.
    pub provisioning_state: String,
    /// The Kubernetes version of new instances.
    pub version: String,
    /// The image of new instances.
    pub image: Option<Image>,
    #[serde(flatten)]
    pub node: MachineTemplateStatus,
    /// AzureMachinePoolMachine, which tells Cluster API to make a Machine for each instance.
    pub infrastructure_machine_kind: String,
    /// The state of the pool.
    pub conditions: Vec<Condition>,
    /// Not written: each instance has an AzureMachinePoolMachine.
    pub instances: Vec<InstanceStatus>,
    /// Left by upstream CAPZ, and cleared. Failures are reported in conditions.
    pub failure_reason: String,
    /// Left by upstream CAPZ, and cleared.
    pub failure_message: String,
    /// Left by upstream CAPZ. Operations are now recorded in annotations.
    pub long_running_operation_states: Vec<UpstreamOperation>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InstanceStatus {
    /// The instance's number in its scale set.
    #[serde(rename = "instanceID")]
    pub instance_id: String,
    /// The instance's host name.
    pub instance_name: String,
    /// The ID that the instance's Node has too.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Whether the instance has the scale set's image and size.
    pub latest_model_applied: Option<bool>,
    /// Azure's provisioning state of the instance.
    pub provisioning_state: String,
    /// The kubelet's version.
    pub version: String,
}

/// One instance of an AzureMachinePool. The controller creates it; delete its Machine to have the
/// instance drained and replaced.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PoolMachineSpec {
    /// The ID that the instance's Node has too. Cannot change.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// The instance's number in a Uniform scale set, or its name in a Flexible one.
    #[serde(default, rename = "instanceID")]
    pub instance_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolMachineStatus {
    /// Whether the instance's Node is ready.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Progress of the first provisioning.
    pub initialization: Provisioning,
    /// Azure's provisioning state of the instance, or Deleted if it vanished.
    pub provisioning_state: String,
    /// Azure's provisioning state of the instance's bootstrap extension, if it has one.
    pub bootstrap_state: String,
    /// The instance's host name.
    pub instance_name: String,
    /// The availability zone that the instance is in.
    pub failure_domain: String,
    /// Whether the instance has the scale set's image and size.
    pub latest_model_applied: Option<bool>,
    /// The instance's Node.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub node_ref: Option<NodeReference>,
    /// The kubelet's version.
    pub version: String,
    /// The state of the instance.
    pub conditions: Vec<Condition>,
    /// Left by upstream CAPZ. Failures are reported in conditions.
    pub failure_reason: String,
    /// Left by upstream CAPZ.
    pub failure_message: String,
    /// Left by upstream CAPZ. Operations are now recorded in annotations.
    pub long_running_operation_states: Vec<UpstreamOperation>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReference {
    /// Always v1.
    pub api_version: String,
    /// Always Node.
    pub kind: String,
    /// The Node's name.
    pub name: String,
    /// Not used.
    pub namespace: String,
    /// Not used.
    pub uid: String,
    /// Not used.
    pub resource_version: String,
    /// Not used.
    pub field_path: String,
}

impl AzureMachinePool {
    /// The name of the scale set, which is also how its instances' host names begin.
    pub fn scale_set_name(&self) -> String {
        /// Azure adds six characters, and Windows allows fifteen.
        const MAX_LEN: usize = 9;
        let name: Vec<char> = self.name().chars().collect();
        if !self.spec.template.vm.is_windows() || name.len() <= MAX_LEN {
            return self.name().to_owned();
        }
        format!("win-{}", String::from_iter(&name[name.len() - 5..]))
    }
}
