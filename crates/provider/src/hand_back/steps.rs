//! The writes that are still due, in the order in which they are safe.

use std::collections::BTreeMap;

use capz_api::aso::label;
use capz_api::names::label::{CONTRACT_V1BETA1, CONTRACT_V1BETA2};
use capz_json::{items, text};
use capz_runtime::ApiResource;
use serde_json::{Value, json};

use super::objects;
use super::state::{State, StoredKind, Target, served};
use crate::finding::subject;
use crate::shared::listing::{self, as_stored, storage};

/// The label by which older releases of ASO compare a CRD with their own.
const OLD_ASO_VERSION: &str = "serviceoperator.azure.com/version";
/// A step names its objects if it has no more of a kind than this, and else counts them.
const NAMED: usize = 3;

pub struct Step {
    pub title: &'static str,
    pub(super) phases: Vec<Phase>,
}

/// Writes that may be sent in any order.
pub(super) struct Phase {
    pub(super) after: Option<Wait>,
    pub(super) writes: Vec<Write>,
}

pub(super) enum Wait {
    ManagerStopped,
    StoredAs(Vec<ApiResource>),
}

pub(super) struct Write {
    pub(super) kind: ApiResource,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    pub(super) change: Change,
    subject: String,
}

pub(super) enum Change {
    Patch(Value),
    Status(Value),
    Delete,
}

impl Step {
    /// A line for each kind of object that it writes.
    pub fn details(&self) -> Vec<String> {
        let mut by_kind = BTreeMap::<_, Vec<&str>>::new();
        for write in self.phases.iter().flat_map(|it| &it.writes) {
            by_kind
                .entry(&write.kind.kind)
                .or_default()
                .push(&write.subject);
        }
        let lines = by_kind.into_iter().flat_map(|(kind, mut subjects)| {
            subjects.sort_unstable();
            subjects.dedup();
            match subjects.len() {
                ..=NAMED => subjects.into_iter().map(str::to_owned).collect(),
                count => vec![format!("{kind}: {count} objects")],
            }
        });
        lines.collect()
    }
}

impl Write {
    fn new(object: &Value, change: Change) -> Self {
        Self::of_kind(
            listing::kind(text(&object["apiVersion"]), text(&object["kind"])),
            object,
            change,
        )
    }

    fn of_kind(kind: ApiResource, object: &Value, change: Change) -> Self {
        let metadata = &object["metadata"];
        Self {
            kind,
            namespace: metadata["namespace"].as_str().map(str::to_owned),
            name: text(&metadata["name"]).to_owned(),
            change,
            subject: subject(object),
        }
    }
}

pub(super) fn all(state: &State, target: &Target) -> Vec<Step> {
    let (mut kept, mut unused) = (Vec::new(), Vec::new());
    for kind in &state.kinds {
        match target.successor(kind).filter(|_| kind.is_ours()) {
            // ASO installs the kinds that it is to serve.
            Some(crd) if !(kind.is_aso() && kind.objects.is_empty()) => kept.push((kind, crd)),
            _ if kind.is_ours() && kind.objects.is_empty() => {
                unused.push(Write::new(&kind.crd, Change::Delete))
            }
            _ => {}
        }
    }
    let phase = |writes: Vec<Write>| Phase {
        after: None,
        writes,
    };
    let deletions = |objects: &mut dyn Iterator<Item = &Value>| {
        objects.map(|it| Write::new(it, Change::Delete)).collect()
    };
    let is_webhook = |it: &&Value| it["webhooks"].is_array();
    let scaled = state.managers().filter(|it| it["spec"]["replicas"] != 0);
    let stop = vec![
        phase(
            scaled
                .map(|it| Write::new(it, Change::Patch(json!({"spec": {"replicas": 0}}))))
                .collect(),
        ),
        Phase {
            after: Some(Wait::ManagerStopped),
            writes: deletions(&mut state.components.iter().filter(is_webhook)),
        },
    ];
    let finished = kept
        .iter()
        .map(|(kind, crd)| Write::new(&kind.crd, Change::Patch(finished(kind, crd))));
    let others = state
        .components
        .iter()
        .filter(|it| !is_webhook(it) && it["kind"] != "Deployment");
    // Kubernetes may write a role again while those that it aggregates go.
    let (aggregating, others): (Vec<_>, Vec<_>) =
        others.partition(|it| it["aggregationRule"].is_object());
    let steps = [
        (
            "Let the CRDs store upstream's versions, with no call to the manager",
            vec![phase(
                kept.iter()
                    .filter_map(|(kind, crd)| prepared(kind, crd))
                    .collect(),
            )],
        ),
        ("Stop the manager, and remove its webhooks", stop),
        (
            "Migrate the objects: versions, policies, conditions, finalizers and credentials",
            migrations(state, target),
        ),
        ("Store every object in upstream's version", rewrites(&kept)),
        (
            "Drop the versions that upstream lacks, and label the CRDs as upstream's",
            vec![phase(finished.collect())],
        ),
        (
            "Delete the CRDs that have no objects and that upstream's components lack",
            vec![phase(unused)],
        ),
        (
            "Delete the manager, with its Service, certificate and roles",
            vec![
                phase(deletions(&mut aggregating.into_iter())),
                phase(deletions(&mut state.managers().chain(others))),
            ],
        ),
        (
            "Remove the provider from clusterctl's inventory",
            vec![phase(deletions(&mut state.inventory.iter()))],
        ),
    ];
    let is_due = |step: &Step| step.phases.iter().any(|it| !it.writes.is_empty());
    steps
        .into_iter()
        .map(|(title, phases)| Step { title, phases })
        .filter(is_due)
        .collect()
}

/// A patch that fails if the object has changed since it was read.
fn guarded(object: &Value, mut patch: Value) -> Change {
    patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
    Change::Patch(patch)
}

/// This comes while the manager still runs: without it, objects in older versions could not be read.
/// Cluster API stops asking for the version of AzureCluster that needs a conversion.
fn prepared(kind: &StoredKind, successor: &Value) -> Option<Write> {
    let (wanted, mut crd) = (&storage(successor)["name"], kind.crd.clone());
    let mut versions = Vec::from_iter(items(&crd["spec"]["versions"]).cloned());
    if versions.iter().all(|it| it["name"] != *wanted) {
        versions.push(storage(&crd).clone());
        versions.last_mut()?["name"] = wanted.clone();
    }
    for version in &mut versions {
        version["storage"] = (version["name"] == *wanted).into();
        if version["name"] == *wanted {
            version["served"] = true.into();
        }
    }
    (crd["spec"]["versions"], crd["spec"]["conversion"]) =
        (versions.into(), json!({"strategy": "None"}));
    let labels = &successor["metadata"]["labels"];
    let metadata = json!({
        "labels": {CONTRACT_V1BETA1: labels[CONTRACT_V1BETA1], CONTRACT_V1BETA2: labels[CONTRACT_V1BETA2]},
        "annotations": {"cert-manager.io/inject-ca-from": null},
    });
    let mut patch = json!({"spec": capz_json::replacing(&kind.crd["spec"], &crd["spec"]), "metadata": metadata});
    patch = capz_json::effective(&kind.crd, &patch)?;
    Some(Write::new(&kind.crd, guarded(&kind.crd, patch)))
}

fn migrations(state: &State, target: &Target) -> Vec<Phase> {
    let (mut patches, mut statuses) = (Vec::new(), Vec::new());
    let mut add = |kind: &ApiResource, old: &Value, new: &Value| {
        let mut patch =
            capz_json::effective(old, &capz_json::replacing(old, new)).unwrap_or_default();
        if let Some(status) = patch.as_object_mut().and_then(|it| it.remove("status")) {
            statuses.push(Write::of_kind(
                kind.clone(),
                old,
                Change::Status(json!({"status": status})),
            ));
        }
        if !capz_json::is_empty(&patch) {
            patches.push(Write::of_kind(kind.clone(), old, guarded(old, patch)));
        }
    };
    for kind in state.kinds.iter().filter(|it| !it.is_extra()) {
        let (successor, resource) = (
            target.successor(kind).filter(|_| kind.is_ours()),
            as_stored(&kind.crd),
        );
        for old in &kind.objects {
            let mut new = objects::with_plain_metadata(old, target);
            if kind.is_aso() {
                objects::migrate_policy(
                    &mut new,
                    &state.default_policy(text(&old["metadata"]["namespace"])),
                );
            }
            match successor {
                Some(crd) if kind.is_aso() => drop(objects::migrate_content(&mut new, crd)),
                Some(_) => objects::migrate_conditions(&mut new),
                None => {}
            }
            add(&resource, old, &new);
        }
    }
    for old in &state.data {
        let mut new = objects::with_plain_metadata(old, target);
        objects::migrate_secret(&mut new);
        add(&listing::kind("v1", text(&old["kind"])), old, &new);
    }
    let after = Some(Wait::ManagerStopped);
    vec![
        Phase {
            after,
            writes: patches,
        },
        Phase {
            after: None,
            writes: statuses,
        },
    ]
}

/// An empty patch makes the API server store an object in the present version.
fn rewrites(kept: &[(&StoredKind, &Value)]) -> Vec<Phase> {
    let (mut kinds, mut objects, mut crds) = (Vec::new(), Vec::new(), Vec::new());
    for (kind, successor) in kept {
        let only = json!([storage(successor)["name"]]);
        if kind.crd["status"]["storedVersions"] != only {
            kinds.push(as_stored(&kind.crd));
            objects.extend(
                kind.objects
                    .iter()
                    .map(|it| Write::of_kind(as_stored(&kind.crd), it, Change::Patch(json!({})))),
            );
            crds.push(Write::new(
                &kind.crd,
                Change::Status(json!({"status": {"storedVersions": only}})),
            ));
        }
    }
    let after = Some(Wait::StoredAs(kinds));
    vec![
        Phase {
            after,
            writes: objects,
        },
        Phase {
            after: None,
            writes: crds,
        },
    ]
}

/// ASO replaces a CRD with its label, unless another label says that the CRD is of its own release.
fn finished(kind: &StoredKind, successor: &Value) -> Value {
    let versions = items(&kind.crd["spec"]["versions"])
        .filter(|it| served(successor, text(&it["name"])).is_some());
    let labels = json!({label::SERVED_BY: kind.is_aso().then_some(label::ASO), label::ASO_VERSION: null, OLD_ASO_VERSION: null});
    json!({"metadata": {"labels": labels}, "spec": {"versions": Vec::from_iter(versions)}})
}
