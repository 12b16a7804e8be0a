//! Collects faults, and holds the rules that several kinds share.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use capz_json::without_empty;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Fault;
use crate::infrastructure::{Kind, Tags, parse_patch};

/// Whether the whole of a text matches a regular expression, which is compiled once.
macro_rules! fits {
    ($text:expr, $pattern:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!("^(?:", $pattern, ")$")).expect("the pattern is a constant")
        });
        PATTERN.is_match($text)
    }};
}
pub(super) use fits;

/// The faults of one object. Rules name fields as they are in the object, not in its template.
pub(super) struct Check {
    /// A template may hold placeholders that a ClusterClass fills in, so fewer rules apply to it.
    pub(super) is_template: bool,
    faults: Vec<Fault>,
}

/// An object, or a part of one, before and after an update.
#[derive(Clone, Copy)]
pub(super) struct Edit<'a> {
    pub(super) old: &'a Value,
    pub(super) new: &'a Value,
}

impl Edit<'_> {
    /// The edit of the field at a dotted path.
    pub(super) fn at(self, path: &str) -> Self {
        let step = |edit: Self, key: &str| Self {
            old: &edit.old[key],
            new: &edit.new[key],
        };
        path.split('.').fold(self, step)
    }

    pub(super) fn was_set(self) -> bool {
        !without_empty(self.old).is_null()
    }

    pub(super) fn is_set(self) -> bool {
        !without_empty(self.new).is_null()
    }

    pub(super) fn is_change(self) -> bool {
        without_empty(self.old) != without_empty(self.new)
    }
}

impl Check {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            is_template: kind.is_template(),
            faults: Vec::new(),
        }
    }

    pub(super) fn into_faults(self) -> Vec<Fault> {
        self.faults
    }

    pub(super) fn add(&mut self, fault: Fault) {
        let is_in_template = self.is_template && fault.field.starts_with("spec.");
        self.faults.push(if is_in_template {
            fault.under("spec.template")
        } else {
            fault
        });
    }

    pub(super) fn refuse(
        &mut self,
        field: &str,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.add(Fault::new(field, problem, remedy));
    }

    pub(super) fn required(&mut self, field: &str, value: &str, remedy: &str) {
        if value.is_empty() {
            self.refuse(field, "is required", remedy);
        }
    }

    /// Refuses a value that is set but not `valid`. `what` is what it should be, with its article.
    pub(super) fn form(&mut self, field: &str, value: &str, valid: bool, what: &str, remedy: &str) {
        if !value.is_empty() && !valid {
            self.refuse(field, format!("{value:?} is not {what}"), remedy);
        }
    }

    pub(super) fn within(&mut self, field: &str, value: Option<i64>, range: RangeInclusive<i64>) {
        if let Some(value) = value.filter(|value| !range.contains(value)) {
            let remedy = format!("use a number from {} to {}", range.start(), range.end());
            self.refuse(field, format!("{value} is out of range"), remedy);
        }
    }

    /// `arm_type` is the type that the resource must have, or empty for any.
    pub(super) fn resource_id(&mut self, field: &str, id: &str, arm_type: &str) {
        let is_id = fits!(
            id,
            "(?i)/subscriptions/[^/]+/resourceGroups/[^/]+/providers/[^/]+(/[^/]+/[^/]+)+/?"
        );
        let has_type = arm_type.is_empty()
            || id
                .to_lowercase()
                .contains(&format!("/{}/", arm_type.to_lowercase()));
        let arm_type = if arm_type.is_empty() {
            "<type>"
        } else {
            arm_type
        };
        let remedy =
            format!("write /subscriptions/<ID>/resourceGroups/<group>/providers/{arm_type}/<name>");
        self.form(
            field,
            id,
            is_id && has_type,
            "the ID of such a resource",
            &remedy,
        );
    }

    /// Refuses each item of a list whose `key` repeats an earlier one's.
    pub(super) fn unique<'a>(
        &mut self,
        list: &str,
        key: &str,
        values: impl Iterator<Item = &'a String>,
    ) {
        let mut seen = BTreeSet::new();
        for (index, value) in values.enumerate() {
            if !seen.insert(value.to_lowercase()) {
                self.refuse(
                    &format!("{list}[{index}].{key}"),
                    format!("{value:?} is listed twice"),
                    "keep one entry",
                );
            }
        }
    }

    /// Azure's limits, with `ours` more tags added by the controller.
    pub(super) fn tags(&mut self, field: &str, tags: &Tags, ours: usize) {
        let most = 50 - ours;
        if tags.len() > most {
            self.refuse(
                field,
                format!("has {} tags", tags.len()),
                format!("keep at most {most}"),
            );
        }
        for (name, value) in tags {
            let field = format!("{field}.{name}");
            if !(1..=512).contains(&name.chars().count())
                || name.contains(['<', '>', '%', '&', '\\', '?', '/'])
            {
                self.refuse(
                    &field,
                    "is not a tag name",
                    r"use 1 to 512 characters, and none of < > % & \ ? /",
                );
            }
            if value.chars().count() > 256 {
                self.refuse(
                    &field,
                    "is too long for a tag",
                    "use at most 256 characters",
                );
            }
        }
    }

    pub(super) fn patches(&mut self, field: &str, patches: &[String]) {
        for (index, text) in patches.iter().enumerate() {
            let field = format!("{field}[{index}]");
            match parse_patch(text) {
                Err(fault) => self.add(fault.under(&field)),
                Ok(patch) => {
                    for key in patch.keys().filter(|key| {
                        !["apiVersion", "kind", "metadata", "spec"].contains(&key.as_str())
                    }) {
                        let problem = format!("sets {key}, which is not a part of an ASO object");
                        self.refuse(&field, problem, "put Azure's fields under spec");
                    }
                }
            }
        }
    }

    /// Fields that cannot change, not even from unset to set.
    pub(super) fn fixed(&mut self, edit: Edit, fields: &[&str]) {
        for field in fields {
            self.unchanged(field, edit.at(field));
        }
    }

    /// Applies `rules` to the edit from one spec to another. In a template, no field can change.
    pub(super) fn specs(
        &mut self,
        specs: [impl Serialize; 2],
        rules: impl FnOnce(&mut Self, Edit),
    ) {
        let [old, new] = &specs.map(|spec| json!({ "spec": spec }));
        let edit = Edit { old, new };
        if !self.is_template {
            return rules(self, edit);
        }
        let specs = [old, new]
            .into_iter()
            .filter_map(|it| it["spec"].as_object());
        for field in BTreeSet::from_iter(specs.flat_map(|spec| spec.keys())) {
            self.fixed(edit, &[&format!("spec.{field}")]);
        }
    }

    /// Fields that can be set later, but not changed or removed.
    pub(super) fn fixed_once_set(&mut self, edit: Edit, fields: &[&str]) {
        for field in fields.iter().filter(|field| edit.at(field).was_set()) {
            self.unchanged(field, edit.at(field));
        }
    }

    /// Refuses `edit`, which is that of `field`, if it is a change.
    pub(super) fn unchanged(&mut self, field: &str, edit: Edit) {
        let region = |value: &Value| value.as_str().map(crate::names::region_name);
        if !edit.is_change() || field == "spec.location" && region(edit.old) == region(edit.new) {
            return;
        }
        let restore = match without_empty(edit.old) {
            Value::Null => "remove it".to_owned(),
            // Objects may hold secrets, such as a proxy's password.
            old if old.is_object() || old.to_string().len() > 80 => {
                "restore its earlier value".to_owned()
            }
            old => format!("set it back to {old}"),
        };
        self.refuse(
            field,
            "cannot change",
            format!("{restore}, or create a new object with the new value"),
        );
    }
}
