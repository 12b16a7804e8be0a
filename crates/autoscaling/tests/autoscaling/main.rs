//! Conversions on their own, and the controllers and policies on real API servers.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod conversion;
mod interleaving;
mod limits;
mod on_openshift;
mod plain;
mod policies;
#[path = "../support/mod.rs"]
mod support;
mod sync;

use support::World;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

/// The OpenShift that the tests share. They take turns, since some stop its controllers.
async fn openshift() -> MutexGuard<'static, World> {
    static WORLD: OnceCell<Mutex<World>> = OnceCell::const_new();
    let start = async || Mutex::new(World::openshift("openshift", &[]).await);
    let world = WORLD.get_or_init(start).await.lock().await;
    // A test that failed may have left them stopped.
    if world.is_stopped() {
        world.restart();
    }
    world
}
