//! AzureMachinePoolMachine: one instance of a scale set. It calls Azure only to delete the instance.

use capz_api::cluster_api::{self, Cluster, MachinePool};
use capz_api::infrastructure::{
    self, AzureMachinePool, AzureMachinePoolMachine, Kind, PoolMachineStatus,
};
use capz_api::names::finalizer;
use capz_plan::conditions::Readiness;
use capz_plan::graph::{Resource, ResourceType};
use capz_plan::kinds::self_managed::pool::{self, instance};
use capz_plan::ownership::deletion::MachineDeletion;

use super::cluster_scope::ClusterScope;
use crate::controllers::infra::InfraReconciler;
use crate::error::ReconcileError;
use crate::execute::direct::DirectResources;
use crate::scope::{Scope, pool_protection};

pub(super) struct PoolMachine;

impl InfraReconciler for PoolMachine {
    type ObjectState = DirectResources;
    type Status = PoolMachineStatus;
    const KIND: Kind = Kind::MachinePoolMachine;
    const FINALIZER: Option<&'static str> = Some(finalizer::AZURE_MACHINE_POOL_MACHINE);
    const IS_MACHINE: bool = true;

    fn direct(direct: &mut DirectResources) -> Option<&mut DirectResources> {
        Some(direct)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        _: &mut DirectResources,
        status: &mut PoolMachineStatus,
    ) -> Result<(), ReconcileError> {
        let machine = scope
            .machine
            .as_ref()
            .map(|machine| machine.field("status"))
            .unwrap_or_default();
        let plan = instance::plan(&instance::Input {
            status,
            machine: &machine,
        });
        scope.conclude(plan, status).unwrap_or(Ok(()))
    }

    async fn reconcile_delete(
        scope: &mut Scope<'_>,
        direct: &mut DirectResources,
    ) -> Result<(), ReconcileError> {
        let (pools, namespace) = (
            scope.ctx.cache(Kind::MachinePool).await?,
            scope.object.namespace(),
        );
        let owner = scope
            .object
            .owner(infrastructure::GROUP, Kind::MachinePool.name());
        // A pool that is being deleted deletes all its instances with one request.
        let Some(owner) = owner
            .and_then(|it| scope.pass.get(&pools, namespace, &it.name))
            .filter(|it| !it.is_deleting())
        else {
            return Ok(());
        };
        let machine_pools = scope.ctx.caches.of(&MachinePool::api_resource()).await?;
        let machine_pool = owner
            .owner(cluster_api::GROUP, MachinePool::KIND)
            .and_then(|it| scope.pass.get(&machine_pools, namespace, &it.name));
        let is_ending =
            scope.is_ending() || machine_pool.as_ref().is_none_or(|it| it.is_deleting());
        let is_protected = is_ending && pool_protection(&owner, machine_pool.as_deref()).is_some();
        let (owner, pool_machine): (AzureMachinePool, AzureMachinePoolMachine) =
            (owner.parse()?, scope.object.parse()?);
        // Without a provider ID, the pool has not found the scale set to be its own.
        if is_protected || owner.spec.provider_id.is_empty() {
            return Ok(());
        }
        let Some(cluster) = ClusterScope::of_pool_during_deletion(scope).await? else {
            return Ok(());
        };
        let id = pool::instance_id(
            &pool::scale_set_id(&cluster.network, &owner)?,
            &pool_machine.spec.provider_id,
        );
        let (MachineDeletion::Separately, Some(id)) = (cluster.machine_deletion(scope)?, id) else {
            return Ok(());
        };
        let azure = cluster.sign_in(scope).await?;
        let conditions = direct
            .delete(
                scope,
                &azure,
                &[Resource::bare(ResourceType::ScaleSetInstance, id).ours_if(true)],
            )
            .await?;
        scope.report(conditions)
    }

    fn update_status(scope: &mut Scope, status: &mut PoolMachineStatus, _: &Readiness) {
        status.ready &= !scope.object.is_deleting();
    }
}
