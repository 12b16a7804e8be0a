//! The controllers of both AKS APIs: the AzureManaged kinds, which generate their ASO objects, and
//! the AzureASOManaged kinds, which embed them.

mod cluster_info;
pub(crate) mod embedded;
mod kubeconfig;
pub(crate) mod managed;
mod pools;

use std::sync::Arc;

use capz_api::conditions::Reason;
use capz_api::infrastructure::{ControlPlaneInitialization, Kind};
use capz_api::names::condition::AVAILABLE;
use capz_plan::conditions::{NotReady, Readiness};
use capz_runtime::{Cache, Error, Object};

use crate::context::Context;
use crate::error::ReconcileError;
use crate::scope::{Scope, pool_protection};

/// The ASO objects of one of the kinds that an AKS cluster is made of, if that kind is served.
async fn objects_of(ctx: &Context, kind: &str) -> Result<Option<Cache>, Error> {
    let types = capz_plan::kinds::aks::child_types(&Default::default());
    match types.iter().find(|type_| type_.kind == kind) {
        Some(type_) => ctx.aso_objects_if_served(type_).await,
        None => Ok(None),
    }
}

/// Returns `NotReady` while a pool of the cluster has yet to transfer its ASO objects, or is protected.
async fn wait_for_pools(scope: &Scope<'_>, kinds: &[Kind]) -> Result<(), ReconcileError> {
    for kind in kinds {
        let pools = scope.unfinished(*kind).await?;
        let is_awaited =
            |pool: &&Arc<Object>| scope.is_ending() || pool_protection(pool, None).is_some();
        if let Some(pool) = pools.iter().find(is_awaited) {
            let message = format!("waiting for {pool} to be deleted");
            return Err(NotReady::info(Reason::Deleting, message).into());
        }
    }
    Ok(())
}

/// A control plane that was ready once stays initialized, and available while Azure updates it.
fn update_control_plane_status(
    scope: &mut Scope,
    initialized: &mut bool,
    initialization: &mut ControlPlaneInitialization,
    readiness: &Readiness,
) {
    *initialized |= readiness.is_ok();
    if *initialized {
        initialization.control_plane_initialized = Some(true);
    }
    let is_available = *initialized && !scope.object.is_deleting();
    scope.conditions.inform(
        AVAILABLE,
        if is_available {
            Ok(())
        } else {
            readiness.clone()
        },
    );
}
