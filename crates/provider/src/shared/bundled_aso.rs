//! Notices the Azure Service Operator that upstream runs in the provider's namespace. It goes on serving
//! every kind after our CRDs have replaced its own, so ours stands down until it has stopped.
//!
//! Other namespaces are not looked at, since their tenants could otherwise stop the operator.

use std::sync::Arc;
use std::time::Duration;

use capz_runtime::{ApiResource, Cache, Caches, Error, ReconcileContext, Topics};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;

/// The Lease by which upstream's operator elects its leader.
pub(crate) const LEASE: &str = "controllers-leader-election-azinfra-generated";
pub(crate) const DEPLOYMENT_LABEL: &str = "app.kubernetes.io/name=azure-service-operator";
/// A Lease runs out without any event. The check reads caches only.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct BundledAso {
    notice: Mutex<Option<String>>,
    changed: Topics,
}

impl BundledAso {
    /// Why the built-in operator is standing down, if it is.
    pub(crate) fn notice(&self, pass: &ReconcileContext) -> Option<String> {
        pass.follow(&self.changed, "");
        self.notice.lock().clone()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.notice.lock().is_some()
    }

    fn check(&self, namespace: &str, leases: &Cache, deployments: &Cache) {
        let [mut leading, mut running] =
            [leases, deployments].map(|it| it.peek_namespace(namespace));
        leading.retain(|lease| lease.parse().is_ok_and(is_held));
        running.retain(|found| found.value()["status"]["replicas"].as_i64() > Some(0));
        let notice = running.first().or(leading.first()).map(|sign| {
            format!(
                "another Azure Service Operator is running beside the manager ({sign}), so the built-in one is standing down; \
                 stop the other, move it to a namespace of its own, or run the manager with --service-operator external"
            )
        });
        if std::mem::replace(&mut *self.notice.lock(), notice.clone()) == notice {
            return;
        }
        match notice {
            Some(notice) => tracing::warn!("{notice}"),
            None => tracing::info!(
                "the other Azure Service Operator has stopped; taking over its objects"
            ),
        }
        self.changed.notify("");
    }
}

/// Checks once, and returns the task that keeps checking.
pub(crate) async fn watch(
    bundled: Arc<BundledAso>,
    caches: &Caches,
    namespace: String,
) -> Result<impl Future<Output = ()> + use<>, Error> {
    let lease = ApiResource::erase::<Lease>(&());
    let deployment = ApiResource::erase::<Deployment>(&());
    let leases = caches.named(&lease, LEASE).await?;
    let deployments = caches.labelled(&deployment, DEPLOYMENT_LABEL).await?;
    bundled.check(&namespace, &leases, &deployments);
    Ok(async move {
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            bundled.check(&namespace, &leases, &deployments);
        }
    })
}

pub(crate) fn is_held(lease: Lease) -> bool {
    let spec = lease.spec.unwrap_or_default();
    let lasts = i64::from(spec.lease_duration_seconds.unwrap_or_default());
    let ends = spec.renew_time.map(|renewed| renewed.0.as_second() + lasts);
    let has_holder = spec.holder_identity.is_some_and(|it| !it.is_empty());
    has_holder && ends.is_some_and(|ends| ends >= jiff::Timestamp::now().as_second())
}
