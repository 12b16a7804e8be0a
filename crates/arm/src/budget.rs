//! The request budget of each subscription.
//!
//! Azure keeps the real count, and other clients use it up too, so the budget follows what Azure
//! reports instead of assuming limits. It pauses briefly when the remaining count runs out, and for the
//! `Retry-After` time after a 429. Refusing a request here costs nothing, while an early retry makes
//! Azure extend the wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::ArmErrorBody;
use crate::http::Response;
use crate::idle::IdleMap;
use crate::{ArmId, Cloud, Error};

/// The wait after a 429 that has no `Retry-After`.
const DEFAULT_HOLD: Duration = Duration::from_secs(10);
/// Long enough for Azure to refill several requests, so that callers do not wait for each single one.
const REFILL_PAUSE: Duration = Duration::from_secs(1);

/// The kinds of request that Azure limits separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Read,
    Write,
    Delete,
    Poll,
}

impl Kind {
    /// The Resource Manager bucket that this kind draws on, and its published refill per second.
    fn bucket(self) -> (&'static str, f64) {
        match self {
            Self::Read | Self::Poll => ("reads", 25.0),
            Self::Write => ("writes", 10.0),
            Self::Delete => ("deletes", 10.0),
        }
    }
}

/// What a request is counted against.
#[derive(Clone, Copy)]
pub(crate) struct RequestInfo<'a> {
    pub(crate) cloud: &'a Cloud,
    pub(crate) id: &'a ArmId,
    /// The type that is asked for; in a list, that of the items.
    pub(crate) resource_type: &'a str,
    pub(crate) kind: Kind,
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

    fn provider(&self) -> LimitScope {
        LimitScope::Provider(self.namespace().to_ascii_lowercase())
    }

    /// The requests that share the limit behind a 429. If unclear, the whole subscription.
    fn limit_scope(&self, error_body: &ArmErrorBody) -> LimitScope {
        if !error_body.has(&["Throttled", "OperationNotAllowed", "RetryableError"]) {
            return LimitScope::Subscription;
        }
        // AKS counts these for each cluster or pool. Compute names the policy, as in `PutVMResource`.
        let aks_limits_each_resource = match self.resource_type.to_ascii_lowercase().as_str() {
            "microsoft.containerservice/managedclusters" => {
                matches!(self.kind, Kind::Read | Kind::Write)
            }
            "microsoft.containerservice/managedclusters/agentpools" => self.kind == Kind::Write,
            _ => false,
        };
        let is_per_resource = |policy: &str| policy.ends_with("Resource");
        let single = aks_limits_each_resource || error_body.targets().any(is_per_resource);
        if single && self.id.has_type(self.resource_type) {
            LimitScope::Resource(self.id.clone())
        } else {
            self.provider()
        }
    }
}

/// Which requests of a subscription a 429 holds back.
#[derive(PartialEq, Eq, Hash)]
enum LimitScope {
    Subscription,
    Provider(String),
    Resource(ArmId),
}

#[derive(Default)]
pub(crate) struct Budget(Mutex<IdleMap<SubscriptionKey, SubscriptionBudget>>);

#[derive(Default)]
struct SubscriptionBudget {
    /// When each wait ends, and the error that started it.
    holds: HashMap<(Kind, LimitScope), (Instant, Error)>,
    /// The requests left in each bucket when Azure last said so, less those sent since.
    remaining: HashMap<&'static str, (Instant, f64)>,
}

impl Budget {
    /// Counts a request, or refuses it with the time to wait.
    pub(crate) fn admit(&self, request: RequestInfo<'_>, now: Instant) -> Result<(), Error> {
        let mut budgets = self.0.lock();
        let budget = budgets.touch(request.subscription_key(), now);
        budget.holds.retain(|_, (until, _)| *until > now);
        let resource = LimitScope::Resource(request.id.clone());
        let longest = [LimitScope::Subscription, request.provider(), resource]
            .into_iter()
            .filter_map(|scope| budget.holds.get(&(request.kind, scope)))
            .max_by_key(|(until, _)| until);
        if let Some((until, cause)) = longest {
            // Do not reuse the cause's message: it may name a resource of another tenant's cluster.
            let message =
                "Azure is throttling such requests in this subscription, so this one was not sent";
            return Err(Error::throttled(cause.code(), message, *until - now));
        }

        let (bucket, refill) = request.kind.bucket();
        if let Some((reported, left)) = budget.remaining.get_mut(bucket) {
            if *left + refill * now.duration_since(*reported).as_secs_f64() < 1.0 {
                let message = format!(
                    "the subscription has no {bucket} left for the moment, so this request was not sent"
                );
                let error = Error::throttled("RequestBudgetSpent", &message, REFILL_PAUSE);
                return Err(error);
            }
            *left -= 1.0;
        }
        Ok(())
    }

    /// Records Azure's count of remaining requests, if `response` has one.
    pub(crate) fn record(&self, request: RequestInfo<'_>, response: &Response, now: Instant) {
        let (bucket, _) = request.kind.bucket();
        if let Some(left) = response.remaining(bucket) {
            let mut budgets = self.0.lock();
            let budget = budgets.touch(request.subscription_key(), now);
            budget.remaining.insert(bucket, (now, left.into()));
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
        let wait = throttled.retry_after().unwrap_or(DEFAULT_HOLD);
        let mut budgets = self.0.lock();
        let holds = &mut budgets.touch(request.subscription_key(), now).holds;
        let (until, _) = holds
            .entry((request.kind, request.limit_scope(error_body)))
            .or_insert_with(|| (now, throttled.clone()));
        *until = (*until).max(now + wait);
        throttled.with_retry_after(Some(*until - now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn with_request(test: impl FnOnce(&Budget, RequestInfo<'_>, Instant)) {
        let (cloud, id) = (Cloud::public(), ArmId::group("sub", "demo").unwrap());
        let request = RequestInfo {
            cloud: &cloud,
            id: &id,
            resource_type: &id.resource_type(),
            kind: Kind::Write,
        };
        test(&Budget::default(), request, Instant::now());
    }

    #[test]
    fn a_hold_lasts_as_long_as_the_longest_wait_that_azure_named() {
        with_request(|budget, request, start| {
            let hold = |headers| {
                let response = Response::of(429, headers, "");
                let error_body = ArmErrorBody::from_response(&response);
                budget
                    .hold(
                        request,
                        &error_body,
                        error_body.refusal(&response, &[]),
                        start,
                    )
                    .retry_after()
            };
            assert_eq!(hold(&[]), Some(DEFAULT_HOLD));
            assert_eq!(hold(&[("retry-after", "120")]), Some(120 * SECOND));
            assert_eq!(hold(&[("retry-after", "5")]), Some(120 * SECOND));

            assert_eq!(
                budget
                    .admit(request, start + 119 * SECOND)
                    .unwrap_err()
                    .retry_after(),
                Some(SECOND)
            );
            assert!(budget.admit(request, start + 120 * SECOND).is_ok());
        });
    }

    #[test]
    fn requests_stop_short_of_the_count_that_azure_reports() {
        with_request(|budget, request, start| {
            let admitted = |request, now| {
                (0..500)
                    .filter(|_| budget.admit(request, now).is_ok())
                    .count()
            };
            assert_eq!(admitted(request, start), 500);

            let counts = [
                ("x-ms-ratelimit-remaining-subscription-writes", "3"),
                (
                    "x-ms-ratelimit-remaining-subscription-global-writes",
                    "2999",
                ),
            ];
            budget.record(request, &Response::of(200, &counts, ""), start);
            assert_eq!(admitted(request, start), 3);
            assert_eq!(admitted(request, start + SECOND), 10);
            assert_eq!(
                admitted(
                    RequestInfo {
                        kind: Kind::Delete,
                        ..request
                    },
                    start
                ),
                500
            );
            assert_eq!(
                admitted(
                    RequestInfo {
                        cloud: &Cloud::china(),
                        ..request
                    },
                    start
                ),
                500
            );
        });
    }
}
