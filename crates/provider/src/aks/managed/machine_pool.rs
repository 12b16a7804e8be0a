//! AzureManagedMachinePool: one agent pool.

use capz_api::aso;
use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{AzureManagedControlPlane, AzureManagedMachinePool, Kind};
use capz_api::names::{condition, finalizer};
use capz_plan::children;
use capz_plan::kinds::aks::{self, Inputs, Pool};
use capz_plan::kinds::embedded::AGENT_POOL;
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use super::{keeper, request};
use crate::aks::pools::{self, ObjectState, Pools};
use crate::credentials::bridge;
use crate::driver::{Role, Run};
use crate::family::Member;
use crate::stall::{Problem, Stall};

pub(super) struct MachinePool;

impl Role for MachinePool {
    type ObjectState = ObjectState;
    const KIND: Kind = Kind::ManagedMachinePool;
    const FINALIZER: Option<&'static str> = Some(finalizer::MANAGED_MACHINE_POOL);
    const IS_POOL: bool = true;

    fn types(_: &Run) -> Vec<GroupVersionKind> {
        let mut types = aks::child_types(&AzureManagedControlPlane::default());
        types.retain(|type_| type_.kind == AGENT_POOL);
        types
    }

    async fn build(
        run: &mut Run<'_>,
        cluster: &Cluster,
        memo: &mut ObjectState,
    ) -> Result<(), Stall> {
        let pool: AzureManagedMachinePool = run.object.parse()?;
        let control_plane: AzureManagedControlPlane = run
            .control_plane(Kind::ManagedControlPlane)
            .await?
            .parse()?;
        let keeper = keeper(run, &control_plane);
        let managed_cluster = keeper
            .find(&aks::managed_cluster_key(&control_plane))
            .await?;
        let existing = keeper.find(&aks::agent_pool_key(&pool)).await?;
        if let Some(problem) = managed_cluster
            .as_ref()
            .and_then(|found| run.family().unusable(found))
        {
            return Err(problem.into());
        }
        // The control plane may wait for an extension that needs this very pool, so AKS will do.
        let is_usable = control_plane.status.initialized
            || existing.is_some()
            || (managed_cluster.as_ref()).is_some_and(|found| aso::is_ready(&found.value));
        pools::wait_for(
            is_usable && !control_plane.is_deleting(),
            control_plane.name(),
        )?;
        let granted = bridge::grant(run, &request(run.ctx, &control_plane.spec)?).await?;
        let inputs = Inputs {
            cluster,
            control_plane: &control_plane,
            default_subscription: run.ctx.settings.default_subscription.as_deref(),
            observed: managed_cluster
                .as_ref()
                .map_or(&Value::Null, Member::status),
        };
        let machine_pool = pools::machine_pool(run)?;
        let planned = Pool {
            infrastructure: &pool,
            machine_pool: machine_pool.as_ref(),
        };
        let child = aks::agent_pool(
            &inputs,
            &planned,
            existing.as_ref().map_or(&Value::Null, Member::status),
        )?;

        let member = keeper.keep_seen(&child, existing.as_ref()).await?;
        let ids = memo
            .nodes
            .provider_ids(run, &member, inputs.observed, Ok(granted.access))
            .await?;
        let spec = match pool.spec.subnet_name.as_str() {
            "" => json!({"subnetName": control_plane.virtual_network().subnet.name}),
            _ => json!({}),
        };
        Ok(pools::publish(run, &child.object, &member, &ids, spec, memo).await?)
    }

    async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
        if let Ok(found) = run.control_plane(Kind::ManagedControlPlane).await {
            let (control_plane, pool): (AzureManagedControlPlane, AzureManagedMachinePool) =
                (found.parse()?, run.object.parse()?);
            let key = aks::managed_cluster_key(&control_plane);
            let managed_cluster = keeper(run, &control_plane).find(&key).await?;
            if let Some(managed_cluster) = managed_cluster {
                let bare = children::of_cluster(
                    &aks::bare_agent_pool(&control_plane, &pool),
                    &run.cluster_name,
                );
                pools::claim_unborn(run, &managed_cluster, &bare, &mut memo.claimed_unborn).await?;
            }
        }
        let control_planes = run.unfinished(Kind::ManagedControlPlane).await?;
        let heir = control_planes
            .into_iter()
            .find(|it| run.is_ending() || it.is_deleting());
        let own: AzureManagedMachinePool = run.object.parse()?;
        let others = Pools::<AzureManagedMachinePool>::of(run, Self::KIND).await?;
        let successor = others.namesake(own.name(), own.pool_name(), |it| {
            (!it.is_deleting()).then(|| it.pool_name().to_owned())
        });
        let members = run.family().members(&Self::types(run)).await?;
        pools::remove(run, members, heir, successor, memo).await
    }

    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        run.set_condition(condition::AGENT_POOLS_READY, verdict);
        run.set_readiness(verdict);
    }
}
