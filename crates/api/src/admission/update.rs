//! Building blocks of the rules that compare an object before and after an update.
//!
//! These rules read JSON by path. A misspelt path would read as null on both sides, and so disable its
//! rule silently. They therefore take only a [`Field`], and [`fields!`], which declares those, also
//! generates a test that looks up each path in the CRD's schema.

use std::collections::BTreeSet;

use capz_json::{items, without_empty};
use serde::Serialize;
use serde_json::{Value, json};

use super::check::Check;

/// A dotted path from an object's root, which may pass through one list: `spec.extensions[].name`.
/// Declare it with [`fields!`], never directly.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Field(pub(super) &'static str);

/// Declares [`Field`] constants for one or more kinds, and a test that their CRDs have those fields.
/// Each constant is a path or a list of paths. Templates use the fields of the kind that they create.
macro_rules! fields {
    ($($kind:ident { $($(#[$doc:meta])* $name:ident = $paths:tt;)+ })+) => {
        $($(fields!(@const $(#[$doc])* $name $paths);)+)+

        #[test]
        fn declared_fields_are_in_the_crd() {
            use $crate::{admission::update::tests::assert_in_crd, infrastructure::Kind};
            $($(assert_in_crd(Kind::$kind, $name);)+)+
        }
    };
    (@const $(#[$doc:meta])* $name:ident [$($path:literal),+ $(,)?]) => {
        $(#[$doc])* const $name: &[Field] = &[$(Field($path)),+];
    };
    (@const $(#[$doc:meta])* $name:ident $path:literal) => {
        $(#[$doc])* const $name: Field = Field($path);
    };
}
pub(super) use fields;

impl Field {
    /// For a path through a list: the field's value in each item.
    pub(super) fn in_items(self, object: &Value) -> impl Iterator<Item = &Value> {
        let (list, rest) = self.0.split_once("[].").unwrap_or_default();
        items(read(object, list)).map(move |item| read(item, rest))
    }

    fn get(self, object: &Value, index: usize) -> &Value {
        match self.0.split_once("[].") {
            Some((list, rest)) => read(&read(object, list)[index], rest),
            None => read(object, self.0),
        }
    }
}

impl AsRef<[Field]> for Field {
    fn as_ref(&self) -> &[Field] {
        std::slice::from_ref(self)
    }
}

fn read<'a>(root: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(root, |parent, key| &parent[key])
}

/// An object before and after an update.
#[derive(Clone, Copy)]
pub(super) struct Update<'a> {
    pub(super) old: &'a Value,
    pub(super) new: &'a Value,
    /// The list indexes that `[]` in a [`Field`] selects, in the old and in the new object.
    indexes: (usize, usize),
}

impl<'a> Update<'a> {
    pub(super) fn new(old: &'a Value, new: &'a Value) -> Self {
        let indexes = (0, 0);
        Self { old, new, indexes }
    }

    /// The old and the new value of `field`.
    pub(super) fn at(self, field: Field) -> FieldUpdate<'a> {
        let (from, to) = self.indexes;
        FieldUpdate {
            path: field.0.replace("[]", &format!("[{to}]")),
            old: field.get(self.old, from),
            new: field.get(self.new, to),
        }
    }

    /// The same update, in which `[]` selects item `from` of the old list and item `to` of the new one.
    pub(super) fn item(mut self, from: usize, to: usize) -> Self {
        self.indexes = (from, to);
        self
    }

    /// Selects in turn each list item that both objects have. Items are matched by the field `key`.
    pub(super) fn items_by(self, key: Field) -> impl Iterator<Item = Self> {
        let keys = key.in_items(self.new).enumerate();
        keys.filter_map(move |(to, new)| {
            let from = key.in_items(self.old).position(|old| old == new)?;
            Some(self.item(from, to))
        })
    }
}

/// One field before and after an update. Empty values count as not set.
pub(super) struct FieldUpdate<'a> {
    pub(super) path: String,
    pub(super) old: &'a Value,
    pub(super) new: &'a Value,
}

impl FieldUpdate<'_> {
    pub(super) fn was_set(&self) -> bool {
        !without_empty(self.old).is_null()
    }

    pub(super) fn is_set(&self) -> bool {
        !without_empty(self.new).is_null()
    }

    pub(super) fn is_change(&self) -> bool {
        without_empty(self.old) != without_empty(self.new)
    }
}

impl Check {
    /// Refuses any change to `fields`, even from unset to set.
    pub(super) fn immutable(&mut self, update: Update, fields: impl AsRef<[Field]>) {
        for field in fields.as_ref() {
            self.unchanged(update.at(*field));
        }
    }

    /// Lets `fields` be set later, but not changed or removed.
    pub(super) fn immutable_once_set(&mut self, update: Update, fields: impl AsRef<[Field]>) {
        for field in fields.as_ref().iter().map(|field| update.at(*field)) {
            if field.was_set() {
                self.unchanged(field);
            }
        }
    }

    /// Applies `rules` to the update from one spec to another. In a template, every field is immutable.
    pub(super) fn compare_specs(
        &mut self,
        specs: [impl Serialize; 2],
        rules: impl FnOnce(&mut Self, Update),
    ) {
        let [old, new] = &specs.map(|spec| json!({ "spec": spec }));
        if !self.is_template {
            return rules(self, Update::new(old, new));
        }
        let specs = [&old["spec"], &new["spec"]];
        let objects = specs.into_iter().filter_map(Value::as_object);
        for key in BTreeSet::from_iter(objects.flat_map(|spec| spec.keys())) {
            let (path, [old, new]) = (format!("spec.{key}"), specs.map(|spec| &spec[key]));
            self.unchanged(FieldUpdate { path, old, new });
        }
    }

    /// Refuses the update if it changes `field`.
    pub(super) fn unchanged(&mut self, field: FieldUpdate) {
        let region = |value: &Value| value.as_str().map(crate::names::region_name);
        let is_same_region =
            field.path == "spec.location" && region(field.old) == region(field.new);
        if !field.is_change() || is_same_region {
            return;
        }
        let restore = match without_empty(field.old) {
            Value::Null => "remove it".to_owned(),
            // Objects may hold secrets, such as a proxy's password.
            old if old.is_object() || old.to_string().len() > 80 => {
                "restore its earlier value".to_owned()
            }
            old => format!("set it back to {old}"),
        };
        let remedy = format!("{restore}, or create a new object with the new value");
        self.refuse(&field.path, "cannot change", remedy);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::infrastructure::Kind;

    fn is_in_crd(kind: Kind, path: &str) -> bool {
        let schema = path
            .split('.')
            .fold(crate::crd::schema(kind), |parent, key| {
                match key.strip_suffix("[]") {
                    Some(list) => &parent["properties"][list]["items"],
                    None => &parent["properties"][key],
                }
            });
        // `Field` supports one list, and reads a field of its items.
        schema.is_object() && path.matches("[]").count() <= 1 && !path.ends_with("[]")
    }

    #[track_caller]
    pub(in crate::admission) fn assert_in_crd(kind: Kind, fields: impl AsRef<[Field]>) {
        for Field(path) in fields.as_ref() {
            assert!(is_in_crd(kind, path), "{kind} has no field {path}");
        }
    }

    #[test]
    fn a_misspelt_path_is_not_in_the_crd() {
        assert!(is_in_crd(Kind::Cluster, "spec.networkSpec.subnets[].name"));
        for path in [
            "",
            "location",
            "spec.subscriptionId",
            "spec.vmSize",
            "spec.location[].name",
            "spec.networkSpec.subnets.name",
            "spec.networkSpec.subnets[]",
            "spec.networkSpec.subnets[].nmae",
            "spec.networkSpec.subnets[].privateEndpoints[].name",
        ] {
            assert!(!is_in_crd(Kind::Cluster, path), "{path}");
        }
    }
}
