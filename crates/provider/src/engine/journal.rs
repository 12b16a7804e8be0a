//! What the engine must not forget about one resource, kept in an annotation of an object.

use std::sync::Arc;

use capz_arm::{ArmId, Operation};
use capz_plan::converge::Record;
use capz_runtime::{Error, NOTES, Object, Writer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A stored format: later releases must be able to read every earlier one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(flatten)]
    pub(super) record: Record,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) operation: Option<Operation>,
    /// Whether the resource was missing until we wrote it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) created: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subject: Option<Subject>,
}

/// Which resource a journal is about, where an object keeps several.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subject {
    pub(crate) id: ArmId,
    pub(crate) api_version: String,
}

impl Subject {
    pub(crate) fn of(annotation: &str) -> Option<Self> {
        serde_json::from_str::<Entry>(annotation).ok()?.subject
    }
}

/// The last body that a journal tells of, with hashes for its secrets.
pub(crate) fn last_body(annotation: &str) -> Option<Value> {
    let entry: Entry = serde_json::from_str(annotation).ok()?;
    entry.record.bodies().last().cloned()
}

/// What one journal tells an onlooker.
pub struct Activity {
    /// The resource, unless the object itself stands for it.
    pub id: Option<ArmId>,
    /// What Azure is doing to it: `creating`, `updating` or `deleting`.
    pub operation: Option<&'static str>,
    /// Whether the last write has yet to be seen to succeed.
    pub is_unconfirmed: bool,
}

/// The resources that an object keeps journals for.
pub fn activities(object: &Object) -> Vec<Activity> {
    let annotations = object.metadata.annotations.iter().flatten();
    let journals = annotations.filter(|(name, _)| name.starts_with(NOTES));
    let entries = journals.filter_map(|(_, text)| serde_json::from_str::<Entry>(text).ok());
    let activities = entries.map(|entry| Activity {
        operation: (entry.operation.as_ref()).map(|operation| entry.doing(operation)),
        is_unconfirmed: entry.record.is_unconfirmed(),
        id: entry.subject.map(|subject| subject.id),
    });
    activities.collect()
}

impl Entry {
    pub(super) fn doing(&self, operation: &Operation) -> &'static str {
        match operation.is_delete() {
            true => "deleting",
            false if self.record.is_creating() => "creating",
            false => "updating",
        }
    }
}

pub(crate) struct Journal<'a> {
    writer: &'a Writer,
    /// Replaced by each save, so that the caller goes on with the newest version.
    pub(super) object: &'a mut Arc<Object>,
    annotation: &'a str,
    pub(super) entry: Entry,
    saved: Entry,
}

impl<'a> Journal<'a> {
    /// An entry that cannot be read counts as none. As after a takeover, nothing is then withdrawn.
    pub(crate) fn open(
        writer: &'a Writer,
        object: &'a mut Arc<Object>,
        annotation: &'a str,
    ) -> Self {
        let stored = object
            .annotation(annotation)
            .and_then(|text| serde_json::from_str(text).ok());
        let entry: Entry = stored.unwrap_or_else(|| Entry {
            record: Record::new(object.uid()),
            operation: None,
            created: false,
            subject: None,
        });
        Self {
            writer,
            object,
            annotation,
            saved: entry.clone(),
            entry,
        }
    }

    /// Names the resource in whatever is saved. That alone is no reason to save.
    pub(crate) fn about(mut self, subject: Subject) -> Self {
        self.saved.subject = Some(subject.clone());
        self.entry.subject = Some(subject);
        self
    }

    /// Saves an intention. It fails if the object has changed, so no PUT or DELETE rests on a stale
    /// spec or policy. That holds too where the journal has nothing new to say.
    pub(super) async fn save_intention(&mut self) -> Result<(), Error> {
        let Some(patch) = self.patch() else {
            return self.writer.confirm(self.object).await;
        };
        *self.object = self.writer.patch(self.object, &patch).await?;
        self.saved = self.entry.clone();
        Ok(())
    }

    /// Saves what has happened, which stays true whoever edits the object meanwhile.
    pub(super) async fn save(&mut self) -> Result<(), Error> {
        if let Some(patch) = self.patch() {
            *self.object = self.writer.patch_regardless(self.object, &patch).await?;
            self.saved = self.entry.clone();
        }
        Ok(())
    }

    fn patch(&self) -> Option<Value> {
        let text = (self.entry != self.saved).then(|| json!(self.entry).to_string())?;
        Some(json!({"metadata": {"annotations": {self.annotation: text}}}))
    }
}
