//! A read from Azure or a workload cluster whose answer, good or bad, is remembered across passes.

use std::time::Duration;

use capz_runtime::{Backoff, ReconcileContext, jitter};
use tokio::time::Instant;

use crate::context::Context;
use crate::stall::{Problem, retry_delay};

/// For an answer that is right but not yet the awaited one.
const FIRST_RECHECK: Duration = Duration::from_secs(1);
const SLOWEST_RECHECK: Duration = Duration::from_secs(60);

/// An error that knows when the read is worth another try.
pub(crate) trait Setback {
    fn problem(&self) -> Problem;
    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration;
}

impl Setback for capz_arm::Error {
    fn problem(&self) -> Problem {
        self.into()
    }

    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration {
        retry_delay(self, backoff, sync_period)
    }
}

impl Setback for Problem {
    fn problem(&self) -> Problem {
        self.clone()
    }

    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration {
        backoff.next(FIRST_RECHECK, SLOWEST_RECHECK.min(sync_period))
    }
}

pub(crate) struct Lookup<T> {
    last: Option<Answer<T>>,
    backoff: Backoff,
    period: Option<Duration>,
}

struct Answer<T> {
    question: u64,
    result: Result<T, Problem>,
    expires: Instant,
}

impl<T> Default for Lookup<T> {
    fn default() -> Self {
        Self {
            last: None,
            backoff: Backoff::default(),
            period: None,
        }
    }
}

impl<T: Clone> Lookup<T> {
    /// Makes further answers last for `period`, if that is shorter than the sync period.
    pub(crate) fn at_least_every(&mut self, period: Option<Duration>) {
        self.period = period;
    }

    /// Takes `value` for the answer until `due`, unless the question changes.
    pub(crate) fn assume(&mut self, question: u64, value: T, due: Instant) {
        self.last = Some(Answer {
            question,
            result: Ok(value),
            expires: due,
        });
    }

    pub(crate) fn is_unasked(&self) -> bool {
        self.last.is_none()
    }

    /// Reads again only if `question`, a hash of what is asked, has changed, a sync period has passed, or an error is due
    /// for another try.
    pub(crate) async fn get(
        &mut self,
        ctx: &Context,
        pass: &ReconcileContext,
        question: u64,
        read: impl Future<Output = Result<T, impl Setback>>,
    ) -> Result<T, Problem> {
        self.until(ctx, pass, question, read, |_| true).await
    }

    /// Like [`Lookup::get`], but soon reads again while the answer is not `is_final`.
    pub(crate) async fn until(
        &mut self,
        ctx: &Context,
        pass: &ReconcileContext,
        question: u64,
        read: impl Future<Output = Result<T, impl Setback>>,
        is_final: impl FnOnce(&T) -> bool,
    ) -> Result<T, Problem> {
        let sync_period = (ctx.settings.sync_period).min(self.period.unwrap_or(Duration::MAX));
        let answer = match self.last.take() {
            Some(last) if last.question == question && Instant::now() < last.expires => last,
            _ => {
                let result = read.await;
                let lasts = match &result {
                    Ok(value) if is_final(value) => {
                        self.backoff.reset();
                        jitter(sync_period)
                    }
                    Ok(_) => self
                        .backoff
                        .next(FIRST_RECHECK, SLOWEST_RECHECK.min(sync_period)),
                    Err(error) => error.delay(&mut self.backoff, sync_period),
                };
                let result = result.map_err(|error| error.problem());
                Answer {
                    question,
                    result,
                    expires: Instant::now() + lasts,
                }
            }
        };
        pass.wake_at(answer.expires);
        self.last.insert(answer).result.clone()
    }
}
