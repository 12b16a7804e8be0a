//! Clusters on the user's own machines: AzureCluster, AzureMachine and AzureMachinePool.

mod azure_json;
mod bootstrap;
mod cluster;
mod cluster_scope;
mod machine;
mod machine_template;
mod pool;
mod pool_machine;

use super::infra;
use std::sync::Arc;

use capz_api::features::Gate;
use capz_runtime::{Error, Metrics};
use futures::future::BoxFuture;

use crate::context::Context;

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    let mut tasks = vec![
        infra::task::<cluster::AzureCluster>(ctx, metrics).await?,
        infra::task::<machine::Machine>(ctx, metrics).await?,
        infra::task::<machine_template::MachineTemplate>(ctx, metrics).await?,
    ];
    if ctx.settings.gates.enabled(Gate::MachinePool) {
        tasks.push(infra::task::<pool::Pool>(ctx, metrics).await?);
        tasks.push(infra::task::<pool_machine::PoolMachine>(ctx, metrics).await?);
    }
    Ok(tasks)
}
