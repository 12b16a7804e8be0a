//! Builds the Deployment, RBAC bindings and other objects that run the autoscaler.

use serde_json::{Value, json};

use super::{CLUSTER_ROLE, DEPLOYMENT, NAME, NAMESPACE_ROLE, Release};
use crate::install::RBAC;
use crate::names::AUTOSCALER;
use crate::platform::Platform;

const METRICS_PORT: u16 = 8085;
/// The UID of `nonroot` in the autoscaler's base image.
const USER: u32 = 65532;

/// Returns each object with its name. The Deployment comes last, because its Pod needs the others.
pub(super) fn objects(
    release: &Release,
    platform: Platform,
    args: &[String],
    uses_cluster_api: bool,
) -> Vec<(&'static str, Value)> {
    let namespace = &release.namespace;
    let labels = json!({"cluster-autoscaler": NAME, "k8s-app": AUTOSCALER});
    let object = |api_version: &str, kind: &str, name: &'static str, mut fields: Value| {
        fields["apiVersion"] = api_version.into();
        fields["kind"] = kind.into();
        fields["metadata"] = json!({"name": name, "labels": labels});
        if !kind.starts_with("Cluster") {
            fields["metadata"]["namespace"] = json!(namespace);
        }
        (name, fields)
    };
    let binding = |kind, role| {
        let fields = json!({
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": AUTOSCALER}],
        });
        object(&format!("{RBAC}/v1"), kind, role, fields)
    };
    // The objects with a spec share the Deployment's name.
    let with_spec = |api_version: &str, kind: &str, spec: Value| {
        object(api_version, kind, DEPLOYMENT, json!({"spec": spec}))
    };
    let port = json!({"name": "metrics", "protocol": "TCP", "port": METRICS_PORT, "targetPort": "metrics"});
    let service = json!({"selector": labels, "ports": [port]});
    let mut objects = vec![
        object("v1", "ServiceAccount", AUTOSCALER, json!({})),
        binding("ClusterRoleBinding", CLUSTER_ROLE),
        binding("RoleBinding", NAMESPACE_ROLE),
        with_spec("v1", "Service", service),
    ];
    if platform.has_machine_api {
        // OpenShift denies all other traffic in this namespace.
        let spec = json!({
            "podSelector": {"matchLabels": labels},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"ports": [{"protocol": "TCP", "port": METRICS_PORT}]}],
            "egress": [{}],
        });
        objects.push(with_spec("networking.k8s.io/v1", "NetworkPolicy", spec));
    }
    let mut template = pod(release, platform, args, uses_cluster_api);
    template["metadata"]["labels"] = labels.clone();
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
    objects.push(with_spec("apps/v1", "Deployment", spec));
    objects
}

fn pod(release: &Release, platform: Platform, args: &[String], uses_cluster_api: bool) -> Value {
    let architecture = match std::env::consts::ARCH {
        "aarch64" => "arm64",
        _ => "amd64",
    };
    let mut env = vec![json!({"name": "CAPI_SCALE_ZERO_DEFAULT_ARCH", "value": architecture})];
    if !uses_cluster_api {
        env.push(json!({"name": "OPENSHIFT_CLUSTERAPI_DISABLE", "value": "true"}));
    }
    let roles = ["control-plane", "master"].map(|role| format!("node-role.kubernetes.io/{role}"));
    let mut tolerations = vec![json!({"key": "CriticalAddonsOnly", "operator": "Exists"})];
    for key in &roles {
        tolerations.push(json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}));
    }
    // It fails once the main loop has been stuck for --max-inactivity, or failing for --max-failing-time.
    let probe =
        json!({"httpGet": {"path": "/health-check", "port": "metrics"}, "timeoutSeconds": 10});
    let mut pod = json!({"spec": {
        "serviceAccountName": AUTOSCALER,
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": tolerations,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": AUTOSCALER,
            "image": release.image,
            "command": [format!("{}{AUTOSCALER}", if release.is_upstream { "/" } else { "" })],
            "args": args,
            "env": env,
            "ports": [{"name": "metrics", "containerPort": METRICS_PORT, "protocol": "TCP"}],
            "livenessProbe": probe,
            "readinessProbe": probe,
            "resources": {"requests": {"cpu": "10m", "memory": "20Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }],
    }});
    if platform.has_machine_api {
        pod["spec"]["nodeSelector"][&roles[1]] = "".into();
        pod["metadata"]["annotations"] = json!({"target.workload.openshift.io/management": r#"{"effect": "PreferredDuringScheduling"}"#});
    } else {
        // OpenShift assigns a user itself.
        pod["spec"]["securityContext"]["runAsUser"] = USER.into();
        // Only a preference, since AKS has no such Nodes.
        let preference = json!({"matchExpressions": [{"key": roles[0], "operator": "Exists"}]});
        let preferred = json!([{"weight": 100, "preference": preference}]);
        pod["spec"]["affinity"] =
            json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
    }
    pod
}

/// Whether `desired` is a subset of `stored`. The API server adds defaults, even inside lists.
pub(super) fn is_subset(desired: &Value, stored: &Value) -> bool {
    match (desired, stored) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .all(|(key, value)| is_subset(value, &stored[key])),
        (Value::Array(desired), Value::Array(stored)) => {
            desired.len() == stored.len()
                && desired.iter().zip(stored).all(|(a, b)| is_subset(a, b))
        }
        _ => desired == stored,
    }
}
