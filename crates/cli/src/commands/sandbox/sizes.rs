//! Makes the simulator offer each VM size that an object names.
//!
//! The simulator runs any well-formed size, but its list of sizes cannot hold them all, and the
//! manager refuses one that the list lacks.

use std::collections::HashSet;

use anyhow::Context;
use capz_api::infrastructure::Kind;
use capz_runtime::Object;
use capz_sandbox::Sandbox;
use capz_simulator::Setting;
use futures::{StreamExt, stream};
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;

const KINDS: [(Kind, &str); 3] = [
    (Kind::Machine, "/spec/vmSize"),
    (Kind::MachineTemplate, "/spec/template/spec/vmSize"),
    (Kind::MachinePool, "/spec/template/vmSize"),
];

/// Offers the sizes of objects before they are applied, so that the manager's first list includes them.
pub(super) async fn offer(
    sandbox: &Sandbox,
    objects: impl Iterator<Item = &Value>,
) -> anyhow::Result<()> {
    for size in objects.filter_map(size_of) {
        offer_size(sandbox, size).await?;
    }
    Ok(())
}

/// Watches for objects that are created in any other way, and offers their sizes. Returns only on
/// failure.
pub(super) async fn follow(sandbox: &Sandbox) -> anyhow::Result<()> {
    let client = sandbox.client()?;
    let watches = KINDS.map(|(kind, _)| {
        let api = Api::<Object>::all_with(client.clone(), &kind.api_resource());
        let events = watcher(api, watcher::Config::default()).default_backoff();
        events.applied_objects().boxed()
    });
    let (mut objects, mut offered) = (stream::select_all(watches), HashSet::new());
    while let Some(object) = objects.next().await {
        // An interrupted watch starts again by itself.
        let object = object.map(|object| object.value()).unwrap_or_default();
        if let Some(size) = size_of(&object).filter(|size| offered.insert((*size).to_owned())) {
            offer_size(sandbox, size).await?;
        }
    }
    anyhow::bail!("the watch for VM sizes has ended")
}

fn size_of(object: &Value) -> Option<&str> {
    let kind = Kind::of(object)?;
    let (_, pointer) = KINDS.iter().find(|(known, _)| *known == kind)?;
    object.pointer(pointer)?.as_str()
}

async fn offer_size(sandbox: &Sandbox, size: &str) -> anyhow::Result<()> {
    let size = size.to_owned();
    let offered = sandbox.control().set(Setting::OfferedSize { size }).await;
    offered.context("could not tell the simulator of a VM size")
}
