//! Requests, responses and errors, independent of the HTTP library.

use bytes::Bytes;
use http::{HeaderMap, Method};
use serde_json::{Value, json};

use crate::Cloud;
use crate::json::Json;

pub(crate) struct Request {
    pub(crate) cloud: Cloud,
    /// Scheme and host as the client asked for them. URLs in the answer start with this.
    pub(crate) origin: String,
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) query: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        form_value(self.query.as_bytes(), name)
    }

    /// A field of a form in the body.
    pub(crate) fn field(&self, name: &str) -> Option<String> {
        form_value(&self.body, name)
    }
}

fn form_value(form: &[u8], name: &str) -> Option<String> {
    url::form_urlencoded::parse(form)
        .find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty())
        .map(|(_, value)| value.into_owned())
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Option<Value>,
}

impl Reply {
    pub(crate) fn empty(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: None,
        }
    }

    pub(crate) fn json(status: u16, body: Value) -> Self {
        Self {
            body: Some(body),
            ..Self::empty(status)
        }
    }

    /// Adds the header when there is a value.
    pub(crate) fn header(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.headers
            .extend(value.map(|value| (name, value.to_string())));
        self
    }
}

/// The format of an error body, which differs between Azure services.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorFormat {
    /// ARM itself, which marks its answers with a header.
    Gateway,
    Plain,
    /// Always has `details`.
    Network,
    /// Has no `error` wrapper.
    Aks,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) status: u16,
    pub(crate) code: String,
    pub(crate) message: String,
    detail: Option<&'static str>,
    target: Option<&'static str>,
    retry_after: Option<u64>,
    error_format: Option<ErrorFormat>,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub(crate) fn new(status: u16, code: impl Into<String>, message: impl Into<String>) -> Self {
        let (code, message) = (code.into(), message.into());
        Self {
            status,
            code,
            message,
            detail: None,
            target: None,
            retry_after: None,
            error_format: None,
        }
    }

    pub(crate) fn bad_request(code: &str, message: impl Into<String>) -> Self {
        Self::new(400, code, message)
    }

    pub(crate) fn gateway(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self::new(status, code, message).with_format(ErrorFormat::Gateway)
    }

    /// A request that real Azure might serve, and the simulator cannot.
    pub(crate) fn not_simulated(what: impl std::fmt::Display) -> Self {
        tracing::warn!("the simulator does not model {what}");
        Self::gateway(
            501,
            "NotSimulated",
            format!("The simulator does not model {what}."),
        )
    }

    pub(crate) fn detail(self, code: &'static str) -> Self {
        Self {
            detail: Some(code),
            ..self
        }
    }

    pub(crate) fn target(self, name: &'static str) -> Self {
        Self {
            target: Some(name),
            ..self
        }
    }

    pub(crate) fn retry_after(self, seconds: Option<u64>) -> Self {
        Self {
            retry_after: seconds,
            ..self
        }
    }

    /// Sets the error format, unless one is already set.
    pub(crate) fn with_format(self, error_format: ErrorFormat) -> Self {
        Self {
            error_format: self.error_format.or(Some(error_format)),
            ..self
        }
    }
}

/// Fails with a 400 unless `holds`.
pub(crate) fn require(holds: bool, code: &str, message: impl Into<String>) -> Outcome {
    if holds {
        Ok(())
    } else {
        Err(Failure::bad_request(code, message))
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let error_format = failure.error_format.unwrap_or(ErrorFormat::Plain);
        let mut error =
            json!({"code": failure.code, "message": failure.message, "target": failure.target});
        error.drop_nulls();
        match (failure.detail, error_format) {
            (Some(code), _) => {
                error.push("details", json!({"code": code, "message": failure.message}))
            }
            (None, ErrorFormat::Network) => error.set("details", json!([])),
            (None, ErrorFormat::Aks) => error.set("details", Value::Null),
            (None, _) => {}
        }
        if error_format == ErrorFormat::Aks {
            error.set("subcode", "");
        } else {
            error = json!({"error": error});
        }
        Self::json(failure.status, error)
            .header("retry-after", failure.retry_after)
            .header(
                "x-ms-failure-cause",
                (error_format == ErrorFormat::Gateway).then_some("gateway"),
            )
    }
}
