//! The order of a safe upgrade: components, then the control plane, then the workers.

use std::collections::BTreeSet;

use serde::Serialize;

use super::edits::{Draft, Edit};
use super::findings::{self, Cause, Finding};
use super::setup::{Place, Setup};
use super::timeline::Setting;
use crate::kubeadm::{CLOUD_CONFIG, CLOUD_PROVIDER, EXTERNAL, IN_TREE, Process, VOLUME_PLUGIN};
use crate::options::PREFIX;
use crate::{Component, LABEL, MANAGED, Minor, Workload};

/// One thing to do, and to see finished before the next.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub action: Action,
    pub title: String,
    pub edits: Vec<Edit>,
    /// What follows the edits.
    pub then: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Action {
    /// Finished when these run.
    Install { components: Vec<Component> },
    /// The edits roll the control plane.
    EditControlPlane,
    /// The machines of these groups must be replaced after the edits.
    EditWorkers { replace: Vec<String> },
    /// Through each of these in turn.
    Upgrade { versions: Vec<Minor> },
}

pub(super) fn along(setup: Setup, way: &[Minor], external: bool) -> Vec<Step> {
    let mut route = Route {
        draft: Draft {
            setup,
            edits: Vec::new(),
        },
        steps: Vec::new(),
    };
    for (index, version) in way.iter().enumerate() {
        route.prepare(*version, external && index == 0);
        route.upgrade(*version);
    }
    route.steps
}

struct Route<'a> {
    draft: Draft<'a>,
    steps: Vec<Step>,
}

impl Route<'_> {
    /// Mends, at the present version, all that `version` would break.
    fn prepare(&mut self, version: Minor, external: bool) {
        let setup = &self.draft.setup;
        let causes = Vec::from_iter(
            findings::at(setup, version)
                .into_iter()
                .map(|found| found.cause),
        );
        let is_forced =
            causes.contains(&Cause::ProviderOff) || causes.contains(&Cause::ProviderGone);
        let leaves =
            is_forced || (external && setup.places().any(|place| setup.flags(place).is_in_tree()));

        let mut needed = BTreeSet::from_iter(causes.iter().filter_map(|cause| match cause {
            Cause::NoDriver(volumes) => Some(volumes.driver),
            Cause::NoNodeManager => Some(Component::NodeManager),
            _ => None,
        }));
        if leaves {
            needed.extend(setup.volumes.iter().map(|volumes| volumes.driver));
            needed.insert(Component::NodeManager);
        }
        needed.retain(|component| !setup.installed.contains(component));
        if !needed.is_empty() {
            self.install(needed);
        }
        if leaves {
            self.go_external();
        }

        for workers in [false, true] {
            for Finding { cause, places } in findings::at(&self.draft.setup, version) {
                let control_plane = self.draft.setup.groups[0].places.clone();
                let places = places
                    .iter()
                    .filter(|place| control_plane.contains(place) != workers);
                places.for_each(|place| self.mend(cause, place));
            }
            let whose = if workers { "workers" } else { "control plane" };
            self.close(workers, format!("Prepare the {whose} for {version}"));
        }
    }

    fn install(&mut self, components: BTreeSet<Component>) {
        let names = Vec::from_iter(components.iter().map(|component| component.name())).join(", ");
        let waits = [
            (components
                .iter()
                .any(|component| component.driver().is_some()))
            .then_some("every CSINode lists the drivers"),
            components
                .contains(&Component::NodeManager)
                .then_some("cloud-node-manager runs on every Node"),
        ];
        let waits = Vec::from_iter(waits.into_iter().flatten()).join(" and ");
        self.deliver(
            components,
            format!("Install {names}"),
            format!("Wait until {waits}."),
        );
    }

    /// What someone else installs is theirs to install; we can only wait for it.
    fn deliver(&mut self, components: BTreeSet<Component>, title: String, then: String) {
        let setup = &self.draft.setup;
        let is_theirs = |component: &Component| {
            let is_foreign =
                |workload: &Workload| workload.parts_of(*component).any(|part| !part.is_ours);
            setup.facts.claims.components.contains_key(component)
                || setup.workload.is_some_and(is_foreign)
        };
        let ours = components
            .iter()
            .filter(|component| !is_theirs(component) && !setup.installed.contains(component));
        for component in Vec::from_iter(ours) {
            self.draft.set_on_cluster("labels", LABEL, Some(MANAGED));
            if self.draft.setup.options.disabled.remove(component) {
                self.draft
                    .set_on_cluster("annotations", &format!("{PREFIX}{component}"), None);
            }
        }
        self.draft.setup.installed.extend(&components);
        let components = Vec::from_iter(components);
        self.push(Action::Install { components }, title, then);
    }

    fn go_external(&mut self) {
        let needs_plugin = findings::needs_volume_plugin(&self.draft.setup);
        let groups = self.draft.setup.groups.clone();
        let mut had_controller = false;
        for place in &groups[0].places {
            let is_in_tree = self.draft.setup.flags(place).is_in_tree();
            had_controller |= is_in_tree && place.process == Process::ControllerManager;
            self.switch(place, needs_plugin);
        }
        self.close(
            false,
            "Switch the control plane to the external provider".to_owned(),
        );

        let controller = Component::ControllerManager;
        if had_controller || !self.draft.setup.installed.contains(&controller) {
            let then = "With the label it starts by itself, once no machine of the control plane has the in-tree provider; \
                start one of your own no earlier. Wait until it runs: until then, load balancers and routes are not updated.";
            self.deliver(
                [controller].into(),
                format!("Start {controller}"),
                then.to_owned(),
            );
        }

        for place in groups[1..].iter().flat_map(|group| &group.places) {
            self.switch(place, needs_plugin);
        }
        self.close(
            true,
            "Switch the workers to the external provider".to_owned(),
        );
    }

    fn switch(&mut self, place: &Place, needs_plugin: bool) {
        if !self.draft.setup.flags(place).is_in_tree() {
            return;
        }
        let provider = (place.process != Process::ApiServer).then_some(EXTERNAL);
        self.draft.set_flag(place, CLOUD_PROVIDER, provider);
        // In-tree, no allocation means no routes either. The cloud controller must be told so.
        if place.process == Process::ControllerManager
            && !self.draft.setup.facts.controller_manager_allocates
        {
            self.draft
                .set_flag(place, "configure-cloud-routes", Some("false"));
        }
        match needs_plugin && place.process == Process::ControllerManager {
            true => self.mend(Cause::NoVolumePlugin, place),
            false => self.draft.set_flag(place, CLOUD_CONFIG, None),
        }
    }

    fn mend(&mut self, cause: Cause, place: &Place) {
        let draft = &mut self.draft;
        match cause {
            Cause::UnevenMigration(volumes) => draft.set_gate(place, volumes.gate, Some(false)),
            Cause::NoVolumePlugin => {
                draft.set_flag(place, VOLUME_PLUGIN, Some(IN_TREE));
                if draft.setup.flags(place).get(CLOUD_CONFIG).is_none() {
                    draft.set_flag(place, CLOUD_CONFIG, Some("/etc/kubernetes/azure.json"));
                }
            }
            Cause::OtherProvider => draft.set_flag(place, CLOUD_PROVIDER, None),
            Cause::Removed(Setting::Flag(_, flag)) => {
                draft.set_flag(place, flag, None);
                if flag == VOLUME_PLUGIN {
                    draft.set_flag(place, CLOUD_CONFIG, None);
                }
            }
            Cause::Removed(Setting::Gate(gate) | Setting::GateOff(gate)) => {
                draft.set_gate(place, gate, None)
            }
            // These have steps of their own.
            Cause::NoDriver(_)
            | Cause::NoNodeManager
            | Cause::ProviderOff
            | Cause::ProviderGone => {}
        }
    }

    /// Makes a step of the edits so far, if there are any.
    fn close(&mut self, workers: bool, title: String) {
        let Draft { setup, edits } = &self.draft;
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
        let edited = Vec::from_iter(
            edits
                .iter()
                .map(|edit| format!("{} {}", edit.kind, edit.name)),
        );
        let groups = setup.groups.iter().filter(|group| {
            setup
                .titles(&group.places)
                .iter()
                .any(|title| edited.contains(title))
        });
        let replace = Vec::from_iter(groups.map(|group| group.title.clone()));
        let then = format!(
            "Replace the machines of {}, with a drain; editing a template does not do that. Never change these flags on a running Node.",
            replace.join(", ")
        );
        self.push(Action::EditWorkers { replace }, title, then);
    }

    fn upgrade(&mut self, version: Minor) {
        if version <= self.draft.setup.version() {
            return;
        }
        self.draft
            .setup
            .groups
            .iter_mut()
            .for_each(|group| group.version = version);
        let is_upgrade = |step: &mut Step| matches!(step.action, Action::Upgrade { .. });
        let mut versions = match self.steps.pop_if(is_upgrade).map(|step| step.action) {
            Some(Action::Upgrade { versions }) => versions,
            _ => Vec::new(),
        };
        versions.push(version);
        let pace = if versions.len() > 1 {
            ", one minor at a time"
        } else {
            ""
        };
        let then = "Change the version of the control plane first, and that of the workers once it has rolled.";
        self.push(
            Action::Upgrade { versions },
            format!("Upgrade to {version}{pace}"),
            then.to_owned(),
        );
    }

    fn push(&mut self, action: Action, title: String, then: String) {
        let edits = std::mem::take(&mut self.draft.edits);
        self.steps.push(Step {
            action,
            title,
            edits,
            then,
        });
    }
}
