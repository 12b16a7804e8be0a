//! AzureMachine and AzureMachineTemplate.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::is_default;
use super::{
    Condition, Object, Price, Provisioning, Tags, TemplateSpec, UpstreamOperation, VmIdentity,
    VmSpec,
};

pub type AzureMachine = Object<AzureMachineSpec, AzureMachineStatus>;
pub type AzureMachineTemplate = Object<TemplateSpec<AzureMachineSpec>, MachineTemplateStatus>;

/// A virtual machine with its disks and network interfaces. Only its tags follow later edits: to
/// change anything else, replace the machine.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AzureMachineSpec {
    #[serde(flatten)]
    pub vm: VmSpec,
    #[serde(flatten)]
    pub identity: VmIdentity,
    /// The ID that the machine's Node has too. Written by the controller.
    #[serde(default, rename = "providerID")]
    pub provider_id: String,
    /// The availability zone, unless the Machine names one.
    #[serde(default)]
    pub failure_domain: String,
    /// Tags for the machine's resources. They win over the cluster's.
    #[serde(default)]
    pub additional_tags: Tags,
    /// Gives a worker a public address.
    #[serde(
        default,
        rename = "allocatePublicIP",
        skip_serializing_if = "is_default"
    )]
    pub allocate_public_ip: bool,
    /// Lets the machine send and receive for other addresses than its own, as some CNIs need.
    #[serde(
        default,
        rename = "enableIPForwarding",
        skip_serializing_if = "is_default"
    )]
    pub enable_ip_forwarding: bool,
    /// Addresses of DNS servers for the primary interface, in place of the network's.
    #[serde(default)]
    pub dns_servers: Vec<String>,
    /// Forbids every extension on the machine.
    pub disable_extension_operations: Option<bool>,
    /// The ARM ID of a capacity reservation group to draw on.
    #[serde(default, rename = "capacityReservationGroupID")]
    pub capacity_reservation_group_id: String,
    /// The ARM ID of an existing Flexible scale set to join.
    #[serde(default, rename = "virtualMachineScaleSetID")]
    pub virtual_machine_scale_set_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AzureMachineStatus {
    /// Whether the virtual machine and all that belongs to it exist.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Progress of the first provisioning.
    pub initialization: Provisioning,
    /// The machine's name and addresses.
    pub addresses: Vec<MachineAddress>,
    /// The availability zone that the machine is in.
    pub failure_domain: String,
    /// Azure's provisioning state of the virtual machine, or Deleted if it vanished.
    pub vm_state: String,
    /// Set when only replacing the machine helps, as one word for programs.
    pub failure_reason: String,
    /// The same, for people.
    pub failure_message: String,
    /// The state of the machine.
    pub conditions: Vec<Condition>,
    /// Left by upstream CAPZ. Operations are now recorded in annotations.
    pub long_running_operation_states: Vec<UpstreamOperation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct MachineAddress {
    /// InternalDNS, InternalIP or ExternalIP.
    #[serde(rename = "type")]
    pub type_: String,
    /// The name or address.
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineTemplateStatus {
    /// The CPUs, memory and GPUs of one node, so that the autoscaler can grow a group from zero.
    pub capacity: BTreeMap<String, Price>,
    /// What such a node runs.
    pub node_info: Option<NodeInfo>,
    /// Whether those figures and the cloud provider's configuration could be made.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeInfo {
    /// The CPU architecture.
    pub architecture: Option<Architecture>,
    /// The operating system.
    pub operating_system: Option<NodeOs>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[default]
    Amd64,
    Arm64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeOs {
    Linux,
    Windows,
}

impl AzureMachine {
    /// The name of the virtual machine, which is also its host name and its Node's.
    pub fn vm_name(&self) -> String {
        /// The maximum length of a Windows computer name.
        const MAX_LEN: usize = 15;
        if let Some((_, name)) = self.spec.provider_id.rsplit_once('/') {
            return name.to_owned();
        }
        let name: Vec<char> = self.name().chars().collect();
        if !self.spec.vm.is_windows() || name.len() <= MAX_LEN {
            return self.name().to_owned();
        }
        // Shorten a long Windows name to its first nine and last five characters.
        let [start, end] = [&name[..9], &name[name.len() - 5..]].map(String::from_iter);
        format!("{}-{end}", start.strip_suffix('-').unwrap_or(&start))
    }
}
