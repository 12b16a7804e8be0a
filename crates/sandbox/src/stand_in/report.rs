//! A status being brought up to date, with conditions in both of core's shapes.

use std::sync::Arc;

use capz_runtime::conditions::{Condition, Conditions, Severity};
use capz_runtime::{Cache, Error, Object};
use serde::Serialize;
use serde_json::{Value, json};

use super::contract::External;

pub(super) struct Report {
    status: Value,
    pub(super) conditions: Conditions,
    /// What clients of v1beta1 see as the conditions.
    older: Conditions,
}

impl Report {
    pub(super) fn of(object: &Object) -> Self {
        let value = object.value();
        let status = value["status"].clone();
        Self {
            conditions: Conditions::of(&value),
            older: Conditions::of(&json!({ "status": status["deprecated"]["v1beta1"] })),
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

    pub(super) fn set_older(&mut self, mut condition: Condition) {
        condition.severity =
            (!condition.is_true()).then(|| condition.severity.unwrap_or(Severity::Info));
        self.older.set(condition);
    }

    /// Sets the older `Ready` to the first of `parts` that does not hold.
    pub(super) fn summarise_older(&mut self, parts: &[&str]) {
        let mut parts = parts.iter().filter_map(|type_| self.older.get(type_));
        let ready = match parts.find(|part| !part.is_true()) {
            Some(part) => renamed(part.clone(), "Ready"),
            None => Condition::new("Ready", true, "Ready"),
        };
        self.set_older(ready);
    }

    /// Failures are for information only: they stop nothing.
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
        if self.older.iter().next().is_some() {
            self.set("deprecated.v1beta1.conditions", json!(self.older));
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

/// A condition whose reason is `word`, or that with `Not` before it.
pub(super) fn plain(type_: &str, holds: bool, word: &str) -> Condition {
    let negation = if holds { "" } else { "Not" };
    Condition::new(type_, holds, &format!("{negation}{word}"))
}

/// A provider's condition under the name that its owner gives it, or else `fallback`.
pub(super) fn mirror(from: &External, source: &str, fallback: Condition) -> Condition {
    let Some(mut condition) = from.condition(source) else {
        return fallback;
    };
    if condition.reason.is_empty() {
        "NoReasonReported".clone_into(&mut condition.reason);
    }
    renamed(condition, &fallback.type_)
}
