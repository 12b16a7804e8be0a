//! The objects of the input by name, as a controller's cache would hold them.

use std::collections::{HashMap, HashSet};

use capz_api::aso::{Policy, Store};
use capz_api::infrastructure::non_empty;
use capz_api::names::label;
use capz_api::{Fault, aso, cluster_api};
use capz_arm_types::{ArmId, Secret};
use capz_json::text;
use capz_plan::azure::decode_base64;
use capz_plan::kinds::aso::Data;
use capz_plan::kinds::self_managed::sizes::Catalogue;
use capz_plan::ownership::ClusterId;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy};
use capz_plan::rehearsal::ScaleSetAnswers;
use serde_json::Value;

use super::{Draft, Findings, Region};

/// An object of the input, and its position there.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) at: usize,
    pub(super) object: &'a Value,
}

/// What the controllers would have read from Azure.
#[derive(Default)]
pub(super) struct Existing<'a> {
    /// The status of each ASO object whose resource exists, by namespace, kind and name.
    pub(super) statuses: HashMap<[String; 3], Value>,
    pub(super) scale_sets: HashMap<ArmId, ScaleSetAnswers>,
    /// The virtual machines that were created, and that Azure no longer has.
    pub(super) lost_vms: HashSet<ArmId>,
    pub(super) vms: HashMap<ArmId, &'a Value>,
    pub(super) catalogues: HashMap<&'a Region, &'a Catalogue>,
}

pub(super) struct Index<'a> {
    pub(super) draft: &'a Draft<'a>,
    pub(super) existing: &'a Existing<'a>,
    entries: Vec<Entry<'a>>,
    /// By group, kind, namespace and name.
    named: HashMap<[&'a str; 4], Entry<'a>>,
    /// Cluster API's objects, by their namespace and the name of their Cluster.
    members: HashMap<[&'a str; 2], Vec<Entry<'a>>>,
    /// The decoded content of each Secret and ConfigMap, by its position in the input.
    data: HashMap<usize, Data>,
    /// The positions of the objects that have faults.
    refused: HashSet<usize>,
}

impl<'a> Entry<'a> {
    pub(super) fn all(objects: &'a [Value]) -> impl Iterator<Item = Self> {
        let numbered = objects.iter().enumerate();
        numbered.map(|(at, object)| Self { at, object })
    }

    pub(super) fn group(self) -> &'a str {
        capz_json::group_of(self.object)
    }

    pub(super) fn kind(self) -> &'a str {
        text(self.field("kind"))
    }

    pub(super) fn name(self) -> &'a str {
        text(self.field("metadata.name"))
    }

    pub(super) fn namespace(self) -> &'a str {
        non_empty(text(self.field("metadata.namespace"))).unwrap_or("default")
    }

    /// The group, kind, namespace and name, which no two objects share.
    pub(super) fn key(self) -> [&'a str; 4] {
        [self.group(), self.kind(), self.namespace(), self.name()]
    }

    /// Whether it comes from a management cluster, with or without an edit. A manifest has no UID.
    pub(super) fn is_stored(self) -> bool {
        self.field("metadata.uid").is_string()
    }

    /// The Cluster that it is, or names as its own. Without one, the name is empty.
    pub(super) fn cluster(self) -> ClusterId {
        if aso::is_aso_group(self.group()) {
            let owner = AsoObject(self.object).owner().filter(|_| self.is_stored());
            return ClusterId::new(self.namespace(), &owner.unwrap_or_default().cluster);
        }
        let name = match (self.group(), self.kind()) {
            (cluster_api::GROUP, cluster_api::Cluster::KIND) => Some(self.name()),
            _ => self.field("spec.clusterName").as_str(),
        };
        let name = name.or(self.object["metadata"]["labels"][label::CLUSTER_NAME].as_str());
        ClusterId::new(self.namespace(), name.unwrap_or_default())
    }

    /// The kind and the name of the owner that controls it.
    pub(super) fn controller(self) -> Option<[&'a str; 2]> {
        let mut owners = capz_json::items(self.field("metadata.ownerReferences"));
        let owner = owners.find(|it| it["controller"] == true)?;
        Some([text(&owner["kind"]), text(&owner["name"])])
    }

    pub(super) fn annotation(self, key: &str) -> Option<&'a str> {
        self.object["metadata"]["annotations"][key].as_str()
    }

    /// The value at a dotted path, or null.
    pub(super) fn field(self, path: &str) -> &'a Value {
        path.split('.').fold(self.object, |value, key| &value[key])
    }
}

impl<'a> Index<'a> {
    pub(super) fn new(
        draft: &'a Draft<'a>,
        existing: &'a Existing<'a>,
        findings: &mut Findings,
    ) -> Self {
        let entries = Vec::from_iter(Entry::all(&draft.objects));
        let (mut members, mut data) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for &entry in &entries {
            if entry.group() == cluster_api::GROUP {
                let cluster = [entry.namespace(), text(entry.field("spec.clusterName"))];
                members.entry(cluster).or_default().push(entry);
            } else if matches!(entry.key(), ["", "Secret" | "ConfigMap", ..]) {
                data.insert(entry.at, decode(entry, findings));
            }
        }
        Self {
            draft,
            members,
            existing,
            named: entries.iter().map(|e| (e.key(), *e)).collect(),
            data,
            refused: findings.faults.iter().map(|it| it.object).collect(),
            entries,
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries.iter().copied()
    }

    pub(super) fn at(&self, position: usize) -> Entry<'a> {
        self.entries[position]
    }

    /// The reconcile policy for the ASO objects of a namespace that have none of their own.
    pub(super) fn default_policy(&self, namespace: &str) -> DefaultPolicy {
        let policy = self.namespace(namespace).and_then(Policy::of);
        DefaultPolicy {
            policy: policy.unwrap_or_default(),
            source: format!("Namespace {namespace}"),
        }
    }

    /// Cluster API's objects whose `spec.clusterName` is this Cluster.
    pub(super) fn members(&self, cluster: Entry<'a>) -> &[Entry<'a>] {
        let members = self.members.get(&[cluster.namespace(), cluster.name()]);
        members.map_or(&[], Vec::as_slice)
    }

    /// Whether admission refused the object. Planning it would only repeat the faults.
    pub(super) fn is_refused(&self, entry: Entry) -> bool {
        self.refused.contains(&entry.at)
    }

    /// The object with this [`Entry::key`].
    pub(super) fn get(&self, key: [&str; 4]) -> Option<Entry<'a>> {
        let named: &HashMap<[&str; 4], Entry<'a>> = &self.named;
        named.get(&key).copied()
    }

    /// The management cluster's ASO object of this kind and name.
    pub(super) fn stored_aso(&self, namespace: &str, kind: &str, name: &str) -> Option<Entry<'a>> {
        let group = aso::KINDS.iter().find(|it| it.name == kind)?.group;
        self.get([group, kind, namespace, name])
            .filter(|it| it.is_stored())
    }

    /// The status of an ASO object, or null while its resource does not exist.
    pub(super) fn status(&self, namespace: &str, kind: &str, name: &str) -> &'a Value {
        let key = [namespace, kind, name].map(str::to_owned);
        self.existing.statuses.get(&key).unwrap_or(&Value::Null)
    }

    /// A Namespace object. Like every object without a namespace, it is indexed under `default`.
    pub(super) fn namespace(&self, name: &str) -> Option<&'a Value> {
        Some(self.get(["", "Namespace", "default", name])?.object)
    }

    /// The position and the content of a Secret or a ConfigMap.
    pub(super) fn data(&self, store: Store, namespace: &str, name: &str) -> Option<(usize, &Data)> {
        let at = self.get(["", &store.to_string(), namespace, name])?.at;
        Some((at, self.data.get(&at)?))
    }
}

fn decode(entry: Entry, findings: &mut Findings) -> Data {
    let (encoded, plain) = match entry.kind() {
        "Secret" => ("data", "stringData"),
        _ => ("binaryData", "data"),
    };
    let mut data = Data::new();
    for section in [encoded, plain] {
        for (key, value) in entry.object[section].as_object().into_iter().flatten() {
            let value = match value {
                Value::Null => Ok(Secret::new("")),
                Value::String(text) if section == plain => Ok(Secret::new(text)),
                Value::String(text) => decode_base64(text)
                    .map(Secret::from)
                    .ok_or_else(|| ("is not base64", format!("encode it, or move it to {plain}"))),
                _ => Err(("must be a string", "put the value in quotes".to_owned())),
            };
            match value {
                Ok(value) => drop(data.insert(key.clone(), value)),
                Err((problem, remedy)) => {
                    let fault = Fault::new(format!("{section}.{key}"), problem, remedy);
                    findings.refuse(entry.at, fault);
                }
            }
        }
    }
    data
}
