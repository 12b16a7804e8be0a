//! The order of a safe upgrade: components, then the control plane, then the workers.

use std::collections::BTreeSet;

use serde::Serialize;

use super::edits::{Edit, StepBuilder};
use super::findings::{self, Cause, Finding};
use super::model::{ClusterModel, FlagLocation};
use super::timeline::Setting;
use crate::kubeadm::{CLOUD_CONFIG, CLOUD_PROVIDER, EXTERNAL, IN_TREE, Process, VOLUME_PLUGIN};
use crate::options::PREFIX;
use crate::{Component, LABEL, MANAGED, Minor, Workload};

/// One step of an upgrade. It must be complete before the next one starts.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub action: Action,
    pub title: String,
    pub edits: Vec<Edit>,
    /// What to do, or to wait for, after the edits.
    pub then: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Action {
    /// Complete when these components are running.
    Install { components: Vec<Component> },
    /// The edits roll the control plane.
    EditControlPlane,
    /// The machines of these groups must be replaced after the edits.
    EditWorkers { replace: Vec<String> },
    /// Upgrade to each of these versions in turn.
    Upgrade { versions: Vec<Minor> },
}

pub(super) fn for_upgrade(model: ClusterModel, path: &[Minor], external: bool) -> Vec<Step> {
    let mut builder = StepBuilder {
        model,
        edits: Vec::new(),
        steps: Vec::new(),
    };
    for (index, version) in path.iter().enumerate() {
        builder.prepare(*version, external && index == 0);
        builder.upgrade(*version);
    }
    builder.steps
}

impl StepBuilder<'_> {
    /// Adds the steps that fix, at the current version, everything that `version` would break.
    fn prepare(&mut self, version: Minor, external: bool) {
        let model = &self.model;
        let found = findings::at(model, version);
        let is_forced = |f: &Finding| matches!(f.cause, Cause::ProviderOff | Cause::ProviderGone);
        let is_in_tree = model.locations().any(|at| model.flags(at).is_in_tree());
        let goes_external = found.iter().any(is_forced) || (external && is_in_tree);

        let mut needed = BTreeSet::from_iter(found.iter().filter_map(|f| match f.cause {
            Cause::NoDriver(volumes) => Some(volumes.driver),
            Cause::NoNodeManager => Some(Component::NodeManager),
            _ => None,
        }));
        if goes_external {
            needed.extend(model.volumes.iter().map(|volumes| volumes.driver));
            needed.insert(Component::NodeManager);
        }
        needed.retain(|component| !model.installed.contains(component));
        if !needed.is_empty() {
            self.install(needed);
        }
        if goes_external {
            self.go_external();
        }

        for workers in [false, true] {
            for Finding { cause, locations } in findings::at(&self.model, version) {
                let control_plane = self.model.groups[0].locations.clone();
                let is_due = |location: &&FlagLocation| control_plane.contains(location) != workers;
                for location in locations.iter().filter(is_due) {
                    self.fix(cause, location);
                }
            }
            let whose = if workers { "workers" } else { "control plane" };
            self.finish_step(workers, format!("Prepare the {whose} for {version}"));
        }
    }

    fn install(&mut self, components: BTreeSet<Component>) {
        let names = Vec::from_iter(components.iter().map(|component| component.name())).join(", ");
        let has_driver = Component::DRIVERS.iter().any(|d| components.contains(d));
        let has_node_manager = components.contains(&Component::NodeManager);
        let waits = [
            has_driver.then_some("every CSINode lists the drivers"),
            has_node_manager.then_some("cloud-node-manager runs on every Node"),
        ];
        let waits = Vec::from_iter(waits.into_iter().flatten()).join(" and ");
        let then = format!("Wait until {waits}.");
        self.deliver(components, format!("Install {names}"), &then);
    }

    /// Adds an install step. A component that someone else installs gets no edit: the step only waits
    /// for it.
    fn deliver(&mut self, components: BTreeSet<Component>, title: String, then: &str) {
        let model = &self.model;
        let is_installed_by_others = |component: &Component| {
            let is_foreign =
                |workload: &Workload| workload.parts_of(*component).any(|part| !part.is_ours);
            model.facts.foreign.components.contains_key(component)
                || model.workload.is_some_and(is_foreign)
        };
        let ours = components.iter().filter(|component| {
            !is_installed_by_others(component) && !model.installed.contains(component)
        });
        for component in Vec::from_iter(ours) {
            self.set_on_cluster("labels", LABEL, Some(MANAGED));
            if self.model.options.disabled.remove(component) {
                self.set_on_cluster("annotations", &format!("{PREFIX}{component}"), None);
            }
        }
        self.model.installed.extend(&components);
        let components = Vec::from_iter(components);
        self.push(Action::Install { components }, title, then);
    }

    /// Adds the steps to the external provider: control plane, cloud controller, then workers.
    fn go_external(&mut self) {
        let needs_plugin = findings::needs_volume_plugin(&self.model);
        let groups = self.model.groups.clone();
        let mut had_controller = false;
        for location in &groups[0].locations {
            let is_in_tree = self.model.flags(location).is_in_tree();
            had_controller |= is_in_tree && location.process == Process::ControllerManager;
            self.switch_to_external(location, needs_plugin);
        }
        self.finish_step(false, "Switch the control plane to the external provider");

        let controller = Component::ControllerManager;
        if had_controller || !self.model.installed.contains(&controller) {
            let then = "With the label it starts by itself, once no machine of the control plane has the in-tree provider; \
                start one of your own no earlier. Wait until it runs: until then, load balancers and routes are not updated.";
            self.deliver([controller].into(), format!("Start {controller}"), then);
        }

        for location in groups[1..].iter().flat_map(|group| &group.locations) {
            self.switch_to_external(location, needs_plugin);
        }
        self.finish_step(true, "Switch the workers to the external provider");
    }

    fn switch_to_external(&mut self, location: &FlagLocation, needs_plugin: bool) {
        if !self.model.flags(location).is_in_tree() {
            return;
        }
        let provider = (location.process != Process::ApiServer).then_some(EXTERNAL);
        self.set_flag(location, CLOUD_PROVIDER, provider);
        // The in-tree provider creates no routes when CIDR allocation is off. The external cloud
        // controller needs this flag to behave the same.
        let is_controller_manager = location.process == Process::ControllerManager;
        if is_controller_manager && !self.model.facts.controller_manager_allocates {
            self.set_flag(location, "configure-cloud-routes", Some("false"));
        }
        match needs_plugin && is_controller_manager {
            true => self.fix(Cause::NoVolumePlugin, location),
            false => self.set_flag(location, CLOUD_CONFIG, None),
        }
    }

    fn fix(&mut self, cause: Cause, location: &FlagLocation) {
        match cause {
            Cause::UnevenMigration(volumes) => self.set_gate(location, volumes.gate, Some(false)),
            Cause::NoVolumePlugin => {
                self.set_flag(location, VOLUME_PLUGIN, Some(IN_TREE));
                if self.model.flags(location).get(CLOUD_CONFIG).is_none() {
                    self.set_flag(location, CLOUD_CONFIG, Some("/etc/kubernetes/azure.json"));
                }
            }
            Cause::OtherProvider => self.set_flag(location, CLOUD_PROVIDER, None),
            Cause::Removed(Setting::Flag(_, flag)) => {
                self.set_flag(location, flag, None);
                if flag == VOLUME_PLUGIN {
                    self.set_flag(location, CLOUD_CONFIG, None);
                }
            }
            Cause::Removed(Setting::Gate(gate) | Setting::GateOff(gate)) => {
                self.set_gate(location, gate, None)
            }
            // `install` and `go_external` fix these, in separate steps.
            Cause::NoDriver(_)
            | Cause::NoNodeManager
            | Cause::ProviderOff
            | Cause::ProviderGone => {}
        }
    }

    /// Turns the pending edits, if there are any, into a step.
    fn finish_step(&mut self, workers: bool, title: impl Into<String>) {
        let Self { model, edits, .. } = &*self;
        if edits.is_empty() {
            return;
        }
        if !workers {
            let mut then = "Wait until all its machines have been replaced.".to_owned();
            let mut changes = edits.iter().flat_map(|edit| &edit.changes);
            if changes.any(|change| change.name == VOLUME_PLUGIN && change.value.is_some()) {
                then += " The controller manager needs azure.json among its extraVolumes.";
            }
            return self.push(Action::EditControlPlane, title, then);
        }
        let edited = Vec::from_iter(edits.iter().map(|e| format!("{} {}", e.kind, e.name)));
        let is_edited = |title: &String| edited.contains(title);
        let groups = model.groups.iter();
        let groups = groups.filter(|group| model.titles(&group.locations).iter().any(is_edited));
        let replace = Vec::from_iter(groups.map(|group| group.title.clone()));
        let then = format!(
            "Replace the machines of {}, with a drain; editing a template does not do that. Never change these flags on a running Node.",
            replace.join(", ")
        );
        self.push(Action::EditWorkers { replace }, title, then);
    }

    fn upgrade(&mut self, version: Minor) {
        if version <= self.model.version() {
            return;
        }
        for group in &mut self.model.groups {
            group.version = version;
        }
        let is_upgrade = |step: &mut Step| matches!(step.action, Action::Upgrade { .. });
        let mut versions = match self.steps.pop_if(is_upgrade).map(|step| step.action) {
            Some(Action::Upgrade { versions }) => versions,
            _ => Vec::new(),
        };
        versions.push(version);
        let mut title = format!("Upgrade to {version}");
        if versions.len() > 1 {
            title += ", one minor at a time";
        }
        let then = "Change the version of the control plane first, and that of the workers once it has rolled.";
        self.push(Action::Upgrade { versions }, title, then);
    }

    fn push(&mut self, action: Action, title: impl Into<String>, then: impl Into<String>) {
        let edits = std::mem::take(&mut self.edits);
        self.steps.push(Step {
            action,
            title: title.into(),
            edits,
            then: then.into(),
        });
    }
}
