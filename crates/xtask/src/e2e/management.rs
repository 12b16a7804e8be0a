//! The cluster under test: reading, writing and waiting.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use capz_json::{list, text};
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::core::{GroupVersion, TypeMeta};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{clusters, manager, simulator};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Suffixes of the API groups of Cluster API, its providers and Azure Service Operator.
const GROUPS_IN_USE: [&str; 2] = [".cluster.x-k8s.io", ".azure.com"];

/// An API version and a kind.
pub(super) type Kind<'a> = (&'a str, &'a str);
pub(super) const POD: Kind = ("v1", "Pod");
pub(super) const DEPLOYMENT: Kind = ("apps/v1", "Deployment");

pub(super) struct Management {
    pub(super) client: Client,
    pub(super) context: String,
    patience: Duration,
}

impl Management {
    pub(super) async fn connect(file: &Path, patience: Duration) -> anyhow::Result<Self> {
        let unusable = || {
            let file = file.display();
            format!("--kubeconfig: {file} leads to no cluster; name that of a running one")
        };
        // The parser's message could quote a credential.
        let config = Kubeconfig::read_from(file)
            .map_err(|_| anyhow!("it cannot be read as a kubeconfig"))
            .with_context(unusable)?;
        let context = config.current_context.clone().unwrap_or_default();
        let client = capz_runtime::connect_to(config).await;
        let client = client.with_context(unusable)?;
        client.apiserver_version().await.with_context(unusable)?;
        Ok(Self {
            client,
            context,
            patience,
        })
    }

    /// Refuses a cluster that may be in real use, since the test installs providers and kills their
    /// pods.
    pub(super) async fn refuse_if_in_use(&self) -> anyhow::Result<()> {
        let names = async |kind| {
            let all = self.api(kind, "")?.list_metadata(&Default::default()).await;
            let all = all.context("--kubeconfig: name that of an administrator")?;
            anyhow::Ok(all.into_iter().map(|object| object.name_any()))
        };
        let crd = names(("apiextensions.k8s.io/v1", "CustomResourceDefinition"))
            .await?
            .find(|name| GROUPS_IN_USE.iter().any(|group| name.ends_with(group)));
        let ours = [
            manager::NAMESPACE,
            simulator::NAMESPACE,
            clusters::NAMESPACE,
        ];
        let namespace = (names(("v1", "Namespace")).await?).find(|name| ours.contains(&&**name));
        let found = (crd.map(|name| format!("the CRD {name}")))
            .or(namespace.map(|name| format!("the namespace {name}")));
        ensure!(
            found.is_none(),
            "--kubeconfig: the cluster {} has {}, so it may be in use; name a new one, such as \
             `kind create cluster` makes",
            self.context,
            found.unwrap_or_default()
        );
        Ok(())
    }

    /// An empty `namespace` means all namespaces, or a cluster-scoped kind.
    pub(super) fn api(&self, kind: Kind, namespace: &str) -> anyhow::Result<Api<DynamicObject>> {
        let resource = ApiResource::from_gvk(&kind.0.parse::<GroupVersion>()?.with_kind(kind.1));
        Ok(match namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            namespace => Api::namespaced_with(self.client.clone(), namespace, &resource),
        })
    }

    pub(super) fn api_of(&self, object: &DynamicObject) -> anyhow::Result<Api<DynamicObject>> {
        let TypeMeta { api_version, kind } = object.types.as_ref().context("it has no kind")?;
        self.api((api_version, kind), &object.namespace().unwrap_or_default())
    }

    pub(super) async fn get(
        &self,
        kind: Kind<'_>,
        namespace: &str,
        name: &str,
    ) -> anyhow::Result<Value> {
        Ok(json!(self.api(kind, namespace)?.get(name).await?))
    }

    pub(super) async fn list(
        &self,
        kind: Kind<'_>,
        namespace: &str,
        labels: &str,
    ) -> anyhow::Result<Vec<Value>> {
        let params = ListParams::default().labels(labels);
        let all = self.api(kind, namespace)?.list(&params).await?;
        Ok(all.iter().map(|object| json!(object)).collect())
    }

    pub(super) async fn apply(&self, object: &DynamicObject) -> anyhow::Result<()> {
        let (name, params) = (object.name_any(), PatchParams::apply("capz-e2e"));
        let (api, params) = (self.api_of(object)?, params.validation_strict());
        let applied = api.patch(&name, &params, &Patch::Apply(object)).await;
        applied.with_context(|| format!("cannot apply {} {name}", kind_of(object)))?;
        Ok(())
    }

    pub(super) async fn create_namespace(&self, name: &str) -> anyhow::Result<()> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.apply(&serde_json::from_value(namespace)?).await
    }

    pub(super) async fn scale(
        &self,
        kind: Kind<'_>,
        namespace: &str,
        name: &str,
        replicas: usize,
    ) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let api = self.api(kind, namespace)?;
        let scaled = api.patch_scale(name, &Default::default(), &patch).await;
        scaled.with_context(|| format!("cannot scale {} {name}", kind.1))?;
        Ok(())
    }

    /// Tries until `attempt` succeeds. Its last error says what was not ready.
    pub(super) async fn until<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut last = anyhow!("there was no answer");
        let attempts = async {
            loop {
                match attempt().await {
                    Ok(value) => return value,
                    Err(error) => last = error,
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let outcome = tokio::time::timeout(self.patience, attempts).await;
        let seconds = self.patience.as_secs();
        outcome.map_err(|_| last.context(format!("gave up after {seconds} s (--patience)")))
    }
}

pub(super) fn kind_of(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

pub(super) fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The object's condition of this type, or null.
pub(super) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut all = list(&object["status"]["conditions"]).iter();
    all.find(|one| one["type"] == type_).unwrap_or(&Value::Null)
}

/// Fails with the condition's message or reason, unless the condition is true.
pub(super) fn require(object: &Value, type_: &str) -> anyhow::Result<()> {
    let found = condition(object, type_);
    let why = found["message"].as_str().or(found["reason"].as_str());
    let (name, why) = (name_of(object), why.unwrap_or("no reason is given"));
    ensure!(found["status"] == "True", "{name} is not {type_}: {why}");
    Ok(())
}
