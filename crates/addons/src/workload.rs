//! What a workload cluster has of the cloud provider and the CSI drivers, and what in it still uses the
//! in-tree provider. The summary is built one object at a time.

use std::collections::{BTreeMap, BTreeSet};

use capz_json::{items, text};
use serde_json::Value;

use super::Component;
use super::check::timeline::VOLUME_TYPES;
use super::kubeadm::{CLOUD_PROVIDER, IN_TREE};
use super::manifests::{MANAGED_BY, OURS, REVISION};
use super::objects::{label, name};

pub(super) const OS: &str = "kubernetes.io/os";
pub(super) const LINUX: &str = "linux";
pub(super) const WINDOWS: &str = "windows";
pub(super) const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
pub(super) const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub(super) const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

/// A summary of a workload cluster's objects.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Whether some process keeps renewing the cloud controller's Lease.
    pub lease_is_held: bool,
    pub(super) parts: Vec<Part>,
    pub(super) nodes: Vec<Node>,
    /// Controller managers that run with the in-tree provider.
    pub(super) in_tree: Vec<String>,
    /// Objects that use in-tree volumes, keyed by the CSI driver that serves them after migration.
    pub(super) in_tree_volumes: BTreeMap<Component, Vec<String>>,
    /// PersistentVolumes whose node affinity uses a `failure-domain.beta.kubernetes.io` label.
    pub(super) beta_affinities: Vec<String>,
    /// The Azure container registries that pods pull from.
    pub(super) registries: BTreeSet<String>,
    /// Pairs of Node and driver, from the CSINodes.
    registered: BTreeSet<(String, String)>,
}

/// An object that belongs to a component. Every StorageClass counts, whoever provisions it.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) component: Component,
    pub(super) kind: String,
    pub(super) name: String,
    /// The kind, namespace and name, for messages.
    pub(super) title: String,
    pub(super) is_ours: bool,
    pub(super) revision: String,
    pub(super) is_default_class: bool,
    /// Whether its controller has reported that it wants pods and has none available.
    pub(super) is_down: bool,
    /// The OS that its pods select, if any.
    os: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) os: String,
    pub(super) is_control_plane: bool,
    /// Whether it still has the [`UNINITIALIZED`] taint, which the cloud provider removes.
    pub(super) is_waiting: bool,
}

impl Workload {
    /// Adds one object, of any kind, to the summary.
    pub fn add(&mut self, object: &Value) {
        let spec = &object["spec"];
        match text(&object["kind"]) {
            "Deployment" | "DaemonSet" => self.add_workload(object, &spec["template"]["spec"]),
            "Pod" => self.add_pod(object),
            "CSIDriver" => {
                let has_this_name = |driver: &Component| driver.driver() == Some(name(object));
                if let Some(driver) = Component::DRIVERS.into_iter().find(has_this_name) {
                    self.parts.push(Part::new(driver, object, &Value::Null));
                }
            }
            "StorageClass" => {
                let class = Part::new(Component::StorageClasses, object, &Value::Null);
                self.parts.push(class);
                self.add_volume(object, object);
            }
            "PersistentVolume" => {
                self.add_volume(object, spec);
                let affinity = spec["nodeAffinity"].to_string();
                if affinity.contains("failure-domain.beta.kubernetes.io/") {
                    self.beta_affinities.push(title(object));
                }
            }
            // No DaemonSet runs on a virtual Node.
            "Node" if label(object, "type") != Some("virtual-kubelet") => self.nodes.push(Node {
                name: name(object).to_owned(),
                os: label(object, OS).unwrap_or(LINUX).to_owned(),
                is_control_plane: label(object, CONTROL_PLANE_ROLE).is_some(),
                is_waiting: items(&spec["taints"]).any(|taint| taint["key"] == UNINITIALIZED),
            }),
            "CSINode" => {
                let pair = |driver: &Value| (name(object).into(), text(&driver["name"]).into());
                self.registered.extend(items(&spec["drivers"]).map(pair));
            }
            _ => {}
        }
    }

    fn add_workload(&mut self, object: &Value, pod: &Value) {
        let pulls = |component: &Component| images(pod).any(|image| component.is_pulled_by(image));
        let by_image = || Component::ALL.into_iter().find(pulls);
        if let Some(component) = Component::named(name(object)).or_else(by_image) {
            self.parts.push(Part::new(component, object, pod));
        }
    }

    fn add_pod(&mut self, pod: &Value) {
        let spec = &pod["spec"];
        if matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed") {
            return;
        }
        // Only bare and static pods count here. Any other pod is represented by its owner.
        if items(&pod["metadata"]["ownerReferences"]).all(|owner| owner["kind"] == "Node") {
            self.add_workload(pod, spec);
        }
        let flag = format!("--{CLOUD_PROVIDER}={IN_TREE}");
        let mut words = items(&spec["containers"])
            .filter(|container| container["name"] == "kube-controller-manager")
            .flat_map(|container| items(&container["command"]).chain(items(&container["args"])));
        if words.any(|word| *word == flag) {
            self.in_tree.push(title(pod));
        }
        items(&spec["volumes"]).for_each(|volume| self.add_volume(pod, volume));
        let hosts = images(spec).filter_map(|image| Some(image.split_once('/')?.0));
        let private = hosts.filter(|host| host.contains(".azurecr."));
        self.registries.extend(private.map(str::to_owned));
    }

    fn add_volume(&mut self, object: &Value, source: &Value) {
        for volumes in VOLUME_TYPES {
            if !source[volumes.name].is_null() || source["provisioner"] == volumes.provisioner {
                let users = self.in_tree_volumes.entry(volumes.driver).or_default();
                users.push(title(object));
            }
        }
    }

    pub(super) fn parts_of(&self, component: Component) -> impl Iterator<Item = &Part> {
        (self.parts.iter()).filter(move |part| part.component == component)
    }

    /// Whether something runs the component, whoever installed it.
    pub(super) fn has(&self, component: Component) -> bool {
        self.parts_of(component)
            .any(|part| part.kind != "CSIDriver")
            || (component == Component::ControllerManager && self.lease_is_held)
    }

    /// The Nodes that a driver has not registered on, or whose OS no node manager selects.
    pub(super) fn nodes_without(&self, component: Component) -> impl Iterator<Item = &Node> {
        let is_served = move |node: &Node| match component.driver() {
            Some(driver) => (self.registered).contains(&(node.name.clone(), driver.to_owned())),
            None => (self.parts_of(component))
                .any(|part| part.os.as_ref().is_none_or(|os| *os == node.os)),
        };
        self.nodes.iter().filter(move |node| !is_served(node))
    }
}

impl Part {
    fn new(component: Component, object: &Value, pod: &Value) -> Self {
        let (status, annotations) = (&object["status"], &object["metadata"]["annotations"]);
        let count = |fields: [&str; 2]| fields.iter().find_map(|field| status[field].as_u64());
        let wanted = count(["replicas", "desiredNumberScheduled"]).unwrap_or(0);
        let available = count(["availableReplicas", "numberAvailable"]).unwrap_or(0);
        let default_keys = [
            DEFAULT_CLASS,
            "storageclass.beta.kubernetes.io/is-default-class",
        ];
        Self {
            component,
            kind: text(&object["kind"]).to_owned(),
            name: name(object).to_owned(),
            title: title(object),
            is_ours: label(object, MANAGED_BY) == Some(OURS),
            revision: text(&annotations[REVISION]).to_owned(),
            is_default_class: default_keys.iter().any(|key| annotations[key] == "true"),
            is_down: wanted > 0 && available == 0,
            os: pod["nodeSelector"][OS].as_str().map(str::to_owned),
        }
    }
}

fn images(pod: &Value) -> impl Iterator<Item = &str> {
    let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    containers.map(|container| text(&container["image"]))
}

fn title(object: &Value) -> String {
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{} {namespace}/{}", text(&object["kind"]), name(object)),
        None => super::objects::title(object),
    }
}
