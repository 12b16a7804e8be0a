# An OpenShift cluster's workers, in the Machine API and mirrored in Cluster API, with an autoscaler.
#
# This is for `capz sandbox up --openshift`. A real OpenShift cluster already has all but the last two
# objects, in these shapes.

apiVersion: v1
kind: Secret
metadata:
  name: capz-manager-bootstrap-credentials
  namespace: openshift-cluster-api
stringData:
  azure_subscription_id: ${AZURE_SUBSCRIPTION_ID:=00000000-0000-0000-0000-000000000001}
---
apiVersion: v1
kind: Secret
metadata:
  name: capz-manager-cluster-credential
  namespace: openshift-cluster-api
stringData:
  clientSecret: simulated
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterIdentity
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: openshift-cluster-api
spec:
  type: ServicePrincipal
  tenantID: ${AZURE_TENANT_ID:=00000000-0000-0000-0000-000000000002}
  clientID: ${AZURE_CLIENT_ID:=00000000-0000-0000-0000-000000000003}
  clientSecret: {name: capz-manager-cluster-credential, namespace: openshift-cluster-api}
  allowedNamespaces:
    list: [openshift-cluster-api]
---
# Its name is OpenShift's infrastructure name. It has no control plane provider.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: openshift-cluster-api
spec:
  controlPlaneEndpoint: {host: api-int.example.invalid, port: 6443}
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureCluster
    name: ${CLUSTER_NAME:=example}
---
# It has neither a subscription nor subnets. The sandbox builds its network, as OpenShift's installer would.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureCluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: openshift-cluster-api
  annotations:
    cluster.x-k8s.io/managed-by: cluster-capi-operator-infracluster-controller
spec:
  location: ${AZURE_LOCATION:=westeurope}
  resourceGroup: ${CLUSTER_NAME:=example}-rg
  controlPlaneEndpoint: {host: api-int.example.invalid, port: 6443}
  identityRef:
    kind: AzureClusterIdentity
    name: ${CLUSTER_NAME:=example}
    namespace: openshift-cluster-api
  networkSpec:
    vnet:
      name: ${CLUSTER_NAME:=example}-vnet
      resourceGroup: ${CLUSTER_NAME:=example}-rg
    nodeOutboundLB:
      name: ${CLUSTER_NAME:=example}
      backendPool:
        name: ${CLUSTER_NAME:=example}
---
apiVersion: v1
kind: Secret
metadata:
  name: azure-cloud-credentials
  namespace: openshift-machine-api
stringData:
  azure_subscription_id: ${AZURE_SUBSCRIPTION_ID:=00000000-0000-0000-0000-000000000001}
---
apiVersion: v1
kind: Secret
metadata:
  name: worker-user-data
  namespace: openshift-machine-api
stringData:
  userData: '{"ignition": {"version": "3.2.0"}}'
---
# To hand it to Cluster API, set spec.authoritativeAPI to ClusterAPI.
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: ${CLUSTER_NAME:=example}-workers
  namespace: openshift-machine-api
  labels:
    machine.openshift.io/cluster-api-cluster: ${CLUSTER_NAME:=example}
spec:
  authoritativeAPI: MachineAPI
  replicas: ${WORKER_MACHINE_COUNT:=1}
  selector:
    matchLabels:
      machine.openshift.io/cluster-api-cluster: ${CLUSTER_NAME:=example}
      machine.openshift.io/cluster-api-machineset: ${CLUSTER_NAME:=example}-workers
  template:
    metadata:
      labels:
        machine.openshift.io/cluster-api-cluster: ${CLUSTER_NAME:=example}
        machine.openshift.io/cluster-api-machineset: ${CLUSTER_NAME:=example}-workers
        machine.openshift.io/cluster-api-machine-role: worker
    spec:
      authoritativeAPI: MachineAPI
      providerSpec:
        value:
          apiVersion: machine.openshift.io/v1beta1
          kind: AzureMachineProviderSpec
          credentialsSecret: {name: azure-cloud-credentials, namespace: openshift-machine-api}
          userDataSecret: {name: worker-user-data}
          location: ${AZURE_LOCATION:=westeurope}
          resourceGroup: ${CLUSTER_NAME:=example}-rg
          vnet: ${CLUSTER_NAME:=example}-vnet
          subnet: ${CLUSTER_NAME:=example}-worker-subnet
          publicLoadBalancer: ${CLUSTER_NAME:=example}
          zone: "1"
          vmSize: Standard_D4s_v5
          image:
            resourceID: /resourceGroups/images/providers/Microsoft.Compute/images/rhcos
          osDisk:
            osType: Linux
            diskSizeGB: 128
            managedDisk: {storageAccountType: Premium_LRS}
---
apiVersion: autoscaling.openshift.io/v1beta1
kind: MachineAutoscaler
metadata:
  name: ${CLUSTER_NAME:=example}-workers
  namespace: openshift-machine-api
spec:
  minReplicas: 0
  maxReplicas: 12
  scaleTargetRef:
    apiVersion: machine.openshift.io/v1beta1
    kind: MachineSet
    name: ${CLUSTER_NAME:=example}-workers
---
apiVersion: autoscaling.openshift.io/v1
kind: ClusterAutoscaler
metadata:
  name: default
spec:
  scaleDown:
    enabled: true
