//! Answers from Azure or a workload cluster that are remembered for a while.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use capz_plan::conditions::NotReady;
use capz_runtime::{Backoff, ReconcileContext, jitter};
use tokio::time::Instant;

use crate::error::{azure_error, only_waits, retry_delay};

/// For an answer that is valid, but not yet the one that is awaited.
const FIRST_RECHECK: Duration = Duration::from_secs(1);
const SLOWEST_RECHECK: Duration = Duration::from_secs(60);

/// A value that holds until it expires, or until its key changes. The key is a [`hash`] of all that the
/// value depends on.
pub(crate) struct Expiring<T> {
    key: u64,
    pub(crate) value: T,
    pub(crate) expires: Instant,
}

impl<T> Expiring<T> {
    pub(crate) fn new(key: u64, value: T, lasts: Duration) -> Self {
        Self {
            key,
            value,
            expires: Instant::now() + lasts,
        }
    }

    pub(crate) fn is_valid_for(&self, key: u64) -> bool {
        self.key == key && Instant::now() < self.expires
    }
}

pub(crate) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// An error that knows when the read is worth another try.
pub(crate) trait RetryableError {
    fn not_ready(&self) -> NotReady;
    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration;

    /// Whether a drift check with this error has only been put off by Azure's request limits.
    fn puts_check_off(&self) -> bool {
        false
    }
}

impl RetryableError for capz_arm::Error {
    fn not_ready(&self) -> NotReady {
        azure_error(self)
    }

    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration {
        retry_delay(self, backoff, sync_period)
    }

    fn puts_check_off(&self) -> bool {
        only_waits(self, true)
    }
}

impl RetryableError for NotReady {
    fn not_ready(&self) -> NotReady {
        self.clone()
    }

    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration {
        backoff.next_within(FIRST_RECHECK, SLOWEST_RECHECK, sync_period)
    }
}

/// One read whose result, good or bad, is kept across passes.
pub(crate) struct CachedRead<T> {
    last: Option<Expiring<Result<T, NotReady>>>,
    /// Whether the last result was the awaited one, so that the next read is a drift check.
    is_settled: bool,
    backoff: Backoff,
}

impl<T> Default for CachedRead<T> {
    fn default() -> Self {
        Self {
            last: None,
            is_settled: false,
            backoff: Backoff::default(),
        }
    }
}

impl<T: Clone> CachedRead<T> {
    /// Takes `value` as the result until `expires`, unless the key changes.
    pub(crate) fn assume(&mut self, key: u64, value: T, expires: Instant) {
        self.last = Some(Expiring {
            key,
            value: Ok(value),
            expires,
        });
        self.is_settled = true;
    }

    /// The last result, if it was the awaited one and its key is still `key`. It may have expired.
    pub(crate) fn settled(&self, key: u64) -> Option<&T> {
        let last = self
            .last
            .as_ref()
            .filter(|it| self.is_settled && it.key == key);
        last?.value.as_ref().ok()
    }

    pub(crate) fn is_unread(&self) -> bool {
        self.last.is_none()
    }

    /// Reads again only if `key` has changed, `period` has passed, or an error is due for another try.
    /// The pass runs again at that time. A good result stands while its drift check waits for its turn.
    pub(crate) async fn get(
        &mut self,
        pass: &ReconcileContext,
        period: Duration,
        key: u64,
        read: impl Future<Output = Result<T, impl RetryableError>>,
    ) -> Result<T, NotReady> {
        self.until(pass, period, key, read, |_| true).await
    }

    /// Like [`CachedRead::get`], for what a deletion rests on: no result outlasts its period.
    pub(crate) async fn current(
        &mut self,
        pass: &ReconcileContext,
        period: Duration,
        key: u64,
        read: impl Future<Output = Result<T, impl RetryableError>>,
    ) -> Result<T, NotReady> {
        self.is_settled = false;
        self.get(pass, period, key, read).await
    }

    /// Like [`CachedRead::get`], but soon reads again while the answer is not `is_final`.
    pub(crate) async fn until(
        &mut self,
        pass: &ReconcileContext,
        period: Duration,
        key: u64,
        read: impl Future<Output = Result<T, impl RetryableError>>,
        is_final: impl FnOnce(&T) -> bool,
    ) -> Result<T, NotReady> {
        let is_drift_check = self.settled(key).is_some();
        let last = match self.last.take() {
            Some(last) if last.is_valid_for(key) => last,
            earlier => {
                if earlier.as_ref().is_some_and(|it| it.key != key) {
                    self.backoff.reset();
                }
                let result = match is_drift_check {
                    true => capz_arm::as_drift_check(read).await,
                    false => read.await,
                };
                let is_settled = result.as_ref().is_ok_and(is_final);
                let lasts = match &result {
                    Ok(_) if is_settled => {
                        self.backoff.reset();
                        jitter(period)
                    }
                    Ok(_) => (self.backoff).next_within(FIRST_RECHECK, SLOWEST_RECHECK, period),
                    Err(error) => error.delay(&mut self.backoff, period),
                };
                let stands = is_drift_check && result.as_ref().is_err_and(|it| it.puts_check_off());
                self.is_settled = is_settled || stands;
                let result = match earlier.filter(|_| stands) {
                    Some(earlier) => earlier.value,
                    None => result.map_err(|error| error.not_ready()),
                };
                Expiring::new(key, result, lasts)
            }
        };
        pass.wake_at(last.expires);
        self.last.insert(last).value.clone()
    }
}
