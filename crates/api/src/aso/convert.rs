//! Conversion of ASO objects between API versions.
//!
//! Every version keeps every field, so nothing is lost and we never fill a property bag. We do read
//! the `$propertyBag` in which upstream ASO stores the fields that its storage version lacks.

use capz_json::text;
use serde_json::{Map, Value};

use super::kinds::{Kind, STORAGE, kind_of};
use crate::Fault;
use crate::infrastructure::non_empty;

const ORIGINAL_VERSION: &str = "originalVersion";
const PROPERTY_BAG: &str = "$propertyBag";

/// Converts an object to another `group/version` of its kind.
///
/// When converting to a storage version, `spec.originalVersion` records the source version.
pub fn convert(mut object: Value, to_api_version: &str) -> Result<Value, Fault> {
    let (kind, from) = kind_of(&object)?;
    let from = from.to_owned();
    let to = kind.version_in(to_api_version)?;
    if from == to {
        return Ok(object);
    }
    for section in ["spec", "status"] {
        let Some(section) = object.get_mut(section) else {
            continue;
        };
        if from.ends_with(STORAGE) && !to.ends_with(STORAGE) {
            unpack_bags(section);
        }
        if let Some(fields) = section.as_object_mut() {
            rename_field(kind, to, fields);
        }
    }
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
        if !to.ends_with(STORAGE) {
            spec.remove(ORIGINAL_VERSION);
        } else if !from.ends_with(STORAGE) {
            spec.insert(ORIGINAL_VERSION.to_owned(), from.into());
        }
    }
    object["apiVersion"] = to_api_version.into();
    Ok(object)
}

/// The object in the version that it was last written in, which decides the ARM API version.
pub fn to_original(object: Value) -> Result<Value, Fault> {
    let (kind, version) = kind_of(&object)?;
    let Some(base) = version.strip_suffix(STORAGE) else {
        return Ok(object);
    };
    let original = non_empty(text(&object["spec"][ORIGINAL_VERSION])).unwrap_or(base);
    let api_version = format!("{}/{}", kind.group, original.trim_end_matches(STORAGE));
    convert(object, &api_version).map_err(|fault| Fault {
        field: format!("spec.{ORIGINAL_VERSION}"),
        ..fault
    })
}

/// Renames the one key of `spec` and `status` that a version spells in its own way.
fn rename_field(kind: &Kind, version: &str, fields: &mut Map<String, Value>) {
    const USUAL: &str = "applicationGatewayIPConfigurations";
    const IN_2020: &str = "applicationGatewayIpConfigurations";
    let (old, new) = match version.trim_end_matches(STORAGE) {
        "v1api20201101" => (USUAL, IN_2020),
        _ => (IN_2020, USUAL),
    };
    if kind.name == "VirtualNetworksSubnet"
        && !fields.contains_key(new)
        && let Some(value) = fields.remove(old)
    {
        fields.insert(new.to_owned(), value);
    }
}

fn unpack_bags(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            // A tag may have the same name, but its value is a string.
            if fields.get(PROPERTY_BAG).is_some_and(Value::is_object)
                && let Some(Value::Object(bag)) = fields.remove(PROPERTY_BAG)
            {
                for (name, stored) in bag {
                    fields
                        .entry(camel_case(&name))
                        .or_insert_with(|| parse_bag_value(stored));
                }
            }
            fields.values_mut().for_each(unpack_bags);
        }
        Value::Array(items) => items.iter_mut().for_each(unpack_bags),
        _ => {}
    }
}

fn camel_case(name: &str) -> String {
    let mut chars = name.chars();
    let first = chars.next().map(|first| first.to_ascii_lowercase());
    first.into_iter().chain(chars).collect()
}

/// A bag holds strings as they are and all else as JSON text, and only a schema could tell the two
/// apart for certain. No field of these kinds is a fraction, so `1.30` is a version.
fn parse_bag_value(stored: Value) -> Value {
    stored
        .as_str()
        .and_then(|text| serde_json::from_str::<Value>(text).ok())
        .filter(|parsed| !parsed.is_f64())
        .unwrap_or(stored)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::aso::KINDS;

    #[test]
    fn every_version_survives_storage() {
        for kind in KINDS {
            for version in kind.versions {
                let written = json!({
                    "apiVersion": format!("{}/{version}", kind.group),
                    "kind": kind.name,
                    "spec": {"unheardOf": [{"a": null}, 1.5], "tags": {"$propertyBag": "x"}},
                    "status": {"id": "x"},
                });
                let stored = convert(written.clone(), &kind.storage_api_version()).unwrap();
                assert_eq!(stored["spec"]["originalVersion"], *version);
                assert_eq!(to_original(stored).unwrap(), written);
            }
        }
    }

    #[test]
    fn a_field_is_spelt_as_each_version_spells_it() {
        let written = json!({
            "apiVersion": "network.azure.com/v1api20201101",
            "kind": "VirtualNetworksSubnet",
            "spec": {"applicationGatewayIpConfigurations": [1]},
        });
        let stored = convert(written.clone(), "network.azure.com/v20250301storage").unwrap();
        assert_eq!(
            stored["spec"]["applicationGatewayIPConfigurations"],
            json!([1])
        );
        assert_eq!(to_original(stored).unwrap(), written);
    }

    #[test]
    fn fields_in_upstreams_property_bags_are_restored() {
        let stored = json!({
            "apiVersion": "containerservice.azure.com/v1api20250801storage",
            "kind": "ManagedCluster",
            "spec": {
                "originalVersion": "v20251002preview",
                "dnsPrefix": "kept",
                "$propertyBag": {
                    "DnsPrefix": "stale",
                    "EnableNamespaceResources": "true",
                    "Outer": r#"{"$propertyBag":{"MaxCount":"3"}}"#,
                },
                "agentPoolProfiles": [{"$propertyBag": {"Mode": "User", "Version": "1.30"}}],
            },
        });
        assert_eq!(
            to_original(stored).unwrap()["spec"],
            json!({
                "dnsPrefix": "kept",
                "enableNamespaceResources": true,
                "outer": {"maxCount": 3},
                "agentPoolProfiles": [{"mode": "User", "version": "1.30"}],
            })
        );
    }

    #[test]
    fn converting_between_storage_versions_keeps_the_original_version() {
        let stored = json!({
            "apiVersion": "network.azure.com/v1api20240301storage",
            "kind": "VirtualNetwork",
            "spec": {"originalVersion": "v1api20201101"},
        });
        let moved = convert(stored, "network.azure.com/v20250301storage").unwrap();
        assert_eq!(moved["spec"]["originalVersion"], "v1api20201101");
    }
}
