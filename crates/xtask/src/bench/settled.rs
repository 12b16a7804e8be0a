//! What a settled fleet costs, and how soon it reacts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use capz_simulator::{Call, Exchange, Filter};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;

use super::fleet;
use super::sandbox::{Sandbox, SandboxOptions};
use super::seed::Seed;
use super::table::Table;

/// The manager's default `--sync-period`.
const PERIOD: Duration = Duration::from_secs(600);
const MINUTE: Duration = Duration::from_secs(60);
const AKS: &str = "Microsoft.ContainerService";

/// Counts the reads of 200 clusters over six periods, which is how often credentials are renewed. Then
/// changes a pool in Azure.
pub(super) async fn reads(setup: &SandboxOptions, table: &mut Table) -> anyhow::Result<()> {
    const SHORT_PERIOD: Duration = Duration::from_secs(15);
    const PERIODS: u32 = 6;
    let seed = Seed {
        clusters: 200,
        subscriptions: 1,
        is_autoscaled: false,
    };
    let sandbox_dir = setup.sandbox_dir()?;
    seed.plant(&sandbox_dir).await?;
    let period = format!("--sync-period={SHORT_PERIOD:?}");
    let sandbox = sandbox_dir.start(&["--audit", "--", &period]).await?;
    sleep(SHORT_PERIOD * 2).await;
    let earlier = sandbox.azure_requests().await?.len();
    sleep(SHORT_PERIOD * PERIODS).await;
    let reads = (sandbox.azure_requests().await?.len() - earlier) as f64;
    let each = reads / f64::from(PERIODS) / seed.clusters as f64;
    table.at_most("200 settled clusters: reads for each and period", each, 3.0);

    let pool = seed.pool_id(seed.clusters - 1);
    let drift = json!({"properties": {"nodeLabels": {"team": "red"}}});
    sandbox.azure.edit(&pool, drift).await?;
    let undone = until_written(&sandbox, &pool).await?;
    let periods = undone.div_duration_f64(SHORT_PERIOD);
    table.at_most("The same: periods to undo a changed label", periods, 1.25);
    sleep(SHORT_PERIOD).await;
    let writes = writes(&sandbox.azure_requests().await?);
    table.at_most("The same: writes in all", writes, 1.0);
    Ok(())
}

/// Starts a manager with default flags on 500 clusters of one autoscaled pool each, in one subscription.
pub(super) async fn autoscaled(setup: &SandboxOptions, table: &mut Table) -> anyhow::Result<()> {
    const COUNT: u64 = 5;
    let seed = Seed {
        clusters: 500,
        subscriptions: 1,
        is_autoscaled: true,
    };
    let sandbox_dir = setup.sandbox_dir()?;
    seed.plant(&sandbox_dir).await?;
    let sandbox = sandbox_dir.start(&["--audit", "--throttling"]).await?;
    sleep(MINUTE * 2).await;

    // The worst moment for a change is just after a list.
    let seen = sandbox.azure_requests().await?.len() as u64;
    let is_list = |call: &Exchange| call.number > seen && bucket_of(call).0 == CLUSTER_LISTS.0;
    while !sandbox.azure_requests().await?.iter().any(is_list) {
        sleep(Duration::from_secs(1)).await;
    }
    let (changed, clusters) = (Instant::now(), (0..seed.clusters).step_by(10));
    for cluster in clusters.clone() {
        sandbox
            .azure
            .autoscale(seed.pool_id(cluster), COUNT)
            .await?;
    }
    let pools = fleet::core_objects(&sandbox.kubernetes, "MachinePool");
    for name in clusters.map(|it| format!("{}-apps", fleet::name(it))) {
        while pools.get(&name).await?.data["spec"]["replicas"] != COUNT {
            ensure!(changed.elapsed() < PERIOD, "{name} does not show its count");
            sleep(Duration::from_millis(200)).await;
        }
    }
    let (shown, calls) = (changed.elapsed(), sandbox.azure_requests().await?);

    let name = |it: &str| format!("500 autoscaled pools: {it}");
    table.at_most(
        &name("until 50 new counts show (s)"),
        shown.as_secs_f64(),
        60.0,
    );
    for (bucket, percent) in busiest_minutes(&calls) {
        table.at_most(&name(&format!("{bucket} (% of the limit)")), percent, 50.0);
    }
    table.at_most(&name("throttled"), throttled(&calls), 0.0);
    table.at_most(&name("writes"), writes(&calls), 0.0);
    Ok(())
}

/// Restarts the manager of 5,000 clusters, edits one as soon as it runs, and watches for a sync period.
pub(super) async fn large(setup: &SandboxOptions, table: &mut Table) -> anyhow::Result<()> {
    let seed = Seed {
        clusters: 5000,
        subscriptions: 10,
        is_autoscaled: false,
    };
    let sandbox_dir = setup.sandbox_dir()?;
    seed.plant(&sandbox_dir).await?;
    let mut sandbox = sandbox_dir.start(&["--audit", "--throttling"]).await?;
    sandbox.until_calm().await?;

    let earlier = sandbox.kubernetes_writes()?;
    let (restarted, cluster) = (Instant::now(), 1);
    sandbox.restart_manager().await?;
    let started = restarted.elapsed().as_secs_f64();
    let pools = fleet::core_objects(&sandbox.kubernetes, "MachinePool");
    let (name, edit) = (fleet::name(cluster), json!({"spec": {"replicas": 3}}));
    let (pool, params) = (format!("{name}-apps"), PatchParams::default());
    pools.patch(&pool, &params, &Patch::Merge(edit)).await?;
    let reached = until_written(&sandbox, &seed.pool_id(cluster)).await?;
    sleep(PERIOD.saturating_sub(restarted.elapsed())).await;
    let (usage, calls) = (sandbox.usage()?, sandbox.azure_requests().await?);
    let mut others = sandbox.kubernetes_writes()?.split_off(earlier.len());
    others.retain(|object| !object.starts_with(&name));

    let name = |it: &str| format!("5,000 settled clusters: {it}");
    table.at_most(&name("peak resident (MiB)"), usage.peak, 512.0);
    table.note(&name("resident after a period (MiB)"), usage.resident);
    table.note(&name("CPU in that period (s)"), usage.cpu.as_secs_f64());
    table.note(&name("from the restart until it runs (s)"), started);
    let reached = reached.as_secs_f64();
    table.at_most(&name("from an edit then to Azure (s)"), reached, 30.0);
    table.at_most(&name("other writes to Azure"), writes(&calls) - 1.0, 0.0);
    table.at_most(
        &name("other writes to Kubernetes"),
        others.len() as f64,
        0.0,
    );
    table.at_most(&name("throttled"), throttled(&calls), 0.0);
    Ok(())
}

/// How long it takes until the manager writes the resource `id`.
async fn until_written(sandbox: &Sandbox, id: &str) -> anyhow::Result<Duration> {
    let (started, filter) = (Instant::now(), Filter::under(id).call(Call::Put));
    while sandbox.azure.requests(filter.clone()).await?.is_empty() {
        ensure!(started.elapsed() < PERIOD, "{id} was not written");
        sleep(Duration::from_millis(250)).await;
    }
    Ok(started.elapsed())
}

fn writes(calls: &[Exchange]) -> f64 {
    let writes = |it: &&Exchange| matches!(it.call, Call::Put | Call::Patch | Call::Delete);
    calls.iter().filter(writes).count() as f64
}

fn throttled(calls: &[Exchange]) -> f64 {
    calls.iter().filter(|call| call.status == 429).count() as f64
}

/// A limit on a subscription's reads, and how many it allows in one minute: its size and its refill.
type Bucket = (&'static str, f64);

const ALL_READS: Bucket = ("Resource Manager's reads", 250.0 + 1500.0);
const CLUSTER_LISTS: Bucket = ("lists of AKS clusters", 500.0 + 60.0);
const REST_OF_AKS: Bucket = ("AKS's pools and credentials", 60.0 + 60.0);
const SCALE_SET_LISTS: Bucket = ("lists of scale sets", 1080.0 + 360.0);

/// The tightest limit that a read counts against.
fn bucket_of(call: &Exchange) -> Bucket {
    let path = call.url.split('?').next().unwrap_or_default();
    if path.ends_with("/managedClusters") {
        CLUSTER_LISTS
    } else if path.ends_with("/virtualMachineScaleSets") {
        SCALE_SET_LISTS
    } else if path.contains(AKS) && (call.call == Call::Post || path.contains("/agentPools")) {
        REST_OF_AKS
    } else {
        ALL_READS
    }
}

/// For each limit, the percentage of it that was used in the busiest 60 seconds.
fn busiest_minutes(calls: &[Exchange]) -> Vec<(&'static str, f64)> {
    let mut times = HashMap::<_, Vec<_>>::new();
    for call in calls {
        let own = bucket_of(call).0;
        let is_read_too = own != ALL_READS.0 && call.call != Call::Post;
        for bucket in [Some(own), is_read_too.then_some(ALL_READS.0)]
            .into_iter()
            .flatten()
        {
            times.entry(bucket).or_default().push(call.time);
        }
    }
    let busiest = |(name, allowed): Bucket| {
        let times = times.get(name).map_or(&[][..], Vec::as_slice);
        let from = |index: usize| times[index..].partition_point(|it| *it < times[index] + MINUTE);
        let most = (0..times.len()).map(from).max().unwrap_or_default();
        (name, 100.0 * most as f64 / allowed)
    };
    let buckets = [ALL_READS, CLUSTER_LISTS, REST_OF_AKS, SCALE_SET_LISTS];
    buckets.map(busiest).into()
}
