//! Finds what someone has added by hand to a cluster's resources in Azure. The manager leaves it as it is.

use std::collections::{BTreeSet, HashSet};

use capz_arm_types::ArmId;
use capz_json::{items, text};
use capz_plan::azure::{GROUPS, MANAGED_CLUSTERS, NETWORKS, ROUTE_TABLES, SECURITY_GROUPS};
use capz_plan::ownership::contents::{Inventory, OwnedResources};
use capz_plan::ownership::tagged_cluster;
use serde_json::Value;

use super::comparator::Comparator;
use super::{Live, Questions};
use crate::{Action, Planned};

/// The lists of children in Azure's answer: the parent's type, the list, and the children's type.
const CHILDREN: [(&str, &str, &str); 5] = [
    (MANAGED_CLUSTERS, "agentPoolProfiles", "agentPools"),
    (NETWORKS, "subnets", "subnets"),
    (NETWORKS, "virtualNetworkPeerings", "virtualNetworkPeerings"),
    (ROUTE_TABLES, "routes", "routes"),
    (SECURITY_GROUPS, "securityRules", "securityRules"),
];

/// An entry for each addition to one of the `resources` that is ours.
pub(super) fn find(
    resources: &[Planned],
    applied: &[Planned],
    comparator: &Comparator,
    live: &Live,
) -> Vec<Planned> {
    let declared = HashSet::<_>::from_iter(resources.iter().chain(applied).map(|it| &it.id));
    let mut entries = Vec::new();
    for parent in resources {
        let owner = comparator.owners.get(&parent.id);
        let Some(answer) = comparator
            .azure
            .answer(&parent.id)
            .filter(|_| owner.is_some_and(|it| it.ownership.may_delete()))
        else {
            continue;
        };
        let found = match parent.id.has_type(GROUPS) {
            true => in_group(parent, answer, &declared, live),
            false => children(parent, comparator.applied.get(&parent.id).copied(), answer),
        };
        for id in found.into_iter().filter(|id| !declared.contains(id)) {
            let mut entry = Planned::undeclared(id, parent.source);
            entry.conclude(
                Action::None,
                format!(
                    "added to {} by hand, and left as it is",
                    parent.id.short_name()
                ),
            );
            (entry.added_by_hand, entry.basis.cluster) = (true, parent.basis.cluster.clone());
            entries.push(entry);
        }
    }
    entries
}

fn children(parent: &Planned, applied: Option<&Planned>, answer: &Value) -> Vec<ArmId> {
    let journal = parent
        .basis
        .records
        .as_ref()
        .and_then(|it| it.journal.as_ref());
    let planned = applied
        .into_iter()
        .chain([parent])
        .map(|it| &it.desired.body);
    let ours = Vec::from_iter(planned.chain(journal.into_iter().flat_map(|it| it.record.bodies())));
    let mut found = Vec::new();
    for (_, list, segment) in CHILDREN.iter().filter(|row| parent.id.has_type(row.0)) {
        let names = ours
            .iter()
            .flat_map(|body| items(&body["properties"][list]));
        let names = HashSet::<_>::from_iter(names.map(|it| text(&it["name"]).to_lowercase()));
        let others = items(&answer["properties"][list]).filter(|it| {
            !names.contains(&text(&it["name"]).to_lowercase()) && !is_of_cloud_provider(it)
        });
        found.extend(others.filter_map(|it| parent.id.child(segment, text(&it["name"])).ok()));
    }
    found
}

/// The cloud provider adds security rules for Services, and a route to each node's pods.
fn is_of_cloud_provider(child: &Value) -> bool {
    let (name, properties) = (text(&child["name"]), &child["properties"]);
    // Its older rules start with `a` and the UID of their Service.
    let has_uid = name
        .split('-')
        .next()
        .and_then(|it| it.strip_prefix('a'))
        .is_some_and(|uid| uid.len() == 31 && uid.chars().all(|c| c.is_ascii_hexdigit()));
    let is_pod_route = properties["nextHopType"] == "VirtualAppliance"
        && !text(&properties["addressPrefix"]).ends_with("/0");
    has_uid
        || is_pod_route
        || ["k8s-azure-lb_", "shared-"]
            .iter()
            .any(|it| name.starts_with(it))
}

/// What a deletion of the cluster would find in its group, and spare.
fn in_group(
    group: &Planned,
    answer: &Value,
    declared: &HashSet<&ArmId>,
    live: &Live,
) -> Vec<ArmId> {
    let listed = live.contents.get(&group.id).map_or(&[][..], Vec::as_slice);
    let ids = Vec::from_iter(
        listed
            .iter()
            .filter_map(|it| ArmId::parse(text(&it["id"])).ok()),
    );
    let known = ids
        .iter()
        .filter(|id| declared.contains(id))
        .chain([&group.id]);
    let owned = OwnedResources {
        cluster: Some(group.basis.cluster.clone()),
        known: BTreeSet::from_iter(known.cloned()),
        workload_group: group.basis.is_workload_group.then(|| group.id.clone()),
        ..OwnedResources::default()
    };
    let machines = live.machines.get(&group.id).map_or(&[][..], Vec::as_slice);
    let mut inventory = Inventory::new(owned, [&group.id]);
    while let Some(query) = inventory.next_query() {
        match query.collection {
            _ if query.id != group.id => {}
            None => inventory.answered(&query, std::slice::from_ref(answer)),
            Some(collection) if collection == Questions::MACHINE_LISTS[0].0 => {
                inventory.answered(&query, machines)
            }
            Some(_) => inventory.answered(&query, listed),
        }
    }
    // Another cluster's resources were not added by hand.
    let is_of_a_cluster = |id: &ArmId| {
        inventory
            .seen(id)
            .is_some_and(|it| tagged_cluster(it).is_some())
    };
    let is_top_level =
        |id: &ArmId| id.parent().as_ref() == Some(&group.id) && inventory.created_for(id).is_none();
    ids.into_iter()
        .filter(|id| is_top_level(id) && !inventory.is_ours(id) && !is_of_a_cluster(id))
        .collect()
}
