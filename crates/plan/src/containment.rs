//! Which resources can be read as part of a larger answer: a subscription's list, or their parent.

use capz_arm_types::ArmId;
use capz_json::{items, text};
use serde_json::{Value, json};

use crate::azure::{AGENT_POOLS, GROUPS, MANAGED_CLUSTERS, NETWORKS, SUBNETS};

/// The resource whose answer includes `id`, and which a subscription lists: itself or its parent.
pub fn source_of(id: &ArmId) -> Option<ArmId> {
    let is_among = |types: &[&str]| types.iter().any(|it| id.has_type(it));
    if is_among(&[AGENT_POOLS, SUBNETS]) {
        return id.parent();
    }
    is_among(&[GROUPS, NETWORKS, MANAGED_CLUSTERS]).then(|| id.clone())
}

/// The path of the subscription's list that has `source`.
pub fn collection_of(source: &ArmId) -> String {
    match source.has_type(GROUPS) {
        true => "resourceGroups".to_owned(),
        false => format!("providers/{}", source.resource_type()),
    }
}

/// What a GET of `id` would give, from the answer for [its source](source_of). `None` if that lacks it,
/// which does not prove that it is missing.
pub fn extract(id: &ArmId, source: Value) -> Option<Value> {
    let child = |list: &str| {
        let is_it = |it: &&Value| text(&it["name"]).eq_ignore_ascii_case(id.name());
        items(&source["properties"][list]).find(is_it).cloned()
    };
    if id.has_type(SUBNETS) {
        return child("subnets");
    }
    if !id.has_type(AGENT_POOLS) {
        return Some(source);
    }
    let mut properties = child("agentPoolProfiles")?;
    let name = properties.as_object_mut()?.remove("name")?;
    let id = format!("{}/agentPools/{}", source["id"].as_str()?, text(&name));
    Some(json!({"id": id, "name": name, "type": AGENT_POOLS, "properties": properties}))
}

/// Whether recordings of Azure show that the GET of its parent has all that its own GET has. Any other
/// larger answer is trusted only to show that nothing has changed.
pub fn is_whole_in_parent(id: &ArmId) -> bool {
    id.has_type(AGENT_POOLS)
}
