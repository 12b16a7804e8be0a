//! Decides how to keep one value equal on both halves of a pair, although either half may change it.
//!
//! The value is a set's replica count or a Machine's delete mark. Whenever the sync writes it, the same
//! request stores a [`SyncRecord`] with an increasing step number on that half. The newer of the two
//! records holds the value that the halves last agreed on, so the half that differs from it is the one
//! that was changed. This survives restarts and handovers, since every step is one conditional write.

use serde::{Deserialize, Serialize};

use crate::names::Api;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct SyncRecord {
    /// The UID of the Machine API half, so that a record in a copied manifest is ignored.
    pair: String,
    step: u64,
    value: i64,
    /// The half whose change led to this value. Recording the same value again keeps it, so that a
    /// refused scale-down can withdraw just the delete marks that came from the mirror.
    pub(super) origin: Api,
    /// Whether this value replaced a conflicting one on the mirror.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    overruled: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct HalfValue {
    /// A replica count, or for a delete mark 1 if it is set and 0 if not.
    pub(super) value: i64,
    pub(super) record: Option<SyncRecord>,
}

/// The value on both halves.
#[derive(Clone, Debug)]
pub(super) struct SyncedValue {
    pub(super) pair: String,
    /// The API that the `authoritative` half is in. `mirror` is in the other.
    pub(super) active: Api,
    pub(super) authoritative: HalfValue,
    pub(super) mirror: HalfValue,
    /// The agreed value while there is no record. If `None`, the authoritative value wins.
    pub(super) initial: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SyncAction {
    /// Writes the authoritative value to the mirror.
    CopyToMirror,
    /// Writes the value that the autoscaler set on the mirror to the authoritative half.
    CopyFromMirror,
    /// Both halves were changed. Overwrites the mirror's change with the authoritative value.
    Overrule,
}

impl SyncedValue {
    /// The record of the last agreement.
    pub(super) fn agreed(&self) -> Option<&SyncRecord> {
        let records = [&self.authoritative.record, &self.mirror.record];
        let valid = records
            .into_iter()
            .flatten()
            .filter(|r| r.pair == self.pair);
        // On a tie `max_by_key` returns the last record: the mirror's, which users cannot edit.
        valid.max_by_key(|record| record.step)
    }

    pub(super) fn agreed_value(&self) -> Option<i64> {
        self.agreed().map(|record| record.value).or(self.initial)
    }

    /// The write that is due, or `None` if the halves agree and the record is up to date.
    pub(super) fn next(&self) -> Option<SyncAction> {
        let (authoritative, mirror) = (self.authoritative.value, self.mirror.value);
        let Some(agreed) = self.agreed_value() else {
            return Some(SyncAction::CopyToMirror);
        };
        if mirror == authoritative {
            // The newest record must end up on the mirror, where users cannot edit it. On the other
            // half, `kubectl replace` could drop it or bring back an older one.
            let is_on_mirror =
                self.agreed().is_none() || self.agreed() == self.mirror.record.as_ref();
            (mirror != agreed || !is_on_mirror).then_some(SyncAction::CopyToMirror)
        } else if mirror == agreed {
            Some(SyncAction::CopyToMirror)
        } else if authoritative == agreed {
            Some(SyncAction::CopyFromMirror)
        } else {
            Some(SyncAction::Overrule)
        }
    }

    /// The half that `action` writes to.
    pub(super) fn target(&self, action: SyncAction) -> Api {
        match action {
            SyncAction::CopyFromMirror => self.active,
            SyncAction::CopyToMirror | SyncAction::Overrule => self.active.other(),
        }
    }

    /// The value to write, and the record that goes with it.
    pub(super) fn value_and_record(&self, action: SyncAction) -> (i64, SyncRecord) {
        let (value, origin) = match action {
            SyncAction::CopyFromMirror => (self.mirror.value, self.active.other()),
            _ => (self.authoritative.value, self.active),
        };
        let last = self.agreed();
        let same = last.filter(|last| last.value == value);
        let record = SyncRecord {
            pair: self.pair.clone(),
            step: last.map_or(0, |last| last.step.saturating_add(1)),
            value,
            origin: same.map_or(origin, |agreed| agreed.origin),
            overruled: action == SyncAction::Overrule,
        };
        (value, record)
    }

    /// Whether lowering the count to the mirror's could remove a Node that was not drained.
    ///
    /// The autoscaler writes absolute counts without a resource version. So a concurrent change of the
    /// authoritative half can turn its "one fewer" into "several fewer", or remove its delete mark.
    pub(super) fn would_remove_unmarked(&self, machines: &MachineCounts) -> bool {
        // Machines beyond the authoritative count go anyway, and replicas without a Machine cost no Node.
        let removed = machines.live.min(self.authoritative.value) - self.mirror.value;
        // With no mark at all, the request is for a lower count and not for certain Machines. But
        // overruling withdraws the marks, so right after it their absence proves nothing.
        let was_overruled = self.agreed().is_some_and(|last| last.overruled);
        let is_plain_resize = machines.marked == 0 && !was_overruled;
        removed > machines.marked + machines.nodeless && !is_plain_resize
    }
}

/// Counts of a set's Machines that are not being deleted.
#[derive(Default)]
pub(super) struct MachineCounts {
    pub(super) live: i64,
    pub(super) marked: i64,
    /// Machines with neither a delete mark nor a Node. A set removes these before those with a Node.
    pub(super) nodeless: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agreed_on(value: i64) -> SyncedValue {
        let mut synced = SyncedValue {
            pair: "uid".into(),
            active: Api::Machine,
            authoritative: HalfValue {
                value,
                record: None,
            },
            mirror: HalfValue::default(),
            initial: None,
        };
        assert_eq!(settle(&mut synced), [SyncAction::CopyToMirror]);
        synced
    }

    fn take(synced: &mut SyncedValue) -> Option<SyncAction> {
        let action = synced.next()?;
        let (value, record) = synced.value_and_record(action);
        let half = match action {
            SyncAction::CopyFromMirror => &mut synced.authoritative,
            _ => &mut synced.mirror,
        };
        *half = HalfValue {
            value,
            record: Some(record),
        };
        Some(action)
    }

    fn settle(synced: &mut SyncedValue) -> Vec<SyncAction> {
        let steps: Vec<_> = std::iter::from_fn(|| take(synced)).take(3).collect();
        assert_eq!(synced.authoritative.value, synced.mirror.value);
        assert_eq!(synced.next(), None);
        steps
    }

    #[test]
    fn the_changed_half_wins_and_authority_breaks_ties() {
        for (authoritative, mirror, first, result) in [
            (5, 3, SyncAction::CopyToMirror, 5),
            (3, 4, SyncAction::CopyFromMirror, 4),
            (4, 4, SyncAction::CopyToMirror, 4),
            (5, 2, SyncAction::Overrule, 5),
        ] {
            let mut synced = agreed_on(3);
            (synced.authoritative.value, synced.mirror.value) = (authoritative, mirror);
            assert_eq!(settle(&mut synced)[0], first);
            assert_eq!(synced.mirror.value, result);
        }
    }

    #[test]
    fn a_record_from_another_pair_is_ignored() {
        let mut synced = agreed_on(3);
        (synced.pair, synced.mirror.value) = ("successor".into(), 9);
        assert_eq!(settle(&mut synced), [SyncAction::CopyToMirror]);
        assert_eq!(synced.mirror.value, 3);
    }

    #[test]
    fn a_single_writer_loses_no_change_in_any_order_of_steps_and_handovers() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut synced, mut asked) = (agreed_on(10), 10);
            for _ in 0..30 {
                match random.u8(..4) {
                    0 => {
                        synced.active = synced.active.other();
                        std::mem::swap(&mut synced.authoritative, &mut synced.mirror);
                    }
                    1 => assert_ne!(take(&mut synced), Some(SyncAction::Overrule), "seed {seed}"),
                    _ => {
                        let half = match synced.active {
                            Api::Cluster => &mut synced.authoritative,
                            Api::Machine => &mut synced.mirror,
                        };
                        let change = random.i64(-1..=1);
                        half.value += change;
                        asked += change;
                    }
                }
            }
            settle(&mut synced);
            assert_eq!(synced.mirror.value, asked, "seed {seed}");
        }
    }

    #[test]
    fn a_scale_down_needs_enough_marks_once_there_is_a_mark_or_a_conflict() {
        let counts = |marked, nodeless| MachineCounts {
            live: 5,
            marked,
            nodeless,
        };
        let mut synced = agreed_on(5);
        synced.mirror.value = 3;
        assert!(!synced.would_remove_unmarked(&counts(2, 0)));
        assert!(!synced.would_remove_unmarked(&counts(1, 1)));
        assert!(!synced.would_remove_unmarked(&counts(0, 0)));
        assert!(synced.would_remove_unmarked(&counts(1, 0)));

        synced.authoritative.value = 6;
        settle(&mut synced);
        synced.mirror.value = 4;
        assert!(synced.would_remove_unmarked(&counts(0, 0)));
    }
}
