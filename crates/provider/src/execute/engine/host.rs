//! What the engine needs from its surroundings. In the manager that is a Kubernetes object and a work
//! queue. The engine's own tests need neither.

use capz_arm::ArmId;
use capz_runtime::{Error, Topics};
use serde_json::Value;
use tokio::time::Instant;

/// Annotations that outlast the process.
pub(crate) trait RecordStore {
    fn annotation(&self, key: &str) -> Option<&str>;

    /// Text that is unique to this store, to salt the hashes of secrets with.
    fn salt(&self) -> &str;

    /// Whether a cluster generated or embedded the object that the annotations are on.
    fn has_controller(&self) -> bool;

    /// Applies a merge patch, if there is one. It fails if anyone else has changed the object.
    fn save_if_unchanged(
        &mut self,
        patch: Option<Value>,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Applies a merge patch whatever others have changed.
    fn save(&mut self, patch: Value) -> impl Future<Output = Result<(), Error>> + Send;
}

pub(crate) trait EventSink {
    fn normal(&self, reason: &str, note: &str) -> impl Future<Output = ()> + Send;

    fn warning(&self, reason: &str, note: &str) -> impl Future<Output = ()> + Send;

    /// A write has undone someone else's change.
    fn corrected_drift(&self, id: &ArmId);
}

/// Arranges for the engine to be run again.
pub(crate) trait Scheduler {
    fn wake_at(&self, time: Instant);

    /// Runs it again when `topic` is next notified, as on the release of a lock.
    fn follow(&self, topics: &Topics, topic: &str);
}

pub(crate) trait Host: RecordStore + EventSink + Scheduler + Send + Sync {}

impl<T: RecordStore + EventSink + Scheduler + Send + Sync> Host for T {}
