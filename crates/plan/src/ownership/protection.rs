//! Deletion protection, which an object has by its own annotation or inherits from its Cluster or
//! MachinePool.

use capz_api::admission::is_protected;
use capz_api::names::annotation::{DELETION_PROTECTION, PROTECTED_BY};
use kube_core::ObjectMeta;
use serde_json::Value;

use crate::ownership::deletion::Spared;
use crate::ownership::object::AsoObject;

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(metadata.annotations.as_ref()?.get(key)?)
}

/// The kind and name of an object, if it has the annotation.
fn if_annotated(kind: &str, metadata: &ObjectMeta) -> Option<String> {
    let name = metadata.name.as_deref()?;
    is_protected(annotation(metadata, DELETION_PROTECTION)).then(|| format!("{kind} {name}"))
}

/// The protected parent of `object`, given with its kind. Once the parent is gone, the annotation
/// [`PROTECTED_BY`] on `object` counts.
pub fn inherited(object: &ObjectMeta, kind: &str, parent: Option<&ObjectMeta>) -> Option<String> {
    match parent {
        Some(parent) => if_annotated(kind, parent),
        None => annotation(object, PROTECTED_BY).map(str::to_owned),
    }
}

/// Why `object`'s resources must stay, if it or its parent is protected.
pub fn of(
    kind: &str,
    object: &ObjectMeta,
    parent_kind: &str,
    parent: Option<&ObjectMeta>,
) -> Option<Spared> {
    if_annotated(kind, object)
        .or_else(|| inherited(object, parent_kind, parent))
        .map(Spared::Protected)
}

/// For manifests: an object, then its MachinePool and its Cluster. The nearest annotation counts, as
/// it does at admission.
pub fn of_manifests<'a>(chain: impl IntoIterator<Item = &'a Value>) -> Option<String> {
    let (object, value) = chain
        .into_iter()
        .find_map(|it| Some((it, AsoObject(it).annotation(DELETION_PROTECTION)?)))?;
    is_protected(Some(value)).then(|| AsoObject(object).kind_and_name())
}
