//! The power state of a VM or a scale set instance, which only its instance view shows.

use serde_json::{Value, json};

use super::instance::INSTANCE;
use super::machine::VM;
use super::scale_set;
use crate::arm::{Arm, RequestContext, Stored};
use crate::json::Json;
use crate::wire::{Outcome, Reply, Request};

const DEALLOCATED: &str = "deallocated";

pub(super) fn get(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    Ok(Reply::json(200, view(&*arm.find(ctx.id)?)))
}

/// Adds the instance view to a machine's body, if the request has `$expand=instanceView`.
pub(crate) fn expand(stored: &Stored, request: &Request, mut body: Value) -> Value {
    let is_asked =
        || (request.parameter("$expand")).is_some_and(|it| it.eq_ignore_ascii_case("instanceView"));
    if (stored.is(&VM) || stored.is(&INSTANCE)) && is_asked() {
        body.set("properties.instanceView", view(stored));
    }
    body
}

pub(super) fn deallocate(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    arm.act(ctx, 30, |arm| {
        for instance in scale_set::instances(arm, &*arm.find(ctx.id)?) {
            arm.store
                .edit(&instance.id, |stored| stored.notes.set(DEALLOCATED, true));
        }
        Ok(vec![ctx.id.clone()])
    })
}

fn view(machine: &Stored) -> Value {
    let state = machine.state.to_lowercase();
    let power = match &*state {
        _ if machine.notes.has(DEALLOCATED) => DEALLOCATED,
        "creating" => "starting",
        _ => "running",
    };
    let level = if state == "failed" { "Error" } else { "Info" };
    json!({
        "computerName": machine.body.at("properties.osProfile.computerName"),
        "platformFaultDomain": 0,
        "platformUpdateDomain": 0,
        "statuses": [
            {"code": format!("ProvisioningState/{state}"), "level": level, "displayStatus": format!("Provisioning {state}")},
            {"code": format!("PowerState/{power}"), "level": "Info", "displayStatus": format!("VM {power}")},
        ],
    })
}
