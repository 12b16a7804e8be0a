//! Labels and annotations in little memory. Their keys are long, and a fleet's objects repeat them.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

static KEY_LISTS: LazyLock<Mutex<KeyLists>> = LazyLock::new(Mutex::default);

/// Labels or annotations, sorted by key.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Pairs {
    /// Shared by all that have the same keys. `None` if there are none.
    keys: Option<Arc<Strings>>,
    values: Strings,
}

impl Pairs {
    pub fn is_empty(&self) -> bool {
        self.keys.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let keys = self.keys.iter().flat_map(|keys| keys.iter());
        keys.zip(self.values.iter())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.keys.as_ref()?.iter().position(|other| other == key)?;
        self.values.iter().nth(index)
    }

    /// `None` if there are none.
    pub fn to_map(&self) -> Option<BTreeMap<String, String>> {
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        (!self.is_empty()).then(|| self.iter().map(owned).collect())
    }
}

impl From<BTreeMap<String, String>> for Pairs {
    fn from(map: BTreeMap<String, String>) -> Self {
        let keys = (!map.is_empty()).then(|| Strings::new(map.keys()));
        Self {
            keys: keys.map(|keys| KEY_LISTS.lock().share(keys)),
            values: Strings::new(map.values()),
        }
    }
}

impl Serialize for Pairs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let map = Option::<BTreeMap<String, String>>::deserialize(deserializer)?;
        Ok(map.unwrap_or_default().into())
    }
}

/// A list of strings, laid end to end.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Strings {
    text: Box<str>,
    ends: Box<[usize]>,
}

impl Strings {
    fn new<'a>(parts: impl Iterator<Item = &'a String> + Clone) -> Self {
        let mut text = String::with_capacity(parts.clone().map(String::len).sum());
        let ends = parts.map(|part| {
            text.push_str(part);
            text.len()
        });
        Self {
            ends: ends.collect(),
            text: text.into(),
        }
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        let mut start = 0;
        (self.ends.iter()).map(move |&end| &self.text[std::mem::replace(&mut start, end)..end])
    }
}

/// One copy of each list of keys.
#[derive(Default)]
struct KeyLists(HashSet<Arc<Strings>>);

impl KeyLists {
    fn share(&mut self, keys: Strings) -> Arc<Strings> {
        if let Some(known) = self.0.get(&keys) {
            return known.clone();
        }
        // Before the set grows, it drops the lists that no object has any more.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|keys| Arc::strong_count(keys) > 1);
            self.0.reserve(self.0.len());
        }
        let keys = Arc::new(keys);
        self.0.insert(keys.clone());
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Pairs {
        BTreeMap::from(pairs.map(|(key, value)| (key.to_owned(), value.to_owned()))).into()
    }

    #[test]
    fn objects_share_their_keys_and_keep_their_values() {
        let one = pairs([("a", "1"), ("bc", "")]);
        let other = pairs([("a", ""), ("bc", "1")]);
        let [one_keys, other_keys] = [&one, &other].map(|it| it.keys.as_ref().unwrap());
        assert!(Arc::ptr_eq(one_keys, other_keys));
        assert_eq!(Vec::from_iter(one.iter()), [("a", "1"), ("bc", "")]);
        assert_eq!(Vec::from_iter(other.iter()), [("a", ""), ("bc", "1")]);
        assert!(one != other);

        let split_elsewhere = pairs([("ab", "1"), ("c", "")]);
        let found = ["a", "ab", "c"].map(|key| split_elsewhere.get(key));
        assert_eq!(found, [None, Some("1"), Some("")]);
    }

    #[test]
    fn keys_that_no_object_has_are_forgotten() {
        let mut lists = KeyLists::default();
        let keys = |number: usize| Strings::new([number.to_string()].iter());
        let held = lists.share(keys(0));
        (1..10_000).for_each(|number| drop(lists.share(keys(number))));
        assert!(lists.0.len() < 10);
        assert!(Arc::ptr_eq(&held, &lists.share(keys(0))));
    }
}
