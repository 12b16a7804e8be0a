//! Checks whether Azure can allocate a machine: sizes, zones, quota and capacity.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{SCALE_SET, Size};
use crate::arm::{Arm, RequestContext, Stored};
use crate::cloud;
use crate::id::Id;
use crate::json::Json;
use crate::wire::{Failure, Outcome, Reply, require};

/// The limit that usage reports show while no quota is set.
const DEFAULT_QUOTA: u64 = 1_000_000;

/// The size of a VM, an instance or a scale set.
fn size_name(stored: &Stored) -> &str {
    stored
        .body
        .at("sku.name")
        .as_str()
        .unwrap_or(stored.body.text("properties.hardwareProfile.vmSize"))
}

/// The VMs and instances in a region of the subscription that `id` lies in.
fn machines<'a>(
    arm: &'a Arm,
    id: &Id,
    region: &'a str,
) -> impl Iterator<Item = &'a Stored> + use<'a> {
    let all = arm
        .store
        .below(&id.subscription().unwrap_or_default())
        .map(|stored| &**stored);
    all.filter(move |stored| {
        stored.kind.name.ends_with("/virtualMachines") && stored.body.text("location") == region
    })
}

fn cpus(stored: &Stored) -> u64 {
    Size::named(size_name(stored)).map_or(0, |size| size.cpus)
}

/// Refuses a VM or a scale set of `count` machines that the subscription may not run.
pub(super) fn check_allowed(arm: &Arm, new: &Stored, count: u64) -> Outcome {
    let (name, region) = (size_name(new), new.body.text("location"));
    require(
        Size::named(name).is_some(),
        "InvalidParameter",
        format!("'{name}' is not a VM size."),
    )?;
    let settings = arm.settings.subscription(&new.id);
    for zone in new
        .body
        .items("zones")
        .iter()
        .map(|zone| zone.as_str().unwrap_or_default())
    {
        require(
            cloud::zones(region).contains(&zone),
            "InvalidAvailabilityZone",
            format!("{region} has no zone '{zone}'."),
        )?;
        if settings
            .restricted_zones(name)
            .iter()
            .any(|restricted| restricted == zone)
        {
            return Err(Failure::new(
                409,
                "SkuNotAvailable",
                format!("{name} is not available in zone {zone} of {region}."),
            ));
        }
    }
    let Some(quota) = settings.core_quota else {
        return Ok(());
    };
    let (own, others): (Vec<_>, Vec<_>) = machines(arm, &new.id, region).partition(|machine| {
        machine.id.is_within(&new.id)
            || super::flexible::owning_scale_set(machine).as_ref() == Some(&new.id)
    });
    let [own, others] = [own, others].map(|machines| machines.into_iter().map(cpus).sum::<u64>());
    let wanted = count * cpus(new);
    if wanted > own && others + wanted > quota {
        let message = format!(
            "The operation would exceed the approved Total Regional Cores quota in {region}. Limit: {quota}, in use: {}, more required: {}.",
            own + others,
            wanted - own
        );
        return Err(Failure::new(409, "OperationNotAllowed", message));
    }
    Ok(())
}

/// Fails if a zone has no capacity for one more machine of `owner`. The zone `""` means machines
/// without a zone.
pub(super) fn check_capacity(arm: &Arm, owner: &Stored, zone: &str) -> Outcome {
    let Some(&Some(room)) = arm.settings.subscription(&owner.id).zone_capacity.get(zone) else {
        return Ok(());
    };
    let is_there = |machine: &&Stored| {
        machine.id != owner.id && zone_of(machine) == zone && machine.state != "Failed"
    };
    if (machines(arm, &owner.id, owner.body.text("location"))
        .filter(is_there)
        .count() as u64)
        < room
    {
        return Ok(());
    }
    let code = if zone.is_empty() {
        "AllocationFailed"
    } else {
        "ZonalAllocationFailed"
    };
    Err(Failure::new(
        409,
        code,
        format!(
            "There is no capacity for another {} here.",
            size_name(owner)
        ),
    ))
}

pub(super) fn zone_of(machine: &Stored) -> &str {
    machine
        .body
        .items("zones")
        .first()
        .and_then(Value::as_str)
        .unwrap_or_default()
}

pub(super) fn usages(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let region = cloud::region_name(ctx.id.name());
    let quota = arm
        .settings
        .subscription(ctx.id)
        .core_quota
        .unwrap_or(DEFAULT_QUOTA);
    let everything = arm.store.below(&ctx.id.subscription().unwrap_or_default());
    let scale_sets =
        everything.filter(|stored| stored.is(&SCALE_SET) && stored.body.text("location") == region);
    let mut usages = BTreeMap::from([
        ("cores".to_owned(), (0, quota)),
        ("virtualMachines".to_owned(), (0, 25_000)),
        (
            "virtualMachineScaleSets".to_owned(),
            (scale_sets.count() as u64, 2500),
        ),
    ]);
    for machine in machines(arm, ctx.id, &region) {
        let family = Size::named(size_name(machine)).map(|size| (size.family(), size.cpus));
        let counts = [
            ("cores".to_owned(), cpus(machine)),
            ("virtualMachines".to_owned(), 1),
        ];
        for (name, amount) in counts.into_iter().chain(family) {
            usages.entry(name).or_insert((0, quota)).0 += amount;
        }
    }
    Ok(arm.page(ctx, usages.iter().map(|usage| (usage.0.as_str(), usage)), |(name, (used, limit))| {
        json!({"name": {"value": name, "localizedValue": name}, "currentValue": used, "limit": limit, "unit": "Count"})
    }))
}
