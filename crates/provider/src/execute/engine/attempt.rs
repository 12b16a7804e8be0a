//! The calls to Azure of one pass: poll, read, and at most one write.

use std::time::Duration;

use capz_arm::Progress;
use capz_plan::converge::{self, Difference, State, Step, Write};
use capz_plan::graph::{Comparison, Decision, Desired, Outcome};
use capz_plan::ownership::contents::Inventory;
use capz_plan::ownership::deletion::{Deletion, Node, Spared};
use capz_plan::ownership::types::is_container;
use capz_plan::ownership::{Basis, Evidence, IfMissing, Ownership, OwnershipRecord, Purpose};
use serde_json::Value;

use super::{Engine, EngineState, Host, Intent, Job, Journal, Obstacle, Report};
use crate::error::{azure_error, retry_delay};
use crate::execute::ownership_reads::{self, Absence};

/// Returns the report, and the least time to wait before the next call.
pub(super) async fn run(
    engine: &Engine<'_>,
    job: &Job<'_>,
    journal: &mut Journal<'_, impl Host>,
    state: &mut EngineState,
) -> Result<(Report, Duration), capz_runtime::Error> {
    let mut attempt = Attempt {
        engine,
        job,
        journal,
        state,
        observed: None,
        was_missing: false,
        retry_after: Duration::ZERO,
    };
    let outcome = match attempt.advance().await {
        Ok(outcome) | Err(Stop::Early(outcome)) => outcome,
        Err(Stop::Azure(error)) => {
            attempt.retry_after =
                retry_delay(&error, &mut attempt.state.backoff, engine.sync_period);
            Outcome::Failed(azure_error(&error))
        }
        Err(Stop::Kubernetes(error)) => return Err(error),
    };
    let report = Report {
        outcome,
        observed: attempt.observed,
        was_missing: attempt.was_missing,
    };
    Ok((report, attempt.retry_after))
}

struct Attempt<'a, 'j, H> {
    engine: &'a Engine<'a>,
    job: &'a Job<'a>,
    journal: &'a mut Journal<'j, H>,
    state: &'a mut EngineState,
    observed: Option<Value>,
    was_missing: bool,
    retry_after: Duration,
}

/// Why an attempt ends before its last step. `Early` is not a failure: it must wait.
enum Stop {
    Early(Outcome),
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
        if !self.reuse_first_read() {
            let written = self.poll().await?;
            self.read(written).await?;
        }
        if self.observed.is_none() {
            return self.missing().await;
        }
        match self.job.intent {
            Intent::Write(desired) => self.converge(desired).await,
            _ if let Some(State::Busy(state)) = self.observed.as_ref().map(State::of)
                && state.eq_ignore_ascii_case("deleting") =>
            {
                Ok(busy(state))
            }
            Intent::Delete => self.delete().await,
            Intent::Read => Ok(Outcome::Settled),
        }
    }

    /// Azure has answered 404.
    async fn missing(&mut self) -> Result<Outcome, Stop> {
        let purpose = match self.job.intent {
            Intent::Read => Purpose::Read,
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
                    self.retry_after = wait;
                    let message = "Azure answers that it does not exist; checking that";
                    return Ok(Outcome::Working(message.to_owned()));
                }
            }
        }
        self.was_missing = true;
        match self.job.intent {
            Intent::Write(desired) => self.converge(desired).await,
            Intent::Read | Intent::Delete => Ok(Outcome::Absent),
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

    /// Reuses the cached answer of a first read, if it shows that there is nothing to do. A write is
    /// never based on it.
    fn reuse_first_read(&mut self) -> bool {
        let (first_read, entry) = (self.state.first_read.take(), &mut self.journal.entry);
        let Intent::Write(desired) = self.job.intent else {
            return false;
        };
        let is_plain = entry.operation.is_none()
            && !entry.record.is_unconfirmed()
            && self.job.policy.inherited.is_none();
        let needs_nothing = |observed: &Value| {
            entry.record.expand(desired, observed);
            let step = converge::next_step(desired, Some(observed), &entry.record);
            is_plain && matches!(step, Step::Keep)
        };
        let valid = first_read.filter(|it| it.is_valid_for(self.job.read_key()));
        let cached = valid.and_then(|it| serde_json::from_str(&it.value).ok());
        self.observed = cached.filter(needs_nothing);
        self.observed.is_some()
    }

    /// Follows the operation in flight to its end. Returns whether a write has just succeeded.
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
            Ok(progress) => {
                self.follow(progress)?;
                if operation.is_delete() {
                    self.state.absence = Absence::Confirmed;
                }
                Ok(!operation.is_delete())
            }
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

    /// If the operation is still running, notes it in the journal and ends the attempt.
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
        let message = format!("Azure is {doing} the resource");
        Err(Stop::Early(Outcome::Working(message)))
    }

    /// Reads the resource, and only then forgets a finished operation. `written`: a write just succeeded.
    async fn read(&mut self, written: bool) -> Result<(), Stop> {
        self.observed = self.get().await?;
        let entry = &mut self.journal.entry;
        entry.operation = None;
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
        if written || created {
            let mut not_returned = entry.record.succeeded(self.job.id, observed);
            // The pools that a control plane lists get objects of their own, which report their own
            // fields.
            let is_generated = self.journal.host.has_controller();
            not_returned.retain(|found| !(is_generated && found.is_in_listed_pool()));
            if !not_returned.is_empty() {
                let note = not_applied(&not_returned);
                self.journal.host.warning("FieldsNotApplied", &note).await;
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

    /// Creates the resource if it is missing, or updates it if it differs and may be changed.
    async fn converge(&mut self, desired: &Desired) -> Result<Outcome, Stop> {
        let (Some(ownership), Some(observed)) = (self.decide(), &self.observed) else {
            return self.write(desired, &Write::creation(desired)).await;
        };
        let (job, entry) = (self.job, &mut self.journal.entry);
        let earlier_claim = (job.evidence.earlier_claim)();
        let comparison = Comparison {
            desired,
            policy: job.policy,
            observed,
            ownership: &ownership,
            evidence: job.evidence(&entry.ownership, earlier_claim.as_deref()),
            owner: job.evidence.owner,
        };
        match comparison.decide(&mut entry.record) {
            Decision::UpToDate | Decision::Leave(_) => Ok(Outcome::Settled),
            Decision::Wait(state) => Ok(busy(&state)),
            Decision::NameTaken(message) => Ok(Outcome::NameTaken(message)),
            Decision::Update(write) => self.write(desired, &write).await,
        }
    }

    /// Sends the PUT unless something blocks it, after saving the intent in the journal.
    async fn write(&mut self, desired: &Desired, write: &Write) -> Result<Outcome, Stop> {
        let waits = write.creates || self.job.need_delays_updates;
        if let Some(need) = self.job.unmet_need.filter(|_| waits) {
            return Err(self.blocked(self.job.dependencies(), need.to_owned()));
        }
        self.wait_for_turn(&write.body).await?;
        if (self.job.evidence.earlier_claim)().is_some() {
            return Ok(Outcome::Working("another object has claimed it".to_owned()));
        }
        let was_sent_before = self.journal.entry.ownership.basis == Basis::Creating;
        self.journal.entry.record.sending(desired, write.creates);
        if write.creates {
            self.journal.entry.ownership = OwnershipRecord::creating(&write.body);
            self.state.absence = Absence::None;
        }
        self.journal.save_intention().await?;

        let Job { client, id, .. } = *self.job;
        let (api_version, if_match) = (self.job.api_version, write.if_match.as_deref());
        let answer = client.put(id, api_version, &write.body, if_match).await;
        // Without a clear refusal, Azure may have accepted the write.
        if matches!(&answer, Err(error) if matches!(error.status(), Some(400..500))) {
            self.journal.entry.record.failed();
            if write.creates && !was_sent_before {
                self.journal.entry.ownership = Basis::Missing.into();
            }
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
            self.journal.host.corrected_drift(id);
        }
        self.accepted(answer?, reason, &note).await?;

        self.read(true).await?;
        self.decide();
        let next = converge::next_step(desired, self.observed.as_ref(), &self.journal.entry.record);
        Ok(match next {
            Step::Keep => Outcome::Settled,
            _ => Outcome::Working("waiting for Azure to show the change".to_owned()),
        })
    }

    /// Why the resource that was just read must stay, if it must.
    async fn reason_to_spare(&mut self) -> Result<Option<Spared>, Stop> {
        let (job, id) = (self.job, self.job.id);
        let is_in_use = matches!(&self.observed, Some(it) if job.policy.is_in_use(it));
        let reason = self.decide().as_ref().and_then(Spared::by);
        let reason = reason.or(is_in_use.then_some(Spared::InUse));
        if reason.is_some() || !is_container(id) {
            return Ok(reason);
        }
        let mut owned_resources = job.evidence.owned_resources.clone();
        owned_resources.known.insert(id.clone());
        let mut inventory = Inventory::new(owned_resources, [id]);
        let failures = &mut self.state.list_failures;
        ownership_reads::fill(&mut inventory, |_| Some(job.client), failures).await?;
        let node = Node {
            id: id.clone(),
            spared: None,
            uses: Vec::new(),
        };
        Ok(Deletion::plan(&[node], &inventory).spared(id).cloned())
    }

    async fn delete(&mut self) -> Result<Outcome, Stop> {
        if let Some(reason) = self.reason_to_spare().await? {
            return Ok(Outcome::Spared(reason));
        }
        self.wait_for_turn(&Value::Null).await?;
        self.journal.save_intention().await?;
        let Job { client, id, .. } = *self.job;
        let progress = client.delete(id, self.job.api_version).await?;
        let note = format!("Deleting {id}");
        self.accepted(progress, "Deleting", &note).await?;
        (self.observed, self.state.absence) = (None, Absence::Confirmed);
        Ok(Outcome::Absent)
    }

    /// Saves the operation before anything else is done, then emits the event.
    async fn accepted(&mut self, progress: Progress, reason: &str, note: &str) -> Result<(), Stop> {
        self.state.working_since = None;
        let finished = self.follow(progress);
        self.journal.save().await?;
        self.journal.host.normal(reason, note).await;
        finished
    }

    /// Takes the lock shared with siblings. Ends the attempt if that is held or the parent is not ready.
    async fn wait_for_turn(&mut self, body: &Value) -> Result<(), Stop> {
        let shared = converge::serialised_by(self.job.id);
        let taken = || format!("waiting for another operation on {} to end", shared.name());
        if self.state.lock.is_none() && self.engine.is_locked(&self.journal.host, self.job.id) {
            return Err(self.blocked(Obstacle::Lock, taken()));
        }
        if let Some(check) = converge::parent_check(self.job.id)
            && let Some(parent) = self.job.client.get(&shared, self.job.api_version).await?
            && let Some(reason) = check(body, &parent)
        {
            return Err(self.blocked(self.job.dependencies(), reason));
        }
        if self.take_lock() {
            Ok(())
        } else {
            Err(self.blocked(Obstacle::Lock, taken()))
        }
    }

    fn take_lock(&mut self) -> bool {
        if self.state.lock.is_none() {
            let shared = converge::serialised_by(self.job.id);
            self.state.lock = self.engine.locks.take(&shared);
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

fn paths(differences: &[Difference]) -> String {
    Vec::from_iter(differences.iter().map(|it| it.path.as_str())).join(", ")
}

fn not_applied(not_returned: &[Difference]) -> String {
    format!(
        "Azure accepted the write, but does not return as sent: {}. Check the spelling, and that \
         the API version has the field. It will not be sent again until it is edited",
        paths(not_returned)
    )
}
