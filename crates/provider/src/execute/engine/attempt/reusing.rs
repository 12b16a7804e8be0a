//! Doing without a read of the resource itself, where an answer at hand shows that it needs nothing. A
//! write is never based on such an answer.

use std::time::Duration;

use capz_arm::as_drift_check;
use capz_plan::containment;
use capz_plan::converge::{self, State, Step};
use serde_json::Value;
use tokio::time::Instant;

use super::{Attempt, Host, Intent, Stop};
use crate::execute::engine::Sharing;
use crate::shared::shared_reads::{Origin, Part, Wait};

/// How long the answer that followed a cluster's creation serves it and its first pools. Their
/// owners edit them once they have a status.
const CREATION_LASTS: Duration = Duration::from_secs(60);

impl<H: Host> Attempt<'_, '_, H> {
    /// Returns whether `observed` is now such an answer.
    pub(super) async fn reuse_answer(&mut self) -> Result<bool, Stop> {
        let (first_read, entry) = (self.state.first_read.take(), &self.journal.entry);
        if entry.operation.is_some() || entry.record.is_unconfirmed() {
            return Ok(false);
        }
        let valid = first_read.filter(|it| it.is_valid_for(self.job.read_key()));
        let cached = valid.filter(|_| matches!(self.job.intent, Intent::Write(_)));
        let cached = cached.and_then(|it| serde_json::from_str(&it.value).ok());
        self.observed = cached.filter(|it| self.needs_nothing(it));
        if self.observed.is_none()
            && let Some(sharing) = self.job.sharing
            && let Some(part) = self.shared_answer(sharing).await?
            && self.state.read_at <= Some(part.asked_at)
            && State::of(&part.value) == State::Succeeded
            && self.needs_nothing(&part.value)
        {
            (self.observed, self.answered_at) = (Some(part.value), Some(part.asked_at));
        }
        Ok(self.observed.is_some())
    }

    pub(super) fn needs_nothing(&mut self, observed: &Value) -> bool {
        let desired = match self.job.intent {
            Intent::Write(desired) => desired,
            Intent::Read => return true,
            Intent::Delete => return false,
        };
        self.journal.entry.record.expand(desired, observed);
        let mut record = self.journal.entry.record.clone();
        if let Some(body) = &self.job.policy.inherited {
            record.inherit(body);
        }
        record.observe(desired, observed);
        converge::next_step(desired, Some(observed), &record) == Step::Keep
    }

    async fn shared_answer(&mut self, sharing: Sharing<'_>) -> Result<Option<Part>, Stop> {
        let (client, id, reader) = (self.job.client, self.job.id, sharing.reader);
        let is_trusted = |part: &Part| {
            part.origin != Origin::List && containment::is_whole_in_parent(id)
                || (sharing.is_as_reported)(&part.value)
        };
        let ago = |age| Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        if !self.is_drift_check {
            let part = reader.take(id, ago(CREATION_LASTS.min(self.engine.sync_period)));
            return Ok(part.filter(|it| it.origin == Origin::Creation));
        }
        let since = ago(self.engine.period(self.state) / 2);
        let read = async {
            match reader.take_or_list(client, id, since).await? {
                Some(part) if is_trusted(&part) => Ok(Some(part)),
                _ if containment::is_whole_in_parent(id) => {
                    reader.take_or_get_parent(client, id, since).await
                }
                _ => Ok(None),
            }
        };
        as_drift_check(read).await.map_err(|wait| match wait {
            Wait::Throttled(error) => Stop::Azure(error),
            Wait::Listing(wait) => Stop::Postponed(wait),
        })
    }
}
