//! Who decides a pool's node count.

use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::Kind;
use capz_api::names::annotation::REPLICAS_MANAGED_BY;
use serde_json::{Value, json};

/// Upstream's value of the annotation `replicas-managed-by` for an autoscaled AzureManagedMachinePool.
const MANAGED_MARK: &str = "true";
/// The same for an AzureASOManagedMachinePool.
pub(crate) const EMBEDDED_MARK: &str = "aks";

/// Whoever decides how many nodes a pool has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scaler {
    /// The MachinePool's `spec.replicas`.
    Replicas,
    /// The autoscaler of AKS.
    Aks,
    /// Something that the MachinePool's annotation names, and that scales the pool in Azure.
    Outside,
}

impl Scaler {
    /// Decides by `pool`, the desired ManagedClustersAgentPool, and not by Azure's answer. Otherwise
    /// the replicas set in the edit that turns autoscaling off would be overwritten.
    pub(crate) fn of(pool: &Value, machine_pool: &MachinePool) -> Self {
        match machine_pool.replicas_managed_by() {
            _ if pool["spec"]["enableAutoScaling"] == true => Self::Aks,
            Some(manager) if manager != our_managed_by_value(machine_pool) => Self::Outside,
            _ => Self::Replicas,
        }
    }

    /// The count to request. A pool with an autoscaler gets one only at creation, since any later count
    /// could be stale by the time it is sent.
    pub(crate) fn count(pool: &Value, machine_pool: &MachinePool, observed: &Value) -> Option<i64> {
        let replicas = machine_pool.replicas();
        let bound = |key: &str| pool["spec"][key].as_i64();
        match Self::of(pool, machine_pool) {
            Self::Replicas => Some(replicas),
            _ if observed["count"].is_number() => None,
            Self::Outside => Some(replicas),
            Self::Aks => {
                let raised = replicas.max(bound("minCount").unwrap_or(0));
                Some(raised.min(bound("maxCount").unwrap_or(raised)))
            }
        }
    }
}

fn our_managed_by_value(machine_pool: &MachinePool) -> &'static str {
    let kind = Kind::named(&machine_pool.infrastructure_ref().kind);
    if kind.is_some_and(|kind| kind.embeds_resources()) {
        EMBEDDED_MARK
    } else {
        MANAGED_MARK
    }
}

/// The merge patch, if one is needed, that makes a MachinePool show who scales its pool and to what.
/// `pool` is the desired ManagedClustersAgentPool, and `observed` its status.
pub fn follow_replicas(
    pool: &Value,
    machine_pool: &MachinePool,
    observed: &Value,
) -> Option<Value> {
    let scaler = Scaler::of(pool, machine_pool);
    let mut patch = json!({});
    match (scaler, machine_pool.replicas_managed_by()) {
        (Scaler::Aks, None) => {
            patch["metadata"] =
                json!({"annotations": {REPLICAS_MANAGED_BY: our_managed_by_value(machine_pool)}})
        }
        (Scaler::Replicas, Some(_)) => {
            patch["metadata"] = json!({"annotations": {REPLICAS_MANAGED_BY: null}})
        }
        _ => {}
    }
    if let Some(count) = observed["count"].as_i64()
        && scaler != Scaler::Replicas
        && machine_pool.spec.replicas != Some(count)
    {
        patch["spec"] = json!({"replicas": count});
    }
    (patch != json!({})).then_some(patch)
}
