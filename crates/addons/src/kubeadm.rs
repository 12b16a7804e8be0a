//! Command-line flags in Cluster API's kubeadm kinds: maps in v1beta1, lists in v1beta2.

use std::fmt;

use capz_json::{items, text};
use serde_json::Value;

use super::objects::at;

pub(super) const CLOUD_PROVIDER: &str = "cloud-provider";
pub(super) const CLOUD_CONFIG: &str = "cloud-config";
pub(super) const VOLUME_PLUGIN: &str = "external-cloud-volume-plugin";
pub(super) const FEATURE_GATES: &str = "feature-gates";
pub(super) const IN_TREE: &str = "azure";
pub(super) const EXTERNAL: &str = "external";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Process {
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
}

impl Process {
    pub(super) fn handles_volumes(self) -> bool {
        matches!(self, Self::ControllerManager | Self::Kubelet)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ApiServer => "API server",
            Self::ControllerManager => "controller manager",
            Self::Scheduler => "scheduler",
            Self::Kubelet => "kubelet",
        })
    }
}

/// The JSON pointer to an object's KubeadmConfigSpec, if its kind has one.
fn root(object: &Value) -> Option<&'static str> {
    match text(&object["kind"]) {
        "KubeadmControlPlane" => Some("/spec/kubeadmConfigSpec"),
        "KubeadmControlPlaneTemplate" => Some("/spec/template/spec/kubeadmConfigSpec"),
        "KubeadmConfigTemplate" => Some("/spec/template/spec"),
        "KubeadmConfig" => Some("/spec"),
        _ => None,
    }
}

/// The KubeadmConfigSpec of an object; null if it has none.
pub(super) fn spec(object: &Value) -> &Value {
    root(object).map_or(&Value::Null, |root| at(object, root))
}

/// The pointers to the flags of each process that an object configures.
pub(super) fn locations(object: &Value, control_plane: bool) -> Option<Vec<(Process, String)>> {
    let root = root(object)?;
    let server = |name| format!("{root}/clusterConfiguration/{name}/extraArgs");
    let kubelet = |stage| format!("{root}/{stage}Configuration/nodeRegistration/kubeletExtraArgs");
    let mut locations = Vec::new();
    if control_plane {
        locations.push((Process::ApiServer, server("apiServer")));
        locations.push((Process::ControllerManager, server("controllerManager")));
        locations.push((Process::Scheduler, server("scheduler")));
        if !spec(object)["initConfiguration"].is_null() {
            locations.push((Process::Kubelet, kubelet("init")));
        }
    }
    locations.push((Process::Kubelet, kubelet("join")));
    Some(locations)
}

/// The flags of one process.
#[derive(Clone, Copy)]
pub(super) struct Flags<'a>(pub(super) &'a Value);

impl<'a> Flags<'a> {
    pub(super) fn of_controller_manager(cluster_configuration: &'a Value) -> Self {
        Self(&cluster_configuration["controllerManager"]["extraArgs"])
    }

    /// Every value of a flag. A v1beta2 list may have the same flag more than once.
    fn all(self, name: &str) -> impl Iterator<Item = &'a str> {
        let listed = items(self.0).filter(move |flag| flag["name"] == name);
        let values = listed.map(|flag| &flag["value"]).chain(self.0.get(name));
        values.map(text)
    }

    pub(super) fn get(self, name: &str) -> Option<&'a str> {
        self.all(name).last()
    }

    pub(super) fn switch(self, name: &str) -> Option<bool> {
        self.get(name).and_then(boolean)
    }

    pub(super) fn provider(self) -> Option<&'a str> {
        self.get(CLOUD_PROVIDER)
    }

    pub(super) fn is_in_tree(self) -> bool {
        self.provider() == Some(IN_TREE)
    }

    pub(super) fn is_external(self) -> bool {
        self.provider() == Some(EXTERNAL)
    }

    /// Each `Name=value` of `--feature-gates`.
    pub(super) fn gates(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let entries = self.all(FEATURE_GATES).flat_map(|list| list.split(','));
        let pairs = entries.filter_map(|entry| entry.split_once('='));
        pairs.map(|(name, value)| (name.trim(), value.trim()))
    }

    pub(super) fn gate(self, name: &str) -> Option<bool> {
        let (_, value) = self.gates().filter(|(gate, _)| *gate == name).last()?;
        boolean(value)
    }
}

/// Parses a boolean in the spellings that Kubernetes' flags accept.
fn boolean(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}
