//! Values that AKS controls: versions that it upgraded, and counts that its autoscaler set.

use serde_json::Value;

use crate::converge::State;
use crate::json::{Fields, objects_mut};

/// The fields with the requested Kubernetes version, and with the running one.
const CLUSTER_VERSIONS: [&str; 2] = ["kubernetesVersion", "currentKubernetesVersion"];
const POOL_VERSIONS: [&str; 2] = ["orchestratorVersion", "currentOrchestratorVersion"];

pub(super) fn align_cluster(desired: &mut Value, observed: &mut Value) {
    let (Some(wanted), Some(live)) = (properties(desired), properties(observed)) else {
        return;
    };
    never_lower(wanted, live, CLUSTER_VERSIONS);

    // Pools are managed as child resources. Only those that the body lists are compared and sent, and
    // dropping a pool from the body does not delete it.
    let Some(Value::Array(mut live_pools)) = live.remove("agentPoolProfiles") else {
        return;
    };
    let Some(Value::Array(pools)) = wanted.get_mut("agentPoolProfiles") else {
        return;
    };
    live_pools.retain(|live| pools.iter().any(|pool| pool["name"] == live["name"]));
    for pool in pools.iter_mut().filter_map(Value::as_object_mut) {
        let is_same = |live: &&mut Value| live.get("name") == pool.get("name");
        if let Some(Value::Object(live)) = live_pools.iter_mut().find(is_same) {
            align_profile(pool, live);
        }
    }
    live.insert("agentPoolProfiles".into(), live_pools.into());
}

pub(super) fn align_pool(desired: &mut Value, observed: &mut Value) {
    if let (Some(wanted), Some(live)) = (properties(desired), properties(observed)) {
        align_profile(wanted, live);
    }
}

pub(super) fn finish_cluster(body: &mut Value) {
    objects_mut(body.pointer_mut("/properties/agentPoolProfiles")).for_each(finish_profile);
}

pub(super) fn finish_pool(body: &mut Value) {
    properties(body).into_iter().for_each(finish_profile);
}

/// AKS refuses a pool's write while the cluster is busy, or if it would overtake the control plane.
pub(super) fn cluster_admits_pool(pool: &Value, cluster: &Value) -> Option<String> {
    if let State::Busy(state) = State::of(cluster) {
        return Some(format!(
            "waiting for the cluster, which is in state {state}"
        ));
    }
    let wanted = pool["properties"]["orchestratorVersion"].as_str()?;
    let running = cluster["properties"]["currentKubernetesVersion"].as_str()?;
    (numbers(wanted)? > numbers(running)?).then(|| {
        format!(
            "waiting for the control plane, which runs {running}, to be upgraded to {wanted} first"
        )
    })
}

fn align_profile(wanted: &mut Fields, live: &mut Fields) {
    never_lower(wanted, live, POOL_VERSIONS);
    // A disk size of zero asks Azure to choose one.
    if wanted.get("osDiskSizeGB").and_then(Value::as_i64) == Some(0) {
        copy(wanted, live, "osDiskSizeGB");
    }
    let key = "enableAutoScaling";
    let autoscaled = wanted.get(key).or(live.get(key));
    if autoscaled == Some(&Value::Bool(true)) || !wanted.contains_key("count") {
        copy(wanted, live, "count");
    }
}

fn finish_profile(pool: &mut Fields) {
    if pool.get("enableAutoScaling") != Some(&Value::Bool(true)) {
        pool.remove("minCount");
        pool.remove("maxCount");
        return;
    }
    // A new autoscaling range may exclude the current count, and AKS refuses a count outside the range.
    let number = |key: &str| pool.get(key).and_then(Value::as_i64);
    if let (Some(count), Some(min), Some(max)) =
        (number("count"), number("minCount"), number("maxCount"))
    {
        pool.insert("count".into(), count.max(min).min(max).into());
    }
}

/// AKS upgrades by itself and never downgrades, so a desired version is a floor.
fn never_lower(wanted: &mut Fields, live: &mut Fields, [asked, running]: [&str; 2]) {
    let version = |fields: &Fields, key: &str| numbers(fields.get(key)?.as_str()?);
    let reached = match (version(wanted, asked), version(live, running)) {
        (Some(floor), Some(running)) => floor <= running,
        _ => !wanted.contains_key(asked),
    };
    if !reached {
        return;
    }
    // After an automatic upgrade, the version last asked for may lag behind the running one.
    if let (Some(last), Some(now)) = (version(live, asked), version(live, running))
        && !now.starts_with(&last)
        && last < now
    {
        live.insert(asked.to_owned(), live[running].clone());
    }
    copy(wanted, live, asked);
}

/// The numbers of a version. `1.33` sorts before every `1.33.x`, so it works as a lower bound.
fn numbers(version: &str) -> Option<Vec<u64>> {
    let release = version.trim_start_matches('v').split(['-', '+']).next()?;
    release.split('.').map(|part| part.parse().ok()).collect()
}

fn copy(wanted: &mut Fields, live: &Fields, key: &str) {
    wanted.extend(live.get(key).map(|value| (key.to_owned(), value.clone())));
}

fn properties(body: &mut Value) -> Option<&mut Fields> {
    body.get_mut("properties")?.as_object_mut()
}
