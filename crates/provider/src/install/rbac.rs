//! What the manager may do, and the roles that it offers to others.

use std::collections::BTreeSet;

use capz_api::infrastructure::{self, Kind};
use capz_api::{aso, cluster_api};
use serde_json::{Value, json};

use super::{ACCOUNT, NAMESPACE};

const AKS_READER: &str = "capz-kubeadm-bootstrap-managed-control-plane-reader-role";
const RBAC: &str = "rbac.authorization.k8s.io";
const AGGREGATE: &str = "cluster.x-k8s.io/aggregate-to-capz-manager";
const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["get", "list", "watch", "create", "patch"];
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

pub(super) fn objects() -> [Value; 8] {
    let object = |kind: &str, metadata: Value, mut fields: Value| {
        capz_json::merge(
            &mut fields,
            &json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata}),
        );
        fields
    };
    let to_manager = |kind: &str, role: &str| {
        let account = json!({"kind": "ServiceAccount", "namespace": NAMESPACE, "name": ACCOUNT});
        json!({"roleRef": {"apiGroup": RBAC, "kind": kind, "name": role}, "subjects": [account]})
    };
    [
        // Users extend this with roles of their own, for the ASO kinds that they embed.
        object(
            "ClusterRole",
            json!({"name": "capz-manager-role"}),
            json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {AGGREGATE: "true"}}]}}),
        ),
        object(
            "ClusterRole",
            json!({"name": "capz-base-manager-role", "labels": {AGGREGATE: "true"}}),
            json!({"rules": rules()}),
        ),
        object(
            "ClusterRoleBinding",
            json!({"name": "capz-manager-rolebinding"}),
            to_manager("ClusterRole", "capz-manager-role"),
        ),
        object(
            "Role",
            json!({"namespace": NAMESPACE, "name": "capz-leader-election-role"}),
            json!({"rules": [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]}]}),
        ),
        object(
            "RoleBinding",
            json!({"namespace": NAMESPACE, "name": "capz-leader-election-rolebinding"}),
            to_manager("Role", "capz-leader-election-role"),
        ),
        // For Prometheus's account to be bound to.
        object(
            "ClusterRole",
            json!({"name": "capz-metrics-reader"}),
            json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}),
        ),
        // The kubeadm bootstrap provider reads the control plane of machines that join an AKS cluster.
        object(
            "ClusterRole",
            json!({"name": AKS_READER}),
            json!({"rules": [{"apiGroups": [infrastructure::GROUP], "resources": ([Kind::ManagedControlPlane, Kind::AsoManagedControlPlane].map(Kind::plural)), "verbs": READ}]}),
        ),
        // As a user, because clusterctl would move a ServiceAccount subject into our namespace.
        object(
            "ClusterRoleBinding",
            json!({"name": format!("{AKS_READER}binding")}),
            json!({
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": AKS_READER},
                "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "system:serviceaccount:capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager"}],
            }),
        ),
    ]
}

fn rules() -> Vec<Value> {
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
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
        rule(cluster_api::ADDONS_GROUP, &["clusterresourcesets"], MANAGE),
        rule(
            cluster_api::ADDONS_GROUP,
            &["helmchartproxies", "helmreleaseproxies"],
            &["list"],
        ),
        rule(
            cluster_api::CONTROL_PLANE_GROUP,
            &["kubeadmcontrolplanes"],
            &["get"],
        ),
        rule(cluster_api::BOOTSTRAP_GROUP, &["kubeadmconfigs"], &["get"]),
        // To let Kubernetes decide who reads the metrics.
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule(
            "authorization.k8s.io",
            &["subjectaccessreviews"],
            &["create"],
        ),
        // To see whether clusterctl would move another service operator's objects.
        rule(
            "apiextensions.k8s.io",
            &["customresourcedefinitions"],
            &["get"],
        ),
        // To notice another service operator.
        rule("apps", &["deployments"], &["list", "watch"]),
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": [crate::shared::external_aso::LEASE], "verbs": ["list", "watch"]}),
    ];

    let ours = Kind::ALL.into_iter().filter(|kind| kind.has_status());
    let mut groups = vec![(
        infrastructure::GROUP,
        ours.map(Kind::plural).collect::<Vec<_>>(),
        WRITE,
    )];
    for group in aso::KINDS
        .iter()
        .map(|kind| kind.group)
        .collect::<BTreeSet<_>>()
    {
        let kinds = aso::KINDS.iter().filter(|kind| kind.group == group);
        groups.push((
            group,
            kinds.map(|kind| kind.plural.to_owned()).collect(),
            MANAGE,
        ));
    }
    for (group, plurals, verbs) in groups {
        let below = |part: &str| {
            plurals
                .iter()
                .map(|plural| format!("{plural}/{part}"))
                .collect::<Vec<_>>()
        };
        rules.push(json!({"apiGroups": [group], "resources": plurals, "verbs": verbs}));
        rules.push(json!({"apiGroups": [group], "resources": below("status"), "verbs": ["patch"]}));
        // OpenShift asks this of whoever writes a controlling owner reference.
        rules.push(
            json!({"apiGroups": [group], "resources": below("finalizers"), "verbs": ["update"]}),
        );
    }
    rules
}
