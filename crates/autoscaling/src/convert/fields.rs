//! Reads a JSON object by removing its fields. Any field left over is reported as unconvertible.

use std::mem;

use capz_api::Fault;
use capz_api::infrastructure::Tags;
use serde_json::Value;

use crate::names::Api;

/// Maps with user-defined keys, in which an empty value is significant.
const MAPS: [&str; 5] = [
    "labels",
    "annotations",
    "matchLabels",
    "tags",
    "additionalTags",
];
/// This field is kept even when it is empty, because its presence requests a Spot VM.
const SPOT: &str = "spotVMOptions";

/// `value` without the nulls, empty strings, lists and objects that mean "not set".
pub fn pruned(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => {
            let fields = fields.into_iter().filter_map(|(key, value)| {
                let value = match value {
                    Value::Object(mut map) if MAPS.contains(&key.as_str()) => {
                        // The API server would store a null as an empty string.
                        map.retain(|_, value| !value.is_null());
                        Value::Object(map)
                    }
                    other => pruned(other),
                };
                (!capz_json::is_empty(&value) || key == SPOT && value.is_object())
                    .then_some((key, value))
            });
            Value::Object(fields.collect())
        }
        other => other,
    }
}

/// A JSON object being read: `rest` is what is still unread, and `at` its field path, for faults.
pub(super) struct Fields {
    rest: Value,
    at: String,
    /// The API that the fields are being converted to.
    to: Api,
    faults: Vec<Fault>,
}

impl Fields {
    /// Calls `read` on `value`, whose field path is `at`. Each field left unread becomes a fault.
    pub(super) fn read<T>(
        value: &Value,
        at: &str,
        to: Api,
        read: impl FnOnce(&mut Self) -> T,
    ) -> (T, Vec<Fault>) {
        let mut fields = Self {
            rest: pruned(value.clone()),
            at: at.to_owned(),
            to,
            faults: Vec::new(),
        };
        let result = read(&mut fields);
        let rest = mem::take(&mut fields.rest);
        fields.report_unread("", &rest);
        (result, fields.faults)
    }

    /// Removes and returns the value at a dotted path, or null if it is not set.
    pub(super) fn take(&mut self, path: &str) -> Value {
        let mut keys = path.split('.');
        let found = keys.try_fold(&mut self.rest, |value, key| value.get_mut(key));
        found.map(Value::take).unwrap_or_default()
    }

    pub(super) fn take_or(&mut self, path: &str, default: impl Into<Value>) -> Value {
        let given = Some(self.take(path)).filter(|value| !value.is_null());
        given.unwrap_or_else(|| default.into())
    }

    pub(super) fn text(&mut self, path: &str) -> String {
        match self.take(path) {
            Value::String(text) => return text,
            Value::Null => {}
            _ => self.refuse(path, "is not a string", "put it in quotes"),
        }
        String::new()
    }

    pub(super) fn map(&mut self, path: &str) -> Tags {
        serde_json::from_value(self.take(path)).unwrap_or_default()
    }

    /// Takes the value at `path` and maps it through `table`. A value not in the table is a fault.
    pub(super) fn translate<A, B>(&mut self, path: &str, table: &[(A, B)]) -> Option<B>
    where
        A: Copy + Into<Value>,
        B: Copy,
    {
        let given = self.take(path);
        let found = table.iter().find(|(from, _)| given == (*from).into());
        if found.is_none() && !given.is_null() {
            let known = table.iter().map(|(from, _)| (*from).into().to_string());
            let remedy = format!("use {}", known.collect::<Vec<_>>().join(" or "));
            let problem = format!("{given} has no counterpart in {}", self.to);
            self.refuse(path, &problem, &remedy);
        }
        found.map(|(_, to)| *to)
    }

    /// Drops a field for which the other API always behaves as `value`. Any other value is a fault.
    pub(super) fn implied(&mut self, path: &str, value: impl Copy + Into<Value>) {
        self.translate(path, &[(value, ())]);
    }

    /// Reads the object at `path`, which may be absent.
    pub(super) fn within<T>(&mut self, path: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let part = self.take(path);
        self.part(&part, path, read)
    }

    /// Reads each item of the list at `path`.
    pub(super) fn each<T>(&mut self, path: &str, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let list = self.take(path);
        if !list.is_array() && !list.is_null() {
            self.refuse(path, "is not a list", "begin each item with a dash");
        }
        let items = capz_json::items(&list).enumerate();
        items
            .map(|(index, item)| self.part(item, &format!("{path}[{index}]"), &mut read))
            .collect()
    }

    /// Whether the object being read was present in the source.
    pub(super) fn is_set(&self) -> bool {
        !self.rest.is_null()
    }

    /// Records a fault for the field at `path`.
    pub(super) fn refuse(&mut self, path: &str, problem: &str, remedy: &str) {
        let field = joined(&self.at, path);
        self.faults.push(Fault::new(field, problem, remedy));
    }

    fn part<T>(&mut self, part: &Value, path: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let (result, faults) = Self::read(part, &joined(&self.at, path), self.to, read);
        self.faults.extend(faults);
        result
    }

    /// Records a fault for each unread field. Values are omitted: extension settings may be secret.
    fn report_unread(&mut self, path: &str, rest: &Value) {
        match rest {
            Value::Null => {}
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.report_unread(&joined(path, key), value);
                }
            }
            _ => {
                let problem = format!("has no counterpart in {}", self.to);
                self.refuse(path, &problem, "remove it");
            }
        }
    }
}

fn joined(parent: &str, child: &str) -> String {
    match (parent, child) {
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{parent}.{child}"),
    }
}
