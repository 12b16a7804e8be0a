//! The reason and message of the `CloudProviderReady` condition.

use capz_json::text;
use serde_json::Value;

use super::delivery::{self, Outcome};
use super::manifests::REVISION;
use super::objects::{join_first_few, name, title};
use super::{Component, Delivery, Facts, LABEL, MANAGED, Minor, Workload};

/// The reason of the condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Every requested component is in the workload cluster.
    Installed,
    /// The Cluster has no label, and has a provider of its own.
    NotManaged,
    Delivering,
    /// The control plane is leaving the in-tree provider, and the cloud controller starts after that.
    WaitingForInTreeProvider,
    NotInstalled,
    NotRunning,
    NodesWaiting,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Installed | Self::NotManaged)
    }

    /// Whether the problem needs the user's attention.
    pub fn is_warning(self) -> bool {
        matches!(self, Self::NotRunning | Self::NodesWaiting)
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    fn because(self, message: String) -> Status {
        Status {
            reason: self,
            message,
        }
    }
}

impl Status {
    /// For a Cluster without the label.
    pub fn of_unmanaged(facts: &Facts, workload: &Workload) -> Self {
        let remedy = format!("label the Cluster {LABEL}={MANAGED}, or install it yourself");
        if let Some(waiting) = nodes_waiting(facts, workload, &remedy) {
            return waiting;
        }
        let is_in_tree = delivery::in_tree(facts, workload).is_some();
        let found = (Component::ALL.into_iter())
            .filter(|component| component.image().is_some() && workload.has(*component));
        let found = found
            .map(Component::name)
            .chain(is_in_tree.then_some("the in-tree provider"));
        let found = match Vec::from_iter(found).join(", ") {
            none if none.is_empty() => "no component".to_owned(),
            some => some,
        };
        match is_in_tree || workload.has(Component::ControllerManager) {
            true => Reason::NotManaged.because(format!("the cluster has {found}")),
            false => Reason::NotInstalled.because(format!(
                "the cluster has {found}; for a cloud controller, {remedy}"
            )),
        }
    }
}

impl Delivery {
    /// Compares the workload cluster with this delivery.
    pub fn status(&self, facts: &Facts, workload: &Workload) -> Status {
        let missing = missing(self, workload);
        if !missing.is_empty() {
            let missing = join_first_few(&missing);
            let message = format!("waiting for the ClusterResourceSet to apply {missing}");
            return Reason::Delivering.because(message);
        }
        let remedy = "have the node manager delivered, or install it yourself";
        if let Some(waiting) = nodes_waiting(facts, workload, remedy) {
            return waiting;
        }
        let down = workload.parts.iter().filter(|part| part.is_down);
        let down = Vec::from_iter(down.map(|part| &part.title));
        if !down.is_empty() {
            let down = join_first_few(&down);
            let message = format!("no pod of {down} is available; look at its pods");
            return Reason::NotRunning.because(message);
        }
        for (component, outcome) in &self.outcomes {
            match outcome {
                Outcome::HeldBack(in_tree_user) if !facts.wants_in_tree => {
                    let message = format!("{component} starts once {in_tree_user} is gone");
                    return Reason::WaitingForInTreeProvider.because(message);
                }
                Outcome::Foreign(owner) if !workload.has(*component) => {
                    let message = format!("{component} is left to {owner}, and is not there");
                    return Reason::NotInstalled.because(message);
                }
                _ => {}
            }
        }
        Reason::Installed.because(summary(self, facts))
    }
}

/// The delivered objects that are absent or out of date. ServiceAccounts and RBAC are not checked.
fn missing(delivery: &Delivery, workload: &Workload) -> Vec<String> {
    const CHECKED_KINDS: [&str; 4] = ["Deployment", "DaemonSet", "CSIDriver", "StorageClass"];
    let is_checked = |object: &&Value| CHECKED_KINDS.contains(&text(&object["kind"]));
    let absent = delivery.objects().filter(is_checked).filter(|object| {
        !workload.parts.iter().any(|part| {
            object["kind"] == part.kind
                && name(object) == part.name
                && object["metadata"]["annotations"][REVISION] == part.revision
        })
    });
    absent.map(title).collect()
}

fn nodes_waiting(facts: &Facts, workload: &Workload, remedy: &str) -> Option<Status> {
    let nodes = workload.nodes_without(Component::NodeManager);
    let waiting = nodes.filter(|node| node.is_waiting);
    let waiting = Vec::from_iter(waiting.map(|node| &node.name));
    let remedy = match facts.foreign.components.get(&Component::NodeManager) {
        Some(owner) => &format!("see why {owner} has not installed it"),
        None => remedy,
    };
    let message = format!(
        "Nodes wait for a cloud provider, and no cloud-node-manager is installed for them ({}); {remedy}",
        join_first_few(&waiting)
    );
    (!waiting.is_empty()).then(|| Reason::NodesWaiting.because(message))
}

fn summary(delivery: &Delivery, facts: &Facts) -> String {
    let describe = |(component, outcome): (&Component, &Outcome)| match outcome {
        Outcome::Delivered(tag) if tag.is_empty() => {
            let classes = Vec::from_iter(delivery.objects.get(component)?.iter().map(name));
            Some(format!("{component} {}", classes.join(", ")))
        }
        Outcome::Delivered(tag) => Some(format!("{component} {tag}")),
        Outcome::Disabled => Some(format!("{component} is disabled")),
        Outcome::Foreign(owner) => Some(format!("{component} is left to {owner}")),
        Outcome::HeldBack(_) => Some(format!("{component} is held back by the in-tree provider")),
    };
    let newest = Minor::NEWEST;
    let too_new = facts.kubernetes.filter(|minor| *minor > newest);
    let unknown = too_new.map(|minor| {
        format!(
            "Kubernetes {minor} is unknown, so unpinned components get the versions for {newest}"
        )
    });
    Vec::from_iter(delivery.outcomes.iter().filter_map(describe).chain(unknown)).join("; ")
}
