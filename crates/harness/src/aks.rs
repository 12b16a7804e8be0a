//! The AKS example: cluster `fern`, with the pools `fern-system` of 1 and `fern-apps` of 2.

use serde_json::Value;

use crate::{CLUSTER, Objects, World};

impl<M> World<M> {
    pub fn aks(&self) -> Objects {
        self.template("aks.yaml")
    }

    /// The ID of the example's AKS cluster.
    pub fn aks_id(&self) -> String {
        self.id(CLUSTER, "Microsoft.ContainerService/managedClusters/fern")
    }

    /// Applies the objects, and waits for the cluster and all its pools.
    pub async fn create_aks(&self, objects: Objects) {
        self.apply(objects).await;
        self.until_aks_ready().await;
    }

    pub async fn until_aks_ready(&self) {
        let has_plane = |cluster: &Value| cluster["spec"]["controlPlaneRef"].is_object();
        let cluster = self.until_object("Cluster", CLUSTER, has_plane).await;
        let [kind, name] =
            ["kind", "name"].map(|key| cluster["spec"]["controlPlaneRef"][key].as_str().unwrap());
        self.until_ready(kind, name).await;
        for pool in self.list("MachinePool").await {
            let infrastructure = &pool["spec"]["template"]["spec"]["infrastructureRef"];
            let [kind, name] = ["kind", "name"].map(|key| infrastructure[key].as_str().unwrap());
            self.until_ready(kind, name).await;
            let replicas = pool["spec"]["replicas"].as_u64().unwrap();
            self.until_pool_has(pool["metadata"]["name"].as_str().unwrap(), replicas)
                .await;
        }
    }

    /// Waits until a MachinePool has this many provider IDs, all of them ready.
    pub async fn until_pool_has(&self, name: &str, replicas: u64) -> Value {
        self.until_object("MachinePool", name, |pool| {
            let ids = pool["spec"]["providerIDList"]
                .as_array()
                .map_or(0, Vec::len);
            let status = &pool["status"];
            // For a pool without Machines, the real core sets only the deprecated counters.
            let ready = [
                &status["readyReplicas"],
                &status["deprecated"]["v1beta1"]["readyReplicas"],
            ];
            ids as u64 == replicas
                && ready
                    .iter()
                    .filter_map(|count| count.as_u64())
                    .max()
                    .unwrap_or(0)
                    == replicas
        })
        .await
    }
}
