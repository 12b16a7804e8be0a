//! A self-managed cluster `fern` that has its infrastructure and no machines.

use serde_json::{Value, json};

use crate::{CLUSTER, Objects, World};

const MANIFESTS: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterIdentity
metadata: {name: fern}
spec:
  type: WorkloadIdentity
  tenantID: ${AZURE_TENANT_ID}
  clientID: ${AZURE_CLIENT_ID}
  allowedNamespaces: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: fern}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureCluster, name: fern}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureCluster
metadata: {name: fern}
spec:
  location: westeurope
  subscriptionID: ${AZURE_SUBSCRIPTION_ID}
  identityRef: {kind: AzureClusterIdentity, name: fern}
";

impl<M> World<M> {
    /// An identity, a Cluster, and an AzureCluster with `spec` merged into its own.
    pub fn bare_cluster(&self, spec: Value) -> Objects {
        let patch = json!({"spec": spec});
        self.yaml(MANIFESTS).edit("AzureCluster", CLUSTER, patch)
    }

    /// Applies [`World::bare_cluster`], and returns the AzureCluster once it is ready.
    pub async fn create_bare_cluster(&self, spec: Value) -> Value {
        self.apply(self.bare_cluster(spec)).await;
        self.until_ready("AzureCluster", CLUSTER).await
    }

    /// The ID of a `Microsoft.Network` resource, as in `("fern", "loadBalancers/fern")`.
    pub fn network_id(&self, group: &str, rest: &str) -> String {
        self.id(group, &format!("Microsoft.Network/{rest}"))
    }

    /// Creates a resource directly in Azure, as another team would. A resource group has no properties.
    pub async fn provide(&self, id: &str, properties: Value) {
        let body = json!({"location": "westeurope", "properties": properties});
        self.azure.put(id, body).await.unwrap();
    }
}
