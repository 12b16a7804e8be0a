//! Finds the other ASO objects in this management cluster that claim a resource.

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_arm::ArmId;
use capz_plan::ownership::ClusterId;
use capz_plan::ownership::object::AsoObject;
use capz_runtime::{Cache, Error, Object, ReconcileContext};

use crate::context::Context;
use crate::execute::aso::objects::LiveObject;
use crate::shared::aso_metadata::{id_of, metadata_of};

/// The holder of an earlier claim to the resource of `object`. The pass runs again when that one
/// changes.
pub(crate) fn earlier_claim(
    pass: &ReconcileContext,
    cache: &Cache,
    object: &Object,
    id: &ArmId,
) -> Option<String> {
    let mut others = cache.by_resource_id(id.as_str());
    others.retain(|other| other.uid() != object.uid());
    if others.is_empty() {
        return None;
    }
    let own = metadata_of(object);
    let other_metadata = Vec::from_iter(others.iter().map(|other| metadata_of(other)));
    let first = AsoObject(&own).earlier_claim(other_metadata.iter().map(AsoObject))?;
    let name = first.0["metadata"]["name"].as_str()?;
    pass.get(cache, first.namespace(), name)
        .map(|_| first.holder())
}

/// The objects for `id` and for all below it, parents first.
pub(crate) async fn within(ctx: &Context, id: &ArmId) -> Result<Vec<(Cache, Arc<Object>)>, Error> {
    let mut found = Vec::new();
    for cache in ctx.aso_caches().await? {
        let objects = cache.by_resource_id_within(id.as_str());
        found.extend(objects.into_iter().map(|object| (cache.clone(), object)));
    }
    found.sort_by_cached_key(|(_, object)| id_of(object));
    Ok(found)
}

/// The objects other than `own` that keep any of `targets` from being deleted by `deleter`.
pub(crate) async fn other_users(
    ctx: &Context,
    targets: &BTreeSet<ArmId>,
    own: &[LiveObject],
    deleter: &ClusterId,
) -> Result<Vec<LiveObject>, Error> {
    let mut other_users: Vec<LiveObject> = Vec::new();
    for target in targets {
        for (cache, object) in within(ctx, target).await? {
            let mut known = own.iter().chain(&other_users);
            if known.any(|it| it.object.uid() == object.uid()) {
                continue;
            }
            let metadata = metadata_of(&object);
            if AsoObject(&metadata).keeps(target, Some(deleter)).is_some() {
                other_users.push(LiveObject::new(&cache, object));
            }
        }
    }
    Ok(other_users)
}
