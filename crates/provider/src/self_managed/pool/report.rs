//! What a pool tells Cluster API and its user.

use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::Kind;
use capz_api::names::condition;
use capz_plan::kinds::self_managed::pool::Model;
use capz_plan::kinds::self_managed::pool::rollout::Member;
use capz_plan::kinds::self_managed::profile::provider_id;
use capz_runtime::Error;
use capz_runtime::conditions::Severity;
use serde_json::{Value, json};

use super::Site;
use super::roster::Roster;
use crate::driver::Run;
use crate::stall::{Problem, Stall};
use crate::verdicts::Verdicts;

const OUT_OF_DATE: &str = "ScaleSetModelOutOfDate";

pub(super) fn begin(run: &mut Run) {
    run.set_status(json!({
        "infrastructureMachineKind": Kind::MachinePoolMachine.name(),
        // Cluster API's MachinePool controller crashes on these.
        "failureReason": null,
        "failureMessage": null,
    }));
    // Each instance has its own.
    run.drop_condition(condition::BOOTSTRAP_SUCCEEDED);
}

/// As a patch of `status.image`, whose sources exclude each other.
pub(super) fn image(run: &Run, model: &Model) -> Value {
    capz_json::replacing(&run.status("image"), &json!(model.image))
}

/// Publishes the instances that exist, whatever else is wrong. Cluster API deletes the Node of an ID
/// that leaves the list, and reads the list only while `status.ready` holds.
pub(super) async fn publish(run: &mut Run<'_>, site: &Site, roster: &Roster) -> Result<(), Error> {
    let present = roster
        .instances()
        .filter(|(_, instance)| !instance.is_deleting());
    let mut ids = Vec::from_iter(present.map(|(_, instance)| provider_id(&instance.id)));
    ids.sort();
    let mut spec = json!({"providerIDList": (!ids.is_empty()).then_some(ids)});
    let live = roster.scale_set.as_deref();
    if live.is_some() {
        spec["providerID"] = provider_id(&site.id).into();
    }
    run.patch(&json!({ "spec": spec })).await?;

    let members = roster.members(None);
    let is_complete = shortfall(site, &members).is_none();
    let state = live.map(|live| match live.state.as_str() {
        "Succeeded" if !is_complete => "Updating",
        state => state,
    });
    let ready = members.iter().filter(|member| member.ready).count();
    run.set_status(json!({"replicas": ready, "provisioningState": state}));
    if live.is_some_and(|live| live.is_built()) {
        run.set_status(json!({"ready": true, "initialization": {"provisioned": true}}));
        if is_complete {
            run.set_status(json!({"lastReconciledReplicas": site.replicas()}));
        }
    }

    if let Some((live, owner)) = live
        .zip(run.machine_pool.as_ref())
        .filter(|_| site.is_scaled_elsewhere())
    {
        let machine_pools = run.ctx.caches.of(&MachinePool::api_resource()).await?;
        (machine_pools.patch(owner, &json!({"spec": {"replicas": live.capacity}}))).await?;
    }
    Ok(())
}

/// `written` is how the request for the scale set fared.
pub(super) fn judge(
    run: &mut Run,
    site: &Site,
    roster: &Roster,
    written: Result<(), Stall>,
    verdicts: &mut Verdicts,
) -> Result<(), Stall> {
    let live = roster.scale_set.as_deref();
    let (running, updating) = match written {
        Err(Stall::Waiting(problem)) if problem.severity == Severity::Info => {
            match live.is_some_and(|live| live.is_built()) || run.status("ready") == true {
                true => (Ok(()), Some(problem.message)),
                false => (
                    Err(Problem::info("ScaleSetCreating", problem.message).into()),
                    None,
                ),
            }
        }
        other => (other, None),
    };
    verdicts.add(condition::SCALE_SET_RUNNING, running)?;

    let old = live.map_or(0, |live| {
        live.instances
            .iter()
            .filter(|each| !live.is_current(each))
            .count()
    });
    let rolls = site.rolls(run);
    let outdated = (old > 0).then(|| {
        let remedy = if rolls {
            "they are being replaced"
        } else {
            "delete their Machines to be rid of them"
        };
        let all = roster.instances().count();
        Problem::info(
            OUT_OF_DATE,
            format!("{old} of {all} instances have another image or size; {remedy}"),
        )
    });
    let as_verdict =
        |problem: Option<Problem>| problem.map_or(Ok(()), |problem| Err(problem.into()));
    let count = as_verdict(shortfall(site, &roster.members(None)));
    match outdated {
        // A pool that does not roll is ready with the instances that it has.
        Some(problem) if !rolls && updating.is_none() => {
            run.set_condition(condition::SCALE_SET_MODEL_UPDATED, Err(&problem));
        }
        Some(problem) => verdicts.add(
            condition::SCALE_SET_MODEL_UPDATED,
            as_verdict(Some(problem)),
        )?,
        None => {
            // Growth is an update too, but the count says more about it.
            let updating = updating.filter(|_| count.is_ok());
            let updating = updating.map(|message| Problem::info(OUT_OF_DATE, message));
            verdicts.add(condition::SCALE_SET_MODEL_UPDATED, as_verdict(updating))?;
        }
    }
    verdicts.add(condition::SCALE_SET_DESIRED_REPLICAS, count)
}

/// Why the pool does not have exactly its replicas, all of them ready.
fn shortfall(site: &Site, members: &[Member]) -> Option<Problem> {
    let (wanted, all) = (site.replicas(), members.len());
    let ready = members
        .iter()
        .filter(|member| member.ready && !member.leaving)
        .count();
    if (all, ready) == (wanted, wanted) {
        return None;
    }
    let named = |is: fn(&Member) -> bool, what: &str| {
        let member = members.iter().find(|member| is(member))?;
        Some(format!("; {} {what}", member.name))
    };
    let detail = named(|member| member.leaving, "is being drained and deleted")
        .or_else(|| named(Member::is_broken, "has failed in Azure"))
        .or_else(|| named(|member| !member.ready, "has no ready Node yet"));
    let reason = if all > wanted {
        "ScaleSetScalingDown"
    } else {
        "ScaleSetScalingUp"
    };
    let message = format!(
        "{wanted} instances are wanted, {all} exist and {ready} are ready{}",
        detail.unwrap_or_default()
    );
    Some(Problem::info(reason, message))
}
