//! Why an object is not ready, and who moves next.

use std::time::Duration;

use capz_api::Fault;
use capz_arm::Class;
use capz_runtime::conditions::{Condition, Severity};
use capz_runtime::{Backoff, chain};

/// What ends a pass early.
#[derive(Debug)]
pub(crate) enum Stall {
    /// We try again: the work queue sees to it.
    Kubernetes(capz_runtime::Error),
    /// Azure or the user moves next. Whoever raises this has arranged to be woken.
    Waiting(Problem),
}

/// The content of a false condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) severity: Severity,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl Problem {
    /// Work is under way.
    pub(crate) fn info(reason: impl ToString, message: impl ToString) -> Self {
        Self {
            severity: Severity::Info,
            reason: reason.to_string(),
            message: message.to_string(),
        }
    }

    /// Something is wrong that time may mend.
    pub(crate) fn warning(reason: impl ToString, message: impl ToString) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::info(reason, message)
        }
    }

    /// Nothing moves until the user acts.
    pub(crate) fn error(reason: impl ToString, message: impl ToString) -> Self {
        Self {
            severity: Severity::Error,
            ..Self::info(reason, message)
        }
    }

    pub(crate) fn condition(&self, type_: &str) -> Condition {
        Condition::new(type_, false, &self.reason)
            .with_severity(self.severity)
            .with_message(&self.message)
    }
}

impl Stall {
    /// What to tell the user. A lost race is not worth telling.
    pub(crate) fn problem(&self) -> Option<Problem> {
        match self {
            Self::Waiting(problem) => Some(problem.clone()),
            Self::Kubernetes(error) if error.is_stale() => None,
            Self::Kubernetes(error) => Some(Problem::warning("Failed", chain(error))),
        }
    }

    /// What to tell the work queue, once the user has been told.
    pub(crate) fn into_result(self) -> Result<(), capz_runtime::Error> {
        match self {
            Self::Kubernetes(error) => Err(error),
            Self::Waiting(_) => Ok(()),
        }
    }
}

/// The gravest of several problems; of equals, the first.
pub(crate) fn worst(problems: impl IntoIterator<Item = Problem>) -> Option<Problem> {
    problems
        .into_iter()
        .min_by_key(|problem| std::cmp::Reverse(problem.severity))
}

/// How long to leave Azure alone after an error. Only a refused spec waits longer than a drift check.
pub(crate) fn retry_delay(
    error: &capz_arm::Error,
    backoff: &mut Backoff,
    sync_period: Duration,
) -> Duration {
    let seconds = Duration::from_secs;
    let delay = match error.class() {
        Class::Throttled => seconds(1),
        Class::RetrySoon => backoff.next(seconds(1), seconds(30).min(sync_period)),
        Class::RetryLater => backoff.next(seconds(5), seconds(180).min(sync_period)),
        Class::NeedsUser => backoff.next(seconds(30), seconds(300).min(sync_period)),
        Class::NeedsSpecChange => seconds(3600),
    };
    delay.max(error.retry_after().unwrap_or_default())
}

impl From<&capz_arm::Error> for Problem {
    fn from(error: &capz_arm::Error) -> Self {
        let message = format!(
            "{}; {}",
            error.message().trim_end_matches('.'),
            error.remedy()
        );
        match error.class() {
            Class::NeedsSpecChange => Self::error(error.code(), message),
            _ => Self::warning(error.code(), message),
        }
    }
}

impl From<capz_plan::kinds::aso::Failure> for Problem {
    fn from(failure: capz_plan::kinds::aso::Failure) -> Self {
        Self {
            severity: severity(failure.severity),
            ..Self::info(failure.reason, failure.fault)
        }
    }
}

impl From<capz_plan::kinds::aks::Blocked> for Problem {
    fn from(blocked: capz_plan::kinds::aks::Blocked) -> Self {
        let severity = if blocked.reason.is_wait() {
            Severity::Info
        } else {
            Severity::Error
        };
        Self {
            severity,
            ..Self::info(blocked.reason.as_str(), &blocked)
        }
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        Self::error("InvalidSpec", fault)
    }
}

pub(crate) fn severity(severity: capz_api::aso::Severity) -> Severity {
    match severity {
        capz_api::aso::Severity::Info => Severity::Info,
        capz_api::aso::Severity::Warning => Severity::Warning,
        capz_api::aso::Severity::Error => Severity::Error,
    }
}

impl<P: Into<Problem>> From<P> for Stall {
    fn from(problem: P) -> Self {
        Self::Waiting(problem.into())
    }
}

impl From<capz_runtime::Error> for Stall {
    fn from(error: capz_runtime::Error) -> Self {
        Self::Kubernetes(error)
    }
}
