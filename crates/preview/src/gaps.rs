//! What a preview cannot work out. Each such gap is shown as unknown, never as "no changes", and says
//! whether what it depends on has changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use capz_api::cluster_api::Cluster;
use capz_arm_types::ArmId;
use capz_json::fields_of;
use capz_plan::ownership::ClusterId;
use serde_json::Value;

use crate::findings::{self, Finding, Findings};
use crate::index::Entry;
use crate::resources::UNKNOWN_NAME;
use crate::{Action, Draft, Planned};

pub(super) const UNREAD_USERS: &str =
    "clusters of other namespaces may use it; ask for the right to list them in all namespaces";

#[derive(Clone, Debug)]
pub(super) struct Gap {
    /// The position of the object that it is about.
    source: usize,
    /// That object's key, and what tells its gaps apart.
    key: ([String; 4], &'static str),
    cluster: ClusterId,
    extent: Extent,
    /// A hash of all that the missing part of the plan depends on.
    input: u64,
    why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    /// Any of the cluster's resources may be missing from the draft.
    Cluster,
    /// What the object itself leads to is missing.
    Object,
    /// Nothing is missing, but the effect of an edit is unknown. It is shown only for an edit.
    Edit,
}

impl Gap {
    pub(super) fn new(
        source: Entry,
        topic: &'static str,
        extent: Extent,
        input: impl Hash,
        why: impl Into<String>,
    ) -> Self {
        Self {
            source: source.at,
            key: (source.key().map(str::to_owned), topic),
            cluster: source.cluster(),
            extent,
            input: hash(input),
            why: why.into(),
        }
    }

    /// The entry that stands for the gap among the resources.
    fn entry(&self, action: Action, input_changed: bool, remark: String) -> Option<Planned> {
        let [_, kind, namespace, name] = &self.key.0;
        let mut entry = placeholder(namespace, kind, name, self.source)?;
        entry.conclude(action, remark);
        entry.input_changed = (action == Action::Unknown).then_some(input_changed);
        entry.basis.cluster = self.cluster.clone();
        Some(entry)
    }
}

/// An entry that stands for the resources of an object, which are not known.
pub(super) fn placeholder(
    namespace: &str,
    kind: &str,
    name: &str,
    source: usize,
) -> Option<Planned> {
    let group = ArmId::group(UNKNOWN_NAME, &format!("(unknown: {namespace})"));
    let id = group.and_then(|it| it.provided(&format!("{UNKNOWN_NAME}/{kind}"), name));
    let nameless = || ArmId::group(UNKNOWN_NAME, UNKNOWN_NAME);
    let mut entry = Planned::undeclared(id.or_else(|_| nameless()).ok()?, source);
    (entry.arm_type, entry.is_placeholder) = (kind.to_owned(), true);
    Some(entry)
}

pub(super) fn hash(input: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    hasher.finish()
}

/// The parts of an object that can change a plan.
pub(super) fn content(entry: Entry<'_>) -> impl Hash {
    let is_directive =
        |(key, _): &(&String, &Value)| key.contains("x-k8s.io/") || key.contains("azure.com/");
    let annotations = fields_of(entry.field("metadata.annotations")).filter(is_directive);
    (entry.field("spec"), Vec::from_iter(annotations))
}

/// Turns the faults into gaps, and returns them.
pub(super) fn tolerate(objects: &[Value], findings: &mut Findings) -> BTreeSet<Finding> {
    let faults = std::mem::take(&mut findings.faults);
    let entry = |at: usize| Entry {
        at,
        object: &objects[at],
    };
    let mut reasons = BTreeMap::new();
    for Finding { object, fault } in &faults {
        let source = entry(*object);
        let why = || {
            format!(
                "it cannot be planned: {} {}: {fault}",
                source.kind(),
                source.name()
            )
        };
        let clusters = Vec::from_iter(findings.clusters_using(*object));
        if clusters.is_empty() {
            let gap = Gap::new(source, "fault", Extent::Object, content(source), why());
            findings.gaps.push(gap);
        }
        for cluster in clusters {
            reasons.entry(cluster).or_insert_with(why);
        }
    }
    let mut inputs = HashMap::<_, BTreeMap<_, _>>::new();
    for &(object, cluster) in findings
        .uses
        .iter()
        .filter(|it| reasons.contains_key(&it.1))
    {
        let used = entry(object);
        inputs
            .entry(cluster)
            .or_default()
            .insert(used.key(), content(used));
    }
    for (cluster, why) in reasons {
        let input = inputs.remove(&cluster);
        (findings.gaps).push(Gap::new(
            entry(cluster),
            "fault",
            Extent::Cluster,
            input,
            why,
        ));
    }
    faults
}

/// The clusters whose resources may be missing from a draft with these gaps.
pub(super) fn incomplete(gaps: &[Gap]) -> HashSet<&ClusterId> {
    let whole = gaps.iter().filter(|it| it.extent == Extent::Cluster);
    whole.map(|it| &it.cluster).collect()
}

/// An entry for each gap of either draft. `gaps` are those of `draft`.
pub(super) fn entries(draft: &Draft, gaps: &[Gap], earlier: Option<&Draft>) -> Vec<Planned> {
    let old_gaps = earlier.map_or(&[][..], |it| &it.findings.gaps);
    let mut old = BTreeMap::from_iter(old_gaps.iter().map(|it| (&it.key, it)));
    let new = BTreeMap::from_iter(gaps.iter().map(|it| (&it.key, it)));
    let worded = |why: &str| match draft.options.has_records {
        true => findings::reworded(why),
        false => why.to_owned(),
    };
    let mut entries = Vec::new();
    for (key, gap) in new {
        let was = old.remove(key).map(|it| it.input);
        let has_changed = was != Some(gap.input);
        if gap.extent != Extent::Edit || was.is_some() && has_changed {
            entries.extend(gap.entry(Action::Unknown, has_changed, worded(&gap.why)));
        }
    }
    old.retain(|_, gap| gap.extent != Extent::Edit);
    let keys = Entry::all(&draft.objects).take_while(|_| !old.is_empty());
    let keys = HashSet::<_>::from_iter(keys.map(Entry::key));
    for ((key, _), gap) in old {
        let why = worded(&gap.why);
        let entry = match keys.contains(&key.each_ref().map(String::as_str)) {
            true => gap.entry(Action::Unknown, true, format!("before this change, {why}")),
            false => gap.entry(
                Action::Delete,
                true,
                format!("with all that it has in Azure, which is unknown: {why}"),
            ),
        };
        entries.extend(entry.map(|mut entry| {
            entry.withdrawn = true;
            entry.is_with_cluster = entry.action == Action::Delete && key[1] == Cluster::KIND;
            entry
        }));
    }
    entries
}
