//! The manager's pods, and its Lease.

use anyhow::{Context, ensure};
use capz_json::{list, text};
use jiff::{SignedDuration, Timestamp};

use super::management::{DEPLOYMENT, Management, POD, name_of, require};

pub(super) const NAMESPACE: &str = "capz-system";
const NAME: &str = "capz-controller-manager";
const LEASE: &str = "controller-leader-election-capz";
/// The label that clusterctl puts on everything it installs.
pub(super) const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";

/// The holder of the Lease.
pub(super) struct Leader {
    pub(super) pod: String,
    pub(super) acquired: Timestamp,
    pub(super) renewed: Timestamp,
    pub(super) duration: SignedDuration,
}

pub(super) async fn leader(management: &Management) -> anyhow::Result<Leader> {
    let kind = ("coordination.k8s.io/v1", "Lease");
    let lease = &management.get(kind, NAMESPACE, LEASE).await?["spec"];
    let holder = text(&lease["holderIdentity"]).split_once('_');
    let seconds = serde_json::from_value(lease["leaseDurationSeconds"].clone());
    Ok(Leader {
        pod: holder.context("nobody holds the Lease")?.0.to_owned(),
        acquired: text(&lease["acquireTime"]).parse()?,
        renewed: text(&lease["renewTime"]).parse()?,
        duration: SignedDuration::from_secs(seconds?),
    })
}

/// Waits for every replica of every provider, Cluster API's own included.
pub(super) async fn until_controllers_are_ready(management: &Management) -> anyhow::Result<()> {
    let ready = management.until(async || {
        for deployment in management.list(DEPLOYMENT, "", PROVIDER_LABEL).await? {
            let (name, wanted) = (name_of(&deployment), &deployment["spec"]["replicas"]);
            let ready = &deployment["status"]["readyReplicas"];
            ensure!(ready == wanted, "{name} does not have {wanted} ready pods");
        }
        Ok(())
    });
    ready.await
}

pub(super) async fn scale(management: &Management, replicas: usize) -> anyhow::Result<()> {
    management
        .scale(DEPLOYMENT, NAMESPACE, NAME, replicas)
        .await?;
    until_controllers_are_ready(management).await
}

/// Checks that the manager's pods are ready and never restarted, which would hide a crash or a failed
/// probe.
pub(super) async fn never_restarted(management: &Management) -> anyhow::Result<()> {
    for pod in management.list(POD, NAMESPACE, "").await? {
        require(&pod, "Ready")?;
        for container in list(&pod["status"]["containerStatuses"]) {
            let (name, last) = (name_of(&pod), &container["lastState"]);
            let count = container["restartCount"].as_u64().unwrap_or_default();
            ensure!(count == 0, "{name} has restarted: {last}");
        }
    }
    Ok(())
}
