//! How long a busy controller lets a change wait for the next ones.
//!
//! An object's changes come in bursts: a child is created, annotated and given a status. With few objects
//! each gets a pass at once. With many, one pass after the burst does the same work for less.

use std::time::Duration;

use tokio::time::Instant;

/// Passes in a second that cause no delay.
const FREE_RATE: f64 = 10.0;
const DELAY_PER_PASS: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// The time over which the rate is averaged.
const WINDOW: Duration = Duration::from_secs(3);

/// The recent rate of passes, in a second.
pub(crate) struct Batching {
    rate: f64,
    at: Instant,
}

impl Batching {
    pub(crate) fn new(now: Instant) -> Self {
        Self { rate: 0.0, at: now }
    }

    fn rate(&self, now: Instant) -> f64 {
        self.rate * (-(now - self.at).div_duration_f64(WINDOW)).exp()
    }

    pub(crate) fn count_pass(&mut self, now: Instant) {
        (self.rate, self.at) = (self.rate(now) + 1.0 / WINDOW.as_secs_f64(), now);
    }

    pub(crate) fn delay(&self, now: Instant) -> Duration {
        let excess = (self.rate(now) - FREE_RATE).max(0.0);
        DELAY_PER_PASS.mul_f64(excess).min(LONGEST_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_controller_waits_and_only_while_it_is_busy() {
        let now = Instant::now();
        let mut batching = Batching::new(now);
        (0..25).for_each(|_| batching.count_pass(now));
        assert_eq!(batching.delay(now), Duration::ZERO);
        (0..1000).for_each(|_| batching.count_pass(now));
        assert_eq!(batching.delay(now), LONGEST_DELAY);
        assert_eq!(batching.delay(now + WINDOW * 5), Duration::ZERO);
    }
}
