//! `Ready`, the only condition of an ASO object.

use serde::Deserialize;
use serde_json::Value;

use crate::conditions::{Reason, Severity};

/// An object's Ready condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ready {
    /// Whether the condition's status is `True`.
    pub ready: bool,
    /// Whether the condition was written for the object's current generation.
    pub current: bool,
    /// Absent when ready.
    pub severity: Option<Severity>,

    pub reason: Reason,
    pub message: String,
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
            reason: Reason::of_operator(&text("reason")),
            message: text("message"),
        })
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason == reason
    }
}

/// Whether an object is ready at its current generation.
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
