//! Finds the desired values that Azure does not hold.

use capz_json::{is_empty, list};
use serde_json::Value;

use super::record::is_hash;
use super::rules::Rules;
use super::tree::{Path, members};

/// One value that is not as desired. Secrets appear as hashes.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// Dotted, from the top of the body.
    pub path: String,
    /// Null when the value is to be removed.
    pub desired: Value,
    /// Null when Azure returns none.
    pub observed: Value,
    /// Whether the desired value is another than the one last applied.
    pub edited: bool,
}

impl Difference {
    /// Older resources lack this tag, and get it only with a write that is due anyway.
    pub(super) fn is_cluster_tag(&self) -> bool {
        let path = self.path.strip_prefix("properties.").unwrap_or(&self.path);
        path.strip_prefix("tags.") == Some(capz_api::names::tag::CLUSTER)
    }

    /// Whether it lies in one of the pools that an AKS cluster's body lists.
    pub fn is_in_listed_pool(&self) -> bool {
        self.path.starts_with("properties.agentPoolProfiles.")
    }
}

/// Compares `desired` as a subset of `observed`. `applied` is the body last applied, if known.
pub(super) fn unmet(
    rules: &Rules,
    desired: &Value,
    observed: &Value,
    applied: Option<&Value>,
) -> Vec<Difference> {
    let mut comparison = Comparison {
        rules,
        has_record: applied.is_some(),
        found: Vec::new(),
    };
    comparison.visit(&Path::default(), desired, Some(observed), applied);
    comparison.found
}

struct Comparison<'a> {
    rules: &'a Rules,
    has_record: bool,
    found: Vec<Difference>,
}

impl Comparison<'_> {
    fn visit<'v>(
        &mut self,
        path: &Path<'v>,
        desired: &'v Value,
        observed: Option<&Value>,
        applied: Option<&Value>,
    ) {
        let held = observed.unwrap_or(&Value::Null);
        let edited = self.has_record && applied != Some(desired);
        let met = if is_hash(desired) || path.is_any(self.rules.write_only) {
            // Azure never shows these, so only the record can tell of a change.
            if edited {
                self.report(path, desired, &Value::Null, edited);
            }
            return;
        } else if path.last().starts_with('/') {
            // In a map keyed by resource ID, the key is the whole statement.
            observed.is_some()
        } else if let Some(members) = members(desired) {
            for (key, value) in &members {
                let earlier = applied.and_then(|applied| path.member(applied, key));
                self.visit(&path.join(key), value, path.member(held, key), earlier);
            }
            let strangers = list(held).len() > members.len();
            !strangers || path.is_any(self.rules.shared_lists)
        } else if path.is_any(self.rules.shared_lists) {
            list(desired)
                .iter()
                .all(|item| list(held).iter().any(|other| holds(path, item, other)))
        } else {
            // An edit of nothing but case or order would otherwise pass for Azure's doing.
            let subtle = edited && applied.is_some_and(|applied| holds(path, desired, applied));
            holds(path, desired, held) && !(subtle && desired != held && path.last() != "location")
        };
        if !met {
            self.report(path, desired, held, edited);
        }
    }

    fn report(&mut self, path: &Path, desired: &Value, observed: &Value, edited: bool) {
        let (desired, observed) = (desired.clone(), observed.clone());
        self.found.push(Difference {
            path: path.to_string(),
            desired,
            observed,
            edited,
        });
    }
}

/// Whether `observed` says all that `desired` does, allowing for how Azure restates values.
pub(super) fn holds<'v>(path: &Path<'v>, desired: &'v Value, observed: &Value) -> bool {
    match (desired, observed) {
        _ if is_hash(desired) => true,
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| {
            holds(
                &path.join(key),
                value,
                path.member(observed, key).unwrap_or(&Value::Null),
            )
        }),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len()
                && ours
                    .iter()
                    .all(|item| theirs.iter().any(|other| holds(path, item, other)))
        }
        (Value::String(ours), Value::String(theirs)) => same_text(path, ours, theirs),
        (Value::Number(ours), Value::Number(theirs)) => ours.as_f64() == theirs.as_f64(),
        // A switch that is off is often left out. Other flags may mean true when absent.
        (Value::Bool(false), Value::Null) => ["enable", "disable"]
            .iter()
            .any(|verb| path.last().starts_with(verb)),
        (Value::String(_), Value::Null) if path.is_verbatim() => false,
        _ => desired == observed || desired.is_null() || (is_empty(desired) && is_empty(observed)),
    }
}

fn same_text(path: &Path, ours: &str, theirs: &str) -> bool {
    if path.is_verbatim() {
        ours == theirs
    } else if path.last().starts_with("location") {
        ours.replace(' ', "")
            .eq_ignore_ascii_case(&theirs.replace(' ', ""))
    } else {
        ours.eq_ignore_ascii_case(theirs)
    }
}
