//! What is special about comparing and writing each Azure type. A type without a row follows the
//! general rules.

mod aks;
mod scale_set;
mod table;

use capz_arm_types::ArmId;
use serde_json::Value;

use super::ParentCheck;
use super::tree::Path;

/// The rules for one Azure type. Paths are dotted, and `*` matches any one key or list item.
pub(super) struct Rules {
    arm_type: &'static str,
    /// Fields that Azure returns but that are not sent back, in addition to [`READ_ONLY`]. These paths
    /// start below `properties`.
    read_only: &'static [&'static str],
    /// Objects in which others may own entries, besides tags and labels.
    shared_maps: &'static [&'static str],
    /// Lists to which other writers add items. Every other list is replaced whole.
    pub(super) shared_lists: &'static [&'static str],
    /// Objects whose fields are alternatives, so that Azure's must not be mixed with ours.
    pub(super) replaced_whole: &'static [&'static str],
    /// Accepted but never returned, and not secret.
    pub(super) write_only: &'static [&'static str],
    /// Sent with a write, but never the reason for one. These paths have no `*`.
    pub(super) never_trigger_write: &'static [&'static str],
    /// Counts that may change right after a write, which does not mean that Azure ignored the write.
    /// These paths have no `*`.
    pub(super) counters: &'static [&'static str],
    /// Flags that stay true in Azure when a request omits them, so that removing one must send `false`.
    switches: &'static [&'static str],
    /// Whether an operation on the resource blocks operations on its parent and its siblings.
    pub(super) locks_parent: bool,
    pub(super) parent_check: Option<ParentCheck>,
    /// Aligns the desired and the observed body where they differ only in form, or where Azure's value
    /// takes precedence.
    align: fn(&mut Value, &mut Value),
    /// Last edits to the body of an update.
    pub(super) finish: fn(&mut Value),
}

const GENERAL: Rules = Rules {
    arm_type: "",
    read_only: &[],
    shared_maps: &[],
    shared_lists: &[],
    replaced_whole: &["identity", "sku"],
    write_only: &[],
    never_trigger_write: &[],
    counters: &[],
    switches: &[],
    locks_parent: false,
    parent_check: None,
    align: |_, _| {},
    finish: |_| {},
};

const READ_ONLY: &[&str] = &[
    "id",
    "identity.principalId",
    "identity.tenantId",
    "identity.userAssignedIdentities.*.clientId",
    "identity.userAssignedIdentities.*.principalId",
    "systemData",
    "type",
];
/// These fields are read-only at any depth, including in embedded child resources.
const READ_ONLY_ANYWHERE: &[&str] = &["eTag", "etag", "provisioningState", "resourceGuid"];

impl Rules {
    pub(super) fn of(id: &ArmId) -> &'static Self {
        let arm_type = id.resource_type();
        let is_row = |row: &&Self| row.arm_type.eq_ignore_ascii_case(&arm_type);
        table::RULES.iter().find(is_row).unwrap_or(&GENERAL)
    }

    /// The desired and the observed body, ready to be compared.
    pub(super) fn aligned(&self, mut desired: Value, observed: &Value) -> (Value, Value) {
        let mut observed = observed.clone();
        // The URL names the resource, and some types answer with a longer name.
        if let (Some(name), Value::Object(fields)) = (desired.get("name"), &mut observed) {
            fields.insert("name".into(), name.clone());
        }
        (self.align)(&mut desired, &mut observed);
        (desired, observed)
    }

    /// Turns off in `desired` the switches that an `earlier` body turned on and it does not mention.
    pub(super) fn switch_off(&self, desired: &mut Value, earlier: &Value) {
        let Some(Value::Object(wanted)) = desired.get_mut("properties") else {
            return;
        };
        for switch in self.switches {
            if earlier["properties"][switch] == true {
                wanted.entry(*switch).or_insert(false.into());
            }
        }
    }

    pub(super) fn has_other_writers(&self, path: &Path) -> bool {
        path.is_free_form()
            || path.is_any(&["properties"])
            || path.is_any(self.shared_maps)
            || path.is_any(self.shared_lists)
    }

    pub(super) fn strip_read_only(&self, body: &mut Value) {
        READ_ONLY.iter().for_each(|path| remove(body, path));
        remove_properties(body, self.read_only);
        strip_anywhere(body);
    }
}

fn remove_properties(resource: &mut Value, paths: &[&str]) {
    if let Some(properties) = resource.get_mut("properties") {
        paths.iter().for_each(|path| remove(properties, path));
    }
}

fn remove(value: &mut Value, path: &str) {
    match (value, path.split_once('.')) {
        (Value::Object(fields), None) => drop(fields.remove(path)),
        (Value::Object(fields), Some(("*", rest))) => {
            fields.values_mut().for_each(|v| remove(v, rest))
        }
        (Value::Array(items), Some(("*", rest))) => items.iter_mut().for_each(|v| remove(v, rest)),
        (Value::Object(fields), Some((key, rest))) => fields
            .get_mut(key)
            .into_iter()
            .for_each(|v| remove(v, rest)),
        _ => {}
    }
}

fn strip_anywhere(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(strip_anywhere),
        Value::Object(fields) => {
            // An embedded child carries its ARM type beside its etag.
            if fields.contains_key("etag") {
                fields.remove("type");
            }
            fields.retain(|key, value| {
                !value.is_null() && !READ_ONLY_ANYWHERE.contains(&key.as_str())
            });
            let inner = fields
                .iter_mut()
                .filter(|(key, _)| !Path::default().join(key).is_free_form());
            inner.for_each(|(_, value)| strip_anywhere(value));
        }
        _ => {}
    }
}
