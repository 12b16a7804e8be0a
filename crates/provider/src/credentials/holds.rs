//! The finalizers by which clusters keep their identity from going.
//!
//! A fleet may share one identity. Its clusters take turns to write the list, and each writes the
//! wishes of all that are waiting, or they would mostly conflict with one another.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use capz_runtime::{Error, Key, Object};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha224};

use crate::context::Context;

#[derive(Default)]
pub(crate) struct Holds(Mutex<HashMap<Key, Weak<Line>>>);

#[derive(Default)]
struct Line {
    /// Finalizers, each with whether it is wanted. Whoever put one here is waiting for the turn.
    wishes: Mutex<Vec<(String, bool)>>,
    turn: tokio::sync::Mutex<()>,
}

/// Keeps `identity` from going while `user` needs it, and lets go of any earlier one.
pub(super) async fn hold(
    ctx: &Context,
    identity: &Object,
    user: &Object,
    finalizer: &str,
) -> Result<(), Error> {
    let [held, _] = finalizers(user, finalizer);
    if identity.has_finalizer(&held) || identity.is_deleting() {
        return Ok(());
    }
    release(ctx, user, finalizer).await?;
    set(ctx, identity.key(), held, true).await
}

/// Lets go of every identity that `user` holds.
pub(crate) async fn release(ctx: &Context, user: &Object, finalizer: &str) -> Result<(), Error> {
    let identities = ctx.identities.peek_all();
    for held in finalizers(user, finalizer) {
        for identity in identities.iter().filter(|it| it.has_finalizer(&held)) {
            set(ctx, identity.key(), held.clone(), false).await?;
        }
    }
    Ok(())
}

async fn set(ctx: &Context, key: Key, finalizer: String, wanted: bool) -> Result<(), Error> {
    let line = ctx.holds.line(&key);
    line.wishes.lock().push((finalizer.clone(), wanted));
    let _turn = line.turn.lock().await;
    let Some(identity) = ctx.identities.peek(&key.namespace, &key.name) else {
        return Ok(());
    };
    if identity.has_finalizer(&finalizer) == wanted {
        line.wishes.lock().retain(|(other, _)| *other != finalizer);
        return Ok(());
    }
    let mut wishes = std::mem::take(&mut *line.wishes.lock());
    // An earlier turn may have taken this wish along, and failed.
    wishes.push((finalizer, wanted));
    let mut list = identity.finalizers().to_vec();
    for (finalizer, wanted) in wishes {
        if !wanted {
            list.retain(|other| *other != finalizer);
        } else if !list.contains(&finalizer) && !identity.is_deleting() {
            list.push(finalizer);
        }
    }
    let patch = json!({"metadata": {"finalizers": list}});
    match ctx.identities.patch(&identity, &patch).await {
        Err(error) if !error.is_gone() => Err(error),
        _ => Ok(()),
    }
}

impl Holds {
    fn line(&self, identity: &Key) -> Arc<Line> {
        let mut lines = self.0.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        let known = lines.get(identity).and_then(Weak::upgrade);
        let line = known.unwrap_or_default();
        lines.insert(identity.clone(), Arc::downgrade(&line));
        line
    }
}

/// Upstream's present and earlier names for a user's finalizer on its identity.
fn finalizers(user: &Object, own: &str) -> [String; 2] {
    let plain = format!("{}-{}", user.namespace(), user.name());
    let hashed: String = Sha224::digest(&plain)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    [format!("{own}/{hashed}"), format!("{own}/{plain}")]
}
