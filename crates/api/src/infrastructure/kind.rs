//! The list of our kinds.

use std::fmt;

use kube_core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::{GROUP, LIST_VERSION, VERSION};

/// A kind of group `infrastructure.cluster.x-k8s.io` that we serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Cluster,
    ClusterTemplate,
    ClusterIdentity,
    Machine,
    MachineTemplate,
    MachinePool,
    MachinePoolMachine,
    ManagedCluster,
    ManagedClusterTemplate,
    ManagedControlPlane,
    ManagedControlPlaneTemplate,
    ManagedMachinePool,
    ManagedMachinePoolTemplate,
    AsoManagedCluster,
    AsoManagedClusterTemplate,
    AsoManagedControlPlane,
    AsoManagedControlPlaneTemplate,
    AsoManagedMachinePool,
    AsoManagedMachinePoolTemplate,
}

impl Kind {
    pub const ALL: [Self; 19] = [
        Self::Cluster,
        Self::ClusterTemplate,
        Self::ClusterIdentity,
        Self::Machine,
        Self::MachineTemplate,
        Self::MachinePool,
        Self::MachinePoolMachine,
        Self::ManagedCluster,
        Self::ManagedClusterTemplate,
        Self::ManagedControlPlane,
        Self::ManagedControlPlaneTemplate,
        Self::ManagedMachinePool,
        Self::ManagedMachinePoolTemplate,
        Self::AsoManagedCluster,
        Self::AsoManagedClusterTemplate,
        Self::AsoManagedControlPlane,
        Self::AsoManagedControlPlaneTemplate,
        Self::AsoManagedMachinePool,
        Self::AsoManagedMachinePoolTemplate,
    ];

    /// The name in a manifest's `kind`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cluster => "AzureCluster",
            Self::ClusterTemplate => "AzureClusterTemplate",
            Self::ClusterIdentity => "AzureClusterIdentity",
            Self::Machine => "AzureMachine",
            Self::MachineTemplate => "AzureMachineTemplate",
            Self::MachinePool => "AzureMachinePool",
            Self::MachinePoolMachine => "AzureMachinePoolMachine",
            Self::ManagedCluster => "AzureManagedCluster",
            Self::ManagedClusterTemplate => "AzureManagedClusterTemplate",
            Self::ManagedControlPlane => "AzureManagedControlPlane",
            Self::ManagedControlPlaneTemplate => "AzureManagedControlPlaneTemplate",
            Self::ManagedMachinePool => "AzureManagedMachinePool",
            Self::ManagedMachinePoolTemplate => "AzureManagedMachinePoolTemplate",
            Self::AsoManagedCluster => "AzureASOManagedCluster",
            Self::AsoManagedClusterTemplate => "AzureASOManagedClusterTemplate",
            Self::AsoManagedControlPlane => "AzureASOManagedControlPlane",
            Self::AsoManagedControlPlaneTemplate => "AzureASOManagedControlPlaneTemplate",
            Self::AsoManagedMachinePool => "AzureASOManagedMachinePool",
            Self::AsoManagedMachinePoolTemplate => "AzureASOManagedMachinePoolTemplate",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// The kind of `object`, if its group and kind are ours.
    pub fn of(object: &Value) -> Option<Self> {
        Self::named(object["kind"].as_str()?).filter(|_| capz_json::group_of(object) == GROUP)
    }

    pub fn api_resource(self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, self.name()))
    }

    pub fn plural(self) -> String {
        self.api_resource().plural
    }

    /// The served versions. But for AzureCluster's, they share one schema and need no conversion.
    pub fn versions(self) -> &'static [&'static str] {
        if self.embeds_resources() {
            &["v1alpha1", VERSION]
        } else if self == Self::Cluster {
            &[VERSION, LIST_VERSION]
        } else {
            &[VERSION]
        }
    }

    pub fn is_template(self) -> bool {
        self.name().ends_with("Template")
    }

    /// Whether its objects have a status, which a controller writes.
    pub fn has_status(self) -> bool {
        !self.is_template() || self == Self::MachineTemplate
    }

    /// Whether this is one of the AzureASOManaged kinds, which hold whole ASO objects.
    pub fn embeds_resources(self) -> bool {
        self.name().starts_with("AzureASO")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
