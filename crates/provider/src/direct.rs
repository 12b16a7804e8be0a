//! The engine's second door, for resources that have no ASO object.
//!
//! An owner hands in a graph of resources. Every one whose dependencies are met is started in the
//! same pass, so that Azure works on them side by side. Each has a journal in an annotation of the
//! owner.

use std::collections::HashMap;

use capz_api::aso::Reason;
use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_arm::ArmId;
use capz_plan::converge::State;
use capz_plan::graph::{Resource, Terms, Upkeep};
use capz_plan::ownership::contents::Holdings;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::{Basis, Claim, ClusterId, OwnershipRecord, is_adopted};
use capz_runtime::conditions::Severity;
use capz_runtime::{Error, Object};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::credentials::Access;
use crate::driver::Run;
use crate::engine::{self, Intent, Job, Journal, Outcome, Report, Rights, Subject};
use crate::ownership::report;
use crate::stall::{Problem, Stall};
use crate::verdicts::{CREATING, DELETING, Verdicts};

const JOURNAL: &str = "capz-rs.infrastructure.cluster.x-k8s.io/journal-";
/// The reason for a resource that is only observed, and does not exist.
pub(crate) const NOT_FOUND: &str = "AzureResourceNotFound";

/// Where an owner works, and as whom.
pub(crate) struct Scope {
    pub(crate) access: Access,
    /// The resource group of the owner's cluster.
    pub(crate) group: ArmId,
    pub(crate) cluster: ClusterId,
    /// An earlier cluster that has the same name and group, and so the same resources.
    pub(crate) namesake: Option<String>,
    /// What may go with a container that is deleted.
    pub(crate) holdings: Holdings,
}

impl Scope {
    pub(crate) fn new(access: Access, group: ArmId, cluster: ClusterId) -> Self {
        Self {
            access,
            group,
            cluster,
            namesake: None,
            holdings: Holdings::default(),
        }
    }

    /// The claim of `owner` to a resource.
    pub(crate) fn claim(&self, owner: &Object, id: &ArmId, terms: &Terms) -> Claim {
        Claim {
            generated_by: Some(self.cluster.clone()),
            is_adopted: terms.is_established || is_adopted(owner.annotation(ADOPT_RESOURCES), id),
            part_of: terms.part_of.clone(),
            principal: terms.principal.clone(),
        }
    }
}

/// What is known of one owner's resources. It belongs in the owner's memo.
#[derive(Default)]
pub(crate) struct Door {
    slots: HashMap<ArmId, Slot>,
}

#[derive(Default)]
struct Slot {
    memo: engine::ObjectState,
    deleting: bool,
    /// Whether the present pass has come to it.
    visited: bool,
    /// None until Azure has been asked.
    verdict: Option<Result<(), Problem>>,
    /// As text, which takes a fraction of the memory of a tree.
    observed: Option<Box<str>>,
}

impl Door {
    /// Moves `resources` towards what is desired. A dependency outside the list counts as met,
    /// unless it is `pending`.
    pub(crate) async fn converge(
        &mut self,
        run: &mut Run<'_>,
        scope: &Scope,
        resources: &[Resource],
        pending: &[ArmId],
    ) -> Result<Verdicts, Stall> {
        let mut verdicts = Verdicts::default();
        let mut unready: Vec<&ArmId> = pending.iter().collect();
        // An owner that awaits its turn to be deleted must not bring back what has gone already.
        let is_ending = run.is_ending();
        let ending = (is_ending && !run.object.is_deleting())
            .then_some("its Cluster is being deleted, so it is not written again");
        for resource in resources {
            let mut needs = resource.desired.depends_on.iter();
            let need = needs.find(|need| unready.contains(need)).map(waiting_for);
            let is_new = !self.slots.contains_key(resource.id())
                && (run
                    .object
                    .annotation(&key(&run.object, scope, resource.id())))
                .is_none();
            let intent = match resource.terms.upkeep {
                Upkeep::Observe => Intent::Read,
                _ => Intent::Write(&resource.desired),
            };
            let verdict = match need {
                Some(need) if is_new => Err(about(resource, Problem::info(CREATING, need))),
                need => {
                    let need = ending.or(need.as_deref());
                    self.advance(run, scope, resource, intent, need).await?
                }
            };
            unready.extend(verdict.is_err().then(|| resource.id()));
            verdicts.add(resource.condition, verdict.map_err(Stall::from))?;
        }
        Ok(verdicts)
    }

    /// Deletes those of `resources` that are ours, each after all that depend on it. Their bodies do
    /// not matter.
    pub(crate) async fn delete(
        &mut self,
        run: &mut Run<'_>,
        scope: &Scope,
        resources: &[Resource],
    ) -> Result<Verdicts, Stall> {
        let mut verdicts = Verdicts::default();
        let mut remaining: Vec<&Resource> = Vec::new();
        for resource in resources.iter().rev() {
            let uses = |user: &&&Resource| user.desired.depends_on.contains(resource.id());
            // One that was left because others use it is looked at again in due time.
            let slot = self.slots.get(resource.id());
            let is_gone =
                self.is_deleted(resource.id()) && slot.is_some_and(|it| it.observed.is_none());
            let verdict = match remaining.iter().find(uses) {
                _ if is_gone => Ok(()),
                Some(user) => {
                    // An operation that nobody follows must not keep its lock.
                    self.slots.remove(resource.id());
                    let need = format!("{} to go", waiting_for(user.id()));
                    Err(about(resource, Problem::info(DELETING, need)))
                }
                None => (self.advance(run, scope, resource, Intent::Delete, None)).await?,
            };
            remaining.extend(verdict.is_err().then_some(resource));
            verdicts.add(resource.condition, verdict.map_err(Stall::from))?;
        }
        Ok(verdicts)
    }

    /// Ends a pass. An operation that it did not follow must not keep others waiting for its lock.
    pub(crate) fn close(&mut self) {
        for slot in self.slots.values_mut() {
            if !std::mem::take(&mut slot.visited) {
                slot.memo.unlock();
            }
        }
    }

    /// Whether the resource was as desired when it was last converged.
    pub(crate) fn is_ready(&self, id: &ArmId) -> bool {
        let slot = self.slots.get(id);
        slot.is_some_and(|slot| !slot.deleting && slot.verdict == Some(Ok(())))
    }

    /// Azure's last answer, if the resource was read and exists.
    pub(crate) fn observed(&self, id: &ArmId) -> Option<Value> {
        serde_json::from_str(self.slots.get(id)?.observed.as_ref()?).ok()
    }

    /// Makes the next pass read the resource again.
    pub(crate) fn refresh(&mut self, id: &ArmId) {
        if let Some(slot) = self.slots.get_mut(id) {
            slot.memo.forget();
        }
    }

    /// Drops the journals of those of `resources` that have been deleted.
    pub(crate) async fn forget_deleted(
        &mut self,
        run: &mut Run<'_>,
        scope: &Scope,
        resources: &[Resource],
    ) -> Result<(), Error> {
        for id in resources.iter().map(Resource::id) {
            if self.is_deleted(id) {
                let journal = key(&run.object, scope, id);
                run.patch(&json!({"metadata": {"annotations": {journal: null}}}))
                    .await?;
                self.slots.remove(id);
            }
        }
        Ok(())
    }

    fn is_deleted(&self, id: &ArmId) -> bool {
        let slot = self.slots.get(id);
        slot.is_some_and(|slot| slot.deleting && slot.verdict == Some(Ok(())))
    }

    async fn advance(
        &mut self,
        run: &mut Run<'_>,
        scope: &Scope,
        resource: &Resource,
        intent: Intent<'_>,
        unmet_need: Option<&str>,
    ) -> Result<Result<(), Problem>, Error> {
        let (id, api_version) = (resource.id(), &resource.desired.api_version);
        let deleting = matches!(intent, Intent::Delete);
        let slot = self.slots.entry(id.clone()).or_default();
        slot.visited = true;
        if std::mem::replace(&mut slot.deleting, deleting) != deleting {
            slot.verdict = None;
        }
        let claim = scope.claim(&run.object, id, &resource.terms);
        let parent = id
            .parent()
            .map(|parent| ownership(&run.object, scope, &parent));
        let owner = format!("{} {}", run.object.kind, run.object.name());
        let job = Job {
            rights: Rights {
                claim: &claim,
                parent: parent.as_ref(),
                earlier_claim: &|| scope.namesake.clone(),
                owner: &owner,
                restraint: None,
                holdings: &scope.holdings,
            },
            client: &scope.access.client,
            id,
            api_version,
            intent,
            terms: &resource.terms,
            context: scope.access.fingerprint,
            unmet_need,
            need_delays_updates: true,
            parent_revision: None,
        };
        let (annotation, generation) = (key(&run.object, scope, id), run.object.generation());
        let journal = Journal::open(run.cache, &mut run.object, &annotation).about(Subject {
            id: id.clone(),
            api_version: api_version.clone(),
        });
        let ctx = run.ctx;
        let ran = ctx.engine.run(ctx, run.pass, &job, journal, &mut slot.memo);
        if let Some(report) = ran.await? {
            // What a living cluster still uses, such as an availability set, goes later.
            let is_cluster_deleted = run.object.is_deleting() && run.machine.is_none();
            if let Outcome::Spared(reason) = &report.outcome
                && (is_cluster_deleted || *reason != Spared::InUse)
            {
                report::spared(ctx, &run.object, id, reason).await;
            }
            slot.note(resource, report);
        }
        // Saving the journal may bring a newer spec, and no further write may rest on the older.
        if run.object.generation() != generation {
            return Err(Error::Superseded);
        }
        let unasked = || {
            Err(about(
                resource,
                Problem::info(slot.doing(), "Azure is at work"),
            ))
        };
        Ok(slot.verdict.clone().unwrap_or_else(unasked))
    }
}

impl Slot {
    fn doing(&self) -> &'static str {
        if self.deleting { DELETING } else { CREATING }
    }

    fn note(
        &mut self,
        resource: &Resource,
        Report {
            outcome, observed, ..
        }: Report,
    ) {
        // Azure's error says more than the state that it left, and stays in sight during a retry.
        let earlier = self.verdict.take().and_then(Result::err);
        let is_outdated =
            |p: &Problem| [NOT_FOUND, Reason::NameTaken.as_str()].contains(&p.reason.as_str());
        let earlier = earlier.filter(|p| p.severity > Severity::Info && !is_outdated(p));
        let new = |problem| about(resource, problem);
        // A failed read proves nothing.
        if observed.is_some() || !matches!(outcome, Outcome::Failed(_) | Outcome::Working(_)) {
            self.observed = observed.as_ref().map(|answer| answer.to_string().into());
        }
        if matches!(&outcome, Outcome::Spared(reason) if *reason != Spared::InUse) {
            self.observed = None;
        }
        self.verdict = Some(match (outcome, observed.as_ref().map(State::of)) {
            (Outcome::Settled | Outcome::Absent, _) if self.deleting => Ok(()),
            (Outcome::Settled, Some(State::Failed(state))) => Err(earlier.unwrap_or_else(|| {
                let message = format!("Azure reports the state {state}; see its activity log");
                new(Problem::warning("Failed", message))
            })),
            (Outcome::Settled | Outcome::Spared(_), _) => Ok(()),
            (Outcome::NameTaken(message), _) => Err(Problem::error(Reason::NameTaken, message)),
            (Outcome::Absent, _) => Err(new(Problem::warning(NOT_FOUND, "it does not exist"))),
            (Outcome::Working(text), _) => {
                Err(earlier.unwrap_or_else(|| new(Problem::info(self.doing(), text))))
            }
            (Outcome::Blocked(text), _) => Err(new(Problem::info(self.doing(), text))),
            (Outcome::Failed(error), _) => Err(new(Problem::from(&error))),
        });
    }
}

/// Every resource that `owner` keeps a journal for, with its API version.
pub(crate) fn journalled(owner: &Object, scope: &Scope) -> Vec<(ArmId, String)> {
    let annotations = owner.metadata.annotations.iter().flatten();
    let journals = annotations.filter(|(name, _)| name.starts_with(JOURNAL));
    let own = journals.filter_map(|(name, text)| {
        let Subject { id, api_version } = Subject::of(text)?;
        (*name == key(owner, scope, &id)).then_some((id, api_version))
    });
    own.collect()
}

/// What `owner` has recorded about the ownership of a resource.
pub(crate) fn ownership(owner: &Object, scope: &Scope, id: &ArmId) -> OwnershipRecord {
    owner
        .annotation(&key(owner, scope, id))
        .map(engine::ownership_in)
        .unwrap_or_default()
}

/// Those of the [`journalled`] resources that are not known to be another's.
pub(crate) fn written(owner: &Object, scope: &Scope) -> Vec<(ArmId, String)> {
    let mut all = journalled(owner, scope);
    all.retain(|(id, _)| ownership(owner, scope, id).basis != Basis::Foreign);
    all
}

/// What `owner` last sent for a resource, less its secrets.
pub(crate) fn last_sent(owner: &Object, scope: &Scope, id: &ArmId) -> Option<Value> {
    engine::last_body(owner.annotation(&key(owner, scope, id))?)
}

/// Whether `owner` may have written anything through the door.
pub(crate) fn has_journals(owner: &Object) -> bool {
    let mut annotations = owner.metadata.annotations.iter().flatten();
    annotations.any(|(name, _)| name.starts_with(JOURNAL))
}

/// The name of a journal. It is bound to its owner and that one's group, so that an object copied
/// with its annotations has no claim to the resources of the original.
fn key(owner: &Object, scope: &Scope, id: &ArmId) -> String {
    let digest = Sha256::digest(format!("{} {} {id}", owner.key(), scope.group).to_lowercase());
    let digits = digest.iter().take(8).map(|byte| format!("{byte:02x}"));
    format!("{JOURNAL}{}", digits.collect::<String>())
}

pub(crate) fn waiting_for(id: &ArmId) -> String {
    format!("waiting for {}", id.short_name())
}

fn about(resource: &Resource, problem: Problem) -> Problem {
    Problem {
        message: format!("{}: {}", resource.id().short_name(), problem.message),
        ..problem
    }
}
