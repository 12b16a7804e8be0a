//! Merge patches that copy the status of the authoritative half to its mirror.

use capz_api::infrastructure::non_empty;
use capz_api::names::condition;
use capz_json::text;
use capz_runtime::conditions::{Condition, Conditions};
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

pub(crate) fn of_machine(machine: &Value, mirror: &Value, to: Api) -> Value {
    let status = &machine["status"];
    let node = status["nodeRef"]["name"].as_str();
    let phase = status["phase"].as_str();
    match to {
        Api::Cluster => {
            let has_vm = !text(&machine["spec"]["providerID"]).is_empty();
            let failure = non_empty(text(&status["errorMessage"]));
            // A set counts its Machines by these, and Cluster API does not write them while one is paused.
            let mut conditions = Conditions::of(mirror);
            let is_running = phase == Some("Running") && node.is_some();
            for type_ in [condition::READY, condition::AVAILABLE] {
                let reason = format!("{}{type_}", if is_running { "" } else { "Not" });
                conditions.set(
                    Condition::new(type_, is_running, &reason)
                        .with_message("from its phase in the Machine API"),
                );
            }
            json!({
                "conditions": conditions,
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
