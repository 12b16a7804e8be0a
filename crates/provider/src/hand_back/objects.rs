//! What each stored object must become, so that upstream reads it and takes no more liberties with its
//! resource than we did.

use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_api::aso::{Policy, arm_api_version};
use capz_api::names::annotation::{JOURNAL, ORIGINAL_VERSION, PRE_PAUSE_POLICY};
use capz_api::names::{condition, finalizer, label};
use capz_json::{group_of, items, split_api_version, text};
use capz_plan::ownership::Basis;
use capz_plan::ownership::object::{AsoObject, DETACHED, DefaultPolicy};
use serde_json::{Value, json};

use super::schema;
use super::state::{Target, served};
use crate::credentials::identity::{ENVIRONMENT_KEY, IDENTITY_KEY};
use crate::shared::listing::storage;

/// Upstream's ASO serves one cloud, and by default refuses a Secret that names any.
const ENDPOINT_KEYS: [&str; 3] = [
    "AZURE_AUTHORITY_HOST",
    "AZURE_RESOURCE_MANAGER_AUDIENCE",
    "AZURE_RESOURCE_MANAGER_ENDPOINT",
];

/// For an object of any kind.
pub(super) fn with_plain_metadata(object: &Value, target: &Target) -> Value {
    let mut object = object.clone();
    // The garbage collector may take an owner in a version that is no longer served to be gone, and the
    // API server refuses an apply while a field manager names one.
    let kind = object["kind"].clone();
    for list in ["ownerReferences", "managedFields"] {
        let entries = object["metadata"]
            .get_mut(list)
            .and_then(Value::as_array_mut);
        for entry in entries.into_iter().flatten() {
            let named = json!({"apiVersion": entry["apiVersion"], "kind": entry.get("kind").unwrap_or(&kind)});
            if let Some(crd) = target.crd_of(&named)
                && served(crd, split_api_version(text(&named["apiVersion"])).1).is_none()
            {
                entry["apiVersion"] =
                    format!("{}/{}", group_of(&named), text(&storage(crd)["name"])).into();
            }
        }
    }
    let metadata = &mut object["metadata"];
    if let Some(Value::Array(finalizers)) = metadata.get_mut("finalizers") {
        finalizers.retain(|it| it != finalizer::CREDENTIAL);
    }
    // A journal would be out of date at a later takeover. The records of ownership stay true.
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|key, _| !key.starts_with(JOURNAL) && key != ORIGINAL_VERSION);
    }
    if let Some(Value::Object(labels)) = metadata.get_mut("labels") {
        labels.remove(label::CREDENTIAL);
    }
    object
}

/// Whether a credential Secret is one that the manager keeps for a cluster, and upstream will fill again.
pub(super) fn is_generated_credential(secret: &Value) -> bool {
    text(&secret["metadata"]["name"]).ends_with("-aso-secret")
        && secret["metadata"]["ownerReferences"].is_array()
}

pub(super) fn migrate_secret(secret: &mut Value) {
    if is_generated_credential(secret)
        && let Some(Value::Object(data)) = secret.get_mut("data")
    {
        data.retain(|key, _| {
            ![IDENTITY_KEY, ENVIRONMENT_KEY].contains(&key.as_str())
                && !ENDPOINT_KEYS.contains(&key.as_str())
        });
    }
}

/// Upstream sums up all conditions in `Ready`, and would never update those that only we set.
pub(super) fn migrate_conditions(object: &mut Value) {
    if let Some(Value::Array(conditions)) = object.pointer_mut("/status/conditions") {
        conditions.retain(|it| it["type"] == condition::READY);
    }
}

/// The policy under which ASO does to the resource what we would. It knows no record of ownership, and
/// older releases no default.
pub(super) fn policy(object: AsoObject, default: &DefaultPolicy) -> Policy {
    match object.own_policy() {
        Some(Policy::Manage)
            if object.generated_by().is_some() || object.annotation(DETACHED).is_some() =>
        {
            default.policy
        }
        Some(own) => own,
        None if default.policy == Policy::Manage
            && object.record().basis == Basis::Found
            && !object.claim().is_adopted =>
        {
            Policy::DetachOnDelete
        }
        None => default.policy,
    }
}

pub(super) fn migrate_policy(object: &mut Value, default: &DefaultPolicy) {
    let view = AsoObject(object);
    let key = view
        .annotation(PRE_PAUSE_POLICY)
        .map_or(RECONCILE_POLICY, |_| PRE_PAUSE_POLICY);
    let policy = policy(view, default);
    if policy != Policy::Manage || view.annotation(key).is_some() {
        capz_json::merge(
            object,
            &json!({"metadata": {"annotations": {key: policy.as_str(), DETACHED: null}}}),
        );
    }
}

/// The version of `crd` to record as the one that an ASO object was written in.
pub(super) fn original_version<'a>(object: &Value, crd: &'a Value) -> Option<&'a Value> {
    let written = text(&object["spec"]["originalVersion"]);
    let date = |version: &Value| arm_api_version(text(&version["name"]));
    let mut versions = Vec::from_iter(
        items(&crd["spec"]["versions"])
            .filter(|it| it["served"] == true && !text(&it["name"]).ends_with("storage")),
    );
    let is_generated = AsoObject(object).generated_by().is_some();
    let same = served(crd, written).or_else(|| {
        versions
            .iter()
            .copied()
            .find(|it| date(it) == arm_api_version(written))
    });
    if same.is_some() || !(is_generated || written.is_empty()) {
        return same;
    }
    // Upstream writes such an object again, in the version that it uses.
    versions.retain(|it| !text(&it["name"]).contains("preview") || written.contains("preview"));
    versions
        .into_iter()
        .max_by_key(|it| date(it))
        .or_else(|| served(crd, text(&storage(crd)["name"]).trim_end_matches("storage")))
}

/// Fits an ASO object to `crd`, and returns the pointers below `spec` of what is lost by that.
pub(super) fn migrate_content(object: &mut Value, crd: &Value) -> Vec<String> {
    let (Some(original), mut lost) = (original_version(object, crd), Vec::new()) else {
        return Vec::new();
    };
    if let Some(spec) = object.get_mut("spec").filter(|it| it.is_object()) {
        spec["originalVersion"] = original["name"].clone();
        schema::fit(
            spec,
            schema::of(storage(crd), "spec"),
            schema::of(original, "spec"),
            "",
            &mut lost,
        );
    }
    if let Some(status) = object.get_mut("status") {
        schema::fit(
            status,
            schema::of(storage(crd), "status"),
            &Value::Null,
            "",
            &mut Vec::new(),
        );
    }
    lost
}
