//! The self-managed example: cluster `fern`, with one control plane machine and two workers.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::{CLUSTER, Objects, World, condition};

/// The example's KubeadmControlPlane, and its AzureMachineTemplate.
pub const CONTROL_PLANE: &str = "fern-control-plane";
/// The example's MachineDeployment, and its two templates.
pub const WORKERS: &str = "fern-workers";
pub const SSH_KEY: &str = "c3NoLWVkMjU1MTkgQUFBQUMzTnphQzFsWkRJMU5URTVBQUFBSUFFQ0F3UUZCZ2NJQ1FvTERBME9EeEFSRWhNVUZSWVhHQmthR3h3ZEhoOGcK";

impl World {
    pub fn self_managed(&self) -> Objects {
        self.self_managed_example("self-managed.yaml", CLUSTER)
    }

    /// An example with a fixed SSH key, since generating one for each machine is slow.
    pub fn self_managed_example(&self, file: &str, cluster: &str) -> Objects {
        self.template_with(
            file,
            &[
                ("CLUSTER_NAME", cluster),
                ("AZURE_SSH_PUBLIC_KEY_B64", SSH_KEY),
            ],
        )
    }

    /// The example with its control plane and no MachineDeployment.
    pub fn self_managed_without_workers(&self) -> Objects {
        let kinds = [
            "MachineDeployment",
            "AzureMachineTemplate",
            "KubeadmConfigTemplate",
        ];
        let without = |objects: Objects, kind| objects.without(kind, WORKERS);
        kinds.into_iter().fold(self.self_managed(), without)
    }

    /// Applies the objects, and waits for all their machines.
    pub async fn create_self_managed(&self, objects: Objects) {
        self.apply(objects).await;
        self.until_machines_ready().await;
    }

    /// Waits until every control plane and MachineDeployment has exactly its desired number of Machines,
    /// all up to date and with a ready Node.
    pub async fn until_machines_ready(&self) {
        self.until("the Machines to be ready and up to date", async || {
            let planes = self.list("KubeadmControlPlane").await;
            let deployments = self.list("MachineDeployment").await;
            !planes.is_empty() && planes.iter().chain(&deployments).all(is_settled)
        })
        .await;
        let is_available = |cluster: &Value| condition(cluster, "Available")["status"] == "True";
        self.until("the Clusters to be available", async || {
            self.list("Cluster").await.iter().all(is_available)
        })
        .await;
    }

    /// Sets `spec.replicas` through the scale subresource, as `kubectl scale` does.
    pub async fn scale(&self, kind: &str, name: &str, replicas: u32) {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let (api, params) = (self.api(kind).await, PatchParams::default());
        api.patch_scale(name, &params, &patch).await.unwrap();
    }

    /// Upgrades every control plane, then every MachineDeployment, and waits for both.
    pub async fn upgrade_machines(&self, version: &str) {
        let spec = json!({"spec": {"version": version}});
        for (kind, patch) in [
            ("KubeadmControlPlane", spec.clone()),
            ("MachineDeployment", json!({"spec": {"template": spec}})),
        ] {
            for object in self.list(kind).await {
                let name = object["metadata"]["name"].as_str().unwrap();
                self.patch(kind, name, patch.clone()).await;
            }
            self.until_machines_ready().await;
        }
    }
}

impl Objects {
    /// Nodes with an external cloud provider stay uninitialised until cloud-node-manager would run.
    pub fn with_strict_nodes(self) -> Self {
        let annotations = json!({capz_sandbox::STRICT_NODES: "true"});
        self.edit(
            "Cluster",
            CLUSTER,
            json!({"metadata": {"annotations": annotations}}),
        )
    }
}

fn is_settled(group: &Value) -> bool {
    let status = &group["status"];
    let counters = ["replicas", "availableReplicas", "upToDateReplicas"];
    let has_all =
        |counter: &&str| json!(status[counter].as_u64().unwrap_or(0)) == group["spec"]["replicas"];
    status["observedGeneration"] == group["metadata"]["generation"] && counters.iter().all(has_all)
}
