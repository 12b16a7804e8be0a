//! Listing, scaling and deletion shared by AzureManagedMachinePool and AzureASOManagedMachinePool.

use std::sync::Arc;

use capz_api::cluster_api::MachinePool;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{self, Kind};
use capz_plan::children::{self, FirstPools};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aks::{Pool, PoolAction, PoolProgress};
use capz_plan::kinds::embedded::AGENT_POOL;
use capz_plan::ownership::object::DeleteAction;
use capz_plan::ownership::survey::DeletionScope;
use capz_runtime::{Error, Object};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use crate::error::ReconcileError;
use crate::execute::aso::objects::{
    LiveObject, OwnedAsoObjects, Start, claiming, name_of, type_of,
};
use crate::execute::aso::removal::Remover;
use crate::observe::aks_nodes::NodeFinder;
use crate::scope::{Scope, pool_protection};
use crate::shared::aso_metadata::id_of;

/// A cluster's pools of one kind, each with its MachinePool.
pub(super) struct Pools<P>(Vec<(P, MachinePool)>);

impl<P: DeserializeOwned> Pools<P> {
    pub(super) async fn of(scope: &Scope<'_>, kind: Kind) -> Result<Self, Error> {
        let (namespace, cache) = (scope.object.namespace(), scope.ctx.cache(kind).await?);
        let machine_pools = scope.ctx.caches.of(&MachinePool::api_resource()).await?;
        let mut pools = Vec::new();
        for found in scope
            .pass
            .of_cluster(&machine_pools, namespace, &scope.cluster_name)
        {
            let machine_pool: MachinePool = found.parse()?;
            let reference = machine_pool.infrastructure_ref();
            if !found.is_deleting()
                && (reference.group(), reference.kind.as_str())
                    == (infrastructure::GROUP, kind.name())
                && let Some(pool) = scope.pass.get(&cache, namespace, &reference.name)
            {
                pools.push((pool.parse()?, machine_pool));
            }
        }
        Ok(Self(pools))
    }

    /// The pools to include in the request that creates the AKS cluster. At other times none is read,
    /// so that their changes do not wake the control plane.
    pub(super) async fn for_creation(
        scope: &Scope<'_>,
        kind: Kind,
        managed_cluster: Option<&Value>,
        initialized: bool,
    ) -> Result<Self, Error> {
        match FirstPools::of(managed_cluster, initialized) {
            FirstPools::Planned => Self::of(scope, kind).await,
            FirstPools::Sent(_) | FirstPools::Omitted => Ok(Self(Vec::new())),
        }
    }

    /// The name of a pool other than `except` whose name in AKS is `in_aks`.
    pub(super) fn other_with_aks_name(
        &self,
        except: &str,
        in_aks: &str,
        name_in_aks: impl Fn(&P) -> Option<String>,
    ) -> Option<String> {
        let matching = self
            .0
            .iter()
            .filter(|(pool, _)| name_in_aks(pool).as_deref() == Some(in_aks));
        let mut names = matching.map(|(_, owner)| owner.infrastructure_ref().name.clone());
        names.find(|name| name != except)
    }

    pub(super) fn planned(&self) -> Vec<Pool<'_, P>> {
        let pools = self.0.iter();
        pools
            .map(|(infrastructure, owner)| Pool {
                infrastructure,
                machine_pool: Some(owner),
            })
            .collect()
    }
}

/// What is remembered about a pool between passes.
#[derive(Default)]
pub(super) struct ObjectState {
    pub(super) nodes: NodeFinder,
    /// Whether [`claim_first_pool`] has done its work.
    claimed_first_pool: bool,
    pub(super) remover: Remover,
    /// The last count on which the MachinePool and AKS agreed, and when the MachinePool first differed.
    agreed_count: Option<u64>,
    edited_at: Option<Instant>,
}

impl ObjectState {
    /// What the planner knows at the start of a pass.
    pub(super) fn progress(&self) -> PoolProgress {
        let edit_age = self.edited_at.map(|it| it.elapsed()).unwrap_or_default();
        PoolProgress {
            agreed_count: self.agreed_count,
            edit_age,
            ..PoolProgress::default()
        }
    }

    /// Executes the actions that concern the MachinePool's replicas, and ignores the others.
    pub(super) async fn sync_replicas(
        &mut self,
        scope: &Scope<'_>,
        action: &PoolAction,
    ) -> Result<(), Error> {
        if let PoolAction::SyncReplicas { patch, count } = action {
            if let Some(patch) = patch {
                scope.patch_machine_pool(patch).await?;
            }
            (self.agreed_count, self.edited_at) = (*count, None);
        } else if let PoolAction::TimeReplicasEdit = action {
            self.edited_at.get_or_insert_with(Instant::now);
        }
        Ok(())
    }
}

/// Deletes a pool's objects. When the whole cluster is deleted, they are transferred to `new_owner`,
/// which deletes all in one request. The last system pool could not be deleted by itself anyway.
///
/// `successor` is another pool of the cluster that has the same name in AKS.
pub(super) async fn remove(
    scope: &Scope<'_>,
    mut members: Vec<LiveObject>,
    new_owner: Option<Arc<Object>>,
    successor: Option<String>,
    state: &mut ObjectState,
) -> Result<(), ReconcileError> {
    let owned = OwnedAsoObjects::of(scope);
    let protection = pool_protection(&scope.object, scope.machine_pool.as_deref());
    if let Some(new_owner) = new_owner {
        return Ok(owned.transfer_to(members, &new_owner, protection).await?);
    }
    let is_pool = |member: &&mut LiveObject| member.object.kind == AGENT_POOL;
    for pool in members.iter_mut().filter(is_pool) {
        if scope.is_ending() {
            // The control plane has gone, and has deleted or kept AKS with its pools.
            owned.set_delete_action(pool, &DeleteAction::Keep).await?;
        } else if let Some(successor) = &successor
            && pool.view().id().is_some()
            && pool.view().delete_action().is_none()
            && pool.others_for_resource().is_empty()
        {
            scope
                .pass
                .in_namespace(&pool.cache, scope.object.namespace());
            let message = format!(
                "waiting for pool {successor}, which has the same name in AKS, to take it over"
            );
            return Err(NotReady::info(Reason::Deleting, message).into());
        }
    }
    let deletion_scope = DeletionScope {
        hold: protection,
        ..DeletionScope::default()
    };
    state.remover.remove(&owned, members, &deletion_scope).await
}

/// Makes sure that a pool which was created by the AKS cluster's first request has an ASO object with
/// its resource ID. Without one, deleting the pool would leave it running in Azure.
pub(super) async fn claim_first_pool(
    scope: &Scope<'_>,
    managed_cluster: &LiveObject,
    pool: &Value,
    state: &mut ObjectState,
) -> Result<(), ReconcileError> {
    let Some(id) =
        children::first_pool_id(&managed_cluster.value, pool).filter(|_| !state.claimed_first_pool)
    else {
        return Ok(());
    };

    let owned = OwnedAsoObjects::of(scope);
    match owned.find(&type_of(pool), name_of(pool)).await? {
        None => drop(owned.create(pool, Start::Claimed(&id)).await?),
        Some(mut waiting) if owned.controls(&waiting) && id_of(&waiting.object).is_none() => {
            let mut patch = claiming(&id);
            if waiting.view().has_initial_skip() {
                capz_json::combine(
                    &mut patch,
                    children::policy_patch(true, scope.ctx.is_external(pool)),
                );
            }
            waiting.patch(&patch).await?
        }
        Some(_) => {}
    }
    state.claimed_first_pool = true;
    Ok(())
}
