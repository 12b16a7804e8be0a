//! SSH public keys, which manifests hold as an authorized-keys line in base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use ssh_key::PublicKey;
use ssh_key::getrandom::SysRng;
use ssh_key::private::RsaKeypair;
use ssh_key::rand_core::UnwrapErr;

/// Replaces a generated key in a preview. It decodes to `(generated when applied)`.
pub const PLACEHOLDER_SSH_KEY: &str = "KGdlbmVyYXRlZCB3aGVuIGFwcGxpZWQp";

/// A fresh RSA key whose private half is thrown away, so that nobody can log in with it.
///
/// This takes a noticeable moment: keep it off the threads of an async runtime.
pub fn generate_ssh_key() -> String {
    let pair = RsaKeypair::random(&mut UnwrapErr(SysRng), 2048).expect("2048 bits is a valid size");
    let line = PublicKey::from(pair.public().clone())
        .to_openssh()
        .expect("an RSA key has a text form");
    BASE64_STANDARD.encode(line + "\n")
}

/// Whether `encoded` is a public key in base64, the placeholder, or empty.
pub(super) fn is_valid(encoded: &str) -> bool {
    if ["", PLACEHOLDER_SSH_KEY].contains(&encoded) {
        return true;
    }
    let Ok(decoded) = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")) else {
        return false;
    };
    // Options may come before the algorithm and the key, and a comment after them.
    let line = str::from_utf8(&decoded).unwrap_or_default();
    let words = Vec::from_iter(line.split_whitespace());
    let is_key = |pair: &[&str]| PublicKey::from_openssh(&pair.join(" ")).is_ok();
    words.windows(2).any(is_key)
}
