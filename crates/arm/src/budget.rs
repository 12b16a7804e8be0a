//! The request budget of each subscription.
//!
//! Azure keeps the real count, and other clients draw on it too, so the budget follows what Azure
//! reports instead of assuming limits: it pauses briefly when the remaining count runs out, and for
//! as long as it is told after a 429. Refusing here costs nothing, while an early retry earns a
//! longer wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::ArmErrorBody;
use crate::http::Answer;
use crate::idle::IdleMap;
use crate::{ArmId, Cloud, Error};

/// For a throttling answer that names no wait.
const DEFAULT_HOLD: Duration = Duration::from_secs(10);
/// Lets a few requests' worth flow back, so that callers do not queue up for each single one.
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
pub(crate) struct Charge<'a> {
    pub(crate) cloud: &'a Cloud,
    pub(crate) id: &'a ArmId,
    /// The type that is asked for; in a list, that of the items.
    pub(crate) resource_type: &'a str,
    pub(crate) kind: Kind,
}

/// One subscription of one cloud.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Account(String, String);

impl Charge<'_> {
    pub(crate) fn account(&self) -> Account {
        Account(
            self.cloud.resource_manager().to_owned(),
            self.id.subscription().to_lowercase(),
        )
    }

    /// The resource provider, such as `Microsoft.Network`.
    pub(crate) fn namespace(&self) -> &str {
        self.resource_type.split('/').next().unwrap_or_default()
    }

    fn provider(&self) -> Reach {
        Reach::Provider(self.namespace().to_ascii_lowercase())
    }

    /// How far the limit behind a throttling answer reaches. In doubt, the whole subscription.
    fn reach(&self, error_body: &ArmErrorBody) -> Reach {
        if !error_body.has(&["Throttled", "OperationNotAllowed", "RetryableError"]) {
            return Reach::Subscription;
        }
        // AKS counts these for each cluster or pool. Compute names the policy, as in `PutVMResource`.
        let aks_counts_singly = match self.resource_type.to_ascii_lowercase().as_str() {
            "microsoft.containerservice/managedclusters" => {
                matches!(self.kind, Kind::Read | Kind::Write)
            }
            "microsoft.containerservice/managedclusters/agentpools" => self.kind == Kind::Write,
            _ => false,
        };
        let single = aks_counts_singly
            || error_body
                .targets()
                .any(|policy| policy.ends_with("Resource"));
        if single && self.id.has_type(self.resource_type) {
            Reach::Resource(self.id.clone())
        } else {
            self.provider()
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Reach {
    Subscription,
    Provider(String),
    Resource(ArmId),
}

#[derive(Default)]
pub(crate) struct Budget(Mutex<IdleMap<Account, Ledger>>);

#[derive(Default)]
struct Ledger {
    /// The end of each wait, and the error that began it.
    holds: HashMap<(Kind, Reach), (Instant, Error)>,
    /// The requests left in each bucket when Azure last said so, less those sent since.
    remaining: HashMap<&'static str, (Instant, f64)>,
}

impl Budget {
    /// Counts a request, or refuses it with the time to wait.
    pub(crate) fn admit(&self, charge: Charge<'_>, now: Instant) -> Result<(), Error> {
        let mut ledgers = self.0.lock();
        let ledger = ledgers.touch(charge.account(), now);
        ledger.holds.retain(|_, (until, _)| *until > now);
        let longest = [
            Reach::Subscription,
            charge.provider(),
            Reach::Resource(charge.id.clone()),
        ]
        .into_iter()
        .filter_map(|reach| ledger.holds.get(&(charge.kind, reach)))
        .max_by_key(|(until, _)| until);
        if let Some((until, cause)) = longest {
            // Not the cause's message: it may name a resource of another tenant's cluster.
            let message =
                "Azure is throttling such requests in this subscription, so this one was not sent";
            return Err(Error::throttled(cause.code(), message, *until - now));
        }

        let (bucket, refill) = charge.kind.bucket();
        if let Some((reported, left)) = ledger.remaining.get_mut(bucket) {
            if *left + refill * now.duration_since(*reported).as_secs_f64() < 1.0 {
                let message = format!(
                    "the subscription has no {bucket} left for the moment, so this request was not sent"
                );
                return Err(Error::throttled(
                    "RequestBudgetSpent",
                    &message,
                    REFILL_PAUSE,
                ));
            }
            *left -= 1.0;
        }
        Ok(())
    }

    /// Takes over Azure's own count, if `answer` has one.
    pub(crate) fn note(&self, charge: Charge<'_>, answer: &Answer, now: Instant) {
        let (bucket, _) = charge.kind.bucket();
        if let Some(left) = answer.remaining(bucket) {
            self.0
                .lock()
                .touch(charge.account(), now)
                .remaining
                .insert(bucket, (now, left.into()));
        }
    }

    /// Holds back the requests that share the limit which `throttled` ran into, and returns that
    /// error with the wait filled in.
    pub(crate) fn hold(
        &self,
        charge: Charge<'_>,
        error_body: &ArmErrorBody,
        throttled: Error,
        now: Instant,
    ) -> Error {
        let wait = throttled.retry_after().unwrap_or(DEFAULT_HOLD);
        let mut ledgers = self.0.lock();
        let holds = &mut ledgers.touch(charge.account(), now).holds;
        let (until, _) = holds
            .entry((charge.kind, charge.reach(error_body)))
            .or_insert_with(|| (now, throttled.clone()));
        *until = (*until).max(now + wait);
        throttled.with_retry_after(Some(*until - now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn with_charge(test: impl FnOnce(&Budget, Charge<'_>, Instant)) {
        let (cloud, id) = (Cloud::public(), ArmId::group("sub", "demo").unwrap());
        let charge = Charge {
            cloud: &cloud,
            id: &id,
            resource_type: &id.resource_type(),
            kind: Kind::Write,
        };
        test(&Budget::default(), charge, Instant::now());
    }

    #[test]
    fn a_hold_lasts_as_long_as_the_longest_wait_that_azure_named() {
        with_charge(|budget, charge, start| {
            let hold = |headers| {
                let answer = Answer::of(429, headers, "");
                let error_body = ArmErrorBody::from_answer(&answer);
                budget
                    .hold(charge, &error_body, error_body.refusal(&answer, &[]), start)
                    .retry_after()
            };
            assert_eq!(hold(&[]), Some(DEFAULT_HOLD));
            assert_eq!(hold(&[("retry-after", "120")]), Some(120 * SECOND));
            assert_eq!(hold(&[("retry-after", "5")]), Some(120 * SECOND));

            assert_eq!(
                budget
                    .admit(charge, start + 119 * SECOND)
                    .unwrap_err()
                    .retry_after(),
                Some(SECOND)
            );
            assert!(budget.admit(charge, start + 120 * SECOND).is_ok());
        });
    }

    #[test]
    fn requests_stop_short_of_the_count_that_azure_reports() {
        with_charge(|budget, charge, start| {
            let admitted = |charge, now| {
                (0..500)
                    .filter(|_| budget.admit(charge, now).is_ok())
                    .count()
            };
            assert_eq!(admitted(charge, start), 500);

            let counts = [
                ("x-ms-ratelimit-remaining-subscription-writes", "3"),
                (
                    "x-ms-ratelimit-remaining-subscription-global-writes",
                    "2999",
                ),
            ];
            budget.note(charge, &Answer::of(200, &counts, ""), start);
            assert_eq!(admitted(charge, start), 3);
            assert_eq!(admitted(charge, start + SECOND), 10);
            assert_eq!(
                admitted(
                    Charge {
                        kind: Kind::Delete,
                        ..charge
                    },
                    start
                ),
                500
            );
            assert_eq!(
                admitted(
                    Charge {
                        cloud: &Cloud::china(),
                        ..charge
                    },
                    start
                ),
                500
            );
        });
    }
}
