//! Converts Azure's answer into the status of an ASO object.

use capz_api::Fault;
use capz_api::aso::Field;
use capz_api::conditions::Reason;
use capz_json::{items, text};
use serde_json::{Value, json};

use super::AsoResource;
use super::body::is_list_of_resources;
use crate::conditions::NotReady;
use crate::json::{Fields, objects_mut};

/// The size limit of a status. A subnet's answer can run to megabytes, which every watcher would get.
const MAX_STATUS_BYTES: usize = 64_000;

/// What is kept of each pool in a cluster's status when all of it would be too much.
const POOL_SUMMARY: [&str; 6] = [
    "name",
    "mode",
    "count",
    "orchestratorVersion",
    "currentOrchestratorVersion",
    "provisioningState",
];

/// Values that Azure returns in a different case than its API specification has. ASO's status uses the
/// specification's spelling, and upstream CAPZ never finishes reconciling a cluster with any other.
const SPELLINGS: [(&str, &[&str]); 2] = [
    ("backendPoolType", &["NodeIP", "NodeIPConfiguration"]),
    ("loadBalancerSku", &["basic", "standard"]),
];

impl AsoResource {
    /// The status for the answer to a GET, without `conditions`. It holds no secret.
    pub fn status(&self, answer: &Value) -> Value {
        let mut status = answer.as_object().cloned().unwrap_or_default();
        if self.kind.name != "ResourceGroup" {
            lift_properties(&mut status);
        }
        status.remove("conditions");
        if self.kind.name == "VirtualNetwork" {
            status.remove("subnets");
        }
        for (key, list) in &mut status {
            if is_list_of_resources(self.kind, key) && self.kind.name != "BastionHost" {
                objects_mut(Some(list)).for_each(lift_properties);
            }
        }
        sanitize("status", &mut status);
        limit_size(&mut status);
        let mut status = status.into();
        crate::graph::logins::mask_logins(&mut status);
        status
    }

    /// Whether a resource that Azure reports as provisioned is also fit for use.
    pub fn post_check(&self, answer: &Value) -> Result<(), NotReady> {
        const MANUAL: &str = "manualPrivateLinkServiceConnections";
        if self.kind.name != "PrivateEndpoint" {
            return Ok(());
        }
        for connection in items(&answer["properties"][MANUAL]) {
            let state = &connection["properties"]["privateLinkServiceConnectionState"]["status"];
            let state = state.as_str().unwrap_or("Pending");
            if !state.eq_ignore_ascii_case("Approved") {
                let name = text(&connection["name"]);
                let fault = Fault::new(
                    format!("spec.{MANUAL}"),
                    format!("connection {name} is {state}"),
                    "ask the owner of the linked resource to approve it",
                );
                return Err(NotReady::waiting(Reason::PostReconciliationFailure, fault));
            }
        }
        Ok(())
    }
}

/// Moves the fields of `properties` to the top level. One whose name is taken there, such as a pool's
/// `type`, gets the prefix `properties_`.
fn lift_properties(resource: &mut Fields) {
    let Some(Value::Object(properties)) = resource.remove("properties") else {
        return;
    };
    for (key, value) in properties {
        let key = if resource.contains_key(&key) {
            format!("properties_{key}")
        } else {
            key
        };
        resource.insert(key, value);
    }
}

/// Drops nulls and secrets, and shrinks embedded resources to their IDs.
fn sanitize(parent: &str, fields: &mut Fields) {
    if parent == "ipamPoolPrefixAllocations"
        && let Some(pool) = fields.remove("pool")
    {
        fields.insert("id".to_owned(), pool["id"].clone());
    }
    fields.retain(|key, value| match Field::of(parent, key) {
        Field::Secret | Field::SecretMap => false,
        Field::StringMap => !value.is_null(),
        _ => {
            sanitize_value(key, value);
            !value.is_null() && key != "serverAppSecret"
        }
    });
}

fn sanitize_value(key: &str, value: &mut Value) {
    match value {
        Value::Object(fields) if fields.contains_key("id") && fields.contains_key("properties") => {
            *value = json!({"id": fields["id"]});
        }
        Value::Object(fields) => sanitize(key, fields),
        Value::Array(items) => items.iter_mut().for_each(|item| sanitize_value(key, item)),
        Value::String(text) => {
            let known = SPELLINGS.iter().filter(|(field, _)| *field == key);
            let mut known = known.flat_map(|(_, values)| values.iter());
            if let Some(spelling) = known.find(|value| value.eq_ignore_ascii_case(text)) {
                *text = spelling.to_string();
            }
        }
        _ => {}
    }
}

/// Limits the size of a status by dropping its largest fields whole, since half a list would mislead. A
/// cluster's pools are summarised first, because an empty list of pools means "not created yet".
fn limit_size(status: &mut Fields) {
    let size = |value: &Value| value.to_string().len();
    if status.values().map(size).sum::<usize>() <= MAX_STATUS_BYTES {
        return;
    }
    for pool in objects_mut(status.get_mut("agentPoolProfiles")) {
        pool.retain(|key, _| POOL_SUMMARY.contains(&key.as_str()));
    }
    let mut members: Vec<_> = status
        .iter()
        .map(|(key, value)| (key.len() + size(value), key.clone()))
        .collect();
    members.sort();
    let mut total = 0;
    for (bytes, key) in members {
        total += bytes;
        if total > MAX_STATUS_BYTES {
            status.remove(&key);
        }
    }
}
