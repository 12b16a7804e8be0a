//! The deletion of an ASO object: asks the planner what becomes of its resource, and detaches its
//! children if the resource stays.

use capz_api::infrastructure::Kind;
use capz_arm::ArmId;
use capz_plan::kinds::aso::deletion::{Input, Step, check_contents, plan};
use capz_plan::kinds::embedded::MANAGED_CLUSTER;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy, DeleteAction};
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::json;

use crate::context::{Context, if_served};
use crate::execute::aso::other_claims;
use crate::scope::is_unfinished;
use crate::shared::aso_metadata::metadata_of;

/// What to do next for an ASO object that is being deleted. A [`Step::Delete`] has been checked against
/// the other objects for the resource and its contents, and says which contents may be deleted with it.
pub(super) async fn next_step(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    default_policy: &DefaultPolicy,
) -> Result<Step, Error> {
    let metadata = metadata_of(object);
    let action = AsoObject(&metadata).delete_action();
    let input = Input {
        object: AsoObject(&metadata),
        default_policy,
        has_owner: !matches!(action, Some(DeleteAction::Delete(_) | DeleteAction::Keep))
            && has_owner(ctx, pass, object).await?,
        has_holder: match &action {
            Some(DeleteAction::GoesWith(holder)) => {
                holder_has_object(ctx, pass, object, holder).await?
            }
            _ => false,
        },
    };
    let (id, decided_by_owner) = match plan(&input) {
        Step::Delete(id, decided_by_owner) => (id, decided_by_owner),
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
            metadata_of(other)
        }
    }));
    Ok(
        match check_contents(&input, &id, decided_by_owner, &others) {
            Ok(owned) => Step::Delete(id, Some(owned)),
            Err(reason) => Step::Spare(reason),
        },
    )
}

/// Whether `holder`, the resource whose deletion also deletes this object's resource, still has an ASO
/// object with the same namespace and owner.
async fn holder_has_object(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    holder: &ArmId,
) -> Result<bool, Error> {
    let owner_of = |it: &Object| AsoObject(&metadata_of(it)).owner();
    let owner = owner_of(object);
    for cache in ctx.aso_caches().await? {
        for other in cache.by_resource_id(holder.as_str()) {
            if other.namespace() == object.namespace() && owner_of(&other) == owner {
                return Ok(pass.get(&cache, other.namespace(), other.name()).is_some());
            }
        }
    }
    Ok(false)
}

/// Whether the object that generated or embedded this one still exists to decide about its resource.
async fn has_owner(ctx: &Context, pass: &ReconcileContext, object: &Object) -> Result<bool, Error> {
    let owner = AsoObject(&metadata_of(object)).owner();
    let Some((kind, name)) = owner.and_then(|it| Some((Kind::named(&it.kind)?, it.name))) else {
        return Ok(false);
    };
    let cache = if_served(ctx.cache(kind).await)?;
    let owner = cache.and_then(|cache| pass.get(&cache, object.namespace(), &name));
    Ok(owner.is_some_and(|owner| is_unfinished(&owner)))
}

/// Removes the owner references to an object that is deleted without its resource. Otherwise the
/// garbage collector would delete the user's own child objects, and with them their resources.
pub(super) async fn orphan_children(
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
