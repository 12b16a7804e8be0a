//! The labels and annotations of a mirror.

use capz_api::infrastructure::Tags;
use capz_api::names::label;
use capz_json::text;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::annotations;
use crate::names::{Api, SYNC_STATE};

const NODE_ROLE: &str = "node-role.kubernetes.io/";
const ROLES: [&str; 2] = ["cluster-api-machine-role", "cluster-api-machine-type"];
/// The Machine API's controller writes these labels only for the columns of `kubectl get machines`.
const OBSERVED: [&str; 3] = ["region", "zone", "instance-type"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Metadata {
    pub labels: Tags,
    pub annotations: Tags,
}

/// The keys that the last sync copied to a mirror. The mirror's other keys belong to other writers.
#[derive(Default, Deserialize, Serialize)]
struct Copied {
    labels: Vec<String>,
    annotations: Vec<String>,
}

impl Metadata {
    pub(crate) fn of(metadata: &Value) -> Self {
        Self::deserialize(metadata).unwrap_or_default()
    }

    /// Adds the labels that a Machine needs to match the set's selector.
    pub(super) fn match_selector(&mut self, set: &Value) {
        let labels = Tags::deserialize(&set["spec"]["selector"]["matchLabels"]);
        self.labels.extend(labels.unwrap_or_default());
    }

    /// The merge patch that gives a mirror this metadata. `stored` is the mirror's current metadata.
    pub(crate) fn patch(&self, stored: &Value) -> Value {
        let state = format!("{SYNC_STATE}copied");
        let before = serde_json::from_str(text(&stored["annotations"][&state]));
        let mut before: Copied = before.unwrap_or_default();
        // Right after a handover there is no list of copied keys, but limits that the source lacks must
        // still be removed.
        let stored = Self::of(stored).annotations.into_keys();
        let limits = stored.filter(|key| annotations::is_limit(key));
        before.annotations.extend(limits);

        let replace = |old: Vec<String>, new: &Tags| -> Map<_, _> {
            let new = new.iter().map(|(key, value)| (key.clone(), json!(value)));
            let old = old.into_iter().map(|key| (key, Value::Null));
            old.chain(new).collect()
        };
        let mut annotations = replace(before.annotations, &self.annotations);
        let copied = Copied {
            labels: self.labels.keys().cloned().collect(),
            annotations: self.annotations.keys().cloned().collect(),
        };
        annotations.insert(state, json!(copied).to_string().into());
        json!({"labels": replace(before.labels, &self.labels), "annotations": annotations})
    }
}

/// Machine API labels are kept, because selectors refer to them.
pub(super) fn labels_to_cluster_api(mut labels: Tags, cluster: &str) -> Tags {
    for name in OBSERVED {
        labels.remove(&Api::Machine.key(name));
    }
    for role in node_roles(&labels) {
        labels.entry(role).or_default();
    }
    labels.insert(label::CLUSTER_NAME.to_owned(), cluster.to_owned());
    labels
}

/// Drops labels that exist only for Cluster API, unless `exists` says the mirror has them.
pub(super) fn labels_to_machine_api(mut labels: Tags, exists: impl Fn(&str) -> bool) -> Tags {
    let implied = node_roles(&labels);
    labels.retain(|key, _| exists(key) || !(Api::Cluster.owns(key) || implied.contains(key)));
    labels
}

/// Whether Cluster API propagates this label from a Machine to its Node by default.
pub(super) fn is_node_label(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    key.starts_with(NODE_ROLE) || domain.ends_with("node-restriction.kubernetes.io")
}

fn node_roles(labels: &Tags) -> Vec<String> {
    let roles = ROLES
        .iter()
        .filter_map(|name| labels.get(&Api::Machine.key(name)))
        .filter(|role| !role.is_empty());
    roles.map(|role| format!("{NODE_ROLE}{role}")).collect()
}
