//! The machines of a self-managed cluster. Those of one control plane or MachineDeployment are identical,
//! and appear once, under the set's name with a random suffix.

use capz_api::Fault;
use capz_api::admission::{self, PLACEHOLDER_SSH_KEY};
use capz_api::cluster_api::{Cluster, Machine, MachinePool, Reference};
use capz_api::infrastructure::{API_VERSION, AzureMachine, AzureMachinePool, Kind, parse};
use capz_api::names::{label, tag};
use capz_arm_types::{ArmId, Secret};
use capz_plan::azure::VIRTUAL_MACHINES;
use capz_plan::conditions::NotReady;
use capz_plan::graph::{ResourceType, UNKNOWN};
use capz_plan::kinds::self_managed::machine::MachineResources;
use capz_plan::kinds::self_managed::machine::sets::SetSpec;
use capz_plan::kinds::self_managed::pool;
use capz_plan::rehearsal;
use serde_json::{Value, json};

use super::Expansion;
use super::self_managed::Placement;
use crate::index::Entry;
use crate::topology::{FAKE_SUFFIX, marked};
use crate::{Machines, Planned};

pub(super) const WORKERS_REFERENCE: &str = "spec.template.spec.infrastructureRef";
/// Where control plane providers name their machines' template, the current contract first.
const CONTROL_PLANE_REFERENCES: [&str; 3] = [
    "spec.machineTemplate.spec.infrastructureRef",
    "spec.machineTemplate.infrastructureRef",
    "spec.infrastructureRef",
];

impl<'a> Expansion<'a, '_> {
    /// Plans the control plane, MachineDeployments, MachineSets and Machines of the Cluster `owner`.
    pub(super) fn machines(
        &mut self,
        owner: Entry<'a>,
        cluster: &Cluster,
        placement: Option<&Placement>,
    ) {
        let index = self.index;
        let reference = cluster.spec.control_plane_ref.as_ref();
        let control_plane =
            reference.and_then(|it| index.get([it.group(), &it.kind, owner.namespace(), &it.name]));
        if let (Some(Reference { kind, name, .. }), None) = (reference, control_plane) {
            (self.findings).absent(owner.at, "spec.controlPlaneRef", &format!("{kind} {name}"));
        }
        if let Some(entry) = control_plane
            && let Some(field) =
                (CONTROL_PLANE_REFERENCES.into_iter()).find(|field| entry.field(field).is_object())
        {
            let spec = json!({"version": entry.object["spec"]["version"]});
            self.machine_set(entry, field, label::CONTROL_PLANE, spec, placement);
        }

        for &entry in index.members(owner) {
            let set_label = match entry.kind() {
                "MachineDeployment" => label::DEPLOYMENT_NAME,
                "MachineSet" => label::SET_NAME,
                Machine::KIND => {
                    self.single_machine(entry, placement);
                    continue;
                }
                _ => continue,
            };
            let spec = entry.field("spec.template.spec").clone();
            self.machine_set(entry, WORKERS_REFERENCE, set_label, spec, placement);
        }
    }

    /// Plans the machines of a set. `set_label` and `spec` are those that its Machines would have.
    fn machine_set(
        &mut self,
        entry: Entry<'a>,
        field: &'static str,
        set_label: &str,
        spec: Value,
        placement: Option<&Placement>,
    ) -> Option<()> {
        let template = self.infrastructure_of(entry, field, Kind::MachineTemplate)?;
        let (placement, name) = (placement?, format!("{}-{FAKE_SUFFIX}", entry.name()));
        let mut object = json!({
            "apiVersion": API_VERSION,
            "kind": Kind::Machine.name(),
            "metadata": {"name": name},
            "spec": template.object["spec"]["template"]["spec"],
        });
        admission::default(&mut object, None, || PLACEHOLDER_SSH_KEY.to_owned());
        if object["spec"]["identity"] == "SystemAssigned" {
            object["spec"]["systemAssignedIdentityRole"]["name"] = json!(name);
        }
        let mut infrastructure: AzureMachine = self.checked(template, parse(&object))?;
        // Windows names are truncated, so those of two sets may collide.
        let is_taken = |it: &Planned| it.id.name() == infrastructure.vm_name();
        if self.direct.iter().any(is_taken) {
            infrastructure.spec.provider_id = format!("/{name}");
        }

        let mut owner =
            json!({"metadata": {"name": name, "labels": {set_label: entry.name()}}, "spec": spec});
        let zones = match set_label {
            label::CONTROL_PLANE => &placement.control_plane_zones[..],
            _ => &[],
        };
        if let Some(first) = zones.first() {
            owner["spec"]["failureDomain"] = json!(first);
        }
        let owner: Machine = self.checked(entry, parse(&owner))?;
        let set = SetSpec::of(entry.object, template.name());
        let count = set.initial_replicas();
        let mut planned =
            self.machine(entry, (template, field), placement, &owner, &infrastructure)?;
        let is_random = |id: &ArmId| id.name().contains(FAKE_SUFFIX);
        let is_per_machine =
            |id: &ArmId| is_random(id) || id.parent().is_some_and(|vm| is_random(&vm));
        for resource in planned.iter_mut().filter(|it| is_per_machine(&it.id)) {
            resource.count = Some(count);
            let Some(machines) = &mut resource.basis.machines else {
                continue;
            };
            machines.count = count;
            resource.basis.set = Some(set.clone());
            if zones.len() > 1 && count > 1 {
                machines.zones = zones.to_vec();
                resource.remark = Some(format!("spread over zones {}", zones.join(", ")));
            }
        }
        self.add(planned);
        Some(())
    }

    fn single_machine(&mut self, entry: Entry<'a>, placement: Option<&Placement>) -> Option<()> {
        const FIELD: &str = "spec.infrastructureRef";
        let owner: Machine = self.parse(entry)?;
        let found = self.follow(entry, FIELD, Some(&owner.spec.infrastructure_ref))?;
        let placement = placement.filter(|_| Kind::of(found.object) == Some(Kind::Machine))?;
        let infrastructure = self.parse(found)?;
        let planned = self.machine(entry, (found, FIELD), placement, &owner, &infrastructure)?;
        self.add(planned);
        Some(())
    }

    /// One machine's resources. `origin` holds the AzureMachine's spec; `field` of `entry` refers to it.
    fn machine(
        &mut self,
        entry: Entry,
        (origin, field): (Entry, &str),
        placement: &Placement,
        owner: &Machine,
        infrastructure: &AzureMachine,
    ) -> Option<Vec<Planned>> {
        let machine = MachineResources::new(&placement.network, owner, infrastructure);
        let machine = self.checked(origin, machine)?;
        let rehearse =
            |is_lost| rehearsal::machine(&machine, placement.catalogue.as_ref(), is_lost);
        let is_template = Kind::of(origin.object).is_some_and(Kind::is_template);
        let located = |NotReady { fault, .. }| match fault.field.starts_with("spec.") {
            true if is_template => fault.under("spec.template"),
            _ => fault,
        };
        let mut resources = self.checked(origin, rehearse(false).map_err(located))?;
        let tags = resources.extract_if(.., |it| it.type_ == ResourceType::Tags);
        let tags = tags.last().map(|it| it.desired.body);
        let is_lost = self.index.existing.lost_vms.contains(machine.vm());
        let refusal = is_lost.then(|| rehearse(true).err()).flatten();
        let deletion = self.checked(origin, machine.deletion(&[]))?;
        let disks = deletion.iter().filter(|it| it.type_ == ResourceType::Disk);
        let planned = resources.iter().map(|resource| {
            let mut planned = Planned::direct(resource, entry.at);
            if let Some(why) = &refusal {
                planned.freeze(&why.to_string());
            }
            if planned.id.has_type(VIRTUAL_MACHINES) {
                planned.basis.tags = tags.as_ref().map(|it| it["properties"]["tags"].clone());
                planned.basis.disks = disks.clone().map(|it| marked(it.id())).collect();
                planned.basis.machines = Some(Machines {
                    spec: infrastructure.spec.vm.clone(),
                    at: field.to_owned(),
                    zones: parse(&planned.body["zones"]).unwrap_or_default(),
                    count: 1,
                });
            }
            planned
        });
        Some(planned.collect())
    }

    /// Adds the resources that are new, since machines may share an availability set.
    fn add(&mut self, mut planned: Vec<Planned>) {
        planned.retain(|new| new.count.is_some() || self.direct.iter().all(|old| old.id != new.id));
        self.direct.append(&mut planned);
    }

    pub(super) fn scale_sets(&mut self, pools: &[Entry<'a>], placement: Option<&Placement>) {
        for pool in pools {
            self.scale_set(*pool, placement);
        }
    }

    /// Plans the scale set of the MachinePool `owner`.
    fn scale_set(&mut self, owner: Entry<'a>, placement: Option<&Placement>) -> Option<()> {
        let entry = self.infrastructure_of(owner, WORKERS_REFERENCE, Kind::MachinePool)?;
        let (machine_pool, placement): (MachinePool, _) = (self.parse(owner)?, placement?);
        let pool: AzureMachinePool = self.parse(entry)?;
        let unknown = &Secret::new(UNKNOWN);
        let inputs = pool::ModelInputs {
            network: &placement.network,
            pool: &pool,
            machine_pool: &machine_pool,
            catalogue: placement.catalogue.as_ref(),
            bootstrap_data: unknown,
            password: unknown,
        };
        let id = self.checked(entry, pool::scale_set_id(&placement.network, &pool))?;
        let rehearse = |existing| rehearsal::machine_pool(&inputs, self.gates, existing);
        // The comparison reports why a scale set that exists is refused, such as a name that is taken.
        let rehearsal =
            rehearse(self.index.existing.scale_sets.get(&marked(&id))).or_else(|_| rehearse(None));
        let rehearsal = self.planned(entry, rehearsal)?;
        let mut resources = rehearsal.resources;
        resources.first_mut()?.desired.body["tags"][tag::CUSTOM_DATA_HASH] = UNKNOWN.into();
        let mut planned = resources.iter().map(|it| Planned::direct(it, entry.at));
        let demand = pool::demand(&pool, &machine_pool);
        let mut scale_set = planned.next()?;
        scale_set.basis.removed = rehearsal.removed.len();
        scale_set.basis.added = rehearsal.added;
        scale_set.basis.machines = Some(Machines {
            spec: demand.spec.clone(),
            at: demand.at.to_owned(),
            zones: demand.zones.to_vec(),
            count: demand.count,
        });
        self.direct.push(scale_set);
        self.direct.extend(planned);
        Some(())
    }

    /// The valid object of `kind` that `field` refers to.
    fn infrastructure_of(
        &mut self,
        from: Entry<'a>,
        field: &'static str,
        kind: Kind,
    ) -> Option<Entry<'a>> {
        let reference: Reference = parse(from.field(field)).ok()?;
        let found = self.follow(from, field, Some(&reference))?;
        if Kind::of(found.object)? != kind {
            let problem = format!("{} cannot serve here", found.kind());
            let fault = Fault::new(format!("{field}.kind"), problem, format!("use an {kind}"));
            return self.checked(from, Err(fault));
        }
        (!self.index.is_refused(found)).then_some(found)
    }
}
