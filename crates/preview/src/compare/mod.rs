//! Holds a draft against what Azure has: by its own answers, or by the earlier objects.
//!
//! Either way the engine's own [`next_step`] decides. The earlier objects supply the record of
//! what was last applied, without which no field counts as removed.

mod capacity;
mod fields;
mod limits;
mod owners;
mod removal;
mod sets;
mod unknown;

use std::collections::{BTreeSet, HashMap};

use capz_api::Fault;
use capz_arm_types::ArmId;
use capz_plan::azure::{COMPUTE_API, VIRTUAL_MACHINES};
use capz_plan::converge::{LastApplied, State, Step, next_step};
use capz_plan::graph::Desired;
use capz_plan::ownership::contents::Inventory;
use capz_plan::ownership::{ClusterId, Ownership};
use serde_json::Value;

use self::owners::Owned;
use super::index::Statuses;
use super::{Action, Draft, Finding, Findings, Planned, Preview};

pub use self::capacity::{Offer, Region};
pub(super) use self::limits::check_counts;
pub(super) use self::owners::note_annotations;

/// What to ask Azure for a comparison.
#[derive(Debug, Default)]
pub struct Questions {
    /// Each with the API version to read it in.
    pub resources: HashMap<ArmId, String>,
    /// The resource groups whose virtual machines to list, since those have random names.
    pub machines: BTreeSet<ArmId>,
    /// Where machines run.
    pub regions: BTreeSet<Region>,
}

/// Azure's answers to the [`Questions`].
#[derive(Debug, Default)]
pub struct Live {
    /// Those that exist.
    pub resources: HashMap<ArmId, Value>,
    /// By resource group.
    pub machines: HashMap<ArmId, Vec<Value>>,
    pub regions: HashMap<Region, Offer>,
    /// The answers to [`Draft::inventories`].
    pub inventories: HashMap<Option<ClusterId>, Inventory>,
}

impl Questions {
    /// The collection below a resource group that holds its machines.
    pub const MACHINES: &'static str = "providers/Microsoft.Compute/virtualMachines";
    pub const MACHINES_API_VERSION: &'static str = COMPUTE_API;
}

impl Draft<'_> {
    pub fn questions(&self, earlier: Option<&Draft>) -> Questions {
        let earlier = earlier.into_iter().flat_map(|draft| &draft.resources);
        let readable = earlier
            .chain(&self.resources)
            .filter(|resource| unknown::is_known(resource.id.as_str()));
        Questions {
            resources: readable
                .map(|resource| (resource.id.clone(), resource.api_version.clone()))
                .collect(),
            machines: self.resources.iter().filter_map(sets::home).collect(),
            regions: capacity::regions(&self.resources),
        }
    }

    /// For each cluster that loses resources, and for objects of no cluster: what Azure must still be
    /// asked, once `live` has the answers to the [`Questions`].
    pub fn inventories(
        &self,
        earlier: &Draft,
        live: &Live,
    ) -> HashMap<Option<ClusterId>, Inventory> {
        let azure = Azure {
            answers: Some(&live.resources),
            assumed: assumed(&earlier.resources, true),
        };
        removal::inventories(&earlier.resources, &self.resources, &azure)
    }

    /// With neither `earlier` nor `live`, nothing is taken to exist.
    pub fn compare(
        mut self,
        earlier: Option<&Draft>,
        live: Option<&Live>,
    ) -> Result<Preview, Vec<Finding>> {
        let assumed = earlier.map(|draft| assumed(&draft.resources, live.is_some()));
        let azure = Azure {
            answers: live.map(|live| &live.resources),
            assumed: assumed.unwrap_or_default(),
        };
        let mut findings = std::mem::take(&mut self.findings);
        let refused: BTreeSet<_> = findings.faults.iter().map(|found| found.object).collect();
        for resource in &self.resources {
            if let Some(observed) = azure.get(&resource.id)
                && !(resource.basis.frozen || refused.contains(&resource.source))
            {
                limits::check_version(resource, observed, &mut findings);
            }
        }
        let mut resources = match self.replanned(&azure)? {
            Some(resources) => resources,
            None => std::mem::take(&mut self.resources),
        };
        // Azure may have moved on so far that the earlier objects no longer plan.
        let replanned = earlier.and_then(|draft| draft.replanned(&azure).ok()?);
        let applied = match (&replanned, earlier) {
            (Some(resources), _) => &resources[..],
            (None, Some(draft)) => &draft.resources,
            (None, None) => &[],
        };

        let comparison = Comparison {
            owners: owners::decide(&resources, &azure),
            azure: &azure,
            applied: applied.iter().map(|old| (&old.id, old)).collect(),
        };
        let mut found = Findings::default();
        for resource in &mut resources {
            comparison.judge(resource, &mut found);
        }
        sets::apply(&mut resources, &comparison, live);
        let mut withdrawn = removal::withdrawn(applied, &resources, &azure, live, &mut found);
        if let Some(live) = live {
            capacity::check(&resources, live, &self.objects, &mut found);
        }
        // What a webhook refuses never reaches Azure, so Azure's own refusal would only repeat it.
        found.faults.retain(|f| !refused.contains(&f.object));
        findings.faults.append(&mut found.faults);
        findings.warnings.append(&mut found.warnings);

        self.expanded.attribute(&mut resources);
        if let Some(earlier) = earlier {
            earlier.expanded.attribute(&mut withdrawn);
        }
        resources.append(&mut withdrawn);
        Ok(Preview {
            resources,
            warnings: self.located(findings.warnings),
            refusals: self.located(findings.faults),
        })
    }

    /// Controllers ask for other things once a resource exists: AKS, for one, takes pools inside
    /// its first request only. `None` if nothing exists.
    fn replanned(&self, azure: &Azure) -> Result<Option<Vec<Planned>>, Vec<Finding>> {
        let statuses = self.resources.iter().filter_map(|resource| {
            let observed = azure.get(&resource.id)?;
            let status = resource.basis.object.as_ref()?.status(observed);
            Some((resource.object_key()?.map(str::to_owned), status))
        });
        let statuses: Statuses = statuses.collect();
        if statuses.is_empty() {
            return Ok(None);
        }
        let mut findings = Findings::default();
        let resources = self.resources_of(&statuses, &mut findings);
        match findings.faults.is_empty() {
            true => Ok(Some(resources)),
            false => Err(self.located(findings.faults)),
        }
    }
}

/// What Azure holds.
struct Azure<'a> {
    answers: Option<&'a HashMap<ArmId, Value>>,
    /// For the resources that Azure was not asked about.
    assumed: HashMap<ArmId, Value>,
}

/// What Azure would hold had it been sent `resources`, and added nothing of its own.
fn assumed(resources: &[Planned], is_live: bool) -> HashMap<ArmId, Value> {
    let unasked = |resource: &&Planned| !(is_live && unknown::is_known(resource.id.as_str()));
    let held = resources.iter().filter(unasked).map(|resource| {
        let mut body = resource.body.clone();
        for (_, asked, running) in limits::VERSIONS {
            if let Some(version) = body["properties"].get(asked).cloned() {
                body["properties"][running] = version;
            }
        }
        (resource.id.clone(), body)
    });
    held.collect()
}

impl Azure<'_> {
    fn get(&self, id: &ArmId) -> Option<&Value> {
        self.answer(id).or_else(|| self.assumed.get(id))
    }

    fn answer(&self, id: &ArmId) -> Option<&Value> {
        self.answers?.get(id)
    }
}

struct Comparison<'a> {
    azure: &'a Azure<'a>,
    /// What the earlier objects ask for.
    applied: HashMap<&'a ArmId, &'a Planned>,
    owners: HashMap<ArmId, Owned>,
}

impl Comparison<'_> {
    /// Turns the action for an empty Azure into the one for this.
    fn judge(&self, resource: &mut Planned, findings: &mut Findings) {
        let Some(observed) = self.azure.get(&resource.id) else {
            let is_asked =
                unknown::is_known(resource.id.as_str()) || sets::home(resource).is_some();
            if self.azure.answers.is_some() && !is_asked {
                unknown::unread(resource, findings);
            }
            return;
        };
        if resource.basis.frozen {
            return;
        }
        let owned = &self.owners[&resource.id];
        if let Some(message) = &owned.name_taken {
            let (problem, remedy) = message.split_once("; ").unwrap_or((message, ""));
            findings.refuse(
                resource.source,
                Fault::new("", format!("NameTaken: {problem}"), remedy),
            );
            return resource.conclude(Action::None, "its name is taken");
        }
        if owned.ownership != Ownership::Ours {
            return resource.conclude(Action::None, "borrowed: it is not tagged as the cluster's");
        }
        let answer = self.azure.answer(&resource.id);
        let is_live = answer.is_some();
        let applied = self.applied.get(&resource.id).copied();
        let mut desired = unknown::filled(resource, answer);
        if resource.basis.scaled_elsewhere
            && let Some(capacity) = observed.pointer("/sku/capacity")
        {
            desired.body["sku"]["capacity"] = capacity.clone();
        }
        unknown::warn(resource, applied, answer, findings);

        let mut observed = observed.clone();
        (resource.action, resource.remark) = (Action::None, None);
        if let State::Busy(state) = State::of(&observed) {
            resource.remark = Some(format!("Azure is at work on it, in state {state}"));
            observed["properties"]["provisioningState"] = "Succeeded".into();
        }
        let mut record = LastApplied::new("");
        if let Some(applied) = applied {
            record.kept(&unknown::filled(applied, answer), &observed);
        }
        let Step::Write(write) = next_step(&desired, Some(&observed), &record) else {
            return;
        };
        // What reaches a machine is decided with its set.
        let is_machine = resource.count.is_some() || resource.id.has_type(VIRTUAL_MACHINES);
        if !is_machine && !resource.basis.policy.allows_update(&observed) {
            return resource.conclude(Action::None, "differs, but is not changed once it exists");
        }
        resource.action = Action::Update;
        resource.changes = fields::changes(write.differences);
        let sent = Desired {
            body: write.body,
            ..desired
        };
        resource.body = sent.masked_body();
        if resource.changes.is_empty() {
            resource.remark = Some("written again, since its last operation failed".to_owned());
        } else if owned.is_assumed && resource.basis.claim.generated_by.is_some() {
            resource.remark = Some("only if the manager created it".to_owned());
        }
        if !is_machine {
            limits::apply(resource, is_live, findings);
        }
    }
}

/// A fault of a resource, as one of the object that it comes from.
fn about(resource: &Planned, problem: &str, remedy: &str) -> Fault {
    let problem = format!("{}: {problem}", resource.id.short_name());
    Fault::new("", problem, remedy)
}
