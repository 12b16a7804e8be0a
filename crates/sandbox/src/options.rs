//! The options for starting a sandbox, and the progress events that it reports.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::release::{ClusterApi, ReleasedController};

/// How to start a sandbox. Begin with [`Options::new`].
pub struct Options {
    /// The folder for all of its state. If the folder holds an earlier sandbox, that one is resumed.
    pub dir: PathBuf,
    /// The provider's components: its Namespace, ServiceAccount, RBAC, CRDs and webhook
    /// configurations. They are installed only if there is a `manager`.
    pub install: Vec<Value>,
    /// The provider's manager. It is given the flags for its kubeconfig and its ports.
    pub manager: Option<Program>,
    /// Cluster API's own controllers, to run in place of the stand-in.
    pub cluster_api: Option<ClusterApi>,
    /// Another provider, such as OpenShift's, to run in place of `manager`.
    pub other_provider: Option<ReleasedController>,
    pub workload_api: WorkloadApi,
    /// Whether a Node with an external cloud provider stays uninitialised until a DaemonSet of
    /// cloud-node-manager would run on it. [`STRICT_NODES`](crate::STRICT_NODES) asks for the same
    /// for one Cluster.
    pub strict_nodes: bool,
    /// Whether to add OpenShift's namespaces, and a stand-in for its Machine API.
    pub openshift: bool,
    /// Whether to log the requests that ServiceAccounts make of the management cluster.
    pub audit: bool,
    pub azure: Azure,
    pub report: Reporter,
}

impl Options {
    /// A sandbox with the stand-in, real workload API servers, its own simulator and no provider.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        Self {
            azure: Azure::Own(capz_simulator::Options::new(&dir)),
            dir,
            install: Vec::new(),
            manager: None,
            openshift: false,
            audit: false,
            cluster_api: None,
            other_provider: None,
            workload_api: WorkloadApi::Real,
            strict_nodes: false,
            report: Arc::new(|_| {}),
        }
    }
}

/// Which simulated clusters get a real API server.
#[derive(Clone)]
pub enum WorkloadApi {
    Real,
    None,
    /// Like `None`, but every AKS cluster's kubeconfig points at one shared server, which has no Nodes.
    Shared,
    /// The clusters whose ARM ID passes this test. A self-managed cluster uses the ID of its first VM.
    Where(Arc<dyn Fn(&str) -> bool + Send + Sync>),
}

/// The simulator that stands in for Azure.
#[derive(Clone)]
pub enum Azure {
    /// A simulator that starts and stops with the sandbox. It always uses the sandbox's folder.
    Own(capz_simulator::Options),
    /// The simulator that is already running in this folder.
    Shared(PathBuf),
}

/// A callback for progress events. It may be called from any thread.
pub type Reporter = Arc<dyn Fn(Event) + Send + Sync>;

/// A progress event to show to the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Sent before the first byte of a package and after each chunk.
    Downloading {
        package: &'static str,
        received: u64,
        total: u64,
    },
    /// A package has been verified and unpacked.
    Downloaded { package: &'static str },
    /// A part of the sandbox is about to start.
    Starting { part: &'static str },
    /// The manager was terminated from outside, and has been restarted.
    ManagerRestarted { signal: Option<i32>, pid: u32 },
}

/// A program to run. It inherits nothing of this process's environment.
#[derive(Clone)]
pub struct Program {
    pub(crate) path: PathBuf,
    pub(crate) args: Vec<OsString>,
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) working_dir: Option<PathBuf>,
}

impl Program {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            args: Vec::new(),
            env: Vec::new(),
            working_dir: None,
        }
    }

    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds `name=value` to the arguments.
    #[must_use]
    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut flag = OsString::from(format!("{name}="));
        flag.push(value);
        self.args([flag])
    }

    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub(crate) fn in_dir(mut self, dir: &Path) -> Self {
        self.working_dir = Some(dir.to_owned());
        self
    }
}
