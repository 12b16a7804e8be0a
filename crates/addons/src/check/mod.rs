//! What an upgrade would break, and the steps that avoid it.
//!
//! The steps are found by making them on a copy of the objects, so each one's patch fits what the
//! steps before it leave behind.

mod edits;
mod findings;
mod setup;
mod steps;
mod timeline;
mod warnings;

use std::collections::BTreeSet;

use capz_api::infrastructure::Kind;
use capz_json::text;
use serde::Serialize;
use serde_json::Value;
use setup::Setup;

use super::objects::name;
use super::{Component, Minor, Objects, Workload};

pub use edits::{Change, Edit};
pub use steps::{Action, Step};

/// What the user asks, and what they know that the objects do not say.
#[derive(Clone, Debug)]
pub struct Question {
    pub to: Minor,
    /// What runs now, if the objects already name a later version.
    pub from: Option<Minor>,
    /// Installed by hand or by GitOps, which leaves no sign in the management cluster.
    pub installed: BTreeSet<Component>,
    pub no_in_tree_volumes: bool,
    /// Asks for the way out of the in-tree provider even if the target still has it.
    pub external: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Safe,
    Unsafe,
    /// Nothing is known to break, but not all could be judged.
    Unknown,
}

/// The answer for one cluster.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub cluster: String,
    pub namespace: String,
    pub from: Option<Minor>,
    pub to: Minor,
    pub verdict: Verdict,
    /// What happens if only the version is changed.
    pub breaks: Vec<Break>,
    /// What could not be judged.
    pub unknown: Vec<String>,
    pub warnings: Vec<String>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Break {
    /// The first version on the way at which it happens.
    pub version: Minor,
    pub code: &'static str,
    pub message: String,
    /// The objects that hold the cause.
    pub objects: Vec<String>,
}

/// The Clusters that run their own control plane on Azure.
pub fn clusters(objects: &Objects) -> impl Iterator<Item = &Value> {
    objects.of_kind("Cluster").filter(|cluster| {
        let class = setup::class_of(cluster, objects).map(|class| &class["spec"]["infrastructure"]);
        let template = class.map(|infrastructure| text(&setup::template(infrastructure)["kind"]));
        match (
            cluster["spec"]["infrastructureRef"]["kind"].as_str(),
            template,
        ) {
            (Some(kind), _) => kind == Kind::Cluster.name(),
            (None, Some(kind)) => kind == Kind::ClusterTemplate.name(),
            // Its class is missing, which the report will say.
            (None, None) => !cluster["spec"]["topology"].is_null(),
        }
    })
}

/// Judges an upgrade of one of the [`clusters`]. Without `workload`, every in-tree volume type is
/// taken to be in use. The error says what is wrong with the question.
pub fn check(
    cluster: &Value,
    objects: &Objects,
    workload: Option<&Workload>,
    question: &Question,
) -> Result<Report, String> {
    let to = question.to;
    let mut report = Report {
        cluster: name(cluster).to_owned(),
        namespace: cluster["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default")
            .to_owned(),
        from: question.from,
        to,
        verdict: Verdict::Unknown,
        breaks: Vec::new(),
        unknown: Vec::new(),
        warnings: Vec::new(),
        steps: Vec::new(),
    };
    let setup = match Setup::of(cluster, objects, workload, question) {
        Ok(setup) => setup,
        Err(doubt) => {
            report.unknown.push(doubt);
            return Ok(report);
        }
    };
    let from = setup.version();
    if to < from {
        return Err(format!(
            "Cluster {} is at {from}, and Kubernetes cannot go back to {to}; give a later --to, or --from if it still runs an earlier version",
            report.cluster
        ));
    }
    report.from = Some(from);
    report.unknown.clone_from(&setup.doubts);
    let unknown = BTreeSet::from([from, to])
        .into_iter()
        .filter(|minor| !minor.is_known());
    report.unknown.extend(unknown.map(|minor| {
        let (oldest, newest) = (Minor::OLDEST, Minor::NEWEST);
        format!("Kubernetes {minor} is unknown; this release of capz knows {oldest} to {newest}")
    }));

    // With no upgrade, the question is whether new machines of this version would work.
    let last = to.min(Minor::NEWEST).max(from);
    let way = Vec::from_iter((last.0.min(from.0.saturating_add(1))..=last.0).map(Minor));
    report.breaks = findings::along(&setup, &way);
    report.warnings = warnings::of(&setup, last, question);
    report.verdict = match (report.breaks.is_empty(), report.unknown.is_empty()) {
        (false, _) => Verdict::Unsafe,
        (true, false) => Verdict::Unknown,
        (true, true) => Verdict::Safe,
    };
    report.steps = steps::along(setup, &way, question.external);
    Ok(report)
}
