//! Deleting a pool: its Machines, so that the Nodes are drained, and then the scale set.

use capz_api::infrastructure::{AzureMachinePool, AzureManagedControlPlane, Kind};
use capz_arm::ArmId;
use capz_plan::azure::MANAGED_CLUSTERS;
use capz_plan::kinds::self_managed::pool;
use capz_plan::ownership::deletion::{MachineDeletion, Spared};
use capz_plan::ownership::notes::{About, Note};
use capz_plan::ownership::object::resource_ids;
use serde_json::json;

use super::roster::Objects;
use super::{aks_home, role};
use crate::direct::{self, Door};
use crate::driver::Run;
use crate::ownership::{report, restraints};
use crate::self_managed::home::Home;
use crate::stall::{Problem, Stall};

pub(super) async fn remove(run: &mut Run<'_>, door: &mut Door) -> Result<(), Stall> {
    let pool: AzureMachinePool = run.object.parse()?;
    run.set_status(json!({"ready": false, "provisioningState": "Deleting"}));
    if let Some(name) = Objects::of(run).await?.discard_all().await? {
        let message = format!("waiting for Machine {name} to be drained and deleted");
        return Err(Problem::info("ScaleSetDeleting", message).into());
    }
    if !direct::has_journals(&run.object) && pool.spec.provider_id.is_empty() {
        return Ok(());
    }
    let Some(home) = remaining_home(run).await? else {
        return Ok(());
    };
    let id = pool::scale_set_id(&home.network, &pool)?;
    let deletion = match restraints::of_pool(&run.object, run.machine_pool.as_deref()) {
        Some(protection) => MachineDeletion::Keep(protection),
        None => home.machine_deletion(run)?,
    };
    if let MachineDeletion::Keep(reason) = deletion {
        return keep(run, &home, id, reason).await;
    }
    let goes_with_group = deletion == MachineDeletion::WithGroup;
    if goes_with_group && !direct::has_journals(&run.object) {
        return Ok(());
    }
    let scope = home.scope(run).await?;
    let mut resources = role::granted(run, &scope);
    resources.retain(|role| !(goes_with_group && scope.group.contains(role.id())));
    if !goes_with_group {
        // The role goes last, since the instances use it for as long as they run.
        let roles = Vec::from_iter(resources.iter().map(|role| role.id().clone()));
        resources
            .push(pool::scale_set_to_delete(&id, !pool.spec.provider_id.is_empty()).after(roles));
    }
    door.delete(run, &scope, &resources).await?.report(run)
}

/// Leaves the scale set, and notes on its cluster that this and all it needs must outlast that too.
async fn keep(run: &Run<'_>, home: &Home, id: ArmId, reason: Spared) -> Result<(), Stall> {
    report::spared(run.ctx, &run.object, &id, &reason).await;
    let scope = home.scope(run).await?;
    let mut uses = direct::last_sent(&run.object, &scope, &id)
        .map(|body| resource_ids(&body))
        .unwrap_or_default();
    let mut kind = Kind::Cluster;
    if home.object.kind == Kind::ManagedControlPlane.name() {
        // It lies in the group that AKS would delete.
        let control_plane: AzureManagedControlPlane = home.object.parse()?;
        let group = ArmId::group(id.subscription(), control_plane.resource_group());
        uses.extend(group.and_then(|it| it.provided(MANAGED_CLUSTERS, control_plane.name())));
        kind = Kind::ManagedControlPlane;
    }
    let note = Note {
        id,
        about: About::Kept(reason),
        uses,
    };
    run.ctx
        .cache(kind)
        .await?
        .patch_regardless(&home.object, &Note::saving(&[note]))
        .await?;
    Ok(())
}

/// `None` if AKS has taken the scale set with it.
pub(super) async fn remaining_home(run: &Run<'_>) -> Result<Option<Home>, Stall> {
    match aks_home(run).await {
        Ok(None) => {
            let home = Home::remaining(run).await?;
            Ok(Some(
                home.ok_or_else(|| Home::gone("this pool's scale set"))?,
            ))
        }
        Err(Stall::Waiting(_)) if run.cluster.as_ref().is_some_and(|c| c.is_deleting()) => Ok(None),
        other => other,
    }
}
