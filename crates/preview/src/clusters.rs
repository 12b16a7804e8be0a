//! Expands Clusters into ASO objects and other Azure resources, as the provider's controllers would.

mod aks;
mod machines;
mod scale_sets;
mod self_managed;

use std::collections::HashMap;

use capz_api::cluster_api::{self, Cluster, MachinePool, Reference};
use capz_api::features::Gates;
use capz_api::infrastructure::{self, AzureClusterIdentity, Kind, Tags, parse};
use capz_api::{Fault, aso};
use capz_json::text;
use capz_plan::children::{Child, Key};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::is_paused;
use capz_plan::ownership::ClusterId;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admit::is_ours;
use super::findings::absence;
use super::gaps::{self, Extent, Gap};
use super::index::{Entry, Index};
use super::resources::{DesiredObject, Origin};
use super::{Findings, Planned, stored};

/// The remark on the resources of an object that has the paused annotation.
pub(super) const OBJECT_PAUSED: &str = "its object is paused";

/// Returns all ASO objects, both the user's own and those of clusters, and the resources that have none.
pub(super) fn expand<'a>(
    index: &Index<'a>,
    findings: &mut Findings,
) -> (Vec<DesiredObject<'a>>, Vec<Planned>) {
    let mut expansion = Expansion {
        index,
        subscription: index.draft.options.subscription,
        gates: &index.draft.gates,
        cluster: 0,
        findings,
        dangling: Vec::new(),
        wanted: Vec::new(),
        direct: Vec::new(),
        generated: HashMap::new(),
    };
    let core = || index.entries().filter(|e| e.group() == cluster_api::GROUP);

    let mut pools: HashMap<_, Vec<_>> = HashMap::new();
    for entry in core().filter(|e| e.kind() == MachinePool::KIND) {
        let cluster = (entry.namespace(), text(entry.field("spec.clusterName")));
        pools.entry(cluster).or_default().push(entry);
    }
    let (mut without_pools, mut direct) = (HashMap::new(), Vec::new());
    for entry in core().filter(|e| e.kind() == Cluster::KIND) {
        let pools = pools.remove(&(entry.namespace(), entry.name()));
        let pools = pools.unwrap_or_default();
        let is_aks = Kind::named(text(entry.field("spec.controlPlaneRef.kind"))).is_some();
        if is_aks && pools.is_empty() && !entry.is_stored() && !index.is_refused(entry) {
            without_pools.insert(entry.namespace(), entry.name());
        }
        expansion.cluster(entry, &pools);
        direct.append(&mut expansion.direct);
    }
    // AKS needs a pool, so if a cluster has none, a pool without a cluster has misspelt its name.
    for ((namespace, named), strays) in pools {
        let Some(meant) = without_pools.get(namespace) else {
            continue;
        };
        let problem = format!("names Cluster {named:?}, which is not among the manifests");
        let remedy = format!("did you mean {meant}?");
        for pool in strays {
            expansion.refuse(pool, "spec.clusterName", &problem, &remedy);
        }
    }
    for entry in index.entries().filter(|entry| !index.is_refused(*entry)) {
        if aso::is_aso_group(entry.group()) {
            if !stored::has_owner(entry) {
                let written = DesiredObject::new(entry, entry.object.clone(), Origin::Written);
                expansion.wanted.push(written);
            }
        } else if expansion.findings.clusters_using(entry.at).next().is_none() {
            expansion.report_unused(entry);
        }
        if entry.kind() == Kind::ClusterIdentity.name() && index.draft.options.has_unread_namespaces
        {
            let gap = Gap::new(
                entry,
                "users",
                Extent::Edit,
                entry.field("spec"),
                gaps::UNREAD_USERS,
            );
            expansion.findings.gaps.push(gap);
        }
    }
    (expansion.wanted, direct)
}

/// Why the resources of an object of `cluster` are left alone, if it is paused.
pub(super) fn pause_of(cluster: &Cluster, source: Entry) -> Option<&'static str> {
    let why = match cluster.is_paused() {
        true => "its Cluster is paused",
        false => OBJECT_PAUSED,
    };
    is_paused(Some(cluster), |key| source.annotation(key)).then_some(why)
}

/// The state of [`expand`]. A method that cannot continue reports why, and returns `None`.
struct Expansion<'a, 'b> {
    index: &'b Index<'a>,
    subscription: Option<&'b str>,
    gates: &'b Gates,
    findings: &'b mut Findings,
    /// The position of the Cluster that is being expanded.
    cluster: usize,
    /// The references that lead to no object, each with the object and the field that holds it.
    dangling: Vec<(Entry<'a>, &'static str, Reference)>,
    /// The ASO objects found so far.
    wanted: Vec<DesiredObject<'a>>,
    /// The current cluster's resources that have no ASO object.
    direct: Vec<Planned>,
    /// The cluster that has each generated object's usual name, by namespace and key.
    generated: HashMap<(&'a str, Key), String>,
}

impl<'a> Expansion<'a, '_> {
    /// Expands one Cluster and its MachinePools, and records the Cluster and any pause on each result.
    fn cluster(&mut self, entry: Entry<'a>, pools: &[Entry<'a>]) -> Option<()> {
        self.cluster = entry.at;
        for &used in self.index.members(entry).iter().chain([&entry]) {
            self.uses(used);
        }
        let cluster: Cluster = self.parse(entry)?;
        let first = self.wanted.len();
        self.by_kind(entry, &cluster, pools);
        let id = ClusterId::of(&cluster);
        for wanted in &mut self.wanted[first..] {
            wanted.belongs_to(&id, pause_of(&cluster, wanted.source));
        }
        for planned in &mut self.direct {
            let source = self.index.at(planned.source);
            planned.basis.claim = planned.basis.policy.claim(&id, &planned.id, None);
            planned.basis.cluster = id.clone();
            if let Some(why) = pause_of(&cluster, source) {
                planned.freeze(why);
            }
        }
        Some(())
    }

    /// Records that the current cluster is planned from an object.
    fn uses(&mut self, entry: Entry) {
        self.findings.uses.insert((entry.at, self.cluster));
    }

    /// Warns that `field` names something that the input lacks, and leaves a gap for that.
    fn lacks(&mut self, from: Entry, field: &'static str, what: &str) {
        let fault = absence(field, what);
        let gap = Gap::new(
            from,
            field,
            Extent::Object,
            gaps::content(from),
            &fault.problem,
        );
        self.findings.gaps.push(gap);
        self.findings.warn(from.at, fault);
    }

    fn by_kind(&mut self, entry: Entry<'a>, cluster: &Cluster, pools: &[Entry<'a>]) -> Option<()> {
        let reference = cluster.spec.infrastructure_ref.as_ref();
        let infrastructure = self.follow(entry, "spec.infrastructureRef", reference);
        let reference = cluster.spec.control_plane_ref.as_ref();
        let control_plane = self.follow(entry, "spec.controlPlaneRef", reference);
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
                let (managed, embedded) = (Kind::ManagedControlPlane, Kind::AsoManagedControlPlane);
                let remedy = format!("use {managed} or {embedded}");
                self.refuse(entry, "spec.controlPlaneRef.kind", &problem, &remedy);
                None
            }
        }
    }

    /// The name of the object that `cluster` generates for `key`.
    fn object_name(&self, namespace: &'a str, cluster: &str, key: &Key) -> String {
        let stored = |name: &str| self.index.stored_aso(namespace, key.kind, name);
        let has_records = self.index.draft.options.has_records;
        let holder = match stored(&key.name) {
            _ if has_records && stored(&key.second_name(cluster)).is_some() => Some(String::new()),
            Some(first) => Some(first.cluster().name).filter(|name| !name.is_empty()),
            None => self.generated.get(&(namespace, key.clone())).cloned(),
        };
        match holder {
            Some(holder) if holder != cluster => key.second_name(cluster),
            _ => key.name.clone(),
        }
    }

    /// Adds an ASO object that a planner built for `source`, renamed if another cluster has its name.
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
        self.wanted.push(DesiredObject::new(source, object, origin));
    }

    /// Reports an AzureClusterIdentity that is missing, or does not allow the namespace of `entry`.
    fn check_identity(&mut self, entry: Entry, (namespace, name): (&str, &str)) -> Option<()> {
        const FIELD: &str = "spec.identityRef";
        let kind = Kind::ClusterIdentity.name();
        let what = format!("{kind} {name}");
        let key = [infrastructure::GROUP, kind, namespace, name];
        let Some(identity) = self.index.get(key) else {
            self.findings.absent(entry.at, FIELD, &what);
            return None;
        };
        self.uses(identity);
        let spec = self.parse::<AzureClusterIdentity>(identity)?.spec;
        self.signs_in_as(
            identity.field("spec"),
            ["tenantID", "clientID", "resourceID"],
        );
        let namespace = entry.namespace();
        let known = self.index.namespace(namespace);
        let labels = known.and_then(|known| parse(&known["metadata"]["labels"]).ok());
        let mut labels: Tags = labels.unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), namespace.into());
        if spec.allows(namespace, &labels) {
            return Some(());
        }
        let selector = spec.allowed_namespaces.and_then(|it| it.selector);
        if known.is_none() && selector.is_some() {
            let what = format!("{what} selects by label, but Namespace {namespace}");
            self.findings.absent(entry.at, FIELD, &what);
        } else {
            let problem = format!("{what} does not allow namespace {namespace}");
            let remedy = "add the namespace to the identity's spec.allowedNamespaces.list";
            self.refuse(entry, FIELD, &problem, remedy);
        }
        None
    }

    /// Leaves a gap for an edit of the `keys` by which the current cluster's `login` names its client.
    fn signs_in_as<const N: usize>(&mut self, login: &Value, keys: [&str; N]) {
        let why = "it signs in to Azure as another client, whose rights cannot be checked";
        let (cluster, client) = (self.index.at(self.cluster), keys.map(|key| &login[key]));
        (self.findings.gaps).push(Gap::new(cluster, "client", Extent::Edit, client, why));
    }

    /// The infrastructure object that a reference names. Records the use, or that the object is missing.
    fn follow(
        &mut self,
        from: Entry<'a>,
        field: &'static str,
        reference: Option<&Reference>,
    ) -> Option<Entry<'a>> {
        let reference = reference.filter(|r| r.group() == infrastructure::GROUP)?;
        let Reference { kind, name, .. } = reference;
        let key = [infrastructure::GROUP, kind, from.namespace(), name];
        if let Some(found) = self.index.get(key) {
            self.uses(found);
            return Some(found);
        }
        self.dangling.push((from, field, reference.clone()));
        if is_ours(kind) {
            self.lacks(from, field, &format!("{kind} {name}"));
        }
        None
    }

    /// Refuses an object that is not of `kind`: AzureManaged and AzureASOManaged kinds cannot be mixed.
    fn expect(&mut self, entry: Entry<'a>, kind: Kind, control_plane: Entry) -> Option<Entry<'a>> {
        if Kind::of(entry.object)? == kind {
            return Some(entry);
        }
        let [_, other, _, name] = control_plane.key();
        let problem = format!("cannot serve in one cluster with {other} {name}");
        self.refuse(entry, "kind", &problem, &format!("use an {kind}"));
        None
    }

    fn report_unused(&mut self, entry: Entry) {
        let workers = entry.field(machines::WORKERS_REFERENCE);
        let is_of_azure = entry.group() == cluster_api::GROUP && is_ours(text(&workers["kind"]));
        let parent = match Kind::of(entry.object) {
            None if is_of_azure => {
                let why = format!(
                    "its Cluster {:?} is not among the manifests",
                    entry.cluster().name
                );
                return self.leave_out(entry, why);
            }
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
        // A dangling reference next to a similar unused object is a typo.
        let [_, kind, namespace, name] = entry.key();
        let is_typo = |(from, _, to): &&(Entry, &str, Reference)| {
            from.namespace() == namespace
                && (to.kind == kind || (to.name == name && Kind::named(&to.kind).is_none()))
        };
        if let Some((from, field, to)) = self.dangling.iter().find(is_typo)
            && !entry.is_stored()
        {
            let named = format!("{} {:?}", to.kind, to.name);
            let problem = format!("names {named}, which is not among the manifests");
            let remedy = format!("did you mean {kind} {name}?");
            return self.refuse(*from, field, &problem, &remedy);
        }
        let problem = format!("is left out of the plan, because no {parent} refers to it");
        let remedy = "give all of its cluster's objects, and check their names";
        let fault = Fault::new("", problem, remedy);
        self.findings.warn(entry.at, fault);
        self.leave_out(entry, format!("no {parent} refers to it"));
    }

    /// Leaves a gap for an object whose cluster is missing. The manager does nothing for a stored one.
    fn leave_out(&mut self, entry: Entry, why: String) {
        let extent = if entry.is_stored() {
            Extent::Edit
        } else {
            Extent::Object
        };
        (self.findings.gaps).push(Gap::new(entry, "unused", extent, gaps::content(entry), why));
    }

    fn parse<T: DeserializeOwned>(&mut self, entry: Entry) -> Option<T> {
        if self.index.is_refused(entry) {
            return None;
        }
        self.checked(entry, parse(entry.object))
    }

    fn refuse(&mut self, entry: Entry, field: &str, problem: &str, remedy: &str) {
        let fault = Fault::new(field, problem, remedy);
        self.findings.refuse(entry.at, fault);
    }

    /// Reports the error of `result`, if any, as a fault of `entry`.
    fn checked<T>(&mut self, entry: Entry, result: Result<T, Fault>) -> Option<T> {
        result
            .map_err(|fault| self.findings.refuse(entry.at, fault))
            .ok()
    }

    /// [`Self::checked`] for a planner's result. A field that starts the message becomes the fault's.
    fn planned<T>(&mut self, entry: Entry, result: Result<T, NotReady>) -> Option<T> {
        let located = |NotReady { fault, .. }| {
            let unnamed = fault.problem.strip_prefix(&format!("{}: ", entry.name()));
            let problem = unnamed.unwrap_or(&fault.problem);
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
