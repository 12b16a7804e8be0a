//! The fields that Azure refuses to change, and those for which AKS rebuilds nodes. A `field` is a dotted
//! path from the top of the body.

use capz_arm_types::ArmId;

use crate::azure::{AGENT_POOLS, MANAGED_CLUSTERS, ROLE_ASSIGNMENTS};

/// The special fields of one Azure type. Their paths start below `properties`.
struct FieldEffects {
    arm_type: &'static str,
    immutable: &'static [&'static str],
    replacing_nodes: &'static [&'static str],
}

const FIELD_EFFECTS: &[FieldEffects] = &[
    FieldEffects {
        arm_type: MANAGED_CLUSTERS,
        immutable: &[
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
    FieldEffects {
        arm_type: AGENT_POOLS,
        immutable: &[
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
    FieldEffects {
        arm_type: ROLE_ASSIGNMENTS,
        immutable: &["principalId", "roleDefinitionId"],
        replacing_nodes: &[],
    },
];

pub fn is_immutable(id: &ArmId, field: &str) -> bool {
    field == "location" || is_listed(id, field, |row| row.immutable)
}

pub fn replaces_nodes(id: &ArmId, field: &str) -> bool {
    is_listed(id, field, |row| row.replacing_nodes)
}

fn is_listed(id: &ArmId, field: &str, list: fn(&FieldEffects) -> &'static [&'static str]) -> bool {
    let rows = FIELD_EFFECTS.iter().filter(|row| id.has_type(row.arm_type));
    let listed = rows.flat_map(list);
    let mut rests = listed.filter_map(|it| field.strip_prefix("properties.")?.strip_prefix(it));
    rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
}
