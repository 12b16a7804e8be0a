//! From an AzureCluster to its ASO objects and its other Azure resources.
//!
//! The two sets depend on each other: a subnet needs its security group, and an internal load
//! balancer its subnet. Both name what they need by ARM ID.

mod addresses;
mod balancers;
mod links;
mod parts;
mod plan;
mod record;
mod removal;
mod traffic;

use capz_api::Fault;
use capz_api::aso::Ready;
use capz_api::conditions::Reason;
use capz_api::infrastructure::SubnetSpec;
use capz_arm_types::ArmId;
use kube_core::GroupVersionKind;

use super::Network;
use crate::children::{self, ENDPOINT_API, GROUP_API, Key, NETWORK_API};
use crate::graph::{ChildObject, Resource};
use crate::ownership::object::AsoObject;
use crate::ownership::{Basis, ClusterId};

pub use self::parts::{Part, parts};
pub use self::plan::{Input, OPTIONAL_KINDS, plan};
pub use self::record::failure_domains;
pub use self::removal::resources_to_delete;

/// Every type of ASO object that is generated for an AzureCluster.
pub fn child_types() -> Vec<GroupVersionKind> {
    children::types(&[
        (GROUP_API, "ResourceGroup"),
        (NETWORK_API, "VirtualNetwork"),
        (NETWORK_API, "VirtualNetworksSubnet"),
        (ENDPOINT_API, "NatGateway"),
        (ENDPOINT_API, "PrivateEndpoint"),
        (ENDPOINT_API, "PrivateLinkService"),
        (ENDPOINT_API, "BastionHost"),
    ])
}

/// Who owns a network or a subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkOwnership {
    /// The cluster owns it, or will create it.
    Own,
    Borrowed,
    /// Azure has not been asked yet.
    Unknown,
}

/// Looks up who owns the resource of an ASO object.
pub type OwnershipLookup<'a> = &'a dyn Fn(&Key) -> NetworkOwnership;

impl NetworkOwnership {
    fn of(child: &ChildObject, cluster: &ClusterId) -> Self {
        let (object, is_controlled) = (child.value, child.is_controlled);
        let (view, status) = (AsoObject(object), &object["status"]);
        let basis = view.record().basis;
        let is_missing =
            Ready::of(object).is_some_and(|ready| ready.has_reason(Reason::AzureResourceNotFound));
        let is_own = match is_controlled {
            true => {
                basis.is_or_will_be_ours()
                    || view.claim().is_adopted
                    || basis == Basis::Unknown && is_missing
            }
            false => cluster.is_tagged_on(status),
        };
        if is_own {
            Self::Own
        } else if basis == Basis::Foreign || !is_controlled && status["id"].is_string() {
            Self::Borrowed
        } else {
            Self::Unknown
        }
    }

    fn of_network(network: &Network, ownership_of: OwnershipLookup) -> Self {
        ownership_of(&parts::network_key(network))
    }

    /// A subnet has no tags. It is ours if its network is, or if we add it to a borrowed one.
    fn of_subnet(network: &Network, subnet: &Key, ownership_of: OwnershipLookup) -> Self {
        match Self::of_network(network, ownership_of) {
            Self::Borrowed => ownership_of(subnet),
            other => other,
        }
    }
}

/// The resources that have no ASO object, each after those that it needs.
pub fn resources(network: &Network, ownership_of: OwnershipLookup) -> Result<Vec<Resource>, Fault> {
    let ownership = NetworkOwnership::of_network(network, ownership_of);
    let is_own = |subnet: &&SubnetSpec| {
        let key = parts::subnet_key(network, subnet);
        NetworkOwnership::of_subnet(network, &key, ownership_of) == NetworkOwnership::Own
    };
    let subnets = Vec::from_iter(network.spec.network_spec.subnets.iter().filter(is_own));
    // Public IPs come first, since they start the longest chain: NAT gateways, then subnets.
    let mut resources = addresses::public(network)?;
    resources.extend(traffic::security_groups(network, &subnets)?);
    resources.extend(traffic::route_tables(network, &subnets)?);
    resources.extend(balancers::all(network)?);
    resources.extend(links::peerings(network, ownership)?);
    resources.extend(links::private_dns(network)?);

    // Subnets may share a route table or a gateway, and with it its address.
    let mut seen = std::collections::HashSet::new();
    resources.retain(|resource| seen.insert(resource.id().clone()));
    Ok(resources)
}

/// The group that holds the network, its security groups and its route tables.
fn network_group(network: &Network) -> Result<ArmId, Fault> {
    other_group(network, &network.spec.network_spec.vnet.resource_group)
}

fn other_group(network: &Network, name: &str) -> Result<ArmId, Fault> {
    ArmId::group(network.group.subscription(), name).map_err(super::network::misnamed)
}
