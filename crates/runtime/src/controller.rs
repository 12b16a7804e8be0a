//! Runs a reconciler for each object of one kind, whenever it or something it read has changed.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::time::{DelayQueue, delay_queue};
use tracing::Instrument;

use crate::change::Change;
use crate::pass::Sequel;
use crate::queue::{Queue, Waker};
use crate::topics::Subscription;
use crate::{Backoff, Cache, Error, Key, Metrics, Object, Pass, chain};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// `DelayQueue` panics on deadlines years away, and waking early is harmless.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

/// Each pass of the process holds this for reading.
static PASSES: RwLock<()> = RwLock::const_new(());

/// Waits for the passes under way, and keeps every controller from starting another.
pub async fn drain() {
    std::mem::forget(PASSES.write().await);
}

/// Brings one object a step closer to what it asks for.
pub trait Reconciler: Send + Sync + 'static {
    /// What is remembered between the passes over one object. A restart loses it, so it may only
    /// save work.
    type Memo: Default + Send + 'static;

    /// A write to the object itself causes another pass, so a pass that finds nothing new must
    /// write nothing. An error is retried with back-off.
    fn reconcile(
        &self,
        pass: &Pass,
        object: Arc<Object>,
        memo: &mut Self::Memo,
    ) -> impl Future<Output = Result<(), Error>> + Send;
}

/// A reconciler with its queue. Existing objects are queued from construction.
pub struct Controller<R: Reconciler> {
    name: String,
    cache: Cache,
    reconciler: Arc<R>,
    queue: Arc<Queue>,
    concurrency: usize,
    slots: HashMap<Key, Slot<R::Memo>>,
    timers: DelayQueue<Key>,
}

/// What is kept for one object between passes.
#[derive(Default)]
struct Slot<M> {
    uid: String,
    memo: M,
    backoff: Backoff,
    followed: Vec<Subscription>,
    timer: Option<delay_queue::Key>,
    change: Option<Change>,
}

type Finished<M> = (Key, Slot<M>, Sequel);

impl<R: Reconciler> Controller<R> {
    /// `name` labels the metrics and the log lines.
    pub fn new(name: &str, cache: &Cache, reconciler: R, metrics: &Metrics) -> Self {
        let queue = Arc::new(Queue::new(metrics.controller(name)));
        let shared = &cache.0.0;
        shared.queues.lock().push(queue.clone());
        shared
            .store
            .read()
            .keys()
            .iter()
            .for_each(|key| queue.add(key));
        Self {
            name: name.to_owned(),
            cache: cache.clone(),
            reconciler: Arc::new(reconciler),
            queue,
            concurrency: 10,
            slots: HashMap::new(),
            timers: DelayQueue::new(),
        }
    }

    /// How many objects may be reconciled at a time; 10 unless set.
    #[must_use]
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.concurrency = concurrency.max(1);
        self
    }

    /// Runs until dropped.
    pub async fn run(mut self) {
        let mut passes = JoinSet::new();
        loop {
            while passes.len() < self.concurrency
                && let Some(key) = self.queue.take()
            {
                self.start(key, &mut passes);
            }
            tokio::select! {
                () = self.queue.changed.notified() => {}
                Some(due) = self.timers.next() => {
                    if let Some(slot) = self.slots.get_mut(due.get_ref()) {
                        slot.timer = None;
                    }
                    self.queue.add(due.get_ref());
                }
                Some(Ok((key, mut slot, Sequel { deadline, covered }))) = passes.join_next() => {
                    let latest = Instant::now() + LONGEST_SLEEP;
                    slot.timer = deadline.map(|at| self.timers.insert_at(key.clone(), at.min(latest)));
                    self.queue.finish(&key, covered);
                    self.slots.insert(key, slot);
                }
            }
        }
    }

    fn start(&mut self, key: Key, passes: &mut JoinSet<Finished<R::Memo>>) {
        let mut slot = self.slots.remove(&key).unwrap_or_default();
        if let Some(timer) = slot.timer.take() {
            self.timers.try_remove(&timer);
        }
        let cause = self.queue.causes.lock().remove(&key);
        let Some(object) = self.cache.peek(&key.namespace, &key.name) else {
            self.queue.finish(&key, None);
            return;
        };
        if slot.uid != object.uid() {
            slot = Slot {
                uid: object.uid().to_owned(),
                ..Slot::default()
            };
        }
        let change = Change::of(&object, cause, slot.change.take());
        let span = tracing::info_span!("reconcile", controller = self.name, object = %key);
        let (reconciler, queue) = (self.reconciler.clone(), self.queue.clone());
        let cache = self.cache.clone();
        passes.spawn(async move {
            let _running = PASSES.read().await;
            let pass = run_pass(reconciler, queue, object.clone(), slot).instrument(span);
            let (key, mut slot, sequel) = change.during(&object, pass).await;
            let wakes_again = sequel.deadline.is_some();
            slot.change =
                change.unless_settled(wakes_again, || cache.peek(&key.namespace, &key.name));
            (key, slot, sequel)
        });
    }
}

async fn run_pass<R: Reconciler>(
    reconciler: Arc<R>,
    queue: Arc<Queue>,
    object: Arc<Object>,
    mut slot: Slot<R::Memo>,
) -> Finished<R::Memo> {
    let (key, started) = (object.key(), Instant::now());
    let pass = Pass::new(Waker {
        queue: queue.clone(),
        key: key.clone(),
    });
    // A fault of ours in one object must not stop the others.
    let outcome = AssertUnwindSafe(reconciler.reconcile(&pass, object, &mut slot.memo))
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(Error::Other("the reconciler panicked".into())));
    queue.metrics.finished(outcome.is_ok(), started.elapsed());
    match outcome {
        Ok(()) => slot.backoff.reset(),
        Err(error) => {
            if error.is_stale() {
                tracing::debug!("{}", chain(&error));
            } else {
                tracing::warn!("{}", chain(&error));
            }
            pass.wake_in(slot.backoff.next(FIRST_RETRY, LONGEST_RETRY));
        }
    }
    let sequel;
    (slot.followed, sequel) = pass.finish();
    (key, slot, sequel)
}
