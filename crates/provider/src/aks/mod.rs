//! The controllers of both AKS APIs: the AzureManaged kinds, which generate their ASO objects, and
//! the AzureASOManaged kinds, which embed them.

pub(crate) mod embedded;
mod kubeconfig;
pub(crate) mod managed;
mod nodes;
mod pools;
mod workload;

use std::sync::Arc;

use capz_api::infrastructure::Kind;
use capz_api::names::condition::AVAILABLE;
use capz_plan::kinds::aks::running_version;
use capz_runtime::{Cache, Error, Object};
use serde_json::{Value, json};

use crate::context::Context;
use crate::driver::Run;
use crate::ownership::restraints;
use crate::stall::{Problem, Stall};
use crate::verdicts::DELETING;

/// The ASO objects of one of the kinds that an AKS cluster is made of, if that kind is served.
async fn objects_of(ctx: &Context, kind: &str) -> Result<Option<Cache>, Error> {
    let types = capz_plan::kinds::aks::child_types(&Default::default());
    match types.iter().find(|type_| type_.kind == kind) {
        Some(type_) => ctx.aso_objects_if_served(type_).await,
        None => Ok(None),
    }
}

/// Stalls while a pool of the cluster has yet to pass its objects on, or is protected.
async fn wait_for_pools(run: &Run<'_>, kinds: &[Kind]) -> Result<(), Stall> {
    for kind in kinds {
        let pools = run.unfinished(*kind).await?;
        let is_awaited =
            |pool: &&Arc<Object>| run.is_ending() || restraints::of_pool(pool, None).is_some();
        if let Some(pool) = pools.iter().find(is_awaited) {
            let message = format!("waiting for {pool} to be deleted");
            return Err(Problem::info(DELETING, message).into());
        }
    }
    Ok(())
}

/// Reports the version that AKS runs, by the status of the ManagedCluster.
fn report_version(run: &mut Run, observed: &Value) {
    run.set_status(json!({"externalManagedControlPlane": true}));
    if let Some(version) = running_version(observed) {
        run.set_status(json!({"version": version, "versions": [{"version": version}]}));
    }
}

/// A control plane that was complete once stays initialized, and available while Azure updates it.
fn summarise_control_plane(run: &mut Run, verdict: Result<(), &Problem>) {
    let initialized = verdict.is_ok() || run.status("initialized") == true;
    if initialized {
        run.set_status(
            json!({"initialized": true, "initialization": {"controlPlaneInitialized": true}}),
        );
    }
    run.set_condition(
        AVAILABLE,
        if initialized && !run.object.is_deleting() {
            Ok(())
        } else {
            verdict
        },
    );
}
