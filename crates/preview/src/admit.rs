//! What the API server and the webhooks would do to each object.

use std::collections::{BTreeSet, HashMap, HashSet};

use capz_api::admission::{self, Change, Context, PLACEHOLDER_SSH_KEY};
use capz_api::cluster_api::{self, Cluster, MachinePool};
use capz_api::features::Gates;
use capz_api::infrastructure::{self, AzureManagedMachinePool, Kind, parse};
use capz_api::names::annotation::DELETION_PROTECTION;
use capz_api::{Fault, aso};
use serde_json::{Value, json};

use super::index::Entry;
use super::resources::admit_offline;
use super::{Finding, Findings};

/// Defaults the objects in place, and validates each as if those before it had been applied.
/// Returns the faults that the webhooks would find in their updates from the `earlier` objects.
pub(super) fn all(
    objects: &mut [Value],
    earlier: &[Value],
    gates: Option<&Gates>,
    findings: &mut Findings,
) -> BTreeSet<Finding> {
    let earlier = Entry::all(earlier);
    let earlier: HashMap<_, _> = earlier.map(|entry| (entry.key(), entry.object)).collect();
    let (mut refusals, mut unchanged) = (BTreeSet::new(), HashSet::new());
    for (at, object) in objects.iter_mut().enumerate() {
        let entry = Entry { at, object };
        let old = earlier.get(&entry.key()).copied();
        let (typos, is_stored) = (super::spelling::typos(entry), entry.is_stored());
        if is_planned(entry) {
            default(object, old);
            let faults = old.into_iter().flat_map(|old| change_faults(old, object));
            refusals.extend(faults.map(|fault| Finding { object: at, fault }));
        }
        // What is stored has been admitted, perhaps under other rules.
        if is_stored && old.is_some_and(|old| old["spec"] == object["spec"]) {
            unchanged.insert(at);
        } else {
            findings.refuse_all(at, typos);
        }
    }

    let entries = || Entry::all(objects).filter(|e| is_planned(*e));
    let clusters: HashMap<_, _> = entries()
        .filter(|entry| entry.kind() == Cluster::KIND)
        .map(|entry| ((entry.namespace(), entry.name()), entry.object))
        .collect();
    let mut pools: HashMap<_, Vec<AzureManagedMachinePool>> = HashMap::new();
    for entry in entries() {
        if let Some(fault) = kind_or_name_fault(entry) {
            findings.refuse(entry.at, fault);
            continue;
        }
        let change = Change::Create(entry.object);
        let needs = admission::needs(change);
        let siblings = needs
            .pools
            .map(|cluster| pools.entry((entry.namespace(), cluster)).or_default());
        if !entry.is_stored() {
            let cluster_named = |name| parse(clusters.get(&(entry.namespace(), name))?).ok();
            let machine_pools = entries()
                .take_while(|_| needs.machine_pools)
                .filter(|it| it.kind() == MachinePool::KIND && it.namespace() == entry.namespace());
            let context = Context {
                may_exist: true,
                external_types: other_types(entry.object),
                cluster: needs.cluster.and_then(cluster_named),
                pools: siblings.as_deref().cloned().unwrap_or_default(),
                machine_pools: Vec::from_iter(machine_pools.filter_map(|it| parse(it.object).ok())),
                ..Context::default()
            };
            validate(entry, context, gates, findings);
        }
        if !unchanged.contains(&entry.at) {
            for warning in admission::warnings(entry.object) {
                findings.warn(entry.at, warning);
            }
        }
        if let Some(siblings) = siblings {
            siblings.extend(parse(entry.object));
        }
    }
    refusals
}

/// Defaults objects that were admitted earlier.
pub(super) fn default_all(objects: &mut [Value]) {
    for (at, object) in objects.iter_mut().enumerate() {
        let entry = Entry { at, object };
        if is_planned(entry) {
            let old = entry.is_stored().then(|| object.clone());
            default(object, old.as_ref());
        }
    }
}

fn default(object: &mut Value, old: Option<&Value>) {
    let namespace = Entry { at: 0, object }.namespace().to_owned();
    admit_offline(object, &namespace);
    admission::default(object, old, || PLACEHOLDER_SSH_KEY.to_owned());
}

/// Validates a new object. Without `gates`, a fault that a feature gate lifts is a warning that names it.
fn validate(entry: Entry, mut context: Context, gates: Option<&Gates>, findings: &mut Findings) {
    let change = Change::Create(entry.object);
    context.gates = gates.cloned().unwrap_or_default();
    let mut faults = admission::validate(change, &context);
    if gates.is_none() && !faults.is_empty() {
        context.gates = Gates::admitting(entry.object);
        let remaining = admission::validate(change, &context);
        for gated in faults.into_iter().filter(|it| !remaining.contains(it)) {
            findings.warn(entry.at, gated);
        }
        faults = remaining;
    }
    findings.refuse_all(entry.at, faults);
}

/// The types that are taken to be served by a service operator of the user's.
fn other_types(object: &Value) -> Vec<[String; 2]> {
    let is_other = |[api_version, kind]: &[String; 2]| {
        aso::has_other_kind(&json!({"apiVersion": api_version, "kind": kind}))
    };
    admission::foreign_types(object)
        .into_iter()
        .filter(is_other)
        .collect()
}

fn change_faults(old: &Value, new: &Value) -> Vec<Fault> {
    let context = Context {
        gates: Gates::admitting(new),
        external_types: other_types(new),
        may_exist: true,
        ..Context::default()
    };
    let mut faults = admission::validate(Change::Update { old, new }, &context);
    // A field of an earlier manifest that was refused has never had that value, and may be corrected.
    if !faults.is_empty() && !(Entry { at: 0, object: old }).is_stored() {
        let refused = admission::validate(Change::Create(old), &context);
        faults.retain(|fault| refused.iter().all(|it| it.field != fault.field));
    }
    faults
}

/// The faults that the webhook finds in the deletion of the `earlier` objects that `objects` lack.
pub(super) fn deletions(objects: &[Value], earlier: &[Value]) -> Vec<Finding> {
    let keys = HashSet::<_>::from_iter(Entry::all(objects).map(Entry::key));
    let clusters = Entry::all(objects).filter(|it| it.kind() == Cluster::KIND);
    let clusters = HashMap::<_, _>::from_iter(clusters.map(|it| (it.cluster(), it.object)));
    let inherits = [
        "MachineDeployment",
        MachinePool::KIND,
        "KubeadmControlPlane",
    ];
    let removed = Entry::all(earlier).filter(|it| {
        let is_annotated =
            it.annotation(DELETION_PROTECTION).is_some() && it.controller().is_none();
        !keys.contains(&it.key()) && (is_annotated || inherits.contains(&it.kind()))
    });
    let refusals = removed.flat_map(|entry| {
        let context = Context {
            cluster: clusters.get(&entry.cluster()).and_then(|it| parse(it).ok()),
            ..Context::default()
        };
        let faults = admission::validate(Change::Delete(entry.object), &context).into_iter();
        faults.map(move |fault| Finding {
            object: entry.at,
            fault,
        })
    });
    refusals.collect()
}

/// Whether the object is a Cluster, a MachinePool, one of our kinds or an ASO object.
fn is_planned(entry: Entry) -> bool {
    match entry.group() {
        cluster_api::GROUP => core_kind(entry).is_some(),
        infrastructure::GROUP => is_ours(entry.kind()),
        group => aso::is_aso_group(group),
    }
}

/// Whether a kind of the infrastructure group, which all providers share, is ours, even if misspelt.
/// Azure Stack HCI has a provider of its own.
pub(super) fn is_ours(kind: &str) -> bool {
    let kind = kind.to_lowercase();
    kind.starts_with("azure") && !kind.starts_with("azurestack")
}

/// The entry's kind in its correct case, if it is one of the Cluster API kinds that we read.
fn core_kind(entry: Entry) -> Option<&'static str> {
    [Cluster::KIND, MachinePool::KIND]
        .into_iter()
        .find(|kind| kind.eq_ignore_ascii_case(entry.kind()))
}

fn kind_or_name_fault(entry: Entry) -> Option<Fault> {
    let kind = entry.kind();
    let mut ours = Kind::ALL.map(Kind::name).into_iter();
    let meant = core_kind(entry).or_else(|| ours.find(|ours| ours.eq_ignore_ascii_case(kind)));
    if let Some(meant) = meant.filter(|meant| *meant != kind) {
        let problem = format!("{kind} is not a kind");
        return Some(Fault::new("kind", problem, format!("write {meant}")));
    }
    let name = entry.name();
    if name.is_empty() {
        let remedy = "give the object a name";
        return Some(Fault::new("metadata.name", "is required", remedy));
    }
    // Admission validates the names of our own kinds.
    let is_valid = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
    let is_name = name.chars().all(is_valid) && name.trim_matches(['-', '.']) == name;
    (core_kind(entry).is_some() && !is_name).then(|| {
        let problem = format!("{name:?} is not the name of a Kubernetes object");
        let remedy = "use lower-case letters and digits, with - or . between them";
        Fault::new("metadata.name", problem, remedy)
    })
}
