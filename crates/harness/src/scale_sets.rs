//! Machine pools of the cluster `fern`. A pool's objects and its scale set share one name.

use capz_simulator::{Call, Effect, Filter, Injected};
use serde_json::{Value, json};

use crate::{CLUSTER, Objects, World, has_real_core, is_ready};

const MANIFESTS: &str = "
apiVersion: v1
kind: Secret
metadata: {name: NAME}
stringData: {value: join NAME}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata: {name: NAME}
spec:
  clusterName: fern
  template:
    spec:
      clusterName: fern
      version: v1.34.3
      bootstrap: {dataSecretName: NAME}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureMachinePool, name: NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachinePool
metadata: {name: NAME}
spec:
  location: westeurope
  template: {vmSize: Standard_D2s_v5, osDisk: {osType: Linux}}
";

impl<M> World<M> {
    /// A pool with `spec` merged into its AzureMachinePool's, and a Secret for its bootstrap data.
    pub fn scale_set_pool(&self, name: &str, replicas: u32, spec: Value) -> Objects {
        // The data is unique, so that the instances do not join another world's cluster.
        let data = json!({"stringData": {"value": format!("join {} {name}", self.namespace)}});
        self.yaml(&MANIFESTS.replace("NAME", name))
            .edit("Secret", name, data)
            .edit("MachinePool", name, json!({"spec": {"replicas": replicas}}))
            .edit("AzureMachinePool", name, json!({ "spec": spec }))
    }

    /// What a cluster without a control plane provider needs before a pool's instances can be ready.
    /// Cluster API's real core reports no Node as ready until a control plane Machine has one, so this
    /// is one such Machine. The stand-in needs nothing.
    pub fn control_plane_for_real_core(&self, cluster: &str) -> Objects {
        if !has_real_core() {
            return Objects::default();
        }
        let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": cluster}}});
        self.control_plane_machine("head", json!({}))
            .edit("AzureMachine", "head", label.clone())
            .edit("Machine", "head", label)
            .set("Machine", "head", json!({"clusterName": cluster}))
    }

    pub fn scale_set_id(&self, pool: &str) -> String {
        self.id(
            CLUSTER,
            &format!("Microsoft.Compute/virtualMachineScaleSets/{pool}"),
        )
    }

    /// The bodies of the PUTs of a pool's scale set, oldest first.
    pub async fn scale_set_bodies(&self, pool: &str) -> Vec<Value> {
        let puts = self
            .requests(Filter::under(self.scale_set_id(pool)).call(Call::Put))
            .await;
        puts.into_iter().map(|put| put.body).collect()
    }

    /// The capacities that those PUTs name.
    pub async fn capacities(&self, pool: &str) -> Vec<u64> {
        let bodies = self.scale_set_bodies(pool).await;
        bodies
            .iter()
            .filter_map(|body| body["sku"]["capacity"].as_u64())
            .collect()
    }

    /// A pool's instances in Azure, in either orchestration mode.
    pub async fn instances(&self, pool: &str) -> Vec<Value> {
        let all = self.azure.resources(&self.subscription).await.unwrap();
        let own = all.into_iter().filter(|resource| {
            let name = resource.body["name"].as_str().unwrap_or_default();
            resource.resource_type.ends_with("/virtualMachines")
                && name.starts_with(&format!("{pool}_"))
        });
        own.map(|resource| resource.body).collect()
    }

    /// The Machines, or the AzureMachinePoolMachines, of a pool.
    pub async fn of_pool(&self, kind: &str, pool: &str) -> Vec<Value> {
        let mut all = self.list(kind).await;
        all.retain(|each| each["metadata"]["labels"]["cluster.x-k8s.io/pool-name"] == pool);
        all
    }

    /// Waits until a pool is ready with this many instances, and its MachinePool has their provider IDs.
    /// Returns those IDs.
    pub async fn until_scale_set_has(&self, pool: &str, replicas: usize) -> Vec<String> {
        self.until_some(
            &format!("{replicas} ready instances in {pool}"),
            async || {
                let object = self.get("AzureMachinePool", pool).await;
                let ids = &object["spec"]["providerIDList"];
                let is_settled = is_ready(&object)
                    && object["status"]["replicas"] == replicas
                    && self.get("MachinePool", pool).await["spec"]["providerIDList"] == *ids
                    && self.of_pool("Machine", pool).await.len() == replicas;
                is_settled.then(|| serde_json::from_value(ids.clone()).unwrap_or_default())
            },
        )
        .await
    }

    pub async fn set_replicas(&self, pool: &str, replicas: u32) {
        self.patch("MachinePool", pool, json!({"spec": {"replicas": replicas}}))
            .await;
    }

    /// Holds back requests to delete the instance with this provider ID, until the test releases them.
    pub async fn hold_deletion_of(&self, provider_id: &str) -> Injected {
        let deletions =
            Filter::under(provider_id.trim_start_matches("azure://")).call(Call::Delete);
        self.azure
            .inject_always(deletions, Effect::HoldRequest)
            .await
            .unwrap()
    }

    /// The IDs of the instances whose deletion was asked for, oldest first.
    pub async fn deleted_instances(&self) -> Vec<String> {
        let deletions = self.filter().call(Call::Delete).of_type("virtualMachines");
        let mut ids = Vec::from_iter(
            self.requests(deletions)
                .await
                .into_iter()
                .map(|each| each.id),
        );
        // A request that is held for long is sent again.
        ids.dedup();
        ids
    }

    /// The provider IDs of the Nodes that are cordoned.
    pub async fn cordoned(&self) -> Vec<String> {
        let nodes = self.nodes(CLUSTER).await;
        let cordoned = nodes
            .iter()
            .filter(|node| node["spec"]["unschedulable"] == true);
        cordoned
            .map(|node| node["spec"]["providerID"].as_str().unwrap().to_owned())
            .collect()
    }
}
