//! Notices an object whose passes go round in a loop, and slows them down.
//!
//! Whatever its cause, a loop shows in one of three ways: the same write again and again, far more
//! passes than the objects that they read can explain, or one lost race after another.

mod condition;
mod writes;

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::condition::publish;
pub(crate) use self::writes::{Write, note_write, recording_writes};

/// How often a slowed object is reconciled. It is longer than [`WRITE_COST`], so a loop that is fast
/// enough to be noticed asks for a pass in each period, and stays slowed.
const SLOW_PERIOD: Duration = Duration::from_secs(10);
/// A timer of at least this is a poll, a retry or a check for drift that keeps its own pace.
const PACED: Duration = Duration::from_secs(1);
/// One write may be repeated this often in a burst, and once for each [`WRITE_COST`] after that.
const REPEATS: u32 = 20;
const WRITE_COST: Duration = Duration::from_secs(5);
/// The same for passes. A pool that grows is woken by each of its machines, so each object that a
/// pass reads allows more.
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
    pub(crate) objects_read: usize,
    pub(crate) writes: Vec<Write>,
    /// Its error, if that says that another writer was faster.
    pub(crate) lost_race: Option<String>,
    /// The shortest timer that it asked for.
    pub(crate) next_timer: Option<Duration>,
}

/// One for each object.
#[derive(Default)]
pub(crate) struct LoopGuard {
    passes: Bucket,
    writes: HashMap<u64, Bucket>,
    /// Since when races have been lost in a row, and how many.
    lost_races: Option<(Instant, u32)>,
    finding: Option<Finding>,
    slowed: Option<Slowed>,
}

struct Slowed {
    until: Instant,
    /// Whether anything has asked for a pass before then.
    is_wanted: bool,
}

/// A leaky bucket, as the instant at which it will be empty.
#[derive(Default)]
struct Bucket(Option<Instant>);

impl Bucket {
    /// Adds one drop, and tells whether the bucket now holds more than `capacity`.
    fn overflows(&mut self, now: Instant, cost: Duration, capacity: u32) -> bool {
        let empty_at = self.0.map_or(now, |at| at.max(now)) + cost;
        self.0 = Some(empty_at);
        empty_at - now > cost.saturating_mul(capacity)
    }
}

impl LoopGuard {
    pub(crate) fn finding(&self) -> Option<&Finding> {
        self.finding.as_ref()
    }

    /// When the next pass of a slowed object is due.
    pub(crate) fn slowed_until(&self) -> Option<Instant> {
        self.slowed.as_ref().map(|slowed| slowed.until)
    }

    /// Whether a pass may start. The loop is over once a whole period has gone by without a request.
    pub(crate) fn admits(&mut self, now: Instant) -> bool {
        match &mut self.slowed {
            Some(slowed) if now < slowed.until => {
                slowed.is_wanted = true;
                return false;
            }
            Some(slowed) if !slowed.is_wanted => *self = Self::default(),
            _ => {}
        }
        true
    }

    pub(crate) fn record(&mut self, now: Instant, pass: PassSummary) {
        let is_wanted = pass.next_timer.is_some_and(|timer| timer < PACED);
        if self.slowed.is_none() {
            let Some(finding) = self.find_loop(now, &pass) else {
                return self.count_lost_race(now, pass.lost_race);
            };
            self.finding = Some(finding);
        }
        let until = now + SLOW_PERIOD;
        self.slowed = Some(Slowed { until, is_wanted });
    }

    fn find_loop(&mut self, now: Instant, pass: &PassSummary) -> Option<Finding> {
        self.writes.retain(|_, bucket| bucket.0 > Some(now));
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
        let objects = u32::try_from(pass.objects_read).unwrap_or(u32::MAX);
        let allowed = PASSES.saturating_add(objects.saturating_mul(PASSES_FOR_EACH_OBJECT));
        let is_unpaced = pass.timer.is_none_or(|timer| timer.is_zero());
        (is_unpaced && self.passes.overflows(now, PASS_COST, allowed))
            .then_some(Finding::TooManyPasses)
    }

    /// Back-off slows these passes already, so they are only reported.
    fn count_lost_race(&mut self, now: Instant, error: Option<String>) {
        let Some(error) = error else {
            (self.lost_races, self.finding) = (None, None);
            return;
        };
        let (since, count) = self.lost_races.get_or_insert((now, 0));
        *count = count.saturating_add(1);
        if *count >= LOST_RACES && now - *since >= LOST_FOR {
            self.finding.get_or_insert(Finding::LostRaces(error));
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
        let slowed = format!("so it now waits {} s between passes", SLOW_PERIOD.as_secs());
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
