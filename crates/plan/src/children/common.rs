//! The ASO objects that both AKS clusters and self-managed clusters generate.

use std::collections::BTreeSet;

use capz_api::infrastructure::{PrivateEndpoint, non_empty};
use capz_api::names::condition;
use capz_arm_types::ArmId;
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::{Child, ENDPOINT_API, GROUP_API, Key, reference, references};

pub(crate) fn group_key(name: &str) -> Key {
    Key::new("ResourceGroup", name)
}

pub(crate) fn resource_group(name: &str, location: &str, tags: Value) -> Child {
    let spec = json!({"azureName": name, "location": location, "tags": tags});
    let condition = condition::RESOURCE_GROUP_READY;
    Child::new(GROUP_API, group_key(name), condition, spec)
}

/// A private endpoint in `group`. `location` is the cluster's region, which is the default.
pub(crate) fn private_endpoint(
    endpoint: &PrivateEndpoint,
    group: &str,
    location: &str,
    subnet: &ArmId,
    tags: Value,
) -> Child {
    let connections_key = match endpoint.manual_approval {
        Some(true) => "manualPrivateLinkServiceConnections",
        _ => "privateLinkServiceConnections",
    };
    let spec = json!({
        "azureName": endpoint.name,
        "owner": group_key(group).as_owner(),
        "location": non_empty(&endpoint.location).unwrap_or(location),
        "tags": tags,
        "subnet": {"reference": reference(subnet.as_str())},
        "customNetworkInterfaceName": non_empty(&endpoint.custom_network_interface_name),
        "applicationSecurityGroups": references(&endpoint.application_security_groups),
        "ipConfigurations": fixed_addresses(endpoint),
        connections_key: connections(endpoint),
    });
    let key = Key::new("PrivateEndpoint", &endpoint.name);
    Child::new(ENDPOINT_API, key, condition::PRIVATE_ENDPOINTS_READY, spec)
}

/// For an Azure service, a static address must name the sub-resource (group ID) that it is for. A
/// Private Link service has no sub-resources.
fn fixed_addresses(endpoint: &PrivateEndpoint) -> Value {
    let connections = endpoint.private_link_service_connections.iter();
    let groups = Vec::from_iter(connections.flat_map(|connection| &connection.group_ids));
    let addresses = endpoint.private_ip_addresses.iter().enumerate();
    let configurations = addresses.map(|(index, address)| {
        let group = groups.get(index).or(groups.last());
        json!({
            "name": group.map(|_| format!("{}-{index}", endpoint.name)),
            "groupId": group,
            "memberName": group.map(|group| if *group == "vault" { "default" } else { group.as_str() }),
            "privateIPAddress": address,
        })
    });
    null_if_empty(Vec::from_iter(configurations))
}

fn connections(endpoint: &PrivateEndpoint) -> Vec<Value> {
    let connections = endpoint.private_link_service_connections.iter().enumerate();
    connections
        .map(|(index, connection)| {
            let default_name = format!("{}-{index}", endpoint.name);
            json!({
                "name": non_empty(&connection.name).unwrap_or(&default_name),
                "privateLinkServiceReference": reference(&connection.private_link_service_id),
                "groupIds": null_if_empty(&connection.group_ids),
                "requestMessage": non_empty(&connection.request_message),
            })
        })
        .collect()
}

/// A problem and its remedy, if the Azure names of `children` map to an empty or duplicate object name.
pub(crate) fn name_conflict<'a>(
    children: impl IntoIterator<Item = &'a Child>,
) -> Option<(String, &'static str)> {
    let mut seen = BTreeSet::new();
    let mut keys = children.into_iter().map(|child| &child.key);
    let Key { kind, name } = keys.find(|key| key.name.is_empty() || !seen.insert(*key))?;
    Some((
        format!("each {kind} needs an object name of its own, but one would be {name:?}"),
        "choose names that differ in their ASCII letters or digits",
    ))
}
