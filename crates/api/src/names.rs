//! Names that Cluster API, upstream CAPZ and users' tools agree on. Stored objects carry them, so
//! none may change.

/// The namespace in which OpenShift keeps Cluster API's objects, and runs its own Azure provider.
pub const OPENSHIFT_CLUSTER_API: &str = "openshift-cluster-api";

/// Keys of Kubernetes labels.
pub mod label {
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    /// On a CRD whose objects clusterctl discovers.
    pub const CLUSTERCTL: &str = "clusterctl.cluster.x-k8s.io";
    /// On an object that `clusterctl move` takes along although no cluster owns it.
    pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
    pub const MOVE_HIERARCHY: &str = "clusterctl.cluster.x-k8s.io/move-hierarchy";
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
    /// On a Machine of the control plane, with any value.
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
    /// On a pool's Machines and their infrastructure objects: the MachinePool.
    pub const POOL_NAME: &str = "cluster.x-k8s.io/pool-name";
    /// On an AzureMachinePoolMachine: its AzureMachinePool.
    pub const AZURE_MACHINE_POOL: &str =
        "azuremachinepool.infrastructure.cluster.x-k8s.io/machine-pool";
    /// On an object with the finalizer [`CREDENTIAL`](super::finalizer::CREDENTIAL).
    pub const CREDENTIAL: &str = "capz-rs.infrastructure.cluster.x-k8s.io/credential";
    /// Mirrors `spec.mode` of an AzureManagedMachinePool.
    pub const AGENT_POOL_MODE: &str =
        "azuremanagedmachinepool.infrastructure.cluster.x-k8s.io/agentpoolmode";
    /// Earlier releases of upstream marked their ASO objects with this label, not with an owner.
    pub const LEGACY_OWNED: &str = "sigs.k8s.io_cluster-api-provider-azure_owned";
    /// On a CRD: the API versions that meet contract v1beta1.
    pub const CONTRACT_V1BETA1: &str = "cluster.x-k8s.io/v1beta1";
    /// On a CRD: the API versions that meet contract v1beta2.
    pub const CONTRACT_V1BETA2: &str = "cluster.x-k8s.io/v1beta2";
    /// On an AKS Node: its agent pool.
    pub const NODE_AGENT_POOL: &str = "kubernetes.azure.com/agentpool";
    /// On an AKS Node: its node resource group, cut to the length of a label value.
    pub const NODE_CLUSTER: &str = "kubernetes.azure.com/cluster";
}

/// Keys of Kubernetes annotations.
pub mod annotation {
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
    pub const REPLICAS_MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
    /// On a Machine, with any value: it goes first when its group shrinks.
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    pub const TOPOLOGY_DRY_RUN: &str = "topology.cluster.x-k8s.io/dry-run";
    /// On an object that was made from a template: the template's `<Kind>.<group>`.
    pub const CLONED_FROM_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
    pub const LAST_APPLIED_TAGS: &str = "sigs.k8s.io/cluster-api-provider-azure-last-applied-tags";
    pub const LAST_APPLIED_VM_TAGS: &str =
        "sigs.k8s.io/cluster-api-provider-azure-last-applied-tags-vm";
    pub const PRE_PAUSE_POLICY: &str =
        "sigs.k8s.io/cluster-api-provider-azure-pre-pause-reconcile-policy";
    pub const OWNED_ASO_KINDS: &str = "sigs.k8s.io/cluster-api-provider-azure-owned-aso-kinds";
    pub const ADOPT: &str = "sigs.k8s.io/cluster-api-provider-azure-adopt";

    /// The user's list of existing Azure resources that an object may take over.
    pub const ADOPT_RESOURCES: &str = "capz-rs.infrastructure.cluster.x-k8s.io/adopt";
    /// With any value but `false`, the object cannot be deleted and its resources stay.
    pub const DELETION_PROTECTION: &str =
        "capz-rs.infrastructure.cluster.x-k8s.io/deletion-protection";
    /// On a Secret or its Namespace: the other namespaces that may use it.
    pub const ALLOWED_NAMESPACES: &str =
        "capz-rs.infrastructure.cluster.x-k8s.io/allowed-namespaces";
    /// On a cluster: where its nodes' identities get their role by default.
    pub const NODE_ROLE_SCOPE: &str = "capz-rs.infrastructure.cluster.x-k8s.io/node-role-scope";
    /// The user's list of fields whose drift is reported, but not corrected.
    pub const IGNORE_DRIFT: &str = "capz-rs.infrastructure.cluster.x-k8s.io/ignore-drift";
    /// Each new value asks once for a write that is held: after an abort, or of a deleted AKS cluster.
    pub const RESUME: &str = "capz-rs.infrastructure.cluster.x-k8s.io/resume";
    /// With `true`, properties that the API version is not known to have are sent to Azure as written.
    pub const ALLOW_UNKNOWN_PROPERTIES: &str =
        "capz-rs.infrastructure.cluster.x-k8s.io/allow-unknown-properties";
    /// From `capz adopt`: a hash of the request that it printed. What has changed in Azure since then is
    /// left alone until it is edited.
    pub const AS_FOUND: &str = "capz-rs.infrastructure.cluster.x-k8s.io/as-found";
    /// The annotations that an owner passes on to its ASO objects.
    pub const INHERITED: [&str; 3] = [IGNORE_DRIFT, RESUME, ALLOW_UNKNOWN_PROPERTIES];
    /// The annotations with our prefix that users write on the objects of a cluster.
    pub const OF_USERS: [&str; 6] = [
        AS_FOUND,
        ADOPT_RESOURCES,
        DELETION_PROTECTION,
        IGNORE_DRIFT,
        RESUME,
        ALLOW_UNKNOWN_PROPERTIES,
    ];
    pub const PREFIX: &str = "capz-rs.infrastructure.cluster.x-k8s.io/";

    /// On an ASO object that is read in another version than it was written in: that version.
    pub const ORIGINAL_VERSION: &str = "capz-rs.infrastructure.cluster.x-k8s.io/original-version";
    /// Names the protected Cluster or MachinePool that an object belongs to, so that the object stays
    /// protected after that owner is gone.
    pub const PROTECTED_BY: &str = "capz-rs.infrastructure.cluster.x-k8s.io/protected-by";
    /// The journal of an ASO object. Those of an owner's direct resources have `-<hash>` after it.
    pub const JOURNAL: &str = "capz-rs.infrastructure.cluster.x-k8s.io/journal";
    /// On an ASO object: what is known about who owns its resource.
    pub const OWNERSHIP: &str = "capz-rs.infrastructure.cluster.x-k8s.io/ownership";
    /// On a generated ASO object with its initial `skip`: the built-in operator may end that by itself.
    pub const MAY_CREATE: &str = "capz-rs.infrastructure.cluster.x-k8s.io/may-create";
    /// On an ASO object: the object that generated or embedded it, and that owner's Cluster.
    pub const OWNER: &str = "capz-rs.infrastructure.cluster.x-k8s.io/owner";
    /// On an ASO object: what its owner has decided about deleting its resource.
    pub const DELETION: &str = "capz-rs.infrastructure.cluster.x-k8s.io/deletion";
    /// On the AzureCluster of a Cluster that is being deleted: how its machines are to be deleted.
    pub const MACHINE_DELETION: &str = "capz-rs.infrastructure.cluster.x-k8s.io/machine-deletion";
}

/// Finalizers, by the kind that carries them. Some are named after another kind, as upstream's are.
pub mod finalizer {
    pub const AZURE_CLUSTER: &str = "azurecluster.infrastructure.cluster.x-k8s.io";
    pub const AZURE_MACHINE: &str = "azuremachine.infrastructure.cluster.x-k8s.io";
    pub const AZURE_MACHINE_POOL: &str = "machinepool.cluster.x-k8s.io";
    pub const AZURE_MACHINE_POOL_MACHINE: &str =
        "azuremachinepoolmachine.infrastructure.cluster.x-k8s.io";
    pub const MANAGED_CONTROL_PLANE: &str =
        "azuremanagedcontrolplane.infrastructure.cluster.x-k8s.io";
    pub const MANAGED_MACHINE_POOL: &str = AZURE_CLUSTER;
    pub const ASO_MANAGED_CLUSTER: &str = "cluster.cluster.x-k8s.io";
    pub const ASO_MANAGED_CONTROL_PLANE: &str =
        "azureasomanagedcontrolplane.infrastructure.cluster.x-k8s.io";
    pub const ASO_MANAGED_MACHINE_POOL: &str = ASO_MANAGED_CLUSTER;
    /// On a credential Secret or an identity, which a deletion in progress may still need.
    pub const CREDENTIAL: &str = "capz-rs.infrastructure.cluster.x-k8s.io/credential";
}

/// Types of conditions.
pub mod condition {
    pub const READY: &str = "Ready";
    pub const AVAILABLE: &str = "Available";
    pub const PAUSED: &str = "Paused";
    pub const NETWORK_INFRASTRUCTURE_READY: &str = "NetworkInfrastructureReady";
    pub const RESOURCE_GROUP_READY: &str = "ResourceGroupReady";
    pub const VNET_READY: &str = "VNetReady";
    pub const SUBNETS_READY: &str = "SubnetsReady";
    pub const SECURITY_GROUPS_READY: &str = "SecurityGroupsReady";
    pub const ROUTE_TABLES_READY: &str = "RouteTablesReady";
    pub const PUBLIC_IPS_READY: &str = "PublicIPsReady";
    pub const NAT_GATEWAYS_READY: &str = "NATGatewaysReady";
    pub const VNET_PEERING_READY: &str = "VnetPeeringReady";
    pub const LOAD_BALANCERS_READY: &str = "LoadBalancersReady";
    pub const PRIVATE_DNS_ZONE_READY: &str = "PrivateDNSZoneReady";
    pub const PRIVATE_DNS_LINK_READY: &str = "PrivateDNSLinkReady";
    pub const PRIVATE_DNS_RECORD_READY: &str = "PrivateDNSRecordReady";
    pub const BASTION_HOST_READY: &str = "BastionHostReady";
    pub const INBOUND_NAT_RULES_READY: &str = "InboundNATRulesReady";
    pub const NETWORK_INTERFACES_READY: &str = "NetworkInterfacesReady";
    pub const AVAILABILITY_SET_READY: &str = "AvailabilitySetReady";
    pub const VM_RUNNING: &str = "VMRunning";
    pub const VM_UP_TO_DATE: &str = "VMUpToDate";
    pub const VM_IDENTITIES_READY: &str = "VMIdentitiesReady";
    pub const VM_EXTENSIONS_READY: &str = "VMExtensionsReady";
    pub const DISKS_READY: &str = "DisksReady";
    pub const ROLE_ASSIGNMENT_READY: &str = "RoleAssignmentReady";
    pub const BOOTSTRAP_SUCCEEDED: &str = "BootstrapSucceeded";
    /// Not part of `Ready`: the cluster works with the credential that it has.
    pub const CREDENTIAL_UP_TO_DATE: &str = "CredentialUpToDate";
    /// Not part of `Ready`, and there only while it is false: Azure has values that are left as they are.
    pub const AZURE_MATCHES_SPEC: &str = "AzureMatchesSpec";
    /// Not part of `Ready`, and there only while it is false: the webhook refuses a deletion that has begun.
    pub const DELETION_ALLOWED: &str = "DeletionAllowed";
    pub const TAGS_READY: &str = "TagsReady";
    pub const CLOUD_PROVIDER_CONFIG_READY: &str = "CloudProviderConfigReady";
    pub const CAPACITY_KNOWN: &str = "CapacityKnown";
    pub const MANAGED_CLUSTER_RUNNING: &str = "ManagedClusterRunning";
    pub const PRIVATE_ENDPOINTS_READY: &str = "PrivateEndpointsReady";
    pub const PRIVATE_LINKS_READY: &str = "PrivateLinksReady";
    pub const SCALE_SET_RUNNING: &str = "ScaleSetRunning";
    pub const SCALE_SET_DESIRED_REPLICAS: &str = "ScaleSetDesiredReplicas";
    pub const SCALE_SET_MODEL_UPDATED: &str = "ScaleSetModelUpdated";
    pub const NODE_HEALTHY: &str = "NodeHealthy";
    pub const FLEET_READY: &str = "FleetReady";
    pub const AKS_EXTENSIONS_READY: &str = "AKSExtensionsReady";
    pub const AGENT_POOLS_READY: &str = "AgentPoolsReady";
    /// Not part of `Ready`: the cloud provider can only be installed once the infrastructure is ready.
    pub const CLOUD_PROVIDER_READY: &str = "CloudProviderReady";
    pub const AZURE_RESOURCE_AVAILABLE: &str = "AzureResourceAvailable";
}

/// Tags on Azure resources.
pub mod tag {
    pub const NAME: &str = "Name";
    pub const ROLE: &str = "sigs.k8s.io_cluster-api-provider-azure_role";
    /// On a scale set: the hash of its bootstrap data, which Azure does not return.
    pub const CUSTOM_DATA_HASH: &str = "capz-custom-data-hash";
    /// The value of the [`ownership`] tag.
    pub const OWNED: &str = "owned";
    /// Holds `<namespace>/<name>` of the Cluster. The [`ownership`] tag has only the name.
    pub const CLUSTER: &str = "capz-rs_cluster";
    /// How many tags Azure allows on one resource.
    pub const MAX_PER_RESOURCE: usize = 50;

    /// The key of the tag that marks a resource as made for `cluster`.
    pub fn ownership(cluster: &str) -> String {
        format!("sigs.k8s.io_cluster-api-provider-azure_cluster_{cluster}")
    }
}

/// Secrets and ConfigMaps kept for a Cluster, in its namespace.
pub mod generated {
    /// The key under which every Secret here holds its kubeconfig.
    pub const KUBECONFIG_KEY: &str = "value";
    /// The key of the issuer's URL in the [`oidc_issuer`] ConfigMap.
    pub const OIDC_ISSUER_KEY: &str = "oidc-issuer-profile-url";

    /// The kubeconfig that Cluster API uses.
    pub fn kubeconfig(cluster: &str) -> String {
        format!("{cluster}-kubeconfig")
    }

    /// The kubeconfig for people, who sign in with Entra.
    pub fn user_kubeconfig(cluster: &str) -> String {
        format!("{cluster}-kubeconfig-user")
    }

    /// The cluster's certificate authority.
    pub fn ca(cluster: &str) -> String {
        format!("{cluster}-ca")
    }

    /// The admin kubeconfig as the service operator exports it.
    pub fn aso_kubeconfig(cluster: &str) -> String {
        format!("{cluster}-aso-kubeconfig")
    }

    /// The user kubeconfig as the service operator exports it.
    pub fn aso_user_kubeconfig(cluster: &str) -> String {
        format!("{cluster}-user-aso-kubeconfig")
    }

    /// The credential that the service operator uses for this cluster's resources.
    pub fn aso_credential(cluster: &str) -> String {
        format!("{cluster}-aso-secret")
    }

    /// The cloud provider's configuration for the nodes of a template, a machine or a pool.
    pub fn azure_json(owner: &str) -> String {
        format!("{owner}-azure-json")
    }

    /// The ConfigMap with the URL of the cluster's OIDC issuer.
    pub fn oidc_issuer(cluster: &str) -> String {
        format!("{cluster}-aso-oidc-issuer-profile")
    }
}

/// How many agent pools AKS allows one cluster.
pub const MAX_POOLS: usize = 100;

/// Azure ignores case and spaces in a location.
pub fn region_name(location: &str) -> String {
    location.replace(' ', "").to_lowercase()
}
