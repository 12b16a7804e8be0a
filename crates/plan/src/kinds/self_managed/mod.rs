//! From AzureCluster, AzureMachine and AzureMachinePool to the Azure resources that they stand for.

pub mod azure_json;
pub mod cluster;
pub mod machine;
mod network;
pub mod pool;
pub mod profile;
pub mod sizes;

pub use network::{NETWORK_API, Network, node_role_scope};

/// The 32-bit FNV-1a hash, from which upstream and Cluster API make names.
fn fnv1a(text: &str) -> u32 {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    text.bytes().fold(0x811c_9dc5, step)
}
