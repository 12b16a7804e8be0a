//! Subscriptions that requeue an object when something that it depends on changes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::queue::Waker;

/// A hash of the topic, and the address of the pass's waker. A large fleet has a million of these, and
/// two topics with one hash would only cause a needless pass.
type Subscriber = (u64, usize);

/// Named things that a pass can follow: a cached object, an index entry, a lock.
#[derive(Clone, Default)]
pub struct Topics(Arc<Mutex<BTreeMap<Subscriber, Arc<Waker>>>>);

/// Unsubscribes when dropped, so that deleted objects leave nothing in memory.
pub(crate) struct Subscription {
    topics: Topics,
    subscriber: Subscriber,
}

impl Topics {
    /// Queues every object whose latest pass followed `topic`.
    pub fn notify(&self, topic: &str) {
        let topic = hash(topic);
        for (_, waker) in self.0.lock().range((topic, 0)..=(topic, usize::MAX)) {
            waker.queue.add(&waker.key);
        }
    }

    /// `None` if `waker` follows the topic already.
    pub(crate) fn subscribe(&self, topic: &str, waker: &Arc<Waker>) -> Option<Subscription> {
        let subscriber = (hash(topic), Arc::as_ptr(waker).addr());
        let earlier = self.0.lock().insert(subscriber, waker.clone());
        earlier.is_none().then(|| Subscription {
            topics: self.clone(),
            subscriber,
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.topics.0.lock().remove(&self.subscriber);
    }
}

fn hash(topic: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    topic.hash(&mut hasher);
    hasher.finish()
}
