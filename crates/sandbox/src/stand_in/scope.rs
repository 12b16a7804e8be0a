//! The steps that begin and end a pass over an object that belongs to a Cluster.

use std::sync::Arc;

use capz_runtime::{Cache, Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::status::StatusUpdate;
use super::{CLUSTER_LABEL, Core, is_paused};

/// The state of one pass over an object that is not paused.
pub(super) struct Scope<'a> {
    pub(super) core: &'a Core,
    pub(super) pass: &'a ReconcileContext,
    pub(super) object: Arc<Object>,
    pub(super) spec: Value,
    pub(super) cluster: Arc<Object>,
    pub(super) status: StatusUpdate,
    cache: &'a Cache,
    finalizer: &'static str,
}

impl<'a> Scope<'a> {
    /// Adds the finalizer, the cluster-name label and the owner reference. Returns `None` if the
    /// Cluster does not exist or reconciliation is paused.
    pub(super) async fn begin(
        core: &'a Core,
        pass: &'a ReconcileContext,
        (cache, finalizer): (&'a Cache, &'static str),
        mut object: Arc<Object>,
    ) -> Result<Option<Self>, Error> {
        let spec = object.value()["spec"].take();
        let owner = object.owner(super::GROUP, "Cluster");
        let name = (spec["clusterName"].as_str()).or(owner.map(|owner| owner.name.as_str()));
        let Some(cluster) =
            name.and_then(|name| pass.get(&core.clusters, object.namespace(), name))
        else {
            return Ok(None);
        };
        if !object.is_deleting() {
            object = cache.add_finalizer(&object, finalizer).await?;
        }
        let mut status = StatusUpdate::of(&object);
        let paused = is_paused(&cluster, &object);
        status.set_paused(paused);
        if paused {
            return status.write(cache, &object).await.map(|_| None);
        }
        if !object.is_deleting() {
            let mut metadata = json!({
                "labels": { CLUSTER_LABEL: cluster.name() },
            });
            if object.controller().is_none() {
                metadata["ownerReferences"] = json!(object.owners_with(cluster.as_owner(false)));
            }
            object = cache
                .patch(&object, &json!({ "metadata": metadata }))
                .await?;
        }
        Ok(Some(Self {
            core,
            pass,
            object,
            spec,
            cluster,
            status,
            cache,
            finalizer,
        }))
    }

    /// Patches the spec, and returns whether that changed it. If so, the caller should end the pass,
    /// since the write triggers another.
    pub(super) async fn patch_spec(&self, spec: Value) -> Result<bool, Error> {
        let patched = self
            .cache
            .patch(&self.object, &json!({ "spec": spec }))
            .await?;
        Ok(patched.generation() != self.object.generation())
    }

    pub(super) fn owned(&self, cache: &Cache) -> Vec<Arc<Object>> {
        let mut owned = self.pass.owned_by(cache, &self.object);
        owned.sort_by_key(|object| object.metadata.creation_timestamp.clone());
        owned
    }

    pub(super) fn replicas(&self) -> usize {
        replicas(&self.spec)
    }

    pub(super) async fn finish(mut self) -> Result<(), Error> {
        self.status
            .set("observedGeneration", self.object.generation());
        self.status.write(self.cache, &self.object).await.map(drop)
    }

    /// Deletes the objects in `cache` that this one owns, and removes the finalizer once they are gone.
    pub(super) async fn reconcile_delete(mut self, cache: &Cache) -> Result<(), Error> {
        let owned = self.owned(cache);
        if owned.is_empty() {
            return self.remove_finalizer().await;
        }
        for object in &owned {
            cache.delete(object).await?;
        }
        self.status
            .set_condition(super::status::bool_condition("Deleting", true, "Deleting"));
        self.finish().await
    }

    pub(super) async fn remove_finalizer(self) -> Result<(), Error> {
        self.cache
            .remove_finalizer(&self.object, self.finalizer)
            .await
    }
}

pub(super) fn replicas(spec: &Value) -> usize {
    spec["replicas"].as_u64().unwrap_or(1) as usize
}
