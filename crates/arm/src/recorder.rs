//! Whole exchanges with Resource Manager, for a caller that keeps a recording.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::{ArmId, Precondition};

/// Called after each answer, on the task that made the request.
pub type Recorder = Arc<dyn Fn(Recorded<'_>) + Send + Sync>;

/// It has no token, but its bodies may hold secrets, and its URLs signatures.
pub struct Recorded<'a> {
    /// For a poll, the resource that is being changed. For a list, the one that holds the items.
    pub id: &'a ArmId,
    pub method: &'a str,
    /// The path and the query.
    pub url: &'a str,
    pub precondition: Option<&'a Precondition>,
    pub request: Option<&'a Value>,
    pub status: u16,
    /// The headers of the answer, with their names in lower case.
    pub headers: BTreeMap<&'a str, &'a str>,
    pub response: Value,
}
