//! The ASO objects that the control planes and pools of both AKS APIs end up with.
//!
//! A `status` is that of the owner's ManagedCluster or agent pool object, or null if Azure has no such
//! resource.

use std::time::Duration;

use capz_api::cluster_api::Cluster;
use capz_api::features::Gates;
use capz_api::infrastructure::{AzureAsoManagedControlPlane, AzureAsoManagedMachinePool};
use capz_api::version::{bare, is_newer};
use capz_json::text;
use serde_json::{Value, json};

use super::{Rehearsal, ready};
use crate::children::Child;
use crate::conditions::NotReady;
use crate::graph::Plan;
use crate::kinds::aks::{self, Health, Inputs, Pool, PoolAction, PoolProgress};
use crate::kinds::embedded;

fn object_with(status: &Value) -> Option<Value> {
    (!status.is_null()).then(|| json!({"status": status}))
}

pub fn managed_control_plane(
    inputs: Inputs,
    pools: &[Pool],
    gates: &Gates,
) -> Result<Vec<Child>, NotReady> {
    let object = object_with(inputs.observed);
    let managed_cluster = object.as_ref().map(ready);
    let rehearsal = Rehearsal::run(|observed| {
        aks::plan::control_plane(&aks::plan::ControlPlaneInput {
            inputs,
            managed_cluster: managed_cluster.as_ref(),
            pools,
            generated: &[],
            age: Duration::MAX,
            gates,
            kubeconfigs: Some(&Ok(())),
            health: Some(&Ok(Health::Available)),
            observed,
        })
    });
    Ok(rehearsal?.objects)
}

pub fn managed_pool(inputs: Inputs, pool: &Pool, status: &Value) -> Result<Vec<Child>, NotReady> {
    // A pool waits for the control plane's upgrade, so it is planned as after that.
    let (mut upgraded, version) = (inputs.observed.clone(), &inputs.control_plane.spec.version);
    if let Some(running) = upgraded.get_mut("currentKubernetesVersion")
        && is_newer(version, text(running))
    {
        *running = bare(version).into();
    }
    let (managed_cluster, agent_pool) = (ready(&Value::Null), object_with(status));
    let progress = PoolProgress {
        is_signed_in: true,
        ..PoolProgress::default()
    };
    let rehearsal = Rehearsal::run(|observed| {
        aks::plan::machine_pool(&aks::plan::PoolInput {
            inputs: Inputs {
                observed: &upgraded,
                ..inputs
            },
            pool,
            managed_cluster: Some(&managed_cluster),
            agent_pool: agent_pool.as_ref(),
            progress: &progress,
            observed,
        })
    });
    Ok(rehearsal?.objects)
}

pub fn embedded_control_plane(
    cluster: &Cluster,
    control_plane: &AzureAsoManagedControlPlane,
    pools: &[Pool<AzureAsoManagedMachinePool>],
    status: &Value,
) -> Result<Vec<Value>, NotReady> {
    let object = object_with(status);
    let plan = embedded::plan::control_plane(&embedded::plan::ControlPlaneInput {
        cluster,
        control_plane,
        managed_cluster: object.as_ref().map(ready).as_ref(),
        pools,
        age: Duration::MAX,
        embedded: None,
        kubeconfig: Some(&Ok(())),
    });
    match first_action(plan)? {
        Some(embedded::plan::Action::Embed(objects)) => Ok(objects),
        _ => Ok(Vec::new()),
    }
}

pub fn embedded_pool(
    control_plane: &AzureAsoManagedControlPlane,
    pool: &Pool<AzureAsoManagedMachinePool>,
    status: &Value,
) -> Result<Vec<Value>, NotReady> {
    let plan = embedded::plan::machine_pool(&embedded::plan::PoolInput {
        control_plane,
        pool,
        managed_cluster: None,
        agent_pool: object_with(status).as_ref(),
        embedded: None,
        progress: &PoolProgress::default(),
    });
    match first_action(plan)? {
        Some(PoolAction::Embed(objects)) => Ok(objects),
        _ => Ok(Vec::new()),
    }
}

fn first_action<S, A>(plan: Plan<S, A>) -> Result<Option<A>, NotReady> {
    plan.result.transpose()?;
    Ok(plan.actions.into_iter().next())
}
