//! The CRDs of the ASO kinds. Only the fields that all kinds share have a schema; the API server
//! preserves the rest.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Map, Value, json};

use super::kinds::{KINDS, Kind, Owner, STORAGE, Store, arm_api_version};

/// One definition for each kind.
pub fn crds() -> Vec<CustomResourceDefinition> {
    KINDS.iter().map(crd).collect()
}

fn crd(kind: &Kind) -> CustomResourceDefinition {
    let mut versions = Vec::new();
    for name in kind.versions {
        versions.push(version(kind, name));
        versions.push(version(kind, &format!("{name}{STORAGE}")));
    }
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "listKind": format!("{}List", kind.name),
                "plural": kind.plural,
                "singular": kind.name.to_lowercase(),
                "categories": ["azure", kind.group.trim_end_matches(".azure.com")],
            },
            "conversion": crate::crd::conversion(),
            "versions": versions,
        },
    });
    serde_json::from_value(definition).expect("the definitions are well formed")
}

fn version(kind: &Kind, name: &str) -> Value {
    let columns = ["Ready", "Severity", "Reason", "Message"].map(crate::crd::ready_column);
    let is_storage = name.ends_with(STORAGE);
    let description = if is_storage {
        let kind = kind.name;
        format!("The form in which a {kind} is stored. Manifests use the other versions.")
    } else {
        let (arm_type, api_version) = (kind.arm_type, arm_api_version(name).unwrap_or_default());
        format!("An Azure resource of type {arm_type}, at API version {api_version}.")
    };
    json!({
        "name": name,
        "served": true,
        "storage": name == kind.storage_version(),
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": object(&description, json!({
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": if is_storage { stored_spec() } else { spec(kind) },
            "status": status(),
        }))},
    })
}

fn stored_spec() -> Value {
    preserve_unknown(object(
        "The spec as it was written.",
        json!({"originalVersion": string("The version that the object was written in, which Azure is called with.")}),
    ))
}

fn spec(kind: &Kind) -> Value {
    let mut fields = json!({
        "azureName": string("The resource's name in Azure. Defaults to the object's name."),
        "operatorSpec": operator_spec(kind),
    });
    if kind.owner != Owner::Subscription {
        fields["owner"] = owner(kind);
    }
    preserve_unknown(object(
        "The resource as it should be. Fields not listed here are those of Azure's API, as Azure Service Operator spells them.",
        fields,
    ))
}

fn owner(kind: &Kind) -> Value {
    let mut fields = json!({
        "name": string("The name of the owner's object, in this namespace."),
        "armId": string("The owner's Azure resource ID, when it has no object."),
    });
    if kind.owner == Owner::Any {
        fields["group"] = string("The API group of the owner's object.");
        fields["kind"] = string("The kind of the owner's object.");
    }
    let owner = kind.owner_kind().map_or("resource", |owner| owner.name);
    let description = format!("The {owner} that this resource belongs to.");
    object(&description, fields)
}

fn operator_spec(kind: &Kind) -> Value {
    let mut fields = json!({});
    for store in [Store::Secret, Store::ConfigMap] {
        let destination = json!({
            "name": string(&format!("The {store}'s name, in this namespace.")),
            "key": string("The key to write."),
        });
        let export = object("Where to write it.", destination.clone());
        let exports = kind
            .exported(store)
            .map(|it| (it.field.to_owned(), export.clone()));
        let exports = Map::from_iter(exports);
        if !exports.is_empty() {
            fields[store.exports_key()] =
                object(&format!("Values to copy into {store}s."), exports.into());
        }
        let mut expression = destination;
        expression["value"] = string(
            "A CEL expression over `self`: a string, or a map of strings if `key` is unset.",
        );
        fields[store.expressions_key()] = json!({
            "type": "array",
            "description": format!("Computed values to write into {store}s."),
            "items": {"type": "object", "properties": expression},
        });
    }
    if kind.name == "RoleAssignment" {
        fields["namingConvention"] =
            string("How the default azureName is chosen: `stable` (the default) or `random`.");
    }
    object("Instructions for the operator, not sent to Azure.", fields)
}

fn status() -> Value {
    let text = json!({"type": "string"});
    preserve_unknown(object(
        "The resource as Azure last reported it.",
        json!({
            "id": string("The Azure resource ID."),
            "conditions": {
                "type": "array",
                "description": "Holds one condition, Ready.",
                "items": {
                    "type": "object",
                    "required": ["lastTransitionTime", "reason", "status", "type"],
                    "properties": {
                        "type": text,
                        "status": text,
                        "severity": text,
                        "reason": text,
                        "message": text,
                        "observedGeneration": {"type": "integer", "format": "int64"},
                        "lastTransitionTime": {"type": "string", "format": "date-time"},
                    },
                },
            },
        }),
    ))
}

fn string(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn object(description: &str, properties: Value) -> Value {
    json!({"type": "object", "description": description, "properties": properties})
}

fn preserve_unknown(mut schema: Value) -> Value {
    schema["x-kubernetes-preserve-unknown-fields"] = true.into();
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_crd_has_one_storage_version_and_fits_a_client_side_apply() {
        for crd in crds() {
            let stored: Vec<_> = crd.spec.versions.iter().filter(|v| v.storage).collect();
            assert!(matches!(stored[..], [version] if version.name.ends_with(STORAGE)));
            // kubectl keeps a copy in an annotation, and annotations are limited to 256 kB.
            assert!(serde_json::to_vec(&crd).unwrap().len() < 64_000);
        }
    }
}
