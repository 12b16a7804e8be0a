//! Resource groups, and what ARM offers for a resource of any type: tags and health.

use http::Method;
use jiff::Timestamp;
use serde_json::json;

use super::{Endpoint, Kind, LocationRule, Naming, Pace};
use crate::arm::{Arm, RequestContext};
use crate::id::GROUP_TYPE;
use crate::json::{Json, member};
use crate::wire::{Failure, Outcome, Reply, require};

pub(super) const KINDS: &[&Kind] = &[&GROUP, &PLANTED];

pub(super) const ENDPOINTS: &[Endpoint] = &[
    (Method::GET, "/subscriptions", subscription),
    (
        Method::GET,
        "Microsoft.Resources/resourceGroups/resources/",
        resources,
    ),
    (Method::GET, "/subscriptions/resources/", resources),
    (Method::GET, "Microsoft.Resources/tags", tags),
    (Method::PUT, "Microsoft.Resources/tags", change_tags),
    (Method::PATCH, "Microsoft.Resources/tags", change_tags),
    (
        Method::GET,
        "Microsoft.ResourceHealth/availabilityStatuses",
        health,
    ),
];

pub(super) static GROUP: Kind = Kind {
    name: GROUP_TYPE,
    naming: Naming::Group,
    delete: Pace::slow(202, 15).retry_after(15),
    poll_waits: &[15],
    not_found: Some(|message| Failure::gateway(404, "ResourceGroupNotFound", message)),
    ..Kind::BASE
};

/// A resource of a type that is not modelled, such as a database, which a test has put into a group. It
/// can only be listed, read and deleted.
pub(crate) static PLANTED: Kind = Kind {
    name: "(planted)",
    naming: Naming::Any,
    ..Kind::BASE
};

fn subscription(_: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    Ok(Reply::json(
        200,
        json!({
            "id": ctx.id.as_str(), "subscriptionId": ctx.id.name(), "tenantId": ctx.caller.tenant,
            "displayName": "Simulated", "state": "Enabled",
        }),
    ))
}

fn resources(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    if ctx.request.parameter("$filter").is_some() {
        return Err(Failure::not_simulated("$filter on a list of resources"));
    }
    ctx.id.group().map(|group| arm.find(&group)).transpose()?;
    let tracked = arm
        .store
        .below(ctx.id)
        .filter(|stored| stored.kind.location != LocationRule::Parent && !stored.is(&GROUP));
    let listed = tracked.filter(|stored| !stored.is(&super::compute::INSTANCE));
    Ok(arm.page(
        ctx,
        listed.map(|stored| (stored.id.key(), stored)),
        |stored| {
            let mut summary = json!({
                "id": stored.id.as_str(), "name": stored.id.name(), "type": stored.type_name(),
            "managedBy": arm.show(&stored.id).unwrap_or_default().at("managedBy"),
                "location": stored.body.at("location"), "tags": stored.body.at("tags"),
            });
            summary.drop_nulls();
            summary
        },
    ))
}

fn tags(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let stored = arm.find(&ctx.id.parent())?;
    let mut body = json!({
        "id": ctx.id.as_str(), "name": "default", "type": "Microsoft.Resources/tags",
        "properties": {"tags": stored.body.at("tags")},
    });
    body.drop_nulls();
    Ok(Reply::json(200, body))
}

fn change_tags(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let (stored, body) = (arm.find(&ctx.id.parent())?, ctx.body()?);
    require(
        stored.kind.location != LocationRule::Parent,
        "HttpMethodIsNotSupported",
        format!("{} has no tags.", stored.kind.name),
    )?;
    let operation = if ctx.request.method == Method::PUT {
        "Replace"
    } else {
        body.text("operation")
    };
    require(
        ["Merge", "Replace", "Delete"].contains(&operation),
        "InvalidRequestContent",
        "operation must be Merge, Replace or Delete.",
    )?;
    let given = body
        .at("properties.tags")
        .as_object()
        .cloned()
        .unwrap_or_default();
    let mut all = stored
        .body
        .at("tags")
        .as_object()
        .filter(|_| operation != "Replace")
        .cloned()
        .unwrap_or_default();
    all.retain(|name, _| !given.keys().any(|other| other.eq_ignore_ascii_case(name)));
    if operation != "Delete" {
        all.extend(given);
    }
    let mut all = all.into();
    for (name, value) in arm.settings.policy_tags(&stored.id) {
        *member(&mut all, &name) = value.into();
    }
    arm.set_tags(&stored.id, all)?;
    tags(arm, ctx)
}

fn health(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let stored = arm.find(&ctx.id.parent())?;
    let (state, reason, summary) = match arm.settings.health(&stored.id) {
        Some(health) => (&*health.state, &*health.reason, &*health.summary),
        None => ("Available", "", "No problem is known."),
    };
    Ok(Reply::json(
        200,
        json!({
            "id": ctx.id.as_str(), "name": "current", "type": "Microsoft.ResourceHealth/AvailabilityStatuses",
            "location": stored.body.text("location"),
            "properties": {
                "availabilityState": state, "title": state, "reasonType": reason, "summary": summary,
                "reportedTime": Timestamp::now(),
            },
        }),
    ))
}
