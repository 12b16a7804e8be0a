//! Which clusters a plan is about. The others are planned too, since they may share a resource with these.

use std::collections::{BTreeSet, HashMap, HashSet};

use capz_api::cluster_api::Cluster;
use capz_plan::ownership::ClusterId;

use crate::index::Entry;
use crate::{Draft, Planned, gaps};

/// What the user asked about, in a plan that is made from a management cluster.
#[derive(Debug, Default)]
pub struct Selection {
    /// The positions of the objects that come from files. `None` if no files were given.
    pub given: Option<HashSet<usize>>,
    /// The stored Clusters that a label selector leaves out. `None` if there is no selector.
    pub unmatched: Option<HashSet<ClusterId>>,
}

/// The ASO objects of a namespace that belong to no cluster count as one cluster without a name.
#[derive(Debug, Default)]
pub(super) struct Scope {
    /// `None` for all.
    clusters: Option<HashSet<ClusterId>>,
    /// Whether the question is what the manager would do now, rather than what an edit does.
    pub(super) is_rehearsal: bool,
}

impl Scope {
    pub(super) fn has(&self, cluster: &ClusterId) -> bool {
        self.clusters
            .as_ref()
            .is_none_or(|all| all.contains(cluster))
    }
}

impl Draft<'_> {
    /// Limits the plan to the selected clusters: those that the files reach, if there are any. Returns
    /// the clusters that the files change and the selector leaves out.
    pub fn narrow(&mut self, earlier: &Draft, selection: &Selection) -> BTreeSet<ClusterId> {
        let (mut clusters, mut edited) = (HashSet::new(), HashSet::new());
        match &selection.given {
            Some(given) => {
                clusters.extend(given.iter().flat_map(|at| self.clusters_of(*at)));
                edited = self.edited_clusters(earlier);
                let gaps = gaps::entries(self, &self.findings.gaps, Some(earlier)).into_iter();
                let changed = gaps.filter(|it| it.input_changed != Some(false));
                edited.extend(changed.map(|it| it.basis.cluster));
                clusters.extend(edited.iter().cloned());
                let sources = self
                    .resources
                    .iter()
                    .filter(|it| given.contains(&it.source));
                clusters.extend(sources.map(|it| it.basis.cluster.clone()));
            }
            None if selection.unmatched.is_none() => {
                self.scope.is_rehearsal = true;
                return BTreeSet::new();
            }
            None => {
                let stored = Entry::all(&earlier.objects).filter(|it| it.kind() == Cluster::KIND);
                clusters.extend(stored.map(Entry::cluster));
            }
        }
        if let Some(unmatched) = &selection.unmatched {
            clusters.retain(|it| !unmatched.contains(it));
        }
        self.scope = Scope {
            clusters: Some(clusters),
            is_rehearsal: selection.given.is_none(),
        };
        let given = selection.given.as_ref();
        let is_shown =
            |at: usize| given.is_some_and(|it| it.contains(&at)) || self.is_object_in_scope(at);
        let shown = HashSet::<_>::from_iter((0..self.objects.len()).filter(|at| is_shown(*at)));
        for findings in [&mut self.findings.warnings, &mut self.findings.faults] {
            findings.retain(|it| shown.contains(&it.object));
        }
        edited
            .into_iter()
            .filter(|it| !self.scope.has(it))
            .collect()
    }

    pub(super) fn is_object_in_scope(&self, at: usize) -> bool {
        self.clusters_of(at).any(|it| self.scope.has(&it))
    }

    /// The clusters that are planned from an object, and the one that it names.
    fn clusters_of(&self, at: usize) -> impl Iterator<Item = ClusterId> {
        let users = self.findings.clusters_using(at);
        let named = Some(self.entry(at).cluster()).filter(|it| !it.name.is_empty());
        let is_aso = capz_api::aso::is_aso_group(self.entry(at).group());
        let alone = (is_aso && named.is_none()).then(|| self.entry(at).cluster());
        users
            .map(|at| self.entry(at).cluster())
            .chain(named)
            .chain(alone)
    }

    /// The clusters that have other requests or other machines than in the `earlier` draft.
    pub(super) fn edited_clusters(&self, earlier: &Draft) -> HashSet<ClusterId> {
        let mut old = HashMap::<_, _>::from_iter(earlier.resources.iter().map(|it| (&it.id, it)));
        let is_same = |a: &Planned, b: &Planned| {
            (&a.desired, &a.basis.set, &a.basis.cluster)
                == (&b.desired, &b.basis.set, &b.basis.cluster)
                && a.basis.frozen == b.basis.frozen
        };
        let mut edited = HashSet::new();
        for new in &self.resources {
            match old.remove(&new.id) {
                Some(was) if is_same(was, new) => {}
                was => edited.extend(
                    was.into_iter()
                        .chain([new])
                        .map(|it| it.basis.cluster.clone()),
                ),
            }
        }
        edited.extend(old.into_values().map(|it| it.basis.cluster.clone()));
        edited
    }
}
