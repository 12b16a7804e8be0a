//! Follows the objects of a sandbox and tells the user what changes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::bail;
use capz_runtime::{Cache, Caches, Key};
use capz_sandbox::Sandbox;

use super::progress::Progress;
use super::resources::{self, CLUSTER, Id, State};
use super::screen::{Screen, kubectl};
use crate::manifests::{Document, printable};

/// How often the caches are polled. That makes no API request.
const TICK: Duration = Duration::from_millis(200);

pub(super) struct Watch<'a> {
    sandbox: &'a Sandbox,
    screen: &'a Screen,
    kinds: Vec<Cache>,
    _caches: Caches,
    /// Each object's progress, with the resource version that it was computed from.
    states: BTreeMap<Id, (Option<String>, Progress)>,
    kubeconfigs: BTreeMap<Key, PathBuf>,
}

impl<'a> Watch<'a> {
    pub(super) async fn start(
        sandbox: &'a Sandbox,
        screen: &'a Screen,
        with_provider: bool,
        with_openshift: bool,
    ) -> anyhow::Result<Self> {
        let caches = Caches::new(sandbox.client()?, None, "capz-sandbox");
        let mut kinds = resources::kinds(with_provider);
        kinds.extend((with_provider && with_openshift).then(super::openshift::machine_sets));
        let kinds = futures::future::try_join_all(kinds.iter().map(|kind| caches.of(kind))).await?;
        Ok(Self {
            sandbox,
            screen,
            kinds,
            _caches: caches,
            states: BTreeMap::new(),
            kubeconfigs: BTreeMap::new(),
        })
    }

    /// Returns when every object is ready, and fails with a list of the others at the timeout.
    pub(super) async fn until_ready(
        &mut self,
        applied: &[Document],
        timeout: Option<Duration>,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        // Wait for the caches to catch up: the previous version of an object may look ready.
        for document in applied {
            let mut caches = self.kinds.iter();
            let cache = caches.find(|cache| cache.resource().kind == document.kind());
            if let Some(cache) = cache.filter(|cache| cache.resource().group == document.group()) {
                let key = Key::new(document.namespace(), document.name());
                cache.get_fresh(&key).await?;
            }
        }
        loop {
            self.poll().await?;
            let waiting = self.waiting();
            if waiting.is_empty() {
                self.screen.note("Everything is ready");
                return Ok(());
            }
            if let Some(timeout) = timeout.filter(|timeout| started.elapsed() >= *timeout) {
                let lines = Vec::from_iter(waiting.iter().map(|line| printable(line))).join("\n  ");
                bail!("after {timeout:?}, these are not ready:\n  {lines}");
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Runs for ever, and prints a kubectl command for each cluster that becomes ready.
    pub(super) async fn follow(&mut self) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            for cluster in self.poll().await? {
                self.print_command(&cluster)?;
            }
        }
    }

    pub(super) fn print_commands(&self) -> anyhow::Result<()> {
        print_management_command(self.sandbox, self.screen)?;
        let mut clusters = self.kubeconfigs.keys();
        clusters.try_for_each(|cluster| self.print_command(cluster))
    }

    fn print_command(&self, cluster: &Key) -> anyhow::Result<()> {
        let kubectl = kubectl(&self.kubeconfigs[cluster]);
        let text = format!("# The workload cluster {cluster}\n{kubectl} get nodes");
        Ok(self.screen.print(&text)?)
    }

    fn waiting(&self) -> Vec<String> {
        let states = self.states.iter();
        let lines = states.filter_map(|(id, (_, progress))| match &progress.state {
            State::Ready => None,
            State::Waiting(why) => Some(format!("{id}: {why}")),
        });
        lines.collect()
    }

    /// Reports what has changed. Returns the clusters that have just got a kubeconfig.
    async fn poll(&mut self) -> anyhow::Result<Vec<Key>> {
        let mut before = std::mem::take(&mut self.states);
        let (mut ready_clusters, now) = (Vec::new(), Instant::now());
        for object in self.kinds.iter().flat_map(Cache::peek_all) {
            let id = Id {
                kind: object.kind.to_string(),
                key: object.key(),
            };
            let version = object.metadata.resource_version.clone().map(String::from);
            let (previous_version, mut progress) = before
                .remove(&id)
                .unwrap_or_else(|| (None, Progress::new(now)));
            if previous_version != version {
                progress.update(resources::state_of(&object), now);
            }
            match progress.unreported(now) {
                Some(State::Ready) => {
                    self.screen.note(&format!("{id}: Ready"));
                    ready_clusters.extend((id.kind == CLUSTER).then(|| object.key()));
                }
                Some(State::Waiting(why)) => self.screen.note_waiting(&format!("{id}: {why}")),
                None => {}
            }
            self.states.insert(id, (version, progress));
        }
        for id in before.into_keys() {
            self.screen.note(&format!("{id}: Deleted"));
            if id.kind == CLUSTER
                && let Some(file) = self.kubeconfigs.remove(&id.key)
            {
                // The user may have removed it already.
                let _ = std::fs::remove_file(file);
            }
        }
        self.screen.show_waiting(self.waiting());

        let mut new = Vec::new();
        for cluster in ready_clusters {
            let Key { namespace, name } = &cluster;
            let saved = self.sandbox.save_workload_kubeconfig(namespace, name);
            if let Some(file) = saved.await?
                && self.kubeconfigs.insert(cluster.clone(), file).is_none()
            {
                new.push(cluster);
            }
        }
        Ok(new)
    }
}

pub(super) fn print_management_command(sandbox: &Sandbox, screen: &Screen) -> anyhow::Result<()> {
    let kubectl = kubectl(&sandbox.dir().join("kubeconfig"));
    screen.print("# The management cluster")?;
    let kinds = "clusters,machinedeployments,machinepools";
    Ok(screen.print(&format!("{kubectl} get {kinds} --all-namespaces"))?)
}
