//! What a stored object becomes when a manifest is applied to it.

use capz_json::{fields_of, items, text};
use serde_json::{Map, Value, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// `stored` with the fields of `manifest`, and without those that its predecessor had and it lacks. That
/// predecessor is `earlier`, or else what kubectl or the API server has noted.
pub fn applied(stored: &Value, manifest: &Value, earlier: Option<&Value>) -> Value {
    let noted = || {
        let by_kubectl =
            serde_json::from_str(text(&stored["metadata"]["annotations"][LAST_APPLIED]));
        applied_on_server(stored, manifest).or(by_kubectl.ok())
    };
    let earlier = earlier.cloned().or_else(noted).unwrap_or_default();
    let mut object = stored.clone();
    for section in ["spec", "data", "stringData", "binaryData"] {
        if let Value::Object(fields) = &mut object {
            apply(fields, section, manifest, &earlier);
        }
    }
    for section in ["labels", "annotations"] {
        if let Value::Object(metadata) = &mut object["metadata"] {
            apply(
                metadata,
                section,
                &manifest["metadata"],
                &earlier["metadata"],
            );
        }
    }
    object
}

/// Applies the member `key` of `new` to `fields`. Others may have added to a map that has left `new`.
fn apply(fields: &mut Map<String, Value>, key: &str, new: &Value, earlier: &Value) {
    let (value, was) = (&new[key], &earlier[key]);
    match (fields.get_mut(key), value) {
        (Some(Value::Object(inner)), Value::Object(_) | Value::Null)
            if value.is_object() || fields_of(was).next().is_some() =>
        {
            for (key, _) in fields_of(was).chain(fields_of(value)) {
                apply(inner, key, value, was);
            }
            if inner.is_empty() && value.is_null() {
                fields.remove(key);
            }
        }
        (_, Value::Null) if was.is_null() && new.get(key).is_none() => {}
        (_, Value::Null) => drop(fields.remove(key)),
        _ => drop(fields.insert(key.to_owned(), value.clone())),
    }
}

/// The fields of the deployment tool whose last apply has the most in common with `manifest`.
fn applied_on_server(stored: &Value, manifest: &Value) -> Option<Value> {
    let entries = items(&stored["metadata"]["managedFields"]).filter(|entry| {
        let manager = text(&entry["manager"]);
        let is_controller = ["capi-", "capz-"].iter().any(|it| manager.starts_with(it));
        // Helm 3 patches, but it removes what has left a chart just as an apply does.
        (entry["operation"] == "Apply" && !is_controller || manager == "helm")
            && entry["apiVersion"] == manifest["apiVersion"]
            && entry["subresource"].is_null()
    });
    let fields = entries.map(|entry| field_names(&entry["fieldsV1"]));
    fields.max_by_key(|fields| in_common(fields, manifest))
}

/// The object that a set of managed fields describes, with `true` for each value and for each list.
fn field_names(managed: &Value) -> Value {
    let names = fields_of(managed)
        .filter_map(|(key, inner)| Some((key.strip_prefix("f:")?, field_names(inner))));
    Some(Value::from_iter(names))
        .filter(|it| *it != json!({}))
        .unwrap_or(json!(true))
}

fn in_common(fields: &Value, manifest: &Value) -> usize {
    let shared =
        fields_of(fields).filter_map(|(key, inner)| Some(1 + in_common(inner, manifest.get(key)?)));
    shared.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(metadata: Value) -> Value {
        let spec = json!({"tags": {"ours": "1", "theirs": "2"}, "sku": {"tier": "Free"}, "dnsPrefix": "x"});
        json!({"apiVersion": "v1", "metadata": metadata, "spec": spec, "status": {"ready": true}})
    }

    #[test]
    fn only_what_the_earlier_manifest_had_is_removed() {
        let earlier = json!({"spec": {"tags": {"ours": "1"}, "sku": {"tier": "Free"}}});
        let fields =
            json!({"f:spec": {"f:tags": {"f:ours": {}}, "f:sku": {".": {}, "f:tier": {}}}});
        let managed = |manager: &str, fields: Value| json!({"manager": manager, "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields});
        let by_controller = managed("capi-topology", json!({"f:spec": {"f:dnsPrefix": {}}}));
        let manifest = json!({"apiVersion": "v1", "spec": {"version": "2"}});
        for (metadata, earlier) in [
            (json!({}), Some(&earlier)),
            (
                json!({"annotations": {LAST_APPLIED: earlier.to_string()}}),
                None,
            ),
            (
                json!({"managedFields": [managed("kustomize-controller", fields), by_controller]}),
                None,
            ),
        ] {
            let object = applied(&stored(metadata), &manifest, earlier);
            assert_eq!(
                object["spec"],
                json!({"tags": {"theirs": "2"}, "dnsPrefix": "x", "version": "2"})
            );
            assert_eq!(object["status"]["ready"], true);
        }
    }

    #[test]
    fn without_an_earlier_manifest_only_a_null_removes() {
        let object = applied(&stored(json!({})), &json!({"spec": {"sku": null}}), None);
        assert_eq!(
            object["spec"],
            json!({"tags": {"ours": "1", "theirs": "2"}, "dnsPrefix": "x"})
        );
    }
}
