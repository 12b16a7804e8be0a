//! The calls to Azure of one pass: poll, read, and at most one write.

mod deleting;
mod polling;
mod reusing;
mod writing;

use std::time::Duration;

use capz_plan::azure::MANAGED_CLUSTERS;
use capz_plan::converge::{self, State};
use capz_plan::graph::Outcome;
use capz_plan::ownership::{Basis, Evidence, IfMissing, Ownership, Purpose};
use serde_json::Value;
use tokio::time::Instant;

use super::{Engine, EngineState, Host, Intent, Job, Journal, Obstacle, Report};
use crate::error::{QUEUED, azure_error, only_waits, retry_delay};
use crate::execute::ownership_reads::Absence;
use crate::shared::cached_read::hash;
use crate::shared::locks;
use crate::shared::shared_reads::Origin;

/// How many reads that show nothing of a successful write are taken to be stale, and the wait after each.
const STALE_READS: u8 = 3;
const STALE_READ_PAUSE: Duration = Duration::from_millis(500);

/// How an attempt ended.
pub(super) struct Ended {
    pub(super) report: Report,
    /// The least time to wait before the next call, if there is one.
    pub(super) retry_after: Option<Duration>,
    /// Whether it stopped to wait for its turn, and has learnt nothing new.
    pub(super) is_queued: bool,
    /// When the answer was asked for, if it is one that several resources share.
    pub(super) answered_at: Option<Instant>,
}

pub(super) async fn run(
    engine: &Engine<'_>,
    job: &Job<'_>,
    journal: &mut Journal<'_, impl Host>,
    state: &mut EngineState,
) -> Result<Ended, capz_runtime::Error> {
    let mut attempt = Attempt {
        engine,
        job,
        journal,
        is_drift_check: state.is_settled,
        state,
        observed: None,
        answered_at: None,
        was_missing: false,
        remaining: Vec::new(),
        retry_after: None,
    };
    let result = attempt.advance().await;
    let (backoff, mut is_queued) = (&mut attempt.state.backoff, false);
    let outcome = match result {
        Ok(outcome) | Err(Stop::Early(outcome)) => outcome,
        Err(Stop::Postponed(wait)) => {
            (attempt.retry_after, is_queued) = (Some(wait), true);
            Outcome::Working(QUEUED.to_owned())
        }
        Err(Stop::Azure(error)) => {
            attempt.retry_after = Some(retry_delay(&error, backoff, engine.sync_period));
            is_queued = only_waits(&error, attempt.is_drift_check);
            match is_queued {
                true => Outcome::Working(QUEUED.to_owned()),
                false => Outcome::Failed(azure_error(&error)),
            }
        }
        Err(Stop::Kubernetes(error)) => return Err(error),
    };
    // Once a check has found something, what follows is no longer a mere check.
    attempt.state.is_settled &= attempt.is_drift_check;
    Ok(Ended {
        report: Report {
            outcome,
            observed: attempt.observed,
            was_missing: attempt.was_missing,
            remaining: attempt.remaining,
            was_drift_check: attempt.is_drift_check,
        },
        retry_after: attempt.retry_after,
        is_queued,
        answered_at: attempt.answered_at,
    })
}

struct Attempt<'a, 'j, H> {
    engine: &'a Engine<'a>,
    job: &'a Job<'a>,
    journal: &'a mut Journal<'j, H>,
    state: &'a mut EngineState,
    /// Whether the resource was in order, and nothing has shown otherwise yet.
    is_drift_check: bool,
    observed: Option<Value>,
    answered_at: Option<Instant>,
    was_missing: bool,
    remaining: Vec<String>,
    retry_after: Option<Duration>,
}

/// Why an attempt ends before its last step. `Early` is not a failure: it must wait.
enum Stop {
    Early(Outcome),
    /// An answer that it can use is on its way.
    Postponed(Duration),
    Azure(capz_arm::Error),
    Kubernetes(capz_runtime::Error),
}

impl From<capz_arm::Error> for Stop {
    fn from(error: capz_arm::Error) -> Self {
        Self::Azure(error)
    }
}

impl From<capz_runtime::Error> for Stop {
    fn from(error: capz_runtime::Error) -> Self {
        Self::Kubernetes(error)
    }
}

impl<H: Host> Attempt<'_, '_, H> {
    async fn advance(&mut self) -> Result<Outcome, Stop> {
        if !self.reuse_answer().await? && !self.read_past_own_write().await? {
            let written = self.poll().await?;
            self.read(written).await?;
        }
        if self.observed.is_none() {
            return self.missing().await;
        }
        let is_only_read = self.job.has_initial_skip && !self.is_ours_and_in_order();
        match self.job.intent {
            Intent::Write(desired) if !is_only_read => self.converge(desired).await,
            _ if let Some(State::Busy(state)) = self.observed.as_ref().map(State::of)
                && state.eq_ignore_ascii_case("deleting") =>
            {
                Ok(busy(state))
            }
            Intent::Delete => self.delete().await,
            Intent::Read | Intent::Write(_) => self.reapply_if_failed().await,
        }
    }

    fn is_ours_and_in_order(&mut self) -> bool {
        let observed = self.observed.take().unwrap_or_default();
        let (ownership, record) = self.with_evidence(|evidence| evidence.decide(&observed));
        let is_so =
            ownership.may_update() && record.basis.is_ours() && self.needs_nothing(&observed);
        self.observed = Some(observed);
        is_so
    }

    /// Azure has answered 404.
    async fn missing(&mut self) -> Result<Outcome, Stop> {
        self.is_drift_check = false;
        let if_missing = self.with_evidence(|evidence| evidence.if_missing(Purpose::Write));
        let may_create = if_missing == IfMissing::Believe && self.job.unmet_need.is_none();
        let purpose = match self.job.intent {
            Intent::Read => Purpose::Read,
            Intent::Write(_) if self.job.has_initial_skip && !may_create => Purpose::Read,
            Intent::Write(_) => Purpose::Write,
            Intent::Delete => Purpose::Delete,
        };
        match self.with_evidence(|evidence| evidence.if_missing(purpose)) {
            IfMissing::Believe => {}
            IfMissing::Leave if purpose == Purpose::Write => return Ok(self.left_to_another()),
            IfMissing::Leave => return Ok(Outcome::Absent),
            IfMissing::Confirm => {
                let (job, absence) = (self.job, &mut self.state.absence);
                if let Some(wait) = absence.confirm(job.client, job.id, job.api_version).await? {
                    self.retry_after = Some(wait);
                    let message = "Azure answers that it does not exist; checking that";
                    return Ok(Outcome::Working(message.to_owned()));
                }
            }
        }
        self.was_missing = true;
        match self.job.intent {
            Intent::Write(desired) if purpose == Purpose::Write => self.converge(desired).await,
            _ => Ok(Outcome::Absent),
        }
    }

    fn left_to_another(&self) -> Outcome {
        let taken = self.with_evidence(|evidence| {
            evidence.name_taken(&Ownership::Foreign(None), true, self.job.evidence.owner)
        });
        taken.map_or(Outcome::Absent, Outcome::NameTaken)
    }

    fn with_evidence<T>(&self, question: impl FnOnce(&Evidence) -> T) -> T {
        let earlier_claim = (self.job.evidence.earlier_claim)();
        let record = &self.journal.entry.ownership;
        question(&self.job.evidence(record, earlier_claim.as_deref()))
    }

    /// Decides who owns the resource that was just read, and records that. `None` if it is missing.
    fn decide(&mut self) -> Option<Ownership> {
        let observed = self.observed.as_ref()?;
        let (ownership, mut record) = self.with_evidence(|evidence| evidence.decide(observed));
        if let (Intent::Write(desired), Basis::Created | Basis::Inherited) =
            (self.job.intent, record.basis)
        {
            record.note_pools(&desired.body);
        }
        self.journal.entry.ownership = record;
        Some(ownership)
    }

    /// Reads the resource, and only then forgets a finished operation. `written`: a write just succeeded.
    async fn read(&mut self, written: bool) -> Result<(), Stop> {
        let sharing = self.job.sharing;
        let follows_write = written || self.journal.entry.operation.is_some();
        if let Some(sharing) = sharing.filter(|_| follows_write) {
            sharing.reader.invalidate();
        }
        let asked_at = *self.state.read_at.insert(Instant::now());
        self.observed = match self.is_drift_check {
            true => capz_arm::as_drift_check(self.get()).await?,
            false => self.get().await?,
        };
        self.journal.entry.operation = None;
        let written = self.shows_write(written)?;
        let entry = &mut self.journal.entry;
        let Some(observed) = &self.observed else {
            return Ok(());
        };
        self.state.absence = Absence::None;
        if let Intent::Write(desired) = self.job.intent {
            entry.record.expand(desired, observed);
        }
        // If the manager crashed before saving the operation, the resource is the only sign of our
        // write.
        let created = entry.record.is_creating() && State::of(observed) == State::Succeeded;
        if let Some(sharing) = sharing {
            let origin = match created && self.job.id.has_type(MANAGED_CLUSTERS) {
                true => Origin::Creation,
                false => Origin::Get,
            };
            (sharing.reader).share(self.job.id, observed, asked_at, origin);
        }
        if written || created {
            let not_returned = entry.record.succeeded(self.job.id, observed);
            self.warn_of(not_returned).await;
        }
        Ok(())
    }

    /// Whether the read follows a successful write. Ends the attempt if it seems to be from before that.
    fn shows_write(&mut self, has_just_succeeded: bool) -> Result<bool, Stop> {
        let is_awaited = |before: &super::BeforeWrite| has_just_succeeded || before.stale_reads > 0;
        let Some(mut before) = self.state.before_write.take().filter(is_awaited) else {
            return Ok(has_just_succeeded);
        };
        if before.answer_hash != hash(&self.observed) || before.stale_reads == STALE_READS {
            return Ok(true);
        }
        before.stale_reads += 1;
        self.retry_after = Some(STALE_READ_PAUSE * before.stale_reads.into());
        (self.state.before_write, self.observed) = (Some(before), None);
        Err(Stop::Early(awaiting_change()))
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

    /// Takes the lock shared with related resources. Ends the attempt if that is held or the parent is
    /// not ready.
    async fn wait_for_turn(&mut self, body: &Value) -> Result<(), Stop> {
        self.is_drift_check = false;
        if let Some(sharing) = self.job.sharing {
            sharing.reader.invalidate();
        }
        let (shared, _) = locks::needed_by(self.job.id);
        let taken = || format!("waiting for another operation on {} to end", shared.name());
        // A deletion preempts the operations of the resource's own children.
        let preempts = matches!(self.job.intent, Intent::Delete) && shared == *self.job.id;
        if !preempts
            && self.state.lock.is_none()
            && self.engine.is_locked(&self.journal.host, self.job.id)
        {
            return Err(self.blocked(Obstacle::Lock, taken()));
        }
        if let Some(check) = converge::parent_check(self.job.id)
            && let Some(parent) = self.job.client.get(&shared, self.job.api_version).await?
            && let Some(reason) = check(body, &parent)
        {
            return Err(self.blocked(self.job.dependencies(), reason));
        }
        if self.take_lock() || preempts {
            Ok(())
        } else {
            Err(self.blocked(Obstacle::Lock, taken()))
        }
    }

    fn take_lock(&mut self) -> bool {
        if self.state.lock.is_none() {
            self.state.lock = self.engine.locks.take(self.job.id);
        }
        self.state.lock.is_some()
    }

    fn blocked(&mut self, obstacle: Obstacle, reason: String) -> Stop {
        self.state.obstacle = Some(obstacle);
        Stop::Early(Outcome::Blocked(reason))
    }
}

fn busy(state: &str) -> Outcome {
    Outcome::Working(format!("Azure reports the state {state}"))
}

fn awaiting_change() -> Outcome {
    Outcome::Working("waiting for Azure to show the change".to_owned())
}
