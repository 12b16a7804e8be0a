//! Creates, updates and deletes an owner's ASO objects to match its `spec.resources`.

use capz_api::aso;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{ResourceName, ResourceStatus};
use capz_json::group_of;
use capz_plan::children;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::embedded;
use capz_plan::kinds::embedded::plan::Embedded;
use capz_plan::ownership::survey::DeletionScope;
use capz_runtime::Error;
use kube::core::GroupVersionKind;
use serde_json::Value;

use super::{other_controller, takeover, types_of, types_patch};
use crate::error::ReconcileError;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects, Start, name_of, type_of};
use crate::execute::aso::removal::Remover;
use crate::scope::Scope;
use crate::shared::aso_metadata::id_of;

/// An AKS kind, and the version of its first embedded object that the planner saw. If the object has
/// changed since, the plan may be stale, and the pass ends with a conflict.
type PlannedFrom<'a> = (&'static str, Option<&'a LiveObject>);

/// Applies each of `resources`, deletes the objects that are no longer among them, and returns the
/// status of both.
pub(super) async fn embed(
    scope: &mut Scope<'_>,
    resources: &[Value],
    planned_from: Option<PlannedFrom<'_>>,
    remover: &mut Remover,
) -> Result<Embedded, Error> {
    // A type is recorded before any object of it exists, so that none can be orphaned.
    let recorded = types_of(&scope.object);
    scope
        .patch(&types_patch(
            resources.iter().map(type_of).chain(recorded.clone()),
        ))
        .await?;
    let (mut statuses, mut unready) = (Vec::new(), Vec::new());
    for resource in resources {
        let readiness = scope.readiness_of(
            apply(
                scope,
                resource,
                planned_from.filter(|(kind, _)| embedded::find(resources, kind) == Some(resource)),
            )
            .await,
        )?;
        statuses.push(status_of(resource, readiness.is_ok()));
        unready.extend(readiness.err());
    }

    let mut dropped = OwnedAsoObjects::of(scope).members(&recorded).await?;
    let is_same = |a: &Value, b: &Value| {
        (group_of(a), &a["kind"], name_of(a)) == (group_of(b), &b["kind"], name_of(b))
    };
    dropped.retain(|live| {
        !resources
            .iter()
            .any(|resource| is_same(resource, &live.value))
    });
    statuses.extend(dropped.iter().map(|live| status_of(&live.value, false)));
    match scope.readiness_of(prune(scope, dropped, resources, remover).await)? {
        Ok(()) => {
            scope
                .patch(&types_patch(resources.iter().map(type_of)))
                .await?
        }
        Err(why) => unready.push(why),
    }
    Ok(Embedded {
        statuses,
        readiness: NotReady::worst(unready),
    })
}

async fn apply(
    scope: &Scope<'_>,
    resource: &Value,
    planned_from: Option<PlannedFrom<'_>>,
) -> Result<(), ReconcileError> {
    let owned = OwnedAsoObjects::of(scope);
    let found = match planned_from {
        Some((_, planned_from)) => planned_from.cloned(),
        None => owned.find(&type_of(resource), name_of(resource)).await?,
    };
    let live = match found {
        None => owned.create(resource, Start::Unblocked).await?,
        Some(mut live) => {
            other_controller(scope, &live).map_or(Ok(()), Err)?;
            takeover::mark_upstream_pause(scope, &mut live).await?;
            recreate_if_owner_renamed(scope, &mut live, resource).await?;
            owned.update(&mut live, resource).await?;
            live
        }
    };
    scope.remaining.lock().extend(live.remaining());
    Ok(owned
        .readiness(&live)
        .map_err(|why| children::for_embedded_object(why, live.view()))?)
}

/// Deletes the objects that have left `resources`. One that may just have been renamed waits until its
/// successor has a resource ID.
async fn prune(
    scope: &Scope<'_>,
    dropped: Vec<LiveObject>,
    resources: &[Value],
    remover: &mut Remover,
) -> Result<(), ReconcileError> {
    let owned = OwnedAsoObjects::of(scope);
    for old in dropped
        .iter()
        .filter(|old| old.view().delete_action().is_none())
    {
        let name = old.view().id().map(|id| id.name().to_lowercase());
        let has_same_azure_name = |new: &&Value| {
            new["kind"] == *old.object.kind
                && aso::azure_name(new).map(|it| it.to_lowercase()) == name
        };
        for new in resources.iter().filter(has_same_azure_name) {
            let found = owned.find(&type_of(new), name_of(new)).await?;
            if found.is_none_or(|found| found.view().id().is_none()) {
                let message = format!(
                    "{}: waiting for {} to take its place",
                    old.label(),
                    name_of(new)
                );
                return Err(NotReady::info(Reason::Deleting, message).into());
            }
        }
    }
    remover
        .remove(&owned, dropped, &DeletionScope::default())
        .await
}

/// An object's `spec.owner` cannot change. If it now names another object for the same parent, the
/// object is deleted and recreated, without touching the Azure resource.
async fn recreate_if_owner_renamed(
    scope: &Scope<'_>,
    live: &mut LiveObject,
    wanted: &Value,
) -> Result<(), ReconcileError> {
    let [old_owner, new_owner] =
        [&live.value, wanted].map(|object| object["spec"]["owner"]["name"].as_str());
    let parent = live.view().id().and_then(|id| id.parent());
    let (Some(name), Some(parent), true) = (
        new_owner,
        parent,
        old_owner.is_some() && old_owner != new_owner && !live.object.is_deleting(),
    ) else {
        return Ok(());
    };
    for cache in scope.ctx.aso_caches().await? {
        let is_of_its_kind = !cache.by_resource_id(parent.as_str()).is_empty();
        let named = scope
            .pass
            .get(&cache, scope.object.namespace(), name)
            .filter(|_| is_of_its_kind);
        if named.is_some_and(|named| id_of(&named).as_ref() == Some(&parent)) {
            OwnedAsoObjects::of(scope).replace(live).await?;
            return Err(Error::Superseded.into());
        }
    }
    Ok(())
}

fn status_of(object: &Value, ready: bool) -> ResourceStatus {
    let GroupVersionKind {
        group,
        version,
        kind,
    } = type_of(object);
    let version = version.trim_end_matches("storage").to_owned();
    ResourceStatus {
        resource: ResourceName {
            group,
            version,
            kind,
            name: name_of(object).to_owned(),
        },
        ready,
    }
}
