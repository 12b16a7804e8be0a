//! The flags of `capz sandbox`.

use std::path::PathBuf;
use std::time::Duration;

use crate::commands::duration;

use capz_api::features::Gates;
use capz_simulator::Latency;

use crate::manifests;

/// Run Cluster API, this provider and a simulated Azure on this machine
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Start a sandbox, apply manifests (by default an AKS example), and run until interrupted
    Up(Up),
}

#[derive(clap::Args)]
pub(super) struct Up {
    #[command(flatten)]
    pub(super) manifests: manifests::Args,

    /// Apply nothing, not even the example
    #[arg(long, conflicts_with = "files")]
    pub(super) empty: bool,

    /// Keep the sandbox here, and resume the one that is here [default: a temporary folder]
    #[arg(long)]
    pub(super) dir: Option<PathBuf>,

    /// Exit as soon as everything is ready
    #[arg(long)]
    pub(super) once: bool,

    /// How long --once waits after applying, before it fails
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration, requires = "once")]
    pub(super) timeout: Duration,

    /// How long each Azure operation takes: a duration, or "recorded" for as long as in Azure
    #[arg(long, value_name = "DURATION|recorded", default_value = "0")]
    pub(super) latency: Latency,

    /// Enforce Azure's published request limits
    #[arg(long)]
    pub(super) throttling: bool,

    /// Share the simulator that is running in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["latency", "throttling"])]
    pub(super) simulator: Option<PathBuf>,

    /// Do not follow and show the objects, which loads the API server heavily in a large fleet
    #[arg(long, conflicts_with = "once")]
    pub(super) no_progress: bool,

    /// Log each request that a ServiceAccount makes of the management cluster
    #[arg(long)]
    pub(super) audit: bool,

    /// Whether each simulated cluster gets an API server with Nodes
    #[arg(long, value_enum, default_value = "real")]
    pub(super) workload_api: WorkloadApi,

    /// Leave Nodes with an external cloud provider uninitialised until cloud-node-manager is installed
    #[arg(long)]
    pub(super) strict_nodes: bool,

    /// Install and run nothing of this provider, so that you can run another
    #[arg(long)]
    pub(super) no_manager: bool,

    /// Run this capz program as the manager, such as a build without the sandbox [default: this one]
    #[arg(long, value_name = "FILE", conflicts_with = "no_manager", value_parser = program)]
    pub(super) manager: Option<PathBuf>,

    /// Run Cluster API's real core: a folder with its "manager" and "core-components.yaml", and perhaps its kubeadm providers
    #[arg(long, value_name = "DIR")]
    pub(super) cluster_api: Option<PathBuf>,

    /// Add OpenShift's namespaces and a stand-in for its Machine API; the example is then OpenShift's
    #[arg(long)]
    pub(super) openshift: bool,

    /// The manager's feature gates [default: all that only admit more input]
    #[arg(long, value_name = "NAME=BOOL,...", conflicts_with = "no_manager")]
    feature_gates: Option<Gates>,

    /// Further flags for the manager
    #[arg(
        last = true,
        value_name = "MANAGER_FLAGS",
        conflicts_with = "no_manager"
    )]
    pub(super) manager_flags: Vec<String>,
}

impl Up {
    pub(super) fn gates(&self) -> Gates {
        self.feature_gates.clone().unwrap_or_else(Gates::permissive)
    }
}

fn program(text: &str) -> Result<PathBuf, String> {
    let path = std::path::absolute(text).ok().filter(|path| path.is_file());
    path.ok_or_else(|| "there is no such file; give the path of a capz program".to_owned())
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum WorkloadApi {
    Real,
    None,
    /// One API server without Nodes for all AKS clusters
    Shared,
}
