//! Our CRDs and rules against upstream's CRDs and templates.

use std::collections::BTreeMap;
use std::path::PathBuf;

use capz_api::admission::{self, Change, Context, PLACEHOLDER_SSH_KEY};
use capz_json::list;
use regex::{Captures, Regex};
use serde_json::{Value, json};

fn reference(path: &str) -> String {
    let folder = std::env::var_os("CAPZ_REFERENCE_DATA")
        .expect("CAPZ_REFERENCE_DATA names upstream's files");
    std::fs::read_to_string(PathBuf::from(folder).join(path)).expect(path)
}

fn documents(text: &str) -> Vec<Value> {
    let documents = text
        .split("\n---\n")
        .map(|document| serde_saphyr::from_str(document).expect("YAML"));
    documents.collect()
}

/// Checks that `ours` has every field of `theirs` and accepts as much. Returns the number of fields.
fn compare(path: &str, ours: &Value, theirs: &Value) -> usize {
    assert!(ours.is_object(), "{path} is missing");
    for (keyword, value) in theirs.as_object().into_iter().flatten() {
        let own = &ours[keyword];
        match keyword.as_str() {
            "properties" | "items" | "additionalProperties" | "required" => {}
            "enum" => assert!(
                list(value).len() == list(own).len()
                    && list(value).iter().all(|v| list(own).contains(v)),
                "{path}: {own}"
            ),
            // A quantity's form can be spelt in several ways.
            "anyOf" | "pattern" if theirs["x-kubernetes-int-or-string"] == true => {}
            _ => assert!(
                own == value || own.as_f64().is_some_and(|n| Some(n) == value.as_f64()),
                "{path}: {keyword} is {own}, not {value}"
            ),
        }
    }
    for keyword in [
        "default",
        "enum",
        "pattern",
        "minimum",
        "maximum",
        "minLength",
        "maxLength",
    ] {
        assert_eq!(
            ours[keyword].is_null(),
            theirs[keyword].is_null(),
            "{path}: {keyword}"
        );
    }
    for key in list(&ours["required"]) {
        assert!(
            list(&theirs["required"]).contains(key),
            "{path}: only we require {key}"
        );
    }
    let inner = ["items", "additionalProperties"]
        .into_iter()
        .filter(|key| theirs.get(key).is_some());
    let inner: usize = inner
        .map(|key| compare(&format!("{path}[]"), &ours[key], &theirs[key]))
        .sum();
    let fields = theirs["properties"].as_object().into_iter().flatten();
    inner
        + fields
            .map(|(key, field)| {
                1 + compare(&format!("{path}.{key}"), &ours["properties"][key], field)
            })
            .sum::<usize>()
}

#[test]
fn our_crds_have_every_field_of_upstreams_with_its_type_and_default() {
    let upstream = documents(&reference("crds/capz.yaml"));
    let mut fields = 0;
    let kinds = upstream.iter().filter(|document| document.is_object());
    assert_eq!((kinds.count(), capz_api::crds().len()), (19, 19));
    for ours in capz_api::crds().iter().map(|crd| json!(crd)) {
        let name = ours["metadata"]["name"].as_str().unwrap();
        let theirs = &upstream
            .iter()
            .find(|crd| crd["metadata"]["name"] == name)
            .expect(name)["spec"];
        let ours = &ours["spec"];
        for (key, value) in theirs["names"].as_object().unwrap() {
            assert_eq!(&ours["names"][key], value, "{name}: {key}");
        }
        assert_eq!(ours["scope"], theirs["scope"]);
        // AzureCluster has one more for Cluster API's contract v1beta2, and one that is retired.
        let added = 2 * usize::from(ours["names"]["kind"] == "AzureCluster");
        assert_eq!(
            list(&ours["versions"]).len(),
            list(&theirs["versions"]).len() + added,
            "{name}"
        );
        for (ours, theirs) in list(&ours["versions"])
            .iter()
            .zip(list(&theirs["versions"]))
        {
            for key in ["name", "served", "storage", "subresources"] {
                assert_eq!(ours[key], theirs[key], "{name}: {key}");
            }
            let [own_columns, columns] =
                [ours, theirs].map(|version| list(&version["additionalPrinterColumns"]));
            assert!(own_columns.starts_with(columns), "{name}: columns");
            fields += compare(
                name,
                &ours["schema"]["openAPIV3Schema"],
                &theirs["schema"]["openAPIV3Schema"],
            );
        }
    }
    println!("{fields} fields compared");
    assert!(fields >= 1527);
}

#[test]
fn upstreams_aks_templates_are_admitted_and_can_be_applied_again() {
    let environment = reference("templates/example.env");
    let variables: BTreeMap<_, _> = environment
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    let innermost = Regex::new(r"\$\{(\w+)(?::=([^${}]*))?\}").unwrap();
    let value = |found: &Captures| {
        variables
            .get(&found[1])
            .map_or_else(|| found[2].to_owned(), |v| (*v).to_owned())
    };
    for flavor in ["aks", "aks-clusterclass", "aks-aso", "aks-aso-clusterclass"] {
        let mut text = reference(&format!("templates/cluster-template-{flavor}.yaml"));
        while innermost.is_match(&text) {
            text = innermost.replace_all(&text, value).into_owned();
        }
        for manifest in documents(&text) {
            let (mut old, mut new) = (manifest.clone(), manifest);
            admission::default(&mut old, None, || PLACEHOLDER_SSH_KEY.to_owned());
            admission::default(&mut new, Some(&old), || "another key".to_owned());
            for change in [
                Change::Create(&old),
                Change::Update {
                    old: &old,
                    new: &new,
                },
            ] {
                assert_eq!(
                    admission::validate(change, &Context::default()),
                    [],
                    "{flavor}: {}",
                    old["kind"]
                );
            }
        }
    }
}
