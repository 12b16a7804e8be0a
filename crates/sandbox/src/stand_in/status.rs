//! Builds an object's new status, with both the v1beta2 and the v1beta1 conditions.

use std::sync::Arc;

use capz_runtime::conditions::{Condition, Conditions, Severity};
use capz_runtime::{Cache, Error, Object};
use serde::Serialize;
use serde_json::{Value, json};

use super::contract::External;

pub(super) struct StatusUpdate {
    status: Value,
    pub(super) conditions: Conditions,
    /// The conditions that v1beta1 clients see, stored in `status.deprecated.v1beta1`.
    v1beta1: Conditions,
}

impl StatusUpdate {
    pub(super) fn of(object: &Object) -> Self {
        let value = object.value();
        let status = value["status"].clone();
        Self {
            conditions: Conditions::of(&value),
            v1beta1: Conditions::of(&json!({ "status": status["deprecated"]["v1beta1"] })),
            status,
        }
    }

    /// Reads a dotted path of the status.
    pub(super) fn get(&self, path: &str) -> &Value {
        path.split('.').fold(&self.status, |at, key| &at[key])
    }

    /// Writes a dotted path of the status; `None` removes it.
    pub(super) fn set(&mut self, path: &str, value: impl Serialize) {
        let nested = path
            .rsplit('.')
            .fold(json!(value), |value, key| json!({ key: value }));
        capz_json::merge(&mut self.status, &nested);
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        let reason = if is_paused { "Paused" } else { "NotPaused" };
        self.conditions
            .set(Condition::new("Paused", is_paused, reason));
    }

    pub(super) fn set_condition(&mut self, condition: Condition) {
        self.conditions.set(Condition {
            severity: None,
            ..condition
        });
    }

    pub(super) fn set_v1beta1_condition(&mut self, mut condition: Condition) {
        condition.severity =
            (!condition.is_true()).then(|| condition.severity.unwrap_or(Severity::Info));
        self.v1beta1.set(condition);
    }

    /// Sets the v1beta1 `Ready` condition from the first of `parts` that is not true, or to true if
    /// there is none.
    pub(super) fn summarise_v1beta1(&mut self, parts: &[&str]) {
        let mut parts = parts.iter().filter_map(|type_| self.v1beta1.get(type_));
        let ready = match parts.find(|part| !part.is_true()) {
            Some(part) => renamed(part.clone(), "Ready"),
            None => Condition::new("Ready", true, "Ready"),
        };
        self.set_v1beta1_condition(ready);
    }

    /// Copies the provider's `failureReason` and `failureMessage`. They are informational and stop
    /// nothing.
    pub(super) fn copy_failure(&mut self, from: &External) -> Result<(), Error> {
        for field in ["failureReason", "failureMessage"] {
            if let Some(text) = from.read::<String>(&format!("status.{field}"))? {
                self.set(&format!("deprecated.v1beta1.{field}"), text);
            }
        }
        Ok(())
    }

    pub(super) async fn write(
        mut self,
        cache: &Cache,
        object: &Arc<Object>,
    ) -> Result<Arc<Object>, Error> {
        self.set("conditions", json!(self.conditions));
        if self.v1beta1.iter().next().is_some() {
            self.set("deprecated.v1beta1.conditions", json!(self.v1beta1));
        }
        cache.set_status(object, &self.status).await
    }
}

pub(super) fn renamed(condition: Condition, type_: &str) -> Condition {
    Condition {
        type_: type_.to_owned(),
        ..condition
    }
}

/// A condition whose reason is `word` when it is true, and `Not<word>` when it is false.
pub(super) fn bool_condition(type_: &str, holds: bool, word: &str) -> Condition {
    let negation = if holds { "" } else { "Not" };
    Condition::new(type_, holds, &format!("{negation}{word}"))
}

/// The provider's condition `source` under the type of `fallback`, or `fallback` itself if there is
/// none.
pub(super) fn mirror(from: &External, source: &str, fallback: Condition) -> Condition {
    let Some(mut condition) = from.condition(source) else {
        return fallback;
    };
    if condition.reason.is_empty() {
        "NoReasonReported".clone_into(&mut condition.reason);
    }
    renamed(condition, &fallback.type_)
}
