//! The arithmetic of a rollout.

use serde_json::Value;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    wanted: usize,
    max_machines: usize,
    pub(super) min_available: usize,
    /// Old Machines stay until somebody deletes them.
    is_on_delete: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Set {
    pub(super) replicas: usize,
    /// The number of Machines, including those being deleted.
    pub(super) machines: usize,
    pub(super) deleting: usize,
    pub(super) available: usize,
}

impl Limits {
    pub(super) fn of(strategy: &Value, wanted: usize) -> Self {
        let is_on_delete = strategy["type"] == "OnDelete";
        let amount = |field: &str, rounding| {
            let value = &strategy["rollingUpdate"][field];
            let percent = value
                .as_str()
                .and_then(|text| text.strip_suffix('%')?.parse().ok());
            let share = percent.map(|percent: usize| {
                percent.saturating_mul(wanted).saturating_add(rounding) / 100
            });
            share.or(value.as_u64().map(|count| count as usize))
        };
        let surge = amount("maxSurge", 99).unwrap_or(1);
        // If `maxSurge` and `maxUnavailable` were both 0, the rollout could never progress.
        let unavailable = amount("maxUnavailable", 0)
            .unwrap_or(0)
            .max(usize::from(surge == 0));
        Self {
            wanted,
            max_machines: wanted.saturating_add(if is_on_delete { 0 } else { surge }),
            min_available: wanted.saturating_sub(unavailable),
            is_on_delete,
        }
    }
}

/// Changes the sets' `replicas` as far as the limits allow now.
pub(super) fn step(limits: Limits, newest: &mut Set, older: &mut [Set]) {
    let sum = |sets: &[Set], of: fn(&Set) -> usize| sets.iter().map(of).sum::<usize>();
    let footprint = |set: &Set| set.replicas.max(set.machines);
    let available = |set: &Set| set.available.min(set.replicas);

    let room = limits
        .max_machines
        .saturating_sub(sum(older, footprint) + footprint(newest));
    newest.replicas = newest.replicas.saturating_add(room).min(limits.wanted);

    let mut spare = if limits.is_on_delete {
        for set in older.iter_mut() {
            set.replicas = set.replicas.min(set.machines - set.deleting);
        }
        (sum(older, |set| set.replicas) + newest.replicas).saturating_sub(limits.wanted)
    } else {
        // Remove unavailable old Machines first, as long as enough other replicas remain.
        let expected = sum(older, |set| set.replicas) + available(newest);
        let mut budget = expected.saturating_sub(limits.min_available);
        for set in older.iter_mut() {
            let cut = budget.min(set.replicas - available(set));
            (set.replicas, budget) = (set.replicas - cut, budget - cut);
        }
        (sum(older, available) + available(newest)).saturating_sub(limits.min_available)
    };
    for set in older {
        let cut = spare.min(set.replicas);
        (set.replicas, spare) = (set.replicas - cut, spare - cut);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollout_ends_and_stays_within_its_limits() {
        for (surge, unavailable, max_machines, min_size) in [
            (json!(null), json!(null), 6, 5),
            (json!(0), json!(2), 5, 3),
            (json!("25%"), json!("25%"), 7, 4),
            (json!(0), json!("10%"), 5, 4),
        ] {
            let strategy =
                json!({ "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } });
            let limits = Limits::of(&strategy, 5);
            let settled = |replicas| Set {
                replicas,
                machines: replicas,
                deleting: 0,
                available: replicas,
            };
            let (mut newest, mut older) = (settled(0), [settled(5)]);
            for _ in 0..20 {
                let working = newest.available;
                // A second step on the same Machines must change nothing.
                step(limits, &mut newest, &mut older);
                step(limits, &mut newest, &mut older);
                assert!(
                    newest.replicas + older[0].machines <= max_machines,
                    "{strategy}"
                );
                assert!(working + older[0].replicas >= min_size, "{strategy}");
                (newest, older) = (settled(newest.replicas), [settled(older[0].replicas)]);
            }
            assert_eq!((newest.replicas, older[0].replicas), (5, 0), "{strategy}");
        }
    }
}
