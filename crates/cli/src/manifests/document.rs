//! One Kubernetes object of the input.

use std::fmt;

use capz_api::Fault;
use serde_json::{Map, Value};

use super::Problem;
use super::yaml::{Lines, Node};

/// What an API server adds to `metadata`. An export that kept it could not be applied elsewhere.
const SERVER_METADATA: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Stands in the place of a file's name.
const MANAGEMENT_CLUSTER: &str = "the management cluster";

/// An object as the user would apply it: no status, and no metadata that a server set. One that was read
/// from a management cluster has both.
#[derive(Clone)]
pub struct Document {
    pub object: Value,
    file: String,
    /// `None` for an object of a management cluster.
    lines: Option<Lines>,
    /// For an exported object: the kind and name of the owner that controls it.
    pub(super) controller: Option<[String; 2]>,
}

impl Document {
    pub(crate) fn stored(object: Value) -> Self {
        Self {
            object,
            file: MANAGEMENT_CLUSTER.to_owned(),
            lines: None,
            controller: None,
        }
    }

    /// The group, kind, namespace and name, which no two objects share.
    pub(crate) fn key(&self) -> [&str; 4] {
        [self.group(), self.kind(), self.namespace(), self.name()]
    }

    /// The object and where it is, as in `Cluster fern at fern.yaml:3`.
    pub(crate) fn origin(&self) -> String {
        let preposition = if self.lines.is_some() { "at" } else { "in" };
        format!("{self} {preposition} {}", self.place())
    }

    /// The API group, which is empty for Kubernetes' core kinds.
    pub fn group(&self) -> &str {
        let api_version = self.text("/apiVersion");
        api_version.split_once('/').unwrap_or_default().0
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// The namespace that the object names, or else `default`.
    pub fn namespace(&self) -> &str {
        Some(self.text("/metadata/namespace"))
            .filter(|name| !name.is_empty())
            .unwrap_or("default")
    }

    /// `file:line` of the object's start.
    pub fn place(&self) -> String {
        match &self.lines {
            Some(lines) => format!("{}:{}", self.file, lines.line),
            None => self.file.clone(),
        }
    }

    /// Locates a fault of this object at the line of its field, or of the nearest field around it.
    pub fn problem(&self, fault: Fault) -> Problem {
        Problem {
            file: self.file.clone(),
            line: self.lines.as_ref().map(|it| it.find(&fault.field)),
            object: Some(self.to_string()),
            fault,
        }
    }

    fn text(&self, pointer: &str) -> &str {
        let value = self.object.pointer(pointer);
        value.and_then(Value::as_str).unwrap_or_default()
    }

    fn check(&self, problems: &mut Vec<Problem>) {
        let mut refuse = |field: &str, problem: &str, remedy: &str| {
            problems.push(self.problem(Fault::new(field, problem, remedy)));
        };
        for field in ["apiVersion", "kind"] {
            if self.text(&format!("/{field}")).is_empty() {
                refuse(field, "is required", "set it, or leave this document out");
            }
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        if !self.kind().chars().all(is_allowed) {
            let problem = "may hold only ASCII letters and digits";
            refuse("kind", problem, "type it again");
        }
        let metadata = &self.object["metadata"];
        let names = ["name", "namespace"].map(|key| (format!("metadata.{key}"), &metadata[key]));
        let entries = ["labels", "annotations"].into_iter().flat_map(|map| {
            let entries = metadata[map].as_object().into_iter().flatten();
            entries.map(move |(key, value)| (format!("metadata.{map}.{key}"), value))
        });
        for (field, value) in names.into_iter().chain(entries) {
            if !(value.is_string() || value.is_null()) {
                refuse(&field, "must be a string", "put the value in quotes");
            }
        }
    }
}

/// The kind and the name. Without a file to tell it by, also the namespace.
impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lines {
            Some(_) => f.write_str(format!("{} {}", self.kind(), self.name()).trim()),
            None => write!(f, "{} {}/{}", self.kind(), self.namespace(), self.name()),
        }
    }
}

/// Leaves out the content, which may be a Secret's.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin())
    }
}

/// Adds the objects of one YAML document: none if it is empty, and several if it is a list.
pub(super) fn collect(
    file: &str,
    mut node: Node,
    documents: &mut Vec<Document>,
    problems: &mut Vec<Problem>,
) {
    let kind = node.value["kind"].as_str().unwrap_or_default();
    if kind.ends_with("List")
        && let Some(items) = node.value.get_mut("items")
    {
        node.value = items.take();
        node.lines = node.lines.members_mut().remove("items").unwrap_or_default();
    }
    match &mut node.value {
        Value::Null => {}
        Value::Object(fields) if fields.is_empty() => {}
        Value::Object(fields) => {
            let controller = controller(fields);
            fields.remove("status");
            if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
                metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
            }
            let document = Document {
                object: node.value,
                file: file.to_owned(),
                lines: Some(node.lines),
                controller,
            };
            document.check(problems);
            documents.push(document);
        }
        Value::Array(_) => {
            for item in node.into_items() {
                collect(file, item, documents, problems);
            }
        }
        _ => problems.push(Problem::new(
            file,
            Some(node.lines.line),
            "is not a Kubernetes object",
            "give it an apiVersion, a kind and metadata, or remove it",
        )),
    }
}

fn controller(object: &Map<String, Value>) -> Option<[String; 2]> {
    let owners = object.get("metadata")?["ownerReferences"].as_array()?;
    let owner = owners.iter().find(|owner| owner["controller"] == true)?;
    Some([owner["kind"].as_str()?, owner["name"].as_str()?].map(str::to_owned))
}
