//! A Cluster's ClusterResourceSet and the ConfigMap that it applies.

use std::sync::Arc;

use capz_addons::{Delivery, LABEL, MANAGED, SERIAL, SET_LABEL};
use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_api::names::label::{CLUSTER_NAME, WATCH_FILTER};
use capz_arm::Secret;
use capz_plan::conditions::NotReady;
use capz_runtime::{Cache, Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::{SET, survey};
use crate::context::{Context, if_served};
use crate::error::ReconcileError;
use crate::secrets::OwnedData;

pub(super) struct AddonSet<'a> {
    ctx: &'a Context,
    pass: &'a ReconcileContext,
    cluster: &'a Arc<Object>,
    name: String,
    /// None if Cluster API serves no such kind.
    cache: Option<Cache>,
    set: Option<Arc<Object>>,
    content: Option<Arc<Object>>,
}

impl<'a> AddonSet<'a> {
    pub(super) async fn of(
        ctx: &'a Context,
        pass: &'a ReconcileContext,
        cluster: &'a Arc<Object>,
    ) -> Result<Self, Error> {
        let namespace = cluster.namespace();
        let name = format!("{}-azure-addons", cluster.name());
        let cache = if_served(ctx.caches.of(&survey::resource(SET)).await)?;
        Ok(Self {
            set: cache.as_ref().and_then(|it| pass.get(it, namespace, &name)),
            content: pass.fetch(&ctx.config_maps, namespace, &name).await?,
            ctx,
            pass,
            cluster,
            name,
            cache,
        })
    }

    /// Changes whenever either object does.
    pub(super) fn revisions(&self) -> [Option<&str>; 2] {
        [&self.set, &self.content]
            .map(|object| object.as_ref()?.metadata.resource_version.as_deref())
    }

    fn is_ours(&self, object: &Object) -> bool {
        object.label(SET_LABEL) == Some(self.cluster.name())
    }

    /// Creates or updates both objects. `reapply` makes Cluster API reapply content that it has applied
    /// before.
    pub(super) async fn ensure(
        &self,
        delivery: &Delivery,
        owner: &Object,
        clusters: &Cache,
        reapply: bool,
    ) -> Result<(), ReconcileError> {
        if delivery.objects().next().is_none() {
            return Ok(self.remove(clusters).await?);
        }
        let Some(cache) = &self.cache else {
            let message =
                "Cluster API serves no ClusterResourceSet; install its CRD, or remove the label";
            return Err(NotReady::error(Reason::NoClusterResourceSets, message).into());
        };
        let mut existing = self.set.iter().chain(&self.content);
        if let Some(taken) = existing.find(|found| !self.is_ours(found)) {
            let message = format!("{taken} is not ours and has the name that we need; rename it");
            return Err(NotReady::error(Reason::NameTaken, message).into());
        }
        let cluster = self.cluster.name();
        let labelled = json!({"metadata": {"labels": {SET_LABEL: cluster}}});
        clusters.patch(self.cluster, &labelled).await?;

        // A new serial changes the content, so Cluster API applies it again. It must be new to this
        // cluster, because a ClusterResourceSetBinding may outlive an earlier set.
        let stored = self.content.as_ref().and_then(|it| it.label(SERIAL));
        let fresh = owner.metadata.resource_version.as_deref();
        let serial = stored.filter(|_| !reapply).or(fresh).unwrap_or_default();
        let mut labels = self.labels();
        labels[SERIAL] = json!(serial);
        let texts = delivery.content(serial).into_iter();
        let data = texts.map(|(key, text)| (key, Secret::new(text)));
        let content = OwnedData {
            store: Store::ConfigMap,
            name: &self.name,
            data: &data.collect(),
            labels,
            secret_type: None,
            finalizer: None,
            owner,
            controlled: true,
        };
        // The ConfigMap is written first, so that a new set never applies an earlier set's content.
        let is_ours = |found: &Object| self.is_ours(found);
        content.write(self.ctx, self.pass, is_ours).await?;

        let spec = json!({
            "strategy": "Reconcile",
            "clusterSelector": {"matchLabels": {LABEL: MANAGED, SET_LABEL: cluster}},
            "resources": [{"kind": "ConfigMap", "name": self.name}],
        });
        let reference = owner.as_owner(true);
        match &self.set {
            Some(set) => {
                let metadata =
                    json!({"labels": self.labels(), "ownerReferences": set.owners_with(reference)});
                let patch = json!({"metadata": metadata, "spec": spec});
                cache.patch(set, &patch).await?
            }
            None => {
                let metadata = json!({"namespace": owner.namespace(), "name": self.name, "labels": self.labels(), "ownerReferences": [reference]});
                let version = &cache.resource().api_version;
                cache.create(&json!({"apiVersion": version, "kind": SET, "metadata": metadata, "spec": spec})).await?
            }
        };
        Ok(())
    }

    /// Deletes both objects. What Cluster API has applied stays in the workload cluster.
    pub(super) async fn remove(&self, clusters: &Cache) -> Result<(), Error> {
        let writers = [self.cache.as_deref(), Some(&*self.ctx.config_maps)];
        for (writer, object) in writers.into_iter().zip([&self.set, &self.content]) {
            if let Some((writer, object)) =
                writer.zip(object.as_ref().filter(|found| self.is_ours(found)))
            {
                writer.delete(object).await?;
            }
        }
        let unlabelled = json!({"metadata": {"labels": {SET_LABEL: null}}});
        clusters.patch(self.cluster, &unlabelled).await.map(drop)
    }

    fn labels(&self) -> Value {
        let mut labels = json!({SET_LABEL: self.cluster.name(), CLUSTER_NAME: self.cluster.name()});
        // Cluster API's own filter would ignore a set without this label.
        if let Some(filter) = self.cluster.label(WATCH_FILTER) {
            labels[WATCH_FILTER] = json!(filter);
        }
        labels
    }
}
