//! Records an upgrade step's edits to kubeadm flags and Cluster metadata, in words and as JSON patches.

use capz_api::infrastructure::non_empty;
use capz_json::{list, pointer_to, text};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Step;
use super::model::{ClusterModel, FlagLocation};
use crate::kubeadm::FEATURE_GATES;
use crate::objects::{at, name};

/// The changes that one step makes to one object. Applied together, they cause a single rollout.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub changes: Vec<Change>,
    /// An RFC 6902 patch for the object in `api_version`. It contains only the flags that it changes.
    pub patch: Vec<Value>,
}

/// A change to one entry of a map, or of a list of name/value pairs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub field: String,
    pub name: String,
    /// None removes the entry.
    pub value: Option<String>,
}

/// The steps so far, the edits since the last of them, and the cluster model with all edits applied.
pub(super) struct StepBuilder<'a> {
    pub(super) model: ClusterModel<'a>,
    pub(super) edits: Vec<Edit>,
    pub(super) steps: Vec<Step>,
}

impl StepBuilder<'_> {
    pub(super) fn set_flag(&mut self, location: &FlagLocation, flag: &str, value: Option<&str>) {
        if self.model.flags(location).get(flag) == value {
            return;
        }
        let object = &self.model.objects.0[location.object];
        let flags = at(object, &location.pointer);
        let is_list = flags.is_array() || (flags.is_null() && !is_older_than_v1beta2(object));
        let patch = match is_list {
            true => list_patch(object, &location.pointer, flag, value),
            false => vec![map_patch(object, &location.pointer, flag, value)],
        };
        self.apply(location.object, &location.pointer, flag, value, patch);
    }

    /// Sets or removes one feature gate, and keeps the others.
    pub(super) fn set_gate(&mut self, location: &FlagLocation, gate: &str, value: Option<bool>) {
        let gates = self.model.flags(location).gates();
        let others = gates.filter(|(name, _)| *name != gate);
        let mut gates = Vec::from_iter(others.map(|(name, value)| format!("{name}={value}")));
        gates.extend(value.map(|value| format!("{gate}={value}")));
        self.set_flag(location, FEATURE_GATES, non_empty(&gates.join(",")));
    }

    /// Sets or removes a key in the Cluster's `map`, which is `labels` or `annotations`.
    pub(super) fn set_on_cluster(&mut self, map: &str, key: &str, value: Option<&str>) {
        let (cluster, pointer) = (self.model.cluster(), format!("/metadata/{map}"));
        if at(cluster, &pointer)[key].as_str() != value {
            let patch = vec![map_patch(cluster, &pointer, key, value)];
            self.apply(self.model.cluster, &pointer, key, value, patch);
        }
    }

    fn apply(
        &mut self,
        object: usize,
        pointer: &str,
        key: &str,
        value: Option<&str>,
        patch: Vec<Value>,
    ) {
        let object = &mut self.model.objects.0[object];
        // The patch fails only on a malformed object, and the edit is still worth reporting then.
        if let Ok(operations) = serde_json::from_value::<json_patch::Patch>(json!(patch)) {
            let _ = json_patch::patch(object, &operations);
        }
        let is_same_object = |edit: &Edit| object["kind"] == edit.kind && name(object) == edit.name;
        let existing = self.edits.iter().position(is_same_object);
        let position = existing.unwrap_or(self.edits.len());
        if existing.is_none() {
            self.edits.push(Edit {
                api_version: text(&object["apiVersion"]).to_owned(),
                kind: text(&object["kind"]).to_owned(),
                name: name(object).to_owned(),
                ..Edit::default()
            });
        }
        let (edit, field) = (&mut self.edits[position], pointer[1..].replace('/', "."));
        edit.changes
            .retain(|earlier| earlier.field != field || earlier.name != key);
        edit.changes.push(Change {
            field,
            name: key.to_owned(),
            value: value.map(str::to_owned),
        });
        edit.patch.extend(patch);
    }
}

fn is_older_than_v1beta2(object: &Value) -> bool {
    let version = text(&object["apiVersion"]);
    version.ends_with("/v1beta1") || version.contains("/v1alpha")
}

fn map_patch(object: &Value, pointer: &str, key: &str, value: Option<&str>) -> Value {
    let path = pointer_to(pointer, key);
    match value {
        Some(value) => addition(object, &path, json!(value)),
        None => json!({"op": "remove", "path": path}),
    }
}

fn list_patch(object: &Value, pointer: &str, flag: &str, value: Option<&str>) -> Vec<Value> {
    let flags = list(at(object, pointer));
    let last_first = (0..flags.len()).rev();
    let found = Vec::from_iter(last_first.filter(|index| flags[*index]["name"] == flag));

    let mut patch = Vec::new();
    for index in &found {
        patch.push(json!({"op": "test", "path": format!("{pointer}/{index}/name"), "value": flag}));
        patch.push(json!({"op": "remove", "path": format!("{pointer}/{index}")}));
    }
    match value.map(|value| json!({"name": flag, "value": value})) {
        Some(entry) if flags.is_empty() => patch.push(addition(object, pointer, json!([entry]))),
        Some(entry) => {
            patch.push(json!({"op": "add", "path": format!("{pointer}/-"), "value": entry}))
        }
        // v1beta2 allows neither an empty list nor an empty section.
        None if found.len() == flags.len() => {
            patch.push(json!({"op": "remove", "path": emptied(object, pointer)}))
        }
        None => {}
    }
    patch
}

/// The outermost field that would be empty once `pointer` is removed.
fn emptied<'a>(object: &Value, mut pointer: &'a str) -> &'a str {
    while let Some((parent, _)) = pointer.rsplit_once('/')
        && !parent.ends_with("/spec")
        && at(object, parent).as_object().map(Map::len) == Some(1)
    {
        pointer = parent;
    }
    pointer
}

/// An `add` operation that also creates the missing parents of `path`.
fn addition(object: &Value, mut path: &str, mut value: Value) -> Value {
    while let Some((parent, key)) = path.rsplit_once('/')
        && at(object, parent).is_null()
    {
        value = json!({key.replace("~1", "/").replace("~0", "~"): value});
        path = parent;
    }
    json!({"op": "add", "path": path, "value": value})
}
