//! `capz manager`: serves the webhooks, then runs the controllers until told to stop.

mod args;
mod autoscaler;
mod election;
mod ignored_flags;
mod prerequisites;
mod provider;
mod servers;
mod telemetry;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use capz_arm::{Azure, Permit};
use capz_runtime::Metrics;
use capz_runtime::leader::Election;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use args::{Args, Operator, refusal, variable};

/// How long running passes get to finish at shutdown. A pass is safe to interrupt at any point, so
/// waiting only avoids repeated work.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let traces = args.telemetry.start()?;
    args.ignored_flags.warn();
    let mut terminate = signal(SignalKind::terminate())?;
    let (settings, metrics) = (args.settings()?, Metrics::default());
    let connection = capz_runtime::connect(args.kubeconfig.as_deref()).await?;
    let client = capz_runtime::supervised(&connection, &metrics, None);
    let mut election = args.election.candidate(&client, &settings.own_namespace)?;

    let (readiness, probes) = watch::channel(Err("starting".to_owned()));
    let mut servers = (args.servers.start(&client, &settings, &metrics, probes)).await?;

    let lease_guard = election.as_ref().map(Election::lease_guard);
    let azure = Azure::new(capz_arm::Options {
        managed_identity_host: variable("AZURE_POD_IDENTITY_AUTHORITY_HOST"),
        user_agent_suffix: variable("AZURE_USER_AGENT_SUFFIX").unwrap_or_default(),
        request_share: args.request_share.0,
        observer: Some(capz_provider::azure_observer(&metrics)),
        permit: (lease_guard.clone())
            .map(|lease_guard| Arc::new(move || lease_guard.is_valid()) as Permit),
        parent_span: capz_runtime::pass_span,
        ..Default::default()
    })?;
    let client = capz_runtime::supervised(&connection, &metrics, lease_guard);
    let controllers = async {
        let mut beside = JoinSet::new();
        if let Some(settings) = args.autoscaling(&settings) {
            beside.spawn(capz_autoscaling::run(
                client.clone(),
                settings,
                metrics.clone(),
            ));
        }
        let has_started = || {
            readiness.send_modify(|readiness| *readiness = Ok(()));
            tracing::info!("capz {} is running", env!("CARGO_PKG_VERSION"));
        };
        tokio::select! {
            Some(ended) = beside.join_next() => bail!("a controller has stopped: {ended:?}"),
            failure = provider::run(&client, &azure, &settings, &metrics, has_started) => Err(failure),
        }
    };
    let work = async {
        prerequisites::wait(&connection, &settings, &readiness).await;
        // A pod that is not ready gets no webhook calls, and filling the caches may need those.
        if args.servers.webhook_port != 0 || election.is_some() {
            readiness.send_modify(|readiness| *readiness = Ok(()));
        }
        let Some(election) = &mut election else {
            return controllers.await;
        };
        let lease = args.election.lease_name();
        metrics.leads(lease, false);
        election.win().await;
        metrics.leads(lease, true);
        tokio::select! {
            () = election.keep() => bail!("this replica no longer holds the Lease {lease}"),
            failure = controllers => failure,
        }
    };
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        tracing::info!("stopping");
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, capz_runtime::drain()).await;
    };
    tokio::select! {
        failure = work => return failure,
        Some(ended) = servers.join_next() => ended??,
        () = stop => {}
    }
    if let Some(election) = election {
        election.resign().await;
    }
    if let Some(traces) = traces {
        let _ = tokio::task::spawn_blocking(move || traces.shutdown()).await;
    }
    Ok(ExitCode::SUCCESS)
}
