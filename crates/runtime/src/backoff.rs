//! Delays between attempts.

use std::time::Duration;

use crate::{Error, chain};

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
