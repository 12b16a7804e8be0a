//! The pod with the simulated Azure and its clusters' API servers.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use capz_json::text;
use capz_sandbox::POD_PORT;
use serde_json::{Value, json};

use super::management::{Management, POD, require};

pub(super) const NAMESPACE: &str = "capz-e2e-simulator";
pub(super) const NAME: &str = "capz-e2e-simulator";

/// Starts the pod, and returns the address of its proxy.
pub(super) async fn start(management: &Management, image: &str) -> anyhow::Result<SocketAddr> {
    management.create_namespace(NAMESPACE).await?;
    for object in objects(image) {
        management.apply(&serde_json::from_value(object)?).await?;
    }
    let ready = management.until(async || {
        let pod = management.get(POD, NAMESPACE, NAME).await?;
        require(&pod, "Ready")?;
        Ok(text(&pod["status"]["podIP"]).parse()?)
    });
    tokio::select! {
        ended = ended(management) => Err(ended),
        address = ready => Ok(SocketAddr::new(address?, POD_PORT)),
    }
}

/// Returns once the simulator's pod has ended, which is always an error.
pub(super) async fn ended(management: &Management) -> anyhow::Error {
    loop {
        let pod = management.get(POD, NAMESPACE, NAME).await;
        let phase = pod.as_ref().map_or("", |pod| text(&pod["status"]["phase"]));
        if matches!(phase, "Failed" | "Succeeded") {
            return anyhow!("the simulator's pod has ended; its log is above");
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn objects(image: &str) -> [Value; 4] {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let read = ["get", "list", "watch"];
    let rules = json!([
        {"apiGroups": ["cluster.x-k8s.io", "bootstrap.cluster.x-k8s.io"], "resources": ["*"], "verbs": read},
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get"]},
        // It matches machines to their bootstrap data, and writes kubeconfigs.
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch", "create", "patch"]},
    ]);
    let container = json!({
        "name": "simulator",
        "image": image,
        "args": ["--dir=/state", "--pod-ip=$(POD_IP)"],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "readinessProbe": {"tcpSocket": {"port": POD_PORT}, "periodSeconds": 2},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [{"name": "state", "mountPath": "/state"}],
    });
    let pod = json!({
        "serviceAccountName": NAME,
        "restartPolicy": "Never",
        "containers": [container],
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "state", "emptyDir": {}}],
    });
    let local = json!({"namespace": NAMESPACE, "name": NAME});
    let global = json!({"name": NAME});
    [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": local}),
        json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": global, "rules": rules}),
        json!({
            "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": global,
            "roleRef": {"kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": NAME}],
        }),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": local, "spec": pod}),
    ]
}
