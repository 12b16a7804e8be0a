//! How many addresses of each subnet of a virtual network are taken.

use std::collections::BTreeSet;

use serde_json::json;

use super::SUBNET_ID;
use super::interfaces::IP_CONFIGURATION;
use super::vnet::{SUBNET, prefixes};
use crate::arm::{Arm, RequestContext, Stored};
use crate::json::Json;
use crate::wire::{Outcome, Reply};

/// Azure keeps the first four addresses of a range, and the last.
const RESERVED: u64 = 5;

pub(super) fn list(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let subnets = arm.store.of_kind(ctx.id, &SUBNET);
    let subscription = ctx.id.subscription().unwrap_or_default();
    Ok(
        arm.page(ctx, subnets.iter().map(|it| (it.id.key(), it)), |subnet| {
            // A range may be given both as `addressPrefix` and in `addressPrefixes`.
            let ranges = BTreeSet::from_iter(prefixes(subnet));
            let limit: u64 = (ranges.iter().filter(|range| range.addr().is_ipv4()))
                .map(|it| (1_u64 << (32 - it.prefix_len())).saturating_sub(RESERVED))
                .sum();
            let used: u64 = (arm.store.below(&subscription))
                .map(|user| taken(arm, user, subnet.id.as_str()))
                .sum();
            json!({
                "id": subnet.id.as_str(),
                "name": {"value": "SubnetSpace", "localizedValue": "Subnet size and usage"},
                "currentValue": used,
                "limit": limit,
                "unit": "Count",
            })
        }),
    )
}

/// How many addresses of `subnet` an interface, a scale set or an AKS pool has.
fn taken(arm: &Arm, user: &Stored, subnet: &str) -> u64 {
    let body = &user.body;
    let number = |path: &str| body.at(path).as_u64().unwrap_or_default();
    if user.is(&IP_CONFIGURATION) {
        return body.is(SUBNET_ID, subnet).into();
    }
    if body.is("properties.vnetSubnetID", subnet) {
        // Azure CNI without an overlay or a subnet for pods reserves an address for each pod.
        let is_flat = arm.store.get(&user.id.parent()).is_some_and(|cluster| {
            let network = cluster.body.at("properties.networkProfile");
            network.is("networkPlugin", "azure") && !network.is("networkPluginMode", "overlay")
        });
        let has_pods = is_flat && body.at("properties.podSubnetID").is_null();
        return number("properties.count")
            * (1 + if has_pods {
                number("properties.maxPods")
            } else {
                0
            });
    }
    let interfaces = body
        .items("properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations");
    let addresses = interfaces
        .iter()
        .flat_map(|it| it.items("properties.ipConfigurations"));
    number("sku.capacity") * addresses.filter(|it| it.is(SUBNET_ID, subnet)).count() as u64
}
