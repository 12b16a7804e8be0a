//! Maps whose values last for as long as someone holds them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

/// The value for `key`, or else a new one. Dead entries are dropped whenever the map would grow.
pub(crate) fn get_or_insert<K: Clone + Eq + Hash, V>(
    map: &mut HashMap<K, Weak<V>>,
    key: &K,
    new: impl FnOnce() -> V,
) -> Arc<V> {
    if let Some(found) = map.get(key).and_then(Weak::upgrade) {
        return found;
    }
    if map.len() == map.capacity() {
        map.retain(|_, value| value.strong_count() > 0);
    }
    let value = Arc::new(new());
    map.insert(key.clone(), Arc::downgrade(&value));
    value
}
