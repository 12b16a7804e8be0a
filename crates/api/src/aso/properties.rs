//! Finds the properties and types that an API version lacks. Azure would drop a misspelt one in silence.
//!
//! `properties.txt` has a line `Kind version shape` for each version that it knows, then an empty line,
//! then one line for each shape, counted from 0. A shape is a list of `name:type`. A type is `s`, `b`,
//! `i` or `n` for a string, boolean, integer or number, `?` for any, `[type]` for a list, `{type}` for a
//! map, or the number of a shape.

use std::sync::LazyLock;

use serde_json::Value;

use super::fields::Field;
use super::kinds::{Kind, arm_api_version};
use crate::Fault;
use crate::admission::closest;
use crate::names::annotation::ALLOW_UNKNOWN_PROPERTIES;

/// The fields of a spec that are for the operator, and not for Azure.
const OPERATOR_FIELDS: [&str; 3] = ["azureName", "operatorSpec", "owner"];

static TABLE: LazyLock<(&str, Vec<&str>)> = LazyLock::new(|| {
    let (roots, shapes) = include_str!("properties.txt")
        .split_once("\n\n")
        .unwrap_or_default();
    (roots, shapes.lines().collect())
});

/// Whether an object's annotation lets unknown properties through.
pub(crate) fn allows_unknown(object: &Value) -> bool {
    capz_json::text(&object["metadata"]["annotations"][ALLOW_UNKNOWN_PROPERTIES])
        .eq_ignore_ascii_case("true")
}

/// The names under which the top properties of all kinds are sent to Azure.
pub(crate) fn top_properties() -> impl Iterator<Item = String> {
    let roots = TABLE.0.lines().filter_map(|line| line.rsplit(' ').next());
    roots.flat_map(shape).map(|(name, _)| sent_as("spec", name))
}

/// The names and types of the shape with this number.
fn shape(number: &str) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
    let line = number
        .parse()
        .ok()
        .and_then(|number: usize| TABLE.1.get(number));
    line.into_iter()
        .flat_map(|line| line.split(' '))
        .filter_map(|it| it.split_once(':'))
}

/// A reference or a value from a ConfigMap stands for the property that it is sent as.
fn sent_as(parent: &str, name: &str) -> String {
    match Field::of(parent, name) {
        Field::Reference(key) | Field::References(key) | Field::FromConfig(key) => key,
        _ => name.to_owned(),
    }
}

/// What to check in a spec.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// For a template, whose values may be placeholders.
    Names,
    NamesAndTypes,
}

/// The faults of `spec` in one version. `None` if the version has no table.
pub(crate) fn property_faults(
    kind: &Kind,
    version: &str,
    spec: &Value,
    strictness: Strictness,
) -> Option<Vec<Fault>> {
    let root = TABLE.0.lines().find_map(|line| {
        let (known, root) = line
            .strip_prefix(kind.name)?
            .strip_prefix(' ')?
            .split_once(' ')?;
        (arm_api_version(known) == arm_api_version(version)).then_some(root)
    })?;
    let mut walk = Walk {
        version,
        strictness,
        faults: Vec::new(),
    };
    if spec.is_object() {
        walk.value("spec", "spec", spec, root);
    }
    Some(walk.faults)
}

/// The faults that `spec` has in every version with a table, worded for the newest.
pub(crate) fn faults_in_every_version(kind: &Kind, spec: &Value) -> Vec<Fault> {
    let newest_first = kind.versions.iter().rev();
    let mut all = newest_first
        .filter_map(|version| property_faults(kind, version, spec, Strictness::NamesAndTypes));
    let mut faults = all.next().unwrap_or_default();
    for others in all {
        faults.retain(|fault| others.iter().any(|other| other.covers(&fault.field)));
    }
    faults
}

struct Walk<'a> {
    version: &'a str,
    strictness: Strictness,
    faults: Vec<Fault>,
}

impl Walk<'_> {
    /// `value` is at `path`, under the key `key`.
    fn value(&mut self, path: &str, key: &str, value: &Value, type_: &'static str) {
        let inner = || &type_[1..type_.len() - 1];
        let (expected, remedy) = match (type_.as_bytes().first(), value) {
            (_, Value::Null) | (Some(b'?') | None, _) => return,
            (Some(b's'), Value::String(_))
            | (Some(b'b'), Value::Bool(_))
            | (Some(b'n'), Value::Number(_)) => return,
            (Some(b'i'), Value::Number(number))
                if number.as_f64().is_some_and(|it| it.fract() == 0.0) =>
            {
                return;
            }
            (Some(b'['), Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(&format!("{path}[{index}]"), key, item, inner());
                }
                return;
            }
            (Some(b'{'), Value::Object(entries)) => {
                for (name, entry) in entries {
                    self.value(&format!("{path}.{name}"), key, entry, inner());
                }
                return;
            }
            (Some(b'0'..=b'9'), Value::Object(fields)) => {
                let known = Vec::from_iter(shape(type_));
                for (name, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                    self.field(&format!("{path}.{name}"), key, (name, field), &known);
                }
                return;
            }
            (Some(b's'), Value::Object(_) | Value::Array(_)) => ("a string", "give one value"),
            (Some(b's'), _) => ("a string", "put the value in quotes"),
            (Some(b'b'), _) => ("true or false", "write one of the two, without quotes"),
            (Some(b'i'), _) => ("a whole number", "write it without quotes"),
            (Some(b'n'), _) => ("a number", "write it without quotes"),
            (Some(b'['), _) => ("a list", "start each entry with `- `"),
            _ => ("an object", "write it as `key: value` lines"),
        };
        if self.strictness == Strictness::NamesAndTypes {
            self.faults
                .push(Fault::new(path, format!("must be {expected}"), remedy));
        }
    }

    fn field(
        &mut self,
        path: &str,
        parent: &str,
        (name, value): (&str, &Value),
        known: &[(&'static str, &'static str)],
    ) {
        let sent_as = |name: &str| sent_as(parent, name);
        let is_root = path.strip_prefix("spec.") == Some(name);
        if let Some((_, type_)) = known.iter().find(|(it, _)| *it == name) {
            // The other fields are references and selectors, which have rules of their own.
            if matches!(
                Field::of(parent, name),
                Field::Plain | Field::ObjectMap | Field::StringMap
            ) {
                self.value(path, name, value, type_);
            }
        } else if !(is_root && OPERATOR_FIELDS.contains(&name)
            || known.iter().any(|(it, _)| sent_as(it) == sent_as(name)))
        {
            let own = OPERATOR_FIELDS.into_iter().filter(|_| is_root);
            let names = || known.iter().map(|(it, _)| *it).chain(own.clone());
            let by_azures_name = || {
                let sent = Vec::from_iter(names().map(sent_as));
                let meant = closest(name, sent.iter().map(String::as_str))?;
                names().find(|it| sent_as(it) == meant)
            };
            let remedy = match closest(name, names()).or_else(by_azures_name) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!(
                    "check its indentation, use an API version that has it, or annotate the object with {ALLOW_UNKNOWN_PROPERTIES}=true"
                ),
            };
            self.faults.push(Fault::new(
                path,
                format!("is not a property in {}", self.version),
                remedy,
            ));
        }
    }
}
