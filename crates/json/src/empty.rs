//! Empty values. Kubernetes clients and Azure add and drop them freely, so they mean "not set".

use serde::Serialize;
use serde_json::{Value, json};

/// Whether a value is null, `""`, `[]` or `{}`. Zero and `false` are not empty.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

pub fn null_if_empty(value: impl Serialize) -> Value {
    Some(json!(value))
        .filter(|value| !is_empty(value))
        .unwrap_or_default()
}

/// Removes empty fields at any depth. If nothing is left, the result is null.
pub fn without_empty(value: &Value) -> Value {
    let kept = match value {
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, field)| (key.clone(), without_empty(field)));
            fields.filter(|(_, field)| !field.is_null()).collect()
        }
        Value::Array(items) => items.iter().map(without_empty).collect(),
        other => other.clone(),
    };
    if is_empty(&kept) { Value::Null } else { kept }
}

/// Removes null fields at any depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
