//! Topologies and `capz adopt`, against upstream's templates, schemas and Azure's recorded answers.

use std::fs;

use capz::manifests::{Manifests, Variables};
use capz_api::aso::Policy;
use capz_arm::ArmId;
use capz_preview::adopt::{self, Choices, Found};
use capz_preview::{Action, Draft, Live, Options};
use serde_json::{Value, json};

use crate::reference;

fn created(flavours: [&str; 2]) -> Vec<String> {
    let mut variables = Variables::default();
    variables.load(&reference("templates/example.env")).unwrap();
    let files = flavours.map(|name| reference(&format!("templates/cluster-template-{name}.yaml")));
    let plan = Manifests::read(&files, variables)
        .unwrap()
        .plan(None)
        .unwrap();
    assert_eq!(plan.warnings, []);
    let resources = plan.resources.iter().filter(|r| r.action == Action::Create);
    let types = resources.map(|r| r.arm_type.rsplit('/').next().unwrap().to_owned());
    types.collect()
}

#[test]
fn upstreams_classes_are_expanded() {
    assert_eq!(
        created(["aks-clusterclass", "aks-topology"]),
        [
            "resourceGroups",
            "virtualNetworks",
            "subnets",
            "managedClusters"
        ]
    );
    assert_eq!(
        created(["aks-aso-clusterclass", "aks-aso-topology"]),
        ["resourceGroups", "managedClusters"]
    );
}

#[test]
fn upstreams_class_of_machines_is_expanded() {
    let mut variables = Variables::default();
    variables.load(&reference("templates/example.env")).unwrap();
    let files = ["clusterclass", "topology"]
        .map(|name| reference(&format!("templates/cluster-template-{name}.yaml")));
    let plan = Manifests::read(&files, variables)
        .unwrap()
        .plan(None)
        .unwrap();
    let machines = plan
        .resources
        .iter()
        .filter(|r| r.arm_type.ends_with("/virtualMachines"));
    assert_eq!(
        machines.filter(|set| set.count.is_some()).count(),
        2,
        "{:?}",
        plan.warnings
    );
    assert!(
        plan.warnings
            .iter()
            .all(|warning| warning.fault.problem.contains("catalogue")),
        "{:?}",
        plan.warnings
    );
}

/// Asserts that upstream's schema has each field of `value`.
fn assert_declared(path: &str, value: &Value, schema: &Value) {
    assert!(schema.is_object(), "{path} is not a field of upstream's");
    for (key, member) in value.as_object().into_iter().flatten() {
        let declared = schema["properties"].get(key);
        assert_declared(
            &format!("{path}.{key}"),
            member,
            declared.unwrap_or(&schema["additionalProperties"]),
        );
    }
    for item in value.as_array().into_iter().flatten() {
        assert_declared(path, item, &schema["items"]);
    }
}

#[test]
fn recorded_clusters_are_adopted_without_a_write_and_in_upstreams_terms() {
    let crds = Manifests::read(&[reference("crds/aso.yaml")], Variables::default()).unwrap();
    for recording in ["aks-create", "aks-update"] {
        let lines =
            fs::read_to_string(reference(&format!("recordings/{recording}.jsonl"))).unwrap();
        let exchanges = lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut live = Live::default();
        for answer in exchanges
            .filter(|e| e["method"] == "GET")
            .map(|e| e["response"].clone())
        {
            if let (Some(id), true) = (
                answer["id"].as_str(),
                answer["properties"]["provisioningState"] == "Succeeded",
            ) {
                live.resources
                    .insert(ArmId::parse(id).unwrap(), answer.clone());
            }
        }
        let clusters = live
            .resources
            .iter()
            .find(|(id, _)| id.has_type(adopt::CLUSTER_TYPE));
        let (id, cluster) = clusters
            .map(|(id, answer)| (id.clone(), answer.clone()))
            .unwrap();
        // The recording has no separate GET of the first pool, nor of the group.
        for profile in cluster["properties"]["agentPoolProfiles"]
            .as_array()
            .unwrap()
        {
            let mut properties = profile.clone();
            let name = properties.as_object_mut().unwrap().remove("name").unwrap();
            let pool = id.child("agentPools", name.as_str().unwrap()).unwrap();
            live.resources
                .entry(pool)
                .or_insert(json!({"name": name, "properties": properties}));
        }
        let group = json!({"location": cluster["location"]});
        live.resources.insert(id.parent().unwrap(), group.clone());
        let pools = live
            .resources
            .iter()
            .filter(|(pool, _)| pool.as_str().contains("/agentPools/"));
        let pools: Vec<_> = pools.map(|(_, answer)| answer.clone()).collect();

        let found = Found {
            id: &id,
            cluster: &cluster,
            pools: &pools,
            group: &group,
        };
        let choices = Choices {
            name: None,
            namespace: None,
            credential: None,
            shares_group: false,
            policy: Policy::DetachOnDelete,
        };
        let objects = adopt::manifests(&found, &choices).objects;
        for resource in objects
            .iter()
            .filter_map(|object| object.pointer("/spec/resources/0"))
        {
            let crd = crds
                .documents
                .iter()
                .find(|crd| crd.object["spec"]["names"]["kind"] == resource["kind"]);
            let version = resource["apiVersion"]
                .as_str()
                .unwrap()
                .split('/')
                .nth(1)
                .unwrap();
            let mut versions = crd.unwrap().object["spec"]["versions"]
                .as_array()
                .unwrap()
                .iter();
            let schema = &versions.find(|found| found["name"] == version).unwrap()["schema"];
            assert_declared(
                "spec",
                &resource["spec"],
                &schema["openAPIV3Schema"]["properties"]["spec"],
            );
        }

        let options = Options {
            gates: None,
            subscription: Some(id.subscription()),
            ..Options::default()
        };
        let preview = Draft::new(objects, None, options)
            .unwrap()
            .compare(None, Some(&live))
            .unwrap();
        assert_eq!(preview.resources.len(), 2 + pools.len());
        for resource in preview.resources {
            assert_eq!(
                (resource.action, resource.changes),
                (Action::None, Vec::new()),
                "{}",
                resource.id
            );
        }
    }
}
