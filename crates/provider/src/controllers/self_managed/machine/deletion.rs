//! Deleting an AzureMachine.

use capz_api::cluster_api::Machine;
use capz_api::infrastructure::AzureMachine;
use capz_api::names::label;
use capz_plan::kinds::self_managed::machine::MachineResources;
use capz_plan::kinds::self_managed::with_roles;
use capz_plan::ownership::deletion::MachineDeletion;
use capz_runtime::Error;

use super::{other_owner, owner};
use crate::controllers::self_managed::cluster_scope::ClusterScope;
use crate::error::{ReconcileError, split};
use crate::execute::deletion_events;
use crate::execute::direct::{DirectResources, has_journals};
use crate::scope::Scope;

pub(super) async fn delete(
    scope: &mut Scope<'_>,
    direct: &mut DirectResources,
) -> Result<(), ReconcileError> {
    let (object, owner): (AzureMachine, _) = (scope.object.parse()?, owner(scope)?);
    let has_written = has_journals(&scope.object);
    let has_begun = has_written || !object.spec.provider_id.is_empty();
    let cluster = match split(ClusterScope::during_deletion(scope).await)? {
        // Upstream keeps no journals, but it too begins only in a cluster that is ready.
        Ok(Some(cluster)) if has_begun || cluster.provisioned().is_ok() => cluster,
        _ if !has_begun => return Ok(()),
        Ok(_) => return Err(ClusterScope::gone("this machine's resources").into()),
        Err(why) => return Err(why.into()),
    };
    let machine = MachineResources::new(&cluster.network, &owner, &object)?;
    let deletion = match scope.cluster_protection(&cluster.object) {
        Some(protection) if ends_control_plane(scope, &owner).await? => {
            MachineDeletion::Keep(protection)
        }
        _ => cluster.machine_deletion(scope)?,
    };
    if let MachineDeletion::Keep(reason) = &deletion {
        deletion_events::spared(scope.ctx, &scope.object, machine.vm(), reason).await;
        return Ok(());
    }
    let group = deletion.deleted_group(&cluster.network.group);
    let has_only_roles =
        group.is_some() || !machine.is_created() && other_owner(scope, &machine).is_some();
    if has_only_roles && !has_written {
        return Ok(());
    }
    let azure = cluster.sign_in(scope).await?;
    let records = azure.records(&scope.object);
    let resources = if has_only_roles {
        Vec::new()
    } else {
        machine.deletion(&records)?
    };
    let conditions = direct
        .delete(scope, &azure, &with_roles(resources, &records, group))
        .await?;
    scope.report(conditions)
}

/// Whether this machine has run a control plane whose machines are all being deleted. That is not a
/// replacement, and would destroy etcd.
async fn ends_control_plane(scope: &Scope<'_>, owner: &Machine) -> Result<bool, Error> {
    let machines = scope.ctx.caches.of(&Machine::api_resource()).await?;
    let all = scope
        .pass
        .of_cluster(&machines, scope.object.namespace(), &scope.cluster_name);
    let has_joined = scope
        .machine
        .as_ref()
        .is_some_and(|it| it.field("status")["nodeRef"].is_object());
    let mut control_plane = all
        .iter()
        .filter(|it| it.label(label::CONTROL_PLANE).is_some());
    Ok(owner.is_control_plane() && has_joined && control_plane.all(|it| it.is_deleting()))
}
