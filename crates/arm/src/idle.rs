//! A map that evicts unused entries, so that its memory is bounded by what is in use.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// How long an entry outlives its last use.
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct IdleMap<K, V> {
    entries: HashMap<K, (Instant, V)>,
    swept: Instant,
}

impl<K, V> Default for IdleMap<K, V> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            swept: Instant::now(),
        }
    }
}

impl<K: Eq + Hash, V: Default> IdleMap<K, V> {
    /// The value for `key`, inserted as the default if it is missing. Marks the entry as used.
    pub(crate) fn touch(&mut self, key: K, now: Instant) -> &mut V {
        if now >= self.swept + SWEEP_INTERVAL {
            self.entries
                .retain(|_, (used, _)| now <= *used + IDLE_LIMIT);
            self.swept = now;
        }
        let entry = self.entries.entry(key);
        let (used, value) = entry.or_insert_with(|| (now, V::default()));
        *used = now;
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_entries_in_use_are_kept() {
        let mut map = IdleMap::<&str, u32>::default();
        let start = Instant::now();
        *map.touch("rotated away", start) = 1;
        *map.touch("in use", start) = 2;
        map.touch("in use", start + IDLE_LIMIT / 2);

        assert_eq!(*map.touch("in use", start + IDLE_LIMIT + SWEEP_INTERVAL), 2);
        assert_eq!(map.entries.len(), 1);
    }
}
