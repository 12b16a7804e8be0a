//! Random worlds for the ownership tests: a few clusters whose names, groups and networks collide, and
//! what happens to them. The scenarios run the same worlds against a real API server.

use fastrand::Rng;

pub const NAMES: [&str; 2] = ["fern", "oak"];
const GROUPS: [&str; 2] = ["north", "south"];
const NETWORKS: [&str; 2] = ["hub", "spoke"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Managed,
    Embedded,
    SelfManaged,
}

/// A subnet, by its group, its network and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub group: &'static str,
    pub network: &'static str,
    pub subnet: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub api: Api,
    pub namespace: usize,
    pub name: &'static str,
    pub group: &'static str,
    pub place: Place,
}

/// What another team makes. It is left out if its name is taken or its parent is missing.
#[derive(Clone, Copy, Debug)]
pub enum Foreign {
    Group(&'static str),
    Network(Place),
    Subnet(Place),
    /// It lies in a group of its own, and uses the subnet.
    Interface(Place),
    Database(&'static str),
    /// With its group, and the name that a cluster would give its own.
    Aks(&'static str, &'static str),
    Balancer(&'static str, &'static str),
}

/// A number is a position among the clusters.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Apply(usize),
    Plant(Foreign),
    /// The pool's objects get other names, and its name in AKS stays.
    RenamePool(usize),
    /// Its objects come back from a backup without UIDs, status and owner references.
    Restore(usize),
    /// Someone deletes the ASO object of its group.
    LoseGroupObject(usize),
    /// The object of its AKS cluster, or else of its network, gets the policy `detach-on-delete`.
    Restrain(usize),
    /// The next two reads of its group, and of its AKS cluster or its machine, answer 404.
    Deny(usize),
    Restart,
    Delete(usize),
}

#[derive(Debug)]
pub struct Script {
    pub clusters: Vec<Spec>,
    pub steps: Vec<Step>,
}

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

fn place(rng: &mut Rng, group: &'static str) -> Place {
    Place {
        group: pick(rng, &[group, group, "net"]),
        network: pick(rng, &NETWORKS),
        subnet: rng.u8(1..=2),
    }
}

fn foreign(rng: &mut Rng, near: &Spec) -> Foreign {
    let beside = Place {
        subnet: rng.u8(1..=3),
        ..near.place
    };
    match rng.u8(..8) {
        0 => Foreign::Group(near.group),
        1 => Foreign::Group(near.place.group),
        2 => Foreign::Network(near.place),
        3 => Foreign::Subnet(beside),
        4 => Foreign::Interface(beside),
        5 => Foreign::Database(near.group),
        6 => Foreign::Aks(near.group, near.name),
        _ => Foreign::Balancer(near.group, near.name),
    }
}

impl Script {
    /// Every cluster is applied once, and deleted by the end.
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut identities =
            Vec::from_iter((0..2).flat_map(|namespace| NAMES.map(|name| (namespace, name))));
        rng.shuffle(&mut identities);
        identities.truncate(rng.usize(2..=4));
        let clusters = Vec::from_iter(identities.into_iter().map(|(namespace, name)| {
            let (api, group) = (
                pick(rng, &[Api::Managed, Api::Embedded, Api::SelfManaged]),
                pick(rng, &GROUPS),
            );
            Spec {
                api,
                namespace,
                name,
                group,
                place: place(rng, group),
            }
        }));

        let (mut waiting, mut living) = (Vec::from_iter(0..clusters.len()), Vec::new());
        let mut steps = Vec::new();
        while !(waiting.is_empty() && living.is_empty()) {
            let near = pick(rng, &clusters);
            let step = match (rng.u8(..16), rng.choice(living.iter().copied())) {
                (0..4, _) => Step::Plant(foreign(rng, &near)),
                (4..8, _) | (_, None) => {
                    let Some(next) = waiting.pop() else { continue };
                    living.push(next);
                    Step::Apply(next)
                }
                (8, Some(one)) => Step::RenamePool(one),
                (9, Some(one)) => Step::Restore(one),
                (10, Some(one)) => Step::LoseGroupObject(one),
                (11, Some(one)) => pick(rng, &[Step::Restrain(one), Step::Restart]),
                (12 | 13, Some(one)) => Step::Deny(one),
                (_, Some(one)) => {
                    living.retain(|other| *other != one);
                    Step::Delete(one)
                }
            };
            steps.push(step);
        }
        Self { clusters, steps }
    }
}

/// The IDs of one world's resources.
pub struct Ids<'a> {
    pub subscription: &'a str,
}

impl Ids<'_> {
    pub fn group(&self, group: &str) -> String {
        format!(
            "/subscriptions/{}/resourceGroups/{group}",
            self.subscription
        )
    }

    pub fn of(&self, group: &str, type_: &str, name: &str) -> String {
        format!("{}/providers/Microsoft.{type_}/{name}", self.group(group))
    }

    pub fn network(&self, place: Place) -> String {
        self.of(place.group, "Network/virtualNetworks", place.network)
    }

    pub fn subnet(&self, place: Place) -> String {
        format!("{}/subnets/s{}", self.network(place), place.subnet)
    }

    pub fn aks(&self, group: &str, name: &str) -> String {
        self.of(group, "ContainerService/managedClusters", name)
    }

    pub fn balancer(&self, group: &str, name: &str) -> String {
        self.of(group, "Network/loadBalancers", &format!("{name}-public-lb"))
    }

    pub fn machine(&self, spec: &Spec) -> String {
        self.of(
            spec.group,
            "Compute/virtualMachines",
            &format!("{}-{}", spec.name, spec.namespace),
        )
    }

    /// The AKS cluster, or the machine of a self-managed one.
    pub fn nodes(&self, spec: &Spec) -> String {
        match spec.api {
            Api::SelfManaged => self.machine(spec),
            Api::Managed | Api::Embedded => self.aks(spec.group, spec.name),
        }
    }

    pub fn restrained(&self, spec: &Spec) -> String {
        match spec.api {
            Api::SelfManaged => self.network(spec.place),
            Api::Managed | Api::Embedded => self.aks(spec.group, spec.name),
        }
    }

    /// A foreign resource, and what must exist before it.
    pub fn foreign(&self, foreign: Foreign) -> (String, Option<String>) {
        match foreign {
            Foreign::Group(group) => (self.group(group), None),
            Foreign::Network(place) => (self.network(place), Some(self.group(place.group))),
            Foreign::Subnet(place) => (self.subnet(place), Some(self.network(place))),
            Foreign::Interface(place) => {
                let name = format!("{}-{}-{}", place.group, place.network, place.subnet);
                (
                    self.of("theirs", "Network/networkInterfaces", &name),
                    Some(self.subnet(place)),
                )
            }
            Foreign::Database(group) => (
                self.of(group, "Sql/servers", "orders"),
                Some(self.group(group)),
            ),
            Foreign::Aks(group, name) => (self.aks(group, name), Some(self.group(group))),
            Foreign::Balancer(group, name) => (self.balancer(group, name), Some(self.group(group))),
        }
    }
}
