//! Security groups and route tables. The cloud provider writes into both.

use capz_api::Fault;
use capz_api::infrastructure::{SecurityDirection, SecurityRule, SubnetSpec, Tags, non_empty};
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::{Network, network_group};
use crate::azure::{SSH_PURPOSE, SSH_RULE};
use crate::graph::{Resource, ResourceType, UpdatePolicy};
use crate::kinds::self_managed::network::in_group;

pub(super) const SECURITY_GROUPS: &str = "networkSecurityGroups";
pub(super) const ROUTE_TABLES: &str = "routeTables";

/// The groups of `subnets`. One that several share has the rules and tags of all of them.
pub(super) fn security_groups(
    network: &Network,
    subnets: &[&SubnetSpec],
) -> Result<Vec<Resource>, Fault> {
    let group = network_group(network)?;
    let resource = |name: &str| {
        let is_in_it = |subnet: &&SubnetSpec| subnet.security_group.name.eq_ignore_ascii_case(name);
        let (mut rules, mut tags) = (Vec::<SecurityRule>::new(), Tags::new());
        for subnet in subnets.iter().copied().filter(is_in_it) {
            tags.extend(subnet.security_group.tags.clone());
            for rule in &subnet.security_group.security_rules {
                if !has_name(&rules, &rule.name) {
                    rules.push(rule.clone());
                }
            }
        }
        let control_plane = network.spec.network_spec.control_plane_subnet();
        if network.spec.has_control_plane() && control_plane.filter(is_in_it).is_some() {
            let ssh = [SSH_RULE, SSH_PURPOSE, "VirtualNetwork"];
            allow_inbound(&mut rules, ssh, 22, 2200);
            let api_server = ["allow_apiserver", "Allow K8s API Server", "*"];
            allow_inbound(&mut rules, api_server, network.api_server_port, 2201);
        }
        let body = json!({
            "location": network.spec.location,
            "tags": network.tags(Some(name), None, &tags),
            "properties": {"securityRules": Vec::from_iter(rules.iter().map(rule))},
        });
        let id = in_group(&group, SECURITY_GROUPS, name)?;
        let resource = Resource::new(ResourceType::SecurityGroup, id, body);
        Ok(resource.after([group.clone()]))
    };
    let names = subnets.iter().map(|it| non_empty(&it.security_group.name));
    names.flatten().map(resource).collect()
}

fn has_name(rules: &[SecurityRule], name: &str) -> bool {
    rules.iter().any(|it| it.name.eq_ignore_ascii_case(name))
}

/// Allows inbound traffic to a TCP port from `source`, unless the user has a rule with that port or name.
fn allow_inbound(
    rules: &mut Vec<SecurityRule>,
    [name, purpose, source]: [&str; 3],
    port: i32,
    priority: i32,
) {
    let port = Some(port.to_string());
    if has_name(rules, name) || rules.iter().any(|rule| rule.destination_ports == port) {
        return;
    }
    let direction = Some(SecurityDirection::Inbound);
    let is_free = |priority: &i32| {
        let mut inbound = rules.iter().filter(|rule| rule.direction == direction);
        inbound.all(|rule| rule.priority != Some(*priority))
    };
    let any = || Some("*".to_owned());
    rules.push(SecurityRule {
        name: name.to_owned(),
        description: purpose.to_owned(),
        direction,
        priority: (priority..).find(is_free),
        source: Some(source.to_owned()),
        source_ports: any(),
        destination: any(),
        destination_ports: port,
        ..SecurityRule::default()
    });
}

fn rule(rule: &SecurityRule) -> Value {
    json!({"name": rule.name, "properties": {
        "description": non_empty(&rule.description),
        "access": rule.action,
        "direction": rule.direction,
        "priority": rule.priority,
        "protocol": rule.protocol,
        "sourceAddressPrefix": rule.source.as_deref().and_then(non_empty),
        "sourceAddressPrefixes": null_if_empty(&rule.sources),
        "sourcePortRange": rule.source_ports,
        "destinationAddressPrefix": rule.destination,
        "destinationPortRange": rule.destination_ports,
    }})
}

/// The tables of `subnets`. They are created empty, and their routes are not ours.
pub(super) fn route_tables(
    network: &Network,
    subnets: &[&SubnetSpec],
) -> Result<Vec<Resource>, Fault> {
    let group = network_group(network)?;
    let resource = |name: &str| {
        let body = json!({
            "location": network.spec.location,
            "tags": network.tags(Some(name), None, &Tags::new()),
            "properties": {},
        });
        let id = in_group(&group, ROUTE_TABLES, name)?;
        Ok(Resource::new(ResourceType::RouteTable, id, body)
            .with_update_policy(UpdatePolicy::CreateOrRepair)
            .after([group.clone()]))
    };
    let names = subnets.iter().map(|it| non_empty(&it.route_table.name));
    names.flatten().map(resource).collect()
}
