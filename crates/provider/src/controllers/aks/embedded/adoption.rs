//! Creates the Cluster API objects for a ManagedCluster or an agent pool that is marked for adoption.
//! Those objects then take control of it.

use std::sync::Arc;

use capz_api::aso;
use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::conditions::Reason;
use capz_api::infrastructure::Kind;
use capz_api::names::annotation::ADOPT;
use capz_api::names::label::CLUSTER_NAME;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::embedded::{self, AGENT_POOL, MANAGED_CLUSTER};
use capz_runtime::{Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;

use crate::context::Context;
use crate::controllers::aks::objects_of;
use crate::error::{ReconcileError, split};
use crate::execute::aso::objects::name_of;

pub(super) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    let (Some(groups), Some(clusters), Some(pools)) = (
        objects_of(ctx, "ResourceGroup").await?,
        objects_of(ctx, MANAGED_CLUSTER).await?,
        objects_of(ctx, AGENT_POOL).await?,
    ) else {
        tracing::warn!(
            "adoption is off, since the service operator's AKS kinds are not installed in the versions that we use"
        );
        return Ok(Vec::new());
    };
    let task = |name, cache| {
        let adoption = Adoption {
            ctx: ctx.clone(),
            groups: groups.clone(),
            clusters: clusters.clone(),
        };
        Controller::new(name, cache, adoption, metrics)
            .run()
            .boxed()
    };
    Ok(vec![
        task("managedclusteradopt", &clusters),
        task("agentpooladopt", &pools),
    ])
}

struct Adoption {
    ctx: Arc<Context>,
    groups: Cache,
    clusters: Cache,
}

impl Reconciler for Adoption {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let is_unowned = object.controller().is_none() && !object.is_deleting();
        if object.annotation(ADOPT).is_none() || !is_unowned || !self.ctx.watches(&object) {
            return Ok(());
        }
        match self.adopt(pass, &object).await {
            Err(ReconcileError::NotReady(why)) => {
                self.ctx
                    .events
                    .warning(&object, why.reason.as_str(), &why.to_string())
                    .await;
                Ok(())
            }
            other => split(other).map(drop),
        }
    }
}

impl Adoption {
    async fn adopt(&self, pass: &ReconcileContext, object: &Object) -> Result<(), ReconcileError> {
        let value = aso::to_original(object.value())?;
        // Until Azure has been read, neither the cluster's pools nor their sizes are known.
        if !embedded::asks_for_adoption(&value) || !aso::is_ready(&value) {
            return Ok(());
        }
        let scaffold = if object.kind == MANAGED_CLUSTER {
            embedded::adopt_cluster(&value, &self.adoptable_group(pass, object)?)
        } else if let Some(cluster) = self.cluster_of(pass, object).await? {
            embedded::adopt_pool(&value, &cluster)
        } else {
            return Ok(());
        };
        for wanted in &scaffold {
            self.create_if_absent(object, wanted).await?;
        }
        Ok(())
    }

    /// The ResourceGroup of a ManagedCluster, if the user has marked that for adoption too and it is
    /// that cluster's alone. Otherwise null.
    fn adoptable_group(
        &self,
        pass: &ReconcileContext,
        cluster: &Object,
    ) -> Result<Value, ReconcileError> {
        let (namespace, name) = (cluster.namespace(), owner_name(cluster));
        let neighbours = pass.in_namespace(&self.clusters, namespace);
        let is_shared = (neighbours.iter())
            .any(|other| other.uid() != cluster.uid() && owner_name(other) == name);
        match name.and_then(|name| pass.get(&self.groups, namespace, &name)) {
            Some(group)
                if !is_shared
                    && group.controller().is_none()
                    && group.annotation(ADOPT) == Some("true") =>
            {
                Ok(aso::to_original(group.value())?)
            }
            _ => Ok(Value::Null),
        }
    }

    /// The name of the Cluster that a pool joins. `None` while the pool's ManagedCluster is still being
    /// adopted.
    async fn cluster_of(
        &self,
        pass: &ReconcileContext,
        pool: &Object,
    ) -> Result<Option<String>, ReconcileError> {
        let refused = |message: &str| NotReady::error(Reason::AdoptionFailed, message);
        let cluster = owner_name(pool)
            .and_then(|name| pass.get(&self.clusters, pool.namespace(), &name))
            .ok_or_else(|| refused("adoption needs spec.owner.name to name a ManagedCluster"))?;
        let kind = Kind::AsoManagedControlPlane;
        match cluster.controller() {
            Some(owner) if owner.kind == kind.name() => {
                let found = pass.get(&self.ctx.cache(kind).await?, pool.namespace(), &owner.name);
                Ok(found.and_then(|found| found.label(CLUSTER_NAME).map(str::to_owned)))
            }
            None if embedded::asks_for_adoption(&cluster.value()) => Ok(None),
            _ => Err(refused(&format!(
                "{cluster} belongs to no {kind}; mark it for adoption too"
            ))
            .into()),
        }
    }

    async fn create_if_absent(
        &self,
        adopted: &Object,
        wanted: &Value,
    ) -> Result<(), ReconcileError> {
        let resource = match Kind::of(wanted) {
            Some(kind) => kind.api_resource(),
            None if wanted["kind"] == Cluster::KIND => Cluster::api_resource(),
            None => MachinePool::api_resource(),
        };
        let cache = self.ctx.caches.of(&resource).await?;
        let Some(existing) = cache.peek(adopted.namespace(), name_of(wanted)) else {
            let created = cache.create(wanted).await?;
            let note = format!("Created {created}");
            self.ctx.events.normal(adopted, "Adopting", &note).await;
            return Ok(());
        };
        if embedded::fits_adoption(&existing.value(), wanted) {
            return Ok(());
        }
        let message = format!(
            "{existing} exists and refers to something else; give the {} another object name, and keep its azureName",
            adopted.kind
        );
        Err(NotReady::error(Reason::AdoptionFailed, message).into())
    }
}

fn owner_name(object: &Object) -> Option<String> {
    Some(object.value()["spec"]["owner"]["name"].as_str()?.to_owned())
}
