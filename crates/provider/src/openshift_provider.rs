//! Notices the Azure provider that OpenShift installs. It reconciles every namespace and elects its
//! leader apart from ours, so our controllers for the same kinds must not run while it does.

use std::time::Duration;

use capz_api::names::OPENSHIFT_CLUSTER_API as NAMESPACE;
use capz_runtime::{ApiResource, Cache, Caches, Error};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;

use crate::install::{DEPLOYMENT, LEASE};
use crate::shared::bundled_aso::is_held;

/// A Lease runs out without any event. The check reads caches only.
const CHECK_PERIOD: Duration = Duration::from_millis(250);

pub struct OpenShiftProvider {
    deployments: Cache,
    leases: Cache,
    _watches: Caches,
}

impl OpenShiftProvider {
    /// `None` for a manager in OpenShift's namespace: there the Deployment and the Lease are its own.
    pub async fn watch(client: &Client, own_namespace: &str) -> Result<Option<Self>, Error> {
        if own_namespace == NAMESPACE {
            return Ok(None);
        }
        let caches = Caches::new(client.clone(), Some(NAMESPACE.to_owned()), "");
        Ok(Some(Self {
            deployments: caches
                .named_here(&ApiResource::erase::<Deployment>(&()), DEPLOYMENT)
                .await?,
            leases: caches
                .named_here(&ApiResource::erase::<Lease>(&()), LEASE)
                .await?,
            _watches: caches,
        }))
    }

    /// The object that shows that it runs, or is about to. Its Deployment asks for a pod before there is
    /// one, and its Lease outlasts the last.
    pub fn sign(&self) -> Option<String> {
        let deployment = self
            .deployments
            .peek(NAMESPACE, DEPLOYMENT)
            .filter(|found| {
                let found = found.value();
                (["spec", "status"].iter()).any(|part| found[part]["replicas"].as_i64() > Some(0))
            });
        let lease = || {
            let found = self.leases.peek(NAMESPACE, LEASE);
            found.filter(|lease| lease.parse().is_ok_and(is_held))
        };
        deployment.or_else(lease).map(|sign| sign.to_string())
    }

    pub async fn until_running_is(&self, wanted: bool) {
        while self.sign().is_some() != wanted {
            tokio::time::sleep(CHECK_PERIOD).await;
        }
    }
}
