//! Delays status updates that only report progress.
//!
//! Steps come in bursts, and each write of a status wakes Cluster API too. The more objects are
//! waiting, the longer each waits, so a large fleet's progress costs the API server no more than a
//! small one's. Readiness and problems never wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

const DELAY_PER_OBJECT: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(60);

/// One for each kind. It counts the objects that wait by the references that they hold.
#[derive(Default)]
pub(crate) struct StatusDebounce(Arc<()>);

/// Marks an object whose progress has not been written yet.
pub(crate) struct PendingStatus {
    since: Instant,
    _counted: Arc<()>,
}

impl StatusDebounce {
    /// When to write an object's progress. `None` means now.
    pub(crate) fn hold(&self, pending: &mut Option<PendingStatus>) -> Option<Instant> {
        let pending = pending.get_or_insert_with(|| PendingStatus {
            since: Instant::now(),
            _counted: self.0.clone(),
        });
        let waiting = u32::try_from(Arc::strong_count(&self.0) - 1).unwrap_or(u32::MAX);
        let due = pending.since + DELAY_PER_OBJECT.saturating_mul(waiting).min(MAX_DELAY);
        (Instant::now() < due).then_some(due)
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
            debounce.hold(&mut pending);
            pending
        };
        let mut first = begin();
        // Ahead of the clock, so that it cannot fall due during the test.
        let since = Instant::now() + MAX_DELAY;
        first.as_mut().unwrap().since = since;
        let mut wait = || debounce.hold(&mut first).unwrap() - since;

        let mut others = Vec::from_iter((0..1000).map(|_| begin()));
        assert_eq!(wait(), MAX_DELAY);
        others.truncate(3);
        assert_eq!(wait(), Duration::from_secs(2));
        others.clear();
        assert_eq!(wait(), DELAY_PER_OBJECT);
    }
}
