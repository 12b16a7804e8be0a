//! One controller for each kind. Decisions that depend on Azure's state belong in `capz-plan`.

mod aks;
mod aso;
pub mod cloud_provider;
mod credential_release;
mod infra;
mod restart;
mod self_managed;
mod status_debounce;

use capz_api::features::Gate;
use capz_arm::Azure;
use capz_runtime::{Error, Metrics};
use tokio::task::JoinSet;

use crate::context::Context;
use crate::{Controllers, Settings};

/// Fills the caches and starts the controllers, which run until the result is dropped.
///
/// Stored objects may need conversion to be listed, so the webhooks must be served already.
pub async fn start(
    client: kube::Client,
    azure: Azure,
    settings: Settings,
    metrics: &Metrics,
) -> Result<JoinSet<()>, Error> {
    let ctx = Context::new(client, azure, settings, metrics).await?;
    let (controllers, gates) = (&ctx.settings.controllers, &ctx.settings.gates);
    let mut tasks = Vec::new();
    if controllers.contains(&Controllers::ServiceOperator) && !ctx.settings.external_operator {
        tasks.extend(aso::tasks(&ctx, metrics).await?);
    }
    if controllers.contains(&Controllers::Aks) && gates.enabled(Gate::MachinePool) {
        tasks.extend(aks::managed::tasks(&ctx, metrics).await?);
    }
    if controllers.contains(&Controllers::AksAso) && gates.enabled(Gate::AsoApi) {
        tasks.extend(aks::embedded::tasks(&ctx, metrics).await?);
    }
    if controllers.contains(&Controllers::SelfManaged) {
        tasks.extend(self_managed::tasks(&ctx, metrics).await?);
        tasks.push(cloud_provider::task(&ctx, metrics).await?);
    }
    if !controllers.is_empty() {
        tasks.extend(credential_release::tasks(&ctx, metrics).await?);
    }
    Ok(tasks.into_iter().collect())
}
