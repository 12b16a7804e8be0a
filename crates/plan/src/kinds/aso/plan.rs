//! The planner for an object of any of the service operator's kinds.

use capz_api::aso::Policy;
use capz_api::conditions::{Reason, Severity};
use capz_api::names::annotation::MAY_CREATE;
use capz_arm_types::ArmId;

use crate::children::{self, CLUSTER_DELETING};
use crate::conditions::{NotReady, Readiness};
use crate::graph::Outcome;
use crate::ownership::deletion::Spared;
use crate::ownership::object::{AsoObject, DefaultPolicy, DeleteAction};
use crate::ownership::{Basis, Claim, OwnershipRecord, Purpose};

/// The planner's input. Only the kinds and the metadata of the objects are read.
pub struct Input<'a> {
    pub object: AsoObject<'a>,
    /// The object that `spec.owner` names.
    pub parent: Option<AsoObject<'a>>,
    pub default_policy: &'a DefaultPolicy,
}

/// What the engine may do to the object's resource, and the evidence for who owns that.
pub struct Plan {
    pub purpose: Purpose,
    pub policy: Policy,
    pub claim: Claim,
    pub record: OwnershipRecord,
    /// The record of the parent, if that belongs to the same cluster.
    pub parent: Option<OwnershipRecord>,
    /// Why a write must not be sent although the policy allows it.
    pub hold: Option<&'static str>,
    /// Whether its owner lets the engine end the initial `skip`, if the resource is missing, or is ours
    /// and needs nothing.
    pub may_end_initial_skip: bool,
    has_initial_skip: bool,
}

/// What follows from the engine's outcome.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// The resource is as desired. Its Secrets and ConfigMaps are written.
    Export,
    RemoveFinalizer,
    Spare(Spared),
    NotReady(NotReady),
    /// The object has no resource, so its status is cleared. `awaits_owner` means that its owner is
    /// about to allow the creation, and Azure need not be asked until then.
    NoResource {
        why: NotReady,
        awaits_owner: bool,
    },
}

pub fn plan(input: &Input) -> Plan {
    let (object, parent) = (input.object, input.parent);
    let policy = object.policy(input.default_policy);
    let is_ending = |it: AsoObject| {
        let action = it.delete_action();
        it.annotation(CLUSTER_DELETING).is_some()
            || action.is_some_and(|it| it != DeleteAction::Keep)
    };
    let is_held =
        is_ending(object) || object.delete_action().is_some() || parent.is_some_and(is_ending);
    let (has_initial_skip, record) = (children::has_initial_skip(object.0), object.record());
    Plan {
        may_end_initial_skip: has_initial_skip
            && object.annotation(MAY_CREATE).is_some()
            && record.basis == Basis::Unknown
            && input.default_policy.policy.may_write()
            && !(is_held || object.is_deleting()),
        purpose: match object.is_deleting() {
            true => Purpose::Delete,
            false if policy.may_write() => Purpose::Write,
            false => Purpose::Read,
        },
        policy,
        claim: object.claim(),
        record,
        parent: parent
            .filter(|it| it.cluster() == object.cluster())
            .map(AsoObject::record),
        hold: is_held
            .then_some("its cluster is being deleted, so it is not changed, and not created again"),
        has_initial_skip,
    }
}

impl Plan {
    /// `earlier_claim` names another object that has the right to create the resource.
    pub fn after(
        &self,
        id: &ArmId,
        outcome: Outcome,
        earlier_claim: impl FnOnce() -> Option<String>,
    ) -> Next {
        let is_deleting = self.purpose == Purpose::Delete;
        match outcome {
            Outcome::Settled => Next::Export,
            Outcome::Absent if is_deleting => Next::RemoveFinalizer,
            Outcome::Absent => {
                let message = match earlier_claim() {
                    Some(other) => format!("{id} does not exist, and is for {other} to create"),
                    None => format!(
                        "{id} does not exist, and the reconcile policy {} forbids creating it",
                        self.policy
                    ),
                };
                Next::NoResource {
                    why: NotReady::warning(Reason::AzureResourceNotFound, message),
                    awaits_owner: self.has_initial_skip,
                }
            }
            Outcome::NameTaken(message) => Next::NoResource {
                why: NotReady::error(Reason::NameTaken, message),
                awaits_owner: false,
            },
            Outcome::Spared(reason) => Next::Spare(reason),
            Outcome::Working(text) if is_deleting => {
                Next::NotReady(NotReady::info(Reason::Deleting, text))
            }
            Outcome::Working(text) => Next::NotReady(NotReady::info(Reason::Reconciling, text)),
            Outcome::Blocked(text) => {
                Next::NotReady(NotReady::warning(Reason::ReconciliationBlocked, text))
            }
            Outcome::Failed(why) | Outcome::Held(why) => Next::NotReady(why),
        }
    }
}

/// The new value of an object's Ready condition.
#[derive(Debug, PartialEq)]
pub struct ReadyChange {
    pub ready: Readiness,
    /// Whether it has an error of Azure's that it did not have before, which also gets an event.
    pub is_new_error: bool,
}

/// `before` is the reason of the condition, if that is false. Gives `None` if the condition stays: Azure's
/// error stays in sight while the write is retried.
pub fn ready_change(before: Option<&str>, ready: Readiness) -> Option<ReadyChange> {
    let is_azure_error = |reason: &str| matches!(Reason::of_operator(reason), Reason::Azure(_));
    let Err(mut why) = ready else {
        return Some(ReadyChange {
            ready,
            is_new_error: false,
        });
    };
    // ASO reports an invalid spec with its general reason.
    if why.reason == Reason::InvalidSpec {
        why.reason = Reason::Failed;
    }
    let is_retrying = why.severity == Severity::Info && before.is_some_and(is_azure_error);
    let is_new_error = is_azure_error(why.reason.as_str()) && before != Some(why.reason.as_str());
    (!is_retrying).then_some(ReadyChange {
        ready: Err(why),
        is_new_error,
    })
}
