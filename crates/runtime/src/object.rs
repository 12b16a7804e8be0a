//! A Kubernetes object of any kind, stored compactly.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use capz_json::api_group;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, ObjectMeta};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use smol_str::SmolStr;

use crate::{Error, Metadata};

/// The fields that are held parsed.
const HEADER: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// Namespace and name. The namespace of a cluster-scoped object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Parsed metadata, and each other field as JSON text, which takes a fraction of the memory of a tree.
#[derive(Clone)]
pub struct Object {
    pub api_version: SmolStr,
    pub kind: SmolStr,
    pub metadata: Metadata,
    /// A copy of `metadata` for kube, made when that asks for it.
    expanded: OnceLock<Box<ObjectMeta>>,
    rest: Box<[(SmolStr, Box<RawValue>)]>,
}

impl Object {
    pub fn key(&self) -> Key {
        Key {
            namespace: self.metadata.namespace.clone().unwrap_or_default(),
            name: self.metadata.name.clone().unwrap_or_default(),
        }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn finalizers(&self) -> &[String] {
        self.metadata.finalizers.as_deref().unwrap_or_default()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|old| old == finalizer)
    }

    /// The object's finalizers with `finalizer` added.
    pub fn finalizers_with(&self, finalizer: &str) -> Vec<String> {
        let added = (!self.has_finalizer(finalizer)).then(|| finalizer.to_owned());
        self.finalizers().iter().cloned().chain(added).collect()
    }

    /// The owner references with `owner` added, replacing an older reference to the same owner.
    pub fn owners_with(&self, owner: OwnerReference) -> Vec<OwnerReference> {
        let mut owners = self.owners().to_vec();
        let same = |old: &&mut OwnerReference| old.kind == owner.kind && old.name == owner.name;
        match owners.iter_mut().find(same) {
            // The garbage collector cannot follow a reference in a version that is no longer served.
            Some(old) if old.uid == owner.uid && old.controller >= owner.controller => {
                old.api_version = owner.api_version;
            }
            Some(old) => *old = owner,
            None => owners.push(owner),
        }
        owners
    }

    pub fn owners(&self) -> &[OwnerReference] {
        let owners = self.metadata.owner_references.as_deref();
        owners.unwrap_or_default()
    }

    /// The first owner of a group and kind, in whichever version it was written.
    pub fn owner(&self, group: &str, kind: &str) -> Option<&OwnerReference> {
        self.owners()
            .iter()
            .find(|owner| owner.kind == kind && api_group(&owner.api_version) == group)
    }

    /// The owner that controls this object.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owners()
            .iter()
            .find(|owner| owner.controller == Some(true))
    }

    /// Whether `owner` controls this object. The UID is ignored: a restore from backup changes it.
    pub fn is_controlled_by(&self, owner: &Object) -> bool {
        self.controller().is_some_and(|reference| {
            reference.kind == owner.kind
                && reference.name == owner.name()
                && api_group(&reference.api_version) == api_group(&owner.api_version)
        })
    }

    /// A reference by which another object names this one as its owner.
    pub fn as_owner(&self, controller: bool) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.to_string(),
            kind: self.kind.to_string(),
            name: self.name().to_owned(),
            uid: self.uid().to_owned(),
            controller: controller.then_some(true),
            block_owner_deletion: controller.then_some(true),
        }
    }

    /// A reference by which an event names this object.
    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.to_string()),
            kind: Some(self.kind.to_string()),
            namespace: self.metadata.namespace.clone().map(String::from),
            name: self.metadata.name.clone().map(String::from),
            uid: self.metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }

    /// The whole object as a JSON tree, in which a field that cannot be parsed is null.
    pub fn value(&self) -> Value {
        let names = HEADER.into_iter().chain(self.texts().map(|(name, _)| name));
        names.map(|name| (name, self.field(name))).collect()
    }

    /// The whole object as a JSON tree, provided that every field can be parsed.
    pub fn whole(&self) -> Result<Value, Error> {
        let mut fields = Map::from_iter(HEADER.map(|name| (name.to_owned(), self.field(name))));
        for (name, _) in self.texts() {
            fields.insert(name.to_owned(), self.parse_field(name)?);
        }
        Ok(Value::Object(fields))
    }

    /// The whole object as one of its Rust types.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_value(self.whole()?).map_err(|source| self.malformed(source))
    }

    /// One field, such as `spec`, or null. It costs far less than the whole.
    pub fn field(&self, name: &str) -> Value {
        match name {
            "apiVersion" => json!(self.api_version),
            "kind" => json!(self.kind),
            "metadata" => json!(self.metadata),
            _ => self.parse_field(name).unwrap_or_default(),
        }
    }

    /// A top-level field such as `spec` as a Rust type, or that type's default if it is absent.
    pub fn parse_field<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, Error> {
        let found = self.texts().find(|(old, _)| *old == name);
        let parsed = found.map(|(_, text)| serde_json::from_str(text));
        let parsed = parsed.transpose().map_err(|source| self.malformed(source));
        Ok(parsed?.unwrap_or_default())
    }

    /// Whether `word` occurs anywhere outside the metadata: a quick way to rule objects out. `word`
    /// must contain nothing that JSON escapes, nor `<`, `>` or `&`.
    pub fn mentions(&self, word: &str) -> bool {
        self.texts().any(|(_, text)| text.contains(word))
    }

    /// The bytes of JSON outside the metadata.
    pub(crate) fn size(&self) -> usize {
        self.texts().map(|(_, text)| text.len()).sum()
    }

    fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.rest.iter().map(|(name, text)| (&**name, text.get()))
    }

    fn malformed(&self, source: serde_json::Error) -> Error {
        Error::Malformed {
            object: self.to_string(),
            source,
        }
    }

    /// Whether `later` has the same UID, generation, deletion timestamp, labels and annotations.
    pub(crate) fn has_same_spec(&self, later: &Self) -> bool {
        let (old, new) = (&self.metadata, &later.metadata);
        (&old.uid, old.generation, &old.deletion_timestamp)
            == (&new.uid, new.generation, &new.deletion_timestamp)
            && (&old.labels, &old.annotations) == (&new.labels, &new.annotations)
    }

    /// Whether a later revision differs in nothing but annotations whose names begin with `prefix`.
    pub(crate) fn differs_only_in(&self, later: &Self, prefix: &str) -> bool {
        self.texts().eq(later.texts()) && self.same_metadata_except(later, prefix)
    }

    /// Whether the metadata is equal apart from the resource version and annotations whose names begin
    /// with `prefix`. The generation is compared, so a change of the spec counts too.
    pub(crate) fn same_metadata_except(&self, later: &Self, prefix: &str) -> bool {
        let (old, new) = (&self.metadata, &later.metadata);
        let others = |object| annotations_of(object).filter(|(name, _)| !name.starts_with(prefix));
        // The API server lets no other field change.
        (&old.uid, old.generation, &old.labels) == (&new.uid, new.generation, &new.labels)
            && (&old.finalizers, &old.owner_references) == (&new.finalizers, &new.owner_references)
            && old.deletion_timestamp == new.deletion_timestamp
            && others(self).eq(others(later))
    }

    pub(crate) fn revision(&self) -> u64 {
        revision_of(self.metadata.resource_version.as_deref())
    }

    /// The object as a cache keeps it. The items in a list of a built-in kind have no type of their own.
    pub(crate) fn of_kind(self, [api_version, kind]: [SmolStr; 2]) -> Self {
        Self {
            api_version,
            kind,
            expanded: OnceLock::new(),
            ..self
        }
    }
}

fn annotations_of(object: &Object) -> impl Iterator<Item = (&str, &str)> {
    object.metadata.annotations.iter()
}

/// Resource versions of one kind are increasing integers on every conformant API server.
pub(crate) fn revision_of(text: Option<&str>) -> u64 {
    text.and_then(|text| text.parse().ok()).unwrap_or_default()
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}

// The object may be a Secret, so its content stays out.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Works only with `serde_json`, which can provide a field's text unparsed.
impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor)
    }
}

struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = Object;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut sent: A) -> Result<Object, A::Error> {
        let (mut api_version, mut kind, mut metadata) = (None, None, None::<Metadata>);
        let mut rest = Vec::with_capacity(2);
        while let Some(name) = sent.next_key::<SmolStr>()? {
            match &*name {
                "apiVersion" => api_version = sent.next_value()?,
                "kind" => kind = sent.next_value()?,
                "metadata" => metadata = sent.next_value()?,
                _ => rest.push((name, sent.next_value()?)),
            }
        }
        Ok(Object {
            api_version: api_version.unwrap_or_default(),
            kind: kind.unwrap_or_default(),
            metadata: metadata.unwrap_or_default(),
            expanded: OnceLock::new(),
            rest: rest.into(),
        })
    }
}

impl kube::Resource for Object {
    type DynamicType = ApiResource;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.kind).into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.group).into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.version).into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        (&resource.plural).into()
    }

    fn meta(&self) -> &ObjectMeta {
        self.expanded
            .get_or_init(|| Box::new(self.metadata.expanded()))
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        kube::Resource::meta(self);
        self.expanded.get_mut().expect("it has just been set")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_is_nested_too_deeply_fails_alone() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let list = format!(r#"[{{"spec": {deep}, "status": 1}}, {{"spec": {{"a": 2}}}}]"#);
        let [deep, plain]: [Object; 2] = serde_json::from_str(&list).unwrap();
        assert!(matches!(
            deep.parse::<Value>(),
            Err(Error::Malformed { .. })
        ));
        assert_eq!(deep.field("status"), 1);
        assert_eq!(plain.parse::<Value>().unwrap()["spec"], json!({"a": 2}));
    }
}
