//! Merge patches that copy the status of the authoritative half to its mirror.

use capz_api::infrastructure::non_empty;
use capz_json::text;
use serde_json::{Value, json};

use crate::names::Api;

pub(crate) fn of_set(set: &Value, to: Api) -> Value {
    let status = &set["status"];
    if status["observedGeneration"] != set["metadata"]["generation"] {
        return json!({});
    }
    let selector = |api| match api {
        Api::Machine => "labelSelector",
        Api::Cluster => "selector",
    };
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    json!({
        "replicas": count("replicas"),
        "readyReplicas": count("readyReplicas"),
        "availableReplicas": count("availableReplicas"),
        selector(to): status[selector(to.other())],
    })
}

pub(crate) fn of_machine(machine: &Value, to: Api) -> Value {
    let status = &machine["status"];
    let node = status["nodeRef"]["name"].as_str();
    let phase = status["phase"].as_str();
    match to {
        Api::Cluster => {
            let has_vm = !text(&machine["spec"]["providerID"]).is_empty();
            let failure = non_empty(text(&status["errorMessage"]));
            json!({
                "phase": phase.and_then(non_empty).unwrap_or("Pending"),
                "nodeRef": node.map(|name| json!({"name": name})),
                "addresses": status["addresses"],
                "initialization": {"infrastructureProvisioned": has_vm, "bootstrapDataSecretCreated": true},
                "deprecated": {"v1beta1": {"failureMessage": failure}},
            })
        }
        Api::Machine => json!({
            "phase": phase.and_then(|phase| match phase {
                "Pending" => Some("Provisioning"),
                "Updating" => Some("Running"),
                "Deleted" => Some("Deleting"),
                "Unknown" => None,
                same => Some(same),
            }),
            "nodeRef": node.map(|name| json!({"kind": "Node", "name": name})),
            "addresses": status["addresses"],
            "errorMessage": status["deprecated"]["v1beta1"]["failureMessage"],
        }),
    }
}
