//! One pass towards an AzureCluster's spec. All that can start, starts in it.

use std::collections::HashMap;

use capz_api::names::condition::*;
use capz_arm::ArmId;
use capz_plan::children::Key;
use capz_plan::kinds::self_managed::Network;
use capz_plan::kinds::self_managed::cluster::{self, Part, Removal, Standing};
use serde_json::{Value, json};

use crate::direct::{Door, Scope, journalled, waiting_for};
use crate::driver::Run;
use crate::keeper::Keeper;
use crate::self_managed::home::Home;
use crate::self_managed::sizes;
use crate::stall::{Problem, Stall};
use crate::verdicts::Verdicts;

/// The kinds that a user may drop from the spec, each before those that it uses.
const OPTIONAL_KINDS: [(&str, &str); 3] = [
    ("PrivateEndpoint", PRIVATE_ENDPOINTS_READY),
    ("VirtualNetworksSubnet", SUBNETS_READY),
    ("NatGateway", NAT_GATEWAYS_READY),
];
/// The conditions of parts that a cluster may lack.
const OPTIONAL_CONDITIONS: [&str; 11] = [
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
    BASTION_HOST_READY,
];

/// The ASO objects as they were when the pass began.
#[derive(Default)]
struct Survey {
    objects: HashMap<Key, (Value, Standing)>,
    /// The resources whose objects are missing or not ready.
    pending: Vec<ArmId>,
}

impl Survey {
    async fn of(run: &Run<'_>, parts: &[Part]) -> Result<Self, Stall> {
        let (mut survey, family, keeper) = (Self::default(), run.family(), keeper(run));
        for Part { child, id, .. } in parts {
            let member = keeper.find(&child.key).await?;
            if member
                .as_ref()
                .is_none_or(|it| family.problem(it).is_some())
            {
                survey.pending.push(id.clone());
            }
            if let Some(member) = member {
                let standing = Standing::of(
                    &member.value,
                    family.controls(&member),
                    &family.cluster_id(),
                );
                survey
                    .objects
                    .insert(child.key.clone(), (member.value, standing));
            }
        }
        Ok(survey)
    }

    fn standing(&self, key: &Key) -> Standing {
        self.objects.get(key).map_or(Standing::Unknown, |it| it.1)
    }

    fn object(&self, key: &Key) -> &Value {
        self.objects.get(key).map_or(&Value::Null, |it| &it.0)
    }
}

fn keeper<'a>(run: &'a Run) -> Keeper<'a> {
    Keeper::new(run.family(), cluster::child_types())
}

pub(super) async fn build(
    run: &mut Run<'_>,
    mut home: Home,
    scope: &Scope,
    door: &mut Door,
) -> Result<(), Stall> {
    // A cluster that has been completed knows its zones, and is looked after without the list.
    if let Err(problem) = find_zones(run, &mut home.network, scope).await
        && home.provisioned().is_err()
    {
        return Err(problem.into());
    }
    let network = &home.network;
    let parts = cluster::parts(network)?;
    let survey = Survey::of(run, &parts).await?;
    let standings = |key: &Key| survey.standing(key);

    let resources = cluster::resources(network, &standings)?;
    // The service operator gets its work first, and does it while the door does its own.
    let (free, bound): (Vec<_>, Vec<_>) =
        (parts.iter()).partition(|part| part.needs(network, &standings).is_empty());
    let mut verdicts = Verdicts::default();
    for Part { child, .. } in free {
        verdicts.add(child.condition, keeper(run).keep(child).await)?;
    }
    let direct = door
        .converge(run, scope, &resources, &survey.pending)
        .await?;
    for part in bound {
        let needs = part.needs(network, &standings);
        let need = needs.iter().find(|id| !door.is_ready(id)).map(waiting_for);
        let kept = keeper(run).keep_after(&part.child, need.as_deref()).await;
        verdicts.add(part.child.condition, kept)?;
    }
    verdicts.extend(direct);
    if verdicts.are_done() {
        // This very pass may have learnt whose a subnet is, and then its plan was incomplete.
        let now = Survey::of(run, &parts).await?;
        if now
            .objects
            .keys()
            .any(|key| now.standing(key) != survey.standing(key))
        {
            return Err(capz_runtime::Error::Superseded.into());
        }
        prune(run, network, scope, door, &parts, &mut verdicts).await?;
    }

    let mut spec = cluster::recorded(network, &standings, |key| survey.object(key));
    // Cluster API copies the endpoint once and for all, so it waits until the load balancer is there.
    if verdicts.are_done() {
        spec.control_plane_endpoint = cluster::endpoint(network);
    }
    let stored = home.object.value()["spec"].take();
    let mut edited = stored.clone();
    home.azure_cluster.spec.restate(&spec, &mut edited);
    run.patch(&json!({"spec": capz_json::replacing(&stored, &edited)}))
        .await?;

    verdicts.drop_unused(run, OPTIONAL_CONDITIONS);
    verdicts.report(run)?;
    if !spec.control_plane_endpoint.is_set() {
        let message = "waiting for whoever runs the control plane to set spec.controlPlaneEndpoint";
        return Err(Problem::info("ExternallyManagedControlPlane", message).into());
    }
    Ok(())
}

/// Publishes the failure domains, and tells `network` of them.
async fn find_zones(
    run: &mut Run<'_>,
    network: &mut Network,
    scope: &Scope,
) -> Result<(), Problem> {
    let catalogue = sizes::catalogue(run, &scope.access, &network.spec.location).await?;
    let domains = cluster::failure_domains(&network.spec, catalogue.zones());
    // A region does not lose all its zones, and new machines would go into availability sets.
    if !domains.is_empty() {
        let known = run.object.value()["status"]["failureDomains"].take();
        let patch = capz_json::replacing(&known, &json!(domains));
        run.set_status(json!({"failureDomains": patch}));
        network.zones = domains.into_keys().collect();
    }
    Ok(())
}

/// Deletes what has left the spec, each thing after those that used it.
async fn prune(
    run: &mut Run<'_>,
    network: &Network,
    scope: &Scope,
    door: &mut Door,
    parts: &[Part],
    verdicts: &mut Verdicts,
) -> Result<(), Stall> {
    let Removal { mut first, last } =
        Removal::of_leftovers(network, journalled(&run.object, scope))?;
    verdicts.extend(door.delete(run, scope, &first).await?);
    let keys = Vec::from_iter(parts.iter().map(|part| &part.child.key));
    for kind in OPTIONAL_KINDS {
        if verdicts.are_done() {
            keeper(run).prune(&keys, &[kind], verdicts).await?;
        }
    }
    if verdicts.are_done() {
        verdicts.extend(door.delete(run, scope, &last).await?);
    }
    // One that is still in use keeps its journal, and goes when it is free.
    first.extend(last);
    first.retain(|resource| door.observed(resource.id()).is_none());
    Ok(door.forget_deleted(run, scope, &first).await?)
}
