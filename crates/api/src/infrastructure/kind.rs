//! The list of our kinds.

use std::fmt;

use kube_core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::{GROUP, LIST_VERSION, VERSION};

/// Declares [`Kind`] from one list of variants and their names, so that `Kind::ALL` cannot miss one.
macro_rules! kinds {
    ($($variant:ident = $name:literal,)+) => {
        /// A kind of group `infrastructure.cluster.x-k8s.io` that we serve.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($variant),+ }

        impl Kind {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$variant),+];

            /// The name in a manifest's `kind`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }
        }
    };
}

kinds! {
    Cluster = "AzureCluster",
    ClusterTemplate = "AzureClusterTemplate",
    ClusterIdentity = "AzureClusterIdentity",
    Machine = "AzureMachine",
    MachineTemplate = "AzureMachineTemplate",
    MachinePool = "AzureMachinePool",
    MachinePoolMachine = "AzureMachinePoolMachine",
    ManagedCluster = "AzureManagedCluster",
    ManagedClusterTemplate = "AzureManagedClusterTemplate",
    ManagedControlPlane = "AzureManagedControlPlane",
    ManagedControlPlaneTemplate = "AzureManagedControlPlaneTemplate",
    ManagedMachinePool = "AzureManagedMachinePool",
    ManagedMachinePoolTemplate = "AzureManagedMachinePoolTemplate",
    AsoManagedCluster = "AzureASOManagedCluster",
    AsoManagedClusterTemplate = "AzureASOManagedClusterTemplate",
    AsoManagedControlPlane = "AzureASOManagedControlPlane",
    AsoManagedControlPlaneTemplate = "AzureASOManagedControlPlaneTemplate",
    AsoManagedMachinePool = "AzureASOManagedMachinePool",
    AsoManagedMachinePoolTemplate = "AzureASOManagedMachinePoolTemplate",
}

impl Kind {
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

    /// The served versions. Except for AzureCluster's, they share one schema and need no conversion.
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
