//! An object's metadata, in about a third of the memory that `ObjectMeta` takes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::pairs::Pairs;

/// It lacks `managedFields`, which are often half of an object, and of no use to a controller.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generate_name: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Time>,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub labels: Pairs,
    #[serde(skip_serializing_if = "Pairs::is_empty")]
    pub annotations: Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finalizers: Option<Box<[String]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_references: Option<Box<[OwnerReference]>>,
}

impl Metadata {
    /// A copy in the type that kube and the planners take.
    pub fn expanded(&self) -> ObjectMeta {
        ObjectMeta {
            generate_name: self.generate_name.as_deref().map(str::to_owned),
            uid: self.uid.clone(),
            generation: self.generation,
            creation_timestamp: self.creation_timestamp.clone(),
            deletion_timestamp: self.deletion_timestamp.clone(),
            labels: self.labels.to_map(),
            annotations: self.annotations.to_map(),
            finalizers: self.finalizers.clone().map(Vec::from),
            owner_references: self.owner_references.clone().map(Vec::from),
            name: self.name.clone().map(String::from),
            namespace: self.namespace.clone().map(String::from),
            resource_version: self.resource_version.clone().map(String::from),
            ..ObjectMeta::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_reads_and_writes_as_kubernetes_own_type_does() {
        let stored = json!({
            "name": "a", "generateName": "b", "namespace": "c", "uid": "d", "resourceVersion": "7",
            "generation": 2, "creationTimestamp": "2026-01-02T03:04:05Z",
            "deletionTimestamp": "2026-01-02T03:04:06Z", "finalizers": ["held"],
            "labels": {"empty": "", "é": "ü"}, "annotations": {"z": "{\"a\": 1}", "a": "1"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Secret", "name": "e", "uid": "f"}],
        });
        let metadata = Metadata::deserialize(&stored).unwrap();
        assert_eq!(json!(metadata), stored);
        assert_eq!(json!(metadata.expanded()), stored);
        let found = ["empty", "é", "emptyé", ""].map(|key| metadata.labels.get(key));
        assert_eq!(found, [Some(""), Some("ü"), None, None]);

        let bare = json!({"labels": null, "creationTimestamp": null, "managedFields": [{}]});
        assert_eq!(json!(Metadata::deserialize(&bare).unwrap()), json!({}));
    }
}
