//! The rules of an AzureCluster's security groups.

use std::collections::BTreeSet;

use super::{MAX_NAME_LEN, RESERVED_TAGS};
use crate::admission::azure::resource_name;
use crate::admission::check::Check;
use crate::infrastructure::{AzureClusterSpec, SecurityRule, SubnetRole};

/// How many rules Azure allows in one group.
const MAX_RULES: usize = 1000;
/// The number of rules that are added to the control plane's group: SSH and the API server.
const DEFAULT_RULES: usize = 2;

pub(super) fn validate(check: &mut Check, spec: &AzureClusterSpec) {
    // Subnets may share a group, which then has the rules of all of them. This list holds
    // the rules checked so far, each with the key of its group.
    let mut earlier: Vec<(String, &SecurityRule)> = Vec::new();
    for (path, subnet) in super::subnets(spec) {
        let (path, group) = (format!("{path}.securityGroup"), &subnet.security_group);
        check.tags(&format!("{path}.tags"), &group.tags, RESERVED_TAGS);
        let key = match group.name.is_empty() {
            true => path.clone(),
            false => group.name.to_lowercase(),
        };
        let (list, subnet_start) = (format!("{path}.securityRules"), earlier.len());
        let names = group.security_rules.iter().map(|it| &it.name);
        check.unique(&list, "name", names);
        for (index, rule) in group.security_rules.iter().enumerate() {
            let path = format!("{list}[{index}]");
            validate_rule(check, &path, rule);
            let others = earlier
                .iter()
                .enumerate()
                .filter(|(_, (group_key, _))| *group_key == key);
            for (position, (_, other)) in others {
                if !other.name.eq_ignore_ascii_case(&rule.name) {
                    distinct_priority(check, &path, rule, other);
                } else if position < subnet_start && *other != rule {
                    let problem =
                        "differs from the rule of that name on another subnet of the group";
                    check.refuse(&path, problem, "make the two identical, or rename one");
                }
            }
            earlier.push((key.clone(), rule));
        }
        let group_rules = earlier.iter().filter(|(group_key, _)| *group_key == key);
        let names = BTreeSet::from_iter(group_rules.map(|(_, rule)| rule.name.to_lowercase()));
        let is_for_nodes = subnet.role == Some(SubnetRole::Node);
        let defaults = if is_for_nodes { 0 } else { DEFAULT_RULES };
        if names.len() + defaults > MAX_RULES {
            let remedy = format!(
                "Azure allows at most {MAX_RULES} in a group, {defaults} of which are added for you; merge some with sources"
            );
            check.refuse(&list, "has too many rules", remedy);
        }
    }
}

fn distinct_priority(check: &mut Check, path: &str, rule: &SecurityRule, other: &SecurityRule) {
    if rule.priority.is_some()
        && (rule.priority, rule.direction) == (other.priority, other.direction)
    {
        let other = &other.name;
        let problem = format!("is that of rule {other:?}, which has the same direction");
        let remedy = "give each its own number";
        check.refuse(&format!("{path}.priority"), problem, remedy);
    }
}

fn validate_rule(check: &mut Check, path: &str, rule: &SecurityRule) {
    let field = |name: &str| format!("{path}.{name}");
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    check.required(&field("name"), &rule.name, "give the rule a name");
    resource_name(check, &field("name"), &rule.name, MAX_NAME_LEN);
    if rule.priority.is_none() {
        let remedy = "use a number from 100 to 4096";
        check.refuse(&field("priority"), "is required", remedy);
    }
    check.within(&field("priority"), rule.priority, 100..=4096);
    if rule.description.chars().count() > 140 {
        let remedy = "use at most 140 characters";
        check.refuse(&field("description"), "is too long", remedy);
    }
    if rule.source.is_some() && !rule.sources.is_empty() {
        let problem = "cannot be used with source";
        check.refuse(&field("sources"), problem, "keep one of the two");
    }
    let ports = [
        ("sourcePorts", text(&rule.source_ports)),
        ("destinationPorts", text(&rule.destination_ports)),
    ];
    let remedy = "write one port, one range such as 1000-2000, or *";
    for (name, value) in &ports {
        let what = "a port or a range";
        check.format(&field(name), value, is_ports(value), what, remedy);
    }
    let single = [("source", &rule.source), ("destination", &rule.destination)];
    let single = single.into_iter().map(|(name, value)| (name, text(value)));
    for (name, value) in single.chain(rule.sources.iter().map(|value| ("sources", value.clone()))) {
        // Service tags begin with a letter, and Azure adds new ones too often for us to list them.
        let is_tag = !value.contains(':') && !value.starts_with(|c: char| c.is_ascii_digit());
        let is_valid = is_tag
            || value.parse::<ipnet::IpNet>().is_ok()
            || value.parse::<std::net::IpAddr>().is_ok();
        let remedy = "write one such as 10.0.0.4 or 10.0.0.0/16, a service tag or *";
        let what = "an address or a range";
        check.format(&field(name), &value, is_valid, what, remedy);
    }
    if check.is_template {
        return;
    }
    // Azure has no default for these, and guessing * could open more than was meant.
    for (name, value) in &ports {
        check.required(&field(name), value, remedy);
    }
    let remedy = "write an address, a range, a service tag or *";
    check.required(&field("destination"), &text(&rule.destination), remedy);
    if rule.sources.is_empty() {
        check.required(&field("source"), &text(&rule.source), remedy);
    }
}

fn is_ports(text: &str) -> bool {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    text == "*"
        || matches!((low.parse::<u16>(), high.parse::<u16>()), (Ok(low), Ok(high)) if low <= high)
}
