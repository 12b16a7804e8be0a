//! Controllers and webhooks: read, plan, converge, report.
//!
//! Decisions are `capz-plan`'s; this crate fetches its inputs and carries its steps out.
//!
//! Invariants:
//! - Only the engine writes to Azure, and only after a successful read has shown a difference.
//! - The engine asks `capz_plan::ownership` on that same read whether the resource is ours.
//! - No pass waits for Azure. An operation in flight is saved on its object and polled.
//! - A finalizer goes only when Azure has said that the resource is gone, or policy says to leave it.
//! - Whatever stalls an object ends up in a condition of the object that the user wrote.

mod aks;
pub mod cloud_provider;
mod context;
mod credentials;
mod direct;
mod driver;
mod engine;
mod family;
mod gather;
pub mod install;
mod keeper;
mod keyed;
mod lookup;
mod moving;
mod operator;
mod ownership;
pub mod preflight;
mod remote;
mod self_managed;
mod settings;
mod spread;
mod stall;
mod telemetry;
mod verdicts;
pub mod webhooks;

use capz_api::features::Gate;
use capz_arm::Azure;
use capz_runtime::{Error, Metrics};
use tokio::task::JoinSet;

pub use engine::{Activity, activities};
pub use settings::{Controllers, Settings};
pub use telemetry::azure_observer;

/// Fills the caches and starts the controllers, which run until the result is dropped.
///
/// Stored objects may need conversion to be listed, so the webhooks must be served already.
pub async fn start(
    client: kube::Client,
    azure: Azure,
    settings: Settings,
    metrics: &Metrics,
) -> Result<JoinSet<()>, Error> {
    let ctx = context::Context::new(client, azure, settings, metrics).await?;
    let Settings {
        controllers,
        gates,
        external_operator,
        ..
    } = &ctx.settings;
    let mut tasks = Vec::new();
    if controllers.contains(&Controllers::ServiceOperator) && !external_operator {
        tasks.extend(operator::tasks(&ctx, metrics).await?);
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
        tasks.extend(credentials::in_use::tasks(&ctx, metrics).await?);
    }
    Ok(tasks.into_iter().collect())
}
