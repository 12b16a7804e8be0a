//! The objects of one namespace of a management cluster, from files or from its API server.

use capz_json::text;
use serde_json::Value;

/// Cluster API's objects in either version, with the ConfigMaps and Secrets that they name.
#[derive(Clone, Default)]
pub struct Objects(pub(super) Vec<Value>);

impl Objects {
    pub(super) fn position(&self, kind: &str, wanted: &str) -> Option<usize> {
        (self.0.iter()).position(|object| object["kind"] == kind && name(object) == wanted)
    }

    /// The position of what a reference with `kind` and `name` points to.
    pub(super) fn resolve(&self, reference: &Value) -> Option<usize> {
        self.position(text(&reference["kind"]), text(&reference["name"]))
    }

    pub(super) fn get(&self, reference: &Value) -> Option<&Value> {
        self.resolve(reference).map(|position| &self.0[position])
    }

    pub(super) fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }
}

impl Extend<Value> for Objects {
    /// Keeps only core and Cluster API objects, because other projects also have kinds named Cluster
    /// and Machine.
    fn extend<I: IntoIterator<Item = Value>>(&mut self, objects: I) {
        self.0.extend(objects.into_iter().filter(|object| {
            let group = capz_json::group_of(object);
            group.is_empty() || group.ends_with(capz_api::cluster_api::GROUP)
        }));
    }
}

impl FromIterator<Value> for Objects {
    fn from_iter<I: IntoIterator<Item = Value>>(objects: I) -> Self {
        let mut all = Self::default();
        all.extend(objects);
        all
    }
}

/// The kind and the name in an object reference.
pub(super) fn kind_and_name(reference: &Value) -> (String, String) {
    let field = |key: &str| text(&reference[key]).to_owned();
    (field("kind"), field("name"))
}

pub(super) fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}

pub(super) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(super) fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

/// The kind and the name.
pub(super) fn title(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), name(object))
}

/// Joins the first three names and counts the rest, since the list may grow with the cluster.
pub(super) fn join_first_few<T: AsRef<str>>(names: &[T]) -> String {
    const SHOWN: usize = 3;
    let shown = Vec::from_iter(names.iter().take(SHOWN).map(T::as_ref)).join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
