//! Reading and editing JSON of any shape without panicking.
//!
//! A path is keys joined by dots. Where a function says so, `*` stands for every item of a list or
//! every value of an object.

use serde_json::{Map, Value};

pub(crate) trait Json {
    /// The value at `path`, or null.
    fn at(&self, path: &str) -> &Value;
    /// The string at `path`, or the empty one.
    fn text(&self, path: &str) -> &str;
    /// The list at `path`, or the empty one.
    fn items(&self, path: &str) -> &[Value];
    fn has(&self, path: &str) -> bool;
    fn is_true(&self, path: &str) -> bool;
    /// Whether the string at `path` is `word`, in any case.
    fn is(&self, path: &str, word: &str) -> bool;
    /// Every value that `path`, with `*`, reaches.
    fn all(&self, path: &str) -> Vec<&Value>;
    /// Calls `edit` on every value that `path`, with `*`, reaches.
    fn each(&mut self, path: &str, edit: &mut dyn FnMut(&mut Value));
    /// Sets `path`. Any value along the path that is not an object is replaced by one.
    fn set(&mut self, path: &str, value: impl Into<Value>);
    /// Appends to the list at `path`, making one if need be.
    fn push(&mut self, path: &str, item: impl Into<Value>);
    fn remove(&mut self, path: &str) -> Option<Value>;
    /// Adds what `defaults` has and this lacks, at any depth.
    fn fill(&mut self, defaults: Value);
    /// Applies a JSON merge patch (RFC 7386).
    fn merge(&mut self, patch: &Value);
    /// Removes null members, at any depth.
    fn drop_nulls(&mut self);
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn is_true(&self, path: &str) -> bool {
        self.at(path) == true
    }

    fn is(&self, path: &str, word: &str) -> bool {
        self.text(path).eq_ignore_ascii_case(word)
    }

    fn all(&self, path: &str) -> Vec<&Value> {
        path.split('.').fold(vec![self], |values, key| {
            let mut next = Vec::new();
            for value in values {
                match (key, value) {
                    ("*", Value::Array(items)) => next.extend(items),
                    ("*", Value::Object(members)) => next.extend(members.values()),
                    _ => next.extend(value.get(key)),
                }
            }
            next
        })
    }

    fn each(&mut self, path: &str, edit: &mut dyn FnMut(&mut Value)) {
        if path.is_empty() {
            return edit(self);
        }
        let (key, rest) = path.split_once('.').unwrap_or((path, ""));
        let next: Vec<&mut Value> = match (key, self) {
            ("*", Value::Array(items)) => items.iter_mut().collect(),
            ("*", Value::Object(members)) => members.values_mut().collect(),
            (_, value) => value.get_mut(key).into_iter().collect(),
        };
        for value in next {
            value.each(rest, edit);
        }
    }

    fn set(&mut self, path: &str, value: impl Into<Value>) {
        *path.split('.').fold(self, member) = value.into();
    }

    fn push(&mut self, path: &str, item: impl Into<Value>) {
        match path.split('.').fold(self, member) {
            Value::Array(items) => items.push(item.into()),
            other => *other = Value::Array(vec![item.into()]),
        }
    }

    fn remove(&mut self, path: &str) -> Option<Value> {
        match path.split_once('.') {
            Some((key, rest)) => self.get_mut(key)?.remove(rest),
            None => self.as_object_mut()?.remove(path),
        }
    }

    fn fill(&mut self, defaults: Value) {
        match (self, defaults) {
            (Value::Object(members), Value::Object(defaults)) => {
                for (key, default) in defaults {
                    members.entry(key).or_insert(Value::Null).fill(default);
                }
            }
            (absent @ Value::Null, default) => *absent = default,
            _ => {}
        }
    }

    fn merge(&mut self, patch: &Value) {
        let Value::Object(changes) = patch else {
            return self.clone_from(patch);
        };
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        for (key, change) in changes {
            match (change, self.as_object_mut()) {
                (Value::Null, Some(members)) => drop(members.remove(key)),
                _ => member(self, key).merge(change),
            }
        }
    }

    fn drop_nulls(&mut self) {
        if let Value::Object(members) = self {
            members.retain(|_, value| !value.is_null());
        }
        self.each("*", &mut Json::drop_nulls);
    }
}

/// The member `key` of `value`, which is first replaced by an object if it is not one. The key may
/// contain dots.
pub(crate) fn member<'a>(value: &'a mut Value, key: &str) -> &'a mut Value {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    &mut value[key]
}

/// Whether a value is null, `{}` or `[]`.
pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    }
}
