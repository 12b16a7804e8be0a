//! The objects that autoscaling needs in the manager's cluster.

use capz_api::{autoscaling, infrastructure};
use capz_json::text;
use serde_json::{Value, json};

use crate::cluster_autoscaler::{CLUSTER_ROLE, DEPLOYMENT, NAMESPACE_ROLE};
use crate::names::{AUTOSCALER, Api, OPENSHIFT_SYNC_ACCOUNT};
use crate::{platform, policies};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
const READ: &str = "get list watch";
const MANAGER_ROLE: &str = "capz-autoscaling-manager-role";
const SYNC_ROLE: &str = "capz-machine-sync";
// A create by server-side apply names its object, so `resourceNames` can restrict it.
const APPLY: &str = "get list watch create patch";

/// The CRDs, the manager's ClusterRole, the roles that it binds to the autoscaler, and the admission
/// policy that refuses a second MachineAutoscaler for one target.
pub fn objects() -> Vec<Value> {
    let mut manager = cluster_role(MANAGER_ROLE, [manager_rules(), vec![user_data()]].concat());
    manager["metadata"]["labels"] = json!({"cluster.x-k8s.io/aggregate-to-capz-manager": "true"});
    let mut objects = vec![manager];
    objects.extend(autoscaler_roles());
    objects.extend(autoscaling::crds().iter().map(|crd| json!(crd)));
    objects.extend(policies::for_autoscalers());
    objects
}

/// The same for OpenShift, which has the CRDs. `manager` is the subject of the bindings.
///
/// No role is aggregated, since that would give its rights to OpenShift's provider.
pub fn for_openshift(manager: &Value) -> Vec<Value> {
    let role = cluster_role(MANAGER_ROLE, manager_rules());
    let mut objects = vec![binding(&role, manager), role];
    objects.extend(autoscaler_roles());
    objects.extend(sync_roles(manager));
    objects.extend(policies::for_autoscalers());
    objects
}

/// What `manager` may do in OpenShift's two namespaces: copy user data, and act as the account that
/// OpenShift's admission policies allow to write mirrors.
pub fn sync_roles(manager: &Value) -> Vec<Value> {
    let impersonate = only(
        rule("", "serviceaccounts", "impersonate"),
        &[OPENSHIFT_SYNC_ACCOUNT],
    );
    let roles = [
        (Api::Machine, vec![user_data()]),
        (Api::Cluster, vec![user_data(), impersonate]),
    ];
    let objects = roles.map(|(api, rules)| {
        let mut role = cluster_role(SYNC_ROLE, rules);
        role["kind"] = "Role".into();
        role["metadata"]["namespace"] = api.namespace().into();
        [binding(&role, manager), role]
    });
    objects.concat()
}

fn user_data() -> Value {
    rule("", "secrets", APPLY)
}

fn autoscaler_roles() -> [Value; 2] {
    let leases = |verbs| rule("coordination.k8s.io", "leases", verbs);
    let namespace_rules = vec![
        rule("", "configmaps", "get list watch create update delete"),
        leases("create"),
        only(leases("get update"), &[AUTOSCALER]),
    ];
    [
        cluster_role(CLUSTER_ROLE, autoscaler_rules()),
        cluster_role(NAMESPACE_ROLE, namespace_rules),
    ]
}

fn cluster_role(name: &str, rules: Vec<Value>) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

fn binding(role: &Value, subject: &Value) -> Value {
    let (kind, metadata) = (text(&role["kind"]), &role["metadata"]);
    json!({
        "apiVersion": role["apiVersion"],
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
        "subjects": [subject],
    })
}

fn manager_rules() -> Vec<Value> {
    const MANAGE: &str = "get list watch create patch delete";
    const PATCH: &str = "get list watch patch";
    let mirror_policies = policies::for_mirrors(&[], "");
    let policies = mirror_policies.iter().step_by(2);
    let policies = Vec::from_iter(policies.map(|policy| text(&policy["metadata"]["name"])));
    let (cluster_api, azure) = (Api::Cluster.group(), infrastructure::GROUP);
    let own = |resources, verbs| rule(autoscaling::GROUP, resources, verbs);
    let statuses = "clusterautoscalers/status machineautoscalers/status";
    let network_policies = rule("networking.k8s.io", "networkpolicies", APPLY);
    let bindings = rule(RBAC, "clusterrolebindings rolebindings", APPLY);
    let roles = [CLUSTER_ROLE, NAMESPACE_ROLE];
    let crds = rule("apiextensions.k8s.io", "customresourcedefinitions", READ);
    let gates = rule("config.openshift.io", "featuregates", READ);
    let openshift_policy = rule(ADMISSION, "validatingadmissionpolicybindings", READ);
    let admission = rule(
        ADMISSION,
        "validatingadmissionpolicies validatingadmissionpolicybindings",
        "get create patch delete",
    );
    let mut rules = vec![
        own("clusterautoscalers machineautoscalers", PATCH),
        own(statuses, "patch"),
        own("clusterautoscalers/finalizers", "update"),
        rule("events.k8s.io", "events", "create patch"),
        // To find out which Cluster this cluster's Nodes belong to.
        rule("", "nodes", "list"),
        only(rule("apps", "deployments", APPLY), &[DEPLOYMENT]),
        only(rule("", "services", APPLY), &[DEPLOYMENT]),
        only(network_policies, &[DEPLOYMENT]),
        only(rule("", "serviceaccounts", APPLY), &[AUTOSCALER]),
        only(bindings, &roles),
        only(rule(RBAC, "clusterroles", "bind"), &roles),
        rule(cluster_api, "machinedeployments machinepools", PATCH),
        rule(azure, "azureclusters azuremachinepools", READ),
        // To detect OpenShift.
        only(crds, &platform::CRDS),
        only(rule("apps", "deployments", READ), &[platform::OPERATOR]),
        only(gates, &[platform::GATES]),
        only(openshift_policy, &[platform::MIRROR_POLICY]),
        // For the Machine API sync.
        only(admission, &policies),
        rule(cluster_api, "clusters", READ),
        rule(cluster_api, "clusters/finalizers", "update"),
        rule(azure, "azuremachines azuremachinetemplates", MANAGE),
    ];
    for group in Api::BOTH.map(Api::group) {
        let mut allow = |resources, verbs| rules.push(rule(group, resources, verbs));
        allow("machinesets machines", MANAGE);
        allow("machinesets/status machines/status", "patch");
        allow("machinesets/finalizers machines/finalizers", "update");
    }
    rules
}

fn autoscaler_rules() -> Vec<Value> {
    const SCALE: &str = "get patch update";
    let (machine_api, cluster_api) = (Api::Machine.group(), Api::Cluster.group());
    let azure = infrastructure::GROUP;
    let read = |group, resources| rule(group, resources, READ);
    vec![
        // The autoscaler simulates the scheduler, so it reads what the scheduler reads.
        read(
            "",
            "namespaces persistentvolumeclaims persistentvolumes pods podtemplates replicationcontrollers services",
        ),
        read("apps", "daemonsets replicasets statefulsets"),
        read("batch", "cronjobs jobs"),
        read("policy", "poddisruptionbudgets"),
        read(
            "resource.k8s.io",
            "deviceclasses resourceclaims resourceslices",
        ),
        read(
            "storage.k8s.io",
            "csidrivers csinodes csistoragecapacities storageclasses volumeattachments",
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
        // It waits for ever on the infrastructure of any group that it may not read.
        read(
            azure,
            "azureasomanagedmachinepools azuremachinepools azuremachinetemplates azuremanagedmachinepools",
        ),
        read(cluster_api, "machinedeployments machinepools machinesets"),
        rule(
            cluster_api,
            "machinedeployments/scale machinepools/scale machinesets/scale",
            SCALE,
        ),
        rule(cluster_api, "machines", "get list watch update"),
        read(machine_api, "machinesets"),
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
