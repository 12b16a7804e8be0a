//! Checks that memory use depends on our own objects, and not on uptime or on unrelated objects.

use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::fleet::{self, Fleet, INFRASTRUCTURE};
use super::process::{self, Usage};
use super::sandbox::{Sandbox, SandboxOptions};
use super::table::Table;

const OTHER_CLUSTERS: usize = 100;
const OTHER_SECRETS: usize = 5000;
const OTHER_CRDS: usize = 300;
const SECRET_BYTES: usize = 4096;
/// So short that the manager checks its clusters without a pause.
const SYNC_PERIOD: &str = "--sync-period=100ms";
const QUIET_PERIOD: Duration = Duration::from_secs(5);

/// Compare a manager's memory after many passes and after a tenth of them, among many unrelated objects
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    #[arg(long, default_value_t = 200, value_parser = super::at_least_one)]
    clusters: usize,

    /// How often each cluster is compared with Azure
    #[arg(long, default_value_t = 500, value_parser = super::at_least_one)]
    passes: usize,

    #[command(flatten)]
    setup: SandboxOptions,
}

pub(super) async fn run(args: &Args) -> anyhow::Result<()> {
    let sandbox_dir = args.setup.sandbox_dir()?;
    let sandbox = sandbox_dir.start(&["--audit"]).await?;
    fleet::prepare(&sandbox.kubernetes).await?;
    Fleet::Aks(args.clusters).create(&sandbox).await?;
    fleet::apply(&sandbox.kubernetes, unrelated_objects()).await?;
    sandbox.until_quiet(QUIET_PERIOD, QUIET_PERIOD * 12).await?;
    drop(sandbox);

    let sandbox = sandbox_dir.start(&["--", SYNC_PERIOD]).await?;
    let checks = args.clusters * args.passes;
    let early = usage_after(&sandbox, checks / 10).await?;
    let late = usage_after(&sandbox, checks).await?;

    let mut table = Table::default();
    let after = |passes: usize, part: &str| format!("After pass {passes}: {part} (MiB)");
    for (part, early, late) in [
        ("resident", early.resident, late.resident),
        ("anonymous", early.anonymous, late.anonymous),
    ] {
        table.note(&after(args.passes / 10, part), early);
        table.at_most(&after(args.passes, part), late, early * 1.1);
    }
    table.at_most("Peak since the start (MiB)", late.peak, late.resident * 2.0);
    table.verdict()
}

/// Waits until the manager has reconciled ManagedClusters `passes` times, and returns its usage.
async fn usage_after(sandbox: &Sandbox, passes: usize) -> anyhow::Result<Usage> {
    let address = process::flag(sandbox.pids[0], "--diagnostics-address")?;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let http = http.build()?;
    loop {
        let answer = http.get(format!("http://{address}/metrics")).send().await?;
        let metrics = answer.text().await?;
        let counter =
            r#"controller_runtime_reconcile_total{controller="managedcluster",result="success"} "#;
        let made = metrics.lines().find_map(|line| line.strip_prefix(counter));
        let made: usize = made.map_or(Ok(0), str::parse).context("bad metrics")?;
        if made >= passes {
            return sandbox.usage();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Objects that the manager should ignore.
fn unrelated_objects() -> Vec<Vec<Value>> {
    let metadata =
        |number: usize| json!({"namespace": "default", "name": format!("other-{number}")});
    let clusters = (0..OTHER_CLUSTERS).map(|number| {
        let reference =
            json!({"apiGroup": INFRASTRUCTURE, "kind": "OtherCluster", "name": "other"});
        json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Cluster",
            "metadata": metadata(number),
            "spec": {"paused": true, "infrastructureRef": reference},
        })
    });
    let secrets = (0..OTHER_SECRETS).map(|number| {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata(number),
            "stringData": {"value": "x".repeat(SECRET_BYTES)},
        })
    });
    let crds = (0..OTHER_CRDS).map(|number| {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("things{number}.example.com")},
            "spec": {
                "group": "example.com",
                "scope": "Namespaced",
                "names": {"plural": format!("things{number}"), "kind": format!("Thing{number}")},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        })
    });
    let objects = clusters.chain(secrets).chain(crds);
    objects.map(|object| vec![object]).collect()
}
