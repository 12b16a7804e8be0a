//! The types of resource that we write or delete directly.
//!
//! To add one, add a row to the table below. The compiler then asks for its place in the order of
//! deletion.

use capz_api::names::condition::*;
use capz_arm_types::ArmId;

use crate::azure::*;

macro_rules! resource_types {
    ($($name:ident: $arm_type:expr, $api_version:expr, $condition:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ResourceType { $($name,)* }

        impl ResourceType {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn arm_type(self) -> &'static str {
                match self { $(Self::$name => $arm_type,)* }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$name => $api_version,)* }
            }

            /// The condition of the owner that reports on resources of this type.
            pub fn condition(self) -> &'static str {
                match self { $(Self::$name => $condition,)* }
            }
        }
    };
}

resource_types! {
    Group: GROUPS, RESOURCES_API, RESOURCE_GROUP_READY;
    VirtualNetwork: NETWORKS, NETWORK_API, VNET_READY;
    Subnet: SUBNETS, NETWORK_API, SUBNETS_READY;
    Peering: PEERINGS, NETWORK_API, VNET_PEERING_READY;
    SecurityGroup: SECURITY_GROUPS, NETWORK_API, SECURITY_GROUPS_READY;
    RouteTable: ROUTE_TABLES, NETWORK_API, ROUTE_TABLES_READY;
    NatGateway: NAT_GATEWAYS, NETWORK_API, NAT_GATEWAYS_READY;
    PublicIp: PUBLIC_IPS, NETWORK_API, PUBLIC_IPS_READY;
    LoadBalancer: LOAD_BALANCERS, NETWORK_API, LOAD_BALANCERS_READY;
    InboundNatRule: "Microsoft.Network/loadBalancers/inboundNatRules", NETWORK_API, INBOUND_NAT_RULES_READY;
    NetworkInterface: INTERFACES, NETWORK_API, NETWORK_INTERFACES_READY;
    PrivateLinkService: PRIVATE_LINK_SERVICES, NETWORK_API, READY;
    DnsZone: DNS_ZONES, DNS_API, PRIVATE_DNS_ZONE_READY;
    DnsLink: DNS_LINKS, DNS_API, PRIVATE_DNS_LINK_READY;
    DnsRecordV4: "Microsoft.Network/privateDnsZones/A", DNS_API, PRIVATE_DNS_RECORD_READY;
    DnsRecordV6: "Microsoft.Network/privateDnsZones/AAAA", DNS_API, PRIVATE_DNS_RECORD_READY;
    Disk: DISKS, DISK_API, DISKS_READY;
    Snapshot: SNAPSHOTS, DISK_API, READY;
    StorageAccount: STORAGE_ACCOUNTS, "2023-05-01", READY;
    AvailabilitySet: "Microsoft.Compute/availabilitySets", COMPUTE_API, AVAILABILITY_SET_READY;
    VirtualMachine: VIRTUAL_MACHINES, COMPUTE_API, VM_RUNNING;
    VmExtension: "Microsoft.Compute/virtualMachines/extensions", COMPUTE_API, VM_EXTENSIONS_READY;
    Tags: "Microsoft.Resources/tags", RESOURCES_API, TAGS_READY;
    ScaleSet: SCALE_SETS, COMPUTE_API, SCALE_SET_RUNNING;
    ScaleSetInstance: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines", COMPUTE_API, VM_RUNNING;
    RoleAssignment: ROLE_ASSIGNMENTS, "2022-04-01", ROLE_ASSIGNMENT_READY;
}

impl ResourceType {
    pub fn of(id: &ArmId) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|type_| id.has_type(type_.arm_type()))
    }

    /// The types that a resource of this type may refer to, and that must therefore be deleted after
    /// it. `None` for a type that a cluster's deletion does not search for, because it is deleted
    /// with its parent or with the object that created it.
    fn uses(self) -> Option<&'static [Self]> {
        use ResourceType::*;
        Some(match self {
            // A Flexible scale set deletes its own virtual machines.
            ScaleSet => &[VirtualMachine],
            VirtualMachine => &[NetworkInterface, Disk, AvailabilitySet, StorageAccount],
            PrivateLinkService => &[NetworkInterface],
            NetworkInterface => &[LoadBalancer],
            LoadBalancer => &[Subnet],
            Peering | Subnet => &[VirtualNetwork],
            DnsLink => &[DnsZone, VirtualNetwork],
            VirtualNetwork => &[NatGateway, SecurityGroup, RouteTable],
            NatGateway => &[PublicIp],
            PublicIp | SecurityGroup | RouteTable | DnsZone | Disk | Snapshot | StorageAccount
            | AvailabilitySet => &[Group],
            Group => &[],
            InboundNatRule | DnsRecordV4 | DnsRecordV6 | VmExtension | Tags | ScaleSetInstance
            | RoleAssignment => return None,
        })
    }

    /// The round in which resources of this type are deleted: one later than any type that uses it.
    pub(crate) fn deletion_round(self) -> Option<usize> {
        self.uses()?;
        let users = Self::ALL
            .iter()
            .filter(|user| user.uses().is_some_and(|uses| uses.contains(&self)));
        Some(
            users
                .filter_map(|user| user.deletion_round())
                .max()
                .map_or(0, |latest| latest + 1),
        )
    }

    /// Whether a subnet needs resources of this type, directly or through others.
    pub(crate) fn outlasts_subnets(self) -> bool {
        self.deletion_round() >= Self::Subnet.deletion_round()
    }
}
