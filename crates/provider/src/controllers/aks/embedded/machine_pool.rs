//! AzureASOManagedMachinePool: one agent pool.

use capz_api::aso;
use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{
    AsoMachinePoolStatus, AzureAsoManagedControlPlane, AzureAsoManagedMachinePool, Kind,
};
use capz_api::names::finalizer;
use capz_plan::conditions::{Readiness, set_ready};
use capz_plan::kinds::aks::PoolAction;
use capz_plan::kinds::embedded::plan::{self as planner, PoolInput};
use capz_plan::kinds::embedded::{self, AGENT_POOL, Pool};
use kube::core::GroupVersionKind;

use crate::controllers::aks::pools::{self, ObjectState, Pools};
use crate::controllers::infra::InfraReconciler;
use crate::credentials;
use crate::error::{ReconcileError, split};
use crate::execute::aso::objects::{OwnedAsoObjects, type_of};
use crate::scope::Scope;

pub(super) struct MachinePool;

impl InfraReconciler for MachinePool {
    type ObjectState = ObjectState;
    type Status = AsoMachinePoolStatus;
    const KIND: Kind = Kind::AsoManagedMachinePool;
    const FINALIZER: Option<&'static str> = Some(finalizer::ASO_MANAGED_MACHINE_POOL);
    const IS_POOL: bool = true;

    fn aso_types(scope: &Scope) -> Vec<GroupVersionKind> {
        super::types_of(&scope.object)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        state: &mut ObjectState,
        status: &mut AsoMachinePoolStatus,
    ) -> Result<(), ReconcileError> {
        let (pool, machine_pool): (AzureAsoManagedMachinePool, _) =
            (scope.object.parse()?, scope.parse_machine_pool()?);
        let control_plane: AzureAsoManagedControlPlane = scope
            .control_plane(Kind::AsoManagedControlPlane)
            .await?
            .parse()?;
        let managed_cluster = super::managed_cluster(scope, &control_plane).await?;
        let existing = super::live(scope, &pool.spec.resources, AGENT_POOL).await?;
        let (mut embedded, mut progress) = (None, state.progress());
        loop {
            let plan = planner::machine_pool(&PoolInput {
                control_plane: &control_plane,
                pool: &Pool {
                    infrastructure: &pool,
                    machine_pool: machine_pool.as_ref(),
                },
                managed_cluster: managed_cluster.as_ref().map(|it| &it.value),
                agent_pool: existing.as_ref().map(|it| &it.value),
                embedded: embedded.as_ref(),
                progress: &progress,
            });
            for action in &plan.actions {
                match (action, &existing) {
                    (PoolAction::Embed(resources), _) => {
                        let planned_from = Some((AGENT_POOL, existing.as_ref()));
                        embedded = Some(
                            super::apply::embed(scope, resources, planned_from, &mut state.remover)
                                .await?,
                        );
                    }
                    (PoolAction::ListNodes(nodes), Some(agent_pool)) => {
                        let access = split(
                            credentials::for_object(scope.ctx, scope.pass, &agent_pool.object)
                                .await,
                        )?;
                        let ids = state
                            .nodes
                            .provider_ids(scope, nodes, access.as_ref().map_err(Clone::clone))
                            .await;
                        progress.provider_ids = Some(split(ids)?);
                    }
                    (other, _) => state.sync_replicas(scope, other).await?,
                }
            }
            scope.patch(&plan.patch).await?;
            if let Some(result) = scope.conclude(plan, status) {
                return result;
            }
        }
    }

    async fn reconcile_delete(
        scope: &mut Scope<'_>,
        state: &mut ObjectState,
    ) -> Result<(), ReconcileError> {
        let pool: AzureAsoManagedMachinePool = scope.object.parse()?;
        let mut types = Self::aso_types(scope);
        // A pool that was created with the AKS cluster may have no ASO object to delete yet.
        if let Ok(found) = scope.control_plane(Kind::AsoManagedControlPlane).await
            && let Some(managed_cluster) = super::managed_cluster(scope, &found.parse()?).await?
            && let Some(wanted) = embedded::find(&pool.spec.resources, AGENT_POOL)
        {
            pools::claim_first_pool(scope, &managed_cluster, wanted, state).await?;
            types.push(type_of(wanted));
        }
        let name_in_aks = |it: &AzureAsoManagedMachinePool| {
            aso::azure_name(embedded::find(&it.spec.resources, AGENT_POOL)?)
        };
        // If another object names the same pool in AKS, it takes the pool over.
        let others = Pools::of(scope, Self::KIND).await?;
        let name_unless_deleting =
            |it: &AzureAsoManagedMachinePool| name_in_aks(it).filter(|_| !it.is_deleting());
        let successor = name_in_aks(&pool)
            .and_then(|name| others.other_with_aks_name(pool.name(), &name, name_unless_deleting));
        let objects = OwnedAsoObjects::of(scope).members(&types).await?;
        pools::remove(
            scope,
            objects,
            super::new_owner(scope, &types).await?,
            successor,
            state,
        )
        .await
    }

    fn update_status(_: &mut Scope, status: &mut AsoMachinePoolStatus, readiness: &Readiness) {
        set_ready(
            &mut status.ready,
            &mut status.initialization,
            readiness.is_ok(),
        );
    }
}
