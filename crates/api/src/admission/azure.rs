//! Azure's naming and addressing rules, which apply to both AKS and self-managed clusters.

use std::net::IpAddr;

use ipnet::IpNet;

use super::check::{Check, is_match};
use crate::infrastructure::PrivateEndpoint;

/// Validates a cluster's region, subscription and Azure cloud.
pub(super) fn account(check: &mut Check, location: &str, subscription: &str, environment: &str) {
    let remedy = "set it to an Azure region, such as westeurope";
    check.required("spec.location", location, remedy);
    let is_region = location.is_ascii();
    check.format("spec.location", location, is_region, "a region", remedy);
    let remedy = "copy it from `az account show`";
    let is_valid = is_match!(subscription, "[-a-zA-Z0-9]+");
    let what = "a subscription's ID";
    check.format("spec.subscriptionID", subscription, is_valid, what, remedy);
    let clouds = [
        "AzurePublicCloud",
        "AzureUSGovernmentCloud",
        "AzureUSSecCloud",
        "AzureChinaCloud",
    ];
    let aliases = ["AzureCloud", "AzureUSGovernment"];
    let is_named = |cloud: &&str| cloud.eq_ignore_ascii_case(environment);
    let is_cloud = clouds.iter().chain(&aliases).any(is_named);
    let remedy = format!("use one of {}", clouds.join(", "));
    let field = "spec.azureEnvironment";
    check.format(field, environment, is_cloud, "an Azure cloud", &remedy);
}

/// Validates the name of a resource group, and returns whether it is valid.
pub(super) fn group_name(check: &mut Check, field: &str, name: &str, max_len: usize) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.()".contains(c);
    let is_name =
        name.chars().count() <= max_len && name.chars().all(is_allowed) && !name.ends_with('.');
    let remedy =
        format!("set it to at most {max_len} letters, digits or - _ . ( ), with no dot at the end");
    check.format(field, name, is_name, "a name for a resource group", &remedy);
    is_name
}

pub(super) fn parse_range(check: &mut Check, field: &str, text: &str) -> Option<IpNet> {
    let range = text.parse().ok();
    if range.is_none() {
        let problem = format!("{text:?} is not an address range");
        check.refuse(field, problem, "write it like 10.240.0.0/16");
    }
    range
}

pub(super) fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// Whether `text` is an address in one of `ranges`, or any IP address if `ranges` is empty.
pub(super) fn is_address_in(text: &str, ranges: &[IpNet]) -> bool {
    let is_inside = |it: IpAddr| ranges.is_empty() || ranges.iter().any(|r| r.contains(&it));
    text.parse().is_ok_and(is_inside)
}

/// Azure's rule for the names of network resources.
pub(super) fn resource_name(check: &mut Check, field: &str, name: &str, max_len: usize) {
    let is_name =
        name.len() <= max_len && is_match!(name, "[a-zA-Z0-9]([-._a-zA-Z0-9]*[_a-zA-Z0-9])?");
    let remedy = format!(
        "use at most {max_len} letters, digits or . _ -, with a letter or digit at each end"
    );
    let what = "a name for a network resource";
    check.format(field, name, is_name, what, &remedy);
}

/// `ranges` are the address ranges of the endpoint's subnet, or empty if they are unknown.
pub(super) fn private_endpoint(
    check: &mut Check,
    path: &str,
    endpoint: &PrivateEndpoint,
    ranges: &[IpNet],
) {
    let field = |name: &str| format!("{path}.{name}");
    check.required(&field("name"), &endpoint.name, "give the endpoint a name");
    resource_name(check, &field("name"), &endpoint.name, 64);
    let connections = field("privateLinkServiceConnections");
    if endpoint.private_link_service_connections.is_empty() {
        let remedy = "add the service that the endpoint connects to";
        check.refuse(&connections, "is required", remedy);
    }
    for (index, connection) in endpoint.private_link_service_connections.iter().enumerate() {
        let field = format!("{connections}[{index}].privateLinkServiceID");
        let id = &connection.private_link_service_id;
        check.required(&field, id, "give the ID of the resource to connect to");
        check.resource_id(&field, id, "");
        let field = format!("{connections}[{index}].name");
        resource_name(check, &field, &connection.name, 80);
    }
    for (index, id) in endpoint.application_security_groups.iter().enumerate() {
        let field = field(&format!("applicationSecurityGroups[{index}]"));
        check.resource_id(&field, id, "Microsoft.Network/applicationSecurityGroups");
    }
    for (index, address) in endpoint.private_ip_addresses.iter().enumerate() {
        if !is_address_in(address, ranges) {
            let problem = format!("{address:?} is not an address in the subnet");
            let field = field(&format!("privateIPAddresses[{index}]"));
            check.refuse(&field, problem, "choose one inside its range");
        }
    }
}
