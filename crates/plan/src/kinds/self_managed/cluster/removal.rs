//! Which of an AzureCluster's resources without an ASO object are deleted, if they prove to be ours.

use std::collections::BTreeSet;

use capz_api::Fault;
use capz_arm_types::ArmId;
use serde_json::Value;

use super::{NetworkOwnership, links, resources};
use crate::graph::{Resource, ResourceRecord, ResourceType};
use crate::kinds::self_managed::Network;
use crate::ownership::stages::is_attached;

/// For the deletion of the cluster: all that the spec names, and all that was written for earlier specs.
pub fn resources_to_delete(
    network: &Network,
    records: &[ResourceRecord],
) -> Result<Vec<Resource>, Fault> {
    // The cluster's identity may not even be allowed to read the security groups and route tables of a
    // borrowed network. Those that we added to one have records.
    let mut ids = ids_in_spec(network, recorded_ownership(network))?;
    ids.extend(records.iter().map(|record| record.id.clone()));
    Ok(to_delete(network, ids))
}

/// The resources that have a record but are no longer in the spec. `planned` is what the spec asks for
/// now.
pub(super) fn dropped(
    network: &Network,
    records: &[ResourceRecord],
    planned: &[Resource],
) -> Result<Vec<Resource>, Fault> {
    let mut ids = BTreeSet::from_iter(records.iter().map(|record| record.id.clone()));
    ids.retain(|id| planned.iter().all(|it| it.id() != id));
    if !ids.is_empty() {
        // A resource is not planned while its subnet is unknown or borrowed, but the spec still has it.
        ids = &ids - &ids_in_spec(network, NetworkOwnership::Own)?;
    }
    // The cluster lives on, so machines or Services may still use a load balancer.
    let keep_in_use = |it: Resource| match it.type_ {
        ResourceType::LoadBalancer => it.kept_while(has_backends),
        _ => it,
    };
    let dropped = to_delete(network, ids);
    Ok(dropped.into_iter().map(keep_in_use).collect())
}

/// The resources to delete for `ids`, whose order puts a parent before its children.
fn to_delete(network: &Network, ids: BTreeSet<ArmId>) -> Vec<Resource> {
    let resources = ids.into_iter().filter_map(|id| {
        let (type_, parent) = (ResourceType::of(&id)?, id.parent());
        let resource = Resource::bare(type_, id).after(parent);
        Some(match type_ {
            ResourceType::Peering => {
                links::as_peering(resource, network, recorded_ownership(network))
            }
            _ if type_.outlasts_subnets() => resource.kept_while(is_attached),
            _ => resource,
        })
    });
    resources.collect()
}

fn ids_in_spec(network: &Network, ownership: NetworkOwnership) -> Result<BTreeSet<ArmId>, Fault> {
    let all = resources(network, &|_| ownership)?;
    Ok(all.into_iter().map(|it| it.desired.id).collect())
}

/// Who owns the network according to the spec, which outlasts the network's ASO object.
fn recorded_ownership(network: &Network) -> NetworkOwnership {
    match network.spec.network_spec.vnet.is_owned_by(&network.cluster) {
        true => NetworkOwnership::Own,
        false => NetworkOwnership::Borrowed,
    }
}

fn has_backends(observed: &Value) -> bool {
    capz_json::items(&observed["properties"]["backendAddressPools"]).any(|pool| {
        let members = ["backendIPConfigurations", "loadBalancerBackendAddresses"];
        (members.iter()).any(|list| pool["properties"][list][0].is_object())
    })
}
