//! Spreads out the first checks for drift after a start.
//!
//! A new manager knows nothing of Azure, and would read a whole fleet at once. Later checks stay
//! apart by themselves, each a sync period after the last.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The tightest limit on a subscription's reads: AKS allows one a second for pools and credentials.
const GAP: Duration = Duration::from_secs(1);
/// A third of the burst that AKS allows, so that a few clusters are checked at once.
const AT_ONCE: u32 = 20;
/// A shorter sync period than the default narrows the gap in proportion.
const GAPS_IN_A_PERIOD: u32 = 600;

pub(crate) struct StartupStagger {
    gap: Duration,
    /// By subscription and resource provider: the end of the last time slot handed out.
    ends: Mutex<HashMap<(String, String), Instant>>,
}

impl StartupStagger {
    pub(crate) fn new(sync_period: Duration) -> Self {
        Self {
            gap: GAP.min(sync_period / GAPS_IN_A_PERIOD),
            ends: Mutex::default(),
        }
    }

    /// When to check something that was settled before the start, if not now.
    pub(crate) fn next_slot(&self, subscription: &str, arm_type: &str) -> Option<Instant> {
        let provider = arm_type.split('/').next().unwrap_or_default();
        let (now, mut ends) = (Instant::now(), self.ends.lock());
        let key = (subscription.to_lowercase(), provider.to_lowercase());
        let end = ends.entry(key).or_insert(now);
        *end = now.max(*end) + self.gap;
        let wait = (*end - now).saturating_sub(self.gap * AT_ONCE);
        (!wait.is_zero()).then(|| now + wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_the_turns_lie_a_second_apart() {
        let spread = StartupStagger::new(Duration::from_secs(600));
        let pools = "Microsoft.ContainerService/managedClusters/agentPools";
        let turns = Vec::from_iter((0..200).map(|_| spread.next_slot("a", pools)));
        assert!(turns[..20].iter().all(Option::is_none));
        assert_eq!(turns[199].unwrap() - turns[198].unwrap(), GAP);

        assert!(spread.next_slot("A", "Microsoft.ContainerService/managedClusters") > turns[199]);
        assert_eq!(
            spread.next_slot("a", "Microsoft.Network/virtualNetworks"),
            None
        );
        assert_eq!(spread.next_slot("b", pools), None);
    }
}
