//! Everything that exists only to read what upstream CAPZ stored. The oldest release that we take over
//! is 1.17.

use capz_api::infrastructure::{AzureMachine, Kind};
use capz_api::names::annotation::{LAST_APPLIED_TAGS, LAST_APPLIED_VM_TAGS};
use capz_api::names::label::{CLUSTER_NAME, LEGACY_OWNED};
use capz_api::names::{finalizer, tag};
use capz_json::{items, text};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::ObjectMeta;
use serde_json::{Value, json};

use crate::azure::{SSH_PURPOSE, SSH_RULE};
use crate::json::items_mut;
use crate::ownership::Basis;
use crate::ownership::object::{AsoObject, Owner};

/// Whether an ASO object has the label with which upstream marked its objects before it set owners.
pub fn has_legacy_label(object: &ObjectMeta, cluster: &str) -> bool {
    object
        .labels
        .as_ref()
        .and_then(|labels| labels.get(LEGACY_OWNED))
        .is_some_and(|owner| owner == cluster)
}

/// The patch that removes the AzureCluster finalizer, which early upstream releases put on control
/// planes.
pub fn without_early_finalizer(finalizers: &[String]) -> Value {
    let mut rest = finalizers.to_vec();
    rest.retain(|held| held != finalizer::AZURE_CLUSTER);
    json!({"metadata": {"finalizers": rest}})
}

/// The fields that upstream may have generated in an ASO object and that we may have to remove, in the form
/// of the annotation [`GENERATED`](crate::children::GENERATED).
pub(crate) fn generated_fields(object: &Value) -> Value {
    let tags = AsoObject(object).stored(LAST_APPLIED_TAGS);
    json!({"spec": {"agentPoolProfiles": 0, "count": 0, "tags": tags.unwrap_or(json!({}))}})
}

/// The tags that upstream last put on a machine's virtual machine.
pub(crate) fn vm_tags(machine: &AzureMachine) -> Option<Value> {
    serde_json::from_str(machine.annotation(LAST_APPLIED_VM_TAGS)?).ok()
}

/// Whether upstream's field manager applied the reconcile policy of an embedded object, which it does
/// to pause the object. Upstream does not save the earlier policy, and relies on its next apply to drop
/// `skip`.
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

/// The owner of an ASO object that has only an owner reference, and not our owner annotation.
pub(crate) fn owner(object: AsoObject) -> Option<Owner> {
    let metadata = &object.0["metadata"];
    let reference = items(&metadata["ownerReferences"]).find(|it| it["controller"] == true)?;
    Some(Owner {
        kind: Kind::named(text(&reference["kind"]))?.name().to_owned(),
        name: text(&reference["name"]).to_owned(),
        cluster: text(&metadata["labels"][CLUSTER_NAME]).to_owned(),
    })
}

/// For an ASO object without an ownership record: if it was allowed to write its resource, that is ours.
pub(crate) fn ownership_basis(object: AsoObject) -> Basis {
    match object.id().is_some() && object.allows_writes() {
        true => Basis::Inherited,
        false => Basis::Unknown,
    }
}

/// Removes the tag with the cluster's namespace from `wanted` if the `existing` ASO object lacks it. An
/// external service operator would write to Azure just to add it.
pub fn omit_cluster_tag(wanted: &mut Value, existing: &Value) {
    if let Some(Value::Object(tags)) = wanted.pointer_mut("/spec/tags")
        && existing["spec"]["tags"][tag::CLUSTER].is_null()
    {
        tags.remove(tag::CLUSTER);
    }
}

/// Keeps the older default security rule, which allows SSH from anywhere, if Azure has it. Running
/// clusters may rely on it, so the current default rule must not replace it.
pub(crate) fn keep_open_ssh(desired: &mut Value, observed: &mut Value) {
    let is_default = |rule: &Value, purpose: &str| {
        rule["name"] == SSH_RULE && rule["properties"]["description"] == purpose
    };
    let live = items(&observed["properties"]["securityRules"]);
    let mut earlier = live.filter(|rule| is_default(rule, "Allow SSH"));
    if earlier.any(|rule| rule["properties"]["sourceAddressPrefix"] == "*") {
        let wanted = items_mut(desired.pointer_mut("/properties/securityRules"));
        for rule in wanted.filter(|rule| is_default(rule, SSH_PURPOSE)) {
            rule["properties"]["description"] = "Allow SSH".into();
            rule["properties"]["sourceAddressPrefix"] = "*".into();
        }
    }
}

/// Whether a controller has already reconciled an AzureCluster or an AzureManagedControlPlane. If it
/// lacks the node-role-scope annotation, it dates from when nodes got a role on the whole subscription.
pub(crate) fn was_reconciled(cluster: &ObjectMeta) -> bool {
    let ours = [finalizer::AZURE_CLUSTER, finalizer::MANAGED_CONTROL_PLANE];
    let mut finalizers = cluster.finalizers.iter().flatten();
    finalizers.any(|held| ours.contains(&held.as_str()))
}
