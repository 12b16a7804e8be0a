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

use crate::batching::Batching;
use crate::change::Change;
use crate::loops::{self, LoopGuard, PassSummary};
use crate::metrics::GaugeGuard;
use crate::pass::Requeue;
use crate::queue::{Queue, Waker};
use crate::store::topic;
use crate::topics::Subscription;
use crate::{Backoff, Cache, Error, Key, Metrics, Object, ReconcileContext, chain};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A longer timer is taken for a periodic check, which changes may overtake.
const LONGEST_POLL: Duration = Duration::from_secs(90);
/// `DelayQueue` panics on deadlines years away, and waking early is harmless.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

/// Every running pass holds a read lock, so that [`drain`] can wait for them all.
static PASSES: RwLock<()> = RwLock::const_new(());

/// Waits for the passes under way, and keeps every controller from starting another.
pub async fn drain() {
    std::mem::forget(PASSES.write().await);
}

/// Brings one object a step closer to what it asks for.
pub trait Reconciler: Send + Sync + 'static {
    /// In-memory state that is kept between the passes over one object. A restart loses it, so use it
    /// only to avoid repeating work.
    type ObjectState: Default + Send + 'static;

    /// A write to the object itself causes another pass, so a pass that finds nothing new must
    /// write nothing. An error is retried with back-off.
    fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        state: &mut Self::ObjectState,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Whether it writes this object's conditions, so that a loop may be reported there too.
    fn writes_conditions(&self, _object: &Object) -> bool {
        false
    }
}

/// A reconciler with its queue. Existing objects are queued from construction.
pub struct Controller<R: Reconciler> {
    shared: Arc<Shared<R>>,
    concurrency: usize,
    guards_loops: bool,
    batching: Option<Batching>,
    slots: HashMap<Key, Box<Slot<R::ObjectState>>>,
    timers: DelayQueue<Key>,
}

/// What every pass of a controller needs.
struct Shared<R> {
    name: String,
    cache: Cache,
    reconciler: R,
    queue: Arc<Queue>,
}

/// What is kept for one object between passes.
#[derive(Default)]
struct Slot<M> {
    uid: String,
    state: M,
    backoff: Backoff,
    subscriptions: Box<[Subscription]>,
    timer: Option<delay_queue::Key>,
    /// The duration of `timer`. It is cleared if something other than the timer starts the next pass.
    timer_length: Option<Duration>,
    change: Option<Box<Change>>,
    guard: LoopGuard,
    /// Counts this object in the `capz_reconcile_loops` gauge while it is in a loop.
    in_loop: Option<GaugeGuard>,
}

type Finished<M> = (Key, Box<Slot<M>>, Requeue);

impl<R: Reconciler> Controller<R> {
    /// `name` labels the metrics and the log lines.
    pub fn new(name: &str, cache: &Cache, reconciler: R, metrics: &Metrics) -> Self {
        let queue = Arc::new(Queue::new(metrics.controller(name)));
        let shared = &cache.0.0;
        shared.queues.lock().push(queue.clone());
        for key in shared.store.read().keys() {
            queue.add_check(key);
        }
        Self {
            shared: Arc::new(Shared {
                name: name.to_owned(),
                cache: cache.clone(),
                reconciler,
                queue,
            }),
            concurrency: 10,
            guards_loops: true,
            batching: None,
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

    /// Lets changes share a pass while the controller is busy.
    #[must_use]
    pub fn batching(mut self) -> Self {
        self.batching = Some(Batching::new(Instant::now()));
        self
    }

    /// Lets an edit of an owner in `owners` bring the first pass of an existing object forward. Until that
    /// pass the object has read nothing, and in a large fleet it may be minutes away.
    #[must_use]
    pub fn following_owners(mut self, owners: &Cache) -> Self {
        let (shared, kind) = (&self.shared, &owners.resource().kind);
        for object in shared.cache.peek_all() {
            let Some(owner) = object.owners().iter().find(|it| it.kind == *kind) else {
                continue;
            };
            let waker = Arc::new(Waker {
                queue: shared.queue.clone(),
                key: object.key(),
            });
            let topic = topic::spec(object.namespace(), &owner.name);
            let slot = Slot {
                uid: object.uid().to_owned(),
                subscriptions: (owners.0.0.topics.subscribe(&topic, &waker).into_iter()).collect(),
                ..Slot::default()
            };
            self.slots.insert(object.key(), Box::new(slot));
        }
        self
    }

    /// Disables loop detection, for a reconciler whose inputs are expected to change constantly.
    #[must_use]
    pub fn without_loop_guard(mut self) -> Self {
        self.guards_loops = false;
        self
    }

    /// Runs until dropped.
    pub async fn run(mut self) {
        let (queue, mut passes) = (self.shared.queue.clone(), JoinSet::new());
        loop {
            let now = Instant::now();
            let delay = (self.batching.as_ref()).map_or(Duration::ZERO, |it| it.delay(now));
            while passes.len() < self.concurrency
                && let Some(key) = queue.take(delay)
            {
                self.batching.iter_mut().for_each(|it| it.count_pass(now));
                self.start(key, &mut passes);
            }
            let waiting = queue
                .oldest_change()
                .filter(|_| passes.len() < self.concurrency);
            let delayed = async { tokio::time::sleep_until(waiting.unwrap_or(now) + delay).await };
            tokio::select! {
                () = delayed, if waiting.is_some() => {}
                () = queue.changed.notified() => {}
                Some(due) = self.timers.next() => {
                    let mut length = None;
                    if let Some(slot) = self.slots.get_mut(due.get_ref()) {
                        (slot.timer, length) = (None, slot.timer_length);
                    }
                    match length > Some(LONGEST_POLL) {
                        true => queue.add_check(due.get_ref()),
                        false => queue.add(due.get_ref()),
                    }
                }
                Some(Ok((key, slot, requeue))) = passes.join_next() => self.finish(key, slot, &requeue),
            }
        }
    }

    /// Spawns a pass for `key`, unless the object is gone or the loop guard has paused it.
    fn start(&mut self, key: Key, passes: &mut JoinSet<Finished<R::ObjectState>>) {
        let shared = self.shared.clone();
        let mut slot = self.slots.remove(&key).unwrap_or_default();
        if let Some(timer) = slot.timer.take() {
            self.timers.try_remove(&timer);
            slot.timer_length = None;
        }
        let cause = shared.queue.causes.lock().remove(&key);
        let Some(object) = shared.cache.peek(&key.namespace, &key.name) else {
            shared.queue.finish(&key, None);
            return;
        };
        if slot.uid != object.uid() {
            *slot = Slot {
                uid: object.uid().to_owned(),
                ..Slot::default()
            };
        }
        let now = Instant::now();
        if slot.guard.is_paused(now) {
            let requeue = Requeue {
                deadline: Some(now),
                ..Requeue::default()
            };
            return self.finish(key, slot, &requeue);
        }
        let change = Change::of(&object, cause, slot.change.take().map(|it| *it));
        let span = tracing::info_span!("reconcile", controller = shared.name, object = %key);
        let guards_loops = self.guards_loops;
        passes.spawn(async move {
            let _running = PASSES.read().await;
            let pass = async {
                let (requeue, summary) = shared.reconcile(object.clone(), &mut slot).await;
                if guards_loops {
                    shared.guard(&object, &mut slot, summary).await;
                }
                // The test harness counts these lines.
                let requeue_seconds = requeue.timer.map(|timer| timer.as_secs_f64());
                tracing::trace!(requeue_seconds, "pass finished");
                requeue
            };
            let requeue = change.during(&object, pass.instrument(span)).await;
            let latest = || shared.cache.peek(&key.namespace, &key.name);
            let ongoing = change.unless_settled(requeue.deadline.is_some(), latest);
            slot.change = ongoing.map(Box::new);
            (key, slot, requeue)
        });
    }

    /// Ends a pass: keeps the object's slot, and sets the timer for its next pass.
    fn finish(&mut self, key: Key, mut slot: Box<Slot<R::ObjectState>>, requeue: &Requeue) {
        let now = Instant::now();
        let deadline = slot.guard.next_pass(now, requeue.deadline);
        let latest = now + LONGEST_SLEEP;
        slot.timer = deadline.map(|at| self.timers.insert_at(key.clone(), at.min(latest)));
        slot.timer_length = requeue.timer;
        self.shared.queue.finish(&key, requeue.covered);
        self.slots.insert(key, slot);
    }
}

impl<R: Reconciler> Shared<R> {
    async fn reconcile(
        &self,
        object: Arc<Object>,
        slot: &mut Slot<R::ObjectState>,
    ) -> (Requeue, PassSummary) {
        let started = Instant::now();
        let pass = ReconcileContext::new(Waker {
            queue: self.queue.clone(),
            key: object.key(),
        });
        // A panic while reconciling one object must not stop the others. The future is boxed because,
        // in a debug build, each enclosing future would hold a copy of it on the stack.
        let work = Box::pin(self.reconciler.reconcile(&pass, object, &mut slot.state));
        let work = AssertUnwindSafe(work);
        let (outcome, writes) = loops::recording_writes(work.catch_unwind()).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(Error::Other("the reconciler panicked".into())));
        (self.queue.metrics).finished(outcome.is_ok(), started.elapsed());
        let mut conflict = None;
        match outcome {
            Ok(()) => slot.backoff.reset(),
            Err(error) => {
                if error.is_stale() {
                    tracing::debug!("{}", chain(&error));
                    conflict = Some(chain(&error));
                } else {
                    tracing::warn!("{}", chain(&error));
                }
                pass.wake_in(slot.backoff.next(FIRST_RETRY, LONGEST_RETRY));
            }
        }
        let requeue;
        (slot.subscriptions, requeue) = pass.finish();
        let summary = PassSummary {
            timer: slot.timer_length,
            read: requeue.read,
            writes,
            conflict,
        };
        (requeue, summary)
    }

    /// Checks for a reconcile loop, and reports one in the log, the metrics and a condition.
    async fn guard(&self, object: &Object, slot: &mut Slot<R::ObjectState>, summary: PassSummary) {
        slot.guard.record(Instant::now(), summary);
        let finding = slot.guard.finding();
        match (finding, &slot.in_loop) {
            (Some(finding), None) => {
                tracing::warn!("{}", finding.message(&self.name));
                slot.in_loop = Some(self.queue.metrics.in_loop());
            }
            (None, Some(_)) => {
                tracing::info!("the loop has ended");
                slot.in_loop = None;
            }
            _ => {}
        }
        // A conflict means that the object has changed, which brings another pass.
        if self.reconciler.writes_conditions(object)
            && let Err(error) =
                loops::publish(&self.cache, &object.key(), &self.name, finding).await
            && !error.is_stale()
        {
            tracing::warn!("{}", chain(&error));
        }
    }
}
