//! What a plan means for each cluster, with the worst effect first.

use std::collections::{BTreeMap, BTreeSet};

use capz_api::cluster_api::Cluster;
use capz_plan::azure::{SCALE_SETS, VIRTUAL_MACHINES};
use capz_preview::{Action, Effect, Planned};
use serde::Serialize;

/// The most names in one list.
const MAX_NAMES: usize = 5;
/// The most sentences for one effect. The clusters that they do not cover get one more.
const MAX_SENTENCES: usize = 4;

#[derive(Serialize)]
pub(super) struct ClusterEffects<'a> {
    /// `None` for the resources of no cluster.
    pub(super) cluster: Option<&'a str>,
    effects: BTreeSet<Effect>,
}

/// The clusters that change, those with the worst effect first.
pub(super) fn by_cluster(resources: &[Planned]) -> Vec<ClusterEffects<'_>> {
    let mut clusters = BTreeMap::<_, BTreeSet<_>>::new();
    for resource in resources {
        clusters
            .entry(resource.cluster.as_deref())
            .or_default()
            .extend(resource.effects());
    }
    let changed = clusters.into_iter().filter(|it| !it.1.is_empty());
    let mut clusters =
        Vec::from_iter(changed.map(|(cluster, effects)| ClusterEffects { cluster, effects }));
    clusters.sort_by_key(|it| it.effects.first().copied());
    clusters
}

/// What the plan does that a person should look at, as in `deletes Cluster prod/fern`.
pub(super) fn sentences(
    resources: &[Planned],
    is_included: impl Fn(Effect) -> bool,
) -> Vec<String> {
    let mut sentences = Vec::new();
    for effect in [
        Effect::Delete,
        Effect::Replace,
        Effect::Exposure,
        Effect::Unknown,
    ] {
        let affected = resources
            .iter()
            .filter(|it| is_included(effect) && it.effects().any(|own| own == effect));
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        affected.for_each(|it| clusters.entry(it.cluster.as_deref()).or_default().push(it));
        let is_whole = |resource: &&Planned| match effect {
            Effect::Delete => resource.is_with_cluster,
            _ => resource.is_placeholder && resource.arm_type == Cluster::KIND,
        };
        let whole = clusters.extract_if(.., |cluster, all| {
            cluster.is_some() && all.iter().any(is_whole)
        });
        let whole = Vec::from_iter(whole.filter_map(|it| it.0));
        if !whole.is_empty() {
            let noun = if whole.len() == 1 {
                "Cluster"
            } else {
                "Clusters"
            };
            sentences.push(format!("{}{noun} {}", verb(effect), listed(whole)));
        }
        sentences.extend(of_parts(effect, clusters));
    }
    sentences
}

fn verb(effect: Effect) -> &'static str {
    match effect {
        Effect::Delete => "deletes ",
        Effect::Replace => "replaces the nodes of ",
        Effect::Unknown => "has an unknown effect on ",
        Effect::Exposure | Effect::Update | Effect::Create => "",
    }
}

/// One sentence for all the clusters to which the same happens.
fn of_parts(effect: Effect, clusters: BTreeMap<Option<&str>, Vec<&Planned>>) -> Vec<String> {
    let mut alike = BTreeMap::<_, (String, Vec<_>)>::new();
    for (cluster, mut resources) in clusters {
        resources.sort_by_key(|it| it.action != Action::Delete);
        let has_machines = resources.iter().any(|it| it.id.has_type(VIRTUAL_MACHINES));
        let what = match effect {
            Effect::Exposure => listed(BTreeSet::from_iter(
                resources.iter().flat_map(|it| &it.exposes),
            )),
            _ => listed(
                resources
                    .iter()
                    .filter(|it| {
                        it.deleted_with.is_none() && !(has_machines && is_part_of_machine(it))
                    })
                    .map(|it| headline_name(it, effect)),
            ),
        };
        let group = alike
            .entry((cluster.is_none(), without_name(&what, cluster)))
            .or_insert((what, Vec::new()));
        group.1.extend(cluster);
    }
    let mut groups = Vec::from_iter(alike);
    groups.sort_by_key(|(_, (_, clusters))| std::cmp::Reverse(clusters.len()));
    let rest = groups.split_off(groups.len().min(MAX_SENTENCES));
    let mut sentences =
        Vec::from_iter(groups.into_iter().map(|((_, general), (what, clusters))| {
            match clusters.len() {
                0 => format!("{}{what}", verb(effect)),
                1 => format!("{}{what} in {}", verb(effect), listed(clusters)),
                _ => format!("{}{general} in {}", verb(effect), listed(clusters)),
            }
        }));
    if !rest.is_empty() {
        let what = if effect == Effect::Exposure {
            "widens access"
        } else {
            "other resources"
        };
        let clusters = rest.into_iter().flat_map(|(_, (_, it))| {
            if it.is_empty() {
                vec!["no cluster"]
            } else {
                it
            }
        });
        sentences.push(format!("{}{what} in {}", verb(effect), listed(clusters)));
    }
    sentences
}

/// `text` with a marker for the name of its cluster, so that it is the same for clusters that are alike.
pub(super) fn without_name(text: &str, cluster: Option<&str>) -> String {
    let Some((_, name)) = cluster.and_then(|it| it.split_once('/')) else {
        return text.to_owned();
    };
    let is_word = |at: usize| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + name.len()..].starts_with(char::is_alphanumeric)
    };
    let (mut general, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(name).filter(|it| is_word(it.0)) {
        general.extend([&text[done..at], "(cluster)"]);
        done = at + name.len();
    }
    general + &text[done..]
}

/// The first few of `names`, and how many more there are.
pub(super) fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(MAX_NAMES).map(|it| it.to_string())).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Whether a resource comes and goes with its virtual machine, so that a summary need not name it.
fn is_part_of_machine(resource: &Planned) -> bool {
    let parts = [
        "/disks",
        "/extensions",
        "/inboundNatRules",
        "/networkInterfaces",
        "/roleAssignments",
    ];
    parts.iter().any(|it| resource.arm_type.ends_with(it))
}

/// Nodes and instances have no names yet, so they are given by their number.
fn headline_name(resource: &Planned, effect: Effect) -> String {
    let scale_set = resource.id.parent().filter(|it| it.has_type(SCALE_SETS));
    let nodes = resource.removes_nodes.filter(|_| effect == Effect::Delete);
    match (scale_set.zip(resource.count), nodes) {
        (Some((scale_set, count)), _) => {
            format!("{count} of the instances of {}", scale_set.short_name())
        }
        (_, Some(nodes)) => format!("{nodes} of the nodes of {}", resource.id.short_name()),
        _ => resource.id.short_name(),
    }
}
