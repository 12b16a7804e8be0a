//! The rules for the address ranges of an AzureCluster's network and subnets.

use std::collections::HashMap;

use ipnet::IpNet;

use super::NETWORK;
use crate::admission::azure::{overlap, parse_range};
use crate::admission::check::Check;
use crate::infrastructure::{AzureClusterSpec, BASTION_RANGE};

const REAL_RANGE_HINT: &str = "for a network or subnet that exists, write its real range";

/// The address ranges of each subnet, by name. Subnets with invalid or unknown ranges are left out.
pub(super) type SubnetRanges = HashMap<String, Vec<IpNet>>;

/// Checks that the subnets lie inside the virtual network and do not overlap. If the network
/// `is_borrowed` (it exists and is not ours), only the syntax of the ranges is checked.
pub(super) fn validate(
    check: &mut Check,
    spec: &AzureClusterSpec,
    is_borrowed: bool,
) -> SubnetRanges {
    let mut subnet_ranges = SubnetRanges::default();
    let vnet = &spec.network_spec.vnet;
    let vnet_ranges = parse_all(check, &format!("{NETWORK}.vnet"), &vnet.cidr_blocks);
    if let Some(vnet_ranges) = vnet_ranges.as_ref().filter(|_| !is_borrowed) {
        no_overlap(check, vnet_ranges);
    }
    let mut all_blocks = Vec::new();
    for (path, subnet) in super::subnets(spec) {
        let blocks = parse_all(check, &path, &subnet.cidr_blocks);
        let Some(blocks) = blocks.filter(|_| !is_borrowed) else {
            continue;
        };
        if subnet.cidr_blocks.is_empty() && !check.is_template {
            let remedy = format!("give the subnet a range; {REAL_RANGE_HINT}");
            check.refuse(&format!("{path}.cidrBlocks"), "is required", remedy);
        }
        // Skip the bastion's default range: in a borrowed network its subnet may have another.
        if subnet.cidr_blocks == [BASTION_RANGE] {
            continue;
        }
        for (field, range) in &blocks {
            size(check, field, *range);
            let holds = |(_, outer): &(String, IpNet)| outer.contains(range);
            if vnet_ranges
                .as_ref()
                .is_some_and(|vnet_ranges| !vnet_ranges.iter().any(holds))
            {
                let problem = format!("{range} lies outside the network's cidrBlocks");
                let remedy = format!("choose a range inside them; {REAL_RANGE_HINT}");
                check.refuse(field, problem, remedy);
            }
        }
        let ranges = blocks.iter().map(|(_, range)| *range);
        subnet_ranges.insert(subnet.name.clone(), ranges.collect());
        all_blocks.extend(blocks);
    }
    no_overlap(check, &all_blocks);
    subnet_ranges
}

/// Parses the `cidrBlocks` under `path` into field paths and ranges. `None` if any is invalid.
fn parse_all(check: &mut Check, path: &str, texts: &[String]) -> Option<Vec<(String, IpNet)>> {
    let parsed = texts.iter().enumerate().map(|(index, text)| {
        let field = format!("{path}.cidrBlocks[{index}]");
        let range = parse_range(check, &field, text)?;
        if range != range.trunc() {
            let problem = format!("{range} does not begin at the start of its range");
            check.refuse(&field, problem, format!("write {}", range.trunc()));
            return None;
        }
        Some((field, range))
    });
    Vec::from_iter(parsed).into_iter().collect()
}

fn no_overlap(check: &mut Check, ranges: &[(String, IpNet)]) {
    for (index, (field, range)) in ranges.iter().enumerate() {
        let mut earlier = ranges[..index].iter();
        if let Some((other_field, other)) = earlier.find(|(_, other)| overlap(*range, *other)) {
            let problem = format!("{range} overlaps {other} of {other_field}");
            let remedy = format!("choose ranges that do not overlap; {REAL_RANGE_HINT}");
            check.refuse(field, problem, remedy);
        }
    }
}

fn size(check: &mut Check, field: &str, range: IpNet) {
    let remedy = match range {
        IpNet::V4(_) if range.prefix_len() > 29 => "use a /29 or a larger range",
        IpNet::V6(_) if range.prefix_len() != 64 => "use a /64",
        _ => return,
    };
    let problem = format!("{range} is not of a size that Azure allows a subnet");
    check.refuse(field, problem, remedy);
}
