//! What the management cluster must serve before a replica reports that it is ready.

use std::time::Duration;

use capz_api::cluster_api::{Cluster, GROUP, Machine, MachinePool, VERSION};
use capz_provider::{Controllers, Settings};
use capz_runtime::serve::Readiness;
use capz_runtime::{Backoff, Error, chain};
use tokio::sync::watch;

/// Returns once Cluster API's core serves what the controllers read. Until then, the log and
/// `/readyz` say why not. Discovery needs no webhook, so a pod that is not ready can ask it.
pub(super) async fn wait(
    client: &kube::Client,
    settings: &Settings,
    readiness: &watch::Sender<Readiness>,
) {
    if (settings.controllers.iter()).all(|group| *group == Controllers::ServiceOperator) {
        return;
    }
    let mut backoff = Backoff::default();
    while let Err(reason) = check_core(client).await {
        tracing::warn!("not ready: {reason}");
        readiness.send_modify(|readiness| *readiness = Err(reason));
        tokio::time::sleep(backoff.next(Duration::from_millis(250), Duration::from_secs(10))).await;
    }
    readiness.send_modify(|readiness| *readiness = Err("starting".to_owned()));
}

async fn check_core(client: &kube::Client) -> Readiness {
    let api_version = format!("{GROUP}/{VERSION}");
    let served = match client.list_api_group_resources(&api_version).await {
        Ok(list) => list.resources,
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return Err(chain(&Error::kube("look for Cluster API", error))),
    };
    let mut needed = [Cluster::KIND, Machine::KIND, MachinePool::KIND].into_iter();
    match needed.find(|kind| served.iter().all(|resource| resource.kind != *kind)) {
        None => Ok(()),
        Some(kind) => Err(format!(
            "the management cluster does not serve {kind} in {api_version}; install Cluster API 1.11 or later, or upgrade to it"
        )),
    }
}
