//! Whether a subscription can have the machines that a plan adds: their size, zones and quota.

use std::collections::{BTreeSet, HashMap};

use capz_api::Fault;
use capz_api::infrastructure::{IntOrPercent, Kind, SpotOptions, VmSpec};
use capz_arm_types::ArmId;
use serde_json::Value;

use super::{Live, about, unknown};
use crate::{Action, Findings, Machines, Planned};
use capz_plan::azure::AGENT_POOLS;
use capz_plan::kinds::aks::OfferedVersions;
use capz_plan::kinds::self_managed::sizes::{Catalogue, Demand, Quota, region_name};

/// One region of one subscription.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub subscription: ArmId,
    pub name: String,
}

impl Region {
    /// `None` if the subscription is not known.
    pub(crate) fn of(subscription: &str, location: &str) -> Option<Self> {
        Some(Self {
            subscription: ArmId::of_subscription(subscription)
                .ok()
                .filter(|_| unknown::is_known(subscription))?,
            name: region_name(location),
        })
    }
}

/// What a region offers. A part that could not be read is not checked.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub sizes: Option<Catalogue>,
    pub quota: Option<Quota>,
    pub versions: Option<OfferedVersions>,
}

pub(super) fn regions<'a>(resources: impl Iterator<Item = &'a Planned>) -> BTreeSet<Region> {
    with_regions(resources.collect())
        .map(|(_, region, _)| region)
        .collect()
}

/// Refuses new or changed machines that their region does not offer, or that exceed its quota.
pub(super) fn check(
    resources: &[Planned],
    live: &Live,
    objects: &[Value],
    findings: &mut Findings,
) {
    let mut quotas: HashMap<Region, Option<Quota>> = HashMap::new();
    let mut surges = Vec::new();
    for (resource, region, machines) in with_regions(resources.iter().collect()) {
        let offer = live.regions.get(&region);
        let Some((sizes, quota)) = offer.and_then(|it| Some((it.sizes.as_ref()?, &it.quota)))
        else {
            continue;
        };
        let running = running(resource, live);
        let count = machines.count.saturating_sub(running);
        let is_touched =
            resource.action != Action::None || !live.resources.contains_key(&resource.id);
        if resource.basis.frozen
            || !is_touched
            || (count == 0 && running > 0 && !resource.replaces_nodes)
        {
            continue;
        }
        let demand = Demand {
            spec: &machines.spec,
            at: &machines.at,
            zones: &machines.zones,
            count,
        };
        let quota = quotas
            .entry(region.clone())
            .or_insert_with(|| quota.clone());
        let fitted = sizes.fit(&demand).and_then(|size| {
            if let Some(quota) = quota {
                quota.check(size, &demand)?;
                quota.reserve(size, &demand);
            }
            Ok(())
        });
        match fitted {
            Err(unfit) => findings.refuse(resource.source, located(unfit.fault, resource, objects)),
            Ok(()) if resource.replaces_nodes => surges.push((resource, region, sizes, machines)),
            Ok(()) => {}
        }
    }
    // A rollout gives its surge back, so one that fits alone only has to wait for the others.
    let mut during_rollouts = quotas.clone();
    for (resource, region, sizes, machines) in surges {
        let demand = Demand {
            spec: &machines.spec,
            at: &machines.at,
            zones: &machines.zones,
            count: machines.surge,
        };
        let (Some(size), Some(Some(alone)), Some(Some(together))) = (
            sizes.size(&machines.spec.vm_size),
            quotas.get(&region),
            during_rollouts.get_mut(&region),
        ) else {
            continue;
        };
        let surge = surge_nodes(machines.surge);
        if let Err(why) = alone.check(size, &demand) {
            let problem = format!("for {surge}, {}", why.fault.problem);
            findings.refuse(
                resource.source,
                about(resource, &problem, "raise the quota, or lower maxSurge"),
            );
        } else if let Err(why) = together.check(size, &demand) {
            let problem = format!(
                "for {surge} beside those of the other rollouts, {}",
                why.fault.problem
            );
            findings.warn(
                resource.source,
                about(
                    resource,
                    &problem,
                    "raise the quota, or upgrade fewer at a time",
                ),
            );
        } else {
            together.reserve(size, &demand);
        }
    }
}

pub(super) fn surge_nodes(count: u64) -> String {
    format!("{count} surge node{}", if count == 1 { "" } else { "s" })
}

/// How many of a resource's machines count against the quota already.
pub(super) fn running(resource: &Planned, live: &Live) -> u64 {
    let Some(observed) = live.resources.get(&resource.id) else {
        return resource.basis.running.unwrap_or(0);
    };
    let count = observed["properties"]["count"].as_u64();
    count.or(observed["sku"]["capacity"].as_u64()).unwrap_or(1)
}

/// Points a fault at the field with the size, which differs by the kind of the resource's source.
fn located(fault: Fault, resource: &Planned, objects: &[Value]) -> Fault {
    match Kind::of(&objects[resource.source]) {
        // The source of a set only refers to the spec.
        _ if resource.count.is_some() => about(resource, &fault.problem, &fault.remedy),
        _ if resource.basis.machines.is_some() => fault,
        Some(Kind::ManagedMachinePool) => Fault {
            field: "spec.sku".to_owned(),
            ..fault
        },
        _ => about(resource, &fault.problem, &fault.remedy),
    }
}

/// Each resource that runs machines, and where.
fn with_regions(resources: Vec<&Planned>) -> impl Iterator<Item = (&Planned, Region, Machines)> {
    let locations = resources
        .iter()
        .filter_map(|r| Some((&r.id, r.body["location"].as_str()?)));
    let locations: HashMap<_, _> = locations.collect();
    resources.into_iter().filter_map(move |resource| {
        let machines = machines_of(resource)?;
        let location =
            (locations.get(&resource.id)).or_else(|| locations.get(&resource.id.parent()?))?;
        Some((
            resource,
            Region::of(resource.id.subscription(), location)?,
            machines,
        ))
    })
}

pub(super) fn machines_of(resource: &Planned) -> Option<Machines> {
    resource
        .basis
        .machines
        .clone()
        .or_else(|| agent_pool(resource))
}

/// The nodes of an AKS agent pool, read from its request body.
fn agent_pool(resource: &Planned) -> Option<Machines> {
    if !resource.id.has_type(AGENT_POOLS) {
        return None;
    }
    let pool = &resource.desired.body["properties"];
    let held = &resource.basis.held;
    let value = |key: &str| pool.get(key).unwrap_or(&held[key]);
    let count = value("count").as_u64().unwrap_or_default();
    let surge = [pool, held]
        .into_iter()
        .find_map(|it| it["upgradeSettings"]["maxSurge"].as_str());
    // AKS takes a number as text too. Without a setting, it adds one node.
    let surge = surge.unwrap_or("1");
    let surge = surge.parse().map_or_else(
        |_| IntOrPercent::Percent(surge.to_owned()),
        IntOrPercent::Count,
    );
    let zones = capz_json::items(&pool["availabilityZones"]).filter_map(Value::as_str);
    Some(Machines {
        spec: VmSpec {
            vm_size: value("vmSize").as_str()?.to_owned(),
            spot_vm_options: (value("scaleSetPriority") == "Spot").then(SpotOptions::default),
            ..VmSpec::default()
        },
        at: "spec".to_owned(),
        zones: zones.map(str::to_owned).collect(),
        count,
        surge: surge
            .hundredths_of(count)
            .unwrap_or_default()
            .div_ceil(100)
            .min(count),
    })
}
