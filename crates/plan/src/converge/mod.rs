//! Decides whether an Azure resource needs a write, and with what body.
//!
//! It is a three-way comparison of the desired body, Azure's answer and the [`LastApplied`] record. The
//! record distinguishes a value that we removed from one that another writer added, and a value that
//! Azure never returns from drift.

mod as_found;
mod diff;
mod digests;
pub mod effects;
mod hold;
mod left_alone;
mod merge;
mod partial;
mod record;
mod rules;
#[cfg(test)]
mod tests;
mod tree;
mod withdrawn;

use capz_api::names::tag;
use capz_arm_types::{ArmId, Precondition};
use serde_json::Value;

pub use as_found::as_found_hash;
pub use diff::Difference;
pub use hold::is_aborted;
pub use left_alone::remaining_differences;
pub use record::{LastApplied, is_hash};
pub use rules::Locking;
use rules::Rules;

use crate::conditions::NotReady;
use crate::graph::Desired;

/// What one resource needs next.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// It is as desired.
    Keep,
    /// Azure is working on it, in the given provisioning state.
    Wait(String),
    /// Nothing is written until a person acts.
    Hold(NotReady),
    Write(Write),
}

/// A PUT.
#[derive(PartialEq)]
pub struct Write {
    pub body: Value,
    pub creates: bool,
    /// Protects the parts of the body that were copied from Azure's answer, or a resource that someone
    /// else has just created.
    pub precondition: Option<Precondition>,
    /// Empty for a creation, and for a retry after a failure.
    pub differences: Vec<Difference>,
    /// Sent in place of the PUT. What differs after it is left to the next step.
    pub patch: Option<Patch>,
}

/// A PATCH that removes one of a write's differences.
#[derive(PartialEq)]
pub struct Patch {
    pub body: Value,
    /// The path of that difference.
    pub path: &'static str,
}

impl Write {
    pub fn creation(desired: &Desired) -> Self {
        Self {
            body: desired.body.clone(),
            creates: true,
            precondition: Rules::of(&desired.id)
                .honours_if_none_match
                .then_some(Precondition::Absent),
            differences: Vec::new(),
            patch: None,
        }
    }

    /// The differences that the next request removes.
    pub fn sent_differences(&self) -> impl Iterator<Item = &Difference> {
        let is_sent = |found: &&Difference| {
            self.patch
                .as_ref()
                .is_none_or(|patch| patch.path == found.path)
        };
        self.differences.iter().filter(is_sent)
    }

    /// Whether the next request only adds instances to a scale set.
    pub fn only_grows(&self) -> bool {
        self.patch
            .as_ref()
            .is_some_and(|patch| patch.path == rules::scale_set::CAPACITY)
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
        return hold::of_creation(desired, record)
            .map_or_else(|| Step::Write(Write::creation(desired)), Step::Hold);
    };
    let state = State::of(observed);
    if let State::Busy(state) = state {
        return Step::Wait(state.to_owned());
    }
    if let Some(why) = hold::of_update(desired, observed, record) {
        return Step::Hold(why);
    }
    let compared = Compared::of(desired, observed, record);
    if compared.differences.is_empty() && state == State::Succeeded {
        return Step::Keep;
    }
    Step::Write(compared.into_write(desired, observed, record))
}

/// A desired body beside Azure's answer.
struct Compared {
    rules: &'static Rules,
    /// With hashes for its secrets, and with Azure's values where those take precedence.
    wanted: Value,
    /// Azure's answer, with what we have withdrawn removed or reset.
    live: Value,
    differences: Vec<Difference>,
    /// Drift that is not corrected.
    left_alone: Vec<Difference>,
    /// Values that we have withdrawn, and that Azure has no way to reset.
    staying: Vec<Difference>,
}

impl Compared {
    fn of(desired: &Desired, observed: &Value, record: &LastApplied) -> Self {
        let rules = Rules::of(&desired.id);
        let mut wanted = record.redact(desired);
        for earlier in record.bodies() {
            rules.switch_off(&mut wanted, earlier);
        }
        let (mut wanted, mut live) = rules.aligned(wanted, observed);
        if hold::takes_back_upgrade(desired, observed, record) {
            rules::aks::restore_version(&mut wanted, &desired.body);
        }
        let mut differences = diff::differences(rules, &wanted, &live, record.applied());
        differences.retain(|difference| !record.tolerates(difference));
        differences.extend((rules.own_differences)(&desired.body, observed, record));
        let left_alone = left_alone::take(rules, &record.left_alone(desired), &mut differences);
        for difference in &left_alone {
            left_alone::keep_observed(&mut wanted, difference);
        }
        let withdrawn = withdrawn::remove(rules, &mut live, record, &wanted);
        differences.extend(withdrawn.differences);
        differences.retain(|it| {
            !rules.never_trigger_write.contains(&it.path.as_str()) && !it.is_cluster_tag()
        });
        Self {
            rules,
            wanted,
            live,
            differences,
            left_alone,
            staying: withdrawn.staying,
        }
    }

    fn into_write(mut self, desired: &Desired, observed: &Value, record: &LastApplied) -> Write {
        let rules = self.rules;
        rules.strip_read_only(&mut self.live);
        let mut body = merge::merged(rules, &tree::Path::default(), self.live, &self.wanted);
        if rules.keeps_omitted {
            partial::keep_ours(rules, &mut body, &self.wanted, &self.differences);
        }
        for pointer in ["/tags", "/properties/tags"] {
            if let Some(Value::Object(tags)) = body.pointer_mut(pointer)
                && tags.len() > tag::MAX_PER_RESOURCE
            {
                tags.remove(tag::CLUSTER);
            }
        }
        record::reveal(&mut body, desired);
        // AKS spells it with a capital, and keeps a pool's among its properties.
        let etags = [
            &observed["etag"],
            &observed["eTag"],
            &observed["properties"]["eTag"],
        ];
        let etag = etags.into_iter().find_map(Value::as_str);
        let mut write = Write {
            body,
            creates: false,
            precondition: etag.map(|etag| Precondition::Unchanged(etag.to_owned())),
            differences: self.differences,
            patch: None,
        };
        (rules.finish)(&mut write, observed, record);
        write
    }
}

/// Azure's answer without its read-only fields.
pub fn writable(id: &ArmId, observed: &Value) -> Value {
    let mut body = observed.clone();
    Rules::of(id).strip_read_only(&mut body);
    body
}

/// What else Azure refuses to work on during an operation on `id`.
pub fn locking(id: &ArmId) -> Locking {
    Rules::of(id).locking
}

/// The parameters of the DELETE of `id`.
pub fn deletion_query(id: &ArmId) -> &'static [(&'static str, &'static str)] {
    Rules::of(id).deletion_query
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
