//! The convergence engine: reads one Azure resource, writes it if the planner finds a difference,
//! and follows the operation. It never sleeps; it tells the pass when to come back.

mod attempt;
mod host;
mod journal;
#[cfg(test)]
mod tests;

use std::time::Duration;

use capz_arm::{ArmId, Client, Operation};
use capz_plan::converge;
use capz_plan::graph::{Desired, ManagementPolicy, Outcome};
use capz_plan::ownership::contents::OwnedResources;
use capz_plan::ownership::{Claim, Evidence, OwnershipRecord};
use capz_runtime::{Backoff, Error, ReconcileContext, jitter};
use serde_json::Value;
use tokio::time::Instant;

use crate::execute::ownership_reads::Absence;
use crate::shared::cached_read::{Expiring, hash};
use crate::shared::locks::{Lock, Locks};
use crate::shared::pace::{self, Followed, Pace, QUICKEST_POLL, SLOWEST_POLL};
use crate::shared::shared_reads::Reader;

pub(crate) use host::{EventSink, Host, RecordStore, Scheduler};
pub use journal::{Activity, activities};
pub(crate) use journal::{
    Journal, first_pool, last_body, ownership_in, record_in, was_only_refused,
};

/// The back-off for states that only a read of Azure shows to have ended, such as an endpoint that
/// awaits approval.
pub(crate) const FIRST_RECHECK: Duration = Duration::from_secs(5);
pub(crate) const SLOWEST_RECHECK: Duration = Duration::from_secs(180);
const FIRST_READ_LASTS: Duration = Duration::from_secs(10);

pub(crate) struct Engine<'a> {
    /// One set for the whole manager.
    pub(crate) locks: &'a Locks,
    pub(crate) pace: &'a Pace,
    /// How often a resource that is as desired is read, and the same for one that an autoscaler changes.
    pub(crate) sync_period: Duration,
    pub(crate) autoscaled_sync_period: Duration,
}

/// What is asked for one resource.
pub(crate) struct Job<'a> {
    pub(crate) client: &'a Client,
    pub(crate) id: &'a ArmId,
    pub(crate) api_version: &'a str,
    pub(crate) intent: Intent<'a>,
    /// What may be done to the resource if it exists.
    pub(crate) policy: &'a ManagementPolicy,
    pub(crate) evidence: OwnershipEvidence<'a>,
    /// A hash of everything else whose change counts as an edit, such as the object's generation.
    pub(crate) context: u64,
    /// A hash of the client's credential. A whole fleet may share it, so a change only brings the check
    /// of a settled resource forward.
    pub(crate) credential: u64,
    /// Why the resource cannot be created yet, if something that it needs is not ready.
    pub(crate) unmet_need: Option<&'a str>,
    /// Whether that holds back an update too.
    pub(crate) need_delays_updates: bool,
    /// Changes whenever the resource's parent may have.
    pub(crate) parent_revision: Option<&'a str>,
    /// Whether the object still has its initial `skip`. The resource is then created if it is missing,
    /// and recorded if it is ours and needs nothing. Otherwise it is only read.
    pub(crate) has_initial_skip: bool,
    pub(crate) sharing: Option<Sharing<'a>>,
}

/// For a resource that a list or its parent's answer includes.
#[derive(Clone, Copy)]
pub(crate) struct Sharing<'a> {
    pub(crate) reader: &'a Reader,
    /// Whether an answer says just what the object's status says.
    pub(crate) is_as_reported: &'a (dyn Fn(&Value) -> bool + Sync),
}

/// The evidence for the ownership decision that is neither in Azure nor in the journal.
pub(crate) struct OwnershipEvidence<'a> {
    pub(crate) claim: &'a Claim,
    pub(crate) parent: Option<&'a OwnershipRecord>,
    /// Names the holder of an earlier claim, if any. It is called again just before a write.
    pub(crate) earlier_claim: &'a (dyn Fn() -> Option<String> + Sync),
    /// The object that the user wrote, as a message names it.
    pub(crate) owner: &'a str,

    /// For the deletion of a container: how to recognise what may be deleted with it.
    pub(crate) owned_resources: &'a OwnedResources,
}

#[derive(Clone, Copy)]
pub(crate) enum Intent<'a> {
    Read,
    Write(&'a Desired),
    Delete,
}

pub(crate) struct Report {
    pub(crate) outcome: Outcome,
    /// Azure's answer, if the resource was read and exists.
    pub(crate) observed: Option<Value>,
    /// Whether it was found to be missing, even if it was then created.
    pub(crate) was_missing: bool,
    /// A sentence for each of its values that is not as the spec says, and is left so.
    pub(crate) remaining: Vec<String>,
    /// Whether this was the periodic check of a resource that was in order.
    pub(crate) was_drift_check: bool,
}

/// In-memory state for one resource, which avoids repeating calls to Azure.
#[derive(Default)]
pub(crate) struct EngineState {
    /// The job last run, and until when its report is valid.
    last: Option<(u64, Instant)>,
    credential: u64,
    /// Whether that report found nothing to do, and whether an autoscaler changes the resource.
    is_settled: bool,
    is_autoscaled: bool,
    /// Whether its next request waits for its turn within Azure's limits.
    is_queued: bool,
    /// When the resource itself was last asked for. No older answer is used after that.
    read_at: Option<Instant>,
    /// What a blocked job was blocked by.
    obstacle: Option<Obstacle>,
    backoff: Backoff,
    working_since: Option<Instant>,
    lock: Option<Lock>,
    /// The operation in flight.
    followed: Option<Box<Followed>>,
    /// How many polls in a row have failed.
    poll_failures: u8,
    before_write: Option<BeforeWrite>,
    /// A hash of the remaining differences that were last reported.
    reported: u64,
    /// The answer of a first read, as JSON. A decision to write follows at once, and would read the same.
    first_read: Option<Expiring<Box<str>>>,
    absence: Absence,
    /// How often the list of a container has failed.
    list_failures: u8,
    /// When Azure was last asked to reapply the resource.
    reapplied: Option<Instant>,
}

/// What a read showed before our last write. One that shows the same after it may be stale.
struct BeforeWrite {
    answer_hash: u64,
    /// How many reads after the write's success have shown the same.
    stale_reads: u8,
}

#[derive(PartialEq)]
enum Obstacle {
    Lock,
    Dependencies(u64),
}

impl EngineState {
    /// Makes the next pass ask Azure, for when a report could not be acted on.
    pub(crate) fn forget(&mut self) {
        (self.last, self.first_read) = (None, None);
    }

    /// Skips calls to Azure until `due`, unless the job changes.
    pub(crate) fn postpone(&mut self, job: &Job, due: Instant) {
        self.last = Some((job.fingerprint(job.has_initial_skip), due));
        self.credential = job.credential;
    }

    /// After a restart: takes the resource to be as an earlier manager reported, until a check at `due`.
    pub(crate) fn assume_settled(&mut self, job: &Job, is_autoscaled: bool, due: Instant) {
        self.postpone(job, due);
        (self.is_settled, self.is_autoscaled) = (true, is_autoscaled);
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.is_settled
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.is_queued
    }

    /// Releases the lock shared with siblings. The next poll takes it again.
    pub(crate) fn unlock(&mut self) {
        self.lock = None;
    }

    /// Makes a successful report expire early, because the work that follows from it has failed.
    pub(crate) fn expire_in(&mut self, pass: &ReconcileContext, delay: Duration) {
        if let Some((_, due)) = &mut self.last {
            *due = (*due).min(Instant::now() + delay);
            self.is_settled = false;
            pass.wake_at(*due);
        }
    }
}

impl Job<'_> {
    /// A hash of the job. While it is unchanged, the last report holds until it expires.
    fn fingerprint(&self, has_initial_skip: bool) -> u64 {
        let body = match self.intent {
            Intent::Write(desired) => Some((&desired.body, &desired.directives)),
            Intent::Read | Intent::Delete => None,
        };
        let (intent, evidence) = (std::mem::discriminant(&self.intent), &self.evidence);
        let request = (self.id, self.api_version, intent, body, self.policy.update);
        let claims = (evidence.claim, (evidence.earlier_claim)());
        let context = (self.context, has_initial_skip);
        hash(&(request, claims, evidence.owned_resources, context))
    }

    fn evidence<'a>(
        &'a self,
        record: &'a OwnershipRecord,
        earlier_claim: Option<&'a str>,
    ) -> Evidence<'a> {
        Evidence {
            id: self.id,
            claim: self.evidence.claim,
            record,
            parent: self.evidence.parent,
            earlier_claim,
        }
    }

    /// Whether it is a deletion, which does not wait for our own unfinished write.
    fn preempts(&self, operation: &Operation) -> bool {
        matches!(self.intent, Intent::Delete) && !operation.is_delete()
    }

    fn read_key(&self) -> u64 {
        hash(&(self.id, self.api_version, self.context, self.credential))
    }

    fn dependencies(&self) -> Obstacle {
        Obstacle::Dependencies(hash(&(self.unmet_need, self.parent_revision)))
    }
}

impl Engine<'_> {
    /// Takes the next step for one resource. `None` means that the last report still holds.
    pub(crate) async fn run(
        &self,
        job: &Job<'_>,
        mut journal: Journal<'_, impl Host>,
        state: &mut EngineState,
    ) -> Result<Option<Report>, Error> {
        let fingerprint = job.fingerprint(job.has_initial_skip);
        let has_same_credential = state.credential == job.credential;
        let is_same = state.last.is_some_and(|(last, _)| last == fingerprint)
            && (has_same_credential || state.is_settled);
        let is_polling = journal
            .entry
            .operation
            .as_ref()
            .is_some_and(|it| !job.preempts(it));
        if let Some((_, due)) = state.last.filter(|(_, due)| Instant::now() < *due)
            && (is_polling
                || is_same && has_same_credential && !self.is_unblocked(&journal.host, job, state))
        {
            journal.host.wake_at(due);
            return Ok(None);
        }
        if !is_same {
            state.backoff.reset();
            (state.is_settled, state.working_since) = (false, None);
        }
        (state.last, state.obstacle, state.credential) = (None, None, job.credential);
        journal.begin();
        let ended = attempt::run(self, job, &mut journal, state).await?;
        journal.save().await?;
        // An attempt that ends the initial `skip` has done the work of the job that follows.
        let has_ended_skip = job.has_initial_skip && !journal.has_initial_skip;
        let fingerprint = if has_ended_skip {
            job.fingerprint(false)
        } else {
            fingerprint
        };
        let (report, retry_after) = (ended.report, ended.retry_after);
        state.is_queued = ended.is_queued;
        if let Some(wait) = retry_after.filter(|_| ended.is_queued) {
            let due = Instant::now() + wait;
            (state.last, state.lock) = (
                Some((fingerprint, due)),
                state
                    .lock
                    .take()
                    .filter(|_| journal.entry.operation.is_some()),
            );
            journal.host.wake_at(due);
            return Ok((!is_same).then_some(report));
        }
        state.is_settled = report.outcome == Outcome::Settled;
        if let Some(observed) = report.observed.as_ref() {
            state.is_autoscaled = matches!(job.intent, Intent::Write(desired) if converge::is_scaled_elsewhere(desired, observed));
        }
        let is_first_read = !is_same && matches!(job.intent, Intent::Read);
        if is_first_read && matches!(report.outcome, Outcome::Settled) {
            let remember = |answer: &Value| {
                Expiring::new(job.read_key(), answer.to_string().into(), FIRST_READ_LASTS)
            };
            state.first_read = report.observed.as_ref().map(remember);
        }
        if journal.entry.operation.is_none() {
            state.followed = None;
        }
        if journal.entry.operation.is_none() && !matches!(report.outcome, Outcome::Working(_)) {
            (state.lock, state.working_since) = (None, None);
        }
        let delay = self.requeue_delay(&report, state, retry_after);
        let due = match ended.answered_at.filter(|_| state.is_settled) {
            // Without jitter, so that the resources of one answer share the next one too.
            Some(asked_at) => asked_at + self.period(state),
            None => Instant::now() + delay.max(retry_after.unwrap_or_default()),
        };
        state.last = Some((fingerprint, due));
        journal.host.wake_at(due);
        Ok(Some(report))
    }

    /// Whether a job was blocked by something that has changed since.
    fn is_unblocked(&self, host: &impl Host, job: &Job, state: &EngineState) -> bool {
        state.obstacle.as_ref().is_some_and(|obstacle| {
            !self.is_locked(host, job.id) && *obstacle != job.dependencies()
        })
    }

    /// Whether Azure would refuse an operation on `id` because of one of ours on a related resource.
    fn is_locked(&self, host: &impl Host, id: &ArmId) -> bool {
        let follow = |topics: &_, topic: &_| host.follow(topics, topic);
        self.locks.is_held(follow, id)
    }

    /// How often a settled resource is read.
    fn period(&self, state: &EngineState) -> Duration {
        match state.is_autoscaled {
            true => self.autoscaled_sync_period,
            false => self.sync_period,
        }
    }

    /// How long a report holds, unless Azure or an error asks for longer.
    fn requeue_delay(
        &self,
        report: &Report,
        state: &mut EngineState,
        retry_after: Option<Duration>,
    ) -> Duration {
        match &report.outcome {
            Outcome::Settled => {
                state.backoff.reset();
                jitter(self.period(state))
            }
            Outcome::Spared(_) => jitter(self.sync_period),
            Outcome::Working(_) => {
                let elapsed = state
                    .working_since
                    .get_or_insert_with(Instant::now)
                    .elapsed();
                match (retry_after, &state.followed) {
                    (Some(_), _) => (elapsed / 10).clamp(QUICKEST_POLL, SLOWEST_POLL),
                    (None, Some(operation)) => operation.next_poll(),
                    // Someone else's operation, which may never end.
                    (None, None) => {
                        pace::interval(elapsed, None, 0).max((elapsed / 4).min(self.sync_period))
                    }
                }
            }
            Outcome::Absent | Outcome::Blocked(_) | Outcome::Held(_) | Outcome::NameTaken(_) => {
                state
                    .backoff
                    .next_within(FIRST_RECHECK, SLOWEST_RECHECK, self.sync_period)
            }
            Outcome::Failed(_) => Duration::ZERO,
        }
    }
}
