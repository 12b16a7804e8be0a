//! What the pools of both AKS APIs report to Cluster API: their nodes, and their count.

use std::time::Duration;

use capz_api::cluster_api::MachinePool;
use capz_api::conditions::Reason;
use capz_arm_types::ArmId;
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::follow_replicas;
use crate::conditions::NotReady;
use crate::graph::{Plan, Stop};
use crate::ownership::object::AsoObject;

/// How long an edit of an autoscaled pool's replicas is kept before it is reverted. A commit that turns
/// autoscaling off sets the replicas too, and its objects are applied one by one.
const EDIT_GRACE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum PoolAction {
    /// Sign in with the control plane's identity.
    SignIn,
    /// Make these the pool's embedded ASO objects.
    Embed(Vec<Value>),
    /// Find the provider IDs of the pool's nodes.
    ListNodes(PoolNodes),
    /// Apply `patch`, if any, to the MachinePool, which then matches Azure's `count`.
    SyncReplicas {
        patch: Option<Value>,
        count: Option<u64>,
    },
    /// Start the timer for an edit of the MachinePool's replicas, unless it runs already.
    TimeReplicasEdit,
}

/// The results of earlier [`PoolAction`]s.
#[derive(Debug, Default)]
pub struct PoolProgress {
    pub is_signed_in: bool,
    pub provider_ids: Option<Result<Vec<String>, NotReady>>,
    /// The count that the MachinePool last matched. `edit_age` is how long it has had a different one.
    pub agreed_count: Option<u64>,
    pub edit_age: Duration,
}

/// Where the nodes of an agent pool are, and how many there should be.
#[derive(Debug, Hash)]
pub struct PoolNodes {
    pub pool: ArmId,
    pub node_group: String,
    count: Option<usize>,
    /// Deallocated instances stay in the scale set, and are not counted.
    keeps_deallocated: bool,
    /// These change whenever nodes may have been replaced.
    versions: [Value; 3],
    /// The condition's message while nodes are missing.
    waiting: String,
}

impl PoolNodes {
    fn of(pool: &Value, managed_cluster: &Value) -> Result<Self, NotReady> {
        let name = AsoObject(pool).kind_and_name();
        let waiting = format!("{name}: waiting for its nodes to appear");
        let node_group = managed_cluster["nodeResourceGroup"].as_str();
        let Some((id, node_group)) = AsoObject(pool).id().zip(node_group) else {
            return Err(NotReady::info(Reason::WaitingForNodes, waiting));
        };
        let status = &pool["status"];
        Ok(Self {
            pool: id,
            node_group: node_group.to_owned(),
            count: status["count"].as_u64().and_then(|it| it.try_into().ok()),
            keeps_deallocated: status["scaleDownMode"] == "Deallocate",
            versions: [
                &status["nodeImageVersion"],
                &status["currentOrchestratorVersion"],
                &status["conditions"][0]["lastTransitionTime"],
            ]
            .map(Value::clone),
            waiting,
        })
    }

    /// Whether a search has found as many nodes as AKS reports.
    pub fn are_all_among(&self, ids: Option<&Vec<String>>) -> bool {
        ids.is_some_and(|ids| {
            self.count.is_none_or(|count| {
                ids.len() == count || self.keeps_deallocated && ids.len() > count
            })
        })
    }

    /// Returns `ids` if they can be trusted, since Cluster API deletes the Node of an ID that leaves
    /// the list. A search that found nothing of the pool is trusted only if AKS reports no nodes.
    pub fn accept(&self, found_any: bool, ids: Vec<String>) -> Option<Vec<String>> {
        (found_any || self.count == Some(0)).then_some(ids)
    }

    pub fn waiting(&self) -> NotReady {
        NotReady::info(Reason::WaitingForNodes, &self.waiting)
    }
}

/// The condition of an object that can do nothing until its control plane is initialized.
pub(crate) fn waiting_for_control_plane(name: &str) -> NotReady {
    let message = format!("waiting for the control plane {name} to be initialized");
    NotReady::info(Reason::WaitingForControlPlane, message)
}

/// A pool whose ASO object is ready.
pub(crate) struct ReadyPool<'a> {
    /// The agent pool's ASO object as planned. `object` is the one that exists.
    pub(crate) wanted: &'a Value,
    pub(crate) object: &'a Value,
    /// The status of the ManagedCluster.
    pub(crate) managed_cluster: &'a Value,
    pub(crate) machine_pool: Option<&'a MachinePool>,
}

impl ReadyPool<'_> {
    /// Publishes the provider IDs, and the count if an autoscaler controls it. Returns `status.replicas`.
    pub(crate) fn publish<S>(
        &self,
        progress: &PoolProgress,
        plan: &mut Plan<S, PoolAction>,
    ) -> Result<Option<i32>, Stop> {
        let nodes = PoolNodes::of(self.object, self.managed_cluster)?;
        let list_nodes = || PoolAction::ListNodes(nodes);
        let ids = plan.require(progress.provider_ids.clone(), list_nodes)??;
        if let Some(machine_pool) = self.machine_pool {
            let status = &self.object["status"];
            let patch = follow_replicas(self.wanted, machine_pool, status);
            let count = status["count"].as_u64();
            let only_replicas = matches!(&patch, Some(patch) if patch.get("metadata").is_none());
            let is_users_edit = only_replicas && count == progress.agreed_count;
            let grace = EDIT_GRACE.checked_sub(progress.edit_age);
            plan.requeue_after = grace.filter(|_| is_users_edit);
            plan.actions.push(match plan.requeue_after {
                Some(_) => PoolAction::TimeReplicasEdit,
                None => PoolAction::SyncReplicas { patch, count },
            });
        }
        plan.patch_spec(json!({"providerIDList": null_if_empty(&ids)}));
        Ok(ids.len().try_into().ok())
    }
}
