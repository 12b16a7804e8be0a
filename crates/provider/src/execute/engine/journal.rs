//! The engine's persistent state for one resource, kept in an annotation of an object.

use capz_api::aso::Policy;
use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_api::names::annotation::OWNERSHIP;
use capz_arm::{ArmId, Operation};
use capz_plan::children;
use capz_plan::graph::ResourceRecord;
use capz_plan::journal::{Drift, JournalEntry, Subject};
use capz_plan::kinds::aso;
use capz_plan::ownership::{Basis, OwnershipRecord};
use capz_runtime::{Error, JOURNAL_PREFIX, Object};
use serde_json::{Map, Value, json};

use super::Host;

pub(super) type Entry = JournalEntry<Operation>;

/// The last request body in a journal, with hashes for its secrets.
pub(crate) fn last_body(annotation: &str) -> Option<Value> {
    let entry: Entry = serde_json::from_str(annotation).ok()?;
    entry.record.bodies().last().cloned()
}

/// What the creation of the cluster with this journal set on its pool `name`.
pub(crate) fn first_pool(annotation: &str, name: &str) -> Option<Value> {
    // Most clusters have set nothing, and every pass of every pool asks.
    let entry = Entry::read(annotation.contains("firstPools").then_some(annotation)?)?;
    entry.record.first_pool(name)
}

/// What a journal with a [`Subject`] has recorded about its resource.
pub(crate) fn record_in(annotation: &str) -> Option<ResourceRecord> {
    let entry = Entry::read(annotation)?;
    let last_sent = entry.record.bodies().last().cloned();
    Some(ResourceRecord {
        id: entry.subject?.id,
        ownership: entry.ownership,
        last_sent,
    })
}

pub(crate) fn ownership_in(annotation: &str) -> Option<OwnershipRecord> {
    Some(Entry::read(annotation)?.ownership)
}

/// See [`JournalEntry::was_only_refused`].
pub(crate) fn was_only_refused(annotation: &str) -> bool {
    Entry::read(annotation).is_some_and(|entry| entry.was_only_refused())
}

/// A summary of one journal, for display.
pub struct Activity {
    /// The resource. `None` for the journal of an ASO object, which has only one.
    pub id: Option<ArmId>,
    /// What Azure is doing to it: `creating`, `updating` or `deleting`.
    pub operation: Option<&'static str>,
    /// Whether the last write has yet to be seen to succeed.
    pub is_unconfirmed: bool,
    pub last_drift: Option<Drift>,
}

/// The resources that an object keeps journals for.
pub fn activities(object: &Object) -> Vec<Activity> {
    let annotations = object.metadata.annotations.iter();
    let journals = annotations.filter(|(name, _)| name.starts_with(JOURNAL_PREFIX));
    let entries = journals.filter_map(|(_, text)| serde_json::from_str::<Entry>(text).ok());
    let activities = entries.map(|entry| Activity {
        operation: (entry.operation.as_ref()).map(|operation| doing(&entry, operation)),
        is_unconfirmed: entry.record.is_unconfirmed(),
        id: entry.subject.map(|subject| subject.id),
        last_drift: entry.last_drift,
    });
    activities.collect()
}

pub(super) fn doing(entry: &Entry, operation: &Operation) -> &'static str {
    match operation.is_delete() {
        true => "deleting",
        false if entry.record.is_creating() => "creating",
        false => "updating",
    }
}

/// An [`Entry`] in memory, with the object and the annotation that it is saved to.
pub(crate) struct Journal<'a, H> {
    pub(super) host: H,
    annotation: &'a str,
    pub(super) entry: Entry,
    /// The entry's text and its ownership record as they were last saved.
    saved: Option<(String, OwnershipRecord)>,
    /// For an ASO object: whether a cluster generated it.
    is_generated: Option<bool>,
    /// Whether it has its initial `skip`, which ends with a record that is or will be ours.
    pub(super) has_initial_skip: bool,
}

impl<'a, H: Host> Journal<'a, H> {
    /// An entry that cannot be read counts as none. As after a takeover, nothing is then withdrawn.
    pub(crate) fn open(host: H, annotation: &'a str) -> Self {
        let stored = host.annotation(annotation).and_then(Entry::read);
        let entry = stored.unwrap_or_else(|| Entry::new(host.salt()));
        Self {
            host,
            annotation,
            entry,
            saved: None,
            is_generated: None,
            has_initial_skip: false,
        }
    }

    /// Names the resource in whatever is saved. That alone is no reason to save.
    pub(crate) fn about(mut self, subject: Subject) -> Self {
        self.entry.subject = Some(subject);
        self
    }

    /// For an ASO object, whose ownership record has an annotation of its own.
    pub(crate) fn of_aso_object(mut self, plan: &aso::Plan) -> Self {
        self.entry.ownership = plan.record.clone();
        self.is_generated = Some(plan.claim.generated_by.is_some());
        self.has_initial_skip = plan.may_end_initial_skip;
        self
    }

    /// From here on, changes to the entry are saved.
    pub(super) fn begin(&mut self) {
        self.saved = Some((self.text(), self.entry.ownership.clone()));
    }

    fn text(&self) -> String {
        let mut entry = json!(self.entry);
        if let (Some(_), Value::Object(fields)) = (self.is_generated, &mut entry) {
            fields.remove("ownership");
        }
        entry.to_string()
    }

    /// Saves the journal before a request. It fails if the object has changed, even if the journal has
    /// not, so no PUT or DELETE is based on a stale spec or policy.
    pub(super) async fn save_intention(&mut self) -> Result<(), Error> {
        let patch = self.patch();
        self.host.save_if_unchanged(patch).await?;
        self.has_initial_skip &= self.entry.ownership.basis == Basis::Unknown;
        self.begin();
        Ok(())
    }

    /// Saves the result of a request, whoever has edited the object meanwhile. The exceptions are a
    /// finding that the resource is someone else's, since the object may just have inherited its
    /// predecessor's record, and the end of the initial `skip`, since it may just have been paused.
    pub(super) async fn save(&mut self) -> Result<(), Error> {
        let record = &self.entry.ownership;
        let is_new = matches!(&self.saved, Some((_, saved)) if saved != record);
        let is_anothers = matches!(record.basis, Basis::Found | Basis::Foreign);
        if is_new && (self.has_initial_skip || self.is_generated.is_some() && is_anothers) {
            return self.save_intention().await;
        }
        if let Some(patch) = self.patch() {
            self.host.save(patch).await?;
            self.begin();
        }
        Ok(())
    }

    fn patch(&self) -> Option<Value> {
        let ((saved_text, saved_record), text) = (self.saved.as_ref()?, self.text());
        let (record, mut annotations) = (&self.entry.ownership, Map::new());
        if text != *saved_text {
            annotations.insert(self.annotation.to_owned(), text.into());
        }
        if let Some(is_generated) = self.is_generated.filter(|_| record != saved_record) {
            annotations.insert(OWNERSHIP.to_owned(), json!(record).to_string().into());
            // With `manage`, such a record would read as the user's adoption of the resource.
            if is_generated && record.basis == Basis::Foreign {
                annotations.insert(RECONCILE_POLICY.to_owned(), Policy::Skip.as_str().into());
            }
        }
        let mut patch =
            (!annotations.is_empty()).then(|| json!({"metadata": {"annotations": annotations}}))?;
        if self.has_initial_skip && record.basis.is_or_will_be_ours() {
            capz_json::combine(&mut patch, children::policy_patch(true, false));
            children::drop_managed_fields(&mut patch);
        }
        Some(patch)
    }
}
