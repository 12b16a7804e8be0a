//! The closing check of a scenario: further passes change nothing.

use std::collections::{BTreeMap, HashMap};

use capz_simulator::Call;
use serde_json::Value;

use super::World;

const PASSES: usize = 10;

impl World {
    /// The sum of a metric of the manager over all its labels.
    pub(crate) async fn metric(&self, name: &str) -> f64 {
        sum(&self.manager.metrics().await.unwrap(), name)
    }

    /// Waits until the manager has no pass under way or queued.
    pub(crate) async fn until_idle(&self) {
        let mut before = None;
        self.until("the manager to be idle", async || {
            let text = self.manager.metrics().await.unwrap();
            let busy =
                sum(&text, "workqueue_depth") + sum(&text, "controller_runtime_active_workers");
            let now = (busy == 0.0).then(|| sum(&text, "workqueue_adds_total"));
            std::mem::replace(&mut before, now) == now && now.is_some()
        })
        .await;
    }

    /// Waits until the manager is idle, which must not be because it has slowed a loop down.
    pub(crate) async fn assert_no_loop(&self) {
        self.until_idle().await;
        let log = self.manager_log();
        let reports = log.lines().filter(|line| line.contains("slowed down"));
        let loops = self.metric("capz_reconcile_loops").await;
        assert_eq!(loops, 0.0, "{:#?}", Vec::from_iter(reports));
    }

    /// A new manager, which remembers nothing, compares with Azure ten times over. It must write
    /// nothing there, and change no spec and no Secret.
    pub(crate) async fn assert_quiet(&mut self) {
        self.assert_no_loop().await;
        let (writes, specs) = (self.writes().await, self.specs().await);
        let mut eager = self.setup.clone();
        eager.flags.push("--sync-period=100ms".to_owned());
        self.manager.kill();
        let seen = self
            .requests(self.filter())
            .await
            .last()
            .map_or(0, |last| last.number);
        self.replace_manager(&eager).await;

        // With nothing in Azure there is nothing to read, and a first pass must do.
        if self.resources().await.is_empty() {
            self.until_idle().await;
        } else {
            self.until("further passes", async || {
                let mut reads = HashMap::<String, usize>::new();
                for read in self
                    .requests(self.filter().call(Call::Get).after(seen))
                    .await
                {
                    *reads.entry(read.url).or_default() += 1;
                }
                reads.into_values().any(|count| count > PASSES)
            })
            .await;
        }
        self.replace_manager(&self.setup.clone()).await;

        assert_eq!(
            self.writes().await[writes.len()..],
            [""; 0],
            "writes after settling"
        );
        for (name, spec) in self.specs().await {
            assert_eq!(
                Some(&spec),
                specs.get(&name),
                "{name} changed after settling"
            );
        }
    }

    async fn specs(&self) -> BTreeMap<String, Value> {
        let entry = |object: Value| {
            let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
            // Entra tokens in a kubeconfig are new with each manager.
            let is_token = object["metadata"]["name"]
                .as_str()?
                .ends_with("-kubeconfig");
            let content = object
                .get("spec")
                .or(object.get("data").filter(|_| !is_token));
            Some((name, content?.clone()))
        };
        self.everything()
            .await
            .into_iter()
            .filter_map(entry)
            .collect()
    }
}

/// The sum of a metric over all its labels.
pub(crate) fn sum(metrics: &str, name: &str) -> f64 {
    let samples = metrics
        .lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name));
    samples
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}
