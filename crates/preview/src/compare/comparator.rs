//! Decides each resource's action by comparing its request with what exists in Azure.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use capz_api::Fault;
use capz_api::conditions::Reason;
use capz_arm_types::ArmId;
use capz_plan::azure::{AGENT_POOLS, MANAGED_CLUSTERS};
use capz_plan::conditions::NotReady;
use capz_plan::converge::{LastApplied, State, Step, next_step, remaining_differences};
use capz_plan::graph::{Comparison, Decision, Desired, LeftAlone, ManagementPolicy, UpdatePolicy};
use capz_plan::journal::JournalEntry;
use capz_plan::ownership::{IfMissing, Purpose};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::owners::Owners;
use super::{Azure, about, fields, limits, sets, unknown};
use crate::{Action, Findings, Planned};

pub(super) struct Comparator<'a> {
    pub(super) azure: &'a Azure<'a>,
    /// What the earlier objects ask for.
    pub(super) applied: HashMap<&'a ArmId, &'a Planned>,
    pub(super) owners: Owners,
}

impl Comparator<'_> {
    /// Sets the action, changes and remark of each resource. Parents come first.
    pub(super) fn decide_all(&self, resources: &mut [Planned], findings: &mut Findings) {
        let (mut never_created, mut journals) = (HashSet::new(), HashMap::new());
        for resource in resources {
            let parent = resource.id.parent();
            // A pool's object may lack what the creation of its cluster set.
            if resource.id.has_type(MANAGED_CLUSTERS) {
                journals.extend(
                    journal_of(resource).map(|it| (resource.id.clone(), it.record.clone())),
                );
            } else if let Some(record) = parent
                .as_ref()
                .and_then(|id| journals.get(id))
                .filter(|_| resource.id.has_type(AGENT_POOLS))
            {
                resource.basis.policy.inherited = record.first_pool(resource.id.name());
            }
            let is_wanted = resource.action != Action::None;
            if parent.is_some_and(|it| never_created.contains(&it)) {
                resource.conclude(
                    Action::None,
                    "waits for what holds it, which is not created",
                );
            } else {
                self.decide(resource, findings);
                self.note_resumption(resource);
            }
            if is_wanted
                && resource.action == Action::None
                && self.azure.get(&resource.id).is_none()
            {
                never_created.insert(resource.id.clone());
            }
        }
    }

    /// Edits that were made during a pause take effect at its end, and only Azure shows which those are.
    fn note_resumption(&self, resource: &mut Planned) {
        let was_frozen = self
            .applied
            .get(&resource.id)
            .is_some_and(|it| it.basis.frozen);
        if was_frozen
            && !resource.basis.frozen
            && resource.action == Action::None
            && self.azure.live.is_none()
        {
            let why =
                "it was paused or only read, so earlier edits may take effect now; --live can tell";
            resource.conclude(Action::Unknown, why);
        }
    }

    /// A resource that does not exist keeps its action, unless something holds its creation back.
    fn decide(&self, resource: &mut Planned, findings: &mut Findings) {
        let (Some(observed), Some(presumed_owner)) =
            (self.azure.get(&resource.id), self.owners.get(&resource.id))
        else {
            let was_looked_up =
                unknown::is_known(resource.id.as_str()) || sets::group_of(resource).is_some();
            if self.azure.live.is_some() && !was_looked_up {
                unknown::unread(resource, findings);
            }
            self.check_creation(resource, findings);
            return;
        };
        if resource.basis.frozen {
            return;
        }
        let (answer, applied) = (
            self.azure.answer(&resource.id),
            self.applied.get(&resource.id).copied(),
        );
        let mut observed = Cow::Borrowed(observed);
        (resource.action, resource.remark) = (Action::None, None);
        if let State::Busy(state) = State::of(&observed) {
            resource.remark = Some(format!("Azure is working on it, in state {state}"));
            observed.to_mut()["properties"]["provisioningState"] = "Succeeded".into();
        }
        let compare =
            |resource: &Planned, policy: &ManagementPolicy, request_of: fn(&Planned) -> Desired| {
                let desired = &unknown::filled(request_of(resource), answer);
                let earlier = applied.map(|it| unknown::filled(request_of(it), answer));
                let mut last_applied = match (&resource.basis.records, answer) {
                    (Some(_), Some(_))
                        if desired.secrets.is_empty() && resource.basis.tags.is_some() =>
                    {
                        recorded_tags(resource)
                    }
                    (Some(_), Some(_)) => recorded(resource, earlier.as_ref(), desired, &observed),
                    _ => earlier.map_or_else(LastApplied::default, |it| {
                        LastApplied::presumed(&it, desired, &observed)
                    }),
                };
                let comparison = Comparison {
                    desired,
                    policy,
                    observed: &observed,
                    ownership: &presumed_owner.ownership,
                    evidence: self.owners.evidence(resource, &presumed_owner.record),
                    owner: &format!(
                        "{} {}",
                        resource.basis.owner.kind, resource.basis.owner.name
                    ),
                };
                let decision = comparison.decide(&mut last_applied);
                let is_converged = matches!(decision, Decision::UpToDate | Decision::Update(_));
                let remaining =
                    is_converged.then(|| remaining_differences(desired, &observed, &last_applied));
                (decision, remaining.unwrap_or_default())
            };
        let (full_request, default_policy) = (
            |it: &Planned| it.desired.clone(),
            &ManagementPolicy::default(),
        );

        // The manager never compares the body of a virtual machine that it has created.
        let is_running_vm = resource.basis.records.is_some()
            && resource.basis.tags.is_some()
            && resource.basis.policy.update == UpdatePolicy::Create;
        let (mut decision, remaining) = match is_running_vm {
            true => compare(resource, default_policy, tags_request),
            false => compare(resource, &resource.basis.policy, full_request),
        };
        for sentence in remaining {
            findings.warn(
                resource.source,
                about(
                    resource,
                    &sentence,
                    "give the field a value in the spec to change that",
                ),
            );
        }
        if let Decision::Leave(LeftAlone::Policy { .. }) = decision {
            if let (Decision::Update(write), _) = compare(resource, default_policy, full_request) {
                resource.basis.unapplied = fields::changes(write.differences, false);
            }
            if resource.basis.tags.is_some() {
                (decision, _) = compare(resource, default_policy, tags_request);
            }
        }
        if presumed_owner.ownership.may_update() {
            unknown::note(resource, applied, answer, findings);
        }
        match decision {
            Decision::NameTaken(message) => {
                let (problem, remedy) = message.split_once("; ").unwrap_or((&message, ""));
                findings.refuse(
                    resource.source,
                    Fault::new("", format!("NameTaken: {problem}"), remedy),
                );
                resource.conclude(Action::None, "its name is taken");
            }
            Decision::Hold(why) => held(resource, &why, findings),
            Decision::Leave(LeftAlone::NotOurs) => {
                resource.conclude(Action::None, "borrowed: it is not tagged as the cluster's")
            }
            Decision::Leave(LeftAlone::Policy { differs: true }) if resource.count.is_none() => {
                resource.conclude(Action::None, "differs, but is not changed once it exists")
            }
            Decision::Leave(LeftAlone::Policy { .. }) | Decision::UpToDate | Decision::Wait(_) => {}
            Decision::Update(write) => {
                let was_unknown =
                    std::mem::replace(&mut resource.action, Action::Update) == Action::Unknown;
                resource.remark.take_if(|_| was_unknown);
                let has_journal = answer.is_some()
                    && journal_of(resource).is_some_and(|it| it.record.has_applied());
                resource.changes = fields::changes(write.differences, has_journal);
                if resource.id.has_type(AGENT_POOLS) {
                    resource.basis.held = observed["properties"].clone();
                    limits::note_carried_count(resource, &write.body);
                }
                resource.body = Desired {
                    body: write.body,
                    ..full_request(resource)
                }
                .masked_body();
                if is_running_vm && matches!(State::of(&observed), State::Failed(_)) {
                    resource.remark = Some("reapplied, since it is in the state Failed".to_owned());
                } else if resource.changes.is_empty() {
                    resource.remark =
                        Some("written again, since its last operation failed".to_owned());
                } else if presumed_owner.is_assumed && resource.basis.claim.generated_by.is_some() {
                    resource.remark = Some("only if the manager created it".to_owned());
                }
                limits::apply(resource, answer.is_some(), findings);
            }
        }
    }

    /// Reports what would hold back the creation of a resource.
    fn check_creation(&self, resource: &mut Planned, findings: &mut Findings) {
        if resource.action != Action::Create {
            return;
        }
        let records = resource
            .basis
            .records
            .as_ref()
            .filter(|_| self.azure.was_asked(resource));
        let mut record =
            journal_of(resource).map_or_else(LastApplied::default, |it| it.record.clone());
        if let Some(records) = records {
            let evidence = self.owners.evidence(resource, &records.ownership);
            if evidence.if_missing(Purpose::Write) == IfMissing::Leave {
                return resource.conclude(
                    Action::None,
                    "borrowed, and missing: it is not the cluster's to create",
                );
            }
        } else if let Some(applied) = self.applied.get(&resource.id) {
            record.kept(&applied.desired, &Value::Null);
        }
        if self.azure.is_forgotten(&resource.id) {
            resource.remark = Some("once the one that has its name is deleted".to_owned());
        }
        let is_certain =
            records.is_some() || self.azure.was_asked(resource) && !record.has_applied();
        match next_step(&resource.desired, None, &record) {
            // The earlier manifests may never have been applied.
            Step::Hold(why) if why.reason == Reason::DeletedInAzure && !is_certain => {
                resource.remark = Some(
                    "unless it was deleted in Azure: then it waits for the resume annotation"
                        .to_owned(),
                );
            }
            Step::Hold(why) => held(resource, &why, findings),
            _ => {}
        }
    }
}

fn journal_of(resource: &Planned) -> Option<&JournalEntry<IgnoredAny>> {
    resource.basis.records.as_ref()?.journal.as_ref()
}

/// The manager's record of a resource, as the engine prepares it after a read.
fn recorded(
    resource: &Planned,
    earlier: Option<&Desired>,
    desired: &Desired,
    observed: &Value,
) -> LastApplied {
    let Some(journal) = journal_of(resource).filter(|it| it.record.bodies().next().is_some())
    else {
        // A manager that takes over records the stored spec before anyone edits it.
        let earlier = earlier.filter(|it| *it != desired);
        return earlier.map_or_else(LastApplied::default, |it| {
            LastApplied::presumed(it, desired, observed)
        });
    };
    let mut record = journal.record.clone();
    record.expand(desired, observed);
    if (journal.operation.is_some() || record.is_creating())
        && State::of(observed) == State::Succeeded
    {
        record.succeeded(&desired.id, observed);
    }
    let is_unknown = |pointer: &&String| {
        resource
            .desired
            .body
            .pointer(pointer)
            .is_some_and(unknown::is_unknown_secret)
    };
    record.assume_unchanged(desired, desired.secrets.iter().filter(is_unknown));
    record
}

/// A record of the tags that a virtual machine was given last, in the form of [`tags_request`].
fn recorded_tags(vm: &Planned) -> LastApplied {
    let mut record = LastApplied::default();
    vm.basis
        .earlier_tags
        .iter()
        .for_each(|tags| record.inherit(&json!({"tags": tags})));
    record
}

fn held(resource: &mut Planned, why: &NotReady, findings: &mut Findings) {
    let problem = format!("{} {}", why.fault.field, why.fault.problem);
    let fault = about(resource, problem.trim_start(), &why.fault.remedy);
    match why.reason {
        Reason::InvalidSpec => findings.refuse(resource.source, fault),
        _ => findings.warn(resource.source, fault),
    }
    resource.conclude(
        Action::None,
        format!("not written: {}", problem.trim_start()),
    );
}

/// A request with only a virtual machine's tags, so that they show as a change of the machine.
pub(super) fn tags_request(vm: &Planned) -> Desired {
    Desired {
        body: json!({"tags": vm.basis.tags}),
        secrets: Vec::new(),
        ..vm.desired.clone()
    }
}
