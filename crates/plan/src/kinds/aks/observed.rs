//! Reads an AKS cluster's endpoint, version, provider IDs and health from Azure's answers.

use std::time::Duration;

use capz_api::infrastructure::{Endpoint, non_empty};
use capz_api::version;
use capz_arm_types::ArmId;
use capz_json::{fields_of, text};
use serde_json::Value;

use crate::azure::provider_id;

/// Where the API server answers, by the status of the ManagedCluster.
pub fn endpoint(observed: &Value) -> Option<Endpoint> {
    let access = &observed["apiServerAccessProfile"];
    let is_private =
        access["enablePrivateCluster"] == true && access["enablePrivateClusterPublicFQDN"] != true;
    first_endpoint(observed, is_private)
}

/// Whether AKS hands out no admin kubeconfig. `spec` and `observed` are the ManagedCluster's: an
/// adopted cluster keeps the settings that its spec does not mention.
pub(crate) fn is_entra_only(spec: &Value, observed: &Value) -> bool {
    let settings = [spec, observed].map(|source| source["disableLocalAccounts"].as_bool());
    settings.into_iter().flatten().next() == Some(true)
}

/// The endpoint with the preferred FQDN (private or public), or else with the other.
pub(crate) fn first_endpoint(observed: &Value, prefer_private: bool) -> Option<Endpoint> {
    let [private, public] = ["privateFQDN", "fqdn"].map(|key| non_empty(text(&observed[key])));
    let host = private.filter(|_| prefer_private).or(public).or(private)?;
    Some(Endpoint {
        host: host.to_owned(),
        port: 443,
    })
}

/// The version that the control plane runs, in Cluster API's spelling.
pub fn running_version(observed: &Value) -> Option<String> {
    non_empty(observed["currentKubernetesVersion"].as_str()?).map(version::prefixed)
}

pub fn oidc_issuer_url(observed: &Value) -> Option<&str> {
    non_empty(observed["oidcIssuerProfile"]["issuerURL"].as_str()?)
}

/// Those of the node resource group's scale sets that hold the nodes of pool `pool_name`.
pub fn scale_sets<'a>(pool_name: &str, listed: &'a [Value]) -> Vec<&'a Value> {
    let names_pool = |(key, value): (&String, &Value)| {
        let tags = ["aks-managed-poolName", "poolName"];
        value == pool_name && tags.iter().any(|tag| key.eq_ignore_ascii_case(tag))
    };
    let belongs_to_pool = |set: &&Value| fields_of(&set["tags"]).any(names_pool);
    listed.iter().filter(belongs_to_pool).collect()
}

/// The sorted provider IDs of scale set instances, byte for byte as their Nodes have them.
pub fn provider_ids(instances: &[Value]) -> Vec<String> {
    let ids = instances.iter().filter_map(|it| it["id"].as_str());
    let mut ids = Vec::from_iter(ids.map(provider_id));
    ids.sort();
    ids
}

/// The scale sets that the instances with these sorted provider IDs are in.
pub fn scale_sets_of(provider_ids: &[String]) -> Vec<ArmId> {
    let parent = |id: &String| ArmId::parse(id.strip_prefix("azure://")?).ok()?.parent();
    let mut sets = Vec::from_iter(provider_ids.iter().filter_map(parent));
    sets.dedup();
    sets
}

/// Azure Resource Health's verdict, as the condition `AzureResourceAvailable`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Available,
    /// Degraded or unknown: a warning.
    Doubtful {
        reason: String,
        message: String,
    },
    /// An error.
    Unavailable {
        reason: String,
        message: String,
    },
}

impl Health {
    /// Resource Health has no status for a new cluster for about this long.
    const GRACE: Duration = Duration::from_hours(1);

    /// `answer` is the cluster's current availability status, and `age` the control plane's.
    pub fn of(answer: &Value, age: Duration) -> Self {
        let text = |key: &str| text(&answer["properties"][key]);
        let state = text("availabilityState");
        let reason = [text("reasonType"), state].into_iter().find_map(as_reason);
        let reason = reason.unwrap_or_else(|| "Unknown".to_owned());
        let message = text("summary").to_owned();
        match state {
            "Available" => Self::Available,
            "Unavailable" => Self::Unavailable { reason, message },
            _ if age < Self::GRACE => Self::Available,
            _ => Self::Doubtful { reason, message },
        }
    }
}

/// Joins words into a CamelCase condition reason. `None` if the result does not start with a letter.
fn as_reason(words: &str) -> Option<String> {
    let mut reason = String::new();
    for word in words.split(|c: char| !c.is_ascii_alphanumeric()) {
        let mut letters = word.chars();
        reason.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        reason.extend(letters);
    }
    Some(reason).filter(|it| it.starts_with(|c: char| c.is_ascii_alphabetic()))
}

/// What Azure would answer for each pool of a cluster, given its answer for the cluster. A profile has
/// the same properties as its pool.
pub fn listed_pools(cluster: &Value) -> impl Iterator<Item = Value> {
    capz_json::items(&cluster["properties"]["agentPoolProfiles"]).filter_map(move |profile| {
        let mut properties = profile.as_object()?.clone();
        let name = properties.remove("name")?;
        let id = format!("{}/agentPools/{}", cluster["id"].as_str()?, name.as_str()?);
        Some(serde_json::json!({"id": id, "name": name, "type": crate::azure::AGENT_POOLS, "properties": properties}))
    })
}
