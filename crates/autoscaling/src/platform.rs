//! Detects OpenShift, and which of this crate's jobs OpenShift's own controllers already do.

use std::sync::Arc;

use capz_runtime::{
    ApiResource, Caches, Controller, Error, Metrics, Object, ReconcileContext, Reconciler,
};
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::GroupVersionKind;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::context::is_true;
use crate::names::{Api, built_in};

/// The CRDs of the Machine API, of Cluster API, and of OpenShift's feature gates.
pub(crate) const CRDS: [&str; 3] = [
    "machinesets.machine.openshift.io",
    "machinesets.cluster.x-k8s.io",
    "featuregates.config.openshift.io",
];
/// The Deployment of OpenShift's own operator.
pub(crate) const OPERATOR: &str = "cluster-autoscaler-operator";
/// The name of the one FeatureGate object.
pub(crate) const GATES: &str = "cluster";
/// The binding of OpenShift's admission policy for the mirrors of Machines in Cluster API.
pub(crate) const MIRROR_POLICY: &str = "cluster-api-machine-vap";
pub(crate) const OPENSHIFT_SYNC_GATE: &str = "MachineAPIMigrationAzure";

/// The default is plain Kubernetes. The other fields are only looked up on OpenShift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Platform {
    pub(crate) has_machine_api: bool,
    pub(crate) lacks_cluster_api: bool,
    /// Whether OpenShift's cluster-autoscaler-operator is deployed and not scaled to zero.
    pub(crate) has_openshift_operator: bool,
    /// Whether [`OPENSHIFT_SYNC_GATE`] is on, so that OpenShift syncs the two APIs itself.
    pub(crate) has_openshift_sync: bool,
    /// Whether [`MIRROR_POLICY`] is bound. It refuses the autoscaler's delete mark.
    pub(crate) has_mirror_policy: bool,
    pub(crate) has_provisioning_requests: bool,
}

impl Platform {
    /// Whether we have to run the MachineSet sync.
    pub(crate) fn needs_sync(self) -> bool {
        self.has_machine_api && !self.lacks_cluster_api && !self.has_openshift_sync
    }
}

/// Watches for platform changes. On plain Kubernetes, that is one watch for an absent CRD.
pub(crate) struct Detector {
    latest: watch::Receiver<Option<Platform>>,
    _task: JoinSet<()>,
}

impl Detector {
    pub(crate) async fn start(caches: Caches, metrics: &Metrics) -> Result<Self, Error> {
        let crds = built_in::<CustomResourceDefinition>();
        let crd = caches.named(&crds, CRDS[0]).await?;
        let (sender, latest) = watch::channel(crd.peek_all().is_empty().then(Platform::default));
        let reconciler = PlatformReconciler { caches, sender };
        let mut task = JoinSet::new();
        task.spawn(Controller::new("platform", &crd, reconciler, metrics).run());
        Ok(Self {
            latest,
            _task: task,
        })
    }

    /// Waits until the platform is known and differs from `other_than`.
    pub(crate) async fn platform(&mut self, other_than: Option<Platform>) -> Platform {
        let is_new = |latest: &Option<Platform>| latest.is_some() && *latest != other_than;
        let latest = self.latest.wait_for(is_new).await;
        latest.ok().and_then(|latest| *latest).unwrap_or_default()
    }
}

struct PlatformReconciler {
    caches: Caches,
    sender: watch::Sender<Option<Platform>>,
}

impl Reconciler for PlatformReconciler {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        machine_api: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let mut platform = Platform::default();
        if is_served(machine_api) {
            platform = self.detect_openshift(pass).await?;
        }
        self.sender.send_replace(Some(platform));
        Ok(())
    }
}

impl PlatformReconciler {
    async fn detect_openshift(&self, pass: &ReconcileContext) -> Result<Platform, Error> {
        let get = async |resource: ApiResource, namespace, name| {
            let cache = self.caches.named(&resource, name).await?;
            Ok::<_, Error>(pass.get(&cache, namespace, name))
        };
        let crd = built_in::<CustomResourceDefinition>;
        let mut gates = Value::Null;
        if get(crd(), "", CRDS[2]).await?.is_some_and(is_served) {
            let kind = GroupVersionKind::gvk("config.openshift.io", "v1", "FeatureGate");
            let found = get(ApiResource::from_gvk(&kind), "", GATES).await?;
            gates = found.map(|gates| gates.value()).unwrap_or_default();
        }
        let namespace = Api::Machine.namespace();
        let operator = get(built_in::<Deployment>(), namespace, OPERATOR).await?;
        let binding = get(
            built_in::<ValidatingAdmissionPolicyBinding>(),
            "",
            MIRROR_POLICY,
        );
        Ok(Platform {
            has_machine_api: true,
            has_mirror_policy: binding.await?.is_some(),
            lacks_cluster_api: !get(crd(), "", CRDS[1]).await?.is_some_and(is_served),
            has_openshift_operator: operator.is_some_and(|it| it.value()["spec"]["replicas"] != 0),
            has_openshift_sync: is_enabled(&gates, OPENSHIFT_SYNC_GATE),
            has_provisioning_requests: is_enabled(&gates, "ProvisioningRequestAvailable"),
        })
    }
}

fn is_served(crd: Arc<Object>) -> bool {
    !crd.is_deleting() && is_true(&crd.value(), "Established")
}

/// During an upgrade the gates are listed for each release, and either release may be running.
fn is_enabled(gates: &Value, name: &str) -> bool {
    let releases = capz_json::items(&gates["status"]["featureGates"]);
    let mut enabled = releases.flat_map(|release| capz_json::items(&release["enabled"]));
    enabled.any(|gate| gate["name"] == name)
}
