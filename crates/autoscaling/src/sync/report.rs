//! The `Synchronized` condition.

use capz_api::Fault;
use capz_runtime::conditions::{Condition, Conditions, Severity, Status};
use capz_runtime::{Error, chain};
use serde_json::{Value, json};

use crate::names::Api;

const SYNCHRONIZED: &str = "Synchronized";

/// Which step failed. The API is the one that was to be written.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    Convert(Api),
    Infrastructure,
    Create,
    Update(Api),
    Template,
}

/// Why a mirror could not be synced.
#[derive(Debug)]
pub(super) struct Failure {
    reason: Reason,
    pub(super) message: String,
    /// Set if a retry may succeed even though no watched object changes.
    pub(super) retry: Option<Error>,
}

impl Failure {
    pub(super) fn new(reason: Reason, message: String) -> Self {
        Self {
            reason,
            message,
            retry: None,
        }
    }

    /// Returns a function for `map_err` that reports a failed request as `reason`.
    pub(super) fn from_error(reason: Reason) -> impl Fn(Error) -> Self + Copy {
        move |error| {
            let mut failure = Self::new(reason, chain(&error));
            // Only the refusal by Cluster API's webhook shows that its feature gate for taints is off.
            let is_taints =
                matches!(error.status(), Some(403 | 422)) && failure.message.contains("taints");
            if is_taints && !matches!(reason, Reason::Update(Api::Machine)) {
                failure.message = format!("{}: {}", no_taints(), failure.message);
                failure.reason = Reason::Convert(Api::Cluster);
            }
            failure.retry = Some(error);
            failure
        }
    }

    pub(super) fn from_faults(to: Api, faults: &[Fault]) -> Result<(), Self> {
        if faults.is_empty() {
            return Ok(());
        }
        let faults: Vec<_> = faults.iter().map(Fault::to_string).collect();
        Err(Self::new(Reason::Convert(to), faults.join(". ")))
    }

    /// Whether this is only a conflict with another writer, which is retried and not reported.
    pub(super) fn is_stale(&self) -> bool {
        self.retry.as_ref().is_some_and(Error::is_stale)
    }

    /// `kind` is MachineSet or Machine.
    pub(super) fn condition(&self, kind: &str) -> Condition {
        let short = |api| if api == Api::Machine { "MAPI" } else { "CAPI" };
        let reason = match self.reason {
            Reason::Convert(to) => format!("Convert{}{kind}To{}", short(to.other()), short(to)),
            Reason::Infrastructure => "GetCAPIInfraResources".to_owned(),
            Reason::Create => format!("CreateCAPI{kind}"),
            Reason::Update(api) => format!("Update{}{kind}", short(api)),
            Reason::Template => "UpdateCAPIInfraMachineTemplate".to_owned(),
        };
        Condition::new(SYNCHRONIZED, false, &format!("FailedTo{reason}"))
            .with_severity(Severity::Error)
            .with_message(&self.message)
    }
}

pub(super) fn no_taints() -> Fault {
    Fault::new(
        "spec.taints",
        "needs the feature gate MachineTaintPropagation of Cluster API",
        "switch it on, or remove the taints",
    )
}

/// `waiting` is the reason why a handover cannot proceed.
pub(super) fn synchronized(waiting: Option<&str>) -> Condition {
    let message = waiting.map(|what| format!("the handover is waiting: {what}"));
    Condition::new(SYNCHRONIZED, true, "ResourceSynchronized")
        .with_message(&message.unwrap_or_default())
}

pub(super) fn handed_over() -> Condition {
    Condition {
        status: Status::Unknown,
        ..Condition::new(SYNCHRONIZED, false, "AuthoritativeAPIChanged")
    }
}

/// The conditions of a Machine API object, with its `Synchronized` condition set to `condition`.
pub(super) fn conditions_with(object: &Value, condition: Condition) -> Value {
    // Leave out the generation: Machine API conditions have no `observedGeneration`.
    let mut updated = Conditions::of_status(&object["status"], None);
    updated.set(condition);
    let updated = json!(updated.get(SYNCHRONIZED));
    let mut all = capz_json::list(&object["status"]["conditions"]).to_vec();
    match all.iter_mut().find(|stored| stored["type"] == SYNCHRONIZED) {
        Some(stored) => *stored = updated,
        None => all.push(updated),
    }
    all.into()
}
