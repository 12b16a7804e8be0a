//! The fields that Azure refuses to change, and those for which AKS rebuilds nodes. A `field` is a dotted
//! path from the top of the body.

use capz_arm_types::ArmId;

use crate::azure::{AGENT_POOLS, MANAGED_CLUSTERS, ROLE_ASSIGNMENTS};

/// Fields are named from below `properties`.
struct Limits {
    arm_type: &'static str,
    fixed: &'static [&'static str],
    replacing_nodes: &'static [&'static str],
}

const LIMITS: &[Limits] = &[
    Limits {
        arm_type: MANAGED_CLUSTERS,
        fixed: &[
            "dnsPrefix",
            "enableRBAC",
            "linuxProfile.adminUsername",
            "networkProfile.dnsServiceIP",
            "networkProfile.serviceCidr",
            "nodeResourceGroup",
        ],
        replacing_nodes: &[
            "httpProxyConfig",
            "networkProfile.networkDataplane",
            "networkProfile.networkPluginMode",
            "networkProfile.networkPolicy",
        ],
    },
    Limits {
        arm_type: AGENT_POOLS,
        fixed: &[
            "availabilityZones",
            "maxPods",
            "osDiskSizeGB",
            "osDiskType",
            "osType",
            "scaleSetPriority",
            "type",
            "vmSize",
            "vnetSubnetID",
        ],
        replacing_nodes: &["enableFIPS", "orchestratorVersion", "osSKU"],
    },
    Limits {
        arm_type: ROLE_ASSIGNMENTS,
        fixed: &["principalId", "roleDefinitionId"],
        replacing_nodes: &[],
    },
];

pub fn is_immutable(id: &ArmId, field: &str) -> bool {
    field == "location" || is_listed(id, field, |row| row.fixed)
}

pub fn replaces_nodes(id: &ArmId, field: &str) -> bool {
    is_listed(id, field, |row| row.replacing_nodes)
}

fn is_listed(id: &ArmId, field: &str, list: fn(&Limits) -> &'static [&'static str]) -> bool {
    let rows = LIMITS.iter().filter(|row| id.has_type(row.arm_type));
    let listed = rows.flat_map(list);
    let mut rests = listed.filter_map(|it| field.strip_prefix("properties.")?.strip_prefix(it));
    rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
}
