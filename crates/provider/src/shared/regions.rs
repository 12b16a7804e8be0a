//! The VM sizes and the quota of each region, read once for all objects that use its subscription.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use capz_api::conditions::Reason;
use capz_api::names::region_name;
use capz_arm::{ArmId, Cloud};
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::kinds::self_managed::sizes::{Catalogue, Demand, Quota};
use capz_runtime::ReconcileContext;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::shared::Access;
use crate::shared::cached_read::CachedRead;

const CATALOGUE_LASTS: Duration = Duration::from_hours(24);
/// The lifetime of a catalogue that refuses a machine, since the user may be asking Azure for access to
/// the size.
const REFUSING_CATALOGUE_LASTS: Duration = Duration::from_mins(15);
/// The same while that refusal is new, since the size may have been added after the list was read.
const NEWLY_REFUSING_CATALOGUE_LASTS: Duration = Duration::from_secs(10);
const REFUSAL_IS_NEW: Duration = Duration::from_secs(20);
/// Long enough to serve all the machines of one scale-up.
const QUOTA_LASTS: Duration = Duration::from_secs(15);

/// The manager's cache of each region's catalogue (the VM sizes on offer) and quota.
#[derive(Default)]
pub(crate) struct Regions {
    catalogues: RegionCache<Catalogue>,
    quotas: RegionCache<Quota>,
    /// Since when each size has been refused.
    refused: Mutex<HashMap<String, Instant>>,
}

/// One region, as one pass reads it.
pub(crate) struct Region<'a> {
    pub(crate) regions: &'a Regions,
    pub(crate) pass: &'a ReconcileContext,
    pub(crate) sync_period: Duration,
    pub(crate) access: &'a Access,
    pub(crate) name: &'a str,
}

impl Region<'_> {
    /// The sizes that the region offers to the subscription.
    pub(crate) async fn catalogue(&self) -> Result<Arc<Catalogue>, NotReady> {
        self.catalogue_within(CATALOGUE_LASTS).await
    }

    /// Refuses machines that Azure would refuse for their size, their zones or the quota.
    pub(crate) async fn check(&self, demand: &Demand<'_>) -> Readiness {
        let mut catalogue = self.catalogue().await?;
        if catalogue.fit(demand).is_err() {
            let max_age = self.max_age_to_refuse(&demand.spec.vm_size);
            catalogue = self.catalogue_within(max_age).await?;
        }
        let size = catalogue.fit(demand)?;
        if demand.count == 0 {
            return Ok(());
        }
        let read = async {
            let collection = Quota::collection(self.name);
            let usages = self.list(&collection, Quota::API_VERSION, &[]).await?;
            Ok(Quota::read(self.name, &usages))
        };
        // An identity that is confined to a resource group may not read the quota. Azure checks it anyway.
        let max_age = QUOTA_LASTS.min(self.sync_period);
        match self.regions.quotas.get(self, max_age, read).await {
            Ok(quota) => quota.check(size, demand),
            Err(why) if why.reason == Reason::WaitingForRequestLimit => Err(why),
            Err(_) => Ok(()),
        }
    }

    /// How old a catalogue may be that refuses `size`. The first refusal needs a new one.
    fn max_age_to_refuse(&self, size: &str) -> Duration {
        let mut refused = self.regions.refused.lock();
        refused.retain(|_, since| since.elapsed() < CATALOGUE_LASTS);
        match refused.get(&size.to_lowercase()) {
            Some(since) if since.elapsed() < REFUSAL_IS_NEW => NEWLY_REFUSING_CATALOGUE_LASTS,
            Some(_) => REFUSING_CATALOGUE_LASTS,
            None => {
                refused.insert(size.to_lowercase(), Instant::now());
                Duration::ZERO
            }
        }
    }

    async fn catalogue_within(&self, max_age: Duration) -> Result<Arc<Catalogue>, NotReady> {
        let read = async {
            let query = [("$filter", &*Catalogue::filter(self.name))];
            let skus = self
                .list(Catalogue::COLLECTION, Catalogue::API_VERSION, &query)
                .await?;
            Ok(Catalogue::read(self.name, &skus))
        };
        let found = self.regions.catalogues.get(self, max_age, read).await;
        found.map_err(|why| why.about(&format!("the sizes of {} cannot be read", self.name)))
    }

    async fn list(
        &self,
        collection: &str,
        api_version: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<Value>, capz_arm::Error> {
        let client = &self.access.client;
        let scope = ArmId::of_subscription(&self.access.subscription)?;
        client.list(&scope, collection, api_version, query).await
    }
}

/// One region's entry. It is locked during a read, so that others wait for the answer.
type Slot<T> = Arc<tokio::sync::Mutex<Entry<T>>>;

/// A cloud, a subscription and a region.
type RegionKey = (Cloud, String, String);

/// Each slot comes with the time of its last use.
#[derive(Default)]
struct RegionCache<T>(Mutex<HashMap<RegionKey, (Instant, Slot<T>)>>);

#[derive(Default)]
struct Entry<T> {
    answer: Option<(Instant, Arc<T>)>,
    /// By credential, so that one which is refused does not hold up the others.
    failures: HashMap<u64, CachedRead<Arc<T>>>,
}

impl<T: Default> RegionCache<T> {
    /// The answer of `read`, or an earlier one within `max_age`. If the read fails, an older one will do.
    async fn get(
        &self,
        region: &Region<'_>,
        max_age: Duration,
        read: impl Future<Output = Result<T, capz_arm::Error>>,
    ) -> Result<Arc<T>, NotReady> {
        let slot = self.slot(region);
        let mut entry = slot.lock().await;
        if let Some((read_at, answer)) = &entry.answer
            && read_at.elapsed() < max_age
        {
            region.pass.wake_at(*read_at + max_age);
            return Ok(answer.clone());
        }
        let attempt = entry.failures.entry(region.access.fingerprint).or_default();
        let read = async { read.await.map(Arc::new) };
        let result = attempt.get(region.pass, region.sync_period, 0, read).await;
        if let Ok(answer) = &result {
            region.pass.wake_in(max_age);
            entry.answer = Some((Instant::now(), answer.clone()));
            entry.failures = HashMap::new();
        }
        let latest = entry.answer.as_ref().map(|(_, answer)| answer.clone());
        result.or_else(|failure| latest.ok_or(failure))
    }

    fn slot(&self, Region { access, name, .. }: &Region) -> Slot<T> {
        let cloud = access.client.cloud().clone();
        let key = (cloud, access.subscription.to_lowercase(), region_name(name));
        let mut slots = self.0.lock();
        if !slots.contains_key(&key) {
            slots.retain(|_, (used, _)| used.elapsed() < CATALOGUE_LASTS);
        }
        let (used, slot) = slots
            .entry(key)
            .or_insert_with(|| (Instant::now(), Slot::default()));
        *used = Instant::now();
        slot.clone()
    }
}
