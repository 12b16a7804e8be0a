//! What an API server checks against a CRD's schema, for use without one.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use capz_json::{fields_of, items, text};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::check::{Check, is_match};
use crate::infrastructure::{API_VERSION, Kind, parse};
use crate::{Fault, crd};

const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Returns a copy of the object with its invalid parts removed or replaced by placeholders, and the
/// faults. Further rules can read the copy, so that one typo does not hide the other mistakes.
pub(super) fn check(kind: Kind, object: &Value) -> (Value, Vec<Fault>) {
    let mut check = Check::default();
    let api_version = text(&object["apiVersion"]);
    let is_written_in = |version| api_version.ends_with(&format!("/{version}"));
    if !kind.versions().iter().any(is_written_in) {
        let problem = format!("{api_version} is not served");
        check.refuse("apiVersion", problem, format!("write {API_VERSION}"));
    }
    let parts = ["apiVersion", "kind", "metadata", "spec", "status"];
    check.refuse_unknown_fields("", object, &parts);
    let metadata = check.metadata(&object["metadata"]);
    let spec = object.get("spec").filter(|spec| !spec.is_null());
    let schema = &crd::schema(kind)["properties"]["spec"];
    let spec = check.value("spec", schema, spec.unwrap_or(&json!({})));
    let spec = spec.unwrap_or_else(|| placeholder(schema));
    (json!({"metadata": metadata, "spec": spec}), check.faults)
}

/// The one of `known` that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (name, limit) = (name.to_lowercase(), (name.len() / 3).clamp(1, 3));
    let near = known
        .into_iter()
        .filter(|it| it.len().abs_diff(name.len()) <= limit);
    let distances = near.map(|it| (strsim::osa_distance(&name, &it.to_lowercase()), it));
    let (distance, best) = distances.min_by_key(|it| it.0)?;
    (distance <= limit).then_some(best)
}

/// The checks against a schema. Their paths are complete, even in a template.
impl Check {
    fn refuse_unknown_fields(&mut self, path: &str, object: &Value, known: &[&str]) {
        for (key, _) in fields_of(object).filter(|(key, _)| !known.contains(&key.as_str())) {
            let remedy = match closest(key, known.iter().copied()) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "remove it, or check its indentation".to_owned(),
            };
            let field = format!("{path}.{key}");
            let problem = "is not a known field";
            self.refuse(field.trim_start_matches('.'), problem, remedy);
        }
    }

    fn metadata(&mut self, metadata: &Value) -> Value {
        self.refuse_unknown_fields("metadata", metadata, &METADATA_FIELDS);
        let name = text(&metadata["name"]);
        let is_label = |label| is_match!(label, "[a-z0-9]([-a-z0-9]*[a-z0-9])?");
        if name.len() > 253 || !name.split('.').all(is_label) {
            let remedy = "use lower-case letters and digits, with - or . between them";
            let problem = format!("{name:?} is not the name of a Kubernetes object");
            self.refuse("metadata.name", problem, remedy);
        }
        match parse::<Option<ObjectMeta>>(metadata) {
            Ok(Some(_)) => return metadata.clone(),
            Ok(None) => {}
            Err(fault) => self.faults.push(fault.under("metadata")),
        }
        json!({"name": name})
    }

    /// The valid parts of `value`, or `None` if it is invalid as a whole.
    fn value(&mut self, path: &str, schema: &Value, value: &Value) -> Option<Value> {
        if let Some((problem, remedy)) =
            wrong_type(schema, value).or_else(|| wrong_value(schema, value))
        {
            self.refuse(path, problem, remedy);
            return None;
        }
        Some(match value {
            Value::Object(_) if schema["x-kubernetes-preserve-unknown-fields"] == true => {
                value.clone()
            }
            Value::Object(_) => self.object(path, schema, value).into(),
            Value::Array(items) => {
                let schema = &schema["items"];
                let item = |(index, item)| {
                    self.value(&format!("{path}[{index}]"), schema, item)
                        .unwrap_or_else(|| placeholder(schema))
                };
                items.iter().enumerate().map(item).collect()
            }
            scalar => scalar.clone(),
        })
    }

    fn object(&mut self, path: &str, schema: &Value, object: &Value) -> Map<String, Value> {
        let map_value_schema = schema.get("additionalProperties");
        if map_value_schema.is_none() {
            let known = fields_of(&schema["properties"]).map(|(key, _)| key.as_str());
            self.refuse_unknown_fields(path, object, &Vec::from_iter(known));
        }
        let mut valid = Map::new();
        for (key, field) in fields_of(object).filter(|(_, field)| !field.is_null()) {
            if let Some(schema) = schema["properties"].get(key).or(map_value_schema)
                && let Some(field) = self.value(&format!("{path}.{key}"), schema, field)
            {
                valid.insert(key.clone(), field);
            }
        }
        for key in required(schema) {
            let schema = &schema["properties"][key];
            if object[key].is_null() {
                let remedy = choices(schema).map_or_else(
                    || "add it".to_owned(),
                    |all| format!("set it to one of {all}"),
                );
                self.refuse(&format!("{path}.{key}"), "is required", remedy);
            }
            valid.entry(key).or_insert_with(|| placeholder(schema));
        }
        valid
    }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    items(&schema["required"]).filter_map(Value::as_str)
}

fn choices(schema: &Value) -> Option<String> {
    let choices = schema["enum"].as_array()?.iter().filter_map(Value::as_str);
    Some(choices.collect::<Vec<_>>().join(", "))
}

/// A minimal value that deserialises into the Rust type behind `schema`.
fn placeholder(schema: &Value) -> Value {
    if let Some(choice) = schema["enum"].as_array().and_then(|choices| choices.last()) {
        return choice.clone();
    }
    match schema["type"].as_str() {
        Some("object") => required(schema)
            .map(|key| (key, placeholder(&schema["properties"][key])))
            .collect(),
        Some("array") => json!([]),
        Some("boolean") => json!(false),
        Some("integer") => json!(0),
        _ => json!(""),
    }
}

/// The problem and the remedy, if `value` does not have the type of `schema`.
fn wrong_type(schema: &Value, value: &Value) -> Option<(String, String)> {
    const UNQUOTE: &str = "write it without quotes";
    let is_int32 = value.as_i64().is_some_and(|it| i32::try_from(it).is_ok());
    let (wanted, remedy) = match schema["type"].as_str() {
        Some("object") if !value.is_object() => ("an object", "write it as `key: value` lines"),
        Some("array") if !value.is_array() => ("a list", "start each entry with `- `"),
        Some("boolean") if !value.is_boolean() => ("true or false", UNQUOTE),
        Some("integer") if schema["format"] == "int32" && !is_int32 => {
            ("a 32-bit whole number", UNQUOTE)
        }
        Some("integer") if !value.is_i64() => ("a whole number", UNQUOTE),
        Some("object" | "array" | "boolean" | "integer") => return None,
        Some(_) if !value.is_string() => ("a string", "put the value in quotes"),
        None if !value.is_string() && !value.is_i64() => {
            ("a whole number or a string", "put a fraction in quotes")
        }
        _ => return None,
    };
    Some((format!("must be {wanted}"), remedy.to_owned()))
}

/// The problem and the remedy, if `value` breaks the schema's enum, bounds or pattern.
fn wrong_value(schema: &Value, value: &Value) -> Option<(String, String)> {
    if let Some(allowed) = schema["enum"].as_array()
        && !allowed.contains(value)
    {
        let remedy = format!("use one of {}", choices(schema)?);
        return Some((format!("{value} is not supported"), remedy));
    }
    if let Some(number) = value.as_i64() {
        let bounds = violated_bounds(number, &schema["minimum"], &schema["maximum"])?;
        let remedy = format!("use a number that is {bounds}");
        return Some((format!("{number} is out of range"), remedy));
    }
    let text = value.as_str()?;
    let length = i64::try_from(text.chars().count()).ok()?;
    if let Some(bounds) = violated_bounds(length, &schema["minLength"], &schema["maxLength"]) {
        return Some((format!("has {length} characters"), format!("use {bounds}")));
    }
    let pattern = schema["pattern"].as_str()?;
    // In Kubernetes, `\d` matches ASCII digits only.
    let matches = text.is_ascii() && matches_pattern(pattern, text);
    let example = schema.get("default").map(|it| format!(", as {it} does"));
    let remedy = format!("make it match {pattern}{}", example.unwrap_or_default());
    (!matches).then(|| (format!("{value} has the wrong form"), remedy))
}

/// Compiles each pattern once. The cache stays small, since all patterns come from our schemas.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    static COMPILED: Mutex<BTreeMap<String, Option<Regex>>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let regex = compiled
        .entry(pattern.to_owned())
        .or_insert_with(|| Regex::new(pattern).ok());
    regex.as_ref().is_some_and(|regex| regex.is_match(text))
}

/// The bounds in words, if `number` lies outside them.
fn violated_bounds(number: i64, min: &Value, max: &Value) -> Option<String> {
    match (min.as_i64(), max.as_i64()) {
        (Some(min), Some(max)) => {
            (number < min || number > max).then(|| format!("between {min} and {max}"))
        }
        (Some(min), None) => (number < min).then(|| format!("at least {min}")),
        (None, Some(max)) => (number > max).then(|| format!("at most {max}")),
        (None, None) => None,
    }
}
