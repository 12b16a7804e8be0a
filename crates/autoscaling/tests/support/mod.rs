//! A real API server with the stand-ins, on which the controllers run in this process, under the
//! RBAC that we ship. The AzureCluster is never ready, so Machines of Cluster API get no virtual machine.

#![allow(dead_code, reason = "each test program uses a part")]

mod actor;
pub(crate) mod samples;
pub(crate) mod shipped;

use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use capz_autoscaling::{OPENSHIFT_SYNC_ACCOUNT, Settings};
use capz_runtime::Metrics;
use capz_sandbox::{Options, Sandbox, WorkloadApi};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::config::AuthInfo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

pub(crate) use capz_json::text;

pub(crate) use self::actor::*;
pub(crate) use self::shipped::has_openshifts_manifests;

const SYNC: &str = "system:serviceaccount:openshift-cluster-api:capi-controllers";
const AUTOSCALER: &str = "system:serviceaccount:openshift-machine-api:cluster-autoscaler";

/// The controllers outlive the test that starts them.
static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(crate) struct World {
    pub(crate) sandbox: Sandbox,
    /// The token of the manager's ServiceAccount.
    token: String,
    is_openshift: bool,
    controllers: Mutex<Option<JoinHandle<()>>>,
}

impl World {
    /// Its controllers are not running yet.
    pub(crate) async fn new(name: &str, openshift: bool) -> Self {
        let logs = tracing_subscriber::fmt()
            .with_env_filter("off,capz_autoscaling=warn,capz_runtime::controller=warn");
        let _ = logs.with_test_writer().try_init();
        // A static is never dropped, so each run clears away the last one's folder.
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("autoscaling-{name}"));
        let _ = std::fs::remove_dir_all(&dir);
        let mut options = Options::new(dir);
        (options.openshift, options.workload_api) = (openshift, WorkloadApi::None);
        options.other_provider = shipped::provider().filter(|_| openshift);
        options.cluster_api = shipped::core().filter(|_| openshift);
        let has_provider = options.other_provider.is_some();
        let sandbox = Sandbox::start(options).await.unwrap();

        let used = ["AzureCluster", "AzureMachine", "AzureMachineTemplate"];
        let crds = capz_api::crds()
            .into_iter()
            .filter(|crd| !has_provider && used.contains(&&*crd.spec.names.kind));
        let mut objects: Vec<_> = crds
            .map(|crd| merged(json!(crd), json!({"spec": {"conversion": null}})))
            .collect();
        let account = Kind::new("v1", "ServiceAccount", "capz-system");
        objects.push(account.object("capz-manager", json!({})));
        let subject =
            json!({"kind": "ServiceAccount", "namespace": "capz-system", "name": "capz-manager"});
        if openshift {
            objects.extend(capz_api::autoscaling::crds().map(|crd| json!(crd)));
            objects.extend(shipped::policies_and_roles());
            objects.extend(capz_autoscaling::install::for_openshift(&subject));
        } else {
            objects.extend(capz_autoscaling::install::objects());
            objects.push(CLUSTER_BINDING.object("manager", json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "capz-autoscaling-manager-role"},
                "subjects": [subject],
            })));
        }
        sandbox.apply(&objects).await.unwrap();
        let accounts =
            kube::Api::<ServiceAccount>::namespaced(sandbox.client().unwrap(), "capz-system");
        let (params, request) = Default::default();
        let granted = accounts
            .create_token_request("capz-manager", &params, &request)
            .await;
        Self {
            sandbox,
            token: granted.unwrap().status.unwrap().token,
            is_openshift: openshift,
            controllers: Mutex::default(),
        }
    }

    /// With the Cluster of [`samples`], an autoscaler, and the policies in force.
    pub(crate) async fn openshift(name: &str, crds: &[Value]) -> Self {
        let world = Self::new(name, true).await;
        world.sandbox.apply(crds).await.unwrap();
        let mut objects = samples::cluster(CAPI_SET.namespace).to_vec();
        let subscription = json!({"stringData": {"azure_subscription_id": samples::SUBSCRIPTION}});
        objects.push(
            SECRET
                .within(CAPI_SET.namespace)
                .object("capz-manager-bootstrap-credentials", subscription),
        );
        objects.push(CLUSTER_AUTOSCALER.object("default", json!({})));
        world.sandbox.apply(&objects).await.unwrap();
        world.restart();
        let admin = world.admin();
        admin
            .until(DEPLOYMENT, "cluster-autoscaler-default", Value::is_object)
            .await;
        world
    }

    pub(crate) fn restart(&self) {
        self.restart_with(Settings::default());
    }

    /// Ends the controllers wherever they are, and starts new ones that remember nothing.
    pub(crate) fn restart_with(&self, mut settings: Settings) {
        "capz-system".clone_into(&mut settings.own_namespace);
        settings.sync_account = self.is_openshift.then(|| OPENSHIFT_SYNC_ACCOUNT.to_owned());
        let mut config = self.config(None, false);
        config.auth_info = AuthInfo {
            token: Some(self.token.clone().into()),
            ..AuthInfo::default()
        };
        let run = async {
            capz_autoscaling::run(config.try_into().unwrap(), settings, Metrics::default()).await
        };
        let mut running = self.controllers.lock().unwrap();
        running.iter().for_each(JoinHandle::abort);
        *running = Some(BACKGROUND.spawn(run));
    }

    pub(crate) async fn stop(&self) {
        let running = self.controllers.lock().unwrap().take();
        if let Some(running) = running {
            running.abort();
            let _ = running.await;
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.controllers.lock().unwrap().is_none()
    }

    pub(crate) fn admin(&self) -> Actor {
        Actor::new(self.config(None, false))
    }

    /// With no more rights than the ClusterAutoscaler's bindings give.
    pub(crate) fn autoscaler(&self) -> Actor {
        Actor::new(self.config(Some(AUTOSCALER), false))
    }

    /// Clients for the autoscaler, the sync and an administrator, all of them unrestricted by RBAC.
    pub(crate) fn unrestricted_actors(&self) -> [Actor; 3] {
        [AUTOSCALER, SYNC, "admin"].map(|user| self.unrestricted(user))
    }

    pub(crate) fn unrestricted(&self, user: &str) -> Actor {
        Actor::new(self.config(Some(user), true))
    }

    /// Puts the autoscaler's delete mark on a mirror in Cluster API. OpenShift's policies refuse that, and
    /// then the mark is put there by an account that they exempt.
    pub(crate) async fn mark_mirror(&self, machine: &str) {
        let outcome = self.autoscaler().mark(CAPI_MACHINE, machine, true).await;
        if !has_openshifts_manifests() {
            return outcome.unwrap();
        }
        assert!(outcome.unwrap_err().contains("cluster-api-machine-vap"));
        self.unrestricted(SYNC)
            .mark(CAPI_MACHINE, machine, true)
            .await
            .unwrap();
    }

    fn config(&self, user: Option<&str>, is_master: bool) -> kube::Config {
        let file = kube::config::Kubeconfig::read_from(self.sandbox.dir().join("kubeconfig"));
        let mut config = kube::Config::try_from(file.unwrap()).unwrap();
        config.proxy_url = None;
        config.auth_info.impersonate = user.map(str::to_owned);
        config.auth_info.impersonate_groups = is_master.then(|| vec!["system:masters".to_owned()]);
        config
    }
}

/// Polls until the result is `Ok`. On a timeout, the last `Err` says what was seen instead.
pub(crate) async fn until<T>(mut poll: impl AsyncFnMut() -> Result<T, String>) -> T {
    let seconds = std::env::var("CAPZ_TEST_PATIENCE").map_or(180, |text| text.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        match poll().await {
            Ok(found) => return found,
            Err(seen) => assert!(Instant::now() < deadline, "gave up waiting: {seen}"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub(crate) fn merged(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

pub(crate) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

pub(crate) fn annotation_patch(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Whether a Machine API object is in sync, and `active` is its authoritative API.
pub(crate) fn is_settled(object: &Value, active: &str) -> bool {
    object["status"]["authoritativeAPI"] == active
        && condition(object, "Synchronized")["status"] == "True"
}

/// Parses the documents one by one, since a whole file of CRDs exceeds the parser's limits.
pub(crate) fn documents(text: &str) -> Vec<Value> {
    let documents = text
        .split("\n---\n")
        .map(|text| serde_saphyr::from_str(text).unwrap());
    documents.filter(Value::is_object).collect()
}
