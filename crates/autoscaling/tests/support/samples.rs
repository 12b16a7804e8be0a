//! An invented OpenShift cluster and its MachineSets.

use capz_autoscaling::convert::{ClusterInfo, pruned};
use serde_json::{Value, json};

use super::{AZURE_MACHINE, Kind, MAPI_SET, merged};

pub(crate) const CLUSTER: &str = "larch-7k2qp";
pub(crate) const SUBSCRIPTION: &str = "11111111-2222-3333-4444-555555555555";
pub(crate) const PROVIDER_SPEC: &str = "/spec/template/spec/providerSpec/value";

/// The Cluster and its AzureCluster, which like OpenShift's has no subscription.
pub(crate) fn cluster(namespace: &'static str) -> [Value; 2] {
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AzureCluster", "name": CLUSTER});
    let cluster = Kind::new("cluster.x-k8s.io/v1beta2", "Cluster", namespace);
    let azure = json!({"kind": "AzureCluster", "metadata": {"annotations": {"cluster.x-k8s.io/managed-by": "tests"}}, "spec": {
        "location": "eastus2",
        "identityRef": {"kind": "AzureClusterIdentity", "name": CLUSTER},
        "resourceGroup": format!("{CLUSTER}-rg"),
        "networkSpec": {"vnet": {"name": format!("{CLUSTER}-vnet")}, "nodeOutboundLB": {"name": CLUSTER}},
    }});
    [
        cluster.object(CLUSTER, json!({"spec": {"infrastructureRef": reference}})),
        merged(
            AZURE_MACHINE.within(namespace).object(CLUSTER, json!({})),
            azure,
        ),
    ]
}

pub(crate) fn cluster_info() -> ClusterInfo {
    let [_, mut azure] = cluster("any");
    azure["spec"]["subscriptionID"] = SUBSCRIPTION.into();
    ClusterInfo::of(CLUSTER, &serde_json::from_value(azure).unwrap())
}

pub(crate) fn machine_set(name: &str, replicas: i64) -> Value {
    let labels = json!({
        "machine.openshift.io/cluster-api-cluster": CLUSTER,
        "machine.openshift.io/cluster-api-machineset": name,
    });
    let provider_spec = json!({
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "AzureMachineProviderSpec",
        "credentialsSecret": {"name": "azure-cloud-credentials", "namespace": "openshift-machine-api"},
        "userDataSecret": {"name": "worker-user-data"},
        "location": "eastus2",
        "resourceGroup": format!("{CLUSTER}-rg"),
        "networkResourceGroup": format!("{CLUSTER}-rg"),
        "vnet": format!("{CLUSTER}-vnet"),
        "publicLoadBalancer": CLUSTER,
        "subnet": "workers",
        "vmSize": "Standard_D4s_v5",
        "image": {"resourceID": "/resourceGroups/images/providers/Microsoft.Compute/images/rhcos"},
        "osDisk": {"osType": "Linux", "diskSizeGB": 128, "managedDisk": {"storageAccountType": "Premium_LRS"}},
    });
    MAPI_SET.object(name, json!({
        "metadata": {"labels": {"machine.openshift.io/cluster-api-cluster": CLUSTER, "team": "red"}},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"providerSpec": {"value": provider_spec}}},
        },
    }))
}

/// The patch that edits a set's provider spec.
pub(crate) fn provider_spec_patch(fields: Value) -> Value {
    json!({"spec": {"template": {"spec": {"providerSpec": {"value": fields}}}}})
}

/// A set's spec without padding, and with the defaults that the Machine API documents.
pub(crate) fn with_defaults(set: &Value) -> Value {
    let mut set = pruned(set.clone());
    let spec = set.pointer_mut(PROVIDER_SPEC).unwrap();
    let with = |defaults: Value, value: &Value| merged(defaults, value.clone());
    let defaults = json!({"publicIP": false, "acceleratedNetworking": false, "osDisk": {"cachingType": "None"}});
    *spec = with(defaults, spec);
    for disk in spec
        .get_mut("dataDisks")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        *disk = with(
            json!({"lun": 0, "cachingType": "None", "managedDisk": {"storageAccountType": "Premium_LRS"}}),
            disk,
        );
    }
    set["spec"].take()
}
