//! AzureASOManagedMachinePool: one agent pool.

use capz_api::aso;
use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{AzureAsoManagedControlPlane, AzureAsoManagedMachinePool, Kind};
use capz_api::names::finalizer;
use capz_plan::kinds::embedded::{self, AGENT_POOL, Pool};
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use crate::aks::pools::{self, ObjectState, Pools};
use crate::credentials;
use crate::driver::{Role, Run};
use crate::family::{Member, type_of};
use crate::stall::{Problem, Stall};

pub(super) struct MachinePool;

impl Role for MachinePool {
    type ObjectState = ObjectState;
    const KIND: Kind = Kind::AsoManagedMachinePool;
    const FINALIZER: Option<&'static str> = Some(finalizer::ASO_MANAGED_MACHINE_POOL);
    const IS_POOL: bool = true;

    fn types(run: &Run) -> Vec<GroupVersionKind> {
        super::types(run)
    }

    async fn build(run: &mut Run<'_>, _: &Cluster, memo: &mut ObjectState) -> Result<(), Stall> {
        let pool: AzureAsoManagedMachinePool = run.object.parse()?;
        let control_plane: AzureAsoManagedControlPlane = run
            .control_plane(Kind::AsoManagedControlPlane)
            .await?
            .parse()?;
        let existing = super::live(run, &pool.spec.resources, AGENT_POOL).await?;
        let machine_pool = pools::machine_pool(run)?;
        let planned = Pool {
            infrastructure: &pool,
            machine_pool: machine_pool.as_ref(),
        };
        let resources = embedded::machine_pool(
            &control_plane,
            &planned,
            existing.as_ref().map_or(&Value::Null, Member::status),
        )?;

        // The other resources do not wait for the cluster: it may need one of them, such as a subnet.
        let kept = super::keep(
            run,
            &resources,
            Some((AGENT_POOL, existing.as_ref())),
            &mut memo.remover,
        )
        .await;
        if matches!(&kept, Err(Stall::Waiting(problem)) if problem.reason == aso::Reason::WaitingForOwner.as_str())
        {
            pools::wait_for(control_plane.status.initialized, control_plane.name())?;
        }
        kept?;

        let managed_cluster = super::managed_cluster(run, &control_plane).await?;
        let (Some(wanted), Some(member), Some(managed_cluster)) = (
            embedded::find(&resources, AGENT_POOL),
            existing,
            managed_cluster,
        ) else {
            return Ok(pools::wait_for(false, control_plane.name())?);
        };
        let access = match credentials::for_object(run.ctx, run.pass, &member.object).await {
            Err(Stall::Waiting(problem)) => Err(problem),
            other => Ok(other?),
        };
        let ids = memo
            .nodes
            .provider_ids(run, &member, managed_cluster.status(), access)
            .await?;
        Ok(pools::publish(run, wanted, &member, &ids, json!({}), memo).await?)
    }

    async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
        let pool: AzureAsoManagedMachinePool = run.object.parse()?;
        let mut types = Self::types(run);
        if let Ok(found) = run.control_plane(Kind::AsoManagedControlPlane).await
            && let Some(managed_cluster) = super::managed_cluster(run, &found.parse()?).await?
            && let Some(wanted) = embedded::find(&pool.spec.resources, AGENT_POOL)
        {
            pools::claim_unborn(run, &managed_cluster, wanted, &mut memo.claimed_unborn).await?;
            types.push(type_of(wanted));
        }
        let name_in_aks = |it: &AzureAsoManagedMachinePool| {
            aso::azure_name(embedded::find(&it.spec.resources, AGENT_POOL)?)
        };
        let others = Pools::of(run, Self::KIND).await?;
        let living =
            |it: &AzureAsoManagedMachinePool| name_in_aks(it).filter(|_| !it.is_deleting());
        let successor =
            name_in_aks(&pool).and_then(|name| others.namesake(pool.name(), &name, living));
        let members = run.family().members(&types).await?;
        pools::remove(
            run,
            members,
            super::heir(run, &types).await?,
            successor,
            memo,
        )
        .await
    }

    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        run.set_readiness(verdict);
    }
}
