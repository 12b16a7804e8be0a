//! Who else in this management cluster has an object for a resource.

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_api::aso;
use capz_api::infrastructure::Kind;
use capz_arm::ArmId;
use capz_plan::ownership::ClusterId;
use capz_plan::ownership::object::AsoObject;
use capz_runtime::{Cache, Error, Object, ReconcileContext};
use serde_json::{Value, json};

use crate::context::Context;
use crate::direct::has_journals;
use crate::family::Member;

/// The kind and metadata of an object, which cost far less than the whole.
pub(crate) fn head(object: &Object) -> Value {
    json!({"kind": object.kind, "metadata": object.metadata})
}

/// Whoever claims the resource of `object` before it. The pass runs again when that one changes.
pub(crate) fn earlier_claim(
    pass: &ReconcileContext,
    cache: &Cache,
    object: &Object,
    id: &ArmId,
) -> Option<String> {
    let mut others = cache.tied_to(id.as_str());
    others.retain(|other| other.uid() != object.uid());
    if others.is_empty() {
        return None;
    }
    let (own, heads) = (
        head(object),
        Vec::from_iter(others.iter().map(|other| head(other))),
    );
    let first = AsoObject(&own).earlier_claim(heads.iter().map(AsoObject))?;
    let name = first.0["metadata"]["name"].as_str()?;
    pass.get(cache, first.namespace(), name)
        .map(|_| first.holder())
}

/// The caches in which any object for an Azure resource would be. Of an external operator's kinds,
/// only those that clusters are built from are watched.
pub(crate) async fn caches(ctx: &Context) -> Result<Vec<Cache>, Error> {
    let mut caches = Vec::new();
    if ctx.settings.external_operator {
        let self_managed = capz_plan::kinds::self_managed::cluster::child_types();
        let mut types = capz_plan::kinds::aks::child_types(&Default::default());
        types.extend(
            self_managed
                .into_iter()
                .filter(|type_| ["NatGateway", "BastionHost"].contains(&type_.kind.as_str())),
        );
        for type_ in &types {
            caches.extend(ctx.aso_objects_if_served(type_).await?);
        }
    } else {
        for kind in aso::KINDS.iter() {
            caches.push(ctx.stored(kind).await?);
        }
    }
    Ok(caches)
}

/// The objects for `id` and for all below it, parents first.
pub(crate) async fn within(ctx: &Context, id: &ArmId) -> Result<Vec<(Cache, Arc<Object>)>, Error> {
    let mut found = Vec::new();
    for cache in caches(ctx).await? {
        let objects = cache.tied_within(id.as_str());
        found.extend(objects.into_iter().map(|object| (cache.clone(), object)));
    }
    found.sort_by_cached_key(|(_, object)| crate::operator::id_of(object));
    Ok(found)
}

/// The objects other than `own` that keep any of `targets` from being deleted by `deleter`.
pub(crate) async fn keepers(
    ctx: &Context,
    targets: &BTreeSet<ArmId>,
    own: &[Member],
    deleter: &ClusterId,
) -> Result<Vec<Member>, Error> {
    let mut keepers: Vec<Member> = Vec::new();
    for target in targets {
        for (cache, object) in within(ctx, target).await? {
            let is_known = own
                .iter()
                .chain(&keepers)
                .any(|known| known.object.uid() == object.uid());
            if !is_known
                && AsoObject(&head(&object))
                    .keeps(target, Some(deleter))
                    .is_some()
            {
                keepers.push(Member::new(&cache, object));
            }
        }
    }
    Ok(keepers)
}

/// The self-managed cluster of another namespace that has the name and the group of `own`, and came
/// first. The two would give their resources the same names and the same upstream tag.
pub(crate) async fn earlier_namesake(
    ctx: &Context,
    pass: &ReconcileContext,
    own: &Object,
    cluster: &ClusterId,
    group: &ArmId,
) -> Result<Option<ClusterId>, Error> {
    let types = capz_plan::kinds::self_managed::cluster::child_types();
    let Some(groups) = ctx.aso_objects_if_served(&types[0]).await? else {
        return Ok(None);
    };
    let azure_clusters = ctx.cache(Kind::Cluster).await?;
    let rank = |it: &Object| {
        (
            !has_journals(it),
            it.metadata.creation_timestamp.clone(),
            it.namespace().to_owned(),
        )
    };
    for other in groups.tied_to(group.as_str()) {
        if other.namespace() != own.namespace()
            && let Some(owner) = AsoObject(&head(&other)).owner()
            && (owner.kind.as_str(), &owner.cluster) == (Kind::Cluster.name(), &cluster.name)
            && let Some(found) = pass.get(&azure_clusters, other.namespace(), &owner.name)
            && rank(&found) < rank(own)
        {
            return Ok(Some(ClusterId::new(other.namespace(), &owner.cluster)));
        }
    }
    Ok(None)
}
