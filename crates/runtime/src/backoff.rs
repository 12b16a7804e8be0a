//! Delays between attempts.

use std::time::Duration;

/// A delay that doubles with each failure in a row.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and gives the delay before the next attempt.
    pub fn next(&mut self, first: Duration, longest: Duration) -> Duration {
        let delay = first
            .saturating_mul(2_u32.saturating_pow(self.failures))
            .min(longest);
        self.failures = self.failures.saturating_add(1);
        jitter(delay)
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Adds up to 25% at random, so that objects that started together drift apart.
pub fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(1.0 + fastrand::f64() / 4.0)
}
