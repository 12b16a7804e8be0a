//! The clusters that benchmarks create: our examples, in one namespace, under one identity.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use capz_runtime::{Caches, Object};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, PostParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client, ResourceExt};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::sandbox::{Sandbox, until};

pub(super) const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";
pub(super) const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const NAMESPACE: &str = "default";
const AKS: &str = include_str!("../../../../templates/aks.yaml");
const SELF_MANAGED: &str = include_str!("../../../../templates/self-managed.yaml");
const IDENTITY: &str = "fleet";
/// A placeholder for the cluster's name, so that a template is parsed only once.
const NAME: &str = "name-of-the-cluster";
/// How many clusters are being applied or deleted at a time.
const CONCURRENT_APPLIES: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Fleet {
    /// This many AKS clusters.
    Aks(usize),
    /// One self-managed cluster with this many machines.
    Machines(usize),
}

impl Fleet {
    /// The length of the longest chain of Azure operations that depend on one another.
    pub(super) fn chain_length(self) -> u32 {
        match self {
            // The network, its subnet and the cluster. A resource group takes no time.
            Self::Aks(_) => 3,
            // The network and its two subnets, the control plane's VM, and then the workers', whose
            // bootstrap data waits for it. An interface takes no time.
            Self::Machines(1) => 4,
            Self::Machines(_) => 5,
        }
    }

    fn clusters(self) -> anyhow::Result<Vec<Vec<Value>>> {
        match self {
            Self::Aks(count) => aks((0..count).map(name)),
            Self::Machines(count) => {
                let workers = ("WORKER_MACHINE_COUNT", &*(count - 1).to_string());
                named(&template(SELF_MANAGED, workers)?, [name(0)])
            }
        }
    }

    /// The kinds whose `status.ready` is awaited, each with its number of objects.
    fn awaited_kinds(self) -> Vec<(&'static str, usize)> {
        match self {
            Self::Aks(count) => vec![
                ("AzureManagedControlPlane", count),
                ("AzureManagedMachinePool", 2 * count),
            ],
            Self::Machines(count) => vec![("AzureMachine", count)],
        }
    }

    /// Applies the manifests, and returns once the provider says that all is ready.
    pub(super) async fn create(self, sandbox: &Sandbox) -> anyhow::Result<()> {
        self.create_from(sandbox, self.clusters()?).await
    }

    /// Like [`Self::create`], with the given manifests.
    pub(super) async fn create_from(
        self,
        sandbox: &Sandbox,
        clusters: Vec<Vec<Value>>,
    ) -> anyhow::Result<()> {
        let applied = apply(&sandbox.kubernetes, clusters);
        tokio::try_join!(applied, self.until_ready(sandbox)).map(drop)
    }

    async fn until_ready(self, sandbox: &Sandbox) -> anyhow::Result<()> {
        let caches = Caches::new(sandbox.kubernetes.clone(), None, "bench");
        for (kind, count) in self.awaited_kinds() {
            let kind = GroupVersionKind::gvk(INFRASTRUCTURE, "v1beta1", kind);
            let cache = caches.of(&ApiResource::from_gvk(&kind)).await?;
            let (mut checked_versions, mut ready) = (HashSet::new(), HashSet::new());
            let mut are_all_ready = |object: Arc<Object>| {
                if checked_versions.insert(object.metadata.resource_version.clone())
                    && object.value()["status"]["ready"] == true
                {
                    ready.insert(object.key());
                }
                ready.len() >= count
            };
            until(&format!("each {} to be ready", kind.kind), || {
                // This also notices a provider that has died.
                sandbox.usage()?;
                Ok(cache.peek_all().into_iter().any(&mut are_all_ready))
            })
            .await?;
        }
        Ok(())
    }
}

pub(super) fn name(number: usize) -> String {
    format!("cluster-{number:04}")
}

/// The objects of one of Cluster API's own kinds.
pub(super) fn core_objects(client: &Client, kind: &str) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("cluster.x-k8s.io", "v1beta2", kind);
    Api::namespaced_with(client.clone(), NAMESPACE, &ApiResource::from_gvk(&kind))
}

/// Deletes every Cluster, and returns once all are gone.
pub(super) async fn delete_all(sandbox: &Sandbox) -> anyhow::Result<()> {
    let clusters = core_objects(&sandbox.kubernetes, "Cluster");
    let (all, params) = (ListParams::default(), DeleteParams::default());
    // One request for the whole collection would outlast the API server's minute.
    let listed = clusters.list_metadata(&all).await?;
    let deletions = (listed.iter()).map(async |it| clusters.delete(&it.name_any(), &params).await);
    let deletions = stream::iter(deletions).buffer_unordered(CONCURRENT_APPLIES);
    deletions.map_ok(drop).try_collect::<()>().await?;
    while !clusters.list(&all.clone().limit(1)).await?.items.is_empty() {
        // This notices a provider that has died.
        sandbox.usage()?;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

pub(super) async fn warnings(client: &Client) -> anyhow::Result<usize> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Event"));
    let events = Api::<DynamicObject>::namespaced_with(client.clone(), NAMESPACE, &kind);
    let warnings = ListParams::default().fields("type=Warning");
    Ok(events.list(&warnings).await?.items.len())
}

/// The objects of one AKS cluster for each name.
pub(super) fn aks(names: impl IntoIterator<Item = String>) -> anyhow::Result<Vec<Vec<Value>>> {
    let template = template(AKS, ("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION))?;
    named(&template, names)
}

/// Creates the identity. Upstream cannot use a workload identity outside a pod, so it has a secret.
pub(super) async fn prepare(client: &Client) -> anyhow::Result<()> {
    let kind = GroupVersionKind::gvk("cluster.x-k8s.io", "v1beta1", "Cluster");
    let clusters = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let earlier = clusters.list(&ListParams::default().limit(1)).await?;
    ensure!(
        earlier.items.is_empty(),
        "the sandbox has Clusters, which would count as ready; start a new one with --empty"
    );
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": NAMESPACE, "name": IDENTITY},
        "stringData": {"clientSecret": "simulated"},
    });
    let identity = json!({
        "apiVersion": format!("{INFRASTRUCTURE}/v1beta1"),
        "kind": "AzureClusterIdentity",
        "metadata": {"namespace": NAMESPACE, "name": IDENTITY},
        "spec": {
            "type": "ServicePrincipal",
            "tenantID": "00000000-0000-0000-0000-000000000002",
            "clientID": "00000000-0000-0000-0000-000000000003",
            "clientSecret": {"namespace": NAMESPACE, "name": IDENTITY},
            "allowedNamespaces": {},
        },
    });
    apply(client, vec![vec![secret, identity]]).await
}

/// Creates several sets at a time, and the objects of each in order.
pub(super) async fn apply(client: &Client, sets: Vec<Vec<Value>>) -> anyhow::Result<()> {
    let create = async |set: Vec<Value>| {
        for object in set {
            let object: DynamicObject = serde_json::from_value(object)?;
            let kind = GroupVersionKind::try_from(object.types.as_ref().context("no kind")?)?;
            let (client, resource) = (client.clone(), ApiResource::from_gvk(&kind));
            let api = match &object.metadata.namespace {
                Some(namespace) => Api::namespaced_with(client, namespace, &resource),
                None => Api::all_with(client, &resource),
            };
            let created = api.create(&PostParams::default(), &object).await;
            created.with_context(|| format!("cannot create a {}", kind.kind))?;
        }
        Ok(())
    };
    let sets = stream::iter(sets)
        .map(create)
        .buffer_unordered(CONCURRENT_APPLIES);
    sets.try_collect().await
}

fn named(
    template: &str,
    names: impl IntoIterator<Item = String>,
) -> anyhow::Result<Vec<Vec<Value>>> {
    let objects = |name: String| Ok(serde_json::from_str(&template.replace(NAME, &name))?);
    names.into_iter().map(objects).collect()
}

/// Renders a template as a JSON list. One variable is given, and the others take their defaults.
fn template(yaml: &str, (variable, value): (&str, &str)) -> anyhow::Result<String> {
    let innermost = Regex::new(r"\$\{(\w+):=([^{}]*)\}")?;
    let fill = |found: &Captures| match &found[1] {
        "CLUSTER_NAME" => NAME.to_owned(),
        name if name == variable => value.to_owned(),
        _ => found[2].to_owned(),
    };
    let mut yaml = yaml.to_owned();
    while innermost.is_match(&yaml) {
        yaml = innermost.replace_all(&yaml, fill).into_owned();
    }
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
    objects.retain(|object| object["kind"] != "AzureClusterIdentity");
    for object in &mut objects {
        if let Some(identity) = object.pointer_mut("/spec/identityRef/name") {
            *identity = IDENTITY.into();
        }
    }
    // Create the Cluster last, so that no provider starts on an incomplete set of objects.
    objects.sort_by_key(|object| object["kind"] == "Cluster");
    Ok(Value::from(objects).to_string())
}
