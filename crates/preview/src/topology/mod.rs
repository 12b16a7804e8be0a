//! Expands a Cluster's topology into the objects that Cluster API would create from its ClusterClass.
//!
//! Both API versions are read, and the objects come out as v1beta2. A Cluster is expanded whole or
//! not at all, since half of its patches would give resources that are never built.

mod class;
mod functions;
mod objects;
mod template;

use std::collections::HashMap;

use capz_api::Fault;
use capz_api::cluster_api::{self, Cluster};
use capz_arm_types::ArmId;
use capz_json::text;
use serde_json::Value;

use super::index::Entry;
use super::{Finding, Findings, Planned};

/// Shown in place of the random suffix that Cluster API adds to a name.
pub(super) const RANDOM: &str = "(random)";
/// The placeholder for that suffix while names must pass admission. Real suffixes never contain a 0.
pub(super) const FAKE_SUFFIX: &str = "q0x0q";

/// The objects of the input, by group, kind, namespace and name.
type Objects<'a> = HashMap<[&'a str; 4], &'a Value>;

/// Records which Cluster each generated object comes from. They follow the objects of the input.
pub(super) struct Expanded {
    inputs: usize,
    /// For each generated object, the index of its Cluster.
    clusters: Vec<usize>,
}

/// Appends the objects of each topology, and makes its Cluster refer to them.
pub(super) fn expand(objects: &mut Vec<Value>, findings: &mut Findings) -> Expanded {
    let entries = || Entry::all(objects);
    let named: Objects = entries().map(|entry| (entry.key(), entry.object)).collect();
    let clusters = entries().filter(|entry| {
        (entry.group(), entry.kind()) == (cluster_api::GROUP, Cluster::KIND)
            && entry.object["spec"]["topology"].is_object()
    });
    let outcomes: Vec<_> = clusters
        .map(|cluster| (cluster.at, objects::of(cluster, &named)))
        .collect();

    let mut expanded = Expanded {
        inputs: objects.len(),
        clusters: Vec::new(),
    };
    for (at, outcome) in outcomes {
        match outcome {
            Ok(made) => {
                capz_json::merge(&mut objects[at]["spec"], &made.references);
                expanded.clusters.extend(made.objects.iter().map(|_| at));
                objects.extend(made.objects);
                for fault in made.warnings {
                    findings.warn(at, fault);
                }
            }
            Err(fault) => {
                let problem = format!("was not expanded, because {}", fault.problem);
                findings.warn(at, Fault::new("spec.topology", problem, fault.remedy));
            }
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

    /// Makes the Cluster the source of its topology's resources.
    pub(super) fn attribute(&self, resources: &mut [Planned]) {
        for resource in resources {
            resource.source = self.cluster_of(resource.source).unwrap_or(resource.source);
        }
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
