//! Annotations on an owner about resources that it has no ASO object for, one for each resource.

use std::collections::BTreeMap;

use capz_arm_types::ArmId;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::deletion::Spared;
use super::{ClusterId, OwnershipRecord};

const PREFIX: &str = "capz-rs.infrastructure.cluster.x-k8s.io/resource-";

/// One such annotation. A stored format: later releases must be able to read every earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub id: ArmId,
    pub about: About,
    /// The resources that it refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<ArmId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum About {
    /// Its object was lost. The next object for the resource gets this record.
    Record {
        record: OwnershipRecord,
        /// The restrictive reconcile policy that the user had set on the object.
        policy: Option<String>,
    },
    /// The named cluster was deleted, and left the resource because the owner uses it. The owner will
    /// delete it.
    HandedOver(ClusterId),
    /// The resource is kept, so the resources that it uses must stay too.
    Kept(Spared),
}

impl Note {
    pub fn new(id: ArmId, about: About) -> Self {
        Self {
            id,
            about,
            uses: Vec::new(),
        }
    }

    pub fn all(annotations: Option<&BTreeMap<String, String>>) -> Vec<Self> {
        let notes = annotations
            .into_iter()
            .flatten()
            .filter(|(key, _)| key.starts_with(PREFIX));
        notes
            .filter_map(|(_, text)| serde_json::from_str(text).ok())
            .collect()
    }

    /// The patch that stores `notes`.
    pub fn saving(notes: &[Self]) -> Value {
        let entries = notes
            .iter()
            .map(|note| (key(&note.id), json!(note).to_string()));
        json!({"metadata": {"annotations": BTreeMap::from_iter(entries)}})
    }

    /// The patch that removes the note about a resource.
    pub fn removing(id: &ArmId) -> Value {
        json!({"metadata": {"annotations": {key(id): null}}})
    }
}

fn key(id: &ArmId) -> String {
    format!("{PREFIX}{}", short_hash(&id.as_str().to_lowercase(), 8))
}

/// The first `bytes` of a text's SHA-256, in hexadecimal.
pub(crate) fn short_hash(text: &str, bytes: usize) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref()
        .iter()
        .take(bytes)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
