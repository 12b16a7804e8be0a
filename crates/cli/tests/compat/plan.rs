//! The table of kinds and the planner, against upstream's definitions, samples and templates.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use capz::manifests::{Document, Manifests, Variables};
use capz_api::aso::{self, Field};
use capz_arm::{ArmId, Secret};
use capz_plan::kinds::aso::{AsoResource, Inputs, ObjectKey, Owner};
use capz_preview::Action;
use serde_json::Value;

use crate::reference;

const SAMPLE_SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000000";

fn documents(path: &Path) -> Vec<Document> {
    Manifests::read(&[path.to_owned()], Variables::default())
        .unwrap()
        .documents
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
}

fn key(document: &Document) -> ObjectKey {
    ObjectKey::new(document.group(), document.kind(), document.name())
}

/// The ID that the operator would have given to one of a sample's supporting objects.
fn id_of(document: &Document, all: &[Document]) -> ArmId {
    let id_by_key =
        |wanted: &ObjectKey| id_of(all.iter().find(|other| key(other) == *wanted).unwrap(), all);
    let foreign_type = match document.kind() {
        "StorageAccount" => "Microsoft.Storage/storageAccounts",
        "Workspace" => "Microsoft.MachineLearningServices/workspaces",
        _ => {
            let resource = AsoResource::read(document.object.clone()).unwrap();
            let owner = match resource.owner() {
                Owner::Object(owner) => Some(id_by_key(owner)),
                _ => None,
            };
            return resource.id(SAMPLE_SUBSCRIPTION, owner.as_ref()).unwrap();
        }
    };
    let group = document.object["spec"]["owner"]["name"].as_str().unwrap();
    let group = id_by_key(&ObjectKey::new(
        "resources.azure.com",
        "ResourceGroup",
        group,
    ));
    group
        .provided(foreign_type, &aso::azure_name(&document.object).unwrap())
        .unwrap()
}

fn inputs(all: &[Document]) -> Inputs {
    let mut inputs = Inputs::default();
    for document in all {
        if document.kind() == "ConfigMap" {
            let data = document.object["data"].as_object().unwrap().iter();
            let data = data.map(|(key, value)| (key.clone(), Secret::new(value.as_str().unwrap())));
            inputs
                .config_maps
                .insert(document.name().to_owned(), data.collect());
        } else {
            inputs.ids.insert(key(document), id_of(document, all));
        }
    }
    inputs
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[test]
fn every_sample_plans_to_the_recorded_request() {
    let files = entries(&reference("aso-samples")).flat_map(|folder| entries(&folder));
    let samples: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|e| e == "yaml"))
        .collect();
    assert_eq!(samples.len(), 34);
    for sample in samples {
        let all = documents(&sample);
        let mut object = all[0].object.clone();
        aso::default(&mut object);
        assert_eq!(aso::validate(&object, None), [], "{sample:?}");
        let storage = aso::kind_of(&object).unwrap().0.storage_api_version();
        let resource = AsoResource::read(aso::convert(object, &storage).unwrap()).unwrap();
        let desired = resource
            .desired(SAMPLE_SUBSCRIPTION, &inputs(&all))
            .unwrap();

        let recorded = fs::read(sample.with_extension("put.json")).unwrap();
        let mut recorded: Value = serde_json::from_slice(&recorded).unwrap();
        drop_nulls(&mut recorded);
        let url = format!(
            "https://management.azure.com{}?api-version={}",
            desired.id, desired.api_version
        );
        assert_eq!(url, recorded["url"], "{sample:?}");
        assert_eq!(desired.body, recorded["body"], "{sample:?}");
    }
}

fn names(value: &Value) -> BTreeSet<&str> {
    match value {
        Value::Object(fields) => fields.keys().map(String::as_str).collect(),
        list => list
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect(),
    }
}

fn spec_schema(version: &Value) -> &Value {
    &version["schema"]["openAPIV3Schema"]["properties"]["spec"]
}

/// Asserts that what we infer from the name of each field agrees with upstream's schema.
fn assert_fields_are_understood(parent: &str, schema: &Value) {
    for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
        let (members, values) = (
            names(&schema["properties"]),
            &schema["additionalProperties"],
        );
        let field = Field::of(parent, key);
        let fits = match &field {
            _ if key == "owner" || key == "operatorSpec" => continue,
            Field::Reference(_) => members.contains("armId"),
            Field::References(_) => names(&schema["items"]["properties"]).contains("armId"),
            Field::Identities => names(&schema["items"]["properties"]) == ["reference"].into(),
            Field::FromConfig(_) | Field::Secret => members == ["key", "name"].into(),
            Field::SecretMap => members == ["name"].into(),
            Field::StringMap => values["type"] == "string",
            Field::ObjectMap => values["type"] == "object",
            Field::Plain => {
                values.is_null() && !members.contains("armId") && members != ["key", "name"].into()
            }
        };
        assert!(fits, "{parent}.{key} is not {field:?}");
        if matches!(field, Field::Plain | Field::ObjectMap) {
            for inner in [schema, &schema["items"], values] {
                assert_fields_are_understood(key, inner);
            }
        }
    }
}

#[test]
fn the_table_agrees_with_upstreams_definitions() {
    let ours = serde_json::to_value(aso::crds()).unwrap();
    let upstream = documents(&reference("crds/aso.yaml"));
    let has = |kind: &str| {
        upstream
            .iter()
            .any(|crd| crd.object["spec"]["names"]["kind"] == kind)
    };
    let unmatched = aso::KINDS
        .iter()
        .map(|kind| kind.name)
        .filter(|it| !has(it));
    assert_eq!(Vec::from_iter(unmatched), ["PrivateLinkService"]);
    for crd in upstream {
        let ours = ours
            .as_array()
            .unwrap()
            .iter()
            .find(|ours| ours["metadata"]["name"] == crd.name());
        let (ours, theirs) = (&ours.unwrap()["spec"], &crd.object["spec"]);
        for key in ["group", "names", "scope"] {
            assert_eq!(ours[key], theirs[key], "{crd}");
        }
        let kind = aso::kind(
            ours["group"].as_str().unwrap(),
            ours["names"]["kind"].as_str().unwrap(),
        );
        for theirs in theirs["versions"].as_array().unwrap() {
            let name = theirs["name"].as_str().unwrap();
            let ours = ours["versions"]
                .as_array()
                .unwrap()
                .iter()
                .find(|ours| ours["name"] == name)
                .unwrap();
            for key in [
                "served",
                "storage",
                "subresources",
                "additionalPrinterColumns",
            ] {
                assert_eq!(ours[key], theirs[key], "{crd} {name}");
            }
            if !name.ends_with("storage") {
                let (ours, theirs) = (spec_schema(ours), spec_schema(theirs));
                let mut required = names(&theirs["required"]);
                required.remove("owner");
                assert_eq!(
                    required,
                    kind.unwrap().required.iter().copied().collect(),
                    "{crd} {name}"
                );
                for key in ["azureName", "owner", "operatorSpec"] {
                    assert_covers(
                        &ours["properties"][key],
                        &theirs["properties"][key],
                        &format!("{crd} {name} {key}"),
                    );
                }
                assert_fields_are_understood("spec", theirs);
            }
        }
    }
}

/// Asserts that our schema has every field of theirs, with the same type.
fn assert_covers(ours: &Value, theirs: &Value, path: &str) {
    assert_eq!(ours["type"], theirs["type"], "{path}");
    for (key, field) in theirs["properties"].as_object().into_iter().flatten() {
        assert_covers(&ours["properties"][key], field, &format!("{path}.{key}"));
    }
    if theirs["items"].is_object() {
        assert_covers(&ours["items"], &theirs["items"], path);
    }
}

#[test]
fn the_aks_templates_plan_unchanged() {
    let writes = |flavour: &str| {
        let mut variables = Variables::default();
        variables.load(&reference("templates/example.env")).unwrap();
        let template = reference(&format!("templates/cluster-template-{flavour}.yaml"));
        let plan = Manifests::read(&[template], variables)
            .unwrap()
            .plan(None)
            .unwrap();
        assert_eq!(plan.warnings, []);
        let written = plan
            .resources
            .into_iter()
            .filter(|resource| resource.action != Action::None);
        written
            .filter_map(|resource| resource.arm_type.rsplit('/').next().map(str::to_owned))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        writes("aks"),
        [
            "resourceGroups",
            "virtualNetworks",
            "subnets",
            "managedClusters"
        ]
    );
    assert_eq!(writes("aks-aso"), ["resourceGroups", "managedClusters"]);
    assert!(writes("aks-clusterclass").is_empty());
    assert!(writes("aks-aso-clusterclass").is_empty());
}
