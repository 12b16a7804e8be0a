//! Compares a plan with the simulator's log, and with Azure's resources before and after.

use std::collections::{BTreeMap, BTreeSet};

use capz_simulator::{Call, Exchange};
use serde_json::Value;

use super::Snapshot;

/// The tags of a running VM are written through this resource below it.
const TAGS: &str = "/providers/microsoft.resources/tags/default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Write,
    Delete,
}

/// How many resources get a request, by their ID as the plan spells it.
type Tally = BTreeMap<(Verb, String), u64>;

pub(super) struct Prediction<'a> {
    resources: &'a [Value],
    tally: Tally,
}

impl<'a> Prediction<'a> {
    pub(super) fn of(plan: &'a Value) -> Self {
        let resources = plan["resources"].as_array().unwrap();
        let mut tally = Tally::new();
        for resource in resources {
            let (written, deleted) = written_and_deleted(resource);
            for (verb, count) in [(Verb::Write, written), (Verb::Delete, deleted)] {
                if count > 0 {
                    *tally.entry((verb, id_of(resource))).or_default() += count;
                }
            }
        }
        Self { resources, tally }
    }

    pub(super) fn is_covered_by(&self, writes: &[Exchange]) -> bool {
        let sent = self.count(writes);
        let mut predicted = self.tally.iter();
        predicted.all(|(key, count)| sent.get(key) >= Some(count))
    }

    pub(super) fn assert_matches(&self, writes: &[Exchange], before: &Snapshot, after: &Snapshot) {
        let sent = self.count(writes);
        let keys = BTreeSet::from_iter(sent.keys().chain(self.tally.keys()));
        let differences = keys.into_iter().filter_map(|key @ (verb, id)| {
            let [planned, sent] = [&self.tally, &sent].map(|it| *it.get(key).unwrap_or(&0));
            (planned != sent).then(|| format!("{verb:?} {id}: {planned} planned, {sent} sent"))
        });
        let mut differences = Vec::from_iter(differences);
        let effects = self.resources.iter();
        differences.extend(effects.filter_map(|it| wrong_effect(it, before, after)));
        assert!(
            differences.is_empty(),
            "{}\nin the plan:\n{}",
            differences.join("\n"),
            self.summary()
        );
    }

    /// A resource counts once, however many requests it takes, as a scale set does in a rollout.
    fn count(&self, writes: &[Exchange]) -> Tally {
        let requests = BTreeSet::from_iter(writes.iter().map(|write| {
            let verb = match write.call {
                Call::Delete => Verb::Delete,
                _ => Verb::Write,
            };
            let id = write.id.to_lowercase();
            (verb, id.trim_end_matches(TAGS).to_owned())
        }));
        let mut tally = Tally::new();
        for (verb, id) in requests {
            // A plan from a management cluster names the machines that stay, beside the pattern of new ones.
            let planned = self.resources.iter().filter(|it| it["action"] != "none");
            let planned = planned.map(id_of);
            let planned = planned.filter(|pattern| fits(pattern, &id));
            let closest = planned.max_by_key(|pattern| (*pattern == id, pattern.len()));
            *tally.entry((verb, closest.unwrap_or(id))).or_default() += 1;
        }
        tally
    }

    fn summary(&self) -> String {
        let lines = self.resources.iter().map(|resource| {
            let mut fields = resource.as_object().unwrap().clone();
            fields.retain(|key, _| !["body", "dependsOn", "type", "apiVersion"].contains(&&**key));
            Value::Object(fields).to_string()
        });
        Vec::from_iter(lines).join("\n")
    }
}

fn id_of(resource: &Value) -> String {
    resource["id"].as_str().unwrap().to_lowercase()
}

/// The numbers before and after, if the plan shows a change of this field.
fn change_of(resource: &Value, field: &str) -> Option<(u64, u64)> {
    let mut changes = resource["changes"].as_array()?.iter();
    let change = changes.find(|change| change["field"] == field)?;
    change["before"].as_u64().zip(change["after"].as_u64())
}

/// How many resources an entry says are written, and how many get a DELETE of their own.
fn written_and_deleted(resource: &Value) -> (u64, u64) {
    let count = resource["count"].as_u64().unwrap_or(1);
    let (before, after) = change_of(resource, "count").unwrap_or((count, count));
    match resource["action"].as_str().unwrap() {
        "none" => (0, 0),
        "create" => (after, 0),
        "replace" => (after, before),
        "delete" if resource["deletedWith"].is_string() => (0, 0),
        "delete" => (0, count),
        "update" => {
            let changes = resource["changes"].as_array().map_or(0, Vec::len);
            let is_only_scaled = before != after && changes == 1;
            let untouched = if is_only_scaled { before.min(after) } else { 0 };
            (after - untouched, before.saturating_sub(after))
        }
        other => panic!("the action for {} is {other}", resource["id"]),
    }
}

/// Whether `id` is `pattern`, in which a marker such as `(random)` stands for any text.
fn fits(pattern: &str, id: &str) -> bool {
    let (patterns, segments) = (pattern.split('/'), id.split('/'));
    let mut parent = "";
    patterns.clone().count() == segments.clone().count()
        && patterns.zip(segments).all(|(pattern, segment)| {
            // The name of a role assignment is a UUID, whatever the machine is called.
            let is_role = std::mem::replace(&mut parent, segment) == "roleassignments";
            match pattern.split_once('(').zip(pattern.rsplit_once(')')) {
                Some(((start, _), (_, end))) => {
                    is_role || segment.starts_with(start) && segment.ends_with(end)
                }
                None => pattern == segment,
            }
        })
}

/// Checks what the log does not show: what goes with its parent, and what becomes of nodes.
fn wrong_effect(resource: &Value, before: &Snapshot, after: &Snapshot) -> Option<String> {
    let (id, action) = (id_of(resource), resource["action"].as_str().unwrap());
    if id.contains('(') {
        return None;
    }
    let (old, new) = (before.get(&id), after.get(&id));
    let (existed, exists) = (old.is_some(), new.is_some());
    let is_right = match action {
        "create" => !existed && exists,
        "delete" => existed && !exists,
        "none" => !existed || exists,
        _ => existed && exists,
    };
    if !is_right {
        return Some(format!(
            "{id}: {action}, but existed={existed} and exists={exists}"
        ));
    }
    let (old, new) = old.zip(new)?;
    match id.rsplit('/').nth(1)? {
        "agentpools" => {
            let [old, new] = [old, new].map(|pool| pool["properties"]["count"].as_u64());
            let real = old.zip(new).filter(|(old, new)| old != new);
            let shown = change_of(resource, "properties.count");
            (shown != real).then(|| format!("{id}: nodes {shown:?} planned, {real:?} in Azure"))
        }
        "virtualmachinescalesets" => {
            let prefix = format!("{id}/virtualmachines/");
            let has_more = |one: &Snapshot, other: &Snapshot| {
                (one.keys()).any(|id| id.starts_with(&prefix) && !other.contains_key(id))
            };
            let replaced = has_more(before, after) && has_more(after, before);
            ((resource["replacesNodes"] == true) != replaced)
                .then(|| format!("{id}: replacesNodes should be {replaced}"))
        }
        _ => None,
    }
}
