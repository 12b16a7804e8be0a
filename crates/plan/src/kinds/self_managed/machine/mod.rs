//! From an AzureMachine to its Azure resources.
//!
//! A machine has two lives. Until its provider ID is written, [`Blueprint::creation`] builds it.
//! After that, [`Blueprint::upkeep`] looks after it and never sends the virtual machine again: the
//! disk driver and the cloud provider change it too, and a second one would join with stale data.

mod compute;
mod interfaces;
mod observed;
mod removal;

use capz_api::Fault;
use capz_api::cluster_api::Machine;
use capz_api::infrastructure::{AzureMachine, Tags, non_empty};
use capz_api::names::{annotation, condition, label};
use capz_arm_types::{ArmId, Secret};
use serde_json::{Value, json};

pub use self::interfaces::nat_port;
use super::Network;
use super::network::misnamed;
use super::profile::{self, COMPUTE_VERSION};
use super::sizes::{Catalogue, Demand, Size, Unfit};
use crate::graph::{Resource, Upkeep};
use crate::kinds::aso::UNKNOWN;

/// One machine in its cluster.
pub struct Blueprint<'a> {
    network: &'a Network,
    owner: &'a Machine,
    machine: &'a AzureMachine,
    vm: ArmId,
    /// One or none.
    zones: Vec<String>,
}

/// What creating a machine takes besides its spec.
#[derive(Clone, Copy)]
pub struct Supplies<'a> {
    /// `None` only offline, for a region that the bundled catalogue lacks.
    pub catalogue: Option<&'a Catalogue>,
    pub bootstrap_data: &'a Secret,
    /// For Windows.
    pub password: &'a Secret,
    /// For a control plane machine: see [`nat_port`].
    pub nat_port: i64,
}

/// All that a new machine gets, with stand-ins for what is only known once it is applied. A size
/// that the catalogue lacks is taken on trust.
pub fn preview(
    network: &Network,
    owner: &Machine,
    machine: &AzureMachine,
    catalogue: Option<&Catalogue>,
) -> Result<Vec<Resource>, Unfit> {
    let blueprint = Blueprint::new(network, owner, machine)?;
    let size = blueprint.size(catalogue);
    if let Some(catalogue) = catalogue.filter(|_| size.is_some()) {
        catalogue.fit(&blueprint.demand())?;
    }
    let mut resources = blueprint.creation(&Supplies {
        catalogue,
        bootstrap_data: &Secret::new(UNKNOWN),
        password: &Secret::new(UNKNOWN),
        nat_port: nat_port(&Value::Null, ""),
    })?;
    let additions = blueprint.roles(UNKNOWN)?.into_iter();
    let extensions = blueprint.extensions(size)?.into_iter();
    resources.extend(additions.chain(extensions.map(|each| each.after([blueprint.vm.clone()]))));
    Ok(resources)
}

impl<'a> Blueprint<'a> {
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
    pub fn is_born(&self) -> bool {
        !self.machine.spec.provider_id.is_empty()
    }

    /// What the machine asks of its region.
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
        let id = self.vm.clone();
        let vm = Resource::new(id, COMPUTE_VERSION, condition::VM_RUNNING, Value::Null)
            .kept(Upkeep::Observe);
        if self.is_born() {
            vm.presumed_ours()
        } else {
            vm
        }
    }

    /// The virtual machine and all that it needs.
    pub fn creation(&self, supplies: &Supplies) -> Result<Vec<Resource>, Fault> {
        let size = self.size(supplies.catalogue);
        let mut resources = Vec::from_iter(self.public_ip()?);
        resources.extend(self.nat_rule(supplies.nat_port)?);
        resources.extend(self.interfaces(size)?);
        resources.extend(self.availability_set(supplies.catalogue)?);
        resources.push(self.virtual_machine(supplies)?);
        Ok(resources)
    }

    /// What belongs to a virtual machine that exists, given Azure's answer about it and the body that
    /// we created it with, if we did.
    pub fn upkeep(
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
            let mut tags =
                profile::tags(&self.vm, &self.vm_tags(), condition::TAGS_READY)?.part_of(&self.vm);
            let upstreams = self.machine.annotation(annotation::LAST_APPLIED_VM_TAGS);
            let earlier = sent.map(|body| body["tags"].clone());
            let earlier = earlier.or_else(|| serde_json::from_str(upstreams?).ok());
            tags.terms.inherited = earlier.map(|tags| json!({"properties": {"tags": tags}}));
            resources.push(tags);
        }
        Ok(resources)
    }

    fn size<'c>(&self, catalogue: Option<&'c Catalogue>) -> Option<&'c Size> {
        catalogue?.size(&self.machine.spec.vm.vm_size)
    }

    /// The AzureMachine has its Machine's labels, and may outlive it.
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
