# Kubernetes on your own VMs, with IPv4 and IPv6 addresses for nodes, pods and services.
#
# Every variable has a default, so this runs in the sandbox as it is. For real Azure, set at least
# AZURE_SUBSCRIPTION_ID, AZURE_TENANT_ID and AZURE_CLIENT_ID. The client must be allowed to create
# resource groups and role assignments, and must trust the manager's ServiceAccount through a
# federated credential. Once the API server answers, install a pod network that uses VXLAN, since
# Azure drops IP-in-IP. "Pod network" in docs/self-managed.md has the steps for Calico.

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
  labels:
    # Installs Azure's cloud controller and storage drivers, and upgrades them with the cluster.
    infrastructure.cluster.x-k8s.io/azure-addons: managed
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16, "fd12:3456:789a:100::/56"]
    services:
      cidrBlocks: [172.20.0.0/16, "fd12:3456:789a:200::/108"]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AzureCluster
    name: ${CLUSTER_NAME:=example}
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: ${CLUSTER_NAME:=example}-control-plane
---
# The resource group, the network and the API server's load balancer.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureCluster
metadata:
  name: ${CLUSTER_NAME:=example}
  namespace: ${NAMESPACE:=default}
spec:
  location: ${AZURE_LOCATION:=westeurope}
  subscriptionID: ${AZURE_SUBSCRIPTION_ID:=00000000-0000-0000-0000-000000000001}
  resourceGroup: ${AZURE_RESOURCE_GROUP:=${CLUSTER_NAME:=example}}
  identityRef:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: AzureClusterIdentity
    name: ${CLUSTER_NAME:=example}
  networkSpec:
    vnet:
      cidrBlocks: [10.0.0.0/8, "fd12:3456:789a::/56"]
    subnets:
      - name: control-plane
        role: control-plane
        cidrBlocks: [10.0.0.0/16, "fd12:3456:789a::/64"]
      - name: nodes
        role: node
        cidrBlocks: [10.1.0.0/16, "fd12:3456:789a:1::/64"]
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: ${CLUSTER_NAME:=example}-control-plane
  namespace: ${NAMESPACE:=default}
spec:
  version: ${KUBERNETES_VERSION:=v1.34.3}
  replicas: ${CONTROL_PLANE_MACHINE_COUNT:=1}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureMachineTemplate
        name: ${CLUSTER_NAME:=example}-control-plane
  kubeadmConfigSpec:
    clusterConfiguration:
      controllerManager:
        extraArgs:
          - {name: cloud-provider, value: external}
          - {name: cluster-name, value: "${CLUSTER_NAME:=example}"}
          # The cloud controller allocates the pod ranges.
          - {name: allocate-node-cidrs, value: "false"}
      etcd:
        local:
          dataDir: /srv/etcd/data
    initConfiguration:
      nodeRegistration:
        name: '{{ ds.meta_data["local_hostname"] }}'
        kubeletExtraArgs:
          - {name: cloud-provider, value: external}
      # Cluster API requires the same value here and under joinConfiguration.
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 900
    joinConfiguration:
      nodeRegistration:
        name: '{{ ds.meta_data["local_hostname"] }}'
        kubeletExtraArgs:
          - {name: cloud-provider, value: external}
      timeouts:
        controlPlaneComponentHealthCheckSeconds: 900
    # etcd gets the data disk to itself.
    diskSetup:
      partitions:
        - {device: /dev/disk/azure/scsi1/lun0, tableType: gpt, layout: true}
      filesystems:
        - {device: /dev/disk/azure/scsi1/lun0, filesystem: ext4, label: etcd}
    mounts:
      - [LABEL=etcd, /srv/etcd]
    files:
      # The provider writes a Secret like this for each machine template.
      - path: /etc/kubernetes/azure.json
        permissions: "0644"
        contentFrom:
          secret:
            name: ${CLUSTER_NAME:=example}-control-plane-azure-json
            key: control-plane-azure.json
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: ${CLUSTER_NAME:=example}-control-plane
  namespace: ${NAMESPACE:=default}
spec:
  template:
    spec:
      vmSize: ${AZURE_CONTROL_PLANE_MACHINE_TYPE:=Standard_D2s_v3}
      osDisk: {osType: Linux, diskSizeGB: 64}
      # The cloud controller routes each pod range to its node.
      enableIPForwarding: true
      sshPublicKey: ${AZURE_SSH_PUBLIC_KEY_B64:=""}
      dataDisks:
        - {nameSuffix: etcd, lun: 0, diskSizeGB: 128}
      # The cloud controller signs in as the VM, which becomes Contributor on the cluster's group.
      identity: SystemAssigned
      systemAssignedIdentityRole:
        definitionID: /subscriptions/${AZURE_SUBSCRIPTION_ID:=00000000-0000-0000-0000-000000000001}/providers/Microsoft.Authorization/roleDefinitions/b24988ac-6180-42a0-ab88-20f7382dd24c
        scope: /subscriptions/${AZURE_SUBSCRIPTION_ID:=00000000-0000-0000-0000-000000000001}/resourceGroups/${AZURE_RESOURCE_GROUP:=${CLUSTER_NAME:=example}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME:=example}-workers
  namespace: ${NAMESPACE:=default}
spec:
  clusterName: ${CLUSTER_NAME:=example}
  replicas: ${WORKER_MACHINE_COUNT:=2}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME:=example}-workers
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: ${CLUSTER_NAME:=example}-workers
    spec:
      clusterName: ${CLUSTER_NAME:=example}
      version: ${KUBERNETES_VERSION:=v1.34.3}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: ${CLUSTER_NAME:=example}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureMachineTemplate
        name: ${CLUSTER_NAME:=example}-workers
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachineTemplate
metadata:
  name: ${CLUSTER_NAME:=example}-workers
  namespace: ${NAMESPACE:=default}
spec:
  template:
    spec:
      vmSize: ${AZURE_NODE_MACHINE_TYPE:=Standard_D2s_v3}
      osDisk: {osType: Linux, diskSizeGB: 64}
      # The cloud controller routes each pod range to its node.
      enableIPForwarding: true
      sshPublicKey: ${AZURE_SSH_PUBLIC_KEY_B64:=""}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${CLUSTER_NAME:=example}-workers
  namespace: ${NAMESPACE:=default}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: '{{ ds.meta_data["local_hostname"] }}'
          kubeletExtraArgs:
            - {name: cloud-provider, value: external}
      files:
        - path: /etc/kubernetes/azure.json
          permissions: "0644"
          contentFrom:
            secret:
              name: ${CLUSTER_NAME:=example}-workers-azure-json
              key: worker-node-azure.json
