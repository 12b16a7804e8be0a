//! Builds the body of an update from what Azure holds, so that other writers' values survive it.

use capz_json::{is_empty, items, list};
use serde_json::{Value, json};

use super::diff::{Difference, is_satisfied};
use super::record::is_hash;
use super::rules::Rules;
use super::tree::{Path, members};

/// Removes from `live` what an `earlier` body of ours set and `desired` no longer sets, and returns
/// those removals. All three values are at `path`.
pub(super) fn remove_dropped_fields<'v>(
    rules: &Rules,
    path: &Path<'v>,
    live: &mut Value,
    earlier: &'v Value,
    desired: &Value,
) -> Vec<Difference> {
    let removal = |path: &Path, was| Difference::new(path, &Value::Null, was, true);
    let mut found = Vec::new();
    let Some(members) = members(earlier) else {
        if let Value::Array(held) = live
            && path.is_any(rules.shared_lists)
        {
            for was in items(earlier).filter(|was| !list(desired).contains(was)) {
                if let Some(index) = held.iter().position(|item| is_satisfied(path, was, item)) {
                    held.remove(index);
                    found.push(removal(path, was));
                }
            }
        }
        return found;
    };
    for (key, was) in members {
        let (inner, wanted) = (path.join(key), path.member(desired, key));
        let Some(mut held) = path.take(live, key) else {
            if wanted.is_none() && is_hash(was) {
                found.push(removal(&inner, was));
            }
            continue;
        };
        if wanted.is_some() || rules.has_other_writers(&inner) {
            let wanted = wanted.unwrap_or(&Value::Null);
            found.extend(remove_dropped_fields(rules, &inner, &mut held, was, wanted));
        } else if is_satisfied(&inner, was, &held) && !is_empty(&held) {
            found.push(removal(&inner, was));
            match &mut held {
                // AKS keeps a list that the request omits, so an empty one is sent.
                Value::Array(items) => items.clear(),
                _ => continue,
            }
        }
        put(live, key, held);
    }
    found
}

/// `live` with `desired` written over it.
pub(super) fn merged<'v>(
    rules: &Rules,
    path: &Path<'v>,
    mut live: Value,
    desired: &'v Value,
) -> Value {
    if path.is_any(rules.replaced_whole) {
        return desired.clone();
    }
    let shared = path.is_any(rules.shared_lists);
    let Some(members) = members(desired) else {
        if !shared {
            return desired.clone();
        }
        let others =
            items(&live).filter(|held| !items(desired).any(|it| is_satisfied(path, it, held)));
        return items(desired).chain(others).cloned().collect();
    };
    let mut result = match desired {
        Value::Array(_) => json!([]),
        _ => json!({}),
    };
    for (key, value) in members {
        let held = path.take(&mut live, key).unwrap_or_default();
        let member = merged(rules, &path.join(key), held, value);
        put(&mut result, key, member);
    }
    match (&mut result, live) {
        (Value::Object(fields), Value::Object(others)) => fields.extend(others),
        (Value::Array(items), Value::Array(others)) if shared => items.extend(others),
        _ => {}
    }
    result
}

fn put(parent: &mut Value, key: &str, member: Value) {
    match parent {
        Value::Object(fields) => drop(fields.insert(key.to_owned(), member)),
        Value::Array(items) => items.push(member),
        _ => {}
    }
}
