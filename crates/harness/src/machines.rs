//! Single machines in a cluster `fern` that has no control plane provider.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::kubeadm::SSH_KEY;
use crate::{CLUSTER, Objects, World};

/// An AzureMachine's spec with a small size, and `more` merged in.
pub fn vm_spec(more: &Value) -> Value {
    let mut spec = json!({"vmSize": "Standard_D2s_v3", "osDisk": {"osType": "Linux"}, "sshPublicKey": SSH_KEY});
    json_patch::merge(&mut spec, more);
    spec
}

impl<M> World<M> {
    /// Creates an externally managed cluster with a subnet for workers. That is much quicker than having
    /// the manager build the infrastructure.
    pub async fn create_external_cluster(&self, cluster: Objects) {
        self.provide(&self.group(CLUSTER), json!({})).await;
        let subnet =
            json!({"name": "fern-node-subnet", "properties": {"addressPrefix": "10.1.0.0/16"}});
        let network =
            json!({"addressSpace": {"addressPrefixes": ["10.0.0.0/8"]}, "subnets": [subnet]});
        self.provide(
            &self.network_id(CLUSTER, "virtualNetworks/fern-vnet"),
            network,
        )
        .await;
        let external = json!({
            "metadata": {"annotations": {"cluster.x-k8s.io/managed-by": "another-tool"}},
            "spec": {"controlPlaneEndpoint": {"host": "fern.invalid", "port": 6443}},
        });
        self.apply(cluster.edit("AzureCluster", CLUSTER, external))
            .await;
        let ready = json!({"status": {"ready": true, "initialization": {"provisioned": true}}});
        let (api, params) = (self.api("AzureCluster").await, PatchParams::default());
        api.patch_status(CLUSTER, &params, &Patch::Merge(ready))
            .await
            .unwrap();
    }

    /// A Machine and its AzureMachine, both called `name`, and the Secret that they boot with.
    pub fn worker(&self, name: &str, spec: Value) -> Objects {
        let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": CLUSTER}});
        let group = "infrastructure.cluster.x-k8s.io";
        Objects(vec![
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("{name}-boot")}, "stringData": {"value": format!("join {} {name}", self.namespace)}}),
            json!({"apiVersion": format!("{group}/v1beta1"), "kind": "AzureMachine", "metadata": metadata, "spec": vm_spec(&spec)}),
            json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": metadata, "spec": {
                "clusterName": CLUSTER,
                "version": "v1.34.3",
                "bootstrap": {"dataSecretName": format!("{name}-boot")},
                "infrastructureRef": {"apiGroup": group, "kind": "AzureMachine", "name": name},
            }}),
        ])
    }

    pub fn control_plane_machine(&self, name: &str, spec: Value) -> Objects {
        let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}});
        self.worker(name, spec).edit("Machine", name, label)
    }

    pub fn vm_id(&self, name: &str) -> String {
        self.id(
            CLUSTER,
            &format!("Microsoft.Compute/virtualMachines/{name}"),
        )
    }

    /// Deletes Machines concurrently, and waits until they have gone.
    pub async fn delete_machines(&self, names: &[&str]) {
        for name in names {
            self.delete("Machine", name).await;
        }
        for name in names {
            self.until_gone("AzureMachine", name).await;
            self.until_gone("Machine", name).await;
        }
    }
}
