//! The harness for the integration tests of `capz`.
//!
//! One sandbox serves a whole test program: its API server, its simulator, and a manager that only
//! answers webhooks. Each [`World`] adds a namespace, a subscription and a manager process of its own,
//! which it may kill. With `CAPZ_CLUSTER_API=<folder>`, Cluster API's real core runs in place of the
//! stand-in.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod aks;
mod aks_apis;
mod azure;
mod backup;
pub mod cloud_provider;
mod commands;
pub mod kubeadm;
mod kubernetes;
mod machines;
mod network;
mod objects;
mod operator;
mod ownership;
mod passes;
mod quiet;
mod scale_sets;
mod shared;
mod waiting;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use capz::manifests::Variables;
use capz_sandbox::{Manager, Program, Sandbox};
use capz_simulator::Control;
use kube::Client;
use serde_json::json;

pub use aks_apis::AksApi;
pub use commands::{Ran, promised};
pub use machines::vm_spec;
pub use objects::{Objects, condition, is_ours, is_ready, kind_and_name};
pub use quiet::sum;
pub use shared::{capz_binary, folder, has_real_core, manager, sandbox};
pub use waiting::patience;

/// The name of the cluster that templates are filled in with.
pub const CLUSTER: &str = "fern";
/// For scenarios that send wrong bodies on purpose. The check against the SDK's models skips it.
pub const CARELESS_SUBSCRIPTION: &str = "bad00000-0000-4000-8000-000000000000";

/// Options for a [`World`].
#[derive(Clone, Default)]
pub struct Setup {
    /// Whether its clusters get a real API server, with Nodes. That takes seconds.
    pub nodes: bool,
    /// Whether it gets a sandbox to itself, because it changes what all namespaces see. That is slow.
    pub alone: bool,
    /// The simulator's initial state in that sandbox. The world's namespace is then `default`.
    pub stored: Option<&'static str>,
    /// Whether that sandbox has OpenShift's Machine API.
    pub openshift: bool,
    /// Whether its manager watches all namespaces, so that it can have [neighbours](World::neighbour). A
    /// watch filter hides the objects of other worlds from it.
    pub neighbours: bool,
    /// Further flags for its manager, as `--name=value`.
    pub flags: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// The subscription's ID. By default a new one is generated.
    pub subscription: Option<String>,
}

/// One test's namespace, Azure subscription and manager process. A `World<()>` has no manager of its
/// own: one that watches all namespaces serves it.
pub struct World<M = Manager> {
    pub sandbox: Arc<Sandbox>,
    /// An administrator of the management cluster.
    pub client: Client,
    pub azure: Control,
    pub namespace: String,
    pub subscription: String,
    pub tenant: String,
    pub client_id: String,
    pub manager: M,
    /// The value of the watch filter label that its objects must have.
    watch_filter: Option<String>,
    log: PathBuf,
    setup: Setup,
}

impl World {
    pub async fn new() -> Self {
        Self::with(Setup::default()).await
    }

    /// Its clusters get a real API server.
    pub async fn with_nodes() -> Self {
        let setup = Setup {
            nodes: true,
            ..Setup::default()
        };
        Self::with(setup).await
    }

    /// Its manager compares with Azure every second, and so notices drift quickly.
    pub async fn watchful() -> Self {
        Self::with_flags(&["--sync-period=1s"]).await
    }

    pub async fn with_flags(flags: &[&str]) -> Self {
        let setup = Setup {
            flags: flags.iter().map(ToString::to_string).collect(),
            ..Setup::default()
        };
        Self::with(setup).await
    }

    pub async fn with(setup: Setup) -> Self {
        let name = new_namespace();
        let namespace = setup.stored.map_or(name.clone(), |_| "default".to_owned());
        let sandbox = match setup.alone {
            true => shared::start(&name, setup.openshift, setup.stored).await,
            false => shared::sandbox().await,
        };
        let manager = start_manager(&sandbox, &namespace, &setup).await;
        let log = manager.log().to_owned();
        Self::assemble(manager, log, sandbox, namespace, setup).await
    }

    /// Its manager also serves its neighbours, and compares with Azure every `sync_period`.
    pub async fn with_neighbours(sync_period: &str) -> Self {
        let flags = vec![format!("--sync-period={sync_period}")];
        Self::with(Setup {
            neighbours: true,
            flags,
            ..Setup::default()
        })
        .await
    }

    /// Another namespace with the same manager and subscription.
    pub async fn neighbour(&self) -> World<()> {
        let setup = Setup {
            subscription: Some(self.subscription.clone()),
            ..Setup::default()
        };
        let mut other = World::assemble(
            (),
            self.log.clone(),
            self.sandbox.clone(),
            new_namespace(),
            setup,
        )
        .await;
        other.watch_filter.clone_from(&self.watch_filter);
        other
    }

    /// The same world without its manager, to be used like a neighbour.
    pub fn view(&self) -> World<()> {
        World {
            sandbox: self.sandbox.clone(),
            client: self.client.clone(),
            azure: self.sandbox.control(),
            namespace: self.namespace.clone(),
            subscription: self.subscription.clone(),
            tenant: self.tenant.clone(),
            client_id: self.client_id.clone(),
            manager: (),
            watch_filter: self.watch_filter.clone(),
            log: self.log.clone(),
            setup: self.setup.clone(),
        }
    }

    /// Sends SIGKILL to the manager, and starts it again.
    pub async fn restart_manager(&mut self) {
        self.manager.restart().await.unwrap();
    }

    /// Leaves no manager that the API server could reach. The sandbox's own, which serves the webhooks,
    /// cannot be stopped, so they get an address where nothing listens.
    pub async fn stop_managers(&mut self) {
        const KIND: &str = "MutatingWebhookConfiguration";
        const NAME: &str = "capz-mutating-webhook-configuration";
        self.manager.kill();
        let mut webhooks = self.get(KIND, NAME).await["webhooks"].take();
        for webhook in webhooks.as_array_mut().unwrap() {
            webhook["clientConfig"]["url"] = "https://127.0.0.1:1".into();
        }
        self.patch(KIND, NAME, serde_json::json!({"webhooks": webhooks}))
            .await;
        let empty = serde_json::json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "AzureMachineTemplate", "metadata": {"name": "empty"}});
        let (api, empty) = (
            self.api("AzureMachineTemplate").await,
            serde_json::from_value(empty).unwrap(),
        );
        let params = kube::api::PostParams {
            dry_run: true,
            field_manager: None,
        };
        let is_cut_off = async || {
            api.create(&params, &empty)
                .await
                .is_err_and(|it| it.to_string().contains("failed calling"))
        };
        self.until("the webhooks to fail", is_cut_off).await;
    }

    /// Replaces the manager by one with these flags in place of those of the setup.
    pub async fn restart_manager_with(&mut self, flags: &[&str]) {
        self.setup.flags = flags.iter().map(ToString::to_string).collect();
        self.replace_manager(&self.setup.clone()).await;
    }

    /// A further manager with the same flags, and a log of its own.
    pub async fn start_replica(&self, name: &str) -> Manager {
        let flags = Vec::from_iter(self.setup.flags.iter().map(String::as_str));
        self.start_beside(name, &flags).await
    }

    /// A further manager with these flags in place of those of the setup.
    pub async fn start_beside(&self, name: &str, flags: &[&str]) -> Manager {
        let setup = Setup {
            flags: flags.iter().map(ToString::to_string).collect(),
            ..self.setup.clone()
        };
        let name = format!("{}-{name}", self.namespace);
        self.sandbox
            .start_manager(&name, program(&self.namespace, &setup))
            .await
            .unwrap()
    }

    async fn replace_manager(&mut self, setup: &Setup) {
        self.manager.kill();
        self.manager = start_manager(&self.sandbox, &self.namespace, setup).await;
    }
}

impl World<()> {
    /// A world for a manager that is already running and logs to `log`.
    pub async fn in_sandbox(sandbox: Arc<Sandbox>, log: PathBuf, namespace: String) -> Self {
        Self::assemble((), log, sandbox, namespace, Setup::default()).await
    }
}

impl<M> World<M> {
    async fn assemble(
        manager: M,
        log: PathBuf,
        sandbox: Arc<Sandbox>,
        namespace: String,
        setup: Setup,
    ) -> Self {
        let object =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        sandbox.apply(&[object]).await.unwrap();

        let subscription = || shared::new_subscription(setup.nodes);
        Self {
            client: sandbox.client().unwrap(),
            azure: sandbox.control(),
            subscription: setup.subscription.clone().unwrap_or_else(subscription),
            tenant: uuid::Uuid::new_v4().to_string(),
            client_id: uuid::Uuid::new_v4().to_string(),
            watch_filter: setup.neighbours.then(|| namespace.clone()),
            manager,
            log,
            sandbox,
            namespace,
            setup,
        }
    }

    /// The variables that point a template at this world.
    pub fn variables(&self) -> [(&'static str, String); 5] {
        [
            ("CLUSTER_NAME", CLUSTER.to_owned()),
            ("NAMESPACE", self.namespace.clone()),
            ("AZURE_SUBSCRIPTION_ID", self.subscription.clone()),
            ("AZURE_TENANT_ID", self.tenant.clone()),
            ("AZURE_CLIENT_ID", self.client_id.clone()),
        ]
    }

    /// One of our examples under `templates/`, such as `aks.yaml`.
    pub fn template(&self, name: &str) -> Objects {
        self.template_with(name, &[])
    }

    pub fn template_with(&self, name: &str, variables: &[(&str, &str)]) -> Objects {
        let path = format!("{}/../../templates/{name}", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        self.fill(&text, Variables::default(), variables)
    }

    /// Manifests as text, with this world's variables filled in.
    pub fn yaml(&self, text: &str) -> Objects {
        self.fill(text, Variables::default(), &[])
    }

    /// Fills in manifests. `given` overrides this world's variables, which override `defaults`.
    pub fn fill(&self, text: &str, mut defaults: Variables, given: &[(&str, &str)]) -> Objects {
        defaults.extend(self.variables());
        defaults.extend(given.iter().copied());
        Objects::parse(text, defaults, &self.namespace)
    }

    pub fn manager_log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}

async fn start_manager(sandbox: &Sandbox, namespace: &str, setup: &Setup) -> Manager {
    sandbox
        .start_manager(namespace, program(namespace, setup))
        .await
        .unwrap()
}

fn program(namespace: &str, setup: &Setup) -> Program {
    let scope = if setup.neighbours {
        "--watch-filter"
    } else {
        "--namespace"
    };
    let mut program = shared::manager()
        .flag(scope, namespace)
        .flag("--webhook-port", "0")
        .args(&setup.flags);
    for (name, value) in &setup.env {
        program = program.env(name, value);
    }
    program
}

/// Named after the test, so that its manager's log is easy to find.
fn new_namespace() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("test").rsplit(':').next().unwrap();
    let start: String = test.replace('_', "-").chars().take(24).collect();
    format!("{start}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}
