//! Turns the engine's differences into changes to show, with secrets masked.

use capz_plan::converge::{Difference, is_hash};
use capz_plan::graph::{MASK, is_login};
use serde_json::Value;

use crate::Change;

pub(super) fn changes(differences: Vec<Difference>) -> Vec<Change> {
    let mut changes: Vec<Change> = Vec::new();
    for difference in differences {
        let change = Change {
            // Azure never returns a secret, but there was one before.
            before: match is_hash(&difference.desired) {
                true => MASK.into(),
                false => masked(&difference.path, difference.observed),
            },
            after: masked(&difference.path, difference.desired),
            field: difference.path,
        };
        // A list that is replaced whole is shown once, without the removals of its items.
        let covers_it = |shown: &Change| {
            let rest = change.field.strip_prefix(&shown.field);
            rest.is_some_and(|rest| rest.starts_with('.'))
        };
        if !changes.iter().any(covers_it) {
            changes.push(change);
        }
    }
    changes.sort_by(|a, b| a.field.cmp(&b.field));
    changes
}

fn masked(key: &str, value: Value) -> Value {
    match value {
        _ if is_hash(&value) || is_login(key, &value) => MASK.into(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (key.clone(), masked(&key, field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(|item| masked("", item)).collect(),
        scalar => scalar,
    }
}
