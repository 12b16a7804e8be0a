//! The health of one object, judged by its own status.

use capz_api::conditions::Reason;
use capz_api::names::{annotation, condition};
use capz_api::{aso, cluster_api};
use capz_provider::WAITING_REASONS;
use capz_runtime::Object;
use capz_runtime::conditions::{Condition, Conditions, Severity, Status};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::Value;

use crate::commands::objects::{OPENSHIFT_MIRRORS, one_line, ready_replicas};

/// A running controller writes a new object's status well within this time.
const FIRST_STATUS_WITHIN: SignedDuration = SignedDuration::from_secs(60);
/// Cluster API's reasons for a failure. Its conditions have no severity.
const CORE_FAILURES: [&str; 3] = [
    "InternalError",
    "ReconcileFailed",
    "TopologyReconcileFailed",
];

/// Ordered from the least to the most important.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
pub(super) enum State {
    Ready,
    /// It could not be read.
    Unknown,
    /// It is waiting for another object.
    Waiting,
    Deleting,
    /// It is waiting for Azure.
    Working,
    Paused,
    /// Something is wrong.
    Stuck,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Health {
    pub(super) state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) message: String,
    /// The `lastTransitionTime` of the condition that the state comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) since: Option<Timestamp>,
    /// Whether retrying will not help.
    #[serde(skip)]
    pub(super) is_final: bool,
}

/// How many of an object's nodes are ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) struct Nodes {
    pub(super) ready: u64,
    pub(super) wanted: u64,
}

impl Health {
    pub(super) fn new(state: State, reason: &str, message: &str) -> Self {
        Self {
            state,
            reason: reason.to_owned(),
            message: one_line(message),
            since: None,
            is_final: false,
        }
    }

    /// Judges `object` by its worst unmet condition. `value` is the same object as JSON.
    pub(super) fn of(object: &Object, value: &Value, now: Timestamp) -> Self {
        let conditions = Conditions::of(value);
        let has_pause_annotation = object.annotation(annotation::PAUSED).is_some();
        // A mirror's pause keeps two controllers from managing one machine, so do not advise removing
        // it.
        if object.namespace() == OPENSHIFT_MIRRORS
            && ["MachineSet", "Machine", "AzureMachine"].contains(&object.kind.as_str())
            && has_pause_annotation
        {
            let message = "a mirror: its state is in the Machine API";
            return Self::new(State::Unknown, "", message);
        }
        let is_paused = conditions
            .get(condition::PAUSED)
            .is_some_and(Condition::is_true);
        if is_paused || has_pause_annotation || value["spec"]["paused"] == true {
            let message = "nothing is changed while it is paused; unset the Cluster's spec.paused and any paused annotation";
            return Self::new(State::Paused, "Paused", message);
        }
        let summary = match object.kind.as_str() {
            // OpenShift's has no control plane provider, and so never becomes available.
            "Cluster"
                if object.namespace() == OPENSHIFT_MIRRORS
                    && value["spec"]["controlPlaneRef"].is_null() =>
            {
                conditions.get("InfrastructureReady")
            }
            kind if is_core(object) && kind != "Machine" => conditions.get(condition::AVAILABLE),
            _ => None,
        };
        let summary = summary.or(conditions.get(condition::READY));
        // The summary comes last, so that it wins among equals.
        let troubles = conditions.iter().filter(|found| is_trouble(found));
        let unmet = troubles.chain(summary).filter(|found| !found.is_true());
        let worst = unmet
            .map(|found| Self::of_unmet_condition(object, found))
            .max_by_key(|found| (found.state, found.is_final));
        let observed_generation = summary.and_then(|found| found.observed_generation);
        let is_behind = observed_generation.is_some_and(|observed| observed < object.generation());

        match (worst, Nodes::of(object, value)) {
            (Some(worst), _) if worst.state == State::Stuck || !object.is_deleting() => worst,
            (worst, _) if object.is_deleting() => Self {
                state: State::Deleting,
                ..worst.unwrap_or_else(|| Self::new(State::Deleting, "", ""))
            },
            (_, Some(nodes)) if nodes.ready < nodes.wanted => Self::new(State::Waiting, "", ""),
            _ if is_behind => {
                let message = "its controller has yet to see the latest change";
                Self::new(State::Waiting, "Pending", message)
            }
            (_, Some(_)) => Self::new(State::Ready, "", ""),
            _ if summary.is_some() || value["status"]["ready"] == true => {
                match conditions.get(condition::AZURE_MATCHES_SPEC) {
                    Some(found) => Self::from_condition(State::Ready, found, &found.message),
                    None => Self::new(State::Ready, "", ""),
                }
            }
            _ => Self::without_summary(object, value, now),
        }
    }

    fn of_unmet_condition(object: &Object, found: &Condition) -> Self {
        let is = |reason: Reason| found.reason == reason.as_str();
        let is_aso_object = aso::is_aso_group(group(object));
        let state = match found.severity {
            _ if is_core(object) && CORE_FAILURES.contains(&found.reason.as_str()) => State::Stuck,
            _ if is_core(object) || WAITING_REASONS.into_iter().any(is) => State::Waiting,
            // A generated ASO object first checks whether its resource exists. Its owner reports an
            // absence that matters.
            _ if is_aso_object && is(Reason::AzureResourceNotFound) => State::Waiting,
            Some(Severity::Warning | Severity::Error) => State::Stuck,
            _ if is_aso_object && is(Reason::Reconciling) => State::Working,
            _ => State::Waiting,
        };
        Self::from_condition(state, found, &found.message)
    }

    pub(super) fn from_condition(state: State, found: &Condition, message: &str) -> Self {
        Self {
            since: found.last_transition_time.parse().ok(),
            is_final: found.severity == Some(Severity::Error),
            ..Self::new(state, &found.reason, message)
        }
    }

    /// For an object without a Ready or Available condition: pending, or stuck if no controller has
    /// written its status in time.
    fn without_summary(object: &Object, value: &Value, now: Timestamp) -> Self {
        let created = created(object).unwrap_or(now);
        let status = value["status"].as_object();
        let has_reported = status.is_some_and(|status| !status.is_empty());
        if has_reported || now.duration_since(created) < FIRST_STATUS_WITHIN {
            return Self::new(State::Waiting, "Pending", "");
        }
        let manager = if is_core(object) {
            "Cluster API"
        } else {
            "the provider's manager"
        };
        let message = format!(
            "no controller has reported on it; check that {manager} runs, and watches this namespace"
        );
        Self {
            since: Some(created),
            ..Self::new(State::Stuck, "NotReconciled", &message)
        }
    }
}

impl Nodes {
    pub(super) fn of(object: &Object, value: &Value) -> Option<Self> {
        let wanted = value["spec"]["replicas"].as_u64()?;
        let ready = ready_replicas(&value["status"]);
        is_core(object).then_some(Self { ready, wanted })
    }
}

/// Whether a condition besides the summary deserves attention.
fn is_trouble(found: &Condition) -> bool {
    let is_severe =
        found.severity > Some(Severity::Info) || CORE_FAILURES.contains(&found.reason.as_str());
    found.status == Status::False && is_severe && found.type_ != condition::AZURE_MATCHES_SPEC
}

pub(super) fn created(object: &Object) -> Option<Timestamp> {
    Some(object.metadata.creation_timestamp.as_ref()?.0)
}

fn group(object: &Object) -> &str {
    object.api_version.split_once('/').unwrap_or_default().0
}

/// Whether the object is one of Cluster API's own, whose status only summarises the objects below it.
fn is_core(object: &Object) -> bool {
    group(object) == cluster_api::GROUP || object.kind == "KubeadmControlPlane"
}
