//! Errors, classified by whether and when to retry.

mod body;
mod classes;
mod text;

use std::time::Duration;

use reqwest::StatusCode;

pub(crate) use body::ArmErrorBody;
pub(crate) use text::{masked, secrets_in};

use crate::InvalidId;

const CHECK_ENDPOINT: &str =
    "if this lasts, check the Resource Manager endpoint and any proxy on the way to it";

/// Whether and how soon to retry. Azure does not say which errors are permanent, so an unknown error
/// gets a class that is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// A lock, a race or a lost connection: try again within seconds.
    RetrySoon,
    /// Azure is short of something or has work to finish: try again within minutes.
    RetryLater,
    /// Too many requests: wait for [`Error::retry_after`], which is always set.
    Throttled,
    /// A person must act, perhaps in Azure, where no watch will notice: keep trying, slowly.
    NeedsUser,
    /// The same request will never succeed: wait for another spec.
    NeedsSpecChange,
}

/// What an error proves about the resource or operation, beyond the failure of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    NotFound,
    NoSubscription,
    OperationFailed,
    OperationLost,
    /// The request was not sent, because of an earlier 429.
    Held,
    /// The request was not sent, because it waits for its turn.
    Queued,
}

/// A failed call. Its text is one bounded line that is safe to log and to put in a condition.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {}", .0.code, .0.message)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    class: Class,
    code: String,
    message: String,
    remedy: &'static str,
    status: Option<u16>,
    retry_after: Option<Duration>,
    kind: Option<ErrorKind>,
}

impl Error {
    /// Whether and how soon to retry.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// Azure's error code, or one of ours. It is always valid as a Kubernetes condition's reason.
    pub fn code(&self) -> &str {
        &self.0.code
    }

    /// What went wrong, with Azure's details.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What a person can do about it, as a clause in lower case.
    pub fn remedy(&self) -> &'static str {
        self.0.remedy
    }

    /// The HTTP status, if Azure refused a request.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// The minimum wait before the same call is made again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Whether Azure said that something the request names is not there. For a write, that may be
    /// a parent or a referenced resource.
    pub fn is_not_found(&self) -> bool {
        self.0.kind == Some(ErrorKind::NotFound)
    }

    /// Whether Azure said that this cloud has no such subscription, so nothing can be left in it. A
    /// missing permission or a wrong tenant does not prove that. Use this only after a read or a
    /// delete, since a write's body can name other subscriptions.
    pub fn is_subscription_missing(&self) -> bool {
        self.0.kind == Some(ErrorKind::NoSubscription)
    }

    /// Whether the operation failed or was cancelled. If so, discard it.
    pub fn is_operation_failed(&self) -> bool {
        self.0.kind == Some(ErrorKind::OperationFailed)
    }

    /// Whether the operation can no longer be polled. If so, discard it and read the resource.
    ///
    /// After a poll's error that is neither this nor [failed](Self::is_operation_failed), keep the
    /// operation and poll again.
    pub fn is_operation_lost(&self) -> bool {
        self.0.kind == Some(ErrorKind::OperationLost)
    }

    /// Whether the request waits for its turn within Azure's limits. Nothing has failed, and it keeps its
    /// place if it is repeated after [`Self::retry_after`].
    pub fn is_queued(&self) -> bool {
        self.0.kind == Some(ErrorKind::Queued)
    }

    /// Whether the budget kept the request from being sent.
    pub fn is_unsent(&self) -> bool {
        matches!(self.0.kind, Some(ErrorKind::Held | ErrorKind::Queued))
    }

    pub(crate) fn new(class: Class, code: &str, message: &str, remedy: &'static str) -> Self {
        Self(Box::new(Inner {
            class,
            code: text::reason(code).unwrap_or_else(|| "UnknownError".to_owned()),
            message: text::sanitized(message),
            remedy,
            status: None,
            retry_after: None,
            kind: None,
        }))
    }

    pub(crate) fn misconfigured(code: &str, message: &str, remedy: &'static str) -> Self {
        Self::new(Class::NeedsUser, code, message, remedy)
    }

    pub(crate) fn invalid_request(message: &str) -> Self {
        let remedy = "correct the value";
        Self::new(Class::NeedsSpecChange, "InvalidRequest", message, remedy)
    }

    pub(crate) fn unreadable(message: &str) -> Self {
        Self::new(
            Class::RetrySoon,
            "UnreadableAnswer",
            message,
            CHECK_ENDPOINT,
        )
    }

    pub(crate) fn too_large(message: &str) -> Self {
        Self::new(Class::RetryLater, "AnswerTooLarge", message, CHECK_ENDPOINT)
    }

    pub(crate) fn throttled(code: &str, message: &str, wait: Duration) -> Self {
        Self::new(Class::Throttled, code, message, classes::THROTTLED).with_retry_after(Some(wait))
    }

    pub(crate) fn held(code: &str, wait: Duration) -> Self {
        let message =
            "Azure is throttling such requests in this subscription, so this one was not sent";
        Self::throttled(code, message, wait).with_kind(ErrorKind::Held)
    }

    pub(crate) fn queued(bucket: &str, wait: Duration) -> Self {
        let message = format!(
            "the subscription has no such {bucket} left for the moment, so this request was not sent"
        );
        Self::throttled("RequestBudgetSpent", &message, wait).with_kind(ErrorKind::Queued)
    }

    pub(crate) fn operation_lost(why: &str) -> Self {
        let message = format!("the operation can no longer be followed: {why}");
        let remedy = "no action is needed: the resource is read again";
        Self::new(Class::RetrySoon, "OperationLost", &message, remedy)
            .with_kind(ErrorKind::OperationLost)
    }

    pub(crate) fn with_status(mut self, status: StatusCode) -> Self {
        self.0.status = Some(status.as_u16());
        self
    }

    pub(crate) fn with_retry_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry_after = wait;
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = Some(kind);
        self
    }
}

impl From<InvalidId> for Error {
    fn from(error: InvalidId) -> Self {
        Self::invalid_request(&error.to_string())
    }
}
