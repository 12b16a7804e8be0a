//! The rules of Cluster API's own webhooks and checks that decide whether machines are built.

use std::collections::{BTreeSet, HashMap};

use capz_api::infrastructure::Kind;
use capz_api::{Fault, cluster_api, version};
use capz_json::text;
use serde_json::Value;

use crate::index::Entry;
use crate::topology::class_key;
use crate::{Finding, Findings};

const WORKERS_VERSION: &str = "spec.template.spec.version";
/// How many minor versions a kubelet may be older than its API server.
const MAX_SKEW: u64 = 3;

type Objects<'a> = HashMap<[&'a str; 4], Entry<'a>>;

/// Checks the objects, and adds to `refusals` what is wrong only as a change from the `earlier` ones.
pub(super) fn check(
    objects: &[Value],
    earlier: &[Value],
    findings: &mut Findings,
    refusals: &mut BTreeSet<Finding>,
) {
    let [new, old] = [objects, earlier].map(|objects| {
        let of_core = Entry::all(objects).filter(|it| {
            [cluster_api::GROUP, cluster_api::CONTROL_PLANE_GROUP].contains(&it.group())
        });
        Objects::from_iter(of_core.map(|it| (it.key(), it)))
    });
    for (key, &entry) in &new {
        let (was, object) = (old.get(key).copied(), entry.at);
        let is_stored_so = |field| {
            entry.is_stored() && was.is_some_and(|it| it.field(field) == entry.field(field))
        };
        let refusal = match entry.kind() {
            "KubeadmControlPlane" => {
                let fault = replicas(entry).filter(|_| !is_stored_so("spec.replicas"));
                findings.refuse_all(object, fault);
                // A topology's version is checked at its Cluster, which may go there in steps.
                let cluster = cluster_of(entry, &new);
                let has_topology = cluster.is_some_and(|it| it.field("spec.topology").is_object());
                was.filter(|_| !has_topology)
                    .and_then(|was| one_step(was, entry, "spec.version"))
            }
            "Cluster" => was.and_then(|was| topology_version(was, entry, &new)),
            "MachineDeployment" | "MachinePool" => {
                let had_it = was.is_some_and(|was| skew(was, &old) == skew(entry, &new));
                match skew(entry, &new) {
                    // Only the machines of a MachineDeployment are held back.
                    Some(fault)
                        if had_it || entry.kind() == "MachinePool" || skips_checks(entry) =>
                    {
                        findings.warn(object, fault);
                        None
                    }
                    fault => fault,
                }
            }
            _ => None,
        };
        refusals.extend(refusal.map(|fault| Finding { object, fault }));
    }
}

fn cluster_of<'a>(entry: Entry, objects: &Objects<'a>) -> Option<Entry<'a>> {
    let id = entry.cluster();
    let objects: &HashMap<[&str; 4], Entry<'a>> = objects;
    objects
        .get(&[cluster_api::GROUP, "Cluster", &id.namespace, &id.name])
        .copied()
}

fn replicas(control_plane: Entry) -> Option<Fault> {
    let count = control_plane.field("spec.replicas").as_u64()?;
    let etcd = control_plane.field("spec.kubeadmConfigSpec.clusterConfiguration.etcd");
    let problem = match count {
        0 => "is 0, which Cluster API refuses".to_owned(),
        _ if count % 2 == 1 || etcd["external"].is_object() => return None,
        _ => format!(
            "is {count}, but Cluster API refuses an even number while etcd runs on these machines"
        ),
    };
    Some(Fault::new("spec.replicas", problem, "give 1, 3 or 5"))
}

fn minor(entry: Entry, field: &str) -> Option<u64> {
    Some(version::parse(entry.field(field).as_str()?)?.minor)
}

fn one_step(old: Entry, new: Entry, field: &str) -> Option<Fault> {
    let (from, to) = minor(old, field).zip(minor(new, field))?;
    (to.saturating_sub(from) > 1).then(|| {
        let problem = format!(
            "goes from 1.{from} to 1.{to}, but Cluster API refuses to skip a minor version"
        );
        Fault::new(field, problem, format!("upgrade to 1.{} first", from + 1))
    })
}

fn topology_version(old: Entry, new: Entry, objects: &Objects) -> Option<Fault> {
    const FIELD: &str = "spec.topology.version";
    if new
        .annotation("unsafe.topology.cluster.x-k8s.io/disable-update-version-check")
        .is_some()
    {
        return None;
    }
    let (from, to) = old.field(FIELD).as_str().zip(new.field(FIELD).as_str())?;
    if version::is_newer(from, to) {
        let problem = format!("goes from {from} to {to}, but Cluster API refuses a lower version");
        return Some(Fault::new(FIELD, problem, format!("keep {from}")));
    }
    // A class that lists versions, or has an extension that does, is upgraded through each of them.
    let class = objects.get(&class_key(new))?;
    let has_steps = ["spec.kubernetesVersions", "spec.upgrade.external"].map(|it| class.field(it));
    one_step(old, new, FIELD).filter(|_| has_steps.iter().all(|it| it.is_null()))
}

/// Whether self-managed workers have a version that their control plane does not support.
fn skew(workers: Entry, objects: &Objects) -> Option<Fault> {
    let reference = cluster_of(workers, objects)?.field("spec.controlPlaneRef");
    let (kind, name) = (text(&reference["kind"]), text(&reference["name"]));
    let key = [
        cluster_api::CONTROL_PLANE_GROUP,
        kind,
        workers.namespace(),
        name,
    ];
    let control_plane = objects.get(&key).filter(|_| Kind::named(kind).is_none())?;
    let (own, limit) =
        minor(workers, WORKERS_VERSION).zip(minor(*control_plane, "spec.version"))?;
    let (relation, remedy) = match () {
        _ if own > limit => ("newer than", "upgrade the control plane first"),
        _ if limit - own > MAX_SKEW => (
            "more than 3 minor versions older than",
            "upgrade these workers first",
        ),
        _ => return None,
    };
    let problem = format!(
        "1.{own} is {relation} the control plane's 1.{limit}, which Kubernetes does not support"
    );
    Some(Fault::new(WORKERS_VERSION, problem, remedy))
}

fn skips_checks(workers: Entry) -> bool {
    let skipped = workers.annotation("machineset.cluster.x-k8s.io/skip-preflight-checks");
    skipped.is_some_and(|list| list.contains("All") || list.contains("KubernetesVersionSkew"))
}
