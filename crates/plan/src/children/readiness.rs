//! What the Ready condition of an ASO object means for its owner.

use capz_api::Fault;
use capz_api::aso::{Policy, Ready};
use capz_api::conditions::{Reason, Severity};
use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_json::text;
use serde_json::Value;

use crate::conditions::{NotReady, Readiness};
use crate::ownership::object::AsoObject;
use crate::ownership::types::{IfFound, if_found};
use crate::ownership::{Basis, Evidence, Ownership};

/// For an object that is still on trial: whether its resource is free to be used, or missing.
pub fn usable(object: AsoObject, evidence: &Evidence) -> Readiness {
    let Some(owner) = object
        .owner()
        .filter(|_| if_found(evidence.id) == IfFound::Refuse)
    else {
        return Ok(());
    };
    let ownership = match object.exists() {
        _ if evidence.earlier_claim.is_some() => Ownership::Foreign(None),
        true if evidence.record.basis == Basis::Foreign => evidence.decide(&object.0["status"]).0,
        true => Ownership::Ours,
        false => return Ok(()),
    };
    Err(
        match evidence.name_taken(&ownership, true, &format!("{} {}", owner.kind, owner.name)) {
            Some(message) => NotReady::error(Reason::NameTaken, message),
            None => NotReady::info(Reason::Reconciling, "checking whose it is"),
        },
    )
}

/// `usable` is an error if the object's resource is another's. `operator_notice` says why the
/// built-in service operator is not running, if it is not.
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
    Err(not_ready.about(&label(object)))
}

/// Restates why a generated object is not ready with the reasons that upstream gives on the owner.
/// `policy` is the reconcile policy in force, and `owner` the owner's kind and name.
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
                .about(&label(object.0))
        }
        Reason::AzureResourceNotFound
            if let Some(id) = object
                .id()
                .filter(|_| object.record().basis == Basis::Foreign) =>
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
        Reason::AzureResourceNotFound if object.is_on_trial() => creating(not_ready),
        Reason::ReconciliationBlocked | Reason::Reconciling => creating(not_ready),
        _ => not_ready,
    }
}

/// The same for an embedded object. Ordinary waits must not hide the error of what is waited for.
pub fn for_embedded_object(not_ready: NotReady, object: AsoObject) -> NotReady {
    let in_progress = |not_ready| NotReady {
        severity: Severity::Info,
        ..not_ready
    };
    match not_ready.reason {
        Reason::WaitingForOwner | Reason::ReconciliationBlocked => in_progress(not_ready),
        Reason::AzureResourceNotFound if object.is_on_trial() => in_progress(not_ready),
        _ => not_ready,
    }
}

fn label(object: &Value) -> String {
    format!(
        "{} {}",
        text(&object["kind"]),
        text(&object["metadata"]["name"])
    )
}
