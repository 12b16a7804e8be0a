//! What becomes of the resources whose objects are removed. The manager's own [`OwnerResources`] decides,
//! on objects that are made to look as they would in the management cluster.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use capz_api::aso::annotation::RESOURCE_ID;
use capz_api::infrastructure::non_empty;
use capz_api::names::annotation::{OWNERSHIP, PROTECTED_BY};
use capz_arm_types::ArmId;
use capz_plan::azure::{DNS_LINKS, DNS_ZONES, GROUPS};
use capz_plan::children;
use capz_plan::graph::{ResourceRecord, UpdatePolicy};
use capz_plan::kinds::aso::{AsoResource, Owner};
use capz_plan::ownership::contents::Inventory;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::{AsoObject, annotating, resource_ids};
use capz_plan::ownership::survey::{
    DeletionPlan, DeletionScope, Disposal, OwnedObject, OwnerResources,
};
use capz_plan::ownership::types::{IfFound, if_found};
use capz_plan::ownership::{Basis, ClusterId};
use serde_json::{Value, json};

use super::owners::Owners;
use super::{Azure, Live, about, unknown};
use crate::clusters::OBJECT_PAUSED;
use crate::{Action, Findings, Planned};

/// The change from the resources that were `applied` to those that are `staying`.
pub(super) struct Removal<'a> {
    applied: Vec<&'a Planned>,
    staying: &'a [Planned],
    /// The first of `staying` for each cluster, and the IDs of all in their order.
    clusters: HashMap<&'a ClusterId, &'a Planned>,
    by_id: BTreeMap<&'a ArmId, &'a Planned>,
    azure: &'a Azure<'a>,
    owners: Owners,
    staying_owners: Owners,
}

/// The resources that one cluster loses, or the objects of no cluster in one namespace.
struct Loss<'a> {
    /// In the order of their deletion.
    resources: Vec<&'a Planned>,
    is_whole_cluster: bool,
}

impl<'a> Removal<'a> {
    pub(super) fn new(
        mut applied: Vec<&'a Planned>,
        staying: &'a [Planned],
        azure: &'a Azure<'a>,
    ) -> Self {
        let clusters = HashMap::from_iter(staying.iter().rev().map(|it| (&it.basis.cluster, it)));
        let by_id = BTreeMap::from_iter(staying.iter().map(|it| (&it.id, it)));
        let is_gone = |it: &ClusterId| !it.name.is_empty() && !clusters.contains_key(it);
        let is_lost = |old: &&&Planned| is_gone(&old.basis.cluster) || !by_id.contains_key(&old.id);
        let losers =
            HashSet::<_>::from_iter(applied.iter().filter(is_lost).map(|it| &it.basis.cluster));
        applied.retain(|it| losers.contains(&it.basis.cluster));
        // A cluster that names the resources of a deleted one does not get them. An embedded object that
        // moves within its namespace does.
        let is_taken = |old: &&&Planned| {
            let new = by_id.get(&old.id).filter(|_| is_gone(&old.basis.cluster));
            new.is_some_and(|new| {
                if_found(&old.id) != IfFound::Borrow
                    && (new.basis.claim.generated_by.is_some()
                        || new.basis.cluster.namespace != old.basis.cluster.namespace)
            })
        };
        let taken = HashSet::from_iter(applied.iter().filter(is_taken).map(|it| &it.id));
        let concerned = staying.iter().take_while(|_| !applied.is_empty());
        Self {
            owners: Owners::decide(applied.iter().copied(), azure, &HashSet::new()),
            staying_owners: Owners::decide(concerned, azure, &taken),
            applied,
            staying,
            clusters,
            by_id,
            azure,
        }
    }

    fn losses(&self) -> BTreeMap<&'a ClusterId, Loss<'a>> {
        let mut losses = BTreeMap::new();
        for &old in self
            .applied
            .iter()
            .rev()
            .filter(|old| self.azure.get(&old.id).is_some())
        {
            let cluster = &old.basis.cluster;
            let is_whole_cluster = !cluster.name.is_empty() && !self.clusters.contains_key(cluster);
            // What a deleted cluster shares with another is shown as spared.
            if is_whole_cluster || !self.by_id.contains_key(&old.id) {
                losses
                    .entry(cluster)
                    .or_insert(Loss {
                        resources: Vec::new(),
                        is_whole_cluster,
                    })
                    .resources
                    .push(old);
            }
        }
        losses
    }

    /// The ASO object of a resource as the manager would have stored it. A resource that has none gets one
    /// in the name of its source.
    fn stored(&self, resource: &Planned, owners: &Owners) -> Value {
        let (basis, observed) = (&resource.basis, self.azure.get(&resource.id));
        let in_name_of_source = || {
            let namespace = non_empty(&basis.cluster.namespace).unwrap_or("default");
            let metadata = json!({"name": basis.owner.name, "namespace": namespace});
            children::as_owned_by(
                &json!({"kind": basis.owner.kind, "metadata": metadata}),
                &basis.owner,
            )
        };
        let mut object = basis
            .object
            .as_ref()
            .map_or_else(in_name_of_source, |it| it.object().clone());
        object["status"] = observed.map(|it| resource.status(it)).into();
        let record = owners
            .get(&resource.id)
            .map(|it| it.record.clone())
            .unwrap_or_default();
        capz_json::merge(&mut object, &annotating(OWNERSHIP, &record));
        object["metadata"]["annotations"][RESOURCE_ID] = resource.id.as_str().into();
        object
    }

    /// Calls `then` with what the owner of `loss` would know, and with the others' objects that keep any of it.
    fn with_owner_resources<T>(
        &self,
        cluster: &ClusterId,
        loss: &Loss,
        then: impl FnOnce(&OwnerResources, &[AsoObject]) -> T,
    ) -> T {
        let is_only_read = |old: &&Planned| old.basis.policy.update == UpdatePolicy::Observe;
        let (read, written): (Vec<_>, Vec<_>) =
            loss.resources.iter().copied().partition(is_only_read);
        let values = Vec::from_iter(written.iter().map(|old| {
            let mut object = self.stored(old, &self.owners);
            let is_source_deleted = || {
                self.staying
                    .iter()
                    .all(|new| new.basis.owner != old.basis.owner || new.basis.cluster != *cluster)
            };
            if let Some(protector) = old
                .basis
                .protected_by
                .as_deref()
                .filter(|_| is_source_deleted())
            {
                object["metadata"]["annotations"][PROTECTED_BY] = protector.into();
            }
            object
        }));
        let objects = written.iter().zip(&values).filter_map(|(old, value)| {
            let evidence = self.owners.evidence(old, &self.owners.get(&old.id)?.record);
            let sent = if evidence.record.basis.is_ours() {
                resource_ids(&old.body)
            } else {
                Vec::new()
            };
            Some(OwnedObject {
                object: AsoObject(value),
                evidence,
                sent,
            })
        });
        let foreign = |old: &&Planned| ResourceRecord {
            id: old.id.clone(),
            ownership: Basis::Foreign.into(),
            last_sent: None,
        };
        let workload_group = written.iter().find(|old| {
            old.basis.is_workload_group
                && loss.is_whole_cluster
                && self.azure.answer(&old.id).is_some()
        });
        // The first resource of a cluster is its group, which its infrastructure object generates.
        let first = written
            .last()
            .map(|it| &it.basis)
            .filter(|it| loss.is_whole_cluster && it.claim.generated_by.is_some());
        let hold = first.and_then(|it| {
            it.protected_by
                .clone()
                .map(Spared::Protected)
                .or_else(|| it.default_policy.reason_to_spare())
        });
        let owner = OwnerResources {
            cluster: cluster.clone(),
            generates: written
                .iter()
                .any(|old| old.basis.claim.generated_by.is_some()),
            default_policy: written
                .first()
                .map(|old| old.basis.default_policy.clone())
                .unwrap_or_default(),
            objects: objects.collect(),
            notes: Vec::new(),
            deletion_scope: &DeletionScope {
                is_whole_cluster: loss.is_whole_cluster,
                direct: read.iter().map(foreign).collect(),
                workload_group: workload_group.map(|it| it.id.clone()),
                hold,
            },
        };
        let scopes = owner.scopes();
        // IDs sort as text, so all that lies in a scope starts with it.
        let inside = scopes.iter().flat_map(|scope| {
            let prefix = scope.as_str().to_lowercase();
            let after = self.by_id.range::<&ArmId, _>(scope..);
            let near =
                after.take_while(move |it| it.0.as_str().to_lowercase().starts_with(&prefix));
            near.filter(|it| scope.contains(it.0))
        });
        let inside = BTreeMap::from_iter(inside).into_values();
        let others = Vec::from_iter(inside.map(|new| self.stored(new, &self.staying_owners)));
        let keeps_any = |it: &AsoObject| {
            scopes
                .iter()
                .any(|scope| it.keeps(scope, Some(cluster)).is_some())
        };
        then(
            &owner,
            &Vec::from_iter(others.iter().map(AsoObject).filter(keeps_any)),
        )
    }

    /// What Azure must be asked for each cluster that loses resources.
    pub(super) fn inventories(&self) -> HashMap<ClusterId, Inventory> {
        let inventory = |(cluster, loss): (&ClusterId, Loss)| {
            let (owned, roots) = self.with_owner_resources(cluster, &loss, |owner, keepers| {
                owner.owned_resources(keepers)
            });
            (
                cluster.clone(),
                Inventory::new(
                    owned,
                    roots.iter().filter(|id| self.azure.answer(id).is_some()),
                ),
            )
        };
        self.losses().into_iter().map(inventory).collect()
    }

    /// What is deleted and what is spared. Also reports what that means for the resources that stay.
    pub(super) fn withdrawn(&self, live: Option<&Live>, findings: &mut Findings) -> Vec<Planned> {
        let moved = moved(&self.applied, self.staying, self.azure, findings);
        let mut withdrawn = Vec::new();
        for (cluster, mut loss) in self.losses() {
            let inventory = live
                .and_then(|live| live.inventories.get(cluster))
                .cloned()
                .unwrap_or_default();
            // The machines that Azure has listed are shown in place of a set with random names.
            let listed_group = inventory.owned_resources().workload_group.as_ref();
            let is_listed = |id: &ArmId| {
                !unknown::is_known(id.as_str())
                    && listed_group.is_some_and(|group| group.contains(id))
            };
            loss.resources
                .retain(|old| !moved.contains(&old.id) && !is_listed(&old.id));
            let Some(last) = loss.resources.last() else {
                continue;
            };
            let is_paused = self
                .clusters
                .get(cluster)
                .unwrap_or(last)
                .basis
                .is_cluster_paused;
            let plan = self.with_owner_resources(cluster, &loss, |owner, keepers| {
                owner.survey(keepers, Arc::new(inventory))
            });
            let undeclared = plan
                .undeclared()
                .into_iter()
                .map(|id| Planned::undeclared(id.clone(), last.source));
            for mut resource in loss.resources.iter().copied().cloned().chain(undeclared) {
                let is_object_paused = resource.remark.as_deref() == Some(OBJECT_PAUSED);
                (resource.withdrawn, resource.action, resource.remark) =
                    (true, Action::Delete, None);
                resource.depends_on.clear();
                (resource.basis.cluster, resource.is_with_cluster) =
                    (cluster.clone(), loss.is_whole_cluster);
                if is_paused {
                    resource.conclude(Action::None, "its Cluster is paused");
                } else if is_object_paused {
                    resource.conclude(
                        Action::None,
                        format!("{OBJECT_PAUSED}, and the deletion waits until it is resumed"),
                    );
                } else {
                    self.describe(&mut resource, &plan, &loss);
                }
                withdrawn.push(resource);
            }
        }
        refuse_lost_parts(&withdrawn, self.staying, findings);
        withdrawn
    }

    /// Explains a removed resource's fate in its remark, and cancels the deletion if `plan` spares it.
    fn describe(&self, resource: &mut Planned, plan: &DeletionPlan, loss: &Loss) {
        let (id, presumed) = (&resource.id, self.owners.get(&resource.id));
        let is_last_user = || loss.is_whole_cluster && !self.by_id.contains_key(id);
        let creator = presumed
            .and_then(|it| it.handed_over_by(id, &resource.basis.claim))
            .filter(|_| is_last_user());
        resource.remark = match (creator, plan.disposal(id)) {
            (Some(creator), _) => Some(format!(
                "{creator} created it; deleted only if that is gone, and no other cluster uses it"
            )),
            (None, Disposal::Spared(reason)) => {
                resource.action = Action::None;
                Some(format!("stays in Azure: {reason}"))
            }
            // Azure refuses to delete a zone that still has a link.
            (None, Disposal::GoesWith(holder))
                if !(id.has_type(DNS_LINKS) && holder.has_type(DNS_ZONES)) =>
            {
                let rest = if id.has_type(GROUPS) {
                    ", with everything in it"
                } else {
                    ""
                };
                Some(format!(
                    "goes with {}{rest}",
                    resource.deleted_with.insert(holder).name()
                ))
            }
            _ if presumed.is_some_and(|it| it.is_assumed) => {
                Some("only if the manager created it".to_owned())
            }
            _ if id.has_type(GROUPS) && self.azure.answer(id).is_none() => {
                Some("unless it holds something of others".to_owned())
            }
            _ => None,
        };
    }
}

/// Refuses objects that now describe a different resource than before. Returns their earlier resources.
fn moved<'a>(
    applied: &[&'a Planned],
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
    let staying = staying.iter().take_while(|_| !applied.is_empty());
    let objects = HashMap::<_, _>::from_iter(staying.filter_map(|new| Some((key(new)?, new))));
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
            [old, new].map(|planned| planned.basis.object.as_deref().map(AsoResource::owner));
        let follows_parent =
            old.id.name() == new.id.name() && was == is && matches!(is, Some(Owner::Object(_)));
        if !follows_parent {
            let problem = format!(
                "its name and its place are immutable, and its object manages {}",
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
    // What is deleted and still wanted is created again by another cluster.
    for resource in staying
        .iter()
        .filter(|it| !deleted.is_empty() && !deleted.contains(&it.id))
    {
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
