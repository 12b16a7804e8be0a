//! Which components a cluster gets from us, and why the others are left out.

use std::collections::BTreeMap;

use capz_api::Fault;
use serde_json::{Value, json};

use super::manifests::{self, Target};
use super::options::{Options, PREFIX};
use super::workload::{Part, WINDOWS};
use super::{Component, Facts, Minor, Workload};

/// An annotation that is changed to force a repair, because Cluster API reapplies a ClusterResourceSet
/// only when its content has changed.
pub const SERIAL: &str = "azure-addons.infrastructure.cluster.x-k8s.io/serial";

/// Whether a component is delivered, and if not, why.
#[derive(Clone, Debug)]
pub(super) enum Outcome {
    /// With this image tag. The StorageClasses have none.
    Delivered(String),
    Disabled,
    /// Installed by someone else, as the named object shows.
    Foreign(String),
    /// Held back, because the named object has the in-tree provider.
    HeldBack(String),
}

/// What a labelled Cluster's ClusterResourceSet should carry.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub(super) outcomes: BTreeMap<Component, Outcome>,
    pub(super) objects: BTreeMap<Component, Vec<Value>>,
}

impl Delivery {
    /// Decides what to deliver. A returned fault refers to the Cluster object.
    pub fn of(cluster: &Value, facts: &Facts, workload: &Workload) -> Result<Self, Fault> {
        let options = Options::of(cluster)?;
        let mut delivery = Self::default();
        for component in Component::ALL {
            let is_ours = workload.parts_of(component).any(|part| part.is_ours);
            let in_tree =
                in_tree(facts, workload).filter(|_| component == Component::ControllerManager);
            let target = || target(component, &options, facts, workload);
            let (outcome, objects) = if options.disabled.contains(&component) {
                (Outcome::Disabled, Vec::new())
            } else if component == Component::StorageClasses {
                let classes = delivery.classes(facts, workload);
                (Outcome::Delivered(String::new()), classes)
            } else if let Some(owner) = other_owner(component, facts, workload) {
                (Outcome::Foreign(owner), Vec::new())
            } else if let Some(in_tree_user) = in_tree {
                // If we delivered it earlier, scale it to zero. Omitting it would leave it running
                // alongside the in-tree provider that has been turned back on.
                let stopped = is_ours.then(target).transpose()?;
                let stopped = stopped.map(|target| manifests::controller_manager(&target, 0));
                (Outcome::HeldBack(in_tree_user), stopped.unwrap_or_default())
            } else {
                let target = target()?;
                let objects = manifests::of(component, &target);
                (Outcome::Delivered(target.tag.to_owned()), objects)
            };
            delivery.outcomes.insert(component, outcome);
            if !objects.is_empty() {
                let marked = objects.into_iter().map(manifests::with_markers);
                delivery.objects.insert(component, marked.collect());
            }
        }
        Ok(delivery)
    }

    /// The StorageClass of each driver, whoever installs the driver. The user's classes take
    /// precedence, both for a name and for being the default.
    fn classes(&self, facts: &Facts, workload: &Workload) -> Vec<Value> {
        let others: Vec<&Part> = (workload.parts_of(Component::StorageClasses))
            .filter(|class| !class.is_ours)
            .chain(&facts.foreign.classes)
            .collect();
        let is_default = !others.iter().any(|class| class.is_default_class);
        let is_served =
            |driver: &Component| self.objects.contains_key(driver) || workload.has(*driver);
        let is_free = |class: &Value| others.iter().all(|it| class["metadata"]["name"] != it.name);
        let drivers = Component::DRIVERS.into_iter().filter(is_served);
        let classes = drivers.map(|driver| manifests::storage_class(driver, is_default));
        classes.filter(is_free).collect()
    }

    /// What someone who reads only the objects would miss.
    pub fn notes(&self, facts: &Facts) -> Vec<String> {
        let left_out = self
            .outcomes
            .iter()
            .filter_map(|(component, outcome)| match outcome {
                Outcome::HeldBack(user) => Some(format!(
                    "{component} is held back while {user} has the in-tree provider"
                )),
                Outcome::Foreign(owner) => Some(format!("{component} is left to {owner}")),
                Outcome::Delivered(_) | Outcome::Disabled => None,
            });
        let unknown = facts.kubernetes.filter(|version| *version > Minor::NEWEST);
        let unknown = unknown.map(|version| {
            format!(
                "Kubernetes {version} is unknown, so it gets the versions for {}",
                Minor::NEWEST
            )
        });
        left_out.chain(unknown).collect()
    }

    /// Every object, in an order in which they can be applied.
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().flatten()
    }

    /// The data of the ClusterResourceSet's ConfigMap. A new `serial` makes Cluster API reapply all of
    /// it.
    pub fn content(&self, serial: &str) -> BTreeMap<String, String> {
        let document = |object: &Value| {
            let mut object = object.clone();
            object["metadata"]["annotations"][SERIAL] = json!(serial);
            format!("---\n{object}\n")
        };
        let file = |(component, objects): (&Component, &Vec<Value>)| {
            let documents = objects.iter().map(document).collect();
            (format!("{component}.yaml"), documents)
        };
        self.objects.iter().map(file).collect()
    }
}

/// Names the first object that shows that a controller manager has, or is about to have, the in-tree
/// provider.
pub(super) fn in_tree(facts: &Facts, workload: &Workload) -> Option<String> {
    let wanted = facts.wants_in_tree.then(|| "the control plane".to_owned());
    let mut running = facts.in_tree_machines.iter().chain(&workload.in_tree);
    wanted.or_else(|| running.next().cloned())
}

/// Names the object which shows that someone else installs `component`, if there is one.
fn other_owner(component: Component, facts: &Facts, workload: &Workload) -> Option<String> {
    let mut parts = workload.parts_of(component).peekable();
    // A controller may run outside the cluster, where only its Lease shows.
    let leased = (parts.peek().is_none() && workload.has(component))
        .then(|| "the holder of Lease kube-system/cloud-controller-manager".to_owned());
    let claimed = facts.foreign.components.get(&component).cloned();
    let others = parts.find(|part| !part.is_ours);
    let installed = others.map(|part| part.title.clone());
    claimed.or(installed).or(leased)
}

fn target<'a>(
    component: Component,
    options: &'a Options,
    facts: &'a Facts,
    workload: &Workload,
) -> Result<Target<'a>, Fault> {
    let tag = options.tag(component, facts.kubernetes).ok_or_else(|| {
        let oldest = Minor::OLDEST;
        let problem = match facts.kubernetes {
            Some(minor) => format!("Kubernetes {minor} is unknown, being older than {oldest}"),
            None => "the Kubernetes version is unknown".to_owned(),
        };
        let remedy = format!("set the annotation {PREFIX}{component} to a tag, or to disabled");
        Fault::new("", problem, remedy)
    })?;
    // Nothing is uninstalled, so what was once delivered for Windows is kept up to date.
    let mut parts = workload.parts_of(component);
    let had_windows = parts.any(|part| part.name.contains("-win"));
    Ok(Target {
        tag,
        options,
        facts,
        windows: facts.has_windows || had_windows || workload.nodes.iter().any(|n| n.os == WINDOWS),
        on_control_plane: facts.is_kubeadm || workload.nodes.iter().any(|n| n.is_control_plane),
    })
}
