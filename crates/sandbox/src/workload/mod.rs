//! A real API server for each AKS cluster that the simulator has, and for each self-managed one.

mod nodes;
pub(crate) mod self_managed;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use capz_simulator::{Cluster, Control, Instance, Inventory};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use crate::api_server::{ApiServer, Spec};
use crate::error::{Action, Result};
use crate::etcd::Etcd;
use crate::files;
use crate::kubeconfig::{self, Endpoint, SHARED};
use crate::options::{Program, WorkloadApi};
use crate::pki::Authority;
use crate::process::Launcher;

const FOLLOW: &str = "follow the simulator's clusters";

/// The settings and handles needed to run workload API servers.
#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) launcher: Launcher,
    pub(crate) etcd: Arc<Etcd>,
    pub(crate) api_server: PathBuf,
    /// The folder that has a subfolder for each cluster, named by the cluster's UID.
    pub(crate) dir: PathBuf,
    pub(crate) azure: Control,
    pub(crate) workload_api: WorkloadApi,
    /// The proxy by which clients in other pods reach the servers.
    pub(crate) gateway: Option<SocketAddr>,
}

/// The clusters being hosted. Dropping this stops their servers and keeps their contents.
pub(crate) struct Workloads {
    host: Arc<Host>,
    shared: Option<ApiServer>,
    version: u64,
    /// Each cluster's instances, by cluster UID. Closing a channel tells the cluster's task that it is
    /// deleted.
    clusters: HashMap<String, watch::Sender<Vec<Instance>>>,
    tasks: JoinSet<Result<()>>,
}

impl Workloads {
    /// Starts hosting, and returns once the existing clusters are served.
    pub(crate) async fn resume(host: Host) -> Result<Self> {
        let is_hosting = !matches!(host.workload_api, WorkloadApi::None);
        host.azure
            .host_api_servers(is_hosting)
            .await
            .action(FOLLOW)?;
        let inventory = host.azure.inventory(0).await.action(FOLLOW)?;
        let exists = |uid: &str| inventory.clusters.iter().any(|cluster| cluster.uid == uid);
        host.erase_all_but(|uid| uid == SHARED || exists(uid))
            .await?;
        let mut shared = None;
        if matches!(host.workload_api, WorkloadApi::Shared) {
            let spec = host.spec(SHARED, SHARED)?;
            shared = Some(ApiServer::start(&host.launcher, &host.etcd, &spec).await?);
        }

        let mut workloads = Self {
            host: Arc::new(host),
            shared,
            version: 0,
            clusters: HashMap::new(),
            tasks: JoinSet::new(),
        };
        for served in workloads.update(&inventory) {
            if served.await.is_err() {
                workloads.join_next_task().await?;
            }
        }
        Ok(workloads)
    }

    /// Starts and stops API servers as the simulator's inventory changes, until something fails.
    pub(crate) async fn follow(mut self) -> Result<()> {
        let azure = self.host.azure.clone();
        loop {
            tokio::select! {
                inventory = azure.inventory(self.version) => {
                    self.update(&inventory.action(FOLLOW)?);
                }
                ended = self.join_next_task(), if !self.tasks.is_empty() => ended?,
            }
        }
    }

    async fn join_next_task(&mut self) -> Result<()> {
        self.tasks
            .join_next()
            .await
            .unwrap_or(Ok(Ok(())))
            .action(FOLLOW)?
    }

    /// Applies an inventory. Returns a receiver for each new cluster, which resolves once it is served.
    fn update(&mut self, inventory: &Inventory) -> Vec<oneshot::Receiver<()>> {
        self.version = inventory.version;
        let uids = HashSet::<_>::from_iter(inventory.clusters.iter().map(|cluster| &cluster.uid));
        self.clusters.retain(|uid, _| uids.contains(uid));
        let mut by_cluster = HashMap::<_, Vec<_>>::new();
        for instance in &inventory.instances {
            let own = by_cluster.entry(&instance.cluster_id).or_default();
            own.push(instance.clone());
        }

        let mut signals = Vec::new();
        for cluster in &inventory.clusters {
            let instances = by_cluster.remove(&cluster.id).unwrap_or_default();
            if let Some(channel) = self.clusters.get(&cluster.uid) {
                if *channel.borrow() != instances {
                    channel.send_replace(instances);
                }
                continue;
            }
            let (channel, instances) = watch::channel(instances);
            let (served, signal) = oneshot::channel();
            let shared = self.shared.as_ref().map(|server| server.kubeconfig.clone());
            let task = (self.host.clone()).serve(cluster.clone(), shared, instances, served);
            self.clusters.insert(cluster.uid.clone(), channel);
            self.tasks.spawn(task);
            signals.push(signal);
        }
        signals
    }
}

impl Host {
    /// Serves one cluster for as long as it exists, and then erases it.
    async fn serve(
        self: Arc<Self>,
        cluster: Cluster,
        shared: Option<String>,
        mut instances: watch::Receiver<Vec<Instance>>,
        served: oneshot::Sender<()>,
    ) -> Result<()> {
        let dir = self.dir.join(&cluster.uid);
        if self.has_real_api_server(&cluster.id) {
            let spec = self.spec(&cluster.name, &cluster.uid)?;
            let server = ApiServer::start(&self.launcher, &self.etcd, &spec).await?;
            self.register_kubeconfig(&cluster, &self.kubeconfig_of(&server)?)
                .await?;
            let _ = served.send(());
            nodes::follow(&server.client, instances).await;
        } else {
            // If neither branch applies, the simulator is not waiting for a kubeconfig and generates
            // its own.
            if let Some(config) = shared {
                self.register_kubeconfig(&cluster, &config).await?;
            } else if cluster.has_api_server || !matches!(self.workload_api, WorkloadApi::None) {
                let config = unreachable_kubeconfig(&cluster.name, &cluster.fqdn, 443, &dir)?;
                self.register_kubeconfig(&cluster, &config).await?;
            }
            let _ = served.send(());
            while instances.changed().await.is_ok() {}
        }
        self.erase(&cluster.uid).await
    }

    /// The kubeconfig to hand out.
    fn kubeconfig_of(&self, server: &ApiServer) -> Result<String> {
        match self.gateway {
            Some(gateway) => kubeconfig::through(gateway, &server.kubeconfig),
            None => Ok(server.kubeconfig.clone()),
        }
    }

    fn has_real_api_server(&self, id: &str) -> bool {
        match &self.workload_api {
            WorkloadApi::Real => true,
            WorkloadApi::None | WorkloadApi::Shared => false,
            WorkloadApi::Where(accepts) => accepts(id),
        }
    }

    fn spec(&self, name: &str, uid: &str) -> Result<Spec> {
        let dir = self.dir.join(uid);
        // Clusters with Entra sign-in accept the simulator's tokens, through a token review webhook.
        let reviewer = Endpoint {
            name: "entra".to_owned(),
            url: self.azure.token_review_url(),
            authority: String::new(),
        };
        let webhook = dir.join("entra.kubeconfig");
        files::write(&webhook, reviewer.with_token("")?)?;
        let program = Program::new(&self.api_server)
            .flag("--authentication-token-webhook-config-file", webhook)
            .flag("--authentication-token-webhook-version", "v1")
            // A Node's other addresses are simulated Azure addresses, which must never be dialled from
            // here.
            .flag("--kubelet-preferred-address-types", "InternalDNS");
        let short_uid: String = uid.chars().take(8).collect();
        Ok(Spec {
            name: format!("kube-apiserver-{name}-{short_uid}"),
            context: name.to_owned(),
            program,
            dir,
            prefix: prefix(uid),
        })
    }

    async fn register_kubeconfig(&self, cluster: &Cluster, kubeconfig: &str) -> Result<()> {
        match self.azure.set_api_server(&cluster.id, kubeconfig).await {
            // The cluster has been deleted in the meantime.
            Err(capz_simulator::Error::Refused(_)) => Ok(()),
            other => other.action(FOLLOW),
        }
    }

    async fn erase_all_but(&self, exists: impl Fn(&str) -> bool) -> Result<()> {
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let uid = entry.file_name().to_string_lossy().into_owned();
            if !exists(&uid) {
                self.erase(&uid).await?;
            }
        }
        Ok(())
    }

    /// Deletes a cluster's data. The folder is removed last, so that the next start finishes an
    /// interrupted deletion.
    async fn erase(&self, uid: &str) -> Result<()> {
        self.etcd.erase(&prefix(uid)).await?;
        files::remove(&self.dir.join(uid))
    }
}

fn prefix(uid: &str) -> String {
    format!("/workloads/{uid}")
}

/// A kubeconfig for a cluster without an API server. Like Azure's, it names the cluster's FQDN, which
/// the simulator's proxy refuses.
fn unreachable_kubeconfig(name: &str, host: &str, port: u64, dir: &Path) -> Result<String> {
    let endpoint = Endpoint {
        name: name.to_owned(),
        url: format!("https://{host}:{port}"),
        authority: Authority::open(dir)?.certificate,
    };
    endpoint.with_token("unused")
}
