//! The AzureManaged kinds, whose ASO objects the planner generates.

mod cluster;
mod control_plane;
mod health;
mod machine_pool;

use std::sync::Arc;

use capz_api::infrastructure::{AzureManagedControlPlane, ControlPlaneSpec, non_empty};
use capz_plan::kinds::aks;
use capz_runtime::{Error, Metrics};
use futures::future::BoxFuture;

use crate::context::Context;
use crate::credentials::bridge::Request;
use crate::driver::{self, Run};
use crate::keeper::Keeper;
use crate::stall::Problem;

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    Ok(vec![
        driver::task::<cluster::ManagedCluster>(ctx, metrics).await?,
        driver::task::<control_plane::ControlPlane>(ctx, metrics).await?,
        driver::task::<machine_pool::MachinePool>(ctx, metrics).await?,
    ])
}

fn request<'a>(ctx: &'a Context, spec: &'a ControlPlaneSpec) -> Result<Request<'a>, Problem> {
    let subscription = non_empty(&spec.subscription_id).or(ctx.settings.default_subscription.as_deref()).ok_or_else(|| {
        Problem::error(aks::Reason::NoSubscription.as_str(), "spec.subscriptionID is not set; set it, or set AZURE_SUBSCRIPTION_ID for the manager")
    })?;
    Ok(Request {
        identity: Some(&spec.identity_ref),
        subscription,
        environment: &spec.azure_environment,
    })
}

/// The keeper of the objects of a control plane and of its pools.
fn keeper<'a>(run: &'a Run, control_plane: &AzureManagedControlPlane) -> Keeper<'a> {
    Keeper::new(run.family(), aks::child_types(control_plane))
}
