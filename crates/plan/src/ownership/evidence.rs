//! The ownership decision for one resource.

use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_api::names::tag;
use capz_arm_types::ArmId;
use serde_json::Value;

use super::cluster::{tag_of, tagged_cluster};
use super::object::resource_ids;
use super::types::{IfFound, has_tags, if_found, is_container};
use super::{Basis, ClusterId, OwnershipRecord};
use crate::azure::{AGENT_POOLS, GROUPS};

/// An object's claim to a resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Claim {
    /// The cluster that generates the resource. `None` for an ASO object that a user wrote.
    pub generated_by: Option<ClusterId>,
    /// Whether the user explicitly adopted the resource for this object.
    pub is_adopted: bool,
    /// A resource that is known to be ours. Its children and the resources that refer to it are ours
    /// too, such as the extension of a VM or the peering of a network.
    pub part_of: Option<ArmId>,
    /// The system-assigned identity of a machine of ours. A role that is assigned to it is ours too.
    pub principal: Option<String>,
}

/// All that is known about a resource besides Azure's answer.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    pub id: &'a ArmId,
    pub claim: &'a Claim,
    pub record: &'a OwnershipRecord,
    /// The record of the resource that holds it, if that is the same cluster's.
    pub parent: Option<&'a OwnershipRecord>,
    /// Who has an earlier claim to the resource in this management cluster, formatted for a message.
    pub earlier_claim: Option<&'a str>,
}

/// Who owns an existing resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// It may be changed and deleted.
    Ours,
    /// A user's ASO object found it. It may be changed, but not deleted.
    Found,
    /// It was ours until someone removed the ownership tag. It stays, with all that it holds.
    Released,
    /// It belongs to someone else, who is named if known.
    Foreign(Option<String>),
}

/// What a resource is read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Read,
    Write,
    Delete,
}

/// What to do when Azure answers that a resource does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    /// Accept the answer.
    Believe,
    /// The resource has been seen, so its parent's list must confirm that it is gone.
    Confirm,
    /// Someone else is responsible for creating it.
    Leave,
}

impl Ownership {
    pub fn may_update(&self) -> bool {
        matches!(self, Self::Ours | Self::Found)
    }

    pub fn may_delete(&self) -> bool {
        *self == Self::Ours
    }
}

impl Evidence<'_> {
    /// Decides who owns the resource, given Azure's answer. Also returns the record to store.
    pub fn decide(&self, observed: &Value) -> (Ownership, OwnershipRecord) {
        let (ownership, basis) = match (self.earlier_claim, &self.claim.generated_by) {
            (Some(holder), cluster) => {
                let ownership = Ownership::Foreign(Some(holder.to_owned()));
                // The tags name this cluster, which the other claimant has yet to see: keep the record.
                if cluster.as_ref().is_some_and(|it| it.is_named_on(observed)) {
                    return (ownership, self.record.clone());
                }
                (ownership, Basis::Foreign)
            }
            (None, Some(cluster)) => self.decide_generated(cluster, observed),
            (None, None) => self.decide_user_written(observed),
        };
        (ownership, self.record.with(basis, observed))
    }

    /// The decision for a resource that `cluster` generates. The first rule that matches wins.
    fn decide_generated(&self, cluster: &ClusterId, observed: &Value) -> (Ownership, Basis) {
        let (basis, has_tags) = (self.record.basis, has_tags(self.id));
        let is_tagged = cluster.is_tagged_on(observed);
        let ours = |basis| (Ownership::Ours, basis);
        let foreign = || {
            let holder = tagged_cluster(observed).map(|name| format!("Cluster {name}"));
            (Ownership::Foreign(holder), Basis::Foreign)
        };
        let is_adopted = self.claim.is_adopted || basis == Basis::Adopted;
        match basis {
            _ if is_tagged && basis.is_ours() && basis != Basis::Adopted => ours(basis),
            _ if is_adopted && is_tagged => ours(Basis::Tagged),
            _ if is_adopted && !self.record.is_replaced_by(observed) => ours(Basis::Adopted),
            Basis::Foreign | Basis::Found => foreign(),
            _ if cluster.other_tagged_on(observed).is_some() => foreign(),
            Basis::Creating if is_tagged || !has_tags => ours(Basis::Created),
            Basis::Created | Basis::Inherited | Basis::Tagged | Basis::Adopted => {
                if self.record.is_replaced_by(observed) {
                    foreign()
                } else if has_tags && is_container(self.id) {
                    (Ownership::Released, basis)
                } else {
                    ours(basis)
                }
            }
            Basis::Unknown | Basis::Missing | Basis::Creating => {
                if is_tagged {
                    ours(Basis::Tagged)
                } else if is_container(self.id) && tag_of(observed, tag::CLUSTER).is_some() {
                    (Ownership::Released, Basis::Tagged)
                } else if self.is_part(observed) {
                    ours(Basis::Inherited)
                } else if self.came_with_parent() {
                    ours(Basis::Created)
                } else if !has_tags && self.has_parent_without_history() {
                    ours(Basis::Tagged)
                } else {
                    foreign()
                }
            }
        }
    }

    fn decide_user_written(&self, observed: &Value) -> (Ownership, Basis) {
        let basis = match self.record.basis {
            _ if self.record.is_replaced_by(observed) => Basis::Found,
            Basis::Creating => Basis::Created,
            Basis::Unknown | Basis::Missing if self.came_with_parent() => Basis::Created,
            basis if basis.is_ours() => basis,
            _ => Basis::Found,
        };
        match basis.is_ours() || self.claim.is_adopted {
            true => (Ownership::Ours, basis),
            false => (Ownership::Found, basis),
        }
    }

    /// Whether [`Claim::part_of`] or [`Claim::principal`] covers the resource.
    fn is_part(&self, observed: &Value) -> bool {
        let is_in =
            |whole: &ArmId| whole.contains(self.id) || resource_ids(observed).contains(whole);
        let assignee = observed["properties"]["principalId"].as_str();
        let is_its_role = (self.claim.principal.as_deref().zip(assignee))
            .is_some_and(|(own, found)| own.eq_ignore_ascii_case(found));
        is_its_role || self.claim.part_of.as_ref().is_some_and(is_in)
    }

    /// Whether it is an agent pool that our request for its AKS cluster created.
    fn came_with_parent(&self) -> bool {
        let lists_it = |parent: &OwnershipRecord| {
            parent.basis.is_ours() && parent.first_pools.iter().any(|name| name == self.id.name())
        };
        self.id.has_type(AGENT_POOLS) && self.parent.is_some_and(lists_it)
    }

    /// If we created the parent, we have a record of each child that we added. Otherwise only the
    /// parent can show who owns a child without tags.
    fn has_parent_without_history(&self) -> bool {
        let is_nested = self.id.parent().is_some_and(|id| !id.has_type(GROUPS));
        let parent = self.parent.filter(|_| is_nested);
        parent.is_some_and(|parent| matches!(parent.basis, Basis::Tagged | Basis::Adopted))
    }

    pub fn if_missing(&self, purpose: Purpose) -> IfMissing {
        let is_borrowed = self.claim.generated_by.is_some()
            && !self.claim.is_adopted
            && if_found(self.id) == IfFound::Borrow;
        let is_to_create = purpose == Purpose::Write;
        match self.record.basis {
            _ if self.earlier_claim.is_some() => IfMissing::Leave,
            Basis::Foreign if is_borrowed || purpose == Purpose::Delete => IfMissing::Leave,
            Basis::Creating if !is_to_create => IfMissing::Confirm,
            Basis::Unknown if self.claim.part_of.is_some() && !is_to_create => IfMissing::Confirm,
            Basis::Unknown | Basis::Missing | Basis::Creating => IfMissing::Believe,
            Basis::Created
            | Basis::Inherited
            | Basis::Tagged
            | Basis::Adopted
            | Basis::Found
            | Basis::Foreign => IfMissing::Confirm,
        }
    }

    /// The message for `NameTaken`, if the object cannot use a resource with this `ownership`.
    /// `differs` says whether the resource would need a write, and `owner` is the object that the user
    /// wrote.
    pub fn name_taken(&self, ownership: &Ownership, differs: bool, owner: &str) -> Option<String> {
        let Ownership::Foreign(holder) = ownership else {
            return None;
        };
        match if_found(self.id) {
            IfFound::Borrow => return None,
            IfFound::BorrowIfEqual if !differs => return None,
            IfFound::BorrowIfEqual | IfFound::Refuse => {}
        }
        let id = self.id;
        if let Some(holder) = self.earlier_claim {
            return Some(format!(
                "{id} is claimed by {holder}; choose another name or resource group"
            ));
        }
        let whose = match holder {
            Some(holder) => format!("belongs to {holder}"),
            None => "is not this cluster's".to_owned(),
        };
        Some(format!(
            "{id} exists and {whose}; choose another name, or take it over by annotating {owner} with {ADOPT_RESOURCES}={}",
            id.short_name()
        ))
    }
}

/// Whether the value of the annotation [`ADOPT_RESOURCES`] lists a resource, by its ID or as
/// `<type>/<name>`.
pub fn is_adopted(list: Option<&str>, id: &ArmId) -> bool {
    let mut entries = list
        .into_iter()
        .flat_map(|list| list.split(','))
        .map(str::trim);
    entries.any(|entry| {
        entry.eq_ignore_ascii_case(&id.short_name()) || entry.eq_ignore_ascii_case(id.as_str())
    })
}
