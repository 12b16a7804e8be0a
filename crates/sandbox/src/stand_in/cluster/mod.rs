//! The Cluster: it owns its infrastructure and control plane, mirrors them, and deletes in order.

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
use super::report::Report;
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

/// What a Cluster's references lead to.
struct Parts<'a> {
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
        let mut report = Report::of(&cluster);
        let paused = is_paused(&cluster, &cluster);
        report.set_paused(paused);
        if paused {
            return report.write(&core.clusters, &cluster).await.map(drop);
        }

        let Cluster { spec } = cluster.parse()?;
        let find = async |reference: &Option<Reference>| match reference {
            Some(reference) => core.providers.find(pass, &cluster, reference).await,
            None => Ok(None),
        };
        let parts = Parts {
            infrastructure: find(&spec.infrastructure_ref).await?,
            control_plane: find(&spec.control_plane_ref).await?,
            deployments: pass.of_cluster(&core.deployments, cluster.namespace(), cluster.name()),
            machines: pass.of_cluster(&core.machines, cluster.namespace(), cluster.name()),
            summaries: &core.summaries,
        };
        // Neither waits for the other, and a refusal to take one must not hold up a deletion.
        let mut claimed = Ok(());
        for part in parts.infrastructure.iter().chain(&parts.control_plane) {
            claimed = claimed.and(part.claim(&cluster, false, cluster.name()).await);
            report.copy_failure(part)?;
        }

        if let Some(endpoint) = observe(&spec, &parts, &mut report)? {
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
        status::describe(&spec, &parts, &remote, waiting_for, &mut report);
        report.set("observedGeneration", cluster.generation());
        report.write(&core.clusters, &cluster).await?;
        claimed.and(remote.map(drop))
    }
}

/// Notes the milestones, which never revert. Returns an endpoint if the Cluster should take one.
fn observe(spec: &Spec, parts: &Parts, report: &mut Report) -> Result<Option<Endpoint>, Error> {
    if spec.infrastructure_ref.is_none() && spec.topology.is_none() {
        report.set(INFRASTRUCTURE_PROVISIONED, true);
    }
    let has_come_up = |machine: &Arc<Object>| is_control_plane(machine) && has_node(machine);
    if spec.control_plane_ref.is_none() && parts.machines.iter().any(has_come_up) {
        report.set(CONTROL_PLANE_INITIALIZED, true);
    }
    let mut offered = Vec::new();
    for (part, milestone, path) in [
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
            && (part.has_reached(milestone)? || report.get(path) == true)
        {
            offered.extend(part.read::<Endpoint>("spec.controlPlaneEndpoint")?);
            report.set(path, true);
        }
    }
    if let Some(infrastructure) = &parts.infrastructure
        && report.get(INFRASTRUCTURE_PROVISIONED) == true
    {
        let domains = failure_domains(infrastructure)?;
        report.set("failureDomains", (!domains.is_empty()).then_some(domains));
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

/// Deletes the outermost layer that is left, and gives the reason to wait. `None`: all are gone.
async fn delete_next(
    core: &Core,
    pass: &ReconcileContext,
    cluster: &Object,
    parts: &Parts<'_>,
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
            // The others go with what controls them.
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
