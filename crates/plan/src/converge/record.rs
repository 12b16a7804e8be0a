//! The body last sent to Azure for one resource. It is stored in the object's metadata.

use std::collections::BTreeMap;

use capz_arm_types::ArmId;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::diff::{self, Difference};
use super::digests;
use super::rules::Rules;
use crate::graph::Desired;
use crate::graph::logins::replace_logins;

const HASH: &str = "$hash";

/// What was last written to a resource. A stored format: later releases must read every earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastApplied {
    /// Salts the hashes of secrets, so that they cannot be compared across objects.
    salt: String,
    /// The last body that Azure is known to have applied.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "shortened")]
    applied: Option<Value>,
    /// The body of a later write, whose success has not been seen.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "shortened")]
    sent: Option<Value>,
    /// Whether that write was to create the resource.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    creating: bool,
    /// For each path where Azure returned a different value after a successful write: that value's hash.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    restated: BTreeMap<String, String>,
}

impl LastApplied {
    /// An empty record, as after a takeover.
    pub fn new(salt: &str) -> Self {
        Self {
            salt: salt.to_owned(),
            ..Self::default()
        }
    }

    /// Prepares a stored record for comparison. It restores the long lists that were stored as digests,
    /// and hashes the proxy logins that earlier releases stored in clear text.
    pub fn expand(&mut self, desired: &Desired, observed: &Value) {
        let (mut applied, mut sent) = (self.applied.take(), self.sent.take());
        for body in applied.iter_mut().chain(&mut sent) {
            replace_logins(body, &|login| json!({HASH: self.hash(login)}));
            if digests::has_any(body) {
                let held = super::writable(&desired.id, observed);
                digests::expand(body, &self.redact(desired), &held);
            }
        }
        (self.applied, self.sent) = (applied, sent);
    }

    /// Seeds an empty record with a body that was written by other means.
    pub fn inherit(&mut self, body: &Value) {
        if self.bodies().next().is_none() {
            self.sent = Some(body.clone());
        }
    }

    /// Records a write before it is sent, since the process may stop before the answer arrives.
    pub fn sending(&mut self, desired: &Desired, creates: bool) {
        if creates {
            (self.applied, self.restated) = Default::default();
        }
        self.sent = Some(self.redact(desired));
        self.creating = creates;
    }

    /// Records that Azure refused or failed the write. Parts of it may still have been applied.
    pub fn failed(&mut self) {
        self.creating = false;
    }

    /// Whether the last write was a creation, so that the resource's existence proves its success.
    pub fn is_creating(&self) -> bool {
        self.creating
    }

    /// Whether the last write has yet to be seen to succeed.
    pub fn is_unconfirmed(&self) -> bool {
        self.sent.is_some()
    }

    /// Records that the write succeeded. Values that Azure does not return as sent no longer count as
    /// drift. Returns those values the first time that they are seen.
    pub fn succeeded(&mut self, id: &ArmId, observed: &Value) -> Vec<Difference> {
        self.creating = false;
        let Some(sent) = self.sent.take() else {
            return Vec::new();
        };
        let mut differences = not_returned_as_sent(id, &sent, observed);
        let hashed = |found: &Difference| (found.path.clone(), self.hash(&found.observed));
        let restated = differences.iter().map(hashed).collect();
        differences.retain(|found| !self.restated.contains_key(&found.path));
        (self.applied, self.restated) = (Some(sent), restated);
        differences
    }

    /// Records that the resource is as desired without a write.
    pub fn kept(&mut self, desired: &Desired, observed: &Value) {
        let applied = self.redact(desired);
        if !self.restated.is_empty() {
            let differences = not_returned_as_sent(&desired.id, &applied, observed);
            self.restated
                .retain(|path, _| differences.iter().any(|found| found.path == *path));
        }
        (self.applied, self.sent, self.creating) = (Some(applied), None, false);
    }

    /// Whether Azure is known to have applied any body of ours.
    pub fn has_applied(&self) -> bool {
        self.applied.is_some()
    }

    pub(super) fn applied(&self) -> Option<&Value> {
        self.applied.as_ref()
    }

    /// Every body of ours whose values may be in Azure.
    pub fn bodies(&self) -> impl Iterator<Item = &Value> {
        self.applied.iter().chain(&self.sent)
    }

    /// Whether Azure returned the same value after the last write, so that writing again is pointless.
    pub(super) fn tolerates(&self, difference: &Difference) -> bool {
        !difference.edited
            && self.restated.get(&difference.path) == Some(&self.hash(&difference.observed))
    }

    /// The desired body with a hash in place of each secret.
    pub(super) fn redact(&self, desired: &Desired) -> Value {
        let mut body = desired.body.clone();
        for pointer in &desired.secrets {
            if let Some(secret) = body.pointer_mut(pointer) {
                *secret = json!({HASH: self.hash(secret)});
            }
        }
        body
    }

    fn hash(&self, value: &Value) -> String {
        digests::hash(&format!("{}{value}", self.salt), 15)
    }
}

fn shortened<S: Serializer>(body: &Option<Value>, serializer: S) -> Result<S::Ok, S::Error> {
    body.as_ref().map(digests::shorten).serialize(serializer)
}

fn not_returned_as_sent(id: &ArmId, sent: &Value, observed: &Value) -> Vec<Difference> {
    let rules = Rules::of(id);
    let (sent, observed) = rules.aligned(sent.clone(), observed);
    let mut differences = diff::differences(rules, &sent, &observed, None);
    differences
        .retain(|found| !rules.counters.contains(&found.path.as_str()) && !found.is_cluster_tag());
    differences
}

pub fn is_hash(value: &Value) -> bool {
    value.get(HASH).is_some()
}

/// Puts the secrets back into a body that was built from the redacted one.
pub(super) fn reveal(body: &mut Value, desired: &Desired) {
    for pointer in &desired.secrets {
        if let (Some(hash), Some(secret)) =
            (body.pointer_mut(pointer), desired.body.pointer(pointer))
        {
            hash.clone_from(secret);
        }
    }
}
