//! What the upgrade check knows about a cluster: its groups of machines and its installed components.

use std::collections::BTreeSet;

use capz_api::names::label::{CONTROL_PLANE, DEPLOYMENT_NAME, POOL_NAME, SET_NAME};
use capz_json::{items, text};
use serde_json::Value;

use super::Question;
use super::timeline::{VOLUME_TYPES, VolumeType};
use crate::kubeadm::{self, Flags, Process};
use crate::objects::{at, label, name, title};
use crate::options::Options;
use crate::{Component, Facts, Minor, Objects, Workload, is_managed};

#[derive(Clone)]
pub(super) struct ClusterModel<'a> {
    /// A copy of the objects, which the steps edit.
    pub(super) objects: Objects,
    /// The index of the Cluster in `objects`.
    pub(super) cluster: usize,
    /// The first group is the control plane.
    pub(super) groups: Vec<MachineGroup>,
    pub(super) installed: BTreeSet<Component>,
    /// The in-tree volume types that are, or may be, in use.
    pub(super) volumes: Vec<&'static VolumeType>,
    pub(super) options: Options,
    pub(super) facts: Facts,
    pub(super) workload: Option<&'a Workload>,
    /// What could not be checked, as messages for the report.
    pub(super) unchecked: Vec<String>,
}

/// Machines that share a configuration.
#[derive(Clone)]
pub(super) struct MachineGroup {
    pub(super) title: String,
    /// The version of the group's oldest machine.
    pub(super) version: Minor,
    pub(super) locations: Vec<FlagLocation>,
}

/// Where one process's flags are set: an index into the objects, and a JSON pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FlagLocation {
    pub(super) process: Process,
    pub(super) object: usize,
    pub(super) pointer: String,
}

impl<'a> ClusterModel<'a> {
    /// Fails, with the reason, if the cluster cannot be checked at all.
    pub(super) fn of(
        cluster: &Value,
        objects: &Objects,
        workload: Option<&'a Workload>,
        question: &Question,
    ) -> Result<Self, String> {
        let facts = Facts::of(cluster, objects);
        let options =
            Options::of(cluster).map_err(|fault| format!("{}: {fault}", title(cluster)))?;
        let version = question.from.or(facts.kubernetes);
        let mut unchecked = Vec::new();
        let declared = declared_groups(cluster, objects, &mut unchecked)?;
        let mut groups = vec![declared[0].group(objects, true, version)?];
        for declared in &declared[1..] {
            let oldest = declared.version.into_iter().chain(version).min();
            match declared.group(objects, false, oldest) {
                Ok(group) => groups.push(group),
                Err(reason) => unchecked.push(reason),
            }
        }

        let is_installed = |component: &Component| match workload {
            Some(workload) => {
                let is_per_node = *component != Component::ControllerManager;
                let mut unserved = workload.nodes_without(*component);
                workload.has(*component) && (!is_per_node || unserved.next().is_none())
            }
            None => {
                facts.foreign.components.contains_key(component)
                    || (is_managed(cluster) && !options.disabled.contains(component))
            }
        };
        let is_used = |volumes: &&VolumeType| match workload {
            Some(workload) => workload.in_tree_volumes.contains_key(&volumes.driver),
            None => !question.no_in_tree_volumes,
        };
        let mut installed = question.installed.clone();
        installed.extend(Component::ALL.into_iter().filter(is_installed));
        let position = objects.position("Cluster", name(cluster));
        Ok(Self {
            cluster: position.ok_or("the Cluster is missing")?,
            objects: objects.clone(),
            groups,
            installed,
            volumes: VOLUME_TYPES.into_iter().filter(is_used).collect(),
            options,
            facts,
            workload,
            unchecked,
        })
    }

    pub(super) fn version(&self) -> Minor {
        self.groups[0].version
    }

    pub(super) fn cluster(&self) -> &Value {
        &self.objects.0[self.cluster]
    }

    pub(super) fn flags(&self, location: &FlagLocation) -> Flags<'_> {
        Flags(at(&self.objects.0[location.object], &location.pointer))
    }

    pub(super) fn locations(&self) -> impl Iterator<Item = &FlagLocation> {
        self.groups.iter().flat_map(|group| &group.locations)
    }

    /// The flags of every instance of a process.
    pub(super) fn flags_of(&self, process: Process) -> impl Iterator<Item = Flags<'_>> {
        let locations = self.locations().filter(move |at| at.process == process);
        locations.map(|location| self.flags(location))
    }

    /// The processes that handle volumes, each with the version that it runs now.
    pub(super) fn volume_handlers(&self) -> impl Iterator<Item = (&FlagLocation, Minor)> {
        self.groups.iter().flat_map(|group| {
            let locations = group.locations.iter();
            let handlers = locations.filter(|at| at.process.handles_volumes());
            handlers.map(|location| (location, group.version))
        })
    }

    /// The kind and name of each object that these locations are in, without duplicates.
    pub(super) fn titles<'p>(
        &self,
        locations: impl IntoIterator<Item = &'p FlagLocation>,
    ) -> Vec<String> {
        let objects = BTreeSet::from_iter(locations.into_iter().map(|location| location.object));
        Vec::from_iter(objects.iter().map(|object| title(&self.objects.0[*object])))
    }
}

/// A group of machines whose kubeadm configuration has not been looked up yet.
struct DeclaredGroup<'a> {
    title: String,
    config: &'a Value,
    version: Option<Minor>,
}

impl<'a> DeclaredGroup<'a> {
    fn new(title: impl Into<String>, config: &'a Value, version: Option<Minor>) -> Self {
        let title = title.into();
        Self {
            title,
            config,
            version,
        }
    }

    fn group(
        &self,
        objects: &Objects,
        control_plane: bool,
        version: Option<Minor>,
    ) -> Result<MachineGroup, String> {
        let (title, kind) = (&self.title, text(&self.config["kind"]));
        if !kind.starts_with("Kubeadm") {
            return Err(format!(
                "{title} is not set up by kubeadm, so its flags cannot be read"
            ));
        }
        let name = text(&self.config["name"]);
        let missing =
            format!("{kind} {name} was not found, so the flags of {title} cannot be read");
        let object = objects.resolve(self.config).ok_or(&missing)?;
        let locations = kubeadm::locations(&objects.0[object], control_plane).ok_or(missing)?;
        let located = |(process, pointer)| FlagLocation {
            process,
            object,
            pointer,
        };
        Ok(MachineGroup {
            version: version
                .ok_or_else(|| format!("the version of {title} is unknown; give it with --from"))?,
            title: title.clone(),
            locations: locations.into_iter().map(located).collect(),
        })
    }
}

/// The control plane, followed by each group of workers.
fn declared_groups<'a>(
    cluster: &'a Value,
    objects: &'a Objects,
    unchecked: &mut Vec<String>,
) -> Result<Vec<DeclaredGroup<'a>>, String> {
    let reference = &cluster["spec"]["controlPlaneRef"];
    if reference.is_null() && !cluster["spec"]["topology"].is_null() {
        return declared_groups_of_class(cluster, objects, unchecked);
    }
    let is_ours = |object: &&Value| object["spec"]["clusterName"] == name(cluster);
    let ours = |kind| objects.of_kind(kind).filter(is_ours);
    let mut groups = vec![DeclaredGroup::new("the control plane", reference, None)];
    for (kind, key) in [
        ("MachineDeployment", DEPLOYMENT_NAME),
        ("MachinePool", POOL_NAME),
        ("MachineSet", SET_NAME),
    ] {
        for object in ours(kind)
            .filter(|object| kind != "MachineSet" || label(object, DEPLOYMENT_NAME).is_none())
        {
            let spec = at(object, "/spec/template/spec");
            let machines =
                ours("Machine").filter(|machine| label(machine, key) == Some(name(object)));
            let specs = machines.map(|machine| &machine["spec"]).chain([spec]);
            let version = specs.filter_map(|spec| Minor::of(&spec["version"])).min();
            let config = &spec["bootstrap"]["configRef"];
            groups.push(DeclaredGroup::new(title(object), config, version));
        }
    }
    let keys = [CONTROL_PLANE, DEPLOYMENT_NAME, SET_NAME, POOL_NAME];
    let standalone =
        ours("Machine").filter(|machine| keys.iter().all(|key| label(machine, key).is_none()));
    for machine in standalone {
        let config = at(machine, "/spec/bootstrap/configRef");
        let version = Minor::of(&machine["spec"]["version"]);
        groups.push(DeclaredGroup::new(title(machine), config, version));
    }
    Ok(groups)
}

/// The groups of a topology that Cluster API has not yet turned into objects.
fn declared_groups_of_class<'a>(
    cluster: &'a Value,
    objects: &'a Objects,
    unchecked: &mut Vec<String>,
) -> Result<Vec<DeclaredGroup<'a>>, String> {
    let class = class_of(cluster, objects).ok_or(
        "the Cluster's ClusterClass was not found; add it with -f, or check the running cluster",
    )?;
    let may_set_flags = |patch: &&Value| {
        let written = patch.to_string();
        let words = [
            "cloud-provider",
            "cloud-config",
            "cloud-volume",
            "registry-config",
            "feature-gates",
        ];
        !patch["external"].is_null() || words.iter().any(|word| written.contains(word))
    };
    unchecked.extend(items(&class["spec"]["patches"]).filter(may_set_flags).map(|patch| {
        format!("patch {} of {} may change the flags, and was not applied; check the running cluster", text(&patch["name"]), title(class))
    }));

    let config = template(&class["spec"]["controlPlane"]);
    let mut groups = vec![DeclaredGroup::new("the control plane", config, None)];
    for (kind, list) in [
        ("MachineDeployment", "machineDeployments"),
        ("MachinePool", "machinePools"),
    ] {
        for workers in items(&cluster["spec"]["topology"]["workers"][list]) {
            let defined = items(&class["spec"]["workers"][list])
                .find(|defined| defined["class"] == workers["class"]);
            let defined = defined.unwrap_or(&Value::Null);
            let bootstrap = defined.get("bootstrap");
            let config = template(bootstrap.unwrap_or(&defined["template"]["bootstrap"]));
            let title = format!("{kind} {}", text(&workers["name"]));
            groups.push(DeclaredGroup::new(title, config, None));
        }
    }
    Ok(groups)
}

pub(super) fn class_of<'a>(cluster: &Value, objects: &'a Objects) -> Option<&'a Value> {
    let topology = &cluster["spec"]["topology"];
    let name = topology["class"].as_str();
    let name = name.or(topology["classRef"]["name"].as_str())?;
    Some(&objects.0[objects.position("ClusterClass", name)?])
}

/// The template reference in a section of a ClusterClass, in v1beta1 or v1beta2.
pub(super) fn template(part: &Value) -> &Value {
    part.get("templateRef").unwrap_or(&part["ref"])
}
