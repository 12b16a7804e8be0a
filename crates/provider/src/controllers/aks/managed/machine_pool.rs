//! AzureManagedMachinePool: one agent pool.

use capz_api::Fault;
use capz_api::admission::{self, Change};
use capz_api::cluster_api::{self, Cluster};
use capz_api::conditions::Reason;
use capz_api::infrastructure::{
    AzureManagedControlPlane, AzureManagedMachinePool, Kind, MachinePoolStatus, PoolMode,
};
use capz_api::names::{condition, finalizer};
use capz_plan::children;
use capz_plan::conditions::{NotReady, Readiness, set_ready};
use capz_plan::graph::Observed;
use capz_plan::kinds::aks::{self, Pool, PoolAction};
use capz_plan::kinds::embedded::AGENT_POOL;
use capz_runtime::Error;
use kube::core::GroupVersionKind;

use super::{applier, inputs, request};
use crate::controllers::aks::pools::{self, ObjectState, Pools};
use crate::controllers::infra::InfraReconciler;
use crate::credentials::identity;
use crate::error::{ReconcileError, split};
use crate::execute::aso::objects::OwnedAsoObjects;
use crate::scope::Scope;

pub(super) struct MachinePool;

impl InfraReconciler for MachinePool {
    type ObjectState = ObjectState;
    type Status = MachinePoolStatus;
    const KIND: Kind = Kind::ManagedMachinePool;
    const FINALIZER: Option<&'static str> = Some(finalizer::MANAGED_MACHINE_POOL);
    const IS_POOL: bool = true;

    fn aso_types(_: &Scope) -> Vec<GroupVersionKind> {
        let mut types = aks::child_types(&AzureManagedControlPlane::default());
        types.retain(|type_| type_.kind == AGENT_POOL);
        types
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        cluster: &Cluster,
        state: &mut ObjectState,
        status: &mut MachinePoolStatus,
    ) -> Result<(), ReconcileError> {
        let (pool, machine_pool): (AzureManagedMachinePool, _) =
            (scope.object.parse()?, scope.parse_machine_pool()?);
        let control_plane: AzureManagedControlPlane = scope
            .control_plane(Kind::ManagedControlPlane)
            .await?
            .parse()?;
        report_refused_deletion(scope, cluster, &pool, machine_pool.as_ref()).await?;
        let managed_cluster = applier(scope, &control_plane)
            .find(&aks::managed_cluster_key(&control_plane))
            .await?;
        let managed_cluster = managed_cluster
            .as_ref()
            .map(|it| OwnedAsoObjects::of(scope).view(it));
        let key = aks::agent_pool_key(&pool);
        let existing = applier(scope, &control_plane).find(&key).await?;
        let (mut observed, mut progress, mut access) =
            (Observed::default(), state.progress(), None);
        loop {
            let plan = aks::plan::machine_pool(&aks::plan::PoolInput {
                inputs: inputs(scope.ctx, cluster, &control_plane, managed_cluster.as_ref()),
                pool: &Pool {
                    infrastructure: &pool,
                    machine_pool: machine_pool.as_ref(),
                },
                managed_cluster: managed_cluster.as_ref(),
                agent_pool: existing.as_ref().map(|it| &it.value),
                progress: &progress,
                observed: &observed,
            });
            applier(scope, &control_plane)
                .execute(
                    &plan.objects,
                    Some((&key, existing.as_ref())),
                    &mut observed,
                )
                .await?;
            for action in &plan.actions {
                match (action, &access) {
                    (PoolAction::SignIn, _) => {
                        access = Some(
                            identity::grant(scope, &request(scope.ctx, &control_plane.spec)?)
                                .await?
                                .access,
                        );
                        progress.is_signed_in = true;
                    }
                    (PoolAction::ListNodes(nodes), Some(access)) => {
                        progress.provider_ids = Some(split(
                            state.nodes.provider_ids(scope, nodes, Ok(access)).await,
                        )?);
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
        if let Ok(found) = scope.control_plane(Kind::ManagedControlPlane).await {
            let (control_plane, pool): (AzureManagedControlPlane, AzureManagedMachinePool) =
                (found.parse()?, scope.object.parse()?);
            let key = aks::managed_cluster_key(&control_plane);
            let managed_cluster = applier(scope, &control_plane).find(&key).await?;
            if let Some(managed_cluster) = managed_cluster {
                let bare = children::of_cluster(
                    &aks::bare_agent_pool(&control_plane, &pool),
                    &scope.cluster_name,
                );
                pools::claim_first_pool(scope, &managed_cluster, &bare, state).await?;
            }
        }
        let control_planes = scope.unfinished(Kind::ManagedControlPlane).await?;
        let new_owner = control_planes
            .into_iter()
            .find(|it| scope.is_ending() || it.is_deleting());
        let pool: AzureManagedMachinePool = scope.object.parse()?;
        let others = Pools::<AzureManagedMachinePool>::of(scope, Self::KIND).await?;
        let successor = others.other_with_aks_name(pool.name(), pool.pool_name(), |it| {
            (!it.is_deleting()).then(|| it.pool_name().to_owned())
        });
        let members = OwnedAsoObjects::of(scope)
            .members(&Self::aso_types(scope))
            .await?;
        pools::remove(scope, members, new_owner, successor, state).await
    }

    fn update_status(scope: &mut Scope, status: &mut MachinePoolStatus, readiness: &Readiness) {
        scope
            .conditions
            .inform(condition::AGENT_POOLS_READY, readiness.clone());
        set_ready(
            &mut status.ready,
            &mut status.initialization,
            readiness.is_ok(),
        );
    }
}

/// Cluster API keeps trying to delete the pool of a deleted MachinePool, and only logs why it cannot.
async fn report_refused_deletion(
    scope: &mut Scope<'_>,
    cluster: &Cluster,
    pool: &AzureManagedMachinePool,
    machine_pool: Option<&cluster_api::MachinePool>,
) -> Result<(), Error> {
    scope
        .conditions
        .remove_unused([condition::DELETION_ALLOWED]);
    if machine_pool.is_none_or(|it| !it.is_deleting()) || pool.spec.mode != PoolMode::System {
        return Ok(());
    }
    let cache = scope.ctx.cache(Kind::ManagedMachinePool).await?;
    let pools = scope
        .pass
        .of_cluster(&cache, pool.namespace(), cluster.name());
    let context = admission::Context {
        cluster: Some(cluster.clone()),
        pools: pools.iter().filter_map(|it| it.parse().ok()).collect(),
        ..admission::Context::default()
    };
    let change = Change::Delete(&scope.object.value());
    if let Some(Fault {
        problem, remedy, ..
    }) = admission::last_system_pool(change, &context)
    {
        let message = format!("its MachinePool cannot be deleted: {problem}; {remedy}");
        let refusal = Err(NotReady::error(Reason::LastSystemPool, message));
        scope
            .conditions
            .inform(condition::DELETION_ALLOWED, refusal);
    }
    Ok(())
}
