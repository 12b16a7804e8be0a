//! The planner of AzureCluster. Everything whose dependencies are ready starts in the same pass.

use std::collections::{BTreeMap, HashMap};

use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureCluster, AzureClusterStatus};
use capz_api::names::condition::*;
use serde_json::Value;

use super::{NetworkOwnership, Part, parts, record, removal, resources};
use crate::conditions::NotReady;
use crate::graph::order::waiting_for;
use crate::graph::{ChildObject, ObjectStep, Observed, Resource, Stop};
use crate::kinds::self_managed::Network;
use crate::kinds::self_managed::cluster::Key;

/// The kinds of ASO object that a user may remove from the spec, each before those that it uses.
pub const OPTIONAL_KINDS: [(&str, &str); 4] = [
    ("PrivateEndpoint", PRIVATE_ENDPOINTS_READY),
    ("PrivateLinkService", PRIVATE_LINKS_READY),
    ("VirtualNetworksSubnet", SUBNETS_READY),
    ("NatGateway", NAT_GATEWAYS_READY),
];

/// The conditions of resources that not every cluster has.
const OPTIONAL_CONDITIONS: [&str; 12] = [
    SECURITY_GROUPS_READY,
    ROUTE_TABLES_READY,
    PUBLIC_IPS_READY,
    NAT_GATEWAYS_READY,
    VNET_PEERING_READY,
    LOAD_BALANCERS_READY,
    PRIVATE_DNS_ZONE_READY,
    PRIVATE_DNS_LINK_READY,
    PRIVATE_DNS_RECORD_READY,
    PRIVATE_ENDPOINTS_READY,
    PRIVATE_LINKS_READY,
    BASTION_HOST_READY,
];

pub struct Input<'a> {
    pub azure_cluster: &'a AzureCluster,
    /// Its spec as it is stored, without the defaults that parsing fills in.
    pub stored_spec: &'a Value,
    pub network: &'a Network,
    /// The zones that the region offers.
    pub zones: &'a Result<Vec<String>, NotReady>,
    /// The objects that exist for its [`parts`].
    pub objects: &'a HashMap<Key, ChildObject<'a>>,
    /// The objects of the [`OPTIONAL_KINDS`] that it has generated so far.
    pub generated: &'a [Key],
    pub observed: &'a Observed,
}

type Plan = crate::graph::Plan<AzureClusterStatus>;

pub fn plan(input: &Input) -> Plan {
    Plan::build(input.azure_cluster.status.clone(), |plan| {
        let network = &with_zones(input, plan)?;
        let ownership_of = |key: &Key| {
            let object = input.objects.get(key);
            object.map_or(NetworkOwnership::Unknown, |it| {
                NetworkOwnership::of(it, &network.cluster_id)
            })
        };
        let (mut parts, resources) = (parts(network)?, resources(network, &ownership_of)?);
        keep_subnets_fit_for_links(input, &mut parts);
        let is_ready = |key: &Key| input.objects.get(key).is_some_and(|it| it.is_ready);
        let pending = parts.iter().filter(|part| !is_ready(&part.child.key));
        let pending = Vec::from_iter(pending.map(|part| part.id.clone()));

        // Objects that need direct resources follow once those have been applied.
        let (independent, dependent): (Vec<_>, Vec<_>) = parts
            .iter()
            .partition(|part| part.needs(network, &ownership_of).is_empty());
        let step = |part: &Part| {
            let mut needs = part.needs(network, &ownership_of).iter();
            let unmet = needs.find(|id| !input.observed.is_ready(id));
            ObjectStep::apply(part.child.clone(), unmet.map(waiting_for))
        };
        Stop::first_of([
            plan.run_object_steps(input.observed, independent.into_iter().map(step)),
            plan.apply(input.observed, &resources, &pending),
        ])?;
        plan.run_object_steps(input.observed, dependent.into_iter().map(step))?;
        if plan.conditions.readiness().is_ok() {
            prune(input, plan, &parts, &resources)?;
        }
        plan.conditions.remove_unused(OPTIONAL_CONDITIONS);

        let object = |key: &Key| input.objects.get(key).map_or(&Value::Null, |it| it.value);
        let mut spec = record::recorded(network, &ownership_of, object);
        // Cluster API copies the endpoint only once, so it is set when the load balancer exists.
        if plan.conditions.readiness().is_ok() {
            spec.control_plane_endpoint = record::endpoint(network);
        }
        let mut edited = input.stored_spec.clone();
        input.azure_cluster.spec.apply_changes(&spec, &mut edited);
        plan.patch_spec(capz_json::replacing(input.stored_spec, &edited));

        plan.conditions.readiness()?;
        if !spec.control_plane_endpoint.is_set() {
            let message =
                "waiting for whoever runs the control plane to set spec.controlPlaneEndpoint";
            return Err(NotReady::info(Reason::ExternallyManagedControlPlane, message).into());
        }
        Ok(())
    })
}

/// A private link service that has left the spec is deleted last, and needs its subnet as it is until then.
fn keep_subnets_fit_for_links(input: &Input, parts: &mut [Part]) {
    let is_leaving =
        |key: &Key| key.kind == "PrivateLinkService" && parts.iter().all(|it| it.child.key != *key);
    if input.generated.iter().any(is_leaving) {
        for part in parts {
            let stored = input.objects.get(&part.child.key);
            if stored.is_some_and(|it| it.value["spec"][parts::LINK_POLICIES] == "Disabled") {
                part.child.object["spec"][parts::LINK_POLICIES] = "Disabled".into();
            }
        }
    }
}

/// Reports the failure domains, and gives the network with their zones.
fn with_zones(input: &Input, plan: &mut Plan) -> Result<Network, NotReady> {
    let mut network = input.network.clone();
    let domains = match input.zones {
        Ok(zones) => record::failure_domains(&network.spec, zones.clone()),
        // A cluster that was provisioned has its zones in its status.
        Err(_) if input.azure_cluster.status.is_provisioned() => BTreeMap::new(),
        Err(read_error) => return Err(read_error.clone()),
    };
    // A region never loses all its zones. Believing that would put new machines into availability sets.
    if !domains.is_empty() {
        network.zones = domains.keys().cloned().collect();
        plan.status.failure_domains = domains;
    }
    Ok(network)
}

/// Deletes what has left the spec, each resource after those that used it.
fn prune(
    input: &Input,
    plan: &mut Plan,
    parts: &[Part],
    resources: &[Resource],
) -> Result<(), Stop> {
    let (network, observed) = (input.network, input.observed);
    let dropped = removal::dropped(network, &observed.records, resources)?;
    let (last, first) = dropped
        .into_iter()
        .partition(|it| it.type_.outlasts_subnets());
    plan.delete(observed, first)?;
    let planned = Vec::from_iter(parts.iter().map(|part| part.child.key.clone()));
    for kind in OPTIONAL_KINDS {
        if plan.conditions.readiness().is_ok() {
            let steps = ObjectStep::prune(input.generated, &planned, &network.cluster, kind);
            plan.run_object_steps(observed, steps)?;
        }
    }
    if plan.conditions.readiness().is_ok() {
        plan.delete(observed, last)?;
    }
    Ok(())
}
