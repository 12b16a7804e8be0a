//! The metric of each cluster's state, which is the worst state among its provider objects.

use std::collections::HashMap;
use std::sync::Arc;

use capz_api::conditions::Reason;
use capz_api::names::condition;
use capz_plan::ownership::ClusterId;
use capz_runtime::Metrics;
use capz_runtime::conditions::{Condition, Conditions, Severity};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

/// Reasons that usually mean that another object has failed or is still in progress.
pub const WAITING_REASONS: [Reason; 3] = [
    Reason::WaitingForOwner,
    Reason::ReconciliationBlocked,
    Reason::ReferenceNotFound,
];

/// From the least to the most important.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Ready,
    Working,
    Deleting,
    Paused,
    Stuck,
}

impl State {
    /// `is_ending` says whether the whole cluster is being deleted.
    pub(crate) fn of(conditions: &Conditions, is_ending: bool) -> Self {
        let is_true = |type_| conditions.get(type_).is_some_and(Condition::is_true);
        let is_failure = |found: &Condition| {
            found.severity > Some(Severity::Info)
                && found.type_ != condition::AZURE_MATCHES_SPEC
                && WAITING_REASONS.iter().all(|it| found.reason != it.as_str())
        };
        match () {
            _ if is_true(condition::PAUSED) => Self::Paused,
            _ if conditions.iter().any(is_failure) => Self::Stuck,
            _ if is_ending => Self::Deleting,
            _ if is_true(condition::READY) => Self::Ready,
            _ => Self::Working,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct ClusterStates {
    series: Family<[(&'static str, String); 3], Gauge>,
    /// The state of each object of each cluster.
    objects: Arc<Mutex<HashMap<ClusterId, Vec<State>>>>,
}

/// Counts one object's state for as long as it lives.
pub(crate) struct Counted {
    states: ClusterStates,
    cluster: ClusterId,
    state: State,
}

impl ClusterStates {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let states = Self::default();
        metrics.register(
            "capz_cluster_state",
            "1 for the state that a cluster is in",
            &states.series,
        );
        states
    }

    pub(crate) fn count(&self, cluster: ClusterId, state: State) -> Counted {
        self.change(&cluster, |all| all.push(state));
        Counted {
            states: self.clone(),
            cluster,
            state,
        }
    }

    fn change(&self, cluster: &ClusterId, change: impl FnOnce(&mut Vec<State>)) {
        let mut objects = self.objects.lock();
        let all = objects.entry(cluster.clone()).or_default();
        let before = all.iter().max().copied();
        change(all);
        let after = all.iter().max().copied();
        let labels = |state: State| {
            [
                ("cluster_namespace", cluster.namespace.clone()),
                ("cluster_name", cluster.name.clone()),
                ("state", format!("{state:?}")),
            ]
        };
        if before != after {
            if let Some(state) = after {
                self.series.get_or_create(&labels(state)).set(1);
            }
            if let Some(state) = before {
                self.series.remove(&labels(state));
            }
        }
        if after.is_none() {
            objects.remove(cluster);
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.states.change(&self.cluster, |all| {
            if let Some(at) = all.iter().position(|it| *it == self.state) {
                all.swap_remove(at);
            }
        });
    }
}
