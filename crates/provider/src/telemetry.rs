//! The provider's metrics. Those of requests to Azure have the names that ASO's dashboards expect.

use std::sync::Arc;

use capz_arm::{ArmId, Observer};
use capz_runtime::Metrics;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::cluster_states::ClusterStates;

type Labels = Vec<(&'static str, String)>;

/// Registers the metrics, and returns the hook that feeds them.
pub fn azure_observer(metrics: &Metrics) -> Observer {
    let answered = Family::<Labels, Counter>::default();
    let unanswered = Family::<Labels, Counter>::default();
    let seconds = Family::<Labels, Histogram>::new_with_constructor(Metrics::seconds_histogram);
    let remaining = Family::<Labels, Gauge>::default();
    let help = "Requests that got any answer";
    metrics.register("azure_successful_requests", help, &answered);
    let help = "Requests that got no answer";
    metrics.register("azure_failed_requests", help, &unanswered);
    let help = "Length of a request";
    metrics.register("azure_requests_time_seconds", help, &seconds);
    let help = "What Azure last said is left of a subscription's budget";
    metrics.register("capz_azure_requests_remaining", help, &remaining);
    Arc::new(move |exchange| {
        if let Some((bucket, left)) = exchange.remaining {
            let labels = vec![
                ("subscription", exchange.subscription.to_lowercase()),
                ("bucket", bucket.to_owned()),
            ];
            remaining.get_or_create(&labels).set(left.into());
        }
        let mut labels = vec![
            ("resource", exchange.resource_type.to_owned()),
            ("requestType", exchange.method.to_owned()),
        ];
        seconds
            .get_or_create(&labels)
            .observe(exchange.duration.as_secs_f64());
        if let Some(status) = exchange.status {
            labels.push(("responseCode", status.to_string()));
            answered.get_or_create(&labels).inc();
        } else {
            unanswered.get_or_create(&labels).inc();
        }
    })
}

/// What the controllers measure.
pub(crate) struct ProviderMetrics {
    waits: Family<Labels, Histogram>,
    corrections: Family<Labels, Counter>,
    pub(crate) cluster_states: ClusterStates,
}

impl ProviderMetrics {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        // From a second to two hours.
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(1.0, 2.0, 14));
        let (waits, corrections) = (Family::new_with_constructor(buckets), Family::default());
        let help = "From an object's creation, or from losing Ready, to Ready";
        metrics.register("capz_time_to_ready_seconds", help, &waits);
        let help = "Writes that undid someone else's change";
        metrics.register("capz_drift_corrections", help, &corrections);
        Self {
            waits,
            corrections,
            cluster_states: ClusterStates::new(metrics),
        }
    }

    pub(crate) fn became_ready(&self, kind: &str, since: jiff::Timestamp) {
        let waited = jiff::Timestamp::now().duration_since(since).as_secs_f64();
        let labels = vec![("kind", kind.to_owned())];
        self.waits.get_or_create(&labels).observe(waited.max(0.0));
    }

    pub(crate) fn corrected_drift(&self, id: &ArmId) {
        let labels = vec![("resource", id.resource_type())];
        self.corrections.get_or_create(&labels).inc();
    }
}
