//! Everything that exists only to read what upstream CAPZ stored. The oldest release that we take over
//! is 1.17.

use capz_api::infrastructure::AzureMachine;
use capz_api::names::annotation::{LAST_APPLIED_TAGS, LAST_APPLIED_VM_TAGS};
use capz_api::names::finalizer;
use capz_api::names::label::LEGACY_OWNED;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::ObjectMeta;
use serde_json::{Value, json};

/// Whether an ASO object has the label with which upstream marked its objects before it set owners.
pub fn has_legacy_label(object: &ObjectMeta, cluster: &str) -> bool {
    object
        .labels
        .as_ref()
        .and_then(|labels| labels.get(LEGACY_OWNED))
        .is_some_and(|owner| owner == cluster)
}

/// Upstream put the AzureCluster's finalizer on control planes at first. This patch removes it.
pub fn without_early_finalizer(finalizers: &[String]) -> Value {
    let rest = Vec::from_iter(
        finalizers
            .iter()
            .filter(|held| *held != finalizer::AZURE_CLUSTER),
    );
    json!({"metadata": {"finalizers": rest}})
}

/// The fields that upstream may have generated in an ASO object and that we may have to remove, in the form
/// of the annotation [`GENERATED`](crate::children::GENERATED).
pub(crate) fn generated_fields(object: &Value) -> Value {
    let tags = object["metadata"]["annotations"][LAST_APPLIED_TAGS]
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok());
    json!({"spec": {"agentPoolProfiles": 0, "count": 0, "tags": tags.unwrap_or(json!({}))}})
}

/// The tags that upstream last put on a machine's virtual machine.
pub(crate) fn vm_tags(machine: &AzureMachine) -> Option<Value> {
    serde_json::from_str(machine.annotation(LAST_APPLIED_VM_TAGS)?).ok()
}

/// Whether upstream's field manager applied the reconcile policy of an embedded object, which it does to
/// pause it. It keeps no note of the earlier policy, and counts on its next apply to drop the `skip`.
pub fn is_pause(entry: &ManagedFieldsEntry, field_manager: &str) -> bool {
    let key = format!("f:{}", capz_api::aso::annotation::RECONCILE_POLICY);
    let has_policy = entry
        .fields_v1
        .as_ref()
        .is_some_and(|fields| fields.0["f:metadata"]["f:annotations"][&key].is_object());
    has_policy
        && entry.manager.as_deref() == Some(field_manager)
        && entry.operation.as_deref() == Some("Apply")
}
