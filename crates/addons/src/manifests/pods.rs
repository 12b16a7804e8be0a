//! The three types of workload: a controller Deployment, a Linux DaemonSet and a Windows DaemonSet.
//!
//! All use the host's network: they must run before any CNI does, and reach instance metadata.

use serde_json::{Value, json};

use super::access::account_of;
use super::{NAMESPACE, Target, with};
use crate::workload::{CONTROL_PLANE_ROLE, LINUX, OS, UNINITIALIZED, WINDOWS};

/// A volume and its mount.
pub(super) struct Volume {
    source: Value,
    mount: Value,
}

impl Volume {
    pub(super) fn new(name: &str, path: &str, source: Value) -> Self {
        let mount = json!({"name": name, "mountPath": path});
        let source = with(json!({"name": name}), source);
        Self { source, mount }
    }

    /// A host directory, mounted at the same path.
    pub(super) fn host(name: &str, path: &str) -> Self {
        Self::host_at(name, path, path)
    }

    pub(super) fn host_at(name: &str, path: &str, on_host: &str) -> Self {
        let source = json!({"hostPath": {"path": on_host, "type": "DirectoryOrCreate"}});
        Self::new(name, path, source)
    }

    pub(super) fn scratch(name: &str, path: &str) -> Self {
        Self::new(name, path, json!({"emptyDir": {}}))
    }

    /// The folder with `azure.json`.
    pub(super) fn cloud_config() -> Self {
        Self::host("cloud-config", "/etc/kubernetes").read_only()
    }

    pub(super) fn read_only(mut self) -> Self {
        self.mount["readOnly"] = json!(true);
        self
    }

    /// Propagates the container's mounts below this path to the host.
    pub(super) fn shared(mut self) -> Self {
        self.mount["mountPropagation"] = json!("Bidirectional");
        self
    }
}

pub(super) fn mounts(volumes: &[Volume]) -> Value {
    volumes.iter().map(|volume| volume.mount.clone()).collect()
}

pub(super) fn sources(volumes: &[Volume]) -> Value {
    volumes.iter().map(|volume| volume.source.clone()).collect()
}

/// For `$(KUBE_NODE_NAME)` in arguments. The disk driver's `preStop` hook reads it by this name.
pub(super) fn node_name() -> Value {
    json!({"name": "KUBE_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}})
}

/// CPU has no limit, because throttling would only cause lost leases and failed probes.
pub(super) fn resources(cpu: &str, memory: &str, memory_limit: &str) -> Value {
    json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory_limit}})
}

pub(super) fn liveness(scheme: &str, port: u16) -> Value {
    json!({
        "httpGet": {"scheme": scheme, "host": "localhost", "port": port, "path": "/healthz"},
        "initialDelaySeconds": 30,
        "periodSeconds": 30,
        "timeoutSeconds": 15,
        "failureThreshold": 5,
    })
}

/// A Deployment that runs on the control plane, if that has Nodes. A controller uses its Node's Azure
/// credential, and often only the control plane has one.
pub(super) fn controller(name: &str, replicas: u8, target: &Target, pod: Value) -> Value {
    let taints = [
        CONTROL_PLANE_ROLE,
        "node-role.kubernetes.io/master",
        "node-role.kubernetes.io/etcd",
        "CriticalAddonsOnly",
        UNINITIALIZED,
    ];
    let mut tolerations = Vec::from(taints.map(|key| json!({"key": key, "operator": "Exists"})));
    // A CNI may wait for the pod range that the cloud controller hands out.
    tolerations.push(json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"}));
    let mut base = json!({
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {OS: LINUX},
        "tolerations": tolerations,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
    });
    if target.on_control_plane {
        base["affinity"] = only_on(json!({"key": CONTROL_PLANE_ROLE, "operator": "Exists"}));
    }
    // Stop the old pod first: two pods cannot share a host's ports.
    let strategy =
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let spec = json!({"spec": {"replicas": replicas, "strategy": strategy}});
    with(workload("Deployment", name, name, with(base, pod)), spec)
}

pub(super) fn linux_agent(name: &str, pod: Value) -> Value {
    workload("DaemonSet", name, name, with(agent(LINUX), pod))
}

/// A Windows DaemonSet that uses the ServiceAccount of the Linux DaemonSet named `linux`.
pub(super) fn windows_agent(name: &str, linux: &str, pod: Value) -> Value {
    let host_process = json!({"hostProcess": true, "runAsUserName": "NT AUTHORITY\\SYSTEM"});
    let mut base = agent(WINDOWS);
    base["securityContext"] = json!({"windowsOptions": host_process});
    workload("DaemonSet", name, linux, with(base, pod))
}

fn agent(os: &str) -> Value {
    json!({
        "priorityClassName": "system-node-critical",
        "nodeSelector": {OS: os},
        "affinity": only_on(json!({"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]})),
        "tolerations": [{"operator": "Exists"}],
    })
}

fn only_on(nodes: Value) -> Value {
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [nodes]}]});
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})
}

fn workload(kind: &str, name: &str, account: &str, pod: Value) -> Value {
    let labels = json!({"app.kubernetes.io/name": name});
    let base = json!({"hostNetwork": true, "dnsPolicy": "Default", "serviceAccountName": account_of(account)});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"namespace": NAMESPACE, "name": name, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": with(base, pod)},
        },
    })
}
