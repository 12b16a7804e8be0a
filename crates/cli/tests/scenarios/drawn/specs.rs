//! Draws valid specs from the schemas of our CRDs.
//!
//! Each field has a list of values that programs tend to get wrong: whole, negative, zero, empty and
//! percentages. A draw sets many fields at once, and keeps each value that admission accepts. Values
//! that have been used go to the back of their list, so that a few draws cover them all.

use std::collections::VecDeque;

use capz_api::admission::{self, Change, Context, PLACEHOLDER_SSH_KEY};
use capz_api::features::Gates;
use serde_json::{Value, json};

/// Changing these fields would only target another place, or hide the rest behind one error.
const LEFT_ALONE: [&str; 12] = [
    "azureEnvironment",
    "extendedLocation",
    "fleetsMember",
    "identityRef",
    "location",
    "peerings",
    "providerID",
    "providerIDList",
    "resources",
    "sshPublicKey",
    "subscriptionID",
    "vmSize",
];

#[derive(Clone)]
enum Step {
    Key(String),
    FirstItem,
}

struct Field {
    /// Each step of the path, with the value to insert there if it is missing.
    path: Vec<(Step, Value)>,
    values: VecDeque<Value>,
    is_number: bool,
}

pub(super) struct Specs {
    fields: Vec<Field>,
    random: fastrand::Rng,
}

impl Specs {
    pub(super) fn of(kind: &str, seed: u64) -> Self {
        let mut crds = capz_api::crds().into_iter();
        let crd = json!(crds.find(|crd| crd.spec.names.kind == kind).unwrap());
        let mut versions = crd["spec"]["versions"].as_array().unwrap().iter();
        let stored = versions.find(|version| version["storage"] == true).unwrap();
        let mut specs = Self {
            fields: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        };
        specs.collect(
            &stored["schema"]["openAPIV3Schema"]["properties"]["spec"],
            &[],
        );
        specs
    }

    /// `object` with a drawn spec that admission accepts.
    pub(super) fn draw(&mut self, object: &Value) -> Value {
        let mut object = object.clone();
        assert!(is_admitted(&object), "{object}");
        self.random.shuffle(&mut self.fields);
        // Numbers come last, since one often depends on another field, as a price does on Spot.
        self.fields.sort_by_key(|field| field.is_number);
        for field in &mut self.fields {
            if !field.is_number && self.random.u8(..4) > 0 {
                continue;
            }
            let accepted = field.values.iter().enumerate().find_map(|(index, value)| {
                let mut edited = object.clone();
                let place = place(&mut edited["spec"], &field.path);
                // An object that is there keeps its fields.
                if !value.is_object() {
                    place.clone_from(value);
                }
                is_admitted(&edited).then_some((index, edited))
            });
            if let Some((index, edited)) = accepted {
                let used = field.values.remove(index);
                field.values.extend(used);
                object = edited;
            }
        }
        object
    }

    fn collect(&mut self, schema: &Value, path: &[(Step, Value)]) {
        let mut values = values(schema);
        self.random.shuffle(&mut values);
        if !path.is_empty() {
            self.fields.push(Field {
                path: path.to_vec(),
                values: values.into(),
                is_number: schema["type"] == "integer" || schema["type"].is_null(),
            });
        }
        let properties = schema["properties"].as_object().into_iter().flatten();
        let drawn = properties.filter(|(key, _)| !LEFT_ALONE.contains(&key.as_str()));
        let mut below = Vec::from_iter(drawn.map(|(key, schema)| (Step::Key(key.clone()), schema)));
        let entries = schema.get("additionalProperties");
        below.extend(entries.map(|schema| (Step::Key("drawn".to_owned()), schema)));
        below.extend(schema.get("items").map(|schema| (Step::FirstItem, schema)));
        for (step, schema) in below {
            self.collect(schema, &[path, &[(step, smallest(schema))]].concat());
        }
    }
}

fn values(schema: &Value) -> Vec<Value> {
    let all = match schema["type"].as_str() {
        _ if schema["enum"].is_array() => schema["enum"].clone(),
        Some("object") => json!([smallest(schema)]),
        Some("array") => json!([[]]),
        Some("boolean") => json!([true, false]),
        Some("integer") => json!([-1, 0, 1, 100, schema["minimum"], schema["maximum"]]),
        Some(_) if schema["pattern"].is_string() => json!(["", "0", "1", "0s", "0.5", "100%"]),
        Some(_) => json!([""]),
        // A quantity, or a number of instances.
        None => json!([-1, 0, 2, "-1", "1.0", "50m", "0%", "100%"]),
    };
    let all = all.as_array().unwrap().iter();
    all.filter(|value| !value.is_null()).cloned().collect()
}

/// A value that has only what the schema requires.
fn smallest(schema: &Value) -> Value {
    let required = schema["required"].as_array().into_iter().flatten();
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        Some("object") => required
            .map(|key| key.as_str().unwrap())
            .map(|key| (key, smallest(&schema["properties"][key])))
            .collect(),
        Some("array") => json!([]),
        Some("boolean") => json!(false),
        Some("string") => json!("drawn"),
        _ => json!(1),
    }
}

fn place<'a>(spec: &'a mut Value, path: &[(Step, Value)]) -> &'a mut Value {
    path.iter().fold(spec, |parent, (step, smallest)| {
        if matches!(step, Step::FirstItem) && parent.get(0).is_none() {
            *parent = json!([null]);
        }
        let child = match step {
            Step::Key(key) => &mut parent[key],
            Step::FirstItem => &mut parent[0],
        };
        if child.is_null() {
            child.clone_from(smallest);
        }
        child
    })
}

/// Whether it could be created.
pub(super) fn is_admitted(object: &Value) -> bool {
    let mut object = object.clone();
    admission::default(&mut object, None, || PLACEHOLDER_SSH_KEY.to_owned());
    let context = Context {
        gates: Gates::permissive(),
        ..Context::default()
    };
    admission::validate(Change::Create(&object), &context).is_empty()
}
