# The identity is not looked at: the command signs in as its user.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: capz-verify-aks}
spec:
  clusterNetwork:
    services: {cidrBlocks: [172.20.0.0/16]}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureManagedCluster, name: capz-verify-aks}
  controlPlaneRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureManagedControlPlane, name: capz-verify-aks}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedCluster
metadata: {name: capz-verify-aks}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedControlPlane
metadata: {name: capz-verify-aks}
spec:
  version: v${VERSION}
  location: "${LOCATION}"
  subscriptionID: "${SUBSCRIPTION}"
  resourceGroupName: "${GROUP}"
  azureEnvironment: "${ENVIRONMENT}"
  sshPublicKey: "${SSH_KEY}"
  identityRef: {kind: AzureClusterIdentity, name: user}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata: {name: capz-verify-system}
spec:
  clusterName: capz-verify-aks
  replicas: 1
  template:
    spec:
      clusterName: capz-verify-aks
      version: v${VERSION}
      bootstrap: {dataSecretName: ""}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureManagedMachinePool, name: capz-verify-system}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePool
metadata: {name: capz-verify-system}
spec: {name: system, mode: System, sku: "${SIZE}"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata: {name: capz-verify-apps}
spec:
  clusterName: capz-verify-aks
  replicas: 1
  template:
    spec:
      clusterName: capz-verify-aks
      version: v${VERSION}
      bootstrap: {dataSecretName: ""}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureManagedMachinePool, name: capz-verify-apps}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureManagedMachinePool
metadata: {name: capz-verify-apps}
spec: {name: apps, mode: User, sku: "${SIZE}"}
---
# It has no role, and nobody can be its issuer.
apiVersion: managedidentity.azure.com/v1api20230131
kind: UserAssignedIdentity
metadata: {name: capz-verify-identity}
spec:
  location: "${LOCATION}"
  owner: {armId: "/subscriptions/${SUBSCRIPTION}/resourceGroups/${GROUP}"}
---
apiVersion: managedidentity.azure.com/v1api20230131
kind: FederatedIdentityCredential
metadata: {name: capz-verify-credential}
spec:
  owner: {name: capz-verify-identity}
  issuer: https://capz-verify.invalid
  subject: system:serviceaccount:default:default
  audiences: [api://AzureADTokenExchange]
