//! From all that is known about an owner's resources to the plan for their deletion.
//!
//! [`OwnerResources::scopes`] says where to look for others' objects, [`OwnerResources::holdings`] what to ask Azure,
//! and [`OwnerResources::survey`] decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use capz_arm_types::ArmId;

use super::contents::{Inventory, OwnedResources, node_group};
use super::deletion::{Deletion, Node, Spared};
use super::notes::{About, Note};
use super::object::{AsoObject, DefaultPolicy, DeleteAction};
use super::types::{IfFound, if_found, is_container};
use super::{Basis, Claim, ClusterId, Evidence};
use crate::azure::MANAGED_CLUSTERS;
use crate::graph::ResourceRecord;

/// What is being deleted besides ASO objects. The default is for a part of a cluster that lives on.
#[derive(Clone, Debug, Default)]
pub struct DeletionScope {
    pub is_whole_cluster: bool,
    /// The resources without an ASO object, with their records.
    pub direct: Vec<ResourceRecord>,
    /// For a self-managed cluster: the group of its machines.
    pub workload_group: Option<ArmId>,
    /// Why nothing at all may be deleted.
    pub hold: Option<Spared>,
}

/// An ASO object that is to go.
pub struct OwnedObject<'a> {
    pub object: AsoObject<'a>,
    pub evidence: Evidence<'a>,
    /// The IDs in the last body that was sent, where its spec may have the names of objects.
    pub sent: Vec<ArmId>,
}

/// All that an owner knows about the resources that it is to delete.
pub struct OwnerResources<'a> {
    pub cluster: ClusterId,
    /// Whether the owner generates its resources, which then have the cluster's tags.
    pub generates: bool,
    pub default_policy: DefaultPolicy,
    pub objects: Vec<OwnedObject<'a>>,
    pub notes: Vec<Note>,
    pub extent: &'a DeletionScope,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// By a request of its own.
    Deleted,
    /// Azure deletes it with this resource.
    GoesWith(ArmId),
    Spared(Spared),
}

/// What becomes of each resource of an owner that is being deleted.
pub struct DeletionPlan {
    /// The owner's resources, and then those of others that matter to them.
    nodes: Vec<Node>,
    own: usize,
    /// The resources that the owner has an ASO object for, and deletes through that.
    with_object: BTreeSet<ArmId>,
    /// The node group of each AKS cluster, and that cluster.
    node_groups: BTreeMap<ArmId, ArmId>,
    pub inventory: Arc<Inventory>,
    pub deletion: Deletion,
}

impl OwnerResources<'_> {
    fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter().filter(|_| self.extent.is_whole_cluster)
    }

    fn handed_over(&self) -> impl Iterator<Item = (ArmId, ClusterId)> {
        self.notes().filter_map(|note| match &note.about {
            About::HandedOver(from) => Some((note.id.clone(), from.clone())),
            About::Record { .. } | About::Kept(_) => None,
        })
    }

    /// The resources that would go, by the records alone.
    fn targets(&self) -> impl Iterator<Item = ArmId> {
        let nodes = self.nodes(&Inventory::default()).into_iter();
        nodes
            .filter(|node| node.spared.is_none())
            .map(|node| node.id)
    }

    fn workload_group(&self) -> Option<ArmId> {
        self.extent
            .workload_group
            .clone()
            .filter(|_| self.extent.hold.is_none())
    }

    /// The resources in which, or for which, others' objects matter.
    pub fn scopes(&self) -> BTreeSet<ArmId> {
        let handed_over = self.handed_over().map(|(id, _)| id);
        self.targets()
            .chain(handed_over)
            .chain(self.workload_group())
            .collect()
    }

    /// How to recognise the owner's resources, and the resources to ask Azure about. `keepers` are the
    /// others' objects that [keep](AsoObject::keeps) any of the scopes.
    pub fn holdings(&self, keepers: &[AsoObject]) -> (OwnedResources, BTreeSet<ArmId>) {
        let targets = BTreeSet::from_iter(self.targets());
        let mut known = targets.clone();
        let mut node_groups = Vec::new();
        for OwnedObject {
            object, evidence, ..
        } in self
            .objects
            .iter()
            .filter(|it| targets.contains(it.evidence.id))
        {
            node_groups.extend(node_group(evidence.id, &object.0["status"]));
            // Whether it is ours is left to the engine, which reads it.
            if !object.exists() && !evidence.record.basis.is_or_will_be_ours() {
                known.remove(evidence.id);
            }
        }
        let others = Vec::from_iter(
            keepers
                .iter()
                .filter_map(|it| it.cluster())
                .filter(|it| *it != self.cluster),
        );
        let holdings = OwnedResources {
            cluster: (self.extent.is_whole_cluster && self.generates).then(|| self.cluster.clone()),
            known,
            handed_over: self.handed_over().collect(),
            node_groups,
            workload_group: self.workload_group(),
            is_shared: !others.is_empty(),
            has_namesake: others.iter().any(|other| other.name == self.cluster.name),
        };
        // While a cluster lives, a resource in use is waited for and not spared.
        let mut roots = self.scopes();
        roots.retain(|id| self.extent.is_whole_cluster || is_container(id));
        (holdings, roots)
    }

    pub fn survey(&self, keepers: &[AsoObject], inventory: Arc<Inventory>) -> DeletionPlan {
        let mut nodes = self.nodes(&inventory);
        let own = nodes.len();
        for keeper in keepers {
            let node = |id| Node {
                spared: keeper.keeps(&id, Some(&self.cluster)),
                uses: keeper.uses(),
                id,
            };
            nodes.extend(keeper.id().map(node));
        }
        let ids = self.objects.iter().map(|it| it.evidence.id.clone());
        let with_object = ids
            .filter(|id| !inventory.holdings().handed_over.contains_key(id))
            .collect();
        let clusters = self
            .objects
            .iter()
            .filter(|it| it.evidence.id.has_type(MANAGED_CLUSTERS));
        let node_groups = clusters.filter_map(|it| {
            Some((
                node_group(it.evidence.id, &it.object.0["status"])?,
                it.evidence.id.clone(),
            ))
        });
        DeletionPlan {
            node_groups: node_groups.collect(),
            deletion: Deletion::plan(&nodes, &inventory),
            nodes,
            own,
            with_object,
            inventory,
        }
    }

    fn nodes(&self, inventory: &Inventory) -> Vec<Node> {
        let objects = self
            .objects
            .iter()
            .filter_map(|it| self.of_object(it, inventory));
        let direct = self
            .extent
            .direct
            .iter()
            .filter_map(|it| self.of_direct(it, inventory));
        let mut nodes = Vec::from_iter(objects.chain(direct));
        for node in self.notes().filter_map(|note| of_note(note, inventory)) {
            // A borrowed resource that has been handed over is no longer another's.
            nodes.retain(|other| other.id != node.id || other.spared != Some(Spared::NotOurs));
            nodes.push(node);
        }
        for node in &mut nodes {
            node.spared = node.spared.take().or_else(|| self.extent.hold.clone());
        }
        nodes
    }

    /// `None` if nothing shows that its resource exists, and it has not been allowed to create one.
    fn of_object(
        &self,
        OwnedObject {
            object,
            evidence,
            sent,
        }: &OwnedObject,
        inventory: &Inventory,
    ) -> Option<Node> {
        let observed = inventory
            .seen(evidence.id)
            .or(object.exists().then(|| &object.0["status"]));
        let ownership = observed.map(|observed| evidence.decide(observed).0);
        let basis = evidence.record.basis;
        let may_exist = basis.is_ours()
            || basis != Basis::Foreign && object.own_policy().is_none_or(|it| it.may_write());
        if ownership.is_none() && !may_exist {
            return None;
        }
        let refused = match object.delete_action() {
            Some(DeleteAction::Refused(reason)) => Some(reason),
            _ => None,
        };
        let spared = match ownership.as_ref().and_then(Spared::by) {
            found @ (Some(Spared::Found) | None) => {
                object.restraint(&self.default_policy).or(found).or(refused)
            }
            not_ours => not_ours,
        };
        Some(Node {
            id: evidence.id.clone(),
            spared,
            uses: [object.uses(), sent.clone()].concat(),
        })
    }

    fn of_direct(&self, direct: &ResourceRecord, inventory: &Inventory) -> Option<Node> {
        let (id, record) = (&direct.id, &direct.ownership);
        let claim = Claim {
            generated_by: Some(self.cluster.clone()),
            ..Claim::default()
        };
        let evidence = Evidence {
            id,
            claim: &claim,
            record,
            parent: None,
            earlier_claim: None,
        };
        let spared = match record.basis {
            Basis::Foreign => Some(Spared::NotOurs),
            basis if basis.is_or_will_be_ours() => inventory
                .seen(id)
                .and_then(|seen| Spared::by(&evidence.decide(seen).0)),
            _ => return None,
        };
        // One that was another's may have gone since, and then keeps nothing.
        let is_gone = inventory.seen(id).is_none()
            && id.parent().is_some_and(|it| inventory.seen(&it).is_some());
        (spared.is_none() || !is_gone).then(|| Node {
            id: id.clone(),
            spared,
            uses: direct.uses(),
        })
    }
}

fn of_note(note: &Note, inventory: &Inventory) -> Option<Node> {
    let spared = match &note.about {
        About::HandedOver(_)
            if inventory.seen(&note.id).is_none() || !inventory.is_ours(&note.id) =>
        {
            return None;
        }
        About::Record { record, .. } if !record.basis.is_ours() => return None,
        About::Record {
            policy: Some(_), ..
        } => Some(Spared::Policy("its earlier object".to_owned())),
        About::HandedOver(_) | About::Record { .. } => None,
        About::Kept(reason) => Some(reason.clone()),
    };
    Some(Node {
        id: note.id.clone(),
        spared,
        uses: note.uses.clone(),
    })
}

impl DeletionPlan {
    fn own(&self) -> &[Node] {
        &self.nodes[..self.own]
    }

    /// The owner's own resources, less those that were handed over to it.
    pub fn declared(&self) -> Vec<Node> {
        let own = self.own().iter();
        own.filter(|node| !self.inventory.holdings().handed_over.contains_key(&node.id))
            .cloned()
            .collect()
    }

    /// Whether a resource is neither spared nor deleted with another.
    pub fn needs_request(&self, id: &ArmId) -> bool {
        self.deletion.keeps(id).is_none() && self.deletion.goes_with(&self.nodes, id).is_none()
    }

    /// What is ours and is not spared, but has no ASO object to delete it.
    pub fn leftovers(&self) -> Vec<ArmId> {
        let listed = self
            .inventory
            .all()
            .filter(|id| self.inventory.is_separate(id) && self.inventory.is_ours(id));
        let ids =
            BTreeSet::from_iter(listed.chain(self.own().iter().map(|node| &node.id))).into_iter();
        ids.filter(|id| !self.with_object.contains(id) && self.deletion.keeps(id).is_none())
            .cloned()
            .collect()
    }

    /// What becomes of one resource. An AKS cluster's node group shares the fate of that cluster.
    pub fn disposal(&self, id: &ArmId) -> Disposal {
        let aks = self.node_groups.get(id);
        match (
            self.deletion.keeps(aks.unwrap_or(id)),
            aks.or(self.deletion.goes_with(&self.nodes, id)),
        ) {
            (Some(reason), _) => Disposal::Spared(reason),
            (None, Some(holder)) => Disposal::GoesWith(holder.clone()),
            (None, None) => Disposal::Deleted,
        }
    }

    /// The resources that were found in Azure and are affected, but that the owner does not declare.
    pub fn undeclared(&self) -> Vec<&ArmId> {
        let found = self
            .found()
            .filter(|id| self.nodes.iter().all(|node| node.id != **id));
        found
            .chain(&self.inventory.holdings().node_groups)
            .collect()
    }

    /// What Azure has listed that is the owner's, or lies in something that it would delete.
    fn found(&self) -> impl Iterator<Item = &ArmId> {
        let is_in_own = |id: &ArmId| {
            self.own()
                .iter()
                .any(|node| node.spared.is_none() && node.id.contains(id))
        };
        self.inventory
            .all()
            .filter(move |id| self.inventory.is_ours(id) || is_in_own(id))
    }

    /// All that Azure deletes along with `holder`.
    pub fn going_with<'a>(&'a self, holder: &'a ArmId) -> BTreeSet<&'a ArmId> {
        let own = self
            .own()
            .iter()
            .map(|node| &node.id)
            .filter(|id| holder.contains(id) && *id != holder);
        let mut contents = BTreeSet::from_iter(own.chain(self.inventory.inside(holder)));
        let has_aks = contents
            .iter()
            .copied()
            .chain([holder])
            .any(|id| id.has_type(MANAGED_CLUSTERS));
        contents.extend(
            self.inventory
                .holdings()
                .node_groups
                .iter()
                .filter(|_| has_aks),
        );
        contents
    }

    /// What stays of the owner's resources and of all that they hold, and why.
    pub fn spared(&self) -> Vec<(&ArmId, Spared)> {
        let ids = BTreeSet::from_iter(self.own().iter().map(|node| &node.id).chain(self.found()));
        ids.into_iter()
            .filter_map(|id| Some((id, self.deletion.keeps(id)?)))
            .collect()
    }

    /// The notes that keep the owner's spared resources once their objects are gone. By their tags
    /// alone they would be leftovers.
    pub fn to_keep(&self) -> Vec<Note> {
        let note = |node: &Node| {
            let reason = self.deletion.keeps(&node.id)?;
            let is_needed = self.with_object.contains(&node.id)
                && !matches!(reason, Spared::NotOurs | Spared::Found);
            is_needed.then(|| Note {
                id: node.id.clone(),
                about: About::Kept(reason),
                uses: node.uses.clone(),
            })
        };
        self.own().iter().filter_map(note).collect()
    }

    /// The notes for the clusters that keep something of ours: the last of them deletes it.
    pub fn to_hand_over(&self) -> Vec<Note> {
        let holdings = self.inventory.holdings();
        let note = |(id, reason): (&ArmId, Spared)| {
            let from = holdings.handed_over.get(id).or(holdings.cluster.as_ref())?;
            let uses = self
                .own()
                .iter()
                .find(|node| node.id == *id)
                .map(|node| node.uses.clone());
            let is_passed_on = reason.is_for_others()
                && self.inventory.is_ours(id)
                && if_found(id) != IfFound::Refuse;
            is_passed_on.then(|| Note {
                id: id.clone(),
                about: About::HandedOver(from.clone()),
                uses: uses.unwrap_or_default(),
            })
        };
        self.spared().into_iter().filter_map(note).collect()
    }
}
