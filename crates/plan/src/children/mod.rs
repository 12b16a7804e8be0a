//! How an owner maintains its ASO objects: what to patch, and which reconcile policy to set. All
//! patches are JSON merge patches.

mod common;
mod first_pools;
mod object;
mod policy;
mod readiness;

use capz_api::aso::annotation::CREDENTIAL_FROM;
use capz_api::names::annotation::{INHERITED, OWNER};
use capz_api::names::generated;
use capz_api::names::label::CLUSTER_NAME;
use serde_json::{Value, json};

use crate::ownership::object::{AsoObject, Owner, annotating};

pub use crate::takeover::omit_cluster_tag;
pub(crate) use common::{group_key, name_conflict, private_endpoint, resource_group};
pub use first_pools::{FirstPools, first_pool_id, pool_in_creation};
pub use object::{Child, GROUP_API, Key, object_name};
pub(crate) use object::{ENDPOINT_API, NETWORK_API, reference, references, renamed, types};
pub use policy::{
    awaits_status, drop_managed_fields, has_initial_skip, ownership_patch, pause, policy_patch,
    resume, with_policy,
};
pub use readiness::{for_embedded_object, for_generated_object, readiness, usable};

/// The annotation that lists the fields that the owner last generated. It distinguishes a field that
/// the owner no longer generates from one that a user set on the object.
pub const GENERATED: &str = "capz-rs.infrastructure.cluster.x-k8s.io/generated";

/// Marks an object whose cluster is being deleted. The built-in operator then neither updates its
/// resource nor recreates it.
pub const CLUSTER_DELETING: &str = "capz-rs.infrastructure.cluster.x-k8s.io/ending";

/// A planned object of an AzureManaged kind, with the label and the credential of its cluster.
pub fn of_cluster(planned: &Value, cluster: &str) -> Value {
    let mut object = json!({"metadata": {
        "labels": {CLUSTER_NAME: cluster},
        "annotations": {CREDENTIAL_FROM: generated::aso_credential(cluster)},
    }});
    capz_json::merge(&mut object, planned);
    object
}

/// `wanted` with the annotations that its owner passes on. Its own take precedence.
pub fn with_inherited<'a>(wanted: &Value, of_owner: impl Fn(&str) -> Option<&'a str>) -> Value {
    let mut object = wanted.clone();
    for key in INHERITED
        .into_iter()
        .filter(|key| wanted["metadata"]["annotations"][key].is_null())
    {
        if let Some(value) = of_owner(key) {
            capz_json::merge(
                &mut object,
                &json!({"metadata": {"annotations": {key: value}}}),
            );
        }
    }
    object
}

/// The labels, annotations and spec of `wanted`, plus the [`GENERATED`] annotation that lists them.
pub fn recorded(wanted: &Value) -> Value {
    let metadata = &wanted["metadata"];
    let mut object = json!({});
    let ours = json!({
        "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]},
        "spec": wanted["spec"],
    });
    capz_json::merge(&mut object, &ours);
    let record =
        json!({"metadata": {"annotations": {GENERATED: field_names(&object).to_string()}}});
    capz_json::merge(&mut object, &record);
    object
}

/// `wanted` with the annotations that it has once `owner` has created it.
pub fn as_owned_by(wanted: &Value, owner: &Owner) -> Value {
    let mut object = wanted.clone();
    let record = json!({"metadata": recorded(wanted)["metadata"]});
    capz_json::merge(&mut object, &record);
    capz_json::merge(&mut object, &annotating(OWNER, owner));
    object
}

/// The patch that updates `existing` to match `wanted`. Both must have the same API version.
pub fn patch(existing: &Value, wanted: &Value) -> Value {
    let recorded_fields = AsoObject(existing).stored(GENERATED);
    // An object that upstream generated, or that is being adopted, has no record of ours.
    let earlier = recorded_fields.unwrap_or_else(|| crate::takeover::generated_fields(existing));
    let mut patch = recorded(wanted);
    remove_dropped_fields(&mut patch, &earlier);
    patch
}

/// The `existing` object once its owner has resumed it, and updated it to match `wanted`.
pub fn updated(existing: &Value, wanted: &Value) -> Value {
    let mut object = existing.clone();
    for part in resume(existing)
        .into_iter()
        .chain([patch(existing, wanted)])
    {
        capz_json::merge(&mut object, &part);
    }
    object
}

/// `value` with every value that is not an object replaced by 0, so that only the keys remain.
fn field_names(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), field_names(field)))
            .collect(),
        _ => json!(0),
    }
}

fn remove_dropped_fields(patch: &mut Value, earlier: &Value) {
    let (Value::Object(patch), Value::Object(earlier)) = (patch, earlier) else {
        return;
    };
    for (key, was) in earlier {
        if let Some(field) = patch.get_mut(key) {
            remove_dropped_fields(field, was);
            continue;
        }
        // Other writers add entries to these maps, so only ours are removed. Other fields go entirely.
        let is_shared = ["labels", "annotations", "tags"].contains(&key.as_str());
        let gone = match was.as_object().filter(|_| is_shared) {
            Some(entries) if entries.is_empty() => continue,
            Some(entries) => entries.keys().map(|entry| (entry, Value::Null)).collect(),
            None => Value::Null,
        };
        patch.insert(key.clone(), gone);
    }
}

#[cfg(test)]
mod tests {
    use capz_api::names::annotation::LAST_APPLIED_TAGS;

    use super::*;

    fn patched(mut existing: Value, wanted: &Value) -> Value {
        let patch = patch(&existing, wanted);
        capz_json::merge(&mut existing, &patch);
        existing
    }

    #[test]
    fn a_withdrawn_field_goes_and_a_users_own_stays() {
        let mut existing = recorded(
            &json!({"spec": {"sku": {"tier": "Free"}, "tags": {"ours": "1"}, "location": "a"}}),
        );
        capz_json::merge(
            &mut existing,
            &json!({"spec": {"supportPlan": "LTS", "tags": {"theirs": "2"}}}),
        );

        let after = patched(existing, &json!({"spec": {"location": "a"}}));
        assert_eq!(
            after["spec"],
            json!({"location": "a", "supportPlan": "LTS", "tags": {"theirs": "2"}})
        );
        assert_eq!(
            patched(after.clone(), &json!({"spec": {"location": "a"}})),
            after
        );
    }

    #[test]
    fn an_object_of_upstreams_loses_only_what_upstream_would_have_removed() {
        let existing = json!({
            "metadata": {"annotations": {LAST_APPLIED_TAGS: r#"{"old":"1"}"#}},
            "spec": {"agentPoolProfiles": [{}], "tags": {"old": "1", "other": "2"}, "supportPlan": "LTS"},
        });
        let after = patched(existing, &json!({"spec": {"tags": {"new": "3"}}}));
        assert_eq!(
            after["spec"],
            json!({"tags": {"new": "3", "other": "2"}, "supportPlan": "LTS"})
        );
    }
}
