//! Deleting a pool: first its Machines, so that the Nodes are drained, and then the scale set.

use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureMachinePool, AzureManagedControlPlane, Kind};
use capz_arm::ArmId;
use capz_plan::azure::MANAGED_CLUSTERS;
use capz_plan::conditions::NotReady;
use capz_plan::graph::{Resource, ResourceRecord, ResourceType};
use capz_plan::kinds::self_managed::{pool, with_roles};
use capz_plan::ownership::deletion::{MachineDeletion, Spared};
use capz_plan::ownership::notes::{About, Note};

use super::machines::MachineObjects;
use crate::controllers::self_managed::cluster_scope::ClusterScope;
use crate::error::ReconcileError;
use crate::execute::deletion_events;
use crate::execute::direct::{DirectResources, has_journals};
use crate::scope::{Scope, pool_protection};

pub(super) async fn delete(
    scope: &mut Scope<'_>,
    direct: &mut DirectResources,
) -> Result<(), ReconcileError> {
    let (pool, objects): (AzureMachinePool, _) =
        (scope.object.parse()?, MachineObjects::of(scope).await?);
    for name in objects.view.pool_machines.keys() {
        objects.delete(name).await?;
    }
    if let Some(name) = objects.view.pool_machines.keys().next() {
        let message = format!("waiting for Machine {name} to be drained and deleted");
        return Err(NotReady::info(Reason::ScaleSetDeleting, message).into());
    }
    let (has_written, was_created) = (
        has_journals(&scope.object),
        !pool.spec.provider_id.is_empty(),
    );
    if !has_written && !was_created {
        return Ok(());
    }
    let Some(cluster) = ClusterScope::of_pool_during_deletion(scope).await? else {
        return Ok(());
    };
    let id = pool::scale_set_id(&cluster.network, &pool)?;
    let deletion = match pool_protection(&scope.object, scope.machine_pool.as_deref()) {
        Some(protection) => MachineDeletion::Keep(protection),
        None => cluster.machine_deletion(scope)?,
    };
    match deletion {
        MachineDeletion::Keep(reason) => keep(scope, &cluster, id, reason).await,
        MachineDeletion::WithGroup if !has_written => Ok(()),
        MachineDeletion::WithGroup | MachineDeletion::Separately => {
            let azure = cluster.sign_in(scope).await?;
            let scale_set = Resource::bare(ResourceType::ScaleSet, id).ours_if(was_created);
            let resources = with_roles(
                vec![scale_set],
                &azure.records(&scope.object),
                deletion.deleted_group(&azure.group),
            );
            let conditions = direct.delete(scope, &azure, &resources).await?;
            scope.report(conditions)
        }
    }
}

/// Leaves the scale set, and notes on its cluster that the scale set and its dependencies must survive
/// the cluster's deletion too.
async fn keep(
    scope: &Scope<'_>,
    cluster: &ClusterScope,
    id: ArmId,
    reason: Spared,
) -> Result<(), ReconcileError> {
    deletion_events::spared(scope.ctx, &scope.object, &id, &reason).await;
    let records = cluster.sign_in(scope).await?.records(&scope.object);
    let mut uses = ResourceRecord::find(&records, &id)
        .map(ResourceRecord::uses)
        .unwrap_or_default();
    let mut kind = Kind::Cluster;
    if cluster.object.kind == Kind::ManagedControlPlane.name() {
        // The scale set lies in the node group, which would be deleted with AKS.
        let control_plane: AzureManagedControlPlane = cluster.object.parse()?;
        let group = ArmId::group(id.subscription(), control_plane.resource_group());
        uses.extend(group.and_then(|it| it.provided(MANAGED_CLUSTERS, control_plane.name())));
        kind = Kind::ManagedControlPlane;
    }
    let note = Note {
        id,
        about: About::Kept(reason),
        uses,
    };
    scope
        .ctx
        .cache(kind)
        .await?
        .patch_unconditionally(&cluster.object, &Note::saving(&[note]))
        .await?;
    Ok(())
}
