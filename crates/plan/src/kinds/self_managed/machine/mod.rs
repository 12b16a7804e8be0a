//! From an AzureMachine to its Azure resources.
//!
//! [`MachineResources::creation`] lists what is built until the provider ID is written. After that,
//! [`MachineResources::maintenance`] applies. It never sends the virtual machine again: the disk
//! driver and the cloud provider change it too, and a recreated one would join with stale data.

mod compute;
mod interfaces;
mod observed;
mod plan;
mod removal;
pub mod sets;

use capz_api::Fault;
use capz_api::cluster_api::Machine;
use capz_api::infrastructure::{AzureMachine, Tags, non_empty};
use capz_api::names::label;
use capz_arm_types::{ArmId, Secret};
use serde_json::{Value, json};

use super::network::misnamed;
use super::sizes::{Catalogue, Demand, Size};
use super::{Network, profile};
use crate::graph::{Resource, ResourceType, UpdatePolicy};

pub use self::interfaces::nat_port;
pub use self::plan::{CheckSize, Input, plan};

/// One machine in its cluster.
pub struct MachineResources<'a> {
    network: &'a Network,
    /// The Cluster API Machine that owns `machine`.
    owner: &'a Machine,
    machine: &'a AzureMachine,
    vm: ArmId,
    /// At most one zone.
    zones: Vec<String>,
}

/// What creating a machine takes besides its spec.
#[derive(Clone, Copy)]
pub struct CreationInputs<'a> {
    pub bootstrap_data: &'a Secret,
    /// The administrator password of a Windows machine.
    pub password: &'a Secret,
    /// For a control plane machine: see [`nat_port`].
    pub nat_port: i64,
}

impl<'a> MachineResources<'a> {
    pub fn new(
        network: &'a Network,
        owner: &'a Machine,
        machine: &'a AzureMachine,
    ) -> Result<Self, Fault> {
        let zone = owner.spec.failure_domain();
        let zone = zone.or(non_empty(&machine.spec.failure_domain));
        Ok(Self {
            vm: compute_id(network, "virtualMachines", &machine.vm_name())?,
            zones: Vec::from_iter(zone.map(str::to_owned)),
            network,
            owner,
            machine,
        })
    }

    pub fn vm(&self) -> &ArmId {
        &self.vm
    }

    /// Whether the virtual machine has been seen complete.
    pub fn is_created(&self) -> bool {
        !self.machine.spec.provider_id.is_empty()
    }

    /// The size, zones and quota that the machine needs in its region.
    pub fn demand(&self) -> Demand<'_> {
        let spec = &self.machine.spec;
        Demand {
            spec: &spec.vm,
            at: "spec",
            zones: &self.zones,
            // A reservation has used up its quota already.
            count: spec.capacity_reservation_group_id.is_empty().into(),
        }
    }

    /// The virtual machine, to be read and never written.
    pub fn probe(&self) -> Resource {
        Resource::bare(ResourceType::VirtualMachine, self.vm.clone())
            .with_update_policy(UpdatePolicy::Observe)
            .ours_if(self.is_created())
    }

    /// The virtual machine and all that it needs.
    pub fn creation(
        &self,
        inputs: &CreationInputs,
        catalogue: Option<&Catalogue>,
    ) -> Result<Vec<Resource>, Fault> {
        let size = self.size(catalogue);
        let mut resources = Vec::from_iter(self.public_ip()?);
        resources.extend(self.nat_rule(inputs.nat_port)?);
        resources.extend(self.interfaces(size)?);
        resources.extend(self.availability_set(catalogue)?);
        resources.push(self.virtual_machine(inputs, size)?);
        Ok(resources)
    }

    /// What belongs to a virtual machine that exists, given Azure's answer about it and the body that
    /// we created it with, if we did.
    pub fn maintenance(
        &self,
        vm: &Value,
        sent: Option<&Value>,
        catalogue: Option<&Catalogue>,
    ) -> Result<Vec<Resource>, Fault> {
        let size = self.size(catalogue);
        let mut resources = self.attached(vm, size)?;
        if let Some(principal) = vm["identity"]["principalId"].as_str() {
            resources.extend(self.roles(principal)?);
        }
        resources.extend(self.extensions(size)?);
        if self.is_ours(vm) {
            let mut tags = profile::tags(&self.vm, &self.vm_tags())?.part_of(&self.vm);

            let earlier = sent.map(|body| body["tags"].clone());
            let earlier = earlier.or_else(|| crate::takeover::vm_tags(self.machine));
            tags.policy.inherited = earlier.map(|tags| json!({"properties": {"tags": tags}}));
            resources.push(tags);
        }
        Ok(resources)
    }

    fn size<'c>(&self, catalogue: Option<&'c Catalogue>) -> Option<&'c Size> {
        catalogue?.size(&self.machine.spec.vm.vm_size)
    }

    /// A label of the Machine, or else of the AzureMachine, which has the same ones and may outlive it.
    fn label(&self, key: &str) -> Option<&str> {
        let own = || Some(self.machine.metadata.labels.as_ref()?.get(key)?.as_str());
        self.owner.label(key).or_else(own)
    }

    fn is_control_plane(&self) -> bool {
        self.label(label::CONTROL_PLANE).is_some()
    }

    fn tags(&self, name: &str, role: Option<&str>) -> Tags {
        let own = self.machine.spec.additional_tags.clone();
        self.network.node_tags(name, role, own)
    }
}

fn compute_id(network: &Network, type_: &str, name: &str) -> Result<ArmId, Fault> {
    let type_ = format!("Microsoft.Compute/{type_}");
    network.group.provided(&type_, name).map_err(misnamed)
}
