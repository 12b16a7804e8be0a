//! Whether a subscription can have the machines that a plan adds: their size, zones and quota.

use std::collections::{BTreeSet, HashMap};

use capz_api::Fault;
use capz_api::infrastructure::{Kind, SpotOptions, VmSpec};
use capz_arm_types::ArmId;
use serde_json::Value;

use super::{Live, about, unknown};
use crate::{Action, Findings, Machines, Planned};
use capz_plan::azure::AGENT_POOLS;
use capz_plan::kinds::self_managed::sizes::{Catalogue, Demand, Quota, region_name};

/// One region of one subscription.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub subscription: ArmId,
    pub name: String,
}

/// What a region offers. A part that could not be read is not checked.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub sizes: Option<Catalogue>,
    pub quota: Option<Quota>,
}

pub(super) fn regions(resources: &[Planned]) -> BTreeSet<Region> {
    with_regions(resources)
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
    for (resource, region, machines) in with_regions(resources) {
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
        let quota = quotas.entry(region).or_insert_with(|| quota.clone());
        let fitted = sizes.fit(&demand).and_then(|size| {
            if let Some(quota) = quota {
                quota.check(size, &demand)?;
                quota.reserve(size, &demand);
            }
            Ok(())
        });
        if let Err(unfit) = fitted {
            findings.refuse(resource.source, located(unfit.fault, resource, objects));
        }
    }
}

/// How many of a resource's machines count against the quota already.
fn running(resource: &Planned, live: &Live) -> u64 {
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
fn with_regions(resources: &[Planned]) -> impl Iterator<Item = (&Planned, Region, Machines)> {
    let locations = resources
        .iter()
        .filter_map(|r| Some((&r.id, r.body["location"].as_str()?)));
    let locations: HashMap<_, _> = locations.collect();
    resources.iter().filter_map(move |resource| {
        let machines = resource.basis.machines.clone();
        let machines = machines.or_else(|| agent_pool(resource))?;
        let location =
            (locations.get(&resource.id)).or_else(|| locations.get(&resource.id.parent()?))?;
        let subscription = Some(resource.id.subscription()).filter(|id| unknown::is_known(id))?;
        let region = Region {
            subscription: ArmId::of_subscription(subscription).ok()?,
            name: region_name(location),
        };
        Some((resource, region, machines))
    })
}

/// The nodes of an AKS agent pool, read from its request body.
fn agent_pool(resource: &Planned) -> Option<Machines> {
    if !resource.id.has_type(AGENT_POOLS) {
        return None;
    }
    let pool = &resource.body["properties"];
    let zones = capz_json::items(&pool["availabilityZones"]).filter_map(Value::as_str);
    Some(Machines {
        spec: VmSpec {
            vm_size: pool["vmSize"].as_str()?.to_owned(),
            spot_vm_options: (pool["scaleSetPriority"] == "Spot").then(SpotOptions::default),
            ..VmSpec::default()
        },
        at: "spec".to_owned(),
        zones: zones.map(str::to_owned).collect(),
        count: pool["count"].as_u64().unwrap_or_default(),
    })
}
