//! The contents of a cache, fed both by its watch and by the responses to our own requests.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde_json::Value;
use smol_str::SmolStr;

use crate::queue::OTHER_CAUSE;
use crate::{Key, Object};

/// The prefix of annotations that hold a controller's private state. Changing them requeues no reader.
pub const JOURNAL_PREFIX: &str = "capz-rs.infrastructure.cluster.x-k8s.io/journal";
const RESOURCE_ID: &str = "serviceoperator.azure.com/resource-id";
/// An annotation that names an object's owner as JSON. It remains if the owner reference is removed.
const OWNER: &str = "capz-rs.infrastructure.cluster.x-k8s.io/owner";
const CREDENTIAL_FROM: &str = "serviceoperator.azure.com/credential-from";
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// A lazy cache keeps objects of over `LARGE` bytes, such as kubeconfigs and certificates, only up to
/// `LARGE_IN_ALL`.
const LARGE: usize = 512;
const LARGE_IN_ALL: usize = 8 << 20;

/// The topics by which readers subscribe to an object or a set of objects.
pub(crate) mod topic {
    pub(crate) const ALL: &str = "";

    pub(crate) fn object(namespace: &str, name: &str) -> String {
        format!("{namespace}/{name}")
    }

    pub(crate) fn spec(namespace: &str, name: &str) -> String {
        format!("{namespace}/spec={name}")
    }

    pub(crate) fn namespace(namespace: &str) -> String {
        format!("{namespace}/")
    }

    pub(crate) fn cluster(namespace: &str, cluster: &str) -> String {
        format!("{namespace}/cluster={cluster}")
    }

    pub(crate) fn credential(namespace: &str, secret: &str) -> String {
        format!("{namespace}/credential={secret}")
    }

    pub(crate) fn provider_id(id: &str) -> String {
        format!("/providerID={id}")
    }

    pub(crate) fn owner(namespace: &str, kind: &str, name: &str) -> String {
        format!("{namespace}/{kind}/{name}")
    }
}

#[derive(Clone)]
pub(crate) enum Entry {
    /// The object exists at this revision, but nobody has asked for it.
    Unread(u64),
    Read(Arc<Object>),
}

impl Entry {
    pub(crate) fn revision(&self) -> u64 {
        match self {
            Self::Unread(revision) => *revision,
            Self::Read(object) => object.revision(),
        }
    }

    pub(crate) fn object(&self) -> Option<Arc<Object>> {
        match self {
            Self::Unread(_) => None,
            Self::Read(object) => Some(object.clone()),
        }
    }

    fn resource_id(&self) -> Option<String> {
        Some(self.object()?.annotation(RESOURCE_ID)?.to_lowercase())
    }

    /// The topics of the sets that the object is in: by owner, by cluster, by credential, and for a Node
    /// by provider ID.
    fn sets(&self) -> Vec<String> {
        let Self::Read(object) = self else {
            return Vec::new();
        };
        let namespace = object.namespace();
        let owners = object
            .owners()
            .iter()
            .map(|o| topic::owner(namespace, &o.kind, &o.name));
        let noted = object
            .annotation(OWNER)
            .filter(|_| object.controller().is_none());
        let noted = noted.and_then(|text| {
            let owner: Value = serde_json::from_str(text).ok()?;
            let (kind, name) = (owner["kind"].as_str()?, owner["name"].as_str()?);
            Some(topic::owner(namespace, kind, name))
        });
        let label = object.label(CLUSTER_LABEL);
        let spec = (label.is_none() && object.kind == "MachinePool").then(|| object.field("spec"));
        let cluster = label
            .or_else(|| spec.as_ref()?["clusterName"].as_str())
            .map(|name| topic::cluster(namespace, name));
        let credential =
            (object.annotation(CREDENTIAL_FROM)).map(|name| topic::credential(namespace, name));
        let node = (object.kind == "Node").then(|| object.field("spec"));
        let id = node.and_then(|spec| spec["providerID"].as_str().map(topic::provider_id));
        let others = [noted, cluster, credential, id].into_iter().flatten();
        owners.chain(others).collect()
    }
}

/// An object that changed, and the topics that it touches.
pub(crate) struct Change {
    pub(crate) key: Key,
    pub(crate) revision: u64,
    pub(crate) topics: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Store {
    entries: BTreeMap<Key, Entry>,
    /// The name of each set's objects, after a hash of the set's topic.
    sets: BTreeSet<(u64, SmolStr)>,
    hasher: RandomState,
    /// For a lazy cache: the large objects that have been read, oldest first, and their total size.
    large: Option<(VecDeque<(Key, usize)>, usize)>,
    /// ASO objects of all namespaces, by the Azure resource ID that they are tied to, in lower case.
    by_resource: BTreeSet<(String, Key)>,
    /// The newest revision that the watch has delivered.
    watched: u64,
    /// During a relist: the keys that were cached before it and that it has not returned yet.
    unlisted: BTreeSet<Key>,
    /// The newest revision that the watch has delivered since the last listing began.
    listed: u64,
}

impl Store {
    pub(crate) fn new(is_lazy: bool) -> Self {
        Self {
            large: is_lazy.then(Default::default),
            ..Self::default()
        }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// Every key, the most recently changed first.
    pub(crate) fn keys(&self) -> Vec<&Key> {
        let mut entries = Vec::from_iter(&self.entries);
        entries.sort_by_cached_key(|(_, entry)| std::cmp::Reverse(entry.revision()));
        entries.into_iter().map(|(key, _)| key).collect()
    }

    /// Every object, starting with the first in `namespace` and wrapping around.
    pub(crate) fn starting_at(&self, namespace: &str) -> impl Iterator<Item = Arc<Object>> {
        let start = Key::new(namespace, "");
        let entries = (self.entries.range(start.clone()..)).chain(self.entries.range(..start));
        entries.filter_map(|(_, entry)| entry.object())
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.entries
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| key.namespace == namespace)
            .filter_map(|(_, entry)| entry.object())
            .collect()
    }

    pub(crate) fn members(&self, namespace: &str, set: &str) -> Vec<Arc<Object>> {
        let set = self.hasher.hash_one(set);
        let names = self.sets.range((set, SmolStr::default())..);
        names
            .take_while(|(other, _)| *other == set)
            .filter_map(|(_, name)| self.get(&Key::new(namespace, name))?.object())
            .collect()
    }

    /// The objects that are tied to a resource ID and, if `or_below`, to any that extends it.
    pub(crate) fn by_resource_id(&self, id: &str, or_below: bool) -> Vec<Arc<Object>> {
        let from = |id: String| self.by_resource.range((id, Key::new("", ""))..);
        let (id, prefix) = (id.to_lowercase(), format!("{id}/").to_lowercase());
        let exact = from(id.clone()).take_while(|(other, _)| *other == id);
        let below =
            from(prefix.clone()).take_while(|(other, _)| or_below && other.starts_with(&prefix));
        exact
            .chain(below)
            .filter_map(|(_, key)| self.get(key)?.object())
            .collect()
    }

    pub(crate) fn on_event(&mut self, key: Key, entry: Entry) -> Option<Change> {
        self.watched = self.watched.max(entry.revision());
        self.listed = self.listed.max(entry.revision());
        // A relist overrides the cache even with lower revisions, which occur after etcd is restored.
        let is_lower = |existing: &Entry| entry.revision() < existing.revision();
        if self.unlisted.remove(&key) && self.get(&key).is_some_and(is_lower) {
            let change = self.replace(key, Some(entry));
            let revision = OTHER_CAUSE;
            return Some(Change { revision, ..change });
        }
        self.put(key, entry)
    }

    pub(crate) fn on_response(&mut self, object: Arc<Object>) -> Option<Change> {
        let key = object.key();
        // The watch is ahead of this response, and has already reported the object's deletion.
        if object.revision() <= self.watched && !self.entries.contains_key(&key) {
            return None;
        }
        self.make_room(&key, object.size());
        self.put(key, Entry::Read(object))
    }

    /// Takes the content of an unread entry from a cache that holds it anyway.
    pub(crate) fn on_shared(&mut self, object: Arc<Object>) -> Option<Change> {
        self.put(object.key(), Entry::Read(object))
    }

    /// In a lazy cache, forgets the content of the oldest large objects to fit in another.
    fn make_room(&mut self, key: &Key, size: usize) {
        let Some((mut large, mut total)) = self.large.take_if(|_| size > LARGE) else {
            return;
        };
        while total + size > LARGE_IN_ALL
            && let Some((oldest, size)) = large.pop_front()
        {
            total -= size;
            if let Some(revision) = self.get(&oldest).map(Entry::revision) {
                self.replace(oldest, Some(Entry::Unread(revision)));
            }
        }
        large.push_back((key.clone(), size));
        self.large = Some((large, total + size));
    }

    pub(crate) fn deleted(&mut self, key: Key, revision: u64) -> Option<Change> {
        self.watched = self.watched.max(revision);
        // A newer entry is a successor of the same name that we have just created.
        (self.entries.get(&key)?.revision() <= revision).then(|| self.replace(key, None))
    }

    pub(crate) fn begin_listing(&mut self) {
        self.unlisted = self.entries.keys().cloned().collect();
        self.listed = 0;
    }

    pub(crate) fn end_listing(&mut self) -> Vec<Change> {
        self.watched = self.listed;
        let gone = std::mem::take(&mut self.unlisted);
        gone.into_iter()
            .map(|key| self.replace(key, None))
            .collect()
    }

    /// Stores `entry` unless the cached one is as new. Fetching an unread entry is not a change.
    fn put(&mut self, key: Key, entry: Entry) -> Option<Change> {
        match self.entries.get(&key) {
            Some(Entry::Unread(existing)) if *existing == entry.revision() => {
                self.replace(key, Some(entry));
                None
            }
            Some(existing) if existing.revision() >= entry.revision() => None,
            _ => {
                self.unlisted.remove(&key);
                Some(self.replace(key, Some(entry)))
            }
        }
    }

    /// Sets or removes an entry, updates the indexes, and returns the topics to notify.
    fn replace(&mut self, key: Key, entry: Option<Entry>) -> Change {
        let old = self.entries.remove(&key);
        let revision = entry.as_ref().map_or(OTHER_CAUSE, Entry::revision);
        let mut has_same_spec = false;
        if let (Some(Entry::Read(old)), Some(Entry::Read(new))) = (&old, &entry) {
            if old.differs_only_in(new, JOURNAL_PREFIX) {
                self.entries.insert(key.clone(), Entry::Read(new.clone()));
                let topics = Vec::new();
                return Change {
                    key,
                    revision,
                    topics,
                };
            }
            has_same_spec = old.has_same_spec(new);
        }
        if let Some(id) = old.as_ref().and_then(Entry::resource_id) {
            self.by_resource.remove(&(id, key.clone()));
        }
        if let Some(id) = entry.as_ref().and_then(Entry::resource_id) {
            self.by_resource.insert((id, key.clone()));
        }
        let mut topics = old.map(|old| old.sets()).unwrap_or_default();
        for set in &topics {
            (self.sets).remove(&(self.hasher.hash_one(set), key.name.clone()));
        }
        if let Some(entry) = entry {
            for set in entry.sets() {
                (self.sets).insert((self.hasher.hash_one(&set), key.name.clone()));
                if !topics.contains(&set) {
                    topics.push(set);
                }
            }
            self.entries.insert(key.clone(), entry);
        }
        topics.push(topic::object(&key.namespace, &key.name));
        topics.extend((!has_same_spec).then(|| topic::spec(&key.namespace, &key.name)));
        topics.push(topic::namespace(&key.namespace));
        topics.push(topic::ALL.to_owned());
        Change {
            key,
            revision,
            topics,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(revision: u64, cluster: &str) -> Arc<Object> {
        let metadata = json!({
            "namespace": "ns",
            "name": "a",
            "resourceVersion": revision.to_string(),
            "labels": {CLUSTER_LABEL: cluster},
        });
        Arc::new(serde_json::from_value(json!({"metadata": metadata})).unwrap())
    }

    fn key() -> Key {
        Key::new("ns", "a")
    }

    #[test]
    fn a_late_watch_event_does_not_undo_our_write() {
        let mut store = Store::default();
        store.on_response(object(7, "red"));
        assert!(
            store
                .on_event(key(), Entry::Read(object(5, "red")))
                .is_none()
        );
        assert!(store.deleted(key(), 6).is_none());
        assert_eq!(store.get(&key()).unwrap().revision(), 7);
    }

    #[test]
    fn a_lazy_cache_forgets_the_content_of_its_oldest_large_objects() {
        let mut store = Store::new(true);
        let mut read = |name: &str, size: usize| {
            let metadata = json!({"namespace": "ns", "name": name, "resourceVersion": "5"});
            let object = json!({"metadata": metadata, "data": "x".repeat(size)}).to_string();
            store.on_response(Arc::new(serde_json::from_str(&object).unwrap()));
        };
        read("small", 10);
        for name in ["old", "newer", "newest"] {
            read(name, LARGE_IN_ALL / 3);
        }
        let entries =
            ["small", "old", "newer", "newest"].map(|it| store.get(&Key::new("ns", it)).unwrap());
        assert_eq!(
            entries.map(|it| it.object().is_some()),
            [true, false, true, true]
        );
        assert_eq!(entries.map(Entry::revision), [5; 4]);
    }

    #[test]
    fn a_late_response_does_not_revive_a_deleted_object() {
        let mut store = Store::default();
        store.on_event(key(), Entry::Read(object(5, "red")));
        store.deleted(key(), 8);
        assert!(store.on_response(object(7, "red")).is_none());
        assert!(store.get(&key()).is_none());
    }

    #[test]
    fn only_a_spec_change_wakes_the_readers_of_a_spec() {
        let mut store = Store::default();
        let mut wakes = |object| {
            let change = store.on_event(key(), Entry::Read(object)).unwrap();
            change.topics.contains(&topic::spec("ns", "a"))
        };
        assert!(wakes(object(5, "red")));
        let mut existing = Object::clone(&object(6, "red"));
        existing.metadata.finalizers = Some(["held".to_owned()].into());
        assert!(!wakes(Arc::new(existing)));
        assert!(wakes(object(7, "blue")));
        let deletion = store.deleted(key(), 8).unwrap();
        assert!(deletion.topics.contains(&topic::spec("ns", "a")));
    }

    #[test]
    fn a_controllers_notes_wake_no_reader() {
        let mut store = Store::default();
        store.on_event(key(), Entry::Read(object(5, "red")));
        let mut noted = Object::clone(&object(6, "red"));
        noted.metadata.annotations =
            BTreeMap::from([(JOURNAL_PREFIX.to_owned(), "a note".to_owned())]).into();
        let change = store.on_event(key(), Entry::Read(Arc::new(noted))).unwrap();
        assert_eq!(change.topics, [""; 0]);
        let [member] = &store.members("ns", &topic::cluster("ns", "red"))[..] else {
            panic!("the object has left its set");
        };
        assert_eq!(member.annotation(JOURNAL_PREFIX), Some("a note"));
    }

    #[test]
    fn a_new_listing_drops_what_was_deleted_meanwhile() {
        let mut store = Store::default();
        store.on_event(key(), Entry::Read(object(5, "red")));
        store.begin_listing();
        assert_eq!(store.end_listing().len(), 1);
        assert!(store.in_namespace("ns").is_empty());
    }

    #[test]
    fn a_new_listing_replaces_what_a_restore_of_etcd_has_undone() {
        let mut store = Store::default();
        store.on_event(key(), Entry::Read(object(90, "red")));
        store.begin_listing();
        store.on_response(object(6, "blue"));
        let change = store.on_event(key(), Entry::Read(object(6, "blue")));
        assert!(change.is_some() && store.end_listing().is_empty());
        assert_eq!(store.get(&key()).unwrap().revision(), 6);
        assert_eq!(store.members("ns", &topic::cluster("ns", "blue")).len(), 1);

        // What we create from now on is not taken for something that was deleted.
        store.deleted(key(), 7);
        assert!(store.on_response(object(8, "red")).is_some());
    }

    #[test]
    fn a_new_listing_does_not_undo_a_write_that_overtook_it() {
        let mut store = Store::default();
        store.on_event(key(), Entry::Read(object(5, "red")));
        store.begin_listing();
        store.on_response(object(7, "blue"));
        store.on_event(key(), Entry::Read(object(5, "red")));
        store.end_listing();
        assert_eq!(store.get(&key()).unwrap().revision(), 7);
    }

    #[test]
    fn moving_between_clusters_wakes_the_readers_of_both() {
        let (red, blue) = (topic::cluster("ns", "red"), topic::cluster("ns", "blue"));
        let mut store = Store::default();
        store.on_event(key(), Entry::Read(object(5, "red")));
        let change = store
            .on_event(key(), Entry::Read(object(6, "blue")))
            .unwrap();
        assert!(change.topics.contains(&red) && change.topics.contains(&blue));
        assert!(store.members("ns", &red).is_empty());
        assert_eq!(store.members("ns", &blue).len(), 1);
    }

    #[test]
    fn a_node_wakes_only_those_who_look_for_its_provider_id() {
        let (own, other) = (topic::provider_id("vm-1"), topic::provider_id("vm-2"));
        let node =
            json!({"kind": "Node", "metadata": {"name": "a"}, "spec": {"providerID": "vm-1"}});
        let node = Entry::Read(Arc::new(serde_json::from_value(node).unwrap()));
        let mut store = Store::default();
        let change = store.on_event(Key::new("", "a"), node).unwrap();
        assert!(change.topics.contains(&own) && !change.topics.contains(&other));
        assert_eq!(store.members("", &own).len(), 1);

        let change = store.deleted(Key::new("", "a"), 1).unwrap();
        assert!(change.topics.contains(&own) && store.members("", &own).is_empty());
    }
}
