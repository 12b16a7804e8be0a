//! Fits a value to a schema of upstream's.
//!
//! The API server drops an unknown field in silence. A value of the wrong type it keeps, and one such
//! object makes a Go controller fail to list them all.

use capz_json::{fields_of, is_empty, items, pointer_to};
use serde_json::{Map, Value};

const PROPERTY_BAG: &str = "$propertyBag";

/// The schema of `spec` or `status` in an entry of a CRD's `versions`.
pub(super) fn of<'a>(version: &'a Value, part: &str) -> &'a Value {
    &version["schema"]["openAPIV3Schema"]["properties"][part]
}

/// Removes from `value` what `schema` has no place for, and adds the JSON pointer of each to `lost`.
///
/// `original` is null, or the schema of the version that an ASO object was written in. A field that only
/// it has goes into a property bag, where ASO looks for it.
pub(super) fn fit(
    value: &mut Value,
    schema: &Value,
    original: &Value,
    pointer: &str,
    lost: &mut Vec<String>,
) {
    match value {
        _ if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
        Value::Array(all) => {
            let mut at = 0;
            all.retain_mut(|item| {
                at += 1;
                keep(
                    item,
                    &schema["items"],
                    &original["items"],
                    &format!("{pointer}/{}", at - 1),
                    lost,
                )
            });
        }
        Value::Object(fields) => {
            let mut bag = Map::new();
            for (key, mut member) in std::mem::take(fields) {
                let (inner, in_original) = (
                    pointer_to(pointer, &key),
                    property(original, &key).map(|it| it.1),
                );
                match (property(schema, &key), in_original) {
                    (Some((name, schema)), _) => {
                        if keep(
                            &mut member,
                            schema,
                            in_original.unwrap_or(&Value::Null),
                            &inner,
                            lost,
                        ) {
                            fields.insert(name.to_owned(), member);
                        }
                    }
                    (None, Some(_)) if schema["properties"][PROPERTY_BAG].is_object() => {
                        let text = member
                            .as_str()
                            .map_or_else(|| member.to_string(), str::to_owned);
                        bag.insert(capitalised(&key), text.into());
                    }
                    (None, _) => lost.extend((!is_empty(&member)).then_some(inner)),
                }
            }
            if !bag.is_empty() {
                capz_json::merge(
                    fields.entry(PROPERTY_BAG).or_insert(Value::Null),
                    &bag.into(),
                );
            }
        }
        _ => {}
    }
}

/// Fits a member, and returns whether it can stay.
fn keep(
    value: &mut Value,
    schema: &Value,
    original: &Value,
    pointer: &str,
    lost: &mut Vec<String>,
) -> bool {
    let has_type = match schema["type"].as_str() {
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        _ => true,
    };
    let fits =
        has_type && (schema["enum"].is_null() || items(&schema["enum"]).any(|it| it == value));
    match fits {
        true => fit(value, schema, original, pointer, lost),
        false => lost.extend((!is_empty(value)).then(|| pointer.to_owned())),
    }
    fits
}

/// The name and the schema of a field. ASO's versions differ in the case of a few names.
fn property<'a>(schema: &'a Value, key: &'a str) -> Option<(&'a str, &'a Value)> {
    let exact = schema["properties"]
        .get(key)
        .or(schema.get("additionalProperties"));
    let alike =
        || fields_of(&schema["properties"]).find(|(name, _)| name.eq_ignore_ascii_case(key));
    exact
        .map(|it| (key, it))
        .or_else(|| alike().map(|(name, it)| (name.as_str(), it)))
}

/// The default that a schema has for the value at a pointer below it.
pub(super) fn default_at<'a>(schema: &'a Value, pointer: &str) -> &'a Value {
    let step =
        |schema: &'a Value, key: &str| schema.get("items").unwrap_or(&schema["properties"][key]);
    &pointer.split('/').skip(1).fold(schema, step)["default"]
}

fn capitalised(name: &str) -> String {
    let mut letters = name.chars();
    letters
        .next()
        .map(|it| it.to_ascii_uppercase())
        .into_iter()
        .chain(letters)
        .collect()
}
