//! Scale sets, which the cloud provider, autoscalers and policies write too.

use capz_api::names::tag::CUSTOM_DATA_HASH;
use serde_json::{Value, json};

use super::{GENERAL, Rules};
use crate::converge::State;

pub(super) const RULES: Rules = Rules {
    arm_type: "Microsoft.Compute/virtualMachineScaleSets",
    read_only: &[
        "timeCreated",
        "uniqueId",
        "virtualMachineProfile.storageProfile.imageReference.exactVersion",
        "virtualMachineProfile.timeCreated",
    ],
    shared_lists: &[
        "properties.virtualMachineProfile.extensionProfile.extensions",
        "properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations.*.properties.ipConfigurations.*.properties.loadBalancerBackendAddressPools",
    ],
    replaced_whole: &[
        "identity",
        "properties.virtualMachineProfile.storageProfile.imageReference",
        "sku",
    ],
    // A tag with the hash of the bootstrap data shows whether that data is current.
    never_trigger_write: &[
        "properties.virtualMachineProfile.osProfile.adminPassword",
        "properties.virtualMachineProfile.osProfile.customData",
    ],
    counters: &["sku.capacity"],
    align,
    finish: |body| {
        // Azure keeps an identity that is left out.
        if let Value::Object(fields) = body {
            fields.entry("identity").or_insert(json!({"type": "None"}));
        }
    },
    ..GENERAL
};

/// A body without a capacity or without the hash of its bootstrap data keeps Azure's current value.
fn align(desired: &mut Value, observed: &mut Value) {
    // Never lower the capacity: Azure would choose which instances to delete, and the plan is based on
    // an earlier read than this one.
    let capacity = |body: &Value| body["sku"]["capacity"].as_u64();
    if capacity(desired) < capacity(observed)
        && !matches!(State::of(observed), State::Failed(_))
        && let Some(Value::Object(sku)) = desired.get_mut("sku")
    {
        sku.remove("capacity");
    }
    if capacity(desired).is_none()
        && let Some(Value::Object(sku)) = observed.get_mut("sku")
    {
        sku.remove("capacity");
    }
    if let Some(Value::Object(tags)) = desired.get_mut("tags")
        && let Some(hash) = observed["tags"].get(CUSTOM_DATA_HASH)
    {
        tags.entry(CUSTOM_DATA_HASH).or_insert(hash.clone());
    }
}
