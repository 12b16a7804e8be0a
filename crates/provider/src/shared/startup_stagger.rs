//! Spreads out the first checks for drift after a start.
//!
//! A new manager knows nothing of Azure, and would read a whole fleet at once. Later checks stay
//! apart by themselves, each a period after the last.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Five a second are a fifth of the reads that Resource Manager allows an identity.
const GAP: Duration = Duration::from_millis(200);
/// So that a few clusters are checked at once.
const AT_ONCE: u32 = 20;

/// By subscription and resource type: the end of the last time slot handed out.
#[derive(Default)]
pub(crate) struct StartupStagger(Mutex<HashMap<(String, String), Instant>>);

impl StartupStagger {
    /// When to check something that was settled before the start. That is always within `period`.
    pub(crate) fn next_slot(
        &self,
        subscription: &str,
        arm_type: &str,
        period: Duration,
    ) -> Instant {
        let (now, mut ends) = (Instant::now(), self.0.lock());
        let key = (subscription.to_lowercase(), arm_type.to_lowercase());
        let end = ends.entry(key).or_insert(now);
        *end = now.max(*end) + GAP;
        let wait = (*end - now).saturating_sub(GAP * AT_ONCE);
        now + Duration::from_secs_f64(wait.as_secs_f64() % period.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_the_turns_lie_apart_within_the_period() {
        let (stagger, period) = (StartupStagger::default(), Duration::from_secs(600));
        let next = |subscription, arm_type| stagger.next_slot(subscription, arm_type, period);
        let is_due = |turn: &Instant| *turn <= Instant::now();
        let turns = Vec::from_iter((0..5000).map(|_| next("a", "machines")));
        assert!(turns[..20].iter().all(is_due));
        assert_eq!((turns[199] - turns[99]).as_secs_f64().round(), 20.0);
        assert!(turns.iter().all(|turn| *turn < Instant::now() + period));

        assert!(!is_due(&next("A", "Machines")));
        assert!(is_due(&next("a", "networks")) && is_due(&next("b", "machines")));
    }
}
