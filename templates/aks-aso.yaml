# A small AKS cluster written as Azure Service Operator objects, which take any property that Azure has.
#
# Every variable has a default, so this runs in the sandbox as it is. For real Azure, set at least
# AZURE_SUBSCRIPTION_ID, AZURE_TENANT_ID and AZURE_CLIENT_ID. The client must be allowed to create
# resource groups, and must trust the manager's ServiceAccount through a federated credential.

# Lets this namespace sign in as the client, through the manager's ServiceAccount.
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
# Each Azure resource below names this Secret, which also chooses the subscription.
apiVersion: v1
kind: Secret
metadata:
  name: ${CLUSTER_NAME:=example}-credential
  namespace: ${NAMESPACE:=default}
  labels:
    clusterctl.cluster.x-k8s.io/move: "true"
stringData:
  AUTH_MODE: workloadidentity
  AZURE_SUBSCRIPTION_ID: ${AZURE_SUBSCRIPTION_ID:=00000000-0000-0000-0000-000000000001}
  AZURE_TENANT_ID: ${AZURE_TENANT_ID:=00000000-0000-0000-0000-000000000002}
  AZURE_CLIENT_ID: ${AZURE_CLIENT_ID:=00000000-0000-0000-0000-000000000003}
---
# The top-level object. Deleting it deletes everything, in Azure too.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
spec:
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureASOManagedCluster
    name: ${CLUSTER_NAME:=example}
  controlPlaneRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureASOManagedControlPlane
    name: ${CLUSTER_NAME:=example}
---
# The resources that AKS depends on. A network or a managed identity would go here too.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureASOManagedCluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
spec:
  resources:
    - apiVersion: resources.azure.com/v1api20200601
      kind: ResourceGroup
      metadata:
        name: ${CLUSTER_NAME:=example}
        annotations:
          serviceoperator.azure.com/credential-from: ${CLUSTER_NAME:=example}-credential
      spec:
        location: ${AZURE_LOCATION:=westeurope}
---
# The AKS cluster, and the hours in which Azure may update its nodes' images.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureASOManagedControlPlane
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
spec:
  version: ${KUBERNETES_VERSION:=v1.34.3}
  resources:
    - apiVersion: containerservice.azure.com/v1api20250801
      kind: ManagedCluster
      metadata:
        name: ${CLUSTER_NAME:=example}
        annotations:
          serviceoperator.azure.com/credential-from: ${CLUSTER_NAME:=example}-credential
      spec:
        owner:
          name: ${CLUSTER_NAME:=example}
        location: ${AZURE_LOCATION:=westeurope}
        dnsPrefix: ${CLUSTER_NAME:=example}
        identity:
          type: SystemAssigned
        networkProfile:
          networkPlugin: azure
          networkPluginMode: overlay
    - apiVersion: containerservice.azure.com/v1api20250801
      kind: MaintenanceConfiguration
      metadata:
        name: ${CLUSTER_NAME:=example}-node-images
        annotations:
          serviceoperator.azure.com/credential-from: ${CLUSTER_NAME:=example}-credential
      spec:
        owner:
          name: ${CLUSTER_NAME:=example}
        azureName: aksManagedNodeOSUpgradeSchedule
        maintenanceWindow:
          schedule:
            weekly: {dayOfWeek: Sunday, intervalWeeks: 1}
          startTime: "02:00"
          durationHours: 4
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
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureASOManagedMachinePool
        name: ${CLUSTER_NAME:=example}-system
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureASOManagedMachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-system
  namespace: ${NAMESPACE:=default}
spec:
  resources:
    - apiVersion: containerservice.azure.com/v1api20250801
      kind: ManagedClustersAgentPool
      metadata:
        name: ${CLUSTER_NAME:=example}-system
        annotations:
          serviceoperator.azure.com/credential-from: ${CLUSTER_NAME:=example}-credential
      spec:
        owner:
          name: ${CLUSTER_NAME:=example}
        azureName: system
        mode: System
        type: VirtualMachineScaleSets
        vmSize: ${AZURE_NODE_MACHINE_TYPE:=Standard_D2s_v3}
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
        kind: AzureASOManagedMachinePool
        name: ${CLUSTER_NAME:=example}-apps
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureASOManagedMachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-apps
  namespace: ${NAMESPACE:=default}
spec:
  resources:
    - apiVersion: containerservice.azure.com/v1api20250801
      kind: ManagedClustersAgentPool
      metadata:
        name: ${CLUSTER_NAME:=example}-apps
        annotations:
          serviceoperator.azure.com/credential-from: ${CLUSTER_NAME:=example}-credential
      spec:
        owner:
          name: ${CLUSTER_NAME:=example}
        azureName: apps
        mode: User
        type: VirtualMachineScaleSets
        vmSize: ${AZURE_NODE_MACHINE_TYPE:=Standard_D2s_v3}
