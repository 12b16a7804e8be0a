//! What becomes of the resource of an ASO object that is being deleted.

use capz_arm_types::ArmId;
use capz_json::items;
use serde_json::Value;

use crate::ownership::contents::{OwnedResources, node_group};
use crate::ownership::deletion::Spared;
use crate::ownership::object::{AsoObject, DefaultPolicy, DeleteAction};

pub struct Input<'a> {
    pub object: AsoObject<'a>,
    pub default_policy: &'a DefaultPolicy,
    /// Whether the object that generated or embedded it still exists, and so will decide.
    pub has_owner: bool,
    /// If Azure deletes the resource with another one, its holder: whether the holder's object exists.
    pub has_holder: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Delete the resource, unless [`check_contents`] refuses. If an owner decided on the deletion,
    /// this includes the resources that it owns.
    Delete(ArmId, Option<OwnedResources>),
    Spare(Spared),
    /// The object is removed without a request to Azure.
    Release {
        resource_stays: bool,
    },
    /// The owner has yet to decide.
    Wait,
}

pub fn plan(input: &Input) -> Step {
    let (object, default_policy) = (input.object, input.default_policy);
    let release = |resource_stays| Step::Release { resource_stays };
    let Some(id) = object.id() else {
        return release(true);
    };
    let decided = match object.delete_action() {
        _ if !object.is_owned() => None,
        Some(DeleteAction::Delete(owned)) => Some(owned),
        Some(DeleteAction::Keep) => return release(true),
        Some(DeleteAction::GoesWith(_)) if !input.has_holder => return release(false),
        _ if input.has_owner => return Step::Wait,
        _ => return release(true),
    };
    if !object.policy(default_policy).may_write() && decided.is_none() {
        return release(false);
    }
    object
        .reason_to_spare(default_policy)
        .map_or(Step::Delete(id, decided), Step::Spare)
}

/// Returns what may be deleted with the resource `id`, or why `id` must stay. `others` are the other
/// objects for that resource and for everything below it, parents first.
pub fn check_contents(
    input: &Input,
    id: &ArmId,
    decided: Option<OwnedResources>,
    others: &[Value],
) -> Result<OwnedResources, Spared> {
    let (object, default_policy) = (input.object, input.default_policy);
    let cluster = object.cluster();
    let mut owned = OwnedResources {
        cluster: object.generated_by(),
        workload_group: object.generated_by().map(|_| id.clone()),
        ..OwnedResources::default()
    };
    // The garbage collector will delete the objects that name one of these as their owner.
    let mut deleted_uids = vec![&object.0["metadata"]["uid"]];
    for other in others.iter().map(AsoObject) {
        let Some(other_id) = other.id() else { continue };
        let metadata = &other.0["metadata"];
        let is_dependent = other.is_deleting() && other.namespace() == object.namespace()
            || items(&metadata["ownerReferences"])
                .any(|owner| deleted_uids.contains(&&owner["uid"]));
        let is_sibling = cluster.is_some() && other.cluster() == cluster;
        let is_deleted_too = is_sibling || decided.is_none() && is_dependent && !other.is_owned();
        let is_ours = other.record().basis.is_or_will_be_ours() || other.claim().is_adopted;
        let reason = match is_deleted_too {
            true => other
                .reason_to_spare(default_policy)
                .filter(|_| is_ours && decided.is_none()),
            false => other.keeps(id, cluster.as_ref()),
        };
        if let Some(reason) = reason {
            return Err(if other_id == *id {
                reason
            } else {
                Spared::Holds(other_id)
            });
        }
        deleted_uids.extend(is_deleted_too.then_some(&metadata["uid"]));
        if is_deleted_too && is_ours {
            owned
                .node_groups
                .extend(node_group(&other_id, &other.0["status"]));
            owned.known.insert(other_id);
        }
    }
    Ok(decided.unwrap_or(owned))
}
