//! The role of a scale set's own identity.

use capz_api::names::condition::ROLE_ASSIGNMENT_READY;
use capz_plan::graph::Resource;
use capz_plan::kinds::self_managed::machine::Blueprint;
use capz_plan::kinds::self_managed::pool::{self, Model};

use super::roster::Roster;
use crate::direct::{self, Door, Scope};
use crate::driver::Run;
use crate::stall::{Problem, Stall};
use crate::verdicts::{CREATING, Verdicts};

/// The assignments that the pool has made.
pub(super) fn granted(run: &Run, scope: &Scope) -> Vec<Resource> {
    Blueprint::granted(&direct::written(&run.object, scope))
}

pub(super) async fn grant(
    run: &mut Run<'_>,
    scope: &Scope,
    model: &Model,
    roster: &Roster,
    door: &mut Door,
) -> Result<Verdicts, Stall> {
    let principal = roster
        .scale_set
        .as_ref()
        .and_then(|live| live.principal.as_deref());
    let wanted = model.roles(principal.unwrap_or_default());
    let mut verdicts = Verdicts::default();
    // Azure allows a name once in a tenant, so an assignment at another scope goes first.
    let mut dropped = granted(run, scope);
    dropped.retain(|role| wanted.iter().all(|wanted| wanted.id() != role.id()));
    let outcome = match revoke(run, scope, &dropped, door).await {
        Ok(()) if wanted.is_empty() => return Ok(verdicts),
        Ok(()) if principal.is_none() => {
            Err(Problem::info(CREATING, "waiting for the scale set's identity").into())
        }
        Ok(()) => {
            for role in wanted {
                verdicts.add(ROLE_ASSIGNMENT_READY, assign(run, scope, role, door).await)?;
            }
            return Ok(verdicts);
        }
        stalled => stalled,
    };
    verdicts.add(ROLE_ASSIGNMENT_READY, outcome)?;
    Ok(verdicts)
}

/// An assignment cannot be edited, so one for another role or principal is made again.
async fn assign(
    run: &mut Run<'_>,
    scope: &Scope,
    wanted: Resource,
    door: &mut Door,
) -> Result<(), Stall> {
    let is_right = |door: &Door| {
        door.observed(wanted.id())
            .is_none_or(|found| pool::grants(&found, &wanted))
    };
    let roles = std::slice::from_ref(&wanted);
    door.converge(run, scope, roles, &[]).await?.into_result()?;
    if !is_right(door)
        && granted(run, scope)
            .iter()
            .any(|role| role.id() == wanted.id())
    {
        revoke(run, scope, roles, door).await?;
        door.converge(run, scope, roles, &[]).await?.into_result()?;
    }
    if is_right(door) {
        return Ok(());
    }
    let message = format!(
        "the role assignment {} is for another principal or role, and this pool did not make it; delete it",
        wanted.id()
    );
    Err(Problem::error("RoleAssignmentNameTaken", message).into())
}

async fn revoke(
    run: &mut Run<'_>,
    scope: &Scope,
    roles: &[Resource],
    door: &mut Door,
) -> Result<(), Stall> {
    let verdicts = door.delete(run, scope, roles).await?;
    door.forget_deleted(run, scope, roles).await?;
    verdicts.into_result()
}
