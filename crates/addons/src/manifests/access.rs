//! ServiceAccounts and their RBAC.

use serde_json::{Value, json};

use super::{NAMESPACE, with};

const RBAC: &str = "rbac.authorization.k8s.io";

/// An API group, then resources and verbs, each separated by spaces.
pub(super) type Rule = (&'static str, &'static str, &'static str);

pub(super) const READ: &str = "get list watch";
pub(super) const EDIT: &str = "get list watch update patch";
pub(super) const EVENTS: [Rule; 2] = [
    ("", "events", "list watch create update patch"),
    ("events.k8s.io", "events", "create update patch"),
];
pub(super) const LEADER_ELECTION: Rule = (
    "coordination.k8s.io",
    "leases",
    "get list watch create update patch",
);

pub(super) fn account_of(workload: &str) -> String {
    format!("capz-{workload}")
}

/// A workload's ServiceAccount, ClusterRole and ClusterRoleBinding.
pub(super) fn account(workload: &str, rules: &[&[Rule]]) -> Vec<Value> {
    let name = account_of(workload);
    let words = |text: &'static str| Vec::from_iter(text.split(' '));
    let rules = rules.concat().into_iter().map(|(group, resources, verbs)| {
        json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
    });
    let role = json!({"metadata": {"name": name}, "rules": Vec::from_iter(rules)});
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": NAMESPACE, "name": name}}),
        with(rbac("ClusterRole"), role),
        binding(workload, "ClusterRole", &name),
    ]
}

/// Lets a workload that serves HTTPS learn how its callers are authenticated.
pub(super) fn authentication_reader(workload: &str) -> Value {
    let role = "extension-apiserver-authentication-reader";
    let binding = binding(workload, "Role", role);
    with(binding, json!({"metadata": {"namespace": NAMESPACE}}))
}

fn binding(workload: &str, role_kind: &str, role: &str) -> Value {
    let name = account_of(workload);
    let fields = json!({
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
    });
    with(rbac(&format!("{role_kind}Binding")), fields)
}

fn rbac(kind: &str) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind})
}
