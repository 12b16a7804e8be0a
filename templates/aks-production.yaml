# An AKS cluster for production: Entra sign-in only, an API server that admits known addresses, workload
# identity, a network that exists already, and autoscaled pools across zones, one of them Spot.
#
# Every variable has a default, so this runs in the sandbox as it is. For real Azure, set them all, and
# then check the result with `capz plan --live`:
#
#   AZURE_CLIENT_ID          The manager's client. It needs Contributor on the cluster's group, the right to
#                            join the subnet, and membership of the admin group.
#   AZURE_ADMIN_GROUP_ID     The object ID of the Entra group that administers the cluster.
#   AUTHORIZED_IP_RANGES     Who may reach the API server. Include the management cluster's egress address.
#   AZURE_VNET_*, AZURE_SUBNET_*
#                            The network as it is. One that exists is used, and never changed or deleted.
#
# For internal load balancers, give the cluster's identity Network Contributor on the subnet. To guard the
# cluster against a deletion, see "Deletion protection" in docs/ownership.md.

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
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
spec:
  # Neither range may overlap the network, or any network that it is peered with.
  clusterNetwork:
    pods:
      cidrBlocks:
        - ${POD_CIDR:=192.168.0.0/16}
    services:
      cidrBlocks:
        - ${SERVICE_CIDR:=172.20.0.0/16}
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureManagedCluster
    name: ${CLUSTER_NAME:=example}
  controlPlaneRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureManagedControlPlane
    name: ${CLUSTER_NAME:=example}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedCluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
---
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
  # The tier with an uptime SLA.
  sku:
    tier: Standard
  aadProfile:
    managed: true
    adminGroupObjectIDs:
      - ${AZURE_ADMIN_GROUP_ID:=00000000-0000-0000-0000-000000000004}
  disableLocalAccounts: true
  apiServerAccessProfile:
    # A list, with commas. The default is a range that is reserved for documentation.
    authorizedIPRanges: [${AUTHORIZED_IP_RANGES:=203.0.113.0/24}]
  oidcIssuerProfile:
    enabled: true
  securityProfile:
    workloadIdentity:
      enabled: true
  # In overlay mode, only nodes take addresses from the subnet.
  networkPlugin: azure
  networkPluginMode: overlay
  networkDataplane: cilium
  networkPolicy: cilium
  virtualNetwork:
    resourceGroup: ${AZURE_VNET_RESOURCE_GROUP:=network}
    name: ${AZURE_VNET_NAME:=shared}
    cidrBlock: ${AZURE_VNET_CIDR:=10.50.0.0/16}
    subnet:
      name: ${AZURE_SUBNET_NAME:=aks}
      cidrBlock: ${AZURE_SUBNET_CIDR:=10.50.0.0/22}
---
# The taint keeps workloads off the nodes of AKS's own pods.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-system
  namespace: ${NAMESPACE:=default}
spec:
  clusterName: ${CLUSTER_NAME:=example}
  replicas: 3
  template:
    spec:
      clusterName: ${CLUSTER_NAME:=example}
      version: ${KUBERNETES_VERSION:=v1.34.3}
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
  sku: ${AZURE_SYSTEM_MACHINE_TYPE:=Standard_D4s_v5}
  availabilityZones: ["1", "2", "3"]
  taints:
    - key: CriticalAddonsOnly
      value: "true"
      effect: NoSchedule
---
# An autoscaled pool has no replicas: AKS decides, and a GitOps tool has nothing to put back.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-apps
  namespace: ${NAMESPACE:=default}
spec:
  clusterName: ${CLUSTER_NAME:=example}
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
  sku: ${AZURE_NODE_MACHINE_TYPE:=Standard_D4s_v5}
  availabilityZones: ["1", "2", "3"]
  scaling:
    minSize: ${MIN_NODE_COUNT:=3}
    maxSize: ${MAX_NODE_COUNT:=20}
---
# AKS taints Spot nodes, so only pods that tolerate kubernetes.azure.com/scalesetpriority run there.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-spot
  namespace: ${NAMESPACE:=default}
spec:
  clusterName: ${CLUSTER_NAME:=example}
  template:
    spec:
      clusterName: ${CLUSTER_NAME:=example}
      version: ${KUBERNETES_VERSION:=v1.34.3}
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureManagedMachinePool
        name: ${CLUSTER_NAME:=example}-spot
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePool
metadata:
  name: ${CLUSTER_NAME:=example}-spot
  namespace: ${NAMESPACE:=default}
spec:
  name: spot
  mode: User
  sku: ${AZURE_NODE_MACHINE_TYPE:=Standard_D4s_v5}
  availabilityZones: ["1", "2", "3"]
  scaleSetPriority: Spot
  # Up to the price of a regular machine, so that nodes are evicted only for capacity.
  spotMaxPrice: -1
  scaling:
    minSize: 0
    maxSize: ${MAX_SPOT_NODE_COUNT:=10}
