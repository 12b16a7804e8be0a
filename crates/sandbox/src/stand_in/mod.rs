//! A stand-in for Cluster API's core controllers, which cannot be installed as a package.
//!
//! It reads providers' objects only at the paths that the provider contract names, and finds them
//! only by the contract label on their CRDs. So a provider that breaks the contract fails here as
//! it would under the real core.
//!
//! It has two parts, core and the kubeadm providers, so that the second can serve the real core.
//! To add a kind, give it a module with a [`Kind`] and a reconciler, and list it in its part's
//! kinds and in `run_core` or `run_kubeadm`.

mod cluster;
mod contract;
mod conversion;
pub(crate) mod crd;
mod kubeadm;
mod machine;
mod machine_deployment;
mod machine_pool;
mod machine_set;
pub(crate) mod names;
mod node;
pub(crate) mod objects;
mod remote;
mod resource_set;
mod scope;
mod status;

use std::path::Path;
use std::sync::Arc;

use capz_runtime::serve::{self, ServingCertificate};
use capz_runtime::{
    ApiResource, Cache, Caches, Controller, Error, LazyCache, Metrics, Object, Reconciler,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Client;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::contract::Providers;
use self::crd::Kind;
use self::machine::summary::Summaries;
use self::remote::Remotes;
use crate::api_server::ApiServer;
use crate::error::{Action, Result};
use crate::install::{self, Webhooks};

pub(crate) const GROUP: &str = "cluster.x-k8s.io";
pub(crate) const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub(crate) const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
pub(crate) const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
/// The ServiceAccount of the real Cluster API manager, which admission policies may check for.
const ACCOUNT: &str = "system:serviceaccount:capi-system:capi-manager";
const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";

const CORE_KINDS: &[&Kind] = &[
    &cluster::KIND,
    &machine::KIND,
    &machine_set::KIND,
    &machine_deployment::KIND,
    &machine_pool::KIND,
    &resource_set::KIND,
    &resource_set::BINDING,
    // These are stored so that templates apply, and have no effect.
    &Kind {
        name: "ClusterClass",
        short_names: &["cc"],
        ..Kind::BASE
    },
    &Kind {
        name: "MachineHealthCheck",
        short_names: &["mhc"],
        ..Kind::BASE
    },
];

const KUBEADM_KINDS: &[&Kind] = &[
    &kubeadm::CONFIG,
    &kubeadm::CONFIG_TEMPLATE,
    &kubeadm::CONTROL_PLANE,
    &kubeadm::CONTROL_PLANE_TEMPLATE,
];

/// The caches and connections that the stand-in's controllers share.
struct Core {
    clusters: Cache,
    machines: Cache,
    sets: Cache,
    deployments: Cache,
    machine_pools: Cache,
    secrets: LazyCache,
    providers: Providers,
    remotes: Remotes,
    summaries: Summaries,
}

/// The running stand-in. Dropping it stops the controllers.
pub(crate) struct StandIn {
    tasks: JoinSet<()>,
}

impl StandIn {
    /// Installs the CRDs, serves their conversion, and starts the controllers. With the real core
    /// running, it stands in for the kubeadm providers alone.
    pub(crate) async fn start(management: &ApiServer, has_real_core: bool) -> Result<Self> {
        const ACTION: &str = "start the stand-in for Cluster API";
        let caches = Arc::new(caches(&management.client_as(ACCOUNT)?));
        let providers = Providers::new(caches.clone()).await.action(ACTION)?;

        let mut tasks = JoinSet::new();
        let port = serve_conversion(management.pki.dir(), &providers, &mut tasks)
            .await
            .action(ACTION)?;
        let webhooks = Webhooks {
            port,
            authority: &management.pki.certificate,
        };
        let of_core = CORE_KINDS.iter().filter(|_| !has_real_core);
        let crds: Vec<_> = of_core
            .chain(KUBEADM_KINDS)
            .map(|kind| kind.crd())
            .collect();
        install::components(&management.client, &crds, webhooks).await?;

        let mut stand_in = Self { tasks };
        let core = Arc::new(Core::new(&caches, providers).await.action(ACTION)?);
        stand_in.run_kubeadm(&caches, &core).await.action(ACTION)?;
        if !has_real_core {
            stand_in.run_core(&caches, &core).await.action(ACTION)?;
        }
        Ok(stand_in)
    }

    async fn run_core(&mut self, caches: &Caches, core: &Arc<Core>) -> Result<(), Error> {
        self.run(&core.clusters, cluster::Clusters(core.clone()));
        self.run(&core.machines, machine::Machines(core.clone()));
        self.run(&core.sets, machine_set::MachineSets(core.clone()));
        self.run(
            &core.deployments,
            machine_deployment::Deployments(core.clone()),
        );
        self.run(
            &core.machine_pools,
            machine_pool::MachinePools(core.clone()),
        );
        let sets = caches.of(&resource_set::KIND.resource()).await?;
        let bindings = caches.of(&resource_set::BINDING.resource()).await?;
        self.run(
            &bindings,
            resource_set::Bindings(core.clone(), bindings.clone()),
        );
        let reconciler = resource_set::ResourceSets {
            core: core.clone(),
            sets: sets.clone(),
            bindings,
            config_maps: caches.lazy(&built_in::<ConfigMap>()).await?,
        };
        self.run(&sets, reconciler);
        Ok(())
    }

    async fn run_kubeadm(&mut self, caches: &Caches, core: &Arc<Core>) -> Result<(), Error> {
        let configs = caches.of(&kubeadm::CONFIG.resource()).await?;
        let planes = caches.of(&kubeadm::CONTROL_PLANE.resource()).await?;
        self.run(&configs, kubeadm::Configs(core.clone(), configs.clone()));
        self.run(
            &planes,
            kubeadm::ControlPlanes(core.clone(), planes.clone()),
        );
        Ok(())
    }

    fn run(&mut self, cache: &Cache, reconciler: impl Reconciler) {
        let name = cache.resource().kind.to_lowercase();
        let controller = Controller::new(&name, cache, reconciler, &Metrics::default());
        self.tasks.spawn(controller.run());
    }
}

impl Core {
    async fn new(caches: &Caches, providers: Providers) -> Result<Self, Error> {
        Ok(Self {
            clusters: caches.of(&cluster::KIND.resource()).await?,
            machines: caches.of(&machine::KIND.resource()).await?,
            sets: caches.of(&machine_set::KIND.resource()).await?,
            deployments: caches.of(&machine_deployment::KIND.resource()).await?,
            machine_pools: caches.of(&machine_pool::KIND.resource()).await?,
            secrets: caches.lazy(&built_in::<Secret>()).await?,
            remotes: Remotes::new(caches).await?,
            summaries: Summaries::default(),
            providers,
        })
    }
}

async fn serve_conversion(
    certificates: &Path,
    providers: &Providers,
    tasks: &mut JoinSet<()>,
) -> std::io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let tls = serve::Tls::new(ServingCertificate::in_folder(certificates)?, false, &[])?;
    let server = serve::https(listener, tls, conversion::routes(providers.clone()));
    tasks.spawn(async {
        if let Err(error) = server.await {
            tracing::error!("the conversion webhook has stopped: {error}");
        }
    });
    Ok(port)
}

pub(crate) fn caches(client: &Client) -> Caches {
    Caches::new(client.clone(), None, "cluster-api-stand-in")
}

pub(crate) fn built_in<K: kube::Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

fn is_paused(cluster: &Object, object: &Object) -> bool {
    object.annotation(PAUSED_ANNOTATION).is_some() || cluster.value()["spec"]["paused"] == true
}
