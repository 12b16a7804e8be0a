//! Takes over embedded objects that upstream paused. Upstream does not record their earlier policy, and
//! relies on its next server-side apply to drop the `skip`.

use capz_api::aso::Policy;
use capz_api::names::annotation::PRE_PAUSE_POLICY;
use capz_plan::children::GENERATED;
use capz_runtime::Error;
use kube::Api;
use kube::api::DynamicObject;
use serde_json::json;

use crate::context::FIELD_MANAGER;
use crate::execute::aso::objects::{LiveObject, type_of};
use crate::scope::Scope;

/// Marks an object that upstream paused, so that it is resumed like one that we paused. Only the field
/// manager tells it apart from a user's own `skip`.
pub(super) async fn mark_upstream_pause(
    scope: &Scope<'_>,
    member: &mut LiveObject,
) -> Result<(), Error> {
    let object = &member.object;
    let is_known = [GENERATED, PRE_PAUSE_POLICY]
        .iter()
        .any(|key| object.annotation(key).is_some());
    if is_known || Policy::of(&member.value) != Some(Policy::Skip) {
        return Ok(());
    }
    // Caches drop the managed fields.
    let cache = scope.ctx.aso_objects(&type_of(&member.value)).await?;
    let client = scope.ctx.caches.client().clone();
    let api = Api::<DynamicObject>::namespaced_with(client, object.namespace(), cache.resource());
    let found = api.get_metadata(object.name()).await;
    let found = found.map_err(|error| Error::kube(format!("read {object}"), error))?;
    if (found.metadata.managed_fields.iter().flatten())
        .any(|entry| capz_plan::takeover::is_pause(entry, FIELD_MANAGER))
    {
        let patch = json!({"metadata": {"annotations": {PRE_PAUSE_POLICY: ""}}});
        member.patch(&patch).await?;
    }
    Ok(())
}
