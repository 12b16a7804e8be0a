//! The body last sent to Azure for one resource. It is stored in the object's metadata.

use std::collections::BTreeMap;

use capz_arm_types::ArmId;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::diff::{self, Difference};
use super::hold::{self, Abort};
use super::rules::{Rules, aks, scale_set};
use super::{Compared, Write, as_found, digests, left_alone, tree};
use crate::graph::Desired;
use crate::graph::logins::replace_logins;

const HASH: &str = "$hash";

/// What was last written to a resource. A stored format: later releases must read every earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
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
    /// For each withdrawn value that Azure keeps: its hash.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    retained: BTreeMap<String, String>,
    /// Whether the last write carried only a part of `sent`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
    /// The paths whose drift that write left alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ignored: Vec<String>,
    /// The paths in which Azure differed when the resource was adopted, and that have not been edited.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    found: Vec<String>,
    /// The hash of an edit of a scale set that Azure has refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    abort: Option<Abort>,
    /// The hash of the last value of the resume annotation that has had its effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    resumed: Option<String>,
    /// For an AKS cluster: what its creation set on each pool, and the pool's own object may withdraw.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    first_pools: BTreeMap<String, Value>,
}

impl LastApplied {
    /// An empty record, as after a takeover.
    pub fn new(salt: &str) -> Self {
        Self {
            salt: salt.to_owned(),
            ..Self::default()
        }
    }

    /// The record that a manager would have if it had last been asked for `earlier`. An aborted upgrade
    /// is taken to have started from the version that `desired` goes back to.
    pub fn presumed(earlier: &Desired, desired: &Desired, observed: &Value) -> Self {
        let mut record = Self::default();
        record.found = as_found::paths(earlier, observed, &record, &[]);
        if hold::is_aborted(observed) && hold::is_below_azures_version(desired, observed) {
            let mut before = earlier.clone();
            aks::restore_version(&mut before.body, &desired.body);
            record.kept(&before, observed);
            record.sending(earlier, false);
        } else {
            record.kept(earlier, observed);
        }
        record.observe(earlier, observed);
        record
    }

    /// Prepares a stored record for comparison. It restores the long lists that were stored as digests,
    /// hashes the proxy logins that earlier releases stored in clear text, and drops the names that they
    /// gave a scale set's data disks.
    pub fn expand(&mut self, desired: &Desired, observed: &Value) {
        let (mut applied, mut sent) = (self.applied.take(), self.sent.take());
        for body in applied.iter_mut().chain(&mut sent) {
            replace_logins(body, &|login| json!({HASH: self.hash(login)}));
            scale_set::drop_disk_names(body);
            if digests::has_any(body) {
                let held = super::writable(&desired.id, observed);
                digests::expand(body, &self.redact(desired), &held);
            }
        }
        (self.applied, self.sent) = (applied, sent);
    }

    /// For a preview that cannot know the secrets at these `pointers`: takes them to be unchanged.
    pub fn assume_unchanged<'a>(
        &mut self,
        desired: &Desired,
        pointers: impl Iterator<Item = &'a String>,
    ) {
        let redacted = self.redact(desired);
        for pointer in pointers {
            for body in self.applied.iter_mut().chain(&mut self.sent) {
                if let Some((held, hash)) = body.pointer_mut(pointer).zip(redacted.pointer(pointer))
                {
                    held.clone_from(hash);
                }
            }
        }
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
            (self.applied, self.restated, self.retained) = Default::default();
        }
        // A creation that failed is repeated by an update that lists the pools again.
        if !self.has_applied() {
            self.first_pools = aks::first_pools(&desired.body);
        }
        self.sent = Some(self.redact(desired));
        (self.creating, self.partial) = (creates, false);
        self.ignored = self.left_alone(desired);
    }

    /// Like [`sending`](Self::sending), for whichever request `write` takes next.
    pub fn sending_write(&mut self, desired: &Desired, write: &Write) {
        self.sending(desired, write.creates);
        self.partial = write.patch.is_some();
    }

    /// Records that Azure has accepted the write, which ends any hold.
    pub fn accepted(&mut self, desired: &Desired) {
        (self.abort, self.resumed) = (None, self.hash_of_resume(desired));
    }

    /// Records that Azure has refused `write` for what it asks, and not for the moment.
    pub fn refused(&mut self, write: &Write) {
        self.refused = scale_set::edit_beside_growth(write).map(|edit| self.hash(&edit));
    }

    /// Takes note of an abort and of withdrawn values that stay, before Azure's answer is compared.
    pub fn observe(&mut self, desired: &Desired, observed: &Value) {
        self.abort = Abort::seen(desired, observed, self);
        self.found = as_found::paths(desired, observed, self, &self.found);
        let wanted = self.redact(desired);
        if Rules::of(&desired.id).keeps_omitted && self.bodies().any(|body| *body != wanted) {
            for staying in Compared::of(desired, observed, self).staying {
                let hash = self.hash(&staying.observed);
                self.retained.insert(staying.path, hash);
            }
        }
        let still_there = Vec::from_iter(self.retained(observed).map(|(path, _)| path.to_owned()));
        self.retained
            .retain(|path, _| still_there.contains(path) && tree::find(&wanted, path).is_none());
    }

    /// The body that stands for the pool `name` in the creation of this cluster, if that set anything
    /// which can be withdrawn.
    pub fn first_pool(&self, name: &str) -> Option<Value> {
        Some(json!({"properties": self.first_pools.get(name)?}))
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
        let Some(sent) = self.sent.take_if(|_| !self.partial) else {
            return Vec::new();
        };
        self.refused = None;
        let mut differences = not_returned_as_sent(id, &sent, observed);
        left_alone::take(
            Rules::of(id),
            &std::mem::take(&mut self.ignored),
            &mut differences,
        );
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
        (self.applied, self.resumed) = (Some(applied), self.hash_of_resume(desired));
        (
            self.sent,
            self.creating,
            self.partial,
            self.ignored,
            self.refused,
        ) = Default::default();
    }

    /// Whether Azure is known to have applied any body of ours.
    pub fn has_applied(&self) -> bool {
        self.applied.is_some()
    }

    /// The paths whose drift is not corrected.
    pub(super) fn left_alone(&self, desired: &Desired) -> Vec<String> {
        [&desired.directives.ignored_drift[..], &self.found].concat()
    }

    pub(super) fn applied(&self) -> Option<&Value> {
        self.applied.as_ref()
    }

    pub(super) fn sent(&self) -> Option<&Value> {
        self.sent.as_ref()
    }

    pub(super) fn abort(&self) -> Option<&Abort> {
        self.abort.as_ref()
    }

    /// Whether the resume annotation has a value that has yet to have its effect.
    pub(super) fn is_resumed(&self, desired: &Desired) -> bool {
        desired.directives.resume.is_some() && self.hash_of_resume(desired) != self.resumed
    }

    pub(super) fn was_refused(&self, edit: &Value) -> bool {
        self.refused == Some(self.hash(edit))
    }

    /// The withdrawn values that Azure still has, by path.
    pub(super) fn retained<'a>(
        &'a self,
        observed: &'a Value,
    ) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.retained.iter().filter_map(|(path, hash)| {
            let value = tree::find(observed, path)?;
            (self.hash(value) == *hash).then_some((path.as_str(), value))
        })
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

    pub(super) fn hash_of(&self, desired: &Desired) -> String {
        self.hash(&desired.body)
    }

    fn hash_of_resume(&self, desired: &Desired) -> Option<String> {
        Some(self.hash(&desired.directives.resume.as_deref()?.into()))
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
