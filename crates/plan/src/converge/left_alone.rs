//! Differences that are reported, and not written.

use serde_json::Value;

use super::diff::Difference;
use super::record::LastApplied;
use super::rules::Rules;
use super::tree::{Path, is_within};
use super::{Compared, diff};
use crate::graph::Desired;

/// A sentence for each value in Azure that is not as the spec says, and will stay so.
pub fn remaining_differences(
    desired: &Desired,
    observed: &Value,
    record: &LastApplied,
) -> Vec<String> {
    let ignored = &desired.directives.ignored_drift;
    let may_have_any =
        !record.left_alone(desired).is_empty() || Rules::of(&desired.id).awaits_edit.is_some();
    let left_alone = may_have_any.then(|| Compared::of(desired, observed, record).left_alone);
    let drift = left_alone.into_iter().flatten().map(|it| {
        let why = match is_ignored(ignored, &it.path) {
            true => "its drift is ignored",
            false => "it is written only when it is edited",
        };
        format!(
            "{} is {} in Azure and {} in the spec, and {why}",
            it.path,
            diff::shown(&it.path, &it.observed),
            diff::shown(&it.path, &it.desired)
        )
    });
    let retained = record.retained(observed).map(|(path, value)| {
        format!(
            "{path} has left the spec, but stays {} in Azure until it is set to another value",
            diff::shown(path, value)
        )
    });
    drift.chain(retained).collect()
}

/// Takes the drift that is left alone out of `differences`. An edit is always written.
pub(super) fn take(
    rules: &Rules,
    ignored: &[String],
    differences: &mut Vec<Difference>,
) -> Vec<Difference> {
    let all = differences.clone();
    let awaits_edit = |it: &Difference| rules.awaits_edit.is_some_and(|test| test(it, &all));
    let is_left =
        |it: &mut Difference| !it.edited && (is_ignored(ignored, &it.path) || awaits_edit(it));
    differences.extract_if(.., is_left).collect()
}

/// A path may be written with or without its `properties`, and covers all that lies below it.
fn is_ignored(ignored: &[String], path: &str) -> bool {
    let plain = |path: &str| format!(".{}", path.to_lowercase()).replace(".properties.", ".");
    ignored
        .iter()
        .any(|pattern| is_within(&plain(path), &plain(pattern)))
}

/// Gives `wanted` Azure's value, so that a write for another reason does not undo it.
pub(super) fn keep_observed(wanted: &mut Value, difference: &Difference) {
    let Some((last, parents)) = difference.keys.split_last() else {
        return;
    };
    let (mut path, mut parent) = (Path::default(), wanted);
    for key in parents {
        let Some(member) = path.member_mut(parent, key) else {
            return;
        };
        (path, parent) = (path.join(key), member);
    }
    if difference.observed.is_null() {
        path.take(parent, last);
    } else if let Some(member) = path.member_mut(parent, last) {
        member.clone_from(&difference.observed);
    }
}
