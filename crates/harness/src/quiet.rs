//! The closing check of a scenario: further passes change nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::passes::{self, PassLog};
use crate::{World, has_real_core, is_ours, kind_and_name};

/// Fields that the real core fills in from our objects, in its own time. Their sources must not change.
const COPIED_BY_CLUSTER_API: [(&str, &str); 3] = [
    ("Cluster", "controlPlaneEndpoint"),
    ("Machine", "providerID"),
    ("Machine", "failureDomain"),
];

impl World {
    /// The sum of a metric of the manager over all its labels.
    pub async fn metric(&self, name: &str) -> f64 {
        sum(&self.manager.metrics().await.unwrap(), name)
    }

    /// Waits until the manager has no pass under way or queued.
    pub async fn until_idle(&self) {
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
    pub async fn assert_no_loop(&self) {
        self.until_idle().await;
        let log = self.manager_log();
        let reports = log.lines().filter(|line| line.contains("slowed down"));
        let loops = self.metric("capz_reconcile_loops").await;
        assert_eq!(loops, 0.0, "{:#?}", Vec::from_iter(reports));
    }

    /// Starts a new manager, which has no cached state, and lets it reconcile every object of the
    /// namespace: three times, or once if the object is not requeued. It must write nothing to Azure,
    /// and change no spec and no Secret.
    pub async fn assert_quiet(&mut self) {
        self.assert_no_loop().await;
        let (writes, objects) = (self.writes().await, self.everything().await);
        let controllers = controllers(&self.manager.metrics().await.unwrap());
        let mut eager = self.setup.clone();
        passes::enable(&mut eager);
        self.manager.kill();
        let mut log = PassLog::from_end_of(&self.log, &self.namespace);
        self.replace_manager(&eager).await;

        // A kind's controller is named after it. Under an external operator, ASO kinds have none.
        for object in objects.iter().filter(|object| is_ours(object)) {
            let [kind, name] = kind_and_name(object);
            if controllers.contains(&kind.to_lowercase()) {
                log.expect(kind, name);
            }
        }
        while let Some((kind, name)) = log.first_unfinished() {
            let what = format!("further passes over {kind} {name}");
            let is_gone = self.until_some(&what, async || {
                if log.is_finished(&kind, &name) {
                    return Some(false);
                }
                self.get(&kind, &name).await.is_null().then_some(true)
            });
            if is_gone.await {
                log.forget(&kind, &name);
            }
        }
        self.replace_manager(&self.setup.clone()).await;
        let before = specs(objects);

        assert_eq!(
            self.writes().await[writes.len()..],
            [""; 0],
            "writes after settling"
        );
        for (name, mut spec) in specs(self.everything().await) {
            let before = before.get(&name);
            for (kind, field) in COPIED_BY_CLUSTER_API {
                let was_unset = before.is_some_and(|before| before[field].is_null());
                if name.split(' ').next() == Some(kind) && was_unset && has_real_core() {
                    spec.as_object_mut().unwrap().remove(field);
                }
            }
            assert_eq!(Some(&spec), before, "{name} changed after settling");
        }
    }
}

/// The sum of a metric over all its labels.
pub fn sum(metrics: &str, name: &str) -> f64 {
    let samples = metrics
        .lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name));
    samples
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

/// The spec or the data of each object, by kind and name.
fn specs(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let entry = |object: Value| {
        let [kind, name] = kind_and_name(&object);
        // Each manager puts a new Entra token into a kubeconfig.
        let data = object
            .get("data")
            .filter(|_| !name.ends_with("-kubeconfig"));
        Some((
            format!("{kind} {name}"),
            object.get("spec").or(data)?.clone(),
        ))
    };
    objects.into_iter().filter_map(entry).collect()
}

/// The names of the controllers that a manager runs, from its metrics.
fn controllers(metrics: &str) -> BTreeSet<String> {
    let names = metrics.lines().filter_map(|line| {
        let rest = line.strip_prefix("controller_runtime_active_workers{controller=\"")?;
        Some(rest.split_once('"')?.0.to_owned())
    });
    let names = BTreeSet::from_iter(names);
    assert!(!names.is_empty(), "the metrics name no controller");
    names
}
