//! Each planner through the life of its object, with no Kubernetes and no Azure.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod aks;
mod aso;
mod cluster;
mod machine;
mod machine_pool;
mod machine_set;
mod rehearsals;
mod world;

use std::collections::HashMap;

use capz_api::conditions::Reason;
use capz_plan::children::Key;
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::graph::{
    ChildObject, ObjectStep, Observed, Outcome, Plan, Resource, ResourceRecord, ResourceState,
    ResourceStep,
};
use capz_plan::ownership::Purpose;
use serde_json::{Value, json};

use crate::world::{World, yaml};

/// How the steps of a pass turn out. By default each succeeds at once, and nothing else exists.
#[derive(Default)]
struct Azure {
    /// The answer for each resource that exists, by its name.
    existing: HashMap<&'static str, Value>,
    records: Vec<ResourceRecord>,
    /// A step that does not finish, as [`Pass::steps`] has it.
    unfinished: &'static str,
}

/// One pass of a controller.
struct Pass<S, A> {
    /// The plan that has a result.
    plan: Plan<S, A>,
    /// The steps of each plan, such as `write LoadBalancer fern` or `apply VirtualNetwork fern-vnet`.
    steps: Vec<Vec<String>>,
    /// The last body or object of each step that has one.
    sent: HashMap<String, Value>,
}

impl Azure {
    fn pass<S, A>(&self, planner: impl Fn(&Observed) -> Plan<S, A>) -> Pass<S, A> {
        let mut observed = Observed::default();
        observed.records.clone_from(&self.records);
        let (mut steps, mut sent) = (Vec::new(), HashMap::new());
        loop {
            let (plan, mut taken) = (planner(&observed), Vec::new());
            for step in &plan.objects {
                let (verb, object) = match step {
                    ObjectStep::Apply {
                        child,
                        unmet_need: None,
                    } => ("apply", child.object.clone()),
                    ObjectStep::Apply { .. } => ("hold", Value::Null),
                    ObjectStep::Delete(_) => ("delete", Value::Null),
                };
                let Key { kind, name } = step.key();
                let label = format!("{verb} {kind} {name}");
                let is_done = verb != "hold" && label != self.unfinished;
                let readiness = is_done
                    .then_some(())
                    .ok_or(NotReady::info(Reason::Creating, &label));
                observed.objects.insert(step.key().clone(), readiness);
                sent.insert(label.clone(), object);
                taken.push(label);
            }
            for step in &plan.resources {
                let (resources, purpose) = match step {
                    ResourceStep::Apply { resources, .. } => (resources, None),
                    ResourceStep::Delete(resources) => (resources, Some(Purpose::Delete)),
                    ResourceStep::Refresh(_) => continue,
                };
                for resource in resources {
                    let label = self.execute(
                        resource,
                        purpose.unwrap_or(resource.purpose()),
                        &mut observed,
                    );
                    sent.insert(label.clone(), resource.desired.body.clone());
                    taken.push(label);
                }
            }
            let is_stuck = taken.is_empty() || steps.contains(&taken);
            steps.push(taken);
            if plan.result.is_some() {
                return Pass { plan, steps, sent };
            }
            assert!(!is_stuck, "the planner makes no progress: {steps:?}");
        }
    }

    fn execute(&self, resource: &Resource, purpose: Purpose, observed: &mut Observed) -> String {
        let existing = self.existing.get(resource.id().name()).cloned();
        let (verb, answer) = match purpose {
            Purpose::Read => ("read", existing),
            Purpose::Write => ("write", existing.or(Some(resource.desired.body.clone()))),
            Purpose::Delete => ("delete", None),
        };
        let label = format!("{verb} {:?} {}", resource.type_, resource.id().name());
        let outcome = match answer {
            _ if label == self.unfinished => Outcome::Working("in progress".to_owned()),
            Some(_) => Outcome::Settled,
            None => Outcome::Absent,
        };
        let state = ResourceState::after(None, resource.id(), purpose, outcome, answer.as_ref());
        observed.insert(
            resource,
            purpose,
            state,
            answer.map(|it| it.to_string().into()),
        );
        label
    }
}

impl<S, A> Pass<S, A> {
    /// Why the object is not ready, or `None` if it is.
    fn reason(&self) -> Option<Reason> {
        reason(self.plan.result.clone())
    }

    /// The position of the first plan that has this step.
    #[track_caller]
    fn round(&self, step: &str) -> usize {
        let found = self
            .steps
            .iter()
            .position(|round| round.iter().any(|it| it == step));
        assert!(found.is_some(), "no step {step:?} in {:?}", self.steps);
        found.unwrap()
    }

    fn steps_starting(&self, start: &str) -> Vec<&str> {
        self.steps
            .iter()
            .flatten()
            .map(String::as_str)
            .filter(|step| step.starts_with(start))
            .collect()
    }
}

/// The reason of a result or of a condition, which must be there.
#[track_caller]
fn reason(readiness: Option<Readiness>) -> Option<Reason> {
    readiness.unwrap().err().map(|why| why.reason)
}

fn ready(value: &Value) -> ChildObject<'_> {
    ChildObject {
        value,
        is_controlled: true,
        is_ready: true,
        usable: Ok(()),
    }
}
