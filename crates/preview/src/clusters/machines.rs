//! The machines of a self-managed cluster. Those of one control plane or MachineDeployment are identical,
//! and appear once, under the set's name with a random suffix.

use capz_api::Fault;
use capz_api::admission::{self, PLACEHOLDER_SSH_KEY};
use capz_api::cluster_api::{Cluster, Machine, Reference};
use capz_api::infrastructure::{API_VERSION, AzureMachine, Kind, parse};
use capz_api::names::label;
use capz_arm_types::ArmId;
use capz_plan::azure::{AVAILABILITY_SETS, VIRTUAL_MACHINES};
use capz_plan::conditions::NotReady;
use capz_plan::graph::{ResourceType, UpdatePolicy};
use capz_plan::kinds::self_managed::machine::MachineResources;
use capz_plan::kinds::self_managed::machine::sets::SetSpec;
use capz_plan::rehearsal::{self, RunningMachine};
use serde_json::{Value, json};

use super::Expansion;
use super::self_managed::Placement;
use crate::gaps::{self, Extent, Gap};
use crate::index::Entry;
use crate::topology::{FAKE_SUFFIX, marked};
use crate::{Action, Machines, Planned, stored};

pub(super) const WORKERS_REFERENCE: &str = "spec.template.spec.infrastructureRef";
/// Where control plane providers name their machines' template, the current contract first.
const CONTROL_PLANE_REFERENCES: [&str; 4] = [
    "spec.machineTemplate.spec.infrastructureRef",
    "spec.machineTemplate.infrastructureRef",
    "spec.infrastructureRef",
    "spec.infrastructureTemplate",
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
        match (reference, control_plane) {
            (_, Some(entry)) => self.control_plane(entry, placement),
            (Some(Reference { kind, name, .. }), None) => {
                self.lacks(owner, "spec.controlPlaneRef", &format!("{kind} {name}"));
            }
            (None, None) => {}
        }
        for &entry in index.members(owner) {
            let set_label = match entry.kind() {
                "MachineDeployment" => label::DEPLOYMENT_NAME,
                "MachineSet" if entry.controller().is_none() => label::SET_NAME,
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

    fn control_plane(&mut self, entry: Entry<'a>, placement: Option<&Placement>) {
        self.uses(entry);
        let mut fields = CONTROL_PLANE_REFERENCES.into_iter();
        if let Some(field) = fields.find(|field| entry.field(field).is_object()) {
            let spec = json!({"version": entry.object["spec"]["version"]});
            self.machine_set(entry, field, label::CONTROL_PLANE, spec, placement);
        } else if entry
            .field("spec")
            .to_string()
            .contains(Kind::MachineTemplate.name())
        {
            // A hosted control plane has no machines, and names no template.
            let why = "it names its machine template in a field that is not Cluster API's";
            let gap = Gap::new(entry, "template", Extent::Object, gaps::content(entry), why);
            self.findings.gaps.push(gap);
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
            resource.basis.set_name = Some(entry.name().to_owned());
            let Some(machines) = &mut resource.basis.machines else {
                continue;
            };
            (machines.count, machines.surge) = (count, set.surge(count));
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
        // A scale set's instances are planned with their pool.
        if owner.spec.infrastructure_ref.kind == Kind::MachinePoolMachine.name() {
            return None;
        }
        let found = self.follow(entry, FIELD, Some(&owner.spec.infrastructure_ref))?;
        let placement = placement.filter(|_| Kind::of(found.object) == Some(Kind::Machine))?;
        let infrastructure: AzureMachine = self.parse(found)?;
        // The records, and the annotations that the manager reads, are on the AzureMachine.
        let (source, field) = if found.is_stored() {
            (found, "spec")
        } else {
            (entry, FIELD)
        };
        let mut planned =
            self.machine(source, (found, field), placement, &owner, &infrastructure)?;
        let set_labels = [
            label::CONTROL_PLANE_NAME,
            label::DEPLOYMENT_NAME,
            label::SET_NAME,
        ];
        let set_name = set_labels
            .iter()
            .find_map(|it| entry.field("metadata.labels")[it].as_str());
        for resource in planned
            .iter_mut()
            .filter(|it| !it.id.has_type(AVAILABILITY_SETS))
        {
            resource.basis.set_name = set_name.map(str::to_owned);
        }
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
        let is_running = origin.is_stored() && machine.is_created();
        let (existing, catalogue) = (self.index.existing, placement.catalogue());
        let size_check = placement.check_size(&machine.demand());
        let rehearse = |is_lost| rehearsal::machine(&machine, catalogue, &size_check, is_lost);
        let is_template = Kind::of(origin.object).is_some_and(Kind::is_template);
        let located = |NotReady { fault, .. }| match fault.field.starts_with("spec.") {
            true if is_template => fault.under("spec.template"),
            _ => fault,
        };
        let rehearsal = if is_running {
            let journal = stored::journals(origin).remove(machine.vm());
            let sent = journal.as_ref().and_then(|it| it.record.bodies().last());
            let vm = existing.vms.get(machine.vm()).copied();
            rehearsal::running_machine(&machine, catalogue, vm, sent)
        } else {
            let all = |maintained| RunningMachine {
                created: Vec::new(),
                maintained,
            };
            rehearse(false).map(all)
        };
        let RunningMachine {
            created,
            mut maintained,
        } = self.checked(origin, rehearsal.map_err(located))?;
        let tags = maintained
            .extract_if(.., |it| it.type_ == ResourceType::Tags)
            .last();
        let is_lost = existing.lost_vms.contains(machine.vm());
        let refusal = is_lost.then(|| rehearse(true).err()).flatten();
        let deletion = self.checked(origin, machine.deletion(&[]))?;
        let disks = deletion.iter().filter(|it| it.type_ == ResourceType::Disk);
        let planned = created
            .iter()
            .chain(&maintained)
            .enumerate()
            .map(|(at, resource)| {
                let mut planned = Planned::direct(resource, entry.at);
                let is_vm = planned.id.has_type(VIRTUAL_MACHINES);
                if at < created.len() {
                    let deleted = deletion.iter().find(|it| it.id() == resource.id());
                    planned.basis.policy.part_of = deleted.and_then(|it| it.policy.part_of.clone());
                    planned.basis.policy.update = UpdatePolicy::Create;
                    if !(is_vm && tags.is_some()) {
                        (planned.basis.frozen, planned.action) = (true, Action::None);
                    }
                }
                if let Some(why) = refusal.as_ref().filter(|_| is_vm || !planned.basis.frozen) {
                    planned.freeze(&why.to_string());
                }
                if is_vm {
                    if let Some(tags) = &tags {
                        let of_body = |body: &Value| body["properties"]["tags"].clone();
                        planned.basis.tags = Some(of_body(&tags.desired.body));
                        let journal = is_running
                            .then(|| stored::journals(origin).remove(tags.id()))
                            .flatten();
                        let sent = journal.as_ref().and_then(|it| it.record.bodies().last());
                        let earlier = sent
                            .or(tags.policy.inherited.as_ref())
                            .filter(|_| is_running);
                        planned.basis.earlier_tags = earlier.map(of_body);
                    }
                    planned.basis.disks = disks.clone().map(|it| marked(it.id())).collect();
                    planned.basis.machines = Some(Machines {
                        spec: infrastructure.spec.vm.clone(),
                        at: field.to_owned(),
                        zones: parse(&planned.body["zones"]).unwrap_or_default(),
                        count: 1,
                        surge: 0,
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

    /// The valid object of `kind` that `field` refers to.
    pub(super) fn infrastructure_of(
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
