//! Names, label values and versions in the format that Cluster API uses.

use serde_json::Value;

const MAX_LABEL_LENGTH: usize = 63;

/// Returns a version with a leading `v`, as Cluster API stores it.
pub(super) fn with_v_prefix(version: &Value) -> Option<String> {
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

/// `<base>-<5 random letters>`, with `base` cut so that the whole fits in a label.
pub(crate) fn generated_name(base: &str) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    const SUFFIX_LENGTH: usize = 5;
    let room = MAX_LABEL_LENGTH - "-".len() - SUFFIX_LENGTH;
    let letters = (0..SUFFIX_LENGTH).map(|_| char::from(LETTERS[fastrand::usize(..LETTERS.len())]));
    format!("{base:.room$}-{}", letters.collect::<String>())
}

/// Returns a name as a label value. A name that is too long is hashed as the Cluster API contract
/// defines, with 32-bit FNV-1a.
pub(super) fn as_label(name: &str) -> String {
    use base64::Engine;
    const FNV_OFFSET_BASIS: u32 = 2_166_136_261;
    const FNV_PRIME: u32 = 16_777_619;
    if name.len() <= MAX_LABEL_LENGTH {
        return name.to_owned();
    }
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
    let hash = name.bytes().fold(FNV_OFFSET_BASIS, step).to_be_bytes();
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
