//! What the AKS planner writes, against upstream's ASO schemas and upstream's requests, and
//! the engine's updates against real Azure's answers.

mod answers;
mod containment;
mod updates;
#[path = "../aks/world.rs"]
mod world;

use std::path::PathBuf;

use serde_json::{Value, json};
use world::World;

fn reference(path: &str) -> String {
    let folder = std::env::var_os("CAPZ_REFERENCE_DATA")
        .expect("CAPZ_REFERENCE_DATA names upstream's files");
    std::fs::read_to_string(PathBuf::from(folder).join(path)).expect(path)
}

/// Checks `value` against a CRD's schema, strictly. Returns the number of scalars.
fn check(path: &str, schema: &Value, value: &Value) -> usize {
    let (type_names, scalars): (&[&str], usize) = match value {
        Value::Object(fields) => {
            for key in schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
            {
                assert!(fields.contains_key(key), "{path}.{key} is required");
            }
            let field = |(key, field): (&String, &Value)| {
                let schema = schema["properties"]
                    .get(key)
                    .unwrap_or(&schema["additionalProperties"]);
                check(&format!("{path}.{key}"), schema, field)
            };
            (&["object"], fields.iter().map(field).sum())
        }
        Value::Array(items) => (
            &["array"],
            items
                .iter()
                .map(|item| check(path, &schema["items"], item))
                .sum(),
        ),
        Value::Number(number) if number.is_i64() => (&["integer", "number"], 1),
        Value::Number(_) => (&["number"], 1),
        Value::String(_) => (&["string"], 1),
        Value::Bool(_) => (&["boolean"], 1),
        Value::Null => (&[], 1),
    };
    let number = |key: &str| schema[key].as_f64().zip(value.as_f64());
    let pattern = schema["pattern"].as_str().zip(value.as_str());
    let fits = type_names.iter().any(|name| schema["type"] == *name)
        && schema["enum"]
            .as_array()
            .is_none_or(|choices| choices.contains(value))
        && number("minimum").is_none_or(|(least, number)| number >= least)
        && number("maximum").is_none_or(|(most, number)| number <= most)
        && pattern.is_none_or(|(pattern, text)| {
            regex::Regex::new(pattern).expect(pattern).is_match(text)
        });
    assert!(fits, "{path}: {value} does not fit {schema}");
    scalars
}

#[test]
fn every_planned_spec_fits_upstreams_schema_of_its_version() {
    let text = reference("crds/aso.yaml");
    let options = || serde_saphyr::options! { budget: None };
    let crds: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options()).unwrap();
    let mut scalars = 0;
    for preview in [false, true] {
        let world = World::everything().with(&format!(
            "controlPlane: {{spec: {{enablePreviewFeatures: {preview}}}}}"
        ));
        for child in world
            .creation()
            .unwrap()
            .into_iter()
            .chain([world.pool().unwrap()])
        {
            let (group, version) = child.object["apiVersion"]
                .as_str()
                .unwrap()
                .split_once('/')
                .unwrap();
            let crd = crds
                .iter()
                .map(|crd| &crd["spec"])
                .find(|crd| crd["group"] == group && crd["names"]["kind"] == child.key.kind);
            let served = crd.unwrap()["versions"]
                .as_array()
                .unwrap()
                .iter()
                .find(|served| served["name"] == version);
            let schema = &served.unwrap()["schema"]["openAPIV3Schema"]["properties"]["spec"];
            scalars += check(child.key.kind, schema, &child.object["spec"]);
        }
    }
    println!("{scalars} values checked");
    assert!(scalars > 500);
}

/// An ARM body with `properties` lifted as in a spec, and without the values that say nothing.
fn flattened(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(flattened).collect(),
        Value::Object(fields) => {
            let lifted = fields
                .get("properties")
                .and_then(Value::as_object)
                .into_iter()
                .flatten();
            let fillers = [Value::Null, json!({}), json!([]), json!(0)];
            let all = fields
                .iter()
                .chain(lifted)
                .filter(|(key, field)| *key != "properties" && !fillers.contains(field));
            all.map(|(key, field)| match key.as_str() {
                "vnetSubnetID" => ("vnetSubnetReference", json!({"armId": field})),
                key => (key, flattened(field)),
            })
            .collect()
        }
        scalar => scalar.clone(),
    }
}

#[test]
fn upstreams_template_is_planned_as_upstream_requested_it() {
    let world = World::plain().with(
        "
        cluster: {metadata: {name: c0}, spec: {clusterNetwork: {services: {cidrBlocks: [192.168.0.0/16]}}}}
        controlPlane:
          metadata: {name: c0}
          spec:
            version: v1.30.3
            location: eastus
            resourceGroupName: c0
            subscriptionID: 00000000-0000-0000-0000-000000000001
            oidcIssuerProfile: {enabled: true}
            sshPublicKey: e0tFWX0=
        machinePool: {spec: {template: {spec: {version: v1.30.3}}}}
        pool: {spec: {name: pool0}}",
    );
    let requests = reference("requests/aks.jsonl");
    for (child, line) in world.creation().unwrap().iter().zip(requests.lines()) {
        let mut theirs = flattened(&serde_json::from_str::<Value>(line).unwrap()["request"]);
        if let Some(Value::Array(pools)) = theirs.get_mut("agentPoolProfiles") {
            pools.retain(|pool| pool["name"] == "pool0");
        }
        if let Some(tags) = theirs.get_mut("tags") {
            tags["capz-rs_cluster"] = json!("default/c0");
        }
        let mut ours = child.object["spec"].clone();
        let not_sent = json!({"name": ours["azureName"], "azureName": null, "owner": null, "operatorSpec": null});
        json_patch::merge(&mut ours, &not_sent);
        assert_eq!(ours, theirs, "{}", child.key.kind);
    }
}
