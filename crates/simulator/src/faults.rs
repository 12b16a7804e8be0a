//! Injected faults. They do not survive a restart, after which the operations that they held continue.

use std::collections::BTreeMap;

use crate::arm::Route;
use crate::{Cloud, Effect, Filter};

struct Fault {
    filter: Filter,
    effect: Effect,
    /// `None` means unlimited.
    times_left: Option<u32>,
    lifted: bool,
    first_match: Option<String>,
}

#[derive(Default)]
pub(crate) struct Faults(BTreeMap<u64, Fault>);

impl Faults {
    pub(crate) fn inject(&mut self, filter: Filter, effect: Effect, times: Option<u32>) -> u64 {
        let number = self.0.len() as u64 + 1;
        self.0.insert(
            number,
            Fault {
                filter,
                effect,
                times_left: times,
                lifted: false,
                first_match: None,
            },
        );
        number
    }

    /// The oldest matching fault: one that acts on the operation if `on_operation` is set, and
    /// otherwise one that acts on the request.
    pub(crate) fn find(
        &self,
        cloud: Cloud,
        route: &Route,
        on_operation: bool,
    ) -> Option<(u64, Effect)> {
        self.0
            .iter()
            .filter(|(_, fault)| !fault.lifted && fault.times_left != Some(0))
            .filter(|(_, fault)| {
                on_operation
                    == matches!(
                        fault.effect,
                        Effect::HoldOperation | Effect::FailOperation { .. }
                    )
            })
            .find(|(_, fault)| {
                fault
                    .filter
                    .matches(cloud, route.call, &route.subject, &route.subject_type)
            })
            .map(|(number, fault)| (*number, fault.effect.clone()))
    }

    pub(crate) fn count(&mut self, number: u64, route: &Route) {
        if let Some(fault) = self.0.get_mut(&number) {
            fault.times_left = fault.times_left.map(|left| left.saturating_sub(1));
            fault
                .first_match
                .get_or_insert_with(|| route.subject.to_string());
        }
    }

    /// The resource ID of the first request that triggered the fault, if any has.
    pub(crate) fn first_match(&self, number: u64) -> Result<Option<String>, String> {
        Ok(self
            .0
            .get(&number)
            .ok_or_else(|| unknown(number))?
            .first_match
            .clone())
    }

    pub(crate) fn lift(&mut self, number: u64) -> Result<(), String> {
        self.0
            .get_mut(&number)
            .ok_or_else(|| unknown(number))?
            .lifted = true;
        Ok(())
    }

    pub(crate) fn is_lifted(&self, number: u64) -> bool {
        self.0.get(&number).is_none_or(|fault| fault.lifted)
    }
}

fn unknown(number: u64) -> String {
    format!("there is no fault {number}; faults do not survive a restart")
}
