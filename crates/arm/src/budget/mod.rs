//! The request budget of each subscription.
//!
//! It paces requests to a share of each published limit, so that Azure need not refuse any and other
//! clients get the rest. Azure keeps the real count, so the budget also follows the remaining counts that
//! Azure reports, and the `Retry-After` of a 429. Refusing a request here costs nothing, while an early
//! retry makes Azure extend the wait.
//!
//! Callers queue for a turn, not for each request. A poll is followed by a read, and one page by the next,
//! and a caller that was sent back halfway would have to repeat what it had done. That happens only
//! if the rest would overdraw the bucket, and only once, or a long turn might never end.

mod bucket;
mod limits;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::ArmErrorBody;
use crate::http::Response;
use crate::idle::IdleMap;
use crate::{ArmId, Cloud, Error};
use bucket::{Bucket, GRACE, Ticket};
use limits::{Limit, Per};

/// The wait after a 429 that has no `Retry-After`.
const DEFAULT_HOLD: Duration = Duration::from_secs(10);
/// How many of the requests that waited after a 429 may go together, if they come back late.
const HOLD_SIZE: f64 = 5.0;
/// The longest pause between two requests of one turn. One that would need more must queue again.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The part of our share that drift checks may use.
const DRIFT_CHECKS: f64 = 0.5;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// How late a caller that was sent back halfway may return.
const SECOND_TRY_LASTS: Duration = Duration::from_hours(1);

tokio::task_local! {
    static DRIFT_CHECK: ();
}

/// Marks the requests of `work` as a check of something that was in order. They wait behind all others,
/// and use at most half of the [share](crate::Options::request_share).
pub async fn as_drift_check<T>(work: impl Future<Output = T>) -> T {
    DRIFT_CHECK.scope((), work).await
}

pub(crate) fn is_drift_check() -> bool {
    DRIFT_CHECK.try_with(|()| ()).is_ok()
}

/// The kinds of request that Azure limits separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Read,
    Write,
    Delete,
    Poll,
}

impl Kind {
    /// Resource Manager's name for the bucket that this kind draws on.
    fn bucket(self) -> &'static str {
        match self {
            Self::Read | Self::Poll => "reads",
            Self::Write => "writes",
            Self::Delete => "deletes",
        }
    }
}

/// What a request is counted against.
#[derive(Clone, Copy)]
pub(crate) struct RequestInfo<'a> {
    pub(crate) cloud: &'a Cloud,
    pub(crate) client_id: &'a str,
    pub(crate) id: &'a ArmId,
    /// The type that is asked for; in a list, that of the items.
    pub(crate) resource_type: &'a str,
    pub(crate) kind: Kind,
    /// Whether it is a POST.
    pub(crate) is_action: bool,
    pub(crate) is_drift_check: bool,
}

/// One subscription of one cloud.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct SubscriptionKey(String, String);

impl RequestInfo<'_> {
    pub(crate) fn subscription_key(&self) -> SubscriptionKey {
        SubscriptionKey(
            self.cloud.resource_manager().to_owned(),
            self.id.subscription().to_lowercase(),
        )
    }

    /// The resource provider, such as `Microsoft.Network`.
    pub(crate) fn namespace(&self) -> &str {
        self.resource_type.split('/').next().unwrap_or_default()
    }

    /// Whether its answer is lost to a caller that is sent back later in the turn. A change stays made.
    fn only_asks(&self) -> bool {
        self.is_action || matches!(self.kind, Kind::Read | Kind::Poll)
    }

    fn ticket(&self) -> Ticket {
        Ticket {
            request: hash((self.id, self.resource_type, self.kind, self.is_action)),
            is_drift_check: self.is_drift_check,
        }
    }

    fn bucket_of(&self, limit: &Limit, is_for_drift_checks: bool) -> BucketKey {
        let holder = match limit.per {
            Per::Identity => hash(self.client_id.to_ascii_lowercase()),
            Per::Resource => hash(self.id),
            Per::AllIdentities | Per::Subscription => 0,
        };
        BucketKey::Share(limit.number, holder, is_for_drift_checks)
    }

    fn hold_of(&self, scope: HoldScope) -> BucketKey {
        let holder = match scope {
            HoldScope::Subscription => 0,
            HoldScope::Provider => hash(self.namespace().to_ascii_lowercase()),
            HoldScope::Resource => hash(self.id),
        };
        BucketKey::Hold(self.kind, holder)
    }

    /// The requests that share the limit behind a 429. If unclear, the whole subscription.
    fn hold_scope(&self, error_body: &ArmErrorBody) -> HoldScope {
        if !error_body.has(&["Throttled", "OperationNotAllowed", "RetryableError"]) {
            return HoldScope::Subscription;
        }
        // AKS has one limit for each call. Compute has several, and names it, as in `PutVMResource`.
        let is_aks = self
            .namespace()
            .eq_ignore_ascii_case("Microsoft.ContainerService");
        let single = is_aks && limits::of(*self).iter().any(|it| it.per == Per::Resource)
            || error_body.targets().any(|it| it.ends_with("Resource"));
        if single && self.id.has_type(self.resource_type) {
            HoldScope::Resource
        } else {
            HoldScope::Provider
        }
    }
}

/// Which requests of a subscription a 429 holds back.
#[derive(Clone, Copy)]
enum HoldScope {
    Subscription,
    Provider,
    Resource,
}

/// One bucket of a subscription. The `u64` is a hash of the identity, provider or resource that it is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum BucketKey {
    /// Our share of the limit with this number, or the part of that for drift checks.
    Share(usize, u64, bool),
    /// What a 429 holds back. It lasts until the requests that waited for its end have left.
    Hold(Kind, u64),
}

/// What one caller has been allowed.
#[derive(Default)]
pub(crate) struct Turns(Mutex<Allowed>);

#[derive(Default)]
struct Allowed {
    /// The buckets in which it has had its turn.
    buckets: Vec<BucketKey>,
    /// Whether it was sent back halfway before, and may now finish.
    is_second_try: bool,
}

struct Hold {
    /// The code of the error that started it.
    code: String,
    /// When the last request that it held back is due. Later arrivals do not prolong it.
    drained_at: Instant,
}

pub(crate) struct Budget {
    /// `None` if only Azure's answers slow requests down.
    share: Option<f64>,
    subscriptions: Mutex<IdleMap<SubscriptionKey, SubscriptionBudget>>,
}

#[derive(Default)]
struct SubscriptionBudget {
    buckets: HashMap<BucketKey, Bucket>,
    holds: HashMap<BucketKey, Hold>,
    /// The requests at which a turn was cut short, and when each is expected back.
    cut_short: HashMap<u64, Instant>,
    swept: Option<Instant>,
}

impl Budget {
    pub(crate) fn new(share: Option<f64>) -> Self {
        Self {
            share,
            subscriptions: Mutex::default(),
        }
    }

    /// Counts a request and returns the pause before it is sent, or refuses it with the time to wait.
    pub(crate) fn admit(
        &self,
        request: RequestInfo<'_>,
        turns: &Turns,
        now: Instant,
    ) -> Result<Duration, Error> {
        let (mut subscriptions, mut turns) = (self.subscriptions.lock(), turns.0.lock());
        let budget = subscriptions.touch(request.subscription_key(), now);
        budget.sweep(now);
        let (keys, ticket) = (self.buckets(budget, request, now), request.ticket());
        turns.is_second_try |= budget.cut_short.contains_key(&ticket.request);
        let may_finish = turns.is_second_try && request.only_asks();
        let mut pause = Duration::ZERO;
        for (index, key) in keys.iter().enumerate() {
            let bucket = &budget.buckets[key];
            let (has_turn, within_turn) =
                (turns.buckets.contains(key), bucket.wait_within_turn(now));
            // Without a share, Azure's own count is all there is, and nothing can be borrowed.
            let may_borrow = self.share.is_some() && within_turn <= LONGEST_PAUSE;
            if has_turn && !bucket.is_closed(now) && (may_borrow || may_finish) {
                pause = pause.max(within_turn.min(LONGEST_PAUSE));
                continue;
            }
            let wait = bucket.wait(ticket, now);
            if !wait.is_zero() {
                if may_finish || has_turn && request.only_asks() {
                    budget.cut_short.insert(ticket.request, now + wait);
                }
                budget.enqueue(&keys, index, ticket, now + wait);
                return Err(budget.refuse(key, request, wait, now));
            }
        }
        budget.cut_short.remove(&ticket.request);
        for key in keys {
            let begins_turn = !turns.buckets.contains(&key);
            turns.buckets.extend(begins_turn.then_some(key));
            if let Some(bucket) = budget.buckets.get_mut(&key) {
                bucket.dequeue(ticket);
                bucket.take(begins_turn);
            }
        }
        Ok(pause)
    }

    /// The buckets that `request` draws on, each up to date: holds first, and then the slowest.
    fn buckets(
        &self,
        budget: &mut SubscriptionBudget,
        request: RequestInfo<'_>,
        now: Instant,
    ) -> Vec<BucketKey> {
        let scopes = [
            HoldScope::Resource,
            HoldScope::Provider,
            HoldScope::Subscription,
        ];
        let mut keys = Vec::from(scopes.map(|scope| request.hold_of(scope)));
        keys.retain(|key| budget.is_held(key, now));
        for limit in limits::of(request) {
            let for_drift_checks = request.is_drift_check.then_some((true, DRIFT_CHECKS));
            for (is_for_drift_checks, part) in for_drift_checks.into_iter().chain([(false, 1.0)]) {
                let key = request.bucket_of(&limit, is_for_drift_checks);
                if let Some(share) = self.share.map(|share| share * part) {
                    let (size, refill) = (limit.size * share, limit.refill_per_second * share);
                    let new = || Bucket::full(size, refill, now);
                    budget.buckets.entry(key).or_insert_with(new);
                }
                if let Some(bucket) = budget.buckets.get_mut(&key) {
                    bucket.advance(now);
                    keys.push(key);
                }
            }
        }
        keys
    }

    /// Follows Azure's count of remaining requests, if `response` has one.
    pub(crate) fn record(&self, request: RequestInfo<'_>, response: &Response, now: Instant) {
        let Some(left) = response.remaining(request.kind.bucket()).map(f64::from) else {
            return;
        };
        let limit = limits::of_resource_manager(request);
        let mut subscriptions = self.subscriptions.lock();
        let buckets = &mut subscriptions.touch(request.subscription_key(), now).buckets;
        let unpaced = || Bucket::full(f64::INFINITY, limit.refill_per_second, now);
        let key = request.bucket_of(&limit, false);
        match self.share {
            None => (buckets.entry(key).or_insert_with(unpaced).advance(now)).set_to(left),
            Some(share) => {
                let for_others = limit.size * (1.0 - share).max(0.0);
                if let Some(bucket) = buckets.get_mut(&key) {
                    bucket.advance(now).lower_to((left - for_others).max(0.0));
                }
            }
        }
    }

    /// Holds back the requests that share the limit which `throttled` ran into, and returns that
    /// error with the wait filled in.
    pub(crate) fn hold(
        &self,
        request: RequestInfo<'_>,
        error_body: &ArmErrorBody,
        throttled: Error,
        now: Instant,
    ) -> Error {
        let until = now + throttled.retry_after().unwrap_or(DEFAULT_HOLD);
        let scope = request.hold_scope(error_body);
        let per = match scope {
            HoldScope::Subscription => Per::Identity,
            HoldScope::Provider => Per::Subscription,
            HoldScope::Resource => Per::Resource,
        };
        let spent = limits::of(request).into_iter().find(|it| it.per == per);
        let mut subscriptions = self.subscriptions.lock();
        let budget = subscriptions.touch(request.subscription_key(), now);
        // Others have used what we counted on.
        let counted = spent.and_then(|it| budget.buckets.get_mut(&request.bucket_of(&it, false)));
        if let Some(bucket) = counted {
            bucket.advance(now).lower_to(1.0);
        }
        let limit = spent.unwrap_or_else(|| limits::of_resource_manager(request));
        let refill = limit.refill_per_second * self.share.unwrap_or(1.0);
        let (key, ticket) = (request.hold_of(scope), request.ticket());
        let new = || Bucket::full(HOLD_SIZE, refill, now);
        let hold = budget.buckets.entry(key).or_insert_with(new).advance(now);
        hold.close_until(until);
        let wait = hold.wait(ticket, now);
        hold.enqueue(ticket, now + wait);
        let (code, earlier) = (throttled.code().to_owned(), budget.holds.get(&key));
        let drained_at = earlier.map_or(now, |it| it.drained_at).max(now + wait);
        budget.holds.insert(key, Hold { code, drained_at });
        throttled.with_retry_after(Some(wait))
    }
}

impl SubscriptionBudget {
    /// Ends a hold whose time is over, and for which no request waits any more.
    fn is_held(&mut self, key: &BucketKey, now: Instant) -> bool {
        let Some(hold) = self.buckets.get_mut(key) else {
            return false;
        };
        let is_draining = (self.holds.get(key)).is_some_and(|it| now < it.drained_at + GRACE);
        let is_held = hold.advance(now).is_closed(now) || hold.is_awaited() && is_draining;
        if !is_held {
            self.buckets.remove(key);
            self.holds.remove(key);
        }
        is_held
    }

    /// Queues a request for the bucket at `index`. It keeps its place in the slower ones before that. A
    /// place in a faster one would hold a token for all of the long wait.
    fn enqueue(&mut self, keys: &[BucketKey], index: usize, ticket: Ticket, expected: Instant) {
        for (other, key) in keys.iter().enumerate() {
            match (self.buckets.get_mut(key), other.cmp(&index)) {
                (Some(bucket), std::cmp::Ordering::Less) => _ = bucket.keep_place(ticket, expected),
                (Some(bucket), std::cmp::Ordering::Equal) => bucket.enqueue(ticket, expected),
                (Some(bucket), std::cmp::Ordering::Greater) => bucket.dequeue(ticket),
                (None, _) => {}
            }
        }
    }

    fn refuse(
        &mut self,
        key: &BucketKey,
        request: RequestInfo<'_>,
        wait: Duration,
        now: Instant,
    ) -> Error {
        let hold = self.holds.get_mut(key);
        match hold.filter(|_| self.buckets[key].is_closed(now)) {
            Some(hold) => {
                hold.drained_at = hold.drained_at.max(now + wait);
                // Not the cause's message: it may name a resource of another tenant's cluster.
                Error::held(&hold.code, wait)
            }
            None => Error::queued(request.kind.bucket(), wait),
        }
    }

    /// Drops the buckets that a new one would equal, since there is one for each resource.
    fn sweep(&mut self, now: Instant) {
        if self.swept.is_none_or(|last| now >= last + SWEEP_INTERVAL) {
            self.swept = Some(now);
            let is_in_use = |bucket: &mut Bucket| !bucket.is_full() || bucket.is_awaited();
            self.buckets
                .retain(|_, bucket| is_in_use(bucket.advance(now)));
            self.holds.retain(|key, _| self.buckets.contains_key(key));
            self.cut_short.retain(|_, at| now < *at + SECOND_TRY_LASTS);
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
