//! What an AzureMachinePool reports to Cluster API and to its user.

use std::collections::BTreeSet;

use capz_api::conditions::Reason;
use capz_api::names::condition::{
    SCALE_SET_DESIRED_REPLICAS, SCALE_SET_MODEL_UPDATED, SCALE_SET_RUNNING,
};
use capz_arm_types::ArmId;
use capz_json::null_if_empty;
use serde_json::json;

use super::plan::{Action, Input, Plan};
use super::rollout::PoolMember;
use super::{ScaleSet, replicas};
use crate::azure::provider_id;
use crate::conditions::{NotReady, Readiness, set_ready};
use crate::graph::ResourceState;

/// Publishes the instances that exist, whatever else is wrong. Cluster API deletes the Node of an ID
/// that leaves the list, and reads the list only while `status.ready` is true.
pub(super) fn publish(input: &Input, id: &ArmId, plan: &mut Plan) {
    let present = input
        .instances()
        .filter(|(_, instance)| !instance.is_deleting());
    let ids = BTreeSet::from_iter(present.map(|(_, instance)| provider_id(&instance.id)));
    plan.patch_spec(json!({"providerIDList": null_if_empty(ids)}));

    let (members, wanted) = (input.members(None), replicas(input.machine_pool));
    plan.status.replicas = members
        .iter()
        .filter(|member| member.ready)
        .count()
        .try_into()
        .ok();
    plan.status.provisioning_state.clear();
    let Some(live) = input.scale_set else { return };
    plan.patch_spec(json!({"providerID": provider_id(id)}));
    let is_complete = check_replicas(wanted, &members).is_ok();
    let is_scaling = live.state == "Succeeded" && !is_complete;
    plan.status.provisioning_state = if is_scaling { "Updating" } else { &live.state }.to_owned();
    if live.is_built() {
        set_ready(
            &mut plan.status.ready,
            &mut plan.status.initialization,
            true,
        );
        if is_complete {
            plan.status.last_reconciled_replicas = wanted.try_into().ok();
        }
    }
    if input.is_autoscaled() {
        plan.actions.push(Action::SetReplicas(live.capacity));
    }
}

/// `written` is the result of the request for the scale set.
pub(super) fn report_scale_set(input: &Input, written: &ResourceState, plan: &mut Plan) {
    let was_built = input.scale_set.is_some_and(ScaleSet::is_built) || plan.status.ready;
    let (running, updating) = match written {
        ResourceState::InProgress(update) if was_built => (Ok(()), Some(update)),
        ResourceState::InProgress(creation) => (
            Err(NotReady::info(Reason::ScaleSetCreating, creation)),
            None,
        ),
        other => (other.readiness(), None),
    };
    plan.conditions.add(SCALE_SET_RUNNING, running);

    let count = check_replicas(replicas(input.machine_pool), &input.members(None));
    let (old, all) = input.scale_set.map_or((0, 0), |live| {
        (
            live.instances
                .iter()
                .filter(|it| !live.is_current(it))
                .count(),
            live.instances.len(),
        )
    });
    let outdated = |remedy: &str| {
        let message = format!("{old} of {all} instances have another image or size; {remedy}");
        Err(NotReady::info(Reason::ScaleSetModelOutOfDate, message))
    };

    let updated = match updating {
        _ if old > 0 && input.has_rollouts() => outdated("they are being replaced"),
        _ if old > 0 => outdated("delete their Machines to be rid of them"),
        // Scaling up is an update too, but the replica count's condition describes it better.
        Some(update) if count.is_ok() => {
            Err(NotReady::info(Reason::ScaleSetModelOutOfDate, update))
        }
        _ => Ok(()),
    };
    // A pool without rollouts is ready even if some instances are outdated.
    match old > 0 && !input.has_rollouts() && updating.is_none() {
        true => plan.conditions.inform(SCALE_SET_MODEL_UPDATED, updated),
        false => plan.conditions.add(SCALE_SET_MODEL_UPDATED, updated),
    }
    plan.conditions.add(SCALE_SET_DESIRED_REPLICAS, count);
}

/// `Ok` if the pool has exactly the `wanted` number of instances, and all are ready.
fn check_replicas(wanted: usize, members: &[PoolMember]) -> Readiness {
    let (all, ready) = (
        members.len(),
        members.iter().filter(|it| it.ready && !it.leaving).count(),
    );
    if (all, ready) == (wanted, wanted) {
        return Ok(());
    }
    let named = |is: fn(&PoolMember) -> bool, what: &str| {
        Some(format!(
            "; {} {what}",
            members.iter().find(|it| is(it))?.name
        ))
    };
    let detail = named(|it| it.leaving, "is being drained and deleted")
        .or_else(|| named(PoolMember::is_broken, "has failed in Azure"))
        .or_else(|| named(|it| !it.ready, "has no ready Node yet"));
    let reason = if all > wanted {
        Reason::ScaleSetScalingDown
    } else {
        Reason::ScaleSetScalingUp
    };
    let message = format!(
        "{wanted} instances are wanted, {all} exist and {ready} are ready{}",
        detail.unwrap_or_default()
    );
    Err(NotReady::info(reason, message))
}
