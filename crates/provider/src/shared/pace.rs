//! How often to ask about work for which Azure names no `Retry-After`, as AKS never does.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use capz_arm::ArmId;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) const QUICKEST_POLL: Duration = Duration::from_millis(250);
pub(crate) const SLOWEST_POLL: Duration = Duration::from_secs(30);
/// AKS allows a subscription two polls a second, which other clients need some of.
const AKS_POLLS_A_SECOND: f64 = 1.5;
/// The usual length of an operation is the shortest of its last few, once there have been that many.
const SAMPLES: usize = 3;

/// One for the whole manager.
#[derive(Clone, Default)]
pub(crate) struct Pace(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    lengths: HashMap<OperationKind, VecDeque<Duration>>,
    /// The AKS operations that are being followed, by subscription.
    running: HashMap<String, usize>,
}

/// A resource type, and what is done to it.
type OperationKind = (String, &'static str);

/// An operation that is being followed.
pub(crate) struct Followed {
    pace: Pace,
    kind: OperationKind,
    /// Set if its polls count against AKS's limit.
    subscription: Option<String>,
    since: Instant,
}

impl Pace {
    pub(crate) fn follow(&self, id: &ArmId, doing: &'static str) -> Followed {
        let arm_type = id.resource_type().to_lowercase();
        let is_of_aks = arm_type.starts_with("microsoft.containerservice/");
        let subscription = is_of_aks.then(|| id.subscription().to_lowercase());
        if let Some(subscription) = &subscription {
            *self
                .0
                .lock()
                .running
                .entry(subscription.clone())
                .or_default() += 1;
        }
        Followed {
            pace: self.clone(),
            kind: (arm_type, doing),
            subscription,
            since: Instant::now(),
        }
    }
}

impl Followed {
    pub(crate) fn next_poll(&self) -> Duration {
        let counts = self.pace.0.lock();
        let lengths = counts
            .lengths
            .get(&self.kind)
            .filter(|all| all.len() == SAMPLES);
        let running = self
            .subscription
            .as_ref()
            .and_then(|it| counts.running.get(it));
        interval(
            self.since.elapsed(),
            lengths.and_then(|all| all.iter().min()).copied(),
            running.copied().unwrap_or(0),
        )
    }

    pub(crate) fn succeeded(self) {
        let mut counts = self.pace.0.lock();
        let lengths = counts.lengths.entry(self.kind.clone()).or_default();
        lengths.push_front(self.since.elapsed());
        lengths.truncate(SAMPLES);
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        let running = &mut self.pace.0.lock().running;
        if let Some(count) = self
            .subscription
            .as_ref()
            .and_then(|it| running.get_mut(it))
        {
            *count -= 1;
            running.retain(|_, count| *count > 0);
        }
    }
}

/// The wait before the next poll. Until a usual length is known, or once that is well past, each wait
/// doubles the time so far. `running` operations share one limit.
pub(crate) fn interval(elapsed: Duration, usual: Option<Duration>, running: usize) -> Duration {
    let step = match usual {
        Some(usual) if elapsed < usual * 2 => (usual / 2)
            .saturating_sub(elapsed)
            .max((usual / 4).min(SLOWEST_POLL)),
        _ if elapsed < QUICKEST_POLL => QUICKEST_POLL,
        _ => elapsed.clamp(2 * QUICKEST_POLL, SLOWEST_POLL),
    };
    let share = Duration::from_secs_f64(running as f64 / AKS_POLLS_A_SECOND);
    step.max(share.min(elapsed)).max(QUICKEST_POLL)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which an operation is polled, up to `end`.
    fn polls(end: u64, usual: Option<u64>, running: usize) -> Vec<u64> {
        let next =
            |at: &Duration| Some(*at + interval(*at, usual.map(Duration::from_secs), running));
        let times = std::iter::successors(next(&Duration::ZERO), next);
        times
            .map(|at| at.as_secs())
            .take_while(|at| *at <= end)
            .collect()
    }

    #[test]
    fn the_first_minute_of_an_unknown_operation_takes_eight_polls() {
        assert_eq!(polls(60, None, 1), [0, 0, 1, 3, 6, 12, 24, 48]);
    }

    #[test]
    fn polls_start_halfway_through_the_usual_length() {
        assert_eq!(polls(260, Some(260), 1), [130, 160, 190, 220, 250]);
    }

    #[test]
    fn many_operations_stay_within_the_limit_of_their_subscription() {
        let late = polls(3600, None, 300).into_iter().filter(|at| *at > 600);
        assert!(late.count() * 300 <= 2 * 3000);
    }
}
