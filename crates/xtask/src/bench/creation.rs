//! What it costs to bring new clusters to Ready, and to delete them.

use std::fmt;
use std::time::{Duration, Instant};

use capz_simulator::{Call, Effect, Filter};
use serde_json::json;

use super::fleet::{self, Fleet, SUBSCRIPTION};
use super::process::Usage;
use super::sandbox::{Sandbox, Target};

/// How long each operation of Azure takes.
const LATENCY: Duration = Duration::from_secs(5);
/// Requests made shortly after Ready count too: wait for this long without one, up to
/// `MAX_SETTLE_TIME`.
const QUIET_PERIOD: Duration = Duration::from_secs(5);
const MAX_SETTLE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default, clap::Args)]
pub(super) struct Extras {
    /// Add a malformed cluster, and one that Azure always refuses. Their requests count too
    #[arg(long)]
    pub(super) broken: bool,

    /// Delete the clusters afterwards, and measure that too
    #[arg(long, conflicts_with = "broken")]
    pub(super) delete: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Deletion {
    time: Duration,
    pub(super) cpu: Duration,
}

pub(super) struct Figures {
    pub(super) ready: Duration,
    /// The time to Ready, less the latency of the longest chain of dependent Azure operations.
    pub(super) beyond_chain: Duration,
    pub(super) writes: usize,
    /// Includes credential calls, but not polls.
    pub(super) reads: usize,
    pub(super) polls: usize,
    pub(super) throttled: usize,
    /// The provider's requests to the management cluster.
    pub(super) kubernetes: usize,
    /// Events of the type Warning.
    pub(super) warnings: usize,
    pub(super) usage: Usage,
    pub(super) deletion: Option<Deletion>,
}

/// Creates `fleet` and measures the provider.
pub(super) async fn measure(
    fleet: Fleet,
    extras: Extras,
    target: &Target,
) -> anyhow::Result<Figures> {
    let sandbox_dir;
    let sandbox = match &target.sandbox {
        Some(dir) => Sandbox::attach(dir, target.pid.clone()).await?,
        None => {
            let latency = format!("--latency={LATENCY:?}");
            let mut flags = vec!["--audit", &latency];
            flags.extend(target.throttling.then_some("--throttling"));
            // Otherwise a creation that takes longer than the sync period would include drift checks.
            flags.extend(["--", "--sync-period=2h"]);
            sandbox_dir = target.setup.sandbox_dir()?;
            sandbox_dir.start(&flags).await?
        }
    };
    fleet::prepare(&sandbox.kubernetes).await?;
    if extras.broken {
        add_broken_clusters(&sandbox).await?;
    }
    sandbox.until_quiet(QUIET_PERIOD, MAX_SETTLE_TIME).await?;

    let earlier_calls = sandbox.azure_requests().await?.len();
    let (earlier_requests, earlier) = (sandbox.kubernetes_requests()?, sandbox.usage()?);
    let started = Instant::now();
    fleet.create(&sandbox).await?;
    let ready = started.elapsed();
    sandbox.until_quiet(QUIET_PERIOD, MAX_SETTLE_TIME).await?;

    let mut usage = sandbox.usage()?;
    usage.cpu -= earlier.cpu;
    let calls = sandbox.azure_requests().await?.split_off(earlier_calls);
    let count = |kinds: &[Call]| calls.iter().filter(|it| kinds.contains(&it.call)).count();
    Ok(Figures {
        ready,
        beyond_chain: ready.saturating_sub(LATENCY * fleet.chain_length()),
        writes: count(&[Call::Put, Call::Patch, Call::Delete]),
        reads: count(&[Call::Get, Call::Post]),
        polls: count(&[Call::Poll]),
        throttled: calls.iter().filter(|call| call.status == 429).count(),
        kubernetes: sandbox.kubernetes_requests()? - earlier_requests,
        warnings: fleet::warnings(&sandbox.kubernetes).await?,
        usage,
        deletion: match extras.delete {
            true => Some(delete(&sandbox).await?),
            false => None,
        },
    })
}

async fn delete(sandbox: &Sandbox) -> anyhow::Result<Deletion> {
    let (started, earlier) = (Instant::now(), sandbox.usage()?);
    fleet::delete_all(sandbox).await?;
    let time = started.elapsed();
    sandbox.until_quiet(QUIET_PERIOD, MAX_SETTLE_TIME).await?;
    let cpu = sandbox.usage()?.cpu - earlier.cpu;
    Ok(Deletion { time, cpu })
}

async fn add_broken_clusters(sandbox: &Sandbox) -> anyhow::Result<()> {
    let group = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/refused");
    let refused = Filter::under(group);
    let failure = Effect::refuse(500, "InternalServerError");
    sandbox.azure.inject_always(refused, failure).await?;

    let mut clusters = fleet::aks(["refused", "malformed"].map(String::from))?;
    // The second cluster picks up this malformed object as its resource group.
    let annotations = json!({
        "serviceoperator.azure.com/resource-id": "no ID",
        "serviceoperator.azure.com/credential-from": "malformed-aso-secret",
    });
    let group = json!({
        "apiVersion": "resources.azure.com/v1api20200601",
        "kind": "ResourceGroup",
        "metadata": {"namespace": "default", "name": "malformed", "annotations": annotations},
        "spec": {"location": "westeurope"},
    });
    clusters[1].insert(0, group);
    fleet::apply(&sandbox.kubernetes, clusters).await
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { usage, .. } = self;
        writeln!(f, "| Figure | Value |\n|---|---:|")?;
        writeln!(f, "| All ready | {:.1?} |", self.ready)?;
        writeln!(f, "| Beyond the chain | {:.1?} |", self.beyond_chain)?;
        writeln!(f, "| Azure: writes | {} |", self.writes)?;
        writeln!(f, "| Azure: reads | {} |", self.reads)?;
        writeln!(f, "| Azure: polls | {} |", self.polls)?;
        writeln!(f, "| Azure: throttled | {} |", self.throttled)?;
        writeln!(f, "| Kubernetes requests | {} |", self.kubernetes)?;
        writeln!(f, "| Warnings | {} |", self.warnings)?;
        if let Some(Deletion { time, cpu }) = self.deletion {
            writeln!(
                f,
                "| Deletion | {time:.1?} |\n| Deletion: CPU | {cpu:.1?} |"
            )?;
        }
        writeln!(f, "| CPU | {:.1?} |", usage.cpu)?;
        writeln!(f, "| Resident memory | {:.1} MiB |", usage.resident)?;
        writeln!(f, "| Anonymous part | {:.1} MiB |", usage.anonymous)?;
        writeln!(f, "| Peak | {:.1} MiB |", usage.peak)
    }
}
