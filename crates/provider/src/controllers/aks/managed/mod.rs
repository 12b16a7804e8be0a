//! The AzureManaged kinds, whose ASO objects the planner generates.

mod cluster;
mod control_plane;

mod machine_pool;

use std::sync::Arc;

use capz_api::cluster_api::Cluster;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureManagedControlPlane, ControlPlaneSpec, non_empty};
use capz_plan::conditions::NotReady;
use capz_plan::graph::ChildObject;
use capz_plan::kinds::aks;
use capz_runtime::{Error, Metrics};
use futures::future::BoxFuture;

use crate::context::Context;
use crate::controllers::infra;
use crate::credentials::identity::Request;
use crate::execute::aso::applier::AsoApplier;
use crate::scope::Scope;

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    Ok(vec![
        infra::task::<cluster::ManagedCluster>(ctx, metrics).await?,
        infra::task::<control_plane::ControlPlane>(ctx, metrics).await?,
        infra::task::<machine_pool::MachinePool>(ctx, metrics).await?,
    ])
}

/// The identity, subscription and cloud with which a control plane signs in.
fn request<'a>(ctx: &'a Context, spec: &'a ControlPlaneSpec) -> Result<Request<'a>, NotReady> {
    let subscription = non_empty(&spec.subscription_id).or(ctx.settings.default_subscription.as_deref()).ok_or_else(|| {
        NotReady::error(Reason::NoSubscription, "spec.subscriptionID is not set; set it, or set AZURE_SUBSCRIPTION_ID for the manager")
    })?;
    Ok(Request {
        identity: Some(&spec.identity_ref),
        subscription,
        environment: &spec.azure_environment,
    })
}

fn applier<'a>(scope: &'a Scope, control_plane: &AzureManagedControlPlane) -> AsoApplier<'a> {
    AsoApplier::new(scope, aks::child_types(control_plane))
}

fn inputs<'a>(
    ctx: &'a Context,
    cluster: &'a Cluster,
    control_plane: &'a AzureManagedControlPlane,
    managed_cluster: Option<&ChildObject<'a>>,
) -> aks::Inputs<'a> {
    aks::Inputs {
        cluster,
        control_plane,
        default_subscription: ctx.settings.default_subscription.as_deref(),
        observed: ChildObject::status_of(managed_cluster),
    }
}
