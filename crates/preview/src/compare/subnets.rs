//! Whether subnets have addresses for the nodes that a plan adds, surge nodes included.

use std::collections::{BTreeMap, HashMap};

use capz_arm_types::ArmId;
use capz_json::{items, text};
use capz_plan::azure::{AGENT_POOLS, INTERFACES, SUBNETS};
use serde_json::Value;

use super::{Live, about, capacity, unknown};
use crate::{Action, Findings, Planned};

/// AKS's default for `maxPods` when each pod has an address of the nodes' subnet.
const DEFAULT_PODS: u64 = 30;

/// The networks in which a resource gives its machines addresses.
pub(super) fn networks(resource: &Planned) -> Vec<ArmId> {
    let subnets = addresses(resource, &Value::Null).into_keys();
    subnets
        .filter_map(|it| it.parent())
        .filter(|it| unknown::is_known(it.as_str()))
        .collect()
}

pub(super) fn check(resources: &[Planned], live: &Live, findings: &mut Findings) {
    let free = live.subnet_usages.iter().filter_map(|usage| {
        let [used, limit] =
            ["currentValue", "limit"].map(|key| usage[key].as_f64().filter(|it| *it >= 0.0));
        Some((
            ArmId::parse(text(&usage["id"])).ok()?,
            (limit? - used?) as u64,
        ))
    });
    let mut free = HashMap::<_, _>::from_iter(free);
    let by_id = HashMap::<_, _>::from_iter(resources.iter().map(|it| (&it.id, it)));
    let changed = resources.iter().filter(|it| it.action != Action::None);
    for (resource, machines) in changed.filter_map(|it| Some((it, capacity::machines_of(it)?))) {
        let added = machines
            .count
            .saturating_sub(capacity::running(resource, live));
        let surge = if resource.replaces_nodes {
            machines.surge
        } else {
            0
        };
        let parent = resource.id.parent();
        let cluster = parent
            .as_ref()
            .and_then(|id| live.resources.get(id).or(Some(&by_id.get(id)?.body)));
        let interfaces = resource
            .depends_on
            .iter()
            .filter(|id| id.has_type(INTERFACES));
        let parts = interfaces
            .filter_map(|id| by_id.get(id).copied())
            .chain([resource]);
        for (subnet, each) in parts.flat_map(|it| addresses(it, cluster.unwrap_or(&Value::Null))) {
            let Some(left) = free.get_mut(&subnet) else {
                continue;
            };
            let needed = each.saturating_mul(added.saturating_add(surge));
            if needed > *left {
                let (nodes, remedy) = match surge {
                    0 => (
                        "its new nodes".to_owned(),
                        "use a larger subnet, or ask for fewer nodes",
                    ),
                    _ => (
                        capacity::surge_nodes(surge),
                        "free addresses in that subnet, or lower maxSurge",
                    ),
                };
                let problem = format!(
                    "needs {needed} addresses for {nodes}, but {} has {left} free",
                    subnet.short_name()
                );
                findings.refuse(resource.source, about(resource, &problem, remedy));
            } else {
                *left -= each.saturating_mul(added);
            }
        }
    }
}

/// How many addresses one machine takes from each subnet, by the body of its interface, its scale set or
/// its pool of the AKS `cluster`.
fn addresses(resource: &Planned, cluster: &Value) -> BTreeMap<ArmId, u64> {
    let (properties, mut taken) = (&resource.desired.body["properties"], BTreeMap::new());
    let mut take = |subnet: &Value, count: u64| {
        if let Some(subnet) = ArmId::parse(text(subnet))
            .ok()
            .filter(|it| it.has_type(SUBNETS))
        {
            *taken.entry(subnet).or_default() += count;
        }
    };
    if resource.id.has_type(AGENT_POOLS) {
        let value = |key: &str| properties.get(key).unwrap_or(&resource.basis.held[key]);
        let network = &cluster["properties"]["networkProfile"];
        let is_flat = network["networkPlugin"] == "azure"
            && network["networkPluginMode"] != "overlay"
            && value("podSubnetID").is_null();
        let pods = value("maxPods").as_u64().unwrap_or(DEFAULT_PODS);
        take(
            value("vnetSubnetID"),
            if is_flat { pods.saturating_add(1) } else { 1 },
        );
    }
    let of_scale_set = items(
        &properties["virtualMachineProfile"]["networkProfile"]["networkInterfaceConfigurations"],
    );
    for interface in of_scale_set.map(|it| &it["properties"]).chain([properties]) {
        let configurations = items(&interface["ipConfigurations"]).map(|it| &it["properties"]);
        for address in configurations.filter(|it| it["privateIPAddressVersion"] != "IPv6") {
            take(&address["subnet"]["id"], 1);
        }
    }
    taken
}
