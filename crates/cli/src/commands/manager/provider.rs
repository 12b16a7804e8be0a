//! Runs those of the provider's controllers that no other program is doing the work of.

use std::future::pending;
use std::time::Duration;

use anyhow::anyhow;
use capz_arm::Azure;
use capz_provider::install::inventory;
use capz_provider::{Controllers, ExternalKinds, OpenShiftProvider, Settings};
use capz_runtime::{Backoff, Error, Metrics, chain};
use kube::Client;
use tokio::task::JoinSet;

use super::variable;

/// Returns only when the manager must end, with the reason.
pub(super) async fn run(
    client: &Client,
    azure: &Azure,
    settings: &Settings,
    metrics: &Metrics,
    has_started: impl Fn(),
) -> anyhow::Error {
    let openshift = match is_provider(settings) {
        true => retrying(|| OpenShiftProvider::watch(client, &settings.own_namespace)).await,
        false => None,
    };
    loop {
        let mut settings = settings.clone();
        let sign = openshift.as_ref().and_then(OpenShiftProvider::sign);
        if let Some(sign) = &sign {
            tracing::warn!(
                "OpenShift's own Azure provider is running ({sign}), so clusters and machines are left to it"
            );
            settings
                .controllers
                .retain(|it| *it == Controllers::ServiceOperator);
        }
        let work = async {
            let (mut running, external) =
                retrying(|| start(client, azure, &settings, metrics)).await;
            has_started();
            tokio::select! {
                Some(ended) = running.join_next() => anyhow!("a controller has stopped: {ended:?}"),
                name = if_some(external.as_ref().map(|it| it.until_outdated(client))) => anyhow!("the CRD {name} now belongs to another service operator than before, so the manager must start again"),
                never = keep_inventory(client, &settings) => never,
            }
        };
        tokio::select! {
            biased;
            () = if_some(openshift.as_ref().map(|it| it.until_running_is(sign.is_none()))) => {}
            failure = work => return failure,
        }
        if sign.is_some() {
            tracing::info!("OpenShift's own Azure provider has stopped, so its work is ours again");
        }
    }
}

/// Starts the controllers. They rely on the external kinds that are returned with them, if any.
async fn start(
    client: &Client,
    azure: &Azure,
    settings: &Settings,
    metrics: &Metrics,
) -> Result<(JoinSet<()>, Option<ExternalKinds>), Error> {
    if settings.controllers.is_empty() {
        return Ok((JoinSet::new(), None));
    }
    let external = match settings.external_operator {
        true => None,
        false => Some(ExternalKinds::read(client).await?),
    };
    for name in external.iter().flat_map(ExternalKinds::names) {
        tracing::info!("leaving {name} to another Azure Service Operator, whose CRD it is");
    }
    let settings = Settings {
        external_kinds: external.clone().unwrap_or_default(),
        ..settings.clone()
    };
    let running = capz_provider::start(client.clone(), azure.clone(), settings, metrics).await?;
    Ok((running, external))
}

/// The CRDs may be installed later than the manager.
async fn retrying<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> T {
    capz_runtime::until_started("the controllers", Duration::from_secs(30), attempt).await
}

async fn if_some<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// A service operator under upstream's CAPZ is not the provider.
fn is_provider(settings: &Settings) -> bool {
    (settings.controllers.iter()).any(|it| *it != Controllers::ServiceOperator)
}

/// Puts this version into clusterctl's inventory, unless the process runs outside the cluster. Never
/// returns.
async fn keep_inventory<T>(client: &Client, settings: &Settings) -> T {
    let mut backoff = Backoff::default();
    while variable("POD_NAME").is_some()
        && is_provider(settings)
        && let Err(error) = inventory::update(client, &settings.own_namespace).await
    {
        tracing::warn!("{}", chain(&error));
        tokio::time::sleep(backoff.next(Duration::from_secs(1), Duration::from_secs(600))).await;
    }
    pending().await
}
