//! What `capz status` and the sandbox both know of a management cluster's objects.
//!
//! Their verdicts differ on purpose. `status` looks for trouble, in any condition of any release of
//! Cluster API. The sandbox waits until a change has been carried out, and warnings do not hold it up.

use serde_json::Value;

/// The namespace in which OpenShift's MachineSets and Machines are mirrored.
pub(super) const OPENSHIFT_MIRRORS: &str = capz_autoscaling::OPENSHIFT_CLUSTER_API;

/// Whether nothing is built for objects of this kind, so that they never become ready.
pub(super) fn is_passive(kind: &str) -> bool {
    kind.ends_with("Template") || kind.ends_with("Identity")
}

/// Cluster API counts a pool that has no Machines in its deprecated fields alone.
pub(super) fn ready_replicas(status: &Value) -> u64 {
    let counts =
        [status, &status["deprecated"]["v1beta1"]].map(|part| part["readyReplicas"].as_u64());
    counts.into_iter().flatten().max().unwrap_or(0)
}

/// Cluster API writes lists into the messages of its conditions.
pub(super) fn one_line(message: &str) -> String {
    let lines = message
        .lines()
        .map(|line| line.trim_start_matches(['*', ' ']));
    Vec::from_iter(lines).join("; ").replace(":; ", ": ")
}
