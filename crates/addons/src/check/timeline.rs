//! When Kubernetes migrated and removed each part of its Azure support.
//!
//! The dates of gates are from `pkg/features` of each minor's source. A gate that is GA is not always
//! locked yet. The dates of flags are from running each minor's programs.

use self::Setting::{Flag, Gate, GateOff};
use crate::kubeadm::Process::{ApiServer, ControllerManager, Kubelet};
use crate::kubeadm::{CLOUD_CONFIG, CLOUD_PROVIDER, Flags, Process, VOLUME_PLUGIN};
use crate::{Component, Minor};

/// From here the in-tree provider is off unless [`KEEP_PROVIDER`] is false, and the kubelet's built-in
/// ACR login is off unless [`KEEP_LOGIN`] is false.
pub(super) const PROVIDER_OFF: Minor = Minor(29);
pub(super) const PROVIDER_GONE: Minor = Minor(30);
pub(super) const ONLY_EXTERNAL: Minor = Minor(31);
pub(super) const KEEP_PROVIDER: &str = "DisableCloudProviders";
pub(super) const KEEP_LOGIN: &str = "DisableKubeletCloudCredentialProviders";
const ANY_MIGRATION: &str = "CSIMigration";
const ANY_MIGRATION_LOCKED: Minor = Minor(25);
const CREDENTIAL_PROVIDERS: &str = "KubeletCredentialProviders";
/// From here the controller manager accepts [`VOLUME_PLUGIN`] again, and ignores it.
const VOLUME_PLUGIN_IGNORED: Minor = Minor(32);

/// An in-tree volume type.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct VolumeType {
    /// Its field in a volume.
    pub(crate) name: &'static str,
    pub(crate) provisioner: &'static str,
    pub(crate) driver: Component,
    /// The feature gate for its CSI migration, which is on from `on_by_default` and forced from `locked`.
    pub(super) gate: &'static str,
    on_by_default: Minor,
    locked: Minor,
}

const DISKS: VolumeType = VolumeType {
    name: "azureDisk",
    provisioner: "kubernetes.io/azure-disk",
    driver: Component::DiskDriver,
    gate: "CSIMigrationAzureDisk",
    on_by_default: Minor(23),
    locked: Minor(25),
};
const FILES: VolumeType = VolumeType {
    name: "azureFile",
    provisioner: "kubernetes.io/azure-file",
    driver: Component::FileDriver,
    gate: "CSIMigrationAzureFile",
    on_by_default: Minor(24),
    locked: Minor(27),
};
pub(crate) const VOLUME_TYPES: [&VolumeType; 2] = [&DISKS, &FILES];

impl VolumeType {
    /// Whether a process with these flags delegates these volumes to the CSI driver.
    pub(super) fn are_migrated(&self, flags: Flags, version: Minor) -> bool {
        let is_allowed =
            version >= ANY_MIGRATION_LOCKED || flags.gate(ANY_MIGRATION) != Some(false);
        let default = version >= self.on_by_default;
        let is_chosen = flags.gate(self.gate).unwrap_or(default);
        version >= self.locked || (is_allowed && is_chosen)
    }
}

/// Something that a process refuses to start with, from some version on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Setting {
    Flag(Process, &'static str),
    /// A feature gate with either value, on any process.
    Gate(&'static str),
    GateOff(&'static str),
}

/// Each rejected setting with the first version that rejects it, oldest first.
const REMOVALS: [(Minor, Setting); 19] = [
    (DISKS.locked, GateOff(DISKS.gate)),
    (ANY_MIGRATION_LOCKED, GateOff(ANY_MIGRATION)),
    (Minor(26), GateOff(CREDENTIAL_PROVIDERS)),
    (FILES.locked, GateOff(FILES.gate)),
    (Minor(27), Gate(DISKS.gate)),
    (Minor(27), Gate(ANY_MIGRATION)),
    (Minor(28), Gate(CREDENTIAL_PROVIDERS)),
    (PROVIDER_GONE, Gate(FILES.gate)),
    (PROVIDER_GONE, Flag(ControllerManager, VOLUME_PLUGIN)),
    (
        PROVIDER_GONE,
        Flag(Kubelet, "azure-container-registry-config"),
    ),
    (ONLY_EXTERNAL, Gate("InTreePluginAzureDiskUnregister")),
    (ONLY_EXTERNAL, Gate("InTreePluginAzureFileUnregister")),
    (ONLY_EXTERNAL, GateOff(KEEP_PROVIDER)),
    (ONLY_EXTERNAL, GateOff(KEEP_LOGIN)),
    (Minor(33), Gate(KEEP_PROVIDER)),
    (Minor(33), Gate(KEEP_LOGIN)),
    (Minor(33), Flag(ApiServer, CLOUD_PROVIDER)),
    (Minor(33), Flag(ApiServer, CLOUD_CONFIG)),
    (Minor(34), Flag(Kubelet, CLOUD_CONFIG)),
];

impl Setting {
    pub(super) fn refused_by(version: Minor) -> impl Iterator<Item = Self> {
        let removed = REMOVALS
            .into_iter()
            .filter(move |(since, _)| *since <= version);
        removed.map(|(_, setting)| setting).filter(move |setting| {
            version < VOLUME_PLUGIN_IGNORED || *setting != Flag(ControllerManager, VOLUME_PLUGIN)
        })
    }

    pub(super) fn is_on(self, process: Process, flags: Flags) -> bool {
        match self {
            Self::Flag(of, name) => of == process && flags.get(name).is_some(),
            Self::Gate(name) => flags.gates().any(|(gate, _)| gate == name),
            Self::GateOff(name) => flags.gate(name) == Some(false),
        }
    }
}
