//! Deleting a machine.

use capz_api::cluster_api::Machine;
use capz_api::infrastructure::AzureMachine;
use capz_api::names::label::CONTROL_PLANE;
use capz_plan::kinds::self_managed::machine::Blueprint;
use capz_plan::ownership::deletion::MachineDeletion;
use capz_runtime::Error;

use super::{owner, rival};
use crate::direct::{self, Door};
use crate::driver::Run;
use crate::ownership::{report, restraints};
use crate::self_managed::home::Home;
use crate::stall::Stall;

pub(super) async fn remove(run: &mut Run<'_>, door: &mut Door) -> Result<(), Stall> {
    let (machine, owner): (AzureMachine, _) = (run.object.parse()?, owner(run)?);
    let has_written = direct::has_journals(&run.object);
    let has_begun = has_written || !machine.spec.provider_id.is_empty();
    let home = match Home::remaining(run).await {
        Ok(Some(home)) => home,
        Ok(None) | Err(Stall::Waiting(_)) if !has_begun => return Ok(()),
        Ok(None) => return Err(Home::gone("this machine's resources").into()),
        Err(stall) => return Err(stall),
    };
    // Upstream keeps no journals, but it too begins only in a cluster that is ready.
    if !has_begun && home.provisioned().is_err() {
        return Ok(());
    }
    let blueprint = Blueprint::new(&home.network, &owner, &machine)?;
    let deletion = match restraints::of_cluster(run, &home.object) {
        Some(protection) if ends_control_plane(run, &owner).await? => {
            MachineDeletion::Keep(protection)
        }
        _ => home.machine_deletion(run)?,
    };
    if let MachineDeletion::Keep(reason) = &deletion {
        report::spared(run.ctx, &run.object, blueprint.vm(), reason).await;
        return Ok(());
    }
    let goes_with_group = deletion == MachineDeletion::WithGroup;
    let is_spared = goes_with_group || !blueprint.is_born() && rival(run, &blueprint).is_some();
    if is_spared && !has_written {
        return Ok(());
    }
    let scope = home.scope(run).await?;
    let journalled = direct::written(&run.object, &scope);
    let mut resources = Blueprint::granted(&journalled);
    resources.retain(|role| !(goes_with_group && scope.group.contains(role.id())));
    if !is_spared {
        // The role goes last, since the machine uses it for as long as it runs.
        let roles = Vec::from_iter(resources.iter().map(|role| role.id().clone()));
        let has_made_vm = direct::ownership(&run.object, &scope, blueprint.vm())
            .basis
            .is_ours();
        let remains = blueprint.remains(&journalled, has_made_vm)?.into_iter();
        resources.extend(remains.map(|each| match each.id() == blueprint.vm() {
            true => each.after(roles.clone()),
            false => each,
        }));
    }
    door.delete(run, &scope, &resources).await?.report(run)
}

/// Whether this machine has run a control plane whose machines are all being deleted. That is no
/// replacement, and would take etcd with it.
async fn ends_control_plane(run: &Run<'_>, owner: &Machine) -> Result<bool, Error> {
    let machines = run.ctx.caches.of(&Machine::api_resource()).await?;
    let all = run
        .pass
        .of_cluster(&machines, run.object.namespace(), &run.cluster_name);
    let has_joined = run
        .machine
        .as_ref()
        .is_some_and(|it| it.field("status")["nodeRef"].is_object());
    let mut others = all.iter().filter(|it| it.label(CONTROL_PLANE).is_some());
    Ok(owner.is_control_plane() && has_joined && others.all(|it| it.is_deleting()))
}
