//! Local management and workload clusters, and a stand-in for Cluster API.
//!
//! A [`Sandbox`] runs real etcd, kube-apiserver and kube-controller-manager, the Azure simulator,
//! and a provider's manager. It knows nothing of that provider beyond the objects that install it.
//!
//! [`serve_in_pod`] runs only the simulator and its clusters, for a management cluster that is real.
//!
//! Invariants:
//! - Child processes inherit no environment. The one they get points only at loopback and the simulator.
//! - No child outlives this process, however it ends (on Linux; elsewhere, unless it is killed).
//! - There is no graceful shutdown: every component is killed, and every start is a crash recovery.
//! - If a child exits, the sandbox stops. Only a manager that was killed from outside is restarted.

mod api_server;
mod apply;
mod azure;
mod binaries;
mod boot;
mod error;
mod etcd;
mod files;
mod folder;
mod install;
mod kubeconfig;
mod machine_api;
mod manager;
mod options;
mod pki;
mod pod;
mod ports;
mod process;
mod release;
mod sandbox;
mod stand_in;
mod workload;

pub use binaries::Binaries;
pub use error::{Error, Refusal, Result};
pub use machine_api::openshift_subscription;
pub use manager::Manager;
pub use options::{Azure, Event, Options, Program, Reporter, WorkloadApi};
pub use pod::{POD_PORT, serve_in_pod};
pub use process::Process;
pub use release::{ClusterApi, ReleasedController};
pub use sandbox::Sandbox;
pub use workload::self_managed::STRICT_NODES;

fn install_tls_provider() {
    // Fails only when a provider is already installed.
    let _ = capz_runtime::serve::crypto().install_default();
}

/// Whether a health endpoint answers with a success status.
async fn is_healthy(http: &reqwest::Client, url: &str) -> bool {
    let response = http.get(url).send().await;
    response.is_ok_and(|response| response.status().is_success())
}
