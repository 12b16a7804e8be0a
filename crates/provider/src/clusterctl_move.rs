//! Labels the objects that `clusterctl move` would otherwise leave behind.

use std::sync::Arc;

use capz_api::names::label::{CLUSTERCTL, MOVE, MOVE_HIERARCHY};
use capz_runtime::{ApiResource, Error, Object, ReconcileContext, Writer};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::context::Context;

pub(crate) fn is_marked(object: &Object) -> bool {
    object.label(MOVE).is_some() || object.label(MOVE_HIERARCHY).is_some()
}

/// Adds the label that makes `clusterctl move` take a user's object. An owner reference would also
/// work, but would delete the object with its owner.
pub(crate) async fn mark(writer: &Writer, object: &Arc<Object>) -> Result<(), Error> {
    if !is_marked(object) && !object.is_deleting() {
        let label = json!({"metadata": {"labels": {MOVE: ""}}});
        writer.patch_unconditionally(object, &label).await?;
    }
    Ok(())
}

/// Like [`mark`] for a Secret, unless it already moves with an owner.
pub(crate) async fn mark_secret(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    name: &str,
) -> Result<(), Error> {
    match pass.fetch(&ctx.secrets, namespace, name).await? {
        Some(secret) if secret.owners().is_empty() => mark(&ctx.secrets, &secret).await,
        _ => Ok(()),
    }
}

/// The warning for a CRD that lacks clusterctl's label.
pub(crate) fn unlabelled(definition: &str) -> String {
    format!(
        "clusterctl move would leave the objects of {definition} behind; run: kubectl label crd {definition} {CLUSTERCTL}="
    )
}

/// Warns `owner`, once for each kind, if a move would leave objects of that kind behind.
pub(crate) async fn check_crd(ctx: &Context, kind: &ApiResource, owner: &Object) {
    let name = format!("{}.{}", kind.plural, kind.group);
    let is_external = ctx.built_in(&kind.group, &kind.kind).is_none();
    if !(is_external && ctx.checked_crds.lock().insert(name.clone())) {
        return;
    }
    let definitions = Api::<CustomResourceDefinition>::all(ctx.caches.client().clone());
    match definitions.get_metadata(&name).await {
        Ok(found) if found.labels().contains_key(CLUSTERCTL) => {}
        Ok(_) => {
            let note = unlabelled(&name);
            ctx.events.warning(owner, "NotMovable", &note).await
        }
        Err(_) => drop(ctx.checked_crds.lock().remove(&name)),
    }
}
