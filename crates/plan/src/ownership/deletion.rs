//! Which of an owner's resources are deleted, which are spared and why, and in which order.

use std::collections::BTreeMap;
use std::fmt;

use capz_arm_types::ArmId;
use serde::{Deserialize, Serialize};

use super::Ownership;
use super::contents::{Inventory, with_parents};
use super::types::is_container;
use crate::azure::{AGENT_POOLS, GROUPS, PEERINGS, ROLE_ASSIGNMENTS};

/// Why a resource stays in Azure. A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Spared {
    NotOurs,
    Found,
    Released,
    /// Names the object, Namespace or manager whose reconcile policy forbids the deletion.
    Policy(String),
    /// Names the object that has the deletion-protection annotation.
    Protected(String),
    /// Names another object that also declares the resource.
    Declared(String),
    Holds(ArmId),
    NeededBy(ArmId),
    /// Names the enclosing resource, which the user chose to keep.
    Inside(ArmId),
    Unlisted,
    InUse,
    /// It is ours, but has no object and is of a type that only an object can delete.
    NoObject,
}

/// What becomes of the machines of a self-managed cluster that is being deleted. A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MachineDeletion {
    /// They need no request, since the group is deleted with all that it holds.
    WithGroup,
    Separately,
    Keep(Spared),
}

/// A resource that exists, and that the owner declares.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: ArmId,
    /// Why it stays, regardless of what happens to the other resources.
    pub spared: Option<Spared>,
    /// The resources that it refers to.
    pub uses: Vec<ArmId>,
}

/// What a deletion leaves in Azure.
#[derive(Clone, Debug, Default)]
pub struct Deletion {
    spared: BTreeMap<ArmId, Spared>,
    /// The spared resources, each after those that caused it to be spared.
    order: Vec<ArmId>,
}

impl MachineDeletion {
    /// The cluster's `group`, if that is deleted with all that it holds.
    pub fn deleted_group<'a>(&self, group: &'a ArmId) -> Option<&'a ArmId> {
        (*self == Self::WithGroup).then_some(group)
    }
}

impl Spared {
    /// Why a resource of this ownership stays, if it does.
    pub fn by(ownership: &Ownership) -> Option<Self> {
        match ownership {
            Ownership::Ours => None,
            Ownership::Found => Some(Self::Found),
            Ownership::Released => Some(Self::Released),
            Ownership::Foreign(_) => Some(Self::NotOurs),
        }
    }

    /// Whether the user chose to keep it.
    pub fn is_users_choice(&self) -> bool {
        matches!(
            self,
            Self::Released | Self::Policy(_) | Self::Protected(_) | Self::Inside(_)
        )
    }

    /// Whether the resource is ours, and stays only because something else that stays needs it.
    pub fn is_for_others(&self) -> bool {
        matches!(self, Self::Declared(_) | Self::Holds(_) | Self::NeededBy(_))
    }
}

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOurs => write!(f, "it is not this cluster's"),
            Self::Found => write!(
                f,
                "it existed before its object, which does not have the reconcile policy manage"
            ),
            Self::Released => write!(f, "its ownership tag was removed"),
            Self::Policy(source) => {
                write!(f, "the reconcile policy of {source} forbids deleting it")
            }
            Self::Protected(source) => write!(f, "{source} has deletion protection"),
            Self::Declared(other) => write!(f, "{other} declares it too"),
            Self::Holds(id) => write!(f, "it holds {}, which stays", id.short_name()),
            Self::NeededBy(id) => write!(f, "{} needs it", top_level(id).short_name()),
            Self::Inside(id) => write!(f, "it lies in {}, which is kept", id.short_name()),
            Self::Unlisted => write!(f, "what it holds could not be listed"),
            Self::InUse => write!(f, "something else still uses it"),
            Self::NoObject => write!(f, "it has no ASO object; delete it in Azure"),
        }
    }
}

/// The top-level resource that `id` is a part of, such as the interface of an IP configuration.
fn top_level(id: &ArmId) -> ArmId {
    with_parents(id).last().unwrap_or_else(|| id.clone())
}

impl Deletion {
    /// `nodes` may list a resource twice. It then stays if either entry is spared.
    pub fn plan(nodes: &[Node], inventory: &Inventory) -> Self {
        let mut plan = Self::default();
        for node in nodes {
            if let Some(reason) = &node.spared {
                plan.spare(&node.id, reason.clone());
            }
        }
        for id in inventory.unlisted().filter(|id| is_container(id)) {
            plan.spare(id, Spared::Unlisted);
        }
        // A node counts as the owner's even if the inventory lacks the records that show it.
        let is_ours = |id: &ArmId| {
            let covers = |own: &ArmId| own == id || !is_container(own) && own.contains(id);
            let mut not_spared = nodes.iter().filter(|node| node.spared.is_none());
            inventory.is_ours(id) || not_spared.any(|node| covers(&node.id))
        };
        for id in inventory
            .all()
            .filter(|id| !is_ours(id) && !inventory.is_part(id))
        {
            plan.spare(id, Spared::NotOurs);
        }
        for (used, user) in inventory.attached().filter(|(_, user)| !is_ours(user)) {
            plan.spare(used, Spared::NeededBy(user.clone()));
        }

        let mut pending = Vec::from_iter(plan.spared.keys().cloned());
        while let Some(kept) = pending.pop() {
            for (id, reason) in plan.consequences(&kept, nodes, inventory) {
                if plan.spare(&id, reason) {
                    pending.push(id);
                }
            }
        }
        plan
    }

    /// What else stays because `kept` does.
    fn consequences(
        &self,
        kept: &ArmId,
        nodes: &[Node],
        inventory: &Inventory,
    ) -> Vec<(ArmId, Spared)> {
        let mut found = Vec::new();
        // A role assignment is no reason to keep its scope.
        let parent = kept.parent().filter(|it| it.resource_group().is_some());
        let parent = parent.filter(|_| !kept.has_type(ROLE_ASSIGNMENTS));
        let is_users_choice = self.spared[kept].is_users_choice();
        let parent = parent.filter(|parent| is_container(parent) || is_users_choice);
        found.extend(parent.map(|parent| (parent, Spared::Holds(kept.clone()))));

        let declared = nodes
            .iter()
            .filter(|node| node.id == *kept)
            .flat_map(|node| &node.uses);
        let attached = inventory
            .attached()
            .filter(|(_, user)| user == kept || !is_container(kept) && kept.contains(user));
        let parts = inventory
            .all()
            .filter(|id| inventory.created_for(id) == Some(kept));
        let needed = declared.chain(attached.map(|(used, _)| used)).chain(parts);
        found.extend(needed.map(|id| (top_level(id), Spared::NeededBy(kept.clone()))));

        // AKS would refuse to lose its last system pool.
        let ids = || nodes.iter().map(|node| &node.id);
        let pools =
            ids().filter(|id| id.has_type(AGENT_POOLS) && id.parent().as_ref() == Some(kept));
        found.extend(pools.map(|id| (id.clone(), Spared::NeededBy(kept.clone()))));

        if self.keeps_contents(kept) {
            let all = ids().chain(inventory.inside(kept));
            let inside = all.filter(|id| kept.contains(id));
            found.extend(inside.map(|id| (id.clone(), Spared::Inside(kept.clone()))));
        }
        found
    }

    /// Spares `id`, and returns whether the reason is new. The user's choice replaces a reason that
    /// [`Spared::is_for_others`], since it also keeps the resource's contents.
    fn spare(&mut self, id: &ArmId, reason: Spared) -> bool {
        let replaces = |earlier: &Spared| earlier.is_for_others() && reason.is_users_choice();
        let is_new = self.spared.get(id).is_none_or(replaces);
        if is_new && self.spared.insert(id.clone(), reason).is_none() {
            self.order.push(id.clone());
        }
        is_new
    }

    pub fn spared(&self, id: &ArmId) -> Option<&Spared> {
        self.spared.get(id)
    }

    /// Whether the user keeps `id` along with everything in it. A reconcile policy on a group applies to
    /// the group alone, because that is how users keep a shared group.
    fn keeps_contents(&self, id: &ArmId) -> bool {
        match self.spared(id) {
            Some(Spared::Policy(_)) => !id.has_type(GROUPS),
            reason => reason.is_some_and(Spared::is_users_choice),
        }
    }

    fn not_spared<'a>(&self, nodes: &'a [Node]) -> impl Iterator<Item = &'a Node> {
        nodes.iter().filter(|node| self.spared(&node.id).is_none())
    }

    /// The order in which objects are released: highest rank first. If that is interrupted, the
    /// remaining objects still show why their resources stay.
    pub fn rank(&self, id: &ArmId) -> usize {
        let position = self.order.iter().position(|it| it == id);
        position.unwrap_or(usize::MAX)
    }

    /// Why a resource stays, including an unknown resource inside one that the user keeps.
    pub fn keeps(&self, id: &ArmId) -> Option<Spared> {
        let mut holders = std::iter::successors(id.parent(), ArmId::parent);
        let holder = holders.find(|it| self.keeps_contents(it));
        self.spared(id).cloned().or(holder.map(Spared::Inside))
    }

    /// What happens to machines that are in `group` and use `network`. A subnet of ours outside the
    /// group must be deleted before the group, so the machines must leave it first.
    pub fn of_machines(&self, nodes: &[Node], group: &ArmId, network: &ArmId) -> MachineDeletion {
        let not_spared = || self.not_spared(nodes).map(|node| &node.id);
        let has_subnet_outside = not_spared()
            .any(|id| network.contains(id) && !group.contains(id) && !id.has_type(PEERINGS));
        if self.keeps_contents(group) {
            MachineDeletion::Keep(Spared::Inside(group.clone()))
        } else if not_spared().any(|id| id == group) && !has_subnet_outside {
            MachineDeletion::WithGroup
        } else {
            MachineDeletion::Separately
        }
    }

    /// The outermost of `nodes` that is deleted and holds `id`, so that `id` needs no request.
    pub fn goes_with<'a>(&self, nodes: &'a [Node], id: &ArmId) -> Option<&'a ArmId> {
        let ids = self.not_spared(nodes).map(|node| &node.id);
        ids.filter(|it| *it != id && it.contains(id)).min()
    }

    /// The nodes that get a DELETE now. Each is deleted after all the nodes that use it.
    pub fn next<'a>(&self, nodes: &'a [Node]) -> Vec<&'a ArmId> {
        let not_spared = Vec::from_iter(self.not_spared(nodes));
        let outermost = not_spared
            .iter()
            .filter(|node| self.goes_with(nodes, &node.id).is_none());
        let outermost = Vec::from_iter(outermost.map(|node| &node.id));
        let is_free = |id: &&ArmId| {
            let mut users = not_spared.iter().filter(|user| !id.contains(&user.id));
            !users.any(|user| user.uses.iter().any(|used| id.contains(used)))
        };
        let free = Vec::from_iter(outermost.iter().copied().filter(is_free));
        // Two groups may use each other. Both are then deleted at once, and Azure resolves the order.
        if free.is_empty() { outermost } else { free }
    }
}
