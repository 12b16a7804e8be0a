//! The two versions of AzureCluster. They differ in the status alone: Cluster API's contract
//! v1beta2 wants the failure domains as a list, and stored objects have a map.

use serde_json::{Map, Value, json};

use crate::infrastructure::VERSION;

/// The version with a list of failure domains. It is served, but not stored. It must rank below
/// v1beta1: clients such as the cluster autoscaler read every kind of a group in its highest version.
pub(crate) const LIST_VERSION: &str = "v1alpha2";
/// What release 2.1 called that version. It is not served, but stays in the CRD: the managed fields
/// of stored objects name it, and the API server converts to it for each server-side apply.
pub(crate) const RETIRED_VERSION: &str = "v1beta2";

const DOMAINS: &str = "failureDomains";

/// Converts `object` to `api_version`: the list version, the retired version or the storage version.
pub(crate) fn convert_cluster(object: &mut Map<String, Value>, api_version: &str) {
    object.insert("apiVersion".into(), api_version.into());
    let Some(Value::Object(status)) = object.get_mut("status") else {
        return;
    };
    let as_list = !api_version.ends_with(VERSION);
    let domains = match status.remove(DOMAINS) {
        Some(Value::Object(map)) if as_list => Some(to_list(map)).filter(|list| *list != json!([])),
        Some(Value::Array(list)) if !as_list => Some(to_map(list)),
        other => other,
    };
    status.extend(domains.map(|domains| (DOMAINS.to_owned(), domains)));

    // An external manager of the infrastructure may set only one of the two flags.
    let provisioned = status.get("initialization").map(|i| &i["provisioned"]);
    match (status.get("ready"), provisioned) {
        (Some(Value::Bool(true)), None | Some(Value::Null)) if as_list => {
            status.insert("initialization".into(), json!({"provisioned": true}));
        }
        (None, Some(Value::Bool(true))) if !as_list => {
            status.insert("ready".into(), true.into());
        }
        _ => {}
    }
}

fn to_list(map: Map<String, Value>) -> Value {
    let mut entries: Vec<_> = map.into_iter().collect();
    entries.sort_by(|(a, _), (b, _)| a.cmp(b));
    let named = entries.into_iter().map(|(name, mut domain)| {
        if let Value::Object(fields) = &mut domain {
            fields.insert("name".into(), name.into());
        }
        domain
    });
    named.collect()
}

fn to_map(list: Vec<Value>) -> Value {
    let keyed = list.into_iter().filter_map(|mut domain| {
        let name = domain.as_object_mut()?.remove("name")?;
        Some((name.as_str()?.to_owned(), domain))
    });
    keyed.collect()
}
