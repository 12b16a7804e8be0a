//! The events that name what a deletion takes with it, and what it spares.

use capz_arm::ArmId;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::survey::DeletionPlan;
use capz_runtime::Object;

use crate::context::Context;

/// Kubernetes cuts an event's note at 1,024 bytes.
const LONGEST_LIST: usize = 600;

/// Reports a resource that stays in Azure, as a warning if the user may have expected it to go.
pub(crate) async fn spared(ctx: &Context, object: &Object, id: &ArmId, reason: &Spared) {
    let note = format!("{id} stays in Azure: {reason}");
    match reason.is_users_choice() || *reason == Spared::NotOurs {
        true => ctx.events.normal(object, "ResourceSpared", &note).await,
        false => ctx.events.warning(object, "ResourceSpared", &note).await,
    }
}

/// Lists the resources that are deleted with `holder`, in as many events as that takes.
pub(crate) async fn going_with(
    ctx: &Context,
    object: &Object,
    holder: &ArmId,
    plan: &DeletionPlan,
) {
    let mut lists: Vec<String> = Vec::new();
    for name in plan.going_with(holder).into_iter().map(ArmId::short_name) {
        match lists.last_mut() {
            Some(list) if list.len() + name.len() < LONGEST_LIST => list.extend([", ", &name]),
            _ => lists.push(name),
        }
    }
    for list in lists {
        let note = format!("Deleting {} deletes {list}", holder.short_name());
        ctx.events.normal(object, "DeletingContents", &note).await;
    }
}
