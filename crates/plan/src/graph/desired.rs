//! The request that a resource should be created or updated with.

use std::fmt;

use capz_api::admission::ignored_paths;
use capz_api::names::annotation::{AS_FOUND, IGNORE_DRIFT, RESUME};
use capz_arm_types::ArmId;
use serde_json::Value;

use crate::graph::logins::mask_logins;

/// Replaces a secret wherever a body is shown.
pub const MASK: &str = "(secret)";

/// Replaces a value that a preview cannot know.
pub const UNKNOWN: &str = "(known after apply)";

/// The PUT that would create the resource.
#[derive(Clone, PartialEq, Eq)]
pub struct Desired {
    pub id: ArmId,
    pub api_version: String,
    pub body: Value,
    /// JSON pointers to the secret values in `body`.
    pub secrets: Vec<String>,
    /// The resources that must exist first: the owner, then those that the body refers to.
    pub depends_on: Vec<ArmId>,
    pub directives: Directives,
}

/// What the user's annotations say about a resource's writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Directives {
    /// Dotted paths whose drift is left alone.
    pub ignored_drift: Vec<String>,
    /// Any text. A new one lifts a hold.
    pub resume: Option<String>,
    /// The [`as_found_hash`](crate::converge::as_found_hash) of the request that `capz adopt` printed.
    pub as_found: Option<String>,
}

impl Directives {
    pub fn of<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Self {
        let paths = ignored_paths(annotation(IGNORE_DRIFT).unwrap_or_default());
        Self {
            ignored_drift: paths.map(str::to_owned).collect(),
            resume: annotation(RESUME).map(str::to_owned),
            as_found: annotation(AS_FOUND).map(str::to_owned),
        }
    }
}

impl Desired {
    /// The body with [`MASK`] in the place of each secret.
    pub fn masked_body(&self) -> Value {
        let mut body = self.body.clone();
        for pointer in &self.secrets {
            if let Some(secret) = body.pointer_mut(pointer) {
                *secret = MASK.into();
            }
        }
        mask_logins(&mut body);
        body
    }
}

impl fmt::Debug for Desired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "PUT {}?api-version={} {}",
            self.id,
            self.api_version,
            self.masked_body()
        )
    }
}
