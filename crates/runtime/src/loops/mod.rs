//! Detects an object that is reconciled in a loop, and slows its passes down.
//!
//! Whatever its cause, a loop shows in one of three ways: the same write is repeated, there are far
//! more passes than the objects they read can explain, or every pass ends in a conflict. The first two
//! fill leaky buckets. An object whose bucket overflows is paused, so a loop runs only as fast as the
//! bucket leaks, and an object that is busy for another reason is never delayed for long.

mod condition;
mod writes;

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::condition::publish;
pub(crate) use self::writes::{Write, note_write, recording_writes};

const PAUSE: Duration = Duration::from_secs(5);
/// A loop is over when no bucket has overflowed for this long.
const CLEAR_AFTER: Duration = Duration::from_secs(15);
/// A pass started by a timer at least this long is a poll, retry or drift check, and is not counted.
const PACED: Duration = Duration::from_secs(1);
/// One write may be repeated this often in a burst, and once for each [`WRITE_COST`] after that.
const REPEATS: u32 = 20;
const WRITE_COST: Duration = Duration::from_secs(5);
/// The same limit for passes. Each machine of a growing pool requeues the pool, so every object that a
/// pass reads raises the limit, and a newly created one resets the count.
const PASSES: u32 = 300;
const PASSES_FOR_EACH_OBJECT: u32 = 20;
const PASS_COST: Duration = Duration::from_millis(500);
/// Conflicts are reported once this many passes in a row, over at least this long, have ended in one.
const MIN_CONFLICTS: u32 = 5;
const MIN_CONFLICT_TIME: Duration = Duration::from_secs(10);

/// What is wrong with an object's passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    /// Holds the description of the write.
    RepeatedWrite(String),
    TooManyPasses,
    /// Holds the error message.
    Conflicts(String),
}

/// What one pass did.
#[derive(Default)]
pub(crate) struct PassSummary {
    /// The length of the timer that started it, if one did.
    pub(crate) timer: Option<Duration>,
    pub(crate) read: ObjectsRead,
    pub(crate) writes: Vec<Write>,
    /// The error, if the pass failed on a conflict with another writer.
    pub(crate) conflict: Option<String>,
}

/// The objects that a pass read through list queries.
#[derive(Clone, Copy, Default)]
pub(crate) struct ObjectsRead {
    pub(crate) count: usize,
    /// When the newest was created.
    pub(crate) newest: Option<jiff::Timestamp>,
}

/// The loop detector of one object.
#[derive(Default)]
pub(crate) struct LoopGuard {
    passes: Bucket,
    /// The most objects that a pass has read since `passes` was empty, and the newest object ever read.
    read: ObjectsRead,
    writes: HashMap<u64, Bucket>,
    /// The last overflow, until [`CLEAR_AFTER`] has passed.
    overflow: Option<(Instant, Finding)>,
    conflicts: Option<Box<Conflicts>>,
}

struct Conflicts {
    since: Instant,
    count: u32,
    finding: Option<Finding>,
}

/// A leaky bucket, as the instant at which it will be empty.
#[derive(Default)]
struct Bucket(Option<Instant>);

impl Bucket {
    /// Adds one drop, and tells whether that makes it `capacity` drops or more.
    fn overflows(&mut self, now: Instant, cost: Duration, capacity: u32) -> bool {
        let empty_at = self.0.map_or(now, |at| at.max(now)) + cost;
        let full = now + cost.saturating_mul(capacity);
        self.0 = Some(empty_at.min(full));
        empty_at >= full
    }

    fn is_empty(&self, now: Instant) -> bool {
        self.0 <= Some(now)
    }
}

impl LoopGuard {
    pub(crate) fn finding(&self) -> Option<&Finding> {
        let overflow = self.overflow.as_ref().map(|(_, finding)| finding);
        overflow.or_else(|| self.conflicts.as_ref()?.finding.as_ref())
    }

    pub(crate) fn is_paused(&self, now: Instant) -> bool {
        (self.overflow.as_ref()).is_some_and(|(at, _)| now < *at + PAUSE)
    }

    /// When the next pass is due, given the time that the last pass `asked` for. Extra passes are
    /// needed when a pause ends, to do the delayed work, and when the loop is over, to clear the
    /// report.
    pub(crate) fn next_pass(&self, now: Instant, asked: Option<Instant>) -> Option<Instant> {
        match &self.overflow {
            None => asked,
            Some((at, _)) if self.is_paused(now) => Some(*at + PAUSE),
            Some((at, _)) => asked.into_iter().chain([*at + CLEAR_AFTER]).min(),
        }
    }

    pub(crate) fn record(&mut self, now: Instant, pass: PassSummary) {
        self.overflow.take_if(|(at, _)| *at + CLEAR_AFTER <= now);
        if let Some(finding) = self.find_overflow(now, &pass) {
            // Keep the first finding, so that the condition is written only once.
            self.overflow.get_or_insert((now, finding)).0 = now;
        }
        self.count_conflict(now, pass.conflict);
    }

    fn find_overflow(&mut self, now: Instant, pass: &PassSummary) -> Option<Finding> {
        self.writes.retain(|_, bucket| !bucket.is_empty(now));
        self.writes.shrink_to_fit();
        if pass.timer.is_some_and(|timer| timer >= PACED) {
            return None;
        }
        for write in &pass.writes {
            let bucket = self.writes.entry(write.fingerprint).or_default();
            if bucket.overflows(now, WRITE_COST, REPEATS) {
                return Some(Finding::RepeatedWrite(write.description.clone()));
            }
        }
        let is_unpaced = pass.timer.is_none_or(|timer| timer.is_zero());
        (is_unpaced && self.passes_overflow(now, pass.read)).then_some(Finding::TooManyPasses)
    }

    fn passes_overflow(&mut self, now: Instant, read: ObjectsRead) -> bool {
        if read.newest > self.read.newest || self.passes.is_empty(now) {
            (self.passes, self.read.count) = Default::default();
        }
        self.read.newest = self.read.newest.max(read.newest);
        self.read.count = self.read.count.max(read.count);
        let objects = u32::try_from(self.read.count).unwrap_or(u32::MAX);
        let allowed = PASSES.saturating_add(objects.saturating_mul(PASSES_FOR_EACH_OBJECT));
        self.passes.overflows(now, PASS_COST, allowed)
    }

    /// Back-off slows these passes already, so they are only reported.
    fn count_conflict(&mut self, now: Instant, error: Option<String>) {
        let Some(error) = error else {
            self.conflicts = None;
            return;
        };
        let streak = self.conflicts.get_or_insert(Box::new(Conflicts {
            since: now,
            count: 0,
            finding: None,
        }));
        streak.count = streak.count.saturating_add(1);
        if streak.count >= MIN_CONFLICTS && now - streak.since >= MIN_CONFLICT_TIME {
            streak.finding.get_or_insert(Finding::Conflicts(error));
        }
    }
}

impl Finding {
    fn reason(&self) -> &'static str {
        match self {
            Self::RepeatedWrite(_) | Self::TooManyPasses => "ReconcileLoop",
            Self::Conflicts(_) => "WriteConflict",
        }
    }

    /// The message begins with [`subject`], by which a controller recognises its own condition.
    pub(crate) fn message(&self, controller: &str) -> String {
        let slowed = "and has been slowed down";
        let rest = match self {
            Self::RepeatedWrite(write) => {
                format!("keeps repeating one write ({write}), {slowed}; stop whatever undoes it")
            }
            Self::TooManyPasses => format!(
                "is triggered continuously, {slowed}; stop whatever keeps changing this object or those that it uses"
            ),
            Self::Conflicts(error) => {
                format!("keeps failing on a conflict ({error}); stop the other writer")
            }
        };
        let subject = subject(controller);
        format!("{subject}{rest}, or report a bug if there is none")
    }
}

fn subject(controller: &str) -> String {
    format!("the {controller} controller ")
}

#[cfg(test)]
mod tests;
