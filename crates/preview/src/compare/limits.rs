//! Reports the changes that Azure refuses or ignores, and those for which it rebuilds nodes.

use std::collections::{HashMap, HashSet};

use capz_api::names::MAX_POOLS;
use capz_api::version;
use capz_json::{items, text};
use capz_plan::azure::{AGENT_POOLS, MANAGED_CLUSTERS};
use capz_plan::converge::effects::{is_immutable, replaces_nodes};
use capz_plan::converge::{State, is_aborted};
use serde_json::Value;

use super::{Azure, Live, Region, about};
use crate::index::Index;
use crate::{Action, Change, Finding, Findings, Planned};

/// For each type that has a Kubernetes version: the field that asks for one, and the one that says
/// which runs.
pub(super) const VERSIONS: [(&str, &str, &str); 2] = [
    (
        MANAGED_CLUSTERS,
        "kubernetesVersion",
        "currentKubernetesVersion",
    ),
    (
        AGENT_POOLS,
        "orchestratorVersion",
        "currentOrchestratorVersion",
    ),
];

/// Drops admission's refusal of a lower version after an abort, or after a failure as far as the running
/// version. Admission learns of those from the object's status, which manifests lack.
pub(super) fn allow_reverts(resources: &[Planned], azure: &Azure, findings: &mut Findings) {
    for cluster in resources
        .iter()
        .filter(|it| it.id.has_type(MANAGED_CLUSTERS))
    {
        let Some(observed) = azure.answer(&cluster.id) else {
            continue;
        };
        let asked = text(&cluster.body["properties"]["kubernetesVersion"]);
        let running = text(&observed["properties"]["currentKubernetesVersion"]);
        let has_failed = matches!(State::of(observed), State::Failed(_));
        if is_aborted(observed) || has_failed && !version::is_newer(running, asked) {
            findings
                .faults
                .retain(|it| it.object != cluster.source || it.fault.field != "spec.version");
        }
    }
}

/// Warns of a version that is below the running one. It leads to no write, and so shows nowhere else.
/// `resource` is as planned for an empty Azure, where nothing has raised its version.
pub(super) fn check_version(resource: &Planned, observed: &Value, findings: &mut Findings) {
    for (arm_type, asked, running) in VERSIONS {
        if resource.id.has_type(arm_type)
            && let Some(asked) = resource.body["properties"][asked].as_str()
            && let Some(running) = observed["properties"][running].as_str()
            && version::is_newer(running, asked)
            && !is_aborted(observed)
        {
            let problem =
                format!("{asked} is ignored, because AKS runs {running} and never downgrades");
            let remedy = format!("ask for {running}, unless the older version is meant as a floor");
            findings.warn(resource.source, about(resource, &problem, &remedy));
        }
    }
}

/// Checks an update for node replacement, immutable fields, a skipped minor version and a new count.
pub(super) fn apply(resource: &mut Planned, is_live: bool, findings: &mut Findings) {
    let (id, changes) = (&resource.id, &resource.changes);
    resource.replaces_nodes = changes.iter().any(|it| replaces_nodes(id, &it.field));

    // Azure keeps an immutable value that a request omits.
    let is_refused = |it: &&Change| !it.after.is_null() && is_immutable(id, &it.field);
    for change in changes.iter().filter(is_refused) {
        let (field, before, after) = (&change.field, &change.before, &change.after);
        if before.is_null() && !is_live {
            let problem = format!(
                "{field} is immutable, so Azure refuses {after} unless it chose that itself"
            );
            let fault = about(resource, &problem, "check with --live");
            findings.warn(resource.source, fault);
        } else {
            let problem = format!(
                "{field} is immutable, so Azure would refuse the change from {before} to {after}"
            );
            let remedy = "restore it, and make a resource of another name for the new value";
            findings.refuse(resource.source, about(resource, &problem, remedy));
        }
    }

    let minor = |value: &Value| Some(version::parse(value.as_str()?)?.minor);
    let change_of = |field: &str| changes.iter().find(|it| it.field == field);
    let upgrade = change_of("properties.kubernetesVersion");
    if let Some((from, to)) = upgrade.and_then(|c| minor(&c.before).zip(minor(&c.after)))
        && to.saturating_sub(from) > 1
    {
        let problem = "AKS refuses to skip a minor version, unless the cluster has long-term support or has fallen out of support";
        let remedy = format!("upgrade to 1.{} first", from + 1);
        findings.warn(resource.source, about(resource, problem, &remedy));
    }

    let count = change_of("properties.count");
    let counts = count.and_then(|count| count.before.as_u64().zip(count.after.as_u64()));
    if let (Some((before, after)), None) = (counts, &resource.remark) {
        resource.remark = resized(before, after);
    }
    let is_stopped =
        change_of("properties.powerState.code").is_some_and(|it| it.after == "Stopped");
    let removed = match counts {
        _ if is_stopped => resource.basis.held["count"].as_u64(),
        Some((before, after)) => before.checked_sub(after),
        None => None,
    };
    resource.removes_nodes = removed.filter(|nodes| *nodes > 0);
}

/// Adds the change of an autoscaled pool's count. That is no difference, but a request carries Azure's
/// count, and must move it into the autoscaler's new range.
pub(super) fn note_carried_count(pool: &mut Planned, request: &Value) {
    const FIELD: &str = "properties.count";
    let (before, after) = (&pool.basis.held["count"], &request["properties"]["count"]);
    let is_shown = pool.changes.iter().any(|it| it.field == FIELD);
    if !is_shown && before.is_u64() && after.is_u64() && before != after {
        (pool.changes).insert(0, Change::new(FIELD, before.clone(), after.clone()));
    }
}

/// Refuses more pools than AKS allows, and the node counts that it does not allow in a pool.
pub(crate) fn check_counts(index: &Index, resources: &[Planned], findings: &mut Findings) {
    let mut pools = HashMap::<_, usize>::new();
    for pool in resources.iter().filter(|it| it.id.has_type(AGENT_POOLS)) {
        let siblings = pools.entry(pool.id.parent()).or_default();
        *siblings += 1;
        if *siblings == MAX_POOLS + 1 && !index.is_refused(index.at(pool.source)) {
            let problem =
                format!("would be one more than the {MAX_POOLS} pools that AKS allows a cluster");
            findings.refuse(pool.source, about(pool, &problem, "remove some pools"));
        }
        let properties = &pool.body["properties"];
        let fewest = u64::from(properties["mode"] == "System");
        let count = properties["count"].as_u64();
        if let Some(count) = count.filter(|n| !(fewest..=1000).contains(n)) {
            let problem = format!("AKS would refuse {count} nodes in this pool");
            let remedy = format!("give its MachinePool from {fewest} to 1000 replicas");
            findings.refuse(pool.source, about(pool, &problem, &remedy));
        }
    }
}

/// Refuses a new Kubernetes version that AKS does not offer in the region, or not as an upgrade.
pub(super) fn check_offered(resources: &[Planned], live: &Live, findings: &mut Findings) {
    let clusters = resources
        .iter()
        .filter(|it| it.id.has_type(MANAGED_CLUSTERS));
    let clusters = HashMap::<_, _>::from_iter(clusters.map(|it| (&it.id, it)));
    let mut check = |resource: &Planned, (arm_type, asked, running): (&str, &str, &str)| {
        let is_cluster = arm_type == MANAGED_CLUSTERS;
        let cluster = if is_cluster {
            resource
        } else {
            *clusters.get(&resource.id.parent()?)?
        };
        let region = Region::of(
            cluster.id.subscription(),
            cluster.desired.body["location"].as_str()?,
        )?;
        let offered = live.regions.get(&region)?.versions.as_ref()?;
        let wanted = resource.desired.body["properties"][asked].as_str()?;
        let [held, of_cluster] = [resource, cluster].map(|it| {
            live.resources
                .get(&it.id)
                .map_or(&Value::Null, |it| &it["properties"])
        });
        // A pool may always follow its control plane.
        let planned = &cluster.desired.body["properties"]["kubernetesVersion"];
        let is_known = [&held[asked], &held[running]].contains(&&wanted.into())
            || !is_cluster
                && (planned == wanted || of_cluster["currentKubernetesVersion"] == wanted);
        // With long-term support, AKS allows steps that it does not list. After an abort, it shows the
        // version that it did not reach.
        let is_unlisted = held["supportPlan"] == "AKSLongTermSupport"
            || live.resources.get(&resource.id).is_some_and(is_aborted);
        let from = held[running]
            .as_str()
            .filter(|_| is_cluster && !is_unlisted);
        let nearest = offered.check(wanted, from).err().filter(|_| !is_known)?;
        let upgrade = from
            .map(|from| format!(" as an upgrade from {from}"))
            .unwrap_or_default();
        let problem = format!("AKS does not offer {wanted}{upgrade} in {}", region.name);
        let remedy = nearest.map_or("wait for AKS to offer it".to_owned(), |it| {
            format!("ask for a version that it offers, such as {it}")
        });
        findings.refuse(resource.source, about(resource, &problem, &remedy));
        Some(())
    };
    for resource in resources
        .iter()
        .filter(|it| matches!(it.action, Action::Create | Action::Update))
    {
        for fields in VERSIONS.into_iter().filter(|it| resource.id.has_type(it.0)) {
            check(resource, fields);
        }
    }
}

/// Refuses the deletion of the system pools of an AKS cluster that stays, and would have none left.
pub(super) fn last_system_pools(
    withdrawn: &[Planned],
    staying: &[Planned],
    azure: &Azure,
) -> Vec<Finding> {
    let is_system = |pool: &&Planned| {
        pool.id.has_type(AGENT_POOLS) && pool.desired.body["properties"]["mode"] == "System"
    };
    let served = HashSet::<_>::from_iter(
        staying
            .iter()
            .filter(is_system)
            .filter_map(|it| it.id.parent()),
    );
    let deleted = withdrawn.iter().filter(|it| {
        it.action == Action::Delete && !it.is_with_cluster && it.deleted_with.is_none()
    });
    let deleted = Vec::from_iter(deleted.filter(is_system));
    let refusals = deleted.iter().filter_map(|pool| {
        let cluster = pool.id.parent().filter(|it| !served.contains(it))?;
        let mut profiles = azure
            .get(&cluster)
            .into_iter()
            .flat_map(|it| items(&it["properties"]["agentPoolProfiles"]));
        let stays = |name: &str| {
            deleted
                .iter()
                .all(|it| it.id.name() != name || !cluster.contains(&it.id))
        };
        let problem = "is the last system pool of its cluster, and AKS needs one";
        (!profiles.any(|it| it["mode"] == "System" && stays(text(&it["name"])))).then(|| Finding {
            object: pool.source,
            fault: about(
                pool,
                problem,
                "add another system pool first, or delete the Cluster",
            ),
        })
    });
    refusals.collect()
}

/// Describes a change in the number of nodes.
pub(super) fn resized(before: u64, after: u64) -> Option<String> {
    let verb = if after > before { "adds" } else { "removes" };
    match before.abs_diff(after) {
        0 => None,
        1 => Some(format!("{verb} 1 node")),
        many => Some(format!("{verb} {many} nodes")),
    }
}
