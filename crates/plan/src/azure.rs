//! Azure API versions, resource types and naming conventions that several planners share.

use base64::prelude::{BASE64_STANDARD, Engine};

pub const RESOURCES_API: &str = "2021-04-01";
/// The API version for the network types that have no ASO object.
pub const NETWORK_API: &str = "2023-05-01";
pub const DNS_API: &str = "2024-06-01";
pub const COMPUTE_API: &str = "2024-03-01";
pub const DISK_API: &str = "2023-10-02";

pub const GROUPS: &str = "Microsoft.Resources/resourceGroups";
pub const NETWORKS: &str = "Microsoft.Network/virtualNetworks";
pub const SUBNETS: &str = "Microsoft.Network/virtualNetworks/subnets";
pub const PEERINGS: &str = "Microsoft.Network/virtualNetworks/virtualNetworkPeerings";
pub const SECURITY_GROUPS: &str = "Microsoft.Network/networkSecurityGroups";
pub const ROUTE_TABLES: &str = "Microsoft.Network/routeTables";
pub const NAT_GATEWAYS: &str = "Microsoft.Network/natGateways";
pub const PUBLIC_IPS: &str = "Microsoft.Network/publicIPAddresses";
pub const LOAD_BALANCERS: &str = "Microsoft.Network/loadBalancers";
pub const INTERFACES: &str = "Microsoft.Network/networkInterfaces";
pub const PRIVATE_LINK_SERVICES: &str = "Microsoft.Network/privateLinkServices";
pub const DNS_ZONES: &str = "Microsoft.Network/privateDnsZones";
pub const DNS_LINKS: &str = "Microsoft.Network/privateDnsZones/virtualNetworkLinks";
pub const DISKS: &str = "Microsoft.Compute/disks";
pub const SNAPSHOTS: &str = "Microsoft.Compute/snapshots";
pub const STORAGE_ACCOUNTS: &str = "Microsoft.Storage/storageAccounts";
pub const MANAGED_CLUSTERS: &str = "Microsoft.ContainerService/managedClusters";
pub const AGENT_POOLS: &str = "Microsoft.ContainerService/managedClusters/agentPools";
pub const VIRTUAL_MACHINES: &str = "Microsoft.Compute/virtualMachines";
pub const AVAILABILITY_SETS: &str = "Microsoft.Compute/availabilitySets";
pub const SCALE_SETS: &str = "Microsoft.Compute/virtualMachineScaleSets";
pub const ROLE_ASSIGNMENTS: &str = "Microsoft.Authorization/roleAssignments";

/// The name and description of the security rule that admits SSH by default.
pub const SSH_RULE: &str = "allow_ssh";
pub const SSH_PURPOSE: &str = "Allow SSH from the virtual network";

/// The prefix of the labels and taints that AKS adds, and refuses to have removed.
pub const AKS_PREFIX: &str = "kubernetes.azure.com/";

/// The provider ID of the compute resource `id`. The cloud provider writes the group, and nothing
/// else, in lower case, and Nodes are matched byte for byte.
pub fn provider_id(id: impl ToString) -> String {
    const GROUP_SEGMENT: usize = 4;
    let id = id.to_string();
    let segments = id.split('/').enumerate();
    let segments = segments.map(|(index, segment)| match index {
        GROUP_SEGMENT => segment.to_lowercase(),
        _ => segment.to_owned(),
    });
    format!("azure://{}", Vec::from_iter(segments).join("/"))
}

pub(crate) fn role_definition_id(subscription: &str, guid: &str) -> String {
    format!(
        "/subscriptions/{subscription}/providers/Microsoft.Authorization/roleDefinitions/{guid}"
    )
}

/// Decodes the output of `base64`, which is broken into lines.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}
