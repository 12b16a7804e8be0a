//! Which of an owner's resources are deleted, which are spared and why, and in which order.

use std::collections::BTreeMap;
use std::fmt;

use capz_arm_types::ArmId;
use serde::{Deserialize, Serialize};

use super::Ownership;
use super::contents::Inventory;
use super::types::is_container;
use crate::azure::{AGENT_POOLS, GROUPS, PEERINGS, ROLE_ASSIGNMENTS};

/// Why a resource stays in Azure. A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Spared {
    NotOurs,
    Found,
    Released,
    /// With the object, Namespace or manager whose reconcile policy forbids the deletion.
    Policy(String),
    /// With the object that has the annotation.
    Protected(String),
    /// With the object that declares it too.
    Declared(String),
    Holds(ArmId),
    NeededBy(ArmId),
    /// With the resource that the user has kept, and that holds this one.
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
    /// Why it stays whatever becomes of the others.
    pub spared: Option<Spared>,
    /// The resources that it refers to.
    pub uses: Vec<ArmId>,
}

/// What a deletion leaves in Azure.
#[derive(Clone, Debug, Default)]
pub struct Deletion {
    spared: BTreeMap<ArmId, Spared>,
    /// Each comes after those that it is spared for.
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

    /// Whether it is ours, and would have gone but for something else that stays.
    pub fn is_for_others(&self) -> bool {
        matches!(self, Self::Declared(_) | Self::Holds(_) | Self::NeededBy(_))
    }

    /// Whether all that lies in `id` stays too. A policy on a group is about the group alone: it is
    /// how users keep a group that others share.
    fn covers_contents_of(&self, id: &ArmId) -> bool {
        self.is_users_choice() && !(matches!(self, Self::Policy(_)) && id.has_type(GROUPS))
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
            Self::NoObject => write!(f, "no object stands for it; delete it in Azure"),
        }
    }
}

/// The resource that a message names in place of one of its IP configurations.
fn top_level(id: &ArmId) -> ArmId {
    match id
        .parent()
        .filter(|it| it.resource_group().is_some() && !is_container(it))
    {
        Some(parent) => top_level(&parent),
        None => id.clone(),
    }
}

impl Deletion {
    /// `nodes` may name a resource twice, and then it stays if either says so.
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
        // A node is the owner's even if the records that show it are not among the holdings.
        let is_ours = |id: &ArmId| {
            let is_in =
                |node: &Node| node.id == *id || !is_container(&node.id) && node.id.contains(id);
            inventory.is_ours(id)
                || nodes
                    .iter()
                    .any(|node| node.spared.is_none() && is_in(node))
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
            .filter(|id| inventory.maker(id) == Some(kept));
        let needed = declared.chain(attached.map(|(used, _)| used)).chain(parts);
        found.extend(needed.map(|id| (top_level(id), Spared::NeededBy(kept.clone()))));

        // AKS would refuse to lose its last system pool.
        let pools = nodes
            .iter()
            .map(|node| &node.id)
            .filter(|id| id.has_type(AGENT_POOLS));
        let pools = pools.filter(|id| id.parent().as_ref() == Some(kept));
        found.extend(pools.map(|id| (id.clone(), Spared::NeededBy(kept.clone()))));

        if self.spared[kept].covers_contents_of(kept) {
            let all = nodes
                .iter()
                .map(|node| &node.id)
                .chain(inventory.inside(kept));
            let inside = all.filter(|id| kept.contains(id));
            found.extend(inside.map(|id| (id.clone(), Spared::Inside(kept.clone()))));
        }
        found
    }

    /// Tells whether the reason is new. The user's choice replaces any other reason, since it
    /// reaches further.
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

    /// Objects are let go from the highest rank down. Wherever that is interrupted, those that remain
    /// still show why their resources stay.
    pub fn rank(&self, id: &ArmId) -> usize {
        let position = self.order.iter().position(|it| it == id);
        position.unwrap_or(usize::MAX)
    }

    /// Why a resource stays, even if nothing was known about it but where it lies.
    pub fn keeps(&self, id: &ArmId) -> Option<Spared> {
        let mut holders = std::iter::successors(id.parent(), ArmId::parent);
        let holder = holders.find(|it| {
            self.spared(it)
                .is_some_and(|reason| reason.covers_contents_of(it))
        });
        self.spared(id).cloned().or(holder.map(Spared::Inside))
    }

    /// The machines lie in `group` and use `network`. A subnet of ours outside the group must go
    /// before the group, and so be empty.
    pub fn of_machines(&self, nodes: &[Node], group: &ArmId, network: &ArmId) -> MachineDeletion {
        let going = || {
            nodes
                .iter()
                .map(|node| &node.id)
                .filter(|id| self.spared(id).is_none())
        };
        let has_subnet_outside =
            going().any(|id| network.contains(id) && !group.contains(id) && !id.has_type(PEERINGS));
        match self
            .spared(group)
            .filter(|reason| reason.covers_contents_of(group))
        {
            Some(_) => MachineDeletion::Keep(Spared::Inside(group.clone())),
            None if going().any(|id| id == group) && !has_subnet_outside => {
                MachineDeletion::WithGroup
            }
            None => MachineDeletion::Separately,
        }
    }

    /// The outermost of `nodes` that is deleted and holds `id`, so that `id` needs no request.
    pub fn goes_with<'a>(&self, nodes: &'a [Node], id: &ArmId) -> Option<&'a ArmId> {
        let ids = nodes.iter().map(|node| &node.id);
        let holders = ids.filter(|holder| *holder != id && holder.contains(id));
        holders.filter(|holder| self.spared(holder).is_none()).min()
    }

    /// The nodes that get a request of their own now: each goes after all that use it.
    pub fn next<'a>(&self, nodes: &'a [Node]) -> Vec<&'a ArmId> {
        let going = Vec::from_iter(nodes.iter().filter(|node| self.spared(&node.id).is_none()));
        let outermost = going
            .iter()
            .filter(|node| self.goes_with(nodes, &node.id).is_none());
        let outermost = Vec::from_iter(outermost.map(|node| &node.id));
        let is_free = |id: &&ArmId| {
            let mut users = going.iter().filter(|user| !id.contains(&user.id));
            !users.any(|user| user.uses.iter().any(|used| id.contains(used)))
        };
        let free = Vec::from_iter(outermost.iter().copied().filter(is_free));
        // Two groups may use each other, and then Azure sorts it out.
        if free.is_empty() { outermost } else { free }
    }
}
