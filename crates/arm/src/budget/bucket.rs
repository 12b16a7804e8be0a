//! A token bucket with a queue. It has no clock and wakes nobody: a request that must wait is told when
//! to come back, and keeps its place until then.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How late a request may come back without losing its place.
pub(super) const GRACE: Duration = Duration::from_secs(5);
/// The weight of the latest turn in the average length of a turn.
const LATEST_TURN: f64 = 0.1;

/// Identifies a request across its attempts.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Ticket {
    pub(super) request: u64,
    /// It waits behind all requests that are not.
    pub(super) is_drift_check: bool,
}

pub(super) struct Bucket {
    size: f64,
    refill_per_second: f64,
    /// Negative when the later requests of a turn have borrowed.
    tokens: f64,
    /// When `tokens` was counted. A time in the future closes the bucket until then.
    counted: Instant,
    /// Each waiting request, and when it loses its place.
    queue: VecDeque<(Ticket, Instant)>,
    /// How many tokens a turn takes on average, and how many have gone since the last one began.
    turn_length: f64,
    taken: f64,
}

impl Bucket {
    pub(super) fn full(size: f64, refill_per_second: f64, now: Instant) -> Self {
        Self {
            size: size.max(1.0),
            refill_per_second,
            tokens: size.max(1.0),
            counted: now,
            queue: VecDeque::new(),
            turn_length: 1.0,
            taken: 1.0,
        }
    }

    /// Brings the count and the queue up to date. The other methods rely on that.
    pub(super) fn advance(&mut self, now: Instant) -> &mut Self {
        let refilled = now.duration_since(self.counted).as_secs_f64() * self.refill_per_second;
        self.tokens = self.size.min(self.tokens + refilled);
        self.counted = self.counted.max(now);
        self.queue.retain(|(_, expires)| now < *expires);
        self
    }

    /// How long `ticket` must wait for its turn, which comes when there is a token for it and for each
    /// request ahead of it.
    pub(super) fn wait(&self, ticket: Ticket, now: Instant) -> Duration {
        let ahead = self.place_of(ticket) as f64;
        let needed = match ahead + 1.0 > self.tokens {
            true => ahead * self.turn_length + 1.0,
            false => 0.0,
        };
        self.time_until(needed, now)
    }

    /// How long until there is a token, whoever waits.
    pub(super) fn wait_within_turn(&self, now: Instant) -> Duration {
        self.time_until(1.0, now)
    }

    fn time_until(&self, tokens: f64, now: Instant) -> Duration {
        let lacking = (tokens - self.tokens).max(0.0);
        self.counted.duration_since(now) + Duration::from_secs_f64(lacking / self.refill_per_second)
    }

    fn place_of(&self, ticket: Ticket) -> usize {
        let is_behind = |other: Ticket| other.is_drift_check && !ticket.is_drift_check;
        let mut tickets = self.queue.iter().map(|(other, _)| *other);
        let place = tickets.position(|other| other == ticket || is_behind(other));
        place.unwrap_or(self.queue.len())
    }

    /// Gives `ticket` a place, or keeps the one that it has, until it is expected back.
    pub(super) fn enqueue(&mut self, ticket: Ticket, expected: Instant) {
        if !self.keep_place(ticket, expected) {
            self.queue
                .insert(self.place_of(ticket), (ticket, expected + GRACE));
        }
    }

    /// Returns whether `ticket` has a place.
    pub(super) fn keep_place(&mut self, ticket: Ticket, expected: Instant) -> bool {
        let found = self.queue.iter_mut().find(|(other, _)| *other == ticket);
        found
            .map(|(_, expires)| *expires = expected + GRACE)
            .is_some()
    }

    pub(super) fn dequeue(&mut self, ticket: Ticket) {
        self.queue.retain(|(other, _)| *other != ticket);
    }

    pub(super) fn take(&mut self, begins_turn: bool) {
        if begins_turn {
            self.turn_length += (self.taken - self.turn_length) * LATEST_TURN;
            self.taken = 0.0;
        }
        (self.tokens, self.taken) = (self.tokens - 1.0, self.taken + 1.0);
    }

    /// Takes Azure's word that no more than `tokens` are left.
    pub(super) fn lower_to(&mut self, tokens: f64) {
        self.tokens = self.tokens.min(tokens);
    }

    /// Takes Azure's word for how many are left.
    pub(super) fn set_to(&mut self, tokens: f64) {
        self.tokens = tokens;
    }

    /// Lets nothing pass before `time`, and one request then.
    pub(super) fn close_until(&mut self, time: Instant) {
        self.counted = self.counted.max(time);
        self.lower_to(1.0);
    }

    pub(super) fn is_closed(&self, now: Instant) -> bool {
        now < self.counted
    }

    pub(super) fn is_awaited(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.tokens >= self.size
    }
}
