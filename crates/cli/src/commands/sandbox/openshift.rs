//! When the objects of `--openshift` count as ready.

use capz_api::names::annotation;
use capz_runtime::conditions::Conditions;
use capz_runtime::{ApiResource, Object};
use kube::core::GroupVersionKind;

use super::resources::{State, explain};
use crate::commands::objects::OPENSHIFT_MIRRORS;

const GROUP: &str = "machine.openshift.io";

pub(super) fn machine_sets() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta1", "MachineSet"))
}

/// `None` for an object that is judged like any other.
pub(super) fn state_of(object: &Object) -> Option<State> {
    if object.namespace() == OPENSHIFT_MIRRORS {
        let value = object.value();
        let is_settled = if object.kind == "Cluster" {
            // Without a control plane provider, it never becomes available.
            value["spec"]["controlPlaneRef"].is_null()
                && value["status"]["initialization"]["infrastructureProvisioned"] == true
        } else {
            // A mirror of a Machine API object stays paused permanently.
            object.annotation(annotation::PAUSED).is_some()
        };
        return is_settled.then_some(State::Ready);
    }
    if object.api_version != machine_sets().api_version {
        return None;
    }
    let set = object.value();
    let ready = set["status"]["readyReplicas"].as_u64().unwrap_or_default();
    let wanted = &set["spec"]["replicas"];
    Some(match Conditions::of(&set).get("Synchronized") {
        Some(sync) if !sync.is_true() => State::Waiting(explain(sync)),
        Some(_) if *wanted == ready => State::Ready,
        Some(_) => State::Waiting(format!("{ready} of {wanted} machines ready")),
        None => State::Waiting("Pending".to_owned()),
    })
}
