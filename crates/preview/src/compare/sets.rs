//! What a change means for a set of like machines, or for a scale set.
//!
//! Cluster API changes no machine of a set. It makes new ones when the set's own spec changes, and
//! they get new interfaces, roles and extensions too. Only tags reach a machine that runs.

use std::collections::HashMap;

use capz_arm_types::ArmId;
use serde_json::{Value, json};

use super::limits::resized;
use super::{Comparison, Live, unknown};
use crate::topology::RANDOM;
use crate::{Action, Change, Planned};
use capz_plan::azure::{SCALE_SETS, VIRTUAL_MACHINES};

/// The fields of a scale set for which its instances are replaced.
const ROLLING: [&str; 2] = [
    "sku.name",
    "properties.virtualMachineProfile.storageProfile.imageReference",
];
/// What a running machine shows of the template and the version that it was made from.
const TELLING: [&str; 4] = [
    "/properties/hardwareProfile/vmSize",
    "/properties/storageProfile/imageReference/communityGalleryImageId",
    "/properties/storageProfile/imageReference/id",
    "/properties/storageProfile/imageReference/version",
];
/// The number of letters that Kubernetes draws for a name.
const DRAWN_LETTERS: usize = 5;

/// What becomes of one set.
struct Fate {
    before: u64,
    after: u64,
    /// Why its machines are replaced, if they are.
    cause: Option<String>,
}

/// The resource group in which to look for the machines that `resource` stands for.
pub(super) fn home(resource: &Planned) -> Option<ArmId> {
    let group = resource
        .count
        .and_then(|_| ArmId::group(resource.id.subscription(), resource.id.resource_group()?).ok());
    group.filter(|group| unknown::is_known(group.as_str()))
}

/// Follows the comparison of the bodies.
pub(super) fn apply(resources: &mut [Planned], comparison: &Comparison, live: Option<&Live>) {
    let running = live
        .map(|live| running(resources, live))
        .unwrap_or_default();
    let mut fates = HashMap::new();
    for resource in resources.iter_mut().filter(|it| !it.basis.frozen) {
        if resource.id.has_type(SCALE_SETS) {
            scale_set(resource);
        } else if resource.id.has_type(VIRTUAL_MACHINES) && resource.count.is_none() {
            keep_tags(resource);
        } else if resource.id.has_type(VIRTUAL_MACHINES) {
            let applied = comparison.applied.get(&resource.id).copied();
            let fate = fate(resource, applied, running.get(&resource.id));
            fates.extend(fate.map(|fate| (resource.source, fate)));
        }
    }
    for resource in resources.iter_mut().filter(|it| it.count.is_some()) {
        if let Some(fate) = fates.get(&resource.source) {
            share(resource, fate);
        }
    }
}

fn scale_set(resource: &mut Planned) {
    let changes = &resource.changes;
    let rolls = |it: &Change| ROLLING.iter().any(|field| it.field.starts_with(field));
    resource.replaces_nodes = !resource.basis.never_rolls && changes.iter().any(rolls);
    let capacity = changes.iter().find(|change| change.field == "sku.capacity");
    if let Some((before, after)) = capacity.and_then(|it| it.before.as_u64().zip(it.after.as_u64()))
    {
        resource.remark = resized(before, after);
    }
}

/// Drops the changes that only a new machine would get.
fn keep_tags(resource: &mut Planned) {
    let is_machine = resource.id.has_type(VIRTUAL_MACHINES);
    if resource.action == Action::Update && !resource.changes.is_empty() {
        (resource.changes).retain(|change| is_machine && change.field.starts_with("tags."));
        if resource.changes.is_empty() {
            resource.action = Action::None;
        }
    }
}

/// `None` for a set that is new. `running` is `None` if Azure was not asked.
fn fate(
    vm: &mut Planned,
    applied: Option<&Planned>,
    running: Option<&Vec<&Value>>,
) -> Option<Fate> {
    let before = match running {
        Some(running) => running.len() as u64,
        None => applied?.count?,
    };
    vm.basis.running = Some(before);
    if vm.basis.scaled_elsewhere && before > 0 {
        vm.count = Some(before);
    }
    let edited = applied
        .into_iter()
        .flat_map(|old| old.basis.rollout.iter().zip(&vm.basis.rollout));
    let edited: Vec<_> = edited
        .filter(|(old, new)| old != new)
        .map(|(_, new)| new.0)
        .collect();
    let mut cause = (!edited.is_empty()).then(|| format!("for a new {}", edited.join(" and ")));
    if cause.is_none()
        && let Some(change) = running.and_then(|found| outdated(vm, found))
    {
        vm.changes.push(change);
        cause = Some("since they are not as their template says".to_owned());
    }
    Some(Fate {
        before,
        after: vm.count?,
        cause,
    })
}

fn outdated(vm: &Planned, running: &[&Value]) -> Option<Change> {
    TELLING.iter().find_map(|pointer| {
        let after = vm.body.pointer(pointer)?.as_str()?;
        let mut held = running
            .iter()
            .filter_map(|found| found.pointer(pointer)?.as_str());
        Some(Change {
            field: pointer[1..].replace('/', "."),
            before: held.find(|held| !held.eq_ignore_ascii_case(after))?.into(),
            after: after.into(),
        })
    })
}

/// Gives one resource of a set the set's fate.
fn share(
    resource: &mut Planned,
    Fate {
        before,
        after,
        cause,
    }: &Fate,
) {
    let is_machine = resource.id.has_type(VIRTUAL_MACHINES);
    resource.count = Some(*after);
    if *before == 0 {
        resource.action = if *after == 0 {
            Action::None
        } else {
            Action::Create
        };
        return resource.changes.clear();
    }
    resource.remark = None;
    if cause.is_some() {
        (resource.action, resource.replaces_nodes) = (Action::Replace, is_machine);
    } else {
        keep_tags(resource);
        if resource.changes.is_empty() {
            resource.action = if before == after {
                Action::None
            } else {
                Action::Update
            };
        }
    }
    if before != after {
        resource.changes.push(Change {
            field: "count".to_owned(),
            before: json!(before),
            after: json!(after),
        });
    }
    let remarks: Vec<_> = cause
        .clone()
        .into_iter()
        .chain(resized(*before, *after))
        .collect();
    resource.remark = (is_machine && !remarks.is_empty()).then(|| remarks.join("; "));
}

/// The machines that Azure has for each set, known by their names.
fn running<'a>(resources: &[Planned], live: &'a Live) -> HashMap<ArmId, Vec<&'a Value>> {
    let mut sets: HashMap<_, Vec<_>> = HashMap::new();
    for vm in resources
        .iter()
        .filter(|it| it.id.has_type(VIRTUAL_MACHINES))
    {
        if let Some(group) = home(vm) {
            sets.entry(group).or_default().push(&vm.id);
        }
    }
    let stem = |id: &ArmId| {
        id.name()
            .split(RANDOM)
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    let mut running = HashMap::new();
    for (group, sets) in sets {
        running.extend(sets.iter().map(|id| ((*id).clone(), Vec::new())));
        for machine in live.machines.get(&group).into_iter().flatten() {
            let name = machine["name"].as_str().unwrap_or_default();
            let fits = |id: &&&ArmId| {
                let rest = name.strip_prefix(&stem(id));
                rest.is_some_and(|rest| rest.split('-').all(|part| part.len() == DRAWN_LETTERS))
            };
            if let Some(id) = sets.iter().filter(fits).max_by_key(|id| stem(id).len()) {
                running.entry((*id).clone()).or_default().push(machine);
            }
        }
    }
    running
}
