//! A planned ASO object, and helpers for building its spec.

use capz_api::aso;
use capz_api::infrastructure::non_empty;
use capz_json::{drop_nulls, null_if_empty};
use kube_core::GroupVersionKind;
use serde::Serialize;
use serde_json::{Value, json};

use crate::ownership::notes::short_hash;

pub const GROUP_API: &str = "resources.azure.com/v1api20200601";
pub(crate) const NETWORK_API: &str = "network.azure.com/v1api20201101";
pub(crate) const ENDPOINT_API: &str = "network.azure.com/v1api20220701";

/// Converts pairs of an `apiVersion` and a kind.
pub(crate) fn types(types: &[(&str, &str)]) -> Vec<GroupVersionKind> {
    let split = types
        .iter()
        .filter_map(|(api, kind)| Some((api.split_once('/')?, kind)));
    split
        .map(|((group, version), kind)| GroupVersionKind::gvk(group, version, kind))
        .collect()
}

/// An ASO object that its owner should have.
#[derive(Clone, Debug, PartialEq)]
pub struct Child {
    pub key: Key,
    pub object: Value,
    /// The type of the owner's condition that reports on it.
    pub condition: &'static str,
    /// Objects that must be ready first. This includes those that the spec refers to by ARM ID, which
    /// the service operator would not wait for.
    pub needs: Vec<Key>,
}

/// Names an ASO object in the owner's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: &'static str,
    pub name: String,
}

impl Key {
    pub(crate) fn new(kind: &'static str, azure_name: &str) -> Self {
        Self {
            kind,
            name: object_name(azure_name),
        }
    }

    /// The fallback name for when another cluster's object already has the usual one.
    pub fn second_name(&self, cluster: &str) -> String {
        format!("{}-{}", self.name, short_hash(cluster, 4))
    }

    /// The `spec.owner` by which another object refers to this one.
    pub(crate) fn as_owner(&self) -> Value {
        json!({"name": self.name})
    }
}

/// The name of the object for an Azure resource. It is upstream's, so that a takeover finds it.
pub fn object_name(azure_name: &str) -> String {
    let lower = azure_name.to_lowercase();
    let words = lower.split(|c: char| !(c.is_ascii_alphanumeric() || c == '-'));
    let words: Vec<&str> = words.filter_map(non_empty).collect();
    words.join("-").trim_matches('-').to_owned()
}

impl Child {
    /// An object without dependencies. Nulls in `spec` mean "not set".
    pub(crate) fn new(
        api_version: &str,
        key: Key,
        condition: &'static str,
        mut spec: Value,
    ) -> Self {
        drop_nulls(&mut spec);
        let object = json!({
            "apiVersion": api_version,
            "kind": key.kind,
            "metadata": {"name": key.name},
            "spec": spec,
        });
        Self {
            key,
            object,
            condition,
            needs: Vec::new(),
        }
    }

    /// The object, with its name and its owner's name replaced by what `name_of` returns for their keys.
    #[must_use]
    pub fn named(&self, name_of: impl Fn(&Key) -> String) -> Value {
        let mut object = self.object.clone();
        object["metadata"]["name"] = name_of(&self.key).into();
        if let Some(owner) = self.owner_key() {
            object["spec"]["owner"] = json!({"name": name_of(&owner)});
        }
        object
    }

    /// The key of the object in `spec.owner`. `None` if the owner is given by ARM ID.
    pub fn owner_key(&self) -> Option<Key> {
        let kind = match aso::kind_of(&self.object).ok()?.0.owner {
            aso::Owner::Parent(kind) => kind,
            _ => "ResourceGroup",
        };
        let name = self.object["spec"]["owner"]["name"].as_str()?.to_owned();
        Some(Key { kind, name })
    }

    pub(crate) fn after(mut self, needed: Key) -> Self {
        self.needs.push(needed);
        self
    }
}

/// A reference to the resource with this ID, or null if there is none.
pub(crate) fn reference(id: &str) -> Value {
    non_empty(id).map_or(Value::Null, |id| json!({"armId": id}))
}

/// A list of embedded resources that are known by their IDs alone, or null if it is empty.
pub(crate) fn references<'a>(ids: impl IntoIterator<Item = &'a String>) -> Value {
    let items = ids
        .into_iter()
        .map(|id| json!({"reference": reference(id)}));
    null_if_empty(items.collect::<Vec<_>>())
}

/// `value` as JSON, with `rename` applied to each top-level key.
pub(crate) fn renamed(value: &impl Serialize, rename: fn(&str) -> String) -> Value {
    match json!(value) {
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (rename(&key), field))
            .collect(),
        other => other,
    }
}
