//! Creating and updating a resource, and telling the user what was changed and what was not.

use capz_arm::{Class, Progress};
use capz_plan::converge::{self, Difference, Step, Write};
use capz_plan::graph::{Comparison, Decision, Desired, Outcome};
use capz_plan::journal::Drift;
use capz_plan::ownership::{Basis, OwnershipRecord};
use serde_json::Value;
use tokio::time::Instant;

use super::{Attempt, Host, Intent, Job, Stop, awaiting_change, busy};
use crate::error::azure_error;
use crate::execute::engine::BeforeWrite;
use crate::execute::ownership_reads::Absence;
use crate::shared::cached_read::hash;

/// Each corrected field gets an event, up to this many for one write. The log has all.
const DRIFT_EVENTS: usize = 10;
/// How many corrected fields the journal names. Events expire, and `capz status` shows these.
const DRIFT_FIELDS: usize = 3;

impl<H: Host> Attempt<'_, '_, H> {
    /// Creates the resource if it is missing, or updates it if it differs and may be changed.
    pub(super) async fn converge(&mut self, desired: &Desired) -> Result<Outcome, Stop> {
        let (Some(ownership), Some(observed)) = (self.decide(), &self.observed) else {
            return match converge::next_step(desired, None, &self.journal.entry.record) {
                Step::Hold(why) => Ok(Outcome::Held(why)),
                _ => self.write(desired, &Write::creation(desired)).await,
            };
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
            Decision::UpToDate => Ok(self.settled(desired).await),
            Decision::Leave(_) => Ok(Outcome::Settled),
            Decision::Wait(state) => Ok(busy(&state)),
            Decision::Hold(why) => Ok(Outcome::Held(why)),
            Decision::NameTaken(message) => Ok(Outcome::NameTaken(message)),
            Decision::Update(write) => self.write(desired, &write).await,
        }
    }

    /// For a resource that is otherwise only read. One that stays failed is tried once in a sync period.
    pub(super) async fn reapply_if_failed(&mut self) -> Result<Outcome, Stop> {
        let job = self.job;
        let is_due = self
            .observed
            .as_ref()
            .is_some_and(|it| job.policy.asks_for_reapply(it))
            && job.unmet_need.is_none()
            && (self.state.reapplied).is_none_or(|at| at.elapsed() >= self.engine.sync_period);
        if !is_due || !self.decide().is_some_and(|it| it.may_update()) {
            return Ok(Outcome::Settled);
        }
        self.wait_for_turn(&Value::Null).await?;
        self.journal.save_intention().await?;
        let progress = job
            .client
            .start(job.id, "reapply", job.api_version, None)
            .await;
        let is_passing =
            |error: &capz_arm::Error| matches!(error.class(), Class::RetrySoon | Class::Throttled);
        if !progress.as_ref().is_err_and(is_passing) {
            self.state.reapplied = Some(Instant::now());
        }
        let note = format!("Reapplying {}, which is in the state Failed", job.id);
        self.accepted(progress?, "Reapplying", &note).await?;
        self.read(false).await?;
        Ok(Outcome::Settled)
    }

    /// Whether what was just read calls for a person, and not for a write.
    pub(super) fn is_held(&self) -> bool {
        matches!(self.job.intent, Intent::Write(desired) if matches!(self.next_step(desired), Step::Hold(_)))
            && self.observed.is_some()
    }

    fn next_step(&self, desired: &Desired) -> Step {
        converge::next_step(desired, self.observed.as_ref(), &self.journal.entry.record)
    }

    /// Sends the request unless something blocks it, after saving the intent in the journal.
    async fn write(&mut self, desired: &Desired, write: &Write) -> Result<Outcome, Stop> {
        let waits = write.creates || self.job.need_delays_updates;
        if let Some(need) = self.job.unmet_need.filter(|_| waits) {
            return Err(self.blocked(self.job.dependencies(), need.to_owned()));
        }
        self.wait_for_turn(&write.body).await?;
        if (self.job.evidence.earlier_claim)().is_some() {
            return Ok(Outcome::Working("another object has claimed it".to_owned()));
        }
        let progress = self.send(desired, write).await?;

        self.journal.entry.record.accepted(desired);
        self.state.before_write = Some(BeforeWrite {
            answer_hash: hash(&self.observed),
            stale_reads: 0,
        });
        let (id, sent) = (self.job.id, Vec::from_iter(write.sent_differences()));
        let (reason, note) = match sent.as_slice() {
            _ if write.creates => ("Creating", format!("Creating {id}")),
            [] => (
                "Updating",
                format!("Writing {id} again, since its last operation failed"),
            ),
            _ => (
                "Updating",
                format!("Updating {id}: {}", paths(sent.iter().copied())),
            ),
        };
        let drifted = sent.iter().filter(|it| !it.edited).take(DRIFT_FIELDS);
        let fields = Vec::from_iter(drifted.map(|it| it.path.clone()));
        if !fields.is_empty() {
            let time = jiff::Timestamp::now().to_string();
            self.journal.entry.last_drift = Some(Drift { time, fields });
        }
        let finished = self.accepted(progress, reason, &note).await;
        self.report_drift(&sent).await;
        finished?;

        self.read(true).await?;
        self.decide();
        Ok(match self.next_step(desired) {
            Step::Keep => self.settled(desired).await,
            _ => awaiting_change(),
        })
    }

    async fn send(&mut self, desired: &Desired, write: &Write) -> Result<Progress, Stop> {
        let was_sent_before = self.journal.entry.ownership.basis == Basis::Creating;
        self.journal.entry.record.sending_write(desired, write);
        if write.creates {
            self.journal.entry.ownership = OwnershipRecord::creating(&write.body);
            self.state.absence = Absence::None;
        }
        self.journal.save_intention().await?;

        let Job {
            client,
            id,
            api_version,
            ..
        } = *self.job;
        let precondition = write.precondition.as_ref();
        let answer = match &write.patch {
            Some(patch) => {
                client
                    .patch(id, api_version, &patch.body, precondition)
                    .await
            }
            None => client.put(id, api_version, &write.body, precondition).await,
        };
        let error = match answer {
            Err(error) if error.is_unsent() || matches!(error.status(), Some(400..500)) => error,
            // Without a clear refusal, Azure may have accepted the write.
            other => return Ok(other?),
        };
        self.journal.entry.record.failed();
        if write.creates && !was_sent_before {
            self.journal.entry.ownership = Basis::Missing.into();
        }
        if !matches!(error.class(), Class::RetrySoon | Class::Throttled) {
            self.journal.entry.record.refused(write);
            // A scale set grows without the edit that was refused, and need not wait to do so.
            if !write.only_grows()
                && matches!(self.next_step(desired), Step::Write(next) if next.only_grows())
            {
                return Err(Stop::Early(Outcome::Failed(azure_error(&error))));
            }
        }
        Err(error.into())
    }

    /// Records the old and the new value of each field that someone else had changed.
    async fn report_drift(&self, sent: &[&Difference]) {
        let id = self.job.id;
        for (number, difference) in sent.iter().filter(|it| !it.edited).enumerate() {
            if number == 0 {
                self.journal.host.corrected_drift(id);
            }
            tracing::info!(%id, change = %difference, "corrected drift");
            if number < DRIFT_EVENTS {
                let note = format!("{}: changed {difference}", id.short_name());
                self.journal.host.normal("DriftCorrected", &note).await;
            }
        }
    }

    /// Notes what still differs in a resource that needs no write, with an event if that is news.
    async fn settled(&mut self, desired: &Desired) -> Outcome {
        let record = &self.journal.entry.record;
        self.remaining = self
            .observed
            .iter()
            .flat_map(|it| converge::remaining_differences(desired, it, record))
            .collect();
        let is_news = std::mem::replace(&mut self.state.reported, hash(&self.remaining))
            != self.state.reported;
        if is_news && !self.remaining.is_empty() {
            let note = format!(
                "{}: {}",
                self.job.id.short_name(),
                self.remaining.join("; ")
            );
            self.journal.host.warning("DifferencesRemain", &note).await;
        }
        Outcome::Settled
    }

    pub(super) async fn warn_of(&self, mut not_returned: Vec<Difference>) {
        // The pools that a control plane lists get objects of their own, which report their own fields.
        let is_generated = self.journal.host.has_controller();
        not_returned.retain(|found| !(is_generated && found.is_in_listed_pool()));
        if not_returned.is_empty() {
            return;
        }
        let note = format!(
            "Azure accepted the write, but does not return as sent: {}. Check the spelling, and that \
             the API version has the field. It will not be sent again until it is edited",
            paths(&not_returned)
        );
        self.journal.host.warning("FieldsNotApplied", &note).await;
    }
}

fn paths<'a>(differences: impl IntoIterator<Item = &'a Difference>) -> String {
    Vec::from_iter(differences.into_iter().map(|it| it.path.as_str())).join(", ")
}
