//! Which objects the sandbox shows, and what it takes for each to count as ready.

use std::fmt;

use capz_api::aso;
use capz_api::cluster_api::{CONTROL_PLANE_GROUP, GROUP as CORE, VERSION};
use capz_api::names::annotation;
use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{ApiResource, Key, Object};
use kube::core::GroupVersionKind;
use serde_json::Value;

use crate::commands::objects::{is_passive, one_line, ready_replicas};

pub(super) const CLUSTER: &str = "Cluster";
const MACHINE_POOL: &str = "MachinePool";
const MACHINE: &str = "Machine";
const DEPLOYMENT: &str = "MachineDeployment";
const CONTROL_PLANE: &str = "KubeadmControlPlane";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    pub(super) kind: String,
    pub(super) key: Key,
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// With the reason, on one line.
    Waiting(String),
}

/// The kinds to watch, each in the version that is stored, which needs no conversion.
pub(super) fn kinds(with_provider: bool) -> Vec<ApiResource> {
    let core = [
        (CORE, CLUSTER),
        (CORE, MACHINE_POOL),
        (CORE, DEPLOYMENT),
        (CORE, MACHINE),
        (CONTROL_PLANE_GROUP, CONTROL_PLANE),
    ];
    let core = core
        .map(|(group, kind)| ApiResource::from_gvk(&GroupVersionKind::gvk(group, VERSION, kind)));
    if !with_provider {
        return core.into();
    }
    let ours = capz_api::crds().into_iter().filter_map(|crd| {
        let (spec, names) = (&crd.spec, &crd.spec.names);
        let version = spec.versions.iter().find(|version| version.storage)?;
        let kind = GroupVersionKind::gvk(&spec.group, &version.name, &names.kind);
        (!is_passive(&names.kind)).then(|| ApiResource::from_gvk_with_plural(&kind, &names.plural))
    });
    let aso_kinds = aso::KINDS.iter().map(|kind| {
        let stored = GroupVersionKind::gvk(kind.group, &kind.storage_version(), kind.name);
        ApiResource::from_gvk_with_plural(&stored, kind.plural)
    });
    core.into_iter().chain(ours).chain(aso_kinds).collect()
}

pub(super) fn state_of(object: &Object) -> State {
    if let Some(state) = super::openshift::state_of(object) {
        return state;
    }
    let value = object.value();
    let conditions = Conditions::of(&value);
    let waiting = |why: &str| State::Waiting(why.to_owned());
    if conditions.get("Paused").is_some_and(Condition::is_true) {
        return waiting("Paused");
    }
    // Another program manages it, and need not write conditions.
    if object.annotation(annotation::MANAGED_BY).is_some() && value["status"]["ready"] == true {
        return State::Ready;
    }
    if object.kind == MACHINE_POOL {
        return state_of_pool(&value);
    }
    if [DEPLOYMENT, CONTROL_PLANE].contains(&object.kind.as_str()) {
        return state_of_machine_group(&value, &conditions);
    }
    let summary = match object.kind.as_str() {
        CLUSTER => "Available",
        _ => "Ready",
    };
    match conditions.current(summary) {
        Some(condition) if !condition.is_true() => State::Waiting(explain(condition)),
        _ if object.is_deleting() => waiting("Deleting"),
        Some(_) => State::Ready,
        None => waiting("Pending"),
    }
}

/// The state of a MachineDeployment or KubeadmControlPlane. Its `Available` condition is not enough:
/// that is also true with too few Machines, or with outdated ones.
fn state_of_machine_group(group: &Value, conditions: &Conditions) -> State {
    let status = &group["status"];
    let count = |field: &Value| field.as_u64().unwrap_or_default();
    let wanted = count(&group["spec"]["replicas"]);
    let ready = count(&status["availableReplicas"]);
    let phase = if group["metadata"]["deletionTimestamp"].is_string() {
        "Deleting"
    } else if status["observedGeneration"] != group["metadata"]["generation"] {
        "Pending"
    } else if count(&status["upToDateReplicas"]) < count(&status["replicas"]) {
        "RollingOut"
    } else if count(&status["replicas"]) > wanted {
        "ScalingDown"
    } else if ready < wanted {
        match conditions.get("ScalingUp") {
            Some(cause) if !cause.message.is_empty() => return State::Waiting(explain(cause)),
            _ => "ScalingUp",
        }
    } else {
        return State::Ready;
    };
    State::Waiting(format!("{phase}: {ready} of {wanted} machines ready"))
}

/// Cluster API gives a MachinePool no summary condition, so its phase decides.
fn state_of_pool(pool: &Value) -> State {
    let status = &pool["status"];
    let is_current = status["observedGeneration"] == pool["metadata"]["generation"];
    let phase = status["phase"].as_str().filter(|_| is_current);
    let phase = phase.unwrap_or("Pending");
    if phase == "Running" && pool["metadata"]["deletionTimestamp"].is_null() {
        return State::Ready;
    }
    let older = &status["deprecated"]["v1beta1"];
    let conditions = Conditions::of(&serde_json::json!({ "status": older }));
    let (ready, wanted) = (ready_replicas(status), &pool["spec"]["replicas"]);
    State::Waiting(match conditions.get("InfrastructureReady") {
        Some(cause) if cause.reason == "IncorrectExternalRef" => explain(cause),
        _ => format!("{phase}: {ready} of {wanted} nodes ready"),
    })
}

pub(super) fn explain(condition: &Condition) -> String {
    let message = one_line(&condition.message);
    if message.is_empty() {
        condition.reason.clone()
    } else {
        format!("{}: {message}", condition.reason)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(kind: &str, status: &Value) -> State {
        let object = json!({
            "kind": kind, "metadata": { "generation": 2 }, "spec": { "replicas": 3 }, "status": status,
        });
        state_of(&serde_json::from_value(object).unwrap())
    }

    #[test]
    fn a_group_is_ready_with_just_the_machines_that_it_asks_for() {
        let group = |[replicas, available, up_to_date]: [u32; 3]| {
            let status = json!({
                "observedGeneration": 2, "replicas": replicas, "availableReplicas": available, "upToDateReplicas": up_to_date,
            });
            state(CONTROL_PLANE, &status)
        };
        let waiting = |why: &str| State::Waiting(why.to_owned());
        assert_eq!(group([3, 3, 3]), State::Ready);
        assert_eq!(
            group([2, 1, 2]),
            waiting("ScalingUp: 1 of 3 machines ready")
        );
        assert_eq!(
            group([4, 3, 1]),
            waiting("RollingOut: 3 of 3 machines ready")
        );
    }

    #[test]
    fn a_status_from_before_the_latest_change_does_not_count() {
        let ready = |generation: i64| {
            json!({
                "phase": "Running",
                "observedGeneration": generation,
                "conditions": [{ "type": "Ready", "status": "True", "observedGeneration": generation }],
            })
        };
        for kind in [MACHINE_POOL, "ResourceGroup"] {
            assert_eq!(state(kind, &ready(2)), State::Ready);
            assert_ne!(state(kind, &ready(1)), State::Ready);
        }
    }
}
