//! The finalizers that keep an AzureClusterIdentity while clusters use it.
//!
//! A fleet may share one identity. Its clusters take turns to write the list, and each also writes the
//! changes of all that are waiting. Otherwise they would mostly conflict with one another.

use std::collections::HashMap;
use std::sync::Weak;

use capz_runtime::{Cache, Error, Key, Object};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha224};

pub(crate) struct IdentityFinalizers {
    identities: Cache,
    queues: Mutex<HashMap<Key, Weak<UpdateQueue>>>,
}

#[derive(Default)]
struct UpdateQueue {
    /// Finalizers, each with whether it is wanted. Whoever put one here is waiting for the turn.
    changes: Mutex<Vec<(String, bool)>>,
    turn: tokio::sync::Mutex<()>,
}

impl IdentityFinalizers {
    pub(crate) fn new(identities: Cache) -> Self {
        Self {
            identities,
            queues: Mutex::default(),
        }
    }

    /// Adds `user`'s finalizer to `identity`, and removes it from any identity that `user` had before.
    pub(crate) async fn hold(
        &self,
        identity: &Object,
        user: &Object,
        finalizer: &str,
    ) -> Result<(), Error> {
        let [held, _] = finalizers(user, finalizer);
        if identity.has_finalizer(&held) || identity.is_deleting() {
            return Ok(());
        }
        self.release(user, finalizer).await?;
        self.set(identity.key(), held, true).await
    }

    /// Removes `user`'s finalizer from every identity.
    pub(crate) async fn release(&self, user: &Object, finalizer: &str) -> Result<(), Error> {
        let identities = self.identities.peek_all();
        for held in finalizers(user, finalizer) {
            for identity in identities.iter().filter(|it| it.has_finalizer(&held)) {
                self.set(identity.key(), held.clone(), false).await?;
            }
        }
        Ok(())
    }

    async fn set(&self, key: Key, finalizer: String, wanted: bool) -> Result<(), Error> {
        let queue =
            super::weak_map::get_or_insert(&mut self.queues.lock(), &key, UpdateQueue::default);
        queue.changes.lock().push((finalizer.clone(), wanted));
        let _turn = queue.turn.lock().await;
        let Some(identity) = self.identities.peek(&key.namespace, &key.name) else {
            return Ok(());
        };
        if identity.has_finalizer(&finalizer) == wanted {
            queue.changes.lock().retain(|(it, _)| *it != finalizer);
            return Ok(());
        }
        let mut changes = std::mem::take(&mut *queue.changes.lock());
        // An earlier turn may have taken this change from the queue, and failed to write it.
        changes.push((finalizer, wanted));
        let mut list = identity.finalizers().to_vec();
        for (finalizer, wanted) in changes {
            if !wanted {
                list.retain(|other| *other != finalizer);
            } else if !list.contains(&finalizer) && !identity.is_deleting() {
                list.push(finalizer);
            }
        }
        let patch = json!({"metadata": {"finalizers": list}});
        match self.identities.patch(&identity, &patch).await {
            Err(error) if !error.is_gone() => Err(error),
            _ => Ok(()),
        }
    }
}

/// Upstream's present and earlier names for a user's finalizer on its identity.
fn finalizers(user: &Object, prefix: &str) -> [String; 2] {
    let plain = format!("{}-{}", user.namespace(), user.name());
    let digest = Sha224::digest(&plain);
    let hashed = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
    [format!("{prefix}/{hashed}"), format!("{prefix}/{plain}")]
}
