//! Whether a file is a template, and which of its `${…}` need a value.
//!
//! Rendered manifests hold shell variables in their scripts. So only a `${…}` in a field that we read
//! makes a file a template, and only such a one must be set.

use std::cell::OnceCell;
use std::collections::HashSet;

use capz_api::aso::{self, annotation::CREDENTIAL_FROM};
use capz_api::{cluster_api, infrastructure};
use capz_json::{fields_of, group_of, items, text};
use serde_json::Value;

use super::files::Source;
use super::variables::Filled;
use super::yaml;

/// Stands for a `${…}` while the text is parsed. The offset of its `$` follows, and then an `x`.
const MARK: &str = "capz0variable0";
/// The fields of any provider's control plane that decide about its machines.
const CONTROL_PLANE_FIELDS: [&str; 5] = [
    "infrastructureRef",
    "infrastructureTemplate",
    "machineTemplate",
    "replicas",
    "version",
];

/// Whether the `${VARIABLES}` of a file are filled in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Substitution {
    /// Where a field that capz reads has one
    #[default]
    Auto,
    /// Every file is a template, as for clusterctl
    Always,
    /// Every file is taken as it is, as by kubectl
    Never,
}

/// Finds the `${…}` that we read in any of the files of one input.
pub(super) struct Usage<'a> {
    sources: &'a [Source],
    /// The names of the Secrets and ConfigMaps that our objects refer to.
    referenced: OnceCell<HashSet<String>>,
}

impl<'a> Usage<'a> {
    pub(super) fn of(sources: &'a [Source]) -> Self {
        Self {
            sources,
            referenced: OnceCell::new(),
        }
    }

    /// The offset of each `${` in a field that we read. Documents are parsed only as far as this is
    /// consumed. In one that is not YAML until it is filled in, all count.
    pub(super) fn read_in(&self, text: &str) -> impl Iterator<Item = usize> {
        let with_variables = documents(text).filter(|(_, document)| document.contains("${"));
        with_variables.flat_map(|(start, document)| {
            let mut offsets = Vec::new();
            match objects_of(start, document) {
                Some(objects) => (objects.iter().flat_map(|it| self.read_fields(it)))
                    .for_each(|field| find_marks(field, &mut offsets)),
                None => offsets.extend(document.match_indices("${").map(|(at, _)| start + at)),
            }
            offsets
        })
    }

    fn read_fields<'v>(&self, object: &'v Value) -> Vec<&'v Value> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let mut fields = vec![&object["apiVersion"], &object["kind"]];
        fields.extend(["name", "namespace", "labels"].map(|key| &metadata[key]));
        let annotations = fields_of(&metadata["annotations"]);
        let is_known = |key: &str| key.contains("k8s.io/") || key.contains("azure.com/");
        fields.extend(annotations.filter(|it| is_known(it.0)).map(|it| it.1));
        match (group_of(object), text(&object["kind"])) {
            (_, "") => fields.push(object),
            _ if is_azures(object) => fields.push(spec),
            (cluster_api::GROUP, "ClusterClass") => fields.extend(class_fields(spec)),
            (cluster_api::GROUP, "MachineHealthCheck") => {}
            (cluster_api::GROUP, _) => fields.push(spec),
            (cluster_api::CONTROL_PLANE_GROUP, _) => {
                let specs = [spec, &spec["template"]["spec"]];
                fields.extend(
                    specs
                        .iter()
                        .flat_map(|it| CONTROL_PLANE_FIELDS.map(|key| &it[key])),
                );
            }
            ("", "Secret" | "ConfigMap") => {
                let sections = ["data", "stringData", "binaryData"];
                let entries = sections.iter().flat_map(|key| fields_of(&object[key]));
                let is_read = |key: &str| {
                    key == "clientSecret"
                        || key.starts_with("AZURE_")
                        || self.referenced().contains(text(&metadata["name"]))
                };
                let marked = entries.filter(|(_, value)| text(value).contains(MARK));
                fields.extend(marked.filter(|it| is_read(it.0)).map(|it| it.1));
            }
            _ => {}
        }
        fields
    }

    fn referenced(&self) -> &HashSet<String> {
        self.referenced.get_or_init(|| {
            let documents = self.sources.iter().flat_map(|it| documents(&it.text));
            let objects = documents.filter_map(|(start, document)| objects_of(start, document));
            let mut names = HashSet::new();
            for object in objects.flatten().filter(is_azures) {
                find_references(&object, &mut names);
            }
            names
        })
    }
}

/// Whether an object, or a selector of objects, is of one of our kinds or of ASO's.
fn is_azures(object: &Value) -> bool {
    let group = group_of(object);
    aso::is_aso_group(group)
        || group == infrastructure::GROUP && text(&object["kind"]).starts_with("Azure")
}

/// All of a ClusterClass but the patches of other providers' templates, which hold the scripts.
fn class_fields(spec: &Value) -> impl Iterator<Item = &Value> {
    let definitions = items(&spec["patches"]).flat_map(|patch| items(&patch["definitions"]));
    let rest = fields_of(spec).filter(|(key, _)| *key != "patches");
    (definitions.filter(|it| is_azures(&it["selector"]))).chain(rest.map(|it| it.1))
}

/// Adds the names in all that has the form of a reference to a Secret or a ConfigMap.
fn find_references(value: &Value, names: &mut HashSet<String>) {
    for (key, member) in fields_of(value) {
        let has_only_selectors =
            || fields_of(member).all(|(key, _)| ["name", "namespace", "key"].contains(&&**key));
        let name = match key.as_str() {
            CREDENTIAL_FROM => member.as_str(),
            "metadata" | "owner" => None,
            _ => member["name"].as_str().filter(|_| has_only_selectors()),
        };
        names.extend(name.map(str::to_owned));
        find_references(member, names);
    }
    items(value).for_each(|item| find_references(item, names));
}

fn find_marks(value: &Value, offsets: &mut Vec<usize>) {
    let marks_in = |text: &str| {
        let rests = text.split(MARK).skip(1);
        Vec::from_iter(rests.filter_map(|rest| rest.split_once('x')?.0.parse::<usize>().ok()))
    };
    offsets.extend(marks_in(text(value)));
    for (key, member) in fields_of(value) {
        offsets.extend(marks_in(key));
        find_marks(member, offsets);
    }
    items(value).for_each(|item| find_marks(item, offsets));
}

/// The YAML documents of a file, each with its offset.
fn documents(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let ends = text.match_indices("\n---").map(|(at, _)| at + 1);
    ends.chain([text.len()]).scan(0, |next, end| {
        let start = std::mem::replace(next, end);
        Some((start, &text[start..end]))
    })
}

/// The objects of the document at offset `start`, with a [`MARK`] for each `${…}`.
fn objects_of(start: usize, document: &str) -> Option<Vec<Value>> {
    let (mut marked, mut rest) = (String::new(), document);
    while let Some(at) = rest.find("${") {
        let offset = start + document.len() - rest.len() + at;
        marked.extend([&rest[..at], MARK, &offset.to_string(), "x"]);
        rest = &rest[at + length_of_variable(&rest[at..])..];
    }
    let nodes = yaml::parse("", &Filled::verbatim(marked + rest)).ok()?;
    let mut pending = Vec::from_iter(nodes.into_iter().map(|node| node.value));
    let mut objects = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(list) => pending.extend(list),
            mut list if text(&list["kind"]).ends_with("List") && list["items"].is_array() => {
                pending.push(list["items"].take());
            }
            object => objects.push(object),
        }
    }
    Some(objects)
}

/// The length of the `${…}` that `text` starts with, or of its `${` if that is not closed on its line.
fn length_of_variable(text: &str) -> usize {
    let mut depth = 0_usize;
    for (at, letter) in text.char_indices().take_while(|it| it.1 != '\n') {
        match letter {
            '$' if text[at..].starts_with("${") => depth += 1,
            '}' if depth == 1 => return at + 1,
            '}' => depth -= 1,
            _ => {}
        }
        // No variable nests this deep, and a line of nothing but `${` must not take quadratic time.
        if depth > 32 {
            break;
        }
    }
    "${".len()
}
