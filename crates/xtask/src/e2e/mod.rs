//! The end-to-end test: the manager's image, in pods of a real cluster. See `docs/e2e.md`.

mod azure;
mod clusterctl;
mod clusters;
mod confinement;
mod diagnosis;
mod failover;
mod images;
mod login;
mod management;
mod manager;
mod program;
mod simulator;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;

use self::azure::Azure;
use self::clusterctl::Clusterctl;
use self::confinement::Confinement;
use self::images::Loader;
use self::management::Management;
use crate::build;

#[derive(clap::Args)]
pub(crate) struct E2e {
    /// A disposable cluster, without Cluster API installed
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,

    /// A folder with clusterctl, metadata.yaml and the three components files of a Cluster API release
    #[arg(long, value_name = "DIR")]
    cluster_api: PathBuf,

    /// The manager's image, as `cargo xtask image` writes it [default: write it now]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,

    /// A statically linked capz with the sandbox, to run the simulator [default: a debug build]
    #[arg(long, value_name = "FILE")]
    capz: Option<PathBuf>,

    /// A shell command that loads the OCI archive $ARCHIVE into the cluster, under the name $IMAGE
    /// [default for a kind cluster: kind load image-archive]
    #[arg(long, value_name = "COMMAND")]
    load: Option<String>,

    /// What the names of the images start with
    #[arg(long, value_name = "HOST[/PATH]", default_value = "localhost")]
    registry: String,

    /// How long each wait may take
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    patience: u32,
}

impl E2e {
    #[tokio::main]
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let dir = tempfile::tempdir()?;
        let clusterctl = Clusterctl::new(&self, dir.path()).await?;
        let patience = Duration::from_secs(self.patience.into());
        let management = Management::connect(&self.kubeconfig, patience).await?;
        let loader = Loader::new(&self, &management.context, dir.path())?;
        management.refuse_if_in_use().await?;

        let manager_image = images::manager(self.image.as_deref())?;
        let capz = match &self.capz {
            Some(capz) => std::path::absolute(capz)?,
            None => build::debug()?,
        };
        let simulator_image = images::simulator(&capz).await?;
        let manager_image = loader.load("capz-rs", manager_image).await?;
        let simulator_image = loader.load("capz-simulator", simulator_image).await?;

        let steps = async {
            let starting = simulator::start(&management, &simulator_image);
            let proxy = step("the simulator runs in a pod", starting).await?;
            tokio::select! {
                ended = simulator::ended(&management) => Err(ended),
                outcome = test(&management, &clusterctl, &capz, &manager_image, proxy) => outcome,
            }
        };
        let outcome = steps.await;
        if outcome.is_err() {
            diagnosis::print(&management, &capz, &self.kubeconfig).await;
        }
        outcome
    }
}

/// The steps that need the simulator, whose proxy is at `proxy`.
async fn test(
    management: &Management,
    clusterctl: &Clusterctl,
    capz: &Path,
    image: &str,
    proxy: SocketAddr,
) -> anyhow::Result<()> {
    let azure = &Azure(management.client.clone());
    let installing = async {
        let (proxy, authority) = (format!("http://{proxy}"), azure.authority().await?);
        let confinement = Confinement { proxy, authority };
        clusterctl.init(capz, image, &confinement).await?;
        manager::until_controllers_are_ready(management).await
    };
    step("clusterctl installs the provider", installing).await?;
    let creating = clusters::create(management, clusterctl);
    let objects = step("both clusters are Available with their Nodes", creating).await?;
    let delivering = clusters::until_cloud_provider_is_delivered(management);
    step("the self-managed one has its cloud provider", delivering).await?;
    let signing_in = login::check(management, azure);
    step("the manager signed in with its pod's token", signing_in).await?;
    let failover = failover::check(management, azure);
    step("a second replica finishes a dead leader's work", failover).await?;
    let deleting = async {
        clusters::delete(management, azure, &objects).await?;
        manager::never_restarted(management).await
    };
    step("deletion leaves nothing behind", deleting).await
}

/// Runs and times one step of the test. `claim` says what its success shows.
async fn step<T>(claim: &str, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let started = Instant::now();
    let value = work.await.with_context(|| format!("failed: {claim}"))?;
    println!("ok {:>4} s  {claim}", started.elapsed().as_secs());
    Ok(value)
}
