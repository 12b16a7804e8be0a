//! The stored state of one resource, which is kept in an annotation of an object.

use capz_arm_types::ArmId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::converge::LastApplied;
use crate::ownership::{Basis, OwnershipRecord};

/// A stored format: later releases must be able to read every earlier one. Only the engine looks into
/// an `Operation`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalEntry<Operation> {
    #[serde(flatten)]
    pub record: LastApplied,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
    /// An ASO object has this in an annotation of its own, which its owner writes too.
    #[serde(default, skip_serializing_if = "is_unknown")]
    pub ownership: OwnershipRecord,
    /// What format version 1 had in place of `ownership`: whether we created the resource.
    #[serde(default, skip_serializing)]
    created: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Subject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_drift: Option<Drift>,
}

fn is_unknown(record: &OwnershipRecord) -> bool {
    record.basis == Basis::Unknown
}

/// Which resource a journal is about, where an object keeps several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub id: ArmId,
    pub api_version: String,
}

/// A write that undid someone else's change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// In RFC 3339.
    pub time: String,
    /// The first few of the paths that were corrected.
    pub fields: Vec<String>,
}

impl<Operation: DeserializeOwned> JournalEntry<Operation> {
    /// The entry of a resource that has none yet.
    pub fn new(salt: &str) -> Self {
        Self {
            record: LastApplied::new(salt),
            operation: None,
            ownership: OwnershipRecord::default(),
            created: false,
            subject: None,
            last_drift: None,
        }
    }

    /// A journal of format version 1 shows a resource as ours if we created it or kept it up.
    pub fn read(annotation: &str) -> Option<Self> {
        let mut entry: Self = serde_json::from_str(annotation).ok()?;
        if is_unknown(&entry.ownership) {
            let created = std::mem::take(&mut entry.created);
            entry.ownership = match (created, entry.record.has_applied()) {
                (true, false) => Basis::Creating,
                (true, true) => Basis::Created,
                (false, true) => Basis::Inherited,
                (false, false) => Basis::Unknown,
            }
            .into();
        }
        Some(entry)
    }

    /// Whether the resource has been found in Azure, and never been written with success or seen as
    /// desired.
    pub fn was_only_refused(&self) -> bool {
        is_unknown(&self.ownership) && self.record.is_unconfirmed() && self.operation.is_none()
    }
}
