//! What becomes of the resource of an ASO object that is being deleted.

use std::collections::HashSet;

use capz_api::infrastructure::Kind;
use capz_arm::ArmId;
use capz_plan::ownership::contents::{Holdings, node_group};
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy, DeleteAction};
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::json;

use crate::context::Context;
use crate::driver::is_unfinished;
use crate::ownership::claims::{self, head};

pub(super) enum Step {
    /// The engine deletes the resource, unless it finds it or something in it to be another's.
    Delete(Holdings),
    Spare(Spared),
    /// The object goes without a request.
    Drop {
        resource_stays: bool,
    },
    /// The object's owner has yet to decide.
    Wait,
}

pub(super) async fn next_step(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    default: &DefaultPolicy,
) -> Result<Step, Error> {
    let own = head(object);
    let view = AsoObject(&own);
    let Some(id) = view.id() else {
        return Ok(Step::Drop {
            resource_stays: true,
        });
    };
    let decided = match view.delete_action().filter(|_| view.is_owned()) {
        Some(DeleteAction::Delete(holdings)) => Some(holdings),
        Some(DeleteAction::Keep) => {
            return Ok(Step::Drop {
                resource_stays: true,
            });
        }
        Some(DeleteAction::GoesWith(holder)) if !has_object(ctx, pass, object, &holder).await? => {
            return Ok(Step::Drop {
                resource_stays: false,
            });
        }
        _ if !view.is_owned() => None,
        _ if has_owner(ctx, pass, object).await? => return Ok(Step::Wait),
        _ => {
            return Ok(Step::Drop {
                resource_stays: true,
            });
        }
    };
    if !view.policy(default).may_write() && decided.is_none() {
        return Ok(Step::Drop {
            resource_stays: false,
        });
    }
    if let Some(restraint) = view.restraint(default) {
        return Ok(Step::Spare(restraint));
    }

    // The garbage collector takes the objects that name this one as their owner.
    let (mut going, cluster) = (HashSet::from([object.uid().to_owned()]), view.cluster());
    let mut holdings = Holdings {
        cluster: view.generated_by(),
        workload_group: view.generated_by().map(|_| id.clone()),
        ..Holdings::default()
    };
    for (_, other) in claims::within(ctx, &id).await? {
        let other_head = head(&other);
        let other_view = AsoObject(&other_head);
        let Some(other_id) = other_view.id().filter(|_| other.uid() != object.uid()) else {
            continue;
        };
        let is_sibling = cluster.is_some() && other_view.cluster() == cluster;
        let follows = other.is_deleting() && other.namespace() == object.namespace()
            || other.owners().iter().any(|it| going.contains(&it.uid));
        let goes = is_sibling || decided.is_none() && follows && !other_view.is_owned();
        let is_ours =
            other_view.record().basis.is_or_will_be_ours() || other_view.claim().is_adopted;
        let reason = match goes {
            true => other_view
                .restraint(default)
                .filter(|_| is_ours && decided.is_none()),
            false => other_view.keeps(&id, cluster.as_ref()),
        };
        match reason {
            Some(reason) if other_id == id => return Ok(Step::Spare(reason)),
            Some(_) => return Ok(Step::Spare(Spared::Holds(other_id))),
            None if goes => {
                going.insert(other.uid().to_owned());
                if is_ours {
                    holdings
                        .node_groups
                        .extend(node_group(&other_id, &other.field("status")));
                    holdings.known.insert(other_id);
                }
            }
            None => {}
        }
    }
    Ok(Step::Delete(decided.unwrap_or(holdings)))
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
    for cache in claims::caches(ctx).await? {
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
    for cache in claims::caches(ctx).await? {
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
