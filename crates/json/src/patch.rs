//! JSON merge patches (RFC 7386).

use serde_json::{Map, Value};

/// The part of a merge patch that would change `target`, if any.
pub fn effective(target: &Value, patch: &Value) -> Option<Value> {
    let Value::Object(fields) = patch else {
        return (!is_stored_as(patch, target)).then(|| patch.clone());
    };
    let changes: Map<_, _> = fields
        .iter()
        .filter_map(|(key, value)| effective(&target[key], value).map(|it| (key.clone(), it)))
        .collect();
    // A patch that only removes keys from a missing map must not create that map.
    let creates_empty = fields.is_empty() && !target.is_object();
    (!changes.is_empty() || creates_empty).then_some(Value::Object(changes))
}

/// Writes each whole number as the API server stores it: `50.0` as `50`.
pub fn store_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(store_numbers),
        Value::Object(fields) => fields.values_mut().for_each(store_numbers),
        Value::Number(number) if number.is_f64() => {
            let whole = number
                .as_f64()
                .and_then(|it| it.to_string().parse::<i64>().ok());
            whole.into_iter().for_each(|it| *number = it.into());
        }
        _ => {}
    }
}

/// Whether the API server would store `value` as `stored`. It writes `-1.0` as `-1`, and drops null
/// fields.
fn is_stored_as(value: &Value, stored: &Value) -> bool {
    match (value, stored) {
        (Value::Number(ours), Value::Number(theirs)) if ours.is_f64() || theirs.is_f64() => {
            ours.as_f64() == theirs.as_f64()
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && (ours.iter().zip(theirs)).all(|(a, b)| is_stored_as(a, b))
        }
        (Value::Object(ours), Value::Object(theirs)) => {
            let only_theirs = theirs.keys().filter(|key| !ours.contains_key(*key));
            (ours.keys().chain(only_theirs)).all(|key| is_stored_as(&value[key], &stored[key]))
        }
        _ => value == stored,
    }
}

/// The merge patch that turns `old` into `new`.
pub fn replacing(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let removed = old.keys().map(|key| (key.clone(), Value::Null));
    let kept = new.iter().map(|(key, value)| {
        (
            key.clone(),
            replacing(old.get(key).unwrap_or(&Value::Null), value),
        )
    });
    Value::Object(removed.chain(kept).collect())
}

/// Joins two merge patches. Unlike applying one, this keeps its nulls.
pub fn combine(patch: &mut Value, more: Value) {
    match (patch, more) {
        (Value::Object(patch), Value::Object(more)) => {
            for (key, value) in more {
                combine(patch.entry(key).or_insert(Value::Null), value);
            }
        }
        (patch, more) => *patch = more,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// If a key were visited once for each side, this would never end.
    #[test]
    fn a_deep_value_that_is_unchanged_needs_no_patch() {
        let deep = (0..100).fold(json!(1), |inner, _| json!({"a": inner}));
        let object = json!({"list": [deep]});
        assert_eq!(effective(&object, &object), None);
    }

    #[test]
    fn a_patch_that_changes_nothing_is_not_sent() {
        let target = json!({"a": {"b": 1}, "list": [1]});
        let patch = json!({"a": {"b": 1, "gone": null}, "absent": {"key": null}, "list": [1]});
        assert_eq!(effective(&target, &patch), None);
    }

    #[test]
    fn a_value_that_the_api_server_normalises_is_no_change() {
        let target = json!({"price": -1, "pools": [{"price": 1000, "zero": 0}]});
        let patch = json!({"price": -1.0, "pools": [{"price": 1e3, "zero": -0.0, "unset": null}]});
        assert_eq!(effective(&target, &patch), None);

        for changed in [
            json!({"price": -1.5}),
            json!({"price": "-1"}),
            json!({"pools": [{"price": 1000}]}),
            json!({"pools": []}),
        ] {
            assert_eq!(effective(&target, &changed), Some(changed.clone()));
        }
        // These two are the same as floating-point numbers.
        let [large, larger] = [1_i64 << 53, (1 << 53) + 1].map(|number| json!(number));
        assert_eq!(effective(&large, &larger), Some(larger.clone()));
    }

    #[test]
    fn only_the_changes_are_sent() {
        let target = json!({"a": {"b": 1, "c": 2, "d": 3}});
        let patch = replacing(&target, &json!({"a": {"b": 1, "c": 5}, "empty": {}}));
        let expected = json!({"a": {"c": 5, "d": null}, "empty": {}});
        assert_eq!(effective(&target, &patch), Some(expected));
    }
}
