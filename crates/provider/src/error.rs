//! The one error with which a pass ends early.

use std::time::Duration;

use capz_api::Fault;
use capz_api::conditions::{Reason, Severity};
use capz_arm::Class;
use capz_plan::conditions::{NotReady, Readiness};
use capz_runtime::conditions::{Condition, Severity as ConditionSeverity};
use capz_runtime::{Backoff, Error, chain};

#[derive(Debug)]
pub(crate) enum ReconcileError {
    /// The work queue tries again, with back-off.
    Kubernetes(Error),
    /// Azure or the user acts next. Whoever returns this has arranged to be woken.
    NotReady(NotReady),
}

impl ReconcileError {
    /// What to tell the user. A conflict with another writer is not reported.
    pub(crate) fn not_ready(&self) -> Option<NotReady> {
        match self {
            Self::NotReady(not_ready) => Some(not_ready.clone()),
            Self::Kubernetes(error) if error.is_stale() => None,
            Self::Kubernetes(error) => Some(NotReady::warning(Reason::Failed, chain(error))),
        }
    }
}

/// Separates what the work queue retries from what is only reported.
pub(crate) fn split<T>(result: Result<T, ReconcileError>) -> Result<Result<T, NotReady>, Error> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(ReconcileError::NotReady(not_ready)) => Ok(Err(not_ready)),
        Err(ReconcileError::Kubernetes(error)) => Err(error),
    }
}

/// The condition of this type that reports `readiness`.
pub(crate) fn to_condition(type_: &str, readiness: &Readiness) -> Condition {
    let Err(not_ready) = readiness else {
        return Condition::new(type_, true, type_);
    };
    let severity = match not_ready.severity {
        Severity::Info => ConditionSeverity::Info,
        Severity::Warning => ConditionSeverity::Warning,
        Severity::Error => ConditionSeverity::Error,
    };
    Condition::new(type_, false, not_ready.reason.as_str())
        .with_severity(severity)
        .with_message(&not_ready.to_string())
}

/// The message for a request that [is queued](capz_arm::Error::is_queued).
pub(crate) const QUEUED: &str = "waiting for its turn within Azure's request limits";

/// Whether the request only has to wait. A drift check that Azure throttles has found nothing wrong, and
/// one list may stand for hundreds of clusters.
pub(crate) fn only_waits(error: &capz_arm::Error, is_drift_check: bool) -> bool {
    error.is_queued() || is_drift_check && error.class() == Class::Throttled
}

pub(crate) fn azure_error(error: &capz_arm::Error) -> NotReady {
    if error.is_queued() {
        return NotReady::info(Reason::WaitingForRequestLimit, QUEUED);
    }
    let severity = match error.class() {
        Class::NeedsSpecChange => Severity::Error,
        _ => Severity::Warning,
    };
    let fault = Fault::new("", error.message().trim_end_matches('.'), error.remedy());
    NotReady::new(severity, Reason::Azure(error.code().to_owned()), fault)
}

/// How long to wait before calling Azure again after an error. Only a refused spec waits longer than a
/// drift check.
pub(crate) fn retry_delay(
    error: &capz_arm::Error,
    backoff: &mut Backoff,
    sync_period: Duration,
) -> Duration {
    let seconds = Duration::from_secs;
    let delay = match error.class() {
        Class::Throttled if error.is_queued() => Duration::from_millis(10),
        Class::Throttled => seconds(1),
        Class::RetrySoon => backoff.next_within(seconds(1), seconds(30), sync_period),
        Class::RetryLater => backoff.next_within(seconds(5), seconds(180), sync_period),
        Class::NeedsUser => backoff.next_within(seconds(30), seconds(300), sync_period),
        Class::NeedsSpecChange => seconds(3600),
    };
    delay.max(error.retry_after().unwrap_or_default())
}

impl From<NotReady> for ReconcileError {
    fn from(not_ready: NotReady) -> Self {
        Self::NotReady(not_ready)
    }
}

impl From<Fault> for ReconcileError {
    fn from(fault: Fault) -> Self {
        Self::NotReady(fault.into())
    }
}

impl From<Error> for ReconcileError {
    fn from(error: Error) -> Self {
        Self::Kubernetes(error)
    }
}
