//! Expands a Cluster's topology into the objects that Cluster API would create from its ClusterClass.
//!
//! Both API versions are read, and the objects come out as v1beta2. A Cluster is expanded whole or
//! not at all, since half of its patches would give resources that are never built.

mod class;
mod existing;
mod functions;
mod objects;
mod template;

use std::cell::LazyCell;
use std::collections::HashMap;

use capz_api::Fault;
use capz_api::cluster_api::{self, Cluster};
use capz_arm_types::ArmId;
use capz_json::{group_of, text};
use capz_plan::ownership::ClusterId;
use serde_json::Value;

use self::objects::Generated;
use super::gaps::{self, Extent, Gap};
use super::index::Entry;
use super::{Draft, Finding, Findings, Options, Planned};

pub(super) use self::class::class_key;

/// Shown in place of the random suffix that Cluster API adds to a name.
pub(super) const RANDOM: &str = "(random)";
/// The placeholder for that suffix while names must pass admission. Real suffixes never contain a 0.
pub(super) const FAKE_SUFFIX: &str = "q0x0q";

/// On a MachineDeployment and a MachinePool: its name in the topology.
const WORKER_LABELS: [&str; 2] = [
    "topology.cluster.x-k8s.io/deployment-name",
    "topology.cluster.x-k8s.io/pool-name",
];

/// The objects of the input, by group, kind, namespace and name.
struct Objects<'a> {
    named: HashMap<[&'a str; 4], Entry<'a>>,
    /// The workers that were made from a topology, by kind, namespace, Cluster and name in the topology.
    workers: HashMap<[&'a str; 4], Entry<'a>>,
}

impl<'a> Objects<'a> {
    fn of(objects: &'a [Value]) -> Self {
        let workers = Entry::all(objects).filter_map(|entry| {
            let labels = &entry.object["metadata"]["labels"];
            let name = WORKER_LABELS.iter().find_map(|key| labels[key].as_str())?;
            let cluster = entry.field("spec.clusterName").as_str()?;
            Some(([entry.kind(), entry.namespace(), cluster, name], entry))
        });
        Self {
            named: Entry::all(objects).map(|it| (it.key(), it)).collect(),
            workers: workers.collect(),
        }
    }

    fn get(&self, key: [&str; 4]) -> Option<Entry<'a>> {
        let named: &HashMap<[&str; 4], Entry<'a>> = &self.named;
        named.get(&key).copied()
    }

    fn workers(&self, key: [&str; 4]) -> Option<Entry<'a>> {
        let workers: &HashMap<[&str; 4], Entry<'a>> = &self.workers;
        workers.get(&key).copied()
    }

    /// The control plane that a Cluster refers to.
    fn control_plane(&self, cluster: Entry) -> Option<Entry<'a>> {
        let reference = cluster.field("spec.controlPlaneRef");
        let group = reference["apiGroup"]
            .as_str()
            .unwrap_or(group_of(reference));
        self.get([
            group,
            text(&reference["kind"]),
            cluster.namespace(),
            text(&reference["name"]),
        ])
    }
}

/// Records which Cluster each generated object comes from. They follow the objects of the input.
pub(super) struct Expanded {
    inputs: usize,
    /// For each generated object, the index of its Cluster.
    clusters: Vec<usize>,
    /// For each Cluster whose objects are in the input: a hash of its topology, its class and its templates.
    made_from: HashMap<ClusterId, u64>,
}

/// Appends the objects of each topology, and makes its Cluster refer to them. Where the input has those
/// objects already, they get the changes since the `earlier` topology.
pub(super) fn expand(
    objects: &mut Vec<Value>,
    earlier: Option<&Draft>,
    options: Options,
    findings: &mut Findings,
) -> Expanded {
    let mut expanded = Expanded {
        inputs: objects.len(),
        clusters: Vec::new(),
        made_from: HashMap::new(),
    };
    let named = LazyCell::new(|| Objects::of(objects));
    let named_earlier = LazyCell::new(|| Objects::of(earlier.map_or(&[], |it| &it.objects)));
    let mut outcomes = Vec::new();
    for cluster in Entry::all(objects) {
        if (cluster.group(), cluster.kind()) != (cluster_api::GROUP, Cluster::KIND)
            || !cluster.field("spec.topology").is_object()
        {
            continue;
        }
        let parts = class::parts(cluster, &named);
        findings
            .uses
            .extend(parts.iter().map(|it| (it.at, cluster.at)));
        let input = || {
            let own = [
                "spec.topology",
                "spec.clusterNetwork",
                "metadata.labels",
                "metadata.annotations",
            ];
            let parts = Vec::from_iter(parts.iter().map(|it| it.field("spec")));
            gaps::hash((own.map(|it| cluster.field(it)), parts))
        };
        let mut extent = Extent::Cluster;
        let outcome = if named.control_plane(cluster).is_some() {
            let before = earlier.and_then(|it| it.expanded.made_from.get(&cluster.cluster()));
            expanded.made_from.insert(cluster.cluster(), input());
            extent = Extent::Object;
            match named_earlier
                .get(cluster.key())
                .filter(|_| before.is_some_and(|it| *it != input()))
            {
                Some(was) => existing::update(was, &named_earlier, cluster, &named),
                None => continue,
            }
        } else {
            objects::of(cluster, &named)
        };
        match outcome {
            Ok(mut made) => {
                if let all @ [(first, _), ..] = &made.failed_patches[..] {
                    let input = Vec::from_iter(all.iter().map(|it| it.1));
                    findings.gaps.push(Gap::new(
                        cluster,
                        "patch",
                        Extent::Object,
                        input,
                        &first.problem,
                    ));
                }
                for (fault, _) in made.failed_patches.drain(..) {
                    findings.warn(cluster.at, fault);
                }
                outcomes.push((cluster.at, made));
            }
            Err(fault) => {
                let problem = format!("was not expanded, because {}", fault.problem);
                let why = format!("its topology {problem}");
                findings
                    .gaps
                    .push(Gap::new(cluster, "topology", extent, input(), why));
                findings.warn(
                    cluster.at,
                    Fault::new("spec.topology", problem, fault.remedy),
                );
            }
        }
    }
    for class in Entry::all(objects).filter(|it| it.kind() == "ClusterClass") {
        let is_used = findings.clusters_using(class.at).next().is_some();
        if options.has_unread_namespaces || !(options.has_records || is_used) {
            let parts = class::with_templates(class, &named).into_iter();
            let input = Vec::from_iter(parts.map(|it| it.field("spec")));
            let why = match options.has_records {
                true => gaps::UNREAD_USERS,
                false => {
                    "the Clusters that use it are not among the manifests; --from-cluster finds them"
                }
            };
            findings
                .gaps
                .push(Gap::new(class, "users", Extent::Edit, input, why));
        }
    }
    let mut removed = Vec::new();
    for (at, mut made) in outcomes {
        let Generated {
            patches,
            objects: added,
            ..
        } = &mut made;
        for (at, patch) in patches {
            capz_json::merge(&mut objects[*at], patch);
        }
        expanded.clusters.extend(added.iter().map(|_| at));
        objects.append(added);
        removed.append(&mut made.removed);
    }
    if !removed.is_empty() {
        // Findings and resources refer to objects by position, so each leaves an empty one.
        for at in crate::stored::with_dependents(objects.iter(), removed) {
            objects[at] = Value::Null;
        }
    }
    expanded
}

impl Expanded {
    fn cluster_of(&self, object: usize) -> Option<usize> {
        self.clusters.get(object.checked_sub(self.inputs)?).copied()
    }

    /// Restates a finding about a generated object as one about its Cluster's `spec.topology`.
    pub(super) fn locate(&self, finding: Finding, objects: &[Value]) -> Finding {
        let Some(cluster) = self.cluster_of(finding.object) else {
            return finding;
        };
        let (object, fault) = (&objects[finding.object], finding.fault);
        let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
        let mut parts = vec![format!("its {kind} {name}"), fault.field, fault.problem];
        parts.retain(|part| !part.is_empty());
        let [problem, remedy] =
            [parts.join(": "), fault.remedy].map(|it| it.replace(FAKE_SUFFIX, RANDOM));
        Finding {
            object: cluster,
            fault: Fault::new("spec.topology", problem, remedy),
        }
    }

    /// The position in the input of an object, or of the Cluster that it was generated for.
    pub(super) fn input_of(&self, object: usize) -> usize {
        self.cluster_of(object).unwrap_or(object)
    }

    /// Replaces [`FAKE_SUFFIX`] by [`RANDOM`] in IDs and bodies.
    pub(super) fn mark_random_names(resources: &mut [Planned]) {
        for resource in resources {
            let basis = &mut resource.basis;
            let ids = [&mut resource.id, &mut resource.desired.id].into_iter();
            let ids = ids.chain(&mut resource.depends_on);
            for id in ids.chain(&mut basis.claim.part_of) {
                *id = marked(id);
            }
            mark(&mut resource.body);
            mark(&mut resource.desired.body);
            basis.tags.iter_mut().for_each(mark);
        }
    }
}

/// `id` as a plan shows it.
pub(super) fn marked(id: &ArmId) -> ArmId {
    ArmId::parse(&id.as_str().replace(FAKE_SUFFIX, RANDOM)).unwrap_or_else(|_| id.clone())
}

fn mark(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(FAKE_SUFFIX) => {
            *text = text.replace(FAKE_SUFFIX, RANDOM)
        }
        Value::Array(items) => items.iter_mut().for_each(mark),
        Value::Object(fields) => fields.values_mut().for_each(mark),
        _ => {}
    }
}

/// The first of these JSON pointers that leads to something, or null.
fn either<'a>(value: &'a Value, pointers: &[&str]) -> &'a Value {
    let mut found = pointers.iter().filter_map(|pointer| value.pointer(pointer));
    found.find(|found| !found.is_null()).unwrap_or(&Value::Null)
}
