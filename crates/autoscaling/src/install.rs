//! The objects that autoscaling needs in the manager's cluster.

use capz_api::{autoscaling, infrastructure};
use serde_json::{Value, json};

use crate::cluster_autoscaler::{CLUSTER_ROLE, DEPLOYMENT, NAMESPACE_ROLE};
use crate::names::{AUTOSCALER, Api};
use crate::{platform, policies};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
const READ: &str = "get list watch";

/// The CRDs, the manager's ClusterRole, the roles that it binds to the autoscaler, and the admission
/// policy that refuses a second MachineAutoscaler for one target.
pub fn objects() -> Vec<Value> {
    let role = |metadata: Value, rules: Vec<Value>| json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    let aggregated = json!({"cluster.x-k8s.io/aggregate-to-capz-manager": "true"});
    let mut objects = vec![
        role(
            json!({"name": "capz-autoscaling-manager-role", "labels": aggregated}),
            manager_rules(),
        ),
        role(json!({"name": CLUSTER_ROLE}), autoscaler_rules()),
        role(
            json!({"name": NAMESPACE_ROLE}),
            vec![
                rule("", "configmaps", "get list watch create update delete"),
                rule("coordination.k8s.io", "leases", "create"),
                only(
                    rule("coordination.k8s.io", "leases", "get update"),
                    &[AUTOSCALER],
                ),
            ],
        ),
    ];
    objects.extend(autoscaling::crds().iter().map(|crd| json!(crd)));
    objects.extend(policies::for_autoscalers());
    objects
}

fn manager_rules() -> Vec<Value> {
    // A create by server-side apply names its object, so `resourceNames` can restrict it.
    const APPLY: &str = "get list watch create patch";
    const MANAGE: &str = "get list watch create patch delete";
    let policies = policies::for_mirrors("", "");
    let policies = policies
        .iter()
        .step_by(2)
        .filter_map(|policy| policy["metadata"]["name"].as_str());
    let (cluster_api, azure) = (Api::Cluster.group(), infrastructure::GROUP);
    let mut rules = vec![
        rule(
            autoscaling::GROUP,
            "clusterautoscalers machineautoscalers",
            "get list watch patch",
        ),
        rule(
            autoscaling::GROUP,
            "clusterautoscalers/status machineautoscalers/status",
            "patch",
        ),
        rule(
            autoscaling::GROUP,
            "clusterautoscalers/finalizers",
            "update",
        ),
        rule("events.k8s.io", "events", "create patch"),
        // To find out which Cluster this cluster's Nodes belong to.
        rule("", "nodes", "list"),
        only(rule("apps", "deployments", APPLY), &[DEPLOYMENT]),
        only(rule("", "services", APPLY), &[DEPLOYMENT]),
        only(
            rule("networking.k8s.io", "networkpolicies", APPLY),
            &[DEPLOYMENT],
        ),
        only(rule("", "serviceaccounts", APPLY), &[AUTOSCALER]),
        only(
            rule(RBAC, "clusterrolebindings rolebindings", APPLY),
            &[CLUSTER_ROLE, NAMESPACE_ROLE],
        ),
        only(
            rule(RBAC, "clusterroles", "bind"),
            &[CLUSTER_ROLE, NAMESPACE_ROLE],
        ),
        rule(
            cluster_api,
            "machinedeployments machinepools",
            "get list watch patch",
        ),
        rule(azure, "azureclusters azuremachinepools", READ),
        // To detect OpenShift.
        only(
            rule("apiextensions.k8s.io", "customresourcedefinitions", READ),
            &platform::CRDS,
        ),
        only(rule("apps", "deployments", READ), &[platform::OWN_OPERATOR]),
        only(
            rule("config.openshift.io", "featuregates", READ),
            &[platform::GATES],
        ),
        // For the Machine API sync.
        only(
            rule(
                "admissionregistration.k8s.io",
                "validatingadmissionpolicies validatingadmissionpolicybindings",
                "get create patch delete",
            ),
            &policies.collect::<Vec<_>>(),
        ),
        rule(cluster_api, "clusters", READ),
        rule(cluster_api, "clusters/finalizers", "update"),
        rule(azure, "azuremachines azuremachinetemplates", MANAGE),
        rule("", "secrets", APPLY),
    ];
    for group in Api::BOTH.map(Api::group) {
        rules.push(rule(group, "machinesets machines", MANAGE));
        rules.push(rule(group, "machinesets/status machines/status", "patch"));
        rules.push(rule(
            group,
            "machinesets/finalizers machines/finalizers",
            "update",
        ));
    }
    rules
}

fn autoscaler_rules() -> Vec<Value> {
    const SCALE: &str = "get patch update";
    let (machine_api, cluster_api) = (Api::Machine.group(), Api::Cluster.group());
    vec![
        // The autoscaler simulates the scheduler, so it reads what the scheduler reads.
        rule(
            "",
            "namespaces persistentvolumeclaims persistentvolumes pods podtemplates replicationcontrollers services",
            READ,
        ),
        rule("apps", "daemonsets replicasets statefulsets", READ),
        rule("batch", "cronjobs jobs", READ),
        rule("policy", "poddisruptionbudgets", READ),
        rule(
            "resource.k8s.io",
            "deviceclasses resourceclaims resourceslices",
            READ,
        ),
        rule(
            "storage.k8s.io",
            "csidrivers csinodes csistoragecapacities storageclasses volumeattachments",
            READ,
        ),
        rule("", "nodes", "get list watch update"),
        rule("", "pods/eviction", "create"),
        rule("", "pods/status", "update"),
        rule("", "events", "create patch"),
        rule(
            "autoscaling.x-k8s.io",
            "provisioningrequests provisioningrequests/status",
            "get list watch update patch",
        ),
        rule(
            infrastructure::GROUP,
            "azuremachinepools azuremachinetemplates",
            READ,
        ),
        rule(
            cluster_api,
            "machinedeployments machinepools machinesets",
            READ,
        ),
        rule(
            cluster_api,
            "machinedeployments/scale machinepools/scale machinesets/scale",
            SCALE,
        ),
        rule(cluster_api, "machines", "get list watch update"),
        rule(machine_api, "machinesets", READ),
        rule(machine_api, "machinesets/scale", SCALE),
        rule(machine_api, "machines", "get list watch update"),
    ]
}

fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let [resources, verbs] = [resources, verbs].map(|words| words.split(' ').collect::<Vec<_>>());
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn only(mut rule: Value, names: &[&str]) -> Value {
    rule["resourceNames"] = json!(names);
    rule
}
