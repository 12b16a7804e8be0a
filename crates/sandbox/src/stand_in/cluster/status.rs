//! A Cluster's phase and conditions.

use capz_runtime::conditions::{Condition, Status};
use capz_runtime::{Error, chain};
use serde::Deserialize;

use super::{CONTROL_PLANE_INITIALIZED, ClusterObjects, INFRASTRUCTURE_PROVISIONED, Spec, summary};
use crate::stand_in::contract::{External, Reference};
use crate::stand_in::remote::Remote;
use crate::stand_in::status::{StatusUpdate, bool_condition, mirror};

const NO_CLASSES: &str =
    "the stand-in for Cluster API has no ClusterClass; run the real core with --cluster-api";
const PROBE: &str = "RemoteConnectionProbe";

/// A condition that `Available` depends on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Gate {
    condition_type: String,
    polarity: Option<String>,
}

/// Sets the Cluster's conditions and phase. `deleting` is the reason why a deletion is not finished
/// yet.
pub(super) fn update_status(
    spec: &Spec,
    parts: &ClusterObjects,
    remote: &Result<Remote, Error>,
    deleting: Option<&str>,
    status: &mut StatusUpdate,
) {
    let provisioned = status.get(INFRASTRUCTURE_PROVISIONED) == true;
    let initialized = status.get(CONTROL_PLANE_INITIALIZED) == true;
    let infrastructure = ProviderObject {
        reference: spec.infrastructure_ref.as_ref(),
        object: parts.infrastructure.as_ref(),
        is_initialized: provisioned,
    };
    let control_plane = ProviderObject {
        reference: spec.control_plane_ref.as_ref(),
        object: parts.control_plane.as_ref(),
        is_initialized: initialized,
    };
    let initialization = bool_condition("ControlPlaneInitialized", initialized, "Initialized");

    status.set_v1beta1_condition(infrastructure.condition("InfrastructureReady", "Ready"));
    status.set_v1beta1_condition(control_plane.condition("ControlPlaneReady", "Ready"));
    status.set_v1beta1_condition(initialization.clone());
    status.summarise_v1beta1(&["ControlPlaneReady", "InfrastructureReady"]);

    let own = [
        infrastructure.condition("InfrastructureReady", "Ready"),
        control_plane.condition("ControlPlaneAvailable", "Available"),
        initialization,
        Condition::new(
            "Deleting",
            deleting.is_some(),
            deleting.unwrap_or("NotDeleting"),
        ),
        probe(remote),
    ];
    for condition in own.into_iter().chain(summary::of_machines(parts)) {
        status.set_condition(condition);
    }
    status.set_condition(available(status, &spec.availability_gates));
    if spec.topology.is_some() {
        for type_ in ["TopologyReconciled", "Available"] {
            status.set_condition(
                Condition::new(type_, false, "NotSupported").with_message(NO_CLASSES),
            );
        }
    }

    let phase = match deleting {
        Some(_) => "Deleting",
        None if provisioned && spec.control_plane_endpoint.is_complete() => "Provisioned",
        None => "Provisioning",
    };
    status.set("phase", phase);
}

struct ProviderObject<'a> {
    reference: Option<&'a Reference>,
    object: Option<&'a External>,
    is_initialized: bool,
}

impl ProviderObject<'_> {
    /// Mirrors the provider's condition `source`, or falls back to the initialization flag if there is
    /// none.
    fn condition(&self, type_: &str, source: &str) -> Condition {
        let fallback = bool_condition(type_, self.is_initialized, source);
        let (reason, message) = match (self.object, self.reference) {
            (Some(object), _) => return mirror(object, source, fallback),
            (None, None) => return fallback,
            (None, Some(Reference { kind, .. })) if self.is_initialized => {
                ("ObjectDeleted", format!("the {kind} is gone"))
            }
            (None, Some(Reference { kind, .. })) => {
                ("ObjectDoesNotExist", format!("there is no such {kind}"))
            }
        };
        Condition::new(type_, false, reason).with_message(&message)
    }
}

fn probe(remote: &Result<Remote, Error>) -> Condition {
    let failed = |message: &str| Condition::new(PROBE, false, "ProbeFailed").with_message(message);
    match remote {
        Ok(Remote::Connected { .. }) => Condition::new(PROBE, true, "ProbeSucceeded"),
        Ok(Remote::NoApiServer) => Condition::new(PROBE, true, "NoAPIServer")
            .with_message("the cluster is simulated without an API server"),
        Ok(Remote::NoKubeconfig) => failed("there is no kubeconfig yet"),
        Err(error) => failed(&chain(error)),
    }
}

fn available(status: &StatusUpdate, gates: &[Gate]) -> Condition {
    let built_in = [
        ("Deleting", Status::False),
        (PROBE, Status::True),
        ("InfrastructureReady", Status::True),
        ("ControlPlaneAvailable", Status::True),
        ("WorkersAvailable", Status::True),
    ];
    let chosen = gates.iter().map(|gate| match gate.polarity.as_deref() {
        Some("Negative") => (gate.condition_type.as_str(), Status::False),
        _ => (gate.condition_type.as_str(), Status::True),
    });

    let (mut lines, mut is_certain) = (Vec::new(), false);
    for (type_, wanted) in built_in.into_iter().chain(chosen) {
        let why = match status.conditions.get(type_) {
            Some(condition) if condition.status == wanted => continue,
            Some(condition) => {
                is_certain |= condition.status != Status::Unknown;
                if condition.message.is_empty() {
                    &condition.reason
                } else {
                    &condition.message
                }
            }
            None => "not reported yet",
        };
        lines.push(format!("* {type_}: {why}"));
    }
    let condition = match (lines.is_empty(), is_certain) {
        (true, _) => Condition::new("Available", true, "Available"),
        (false, true) => Condition::new("Available", false, "NotAvailable"),
        (false, false) => Condition {
            status: Status::Unknown,
            ..Condition::new("Available", false, "AvailableUnknown")
        },
    };
    condition.with_message(&lines.join("\n"))
}
