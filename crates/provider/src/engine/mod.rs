//! The convergence engine: reads one Azure resource, writes it if the planner finds a difference,
//! and follows the operation. It never sleeps; it tells the pass when to come back.

mod attempt;
mod journal;
mod locks;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use capz_arm::{ArmId, Client};
use capz_plan::converge;
use capz_plan::graph::Terms;
use capz_plan::kinds::aso::Desired;
use capz_plan::ownership::contents::Holdings;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::{Claim, OwnershipRecord};
use capz_runtime::{Backoff, Error, ReconcileContext, jitter};
use serde_json::Value;
use tokio::time::Instant;

pub use journal::{Activity, activities};
pub(crate) use journal::{Journal, Subject, last_body, ownership_in, was_only_refused};
use locks::{Lock, Locks};

use crate::context::Context;
use crate::ownership::azure::Absence;
use crate::stall::retry_delay;

/// For operations without `Retry-After`: polls lie a tenth of the time so far apart, within these.
const QUICKEST_POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(30);
/// For states that only Azure can tell us have ended.
const FIRST_RECHECK: Duration = Duration::from_secs(5);
const SLOWEST_RECHECK: Duration = Duration::from_secs(180);

/// One for the whole manager, so that both doors share its locks.
#[derive(Default)]
pub(crate) struct Engine {
    locks: Locks,
}

/// What is asked for one resource.
pub(crate) struct Job<'a> {
    pub(crate) client: &'a Client,
    pub(crate) id: &'a ArmId,
    pub(crate) api_version: &'a str,
    pub(crate) intent: Intent<'a>,
    /// What may be done to the resource if it exists.
    pub(crate) terms: &'a Terms,
    pub(crate) rights: Rights<'a>,
    /// Stands for all else that calls for a fresh look when it changes, such as the credential.
    pub(crate) context: u64,
    /// Why the resource cannot be created yet, if something that it needs is not ready.
    pub(crate) unmet_need: Option<&'a str>,
    /// Whether that holds back an update too.
    pub(crate) need_delays_updates: bool,
    /// Changes whenever the resource's parent may have.
    pub(crate) parent_revision: Option<&'a str>,
}

/// The evidence for the ownership decision that is neither in Azure nor in the journal.
pub(crate) struct Rights<'a> {
    pub(crate) claim: &'a Claim,
    pub(crate) parent: Option<&'a OwnershipRecord>,
    /// It is asked again just before a write.
    pub(crate) earlier_claim: &'a (dyn Fn() -> Option<String> + Sync),
    /// The object that the user wrote, as a message names it.
    pub(crate) owner: &'a str,
    /// Why the resource must not be deleted even if it is ours.
    pub(crate) restraint: Option<&'a Spared>,
    /// For the deletion of a container: how to recognise what may go with it.
    pub(crate) holdings: &'a Holdings,
}

#[derive(Clone, Copy)]
pub(crate) enum Intent<'a> {
    Read,
    Write(&'a Desired),
    Delete,
}

pub(crate) enum Outcome {
    /// The resource is as desired or, if it is only read or must be left alone, exists.
    Settled,
    Absent,
    /// Azure is at work. The text says on what.
    Working(String),
    /// A write is due, but must wait. The text says for what.
    Blocked(String),
    /// The resource is another's, and the object cannot do with that. The text has the remedy.
    NameTaken(String),
    /// It was to be deleted, and stays.
    Spared(Spared),
    Failed(capz_arm::Error),
}

pub(crate) struct Report {
    pub(crate) outcome: Outcome,
    /// Azure's answer, if the resource was read and exists.
    pub(crate) observed: Option<Value>,
    /// Whether it was found to be missing, whatever came of creating it.
    pub(crate) was_missing: bool,
}

/// Spares Azure the calls whose answers we already have.
#[derive(Default)]
pub(crate) struct ObjectState {
    /// The job last run, and until when its report stands.
    last: Option<(u64, Instant)>,
    /// What a blocked job was blocked by.
    obstacle: Option<Obstacle>,
    backoff: Backoff,
    working_since: Option<Instant>,
    lock: Option<Lock>,
    glimpse: Option<Glimpse>,
    absence: Absence,
    /// How often the list of a container has failed.
    list_failures: u8,
}

/// What a first read showed. An adoption follows at once, and would ask the same again.
struct Glimpse {
    question: u64,
    until: Instant,
    answer: Box<str>,
}

impl Glimpse {
    const LASTS: Duration = Duration::from_secs(10);

    fn of(job: &Job, answer: &Value) -> Self {
        Self {
            question: hash(&(job.id, job.api_version, job.context)),
            until: Instant::now() + Self::LASTS,
            answer: answer.to_string().as_str().into(),
        }
    }

    fn answer_for(self, job: &Job) -> Option<Value> {
        let fits = self.question == hash(&(job.id, job.api_version, job.context));
        let answer = (fits && Instant::now() < self.until).then_some(self.answer)?;
        serde_json::from_str(&answer).ok()
    }
}

#[derive(PartialEq)]
enum Obstacle {
    Lock,
    Surroundings(u64),
}

impl ObjectState {
    /// Makes the next pass ask Azure, for when a report could not be put to use.
    pub(crate) fn forget(&mut self) {
        (self.last, self.glimpse) = (None, None);
    }

    /// Lets the last report, even one from before the start, stand until `due`, unless the job changes.
    pub(crate) fn postpone(&mut self, job: &Job, due: Instant) {
        self.last = Some((job.fingerprint(), due));
    }

    /// The next poll takes the lock again.
    pub(crate) fn unlock(&mut self) {
        self.lock = None;
    }

    /// Cuts the life of a good report short, for when what follows from it has failed.
    pub(crate) fn expire_in(&mut self, pass: &ReconcileContext, delay: Duration) {
        if let Some((_, due)) = &mut self.last {
            *due = (*due).min(Instant::now() + delay);
            pass.wake_at(*due);
        }
    }
}

impl Job<'_> {
    fn fingerprint(&self) -> u64 {
        let body = match self.intent {
            Intent::Write(desired) => Some(&desired.body),
            Intent::Read | Intent::Delete => None,
        };
        hash(&(
            self.id,
            self.api_version,
            std::mem::discriminant(&self.intent),
            body,
            (
                self.terms.upkeep,
                self.rights.claim,
                (self.rights.earlier_claim)(),
            ),
            (self.rights.restraint.is_some(), self.rights.holdings),
            self.context,
        ))
    }

    fn surroundings(&self) -> Obstacle {
        Obstacle::Surroundings(hash(&(self.unmet_need, self.parent_revision)))
    }
}

pub(crate) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Engine {
    /// Moves the resource on. `None` means that the last report stands, and Azure was not called.
    pub(crate) async fn run(
        &self,
        ctx: &Context,
        pass: &ReconcileContext,
        job: &Job<'_>,
        mut journal: Journal<'_>,
        memo: &mut ObjectState,
    ) -> Result<Option<Report>, Error> {
        let asked = job.fingerprint();
        let same = memo.last.is_some_and(|(last, _)| last == asked);
        let polling = journal.entry.operation.is_some();
        if let Some((_, due)) = memo.last.filter(|(_, due)| Instant::now() < *due)
            && (polling || same && !self.obstacle_moved(pass, job, memo))
        {
            pass.wake_at(due);
            return Ok(None);
        }
        if !same {
            memo.backoff.reset();
        }
        (memo.last, memo.obstacle) = (None, None);

        journal.begin();
        let (report, retry_after) = attempt::run(self, ctx, pass, job, &mut journal, memo).await?;
        journal.save().await?;

        if !same
            && matches!(
                (job.intent, &report.outcome),
                (Intent::Read, Outcome::Settled)
            )
        {
            memo.glimpse = (report.observed.as_ref()).map(|answer| Glimpse::of(job, answer));
        }
        if journal.entry.operation.is_none() && !matches!(report.outcome, Outcome::Working(_)) {
            (memo.lock, memo.working_since) = (None, None);
        }
        let due = Instant::now() + pause(ctx, job, &report, memo).max(retry_after);
        memo.last = Some((asked, due));
        pass.wake_at(due);
        Ok(Some(report))
    }

    fn obstacle_moved(&self, pass: &ReconcileContext, job: &Job, memo: &ObjectState) -> bool {
        memo.obstacle.as_ref().is_some_and(|obstacle| {
            !self.locks.is_held(pass, &converge::serialised_by(job.id))
                && *obstacle != job.surroundings()
        })
    }
}

/// How long a report stands, unless Azure asks for longer.
fn pause(ctx: &Context, job: &Job, report: &Report, memo: &mut ObjectState) -> Duration {
    let sync_period = ctx.settings.sync_period;
    match &report.outcome {
        Outcome::Settled => {
            memo.backoff.reset();
            let lively = match (job.intent, &report.observed) {
                (Intent::Write(desired), Some(observed)) => {
                    converge::is_scaled_elsewhere(desired, observed)
                }
                _ => false,
            };
            jitter(if lively {
                ctx.settings.autoscaled_sync_period.min(sync_period)
            } else {
                sync_period
            })
        }
        Outcome::Spared(_) => jitter(sync_period),
        Outcome::Working(_) => {
            let so_far = memo
                .working_since
                .get_or_insert_with(Instant::now)
                .elapsed();
            (so_far / 10).clamp(QUICKEST_POLL, SLOWEST_POLL)
        }
        Outcome::Absent | Outcome::Blocked(_) | Outcome::NameTaken(_) => memo
            .backoff
            .next(FIRST_RECHECK, SLOWEST_RECHECK.min(sync_period)),
        Outcome::Failed(error) => retry_delay(error, &mut memo.backoff, sync_period),
    }
}
