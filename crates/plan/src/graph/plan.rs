//! The output of every planner.
//!
//! A planner is called several times in one pass. Each call returns the steps that can be taken with
//! what has been [`Observed`] so far. The caller executes them, records their results, and calls the
//! planner again, until a plan has a `result`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use capz_api::Fault;
use capz_arm_types::ArmId;
use serde_json::{Value, json};

use crate::children::{Child, Key};
use crate::conditions::{ConditionSet, NotReady, Readiness};
use crate::graph::{Observed, Resource, ResourceState};
use crate::ownership::Purpose;

/// No planner needs this many calls in one pass. A caller that gets this far gives up.
pub const MAX_PLANS: usize = 32;

/// `Status` is the status struct of the kind, and `Action` what else its controller can be asked to do.
#[derive(Debug)]
pub struct Plan<Status, Action = Infallible> {
    /// A merge patch for the object's own spec. It is saved before any step.
    pub patch: Value,
    pub objects: Vec<ObjectStep>,
    pub resources: Vec<ResourceStep>,
    pub actions: Vec<Action>,
    pub status: Status,
    pub conditions: ConditionSet,
    /// When to plan again even if nothing changes.
    pub requeue_after: Option<Duration>,
    /// The object's readiness. `None` if more follows from the results of these steps.
    pub result: Option<Readiness>,
}

/// A step for an ASO object that the owner generates.
#[derive(Debug)]
pub enum ObjectStep {
    /// While there is an `unmet_need`, the object's resource is read but not written.
    Apply {
        child: Child,
        unmet_need: Option<String>,
    },
    Delete(Key),
}

/// A step for resources that have no ASO object.
#[derive(Debug)]
pub enum ResourceStep {
    /// Creates or updates each resource whose dependencies are ready. A dependency outside the list
    /// counts as ready unless it is `pending`.
    Apply {
        resources: Vec<Resource>,
        pending: Vec<ArmId>,
    },
    /// Deletes resources that have left the spec, and then their records.
    Delete(Vec<Resource>),
    /// Makes the next pass read the resource again.
    Refresh(ArmId),
}

/// Why a planner ends early.
pub(crate) enum Stop {
    /// It needs the results of the steps that it has added.
    Pending,
    NotReady(NotReady),
}

impl From<NotReady> for Stop {
    fn from(not_ready: NotReady) -> Self {
        Self::NotReady(not_ready)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::NotReady(fault.into())
    }
}

impl Stop {
    /// Joins the results of parts planned side by side: `Pending` if any is, else the first error.
    pub(crate) fn first_of<const N: usize>(parts: [Result<(), Self>; N]) -> Result<(), Self> {
        if parts.iter().any(|part| matches!(part, Err(Self::Pending))) {
            return Err(Self::Pending);
        }
        parts.into_iter().collect()
    }
}

impl<Status, Action> Plan<Status, Action> {
    /// Unless `planner` stops early, the object is as ready as its conditions say.
    pub(crate) fn build(
        status: Status,
        planner: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Self {
        let mut plan = Self {
            patch: json!({}),
            objects: Vec::new(),
            resources: Vec::new(),
            actions: Vec::new(),
            status,
            conditions: ConditionSet::default(),
            requeue_after: None,
            result: None,
        };
        plan.result = match planner(&mut plan) {
            Ok(()) => Some(plan.conditions.readiness()),
            Err(Stop::NotReady(not_ready)) => Some(Err(not_ready)),
            Err(Stop::Pending) => None,
        };
        plan
    }

    pub(crate) fn patch_spec(&mut self, spec: Value) {
        capz_json::combine(&mut self.patch, json!({"spec": spec}));
    }

    /// Gives the `result` of an action, or asks for that action.
    pub(crate) fn require<T>(
        &mut self,
        result: Option<T>,
        action: impl FnOnce() -> Action,
    ) -> Result<T, Stop> {
        result.ok_or_else(|| {
            self.actions.push(action());
            Stop::Pending
        })
    }

    /// Applies `resources`, and reports on each in its condition.
    pub(crate) fn apply(
        &mut self,
        observed: &Observed,
        resources: &[Resource],
        pending: &[ArmId],
    ) -> Result<(), Stop> {
        if resources.iter().any(|it| observed.applied(it).is_none()) {
            // Two bodies for one resource would overwrite each other for ever.
            let mut bodies = HashMap::new();
            for Resource { desired, .. } in
                resources.iter().filter(|it| it.purpose() == Purpose::Write)
            {
                if *bodies.entry(&desired.id).or_insert(&desired.body) != &desired.body {
                    let problem = format!(
                        "the spec describes {} twice, differently",
                        desired.id.short_name()
                    );
                    return Err(Fault::new("", problem, "give one of them another name").into());
                }
            }
            self.resources.push(ResourceStep::Apply {
                resources: resources.to_vec(),
                pending: pending.to_vec(),
            });
            return Err(Stop::Pending);
        }
        for (resource, state) in resources
            .iter()
            .filter_map(|it| Some((it, observed.applied(it)?)))
        {
            self.conditions.add(resource.condition, state.readiness());
        }
        Ok(())
    }

    /// Applies one resource, and leaves it to the planner to report on it.
    pub(crate) fn apply_one<'o>(
        &mut self,
        observed: &'o Observed,
        resource: &Resource,
    ) -> Result<&'o ResourceState, Stop> {
        observed.applied(resource).ok_or_else(|| {
            self.resources.push(ResourceStep::Apply {
                resources: vec![resource.clone()],
                pending: Vec::new(),
            });
            Stop::Pending
        })
    }

    /// Deletes `resources`, and reports on each in its condition. Returns whether all are gone.
    pub(crate) fn delete(
        &mut self,
        observed: &Observed,
        resources: Vec<Resource>,
    ) -> Result<bool, Stop> {
        let states = resources
            .iter()
            .map(|it| Some((it.condition, observed.deleted(it.id())?)));
        let Some(states) = states.collect::<Option<Vec<_>>>() else {
            self.resources.push(ResourceStep::Delete(resources));
            return Err(Stop::Pending);
        };
        for (condition, state) in &states {
            self.conditions.add(condition, state.readiness());
        }
        Ok(states
            .iter()
            .all(|(_, state)| **state == ResourceState::Done))
    }

    /// Takes the steps for ASO objects, and reports on each in the condition that it comes with.
    pub(crate) fn run_object_steps(
        &mut self,
        observed: &Observed,
        steps: impl IntoIterator<Item = (&'static str, ObjectStep)>,
    ) -> Result<(), Stop> {
        let mut result = Ok(());
        for (condition, step) in steps {
            if let Some(readiness) = observed.objects.get(step.key()) {
                self.conditions.add(condition, readiness.clone());
            } else {
                self.objects.push(step);
                result = Err(Stop::Pending);
            }
        }
        result
    }
}

impl ObjectStep {
    pub(crate) fn apply(child: Child, unmet_need: Option<String>) -> (&'static str, Self) {
        (child.condition, Self::Apply { child, unmet_need })
    }

    /// The steps that delete those of the `existing` objects of a kind that are no longer `planned`.
    pub(crate) fn prune(
        existing: &[Key],
        planned: &[Key],
        cluster: &str,
        (kind, condition): (&str, &'static str),
    ) -> Vec<(&'static str, Self)> {
        let is_planned = |found: &Key| {
            planned.iter().any(|key| {
                key == found || key.kind == found.kind && key.second_name(cluster) == found.name
            })
        };
        let dropped = existing
            .iter()
            .filter(|key| key.kind == kind && !is_planned(key));
        dropped
            .map(|key| (condition, Self::Delete(key.clone())))
            .collect()
    }

    pub fn key(&self) -> &Key {
        match self {
            Self::Apply { child, .. } => &child.key,
            Self::Delete(key) => key,
        }
    }
}
