//! Manifests that a scenario edits before it applies them, and helpers that read objects.

use capz::manifests::{Manifests, Substitution, Variables};
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Objects(pub Vec<Value>);

impl Objects {
    /// Objects that name no namespace, or `default` as upstream's templates do, go into `namespace`.
    pub(crate) fn parse(text: &str, variables: Variables, namespace: &str) -> Self {
        let manifests =
            Manifests::parse("scenario", text, variables.filling(Substitution::Always)).unwrap();
        let objects = manifests.documents.into_iter().map(|document| {
            let is_default = document.namespace() == "default";
            let mut object = document.object;
            if is_default && object["kind"] != "Namespace" {
                object["metadata"]["namespace"] = json!(namespace);
            }
            object
        });
        Self(objects.collect())
    }

    pub fn find(&mut self, kind: &str, name: &str) -> &mut Value {
        let found = self.0.iter_mut().find(|object| is(object, kind, name));
        found.unwrap_or_else(|| panic!("the manifests have no {kind} {name}"))
    }

    /// Applies a JSON merge patch to one object.
    pub fn edit(mut self, kind: &str, name: &str, patch: Value) -> Self {
        json_patch::merge(self.find(kind, name), &patch);
        self
    }

    pub fn without(mut self, kind: &str, name: &str) -> Self {
        self.find(kind, name);
        self.0.retain(|object| !is(object, kind, name));
        self
    }

    pub fn and(mut self, others: impl Into<Self>) -> Self {
        self.0.extend(others.into().0);
        self
    }
}

impl From<Value> for Objects {
    fn from(object: Value) -> Self {
        Self(vec![object])
    }
}

fn is(object: &Value, kind: &str, name: &str) -> bool {
    object["kind"] == kind && object["metadata"]["name"] == name
}

pub fn kind_and_name(object: &Value) -> [&str; 2] {
    [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap())
}

/// Whether it is of one of the provider's kinds, or of the service operator's.
pub fn is_ours(object: &Value) -> bool {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    api_version.starts_with("infrastructure.") || api_version.contains(".azure.com/")
}

/// The condition of this type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let found = conditions.find(|condition| condition["type"] == type_);
    found.unwrap_or(&Value::Null)
}

/// Whether the object is Ready at its current generation.
pub fn is_ready(object: &Value) -> bool {
    let ready = condition(object, "Ready");
    ready["status"] == "True" && ready["observedGeneration"] == object["metadata"]["generation"]
}
