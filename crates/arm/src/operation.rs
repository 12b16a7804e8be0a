//! Long-running operations: what a response says about work that Azure has begun.

use std::fmt;
use std::time::Duration;

use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::error::{ArmErrorBody, ErrorKind};
use crate::http::Response;
use crate::{ArmId, Cloud, Error};

/// How far a change has come. One that failed is an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    /// The change succeeded. Read the resource for the result.
    Done,
    /// Azure is working on it.
    Running {
        /// What to poll next. It may differ from the operation that was polled.
        operation: Operation,
        /// How long Azure asks us to wait before polling. AKS never says.
        retry_after: Option<Duration>,
    },
}

/// Work in flight. The serialised form is stored on objects and resumed by other processes and
/// later releases, so it must stay readable. It holds a signed URL of up to 4 kB: do not log it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    id: ArmId,
    verb: Verb,
    style: Style,
    url: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verb {
    Write,
    Delete,
    Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Style {
    /// Poll the `Azure-AsyncOperation` URL, and read `status` in the body.
    Status,
    /// Poll the `Location` URL, and read the HTTP status.
    Location,
    /// There is no usable header: poll the resource, and read its `provisioningState`.
    Resource,
}

/// An unknown state counts as running, because AKS reports its steps as free text.
#[derive(Clone, Copy)]
enum State<'a> {
    Succeeded,
    Failed(&'a str),
    Running,
}

impl<'a> State<'a> {
    fn at(body: &'a Value, pointer: &str) -> Option<Self> {
        let name = body.pointer(pointer)?.as_str()?;
        Some(match name.to_ascii_lowercase().as_str() {
            "" => return None,
            "succeeded" | "completed" => Self::Succeeded,
            "failed" | "canceled" | "cancelled" => Self::Failed(name),
            _ => Self::Running,
        })
    }

    fn of_operation(body: &'a Value) -> Option<Self> {
        Self::at(body, "/status")
    }

    fn of_resource(body: &'a Value) -> Option<Self> {
        Self::at(body, "/properties/provisioningState")
    }
}

impl Operation {
    /// The resource that is being changed.
    pub fn id(&self) -> &ArmId {
        &self.id
    }

    /// Whether the resource is being deleted.
    pub fn is_delete(&self) -> bool {
        self.verb == Verb::Delete
    }

    /// Interprets the successful response to a change of the resource `id`, whose URL is `resource`.
    pub(crate) fn begin(
        cloud: &Cloud,
        id: &ArmId,
        resource: Url,
        verb: Verb,
        response: &Response,
    ) -> Result<Progress, Error> {
        let running = |style, url: Url| {
            Self {
                id: id.clone(),
                verb,
                style,
                url: url.into(),
            }
            .running(response)
        };
        // Azure accepted the change, so a malformed body or a foreign link must not be an error.
        let link = |header| cloud.resolve(response.header(header)?);
        let body = response.json();
        let written = body.as_ref().ok().filter(|_| verb == Verb::Write);
        let state = written.and_then(State::of_resource);
        let accepted = response.status == StatusCode::ACCEPTED;

        // Microsoft.Network returns an operation URL even for a change that is already complete.
        if !accepted && matches!(state, Some(State::Succeeded)) {
            return Ok(Progress::Done);
        }
        if let Some(url) = link("azure-asyncoperation") {
            return running(Style::Status, url);
        }
        // With a 201, `Location` is the address of the new resource.
        if let Some(url) = link("location").filter(|_| accepted) {
            return running(Style::Location, url);
        }
        let unfinished =
            accepted || body.is_err() || response.header("azure-asyncoperation").is_some();
        match state {
            Some(State::Failed(name)) if !unfinished => {
                Err(ArmErrorBody::default().failure(name, &[]))
            }
            None if !unfinished => Ok(Progress::Done),
            _ => running(Style::Resource, resource),
        }
    }

    /// Where to poll. The stored URL is checked again: anyone who can edit the object can edit it.
    pub(crate) fn url(&self, cloud: &Cloud) -> Result<Url, Error> {
        let why = || format!("its address is not at {}", cloud.resource_manager());
        let url = cloud.resolve(&self.url);
        url.ok_or_else(|| Error::operation_lost(&why()))
    }

    /// Reads the successful response to a poll.
    pub(crate) fn on_poll_response(
        &self,
        cloud: &Cloud,
        response: &Response,
        secrets: &[&str],
    ) -> Result<Progress, Error> {
        let accepted = response.status == StatusCode::ACCEPTED;
        if self.style == Style::Location && accepted {
            let moved = response
                .header("location")
                .and_then(|link| cloud.resolve(link));
            return Self {
                url: moved.map_or_else(|| self.url.clone(), Into::into),
                ..self.clone()
            }
            .running(response);
        }
        let body = response.json()?;
        let state = match self.style {
            Style::Status => State::of_operation(&body),
            // The body is the result, unless the provider serves its status document here too.
            Style::Location => State::of_operation(&body)
                .or_else(|| State::of_resource(&body))
                .filter(|state| matches!(state, State::Failed(_)))
                .or(Some(State::Succeeded)),
            Style::Resource => match State::of_resource(&body) {
                None | Some(State::Succeeded) if self.is_delete() => {
                    return Err(Error::operation_lost("the resource is not being deleted"));
                }
                None if body.is_object() && !accepted => Some(State::Succeeded),
                state => state,
            },
        };
        match state {
            Some(State::Succeeded) => Ok(Progress::Done),
            Some(State::Failed(name)) => Err(ArmErrorBody::from_body(&body).failure(name, secrets)),
            None if !accepted => Err(Error::operation_lost("its answer has no status")),
            Some(State::Running) | None => self.clone().running(response),
        }
    }

    /// Reads the error of a poll, which may concern the poll, the operation or its address.
    pub(crate) fn on_poll_error(&self, error: Error) -> Result<Progress, Error> {
        match (self.style, error.status()) {
            (Style::Resource, _) if self.is_delete() && error.is_not_found() => Ok(Progress::Done),
            (_, None | Some(401 | 408 | 429 | 500..)) => Err(error),
            (Style::Location, Some(400 | 409 | 412 | 422)) => {
                Err(error.with_kind(ErrorKind::OperationFailed))
            }
            // 403 too: a role on the resource group does not cover every provider's operations.
            // The refusal's own message may quote the address, so only its code is passed on.
            _ => Err(Error::operation_lost(&format!(
                "polling it gave {}",
                error.code()
            ))),
        }
    }

    fn running(self, response: &Response) -> Result<Progress, Error> {
        Ok(Progress::Running {
            operation: self,
            retry_after: response.retry_after(),
        })
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation")
            .field("id", &self.id)
            .field("verb", &self.verb)
            .field("style", &self.style)
            .finish_non_exhaustive()
    }
}
