//! Why a pass could not finish. Each of these is retried with back-off.

/// A failed request to Kubernetes, or a stored object that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server refused a request.
    #[error("could not {action}: {}", status.message)]
    Refused {
        action: String,
        status: Box<kube::core::Status>,
    },
    /// A request got no usable response.
    #[error("could not {action}")]
    Unanswered {
        action: String,
        source: Box<kube::Error>,
    },
    /// A stored object does not have the expected shape.
    #[error("{object} is malformed")]
    Malformed {
        object: String,
        source: serde_json::Error,
    },
    /// A kind cannot be listed, most often because its CRD is not installed.
    #[error("cannot list {kind}: {problem}; check that its CRD and our RBAC rules are installed")]
    Unlistable {
        kind: String,
        problem: String,
        /// Whether the API server does not know the kind in this version.
        unserved: bool,
    },
    /// The object was edited during the pass.
    #[error("the object has changed")]
    Superseded,
    /// Anything else that is worth another try.
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// Wraps a client error. `action` completes "could not ...".
    pub fn kube(action: impl Into<String>, error: kube::Error) -> Self {
        let action = action.into();
        match error {
            kube::Error::Api(status) => Self::Refused { action, status },
            other => Self::Unanswered {
                action,
                source: Box::new(other),
            },
        }
    }

    /// The HTTP status of a refusal.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.code),
            _ => None,
        }
    }

    /// Whether another writer changed the object first, so the watch will deliver a newer version.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Superseded)
            || self.is_gone()
            || matches!(self.reason(), Some("Conflict" | "AlreadyExists"))
    }

    /// Whether the object of the request no longer exists.
    pub fn is_gone(&self) -> bool {
        self.reason() == Some("NotFound")
    }

    /// The status reason, if it concerns the requested object itself. A missing namespace or kind has
    /// the same HTTP status, and so may a webhook's denial.
    fn reason(&self) -> Option<&str> {
        let Self::Refused { status, .. } = self else {
            return None;
        };
        let details = status.details.as_ref()?;
        let is_denial = status.message.starts_with("admission webhook");
        (!details.name.is_empty() && details.kind != "namespaces" && !is_denial)
            .then_some(&status.reason)
    }
}

/// An error and its causes on one line.
pub fn chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        // Some libraries repeat the cause in their own message.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_refusal_about_the_object_itself_is_stale() {
        let is_stale = |code: u16, reason: &str, message: &str, details: &Value| {
            let status =
                json!({"code": code, "reason": reason, "message": message, "details": details});
            let status = Box::new(serde_json::from_value(status).unwrap());
            Error::kube("write", kube::Error::Api(status)).is_stale()
        };
        let own = json!({"name": "a", "kind": "secrets"});
        assert!(is_stale(409, "Conflict", "", &own));
        assert!(is_stale(409, "AlreadyExists", "", &own));
        assert!(is_stale(404, "NotFound", "", &own));

        let namespace = json!({"name": "team", "kind": "namespaces"});
        assert!(!is_stale(404, "NotFound", "", &namespace));
        let unserved = "the server could not find the requested resource";
        assert!(!is_stale(404, "NotFound", unserved, &json!({})));
        let denial = r#"admission webhook "policy.example" denied the request: no"#;
        assert!(!is_stale(409, "Conflict", denial, &own));
        assert!(!is_stale(404, "", denial, &Value::Null));
    }
}
