//! The components that we deliver, and how to recognise each one when someone else has installed it.

use std::fmt;
use std::str::FromStr;

/// An add-on that can be disabled, pinned to a version, or installed by someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Component {
    ControllerManager,
    NodeManager,
    DiskDriver,
    FileDriver,
    StorageClasses,
}

impl Component {
    pub(super) const ALL: [Self; 5] = [
        Self::ControllerManager,
        Self::NodeManager,
        Self::DiskDriver,
        Self::FileDriver,
        Self::StorageClasses,
    ];
    pub(super) const DRIVERS: [Self; 2] = [Self::DiskDriver, Self::FileDriver];

    /// The name used in annotations, flags and messages.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ControllerManager => "cloud-controller-manager",
            Self::NodeManager => "cloud-node-manager",
            Self::DiskDriver => "disk-driver",
            Self::FileDriver => "file-driver",
            Self::StorageClasses => "storage-classes",
        }
    }

    /// The last segment of its image's repository.
    pub(super) const fn image(self) -> Option<&'static str> {
        match self {
            Self::ControllerManager => Some("azure-cloud-controller-manager"),
            Self::NodeManager => Some("azure-cloud-node-manager"),
            Self::DiskDriver => Some("azuredisk-csi"),
            Self::FileDriver => Some("azurefile-csi"),
            Self::StorageClasses => None,
        }
    }

    /// Microsoft's Helm chart.
    pub(super) const fn chart(self) -> Option<&'static str> {
        match self {
            Self::ControllerManager | Self::NodeManager => Some("cloud-provider-azure"),
            Self::DiskDriver => Some("azuredisk-csi-driver"),
            Self::FileDriver => Some("azurefile-csi-driver"),
            Self::StorageClasses => None,
        }
    }

    /// The name of its CSIDriver object.
    pub(super) const fn driver(self) -> Option<&'static str> {
        match self {
            Self::DiskDriver => Some("disk.csi.azure.com"),
            Self::FileDriver => Some("file.csi.azure.com"),
            _ => None,
        }
    }

    /// The component that has a workload of this name in Microsoft's manifests.
    pub(super) fn named(workload: &str) -> Option<Self> {
        match workload {
            "cloud-controller-manager" => Some(Self::ControllerManager),
            "cloud-node-manager" | "cloud-node-manager-windows" => Some(Self::NodeManager),
            "csi-azuredisk-controller" | "csi-azuredisk-node" | "csi-azuredisk-node-win" => {
                Some(Self::DiskDriver)
            }
            "csi-azurefile-controller" | "csi-azurefile-node" | "csi-azurefile-node-win" => {
                Some(Self::FileDriver)
            }
            _ => None,
        }
    }

    /// Whether `text` names this component's image, in whichever registry.
    pub(super) fn is_pulled_by(self, text: &str) -> bool {
        let names = |image| [':', '@'].map(|end| format!("/{image}{end}"));
        (self.image().into_iter().flat_map(names)).any(|name| text.contains(&name))
    }
}

impl FromStr for Component {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|known| known.name() == text);
        found.ok_or_else(|| format!("give one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl serde::Serialize for Component {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
