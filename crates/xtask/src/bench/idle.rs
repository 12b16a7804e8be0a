//! Checks that a settled fleet causes no writes, and that its reads are spread out and never throttled.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use capz_simulator::{Call, Exchange};
use serde_json::json;

use super::fleet::{self, Fleet, SUBSCRIPTION};
use super::goals::Table;
use super::sandbox::SandboxOptions;

/// The manager's default `--sync-period`.
const PERIOD: Duration = Duration::from_secs(600);
const QUIET_PERIOD: Duration = Duration::from_secs(5);
/// The reads that Resource Manager's rate limit refills each minute.
const READS_IN_A_MINUTE: f64 = 1500.0;

/// Watch a settled fleet under Azure's rate limits for three sync periods, then change a pool in Azure
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    #[arg(long, default_value_t = 200, value_parser = super::at_least_one)]
    clusters: usize,

    #[command(flatten)]
    setup: SandboxOptions,
}

pub(super) async fn run(args: &Args) -> anyhow::Result<()> {
    let sandbox_dir = args.setup.sandbox_dir()?;
    let sandbox = sandbox_dir.start(&["--audit"]).await?;
    fleet::prepare(&sandbox.kubernetes).await?;
    let mut clusters = fleet::aks((0..args.clusters).map(fleet::name))?;
    let last = clusters[args.clusters - 1].iter_mut();
    for pool in last.filter(|it| it["kind"] == "AzureManagedMachinePool") {
        pool["spec"]["nodeLabels"] = json!({"team": "blue"});
    }
    let fleet = Fleet::Aks(args.clusters);
    fleet.create_from(&sandbox, clusters).await?;
    sandbox.until_quiet(QUIET_PERIOD, PERIOD).await?;
    drop(sandbox);

    let mut sandbox = sandbox_dir.start(&["--audit", "--throttling"]).await?;
    tokio::time::sleep(PERIOD.mul_f64(1.5)).await;
    sandbox.restart_manager().await?;
    tokio::time::sleep(PERIOD.mul_f64(1.5)).await;
    let settled = sandbox.azure_requests().await?;

    let name = fleet::name(args.clusters - 1);
    let pool = format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{name}/providers/Microsoft.ContainerService/managedClusters/{name}/agentPools/apps"
    );
    let drift = json!({"properties": {"nodeLabels": {"team": "red"}}});
    sandbox.azure.edit(&pool, drift).await?;
    let changed = Instant::now();
    while (sandbox.azure.get(&pool).await?.unwrap_or_default())["properties"]["nodeLabels"]["team"]
        != "blue"
    {
        ensure!(changed.elapsed() < PERIOD * 2, "the change was not undone");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let undone = changed.elapsed();
    tokio::time::sleep(QUIET_PERIOD * 4).await;
    let all = sandbox.azure_requests().await?;

    let mut table = Table::default();
    table.at_most("Writes while settled", writes(&settled), 0.0);
    let later = &all[settled.len()..];
    table.at_most("Writes after the change", writes(later), 1.0);
    table.note("Seconds until it was undone", undone.as_secs_f64());
    let throttled = all.iter().filter(|call| call.status == 429).count();
    table.at_most("Throttled", throttled as f64, 0.0);
    table.note("Reads while settled", settled.len() as f64);
    let busiest = busiest_minute(&settled);
    table.at_most("Reads in the busiest minute", busiest, READS_IN_A_MINUTE);
    table.verdict()
}

fn writes(calls: &[Exchange]) -> f64 {
    let writes = |it: &&Exchange| matches!(it.call, Call::Put | Call::Patch | Call::Delete);
    calls.iter().filter(writes).count() as f64
}

fn busiest_minute(calls: &[Exchange]) -> f64 {
    let mut minutes = HashMap::<i64, u32>::new();
    for call in calls {
        *minutes.entry(call.time.as_second() / 60).or_default() += 1;
    }
    minutes.into_values().max().unwrap_or_default().into()
}
