//! Azure's answer as an object's status.

use capz_api::Fault;
use capz_api::aso::Field;
use capz_api::conditions::Reason;
use serde_json::{Map, Value, json};

use super::AsoResource;
use super::body::{is_list_of_resources, objects_in};
use crate::conditions::NotReady;

type Fields = Map<String, Value>;

/// A subnet's answer can run to megabytes, and each watcher of the object would be sent all of it.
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

/// Values that Azure has been recorded to spell otherwise than its own API description. ASO's status
/// has the description's spelling, and upstream's CAPZ never finishes with a cluster that has not.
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
                objects_in(list).for_each(lift_properties);
            }
        }
        tidy("status", &mut status);
        bound(&mut status);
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
        for connection in answer["properties"][MANUAL]
            .as_array()
            .into_iter()
            .flatten()
        {
            let state = &connection["properties"]["privateLinkServiceConnectionState"]["status"];
            let state = state.as_str().unwrap_or("Pending");
            if !state.eq_ignore_ascii_case("Approved") {
                let name = connection["name"].as_str().unwrap_or_default();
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

/// Where a property has the name of a member of the envelope, as a pool's `type` has, it becomes
/// `properties_type`.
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
fn tidy(parent: &str, fields: &mut Fields) {
    if parent == "ipamPoolPrefixAllocations"
        && let Some(pool) = fields.remove("pool")
    {
        fields.insert("id".to_owned(), pool["id"].clone());
    }
    fields.retain(|key, value| match Field::of(parent, key) {
        Field::Secret | Field::SecretMap => false,
        Field::StringMap => !value.is_null(),
        _ => {
            tidy_value(key, value);
            !value.is_null() && key != "serverAppSecret"
        }
    });
}

fn tidy_value(key: &str, value: &mut Value) {
    match value {
        Value::Object(fields) if fields.contains_key("id") && fields.contains_key("properties") => {
            *value = json!({"id": fields["id"]});
        }
        Value::Object(fields) => tidy(key, fields),
        Value::Array(items) => items.iter_mut().for_each(|item| tidy_value(key, item)),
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

/// Drops the largest members whole, since half a list would mislead. A cluster's pools are
/// summarised first: an empty list of them reads as "not created yet".
fn bound(status: &mut Fields) {
    let size = |value: &Value| value.to_string().len();
    if status.values().map(size).sum::<usize>() <= MAX_STATUS_BYTES {
        return;
    }
    for pool in status
        .get_mut("agentPoolProfiles")
        .into_iter()
        .flat_map(objects_in)
    {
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
