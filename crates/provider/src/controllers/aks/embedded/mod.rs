//! The AzureASOManaged kinds, which embed their ASO objects in `spec.resources`.

mod adoption;
mod apply;
mod cluster;
mod control_plane;
mod machine_pool;
mod takeover;

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureAsoManagedControlPlane, Kind};
use capz_api::names::annotation::OWNED_ASO_KINDS;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::embedded::{self, MANAGED_CLUSTER};
use capz_plan::ownership::survey::DeletionScope;
use capz_runtime::{Error, Metrics, Object};
use futures::future::BoxFuture;
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use crate::context::Context;
use crate::controllers::infra;
use crate::error::ReconcileError;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects, name_of, type_of};
use crate::execute::aso::removal::Remover;
use crate::scope::Scope;

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    let mut tasks = vec![
        infra::task::<cluster::ManagedCluster>(ctx, metrics).await?,
        infra::task::<control_plane::ControlPlane>(ctx, metrics).await?,
        infra::task::<machine_pool::MachinePool>(ctx, metrics).await?,
    ];
    tasks.extend(adoption::tasks(ctx, metrics).await?);
    Ok(tasks)
}

/// The ASO types that the object has embedded, from its annotation. Entries read `Kind.version.group`.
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

/// The patch that stores these types in the annotation that [`types_of`] reads.
fn types_patch(types: impl Iterator<Item = GroupVersionKind>) -> Value {
    let entries: BTreeSet<_> = types
        .map(|type_| format!("{}.{}.{}", type_.kind, type_.version, type_.group))
        .collect();
    let text = Some(Vec::from_iter(entries).join(";")).filter(|text| !text.is_empty());
    json!({"metadata": {"annotations": {OWNED_ASO_KINDS: text}}})
}

/// The live object for the first of `resources` that is of this AKS kind.
async fn live(
    scope: &Scope<'_>,
    resources: &[Value],
    kind: &str,
) -> Result<Option<LiveObject>, Error> {
    match embedded::find(resources, kind) {
        Some(resource) => {
            OwnedAsoObjects::of(scope)
                .find(&type_of(resource), name_of(resource))
                .await
        }
        None => Ok(None),
    }
}

async fn managed_cluster(
    scope: &Scope<'_>,
    control_plane: &AzureAsoManagedControlPlane,
) -> Result<Option<LiveObject>, Error> {
    live(scope, &control_plane.spec.resources, MANAGED_CLUSTER).await
}

/// The conflict, if another object controls the ASO object `member`.
fn other_controller(scope: &Scope, member: &LiveObject) -> Option<NotReady> {
    let other = member.object.controller()?;
    let message = format!(
        "{} is controlled by {} {}; embed it in one object only",
        member.label(),
        other.kind,
        other.name
    );
    (!OwnedAsoObjects::of(scope).controls(member))
        .then(|| NotReady::error(Reason::ResourceConflict, message))
}

/// The AzureASOManagedCluster, if the whole cluster is being deleted. It takes over the ASO objects of
/// the control plane and the pools, so their `types` are first added to its annotation.
async fn new_owner(
    scope: &Scope<'_>,
    types: &[GroupVersionKind],
) -> Result<Option<Arc<Object>>, Error> {
    let Some(new_owner) = scope
        .unfinished(Kind::AsoManagedCluster)
        .await?
        .pop()
        .filter(|_| scope.is_ending())
    else {
        return Ok(None);
    };
    let patch = types_patch(
        types_of(&new_owner)
            .into_iter()
            .chain(types.iter().cloned()),
    );
    scope
        .ctx
        .cache(Kind::AsoManagedCluster)
        .await?
        .patch(&new_owner, &patch)
        .await
        .map(Some)
}

/// Deletes all objects of an infrastructure cluster or a control plane.
async fn remove_all(
    scope: &Scope<'_>,
    members: Vec<LiveObject>,
    remover: &mut Remover,
) -> Result<(), ReconcileError> {
    let deletion_scope = DeletionScope {
        is_whole_cluster: true,
        hold: scope.cluster_protection(&scope.object),
        ..DeletionScope::default()
    };
    remover
        .remove(&OwnedAsoObjects::of(scope), members, &deletion_scope)
        .await
}
