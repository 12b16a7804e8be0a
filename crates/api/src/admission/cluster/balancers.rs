//! The rules for an AzureCluster's load balancers.

use std::collections::HashSet;

use ipnet::IpNet;

use super::ranges::SubnetRanges;
use super::{MAX_NAME_LEN, NETWORK, public_ip};
use crate::admission::azure::{is_address_in, resource_name};
use crate::admission::check::Check;
use crate::features::{Gate, Gates};
use crate::infrastructure::{AzureClusterSpec, LoadBalancerSpec};

pub(super) fn validate(
    check: &mut Check,
    spec: &AzureClusterSpec,
    subnet_ranges: &SubnetRanges,
    gates: &Gates,
) {
    let network = &spec.network_spec;
    // Upstream accepts any timeout for nodes without IPv6, so only Azure's own limit applies.
    let max_idle = if network.has_ipv6_nodes() { 30 } else { 120 };
    let mut names = HashSet::new();
    let control_plane_outbound = &network.control_plane_outbound_lb;
    for (key, balancer, max_idle) in [
        ("apiServerLB", &network.api_server_lb, 30),
        ("nodeOutboundLB", &network.node_outbound_lb, max_idle),
        ("controlPlaneOutboundLB", control_plane_outbound, 30),
    ] {
        let Some(balancer) = balancer else { continue };
        let field = |name: &str| format!("{NETWORK}.{key}.{name}");
        resource_name(check, &field("name"), &balancer.name, MAX_NAME_LEN);
        if !balancer.name.is_empty() && !names.insert(balancer.name.to_lowercase()) {
            let problem = "is the name of another of the load balancers";
            check.refuse(&field("name"), problem, "give each its own name");
        }
        let idle = balancer.idle_timeout_in_minutes;
        check.within(&field("idleTimeoutInMinutes"), idle, 4..=max_idle);
        let count = balancer.frontend_ips_count;
        let allowed_counts = match key {
            "apiServerLB" => 1..=1,
            _ => 0..=LoadBalancerSpec::MAX_FRONTENDS.into(),
        };
        check.within(&field("frontendIPsCount"), count, allowed_counts);
        part_names(check, &format!("{NETWORK}.{key}"), balancer);
        super::private_links::validate(check, key, balancer, spec, subnet_ranges);
    }

    if let Some(balancer) = &network.api_server_lb {
        let subnet = network.control_plane_subnet();
        let ranges = subnet.and_then(|subnet| subnet_ranges.get(&subnet.name));
        let ranges = ranges.map_or(&[][..], Vec::as_slice);
        api_server(check, balancer, ranges, gates.enabled(Gate::ApiServerIlb));
        if !balancer.is_internal() && network.control_plane_outbound_lb.is_some() {
            check.refuse(
                &format!("{NETWORK}.controlPlaneOutboundLB"),
                "is only for a private API server; a public one's load balancer carries the outbound traffic",
                "remove it, or set apiServerLB.type to Internal",
            );
        }
    }
    additional_ports(check, spec);
}

/// Validates the names of the backend pool, the frontends and their public IPs. A name derived from
/// the load balancer's is only checked for length, so that a bad character is reported once.
fn part_names(check: &mut Check, path: &str, balancer: &LoadBalancerSpec) {
    let check_name = |check: &mut Check, field: String, name: &str| {
        let is_derived = !balancer.name.is_empty() && name.starts_with(&balancer.name);
        if !is_derived || name.len() > MAX_NAME_LEN && balancer.name.len() <= MAX_NAME_LEN {
            resource_name(check, &field, name, MAX_NAME_LEN);
        }
    };
    let pool = &balancer.backend_pool.name;
    check_name(check, format!("{path}.backendPool.name"), pool);
    for (index, frontend) in balancer.frontend_ips.iter().enumerate() {
        let path = format!("{path}.frontendIPs[{index}]");
        check_name(check, format!("{path}.name"), &frontend.name);
        if let Some(ip) = &frontend.public_ip {
            let path = format!("{path}.publicIP");
            check.required(&format!("{path}.name"), &ip.name, "name the address");
            public_ip(check, &path, ip);
        }
    }
}

/// Validates the SKU, type and frontends of the API server's load balancer. `has_internal_lb` is the
/// feature gate APIServerILB, which adds an internal load balancer next to a public one.
/// `ranges` are the address ranges of the control plane's subnet, or empty if they are unknown.
fn api_server(
    check: &mut Check,
    balancer: &LoadBalancerSpec,
    ranges: &[IpNet],
    has_internal_lb: bool,
) {
    let field = |name: &str| format!("{NETWORK}.apiServerLB.{name}");
    let (sku, type_) = (&balancer.sku, &balancer.type_);
    let is_standard = sku == LoadBalancerSpec::STANDARD;
    check.format(&field("sku"), sku, is_standard, "supported", "use Standard");
    let is_type = balancer.is_internal() || type_ == LoadBalancerSpec::PUBLIC;
    let remedy = "use Public or Internal";
    check.format(&field("type"), type_, is_type, "a type", remedy);
    if check.is_template || !is_type {
        return;
    }

    let frontends = &balancer.frontend_ips;
    let private =
        Vec::from_iter((0..frontends.len()).filter(|at| !frontends[*at].private_ip.is_empty()));
    let public = balancer.public_ips().count();
    let (is_valid, wanted) = match (balancer.is_internal(), has_internal_lb) {
        (true, _) => (
            (frontends.len(), public, private.len()) == (1, 0, 1),
            "one entry, with a privateIP and no publicIP",
        ),
        (false, false) => (
            (frontends.len(), public, private.len()) == (1, 1, 0),
            "one entry, with a publicIP and no privateIP",
        ),
        (false, true) => (
            public == 1 && private.len() <= 1 && frontends.len() <= 1 + private.len(),
            "one entry with a publicIP, and at most one with a privateIP",
        ),
    };
    if !is_valid && !balancer.is_internal() && !has_internal_lb && !private.is_empty() {
        return check.refuse(
            &field("frontendIPs"),
            "has a privateIP, which for a public API server needs the feature gate APIServerILB",
            "start the manager with --feature-gates APIServerILB=true, or remove that entry",
        );
    }
    if !is_valid {
        let problem = format!("does not suit a load balancer of type {type_}");
        return check.refuse(&field("frontendIPs"), problem, format!("list {wanted}"));
    }
    if balancer.is_internal() || has_internal_lb {
        let field = field(&match private.first() {
            Some(index) => format!("frontendIPs[{index}].privateIP"),
            None => "frontendIPs".to_owned(),
        });
        let address = balancer.private_ip();
        let what = "an address in the control plane's subnet";
        let remedy = "list a frontend whose privateIP lies in that subnet's cidrBlocks";
        let is_valid = is_address_in(address, ranges);
        check.format(&field, address, is_valid, what, remedy);
    }
}

fn additional_ports(check: &mut Check, spec: &AzureClusterSpec) {
    let list = format!("{NETWORK}.additionalAPIServerLBPorts");
    let ports = &spec.network_spec.additional_api_server_lb_ports;
    // The list may contain the API server's own port. Whether that conflicts depends on the Cluster,
    // so the planner decides.
    let mut used_ports = HashSet::new();
    for (index, entry) in ports.iter().enumerate() {
        let field = format!("{list}[{index}].name");
        check.required(&field, &entry.name, "give the rule a name");
        resource_name(check, &field, &entry.name, MAX_NAME_LEN);
        if entry.name.eq_ignore_ascii_case("LBRuleHTTPS") {
            let problem = "is the name of the API server's rule";
            check.refuse(&field, problem, "choose another");
        }
        let field = format!("{list}[{index}].port");
        check.within(&field, Some(entry.port), 1..=65534);
        if entry.port != 0 && !used_ports.insert(entry.port) {
            let problem = format!("{} is passed on already", entry.port);
            check.refuse(&field, problem, "remove this entry");
        }
    }
    check.unique(&list, "name", ports.iter().map(|entry| &entry.name));
}
