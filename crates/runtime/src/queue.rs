//! The work queue of one controller. It holds each object at most once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Key;
use crate::metrics::ControllerMetrics;

/// Used as the revision when an object is queued for any reason other than a new revision of itself.
pub(crate) const OTHER_CAUSE: u64 = u64::MAX;

pub(crate) struct Queue {
    state: Mutex<State>,
    pub(crate) changed: Notify,
    /// For each object that a traced pass has written, the span of that pass's change.
    pub(crate) causes: Mutex<HashMap<Key, tracing::Span>>,
    pub(crate) metrics: ControllerMetrics,
}

#[derive(Default)]
struct State {
    order: VecDeque<Key>,
    /// Keys in `order`, and running keys that must run again. Each has the newest revision of its
    /// object that calls for a pass.
    wanted: HashMap<Key, u64>,
    running: HashSet<Key>,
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
        let mut state = self.state.lock();
        if let Some(newest) = state.wanted.get_mut(key) {
            *newest = revision.max(*newest);
            return;
        }
        state.wanted.insert(key.clone(), revision);
        self.metrics.adds.inc();
        self.metrics.depth.inc();
        if !state.running.contains(key) {
            state.order.push_back(key.clone());
            self.changed.notify_one();
        }
    }

    /// The next key, which counts as running until [`Queue::finish`].
    pub(crate) fn take(&self) -> Option<Key> {
        let mut state = self.state.lock();
        let key = state.order.pop_front()?;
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
            Some(newest) if Some(newest) <= covered => {
                state.wanted.remove(key);
                self.metrics.depth.dec();
            }
            Some(_) => state.order.push_back(key.clone()),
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
        assert_eq!(queue.take(), Some(key.clone()));

        queue.add(&key);
        queue.add(&key);
        assert_eq!(queue.take(), None);

        queue.finish(&key, None);
        assert_eq!(queue.take(), Some(key.clone()));
        queue.finish(&key, None);
        assert_eq!(queue.take(), None);
    }

    #[test]
    fn a_pass_is_skipped_only_for_revisions_that_the_last_one_covered() {
        let runs_again = |causes: &[u64]| {
            let queue = Queue::new(Metrics::default().controller("test"));
            let key = Key::new("default", "a");
            queue.add(&key);
            queue.take();
            causes.iter().for_each(|cause| queue.add_for(&key, *cause));
            queue.finish(&key, Some(7));
            queue.take().is_some()
        };
        assert!(!runs_again(&[6, 7]));
        assert!(runs_again(&[8, 7]));
        assert!(runs_again(&[OTHER_CAUSE, 7]));
    }
}
