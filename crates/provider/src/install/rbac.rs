//! What the manager may do, and the roles that it offers to others.

use std::collections::BTreeSet;

use capz_api::aso;
use capz_api::cluster_api::{self, ADDONS_GROUP, BOOTSTRAP_GROUP, CONTROL_PLANE_GROUP};
use capz_api::infrastructure::{self, Kind};
use capz_api::names::label::CLUSTERCTL;
use serde_json::{Value, json};

use super::{ACCOUNT, LEASE, NAMESPACE};

const MANAGER: &str = "capz-manager-role";
const LEADER_ELECTION: &str = "capz-leader-election-role";
const METRICS_AUTH: &str = "capz-metrics-auth-role";
const AKS_READER: &str = "capz-kubeadm-bootstrap-managed-control-plane-reader-role";
const RBAC: &str = "rbac.authorization.k8s.io";
const AGGREGATE: &str = "cluster.x-k8s.io/aggregate-to-capz-manager";
const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["get", "list", "watch", "create", "patch"];
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

pub(super) fn objects() -> Vec<Value> {
    // As a user, because clusterctl would move a ServiceAccount subject into our namespace.
    let kubeadm = json!({"apiGroup": RBAC, "kind": "User", "name": "system:serviceaccount:capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager"});

    // Users extend this with roles of their own, for the ASO kinds that they embed.
    let mut aggregate = object("ClusterRole", MANAGER);
    aggregate["aggregationRule"] =
        json!({"clusterRoleSelectors": [{"matchLabels": {AGGREGATE: "true"}}]});
    let mut base = role("ClusterRole", "capz-base-manager-role", &rules());
    base["metadata"]["labels"] = json!({AGGREGATE: "true"});

    let plurals = [Kind::ManagedControlPlane, Kind::AsoManagedControlPlane].map(Kind::plural);
    let control_planes =
        json!({"apiGroups": [infrastructure::GROUP], "resources": plurals, "verbs": READ});
    let mut objects = vec![aggregate, base, binding("ClusterRole", MANAGER, &subject())];
    objects.extend(of_any_manager());
    objects.extend([
        // The kubeadm bootstrap provider reads the control plane of machines that join an AKS cluster.
        role("ClusterRole", AKS_READER, &[control_planes]),
        binding("ClusterRole", AKS_READER, &kubeadm),
    ]);
    objects
}

/// For a manager that runs none of the provider's controllers.
pub(super) fn for_openshift() -> Vec<Value> {
    let mut objects = Vec::from(of_any_manager());
    objects.extend([
        role("ClusterRole", METRICS_AUTH, &metrics_auth()),
        binding("ClusterRole", METRICS_AUTH, &subject()),
    ]);
    objects
}

/// The manager, as the subject of a binding.
pub fn subject() -> Value {
    json!({"kind": "ServiceAccount", "namespace": NAMESPACE, "name": ACCOUNT})
}

fn of_any_manager() -> [Value; 3] {
    let leases = rule(
        "coordination.k8s.io",
        &["leases"],
        &["get", "create", "update"],
    );
    let metrics = json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]});
    [
        role("Role", LEADER_ELECTION, &[leases]),
        binding("Role", LEADER_ELECTION, &subject()),
        // For Prometheus's account to be bound to.
        role("ClusterRole", "capz-metrics-reader", &[metrics]),
    ]
}

/// To let Kubernetes decide who reads the metrics.
fn metrics_auth() -> [Value; 2] {
    [
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule(
            "authorization.k8s.io",
            &["subjectaccessreviews"],
            &["create"],
        ),
    ]
}

fn object(kind: &str, name: &str) -> Value {
    let metadata = match kind {
        "Role" | "RoleBinding" => json!({"namespace": NAMESPACE, "name": name}),
        _ => json!({"name": name}),
    };
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata})
}

fn role(kind: &str, name: &str, rules: &[Value]) -> Value {
    let mut role = object(kind, name);
    role["rules"] = json!(rules);
    role
}

/// Binds `subject` to the role of this kind and name.
fn binding(kind: &str, role: &str, subject: &Value) -> Value {
    let mut binding = object(&format!("{kind}Binding"), &format!("{role}binding"));
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": kind, "name": role});
    binding["subjects"] = json!([subject]);
    binding
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn rules() -> Vec<Value> {
    let mut rules = vec![
        rule("", &["secrets"], MANAGE),
        rule("", &["configmaps"], MANAGE),
        rule("", &["namespaces"], READ),
        rule("events.k8s.io", &["events"], &["create", "patch"]),
        // Adoption creates Clusters and MachinePools; an autoscaled pool's count is written back; the
        // cloud provider's set selects its Cluster by a label.
        rule(cluster_api::GROUP, &["clusters", "machinepools"], WRITE),
        // A pool shrinks by deleting Machines, so that their Nodes are drained.
        rule(
            cluster_api::GROUP,
            &["machines"],
            &["get", "list", "watch", "delete"],
        ),
        rule(
            infrastructure::GROUP,
            &["azuremachinepoolmachines"],
            &["delete"],
        ),
        // The cloud provider's set takes its flags from kubeadm's.
        rule(ADDONS_GROUP, &["clusterresourcesets"], MANAGE),
        rule(
            ADDONS_GROUP,
            &["helmchartproxies", "helmreleaseproxies"],
            &["list"],
        ),
        rule(CONTROL_PLANE_GROUP, &["kubeadmcontrolplanes"], &["get"]),
        rule(BOOTSTRAP_GROUP, &["kubeadmconfigs"], &["get"]),
        // To see which kinds another service operator serves, and whether clusterctl would move them.
        rule("apiextensions.k8s.io", &["customresourcedefinitions"], READ),
        // To keep clusterctl's inventory true.
        rule(CLUSTERCTL, &["providers"], &["list", "create", "patch"]),
        // To notice upstream's service operator, and OpenShift's provider.
        rule("apps", &["deployments"], &["list", "watch"]),
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": [crate::shared::bundled_aso::LEASE, LEASE], "verbs": ["list", "watch"]}),
    ];

    rules.extend(metrics_auth());

    let ours = Kind::ALL.into_iter().filter(|kind| kind.has_status());
    let plurals = Vec::from_iter(ours.map(Kind::plural));
    rules.extend(reconciling(infrastructure::GROUP, &plurals, WRITE));
    for group in BTreeSet::from_iter(aso::KINDS.iter().map(|kind| kind.group)) {
        let kinds = aso::KINDS.iter().filter(|kind| kind.group == group);
        let plurals = Vec::from_iter(kinds.map(|kind| kind.plural.to_owned()));
        rules.extend(reconciling(group, &plurals, MANAGE));
    }
    rules
}

/// The rules for kinds that the manager reconciles.
fn reconciling(group: &str, plurals: &[String], verbs: &[&str]) -> [Value; 3] {
    let below = |part| Vec::from_iter(plurals.iter().map(|plural| format!("{plural}/{part}")));
    [
        json!({"apiGroups": [group], "resources": plurals, "verbs": verbs}),
        json!({"apiGroups": [group], "resources": below("status"), "verbs": ["patch"]}),
        // OpenShift asks this of whoever writes a controlling owner reference.
        json!({"apiGroups": [group], "resources": below("finalizers"), "verbs": ["update"]}),
    ]
}
