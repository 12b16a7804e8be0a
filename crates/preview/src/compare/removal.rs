//! What becomes of the resources whose objects go.

use std::collections::{BTreeMap, HashMap, HashSet};

use capz_arm_types::ArmId;
use capz_plan::azure::{GROUPS, MANAGED_CLUSTERS};
use capz_plan::graph::{Desired, Resource};
use capz_plan::kinds::aso::Owner;
use capz_plan::ownership::contents::{Inventory, OwnedResources, node_group};
use capz_plan::ownership::deletion::{Deletion, Node, Spared};
use capz_plan::ownership::object::resource_ids;
use capz_plan::ownership::types::{IfFound, if_found, is_container};
use capz_plan::ownership::{ClusterId, Ownership};
use serde_json::Value;

use super::owners::{self, Owned};
use super::{Azure, Live, about, unknown};
use crate::{Action, Findings, Planned};

/// The resources that one cluster loses, or those of objects that belong to no cluster.
struct Loss<'a> {
    resources: Vec<&'a Planned>,
    /// The cluster, if it loses all.
    deleted: Option<&'a ClusterId>,
}

/// The resources that exist and that only `applied` has, in the order of their deletion.
fn losses<'a>(
    applied: &'a [Planned],
    staying: &[Planned],
    azure: &Azure,
) -> BTreeMap<&'a Option<ClusterId>, Loss<'a>> {
    let ids = HashSet::<_>::from_iter(staying.iter().map(|new| &new.id));
    let clusters = HashSet::<_>::from_iter(staying.iter().map(|new| &new.basis.cluster));
    let mut losses = BTreeMap::new();
    for old in applied
        .iter()
        .rev()
        .filter(|old| azure.get(&old.id).is_some())
    {
        let cluster = &old.basis.cluster;
        let deleted = cluster.as_ref().filter(|_| !clusters.contains(cluster));
        // What a deleted cluster shares with another is named as spared.
        if deleted.is_some() || !ids.contains(&old.id) {
            let loss = losses.entry(cluster).or_insert(Loss {
                resources: Vec::new(),
                deleted,
            });
            loss.resources.push(old);
        }
    }
    losses
}

fn why_kept(old: &Planned, owned: &Owned, staying: &[Planned]) -> Option<Spared> {
    let is_only_read = old.basis.frozen && old.basis.object.is_none();
    let restraint = || {
        old.basis
            .restraint
            .clone()
            .or(is_only_read.then_some(Spared::NotOurs))
    };
    let is_source_deleted = || {
        staying.iter().all(|new| {
            (&new.basis.owner, &new.basis.cluster) != (&old.basis.owner, &old.basis.cluster)
        })
    };
    let protection = || old.basis.protection.clone().filter(|_| is_source_deleted());
    Spared::by(&owned.ownership)
        .or_else(restraint)
        .or_else(protection)
}

pub(super) fn inventories(
    applied: &[Planned],
    staying: &[Planned],
    azure: &Azure,
) -> HashMap<Option<ClusterId>, Inventory> {
    let owners = owners::decide(applied, azure);
    let inventory = |(cluster, loss): (&Option<ClusterId>, Loss)| {
        let read = loss
            .resources
            .iter()
            .filter(|old| azure.answer(&old.id).is_some());
        let ours = Vec::from_iter(
            read.clone()
                .filter(|old| why_kept(old, &owners[&old.id], staying).is_none()),
        );
        let workload_group = read
            .clone()
            .find(|old| old.basis.is_workload_group && loss.deleted.is_some());
        let workload_group = workload_group.map(|group| &group.id);
        let is_generated = read
            .clone()
            .any(|old| old.basis.claim.generated_by.is_some());
        let is_namesake = |new: &Planned| {
            let names = new.basis.cluster.as_ref().zip(loss.deleted);
            names.is_some_and(|(other, own)| other.name == own.name)
        };
        let holdings = OwnedResources {
            cluster: loss.deleted.filter(|_| is_generated).cloned(),
            known: ours.iter().map(|old| old.id.clone()).collect(),
            node_groups: ours
                .iter()
                .filter_map(|old| node_group(&old.id, azure.get(&old.id)?))
                .collect(),
            workload_group: workload_group.cloned(),
            is_shared: workload_group
                .is_some_and(|group| staying.iter().any(|new| group.contains(&new.id))),
            has_namesake: staying.iter().any(is_namesake),
            handed_over: BTreeMap::new(),
        };
        // While a cluster lives, the manager waits for a resource in use and does not spare it.
        let roots = ours
            .iter()
            .map(|old| &old.id)
            .filter(|id| loss.deleted.is_some() || is_container(id));
        (
            cluster.clone(),
            Inventory::new(holdings, roots.chain(workload_group)),
        )
    };
    losses(applied, staying, azure)
        .into_iter()
        .map(inventory)
        .collect()
}

/// What goes and what is spared. Also notes what that means for the resources that stay.
pub(super) fn withdrawn(
    applied: &[Planned],
    staying: &[Planned],
    azure: &Azure,
    live: Option<&Live>,
    findings: &mut Findings,
) -> Vec<Planned> {
    let moved = moved(applied, staying, azure, findings);
    let (owners, unread) = (owners::decide(applied, azure), Inventory::default());
    let mut withdrawn = Vec::new();
    for (cluster, mut loss) in losses(applied, staying, azure) {
        let inventory = live
            .and_then(|live| live.inventories.get(cluster))
            .unwrap_or(&unread);
        // A set of machines with random names gives way to the machines that were listed.
        let is_listed = |id: &ArmId| {
            inventory
                .holdings()
                .workload_group
                .as_ref()
                .is_some_and(|group| group.contains(id))
        };
        loss.resources.retain(|old| {
            !moved.contains(&old.id) && (unknown::is_known(old.id.as_str()) || !is_listed(&old.id))
        });

        let node = |old: &&Planned| Node {
            id: old.id.clone(),
            spared: why_kept(old, &owners[&old.id], staying),
            uses: if owners[&old.id].ownership.may_update() {
                uses(old, azure)
            } else {
                Vec::new()
            },
        };
        let mut nodes = Vec::from_iter(loss.resources.iter().map(node));
        let declared = staying.iter().filter_map(|new| declared(new, &loss, azure));
        nodes.extend(declared);
        let deletion = Deletion::plan(&nodes, inventory);

        let planned = HashSet::<_>::from_iter(nodes.iter().map(|node| &node.id));
        let listed = inventory.all().filter(|id| !planned.contains(id));
        let listed = listed.filter(|id| {
            inventory.is_ours(id)
                || nodes
                    .iter()
                    .any(|node| node.spared.is_none() && node.id.contains(id))
        });
        let source = loss.resources.last().map_or(0, |old| old.source);
        let listed = listed
            .chain(&inventory.holdings().node_groups)
            .map(|id| unplanned(id, source));
        for mut resource in loss.resources.iter().copied().cloned().chain(listed) {
            let is_assumed = owners
                .get(&resource.id)
                .is_some_and(|owned| owned.is_assumed);
            judge(&mut resource, &deletion, &nodes, azure, is_assumed);
            // Only the manager's records show whether its maker has been deleted and passed it on.
            if let Some(Ownership::Foreign(Some(maker))) =
                owners.get(&resource.id).map(|it| &it.ownership)
                && resource.basis.claim.generated_by.is_some()
                && if_found(&resource.id) == IfFound::Borrow
                && loss.deleted.is_some()
                && staying.iter().all(|new| new.id != resource.id)
            {
                let remark = format!(
                    "{maker} created it; deleted only if that is gone, and no other cluster uses it"
                );
                resource.conclude(Action::Delete, remark);
            }
            withdrawn.push(resource);
        }
    }
    refuse_lost_parts(&withdrawn, staying, findings);
    withdrawn
}

/// A cluster's pools leave its body once it exists, but hold on to their subnets.
fn uses(resource: &Planned, azure: &Azure) -> Vec<ArmId> {
    let pools = azure
        .get(&resource.id)
        .map(|found| &found["properties"]["agentPoolProfiles"]);
    pools
        .into_iter()
        .chain([&resource.body])
        .flat_map(resource_ids)
        .collect()
}

/// The node for a resource that stays, if it is among the lost ones or lies in one.
fn declared(new: &Planned, loss: &Loss, azure: &Azure) -> Option<Node> {
    let is_held_by =
        |old: &&Planned| old.id == new.id || is_container(&old.id) && old.id.contains(&new.id);
    let holder = new
        .basis
        .cluster
        .as_ref()
        .map_or(new.basis.owner.clone(), |it| format!("Cluster {it}"));
    loss.resources.iter().any(is_held_by).then(|| Node {
        id: new.id.clone(),
        spared: Some(Spared::Declared(holder)),
        uses: uses(new, azure),
    })
}

fn unplanned(id: &ArmId, source: usize) -> Planned {
    let desired = Desired {
        id: id.clone(),
        api_version: String::new(),
        body: Value::Null,
        secrets: Vec::new(),
        depends_on: Vec::new(),
    };
    Planned::new(desired, source)
}

fn judge(
    resource: &mut Planned,
    deletion: &Deletion,
    nodes: &[Node],
    azure: &Azure,
    is_assumed: bool,
) {
    (resource.withdrawn, resource.action, resource.remark) = (true, Action::Delete, None);
    resource.depends_on.clear();
    let has_nodes_in = |node: &&Node| {
        azure
            .get(&node.id)
            .and_then(|found| node_group(&node.id, found))
            .as_ref()
            == Some(&resource.id)
    };
    let aks = nodes
        .iter()
        .filter(|node| node.id.has_type(MANAGED_CLUSTERS))
        .find(has_nodes_in)
        .map(|node| &node.id);
    if let Some(reason) = deletion.spared(aks.unwrap_or(&resource.id)) {
        resource.conclude(Action::None, format!("stays in Azure: {reason}"));
    } else if let Some(holder) = aks.or(deletion.goes_with(nodes, &resource.id)) {
        let rest = if aks.is_some() {
            ", with everything in it"
        } else {
            ""
        };
        resource.conclude(Action::Delete, format!("goes with {}{rest}", holder.name()));
        resource.deleted_with = Some(holder.clone());
    } else if is_assumed {
        resource.remark = Some("only if the manager created it".to_owned());
    } else if resource.id.has_type(GROUPS) && azure.answer(&resource.id).is_none() {
        resource.remark = Some("unless it holds something of others".to_owned());
    }
}

/// An object that is tied to one resource cannot turn to another. Returns the resources of those
/// that try.
fn moved<'a>(
    applied: &'a [Planned],
    staying: &[Planned],
    azure: &Azure,
    findings: &mut Findings,
) -> HashSet<&'a ArmId> {
    let key = |planned: &Planned| {
        Some((
            planned.object_key()?.map(str::to_owned),
            planned.basis.claim.generated_by.clone(),
        ))
    };
    let objects =
        HashMap::<_, _>::from_iter(staying.iter().filter_map(|new| Some((key(new)?, new))));
    let mut moved = HashSet::new();
    for old in applied.iter().filter(|old| azure.get(&old.id).is_some()) {
        let Some(new) = key(old)
            .and_then(|key| objects.get(&key))
            .filter(|new| new.id != old.id)
        else {
            continue;
        };
        moved.insert(&old.id);
        // One refusal is enough for a parent and all that it holds.
        let [was, is] =
            [old, new].map(|planned| planned.basis.object.as_ref().map(Resource::owner));
        let follows_parent =
            old.id.name() == new.id.name() && was == is && matches!(is, Some(Owner::Object(_)));
        if !follows_parent {
            let problem = format!(
                "its name and its place are immutable, and its object stands for {}",
                old.id
            );
            let remedy = "restore them, and make another object for the other resource";
            findings.refuse(new.source, about(new, &problem, remedy));
        }
    }
    moved
}

/// Azure deletes the parts of a resource along with it, such as the pools of an AKS cluster.
fn refuse_lost_parts(withdrawn: &[Planned], staying: &[Planned], findings: &mut Findings) {
    let deleted = withdrawn.iter().filter(|old| old.action == Action::Delete);
    let deleted = HashSet::<_>::from_iter(deleted.map(|old| &old.id));
    for resource in staying {
        if let Some(holder) = resource
            .id
            .parent()
            .filter(|parent| deleted.contains(parent))
        {
            let problem = format!("is still wanted, but would be deleted with {holder}");
            let remedy =
                "keep that one's object, or give it the reconcile policy detach-on-delete first";
            findings.refuse(resource.source, about(resource, &problem, remedy));
        }
    }
}
