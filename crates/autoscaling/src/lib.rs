//! ClusterAutoscaler, MachineAutoscaler, and the sync with OpenShift's Machine API.
//!
//! The autoscaler itself is the upstream program. This crate deploys it and annotates each node group
//! with its limits. On OpenShift it also keeps every MachineSet and Machine in both APIs, one of which
//! is authoritative. The `sync` module defines the terms pair, half, mirror and handover.
//!
//! Invariants:
//! - Conversions and decisions are pure. Controllers fetch their inputs and write their results.
//! - Every write to a pair is conditional and leaves a valid state, so a crash at any point is safe.
//! - A delete mark is on both halves before a lower replica count is written to the authoritative half.
//! - We never write a limit that the autoscaler cannot parse.
//! - Without the Machine API's CRDs, no part of the sync runs or is installed.

mod authority;
mod cluster_autoscaler;
mod context;
pub mod convert;
pub mod install;
mod machine_autoscaler;
mod names;
mod platform;
mod policies;
mod settings;
mod sync;

use std::sync::Arc;
use std::time::Duration;

use capz_runtime::{Caches, Error, Metrics};
use kube::Client;
use tokio::task::JoinSet;

use self::context::{Context, FIELD_MANAGER};
pub use self::names::OPENSHIFT_SYNC_ACCOUNT;
use self::platform::{Detector, OPENSHIFT_SYNC_GATE, Platform};
pub use self::settings::{Autoscaler, Provider, Settings};

/// How often admission policies that were edited or deleted are put back.
const POLICY_PERIOD: Duration = Duration::from_mins(10);

/// Runs the controllers until it is dropped. It waits for missing CRDs, and starts over when the
/// platform changes, so it never holds up the manager's other work.
pub async fn run(client: Client, settings: Settings, metrics: Metrics) {
    let caches = || Caches::new(client.clone(), None, FIELD_MANAGER);
    let mut detector = retrying(|| Detector::start(caches(), &metrics)).await;
    let mut platform = detector.platform(None).await;
    loop {
        tokio::select! {
            next = detector.platform(Some(platform)) => platform = next,
            () = serve(&client, &settings, platform, &metrics) => {}
        }
    }
}

/// Runs the controllers that `platform` needs. Never returns.
async fn serve(client: &Client, settings: &Settings, platform: Platform, metrics: &Metrics) {
    let ctx = &Arc::new(retrying(|| Context::new(client, settings, platform, metrics)).await);
    let mut namespace = settings.namespace.iter();
    let runs_autoscaler = namespace.all(|namespace| *namespace == ctx.release.namespace);
    if platform.has_openshift_operator {
        tracing::info!("{}", context::standing_down().message);
    }
    if platform.has_openshift_sync {
        tracing::info!(
            "OpenShift's gate {OPENSHIFT_SYNC_GATE} is on, so MachineSets are left to its own sync"
        );
    }

    let autoscalers = retrying(|| async move {
        let mut tasks = JoinSet::new();
        machine_autoscaler::start(ctx, &mut tasks).await?;
        if runs_autoscaler {
            cluster_autoscaler::start(ctx, &mut tasks).await?;
        }
        Ok(tasks)
    });
    let mirrors = async {
        if !(runs_autoscaler && platform.has_machine_api) {
            return;
        }
        let mut tasks = None;
        loop {
            // Install the policies first: the sync assumes that only the autoscaler can scale a mirror.
            retrying(|| policies::reconcile(ctx)).await;
            if tasks.is_none() && platform.needs_sync() {
                tasks = Some(retrying(|| sync::start(ctx)).await);
            }
            tokio::time::sleep(POLICY_PERIOD).await;
        }
    };
    let _running = tokio::join!(autoscalers, mirrors);
    std::future::pending().await
}

async fn retrying<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> T {
    capz_runtime::until_started("autoscaling", Duration::from_mins(5), attempt).await
}
