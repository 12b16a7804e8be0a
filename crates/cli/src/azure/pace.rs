//! Spreads reads out, so that they stay within the limits that Azure publishes for a subscription. The
//! manager and the user's other tools draw on the same buckets, so each keeps a part for them.

use std::collections::HashMap;
use std::time::Duration;

use capz_arm::ArmId;
use capz_plan::azure::MANAGED_CLUSTERS;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How many reads may be sent at once, and the time after which one more may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Bucket(u32, Duration);

/// Resource Manager's own, which is for each caller: 250, and 25 a second.
const ALL_READS: Bucket = Bucket(200, Duration::from_millis(50));
/// AKS's for all but the GET of a cluster: 60, and one a second.
const OF_AKS: Bucket = Bucket(30, Duration::from_secs(2));
/// Compute's for lists of machines: 900, and five a second.
const COMPUTE_LISTS: Bucket = Bucket(450, Duration::from_millis(400));

/// For each subscription and bucket: when it will be full again.
#[derive(Default)]
pub(super) struct Pace(Mutex<HashMap<(String, Bucket), Instant>>);

impl Pace {
    /// Waits for the turn of a GET of `id`, or of a `collection` below it.
    pub(super) async fn wait(&self, id: &ArmId, collection: Option<&str>) {
        for bucket in provider_bucket(id, collection)
            .into_iter()
            .chain([ALL_READS])
        {
            tokio::time::sleep_until(self.take(id.subscription(), bucket, Instant::now())).await;
        }
    }

    /// Takes one read out of a bucket, and gives the time at which it may be sent.
    fn take(
        &self,
        subscription: &str,
        bucket @ Bucket(size, refill): Bucket,
        now: Instant,
    ) -> Instant {
        let mut buckets = self.0.lock();
        let full_at = buckets
            .entry((subscription.to_lowercase(), bucket))
            .or_insert(now);
        *full_at = now.max(*full_at) + refill;
        now + (*full_at - now).saturating_sub(refill * size)
    }
}

fn provider_bucket(id: &ArmId, collection: Option<&str>) -> Option<Bucket> {
    let path = format!("{id}/{}", collection.unwrap_or_default()).to_lowercase();
    let provider = path.rsplit_once("/providers/")?.1.split('/').next()?;
    match provider {
        "microsoft.containerservice" if collection.is_some() || !id.has_type(MANAGED_CLUSTERS) => {
            Some(OF_AKS)
        }
        "microsoft.compute" if collection.is_some() => Some(COMPUTE_LISTS),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_beyond_a_burst_follow_its_refill_in_each_subscription() {
        let (pace, now) = (Pace::default(), Instant::now());
        let waits = Vec::from_iter((0..32).map(|_| (pace.take("a", OF_AKS, now) - now).as_secs()));
        assert_eq!(waits[28..], [0, 0, 2, 4]);
        assert_eq!(pace.take("b", OF_AKS, now), now);
    }

    #[test]
    fn only_a_clusters_own_get_is_free_of_the_subscriptions_aks_bucket() {
        let cluster = ArmId::group("s", "g")
            .unwrap()
            .provided(MANAGED_CLUSTERS, "c")
            .unwrap();
        assert_eq!(provider_bucket(&cluster, None), None);
        assert_eq!(provider_bucket(&cluster, Some("agentPools")), Some(OF_AKS));
        assert_eq!(
            provider_bucket(&cluster.child("agentPools", "p").unwrap(), None),
            Some(OF_AKS)
        );
    }
}
