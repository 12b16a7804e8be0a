//! Reads every kind that can be part of a cluster. A kind that cannot be read is left out, with a
//! warning.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use capz_api::cluster_api::{self, Cluster};
use capz_api::{aso, infrastructure};
use capz_runtime::{ApiResource, Cache, Caches, Object, chain};
use futures::future::join_all;
use kube::api::ListParams;
use kube::{Api, Client};

use super::login::IDENTITY;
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
    /// Of Clusters.
    selector: Option<String>,
}

#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) objects: Vec<Arc<Object>>,
    /// The kinds that were read. Only of these can an object be said to be missing.
    pub(super) kinds: HashSet<String>,
    /// The namespace and name of each Cluster that the selector matches, if there is one.
    pub(super) selected: Option<HashSet<[String; 2]>>,
    /// The kinds that could not be read, by reason.
    unread: BTreeMap<String, Vec<String>>,
    /// Whether the API server failed the latest probe of `--watch`.
    is_stale: bool,
}

impl Source {
    pub(super) async fn open(
        client: Client,
        namespace: Option<String>,
        selector: Option<String>,
    ) -> anyhow::Result<Self> {
        let mut kinds = crate::discovery::kinds(&client).await?;
        kinds.retain(is_shown);
        Ok(Self {
            client,
            namespace,
            kinds,
            selector,
        })
    }

    fn api(&self, kind: &ApiResource) -> Api<Object> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, kind),
            None => Api::all_with(self.client.clone(), kind),
        }
    }

    /// The API server matches the selector, so that it means what it means to kubectl.
    async fn selected(&self) -> anyhow::Result<Option<HashSet<[String; 2]>>> {
        let kind = self.kinds.iter().find(|it| it.kind == Cluster::KIND);
        let Some((kind, selector)) = kind.zip(self.selector.as_ref()) else {
            return Ok(None);
        };
        let list = self
            .api(kind)
            .list(&ListParams::default().labels(selector))
            .await;
        let list = list.map_err(|error| anyhow!("--selector: {}", chain(&error)))?;
        Ok(Some(
            list.iter()
                .map(|it| [it.namespace(), it.name()].map(str::to_owned))
                .collect(),
        ))
    }

    pub(super) async fn list(&self) -> anyhow::Result<Snapshot> {
        let lists = self
            .kinds
            .iter()
            .map(async |kind| (kind, self.api(kind).list(&ListParams::default()).await));
        let mut snapshot = Snapshot {
            selected: self.selected().await?,
            ..Snapshot::default()
        };
        for (kind, list) in join_all(lists).await {
            let objects = list.map(|list| list.items.into_iter().map(Arc::new).collect());
            snapshot.add(kind, objects.map_err(|error| chain(&error)));
        }
        Ok(snapshot)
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
            selection: None,
            source: self,
        }
    }
}

fn is_shown(resource: &ApiResource) -> bool {
    let kind = resource.kind.as_str();
    match resource.group.as_str() {
        cluster_api::GROUP => CORE_KINDS.contains(&kind),
        cluster_api::CONTROL_PLANE_GROUP | infrastructure::GROUP => {
            !is_passive(kind) || kind == IDENTITY
        }
        group => aso::kind(group, kind).is_some(),
    }
}

pub(super) struct Watch {
    kinds: Vec<(ApiResource, Result<Cache, String>)>,
    caches: Caches,
    last_versions: Option<HashSet<Option<String>>>,
    last_probe: Instant,
    source: Source,
    /// A hash of the Clusters' labels, and the Clusters that the selector matched then.
    selection: Option<(u64, Option<HashSet<[String; 2]>>)>,
}

impl Watch {
    /// A snapshot, or `None` if no object has changed. Some states depend on time, so a snapshot is
    /// also returned after each probe.
    pub(super) async fn changed(&mut self) -> anyhow::Result<Option<Snapshot>> {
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
        let versions =
            objects.map(|object| object.metadata.resource_version.clone().map(String::from));
        let versions = Some(versions.collect());
        if std::mem::replace(&mut self.last_versions, versions) == self.last_versions {
            return Ok(None);
        }
        let clusters = snapshot
            .objects
            .iter()
            .filter(|it| it.kind == Cluster::KIND);
        let labels = BTreeMap::from_iter(clusters.map(|it| (it.uid(), &it.metadata.labels)));
        let labels = BuildHasherDefault::<DefaultHasher>::default().hash_one(labels);
        if self.selection.as_ref().is_none_or(|it| it.0 != labels) {
            self.selection = Some((labels, self.source.selected().await?));
        }
        snapshot.selected = self.selection.as_ref().and_then(|it| it.1.clone());
        Ok(Some(snapshot))
    }
}

impl Snapshot {
    fn add(&mut self, kind: &ApiResource, objects: Result<Vec<Arc<Object>>, String>) {
        match objects {
            Ok(objects) => {
                self.kinds.insert(kind.kind.clone());
                self.objects.extend(objects);
            }
            // An identity is read only to name its Secret.
            Err(_) if kind.kind == IDENTITY => {}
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
