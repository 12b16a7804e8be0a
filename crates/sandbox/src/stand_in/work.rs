//! How a pass over one of a Cluster's objects begins and ends.

use std::sync::Arc;

use capz_runtime::{Cache, Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::report::Report;
use super::{CLUSTER_LABEL, Core, is_paused};

/// A pass over an object that is not paused.
pub(super) struct Work<'a> {
    pub(super) core: &'a Core,
    pub(super) pass: &'a ReconcileContext,
    pub(super) object: Arc<Object>,
    pub(super) spec: Value,
    pub(super) cluster: Arc<Object>,
    pub(super) report: Report,
    cache: &'a Cache,
    finalizer: &'static str,
}

impl<'a> Work<'a> {
    /// Ties the object to its Cluster. `None`: there is no such Cluster, or work is paused.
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
        let mut report = Report::of(&object);
        let paused = is_paused(&cluster, &object);
        report.set_paused(paused);
        if paused {
            return report.write(cache, &object).await.map(|_| None);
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
            report,
            cache,
            finalizer,
        }))
    }

    /// Whether this changed the spec. If so the pass is over, and the write causes the next.
    pub(super) async fn amend(&self, spec: Value) -> Result<bool, Error> {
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
        self.report
            .set("observedGeneration", self.object.generation());
        self.report.write(self.cache, &self.object).await.map(drop)
    }

    /// Deletes what the object owns, and lets it go after them.
    pub(super) async fn release_after(mut self, cache: &Cache) -> Result<(), Error> {
        let owned = self.owned(cache);
        if owned.is_empty() {
            return self.release().await;
        }
        for object in &owned {
            cache.delete(object).await?;
        }
        self.report
            .set_condition(super::report::plain("Deleting", true, "Deleting"));
        self.finish().await
    }

    pub(super) async fn release(self) -> Result<(), Error> {
        self.cache
            .remove_finalizer(&self.object, self.finalizer)
            .await
    }
}

pub(super) fn replicas(spec: &Value) -> usize {
    spec["replicas"].as_u64().unwrap_or(1) as usize
}
