//! One planner for each kind: a function `plan(&Input) -> Plan`.
//!
//! | Kinds | Planner |
//! |---|---|
//! | AzureCluster, AzureMachine, AzureMachinePool, AzureMachinePoolMachine | `plan.rs` in the folders of [`self_managed`] |
//! | AzureManagedControlPlane, AzureManagedMachinePool | [`aks::plan`] |
//! | AzureASOManagedCluster, its control plane and its pools | [`embedded::plan`] |
//! | The service operator's kinds | [`aso::plan`] |

pub mod aks;
pub mod aso;
pub mod embedded;
pub mod self_managed;

use capz_api::cluster_api::Cluster;

/// Whether the controllers leave an object alone. `annotation` looks up one of the object's own.
pub fn is_paused<'a>(
    cluster: Option<&Cluster>,
    annotation: impl FnOnce(&str) -> Option<&'a str>,
) -> bool {
    cluster.is_some_and(Cluster::is_paused)
        || annotation(capz_api::names::annotation::PAUSED).is_some()
}
