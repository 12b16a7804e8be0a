//! The request limits that Microsoft publishes for Resource Manager, Network, Compute and AKS.

use super::{Kind, RequestInfo};

/// A token bucket of Azure's.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    /// Tells it from the other limits.
    pub(super) number: usize,
    pub(super) per: Per,
    pub(super) size: f64,
    pub(super) refill_per_second: f64,
}

/// Who has a bucket of their own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Per {
    /// Each identity in a subscription. These are Resource Manager's own limits.
    Identity,
    /// All identities of a subscription together, also at Resource Manager.
    AllIdentities,
    /// A subscription, at one resource provider.
    Subscription,
    Resource,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Get,
    List,
    Poll,
    Put,
    Action,
    Delete,
}

use Call::{Action, Delete, Get, List, Poll, Put};
use Per::{Resource, Subscription};

const NETWORK: &str = "microsoft.network/";
const VM: &str = "microsoft.compute/virtualmachines";
const SCALE_SET: &str = "microsoft.compute/virtualmachinescalesets";
const INSTANCE: &str = "microsoft.compute/virtualmachinescalesets/virtualmachines";
const AKS: &str = "microsoft.containerservice/";
const CLUSTER: &str = "microsoft.containerservice/managedclusters";
const POOL: &str = "microsoft.containerservice/managedclusters/agentpools";

/// A type, or with a final `/` all types of a provider; the calls that count; the bucket's size, and
/// its refill in a minute.
type Row = (&'static str, &'static [Call], Per, u32, u32);

const PROVIDERS: &[Row] = &[
    (NETWORK, &[Put, Delete], Subscription, 1000, 200),
    (NETWORK, &[Get, List, Poll], Subscription, 10_000, 2000),
    (VM, &[Put, Action], Resource, 12, 4),
    (VM, &[Delete], Resource, 12, 4),
    (VM, &[Get], Resource, 36, 12),
    (VM, &[Poll], Resource, 45, 15),
    (VM, &[Put, Action], Subscription, 1500, 500),
    (VM, &[Delete], Subscription, 1500, 500),
    (VM, &[Get], Subscription, 24_000, 8000),
    (VM, &[List], Subscription, 900, 300),
    (VM, &[Poll], Subscription, 15_000, 5000),
    (SCALE_SET, &[Put], Resource, 12, 4),
    (SCALE_SET, &[Delete], Resource, 12, 4),
    (SCALE_SET, &[Get], Resource, 36, 12),
    (SCALE_SET, &[Put], Subscription, 1500, 500),
    (SCALE_SET, &[Delete], Subscription, 525, 175),
    (SCALE_SET, &[Get], Subscription, 2400, 800),
    (SCALE_SET, &[List], Subscription, 1080, 360),
    (INSTANCE, &[Put, Delete], Resource, 12, 4),
    (CLUSTER, &[Put], Resource, 20, 1),
    (POOL, &[Put], Resource, 20, 1),
    (CLUSTER, &[Get], Resource, 60, 60),
    (CLUSTER, &[List], Subscription, 500, 60),
    (AKS, &[Poll], Subscription, 200, 120),
];

/// AKS counts here whatever has no row above, such as the GET of a pool and credentials.
const REST_OF_AKS: Row = (AKS, &[], Subscription, 60, 60);
/// All identities of a subscription get this many times the limit of one.
const IDENTITIES: f64 = 15.0;

/// Every limit that `request` counts against, the one that refills most slowly first.
pub(super) fn of(request: RequestInfo<'_>) -> Vec<Limit> {
    let (call, arm_type) = (call(request), request.resource_type.to_ascii_lowercase());
    let applies = |(_, (types, calls, ..)): &(usize, &Row)| {
        let is_type = arm_type == *types || types.ends_with('/') && arm_type.starts_with(types);
        is_type && calls.contains(&call)
    };
    let mut rows = Vec::from_iter(PROVIDERS.iter().enumerate().filter(applies));
    if rows.is_empty() && arm_type.starts_with(AKS) {
        rows.push((PROVIDERS.len(), &REST_OF_AKS));
    }
    let limit = |(number, &(_, _, per, size, refill)): (usize, &Row)| Limit {
        number,
        per,
        size: size.into(),
        refill_per_second: f64::from(refill) / 60.0,
    };
    let mut limits = Vec::from_iter(rows.into_iter().map(limit));
    let own = of_resource_manager(request);
    let shared = Limit {
        per: Per::AllIdentities,
        size: own.size * IDENTITIES,
        refill_per_second: own.refill_per_second * IDENTITIES,
        ..own
    };
    limits.extend([own, shared]);
    limits.sort_by(|a, b| a.refill_per_second.total_cmp(&b.refill_per_second));
    limits
}

/// The limit on one identity's reads, writes or deletes. The national clouds count by the hour.
pub(super) fn of_resource_manager(request: RequestInfo<'_>) -> Limit {
    let (offset, size, refill, hourly) = match request.kind {
        Kind::Read | Kind::Poll => (1, 250.0, 25.0, 12_000.0),
        Kind::Write => (2, 200.0, 10.0, 1200.0),
        Kind::Delete => (3, 200.0, 10.0, 15_000.0),
    };
    let (size, refill_per_second) = match request.cloud.is_national() {
        true => (hourly, hourly / 3600.0),
        false => (size, refill),
    };
    Limit {
        number: PROVIDERS.len() + offset,
        per: Per::Identity,
        size,
        refill_per_second,
    }
}

fn call(request: RequestInfo<'_>) -> Call {
    match request.kind {
        Kind::Read if request.id.has_type(request.resource_type) => Get,
        Kind::Read => List,
        Kind::Poll => Poll,
        Kind::Write if request.is_action => Action,
        Kind::Write => Put,
        Kind::Delete => Delete,
    }
}
