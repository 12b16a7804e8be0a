//! What the Ready condition of an ASO object means for its owner.

use capz_api::Fault;
use capz_api::aso::{Policy, Ready};
use capz_api::conditions::{Reason, Severity};
use capz_api::names::annotation::ADOPT_RESOURCES;
use serde_json::Value;

use crate::conditions::{NotReady, Readiness};
use crate::ownership::object::AsoObject;
use crate::ownership::types::{IfFound, if_found};
use crate::ownership::{Basis, Evidence, Ownership};

/// For an object that still has its initial `skip`: `Ok` if its resource is missing or of a type that
/// may be shared. Otherwise the name is taken, or ownership has yet to be decided.
pub fn usable(object: AsoObject, evidence: &Evidence) -> Readiness {
    let is_exclusive = if_found(evidence.id) == IfFound::Refuse;
    let Some(owner) = object.owner().filter(|_| is_exclusive) else {
        return Ok(());
    };
    let ownership = match object.exists() {
        _ if evidence.earlier_claim.is_some() => Ownership::Foreign(None),
        true if evidence.record.basis == Basis::Foreign => evidence.decide(&object.0["status"]).0,
        true => Ownership::Ours,
        false => return Ok(()),
    };
    let owner = format!("{} {}", owner.kind, owner.name);
    Err(match evidence.name_taken(&ownership, true, &owner) {
        Some(message) => NotReady::error(Reason::NameTaken, message),
        None => NotReady::info(Reason::Reconciling, "checking who owns the resource"),
    })
}

/// The readiness of an ASO object. `usable` is an error if its resource belongs to someone else.
/// `operator_notice` says why the built-in service operator is not running, if it is not.
pub fn readiness(
    object: &Value,
    usable: Readiness,
    operator_notice: impl FnOnce() -> Option<String>,
) -> Readiness {
    let is_deleting = AsoObject(object).is_deleting();
    let not_ready = match (Ready::of(object).filter(|ready| ready.current), usable) {
        (_, Err(unusable)) if !is_deleting => unusable,
        (Some(ready), _) if ready.ready && !is_deleting => return Ok(()),
        (Some(ready), _) if !ready.ready => NotReady {
            severity: ready.severity.unwrap_or(Severity::Info),
            ..NotReady::info(ready.reason, ready.message)
        },
        _ => match operator_notice() {
            Some(notice) => NotReady::warning(Reason::AnotherServiceOperator, notice),
            None if is_deleting => NotReady::info(Reason::Deleting, "being deleted"),
            None => NotReady::info(Reason::Reconciling, "waiting for the service operator"),
        },
    };
    Err(not_ready.about(&AsoObject(object).kind_and_name()))
}

/// Translates why a generated object is not ready into the reasons that upstream sets on the owner.
/// `policy` is the effective reconcile policy, and `owner` the owner's kind and name.
pub fn for_generated_object(
    not_ready: NotReady,
    object: AsoObject,
    policy: Policy,
    owner: &str,
) -> NotReady {
    let creating = |not_ready| NotReady {
        severity: Severity::Info,
        reason: Reason::Creating,
        ..not_ready
    };
    match not_ready.reason {
        Reason::AzureResourceNotFound if policy != Policy::Skip => {
            NotReady::info(Reason::Creating, "waiting for the service operator")
                .about(&object.kind_and_name())
        }
        Reason::AzureResourceNotFound
            if object.record().basis == Basis::Foreign
                && let Some(id) = object.id() =>
        {
            let problem = format!("{id} was borrowed, and no longer exists");
            let remedy = format!(
                "restore it, or have it created by annotating {owner} with {ADOPT_RESOURCES}={}",
                id.short_name()
            );
            NotReady {
                fault: Fault::new("", problem, remedy),
                ..not_ready
            }
        }
        Reason::AzureResourceNotFound if object.has_initial_skip() => creating(not_ready),
        Reason::ReconciliationBlocked | Reason::Reconciling => creating(not_ready),
        _ => not_ready,
    }
}

/// Like [`for_generated_object`], for an embedded object. Ordinary waits get the severity Info, so that
/// they do not hide the error of the object that they wait for.
pub fn for_embedded_object(not_ready: NotReady, object: AsoObject) -> NotReady {
    let in_progress = |not_ready| NotReady {
        severity: Severity::Info,
        ..not_ready
    };
    match not_ready.reason {
        Reason::WaitingForOwner | Reason::ReconciliationBlocked => in_progress(not_ready),
        Reason::AzureResourceNotFound if object.has_initial_skip() => in_progress(not_ready),
        _ => not_ready,
    }
}
