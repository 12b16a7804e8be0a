//! The simulator and its clusters' API servers, in a pod of a real management cluster.
//!
//! All of them listen on the pod's loopback, as in any sandbox. Other pods connect through the gateway.

mod gateway;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::runtime::wait::{Condition, conditions::is_crd_established};
use kube::{Api, Client, Config};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::azure::SimulatorHandle;
use crate::binaries::Binaries;
use crate::error::{Action, Result};
use crate::etcd::Etcd;
use crate::folder::Folder;
use crate::options::{Azure, Reporter, WorkloadApi};
use crate::process::Launcher;
use crate::workload::self_managed::{self, HostingSettings};
use crate::workload::{Host, Workloads};

/// Where the gateway listens, on the pod's address.
pub const POD_PORT: u16 = 8080;

/// The CRDs that must be established before self-managed clusters can be hosted.
const KINDS: [&str; 5] = [
    "clusters.cluster.x-k8s.io",
    "machines.cluster.x-k8s.io",
    "machinesets.cluster.x-k8s.io",
    "machinepools.cluster.x-k8s.io",
    "kubeadmconfigs.bootstrap.cluster.x-k8s.io",
];

/// Serves the pod at `address` until a part fails. Outside a pod it refuses to start.
pub async fn serve_in_pod(options: capz_simulator::Options, address: IpAddr) -> Result<()> {
    const CONNECT: &str = "find the pod's ServiceAccount; outside a pod, leave out --pod-ip";
    crate::install_tls_provider();
    let management = Client::try_from(Config::incluster().action(CONNECT)?).action(CONNECT)?;
    let address = SocketAddr::new(address, POD_PORT);

    let folder = Folder::claim(&options.dir)?;
    let azure = SimulatorHandle::start(Azure::Own(options), &folder).await?;
    let (failures, mut failed) = mpsc::unbounded_channel();
    let launcher = Launcher {
        logs: folder.logs(),
        env: azure.child_environment(&folder)?,
        failures,
    };
    let binaries = Binaries::locate(&(Arc::new(|_| {}) as Reporter)).await?;
    let etcd = Etcd::start(&launcher, &binaries.etcd, &folder.private("etcd")).await?;
    let host = Host {
        launcher,
        etcd: Arc::new(etcd),
        api_server: binaries.api_server,
        dir: folder.private("workloads"),
        azure: azure.control.clone(),
        workload_api: WorkloadApi::Real,
        gateway: Some(address),
    };
    let workloads = Workloads::resume(host.clone()).await?;
    let listener = TcpListener::bind(address).await;
    let listener = listener.action(format_args!("listen on {address}; check --pod-ip"))?;

    let self_managed = async {
        until_cluster_api_is_installed(&management).await?;
        let host = Host {
            dir: folder.private("self-managed"),
            ..host
        };
        let settings = HostingSettings {
            has_strict_nodes: false,
            simulates_control_plane: true,
        };
        self_managed::follow(host, &management, settings).await
    };
    tokio::select! {
        Some(error) = failed.recv() => Err(error),
        never = gateway::serve(listener, azure.control.port()) => match never {},
        outcome = workloads.follow() => outcome,
        outcome = self_managed => outcome,
    }
}

/// Waits for Cluster API's CRDs. The simulator is deployed before the controllers, because they need
/// its address at startup.
async fn until_cluster_api_is_installed(management: &Client) -> Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(management.clone());
    for name in KINDS {
        let read = async || {
            let crd = crds.get_opt(name).await;
            crd.action(format_args!("read the CRD {name}"))
        };
        while !is_crd_established().matches_object(read().await?.as_ref()) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(())
}
