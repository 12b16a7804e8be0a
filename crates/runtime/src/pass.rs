//! One run of a reconciler: what it read, and when it wants to run again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::loops::ObjectsRead;
use crate::queue::Waker;
use crate::store::{Entry, topic};
use crate::topics::Subscription;
use crate::{Cache, Error, JOURNAL_PREFIX, Key, LazyCache, Object, Topics};

/// The context of one pass. Each read subscribes to what it asked for, even to an object that does not
/// exist, and a change to that requeues the reconciled object.
pub struct ReconcileContext {
    waker: Arc<Waker>,
    subscriptions: Mutex<Vec<Subscription>>,
    requeue: Mutex<Requeue>,
}

/// What the controller needs from a finished pass to schedule the next one.
#[derive(Default)]
pub(crate) struct Requeue {
    pub(crate) deadline: Option<Instant>,
    /// Revisions of the object up to this one need no further pass.
    pub(crate) covered: Option<u64>,
    /// How far away `deadline` was when the pass asked for it. Loop detection needs the length, to tell
    /// a paced poll from a busy loop.
    pub(crate) timer: Option<Duration>,
    /// What the pass listed. Loop detection allows more passes to a reader of many objects.
    pub(crate) read: ObjectsRead,
}

impl ReconcileContext {
    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            waker: Arc::new(waker),
            subscriptions: Mutex::default(),
            requeue: Mutex::default(),
        }
    }

    pub(crate) fn finish(self) -> (Box<[Subscription]>, Requeue) {
        (
            self.subscriptions.into_inner().into(),
            self.requeue.into_inner(),
        )
    }

    pub fn get(&self, cache: &Cache, namespace: &str, name: &str) -> Option<Arc<Object>> {
        self.follow(&cache.0.0.topics, &topic::object(namespace, name));
        cache.peek(namespace, name)
    }

    /// Like [`Self::get`], but changes to the status or finalizers cause no requeue. For custom
    /// resources that have many readers.
    pub fn get_spec(&self, cache: &Cache, namespace: &str, name: &str) -> Option<Arc<Object>> {
        self.follow(&cache.0.0.topics, &topic::spec(namespace, name));
        cache.peek(namespace, name)
    }

    /// The objects of a namespace, sorted by name. Any change there wakes the reader, so prefer a
    /// narrower set.
    pub fn in_namespace(&self, cache: &Cache, namespace: &str) -> Vec<Arc<Object>> {
        self.follow(&cache.0.0.topics, &topic::namespace(namespace));
        self.counted(cache.0.0.store.read().in_namespace(namespace))
    }

    /// The objects of all namespaces. Any change of the kind wakes the reader.
    pub fn all(&self, cache: &Cache) -> Vec<Arc<Object>> {
        self.follow(&cache.0.0.topics, topic::ALL);
        self.counted(cache.peek_all())
    }

    /// The objects labelled `cluster.x-k8s.io/cluster-name: <cluster>`, sorted by name. A MachinePool
    /// that Cluster API has yet to label is found by its spec.
    pub fn of_cluster(&self, cache: &Cache, namespace: &str, cluster: &str) -> Vec<Arc<Object>> {
        self.in_set(cache, namespace, &topic::cluster(namespace, cluster))
    }

    /// The objects with an owner reference to the kind and name of `owner`, sorted by name. An object
    /// without a controller reference is included if its owner annotation names `owner`.
    pub fn owned_by(&self, cache: &Cache, owner: &Object) -> Vec<Arc<Object>> {
        let set = topic::owner(owner.namespace(), &owner.kind, owner.name());
        self.in_set(cache, owner.namespace(), &set)
    }

    /// The ASO objects that name this Secret as their credential, sorted by name.
    pub fn with_credential(
        &self,
        cache: &Cache,
        namespace: &str,
        secret: &str,
    ) -> Vec<Arc<Object>> {
        self.in_set(cache, namespace, &topic::credential(namespace, secret))
    }

    /// The Nodes with exactly this provider ID, sorted by name.
    pub fn nodes_with_id(&self, nodes: &Cache, provider_id: &str) -> Vec<Arc<Object>> {
        self.in_set(nodes, "", &topic::provider_id(provider_id))
    }

    /// Reads from a lazy cache. The first read after each change of the object costs a request, and so
    /// does that of a large object which has made room for others.
    pub async fn fetch(
        &self,
        cache: &LazyCache,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Object>>, Error> {
        self.follow(&cache.0.0.topics, &topic::object(namespace, name));
        let key = Key::new(namespace, name);
        let entry = cache.0.0.store.read().get(&key).cloned();
        match entry {
            None => Ok(None),
            Some(Entry::Read(object)) => Ok(Some(object)),
            Some(Entry::Unread(_)) => cache.get_fresh(&key).await,
        }
    }

    /// The revision of an object in a lazy cache, which costs no request.
    pub fn revision(&self, cache: &LazyCache, namespace: &str, name: &str) -> Option<u64> {
        self.follow(&cache.0.0.topics, &topic::object(namespace, name));
        let store = cache.0.0.store.read();
        store.get(&Key::new(namespace, name)).map(Entry::revision)
    }

    /// Requeues the object when `topic` is notified. Call this before reading, or a change between the
    /// two calls would be missed.
    pub fn follow(&self, topics: &Topics, topic: &str) {
        let subscription = topics.subscribe(topic, &self.waker);
        self.subscriptions.lock().extend(subscription);
    }

    /// Runs again at `deadline` at the latest. The earliest request of a pass wins.
    pub fn wake_at(&self, deadline: Instant) {
        let mut requeue = self.requeue.lock();
        if requeue.deadline.is_none_or(|other| deadline < other) {
            requeue.deadline = Some(deadline);
            requeue.timer = Some(deadline.saturating_duration_since(Instant::now()));
        }
    }

    pub fn wake_in(&self, delay: Duration) {
        self.wake_at(Instant::now() + delay);
    }

    /// Skips the pass that this pass's own writes to the status and [`JOURNAL_PREFIX`] annotations would
    /// trigger. `before` is the object at the start of the pass, and `after` the response to the last
    /// write. Any other difference between the two still triggers a pass.
    pub fn ignore_own_writes(&self, before: &Object, after: &Object) {
        if before.same_metadata_except(after, JOURNAL_PREFIX) {
            self.requeue.lock().covered = Some(after.revision());
        }
    }

    /// The objects in one of the store's indexed sets. `set` is also the topic of its changes.
    fn in_set(&self, cache: &Cache, namespace: &str, set: &str) -> Vec<Arc<Object>> {
        self.follow(&cache.0.0.topics, set);
        self.counted(cache.0.0.store.read().members(namespace, set))
    }

    /// Adds `objects` to what this pass has read, for loop detection, and returns them.
    fn counted(&self, objects: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
        let created = objects
            .iter()
            .flat_map(|object| &object.metadata.creation_timestamp);
        let read = &mut self.requeue.lock().read;
        read.newest = read.newest.max(created.map(|time| time.0).max());
        read.count += objects.len();
        objects
    }
}
