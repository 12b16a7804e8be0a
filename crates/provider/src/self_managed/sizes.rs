//! The sizes and the quota of each region, fetched once for all that use its subscription.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use capz_api::infrastructure::VmSpec;
use capz_arm::{ArmId, Cloud};
use capz_plan::kinds::self_managed::sizes::{Catalogue, Demand, Quota, Unfit, region_name};
use capz_runtime::Backoff;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::credentials::Access;
use crate::driver::Run;
use crate::stall::{Problem, retry_delay};

const CATALOGUE_LASTS: Duration = Duration::from_secs(24 * 3600);
/// While it refuses a machine, since the user may be asking Azure for access to the size.
const DOUBTED_CATALOGUE_LASTS: Duration = Duration::from_secs(15 * 60);
/// While that refusal is new, since the size may have come after the list was read.
const NEWLY_DOUBTED_CATALOGUE_LASTS: Duration = Duration::from_secs(10);
const REFUSAL_IS_NEW: Duration = Duration::from_secs(20);
/// Long enough to serve all the machines of one scale-up.
const QUOTA_LASTS: Duration = Duration::from_secs(15);

/// One for the whole manager.
#[derive(Default)]
pub(crate) struct Regions {
    catalogues: Shelf<Catalogue>,
    quotas: Shelf<Quota>,
    /// Since when each size has been refused.
    refused: Mutex<HashMap<String, Instant>>,
}

impl Regions {
    /// How old a list may be that refuses `size`. The first refusal rests on a new one.
    fn doubted_catalogue_lasts(&self, size: &str) -> Duration {
        let mut refused = self.refused.lock();
        refused.retain(|_, since| since.elapsed() < CATALOGUE_LASTS);
        match refused.get(&size.to_lowercase()) {
            Some(since) if since.elapsed() < REFUSAL_IS_NEW => NEWLY_DOUBTED_CATALOGUE_LASTS,
            Some(_) => DOUBTED_CATALOGUE_LASTS,
            None => {
                refused.insert(size.to_lowercase(), Instant::now());
                Duration::ZERO
            }
        }
    }
}

/// The sizes that `location` offers to the subscription of `access`.
pub(super) async fn catalogue(
    run: &Run<'_>,
    access: &Access,
    location: &str,
) -> Result<Arc<Catalogue>, Problem> {
    catalogue_within(run, access, location, CATALOGUE_LASTS).await
}

/// Refuses machines that Azure would refuse, for their size, their zones or the quota.
pub(super) async fn check(
    run: &Run<'_>,
    access: &Access,
    location: &str,
    demand: &Demand<'_>,
) -> Result<(), Problem> {
    let mut catalogue = catalogue(run, access, location).await?;
    if catalogue.fit(demand).is_err() {
        let lasts = run
            .ctx
            .regions
            .doubted_catalogue_lasts(&demand.spec.vm_size);
        catalogue = catalogue_within(run, access, location, lasts).await?;
    }
    let size = catalogue.fit(demand)?;
    if demand.count == 0 {
        return Ok(());
    }
    let lasts = QUOTA_LASTS.min(run.ctx.settings.sync_period);
    let read = async {
        let usages = list(
            access,
            &Quota::collection(location),
            Quota::API_VERSION,
            &[],
        )
        .await?;
        Ok(Quota::read(location, &usages))
    };
    let quotas = &run.ctx.regions.quotas;
    // An identity that is confined to a resource group may not read it. Azure will tell.
    match quotas.get(run, access, location, lasts, read).await {
        Ok(quota) => Ok(quota.check(size, demand)?),
        Err(_) => Ok(()),
    }
}

/// Sets `status.capacity` and `status.nodeInfo`, or clears them if the size is not known.
pub(super) fn report_capacity(run: &mut Run, catalogue: &Catalogue, spec: &VmSpec) {
    run.set_status(match catalogue.size(&spec.vm_size) {
        Some(size) => size.node_status(spec),
        None => json!({"capacity": null, "nodeInfo": null}),
    });
}

async fn catalogue_within(
    run: &Run<'_>,
    access: &Access,
    location: &str,
    lasts: Duration,
) -> Result<Arc<Catalogue>, Problem> {
    let read = async {
        let query = [("$filter", &*Catalogue::filter(location))];
        let skus = list(
            access,
            Catalogue::COLLECTION,
            Catalogue::API_VERSION,
            &query,
        )
        .await?;
        Ok(Catalogue::read(location, &skus))
    };
    let catalogues = &run.ctx.regions.catalogues;
    let found = catalogues.get(run, access, location, lasts, read).await;
    found.map_err(|problem| Problem {
        message: format!(
            "the sizes of {location} cannot be read: {}",
            problem.message
        ),
        ..problem
    })
}

async fn list(
    access: &Access,
    collection: &str,
    api_version: &str,
    query: &[(&str, &str)],
) -> Result<Vec<Value>, capz_arm::Error> {
    let subscription = ArmId::of_subscription(&access.subscription)?;
    (access
        .client
        .list(&subscription, collection, api_version, query))
    .await
}

/// A cloud, a subscription and a region.
type Place = (Cloud, String, String);
/// Held during a fetch, so that others wait for its answer.
type Slot<T> = Arc<tokio::sync::Mutex<Entry<T>>>;

#[derive(Default)]
struct Shelf<T>(Mutex<HashMap<Place, (Instant, Slot<T>)>>);

#[derive(Default)]
struct Entry<T> {
    answer: Option<(Instant, Arc<T>)>,
    /// By credential, so that one which is refused does not hold up the others.
    failures: HashMap<u64, Failure>,
}

struct Failure {
    problem: Problem,
    retry_at: Instant,
    backoff: Backoff,
}

impl<T: Default> Shelf<T> {
    /// The answer of `read`, or an earlier one that `lasts` still. An outdated one is better than
    /// none. The pass runs again when a new answer is due.
    async fn get(
        &self,
        run: &Run<'_>,
        access: &Access,
        location: &str,
        lasts: Duration,
        read: impl Future<Output = Result<T, capz_arm::Error>>,
    ) -> Result<Arc<T>, Problem> {
        let slot = self.slot(access, location);
        let mut entry = slot.lock().await;
        if let Some((at, answer)) = entry.answer.as_ref().filter(|(at, _)| at.elapsed() < lasts) {
            run.pass.wake_at(*at + lasts);
            return Ok(answer.clone());
        }
        let failure = match entry.failures.remove(&access.fingerprint) {
            Some(failure) if Instant::now() < failure.retry_at => failure,
            earlier => match read.await {
                Ok(answer) => {
                    run.pass.wake_in(lasts);
                    entry.failures.clear();
                    let answer = entry.answer.insert((Instant::now(), Arc::new(answer)));
                    return Ok(answer.1.clone());
                }
                Err(error) => {
                    let mut backoff = earlier.map(|earlier| earlier.backoff).unwrap_or_default();
                    let delay = retry_delay(&error, &mut backoff, run.ctx.settings.sync_period);
                    Failure {
                        problem: Problem::from(&error),
                        retry_at: Instant::now() + delay,
                        backoff,
                    }
                }
            },
        };
        run.pass.wake_at(failure.retry_at);
        let problem = failure.problem.clone();
        entry.failures.insert(access.fingerprint, failure);
        let outdated = entry.answer.as_ref().map(|(_, answer)| answer.clone());
        outdated.ok_or(problem)
    }

    fn slot(&self, access: &Access, location: &str) -> Slot<T> {
        let cloud = access.client.cloud().clone();
        let place = (
            cloud,
            access.subscription.to_lowercase(),
            region_name(location),
        );
        let mut slots = self.0.lock();
        if !slots.contains_key(&place) {
            slots.retain(|_, (used, _)| used.elapsed() < CATALOGUE_LASTS);
        }
        let new = || (Instant::now(), Slot::default());
        let (used, slot) = slots.entry(place).or_insert_with(new);
        *used = Instant::now();
        slot.clone()
    }
}

impl From<Unfit> for Problem {
    fn from(unfit: Unfit) -> Self {
        Self::error(unfit.reason.as_str(), unfit.fault)
    }
}
