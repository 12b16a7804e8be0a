//! Checks what a Kubernetes upgrade would break in a cluster's Azure cloud provider and volumes, and
//! lists the steps that avoid it.
//!
//! Each step is applied to a copy of the objects, so its patch fits the result of the earlier steps.

mod edits;
mod findings;
mod model;
mod steps;
pub(crate) mod timeline;
mod warnings;

use std::collections::BTreeSet;

use capz_api::infrastructure::Kind;
use capz_json::text;
use model::ClusterModel;
use serde::Serialize;
use serde_json::Value;

use super::objects::name;
use super::{Component, Minor, Objects, Workload};

pub use edits::{Change, Edit};
pub use steps::{Action, Step};

/// The upgrade to check, and what the user knows that the objects do not show.
#[derive(Clone, Debug)]
pub struct Question {
    pub to: Minor,
    /// The running version, for when the objects already name a later one.
    pub from: Option<Minor>,
    /// Components installed by hand or by GitOps, which the management cluster does not show.
    pub installed: BTreeSet<Component>,
    pub no_in_tree_volumes: bool,
    /// Plan the migration to the external provider even if the target version still has the in-tree
    /// one.
    pub external: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Safe,
    Unsafe,
    /// Nothing is known to break, but some things could not be checked.
    Unknown,
}

/// The result of the check for one cluster.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub cluster: String,
    pub namespace: String,
    pub from: Option<Minor>,
    pub to: Minor,
    pub verdict: Verdict,
    /// What happens if only the version is changed.
    pub breaks: Vec<Break>,
    /// What could not be checked.
    pub unknown: Vec<String>,
    pub warnings: Vec<String>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Break {
    /// The first version on the upgrade path that is affected.
    pub version: Minor,
    pub code: &'static str,
    pub message: String,
    /// The objects whose settings cause it.
    pub objects: Vec<String>,
}

/// The Clusters that run their own control plane on Azure.
pub fn clusters(objects: &Objects) -> impl Iterator<Item = &Value> {
    objects.of_kind("Cluster").filter(|cluster| {
        let class = model::class_of(cluster, objects).map(|class| &class["spec"]["infrastructure"]);
        let template = class.map(|infrastructure| text(&model::template(infrastructure)["kind"]));
        let kind = cluster["spec"]["infrastructureRef"]["kind"].as_str();
        match (kind, template) {
            (Some(kind), _) => kind == Kind::Cluster.name(),
            (None, Some(kind)) => kind == Kind::ClusterTemplate.name(),
            // The ClusterClass is missing. Include the Cluster, so that the report says so.
            (None, None) => !cluster["spec"]["topology"].is_null(),
        }
    })
}

/// Checks an upgrade of one of the [`clusters`]. Without `workload`, every in-tree volume type is
/// assumed to be in use. Fails if the target version is older than the cluster's.
pub fn check(
    cluster: &Value,
    objects: &Objects,
    workload: Option<&Workload>,
    question: &Question,
) -> Result<Report, String> {
    let to = question.to;
    let namespace = cluster["metadata"]["namespace"].as_str();
    let mut report = Report {
        cluster: name(cluster).to_owned(),
        namespace: namespace.unwrap_or("default").to_owned(),
        from: question.from,
        to,
        verdict: Verdict::Unknown,
        breaks: Vec::new(),
        unknown: Vec::new(),
        warnings: Vec::new(),
        steps: Vec::new(),
    };
    let model = match ClusterModel::of(cluster, objects, workload, question) {
        Ok(model) => model,
        Err(reason) => {
            report.unknown.push(reason);
            return Ok(report);
        }
    };
    let from = model.version();
    if to < from {
        return Err(format!(
            "Cluster {} is at {from}, and Kubernetes cannot go back to {to}; give a later --to, or --from if it still runs an earlier version",
            report.cluster
        ));
    }
    report.from = Some(from);
    report.unknown.clone_from(&model.unchecked);
    let (oldest, newest) = (Minor::OLDEST, Minor::NEWEST);
    let mut unknown = BTreeSet::from([from, to]);
    unknown.retain(|minor| !(oldest..=newest).contains(minor));
    report.unknown.extend(unknown.iter().map(|minor| {
        format!("Kubernetes {minor} is unknown; this release of capz knows {oldest} to {newest}")
    }));

    // With no upgrade, the question is whether new machines of this version would work.
    let last = to.min(Minor::NEWEST).max(from);
    let path = Vec::from_iter((last.0.min(from.0.saturating_add(1))..=last.0).map(Minor));
    report.breaks = findings::for_upgrade(&model, &path);
    report.warnings = warnings::of(&model, last, question);
    report.verdict = match (report.breaks.is_empty(), report.unknown.is_empty()) {
        (false, _) => Verdict::Unsafe,
        (true, false) => Verdict::Unknown,
        (true, true) => Verdict::Safe,
    };
    report.steps = steps::for_upgrade(model, &path, question.external);
    Ok(report)
}
