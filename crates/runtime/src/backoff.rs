//! Delays between attempts.

use std::time::Duration;

use crate::{Error, chain};

/// A delay that doubles with each failure in a row.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
    /// The sum of the delays so far.
    waited: Duration,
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

    /// Like [`Self::next`], but for a failure that may last. The delay is at least a quarter of the time
    /// that it has lasted, up to `period`, so that in the end it costs no more than a periodic check.
    pub fn next_within(
        &mut self,
        first: Duration,
        longest: Duration,
        period: Duration,
    ) -> Duration {
        let lasting = jitter((self.waited / 4).min(period));
        let delay = self.next(first, longest.min(period)).max(lasting);
        self.waited = self.waited.saturating_add(delay);
        delay
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

/// Adds up to 25% at random, so that objects that started together drift apart.
pub fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(1.0 + fastrand::f64() / 4.0)
}

/// Tries to start `what` until that succeeds, and logs each failure. No wait is longer than `longest`.
pub async fn until_started<T, F>(what: &str, longest: Duration, attempt: impl Fn() -> F) -> T
where
    F: Future<Output = Result<T, Error>>,
{
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(started) => return started,
            Err(error) => tracing::warn!("{what} cannot start yet: {}", chain(&error)),
        }
        tokio::time::sleep(backoff.next(Duration::from_millis(250), longest)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_that_lasts_is_in_the_end_tried_once_in_a_period() {
        let [first, longest, period] = [1, 30, 600].map(Duration::from_secs);
        let (mut backoff, mut lasted) = (Backoff::default(), Duration::ZERO);
        for _ in 0..100 {
            let delay = backoff.next_within(first, longest, period);
            assert!(delay < period * 2);
            assert!(lasted > longest * 4 || delay < longest * 2);
            assert!(lasted < period * 4 || delay >= period);
            lasted += delay;
        }
        backoff.reset();
        assert!(backoff.next_within(first, longest, period) < first * 2);
    }
}
