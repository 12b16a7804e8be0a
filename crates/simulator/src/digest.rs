//! Generated values: random ones, and stable ones derived from a seed.

use ring::digest::{SHA256, digest};
use uuid::Uuid;

/// SHA-256 in hexadecimal. Secrets are kept only in this form.
pub(crate) fn fingerprint(text: &str) -> String {
    digest(&SHA256, text.as_bytes())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// The first `length` characters of the seed's fingerprint.
pub(crate) fn hex_digits(seed: &str, length: usize) -> String {
    fingerprint(seed).chars().take(length).collect()
}

/// A number that depends only on the seed.
pub(crate) fn number(seed: &str) -> u32 {
    stable_uuid(seed).as_fields().0
}

/// A GUID that depends only on the seed.
pub(crate) fn stable_guid(seed: &str) -> String {
    stable_uuid(seed).to_string()
}

pub(crate) fn guid() -> String {
    Uuid::new_v4().to_string()
}

fn stable_uuid(seed: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, seed.as_bytes())
}
