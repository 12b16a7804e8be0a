//! The rules for the private link services of an AzureCluster's load balancers.

use super::ranges::SubnetRanges;
use super::{MAX_NAME_LEN, NETWORK};
use crate::admission::azure::{is_address_in, resource_name};
use crate::admission::check::Check;
use crate::infrastructure::{AllocationMethod, AzureClusterSpec, LoadBalancerSpec, PrivateLink};

/// Azure's limit on the services of a load balancer, and on the NAT addresses of a service.
const MOST: usize = 8;

/// Validates the services of the load balancer at `spec.networkSpec.<key>`.
pub(super) fn validate(
    check: &mut Check,
    key: &str,
    balancer: &LoadBalancerSpec,
    spec: &AzureClusterSpec,
    ranges: &SubnetRanges,
) {
    let (list, links) = (
        format!("{NETWORK}.{key}.privateLinks"),
        &balancer.private_links,
    );
    if !links.is_empty() && (key != "apiServerLB" || !balancer.is_internal()) {
        return check.refuse(
            &list,
            "is only for an internal API server",
            "remove it, or list it in an apiServerLB of type Internal",
        );
    }
    if links.len() > MOST {
        check.refuse(
            &list,
            format!("has {} entries", links.len()),
            format!("Azure allows {MOST}; remove some"),
        );
    }
    check.unique(&list, "name", links.iter().map(|link| &link.name));
    for (index, link) in links.iter().enumerate() {
        let path = format!("{list}[{index}]");
        check.required(&format!("{path}.name"), &link.name, "name the service");
        resource_name(check, &format!("{path}.name"), &link.name, MAX_NAME_LEN);
        for (index, id) in link.auto_approved_subscriptions.iter().enumerate() {
            let is_allowed = |it: &String| it == "*" || it.eq_ignore_ascii_case(id);
            if !link.allowed_subscriptions.iter().any(is_allowed) {
                let field = format!("{path}.autoApprovedSubscriptions[{index}]");
                check.refuse(
                    &field,
                    format!("{id:?} may not ask for a connection"),
                    "add it to allowedSubscriptions",
                );
            }
        }
        // In a template, frontends and subnets get their names only with the cluster's.
        if !check.is_template {
            frontends(check, &path, link, balancer);
            nat_addresses(check, &path, link, spec, ranges);
        }
    }
}

fn frontends(check: &mut Check, path: &str, link: &PrivateLink, balancer: &LoadBalancerSpec) {
    // An internal API server has one frontend.
    let names = Vec::from_iter(balancer.frontend_ips.iter().map(|it| it.name.clone()));
    if link.frontend_names != names {
        let field = format!("{path}.lbFrontendIPConfigNames");
        check.refuse(
            &field,
            "must name the load balancer's frontend",
            format!("write {names:?}"),
        );
    }
}

fn nat_addresses(
    check: &mut Check,
    path: &str,
    link: &PrivateLink,
    spec: &AzureClusterSpec,
    ranges: &SubnetRanges,
) {
    let (key, addresses) = link.nat_addresses();
    let list = format!("{path}.{key}");
    if !link.nat_ip_configurations.is_empty() && link.nat_ip_configurations != addresses {
        check.refuse(
            &list,
            "differs from natIPConfigurations",
            "give one of the two",
        );
    }
    if !(1..=MOST).contains(&addresses.len()) {
        check.refuse(
            &list,
            format!("has {} entries", addresses.len()),
            format!("list 1 to {MOST}"),
        );
    }
    for (index, nat) in addresses.iter().enumerate() {
        let is_listed = spec
            .network_spec
            .subnets
            .iter()
            .any(|it| it.name == nat.subnet);
        if !is_listed {
            let problem = format!("{:?} is not a subnet of the cluster", nat.subnet);
            check.refuse(
                &format!("{list}[{index}].subnet"),
                problem,
                "name one of networkSpec.subnets",
            );
        }
        let (field, address) = (
            format!("{list}[{index}].privateIPAddress"),
            &nat.private_ip_address,
        );
        match nat.allocation_method {
            AllocationMethod::Static => {
                check.required(&field, address, "give an address, or use Dynamic");
                let ranges = ranges.get(&nat.subnet).map_or(&[][..], Vec::as_slice);
                check.format(
                    &field,
                    address,
                    is_address_in(address, ranges),
                    "an address in that subnet",
                    "take one from its cidrBlocks",
                );
            }
            AllocationMethod::Dynamic if address.is_empty() => {}
            AllocationMethod::Dynamic => check.refuse(
                &field,
                "has no effect with Dynamic",
                "remove it, or use Static",
            ),
        }
    }
}

/// Azure cannot move a service to other addresses.
pub(super) fn validate_update(check: &mut Check, old: &AzureClusterSpec, new: &AzureClusterSpec) {
    for (index, link) in new.network_spec.private_links().iter().enumerate() {
        let mut earlier = old.network_spec.private_links().iter();
        let (key, addresses) = link.nat_addresses();
        if earlier.any(|it| it.name == link.name && it.nat_addresses().1 != addresses) {
            let field = format!("{NETWORK}.apiServerLB.privateLinks[{index}].{key}");
            check.refuse(
                &field,
                "cannot change",
                "restore it, and add a service of another name",
            );
        }
    }
}
