//! Fetches the input for the deletion of an ASO object.

use capz_api::infrastructure::Kind;
use capz_arm::ArmId;
use capz_plan::kinds::aso::deletion::{Input, Step, check_contents, plan};
use capz_plan::kinds::embedded::MANAGED_CLUSTER;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy, DeleteAction};
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::json;

use crate::context::Context;
use crate::execute::aso::other_claims;
use crate::scope::is_unfinished;
use crate::shared::aso_metadata::head;

/// A [`Step::Delete`] that this returns has been checked against the other objects, and says what may be deleted.
pub(super) async fn next_step(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    default_policy: &DefaultPolicy,
) -> Result<Step, Error> {
    let own = head(object);
    let action = AsoObject(&own).delete_action();
    let input = Input {
        object: AsoObject(&own),
        default_policy,
        has_owner: !matches!(action, Some(DeleteAction::Delete(_) | DeleteAction::Keep))
            && has_owner(ctx, pass, object).await?,
        has_holder: match &action {
            Some(DeleteAction::GoesWith(holder)) => has_object(ctx, pass, object, holder).await?,
            _ => false,
        },
    };
    let (id, decided) = match plan(&input) {
        Step::Delete(id, decided) => (id, decided),
        other => return Ok(other),
    };
    let within = other_claims::within(ctx, &id).await?;
    let others = within
        .iter()
        .map(|(_, other)| other)
        .filter(|other| other.uid() != object.uid());
    // The status of an AKS cluster names its node group.
    let others = Vec::from_iter(others.map(|other| {
        if other.kind == MANAGED_CLUSTER {
            other.value()
        } else {
            head(other)
        }
    }));
    Ok(match check_contents(&input, &id, decided, &others) {
        Ok(owned) => Step::Delete(id, Some(owned)),
        Err(reason) => Step::Spare(reason),
    })
}

/// Whether the object's namespace still has an object of the same owner for `holder`.
async fn has_object(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    holder: &ArmId,
) -> Result<bool, Error> {
    let owner_of = |it: &Object| (it.namespace().to_owned(), AsoObject(&head(it)).owner());
    let owner = owner_of(object);
    for cache in ctx.aso_caches().await? {
        for other in cache.tied_to(holder.as_str()) {
            if owner_of(&other) == owner {
                return Ok(pass.get(&cache, other.namespace(), other.name()).is_some());
            }
        }
    }
    Ok(false)
}

/// Whether the object that generated or embedded this one is there to decide.
async fn has_owner(ctx: &Context, pass: &ReconcileContext, object: &Object) -> Result<bool, Error> {
    let owner = AsoObject(&head(object)).owner();
    let Some((kind, name)) = owner.and_then(|it| Some((Kind::named(&it.kind)?, it.name))) else {
        return Ok(false);
    };
    let cache = match ctx.cache(kind).await {
        Err(Error::Unlistable { unserved: true, .. }) => return Ok(false),
        other => other?,
    };
    let owner = pass.get(&cache, object.namespace(), &name);
    Ok(owner.is_some_and(|owner| is_unfinished(&owner)))
}

/// Keeps the garbage collector from deleting the user's own objects below one that goes without its
/// resource. Their resources would be deleted with them.
pub(super) async fn free_children(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
) -> Result<(), Error> {
    for cache in ctx.aso_caches().await? {
        for child in pass
            .owned_by(&cache, object)
            .iter()
            .filter(|child| !child.is_deleting())
        {
            let rest = Vec::from_iter(
                child
                    .owners()
                    .iter()
                    .filter(|owner| owner.uid != object.uid()),
            );
            cache
                .patch(child, &json!({"metadata": {"ownerReferences": rest}}))
                .await?;
        }
    }
    Ok(())
}
