//! Finds the endpoint, the kubeconfig Secret and the provider IDs of an AzureASOManaged cluster.

use capz_api::infrastructure::{Endpoint, non_empty};
use capz_api::names::label;
use serde_json::Value;

use crate::kinds::aks;

/// Where the API server answers, by the status of the ManagedCluster.
pub fn endpoint(observed: &Value) -> Option<Endpoint> {
    aks::first_endpoint(observed, true)
}

/// Where the service operator puts the kubeconfig that ours is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeconfigSource {
    pub secret: String,
    pub key: String,
    /// Whether it signs in with a plugin, which [`aks::kubeconfig::with_token`] has to replace.
    pub needs_token: bool,
}

impl KubeconfigSource {
    /// `managed_cluster` is the planned object, and `observed` its status.
    pub fn of(managed_cluster: &Value, observed: &Value) -> Option<Self> {
        let spec = &managed_cluster["spec"];
        let secrets = &spec["operatorSpec"]["secrets"];
        let (credentials, destination) = ["adminCredentials", "userCredentials"]
            .into_iter()
            .find_map(|key| Some((key, secrets.get(key).filter(|value| value.is_object())?)))?;
        Some(Self {
            secret: destination["name"].as_str()?.to_owned(),
            key: destination["key"].as_str()?.to_owned(),
            needs_token: credentials == "userCredentials" && aks::is_entra_only(spec, observed),
        })
    }
}

/// The sorted provider IDs of those workload `nodes` that belong to the pool, or `None` while one of
/// them has yet to get its ID.
pub fn node_provider_ids(
    pool_name: &str,
    node_resource_group: &str,
    nodes: &[Value],
) -> Option<Vec<String>> {
    let members = nodes.iter().filter(|node| {
        let label = |key: &str| node["metadata"]["labels"][key].as_str().unwrap_or_default();
        label(label::NODE_AGENT_POOL) == pool_name
            && names_group(label(label::NODE_CLUSTER), node_resource_group)
    });
    let ids =
        members.map(|node| non_empty(node["spec"]["providerID"].as_str()?).map(str::to_owned));
    let mut ids = ids.collect::<Option<Vec<_>>>()?;
    ids.sort();
    Some(ids)
}

/// Whether a Node's `label` names `group`. Only the starts are compared, since a label's value has at
/// most 63 characters and must end in a letter or digit.
fn names_group(label: &str, group: &str) -> bool {
    let start = |name: &str| {
        let start: String = name.chars().take(62).collect();
        let start = start.trim_end_matches(|c: char| !c.is_alphanumeric());
        start.to_lowercase()
    };
    start(label) == start(group)
}
