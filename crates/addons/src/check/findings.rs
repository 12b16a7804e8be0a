//! Finds the kubeadm flags and missing components that would break a cluster at a Kubernetes version.

use super::Break;
use super::model::{ClusterModel, FlagLocation};
use super::timeline::{
    KEEP_PROVIDER, ONLY_EXTERNAL, PROVIDER_GONE, PROVIDER_OFF, Setting, VolumeType,
};
use crate::kubeadm::{EXTERNAL, Flags, IN_TREE, Process, VOLUME_PLUGIN};
use crate::objects::join_first_few;
use crate::{Component, Minor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    NoDriver(&'static VolumeType),
    NoNodeManager,
    /// Kubelets would use the driver while the controller manager does not.
    UnevenMigration(&'static VolumeType),
    NoVolumePlugin,
    ProviderOff,
    ProviderGone,
    OtherProvider,
    Removed(Setting),
}

/// One cause of breakage, and the sets of flags that have it.
pub(super) struct Finding {
    pub(super) cause: Cause,
    pub(super) locations: Vec<FlagLocation>,
}

/// The breaks along an upgrade path. Each cause is reported once, at the first version it affects.
pub(super) fn for_upgrade(model: &ClusterModel, path: &[Minor]) -> Vec<Break> {
    let mut reported = Vec::new();
    let mut breaks = Vec::new();
    for version in path {
        for finding in at(model, *version) {
            let dedup_key = (finding.cause.dedup_key(), model.titles(&finding.locations));
            if !reported.contains(&dedup_key) {
                let (code, message) = finding.cause.describe(model);
                breaks.push(Break {
                    version: *version,
                    code,
                    message,
                    objects: dedup_key.1.clone(),
                });
                reported.push(dedup_key);
            }
        }
    }
    breaks
}

/// Everything that would break at `version` with the model's present flags and components.
pub(super) fn at(model: &ClusterModel, version: Minor) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut find = |cause, is_wrong: &dyn Fn(&FlagLocation, Flags) -> bool| {
        let is_wrong = |location: &&FlagLocation| is_wrong(location, model.flags(location));
        let locations = Vec::from_iter(model.locations().filter(is_wrong).cloned());
        findings.extend((!locations.is_empty()).then_some(Finding { cause, locations }));
    };
    let is_live = model.workload.is_some();
    let is_kubelet = |location: &FlagLocation| location.process == Process::Kubelet;

    for volumes in &model.volumes {
        let will_migrate = |flags: Flags| volumes.are_migrated(flags, version);
        // When only manifests are checked, assume that already migrated volumes have their driver.
        let starts_to_migrate = |location: &FlagLocation, flags: Flags| {
            let is_new = |now| is_live || !volumes.are_migrated(flags, now);
            let mut handlers = model.volume_handlers();
            will_migrate(flags) && handlers.any(|(handler, now)| handler == location && is_new(now))
        };
        if !model.installed.contains(&volumes.driver) {
            find(Cause::NoDriver(volumes), &starts_to_migrate);
        }
        if !model.flags_of(Process::ControllerManager).all(will_migrate) {
            find(Cause::UnevenMigration(volumes), &|location, flags| {
                is_kubelet(location) && will_migrate(flags)
            });
        }
    }
    if is_live && !model.installed.contains(&Component::NodeManager) {
        find(Cause::NoNodeManager, &|location, flags| {
            is_kubelet(location) && flags.is_external()
        });
    }
    if needs_volume_plugin(model) && model.version() < PROVIDER_OFF {
        find(Cause::NoVolumePlugin, &|location, flags| {
            location.process == Process::ControllerManager
                && flags.is_external()
                && flags.get(VOLUME_PLUGIN) != Some(IN_TREE)
        });
    }
    if version >= PROVIDER_GONE {
        find(Cause::ProviderGone, &|_, flags| flags.is_in_tree());
    } else if version >= PROVIDER_OFF {
        find(Cause::ProviderOff, &|_, flags| {
            flags.is_in_tree() && flags.gate(KEEP_PROVIDER) != Some(false)
        });
    }
    if version >= ONLY_EXTERNAL {
        find(Cause::OtherProvider, &|_, flags| {
            !matches!(flags.provider(), None | Some("" | EXTERNAL | IN_TREE))
        });
    }
    for setting in Setting::refused_by(version) {
        find(Cause::Removed(setting), &|location, flags| {
            setting.is_on(location.process, flags)
        });
    }
    findings
}

/// Whether some process still runs an in-tree volume plug-in, which needs the controller manager's
/// Azure client.
pub(super) fn needs_volume_plugin(model: &ClusterModel) -> bool {
    model.volumes.iter().any(|volumes| {
        let mut handlers = model.volume_handlers();
        handlers.any(|(location, now)| !volumes.are_migrated(model.flags(location), now))
    })
}

impl Cause {
    /// The key for deduplication. A gate that is first locked and then removed needs only one fix, and
    /// so does the provider, which is first disabled and then removed.
    fn dedup_key(self) -> Self {
        match self {
            Self::Removed(Setting::GateOff(name)) => Self::Removed(Setting::Gate(name)),
            Self::ProviderOff => Self::ProviderGone,
            other => other,
        }
    }

    fn describe(self, model: &ClusterModel) -> (&'static str, String) {
        match self {
            Self::NoDriver(volumes) => ("DriverMissing", no_driver(volumes, model)),
            Self::NoNodeManager => (
                "NodeManagerMissing",
                "new Nodes wait for a cloud-node-manager, and none is installed for them, so the rollout stalls".into(),
            ),
            Self::UnevenMigration(volumes) => (
                "MigrationUneven",
                format!("{} is off on the controller manager but enabled on kubelets, which then cannot mount {} volumes", volumes.gate, volumes.name),
            ),
            Self::NoVolumePlugin => (
                "VolumePluginMissing",
                format!("some in-tree volumes are not migrated yet, and without --{VOLUME_PLUGIN}={IN_TREE} an external controller manager cannot create or attach them"),
            ),
            Self::ProviderOff => (
                "ProviderDisabled",
                format!("the in-tree provider is off by default and gone in {PROVIDER_GONE}, so nothing starts with --cloud-provider={IN_TREE}"),
            ),
            Self::ProviderGone => (
                "ProviderRemoved",
                format!("the in-tree provider is gone, so nothing starts with --cloud-provider={IN_TREE}"),
            ),
            Self::OtherProvider => ("ProviderRefused", format!("--cloud-provider may only be empty or {EXTERNAL}")),
            Self::Removed(Setting::Flag(process, name)) => ("FlagRemoved", format!("the {process} does not start with --{name}")),
            Self::Removed(Setting::Gate(name)) => ("GateRemoved", format!("the feature gate {name} is gone, and a process that sets it does not start")),
            Self::Removed(Setting::GateOff(name)) => ("GateLocked", format!("the feature gate {name} can no longer be false")),
        }
    }
}

fn no_driver(volumes: &VolumeType, model: &ClusterModel) -> String {
    let (name, driver) = (volumes.name, volumes.driver);
    let csi_driver = driver.driver().unwrap_or_default();
    let handed = format!("{name} volumes are handed to {csi_driver}");
    let Some(workload) = model.workload else {
        return format!(
            "{handed}, which these files do not install (if it is already installed, pass --installed {driver})"
        );
    };
    let state = match workload.has(driver) {
        true => {
            let nodes = Vec::from_iter(workload.nodes_without(driver).map(|node| &node.name));
            format!("has not registered on {}", join_first_few(&nodes))
        }
        false => "is not installed".to_owned(),
    };
    let users = workload.in_tree_volumes.get(&driver);
    let users = join_first_few(users.map_or(&[][..], Vec::as_slice));
    format!("{handed}, which {state}; this affects {users}")
}
