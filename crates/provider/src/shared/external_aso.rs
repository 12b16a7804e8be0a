//! Notices another Azure Service Operator. Two operators would undo each other's writes, so ours
//! stands down while the other runs, and takes its objects over once it has stopped.

use std::sync::Arc;
use std::time::Duration;

use capz_runtime::{ApiResource, Cache, Caches, Error, ReconcileContext, Topics};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;

/// The Lease by which upstream's operator elects its leader.
pub(crate) const LEASE: &str = "controllers-leader-election-azinfra-generated";
const DEPLOYMENT_LABEL: &str = "app.kubernetes.io/name=azure-service-operator";
/// A Lease runs out without any event. The check reads caches only.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ExternalAso {
    notice: Mutex<Option<String>>,
    changed: Topics,
}

impl ExternalAso {
    /// Why the built-in operator is standing down, if it is.
    pub(crate) fn notice(&self, pass: &ReconcileContext) -> Option<String> {
        pass.follow(&self.changed, "");
        self.notice.lock().clone()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.notice.lock().is_some()
    }

    fn check(&self, leases: &Cache, deployments: &Cache) {
        let (mut leading, mut running) = (leases.peek_all(), deployments.peek_all());
        leading.retain(|lease| lease.parse().is_ok_and(is_held));
        running.retain(|found| found.value()["status"]["replicas"].as_i64() > Some(0));
        let notice = running.first().or(leading.first()).map(|sign| {
            format!(
                "another Azure Service Operator is running ({sign}), so the built-in one is standing down; \
                 stop the other, or run the manager with --service-operator external"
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
    external: Arc<ExternalAso>,
    caches: &Caches,
) -> Result<impl Future<Output = ()> + use<>, Error> {
    let lease = ApiResource::erase::<Lease>(&());
    let deployment = ApiResource::erase::<Deployment>(&());
    let leases = caches.named(&lease, LEASE).await?;
    let deployments = caches.labelled(&deployment, DEPLOYMENT_LABEL).await?;
    external.check(&leases, &deployments);
    Ok(async move {
        loop {
            tokio::time::sleep(CHECK_PERIOD).await;
            external.check(&leases, &deployments);
        }
    })
}

fn is_held(lease: Lease) -> bool {
    let spec = lease.spec.unwrap_or_default();
    let lasts = i64::from(spec.lease_duration_seconds.unwrap_or_default());
    let ends = spec.renew_time.map(|renewed| renewed.0.as_second() + lasts);
    let has_holder = spec.holder_identity.is_some_and(|it| !it.is_empty());
    has_holder && ends.is_some_and(|ends| ends >= jiff::Timestamp::now().as_second())
}
