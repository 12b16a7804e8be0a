//! Cheap reads of a cached ASO object.

use capz_api::aso::annotation::RESOURCE_ID;
use capz_arm::ArmId;
use capz_runtime::Object;
use serde_json::{Value, json};

/// The kind and metadata of an object, which cost far less than the whole.
pub(crate) fn metadata_of(object: &Object) -> Value {
    json!({"kind": object.kind, "metadata": object.metadata})
}

/// The ID of a claimed object.
pub(crate) fn id_of(object: &Object) -> Option<ArmId> {
    object.annotation(RESOURCE_ID)?.parse().ok()
}
