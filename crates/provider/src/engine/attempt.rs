//! The calls to Azure of one pass: poll, read, and at most one write.

use std::time::Duration;

use capz_arm::Progress;
use capz_plan::aso::Desired;
use capz_plan::converge::{self, Difference, State, Step, Write};
use capz_plan::direct::Terms;
use capz_runtime::Pass;
use serde_json::Value;

use super::{Engine, Intent, Job, Journal, Memo, Obstacle, Outcome, Report};
use crate::context::Context;

/// Returns the report, and how long Azure asked to be left alone.
pub(super) async fn run(
    engine: &Engine,
    ctx: &Context,
    pass: &Pass,
    job: &Job<'_>,
    journal: &mut Journal<'_>,
    memo: &mut Memo,
) -> Result<(Report, Duration), capz_runtime::Error> {
    let mut attempt = Attempt {
        engine,
        ctx,
        pass,
        job,
        journal,
        memo,
        observed: None,
        retry_after: Duration::ZERO,
    };
    let outcome = match attempt.advance().await {
        Ok(outcome) | Err(Stop::Early(outcome)) => outcome,
        Err(Stop::Kubernetes(error)) => return Err(error),
    };
    Ok((
        Report {
            outcome,
            observed: attempt.observed,
        },
        attempt.retry_after,
    ))
}

struct Attempt<'a, 'j> {
    engine: &'a Engine,
    ctx: &'a Context,
    pass: &'a Pass,
    job: &'a Job<'a>,
    journal: &'a mut Journal<'j>,
    memo: &'a mut Memo,
    observed: Option<Value>,
    retry_after: Duration,
}

enum Stop {
    Early(Outcome),
    Kubernetes(capz_runtime::Error),
}

impl From<capz_arm::Error> for Stop {
    fn from(error: capz_arm::Error) -> Self {
        Self::Early(Outcome::Failed(error))
    }
}

impl Attempt<'_, '_> {
    async fn advance(&mut self) -> Result<Outcome, Stop> {
        if !self.recall() {
            let written = self.poll().await?;
            self.read(written).await?;
        }
        let state = self.observed.as_ref().map(State::of);
        match (self.job.intent, state) {
            (Intent::Write(desired), _) => self.converge(desired).await,
            (_, None) => Ok(Outcome::Absent),
            (_, Some(State::Busy(state))) if state.eq_ignore_ascii_case("deleting") => {
                Ok(busy(state))
            }
            (Intent::Delete, _) if self.allows(Terms::may_delete) => self.delete().await,
            (Intent::Read | Intent::Delete, _) => Ok(Outcome::Settled),
        }
    }

    /// Takes the answer that has just been read, if it shows that there is nothing to do. A write
    /// never rests on it.
    fn recall(&mut self) -> bool {
        let (glimpse, entry) = (self.memo.glimpse.take(), &self.journal.entry);
        let Intent::Write(desired) = self.job.intent else {
            return false;
        };
        let is_plain = entry.operation.is_none()
            && !entry.record.is_unconfirmed()
            && self.job.terms.inherited.is_none();
        let needs_nothing = |observed: &Value| {
            let step = converge::next_step(desired, Some(observed), &entry.record);
            is_plain && matches!(step, Step::Keep)
        };
        let recalled = glimpse.and_then(|glimpse| glimpse.answer_for(self.job));
        self.observed = recalled.filter(needs_nothing);
        self.observed.is_some()
    }

    /// What the job's terms say about the resource as it was read. A missing one is nobody's.
    fn allows(&self, rule: fn(&Terms, &Value, bool) -> bool) -> bool {
        let allows = |observed| rule(self.job.terms, observed, self.journal.entry.created);
        self.observed.as_ref().is_none_or(allows)
    }

    /// Follows the operation in flight to its end. Tells whether a write has just succeeded.
    async fn poll(&mut self) -> Result<bool, Stop> {
        let Some(operation) = self.journal.entry.operation.clone() else {
            return Ok(false);
        };
        // A restart loses the lock.
        self.take_lock();
        let body = match self.job.intent {
            Intent::Write(desired) => &desired.body,
            Intent::Read | Intent::Delete => &Value::Null,
        };
        match self.job.client.poll_write(&operation, body).await {
            Ok(progress) => self.follow(progress).map(|()| !operation.is_delete()),
            Err(error) if error.is_operation_lost() => {
                self.journal.entry.operation = None;
                Ok(false)
            }
            Err(error) if error.is_operation_failed() => {
                self.journal.entry.record.failed();
                self.journal.entry.operation = None;
                if matches!(self.job.intent, Intent::Delete) && !operation.is_delete() {
                    return Ok(false);
                }
                // What the failure left behind is worth showing, but the failure matters more.
                self.observed = self.get().await.unwrap_or_default();
                Err(error.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn follow(&mut self, progress: Progress) -> Result<(), Stop> {
        let Progress::Running {
            operation,
            retry_after,
        } = progress
        else {
            return Ok(());
        };
        let doing = self.journal.entry.doing(&operation);
        self.journal.entry.operation = Some(operation);
        self.retry_after = retry_after.unwrap_or_default();
        Err(Stop::Early(Outcome::Working(format!(
            "Azure is {doing} the resource"
        ))))
    }

    /// A finished operation is forgotten only once its result has been read.
    async fn read(&mut self, written: bool) -> Result<(), Stop> {
        self.observed = self.get().await?;
        let entry = &mut self.journal.entry;
        entry.operation = None;
        let Some(observed) = &self.observed else {
            return Ok(());
        };
        // If we died before noting the operation, the resource is the only sign of our write.
        let created = entry.record.is_creating() && State::of(observed) == State::Succeeded;
        if written || created {
            let mut restated = entry.record.succeeded(self.job.id, observed);
            // The pools that a control plane lists get objects of their own, which will tell.
            let is_generated = self.journal.object.controller().is_some();
            restated.retain(|found| !(is_generated && found.is_in_listed_pool()));
            if !restated.is_empty() {
                self.ctx
                    .events
                    .warning(
                        self.journal.object,
                        "FieldsNotApplied",
                        &not_applied(&restated),
                    )
                    .await;
            }
        }
        Ok(())
    }

    async fn get(&self) -> Result<Option<Value>, capz_arm::Error> {
        match self.job.client.get(self.job.id, self.job.api_version).await {
            Err(error)
                if error.is_subscription_missing() && matches!(self.job.intent, Intent::Delete) =>
            {
                Ok(None)
            }
            other => other,
        }
    }

    async fn converge(&mut self, desired: &Desired) -> Result<Outcome, Stop> {
        if !self.allows(Terms::may_update) {
            return Ok(match self.observed.as_ref().map(State::of) {
                Some(State::Busy(state)) => busy(state),
                _ => Outcome::Settled,
            });
        }
        let record = &mut self.journal.entry.record;
        if let Some(body) = &self.job.terms.inherited {
            record.inherit(body);
        }
        match converge::next_step(desired, self.observed.as_ref(), record) {
            Step::Keep => {
                record.kept(desired, self.observed.as_ref().unwrap_or(&Value::Null));
                Ok(Outcome::Settled)
            }
            Step::Wait(state) => Ok(busy(&state)),
            Step::Write(write) => self.write(desired, &write).await,
        }
    }

    async fn write(&mut self, desired: &Desired, write: &Write) -> Result<Outcome, Stop> {
        let waits = write.creates || self.job.need_delays_updates;
        if let Some(need) = self.job.unmet_need.filter(|_| waits) {
            return Err(self.blocked(self.job.surroundings(), need.to_owned()));
        }
        self.wait_for_turn(&write.body).await?;
        self.journal.entry.record.sending(desired, write.creates);
        self.journal.entry.created |= write.creates;
        self.journal
            .save_intention()
            .await
            .map_err(Stop::Kubernetes)?;

        let Job {
            client,
            id,
            api_version,
            ..
        } = *self.job;
        let answer = client
            .put(id, api_version, &write.body, write.if_match.as_deref())
            .await;
        // Without a clear refusal, Azure may have accepted the write.
        if answer
            .as_ref()
            .is_err_and(|error| matches!(error.status(), Some(400..500)))
        {
            self.journal.entry.record.failed();
            self.journal.entry.created &= !write.creates;
        }
        let (reason, note) = match write.differences.as_slice() {
            _ if write.creates => ("Creating", format!("Creating {id}")),
            [] => (
                "Updating",
                format!("Writing {id} again, since its last operation failed"),
            ),
            differences => ("Updating", format!("Updating {id}: {}", paths(differences))),
        };
        let is_drift = write.differences.iter().any(|found| !found.edited);
        if is_drift && !write.creates && answer.is_ok() {
            self.ctx.measures.corrected_drift(id);
        }
        self.accepted(answer?, reason, &note).await?;

        self.read(true).await?;
        let next = converge::next_step(desired, self.observed.as_ref(), &self.journal.entry.record);
        Ok(match next {
            Step::Keep => Outcome::Settled,
            _ => Outcome::Working("waiting for Azure to show the change".to_owned()),
        })
    }

    async fn delete(&mut self) -> Result<Outcome, Stop> {
        self.wait_for_turn(&Value::Null).await?;
        let saved = self.journal.save_intention().await;
        saved.map_err(Stop::Kubernetes)?;
        let progress = self
            .job
            .client
            .delete(self.job.id, self.job.api_version)
            .await?;
        self.accepted(progress, "Deleting", &format!("Deleting {}", self.job.id))
            .await?;
        self.observed = None;
        Ok(Outcome::Absent)
    }

    /// Saves the operation before anything else is done, then tells of it.
    async fn accepted(&mut self, progress: Progress, reason: &str, note: &str) -> Result<(), Stop> {
        self.memo.working_since = None;
        let finished = self.follow(progress);
        self.journal.save().await.map_err(Stop::Kubernetes)?;
        self.ctx
            .events
            .normal(self.journal.object, reason, note)
            .await;
        finished
    }

    async fn wait_for_turn(&mut self, body: &Value) -> Result<(), Stop> {
        let shared = converge::serialised_by(self.job.id);
        let taken = || format!("waiting for another operation on {} to end", shared.name());
        if self.memo.lock.is_none() && self.engine.locks.is_held(self.pass, &shared) {
            return Err(self.blocked(Obstacle::Lock, taken()));
        }
        if let Some(check) = converge::parent_check(self.job.id)
            && let Some(parent) = self.job.client.get(&shared, self.job.api_version).await?
            && let Some(reason) = check(body, &parent)
        {
            return Err(self.blocked(self.job.surroundings(), reason));
        }
        if self.take_lock() {
            Ok(())
        } else {
            Err(self.blocked(Obstacle::Lock, taken()))
        }
    }

    fn take_lock(&mut self) -> bool {
        if self.memo.lock.is_none() {
            self.memo.lock = self
                .engine
                .locks
                .take(&converge::serialised_by(self.job.id));
        }
        self.memo.lock.is_some()
    }

    fn blocked(&mut self, obstacle: Obstacle, reason: String) -> Stop {
        self.memo.obstacle = Some(obstacle);
        Stop::Early(Outcome::Blocked(reason))
    }
}

fn busy(state: &str) -> Outcome {
    Outcome::Working(format!("Azure reports the state {state}"))
}

fn paths(differences: &[Difference]) -> String {
    differences
        .iter()
        .map(|difference| difference.path.as_str())
        .collect::<Vec<_>>()
        .join(", ")
}

fn not_applied(restated: &[Difference]) -> String {
    format!(
        "Azure accepted the write, but does not return as sent: {}. Check the spelling, and that \
         the API version has the field. It will not be sent again until it is edited",
        paths(restated)
    )
}
