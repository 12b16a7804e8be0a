//! Converts AzureCluster, AzureMachine and AzureMachinePool into Azure resources.

pub mod azure_json;
pub mod cluster;
pub mod machine;
mod network;
pub mod pool;
pub mod profile;
pub mod sizes;

use capz_arm_types::ArmId;

use crate::graph::{Resource, ResourceRecord, ResourceType};

pub use network::{Network, node_role_scope};

/// The 32-bit FNV-1a hash, from which upstream and Cluster API make names.
fn fnv1a(text: &str) -> u32 {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    text.bytes().fold(0x811c_9dc5, step)
}

/// The deletion of a machine or a pool: its `resources`, which end with the virtual machine or the
/// scale set, and then the roles that it granted. Azure would keep those forever. Nothing that lies in
/// `deleted_group` needs a request.
pub fn with_roles(
    mut resources: Vec<Resource>,
    records: &[ResourceRecord],
    deleted_group: Option<&ArmId>,
) -> Vec<Resource> {
    let roles = Vec::from_iter(ResourceRecord::written(
        records,
        ResourceType::RoleAssignment,
    ));
    if let Some(compute) = resources.last_mut() {
        // The nodes use their roles for as long as they run.
        compute
            .desired
            .depends_on
            .extend(roles.iter().map(|role| role.id().clone()));
    }
    let all = roles.into_iter().chain(resources);
    all.filter(|it| !deleted_group.is_some_and(|group| group.contains(it.id())))
        .collect()
}
