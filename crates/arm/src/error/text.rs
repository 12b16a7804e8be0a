//! Sanitises error text from servers for use in logs and conditions.

use serde_json::Value;

/// Room for Azure's longest useful messages, such as the list of regions.
const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_REASON_CHARS: usize = 128;
/// Masking a shorter secret would also mask ordinary words, which would reveal the secret.
const MIN_SECRET_BYTES: usize = 6;
const SECRET_FIELDS: [&str; 5] = [
    "password",
    "secret",
    "customdata",
    "userdata",
    "protectedsettings",
];

/// `code` reduced to a valid Kubernetes condition reason, if possible.
pub(super) fn reason(code: &str) -> Option<String> {
    let reason: String = code
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || *c == '_')
        .take(MAX_REASON_CHARS)
        .collect();
    reason
        .starts_with(|c: char| c.is_ascii_alphabetic())
        .then_some(reason)
}

/// Reduces `message` to one line of bounded length, and removes URL queries, which may hold signatures.
pub(super) fn sanitized(message: &str) -> String {
    let words: Vec<&str> = message
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .map(|word| match word.split_once('?') {
            Some((address, query)) if query.contains('=') => address,
            _ => word,
        })
        .collect();
    let mut line = words.join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_MESSAGE_CHARS) {
        line.truncate(end);
        line.push('…');
    }
    line
}

/// Masks `secrets` in `message`. Servers often quote the value that they refuse.
pub(crate) fn masked(message: &str, secrets: &[&str]) -> String {
    let mut secrets = secrets.to_vec();
    secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
    // Longest first, or a secret that contains another would be left half readable.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(message.to_owned(), |message, secret| {
        message.replace(secret, "***")
    })
}

/// The strings of a request body that lie under a field named like a secret.
pub(crate) fn secrets_in(body: &Value) -> Vec<&str> {
    let mut found = Vec::new();
    let mut pending = vec![(body, false)];
    while let Some((value, secret)) = pending.pop() {
        match value {
            Value::String(text) if secret => found.push(text.as_str()),
            Value::Array(items) => pending.extend(items.iter().map(|item| (item, secret))),
            Value::Object(fields) => pending.extend(fields.iter().map(|(name, value)| {
                let name = name.to_ascii_lowercase();
                let has_login =
                    name.ends_with("proxy") && value.as_str().is_some_and(|url| url.contains('@'));
                let is_named_secret = SECRET_FIELDS.iter().any(|ending| name.ends_with(ending));
                (value, secret || has_login || is_named_secret)
            })),
            _ => {}
        }
    }
    found
}
