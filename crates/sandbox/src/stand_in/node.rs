//! Reads and annotates a workload cluster's Nodes as Cluster API does.

use std::sync::Arc;
use std::time::Duration;

use capz_runtime::conditions::Conditions;
use capz_runtime::{Cache, Object, ReconcileContext};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::CLUSTER_LABEL;

pub(super) fn provider_id(node: &Object) -> Option<String> {
    Some(node.value()["spec"]["providerID"].as_str()?.to_owned())
}

/// The single Node with exactly this provider ID.
pub(super) fn find(pass: &ReconcileContext, nodes: &Cache, id: &str) -> Option<Arc<Object>> {
    let mut all = pass.nodes_with_id(nodes, id);
    all.pop().filter(|_| all.is_empty())
}

/// The patch that annotates a Node with its cluster and owner.
pub(super) fn owner_annotations(cluster: &Object, owner: &OwnerReference) -> Value {
    json!({ "metadata": { "annotations": {
        CLUSTER_LABEL: cluster.name(),
        "cluster.x-k8s.io/cluster-namespace": cluster.namespace(),
        "cluster.x-k8s.io/owner-kind": owner.kind,
        "cluster.x-k8s.io/owner-name": owner.name,
    }}})
}

/// For how long a Node has been ready, if it is.
pub(super) fn ready_for(node: &Object) -> Option<Duration> {
    let conditions = Conditions::of(&node.value());
    let ready = conditions.get("Ready").filter(|ready| ready.is_true())?;
    let since = ready.last_transition_time.parse();
    let age = Timestamp::now().duration_since(since.unwrap_or(Timestamp::UNIX_EPOCH));
    Some(age.try_into().unwrap_or_default())
}
