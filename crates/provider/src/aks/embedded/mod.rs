//! The AzureASOManaged kinds, which embed their ASO objects in `spec.resources`.

mod adoption;
mod cluster;
mod control_plane;
mod machine_pool;
mod takeover;

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_api::aso::{self, Reason};
use capz_api::infrastructure::{AzureAsoManagedControlPlane, Kind};
use capz_api::names::annotation::OWNED_ASO_KINDS;
use capz_api::names::condition::READY;
use capz_plan::kinds::embedded::{self, MANAGED_CLUSTER};
use capz_plan::ownership::survey::Extent;
use capz_runtime::conditions::Severity;
use capz_runtime::{Error, Metrics, Object};
use futures::future::BoxFuture;
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use crate::context::Context;
use crate::driver::{self, Run};
use crate::family::{Member, name_of, type_of};
use crate::operator::id_of;
use crate::ownership::removal::Remover;
use crate::ownership::{claims, restraints};
use crate::stall::{Problem, Stall};
use crate::verdicts::{DELETING, Verdicts};

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    let mut tasks = vec![
        driver::task::<cluster::ManagedCluster>(ctx, metrics).await?,
        driver::task::<control_plane::ControlPlane>(ctx, metrics).await?,
        driver::task::<machine_pool::MachinePool>(ctx, metrics).await?,
    ];
    tasks.extend(adoption::tasks(ctx, metrics).await?);
    Ok(tasks)
}

/// The types that the object has embedded, by its record. Entries read `Kind.version.group`.
fn types(run: &Run) -> Vec<GroupVersionKind> {
    types_of(&run.object)
}

fn types_of(object: &Object) -> Vec<GroupVersionKind> {
    let entries = object
        .annotation(OWNED_ASO_KINDS)
        .unwrap_or_default()
        .split(';');
    let parsed = entries.filter_map(|entry| {
        let (kind, rest) = entry.split_once('.')?;
        let (version, group) = rest.split_once('.')?;
        Some(GroupVersionKind::gvk(group, version, kind))
    });
    parsed.collect()
}

/// The patch that makes these the types on record.
fn recording(types: impl Iterator<Item = GroupVersionKind>) -> Value {
    let entries: BTreeSet<_> = types
        .map(|type_| format!("{}.{}.{}", type_.kind, type_.version, type_.group))
        .collect();
    let text = Some(Vec::from_iter(entries).join(";")).filter(|text| !text.is_empty());
    json!({"metadata": {"annotations": {OWNED_ASO_KINDS: text}}})
}

/// The live object for the first of `resources` that is of this AKS kind.
async fn live(run: &Run<'_>, resources: &[Value], kind: &str) -> Result<Option<Member>, Error> {
    match embedded::find(resources, kind) {
        Some(resource) => {
            run.family()
                .find(&type_of(resource), name_of(resource))
                .await
        }
        None => Ok(None),
    }
}

async fn managed_cluster(
    run: &Run<'_>,
    control_plane: &AzureAsoManagedControlPlane,
) -> Result<Option<Member>, Error> {
    live(run, &control_plane.spec.resources, MANAGED_CLUSTER).await
}

/// The AKS kind whose first resource was planned from its own status, and that object as it was
/// seen. A newer one fails the pass: the plan may not fit it.
type Basis<'a> = (&'static str, Option<&'a Member>);

/// Makes the object's ASO objects exactly `resources`. It stalls until all are ready.
async fn keep(
    run: &mut Run<'_>,
    resources: &[Value],
    basis: Option<Basis<'_>>,
    remover: &mut Remover,
) -> Result<(), Stall> {
    // A type is on record before any object of it exists, so that none can be orphaned.
    let recorded = types(run);
    run.patch(&recording(
        resources.iter().map(type_of).chain(recorded.clone()),
    ))
    .await?;

    let (mut statuses, mut verdicts) = (Vec::new(), Verdicts::default());
    for resource in resources {
        let found = match basis {
            Some((kind, seen)) if embedded::find(resources, kind) == Some(resource) => {
                seen.cloned()
            }
            _ => (run.family().find(&type_of(resource), name_of(resource))).await?,
        };
        let outcome = keep_one(run, resource, found).await;
        statuses.push(status_of(
            &type_of(resource),
            name_of(resource),
            outcome.is_ok(),
        ));
        verdicts.add(READY, outcome)?;
    }

    let mut dropped = run.family().members(&recorded).await?;
    dropped.retain(|member| {
        let type_ = type_of(&member.value);
        !resources.iter().any(|resource| {
            let wanted = type_of(resource);
            (&wanted.group, &wanted.kind, name_of(resource))
                == (&type_.group, &type_.kind, member.object.name())
        })
    });
    statuses.extend(
        dropped
            .iter()
            .map(|member| status_of(&type_of(&member.value), member.object.name(), false)),
    );
    run.set_status(json!({"resources": statuses}));
    let pruned = prune(run, dropped, resources, remover).await;
    if pruned.is_ok() {
        run.patch(&recording(resources.iter().map(type_of))).await?;
    }
    verdicts.add(READY, pruned)?;
    verdicts.into_result()
}

/// Deletes the objects that have left `resources`. One that may just have been renamed waits until its
/// successor shows which resource it stands for.
async fn prune(
    run: &Run<'_>,
    dropped: Vec<Member>,
    resources: &[Value],
    remover: &mut Remover,
) -> Result<(), Stall> {
    let family = run.family();
    for old in dropped
        .iter()
        .filter(|old| old.view().delete_action().is_none())
    {
        let name = old.view().id().map(|id| id.name().to_lowercase());
        let is_alike = |new: &&Value| {
            new["kind"] == old.object.kind
                && aso::azure_name(new).map(|it| it.to_lowercase()) == name
        };
        for new in resources.iter().filter(is_alike) {
            let found = family.find(&type_of(new), name_of(new)).await?;
            if found.is_none_or(|found| found.view().id().is_none()) {
                let message = format!(
                    "{}: waiting for {} to take its place",
                    old.label(),
                    name_of(new)
                );
                return Err(Problem::info(DELETING, message).into());
            }
        }
    }
    remover.remove(&family, dropped, &Extent::default()).await
}

/// An object's `spec.owner` cannot change. If it now names another object for the same parent, the
/// object is made again.
async fn follow_owner(run: &Run<'_>, member: &mut Member, wanted: &Value) -> Result<(), Stall> {
    let [was, is] = [&member.value, wanted].map(|object| object["spec"]["owner"]["name"].as_str());
    let parent = member.view().id().and_then(|id| id.parent());
    let (Some(name), Some(parent), true) = (
        is,
        parent,
        was.is_some() && was != is && !member.object.is_deleting(),
    ) else {
        return Ok(());
    };
    for cache in claims::caches(run.ctx).await? {
        let is_of_its_kind = !cache.tied_to(parent.as_str()).is_empty();
        let named = run
            .pass
            .get(&cache, run.object.namespace(), name)
            .filter(|_| is_of_its_kind);
        if named.is_some_and(|named| id_of(&named).as_ref() == Some(&parent)) {
            run.family().replace(member).await?;
            return Err(Error::Superseded.into());
        }
    }
    Ok(())
}

async fn keep_one(run: &Run<'_>, resource: &Value, found: Option<Member>) -> Result<(), Stall> {
    let family = run.family();
    let member = match found {
        None => family.create(resource, None).await?,
        Some(mut member) => {
            if let Some(problem) = rival(run, &member) {
                return Err(problem.into());
            }
            takeover::note_pause(run, &mut member).await?;
            follow_owner(run, &mut member, resource).await?;
            family.update(&mut member, resource).await?;
            member
        }
    };
    let Some(mut problem) = family.problem(&member) else {
        return Ok(());
    };
    // These are the usual course of things, and must not hide the fault of what is waited for.
    let waits = [Reason::WaitingForOwner, Reason::ReconciliationBlocked];
    let is_awaited =
        member.view().is_on_trial() && problem.reason == Reason::AzureResourceNotFound.as_str();
    if is_awaited || waits.iter().any(|wait| wait.as_str() == problem.reason) {
        problem.severity = Severity::Info;
    }
    Err(problem.into())
}

/// The conflict, if another object controls `member`.
fn rival(run: &Run, member: &Member) -> Option<Problem> {
    let other = member.object.controller()?;
    let message = format!(
        "{} is controlled by {} {}; embed it in one object only",
        member.label(),
        other.kind,
        other.name
    );
    (!run.family().controls(member)).then(|| Problem::error("ResourceConflict", message))
}

fn status_of(type_: &GroupVersionKind, name: &str, ready: bool) -> Value {
    let version = type_.version.trim_end_matches("storage");
    json!({"resource": {"group": type_.group, "version": version, "kind": type_.kind, "name": name}, "ready": ready})
}

/// The AzureASOManagedCluster, if the whole cluster is going. It takes over the objects of the control
/// plane and of the pools, and is told their types first.
async fn heir(run: &Run<'_>, types: &[GroupVersionKind]) -> Result<Option<Arc<Object>>, Error> {
    let Some(heir) = run
        .unfinished(Kind::AsoManagedCluster)
        .await?
        .pop()
        .filter(|_| run.is_ending())
    else {
        return Ok(None);
    };
    let patch = recording(types_of(&heir).into_iter().chain(types.iter().cloned()));
    run.ctx
        .cache(Kind::AsoManagedCluster)
        .await?
        .patch(&heir, &patch)
        .await
        .map(Some)
}

/// Deletes all objects of an infrastructure cluster or a control plane.
async fn remove_all(
    run: &Run<'_>,
    members: Vec<Member>,
    remover: &mut Remover,
) -> Result<(), Stall> {
    let extent = Extent {
        is_whole_cluster: true,
        hold: restraints::of_cluster(run, &run.object),
        ..Extent::default()
    };
    remover.remove(&run.family(), members, &extent).await
}
