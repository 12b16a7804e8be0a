//! The Cluster controller: becomes the owner of the infrastructure and control plane objects, mirrors
//! their status, and deletes the cluster's objects in order.

mod kind;
mod status;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

use capz_runtime::{Error, Object, ReconcileContext, Reconciler};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(super) use self::kind::KIND;
use super::contract::{External, INITIALIZED, PROVISIONED, Reference};
use super::crd::Version;
use super::machine::summary::Summaries;
use super::objects::{has_node, is_control_plane};
use super::status::StatusUpdate;
use super::{Core, is_paused};

const FINALIZER: &str = "cluster.cluster.x-k8s.io";
const INFRASTRUCTURE_PROVISIONED: &str = "initialization.infrastructureProvisioned";
const CONTROL_PLANE_INITIALIZED: &str = "initialization.controlPlaneInitialized";

#[derive(Deserialize)]
struct Cluster {
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    infrastructure_ref: Option<Reference>,
    control_plane_ref: Option<Reference>,
    control_plane_endpoint: Endpoint,
    topology: Option<serde::de::IgnoredAny>,
    availability_gates: Vec<status::Gate>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Endpoint {
    host: String,
    port: u16,
}

impl Endpoint {
    fn is_complete(&self) -> bool {
        !self.host.is_empty() && self.port != 0
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
struct FailureDomain {
    name: String,
    control_plane: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
}

/// The objects that a Cluster references or that belong to it.
struct ClusterObjects<'a> {
    infrastructure: Option<External>,
    control_plane: Option<External>,
    deployments: Vec<Arc<Object>>,
    machines: Vec<Arc<Object>>,
    summaries: &'a Summaries,
}

pub(super) struct Clusters(pub(super) Arc<Core>);

impl Reconciler for Clusters {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        cluster: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let core = &*self.0;
        let mut cluster = cluster;
        if !cluster.is_deleting() {
            cluster = core.clusters.add_finalizer(&cluster, FINALIZER).await?;
        }
        let mut status = StatusUpdate::of(&cluster);
        let paused = is_paused(&cluster, &cluster);
        status.set_paused(paused);
        if paused {
            return status.write(&core.clusters, &cluster).await.map(drop);
        }

        let Cluster { spec } = cluster.parse()?;
        let find = async |reference: &Option<Reference>| match reference {
            Some(reference) => core.providers.find(pass, &cluster, reference).await,
            None => Ok(None),
        };
        let parts = ClusterObjects {
            infrastructure: find(&spec.infrastructure_ref).await?,
            control_plane: find(&spec.control_plane_ref).await?,
            deployments: pass.of_cluster(&core.deployments, cluster.namespace(), cluster.name()),
            machines: pass.of_cluster(&core.machines, cluster.namespace(), cluster.name()),
            summaries: &core.summaries,
        };
        // Set the owner on both objects even if one fails. The error is returned at the end, so that it
        // cannot block a deletion.
        let mut owners_set = Ok(());
        for part in parts.infrastructure.iter().chain(&parts.control_plane) {
            owners_set = owners_set.and(part.set_owner(&cluster, false, cluster.name()).await);
            status.copy_failure(part)?;
        }

        if let Some(endpoint) = observe(&spec, &parts, &mut status)? {
            let patch = json!({ "spec": { "controlPlaneEndpoint": endpoint } });
            // The write causes another pass, which reports on the new generation.
            return core.clusters.patch(&cluster, &patch).await.map(drop);
        }

        let mut waiting_for = None;
        if cluster.is_deleting() {
            waiting_for = delete_next(core, pass, &cluster, &parts).await?;
            if waiting_for.is_none() {
                core.remotes.disconnect(&cluster);
                return core.clusters.remove_finalizer(&cluster, FINALIZER).await;
            }
        }

        let remote = core.remotes.connect(pass, &cluster).await;
        status::update_status(&spec, &parts, &remote, waiting_for, &mut status);
        status.set("observedGeneration", cluster.generation());
        status.write(&core.clusters, &cluster).await?;
        owners_set.and(remote.map(drop))
    }
}

/// Records the initialization flags, which never go back to false, and the failure domains. Returns an
/// endpoint if one should be copied to the Cluster's spec.
fn observe(
    spec: &Spec,
    parts: &ClusterObjects,
    status: &mut StatusUpdate,
) -> Result<Option<Endpoint>, Error> {
    if spec.infrastructure_ref.is_none() && spec.topology.is_none() {
        status.set(INFRASTRUCTURE_PROVISIONED, true);
    }
    let is_control_plane_node =
        |machine: &Arc<Object>| is_control_plane(machine) && has_node(machine);
    if spec.control_plane_ref.is_none() && parts.machines.iter().any(is_control_plane_node) {
        status.set(CONTROL_PLANE_INITIALIZED, true);
    }
    let mut offered = Vec::new();
    for (part, initialization_flag, path) in [
        (
            &parts.infrastructure,
            &PROVISIONED,
            INFRASTRUCTURE_PROVISIONED,
        ),
        (
            &parts.control_plane,
            &INITIALIZED,
            CONTROL_PLANE_INITIALIZED,
        ),
    ] {
        if let Some(part) = part.as_ref().filter(|part| !part.is_deleting())
            && (part.is_set(initialization_flag)? || status.get(path) == true)
        {
            offered.extend(part.read::<Endpoint>("spec.controlPlaneEndpoint")?);
            status.set(path, true);
        }
    }
    if let Some(infrastructure) = &parts.infrastructure
        && status.get(INFRASTRUCTURE_PROVISIONED) == true
    {
        let domains = failure_domains(infrastructure)?;
        status.set("failureDomains", (!domains.is_empty()).then_some(domains));
    }
    let endpoint = offered.into_iter().find(Endpoint::is_complete);
    Ok(endpoint.filter(|_| !spec.control_plane_endpoint.is_complete()))
}

fn failure_domains(infrastructure: &External) -> Result<Vec<FailureDomain>, Error> {
    const PATH: &str = "status.failureDomains";
    let mut domains: Vec<FailureDomain> = match infrastructure.contract {
        Version::V1Beta1 => {
            let by_name: BTreeMap<_, _> = infrastructure.read(PATH)?.unwrap_or_default();
            let named = |(name, domain)| FailureDomain { name, ..domain };
            by_name.into_iter().map(named).collect()
        }
        Version::V1Beta2 => infrastructure.read(PATH)?.unwrap_or_default(),
    };
    domains.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(domains)
}

/// Deletes the next of workers, control plane and infrastructure, in that order. Returns the reason for
/// the `Deleting` condition, or `None` when all are gone.
async fn delete_next(
    core: &Core,
    pass: &ReconcileContext,
    cluster: &Object,
    parts: &ClusterObjects<'_>,
) -> Result<Option<&'static str>, Error> {
    let mut has_workers = false;
    for cache in [
        &core.machine_pools,
        &core.deployments,
        &core.sets,
        &core.machines,
    ] {
        for object in pass.of_cluster(cache, cluster.namespace(), cluster.name()) {
            if parts.control_plane.is_some() && is_control_plane(&object) {
                continue;
            }
            has_workers = true;
            // An object with a controller is deleted by that controller.
            if object.controller().is_none() {
                cache.delete(&object).await?;
            }
        }
    }
    if has_workers {
        return Ok(Some("WaitingForWorkersDeletion"));
    }
    for (part, reason) in [
        (&parts.control_plane, "WaitingForControlPlaneDeletion"),
        (&parts.infrastructure, "WaitingForInfrastructureDeletion"),
    ] {
        if let Some(part) = part {
            part.delete().await?;
            return Ok(Some(reason));
        }
    }
    Ok(None)
}
