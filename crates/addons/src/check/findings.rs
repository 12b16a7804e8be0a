//! What would not work at a version, given the cluster as it is.

use super::Break;
use super::setup::{Place, Setup};
use super::timeline::{
    KEEP_PROVIDER, ONLY_EXTERNAL, PROVIDER_GONE, PROVIDER_OFF, REMOVALS, Setting, Volumes,
};
use crate::kubeadm::{EXTERNAL, Flags, IN_TREE, Process, VOLUME_PLUGIN};
use crate::objects::some_of;
use crate::{Component, Minor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    NoDriver(&'static Volumes),
    NoNodeManager,
    /// Kubelets would use the driver while the controller manager does not.
    UnevenMigration(&'static Volumes),
    NoVolumePlugin,
    ProviderOff,
    ProviderGone,
    OtherProvider,
    Removed(Setting),
}

pub(super) struct Finding {
    pub(super) cause: Cause,
    pub(super) places: Vec<Place>,
}

/// Each cause once, at the first version where it shows.
pub(super) fn along(setup: &Setup, way: &[Minor]) -> Vec<Break> {
    let mut told = Vec::new();
    let mut breaks = Vec::new();
    for version in way {
        for finding in at(setup, *version) {
            let subject = (finding.cause.subject(), setup.titles(&finding.places));
            if !told.contains(&subject) {
                let (code, message) = finding.cause.describe(setup);
                breaks.push(Break {
                    version: *version,
                    code,
                    message,
                    objects: subject.1.clone(),
                });
                told.push(subject);
            }
        }
    }
    breaks
}

pub(super) fn at(setup: &Setup, version: Minor) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut find = |cause, is_wrong: &dyn Fn(&Place, Flags) -> bool| {
        let places = setup
            .places()
            .filter(|place| is_wrong(place, setup.flags(place)));
        let places = Vec::from_iter(places.cloned());
        findings.extend((!places.is_empty()).then_some(Finding { cause, places }));
    };
    let is_live = setup.workload.is_some();
    let is_kubelet = |place: &Place| place.process == Process::Kubelet;

    for volumes in &setup.volumes {
        let will_migrate = |flags: Flags| volumes.are_migrated(flags, version);
        // Manifests need not show a driver that the cluster has long depended on.
        let starts_to_migrate = |place: &Place, flags: Flags| {
            let is_new = |now| is_live || !volumes.are_migrated(flags, now);
            will_migrate(flags)
                && setup
                    .volume_handlers()
                    .any(|(handler, now)| handler == place && is_new(now))
        };
        if !setup.installed.contains(&volumes.driver) {
            find(Cause::NoDriver(volumes), &starts_to_migrate);
        }
        if setup
            .places_of(Process::ControllerManager)
            .any(|place| !will_migrate(setup.flags(place)))
        {
            find(Cause::UnevenMigration(volumes), &|place, flags| {
                is_kubelet(place) && will_migrate(flags)
            });
        }
    }
    if is_live && !setup.installed.contains(&Component::NodeManager) {
        find(Cause::NoNodeManager, &|place, flags| {
            is_kubelet(place) && flags.provider() == Some(EXTERNAL)
        });
    }
    if needs_volume_plugin(setup) && setup.version() < PROVIDER_OFF {
        find(Cause::NoVolumePlugin, &|place, flags| {
            place.process == Process::ControllerManager
                && flags.provider() == Some(EXTERNAL)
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
    for (_, setting) in REMOVALS.into_iter().filter(|(since, _)| *since <= version) {
        find(Cause::Removed(setting), &|place, flags| {
            setting.is_on(place.process, flags)
        });
    }
    findings
}

/// Whether some process still runs an in-tree volume plug-in, which needs the controller manager's
/// Azure client.
pub(super) fn needs_volume_plugin(setup: &Setup) -> bool {
    setup.volumes.iter().any(|volumes| {
        setup
            .volume_handlers()
            .any(|(place, now)| !volumes.are_migrated(setup.flags(place), now))
    })
}

impl Cause {
    /// A gate that is first locked and then removed is one thing to mend, and so is the provider.
    fn subject(self) -> Self {
        match self {
            Self::Removed(Setting::GateOff(name)) => Self::Removed(Setting::Gate(name)),
            Self::ProviderOff => Self::ProviderGone,
            other => other,
        }
    }

    fn describe(self, setup: &Setup) -> (&'static str, String) {
        match self {
            Self::NoDriver(volumes) => ("DriverMissing", no_driver(volumes, setup)),
            Self::NoNodeManager => (
                "NodeManagerMissing",
                "new Nodes wait for a cloud-node-manager, and none is installed for them, so the rollout stalls".into(),
            ),
            Self::UnevenMigration(volumes) => (
                "MigrationUneven",
                format!("{} is off on the controller manager and on on kubelets, which then cannot mount {} volumes", volumes.gate, volumes.name),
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
            Self::Removed(Setting::Gate(name)) => ("GateRemoved", format!("the feature gate {name} is gone, and nothing starts that names it")),
            Self::Removed(Setting::GateOff(name)) => ("GateLocked", format!("the feature gate {name} can no longer be false")),
        }
    }
}

fn no_driver(volumes: &Volumes, setup: &Setup) -> String {
    let (name, driver) = (volumes.name, volumes.driver);
    let handed = format!(
        "{name} volumes are handed to {}",
        driver.driver().unwrap_or_default()
    );
    let Some(workload) = setup.workload else {
        return format!(
            "{handed}, which these files do not install (if it is there, say --installed {driver})"
        );
    };
    let state = match workload.has(driver) {
        true => {
            let nodes = Vec::from_iter(workload.nodes_without(driver).map(|node| &node.name));
            format!("has not registered on {}", some_of(&nodes))
        }
        false => "is not installed".to_owned(),
    };
    let users = workload
        .in_tree_volumes
        .get(&driver)
        .map_or(&[][..], Vec::as_slice);
    format!("{handed}, which {state}; this affects {}", some_of(users))
}
