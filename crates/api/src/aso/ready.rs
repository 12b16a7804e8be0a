//! `Ready`, the only condition of an ASO object.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An object's Ready condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ready {
    /// Whether the condition's status is `True`.
    pub ready: bool,
    /// Whether the condition speaks of the object's present generation.
    pub current: bool,
    /// Absent when ready.
    pub severity: Option<Severity>,
    /// A [`Reason`], or an error code of Azure's.
    pub reason: String,
    pub message: String,
}

/// How bad it is that an object is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    /// Work is in progress.
    Info,
    /// The operator will try again.
    Warning,
    /// Nothing happens until the object changes.
    Error,
}

/// The reasons that the operator gives of its own accord.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Succeeded,
    Reconciling,
    Deleting,
    WaitingForOwner,
    ReferenceNotFound,
    SecretNotFound,
    ConfigMapNotFound,
    AzureResourceNotFound,
    ReconciliationBlocked,
    PostReconciliationFailure,
    Failed,
    SubscriptionMismatch,
    FailedWritingAdditionalKubernetesObjects,
    NameTaken,
}

impl Reason {
    pub const ALL: [Self; 14] = [
        Self::Succeeded,
        Self::Reconciling,
        Self::Deleting,
        Self::WaitingForOwner,
        Self::ReferenceNotFound,
        Self::SecretNotFound,
        Self::ConfigMapNotFound,
        Self::AzureResourceNotFound,
        Self::ReconciliationBlocked,
        Self::PostReconciliationFailure,
        Self::Failed,
        Self::SubscriptionMismatch,
        Self::FailedWritingAdditionalKubernetesObjects,
        Self::NameTaken,
    ];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "Succeeded",
            Self::Reconciling => "Reconciling",
            Self::Deleting => "Deleting",
            Self::WaitingForOwner => "WaitingForOwner",
            Self::ReferenceNotFound => "ReferenceNotFound",
            Self::SecretNotFound => "SecretNotFound",
            Self::ConfigMapNotFound => "ConfigMapNotFound",
            Self::AzureResourceNotFound => "AzureResourceNotFound",
            Self::ReconciliationBlocked => "ReconciliationBlocked",
            Self::PostReconciliationFailure => "PostReconciliationFailure",
            Self::Failed => "Failed",
            Self::NameTaken => "NameTaken",
            Self::SubscriptionMismatch => "SubscriptionMismatch",
            Self::FailedWritingAdditionalKubernetesObjects => {
                "FailedWritingAdditionalKubernetesObjects"
            }
        }
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Ready {
    /// Reads the condition; an object that the operator has not seen yet has none.
    pub fn of(object: &Value) -> Option<Self> {
        let conditions = object["status"]["conditions"].as_array()?;
        let condition = conditions
            .iter()
            .find(|condition| condition["type"] == "Ready")?;
        let text = |key: &str| condition[key].as_str().unwrap_or_default().to_owned();
        let number = |value: &Value| value.as_i64().unwrap_or_default();
        Some(Self {
            ready: condition["status"] == "True",
            current: number(&condition["observedGeneration"])
                >= number(&object["metadata"]["generation"]),
            severity: Severity::deserialize(&condition["severity"]).ok(),
            reason: text("reason"),
            message: text("message"),
        })
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }
}

/// Whether an object is ready, and that for its present spec.
pub fn is_ready(object: &Value) -> bool {
    Ready::of(object).is_some_and(|condition| condition.ready && condition.current)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn readiness_for_an_older_generation_does_not_count() {
        let at = |generation: i64| {
            json!({
                "metadata": {"generation": generation},
                "status": {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 2}]},
            })
        };
        assert!(is_ready(&at(2)));
        assert!(!is_ready(&at(3)));
        assert!(!is_ready(&json!({})));
    }
}
