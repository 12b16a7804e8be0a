//! The work queue of one controller. It holds each object at most once, and a change goes before a mere
//! check.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Key;
use crate::metrics::ControllerMetrics;

/// Used as the revision when an object is queued for any reason other than a new revision of itself.
pub(crate) const OTHER_CAUSE: u64 = u64::MAX;
/// While checks wait, one pass in this many is a check, so that none waits for ever.
const CHECK_EVERY: usize = 10;

pub(crate) struct Queue {
    state: Mutex<State>,
    pub(crate) changed: Notify,
    /// For each object that a traced pass has written, the span of that pass's change.
    pub(crate) causes: Mutex<HashMap<Key, tracing::Span>>,
    pub(crate) metrics: ControllerMetrics,
}

#[derive(Default)]
struct State {
    /// Each with the time when it was queued.
    changes: VecDeque<(Key, Instant)>,
    /// A key that has since moved to `changes` stays here, and is skipped.
    checks: VecDeque<Key>,
    /// The keys that wait, and running keys that must run again. Each has the newest revision of its
    /// object that calls for a pass, or none for a check.
    wanted: HashMap<Key, Option<u64>>,
    running: HashSet<Key>,
    taken: usize,
}

impl State {
    fn next_check(&mut self) -> Option<Key> {
        let waits = |key: &Key| self.wanted.get(key) == Some(&None) && !self.running.contains(key);
        std::iter::from_fn(|| self.checks.pop_front()).find(waits)
    }
}

impl Queue {
    pub(crate) fn new(metrics: ControllerMetrics) -> Self {
        Self {
            state: Mutex::default(),
            changed: Notify::new(),
            causes: Mutex::default(),
            metrics,
        }
    }

    pub(crate) fn add(&self, key: &Key) {
        self.add_for(key, OTHER_CAUSE);
    }

    pub(crate) fn add_for(&self, key: &Key, revision: u64) {
        self.enqueue(key, Some(revision));
    }

    /// For a pass that nothing has asked for: the first after a start, or a periodic one.
    pub(crate) fn add_check(&self, key: &Key) {
        self.enqueue(key, None);
    }

    fn enqueue(&self, key: &Key, revision: Option<u64>) {
        let mut state = self.state.lock();
        if let Some(newest) = state.wanted.get_mut(key) {
            let has_place = newest.is_some() || revision.is_none();
            *newest = revision.max(*newest);
            if has_place {
                return;
            }
        } else {
            state.wanted.insert(key.clone(), revision);
            self.metrics.adds.inc();
            self.metrics.depth.inc();
        }
        if !state.running.contains(key) {
            match revision {
                Some(_) => state.changes.push_back((key.clone(), Instant::now())),
                None => state.checks.push_back(key.clone()),
            }
            self.changed.notify_one();
        }
    }

    /// When the change that has waited longest was queued.
    pub(crate) fn oldest_change(&self) -> Option<Instant> {
        Some(self.state.lock().changes.front()?.1)
    }

    /// The next key, which counts as running until [`Queue::finish`]. A change is taken only once it has
    /// waited for `delay`.
    pub(crate) fn take(&self, delay: Duration) -> Option<Key> {
        let mut state = self.state.lock();
        let is_turn_of_check = (state.taken + 1).is_multiple_of(CHECK_EVERY);
        let key = (is_turn_of_check.then(|| state.next_check()).flatten())
            .or_else(|| {
                Some(
                    state
                        .changes
                        .pop_front_if(|(_, since)| since.elapsed() >= delay)?
                        .0,
                )
            })
            .or_else(|| state.next_check())?;
        state.taken += 1;
        state.wanted.remove(&key);
        state.running.insert(key.clone());
        self.metrics.workers.inc();
        self.metrics.depth.dec();
        Some(key)
    }

    /// Ends a pass. Revisions of the object up to `covered` need no further pass.
    pub(crate) fn finish(&self, key: &Key, covered: Option<u64>) {
        let mut state = self.state.lock();
        state.running.remove(key);
        match state.wanted.get(key).copied() {
            Some(newest @ Some(_)) if newest <= covered => {
                state.wanted.remove(key);
                self.metrics.depth.dec();
            }
            Some(_) => state.changes.push_back((key.clone(), Instant::now())),
            None => {}
        }
        self.metrics.workers.dec();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // The gauge outlives a controller that was created but never run.
        self.metrics.depth.set(0);
    }
}

/// Queues one object for one controller.
pub(crate) struct Waker {
    pub(crate) queue: Arc<Queue>,
    pub(crate) key: Key,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Metrics;

    #[test]
    fn a_change_during_a_pass_causes_one_more_pass_after_it() {
        let queue = Queue::new(Metrics::default().controller("test"));
        let key = Key::new("default", "a");
        queue.add(&key);
        assert_eq!(queue.take(Duration::ZERO), Some(key.clone()));

        queue.add(&key);
        queue.add(&key);
        assert_eq!(queue.take(Duration::ZERO), None);

        queue.finish(&key, None);
        assert_eq!(queue.take(Duration::ZERO), Some(key.clone()));
        queue.finish(&key, None);
        assert_eq!(queue.take(Duration::ZERO), None);
    }

    #[test]
    fn changes_within_the_delay_share_one_pass() {
        let queue = Queue::new(Metrics::default().controller("test"));
        let key = Key::new("default", "a");
        queue.add(&key);
        assert_eq!(queue.take(Duration::from_hours(1)), None);
        queue.add(&key);
        assert_eq!(queue.take(Duration::ZERO), Some(key.clone()));
        queue.finish(&key, None);
        assert_eq!(queue.oldest_change(), None);
    }

    #[test]
    fn changes_overtake_checks_without_starving_them() {
        let queue = Queue::new(Metrics::default().controller("test"));
        let key = |number: usize| Key::new("default", &number.to_string());
        (0..20).for_each(|number| queue.add_check(&key(number)));
        (5..17).for_each(|number| queue.add(&key(number)));
        let order = [
            5, 6, 7, 8, 9, 10, 11, 12, 13, 0, 14, 15, 16, 1, 2, 3, 4, 17, 18, 19,
        ];
        let taken = Vec::from_iter(std::iter::from_fn(|| queue.take(Duration::ZERO)));
        assert_eq!(taken, order.map(key));
    }

    #[test]
    fn a_pass_is_skipped_only_for_revisions_that_the_last_one_covered() {
        let runs_again = |causes: &[u64]| {
            let queue = Queue::new(Metrics::default().controller("test"));
            let key = Key::new("default", "a");
            queue.add(&key);
            queue.take(Duration::ZERO);
            causes.iter().for_each(|cause| queue.add_for(&key, *cause));
            queue.finish(&key, Some(7));
            queue.take(Duration::ZERO).is_some()
        };
        assert!(!runs_again(&[6, 7]));
        assert!(runs_again(&[8, 7]));
        assert!(runs_again(&[OTHER_CAUSE, 7]));
    }
}
