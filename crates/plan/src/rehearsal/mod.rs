//! Runs planners to their end without Azure, as if every step succeeded.
//!
//! This stands where the controllers stand: it executes steps and feeds their results back. It decides
//! nothing, so what it collects is what the manager would ask for.

mod aks;
mod cluster;
mod machine;
mod scale_set;

use capz_api::conditions::Reason;
use serde_json::Value;

use crate::children::Child;
use crate::conditions::{NotReady, Readiness};
use crate::graph::{
    ChildObject, MAX_PLANS, ObjectStep, Observed, Outcome, Plan, Resource, ResourceState,
    ResourceStep, UNKNOWN,
};
use crate::kinds::self_managed::sizes::{Catalogue, Demand};
use crate::ownership::Purpose;

pub use aks::{embedded_control_plane, embedded_pool, managed_control_plane, managed_pool};
pub use cluster::azure_cluster;
pub use machine::{RunningMachine, machine, running_machine};
pub use scale_set::{PoolRehearsal, ScaleSetAnswers, machine_pool};

/// What a planner has asked for so far.
#[derive(Default)]
pub struct Rehearsal {
    pub observed: Observed,
    pub objects: Vec<Child>,
    pub resources: Vec<Resource>,
    plans: usize,
}

impl Rehearsal {
    /// Executes the steps of `plan`. `answer` gives what Azure holds for a resource after it was applied.
    pub fn execute<S, A>(
        &mut self,
        plan: &Plan<S, A>,
        mut answer: impl FnMut(&Resource) -> Option<Value>,
    ) -> Readiness {
        self.plans += 1;
        if self.plans > MAX_PLANS {
            return Err(NotReady::error(
                Reason::Failed,
                "planning does not end; please report this",
            ));
        }
        for step in &plan.objects {
            self.observed.objects.insert(step.key().clone(), Ok(()));
            if let ObjectStep::Apply { child, .. } = step {
                self.objects.push(child.clone());
            }
        }
        for step in &plan.resources {
            match step {
                ResourceStep::Apply { resources, .. } => {
                    resources.iter().for_each(|it| self.apply(it, answer(it)))
                }
                ResourceStep::Delete(resources) => {
                    resources.iter().for_each(|it| {
                        self.observed
                            .insert(it, Purpose::Delete, ResourceState::Done, None)
                    });
                }
                ResourceStep::Refresh(_) => {}
            }
        }
        Ok(())
    }

    fn apply(&mut self, resource: &Resource, answer: Option<Value>) {
        let purpose = resource.purpose();
        let is_missing = purpose == Purpose::Read && answer.is_none();
        let outcome = if is_missing {
            Outcome::Absent
        } else {
            Outcome::Settled
        };
        let state = ResourceState::after(None, resource.id(), purpose, outcome, None);
        self.observed.insert(
            resource,
            purpose,
            state,
            answer.map(|it| it.to_string().into()),
        );
        self.resources
            .retain(|it| it.id() != resource.id() || it.purpose() == Purpose::Write);
        if self.resources.iter().all(|it| it.id() != resource.id()) {
            self.resources.push(resource.clone());
        }
    }

    /// Plans until nothing more follows, for a kind whose actions need no answer. A planner that ends
    /// without having asked for anything has refused its input.
    pub fn run<S, A>(planner: impl Fn(&Observed) -> Plan<S, A>) -> Result<Self, NotReady> {
        let mut rehearsal = Self::default();
        loop {
            let plan = planner(&rehearsal.observed);
            rehearsal.execute(&plan, |_| None)?;
            match plan.result {
                Some(Err(refusal)) if rehearsal.objects.is_empty() => return Err(refusal),
                _ if plan.objects.is_empty() && plan.resources.is_empty() => return Ok(rehearsal),
                _ => {}
            }
        }
    }
}

/// Without Azure there is no quota to check, and a size that the catalogue lacks is taken on trust.
pub fn check_size(catalogue: Option<&Catalogue>, demand: &Demand) -> Readiness {
    let catalogue = catalogue.filter(|it| it.size(&demand.spec.vm_size).is_some());
    catalogue.map_or(Ok(()), |it| it.fit(demand).map(drop))
}

/// What Azure holds once it has accepted the body of a virtual machine or a scale set.
fn accepted(resource: &Resource) -> Value {
    let mut body = resource.desired.body.clone();
    if body["identity"]["type"] == "SystemAssigned" {
        body["identity"]["principalId"] = UNKNOWN.into();
    }
    body
}

/// The ASO object of a resource that exists and is ready.
fn ready(value: &Value) -> ChildObject<'_> {
    ChildObject {
        value,
        is_controlled: true,
        is_ready: true,
        usable: Ok(()),
    }
}
