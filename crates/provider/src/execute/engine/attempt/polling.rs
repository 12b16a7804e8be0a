//! Following an operation.

use capz_arm::Progress;
use capz_plan::graph::Outcome;
use serde_json::Value;

use super::{Attempt, Host, Intent, Stop};
use crate::execute::engine::journal;
use crate::execute::ownership_reads::Absence;

/// After this many polls in a row have met a fault of Azure's, the resource is read in their place. The
/// fault may be the operation's final result.
const POLL_FAILURES: u8 = 3;

impl<H: Host> Attempt<'_, '_, H> {
    /// Follows the operation in flight to its end. Returns whether a write has just succeeded.
    pub(super) async fn poll(&mut self) -> Result<bool, Stop> {
        let Some(operation) = self.journal.entry.operation.clone() else {
            return Ok(false);
        };
        self.is_drift_check = false;
        // A restart loses the lock.
        self.take_lock();
        let body = match self.job.intent {
            Intent::Write(desired) => &desired.body,
            Intent::Read | Intent::Delete => &Value::Null,
        };
        let failures = std::mem::take(&mut self.state.poll_failures) + 1;
        let error = match self.job.client.poll_write(&operation, body).await {
            Ok(progress) => {
                self.follow(progress)?;
                self.state
                    .followed
                    .take()
                    .into_iter()
                    .for_each(|it| it.succeeded());
                if operation.is_delete() {
                    self.state.absence = Absence::Confirmed;
                }
                return Ok(!operation.is_delete());
            }
            Err(error) => error,
        };
        let is_azures_fault = matches!(error.status(), Some(408 | 500..));
        if error.is_operation_failed() {
            self.journal.entry.record.failed();
            self.journal.entry.operation = None;
            if self.job.preempts(&operation) {
                return Ok(false);
            }
            // What the failure left behind is worth showing, but the failure matters more.
            self.observed = self.get().await.unwrap_or_default();
            if self.is_held() {
                return Ok(false);
            }
        } else if error.is_operation_lost() || is_azures_fault && failures == POLL_FAILURES {
            self.journal.entry.operation = None;
            return Ok(false);
        } else {
            self.state.poll_failures = failures - u8::from(!is_azures_fault);
        }
        Err(error.into())
    }

    /// Saves the operation before anything else is done, then emits the event.
    pub(super) async fn accepted(
        &mut self,
        progress: Progress,
        reason: &str,
        note: &str,
    ) -> Result<(), Stop> {
        (
            self.state.working_since,
            self.state.followed,
            self.journal.entry.operation,
        ) = (None, None, None);
        let finished = self.follow(progress);
        self.journal.save().await?;
        self.journal.host.normal(reason, note).await;
        finished
    }

    /// If the operation is still running, notes it in the journal and ends the attempt.
    fn follow(&mut self, progress: Progress) -> Result<(), Stop> {
        let Progress::Running {
            operation,
            retry_after,
        } = progress
        else {
            return Ok(());
        };
        let doing = journal::doing(&self.journal.entry, &operation);
        self.journal.entry.operation = Some(operation);
        self.state
            .followed
            .get_or_insert_with(|| Box::new(self.engine.pace.follow(self.job.id, doing)));
        self.retry_after = retry_after;
        let message = format!("Azure is {doing} the resource");
        Err(Stop::Early(Outcome::Working(message)))
    }
}
