use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_api::aso::{self, Policy};
use capz_api::names::annotation::{JOURNAL, OWNERSHIP};
use capz_api::names::finalizer;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy};
use serde_json::{Value, json};

use super::state::{State, StoredKind, Target};
use super::{checks, objects, schema};

fn of_type(name: &str) -> Value {
    json!({"type": name})
}

fn fields(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

/// The last of the versions is the stored one.
fn network_crd(versions: &[(&str, Value)]) -> Value {
    let versions = versions.iter().enumerate().map(|(at, (name, spec))| {
        let schema = json!({"openAPIV3Schema": fields(json!({"spec": fields(spec.clone())}))});
        json!({"name": name, "served": true, "storage": at + 1 == versions.len(), "schema": schema})
    });
    let spec = json!({"group": "network.azure.com", "names": {"kind": "VirtualNetwork"}, "versions": Vec::from_iter(versions)});
    json!({"metadata": {"name": "virtualnetworks.network.azure.com"}, "spec": spec})
}

fn upstreams() -> Value {
    let stored = json!({"originalVersion": of_type("string"), "location": of_type("string")});
    network_crd(&[
        ("v1api20201101", stored.clone()),
        ("v1api20201101storage", stored),
    ])
}

fn network(version: &str, mut spec: Value) -> Value {
    spec["originalVersion"] = version.into();
    json!({"apiVersion": "network.azure.com/v20250301storage", "kind": "VirtualNetwork", "metadata": {"namespace": "a", "name": "n"}, "spec": spec})
}

fn obstacles(object: Value, target: Vec<Value>) -> Vec<String> {
    let mut crd = network_crd(&[("v20250301storage", json!({}))]);
    crd["metadata"]["labels"] = json!({aso::label::SERVED_BY: aso::label::BUILT_IN});
    let state = State {
        kinds: vec![StoredKind {
            crd,
            objects: vec![object],
        }],
        ..State::default()
    };
    let findings = checks::all(&state, &Target::new(target)).into_iter();
    findings
        .filter(|it| it.blocks)
        .map(|it| it.message)
        .collect()
}

#[test]
fn what_upstream_could_not_read_blocks_by_name() {
    let plain = network("v1api20201101", json!({"location": "a"}));
    assert_eq!(obstacles(plain.clone(), vec![upstreams()]), [""; 0]);
    for (object, target, expected) in [
        (plain, vec![], "--crds lacks it"),
        (
            network("v20250301", json!({})),
            vec![upstreams()],
            "no VirtualNetwork v20250301; apply it in one of v1api20201101",
        ),
        (
            network("v1api20201101", json!({"newer": 1})),
            vec![upstreams()],
            "lacks spec.newer",
        ),
        (
            network("v1api20201101", json!({"location": 1})),
            vec![upstreams()],
            "lacks spec.location",
        ),
    ] {
        let found = obstacles(object, target);
        assert!(
            matches!(&*found, [one] if one.contains(expected)),
            "{found:?}"
        );
    }
}

#[test]
fn a_field_that_only_the_written_version_has_goes_into_a_property_bag() {
    let stored = fields(json!({"nodeId": of_type("string"), "$propertyBag": of_type("object")}));
    let written = fields(json!({"nodeID": of_type("string"), "preview": fields(json!({}))}));
    let mut value = json!({"nodeID": "a", "preview": {"on": true}, "neither": [1], "empty": []});
    let mut lost = Vec::new();
    schema::fit(&mut value, &stored, &written, "", &mut lost);
    assert_eq!(
        value,
        json!({"nodeId": "a", "$propertyBag": {"Preview": r#"{"on":true}"#}})
    );
    assert_eq!(lost, ["/neither"]);
}

#[test]
fn metadata_names_only_upstreams_versions_and_keeps_the_record_of_ownership() {
    let owner = |version: &str| json!({"apiVersion": format!("network.azure.com/{version}"), "kind": "VirtualNetwork"});
    let object = json!({"kind": "Secret", "metadata": {
        "ownerReferences": [owner("v20250301storage"), owner("v1api20201101")],
        "finalizers": [finalizer::CREDENTIAL, "theirs"],
        "annotations": {JOURNAL: "{}", OWNERSHIP: "created"},
    }});
    let expected = json!({
        "ownerReferences": [owner("v1api20201101storage"), owner("v1api20201101")],
        "finalizers": ["theirs"],
        "annotations": {OWNERSHIP: "created"},
    });
    assert_eq!(
        objects::with_plain_metadata(&object, &Target::new(vec![upstreams()]))["metadata"],
        expected
    );
}

#[test]
fn a_default_policy_is_written_on_the_object_since_older_releases_know_none() {
    let under = |policy: Policy, annotations: Value| {
        let mut object = network("v1api20201101", json!({}));
        object["metadata"]["annotations"] = annotations;
        objects::migrate_policy(
            &mut object,
            &DefaultPolicy {
                policy,
                source: String::new(),
            },
        );
        AsoObject(&object).own_policy()
    };
    assert_eq!(under(Policy::Skip, json!({})), Some(Policy::Skip));
    assert_eq!(
        under(Policy::Skip, json!({RECONCILE_POLICY: "manage"})),
        Some(Policy::Manage)
    );
}

#[test]
fn a_generated_credential_keeps_only_the_keys_that_aso_knows() {
    let data = json!({"AZURE_CLIENT_ID": "a", "CAPZ_IDENTITY": "b", "AZURE_AUTHORITY_HOST": "c"});
    let mut users = json!({"metadata": {"name": "fern-aso-secret"}, "data": data});
    let mut generated = users.clone();
    generated["metadata"]["ownerReferences"] = json!([{}]);
    [&mut users, &mut generated]
        .into_iter()
        .for_each(objects::migrate_secret);
    assert_eq!(
        [&users["data"], &generated["data"]],
        [&data, &json!({"AZURE_CLIENT_ID": "a"})]
    );
}
