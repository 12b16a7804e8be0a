//! Names, label values and versions in the format that Cluster API uses.

use serde_json::Value;

/// Returns a version with a leading `v`, as Cluster API stores it.
pub(super) fn normalised(version: &Value) -> Option<String> {
    Some(format!("v{}", version.as_str()?.trim_start_matches('v')))
}

/// A sort key for a version. Anything after the patch number is ignored.
pub(super) fn version_key(version: &str) -> Vec<u64> {
    let numbers = version.trim_start_matches('v').split(['.', '-', '+']);
    numbers
        .take(3)
        .map(|number| number.parse().unwrap_or_default())
        .collect()
}

/// `<base>-<5 random letters>`, cut to the length of a label.
pub(crate) fn generated_name(base: &str) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let letters = (0..5).map(|_| char::from(LETTERS[fastrand::usize(..LETTERS.len())]));
    format!("{base:.57}-{}", letters.collect::<String>())
}

/// Returns a name as a label value. A name that is too long is hashed as the Cluster API contract
/// defines.
pub(super) fn as_label(name: &str) -> String {
    use base64::Engine;
    if name.len() <= 63 {
        return name.to_owned();
    }
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
    let hash = name.bytes().fold(2_166_136_261, step).to_be_bytes();
    let text = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(hash);
    format!("hash_{text}_z")
}

/// A short hash of a value, for detecting changes.
pub(super) fn digest(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    let sum = ring::digest::digest(&ring::digest::SHA256, value.to_string().as_bytes());
    sum.as_ref()[..5]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
