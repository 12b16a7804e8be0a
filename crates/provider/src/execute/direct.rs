//! Runs the engine for the resources of an owner that have no ASO object.
//!
//! Every resource whose dependencies are ready is started in the same pass, so that Azure works on them
//! side by side. Each has a journal in an annotation of the owner.

use std::collections::HashMap;
use std::sync::Arc;

use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_arm::ArmId;
use capz_plan::conditions::ConditionSet;
use capz_plan::graph::order::waiting_for;
use capz_plan::graph::{
    Desired, Directives, Observed, Outcome, Resource, ResourceRecord, ResourceState, ResourceStep,
};
use capz_plan::journal::Subject;
use capz_plan::ownership::contents::OwnedResources;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::{ClusterId, Purpose};
use capz_runtime::{Error, Object};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::deletion_events;
use super::engine::{self, EngineState, Intent, Job, Journal, OwnershipEvidence, Report};
use super::object_host::{self, ObjectHost};
use crate::scope::Scope;
use crate::shared::Access;

const JOURNAL: &str = "capz-rs.infrastructure.cluster.x-k8s.io/journal-";

/// Where in Azure an owner's resources are, and how to reach them.
pub(crate) struct AzureScope {
    pub(crate) access: Access,
    /// The resource group of the owner's cluster.
    pub(crate) group: ArmId,
    pub(crate) cluster: ClusterId,
    /// An earlier cluster that has the same name and group, and so the same resources.
    pub(crate) conflicting_cluster: Option<String>,
    /// Identifies the resources that may be deleted along with a container.
    pub(crate) owned_resources: OwnedResources,
}

impl AzureScope {
    pub(crate) fn new(access: Access, group: ArmId, cluster: ClusterId) -> Self {
        Self {
            access,
            group,
            cluster,
            conflicting_cluster: None,
            owned_resources: OwnedResources::default(),
        }
    }

    /// The records of all resources that `owner` has a journal for.
    pub(crate) fn records(&self, owner: &Object) -> Vec<ResourceRecord> {
        let record_of = |(key, text): (&str, &str)| {
            engine::record_in(text).filter(|it| key == self.journal_key(owner, &it.id))
        };
        journals(owner).filter_map(record_of).collect()
    }

    /// What a planner knows at the start of a pass.
    pub(crate) fn observed(&self, owner: &Object) -> Observed {
        let mut observed = Observed::default();
        observed.records = self.records(owner);
        observed
    }

    fn journal<'o>(&self, owner: &'o Object, id: &ArmId) -> Option<&'o str> {
        owner.annotation(&self.journal_key(owner, id))
    }

    /// The key is bound to the owner and its group, so that an object which is copied with its annotations
    /// has no claim to the resources of the original.
    fn journal_key(&self, owner: &Object, id: &ArmId) -> String {
        let digest = Sha256::digest(format!("{} {} {id}", owner.key(), self.group).to_lowercase());
        let digits = digest.iter().take(8).map(|byte| format!("{byte:02x}"));
        format!("{JOURNAL}{}", digits.collect::<String>())
    }
}

/// Whether `owner` may have written any resource directly.
pub(crate) fn has_journals(owner: &Object) -> bool {
    journals(owner).next().is_some()
}

fn journals(owner: &Object) -> impl Iterator<Item = (&str, &str)> {
    let annotations = owner.metadata.annotations.iter();
    annotations.filter(|(key, _)| key.starts_with(JOURNAL))
}

/// What is remembered about one owner's resources between passes.
#[derive(Default)]
pub(crate) struct DirectResources {
    slots: HashMap<ArmId, Slot>,
}

/// What is remembered about one resource.
#[derive(Default)]
struct Slot {
    engine: EngineState,
    is_deletion: bool,
    /// Whether the present pass has run the engine for it.
    is_visited: bool,
    /// `None` until Azure has been asked.
    state: Option<ResourceState>,
    /// Azure's last answer as JSON text.
    answer: Option<Arc<str>>,
    /// See [`Report::remaining`].
    remaining: Vec<String>,
}

impl DirectResources {
    /// Takes the steps of a plan, and adds their results to `observed`.
    pub(crate) async fn execute(
        &mut self,
        scope: &mut Scope<'_>,
        azure: &AzureScope,
        steps: &[ResourceStep],
        observed: &mut Observed,
    ) -> Result<(), Error> {
        let before = scope.object.clone();
        for step in steps {
            match step {
                ResourceStep::Apply { resources, pending } => {
                    self.apply(scope, azure, resources, pending, observed)
                        .await?
                }
                ResourceStep::Delete(resources) => {
                    for (resource, state) in self.delete_each(scope, azure, resources).await? {
                        observed.insert(resource, Purpose::Delete, state, None);
                    }
                    // One that is still in use keeps its journal, and is deleted when it is free.
                    let gone = Vec::from_iter(resources.iter().filter(|it| self.is_gone(it.id())));
                    self.forget(scope, azure, gone).await?;
                }
                ResourceStep::Refresh(id) => self
                    .slots
                    .get_mut(id)
                    .into_iter()
                    .for_each(|slot| slot.engine.forget()),
            }
        }
        if !Arc::ptr_eq(&before, &scope.object) {
            observed.records = azure.records(&scope.object);
        }
        Ok(())
    }

    /// Advances each resource in order. `pending` holds the dependencies known not to be ready.
    async fn apply(
        &mut self,
        scope: &mut Scope<'_>,
        azure: &AzureScope,
        resources: &[Resource],
        pending: &[ArmId],
        observed: &mut Observed,
    ) -> Result<(), Error> {
        let mut unready = Vec::from_iter(pending);
        // An owner that waits for its turn to be deleted must not bring back what has gone already.
        let hold = (scope.is_ending() && !scope.object.is_deleting())
            .then_some("its Cluster is being deleted, so it is not written again");
        for resource in resources {
            let (id, purpose) = (resource.id(), resource.purpose());
            let needs = &resource.desired.depends_on;
            let need = needs
                .iter()
                .find(|it| unready.contains(it))
                .map(waiting_for);
            let is_new =
                || !self.slots.contains_key(id) && azure.journal(&scope.object, id).is_none();
            let state = match need {
                Some(need) if is_new() => ResourceState::in_progress(id, purpose, need),
                need => {
                    self.advance(scope, azure, resource, purpose, hold.or(need.as_deref()))
                        .await?
                }
            };
            unready.extend((state != ResourceState::Done).then_some(id));
            let answer = self.slots.get(id).and_then(|slot| slot.answer.clone());
            observed.insert(resource, purpose, state, answer);
        }
        Ok(())
    }

    /// Deletes those of `resources` that are ours, and gives the conditions that report on them.
    pub(crate) async fn delete(
        &mut self,
        scope: &mut Scope<'_>,
        azure: &AzureScope,
        resources: &[Resource],
    ) -> Result<ConditionSet, Error> {
        let mut conditions = ConditionSet::default();
        for (resource, state) in self.delete_each(scope, azure, resources).await? {
            conditions.add(resource.condition, state.readiness());
        }
        Ok(conditions)
    }

    /// Advances the deletion of each resource, once all that depend on it are gone.
    async fn delete_each<'r>(
        &mut self,
        scope: &mut Scope<'_>,
        azure: &AzureScope,
        resources: &'r [Resource],
    ) -> Result<Vec<(&'r Resource, ResourceState)>, Error> {
        let mut states: Vec<(&Resource, ResourceState)> = Vec::new();
        for resource in resources.iter().rev() {
            let id = resource.id();
            let user = states.iter().find(|(user, state)| {
                *state != ResourceState::Done && user.desired.depends_on.contains(id)
            });
            let state = match user {
                _ if self.is_gone(id) => ResourceState::Done,
                Some((user, _)) => {
                    // An operation that nobody follows must not keep its lock.
                    self.slots.remove(id);
                    let message = format!("{} to go", waiting_for(user.id()));
                    ResourceState::in_progress(id, Purpose::Delete, message)
                }
                None => {
                    self.advance(scope, azure, resource, Purpose::Delete, None)
                        .await?
                }
            };
            states.push((resource, state));
        }
        Ok(states)
    }

    /// Removes the journals of resources whose deletion has ended.
    pub(crate) async fn forget(
        &mut self,
        scope: &mut Scope<'_>,
        azure: &AzureScope,
        resources: Vec<&Resource>,
    ) -> Result<(), Error> {
        for id in resources.into_iter().map(Resource::id) {
            let journal = azure.journal_key(&scope.object, id);
            let patch = json!({"metadata": {"annotations": {journal: null}}});
            scope.patch(&patch).await?;
            self.slots.remove(id);
        }
        Ok(())
    }

    /// Releases the locks of operations that this pass did not poll, so that others need not wait.
    pub(crate) fn end_pass(&mut self) {
        for slot in self.slots.values_mut() {
            if !std::mem::take(&mut slot.is_visited) {
                slot.engine.unlock();
            }
        }
    }

    /// The values that are not as the spec says, and are left so, each with the name of its resource.
    pub(crate) fn remaining(&self) -> impl Iterator<Item = String> {
        self.slots.iter().flat_map(|(id, slot)| {
            slot.remaining
                .iter()
                .map(|it| format!("{}: {it}", id.short_name()))
        })
    }

    /// Whether the resource was as desired when it was last applied.
    pub(crate) fn is_ready(&self, id: &ArmId) -> bool {
        self.slots
            .get(id)
            .is_some_and(|slot| !slot.is_deletion && slot.state == Some(ResourceState::Done))
    }

    /// Whether it has been deleted, or is not ours. One that was kept because it is in use is neither.
    fn is_gone(&self, id: &ArmId) -> bool {
        self.slots.get(id).is_some_and(|slot| {
            slot.is_deletion && slot.state == Some(ResourceState::Done) && slot.answer.is_none()
        })
    }

    /// Runs the engine once for one resource, and returns its state.
    async fn advance(
        &mut self,
        scope: &mut Scope<'_>,
        azure: &AzureScope,
        resource: &Resource,
        purpose: Purpose,
        unmet_need: Option<&str>,
    ) -> Result<ResourceState, Error> {
        let (id, api_version) = (resource.id(), &resource.desired.api_version);
        let is_deletion = purpose == Purpose::Delete;
        let slot = self.slots.entry(id.clone()).or_default();
        slot.is_visited = true;
        if std::mem::replace(&mut slot.is_deletion, is_deletion) != is_deletion {
            slot.state = None;
        }
        let owner = scope.object.clone();
        let parent = id.parent().map(|parent| {
            let stored = azure.journal(&owner, &parent).and_then(engine::record_in);
            stored.map(|it| it.ownership).unwrap_or_default()
        });
        let adopted = owner.annotation(ADOPT_RESOURCES);
        let directives = Directives::of(|key| owner.annotation(key));
        let directed = (directives != resource.desired.directives).then(|| Desired {
            directives,
            ..resource.desired.clone()
        });
        let job = Job {
            evidence: OwnershipEvidence {
                claim: &resource.policy.claim(&azure.cluster, id, adopted),
                parent: parent.as_ref(),
                earlier_claim: &|| azure.conflicting_cluster.clone(),
                owner: &format!("{} {}", owner.kind, owner.name()),
                owned_resources: &azure.owned_resources,
            },
            client: &azure.access.client,
            id,
            api_version,
            intent: match purpose {
                Purpose::Read => Intent::Read,
                Purpose::Write => Intent::Write(directed.as_ref().unwrap_or(&resource.desired)),
                Purpose::Delete => Intent::Delete,
            },
            policy: &resource.policy,
            context: 0,
            credential: azure.access.fingerprint,
            unmet_need,
            need_delays_updates: true,
            parent_revision: None,
            has_initial_skip: false,
            sharing: None,
        };
        let (ctx, key) = (scope.ctx, azure.journal_key(&owner, id));
        let host = ObjectHost {
            ctx,
            pass: scope.pass,
            writer: scope.cache,
            object: &mut scope.object,
        };
        let journal = Journal::open(host, &key).about(Subject {
            id: id.clone(),
            api_version: api_version.clone(),
        });
        let engine = object_host::engine(ctx);
        if let Some(report) = engine.run(&job, journal, &mut slot.engine).await? {
            // What a remaining cluster still uses, such as an availability set, is deleted later.
            let is_final = owner.is_deleting() && scope.machine.is_none();
            if let Outcome::Spared(reason) = &report.outcome
                && (is_final || *reason != Spared::InUse)
            {
                deletion_events::spared(ctx, &scope.object, id, reason).await;
            }
            slot.update(id, purpose, report);
        }
        scope.is_queued |= slot.engine.is_queued();
        // Saving the journal may bring a newer spec, and no further write may be based on the older
        // one.
        if scope.object.generation() != owner.generation() {
            return Err(Error::Superseded);
        }
        let working = || ResourceState::in_progress(id, purpose, "Azure is working on it");
        Ok(slot.state.clone().unwrap_or_else(working))
    }
}

impl Slot {
    fn update(&mut self, id: &ArmId, purpose: Purpose, report: Report) {
        let (outcome, observed) = (report.outcome, report.observed.as_ref());
        match (&outcome, observed) {
            // A failed read proves nothing.
            (Outcome::Failed(_) | Outcome::Working(_), None) => {}
            (Outcome::Spared(reason), _) if *reason != Spared::InUse => self.answer = None,
            _ => self.answer = observed.map(|answer| answer.to_string().into()),
        }
        if matches!(outcome, Outcome::Settled | Outcome::Absent) {
            self.remaining = report.remaining;
        }
        let before = self.state.take();
        self.state = Some(ResourceState::after(before, id, purpose, outcome, observed));
    }
}
