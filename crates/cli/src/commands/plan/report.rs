//! The content and wording that all output formats of a plan share.

use std::iter::repeat;

use capz_plan::graph::{MASK, UNKNOWN};
use capz_preview::{Action, Change, Planned};
use serde_json::Value;

use super::summary::{self, listed};
use crate::manifests::{Manifests, Plan};
use crate::outline::Outline;

const OUTLINE: Outline = Outline {
    key: str::to_owned,
    value: |key, value| {
        // These are sent empty only to clear old values, and a new resource has none.
        let is_filler =
            matches!(key, "tags" | "nodeLabels" | "nodeTaints") && capz_json::is_empty(value);
        (!is_filler).then(|| inline(value))
    },
};

/// A plan with its inputs: the manifests of `-f`, and the `earlier` ones of `--from` or of the
/// management cluster.
pub(super) struct Report<'a> {
    pub(super) plan: &'a Plan,
    pub(super) manifests: &'a Manifests,
    pub(super) earlier: Option<&'a Manifests>,
    pub(super) is_live: bool,
    pub(super) is_from_cluster: bool,
    /// Warnings about what could not be read.
    pub(super) unchecked: Vec<String>,
}

/// One line about a resource's content, with the sign of what happens to it.
pub(super) type Line = (char, String);

impl Report<'_> {
    pub(super) fn has_changes(&self) -> bool {
        let mut resources = self.plan.resources.iter();
        resources.any(|resource| resource.effects().next().is_some())
    }

    /// The resources to show. A comparison omits unchanged ones that have no remark.
    pub(super) fn shown(&self) -> impl Iterator<Item = &Planned> {
        let shows_all = self.earlier.is_none() && !self.is_live;
        let resources = self.plan.resources.iter();
        resources.filter(move |r| shows_all || r.action != Action::None || r.remark.is_some())
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let placed = self.plan.warnings.iter().map(ToString::to_string);
        placed.chain(self.unchecked.iter().cloned()).collect()
    }

    pub(super) fn refusals(&self) -> Vec<String> {
        self.plan.refusals.iter().map(ToString::to_string).collect()
    }

    /// The object that a resource comes from, and its file and line.
    pub(super) fn origin(&self, resource: &Planned) -> String {
        let earlier = self.earlier.filter(|_| resource.withdrawn);
        earlier.unwrap_or(self.manifests).documents[resource.source].origin()
    }

    /// The headline, which follows `Plan:`, and the lines below it. Those marked `true` call for attention.
    pub(super) fn summary(&self) -> (String, Vec<(bool, String)>) {
        let resources = &self.plan.resources;
        let mut worst = summary::sentences(resources, |_| true).into_iter();
        let (first, counts) = (worst.next(), self.counts());
        let mut lines = Vec::from_iter(worst.map(|it| (true, format!("It also {it}."))));
        lines.extend(match self.plan.refusals.len() {
            0 => None,
            1 => Some((true, "This would be refused.".to_owned())),
            many => Some((true, format!("This would be refused, for {many} reasons."))),
        });
        let changed = Vec::from_iter(
            summary::by_cluster(resources)
                .into_iter()
                .filter_map(|it| it.cluster),
        );
        if first.is_some() {
            lines.push((false, format!("In all: {counts}.")));
        } else if !changed.is_empty() && (self.earlier.is_some() || self.is_live) {
            lines.push((false, format!("It changes {}.", listed(changed))));
        }
        let naming = |what: &str, is_included: fn(&&Planned) -> bool| {
            let names = listed(
                resources
                    .iter()
                    .filter(is_included)
                    .map(|it| it.id.short_name()),
            );
            (!names.is_empty()).then(|| (false, format!("{what}: {names}.")))
        };
        lines.extend(naming("Unknown, but with the same input as before", |it| {
            it.input_changed == Some(false)
        }));
        lines.extend(naming("Added by hand, and left alone", |it| {
            it.added_by_hand
        }));
        let is_only_refused = !self.plan.refusals.is_empty() && !self.has_changes();
        let plain = if is_only_refused {
            "refused".to_owned()
        } else {
            counts
        };
        (format!("{}.", first.unwrap_or(plain)), lines)
    }

    pub(super) fn counts(&self) -> String {
        let resources = &self.plan.resources;
        if resources.iter().all(|it| it.action == Action::None) {
            let is_partial = resources.iter().any(|it| it.is_partly_compared);
            return format!(
                "no changes{}",
                if is_partial {
                    " in what could be compared"
                } else {
                    ""
                }
            );
        }
        let words = [
            (Action::Create, "to create"),
            (Action::Update, "to update"),
            (Action::Replace, "to replace"),
            (Action::Delete, "to delete"),
            (Action::Unknown, "unknown"),
            (Action::None, "without a write"),
        ];
        let parts = words.into_iter().filter_map(|(action, words)| {
            let shares = resources
                .iter()
                .filter(|it| !it.added_by_hand)
                .flat_map(shares);
            let count: u64 = shares.filter(|it| it.0 == action).map(|it| it.1).sum();
            (count > 0).then(|| format!("{count} {words}"))
        });
        Vec::from_iter(parts).join(", ")
    }

    /// The assumption that the plan makes for lack of `--live` or `--from`.
    pub(super) fn assumption(&self) -> Option<&'static str> {
        Some(match (self.earlier, self.is_live) {
            (None, false) => {
                "Azure was not asked, so this assumes that none of these resources exists yet."
            }
            (Some(_), false) if self.is_from_cluster => {
                "Azure was not asked, so this assumes that it holds just what the management cluster asks for."
            }
            (Some(_), false) => {
                "Azure was not asked, so this assumes that it holds just what the earlier manifests ask for."
            }
            (None, true) => {
                "Fields and objects that were removed from the manifests show only with --from or --from-cluster."
            }
            (Some(_), true) => return None,
        })
    }
}

pub(super) fn sign(action: Action) -> &'static str {
    match action {
        Action::Create => "+",
        Action::Update => "~",
        Action::Replace => "-/+",
        Action::Delete => "-",
        Action::Unknown => "?",
        Action::None => "=",
    }
}

/// Notes to show beside a resource's action.
pub(super) fn notes(resource: &Planned) -> Vec<String> {
    let notes = [
        resource.count.map(|count| format!("{count} of them")),
        resource.replaces_nodes.then(|| "replaces nodes".to_owned()),
        resource.remark.clone(),
    ];
    notes
        .into_iter()
        .flatten()
        .chain(resource.exposes.iter().cloned())
        .collect()
}

/// The changes of a resource that exists, or the body of one that does not.
pub(super) fn content(resource: &Planned) -> Vec<Line> {
    // A rollout that is under way writes a scale set's capacity, and leaves it as it was.
    let shows_body = resource.action == Action::Create
        || resource.action == Action::Update && !resource.replaces_nodes;
    if !resource.changes.is_empty() || !shows_body {
        let lines = resource.changes.iter().flat_map(|it| {
            let mut lines = change(it);
            lines
                .iter_mut()
                .take(it.drift.into())
                .for_each(|line| line.1 += "  # drift");
            lines
        });
        return lines.collect();
    }
    let lines = OUTLINE.lines(&resource.body).into_iter();
    let lines = lines.filter(|line| !line.starts_with("name:"));
    lines.map(|line| (' ', line)).collect()
}

fn change(change: &Change) -> Vec<Line> {
    let (field, before, after) = (&change.field, &change.before, &change.after);
    let field = field.strip_prefix("properties.").unwrap_or(field);
    let whole = |sign, value| repeat(sign).zip(OUTLINE.member(field, value));
    match (before, after) {
        (Value::Null, _) if OUTLINE.lines(after).is_empty() => {
            vec![('+', format!("{field}: {}", inline(after)))]
        }
        (Value::Null, _) => whole('+', after).collect(),
        (_, Value::Null) => whole('-', before).collect(),
        (Value::Array(old), Value::Array(new)) if old.iter().chain(new).any(Value::is_object) => {
            whole('-', before).chain(whole('+', after)).collect()
        }
        _ => vec![(
            '~',
            format!("{field}: {} -> {}", inline(before), inline(after)),
        )],
    }
}

fn inline(value: &Value) -> String {
    match value.as_str() {
        Some(marker @ (MASK | UNKNOWN)) => marker.to_owned(),
        _ => value.to_string(),
    }
}

/// How many resources an entry stands for, by action. A set that is only scaled keeps its other machines.
fn shares(resource: &Planned) -> Vec<(Action, u64)> {
    let after = resource.count.unwrap_or(1);
    let scaled = resource
        .changes
        .iter()
        .find(|it| it.field == "count" && resource.action == Action::Update);
    let Some(before) = scaled.and_then(|it| it.before.as_u64()) else {
        return vec![(resource.action, after)];
    };
    let kept = if resource.changes.len() == 1 {
        Action::None
    } else {
        Action::Update
    };
    vec![
        (Action::Create, after.saturating_sub(before)),
        (Action::Delete, before.saturating_sub(after)),
        (kept, before.min(after)),
    ]
}
