//! What we last asked of Azure for one resource. It is stored in the object's metadata.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use capz_arm_types::ArmId;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::diff::{self, Difference};
use super::digests;
use super::rules::Rules;
use crate::graph::Desired;
use crate::graph::logins::replace_logins;

const HASH: &str = "$hash";

/// A stored format: later releases must be able to read every earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastApplied {
    /// Makes the hashes of secrets useless for guessing across objects.
    salt: String,
    /// The last body known to hold.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "shortened")]
    applied: Option<Value>,
    /// The body of a later write, whose success has not been seen.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "shortened")]
    sent: Option<Value>,
    /// Whether that write was to create the resource.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    creating: bool,
    /// For each path where Azure answered a successful write with something else: a hash of that.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    restated: BTreeMap<String, String>,
}

impl LastApplied {
    /// A record that knows nothing yet, as after a takeover.
    pub fn new(salt: &str) -> Self {
        Self {
            salt: salt.to_owned(),
            ..Self::default()
        }
    }

    /// Readies a stored record for a comparison: long lists are stored as digests, and earlier
    /// releases stored a proxy's login as it was.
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

    /// Gives a record that knows nothing yet a body that was written by other means.
    pub fn inherit(&mut self, body: &Value) {
        if self.bodies().next().is_none() {
            self.sent = Some(body.clone());
        }
    }

    /// Notes a write before it is sent, since the process may not live to see the answer.
    pub fn sending(&mut self, desired: &Desired, creates: bool) {
        if creates {
            (self.applied, self.restated) = Default::default();
        }
        self.sent = Some(self.redact(desired));
        self.creating = creates;
    }

    /// Notes that Azure refused or failed the write. Parts of it may have been stored all the same.
    pub fn failed(&mut self) {
        self.creating = false;
    }

    /// Whether the resource's mere existence shows that our last write went through.
    pub fn is_creating(&self) -> bool {
        self.creating
    }

    /// Whether the last write has yet to be seen to succeed.
    pub fn is_unconfirmed(&self) -> bool {
        self.sent.is_some()
    }

    /// Notes that the write succeeded. What Azure does not return as sent is no drift from now on;
    /// the result lists those values the first time.
    pub fn succeeded(&mut self, id: &ArmId, observed: &Value) -> Vec<Difference> {
        self.creating = false;
        let Some(sent) = self.sent.take() else {
            return Vec::new();
        };
        let mut unmet = restatements(id, &sent, observed);
        let restated = unmet
            .iter()
            .map(|found| (found.path.clone(), self.hash(&found.observed)));
        let restated = restated.collect();
        unmet.retain(|found| !self.restated.contains_key(&found.path));
        (self.applied, self.restated) = (Some(sent), restated);
        unmet
    }

    /// Notes that the resource is as desired without a write.
    pub fn kept(&mut self, desired: &Desired, observed: &Value) {
        let applied = self.redact(desired);
        if !self.restated.is_empty() {
            let unmet = restatements(&desired.id, &applied, observed);
            self.restated
                .retain(|path, _| unmet.iter().any(|found| found.path == *path));
        }
        (self.applied, self.sent, self.creating) = (Some(applied), None, false);
    }

    /// Whether the resource has ever been seen to hold a body of ours.
    pub fn has_applied(&self) -> bool {
        self.applied.is_some()
    }

    pub(super) fn applied(&self) -> Option<&Value> {
        self.applied.as_ref()
    }

    /// Every body whose values may stand in Azure because of us.
    pub fn bodies(&self) -> impl Iterator<Item = &Value> {
        self.applied.iter().chain(&self.sent)
    }

    /// Whether writing again would only bring the answer that we already had.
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
        let salted = format!("{}{value}", self.salt);
        URL_SAFE_NO_PAD.encode(&digest(&SHA256, salted.as_bytes()).as_ref()[..15])
    }
}

fn shortened<S: Serializer>(body: &Option<Value>, serializer: S) -> Result<S::Ok, S::Error> {
    body.as_ref().map(digests::shorten).serialize(serializer)
}

fn restatements(id: &ArmId, sent: &Value, observed: &Value) -> Vec<Difference> {
    let rules = Rules::of(id);
    let (sent, observed) = rules.aligned(sent.clone(), observed);
    let mut unmet = diff::unmet(rules, &sent, &observed, None);
    unmet.retain(|found| !rules.counters.contains(&found.path.as_str()) && !found.is_cluster_tag());
    unmet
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
