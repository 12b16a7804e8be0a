//! One cluster as far as an upgrade is concerned: its groups of machines, and what it has installed.

use std::collections::BTreeSet;

use capz_api::names::label::{CONTROL_PLANE, DEPLOYMENT_NAME, POOL_NAME, SET_NAME};
use capz_json::{items, text};
use serde_json::Value;

use super::Question;
use super::timeline::{VOLUMES, Volumes};
use crate::kubeadm::{self, Flags, Process};
use crate::objects::{at, label, name, title};
use crate::options::Options;
use crate::{Component, Facts, Minor, Objects, Workload, is_managed};

#[derive(Clone)]
pub(super) struct Setup<'a> {
    /// A copy, which steps edit.
    pub(super) objects: Objects,
    pub(super) cluster: usize,
    /// The control plane first.
    pub(super) groups: Vec<Group>,
    pub(super) installed: BTreeSet<Component>,
    pub(super) volumes: Vec<&'static Volumes>,
    pub(super) options: Options,
    pub(super) facts: Facts,
    pub(super) workload: Option<&'a Workload>,
    pub(super) doubts: Vec<String>,
}

/// Machines that share a configuration.
#[derive(Clone)]
pub(super) struct Group {
    pub(super) title: String,
    /// That of its oldest machine.
    pub(super) version: Minor,
    pub(super) places: Vec<Place>,
}

/// Where the flags of one process are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) process: Process,
    pub(super) object: usize,
    pub(super) pointer: String,
}

impl<'a> Setup<'a> {
    /// The error says why nothing can be judged.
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
        let mut doubts = Vec::new();
        let mut members = members(cluster, objects, &mut doubts)?.into_iter();
        let control_plane = members.next().ok_or("the Cluster has no control plane")?;
        let mut groups = vec![control_plane.group(objects, true, version)?];
        for member in members {
            let own = member.version.into_iter().chain(version).min();
            match member.group(objects, false, own) {
                Ok(group) => groups.push(group),
                Err(doubt) => doubts.push(doubt),
            }
        }

        let is_installed = |component: &Component| match workload {
            Some(workload) if *component == Component::ControllerManager => {
                workload.has(*component)
            }
            Some(workload) => {
                workload.has(*component) && workload.nodes_without(*component).next().is_none()
            }
            None => {
                facts.claims.components.contains_key(component)
                    || (is_managed(cluster) && !options.disabled.contains(component))
            }
        };
        let is_used = |volumes: &&Volumes| match workload {
            Some(workload) => workload.in_tree_volumes.contains_key(&volumes.driver),
            None => !question.no_in_tree_volumes,
        };
        let installed = Component::ALL.into_iter().filter(is_installed);
        Ok(Self {
            cluster: objects
                .position("Cluster", name(cluster))
                .ok_or("the Cluster is missing")?,
            objects: objects.clone(),
            groups,
            installed: installed
                .chain(question.installed.iter().copied())
                .collect(),
            volumes: VOLUMES.into_iter().filter(is_used).collect(),
            options,
            facts,
            workload,
            doubts,
        })
    }

    pub(super) fn version(&self) -> Minor {
        self.groups[0].version
    }

    pub(super) fn cluster(&self) -> &Value {
        &self.objects.0[self.cluster]
    }

    pub(super) fn flags(&self, place: &Place) -> Flags<'_> {
        Flags(at(&self.objects.0[place.object], &place.pointer))
    }

    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        self.groups.iter().flat_map(|group| &group.places)
    }

    pub(super) fn places_of(&self, process: Process) -> impl Iterator<Item = &Place> {
        self.places().filter(move |place| place.process == process)
    }

    /// The processes that handle volumes, each with the version that it runs now.
    pub(super) fn volume_handlers(&self) -> impl Iterator<Item = (&Place, Minor)> {
        let all = self
            .groups
            .iter()
            .flat_map(|group| group.places.iter().map(|place| (place, group.version)));
        all.filter(|(place, _)| {
            matches!(place.process, Process::ControllerManager | Process::Kubelet)
        })
    }

    /// The objects that hold these places, each once.
    pub(super) fn titles<'p>(&self, places: impl IntoIterator<Item = &'p Place>) -> Vec<String> {
        let objects = BTreeSet::from_iter(places.into_iter().map(|place| place.object));
        objects
            .into_iter()
            .map(|object| title(&self.objects.0[object]))
            .collect()
    }
}

/// A group as the objects describe it.
struct Member<'a> {
    title: String,
    config: &'a Value,
    version: Option<Minor>,
}

impl Member<'_> {
    fn group(
        &self,
        objects: &Objects,
        control_plane: bool,
        version: Option<Minor>,
    ) -> Result<Group, String> {
        let (title, kind) = (&self.title, text(&self.config["kind"]));
        if !kind.starts_with("Kubeadm") {
            return Err(format!(
                "{title} is not set up by kubeadm, so its flags cannot be read"
            ));
        }
        let missing = || {
            format!(
                "{kind} {} was not found, so the flags of {title} cannot be read",
                text(&self.config["name"])
            )
        };
        let object = objects.resolve(self.config).ok_or_else(missing)?;
        let places = kubeadm::places(&objects.0[object], control_plane).ok_or_else(missing)?;
        Ok(Group {
            version: version
                .ok_or_else(|| format!("the version of {title} is unknown; give it with --from"))?,
            title: title.clone(),
            places: Vec::from_iter(places.into_iter().map(|(process, pointer)| Place {
                process,
                object,
                pointer,
            })),
        })
    }
}

fn members<'a>(
    cluster: &'a Value,
    objects: &'a Objects,
    doubts: &mut Vec<String>,
) -> Result<Vec<Member<'a>>, String> {
    let reference = &cluster["spec"]["controlPlaneRef"];
    if reference.is_null() && !cluster["spec"]["topology"].is_null() {
        return members_of_class(cluster, objects, doubts);
    }
    let ours = |kind| {
        objects
            .of_kind(kind)
            .filter(|object| object["spec"]["clusterName"] == name(cluster))
    };
    let mut members = vec![Member {
        title: "the control plane".to_owned(),
        config: reference,
        version: None,
    }];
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
            members.push(Member {
                title: title(object),
                config: &spec["bootstrap"]["configRef"],
                version,
            });
        }
    }
    let keys = [CONTROL_PLANE, DEPLOYMENT_NAME, SET_NAME, POOL_NAME];
    let lone =
        ours("Machine").filter(|machine| keys.iter().all(|key| label(machine, key).is_none()));
    members.extend(lone.map(|machine| Member {
        title: title(machine),
        config: at(machine, "/spec/bootstrap/configRef"),
        version: Minor::of(&machine["spec"]["version"]),
    }));
    Ok(members)
}

/// For a topology that Cluster API has not yet turned into objects.
fn members_of_class<'a>(
    cluster: &'a Value,
    objects: &'a Objects,
    doubts: &mut Vec<String>,
) -> Result<Vec<Member<'a>>, String> {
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
    doubts.extend(items(&class["spec"]["patches"]).filter(may_set_flags).map(|patch| {
        format!("patch {} of {} may change the flags, and was not applied; check the running cluster", text(&patch["name"]), title(class))
    }));

    let config = template(&class["spec"]["controlPlane"]);
    let mut members = vec![Member {
        title: "the control plane".to_owned(),
        config,
        version: None,
    }];
    for (kind, list) in [
        ("MachineDeployment", "machineDeployments"),
        ("MachinePool", "machinePools"),
    ] {
        for workers in items(&cluster["spec"]["topology"]["workers"][list]) {
            let defined = items(&class["spec"]["workers"][list])
                .find(|defined| defined["class"] == workers["class"]);
            let defined = defined.unwrap_or(&Value::Null);
            members.push(Member {
                title: format!("{kind} {}", text(&workers["name"])),
                config: template(
                    defined
                        .get("bootstrap")
                        .unwrap_or(&defined["template"]["bootstrap"]),
                ),
                version: None,
            });
        }
    }
    Ok(members)
}

pub(super) fn class_of<'a>(cluster: &Value, objects: &'a Objects) -> Option<&'a Value> {
    let topology = &cluster["spec"]["topology"];
    let name = topology["class"]
        .as_str()
        .or(topology["classRef"]["name"].as_str())?;
    objects
        .position("ClusterClass", name)
        .map(|position| &objects.0[position])
}

/// The reference in a part of a ClusterClass of either version.
pub(super) fn template(part: &Value) -> &Value {
    part.get("templateRef").unwrap_or(&part["ref"])
}
