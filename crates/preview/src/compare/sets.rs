//! Shows what happens to the machines of a set, and to the instances of a scale set. A *set* is a
//! control plane, MachineDeployment or MachineSet: its identical machines are one entry with a count.

use std::collections::{BTreeMap, HashMap, HashSet};

use capz_arm_types::ArmId;
use capz_json::text;
use capz_plan::azure::{INTERFACES, SCALE_SETS, VIRTUAL_MACHINES};
use capz_plan::converge::{LastApplied, Step, next_step};
use capz_plan::kinds::self_managed::machine::sets::{self, Rollout, SetPlan};
use serde_json::{Value, json};

use super::comparator::{Comparator, tags_request};
use super::limits::resized;
use super::{Live, about, fields, unknown};
use crate::topology::RANDOM;
use crate::{Action, Change, Findings, Planned};

/// The length of the random suffix that Kubernetes gives a generated name.
const SUFFIX_LENGTH: usize = 5;

/// The resource group in which to look for the machines of a set.
pub(super) fn group_of(resource: &Planned) -> Option<ArmId> {
    resource.count?;
    let group = ArmId::group(resource.id.subscription(), resource.id.resource_group()?).ok();
    group.filter(|group| unknown::is_known(group.as_str()))
}

/// Adds the changes to machines and instances. It runs after the bodies have been compared.
pub(super) fn apply(
    resources: &mut Vec<Planned>,
    comparator: &Comparator,
    has_records: bool,
    findings: &mut Findings,
) {
    // With a management cluster, each machine has an entry of its own, and a set shows only what is to come.
    let live = comparator.azure.live.filter(|_| !has_records);
    let running = live
        .map(|live| running(resources, live))
        .unwrap_or_default();
    let (mut plans, mut removals) = (HashMap::new(), Vec::new());
    for resource in resources.iter_mut().filter(|it| !it.basis.frozen) {
        let applied = comparator.applied.get(&resource.id);
        let is_replaced = comparator.azure.replaces(&resource.basis.cluster);
        let machines = running
            .get(&resource.id)
            .map(Vec::as_slice)
            .filter(|_| !is_replaced);
        if let Some(spec) = resource
            .basis
            .set
            .as_ref()
            .filter(|_| applied.is_some() || machines.is_some())
        {
            let earlier = applied.and_then(|it| it.basis.set.as_ref());
            let plan = sets::plan(&sets::Input {
                spec,
                earlier,
                body: &resource.body,
                machines,
            });
            note_machines(resource, &plan, findings);
            if applied.is_none() {
                compare_tags(resource, machines.unwrap_or_default());
            }
            plans.insert(resource.source, plan);
        } else if let Some(observed) = comparator
            .azure
            .get(&resource.id)
            .filter(|_| resource.id.has_type(SCALE_SETS))
        {
            removals.extend(scale_set(
                resource,
                observed["sku"]["capacity"].as_u64().unwrap_or_default(),
            ));
        }
    }
    for resource in resources.iter_mut() {
        let Some(plan) = plans.get(&resource.source) else {
            continue;
        };
        let adds_machines = plan.after > plan.before || plan.rollout != Rollout::None;
        if resource.count.is_some() {
            if has_records && plan.before > 0 {
                (resource.action, resource.changes) = (Action::None, Vec::new());
            }
            show(resource, plan);
        } else if has_records && resource.action == Action::Create && !adds_machines {
            // An availability set is created by its first machine.
            resource.action = Action::None;
        }
    }
    resources.append(&mut removals);
    drop_members_that_may_go(resources);
}

/// Cluster API chooses which machines of a set it deletes, so none of them may be shown as untouched.
fn drop_members_that_may_go(resources: &mut Vec<Planned>) {
    let set_of = |it: &Planned| Some((it.basis.cluster.clone(), it.basis.set_name.clone()?));
    let loses_machines = |it: &&Planned| {
        it.count.is_some()
            && (matches!(it.action, Action::Replace | Action::Unknown)
                || it.basis.running > it.count)
    };
    let sets = HashSet::<_>::from_iter(resources.iter().filter(loses_machines).filter_map(set_of));
    resources.retain(|it| {
        let is_untouched_member = it.count.is_none() && it.action == Action::None;
        !(is_untouched_member && set_of(it).is_some_and(|set| sets.contains(&set)))
    });
}

/// Adds an entry for each disk of the virtual machines that are deleted one by one.
pub(super) fn add_deleted_disks(resources: &mut Vec<Planned>, comparator: &Comparator) {
    let (mut disks, mut ids) = (Vec::new(), None);
    for vm in resources.iter().filter(|it| !it.basis.disks.is_empty()) {
        let (before, after) = (vm.basis.running.unwrap_or(0), vm.count.unwrap_or(1));
        let deleted = match vm.action {
            Action::Delete if vm.deleted_with.is_none() => after,
            Action::Replace => before,
            Action::Update => before.saturating_sub(after),
            _ => 0,
        };
        // A new template may have other disks than the machines that go.
        let earlier = comparator.applied.get(&vm.id).copied().unwrap_or(vm);
        for id in earlier.basis.disks.iter().filter(|_| deleted > 0) {
            let ids = ids
                .get_or_insert_with(|| HashSet::<_>::from_iter(resources.iter().map(|it| &it.id)));
            if !ids.contains(id) {
                let mut disk = Planned::undeclared(id.clone(), vm.source);
                (disk.action, disk.withdrawn) = (Action::Delete, vm.withdrawn);
                disk.count = vm.count.and(Some(deleted));
                disk.basis.is_replaced = vm.action == Action::Replace && after >= before;
                (disk.basis.cluster, disk.is_with_cluster) =
                    (vm.basis.cluster.clone(), vm.is_with_cluster);
                disks.push(disk);
            }
        }
    }
    resources.append(&mut disks);
}

/// Without the earlier manifests, only the running machines show that a set's tags have changed.
fn compare_tags(vm: &mut Planned, machines: &[Option<&Value>]) {
    let write = machines.iter().flatten().find_map(|&machine| {
        let desired = unknown::filled(tags_request(vm), Some(machine));
        match next_step(&desired, Some(machine), &LastApplied::new("")) {
            Step::Write(write) if !write.differences.is_empty() => Some(write),
            _ => None,
        }
    });
    if let Some(write) = write {
        (vm.action, vm.changes) = (Action::Update, fields::changes(write.differences, false));
    }
}

fn count_change(field: &str, before: u64, after: u64) -> Option<Change> {
    (before != after).then(|| Change::new(field, json!(before), json!(after)))
}

/// Updates a scale set's entry from its capacity `before`. Returns an entry for any deleted instances.
fn scale_set(resource: &mut Planned, before: u64) -> Option<Planned> {
    let (removed, added) = (
        resource.basis.removed.len() as u64,
        resource.basis.added as u64,
    );
    let after = (before + added).saturating_sub(removed);
    resource.basis.machines.as_mut()?.count = after;
    resource.replaces_nodes = removed > 0 && added > 0;
    // A rollout raises the capacity for a while. Only the count at its end is shown.
    if resource.action == Action::Update {
        resource
            .changes
            .retain(|change| change.field != "sku.capacity");
        resource
            .changes
            .extend(count_change("sku.capacity", before, after));
        resource.changes.sort_by(|a, b| a.field.cmp(&b.field));
        let is_resized = resource.changes.iter().any(|it| it.field == "sku.name");
        let kept = (is_resized && removed == 0).then(|| "its instances keep their size".to_owned());
        resource.remark = resized(before, after).or(kept).or(resource.remark.take());
    }
    let id = resource
        .id
        .child("virtualMachines", "(instances)")
        .ok()
        .filter(|_| removed > 0)?;
    let mut instances = Planned::undeclared(id, resource.source);
    instances.count = Some(removed);
    (instances.basis.cluster, instances.basis.is_replaced) =
        (resource.basis.cluster.clone(), added >= removed);
    let replaced = resource
        .replaces_nodes
        .then(|| "new instances take their place".to_owned());
    let remarks = Vec::from_iter(replaced.into_iter().chain(resized(before, after)));
    instances.conclude(
        Action::Delete,
        format!("drained first; {}", remarks.join("; ")),
    );
    Some(instances)
}

/// Copies the counts and the difference in `plan` to the set's virtual machine, and warns of lost VMs.
fn note_machines(vm: &mut Planned, plan: &SetPlan, findings: &mut Findings) {
    vm.basis.running = Some(plan.before);
    if let Some(machines) = &mut vm.basis.machines {
        machines.count = plan.after;
    }
    if let Some((pointer, before)) = plan
        .difference
        .clone()
        .filter(|_| vm.basis.unapplied.is_empty())
    {
        let after = vm.body.pointer(pointer).cloned().unwrap_or_default();
        (vm.basis.unapplied).push(Change::new(pointer[1..].replace('/', "."), before, after));
    }
    if plan.lost > 0 {
        let problem = format!(
            "Azure no longer has the virtual machine of {} of its machines, and none is created again",
            plan.lost
        );
        findings.warn(
            vm.source,
            about(vm, &problem, "delete the Machine to have it replaced"),
        );
    }
}

/// Shows the plan of a set on one of its resources.
fn show(resource: &mut Planned, plan: &SetPlan) {
    let SetPlan { before, after, .. } = *plan;
    let is_vm = resource.id.has_type(VIRTUAL_MACHINES);
    resource.count = Some(after);
    if before == 0 {
        resource.action = if after == 0 {
            Action::None
        } else {
            Action::Create
        };
        return resource.changes.clear();
    }
    let cause;
    (resource.action, cause) = match &plan.rollout {
        Rollout::Replace(cause) => (Action::Replace, Some(cause.as_str())),
        Rollout::Unknown(why) => (Action::Unknown, Some(*why)),
        Rollout::None if before != after || resource.action == Action::Update => {
            (Action::Update, None)
        }
        Rollout::None => (Action::None, None),
    };
    if cause.is_some() && !resource.basis.unapplied.is_empty() {
        resource.changes = std::mem::take(&mut resource.basis.unapplied);
    }
    resource.replaces_nodes = is_vm && resource.action == Action::Replace;
    resource.removes_nodes = (is_vm && before > after).then(|| before - after);
    resource
        .changes
        .extend(count_change("count", before, after));
    let remarks = Vec::from_iter(
        cause
            .map(str::to_owned)
            .into_iter()
            .chain(resized(before, after)),
    );
    resource.remark = (is_vm && !remarks.is_empty()).then(|| remarks.join("; "));
}

/// The machines that Azure has for each set, known by their names. One that has only its interface left
/// is `None`.
fn running<'a>(resources: &[Planned], live: &'a Live) -> HashMap<ArmId, Vec<Option<&'a Value>>> {
    let mut sets: HashMap<_, Vec<_>> = HashMap::new();
    for vm in resources.iter().filter(|it| it.basis.set.is_some()) {
        if let Some(group) = group_of(vm).filter(|it| live.machines.contains_key(it)) {
            sets.entry(group).or_default().push(&vm.id);
        }
    }
    let prefix = |id: &ArmId| {
        id.name()
            .split(RANDOM)
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    let mut running = HashMap::new();
    for (group, sets) in sets {
        running.extend(sets.iter().map(|id| ((*id).clone(), Vec::new())));
        let mut machines = BTreeMap::new();
        for item in live.machines.get(&group).into_iter().flatten() {
            let name = text(&item["name"]);
            if text(&item["type"]).eq_ignore_ascii_case(INTERFACES) {
                machines
                    .entry(name.rsplit_once("-nic").map_or("", |it| it.0))
                    .or_insert(None);
            } else {
                machines.insert(name, Some(item));
            }
        }
        for (name, vm) in machines {
            let fits = |id: &&&ArmId| {
                let rest = name.strip_prefix(&prefix(id));
                rest.is_some_and(|rest| rest.split('-').all(|part| part.len() == SUFFIX_LENGTH))
            };
            if let Some(id) = sets.iter().filter(fits).max_by_key(|id| prefix(id).len()) {
                running.entry((*id).clone()).or_default().push(vm);
            }
        }
    }
    running
}
