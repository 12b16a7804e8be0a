//! The virtual machine, its availability set, its role and its extensions.

use capz_api::Fault;
use capz_api::infrastructure::{Tags, non_empty};
use capz_api::names::{condition, label};
use capz_arm_types::ArmId;
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::{CreationInputs, MachineResources, compute_id};
use crate::graph::{Resource, ResourceType, UpdatePolicy};
use crate::kinds::self_managed::network::misnamed;
use crate::kinds::self_managed::profile::{self, Shape};
use crate::kinds::self_managed::sizes::{Catalogue, Size};
use crate::tags::COMMON;

const LONGEST_SET_NAME: usize = 80;
/// The number of fault domains that every region has.
const FAULT_DOMAINS: u32 = 2;

impl MachineResources<'_> {
    pub(super) fn virtual_machine(
        &self,
        inputs: &CreationInputs,
        size: Option<&Size>,
    ) -> Result<Resource, Fault> {
        let (network, spec) = (self.network, &self.machine.spec);
        let profile = profile::profile(&profile::Inputs {
            spec: &spec.vm,
            at: "spec",
            annotations: self.machine.metadata.annotations.as_ref(),
            shape: Shape::Machine(self.vm.name()),
            version: self.owner.spec.version(),
            size,
            environment: &network.spec.azure_environment,
            bootstrap_data: inputs.bootstrap_data,
            password: inputs.password,
        })?;
        let (interfaces, set) = (self.interface_ids()?, self.availability_set_id()?);
        let references = interfaces.iter().enumerate();
        let references =
            references.map(|(index, id)| json!({"id": id, "properties": {"primary": index == 0}}));
        let reference = |id: &str| non_empty(id).map(|id| json!({"id": id}));
        let reservation = reference(&spec.capacity_reservation_group_id);

        let mut properties = profile.properties;
        let vm_only = json!({
            "hardwareProfile": {"vmSize": spec.vm.vm_size},
            "networkProfile": {"networkInterfaces": Vec::from_iter(references)},
            "osProfile": {"allowExtensionOperations": self.allows_extensions()},
            "additionalCapabilities": profile.additional_capabilities,
            "availabilitySet": set.as_ref().map(|id| json!({"id": id})),
            "virtualMachineScaleSet": reference(&spec.virtual_machine_scale_set_id),
            "capacityReservation": reservation.map(|group| json!({"capacityReservationGroup": group})),
        });
        capz_json::merge(&mut properties, &vm_only);
        let body = json!({
            "location": network.spec.location,
            "extendedLocation": network.extended_location(),
            "zones": null_if_empty(&self.zones),
            "identity": profile::identity(&spec.identity),
            "plan": profile.plan,
            "tags": self.vm_tags(),
            "properties": properties,
        });
        let mut vm = Resource::new(ResourceType::VirtualMachine, self.vm.clone(), body)
            // A VM that Azure had no capacity for stays in the state Failed, and a retry may succeed.
            .with_update_policy(UpdatePolicy::CreateOrRepair)
            .after(interfaces.into_iter().chain(set));
        let secrets = profile.secrets.iter();
        vm.desired.secrets = secrets.map(|at| format!("/properties{at}")).collect();
        Ok(vm)
    }

    pub(super) fn vm_tags(&self) -> Tags {
        let role = match self.is_control_plane() {
            true => "control-plane",
            false => "node",
        };
        self.tags(self.vm.name(), Some(role))
    }

    /// The name of the availability set of the machine's control plane, MachineDeployment or
    /// MachineSet. `None` if the machine has another placement.
    pub(super) fn availability_set_name(&self) -> Option<String> {
        let spec = &self.machine.spec;
        let is_placed = !self.zones.is_empty()
            || spec.vm.spot_vm_options.is_some()
            || !spec.virtual_machine_scale_set_id.is_empty()
            || self.network.spec.extended_location.is_some();
        let group = match self.is_control_plane() {
            true => Some("control-plane"),
            false => (self.label(label::DEPLOYMENT_NAME)).or_else(|| self.label(label::SET_NAME)),
        };
        let group = group.filter(|_| !is_placed)?;
        Some(format!("{}_{group}-as", self.network.cluster))
    }

    /// Availability sets are used only in regions without zones.
    pub fn availability_set_id(&self) -> Result<Option<ArmId>, Fault> {
        let name = self.availability_set_name();
        let Some(name) = name.filter(|_| self.network.zones.is_empty()) else {
            return Ok(None);
        };
        if name.len() > LONGEST_SET_NAME {
            return Err(Fault::new(
                "metadata.labels",
                format!("give the availability set the name {name}, which is too long"),
                format!(
                    "shorten the MachineDeployment's name by {} characters",
                    name.len() - LONGEST_SET_NAME
                ),
            ));
        }
        compute_id(self.network, "availabilitySets", &name).map(Some)
    }

    pub(super) fn availability_set(
        &self,
        catalogue: Option<&Catalogue>,
    ) -> Result<Option<Resource>, Fault> {
        let fault_domains = catalogue.and_then(|catalogue| catalogue.fault_domains);
        Ok(self.availability_set_id()?.map(|id| {
            let body = json!({
                "location": self.network.spec.location,
                "sku": {"name": "Aligned"},
                "tags": self.tags(id.name(), COMMON),
                "properties": {"platformFaultDomainCount": fault_domains.unwrap_or(FAULT_DOMAINS)},
            });
            Resource::new(ResourceType::AvailabilitySet, id, body)
                .with_update_policy(UpdatePolicy::Create)
        }))
    }

    pub(super) fn roles(&self, principal: &str) -> Result<Vec<Resource>, Fault> {
        let (identity, scopes) = (&self.machine.spec.identity, self.network.role_scopes());
        let assignments = profile::role_assignments(identity, &self.vm, &scopes)?;
        Ok(Vec::from_iter(
            assignments.iter().map(|each| each.to(principal)),
        ))
    }

    fn allows_extensions(&self) -> bool {
        self.machine.spec.disable_extension_operations != Some(true)
    }

    pub(super) fn extensions(&self, size: Option<&Size>) -> Result<Vec<Resource>, Fault> {
        if !self.allows_extensions() {
            return Ok(Vec::new());
        }
        let (cluster, status) = (&self.network.spec, &self.machine.status);
        let was_ready = status.ready || status.initialization.provisioned == Some(true);
        let all = profile::extensions(&self.machine.spec.vm, size, &cluster.azure_environment);
        let resources = all.into_iter().map(|extension| {
            let id = self.vm.child("extensions", &extension.name);
            let (condition, update) = match profile::is_bootstrap_extension(&extension.name) {
                false => (condition::VM_EXTENSIONS_READY, UpdatePolicy::Converge),
                // A retry helps after a slow boot, but not later: a reboot removes the sentinel file.
                true if was_ready => (condition::BOOTSTRAP_SUCCEEDED, UpdatePolicy::Create),
                true => (condition::BOOTSTRAP_SUCCEEDED, UpdatePolicy::CreateOrRepair),
            };
            let secret = extension.secret().map(|at| format!("/properties{at}"));
            let body: Value =
                json!({"location": cluster.location, "properties": extension.properties});
            let mut resource =
                Resource::new(ResourceType::VmExtension, id.map_err(misnamed)?, body)
                    .after([self.vm.clone()])
                    .with_update_policy(update)
                    .part_of(&self.vm);
            resource.condition = condition;
            resource.desired.secrets.extend(secret);
            Ok(resource)
        });
        resources.collect()
    }
}
