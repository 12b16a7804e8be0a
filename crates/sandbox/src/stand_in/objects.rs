//! Making, selecting and reading objects of any kind.

use std::sync::Arc;

use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{Error, Object, Writer};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::CONTROL_PLANE_LABEL;

/// Creates an object of the cache's kind that `owner` controls, from its `metadata` and `spec`.
pub(crate) async fn create(
    cache: &Writer,
    owner: &Object,
    name: &str,
    content: Value,
) -> Result<Arc<Object>, Error> {
    let head = json!({
        "apiVersion": cache.resource().api_version,
        "kind": cache.resource().kind,
        "metadata": {
            "namespace": owner.namespace(),
            "name": name,
            "ownerReferences": [owner.as_owner(true)],
        },
    });
    // The inner merge drops the nulls in `content`, and the outer one keeps it from overriding `head`.
    cache
        .create(&merged(merged(head.clone(), &content), &head))
        .await
}

pub(super) fn merged(mut value: Value, patch: &Value) -> Value {
    capz_json::merge(&mut value, patch);
    value
}

pub(super) fn is_control_plane(machine: &Object) -> bool {
    machine.label(CONTROL_PLANE_LABEL).is_some()
}

pub(crate) fn has_node(machine: &Object) -> bool {
    machine.value()["status"]["nodeRef"].is_object()
}

/// Whether a condition is true.
pub(super) fn is_condition_true(object: &Object, type_: &str) -> bool {
    let conditions = Conditions::of(&object.value());
    conditions.get(type_).is_some_and(Condition::is_true)
}

/// Turns a label selector of `owner` into a predicate. An empty selector matches nothing.
pub(super) fn selection(
    owner: &Object,
    selector: &Value,
) -> Result<impl Fn(&Object) -> bool + use<>, Error> {
    let parsed: LabelSelector = serde_json::from_value(selector.clone()).unwrap_or_default();
    let selector = Selector::try_from(parsed)
        .map_err(|error| Error::Other(format!("the selector of {owner} is invalid: {error}")))?;
    Ok(move |object: &Object| {
        let labels = object.metadata.labels.to_map().unwrap_or_default();
        !selector.selects_all() && selector.matches(&labels)
    })
}

/// The labels that a selector names, in the form that the scale subresource gives them.
pub(crate) fn selector_text(selector: &Value) -> String {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let terms = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
    terms.collect::<Vec<_>>().join(",")
}
