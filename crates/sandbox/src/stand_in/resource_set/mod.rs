//! The ClusterResourceSet controller: applies manifests to the selected clusters, and records that in a
//! ClusterResourceSetBinding.

mod kinds;
mod manifests;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use capz_runtime::conditions::Condition;
use capz_runtime::{Cache, Error, LazyCache, Object, ReconcileContext, Reconciler, chain};
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) use self::kinds::{BINDING, KIND};
use super::names::digest;
use super::objects::selection;
use super::remote::Remote;
use super::status::StatusUpdate;
use super::{Core, PAUSED_ANNOTATION};

const FINALIZER: &str = "addons.cluster.x-k8s.io";
const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";

pub(super) struct ResourceSets {
    pub(super) core: Arc<Core>,
    pub(super) sets: Cache,
    pub(super) bindings: Cache,
    pub(super) config_maps: LazyCache,
}

#[derive(Deserialize)]
struct ResourceSet {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    cluster_selector: Value,
    resources: Vec<Source>,
    strategy: String,
}

#[derive(Deserialize)]
struct Source {
    kind: String,
    name: String,
}

impl Reconciler for ResourceSets {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        set: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let mut status = StatusUpdate::of(&set);
        let paused = set.annotation(PAUSED_ANNOTATION).is_some();
        status.set_paused(paused);
        if paused {
            return status.write(&self.sets, &set).await.map(drop);
        }
        if set.is_deleting() {
            // What was applied stays in the clusters.
            for binding in pass.owned_by(&self.bindings, &set) {
                self.unbind(&set, &binding).await?;
            }
            return self.sets.remove_finalizer(&set, FINALIZER).await;
        }
        let set = self.sets.add_finalizer(&set, FINALIZER).await?;
        let ResourceSet { spec } = set.parse()?;
        let selects = selection(&set, &spec.cluster_selector)?;

        let mut outcome = Ok(());
        for cluster in pass.in_namespace(&self.core.clusters, set.namespace()) {
            if selects(&cluster) && !cluster.is_deleting() {
                outcome = outcome.and(self.deliver(pass, &set, &spec, &cluster).await);
            }
        }
        let applied = match &outcome {
            Ok(()) => Condition::new("ResourcesApplied", true, "Applied"),
            Err(error) if error.is_stale() => return outcome,
            Err(error) => {
                Condition::new("ResourcesApplied", false, "NotApplied").with_message(&chain(error))
            }
        };
        status.set_v1beta1_condition(applied.clone());
        status.set_condition(applied);
        status.set("observedGeneration", set.generation());
        status.write(&self.sets, &set).await?;
        outcome
    }
}

impl ResourceSets {
    async fn deliver(
        &self,
        pass: &ReconcileContext,
        set: &Object,
        spec: &Spec,
        cluster: &Object,
    ) -> Result<(), Error> {
        let remote = self.core.remotes.connect(pass, cluster).await?;
        if !remote.is_reachable() {
            return Ok(());
        }
        let binding = match pass.get(&self.bindings, set.namespace(), cluster.name()) {
            Some(binding) => binding,
            None => {
                let resource = self.bindings.resource();
                let binding = json!({
                    "apiVersion": resource.api_version,
                    "kind": resource.kind,
                    "metadata": {
                        "namespace": set.namespace(),
                        "name": cluster.name(),
                        "ownerReferences": [set.as_owner(false)],
                    },
                    "spec": { "clusterName": cluster.name() },
                });
                self.bindings.create(&binding).await?
            }
        };
        let (mut entries, mut records) = split(&binding, set);
        let updates = spec.strategy == "Reconcile";

        let mut outcome = Ok(());
        for source in &spec.resources {
            let Some(texts) = self.read(pass, set, source).await? else {
                continue;
            };
            let hash = digest(&json!(texts));
            let is_its =
                |record: &Value| record["kind"] == source.kind && record["name"] == source.name;
            let is_done =
                |record: &Value| record["applied"] == true && (!updates || record["hash"] == hash);
            if records
                .iter()
                .any(|record| is_its(record) && is_done(record))
            {
                continue;
            }
            let applied = match &remote {
                Remote::Connected { caches, .. } => {
                    manifests::apply(caches.client(), texts.values(), updates).await
                }
                _ => Ok(()),
            };
            let record = json!({ "kind": source.kind, "name": source.name, "hash": hash, "applied": applied.is_ok() });
            match records.iter_mut().find(|record| is_its(record)) {
                Some(old) => *old = record,
                None => records.push(record),
            }
            outcome = outcome.and(applied);
        }

        entries.push(json!({ "clusterResourceSetName": set.name(), "resources": records }));
        entries.sort_by_key(|entry| entry["clusterResourceSetName"].to_string());
        let patch = json!({
            "metadata": { "ownerReferences": binding.owners_with(set.as_owner(false)) },
            "spec": { "bindings": entries },
        });
        self.bindings.patch(&binding, &patch).await?;
        outcome
    }

    /// Reads the manifests of a ConfigMap or Secret, by key. Returns `None` if it does not exist yet.
    async fn read(
        &self,
        pass: &ReconcileContext,
        set: &Object,
        source: &Source,
    ) -> Result<Option<BTreeMap<String, String>>, Error> {
        let is_secret = source.kind == "Secret";
        let cache = if is_secret {
            &self.core.secrets
        } else {
            &self.config_maps
        };
        let Some(object) = pass.fetch(cache, set.namespace(), &source.name).await? else {
            return Ok(None);
        };
        let value = object.value();
        if is_secret && value["type"] != SECRET_TYPE {
            return Err(Error::Other(format!(
                "{object} is not of the type {SECRET_TYPE}"
            )));
        }
        let owners = object.owners_with(set.as_owner(false));
        cache
            .patch(
                &object,
                &json!({ "metadata": { "ownerReferences": owners } }),
            )
            .await?;
        let entries = value["data"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, text)| {
                let text = text.as_str().unwrap_or_default();
                let text = match is_secret {
                    true => String::from_utf8_lossy(&STANDARD.decode(text).unwrap_or_default())
                        .into_owned(),
                    false => text.to_owned(),
                };
                (key.clone(), text)
            });
        Ok(Some(entries.collect()))
    }

    async fn unbind(&self, set: &Object, binding: &Arc<Object>) -> Result<(), Error> {
        let (entries, _) = split(binding, set);
        if entries.is_empty() {
            return self.bindings.delete(binding).await;
        }
        let owners: Vec<_> = binding
            .owners()
            .iter()
            .filter(|owner| owner.uid != set.uid())
            .collect();
        let patch =
            json!({ "metadata": { "ownerReferences": owners }, "spec": { "bindings": entries } });
        self.bindings.patch(binding, &patch).await.map(drop)
    }
}

/// A binding's entries for other sets, and its records for this one.
fn split(binding: &Object, set: &Object) -> (Vec<Value>, Vec<Value>) {
    let entries = binding.value()["spec"]["bindings"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let (own, others): (Vec<_>, _) = entries
        .into_iter()
        .partition(|entry| entry["clusterResourceSetName"] == set.name());
    let records = own
        .first()
        .and_then(|entry| entry["resources"].as_array().cloned());
    (others, records.unwrap_or_default())
}

/// Deletes a binding together with its Cluster. Otherwise a new Cluster with the same name would get no
/// resources.
pub(super) struct Bindings(pub(super) Arc<Core>, pub(super) Cache);

impl Reconciler for Bindings {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        binding: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let Self(core, bindings) = self;
        match pass.get(&core.clusters, binding.namespace(), binding.name()) {
            Some(cluster) if !cluster.is_deleting() => Ok(()),
            _ => bindings.delete(&binding).await,
        }
    }
}
