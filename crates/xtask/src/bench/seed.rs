//! Fills a sandbox with settled AKS clusters, by copying one that the manager has created.
//!
//! The copies go straight into etcd and the simulator's journal, since the API server would need an hour
//! for thousands. Each name, subscription and UID is replaced by one of the same length, which keeps
//! Kubernetes' binary encoding valid.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use capz_json::{items, text};
use capz_sandbox::Binaries;
use regex::bytes::{Captures, Regex};
use serde_json::{Value, json};
use sha2::{Digest, Sha224};

use super::fleet::{self, Fleet, INFRASTRUCTURE, SUBSCRIPTION};
use super::sandbox::{ChildGuard, SandboxDir};

const UUID: &str = "[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}";
const SOCKET: &str = "clients:0";
/// etcd allows 128 writes in one transaction.
const BATCH: usize = 100;
const QUIET_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Seed {
    pub(super) clusters: usize,
    pub(super) subscriptions: usize,
    /// Whether an autoscaler sets the size of each cluster's pool `apps`.
    pub(super) is_autoscaled: bool,
}

/// A key of etcd, and its value.
type Entry = [Vec<u8>; 2];

impl Seed {
    fn subscription(self, cluster: usize) -> String {
        format!(
            "{}{:04}",
            &SUBSCRIPTION[..32],
            1 + cluster % self.subscriptions
        )
    }

    /// The Azure ID of a cluster's pool `apps`.
    pub(super) fn pool_id(self, cluster: usize) -> String {
        let (subscription, name) = (self.subscription(cluster), fleet::name(cluster));
        format!(
            "/subscriptions/{subscription}/resourceGroups/{name}/providers/Microsoft.ContainerService/managedClusters/{name}/agentPools/apps"
        )
    }

    /// Leaves the sandbox stopped.
    pub(super) async fn plant(self, sandbox_dir: &SandboxDir) -> anyhow::Result<()> {
        self.create_original(sandbox_dir).await?;
        let journal = sandbox_dir.dir.join("simulator/state.jsonl");
        let resources = last_resources(&fs::read_to_string(&journal)?)?;
        let etcd = Etcd::start(&sandbox_dir.dir.join("sandbox-state/etcd")).await?;
        let (original, all) = (fleet::name(0), etcd.entries().await?);
        let has = |bytes: &[u8], part: &str| String::from_utf8_lossy(bytes).contains(part);
        let is_part = |[key, _]: &&Entry| has(key, &original) && !has(key, "/events/");
        let objects = Vec::from_iter(all.iter().filter(is_part));

        let varying = Regex::new(&format!("{original}|{UUID}"))?;
        let of_azure = varying.find_iter(resources.as_bytes());
        let of_azure = BTreeSet::from_iter(of_azure.map(|it| it.as_bytes()));
        let mut journal = BufWriter::new(OpenOptions::new().append(true).open(journal)?);
        let mut entries = Vec::new();
        for cluster in 1..self.clusters {
            let replace = |found: &Captures| match &found[0] {
                name if name == original.as_bytes() => fleet::name(cluster).into_bytes(),
                id if id == SUBSCRIPTION.as_bytes() => self.subscription(cluster).into_bytes(),
                id if of_azure.contains(id) || id.starts_with(b"00000000") => id.to_owned(),
                uid => [format!("{cluster:08x}").as_bytes(), &uid[8..]].concat(),
            };
            let copy = |bytes: &[u8]| varying.replace_all(bytes, replace).into_owned();
            journal.write_all(&copy(resources.as_bytes()))?;
            entries.extend(objects.iter().map(|[key, value]| [copy(key), copy(value)]));
            if entries.len() + objects.len() > BATCH {
                etcd.put(&std::mem::take(&mut entries)).await?;
            }
        }
        journal.flush()?;
        let identity = all
            .iter()
            .find(|[key, _]| has(key, "/azureclusteridentities/"));
        entries.push(self.held_by_all(identity.context("no identity")?)?);
        etcd.put(&entries).await
    }

    async fn create_original(self, sandbox_dir: &SandboxDir) -> anyhow::Result<()> {
        // A few drift checks bring each status up to date: a network's ETag changes with its subnets.
        let flags = ["--audit", "--latency=0s", "--", "--sync-period=500ms"];
        let sandbox = sandbox_dir.start(&flags).await?;
        fleet::prepare(&sandbox.kubernetes).await?;
        let mut clusters = fleet::aks([fleet::name(0)])?;
        for pool in clusters[0]
            .iter_mut()
            .filter(|it| it["spec"]["name"] == "apps")
        {
            pool["spec"]["nodeLabels"] = json!({"team": "blue"});
            if self.is_autoscaled {
                pool["spec"]["scaling"] = json!({"minSize": 1, "maxSize": 9});
            }
        }
        Fleet::Aks(1).create_from(&sandbox, clusters).await?;
        sandbox.until_quiet(QUIET_PERIOD, QUIET_PERIOD * 2).await
    }

    /// The identity with each cluster's finalizer.
    fn held_by_all(self, [key, value]: &Entry) -> anyhow::Result<Entry> {
        let finalizer = |cluster| {
            let digest = Sha224::digest(format!("default-{}", fleet::name(cluster)));
            let digits = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
            format!("azuremanagedcontrolplane.{INFRASTRUCTURE}/{digits}")
        };
        let mut identity: Value = serde_json::from_slice(value)?;
        identity["metadata"]["finalizers"] = (0..self.clusters).map(finalizer).collect();
        Ok([key.clone(), identity.to_string().into_bytes()])
    }
}

/// The lines of a simulator's journal that would store each of its resources as it is now.
fn last_resources(journal: &str) -> anyhow::Result<String> {
    let mut resources = BTreeMap::new();
    for line in journal.lines() {
        for record in items(&serde_json::from_str(line)?) {
            if let Some(id) = record["Arm"][1]["Stored"]["id"].as_str() {
                resources.insert(id.to_owned(), format!("[{record}]\n"));
            }
        }
    }
    Ok(resources.into_values().collect())
}

/// The etcd of a stopped sandbox, without an API server.
struct Etcd {
    http: reqwest::Client,
    _process: ChildGuard,
}

impl Etcd {
    async fn start(dir: &Path) -> anyhow::Result<Self> {
        let binaries = Binaries::locate(&(Arc::new(|_| {}) as _)).await?;
        for socket in [SOCKET, "peers:0"] {
            let _ = fs::remove_file(dir.join(socket));
        }
        let mut etcd = Command::new(binaries.etcd);
        etcd.current_dir(dir).env_clear().stderr(Stdio::null());
        etcd.args(["--data-dir=data", "--listen-peer-urls=unix://peers:0"]);
        etcd.args(["listen", "advertise"].map(|it| format!("--{it}-client-urls=unix://{SOCKET}")));
        let mut process = ChildGuard(etcd.spawn()?);
        let http = reqwest::Client::builder().unix_socket(dir.join(SOCKET));
        let http = http.tls_certs_only([]).build()?;
        let is_healthy = |answer: reqwest::Response| answer.status().is_success();
        while !(http.get("http://localhost/health").send().await).is_ok_and(is_healthy) {
            ensure!(process.0.try_wait()?.is_none(), "etcd has ended");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(Self {
            http,
            _process: process,
        })
    }

    async fn call(&self, method: &str, body: Value) -> anyhow::Result<Value> {
        let request = self.http.post(format!("http://localhost/v3/kv/{method}"));
        let answer = request.json(&body).send().await?.error_for_status()?;
        Ok(answer.json().await?)
    }

    /// All that the management cluster stores.
    async fn entries(&self) -> anyhow::Result<Vec<Entry>> {
        // "0" is the character after "/".
        let [key, end] = ["/registry/", "/registry0"].map(|it| BASE64_STANDARD.encode(it));
        let found = self.call("range", json!({"key": key, "range_end": end}));
        let decode = |value: &Value| BASE64_STANDARD.decode(text(value));
        let entry = |it: &Value| Ok([decode(&it["key"])?, decode(&it["value"])?]);
        items(&found.await?["kvs"]).map(entry).collect()
    }

    async fn put(&self, entries: &[Entry]) -> anyhow::Result<()> {
        let put = |entry: &Entry| {
            let [key, value] = entry.each_ref().map(|it| BASE64_STANDARD.encode(it));
            json!({"request_put": {"key": key, "value": value}})
        };
        let puts = Vec::from_iter(entries.iter().map(put));
        self.call("txn", json!({"success": puts})).await.map(drop)
    }
}
