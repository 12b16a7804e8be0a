//! Decides each resource's action by comparing its request with what exists in Azure.

use std::collections::HashMap;

use capz_api::Fault;
use capz_arm_types::ArmId;
use capz_plan::converge::{LastApplied, State};
use capz_plan::graph::{Comparison, Decision, Desired, LeftAlone, ManagementPolicy};
use serde_json::json;

use super::owners::Owners;
use super::{Azure, fields, limits, sets, unknown};
use crate::{Action, Findings, Planned};

pub(super) struct Comparator<'a> {
    pub(super) azure: &'a Azure<'a>,
    /// What the earlier objects ask for.
    pub(super) applied: HashMap<&'a ArmId, &'a Planned>,
    pub(super) owners: Owners,
}

impl Comparator<'_> {
    /// Sets the action, changes and remark of a resource that exists. Any other keeps its action.
    pub(super) fn decide(&self, resource: &mut Planned, findings: &mut Findings) {
        let (Some(observed), Some(presumed_owner)) =
            (self.azure.get(&resource.id), self.owners.get(&resource.id))
        else {
            let was_looked_up =
                unknown::is_known(resource.id.as_str()) || sets::group_of(resource).is_some();
            if self.azure.answers.is_some() && !was_looked_up {
                unknown::unread(resource, findings);
            }
            return;
        };
        if resource.basis.frozen {
            return;
        }
        let (answer, applied) = (
            self.azure.answer(&resource.id),
            self.applied.get(&resource.id).copied(),
        );
        let mut observed = observed.clone();
        (resource.action, resource.remark) = (Action::None, None);
        if let State::Busy(state) = State::of(&observed) {
            resource.remark = Some(format!("Azure is working on it, in state {state}"));
            observed["properties"]["provisioningState"] = "Succeeded".into();
        }
        let compare =
            |resource: &Planned, policy: &ManagementPolicy, request_of: fn(&Planned) -> Desired| {
                let mut last_applied = LastApplied::new("");
                if let Some(applied) = applied {
                    last_applied.kept(&unknown::filled(request_of(applied), answer), &observed);
                }
                let comparison = Comparison {
                    desired: &unknown::filled(request_of(resource), answer),
                    policy,
                    observed: &observed,
                    ownership: &presumed_owner.ownership,
                    evidence: self.owners.evidence(resource, &presumed_owner.record),
                    owner: &format!(
                        "{} {}",
                        resource.basis.owner.kind, resource.basis.owner.name
                    ),
                };
                comparison.decide(&mut last_applied)
            };
        let (full_request, default_policy) = (
            |it: &Planned| it.desired.clone(),
            &ManagementPolicy::default(),
        );

        let mut decision = compare(resource, &resource.basis.policy, full_request);
        if let Decision::Leave(LeftAlone::Policy { .. }) = decision {
            if let Decision::Update(write) = compare(resource, default_policy, full_request) {
                resource.basis.unapplied = fields::changes(write.differences);
            }
            if resource.basis.tags.is_some() {
                decision = compare(resource, default_policy, tags_request);
            }
        }
        if presumed_owner.ownership.may_update() {
            unknown::warn(resource, applied, answer, findings);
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
            Decision::Leave(LeftAlone::NotOurs) => {
                resource.conclude(Action::None, "borrowed: it is not tagged as the cluster's")
            }
            Decision::Leave(LeftAlone::Policy { differs: true }) if resource.count.is_none() => {
                resource.conclude(Action::None, "differs, but is not changed once it exists")
            }
            Decision::Leave(LeftAlone::Policy { .. }) | Decision::UpToDate | Decision::Wait(_) => {}
            Decision::Update(write) => {
                resource.action = Action::Update;
                resource.changes = fields::changes(write.differences);
                resource.body = Desired {
                    body: write.body,
                    ..full_request(resource)
                }
                .masked_body();
                if resource.changes.is_empty() {
                    resource.remark =
                        Some("written again, since its last operation failed".to_owned());
                } else if presumed_owner.is_assumed && resource.basis.claim.generated_by.is_some() {
                    resource.remark = Some("only if the manager created it".to_owned());
                }
                limits::apply(resource, answer.is_some(), findings);
            }
        }
    }
}

/// A request with only a virtual machine's tags, so that they show as a change of the machine.
pub(super) fn tags_request(vm: &Planned) -> Desired {
    Desired {
        body: json!({"tags": vm.basis.tags}),
        secrets: Vec::new(),
        ..vm.desired.clone()
    }
}
