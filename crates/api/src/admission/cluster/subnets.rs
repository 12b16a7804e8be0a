//! The rules for an AzureCluster's subnets, with their gateways and endpoints.

use std::collections::HashSet;

use super::ranges::SubnetRanges;
use super::{MAX_NAME_LEN, public_ip};
use crate::admission::azure::{private_endpoint, resource_name};
use crate::admission::check::{Check, is_match};
use crate::infrastructure::{AzureClusterSpec, NatGatewaySpec, ServiceEndpoint};

pub(super) fn validate(check: &mut Check, spec: &AzureClusterSpec, subnet_ranges: &SubnetRanges) {
    let (mut names, mut endpoints) = (HashSet::new(), HashSet::new());
    let (mut gateways, mut checked) = (Vec::new(), HashSet::new());
    for (path, subnet) in super::subnets(spec) {
        let field = |name: &str| format!("{path}.{name}");
        for (name, value) in [
            ("name", &subnet.name),
            ("securityGroup.name", &subnet.security_group.name),
            ("routeTable.name", &subnet.route_table.name),
            ("natGateway.name", &subnet.nat_gateway.name),
        ] {
            // Subnets may share these resources, and do by default. Report each name once.
            if checked.insert((name, value)) {
                resource_name(check, &field(name), value, MAX_NAME_LEN);
            }
        }
        if !check.is_template {
            check.required(&field("name"), &subnet.name, "give the subnet a name");
        }
        unique_name(check, &field("name"), &subnet.name, &mut names);
        if let Some(nat_gateway) = subnet.gateway() {
            gateway(check, &field("natGateway"), nat_gateway, &gateways);
            gateways.push(nat_gateway);
        }
        service_endpoints(check, &field("serviceEndpoints"), &subnet.service_endpoints);

        let ranges = subnet_ranges.get(&subnet.name).map_or(&[][..], |it| it);
        for (index, endpoint) in subnet.private_endpoints.iter().enumerate() {
            let path = field(&format!("privateEndpoints[{index}]"));
            if !check.is_template {
                private_endpoint(check, &path, endpoint, ranges);
            }
            let field = format!("{path}.name");
            unique_name(check, &field, &endpoint.name, &mut endpoints);
        }
    }
}

fn unique_name(check: &mut Check, field: &str, name: &str, used_names: &mut HashSet<String>) {
    if !name.is_empty() && !used_names.insert(name.to_lowercase()) {
        let problem = format!("{name:?} is used twice");
        check.refuse(field, problem, "give each its own name");
    }
}

fn gateway(check: &mut Check, path: &str, gateway: &NatGatewaySpec, earlier: &[&NatGatewaySpec]) {
    public_ip(check, &format!("{path}.ip"), &gateway.ip);
    if gateway.zones.len() > 1 {
        let problem = "has several zones, but a NAT gateway can only be in one";
        check.refuse(&format!("{path}.zones"), problem, "keep one, or none");
    }
    let is_same = |other: &&&NatGatewaySpec| other.name.eq_ignore_ascii_case(&gateway.name);
    let differs = |other: &&NatGatewaySpec| other.ip != gateway.ip || other.zones != gateway.zones;
    if earlier.iter().find(is_same).is_some_and(differs) {
        let problem = "differs from the gateway of that name on another subnet";
        check.refuse(path, problem, "give both the same ip and zones");
    }
}

fn service_endpoints(check: &mut Check, list: &str, endpoints: &[ServiceEndpoint]) {
    for (index, endpoint) in endpoints.iter().enumerate() {
        let (field, service) = (format!("{list}[{index}].service"), &endpoint.service);
        let remedy = "name one such as Microsoft.Storage";
        check.required(&field, service, remedy);
        let is_service = is_match!(service, r"Microsoft(\.[a-zA-Z][a-zA-Z0-9]{0,83})+");
        check.format(&field, service, is_service, "an Azure service", remedy);

        let field = format!("{list}[{index}].locations");
        let remedy = "list regions such as westeurope, or *";
        if endpoint.locations.is_empty() {
            check.refuse(&field, "is required", remedy);
        }
        let mut locations = HashSet::new();
        for (index, location) in endpoint.locations.iter().enumerate() {
            let field = format!("{field}[{index}]");
            check.required(&field, location, remedy);
            let is_region = is_match!(location, r"\*|[a-z]{1,42}[0-9]{0,5}");
            check.format(&field, location, is_region, "a region", remedy);
            if !locations.insert(location) {
                let problem = format!("{location:?} is listed twice");
                check.refuse(&field, problem, "keep one entry");
            }
        }
    }
    check.unique(list, "service", endpoints.iter().map(|it| &it.service));
}
