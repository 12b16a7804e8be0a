//! What exists in Azure and in Kubernetes, in a form that is the same for every run.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_harness::{World, is_ready};
use serde_json::{Value, json};

use crate::kinds;

const AZURE: &str = "Azure";
const JOURNAL: &str = "capz-rs.infrastructure.cluster.x-k8s.io/journal";
/// Timestamps, counters, and values that Azure picks at random.
const IGNORED_FIELDS: [&str; 12] = [
    "managedFields",
    "resourceVersion",
    "generation",
    "observedGeneration",
    "creationTimestamp",
    "lastTransitionTime",
    "timeCreated",
    "createdOn",
    "updatedOn",
    "systemData",
    "etag",
    "eTag",
];

/// Values by path, as in `AzureCluster/fern status.ready`.
type Fields = BTreeMap<String, String>;

/// Fields by their source, which is a kind or Azure.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct State(BTreeMap<String, Fields>);

impl State {
    /// Reads the state. Returns `None` while an object is not ready, or is about to be deleted.
    pub(crate) async fn at_rest(world: &World<()>, written: &BTreeSet<String>) -> Option<Self> {
        let objects = kinds::everything(world, written).await;
        if !objects.iter().all(|object| is_at_rest(object, &objects)) {
            return None;
        }
        let mut state = Self([(AZURE.to_owned(), read(world, AZURE).await)].into());
        for object in objects {
            let kind = object["kind"].as_str().unwrap().to_owned();
            let flattened = state.0.entry(kind.clone()).or_default();
            add_object(world, &kind, object, flattened);
        }
        Some(state)
    }

    /// Adds an empty entry for each kind that only `other` has, so that objects of it count as a
    /// difference.
    pub(crate) fn cover(&mut self, other: &Self) {
        for source in other.0.keys() {
            self.0.entry(source.clone()).or_default();
        }
    }

    /// The value at the path that has this ending.
    pub(crate) fn find(&self, ending: &str) -> Option<&str> {
        let mut flattened = self.0.values().flatten();
        let is_meant = |path: &str| {
            let rest = path.strip_suffix(ending);
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        flattened
            .find(|(path, _)| is_meant(path))
            .map(|(_, value)| value.as_str())
    }

    /// Describes how the world differs, for the first source that does. The comparison starts at
    /// `next_source` and leaves it at that source, so that polling a world that is still changing takes
    /// one request.
    pub(crate) async fn difference(
        &self,
        world: &World<()>,
        next_source: &mut usize,
    ) -> Option<String> {
        for _ in 0..self.0.len() {
            let (source, wanted) = self.0.iter().nth(*next_source % self.0.len()).unwrap();
            let found = read(world, source).await;
            if found != *wanted {
                return Some(describe(wanted, &found));
            }
            *next_source += 1;
        }
        None
    }
}

fn is_at_rest(object: &Value, all: &[Value]) -> bool {
    let metadata = &object["metadata"];
    let exists = |owner: &Value| all.iter().any(|it| it["metadata"]["uid"] == owner["uid"]);
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let reports = (version.starts_with("infrastructure.") || version.contains(".azure.com/"))
        && object["kind"] != "AzureClusterIdentity"
        && metadata["annotations"]["cluster.x-k8s.io/managed-by"].is_null();
    metadata["deletionTimestamp"].is_null() && owners.all(exists) && (!reports || is_ready(object))
}

async fn read(world: &World<()>, source: &str) -> Fields {
    let mut flattened = Fields::new();
    if source == AZURE {
        for resource in world.azure.resources(&world.subscription).await.unwrap() {
            let name = scrub(world, &resource.id);
            flatten(world, format!("{name} "), &resource.body, &mut flattened);
        }
    } else {
        for object in kinds::list(world, source).await {
            add_object(world, source, object, &mut flattened);
        }
    }
    flattened
}

fn add_object(world: &World<()>, kind: &str, mut object: Value, flattened: &mut Fields) {
    let name = object["metadata"]["name"].as_str().unwrap().to_owned();
    // The scenarios create these bootstrap Secrets themselves, and never delete them.
    if name.ends_with("-boot") {
        return;
    }
    let is_core = (object["apiVersion"].as_str()).is_some_and(|it| it.starts_with("cluster."));
    if kinds::is_aso_kind(kind) {
        let status = &object["status"];
        object["status"] = json!({"id": status["id"], "conditions": status["conditions"]});
    }
    let fields = object.as_object_mut().unwrap();
    fields.retain(|key, _| match key.as_str() {
        "apiVersion" | "kind" => false,
        // The status of Cluster API's objects is not written by the manager.
        "status" => !is_core,
        _ => true,
    });
    for value in fields
        .get_mut("data")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|data| data.values_mut())
    {
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap());
        let text = String::from_utf8(bytes.unwrap()).unwrap();
        let has_keys = text.contains("BEGIN CERTIFICATE") || text.contains("certificate-authority");
        *value = json!(if has_keys { "certificates" } else { &text });
    }
    if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
        *annotations = std::mem::take(annotations)
            .into_iter()
            .map(summarise_journal)
            .collect();
    }
    flatten(world, format!("{kind}/{name} "), &object, flattened);
}

/// Reduces a journal to the names of its entries, which tell whether the resource is ours and whether
/// all writes are confirmed.
fn summarise_journal((key, text): (String, Value)) -> (String, Value) {
    if !key.starts_with(JOURNAL) {
        return (key, text);
    }
    let entry: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    let id = entry["subject"]["id"].as_str().unwrap_or_default();
    let keys = entry.as_object().unwrap().keys();
    let has = Value::from_iter(keys.map(|key| (key.clone(), true)));
    (format!("journal{id}"), has)
}

fn flatten(world: &World<()>, path: String, value: &Value, flattened: &mut Fields) {
    let below = |key: &str| match path.ends_with(' ') {
        true => format!("{path}{key}"),
        false => format!("{path}.{key}"),
    };
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            for (key, field) in fields {
                if !IGNORED_FIELDS.contains(&key.as_str()) {
                    flatten(world, below(&scrub(world, key)), field, flattened);
                }
            }
        }
        Value::Array(items) => {
            flattened.insert(below("length"), items.len().to_string());
            // The order of these lists depends on timing.
            let mut items = Vec::from_iter(items);
            if ["conditions", "finalizers", "ownerReferences"]
                .iter()
                .any(|end| path.ends_with(end))
            {
                items.sort_by_key(|item| [item, &item["type"], &item["kind"]].map(Value::as_str));
            }
            for (index, item) in items.into_iter().enumerate() {
                flatten(world, below(&index.to_string()), item, flattened);
            }
        }
        Value::String(text) => drop(flattened.insert(path, scrub(world, text))),
        other => drop(flattened.insert(path, other.to_string())),
    }
}

/// Masks what differs from run to run: the namespace, GUIDs, hashes and addresses that Azure chose.
pub(crate) fn scrub(world: &World<()>, text: &str) -> String {
    if text.parse::<std::net::Ipv4Addr>().is_ok() {
        return "address".to_owned();
    }
    let text = text.replace(&world.namespace, "namespace");
    let (mut rest, mut scrubbed) = (text.as_str(), String::new());
    while !rest.is_empty() {
        let word = rest
            .find(|c: char| !c.is_ascii_alphanumeric())
            .unwrap_or(rest.len());
        let is_hex = word >= 5 && rest[..word].bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_guid = is_hex
            && rest
                .get(..36)
                .is_some_and(|it| uuid::Uuid::try_parse(it).is_ok());
        let length = if is_guid {
            36
        } else {
            rest.ceil_char_boundary(word.max(1))
        };
        scrubbed.push_str(if is_hex { "*" } else { &rest[..length] });
        rest = &rest[length..];
    }
    scrubbed
}

fn describe(wanted: &Fields, found: &Fields) -> String {
    const SHOWN: usize = 12;
    let paths = BTreeSet::from_iter(wanted.keys().chain(found.keys()));
    let lines = paths.into_iter().filter_map(|path| {
        let [wanted, found] = [wanted, found].map(|flattened| flattened.get(path));
        (wanted != found).then(|| format!("  {path}: {found:?}, and in the clean run {wanted:?}"))
    });
    let lines = lines
        .take(SHOWN)
        .map(|line| line.replace("/subscriptions/*/resourceGroups/", ""));
    Vec::from_iter(lines).join("\n")
}
