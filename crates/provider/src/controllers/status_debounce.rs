//! Delays status updates that only report progress.
//!
//! Each write of a status wakes Cluster API too, so a step that is soon over is never reported. The more
//! objects are waiting, the longer each waits, so a large fleet's progress costs the API server no more than a
//! small one's. Readiness and problems never wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::shared::cached_read::hash;

const DELAY_PER_OBJECT: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(60);

/// One for each kind. It counts the objects that wait by the references that they hold.
#[derive(Default)]
pub(crate) struct StatusDebounce(Arc<()>);

/// Marks an object whose progress has not been written yet.
pub(crate) struct PendingStatus {
    since: Instant,
    /// A hash of the present step's message, and when that step began.
    step: (u64, Instant),
    _counted: Arc<()>,
}

impl StatusDebounce {
    /// When to write an object's progress, which is at the step with this `message`. `None` means now.
    pub(crate) fn hold(
        &self,
        pending: &mut Option<PendingStatus>,
        message: &str,
        shortest_step: Duration,
    ) -> Option<Instant> {
        let (now, step) = (Instant::now(), hash(&message));
        let pending = pending.get_or_insert_with(|| PendingStatus {
            since: now,
            step: (step, now),
            _counted: self.0.clone(),
        });
        if pending.step.0 != step {
            pending.step = (step, now);
        }
        let waiting = u32::try_from(Arc::strong_count(&self.0) - 1).unwrap_or(u32::MAX);
        let turn = pending.since + DELAY_PER_OBJECT.saturating_mul(waiting).min(MAX_DELAY);
        let lasting = (pending.step.1 + shortest_step).min(pending.since + MAX_DELAY);
        Some(turn.max(lasting)).filter(|due| now < *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_follows_the_number_of_objects_that_wait() {
        let debounce = StatusDebounce::default();
        let begin = || {
            let mut pending = None;
            debounce.hold(&mut pending, "", Duration::ZERO);
            pending
        };
        let mut first = begin();
        // Ahead of the clock, so that it cannot fall due during the test.
        let since = Instant::now() + MAX_DELAY;
        first.as_mut().unwrap().since = since;
        let mut wait = || debounce.hold(&mut first, "", Duration::ZERO).unwrap() - since;

        let mut others = Vec::from_iter((0..1000).map(|_| begin()));
        assert_eq!(wait(), MAX_DELAY);
        others.truncate(3);
        assert_eq!(wait(), Duration::from_secs(2));
        others.clear();
        assert_eq!(wait(), DELAY_PER_OBJECT);
    }

    #[test]
    fn each_step_starts_the_wait_again_but_not_for_ever() {
        let (debounce, mut pending) = (StatusDebounce::default(), None);
        let mut due =
            |step, seconds| debounce.hold(&mut pending, step, Duration::from_secs(seconds));
        let first = due("network", 30).unwrap();
        assert_eq!(due("network", 30), Some(first));
        assert!(due("subnet", 30) > Some(first));
        assert_eq!(due("cluster", 600), Some(first + MAX_DELAY / 2));
    }
}
