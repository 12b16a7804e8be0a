//! From Clusters to the service operator's objects, as the provider's controllers would make them.

mod aks;
mod machines;
mod self_managed;

use std::collections::{HashMap, HashSet};

use capz_api::cluster_api::{self, Cluster, MachinePool, Reference};
use capz_api::features::Gates;
use capz_api::infrastructure::{self, AzureClusterIdentity, Kind, Tags, parse};
use capz_api::{Fault, aso};
use capz_plan::children::{Child, Key};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::is_paused;
use capz_plan::ownership::ClusterId;
use serde::de::DeserializeOwned;

use super::admit::is_ours;
use super::index::{Entry, Index};
use super::resources::{Origin, Wanted};
use super::{Findings, Planned};

/// Every object that the service operator would be given: the user's own, and those of clusters.
/// Then the resources that have no such object.
pub(super) fn expand<'a>(
    index: &Index<'a>,
    subscription: Option<&str>,
    gates: &Gates,
    findings: &mut Findings,
) -> (Vec<Wanted<'a>>, Vec<Planned>) {
    let mut expansion = Expansion {
        index,
        subscription,
        gates,
        findings,
        used: HashSet::new(),
        dangling: Vec::new(),
        wanted: Vec::new(),
        direct: Vec::new(),
        generated: HashMap::new(),
    };
    let of_kind = |kind| {
        index
            .entries()
            .filter(move |e| (e.group(), e.kind()) == (cluster_api::GROUP, kind))
    };

    let mut pools: HashMap<_, Vec<_>> = HashMap::new();
    for entry in of_kind(MachinePool::KIND) {
        let cluster = entry.object["spec"]["clusterName"]
            .as_str()
            .unwrap_or_default();
        pools
            .entry((entry.namespace(), cluster))
            .or_default()
            .push(entry);
    }
    let (mut without_pools, mut direct) = (HashMap::new(), Vec::new());
    for entry in of_kind(Cluster::KIND) {
        let pools = pools
            .remove(&(entry.namespace(), entry.name()))
            .unwrap_or_default();
        let is_aks = entry.object["spec"]["controlPlaneRef"]["kind"]
            .as_str()
            .and_then(Kind::named)
            .is_some();
        if is_aks && pools.is_empty() && !index.is_refused(entry) {
            without_pools.insert(entry.namespace(), entry.name());
        }
        expansion.cluster(entry, &pools);
        direct.append(&mut expansion.direct);
    }
    // AKS needs a pool, so a pool without a cluster beside a cluster without pools is misspelt.
    for ((namespace, named), strays) in pools {
        let Some(meant) = without_pools.get(namespace) else {
            continue;
        };
        let problem = format!("names Cluster {named:?}, which is not among the manifests");
        let fault = Fault::new(
            "spec.clusterName",
            problem,
            format!("did you mean {meant}?"),
        );
        strays
            .iter()
            .for_each(|pool| expansion.findings.refuse(pool.at, fault.clone()));
    }
    for entry in index.entries().filter(|entry| !index.is_refused(*entry)) {
        if aso::is_aso_group(entry.group()) {
            expansion
                .wanted
                .push(Wanted::new(entry, entry.object.clone(), Origin::Written));
        } else if !expansion.used.contains(&entry.at) {
            expansion.unused(entry);
        }
    }
    (expansion.wanted, direct)
}

/// Its steps give `None` when they cannot go on, having reported why.
struct Expansion<'a, 'b> {
    index: &'b Index<'a>,
    subscription: Option<&'b str>,
    gates: &'b Gates,
    findings: &'b mut Findings,
    /// The objects that a Cluster or a MachinePool refers to.
    used: HashSet<usize>,
    /// The references that lead to no object, each with the object and the field that holds it.
    dangling: Vec<(Entry<'a>, &'static str, Reference)>,
    wanted: Vec<Wanted<'a>>,
    /// Of the cluster at hand.
    direct: Vec<Planned>,
    /// The cluster that has each generated object's usual name, by namespace and key.
    generated: HashMap<(&'a str, Key), String>,
}

impl<'a> Expansion<'a, '_> {
    fn cluster(&mut self, entry: Entry<'a>, pools: &[Entry<'a>]) -> Option<()> {
        let cluster: Cluster = self.parse(entry)?;
        let first = self.wanted.len();
        self.parts(entry, &cluster, pools)?;
        let id = ClusterId::of(&cluster);
        let pause_of = |source: Entry| {
            let why = if cluster.is_paused() {
                "its Cluster is paused"
            } else {
                "its object is paused"
            };
            is_paused(Some(&cluster), |key| source.annotation(key)).then_some(why)
        };
        for wanted in &mut self.wanted[first..] {
            wanted.belongs_to(&id, pause_of(wanted.source));
        }
        for planned in &mut self.direct {
            let source = self.index.at(planned.source);
            planned.basis.claim = planned.basis.policy.claim(&id, &planned.id, None);
            planned.basis.cluster = id.clone();
            if let Some(why) = pause_of(source) {
                planned.freeze(why);
            }
        }
        Some(())
    }

    fn parts(&mut self, entry: Entry<'a>, cluster: &Cluster, pools: &[Entry<'a>]) -> Option<()> {
        let infrastructure = self.follow(
            entry,
            "spec.infrastructureRef",
            cluster.spec.infrastructure_ref.as_ref(),
        );
        let control_plane = self.follow(
            entry,
            "spec.controlPlaneRef",
            cluster.spec.control_plane_ref.as_ref(),
        );
        let Some(control_plane) = control_plane else {
            let found = infrastructure.filter(|it| Kind::of(it.object) == Some(Kind::Cluster))?;
            return self.self_managed(entry, cluster, found, pools);
        };

        match Kind::of(control_plane.object)? {
            Kind::ManagedControlPlane => {
                infrastructure
                    .and_then(|found| self.expect(found, Kind::ManagedCluster, control_plane));
                self.managed(cluster, control_plane, pools)
            }
            Kind::AsoManagedControlPlane => {
                let base = infrastructure
                    .and_then(|found| self.expect(found, Kind::AsoManagedCluster, control_plane));
                self.embedded(cluster, base, control_plane, pools)
            }
            kind => {
                let problem = format!("{kind} is not a control plane");
                let remedy = format!(
                    "use {} or {}",
                    Kind::ManagedControlPlane,
                    Kind::AsoManagedControlPlane
                );
                self.findings.refuse(
                    entry.at,
                    Fault::new("spec.controlPlaneRef.kind", problem, remedy),
                );
                None
            }
        }
    }

    /// The name of the object that `cluster` generates for `key`.
    fn object_name(&self, namespace: &'a str, cluster: &str, key: &Key) -> String {
        match self.generated.get(&(namespace, key.clone())) {
            Some(first) if first != cluster => key.second_name(cluster),
            _ => key.name.clone(),
        }
    }

    fn generate(&mut self, source: Entry<'a>, cluster: &str, subscription: &str, child: &Child) {
        let namespace = source.namespace();
        let first = self.generated.entry((namespace, child.key.clone()));
        first.or_insert_with(|| cluster.to_owned());
        let name_of = |key: &Key| self.object_name(namespace, cluster, key);
        let needs = child.needs.iter().map(|key| Key {
            name: name_of(key),
            ..*key
        });
        let origin = Origin::Generated {
            subscription: subscription.to_owned(),
            needs: needs.collect(),
        };
        let object = child.named(name_of);
        self.wanted.push(Wanted::new(source, object, origin));
    }

    fn identity(&mut self, entry: Entry, (namespace, name): (&str, &str)) -> Option<()> {
        const FIELD: &str = "spec.identityRef";
        let what = format!("{} {name}", Kind::ClusterIdentity);
        let Some(identity) = self.index.get(
            infrastructure::GROUP,
            Kind::ClusterIdentity.name(),
            namespace,
            name,
        ) else {
            self.findings.absent(entry.at, FIELD, &what);
            return None;
        };
        let spec = self.parse::<AzureClusterIdentity>(identity)?.spec;
        let namespace = entry.namespace();
        let known = self.index.namespace(namespace);
        let mut labels: Tags = known
            .and_then(|known| parse(&known["metadata"]["labels"]).ok())
            .unwrap_or_default();
        labels.insert(
            "kubernetes.io/metadata.name".to_owned(),
            namespace.to_owned(),
        );
        if spec.allows(namespace, &labels) {
            return Some(());
        }
        if known.is_none()
            && spec
                .allowed_namespaces
                .is_some_and(|allowed| allowed.selector.is_some())
        {
            self.findings.absent(
                entry.at,
                FIELD,
                &format!("{what} selects by label, but Namespace {namespace}"),
            );
        } else {
            let problem = format!("{what} does not allow namespace {namespace}");
            let remedy = "add the namespace to the identity's spec.allowedNamespaces.list";
            self.findings
                .refuse(entry.at, Fault::new(FIELD, problem, remedy));
        }
        None
    }

    /// The object of ours that a reference names.
    fn follow(
        &mut self,
        from: Entry<'a>,
        field: &'static str,
        reference: Option<&Reference>,
    ) -> Option<Entry<'a>> {
        let reference = reference.filter(|r| r.group() == infrastructure::GROUP)?;
        let found = self.index.get(
            infrastructure::GROUP,
            &reference.kind,
            from.namespace(),
            &reference.name,
        );
        match found {
            Some(found) => drop(self.used.insert(found.at)),
            None => {
                self.dangling.push((from, field, reference.clone()));
                if is_ours(&reference.kind) {
                    self.findings.absent(
                        from.at,
                        field,
                        &format!("{} {}", reference.kind, reference.name),
                    );
                }
            }
        }
        found
    }

    /// The two families of kinds do not mix.
    fn expect(&mut self, entry: Entry<'a>, kind: Kind, control_plane: Entry) -> Option<Entry<'a>> {
        if Kind::of(entry.object)? == kind {
            return Some(entry);
        }
        let problem = format!(
            "cannot serve in one cluster with {} {}",
            control_plane.kind(),
            control_plane.name()
        );
        self.findings.refuse(
            entry.at,
            Fault::new("kind", problem, format!("use an {kind}")),
        );
        None
    }

    fn unused(&mut self, entry: Entry) {
        let parent = match Kind::of(entry.object) {
            Some(Kind::MachinePoolMachine) => return,
            Some(Kind::Machine) => "Machine of a planned Cluster",
            Some(Kind::MachinePool | Kind::ManagedMachinePool | Kind::AsoManagedMachinePool) => {
                "MachinePool of a planned Cluster"
            }
            Some(kind) if kind != Kind::ClusterIdentity && !kind.is_template() => {
                "Cluster among the manifests"
            }
            _ => return,
        };
        // A reference to nothing beside an object that nothing refers to is a typing mistake.
        let mut nearby = self
            .dangling
            .iter()
            .filter(|(from, ..)| from.namespace() == entry.namespace());
        let meant = |to: &Reference| {
            to.kind == entry.kind() || (to.name == entry.name() && Kind::named(&to.kind).is_none())
        };
        if let Some((from, field, to)) = nearby.find(|(.., to)| meant(to)) {
            let problem = format!(
                "names {} {:?}, which is not among the manifests",
                to.kind, to.name
            );
            let remedy = format!("did you mean {} {}?", entry.kind(), entry.name());
            return self
                .findings
                .refuse(from.at, Fault::new(*field, problem, remedy));
        }
        let problem = format!("is left out of the plan, because no {parent} refers to it");
        self.findings.warn(
            entry.at,
            Fault::new(
                "",
                problem,
                "give all of its cluster's objects, and check their names",
            ),
        );
    }

    fn parse<T: DeserializeOwned>(&mut self, entry: Entry) -> Option<T> {
        if self.index.is_refused(entry) {
            return None;
        }
        self.checked(entry, parse(entry.object))
    }

    /// Records a fault in `result` as one of `entry`.
    fn checked<T>(&mut self, entry: Entry, result: Result<T, Fault>) -> Option<T> {
        result
            .map_err(|fault| self.findings.refuse(entry.at, fault))
            .ok()
    }

    /// The same for a planner's refusal. A message that opens with a field leads to that field's line.
    fn planned<T>(&mut self, entry: Entry, result: Result<T, NotReady>) -> Option<T> {
        let located = |NotReady { fault, .. }| {
            let problem = fault
                .problem
                .strip_prefix(&format!("{}: ", entry.name()))
                .unwrap_or(&fault.problem);
            match problem.split_once(' ') {
                _ if !fault.field.is_empty() => fault,
                Some((field, rest)) if field.starts_with("spec.") => {
                    Fault::new(field, rest, &fault.remedy)
                }
                _ => Fault::new("", problem, &fault.remedy),
            }
        };
        self.checked(entry, result.map_err(located))
    }
}
