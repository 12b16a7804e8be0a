//! What a comparison takes Azure to hold.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use capz_api::cluster_api::Cluster;
use capz_arm_types::ArmId;
use capz_plan::ownership::ClusterId;
use serde_json::Value;

use super::{Live, limits, sets, unknown};
use crate::{Action, Draft, Planned, gaps};

/// The resources that exist in Azure.
pub(super) struct Azure<'a> {
    /// `None` without `--live`.
    pub(super) live: Option<&'a Live>,
    /// For the resources that Azure was not asked about, or did not answer for.
    assumed: HashMap<&'a ArmId, Cow<'a, Value>>,
    /// The clusters of which a read failed. They are compared with the earlier objects instead.
    unread: BTreeMap<ClusterId, Unread<'a>>,
    /// What is deleted before another cluster creates it again.
    forgotten: HashSet<ArmId>,
    /// The clusters that create those.
    successors: HashSet<ClusterId>,
}

struct Unread<'a> {
    error: &'a str,
    /// The source of the resource, and whether that is among the earlier objects.
    source: (usize, bool),
}

impl<'a> Azure<'a> {
    pub(super) fn new(draft: &Draft, earlier: Option<&'a Draft>, live: Option<&'a Live>) -> Self {
        let mut azure = Self {
            live,
            assumed: HashMap::new(),
            unread: BTreeMap::new(),
            forgotten: HashSet::new(),
            successors: HashSet::new(),
        };
        let applied = earlier.map_or(&[][..], |it| &it.resources);
        if let Some(live) = live.filter(|it| !it.unread.is_empty()) {
            let all = draft.resources.iter().map(|it| (it, false));
            for (resource, is_earlier) in all.chain(applied.iter().map(|it| (it, true))) {
                let ids = [Some(resource.id.clone()), sets::group_of(resource)];
                let error = ids.iter().flatten().find_map(|id| live.unread.get(id));
                if let Some(error) = error.filter(|_| draft.scope.has(&resource.basis.cluster)) {
                    let source = (resource.source, is_earlier);
                    azure
                        .unread
                        .entry(resource.basis.cluster.clone())
                        .or_insert(Unread { error, source });
                }
            }
        }
        let is_assumed =
            |it: &&Planned| !(azure.was_asked(it) && draft.scope.has(&it.basis.cluster));
        azure.assumed = applied
            .iter()
            .filter(is_assumed)
            .map(|it| (&it.id, as_returned(it)))
            .collect();
        azure
    }

    pub(super) fn get(&self, id: &ArmId) -> Option<&Value> {
        let assumed = || Some(&**self.assumed.get(id).filter(|_| !self.is_forgotten(id))?);
        self.answer(id).or_else(assumed)
    }

    /// What Azure itself returned.
    pub(super) fn answer(&self, id: &ArmId) -> Option<&Value> {
        self.live?
            .resources
            .get(id)
            .filter(|_| !self.is_forgotten(id))
    }

    /// Whether the lack of an answer means that the resource does not exist.
    pub(super) fn was_asked(&self, resource: &Planned) -> bool {
        self.live.is_some()
            && unknown::is_known(resource.id.as_str())
            && !self.is_unread(&resource.basis.cluster)
    }

    pub(super) fn is_unread(&self, cluster: &ClusterId) -> bool {
        self.unread.contains_key(cluster)
    }

    pub(super) fn is_forgotten(&self, id: &ArmId) -> bool {
        self.forgotten.contains(id)
    }

    /// Takes the `withdrawn` resources that are deleted to be gone, if any is still `wanted`. Returns
    /// whether any is.
    pub(super) fn forget_deleted(&mut self, withdrawn: &[Planned], wanted: &[Planned]) -> bool {
        let deleted = withdrawn.iter().filter(|it| it.action == Action::Delete);
        let deleted = HashSet::<_>::from_iter(deleted.map(|it| &it.id));
        let again = wanted.iter().filter(|it| deleted.contains(&it.id));
        self.successors = again.map(|it| it.basis.cluster.clone()).collect();
        if !self.successors.is_empty() {
            // With `--live`, the machines of a set are withdrawn under their own names.
            let machines = wanted
                .iter()
                .filter(|it| it.count.is_some() && self.replaces(&it.basis.cluster));
            self.forgotten = machines.map(|it| &it.id).chain(deleted).cloned().collect();
        }
        !self.successors.is_empty()
    }

    /// Whether a cluster takes the place of one that is deleted.
    pub(super) fn replaces(&self, cluster: &ClusterId) -> bool {
        self.successors.contains(cluster)
    }

    /// An unknown entry for each cluster that could not be read. Its input has changed if any of the
    /// `resources` show that, or if there is nothing to compare with.
    pub(super) fn unread_entries(
        &self,
        resources: &[Planned],
        lacks_earlier: bool,
    ) -> Vec<Planned> {
        let changed = resources.iter().filter(|it| it.action != Action::None);
        let changed = HashSet::<_>::from_iter(changed.map(|it| &it.basis.cluster));
        let entries = self.unread.iter().filter_map(|(cluster, unread)| {
            let (kind, name) = match cluster.name.as_str() {
                "" => ("Namespace", &cluster.namespace),
                _ => (Cluster::KIND, &cluster.name),
            };
            let mut entry = gaps::placeholder(&cluster.namespace, kind, name, unread.source.0)?;
            entry.conclude(Action::Unknown, unread.error);
            entry.input_changed = Some(lacks_earlier || changed.contains(cluster));
            (entry.withdrawn, entry.basis.cluster) = (unread.source.1, cluster.clone());
            Some(entry)
        });
        entries.collect()
    }
}

/// What Azure would return after it was sent a resource, if it added nothing of its own.
fn as_returned(resource: &Planned) -> Cow<'_, Value> {
    let mut body = Cow::Borrowed(&resource.body);
    for (_, asked, running) in limits::VERSIONS {
        if let Some(version) = resource.body["properties"].get(asked) {
            body.to_mut()["properties"][running] = version.clone();
        }
    }
    body
}
