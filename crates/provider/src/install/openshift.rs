//! The manager beside OpenShift's own provider, where it runs only autoscaling and the MachineSet sync.
//!
//! OpenShift has the provider's CRDs, webhooks and ClusterRoles under the names that we use elsewhere,
//! so none of those is here.

use serde_json::{Value, json};

use super::workload::{CERTIFICATE_SECRET, DEPLOYMENT, pod_labels};
use super::{ACCOUNT, CERTIFICATES, NAMESPACE, Workload, rbac};

/// The Namespace, ServiceAccount, Deployment and metrics Service, with the roles that do not belong to a
/// controller. `flags` are added to those for leader election and metrics.
pub fn objects(workload: &Workload, flags: &[String]) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, name: &str| json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": NAMESPACE, "name": name}});
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}});

    // OpenShift's service CA writes this Secret.
    let mut service = object("v1", "Service", "capz-metrics");
    service["metadata"]["annotations"] =
        json!({"service.beta.openshift.io/serving-cert-secret-name": CERTIFICATE_SECRET});
    service["spec"] = json!({"selector": pod_labels(), "ports": [{"name": "metrics", "port": 8443, "targetPort": "metrics"}]});

    let mut deployment = object("apps/v1", "Deployment", DEPLOYMENT);
    let metadata = json!({"labels": pod_labels(), "annotations": {"openshift.io/required-scc": "restricted-v2"}});
    let template = json!({"metadata": metadata, "spec": pod(workload, flags)});
    deployment["spec"] =
        json!({"replicas": 1, "selector": {"matchLabels": pod_labels()}, "template": template});

    let mut objects = vec![namespace, object("v1", "ServiceAccount", ACCOUNT)];
    objects.extend(rbac::for_openshift());
    objects.extend([service, deployment]);
    objects
}

/// The usual pod, without webhooks and without a way to sign in to Azure.
fn pod(workload: &Workload, flags: &[String]) -> Value {
    let mut pod = workload.pod();
    let manager = &mut pod["containers"][0];
    let usual = capz_json::items(&manager["args"]).map(capz_json::text);
    let usual = usual.filter(|it| it.starts_with("--leader-elect") || it.contains("diagnostics"));
    let args = Vec::from_iter(usual.chain(flags.iter().map(String::as_str)));
    let only = |list: &Value, names: &[&str]| {
        let kept =
            capz_json::items(list).filter(|it| names.contains(&capz_json::text(&it["name"])));
        kept.cloned().collect::<Value>()
    };
    let differences = json!({
        "args": args,
        "env": only(&manager["env"], &["POD_NAMESPACE", "POD_NAME"]),
        "ports": only(&manager["ports"], &["healthz", "metrics"]),
        // restricted-v2 assigns a user from the namespace's range, and refuses any other.
        "securityContext": {"runAsUser": null, "runAsGroup": null},
        "volumeMounts": [{"name": "cert", "mountPath": CERTIFICATES, "readOnly": true}],
    });
    capz_json::merge(manager, &differences);
    pod["volumes"] = only(&pod["volumes"], &["cert"]);
    let roles = ["control-plane", "master"].map(|role| format!("node-role.kubernetes.io/{role}"));
    pod["tolerations"] = json!(roles.map(|key| json!({"key": key, "effect": "NoSchedule"})));
    pod
}
