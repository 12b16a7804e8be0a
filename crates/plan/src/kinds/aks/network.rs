//! The ASO objects for an AKS cluster's resource groups, network, subnet and private endpoints.

use capz_api::names::condition::{SUBNETS_READY, VNET_READY};
use capz_arm_types::ArmId;
use capz_json::null_if_empty;
use serde_json::json;

use super::{COMMON, Child, Inputs, Key};
use crate::azure::NETWORKS;
use crate::children::{NETWORK_API, private_endpoint, resource_group};
use crate::conditions::NotReady;

pub(super) use crate::children::group_key;

fn network_key(inputs: &Inputs) -> Key {
    let network = inputs.control_plane.virtual_network();
    Key::new("VirtualNetwork", &network.name)
}

pub(super) fn subnet_key(inputs: &Inputs) -> Key {
    let network = inputs.control_plane.virtual_network();
    let name = format!("{}-{}", network.name, network.subnet.name);
    Key::new("VirtualNetworksSubnet", &name)
}

/// The ID of a subnet in the cluster's network; without a name, of the cluster's own.
pub(super) fn subnet_id(inputs: &Inputs, name: Option<&str>) -> Result<ArmId, NotReady> {
    let network = inputs.control_plane.virtual_network();
    let group = inputs.group_id(&network.resource_group)?;
    let parent = group.provided(NETWORKS, &network.name)?;
    Ok(parent.child("subnets", name.unwrap_or(&network.subnet.name))?)
}

/// The cluster's group, and the network's if that is another.
pub(super) fn groups(inputs: &Inputs) -> Vec<Child> {
    let network = inputs.control_plane.virtual_network();
    let cluster_group = inputs.control_plane.resource_group();
    let mut names = vec![cluster_group, &network.resource_group];
    names.dedup_by_key(|name| name.to_lowercase());
    let location = &inputs.control_plane.spec.location;
    let group = |name: &str| resource_group(name, location, inputs.tags(name, COMMON));
    names.into_iter().map(group).collect()
}

pub(super) fn virtual_network(inputs: &Inputs) -> Child {
    let network = inputs.control_plane.virtual_network();
    let group = group_key(&network.resource_group);
    let spec = json!({
        "azureName": network.name,
        "owner": group.as_owner(),
        "location": inputs.control_plane.spec.location,
        "tags": inputs.tags(&network.name, COMMON),
        "addressSpace": {"addressPrefixes": [network.cidr_block]},
    });
    Child::new(NETWORK_API, network_key(inputs), VNET_READY, spec).after(group)
}

pub(super) fn subnet(inputs: &Inputs) -> Child {
    let subnet = inputs.control_plane.virtual_network().subnet;
    let network = network_key(inputs);
    let spec = json!({
        "azureName": subnet.name,
        "owner": network.as_owner(),
        "addressPrefix": subnet.cidr_block,
        "addressPrefixes": [subnet.cidr_block],
        "serviceEndpoints": null_if_empty(&subnet.service_endpoints),
    });
    Child::new(NETWORK_API, subnet_key(inputs), SUBNETS_READY, spec).after(network)
}

pub(super) fn private_endpoints(inputs: &Inputs) -> Result<Vec<Child>, NotReady> {
    let network = inputs.control_plane.virtual_network();
    let subnet = subnet_id(inputs, None)?;
    let (group, location) = (&network.resource_group, &inputs.control_plane.spec.location);
    let children = network.subnet.private_endpoints.iter().map(|endpoint| {
        let tags = inputs.tags(&endpoint.name, None);
        private_endpoint(endpoint, group, location, &subnet, tags).after(subnet_key(inputs))
    });
    Ok(children.collect())
}
