//! Claims an Azure resource for an ASO object: stores its ID on the object before anything is written.

use std::sync::Arc;

use capz_api::aso::{self, annotation, label};
use capz_api::conditions::Reason;
use capz_api::names::annotation::OWNERSHIP;
use capz_arm::ArmId;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aso::{AsoResource, ObjectKey, Owner};
use capz_plan::ownership::object::{AsoObject, annotating};
use capz_plan::ownership::{Basis, OwnershipRecord};
use capz_runtime::{Cache, JOURNAL_PREFIX, Object, ReconcileContext};
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::context::Context;
use crate::credentials;
use crate::error::ReconcileError;
use crate::execute::engine::was_only_refused;
use crate::shared::aso_metadata::{id_of, metadata_of};

const LONGEST_LABEL: usize = 63;

/// The object that an owner or a reference names.
pub(crate) async fn find(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    key: &ObjectKey,
) -> Result<Option<Arc<Object>>, ReconcileError> {
    let type_ = GroupVersionKind::gvk(&key.group, "", &key.kind);
    let cache = ctx.aso_objects_if_served(&type_).await?.ok_or_else(|| {
        let remedy = "name the resource by armId, or install Azure Service Operator with that kind";
        let message = format!("no service operator knows {key}; {remedy}");
        NotReady::error(Reason::ReferenceNotFound, message)
    })?;
    Ok(pass.get(&cache, namespace, &key.name))
}

/// The ASO object that `spec.owner` names: the parent in Azure, not the provider object.
pub(crate) async fn owner_of(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
    resource: &AsoResource,
) -> Result<Option<Arc<Object>>, ReconcileError> {
    match resource.owner() {
        Owner::Object(key) => find(ctx, pass, object.namespace(), key).await,
        Owner::Subscription | Owner::Id(_) => Ok(None),
    }
}

pub(crate) fn is_ready(object: &Object) -> bool {
    let mut bare = json!({});
    bare["status"] = object.field("status");
    !object.is_deleting() && aso::Ready::of(&bare).is_some_and(|ready| ready.ready)
}

/// The ID that the object was claimed with, provided that the credential may act on it.
fn claimed_id(
    object: &Object,
    resource: &AsoResource,
    subscription: &str,
) -> Result<Option<ArmId>, NotReady> {
    if object.annotation(annotation::RESOURCE_ID).is_none() {
        return Ok(None);
    }
    let (key, arm_type) = (annotation::RESOURCE_ID, resource.kind().arm_type);
    let Some(id) = id_of(object).filter(|id| id.has_type(arm_type)) else {
        let message = format!("the annotation {key} is not the ID of a {arm_type}; remove it");
        return Err(NotReady::error(Reason::Failed, message));
    };
    if !id.subscription().eq_ignore_ascii_case(subscription) {
        let message = format!(
            "{id} lies outside the credential's subscription {subscription}; use a credential for its own"
        );
        return Err(NotReady::error(Reason::SubscriptionMismatch, message));
    }
    Ok(Some(id))
}

/// Saves the ID, the finalizer and the owner reference. The owner must be ready the first time.
pub(crate) async fn claim(
    ctx: &Context,
    pass: &ReconcileContext,
    cache: &Cache,
    object: &mut Arc<Object>,
    resource: &AsoResource,
    owner: Option<&Object>,
    subscription: &str,
) -> Result<ArmId, ReconcileError> {
    let id = match claimed_id(object, resource, subscription)? {
        Some(id) => id,
        None => {
            let parent = owner.filter(|owner| is_ready(owner)).and_then(id_of);
            resource.id(subscription, parent.as_ref())?
        }
    };
    let mut patch = claim_patch(ctx, object, resource, owner, &id);
    if let Some(record) = first_record(ctx, pass, object) {
        capz_json::combine(&mut patch, annotating(OWNERSHIP, &record));
    }
    *object = cache.patch(object, &patch).await?;
    Ok(id)
}

/// The ownership record for an object that has none. For an owned object that is only read, the owner
/// writes the record, since upstream's pause looks like any other `skip`.
fn first_record(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
) -> Option<OwnershipRecord> {
    if object.annotation(OWNERSHIP).is_some() {
        return None;
    }
    let metadata = metadata_of(object);
    let default = ctx.default_policy(pass, object.namespace());
    let view = AsoObject(&metadata);
    let may_write = view.own_policy().unwrap_or(default.policy).may_write();
    match view.id() {
        Some(_) if !may_write && view.owner().is_some() => None,
        Some(_)
            if may_write
                && object
                    .annotation(JOURNAL_PREFIX)
                    .is_some_and(was_only_refused) =>
        {
            Some(Basis::Missing.into())
        }
        Some(_) if may_write => Some(view.record()),
        _ => Some(OwnershipRecord::default()),
    }
}

/// Claims an object that is about to be created, if it has no owner or that is ready. That saves one API write.
pub(crate) async fn claim_early(ctx: &Context, pass: &ReconcileContext, wanted: &mut Value) {
    let claimed = async {
        let object = Object::deserialize(&*wanted).ok()?;
        let resource = AsoResource::read(wanted.clone()).ok()?;
        if matches!(resource.owner(), Owner::Subscription) {
            let access = credentials::for_object(ctx, pass, &object).await.ok()?;
            let id = resource.id(&access.subscription, None).ok()?;
            return Some(claim_patch(ctx, &object, &resource, None, &id));
        }
        let owner = owner_of(ctx, pass, &object, &resource).await.ok()??;
        let parent = id_of(&owner).filter(|_| is_ready(&owner))?;
        let id = resource.id(parent.subscription(), Some(&parent)).ok()?;
        Some(claim_patch(ctx, &object, &resource, Some(&owner), &id))
    };
    if let Some(patch) = claimed.await {
        capz_json::merge(wanted, &patch);
    }
}

fn claim_patch(
    ctx: &Context,
    object: &Object,
    resource: &AsoResource,
    owner: Option<&Object>,
    id: &ArmId,
) -> Value {
    let mut metadata = json!({
        "finalizers": object.finalizers_with(aso::FINALIZER),
        "annotations": {
            annotation::RESOURCE_ID: id,
            annotation::OPERATOR_NAMESPACE: ctx.settings.own_namespace,
            // An operation that upstream began is followed through the resource's state.
            annotation::POLLER_RESUME_TOKEN: null,
            annotation::POLLER_RESUME_ID: null,
        },
    });
    if let (Some(owner), Owner::Object(key)) =
        (owner.filter(|owner| !owner.is_deleting()), resource.owner())
    {
        let owned = json!({
            "ownerReferences": object.owners_with(owner.as_owner(false)),
            "labels": {
                label::OWNER_NAME: label_value(owner.name()),
                label::OWNER_GROUP_KIND: label_value(&format!("{}.{}", key.kind, key.group)),
                label::OWNER_UID: owner.uid(),
            },
        });
        capz_json::combine(&mut metadata, owned);
    }
    json!({"metadata": metadata})
}

fn label_value(text: &str) -> &str {
    text[..text.floor_char_boundary(LONGEST_LABEL)].trim_end_matches(['.', '-'])
}
