//! Subscriptions that requeue an object when something that it depends on changes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::queue::Waker;

/// Named things that a pass can follow: a cached object, an index entry, a lock.
#[derive(Clone, Default)]
pub struct Topics(Arc<Mutex<Subscribers>>);

#[derive(Default)]
struct Subscribers {
    next_id: u64,
    by_topic: HashMap<Arc<str>, HashMap<u64, Arc<Waker>>>,
}

/// Unsubscribes when dropped, so that deleted objects leave nothing in memory.
pub(crate) struct Subscription {
    topics: Topics,
    topic: Arc<str>,
    id: u64,
}

impl Topics {
    /// Queues every object whose latest pass followed `topic`.
    pub fn notify(&self, topic: &str) {
        let subscribers = self.0.lock();
        let wakers = subscribers.by_topic.get(topic);
        for waker in wakers.into_iter().flat_map(HashMap::values) {
            waker.queue.add(&waker.key);
        }
    }

    pub(crate) fn subscribe(&self, topic: &str, waker: &Arc<Waker>) -> Subscription {
        let topic = Arc::<str>::from(topic);
        let mut subscribers = self.0.lock();
        subscribers.next_id += 1;
        let id = subscribers.next_id;
        let wakers = subscribers.by_topic.entry(topic.clone()).or_default();
        wakers.insert(id, waker.clone());
        Subscription {
            topics: self.clone(),
            topic,
            id,
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = self.topics.0.lock();
        if let Some(wakers) = subscribers.by_topic.get_mut(&self.topic) {
            wakers.remove(&self.id);
            if wakers.is_empty() {
                subscribers.by_topic.remove(&self.topic);
            }
        }
    }
}
