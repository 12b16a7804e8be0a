//! Which of the resources without an ASO object are deleted, and in which order.

use std::collections::BTreeMap;

use capz_api::Fault;
use capz_api::names::condition::*;
use capz_arm_types::ArmId;
use serde_json::Value;

use super::{Network, Standing, links, resources};
use crate::graph::Resource;

/// Resources to delete, if they prove to be ours. Their bodies are empty.
#[derive(Debug, Default)]
pub struct Removal {
    /// Those that go before the ASO objects, because they use a network or a subnet.
    pub first: Vec<Resource>,
    /// Those that subnets, gateways and the bastion use. One that is still in use stays.
    pub last: Vec<Resource>,
}

/// IDs with their API versions.
type Listed = BTreeMap<ArmId, String>;

impl Removal {
    /// Everything that the spec names, and all that was `written` for earlier specs.
    pub fn of_cluster(network: &Network, written: Vec<(ArmId, String)>) -> Result<Self, Fault> {
        // The cluster's identity may have no right even to read the groups and tables of a borrowed
        // network. Those that we added to one are among the written.
        let mut all = named(network, recorded_standing(network))?;
        all.extend(written);
        Ok(Self::of(network, all))
    }

    /// What was `written` for an earlier spec, and has left it.
    pub fn of_leftovers(network: &Network, written: Vec<(ArmId, String)>) -> Result<Self, Fault> {
        let named = named(network, Standing::Own)?;
        let left = written
            .into_iter()
            .filter(|(id, _)| !named.contains_key(id));
        let mut removal = Self::of(network, left.collect());
        // The cluster lives on, and machines or the cloud provider's Services may still use it.
        for resource in &mut removal.first {
            resource.terms.in_use = Some(has_backends);
        }
        Ok(removal)
    }

    pub fn all(&self) -> impl Iterator<Item = &Resource> {
        self.first.iter().chain(&self.last)
    }

    fn of(network: &Network, listed: Listed) -> Self {
        let mut removal = Self::default();
        // The order of IDs puts a parent before its children.
        for (id, api_version) in listed {
            let arm_type = id.resource_type().to_lowercase();
            let (condition, is_last) = match arm_type.rsplit('/').next() {
                Some("loadbalancers") => (LOAD_BALANCERS_READY, false),
                Some("virtualnetworkpeerings") => (VNET_PEERING_READY, false),
                Some("privatednszones") => (PRIVATE_DNS_ZONE_READY, false),
                Some("virtualnetworklinks") => (PRIVATE_DNS_LINK_READY, false),
                Some("a" | "aaaa") => (PRIVATE_DNS_RECORD_READY, false),
                Some("publicipaddresses") => (PUBLIC_IPS_READY, true),
                Some("networksecuritygroups") => (SECURITY_GROUPS_READY, true),
                Some("routetables") => (ROUTE_TABLES_READY, true),
                _ => continue,
            };
            let parent = id.parent();
            let mut resource =
                Resource::new(id, &api_version, condition, Value::Null).after(parent);
            if condition == VNET_PEERING_READY {
                resource = links::as_peering(resource, network, recorded_standing(network));
            }
            if is_last {
                resource.terms.in_use = Some(is_attached);
                removal.last.push(resource);
            } else {
                removal.first.push(resource);
            }
        }
        removal
    }
}

fn named(network: &Network, standing: Standing) -> Result<Listed, Fault> {
    let all = resources(network, &|_| standing)?.into_iter();
    Ok(all
        .map(|it| (it.desired.id, it.desired.api_version))
        .collect())
}

/// The network's object goes before the deletion ends, so this is read from the spec.
fn recorded_standing(network: &Network) -> Standing {
    match network.spec.network_spec.vnet.is_owned_by(&network.cluster) {
        true => Standing::Own,
        false => Standing::Borrowed,
    }
}

pub(crate) fn is_attached(observed: &Value) -> bool {
    let properties = &observed["properties"];
    let holders = [
        &properties["subnets"][0],
        &properties["networkInterfaces"][0],
        &properties["ipConfiguration"],
        &properties["natGateway"],
    ];
    holders.into_iter().any(Value::is_object)
}

fn has_backends(observed: &Value) -> bool {
    let pools = observed["properties"]["backendAddressPools"].as_array();
    pools.into_iter().flatten().any(|pool| {
        let members = ["backendIPConfigurations", "loadBalancerBackendAddresses"];
        (members.iter()).any(|list| pool["properties"][list][0].is_object())
    })
}
