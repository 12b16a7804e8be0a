# A small AKS cluster: one system pool and one pool for workloads.
#
# Every variable has a default, so this runs in the sandbox as it is. For real Azure, set at least
# AZURE_SUBSCRIPTION_ID, AZURE_TENANT_ID and AZURE_CLIENT_ID. The client must be allowed to create
# resource groups, and must trust the manager's ServiceAccount through a federated credential.

# The identity that signs in to Azure, and the namespaces that may use it.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterIdentity
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
  labels:
    clusterctl.cluster.x-k8s.io/move-hierarchy: "true"
spec:
  type: WorkloadIdentity
  tenantID: ${AZURE_TENANT_ID:=00000000-0000-0000-0000-000000000002}
  clientID: ${AZURE_CLIENT_ID:=00000000-0000-0000-0000-000000000003}
  allowedNamespaces:
    list:
      - ${NAMESPACE:=default}
---
# The top-level object. Deleting it deletes everything, in Azure too.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
spec:
  clusterNetwork:
    services:
      cidrBlocks: [172.20.0.0/16]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureManagedCluster
    name: ${CLUSTER_NAME:=example}
  controlPlaneRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureManagedControlPlane
    name: ${CLUSTER_NAME:=example}
---
# Cluster API requires an infrastructure object. With AKS there is nothing to set in it.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedCluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
---
# The AKS cluster, with its resource group and network.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedControlPlane
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
spec:
  version: ${KUBERNETES_VERSION:=v1.34.3}
  location: ${AZURE_LOCATION:=westeurope}
  subscriptionID: ${AZURE_SUBSCRIPTION_ID:=00000000-0000-0000-0000-000000000001}
  resourceGroupName: ${AZURE_RESOURCE_GROUP:=${CLUSTER_NAME:=example}}
  identityRef:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    name: ${CLUSTER_NAME:=example}
---
# A pool is two objects: the MachinePool has its size and version, and the other has the rest.
# AKS runs its own pods in a System pool, so every cluster needs one.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-system
  namespace: ${NAMESPACE:=default}
spec:
  clusterName: ${CLUSTER_NAME:=example}
  replicas: 1
  template:
    spec:
      clusterName: ${CLUSTER_NAME:=example}
      version: ${KUBERNETES_VERSION:=v1.34.3}
      # AKS prepares the nodes itself.
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureManagedMachinePool
        name: ${CLUSTER_NAME:=example}-system
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-system
  namespace: ${NAMESPACE:=default}
spec:
  name: system
  mode: System
  sku: ${AZURE_NODE_MACHINE_TYPE:=Standard_D2s_v3}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-apps
  namespace: ${NAMESPACE:=default}
spec:
  clusterName: ${CLUSTER_NAME:=example}
  replicas: ${WORKER_MACHINE_COUNT:=2}
  template:
    spec:
      clusterName: ${CLUSTER_NAME:=example}
      version: ${KUBERNETES_VERSION:=v1.34.3}
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureManagedMachinePool
        name: ${CLUSTER_NAME:=example}-apps
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-apps
  namespace: ${NAMESPACE:=default}
spec:
  name: apps
  mode: User
  sku: ${AZURE_NODE_MACHINE_TYPE:=Standard_D2s_v3}
