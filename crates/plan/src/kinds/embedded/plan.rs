//! The planners of the three AzureASOManaged kinds.

use std::time::Duration;

use capz_api::cluster_api::Cluster;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{
    AsoClusterStatus, AsoControlPlaneStatus, AsoMachinePoolStatus, AzureAsoManagedCluster,
    AzureAsoManagedControlPlane, ResourceStatus,
};
use serde_json::{Value, json};

use super::{AGENT_POOL, KubeconfigSource, MANAGED_CLUSTER, Pool, endpoint, find};
use crate::children::FirstPools;
use crate::conditions::Readiness;
use crate::graph::{ChildObject, Plan, Stop};
use crate::kinds::aks::nodes::{PoolAction, PoolProgress, ReadyPool, waiting_for_control_plane};
use crate::kinds::aks::plan::{report_version, wait_for_system_pool, waiting_for_endpoint};

/// The result of embedding an owner's ASO objects.
#[derive(Clone, Debug)]
pub struct Embedded {
    /// Each object, including those that have left the spec and are being deleted.
    pub statuses: Vec<ResourceStatus>,
    pub readiness: Readiness,
}

#[derive(Debug)]
pub enum Action {
    /// Make these the owner's ASO objects.
    Embed(Vec<Value>),
    /// Write the kubeconfig that Cluster API uses.
    PublishKubeconfig(KubeconfigSource),
}

pub struct ClusterInput<'a> {
    pub cluster: &'a AzureAsoManagedCluster,
    pub control_plane: &'a AzureAsoManagedControlPlane,
    pub embedded: Option<&'a Embedded>,
}

/// The only action of its plan is the list of objects to embed.
pub fn cluster(input: &ClusterInput) -> Plan<AsoClusterStatus, Vec<Value>> {
    Plan::build(input.cluster.status.clone(), |plan| {
        let embedded = plan.require(input.embedded, || input.cluster.spec.resources.clone())?;
        plan.status.resources.clone_from(&embedded.statuses);
        embedded.readiness.clone()?;
        let endpoint = &input.control_plane.status.control_plane_endpoint;
        if !endpoint.is_set() {
            return Err(waiting_for_control_plane(input.control_plane.name()).into());
        }
        plan.patch_spec(json!({"controlPlaneEndpoint": endpoint}));
        Ok(())
    })
}

pub struct ControlPlaneInput<'a> {
    pub cluster: &'a Cluster,
    pub control_plane: &'a AzureAsoManagedControlPlane,
    /// `None` also if the object is another control plane's, or its resource another cluster's.
    pub managed_cluster: Option<&'a ChildObject<'a>>,
    /// The Cluster's pools. They are read only while [`FirstPools::Planned`] applies.
    pub pools: &'a [Pool<'a>],
    /// The time since the control plane object was created.
    pub age: Duration,
    pub embedded: Option<&'a Embedded>,
    /// The result of [`Action::PublishKubeconfig`].
    pub kubeconfig: Option<&'a Readiness>,
}

type ControlPlanePlan = Plan<AsoControlPlaneStatus, Action>;

pub fn control_plane(input: &ControlPlaneInput) -> ControlPlanePlan {
    Plan::build(input.control_plane.status.clone(), |plan| {
        let status = &mut plan.status;
        status.external_managed_control_plane = Some(true);
        let (version, versions) = (&mut status.version, &mut status.versions);
        report_version(input.managed_cluster, version, versions);
        // A cluster that runs must stay reachable, whatever else is stuck.
        Stop::first_of([embed(input, plan), publish_access(input, plan)])
    })
}

fn embed(input: &ControlPlaneInput, plan: &mut ControlPlanePlan) -> Result<(), Stop> {
    if let Some(embedded) = input.embedded {
        plan.status.resources.clone_from(&embedded.statuses);
        return Ok(embedded.readiness.clone()?);
    }
    let (control_plane, managed_cluster) = (input.control_plane, input.managed_cluster);
    let existing = managed_cluster.map(|it| it.value);
    let first_pools = FirstPools::of(existing, control_plane.status.initialized);
    let pools = (first_pools == FirstPools::Planned).then_some(input.pools);
    let observed = ChildObject::status_of(managed_cluster);
    let objects = super::control_plane(input.cluster, control_plane, observed, pools);
    let mut objects = objects.map_err(|why| wait_for_system_pool(why, input.age, plan))?;
    if let Some(object) = objects.iter_mut().find(|it| it["kind"] == MANAGED_CLUSTER) {
        first_pools.restore(object);
    }
    plan.actions.push(Action::Embed(objects));
    Err(Stop::Pending)
}

fn publish_access(input: &ControlPlaneInput, plan: &mut ControlPlanePlan) -> Result<(), Stop> {
    let object = input.managed_cluster.ok_or_else(waiting_for_endpoint)?;
    let observed = &object.value["status"];
    let source = KubeconfigSource::of(object.value, observed).ok_or_else(waiting_for_endpoint)?;
    let endpoint = endpoint(observed).ok_or_else(waiting_for_endpoint)?;
    let publish = || Action::PublishKubeconfig(source);
    plan.require(input.kubeconfig.cloned(), publish)??;
    plan.status.control_plane_endpoint = endpoint;
    Ok(())
}

pub struct PoolInput<'a> {
    pub control_plane: &'a AzureAsoManagedControlPlane,
    pub pool: &'a Pool<'a>,
    /// The ManagedCluster object, and the pool's own ManagedClustersAgentPool.
    pub managed_cluster: Option<&'a Value>,
    pub agent_pool: Option<&'a Value>,
    pub embedded: Option<&'a Embedded>,
    pub progress: &'a PoolProgress,
}

pub fn machine_pool(input: &PoolInput) -> Plan<AsoMachinePoolStatus, PoolAction> {
    let (control_plane, pool, agent_pool) = (input.control_plane, input.pool, input.agent_pool);
    Plan::build(pool.infrastructure.status.clone(), |plan| {
        let observed = agent_pool.map_or(&Value::Null, |it| &it["status"]);
        let objects = super::machine_pool(control_plane, pool, observed)?;
        // The objects do not wait for the cluster, which may need one of them, such as a subnet.
        let embedded = plan.require(input.embedded, || PoolAction::Embed(objects.clone()))?;
        plan.status.resources.clone_from(&embedded.statuses);
        let waiting = || waiting_for_control_plane(control_plane.name());
        if let Err(why) = embedded.readiness.clone() {
            let is_early =
                why.reason == Reason::WaitingForOwner && !control_plane.status.initialized;
            return Err(if is_early { waiting() } else { why }.into());
        }
        let ready = ReadyPool {
            wanted: find(&objects, AGENT_POOL).ok_or_else(waiting)?,
            object: agent_pool.ok_or_else(waiting)?,
            managed_cluster: &input.managed_cluster.ok_or_else(waiting)?["status"],
            machine_pool: pool.machine_pool,
        };
        plan.status.replicas = ready.publish(input.progress, plan)?;
        Ok(())
    })
}
