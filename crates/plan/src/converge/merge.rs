//! Builds the body of an update from what Azure holds, so that other writers' values survive it.

use capz_json::{is_empty, list};
use serde_json::Value;

use super::diff::{Difference, holds};
use super::record::is_hash;
use super::rules::Rules;
use super::tree::{Path, members};

/// Takes out of `live` what an `earlier` body of ours set and `desired` no longer does.
pub(super) fn withdraw(
    rules: &Rules,
    live: &mut Value,
    earlier: &Value,
    desired: &Value,
) -> Vec<Difference> {
    let mut withdrawal = Withdrawal {
        rules,
        found: Vec::new(),
    };
    withdrawal.within(&Path::default(), live, earlier, desired);
    withdrawal.found
}

struct Withdrawal<'a> {
    rules: &'a Rules,
    found: Vec<Difference>,
}

impl Withdrawal<'_> {
    fn within<'v>(
        &mut self,
        path: &Path<'v>,
        live: &mut Value,
        earlier: &'v Value,
        desired: &Value,
    ) {
        let Some(members) = members(earlier) else {
            if path.is_any(self.rules.shared_lists) {
                self.among(path, live, earlier, desired);
            }
            return;
        };
        for (key, was) in members {
            let (inner, wanted) = (path.join(key), path.member(desired, key));
            let Some(mut held) = path.take(live, key) else {
                if wanted.is_none() && is_hash(was) {
                    self.report(&inner, was);
                }
                continue;
            };
            if wanted.is_some() || self.rules.has_other_writers(&inner) {
                self.within(&inner, &mut held, was, wanted.unwrap_or(&Value::Null));
            } else if holds(&inner, was, &held) && !is_empty(&held) {
                self.report(&inner, was);
                match &mut held {
                    // To AKS an absent list means "as before".
                    Value::Array(items) => items.clear(),
                    _ => continue,
                }
            }
            put(live, key, held);
        }
    }

    fn among<'v>(
        &mut self,
        path: &Path<'v>,
        live: &mut Value,
        earlier: &'v Value,
        desired: &Value,
    ) {
        let Value::Array(held) = live else { return };
        for was in list(earlier)
            .iter()
            .filter(|was| !list(desired).contains(was))
        {
            if let Some(index) = held.iter().position(|item| holds(path, was, item)) {
                held.remove(index);
                self.report(path, was);
            }
        }
    }

    fn report(&mut self, path: &Path, was: &Value) {
        let (path, observed) = (path.to_string(), was.clone());
        self.found.push(Difference {
            path,
            desired: Value::Null,
            observed,
            edited: true,
        });
    }
}

/// Writes `desired` over `live`.
pub(super) fn overlay(rules: &Rules, live: &mut Value, desired: &Value) {
    *live = merged(rules, &Path::default(), live.take(), desired);
}

fn merged<'v>(rules: &Rules, path: &Path<'v>, mut live: Value, desired: &'v Value) -> Value {
    if path.is_any(rules.replaced_whole) {
        return desired.clone();
    }
    let shared = path.is_any(rules.shared_lists);
    let Some(members) = members(desired) else {
        let others = list(&live)
            .iter()
            .filter(|held| !list(desired).iter().any(|item| holds(path, item, held)));
        return if shared {
            list(desired).iter().chain(others).cloned().collect()
        } else {
            desired.clone()
        };
    };
    let mut result = if desired.is_array() {
        Value::Array(Vec::new())
    } else {
        serde_json::json!({})
    };
    for (key, value) in members {
        let held = path.take(&mut live, key).unwrap_or_default();
        put(
            &mut result,
            key,
            merged(rules, &path.join(key), held, value),
        );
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
