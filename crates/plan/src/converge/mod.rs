//! Decides whether an Azure resource needs a write, and with what body.
//!
//! It is a three-way comparison of the desired body, Azure's answer and the [`LastApplied`] record. The
//! record distinguishes a value that we removed from one that another writer added, and a value that
//! Azure never returns from drift.

mod diff;
mod digests;
pub mod effects;
mod merge;
mod record;
mod rules;
#[cfg(test)]
mod tests;
mod tree;

use capz_arm_types::ArmId;
use serde_json::Value;

pub use diff::Difference;
pub use record::{LastApplied, is_hash};
use rules::Rules;

use crate::graph::Desired;
use capz_api::names::tag;

/// What one resource needs next.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// It is as desired.
    Keep,
    /// Azure is working on it, in the given provisioning state.
    Wait(String),
    Write(Write),
}

/// A PUT.
#[derive(PartialEq)]
pub struct Write {
    pub body: Value,
    pub creates: bool,
    /// The ETag, which protects the parts of the body that were copied from Azure's answer.
    pub if_match: Option<String>,
    /// Empty for a creation, and for a retry after a failure.
    pub differences: Vec<Difference>,
}

impl Write {
    pub fn creation(desired: &Desired) -> Self {
        Self {
            body: desired.body.clone(),
            creates: true,
            if_match: None,
            differences: Vec::new(),
        }
    }
}

// Written by hand to leave out the body, which holds secrets.
impl std::fmt::Debug for Write {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Write({:?})", self.differences)
    }
}

/// A resource's `provisioningState`, classified.
#[derive(Debug, PartialEq, Eq)]
pub enum State<'a> {
    Succeeded,
    Failed(&'a str),
    Busy(&'a str),
}

impl<'a> State<'a> {
    pub fn of(observed: &'a Value) -> Self {
        let state = observed["properties"]["provisioningState"].as_str();
        state.map_or(Self::Succeeded, Self::named)
    }

    /// Only Succeeded, Failed and Canceled are terminal. Resource providers invent other states freely.
    pub(crate) fn named(state: &'a str) -> Self {
        match state.to_ascii_lowercase().as_str() {
            "succeeded" => Self::Succeeded,
            "failed" | "canceled" | "cancelled" => Self::Failed(state),
            _ => Self::Busy(state),
        }
    }
}

/// Compares one resource with Azure's answer. `observed` is `None` only if the resource does not exist.
pub fn next_step(desired: &Desired, observed: Option<&Value>, record: &LastApplied) -> Step {
    let Some(observed) = observed else {
        return Step::Write(Write::creation(desired));
    };
    let state = State::of(observed);
    if let State::Busy(state) = state {
        return Step::Wait(state.to_owned());
    }

    let (rules, root) = (Rules::of(&desired.id), tree::Path::default());
    let mut wanted = record.redact(desired);
    for earlier in record.bodies() {
        rules.switch_off(&mut wanted, earlier);
    }
    let (wanted, mut body) = rules.aligned(wanted, observed);
    let mut differences = diff::differences(rules, &wanted, &body, record.applied());
    differences.retain(|difference| !record.tolerates(difference));
    for earlier in record.bodies() {
        differences.extend(merge::remove_dropped_fields(
            rules, &root, &mut body, earlier, &wanted,
        ));
    }
    differences.retain(|difference| {
        !rules
            .never_trigger_write
            .contains(&difference.path.as_str())
            && !difference.is_cluster_tag()
    });
    if differences.is_empty() && state == State::Succeeded {
        return Step::Keep;
    }

    rules.strip_read_only(&mut body);
    let mut body = merge::merged(rules, &root, body, &wanted);
    (rules.finish)(&mut body);
    for pointer in ["/tags", "/properties/tags"] {
        if let Some(Value::Object(tags)) = body.pointer_mut(pointer)
            && tags.len() > tag::MAX_PER_RESOURCE
        {
            tags.remove(tag::CLUSTER);
        }
    }
    record::reveal(&mut body, desired);
    let if_match = observed["etag"].as_str().map(str::to_owned);
    Step::Write(Write {
        body,
        creates: false,
        if_match,
        differences,
    })
}

/// Azure's answer without its read-only fields.
pub fn writable(id: &ArmId, observed: &Value) -> Value {
    let mut body = observed.clone();
    Rules::of(id).strip_read_only(&mut body);
    body
}

/// The resource that Azure locks during an operation on `id`: its parent for some types, else itself.
pub fn serialised_by(id: &ArmId) -> ArmId {
    id.parent()
        .filter(|_| Rules::of(id).locks_parent)
        .unwrap_or_else(|| id.clone())
}

/// Given the desired body and the live parent: why the write must wait, if it must.
pub type ParentCheck = fn(&Value, &Value) -> Option<String>;

/// The check for a type whose writes depend on the state of its parent.
pub fn parent_check(id: &ArmId) -> Option<ParentCheck> {
    Rules::of(id).parent_check
}

/// Whether Azure is expected to change the resource on its own, so that it is worth reading often.
pub fn is_scaled_elsewhere(desired: &Desired, observed: &Value) -> bool {
    let (wanted, live) = (&desired.body["properties"], &observed["properties"]);
    live["enableAutoScaling"] == true || (live["count"].is_number() && wanted["count"].is_null())
}
