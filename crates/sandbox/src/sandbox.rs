//! The handle on a running sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use capz_simulator::Control;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use crate::boot::{self, Access};
use crate::error::{Action, Error, Result};
use crate::folder::{self, Folder};
use crate::manager::{Account, Manager};
use crate::options::{Options, Program};
use crate::process::Process;
use crate::{apply, azure, files, kubeconfig};

/// A running sandbox. Dropping it ends all of its processes; its state stays in its folder.
///
/// It runs on its own threads, so tests that each have their own runtime can share one through a
/// static.
pub struct Sandbox {
    access: Access,
    runner: Runner,
}

struct Runner {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    failure: watch::Receiver<Option<Arc<Error>>>,
}

impl Sandbox {
    /// Starts a sandbox, or resumes the one in the folder, and returns once it can be used.
    pub async fn start(options: Options) -> Result<Self, Arc<Error>> {
        crate::install_tls_provider();
        let (started, access) = oneshot::channel();
        let runner = Runner::start(options, started)?;
        match access.await {
            Ok(access) => Ok(Self { access, runner }),
            Err(_) => Err(runner.failure().await),
        }
    }

    /// Resolves when any component has failed, which also stops the others.
    pub async fn failure(&self) -> Arc<Error> {
        self.runner.failure().await
    }

    /// Its folder, as an absolute path.
    pub fn dir(&self) -> &Path {
        &self.access.dir
    }

    /// An administrator's client for the management cluster, bound to the calling Tokio runtime.
    pub fn client(&self) -> Result<Client> {
        kubeconfig::client(&self.access.kubeconfig)
    }

    /// The simulator's controls.
    pub fn control(&self) -> Control {
        self.access.azure.clone()
    }

    /// Applies all of the objects, or none: [`Error::Refused`] lists what a dry run found.
    ///
    /// Missing namespaces are created. Clusters are applied last, so that no controller acts on an
    /// incomplete set.
    pub async fn apply(&self, objects: &[Value]) -> Result<()> {
        apply::apply(&self.client()?, objects).await
    }

    /// Writes a Cluster's kubeconfig into the folder, if the Cluster has an API server here.
    pub async fn save_workload_kubeconfig(
        &self,
        namespace: &str,
        cluster: &str,
    ) -> Result<Option<PathBuf>> {
        let Some(config) = self.workload_kubeconfig(namespace, cluster).await? else {
            return Ok(None);
        };
        let dir = self.dir().join(folder::CLUSTERS).join(namespace);
        let file = dir.join(format!("{cluster}.kubeconfig"));
        files::write(&file, config)?;
        Ok(Some(file))
    }

    async fn workload_kubeconfig(&self, namespace: &str, cluster: &str) -> Result<Option<String>> {
        let name = kubeconfig::secret_name(cluster);
        let secret = Api::<Secret>::namespaced(self.client()?, namespace)
            .get_opt(&name)
            .await;
        let secret = secret.action(format!("read the Secret {namespace}/{name}"))?;
        let config = secret.as_ref().and_then(kubeconfig::in_secret);
        Ok(config.filter(|config| kubeconfig::is_local(config)))
    }

    /// A client for a Cluster's workload API server, bound to the calling Tokio runtime.
    pub async fn workload_client(&self, namespace: &str, cluster: &str) -> Result<Client> {
        let config = self.workload_kubeconfig(namespace, cluster).await?;
        let config = config
            .ok_or("it has no kubeconfig yet, or no real API server")
            .action(format!("connect to the cluster {namespace}/{cluster}"))?;
        kubeconfig::client(&config)
    }

    /// Starts an additional manager with the main one's ServiceAccount and environment, and returns
    /// once it is ready. `name` is the name of its log. The sandbox adds the flags for its kubeconfig,
    /// health and diagnostics, but none for webhooks. The sandbox keeps running if this manager exits.
    pub async fn start_manager(&self, name: &str, program: Program) -> Result<Manager> {
        Manager::start(&self.access.launcher, name, program, self.account()?).await
    }

    /// Like [`Sandbox::start_manager`], but the manager reaches the API server through a plain HTTP
    /// proxy on this loopback port.
    pub async fn start_manager_via(
        &self,
        port: u16,
        name: &str,
        program: Program,
    ) -> Result<Manager> {
        let account = self.account()?.via(port)?;
        Manager::start(&self.access.launcher, name, program, &account).await
    }

    /// Starts any program, such as a cloud controller, with the environment that confines it to the
    /// simulator. It has a managed identity, as on a VM. `name` is the name of its log.
    pub fn spawn(&self, name: &str, program: Program) -> Result<Process> {
        let launcher = &self.access.launcher;
        launcher.spawn(name, &azure::as_on_a_vm(program, &launcher.env))
    }

    fn account(&self) -> Result<&Account> {
        let account = self.access.account.as_ref();
        account
            .ok_or("the sandbox has no provider")
            .action("start a manager")
    }

    /// Kills the management cluster's API server, and returns once it is ready again.
    pub async fn restart_api_server(&self) -> Result<()> {
        let running = self.access.api_server.upgrade();
        let running = running
            .ok_or("the sandbox has ended")
            .action("restart the API server")?;
        running.restart(&self.client()?).await
    }
}

impl Runner {
    fn start(options: Options, started: oneshot::Sender<Access>) -> Result<Self> {
        const ACTION: &str = "start the sandbox's threads";
        let folder = Folder::claim(&options.dir)?;
        let (stop, stopped) = oneshot::channel();
        let (failed, failure) = watch::channel(None);
        let run = move || {
            let outcome = tokio::runtime::Runtime::new()
                .action(ACTION)
                .and_then(|runtime| {
                    let outcome = runtime.block_on(boot::run(options, &folder, started, stopped));
                    // Tasks are dropped at once. Only the unpacking of a download could take longer.
                    runtime.shutdown_timeout(Duration::from_secs(10));
                    outcome
                });
            drop(folder);
            failed.send_replace(outcome.err().map(Arc::new));
        };
        let thread = thread::Builder::new()
            .name("sandbox".to_owned())
            .spawn(run)
            .action(ACTION)?;
        Ok(Self {
            running: Some((stop, thread)),
            failure,
        })
    }

    async fn failure(&self) -> Arc<Error> {
        let mut failure = self.failure.clone();
        let error = failure
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|error| error.clone());
        error.unwrap_or_else(|| Arc::new(Error::failed("run the sandbox", "its thread panicked")))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
