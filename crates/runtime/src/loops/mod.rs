//! Notices an object whose passes go round in a loop, and slows them down.
//!
//! Whatever its cause, a loop shows in one of three ways: the same write again and again, far more
//! passes than the objects that they read can explain, or one lost race after another. The first two
//! fill leaky buckets. An object whose bucket overflows pauses, so a loop runs only as fast as the
//! bucket leaks, and an object that is busy for another reason is never held up for long.

mod condition;
mod writes;

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::condition::publish;
pub(crate) use self::writes::{Write, note_write, recording_writes};

const PAUSE: Duration = Duration::from_secs(5);
/// A loop is over when no bucket has overflowed for this long.
const REMEMBERED: Duration = Duration::from_secs(15);
/// A timer of at least this is a poll, a retry or a check for drift that keeps its own pace.
const PACED: Duration = Duration::from_secs(1);
/// One write may be repeated this often in a burst, and once for each [`WRITE_COST`] after that.
const REPEATS: u32 = 20;
const WRITE_COST: Duration = Duration::from_secs(5);
/// The same for passes. A pool that grows is woken by each of its machines, so each object that a
/// pass reads allows more, and a new one starts the count again.
const PASSES: u32 = 300;
const PASSES_FOR_EACH_OBJECT: u32 = 20;
const PASS_COST: Duration = Duration::from_millis(500);
/// A race that is lost this often in a row, for this long, is no race.
const LOST_RACES: u32 = 5;
const LOST_FOR: Duration = Duration::from_secs(10);

/// What is wrong with an object's passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    /// With the description of the write.
    RepeatedWrite(String),
    TooManyPasses,
    /// With the error.
    LostRaces(String),
}

/// What one pass did.
#[derive(Default)]
pub(crate) struct PassSummary {
    /// The length of the timer that started it, if one did.
    pub(crate) timer: Option<Duration>,
    pub(crate) read: ObjectsRead,
    pub(crate) writes: Vec<Write>,
    /// Its error, if that says that another writer was faster.
    pub(crate) lost_race: Option<String>,
}

/// The objects in the sets that a pass read.
#[derive(Clone, Copy, Default)]
pub(crate) struct ObjectsRead {
    pub(crate) count: usize,
    /// When the newest was created.
    pub(crate) newest: Option<jiff::Timestamp>,
}

/// One for each object.
#[derive(Default)]
pub(crate) struct LoopGuard {
    passes: Bucket,
    /// The most that any pass has read since that bucket was empty, and the newest ever.
    read: ObjectsRead,
    writes: HashMap<u64, Bucket>,
    /// The last overflow, while it is remembered.
    overflow: Option<(Instant, Finding)>,
    lost_races: Option<LostRaces>,
}

struct LostRaces {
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
        overflow.or_else(|| self.lost_races.as_ref()?.finding.as_ref())
    }

    pub(crate) fn is_paused(&self, now: Instant) -> bool {
        (self.overflow.as_ref()).is_some_and(|(at, _)| now < *at + PAUSE)
    }

    /// When the next pass is due, given when the last one asked for it. One more is needed at the end
    /// of a pause, for what was held back, and one to tell that the loop is over.
    pub(crate) fn next_pass(&self, now: Instant, asked: Option<Instant>) -> Option<Instant> {
        match &self.overflow {
            None => asked,
            Some((at, _)) if self.is_paused(now) => Some(*at + PAUSE),
            Some((at, _)) => asked.into_iter().chain([*at + REMEMBERED]).min(),
        }
    }

    pub(crate) fn record(&mut self, now: Instant, pass: PassSummary) {
        self.overflow.take_if(|(at, _)| *at + REMEMBERED <= now);
        if let Some(finding) = self.find_overflow(now, &pass) {
            // The first finding stands, so that the condition is written once.
            self.overflow.get_or_insert((now, finding)).0 = now;
        }
        self.count_lost_race(now, pass.lost_race);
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
    fn count_lost_race(&mut self, now: Instant, error: Option<String>) {
        let Some(error) = error else {
            self.lost_races = None;
            return;
        };
        let lost = self.lost_races.get_or_insert(LostRaces {
            since: now,
            count: 0,
            finding: None,
        });
        lost.count = lost.count.saturating_add(1);
        if lost.count >= LOST_RACES && now - lost.since >= LOST_FOR {
            lost.finding.get_or_insert(Finding::LostRaces(error));
        }
    }
}

impl Finding {
    fn reason(&self) -> &'static str {
        match self {
            Self::RepeatedWrite(_) | Self::TooManyPasses => "ReconcileLoop",
            Self::LostRaces(_) => "WriteConflict",
        }
    }

    /// It begins with [`subject`], by which a controller knows its own condition.
    pub(crate) fn message(&self, controller: &str) -> String {
        let slowed = "and has been slowed down";
        let rest = match self {
            Self::RepeatedWrite(write) => {
                format!("keeps repeating one write ({write}), {slowed}; stop whatever undoes it")
            }
            Self::TooManyPasses => format!(
                "is woken without end, {slowed}; stop whatever keeps changing this object or those that it uses"
            ),
            Self::LostRaces(error) => {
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
