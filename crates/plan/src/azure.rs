//! Names that Azure and its cloud provider have chosen, and that several planners need.

pub(crate) const GROUPS: &str = "Microsoft.Resources/resourceGroups";
pub(crate) const NETWORKS: &str = "Microsoft.Network/virtualNetworks";
pub(crate) const SUBNETS: &str = "Microsoft.Network/virtualNetworks/subnets";
pub(crate) const PEERINGS: &str = "Microsoft.Network/virtualNetworks/virtualNetworkPeerings";
pub(crate) const SECURITY_GROUPS: &str = "Microsoft.Network/networkSecurityGroups";
pub(crate) const ROUTE_TABLES: &str = "Microsoft.Network/routeTables";
pub(crate) const NAT_GATEWAYS: &str = "Microsoft.Network/natGateways";
pub(crate) const PUBLIC_IPS: &str = "Microsoft.Network/publicIPAddresses";
pub(crate) const LOAD_BALANCERS: &str = "Microsoft.Network/loadBalancers";
pub(crate) const INTERFACES: &str = "Microsoft.Network/networkInterfaces";
pub(crate) const PRIVATE_LINK_SERVICES: &str = "Microsoft.Network/privateLinkServices";
pub(crate) const DNS_ZONES: &str = "Microsoft.Network/privateDnsZones";
pub(crate) const DNS_LINKS: &str = "Microsoft.Network/privateDnsZones/virtualNetworkLinks";
pub(crate) const DISKS: &str = "Microsoft.Compute/disks";
pub(crate) const SNAPSHOTS: &str = "Microsoft.Compute/snapshots";
pub(crate) const STORAGE_ACCOUNTS: &str = "Microsoft.Storage/storageAccounts";
pub(crate) const MANAGED_CLUSTERS: &str = "Microsoft.ContainerService/managedClusters";
pub(crate) const AGENT_POOLS: &str = "Microsoft.ContainerService/managedClusters/agentPools";
pub(crate) const VIRTUAL_MACHINES: &str = "Microsoft.Compute/virtualMachines";
pub(crate) const SCALE_SETS: &str = "Microsoft.Compute/virtualMachineScaleSets";
pub(crate) const ROLE_ASSIGNMENTS: &str = "Microsoft.Authorization/roleAssignments";

/// The name and description of the security rule that admits SSH by default.
pub(crate) const SSH_RULE: &str = "allow_ssh";
pub(crate) const SSH_PURPOSE: &str = "Allow SSH from the virtual network";

/// The start of the labels and taints that AKS adds, and refuses to have removed.
pub(crate) const AKS_PREFIX: &str = "kubernetes.azure.com/";

/// The provider ID of the compute resource `id`. The cloud provider writes the group, and nothing
/// else, in lower case, and Nodes are matched byte for byte.
pub(crate) fn provider_id(id: &str) -> String {
    const GROUP_SEGMENT: usize = 4;
    let segments = id.split('/').enumerate();
    let segments = segments.map(|(index, segment)| match index {
        GROUP_SEGMENT => segment.to_lowercase(),
        _ => segment.to_owned(),
    });
    format!("azure://{}", Vec::from_iter(segments).join("/"))
}
