//! The network interfaces of a scale set's instances.

use capz_api::Fault;
use capz_api::infrastructure::{NetworkInterface, SubnetRole, non_empty};
use capz_arm_types::ArmId;
use serde_json::{Value, json};

use super::TEMPLATE_PATH;
use crate::json::objects_mut;
use crate::kinds::self_managed::Network;

pub(super) fn all(
    network: &Network,
    scale_set: &str,
    interfaces: &[NetworkInterface],
) -> Result<Vec<Value>, Fault> {
    let outbound = network.node_outbound_pool()?;
    let configuration = |(index, interface): (usize, &NetworkInterface)| {
        let subnet = json!({"id": subnet(network, index, interface)?});
        let v4 = (0..interface.addresses()).map(|number| {
            let pool = outbound.as_ref().filter(|_| (index, number) == (0, 0));
            json!({"name": format!("ipConfig{number}"), "properties": {
                "primary": (number == 0).then_some(true),
                "privateIPAddressVersion": "IPv4",
                "subnet": subnet,
                "loadBalancerBackendAddressPools": pool.map(|id| json!([{"id": id}])),
            }})
        });
        let v6 = network.spec.network_spec.vnet.has_ipv6().then(|| {
            json!({"name": "ipConfigv6", "properties": {
                "primary": false, "privateIPAddressVersion": "IPv6", "subnet": subnet,
            }})
        });
        Ok(
            json!({"name": format!("{scale_set}-nic-{index}"), "properties": {
                "primary": (index == 0).then_some(true),
                "enableAcceleratedNetworking": interface.accelerated_networking,
                "enableIPForwarding": true,
                "ipConfigurations": Vec::from_iter(v4.chain(v6)),
            }}),
        )
    };
    interfaces.iter().enumerate().map(configuration).collect()
}

/// The resources of the cluster that the interfaces refer to.
pub(super) fn needs(
    network: &Network,
    interfaces: &[NetworkInterface],
) -> Result<Vec<ArmId>, Fault> {
    let mut needs = Vec::from_iter(network.node_outbound_pool()?.and_then(|pool| pool.parent()));
    for (index, interface) in interfaces.iter().enumerate() {
        let subnet = subnet(network, index, interface)?;
        if !needs.contains(&subnet) {
            needs.push(subnet);
        }
    }
    Ok(needs)
}

/// The `interfaces` of a spec with the cluster's default subnet written in, if they rely on it.
pub(super) fn with_subnet(network: &Network, interfaces: &Value) -> Option<Value> {
    let name = &network.default_subnet(SubnetRole::Node)?.name;
    let mut named = interfaces.clone();
    for interface in objects_mut(Some(&mut named)) {
        if interface.get("subnetName").is_none_or(|given| given == "") {
            interface.insert("subnetName".into(), name.as_str().into());
        }
    }
    Some(named).filter(|named| named != interfaces)
}

fn subnet(network: &Network, index: usize, interface: &NetworkInterface) -> Result<ArmId, Fault> {
    let default = || Some(network.default_subnet(SubnetRole::Node)?.name.as_str());
    let name = non_empty(&interface.subnet_name).or_else(default);
    network.subnet_id(name.ok_or_else(|| {
        let subnets = network.spec.network_spec.subnets_for(SubnetRole::Node);
        let names = Vec::from_iter(subnets.map(|subnet| subnet.name.as_str()));
        Fault::new(
            format!("{TEMPLATE_PATH}.networkInterfaces[{index}].subnetName"),
            "is required, since the cluster has several subnets for nodes",
            format!("set it to one of {}", names.join(", ")),
        )
    })?)
}
