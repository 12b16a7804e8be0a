//! One sandbox without a provider, shared by all tests. The tests play the provider themselves.

#![expect(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod apply;
mod kubeadm;
mod provider;
mod stand_in;
mod workload;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use capz_sandbox::{Options, Sandbox, WorkloadApi};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::GroupVersionKind;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const PROVIDER: &str = "infrastructure.cluster.x-k8s.io/v1";

async fn sandbox() -> &'static Sandbox {
    static SANDBOX: OnceCell<Sandbox> = OnceCell::const_new();
    let start = || async {
        // A static is never dropped, so each run clears away the last one's folder.
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sandbox-library");
        let _ = std::fs::remove_dir_all(&dir);
        let mut options = Options::new(dir);
        options.workload_api = WorkloadApi::Where(Arc::new(|id| id.contains("/real")));
        let sandbox = Sandbox::start(options).await.unwrap();
        let crds = [
            crd("InfraCluster", "v1beta1"),
            crd("Plane", "v1beta2"),
            crd("Pool", "v1beta2"),
            crd("Server", "v1beta2"),
            crd("ServerTemplate", "v1beta2"),
        ];
        sandbox.apply(&crds).await.unwrap();
        sandbox
    };
    SANDBOX.get_or_init(start).await
}

/// A provider's kind that takes any content.
fn crd(kind: &str, contract: &str) -> Value {
    let (group, plural) = (
        "infrastructure.cluster.x-k8s.io",
        format!("{}s", kind.to_lowercase()),
    );
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{group}"),
            "labels": { format!("cluster.x-k8s.io/{contract}"): "v1" },
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{
                "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema },
            }],
        },
    })
}

fn object(api_version: &str, kind: &str, namespace: &str, mut rest: Value) -> Value {
    let head = json!({
        "apiVersion": api_version, "kind": kind, "metadata": { "namespace": namespace, "name": "demo" },
    });
    json_patch::merge(&mut rest, &head);
    rest
}

/// The object called `demo` of one kind and namespace.
struct Demo(Api<DynamicObject>);

impl Demo {
    async fn of(api_version: &str, kind: &str, namespace: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Self(Api::namespaced_with(
            sandbox().await.client().unwrap(),
            namespace,
            &resource,
        ))
    }

    /// All objects of the kind, whatever their names.
    async fn all(&self) -> Vec<Value> {
        let listed = self.0.list(&Default::default()).await.unwrap();
        listed.iter().map(|object| json!(object)).collect()
    }

    /// `null` if it does not exist.
    async fn get(&self) -> Value {
        json!(self.0.get_opt("demo").await.unwrap())
    }

    async fn patch(&self, patch: Value) {
        self.patch_named("demo", patch).await;
    }

    async fn patch_named(&self, name: &str, patch: Value) {
        let params = PatchParams::default();
        self.0
            .patch(name, &params, &Patch::Merge(patch))
            .await
            .unwrap();
    }

    async fn until(&self, holds: impl Fn(&Value) -> bool) -> Value {
        until(|| self.get(), holds).await
    }
}

async fn until<T: std::fmt::Debug, F: Future<Output = T>>(
    read: impl Fn() -> F,
    holds: impl Fn(&T) -> bool,
) -> T {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(120);
    loop {
        let seen = read().await;
        if holds(&seen) {
            return seen;
        }
        assert!(
            tokio::time::Instant::now() < deadline,
            "gave up waiting; last saw {seen:#?}"
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}

/// A Cluster with one pool, written for v1beta1 as the published templates are.
fn cluster(namespace: &str) -> Vec<Value> {
    const V1BETA1: &str = "cluster.x-k8s.io/v1beta1";
    let to = |kind: &str| json!({ "apiVersion": PROVIDER, "kind": kind, "name": "demo" });
    let held = json!({ "metadata": { "finalizers": ["example.test/held"] } });
    let cluster = json!({ "spec": { "infrastructureRef": to("InfraCluster"), "controlPlaneRef": to("Plane") } });
    let pool = json!({ "spec": { "clusterName": "demo", "replicas": 2, "template": {
        "metadata": {},
        "spec": {
            "clusterName": "demo",
            "bootstrap": { "dataSecretName": "" },
            "infrastructureRef": to("Pool"),
            "version": "1.34.3",
        },
    }}});
    vec![
        object(V1BETA1, "Cluster", namespace, cluster),
        object(V1BETA1, "MachinePool", namespace, pool),
        object(PROVIDER, "InfraCluster", namespace, held.clone()),
        object(PROVIDER, "Plane", namespace, held.clone()),
        object(PROVIDER, "Pool", namespace, held),
    ]
}

fn kubeconfig_secret(namespace: &str, kubeconfig: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "namespace": namespace,
            "name": "demo-kubeconfig",
            "labels": { "cluster.x-k8s.io/cluster-name": "demo" },
        },
        "stringData": { "value": kubeconfig },
    })
}
