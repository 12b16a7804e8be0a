//! Keeps siblings from starting operations that Azure would refuse to run side by side.
//!
//! This only saves refused writes. Azure has the real lock, and its refusal is retried.

use std::collections::HashSet;
use std::sync::Arc;

use capz_arm::ArmId;
use capz_runtime::Topics;
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub(crate) struct Locks {
    held: Arc<Mutex<HashSet<ArmId>>>,
    released: Topics,
}

/// Released when dropped.
pub(crate) struct Lock {
    locks: Locks,
    id: ArmId,
}

impl Locks {
    pub(crate) fn take(&self, id: &ArmId) -> Option<Lock> {
        let taken = self.held.lock().insert(id.clone());
        taken.then(|| Lock {
            locks: self.clone(),
            id: id.clone(),
        })
    }

    /// Whether the lock is held. `follow` subscribes the caller to its next release.
    pub(crate) fn is_held(&self, follow: impl FnOnce(&Topics, &str), id: &ArmId) -> bool {
        follow(&self.released, &topic(id));
        self.held.lock().contains(id)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.locks.held.lock().remove(&self.id);
        self.locks.released.notify(&topic(&self.id));
    }
}

fn topic(id: &ArmId) -> String {
    id.as_str().to_lowercase()
}
