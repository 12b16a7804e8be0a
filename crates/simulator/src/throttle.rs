//! The request limits that Microsoft publishes, as token buckets.

use std::collections::HashMap;
use std::time::Instant;

use crate::arm::Route;
use crate::wire::{ErrorFormat, Failure, Outcome};
use crate::{Call, Cloud};

const READS: &[Call] = &[Call::Get, Call::Poll];
const WRITES: &[Call] = &[Call::Put, Call::Patch, Call::Post];
const DELETES: &[Call] = &[Call::Delete];
const CHANGES: &[Call] = &[Call::Put, Call::Patch, Call::Delete];
const UPDATES: &[Call] = &[Call::Put, Call::Patch];
const GETS: &[Call] = &[Call::Get];
const POLLS: &[Call] = &[Call::Poll];
const ALL: &[Call] = &[Call::Get, Call::Put, Call::Patch, Call::Delete, Call::Post];

const VM: &str = "microsoft.compute/virtualmachines";
const SCALE_SET: &str = "microsoft.compute/virtualmachinescalesets";
const INSTANCE: &str = "microsoft.compute/virtualmachinescalesets/virtualmachines";
const CLUSTER: &str = "microsoft.containerservice/managedclusters";
const POOL: &str = "microsoft.containerservice/managedclusters/agentpools";

#[derive(Clone, Copy, PartialEq)]
enum Per {
    Resource,
    /// One bucket per subscription, for list calls.
    Lists,
    Subscription,
    /// One bucket per subscription, for calls that no earlier row of the provider has counted.
    Rest,
}

/// A type (or a type prefix ending in `/`), the calls counted, the bucket's scope, its size, and its
/// refill per minute.
type Limit = (&'static str, &'static [Call], Per, f64, f64);

const PUBLIC_ARM: [(&str, &[Call], f64, f64); 3] = [
    (
        "x-ms-ratelimit-remaining-subscription-reads",
        READS,
        250.0,
        1500.0,
    ),
    (
        "x-ms-ratelimit-remaining-subscription-writes",
        WRITES,
        200.0,
        600.0,
    ),
    (
        "x-ms-ratelimit-remaining-subscription-deletes",
        DELETES,
        200.0,
        600.0,
    ),
];

/// The hourly limits for reads, writes and deletes in the US Government and China clouds.
const HOURLY: [f64; 3] = [12_000.0, 1200.0, 15_000.0];

const PROVIDERS: &[Limit] = &[
    (
        "microsoft.network/",
        CHANGES,
        Per::Subscription,
        1000.0,
        200.0,
    ),
    (
        "microsoft.network/",
        READS,
        Per::Subscription,
        10_000.0,
        2000.0,
    ),
    (VM, UPDATES, Per::Resource, 12.0, 4.0),
    (VM, DELETES, Per::Resource, 12.0, 4.0),
    (VM, GETS, Per::Resource, 36.0, 12.0),
    (VM, POLLS, Per::Resource, 45.0, 15.0),
    (VM, UPDATES, Per::Subscription, 1500.0, 500.0),
    (VM, DELETES, Per::Subscription, 1500.0, 500.0),
    (VM, GETS, Per::Subscription, 24_000.0, 8000.0),
    (VM, GETS, Per::Lists, 900.0, 300.0),
    (VM, POLLS, Per::Subscription, 15_000.0, 5000.0),
    (SCALE_SET, UPDATES, Per::Resource, 12.0, 4.0),
    (SCALE_SET, DELETES, Per::Resource, 12.0, 4.0),
    (SCALE_SET, GETS, Per::Resource, 36.0, 12.0),
    (SCALE_SET, UPDATES, Per::Subscription, 1500.0, 500.0),
    (SCALE_SET, DELETES, Per::Subscription, 525.0, 175.0),
    (SCALE_SET, GETS, Per::Subscription, 2400.0, 800.0),
    (SCALE_SET, GETS, Per::Lists, 1080.0, 360.0),
    (INSTANCE, CHANGES, Per::Resource, 12.0, 4.0),
    (CLUSTER, &[Call::Put], Per::Resource, 20.0, 1.0),
    (POOL, &[Call::Put], Per::Resource, 20.0, 1.0),
    (CLUSTER, GETS, Per::Resource, 60.0, 60.0),
    (CLUSTER, GETS, Per::Lists, 500.0, 60.0),
    (
        "microsoft.containerservice/",
        POLLS,
        Per::Subscription,
        200.0,
        120.0,
    ),
    ("microsoft.containerservice/", ALL, Per::Rest, 60.0, 60.0),
];

#[derive(Default)]
pub(crate) struct Throttle {
    /// Tokens left, and when they were counted.
    buckets: HashMap<(Cloud, String), (f64, Instant)>,
}

impl Throttle {
    /// Spends the request's tokens, and returns the header that says how many ARM has left.
    pub(crate) fn admit(
        &mut self,
        cloud: Cloud,
        client: &str,
        route: &Route,
    ) -> Outcome<Option<(&'static str, String)>> {
        let subscription = route.subject.subscription().unwrap_or_default();
        let mut remaining = None;
        for ((header, calls, size, refill), hourly) in PUBLIC_ARM.into_iter().zip(HOURLY) {
            if calls.contains(&route.call) {
                let (size, refill) = if cloud == Cloud::Public {
                    (size, refill)
                } else {
                    (hourly, hourly / 60.0)
                };
                let left = self.take(
                    cloud,
                    format!("{header} {client} {}", subscription.key()),
                    size,
                    refill,
                );
                remaining = Some((header, left.map_err(by_arm)?.to_string()));
            }
        }
        let resource_type = route.subject_type.to_lowercase();
        let mut counted = false;
        for (row, &(types, calls, per, size, refill)) in PROVIDERS.iter().enumerate() {
            let is_type = resource_type == types
                || (types.ends_with('/') && resource_type.starts_with(types));
            let owner = match per {
                _ if !is_type || !calls.contains(&route.call) => continue,
                Per::Resource if !route.is_list() => &route.subject,
                Per::Lists if route.is_list() => &subscription,
                Per::Rest if !counted => &subscription,
                Per::Subscription => &subscription,
                _ => continue,
            };
            counted = true;
            self.take(cloud, format!("{row} {}", owner.key()), size, refill)
                .map_err(|wait| by_provider(types, wait))?;
        }
        Ok(remaining)
    }

    /// Takes a token. Returns the tokens left or, as the error, the seconds until one is available.
    fn take(
        &mut self,
        cloud: Cloud,
        bucket: String,
        size: f64,
        refill_per_minute: f64,
    ) -> Result<u64, u64> {
        let (now, refill) = (Instant::now(), refill_per_minute / 60.0);
        let (tokens, counted) = self.buckets.entry((cloud, bucket)).or_insert((size, now));
        *tokens = size.min(*tokens + now.duration_since(*counted).as_secs_f64() * refill);
        *counted = now;
        if *tokens < 1.0 {
            return Err(((1.0 - *tokens) / refill).ceil() as u64);
        }
        *tokens -= 1.0;
        Ok(*tokens as u64)
    }
}

pub(crate) fn by_arm(seconds: u64) -> Failure {
    Failure::gateway(429, "SubscriptionRequestsThrottled", too_many(seconds))
        .retry_after(Some(seconds))
}

fn by_provider(types: &str, seconds: u64) -> Failure {
    let failure = |code| Failure::new(429, code, too_many(seconds)).retry_after(Some(seconds));
    match types.split('/').next() {
        Some("microsoft.compute") => failure("OperationNotAllowed").detail("TooManyRequests"),
        Some("microsoft.containerservice") => failure("Throttled").with_format(ErrorFormat::Aks),
        _ => failure("TooManyRequests").with_format(ErrorFormat::Network),
    }
}

fn too_many(seconds: u64) -> String {
    format!("Too many requests of this kind. Try again in {seconds} seconds.")
}
