//! Reads every kind that can be part of a cluster. A kind that cannot be read is left out, with a
//! warning.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use capz_api::cluster_api::{self, Cluster};
use capz_api::{aso, infrastructure};
use capz_runtime::{ApiResource, Cache, Caches, Object, chain};
use futures::future::join_all;
use kube::api::ListParams;
use kube::discovery::Discovery;
use kube::{Api, Client};

use crate::commands::objects::is_passive;
use crate::manifests::printable;

const CORE_KINDS: [&str; 5] = [
    Cluster::KIND,
    "Machine",
    "MachineDeployment",
    "MachinePool",
    "MachineSet",
];
/// A broken watch is silent, so the API server is asked this often whether it is still there.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// The management cluster, with the namespace (`None` for all) and the kinds to read from it.
pub(super) struct Source {
    client: Client,
    namespace: Option<String>,
    kinds: Vec<ApiResource>,
}

#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) objects: Vec<Arc<Object>>,
    /// The kinds that were read. Only of these can an object be said to be missing.
    pub(super) kinds: HashSet<String>,
    /// The kinds that could not be read, by reason.
    unread: BTreeMap<String, Vec<String>>,
    /// Whether the API server failed the latest probe of `--watch`.
    is_stale: bool,
}

impl Source {
    /// Asks which kinds are served, since the versions depend on what is installed.
    pub(super) async fn open(client: Client, namespace: Option<String>) -> anyhow::Result<Self> {
        let mut groups = vec![
            cluster_api::GROUP,
            cluster_api::CONTROL_PLANE_GROUP,
            infrastructure::GROUP,
        ];
        groups.extend(aso::KINDS.iter().map(|kind| kind.group));
        let discovery = || Discovery::new(client.clone()).filter(&groups);
        let served = match discovery().run_aggregated().await {
            Ok(served) if served.has_group(cluster_api::GROUP) => served,
            // Aggregated discovery needs Kubernetes 1.30 or later.
            _ => (discovery().run().await).context(
                "could not reach the management cluster; check --kubeconfig and --context",
            )?,
        };
        if !served.has_group(cluster_api::GROUP) {
            bail!("this cluster does not run Cluster API; check --kubeconfig and --context");
        }
        let mut kinds = Vec::new();
        for group in served.groups_alphabetical() {
            // The stored version needs no conversion webhook, so it can be read while the manager is
            // down.
            let is_stored = |found: &ApiResource| match aso::kind(group.name(), &found.kind) {
                Some(kind) => found.version == kind.storage_version(),
                None => {
                    infrastructure::Kind::named(&found.kind).is_some()
                        && found.version == infrastructure::VERSION
                }
            };
            let mut versions = vec![group.preferred_version_or_latest()];
            versions.extend(group.versions());
            let resources = versions.iter().flat_map(|v| group.versioned_resources(v));
            let mut resources: Vec<_> = resources.map(|(kind, _)| kind).filter(is_shown).collect();
            resources.sort_by_key(|found| (found.kind.clone(), !is_stored(found)));
            resources.dedup_by(|a, b| a.kind == b.kind);
            kinds.extend(resources);
        }
        Ok(Self {
            client,
            namespace,
            kinds,
        })
    }

    pub(super) async fn list(&self) -> Snapshot {
        let lists = self.kinds.iter().map(async |kind| {
            let api: Api<Object> = match &self.namespace {
                Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, kind),
                None => Api::all_with(self.client.clone(), kind),
            };
            (kind, api.list(&ListParams::default()).await)
        });
        let mut snapshot = Snapshot::default();
        for (kind, list) in join_all(lists).await {
            let objects = list.map(|list| list.items.into_iter().map(Arc::new).collect());
            snapshot.add(kind, objects.map_err(|error| chain(&error)));
        }
        snapshot
    }

    pub(super) async fn watch(self) -> Watch {
        let caches = Caches::new(self.client.clone(), self.namespace.clone(), "capz-status");
        let started = self.kinds.iter().map(async |kind| {
            let cache = caches.of(kind).await;
            (kind.clone(), cache.map_err(|error| chain(&error)))
        });
        Watch {
            kinds: join_all(started).await,
            caches,
            last_versions: None,
            last_probe: Instant::now(),
        }
    }
}

fn is_shown(resource: &ApiResource) -> bool {
    let kind = resource.kind.as_str();
    match resource.group.as_str() {
        cluster_api::GROUP => CORE_KINDS.contains(&kind),
        cluster_api::CONTROL_PLANE_GROUP | infrastructure::GROUP => !is_passive(kind),
        group => aso::kind(group, kind).is_some(),
    }
}

pub(super) struct Watch {
    kinds: Vec<(ApiResource, Result<Cache, String>)>,
    caches: Caches,
    last_versions: Option<HashSet<Option<String>>>,
    last_probe: Instant,
}

impl Watch {
    /// A snapshot, or `None` if no object has changed. Some states depend on time, so a snapshot is
    /// also returned after each probe.
    pub(super) async fn changed(&mut self) -> Option<Snapshot> {
        let mut snapshot = Snapshot::default();
        if self.last_probe.elapsed() > PROBE_INTERVAL {
            let probe = self.caches.client().apiserver_version();
            let answer = tokio::time::timeout(PROBE_INTERVAL, probe).await;
            snapshot.is_stale = !matches!(answer, Ok(Ok(_)));
            (self.last_versions, self.last_probe) = (None, Instant::now());
        }
        for (kind, cache) in &self.kinds {
            let objects = cache.as_ref().map(Cache::peek_all);
            snapshot.add(kind, objects.map_err(Clone::clone));
        }
        let objects = snapshot.objects.iter();
        let versions = objects.map(|object| object.metadata.resource_version.clone());
        let versions = Some(versions.collect());
        (std::mem::replace(&mut self.last_versions, versions) != self.last_versions)
            .then_some(snapshot)
    }
}

impl Snapshot {
    fn add(&mut self, kind: &ApiResource, objects: Result<Vec<Arc<Object>>, String>) {
        match objects {
            Ok(objects) => {
                self.kinds.insert(kind.kind.clone());
                self.objects.extend(objects);
            }
            Err(error) => {
                let why = match error.contains(" is forbidden") {
                    true => "you may not list them; ask for that right".to_owned(),
                    false => printable(&error),
                };
                self.unread.entry(why).or_default().push(kind.kind.clone());
            }
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let unread = self.unread.iter().map(|(why, kinds)| {
            let kinds = kinds.join(", ");
            format!("objects of kind {kinds} are not shown, because {why}")
        });
        let stale = "the API server does not answer, so this may be out of date";
        let stale = self.is_stale.then(|| stale.to_owned());
        unread.chain(stale).collect()
    }

    pub(super) fn ensure_clusters_were_read(&self) -> anyhow::Result<()> {
        let mut unread = self.unread.iter();
        match unread.find(|(_, kinds)| kinds.iter().any(|kind| kind == Cluster::KIND)) {
            Some((why, _)) => bail!("could not read Clusters, because {why}"),
            None => Ok(()),
        }
    }
}
