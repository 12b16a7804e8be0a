//! A proxy's address may hold a login, as in `http://user:password@host`, and Azure returns it.

use serde_json::Value;

use super::MASK;

pub fn is_login(key: &str, value: &Value) -> bool {
    key.to_lowercase().ends_with("proxy") && value.as_str().is_some_and(|text| text.contains('@'))
}

/// Replaces each proxy address that contains a login with the result of `replacement`.
pub(crate) fn replace_logins(value: &mut Value, replacement: &impl Fn(&Value) -> Value) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_logins(item, replacement)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match is_login(key, field) {
                    true => *field = replacement(field),
                    false => replace_logins(field, replacement),
                }
            }
        }
        _ => {}
    }
}

pub(crate) fn mask_logins(value: &mut Value) {
    replace_logins(value, &|_| MASK.into());
}
