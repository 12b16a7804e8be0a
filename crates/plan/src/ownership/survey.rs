//! Plans the deletion of an owner's resources.
//!
//! [`OwnerResources::scopes`] says where to look for other owners' objects,
//! [`OwnerResources::owned_resources`] says what to ask Azure, and [`OwnerResources::survey`] makes the plan.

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

/// What is being deleted besides ASO objects. The default suits deleting one part of a live cluster.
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

/// An ASO object that is to be deleted.
pub struct OwnedObject<'a> {
    pub object: AsoObject<'a>,
    pub evidence: Evidence<'a>,
    /// The resource IDs in the last body that was sent. The spec may refer to them only by object name.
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
    pub deletion_scope: &'a DeletionScope,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// It gets its own DELETE.
    Deleted,
    /// Azure deletes it with this resource.
    GoesWith(ArmId),
    Spared(Spared),
}

/// What becomes of each resource of an owner that is being deleted.
pub struct DeletionPlan {
    /// The owner's resources, which are the first `owner_count`, then related ones of other owners.
    nodes: Vec<Node>,
    owner_count: usize,
    /// The resources that the owner has an ASO object for, and deletes through that.
    with_object: BTreeSet<ArmId>,
    /// The node group of each AKS cluster, and that cluster.
    node_groups: BTreeMap<ArmId, ArmId>,
    pub inventory: Arc<Inventory>,
    pub deletion: Deletion,
}

impl OwnedObject<'_> {
    fn node_group(&self) -> Option<ArmId> {
        node_group(self.evidence.id, &self.object.0["status"])
    }
}

impl OwnerResources<'_> {
    fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes
            .iter()
            .filter(|_| self.deletion_scope.is_whole_cluster)
    }

    fn handed_over(&self) -> impl Iterator<Item = (ArmId, ClusterId)> {
        self.notes().filter_map(|note| match &note.about {
            About::HandedOver(from) => Some((note.id.clone(), from.clone())),
            About::Record { .. } | About::Kept(_) => None,
        })
    }

    /// The resources that would be deleted, judging by the records alone.
    fn targets(&self) -> impl Iterator<Item = ArmId> {
        let nodes = self.nodes(&Inventory::default()).into_iter();
        nodes
            .filter(|node| node.spared.is_none())
            .map(|node| node.id)
    }

    fn workload_group(&self) -> Option<ArmId> {
        self.deletion_scope
            .workload_group
            .clone()
            .filter(|_| self.deletion_scope.hold.is_none())
    }

    /// The resources for which, or for whose contents, other owners' objects must be looked up.
    pub fn scopes(&self) -> BTreeSet<ArmId> {
        let handed_over = self.handed_over().map(|(id, _)| id);
        self.targets()
            .chain(handed_over)
            .chain(self.workload_group())
            .collect()
    }

    /// How to recognise the owner's resources, and the resources to ask Azure about. `keepers` are the
    /// others' objects that [keep](AsoObject::keeps) any of the scopes.
    pub fn owned_resources(&self, keepers: &[AsoObject]) -> (OwnedResources, BTreeSet<ArmId>) {
        let targets = BTreeSet::from_iter(self.targets());
        let mut known = targets.clone();
        let mut node_groups = Vec::new();
        for owned in self
            .objects
            .iter()
            .filter(|it| targets.contains(it.evidence.id))
        {
            let evidence = &owned.evidence;
            node_groups.extend(owned.node_group());
            // The engine decides whether it is ours when it reads the resource.
            if !owned.object.exists() && !evidence.record.basis.is_or_will_be_ours() {
                known.remove(evidence.id);
            }
        }
        let others = keepers.iter().filter_map(|it| it.cluster());
        let others = Vec::from_iter(others.filter(|it| *it != self.cluster));
        let owned_resources = OwnedResources {
            cluster: (self.deletion_scope.is_whole_cluster && self.generates)
                .then(|| self.cluster.clone()),
            known,
            handed_over: self.handed_over().collect(),
            node_groups,
            workload_group: self.workload_group(),
            is_shared: !others.is_empty(),
            has_namesake: others.iter().any(|other| other.name == self.cluster.name),
        };
        // If the cluster stays, a resource that is in use is waited for rather than spared.
        let mut roots = self.scopes();
        roots.retain(|id| self.deletion_scope.is_whole_cluster || is_container(id));
        (owned_resources, roots)
    }

    /// Decides what is deleted and what stays. `keepers` are as for [`Self::owned_resources`].
    pub fn survey(&self, keepers: &[AsoObject], inventory: Arc<Inventory>) -> DeletionPlan {
        let mut nodes = self.nodes(&inventory);
        let owner_count = nodes.len();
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
            .filter(|id| !inventory.owned_resources().handed_over.contains_key(id))
            .collect();
        let node_groups = self
            .objects
            .iter()
            .filter(|it| it.evidence.id.has_type(MANAGED_CLUSTERS))
            .filter_map(|it| Some((it.node_group()?, it.evidence.id.clone())));
        DeletionPlan {
            node_groups: node_groups.collect(),
            deletion: Deletion::plan(&nodes, &inventory),
            nodes,
            owner_count,
            with_object,
            inventory,
        }
    }

    /// The owner's resources, from its ASO objects, its direct resources and its notes.
    fn nodes(&self, inventory: &Inventory) -> Vec<Node> {
        let (objects, direct) = (self.objects.iter(), self.deletion_scope.direct.iter());
        let mut nodes = Vec::from_iter(objects.filter_map(|it| self.of_object(it, inventory)));
        nodes.extend(direct.filter_map(|it| self.of_direct(it, inventory)));
        for node in self.notes().filter_map(|note| of_note(note, inventory)) {
            // A borrowed resource becomes ours once it has been handed over.
            nodes.retain(|other| other.id != node.id || other.spared != Some(Spared::NotOurs));
            nodes.push(node);
        }
        for node in &mut nodes {
            node.spared = node
                .spared
                .take()
                .or_else(|| self.deletion_scope.hold.clone());
        }
        nodes
    }

    /// `None` if nothing shows that its resource exists, and it has not been allowed to create one.
    fn of_object(&self, owned: &OwnedObject, inventory: &Inventory) -> Option<Node> {
        let (object, evidence) = (owned.object, &owned.evidence);
        let observed = inventory
            .seen(evidence.id)
            .or(object.exists().then(|| &object.0["status"]));
        let ownership = observed.map(|observed| evidence.decide(observed).0);
        let basis = evidence.record.basis;
        let may_exist = basis.is_ours() || basis != Basis::Foreign && object.allows_writes();
        if ownership.is_none() && !may_exist {
            return None;
        }
        let refused = match object.delete_action() {
            Some(DeleteAction::Refused(reason)) => Some(reason),
            _ => None,
        };
        let spared = match ownership.as_ref().and_then(Spared::by) {
            found @ (Some(Spared::Found) | None) => object
                .reason_to_spare(&self.default_policy)
                .or(found)
                .or(refused),
            not_ours => not_ours,
        };
        Some(Node {
            id: evidence.id.clone(),
            spared,
            uses: [object.uses(), owned.sent.clone()].concat(),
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
        // A resource that would be spared may no longer exist, and then keeps nothing else.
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
    fn owner_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().take(self.owner_count)
    }

    fn own_ids(&self) -> impl Iterator<Item = &ArmId> {
        self.owner_nodes().map(|node| &node.id)
    }

    /// The owner's own resources, less those that were handed over to it.
    pub fn declared(&self) -> Vec<Node> {
        let handed_over = &self.inventory.owned_resources().handed_over;
        let own = self
            .owner_nodes()
            .filter(|it| !handed_over.contains_key(&it.id));
        own.cloned().collect()
    }

    /// Whether a resource is neither spared nor deleted with another.
    pub fn needs_request(&self, id: &ArmId) -> bool {
        self.deletion.keeps(id).is_none() && self.deletion.goes_with(&self.nodes, id).is_none()
    }

    /// What is ours and is not spared, but has no ASO object to delete it.
    pub fn leftovers(&self) -> Vec<ArmId> {
        let inventory = &self.inventory;
        let listed = inventory
            .all()
            .filter(|id| inventory.is_separate(id) && inventory.is_ours(id));
        let mut ids = BTreeSet::from_iter(listed.chain(self.own_ids()));
        ids.retain(|id| !self.with_object.contains(id) && self.deletion.keeps(id).is_none());
        ids.into_iter().cloned().collect()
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
            .chain(&self.inventory.owned_resources().node_groups)
            .collect()
    }

    /// What Azure has listed that is the owner's, or lies in something that it would delete.
    fn found(&self) -> impl Iterator<Item = &ArmId> {
        let is_in_own = |id: &ArmId| {
            self.owner_nodes()
                .any(|node| node.spared.is_none() && node.id.contains(id))
        };
        self.inventory
            .all()
            .filter(move |id| self.inventory.is_ours(id) || is_in_own(id))
    }

    /// All that Azure deletes along with `holder`.
    pub fn going_with<'a>(&'a self, holder: &'a ArmId) -> BTreeSet<&'a ArmId> {
        let own = self
            .own_ids()
            .filter(|id| holder.contains(id) && *id != holder);
        let mut contents = BTreeSet::from_iter(own.chain(self.inventory.inside(holder)));
        if holder.has_type(MANAGED_CLUSTERS)
            || contents.iter().any(|id| id.has_type(MANAGED_CLUSTERS))
        {
            contents.extend(&self.inventory.owned_resources().node_groups);
        }
        contents
    }

    /// What stays of the owner's resources and of all that they hold, and why.
    pub fn spared(&self) -> Vec<(&ArmId, Spared)> {
        let ids = BTreeSet::from_iter(self.own_ids().chain(self.found()));
        ids.into_iter()
            .filter_map(|id| Some((id, self.deletion.keeps(id)?)))
            .collect()
    }

    /// The notes that protect the owner's spared resources after their objects are gone. Without them,
    /// their tags would make them look like leftovers.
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
        self.owner_nodes().filter_map(note).collect()
    }

    /// The notes that hand our resources over to the clusters that still use them. The last one deletes
    /// them.
    pub fn to_hand_over(&self) -> Vec<Note> {
        let owned_resources = self.inventory.owned_resources();
        let note = |(id, reason): (&ArmId, Spared)| {
            let from = owned_resources
                .handed_over
                .get(id)
                .or(owned_resources.cluster.as_ref())?;
            let node = self.owner_nodes().find(|node| node.id == *id);
            let is_passed_on = reason.is_for_others()
                && self.inventory.is_ours(id)
                && if_found(id) != IfFound::Refuse;
            is_passed_on.then(|| Note {
                id: id.clone(),
                about: About::HandedOver(from.clone()),
                uses: node.map(|node| node.uses.clone()).unwrap_or_default(),
            })
        };
        self.spared().into_iter().filter_map(note).collect()
    }
}
