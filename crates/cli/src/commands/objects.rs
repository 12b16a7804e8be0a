//! Helpers for reading a management cluster's objects, shared by `capz status` and `capz sandbox`.
//!
//! The two judge readiness differently on purpose. `status` looks for problems in any condition of any
//! Cluster API release. The sandbox waits until a change has been carried out, and ignores warnings.

use serde_json::Value;

/// The namespace in which OpenShift's MachineSets and Machines are mirrored.
pub(super) const OPENSHIFT_MIRRORS: &str = capz_api::names::OPENSHIFT_CLUSTER_API;

/// Whether objects of this kind create no Azure resources, and so never become ready.
pub(super) fn is_passive(kind: &str) -> bool {
    kind.ends_with("Template") || kind.ends_with("Identity")
}

/// For a MachinePool without Machines, Cluster API reports the count only in its deprecated fields.
pub(super) fn ready_replicas(status: &Value) -> u64 {
    let counts =
        [status, &status["deprecated"]["v1beta1"]].map(|part| part["readyReplicas"].as_u64());
    counts.into_iter().flatten().max().unwrap_or(0)
}

/// Joins the lines of a condition's message, in which Cluster API writes bulleted lists.
pub(super) fn one_line(message: &str) -> String {
    let lines = message
        .lines()
        .map(|line| line.trim_start_matches(['*', ' ']));
    Vec::from_iter(lines).join("; ").replace(":; ", ": ")
}
