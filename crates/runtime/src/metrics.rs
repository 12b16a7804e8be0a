//! Prometheus metrics, under the names that controller-runtime's dashboards expect.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

type Labels = Vec<(&'static str, String)>;

/// The registry of one process.
#[derive(Clone)]
pub struct Metrics {
    registries: Registries,
    passes: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
    workers: Family<Labels, Gauge>,
    depth: Family<Labels, Gauge>,
    adds: Family<Labels, Counter>,
    loops: Family<Labels, Gauge>,
    requests: Family<Labels, Counter>,
    reviews: Family<Labels, Counter>,
    leading: Family<Labels, Gauge>,
}

pub(crate) struct ControllerMetrics {
    successes: Counter,
    failures: Counter,
    errors: Counter,
    seconds: Histogram,
    pub(crate) workers: Gauge,
    pub(crate) depth: Gauge,
    pub(crate) adds: Counter,
    loops: Gauge,
}

/// Decrements a gauge when it is dropped.
pub(crate) struct GaugeGuard(Gauge);

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// A registry for each metric name, so that a metric can be replaced.
#[derive(Clone, Default)]
struct Registries(Arc<Mutex<BTreeMap<String, Registry>>>);

impl Registries {
    fn register(&self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        let mut registry = Registry::default();
        registry.register(name, help, metric.clone());
        self.0.lock().insert(name.to_owned(), registry);
    }

    fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.register(name, help, &metric);
        metric
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let all = Registries::default();
        let seconds: Family<_, _> = Family::new_with_constructor(Self::seconds_histogram);
        let name = "controller_runtime_reconcile_time_seconds";
        all.register(name, "Length of a pass", &seconds);
        Self {
            seconds,
            passes: all.add("controller_runtime_reconcile", "Passes"),
            errors: all.add("controller_runtime_reconcile_errors", "Failed passes"),
            workers: all.add("controller_runtime_active_workers", "Passes under way"),
            depth: all.add("workqueue_depth", "Objects waiting for a pass"),
            adds: all.add("workqueue_adds", "Objects queued"),
            loops: all.add("capz_reconcile_loops", "Objects whose passes are in a loop"),
            requests: all.add("rest_client_requests", "Requests to Kubernetes"),
            reviews: all.add("controller_runtime_webhook_requests", "Calls of webhooks"),
            leading: all.add(
                "leader_election_master_status",
                "1 while this replica leads",
            ),
            registries: all,
        }
    }
}

impl Metrics {
    /// Registers a metric. It replaces any metric of the same name, since start-up may be retried. A
    /// counter's name gets the suffix `_total`.
    pub fn register(&self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.registries.register(name, help, metric);
    }

    /// A histogram with Prometheus's default buckets.
    pub fn seconds_histogram() -> Histogram {
        Histogram::new([
            0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
        ])
    }

    /// Notes whether this replica holds the Lease of this name.
    pub fn leads(&self, lease: &str, leads: bool) {
        let labels = vec![("name", lease.to_owned())];
        self.leading.get_or_create(&labels).set(leads.into());
    }

    pub(crate) fn requested(&self, method: &Method, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        let labels = vec![("code", code.to_owned()), ("method", method.to_string())];
        self.requests.get_or_create(&labels).inc();
    }

    pub(crate) fn reviewed(&self, webhook: &str, status: StatusCode) {
        let labels = vec![
            ("code", status.as_str().to_owned()),
            ("webhook", webhook.to_owned()),
        ];
        self.reviews.get_or_create(&labels).inc();
    }

    /// Renders the metrics in the Prometheus text format, which every scraper and linter reads.
    pub(crate) fn render(&self) -> String {
        let render = |(name, registry): (&String, &Registry)| {
            let mut text = String::new();
            // Writing to a string cannot fail.
            let _ = encode_registry(&mut text, registry);
            // The encoder writes OpenMetrics, whose HELP and TYPE lines omit a counter's `_total`.
            match text.contains(&format!("# TYPE {name} counter")) {
                true => text.replacen(&format!(" {name} "), &format!(" {name}_total "), 2),
                false => text,
            }
        };
        self.registries.0.lock().iter().map(render).collect()
    }

    pub(crate) fn controller(&self, name: &str) -> ControllerMetrics {
        let controller = vec![("controller", name.to_owned())];
        let with = |key, value: &str| [controller.clone(), vec![(key, value.to_owned())]].concat();
        ControllerMetrics {
            successes: self.passes.get_or_create_owned(&with("result", "success")),
            failures: self.passes.get_or_create_owned(&with("result", "error")),
            errors: self.errors.get_or_create_owned(&controller),
            seconds: self.seconds.get_or_create_owned(&controller),
            workers: self.workers.get_or_create_owned(&controller),
            depth: self.depth.get_or_create_owned(&with("name", name)),
            adds: self.adds.get_or_create_owned(&with("name", name)),
            loops: self.loops.get_or_create_owned(&controller),
        }
    }
}

impl ControllerMetrics {
    pub(crate) fn in_loop(&self) -> GaugeGuard {
        self.loops.inc();
        GaugeGuard(self.loops.clone())
    }

    pub(crate) fn finished(&self, succeeded: bool, took: Duration) {
        self.seconds.observe(took.as_secs_f64());
        if succeeded {
            self.successes.inc();
        } else {
            self.failures.inc();
            self.errors.inc();
        }
    }
}
