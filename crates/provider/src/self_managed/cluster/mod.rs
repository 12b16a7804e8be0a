//! AzureCluster: the groups, the network and the load balancers of a self-managed cluster.

mod building;
mod removal;

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::Kind;
use capz_api::names::{annotation, condition, finalizer};
use capz_plan::kinds::self_managed::cluster;
use kube::core::GroupVersionKind;
use serde_json::json;

use super::home::Home;
use crate::credentials::{bridge, holds};
use crate::direct::Door;
use crate::driver::{Role, Run};
use crate::ownership::removal::Remover;
use crate::stall::{Problem, Stall};
use crate::verdicts::DELETING;

const FINALIZER: &str = finalizer::AZURE_CLUSTER;

pub(super) struct AzureCluster;

#[derive(Default)]
pub(super) struct ObjectState {
    door: Door,
    remover: Remover,
}

impl Role for AzureCluster {
    type ObjectState = ObjectState;
    const KIND: Kind = Kind::Cluster;
    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn types(_: &Run) -> Vec<GroupVersionKind> {
        cluster::child_types()
    }

    fn door(memo: &mut ObjectState) -> Option<&mut Door> {
        Some(&mut memo.door)
    }

    async fn build(run: &mut Run<'_>, _: &Cluster, memo: &mut ObjectState) -> Result<(), Stall> {
        advance(run, memo).await
    }

    async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
        removal::remove(run, memo).await?;
        Ok(holds::release(run.ctx, &run.object, FINALIZER).await?)
    }

    /// Machines wait for `ready`, and must not stop being replaced because one rule was refused.
    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        run.set_condition(condition::NETWORK_INFRASTRUCTURE_READY, verdict);
        if verdict.is_ok() || run.status("ready") == true {
            run.set_status(json!({"ready": true, "initialization": {"provisioned": true}}));
        }
        run.set_status(json!({"longRunningOperationStates": null}));
    }
}

async fn advance(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
    if run.is_ending() {
        removal::prepare(run, memo).await?;
        let message = "the Cluster is being deleted, and its machines go first";
        return Err(Problem::info(DELETING, message).into());
    }
    // A backup may have been taken during a deletion.
    run.patch(&json!({"metadata": {"annotations": {annotation::MACHINE_DELETION: null}}}))
        .await?;
    let home = Home::at(run, run.object.clone())?;
    let granted = bridge::sign_in(run, &home.request()).await?;
    granted.hold(run.ctx, &run.object, FINALIZER).await?;
    let scope = home.scope_with(run, granted.access).await?;
    building::build(run, home, &scope, &mut memo.door).await
}
