//! A cache of the Machine fields that owners read, so that a Machine is parsed once per change.
//!
//! A change to one Machine triggers its MachineSet, MachineDeployment and Cluster, and each of them
//! reads all of its Machines.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use capz_runtime::Object;
use capz_runtime::conditions::{Condition, Conditions};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::group::IN_PLACE;

pub(in crate::stand_in) struct Summary {
    pub(in crate::stand_in) is_ready: bool,
    pub(in crate::stand_in) is_available: bool,
    /// The fields of the Machine that its owner updates in place.
    pub(super) in_place: Value,
}

#[derive(Default)]
pub(in crate::stand_in) struct Summaries(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_uid: HashMap<String, (Weak<Object>, Arc<Summary>)>,
    /// When the map reaches this size, the entries of deleted Machines are dropped.
    sweep_at: usize,
}

impl Summaries {
    pub(in crate::stand_in) fn of(&self, machine: &Arc<Object>) -> Arc<Summary> {
        let mut known = self.0.lock();
        if let Some((source, summary)) = known.by_uid.get(machine.uid())
            && source.as_ptr() == Arc::as_ptr(machine)
        {
            return summary.clone();
        }
        if known.by_uid.len() >= known.sweep_at {
            known
                .by_uid
                .retain(|_, (source, _)| source.strong_count() > 0);
            known.sweep_at = 2 * known.by_uid.len();
        }
        let summary = Arc::new(Summary::of(machine));
        let entry = (Arc::downgrade(machine), summary.clone());
        known.by_uid.insert(machine.uid().to_owned(), entry);
        summary
    }
}

impl Summary {
    fn of(machine: &Object) -> Self {
        let value = machine.value();
        let conditions = Conditions::of(&value);
        let holds = |type_| conditions.get(type_).is_some_and(Condition::is_true);
        let spec: Value = IN_PLACE
            .iter()
            .map(|field| (*field, value["spec"][field].clone()))
            .collect();
        Self {
            is_ready: holds("Ready"),
            is_available: holds("Available"),
            in_place: json!({
                "metadata": { "labels": machine.metadata.labels.to_map(), "annotations": machine.metadata.annotations.to_map() },
                "spec": spec,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(uid: &str, ready: &str) -> Arc<Object> {
        let status = json!({ "conditions": [{ "type": "Ready", "status": ready }] });
        let machine = json!({ "metadata": { "uid": uid }, "status": status });
        Arc::new(serde_json::from_value(machine).unwrap())
    }

    #[test]
    fn a_summary_is_cached_until_its_machine_changes_or_is_deleted() {
        let (summaries, before) = (Summaries::default(), machine("a", "False"));
        assert!(Arc::ptr_eq(&summaries.of(&before), &summaries.of(&before)));
        assert!(!summaries.of(&before).is_ready);
        assert!(summaries.of(&machine("a", "True")).is_ready);

        for uid in 0..100 {
            summaries.of(&machine(&uid.to_string(), "True"));
        }
        assert!(summaries.0.lock().by_uid.len() <= 2);
    }
}
