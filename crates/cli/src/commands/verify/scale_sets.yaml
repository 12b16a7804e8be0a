# A cluster without a control plane. Nothing in it can be reached from outside its network.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: capz-verify-vms}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureCluster, name: capz-verify-vms}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureCluster
metadata: {name: capz-verify-vms}
spec:
  location: "${LOCATION}"
  subscriptionID: "${SUBSCRIPTION}"
  resourceGroup: "${GROUP}"
  azureEnvironment: "${ENVIRONMENT}"
  identityRef: {kind: AzureClusterIdentity, name: user}
  networkSpec:
    vnet: {name: capz-verify-net}
    subnets:
      - {name: control-plane, role: control-plane}
      - {name: nodes, role: node, securityGroup: {name: capz-verify-nodes}}
    apiServerLB:
      type: Internal
      frontendIPs: [{name: api, privateIP: 10.0.0.100}]
      privateLinks:
        - name: capz-verify-link
          lbFrontendIPConfigNames: [api]
          natIPConfigurations: [{subnet: nodes, allocationMethod: Dynamic}]
---
# In the place of kubeadm, it writes the file that the bootstrap extension waits for.
apiVersion: v1
kind: Secret
metadata: {name: bootstrap}
stringData:
  value: |
    #cloud-config
    write_files:
      - {path: /run/cluster-api/bootstrap-success.complete, content: success}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata: {name: capz-verify-uniform}
spec:
  clusterName: capz-verify-vms
  replicas: 1
  template:
    spec:
      clusterName: capz-verify-vms
      version: v${VERSION}
      bootstrap: {dataSecretName: bootstrap}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureMachinePool, name: capz-verify-uniform}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachinePool
metadata: {name: capz-verify-uniform}
spec:
  location: "${LOCATION}"
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    vmSize: "${SIZE}"
    disableVMBootstrapExtension: false
    osDisk: {osType: Linux, diskSizeGB: 30}
    sshPublicKey: "${SSH_KEY}"
    image:
      marketplace: {publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata: {name: capz-verify-flexible}
spec:
  clusterName: capz-verify-vms
  replicas: 1
  template:
    spec:
      clusterName: capz-verify-vms
      version: v${VERSION}
      bootstrap: {dataSecretName: bootstrap}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureMachinePool, name: capz-verify-flexible}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachinePool
metadata: {name: capz-verify-flexible}
spec:
  orchestrationMode: Flexible
  location: "${LOCATION}"
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    vmSize: "${SIZE}"
    disableVMBootstrapExtension: false
    osDisk: {osType: Linux, diskSizeGB: 30}
    sshPublicKey: "${SSH_KEY}"
    image:
      marketplace: {publisher: Canonical, offer: ubuntu-24_04-lts, sku: server, version: latest}
