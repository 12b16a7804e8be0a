//! One pass over one of the provider's objects, with the Cluster API objects that it belongs to.

use capz_plan::graph::MAX_PLANS;
use std::sync::Arc;
use std::time::Duration;

use capz_api::aso::Store;
use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::conditions::Reason;
use capz_api::infrastructure::{self, Kind};
use capz_plan::conditions::{ConditionSet, NotReady, Readiness};
use capz_plan::graph::Plan;
use capz_plan::kinds::aso::Data;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::protection;
use capz_runtime::{Cache, Error, Object, ReconcileContext};
use parking_lot::Mutex;
use serde_json::Value;

use crate::context::Context;
use crate::error::{ReconcileError, split};
use crate::secrets;
use crate::shared::Access;
use crate::shared::regions::Region;

/// What an `InfraReconciler` works with during one pass.
pub(crate) struct Scope<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) pass: &'a ReconcileContext,
    /// The object being reconciled. Each patch replaces it by the new version.
    pub(crate) object: Arc<Object>,
    /// The cache of its kind.
    pub(crate) cache: &'a Cache,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) cluster_name: String,
    /// The owner, if this is a pool.
    pub(crate) machine_pool: Option<Arc<Object>>,
    /// The owner, if this is a machine.
    pub(crate) machine: Option<Arc<Object>>,
    /// The conditions collected so far, which are written at the end of the pass.
    pub(crate) conditions: ConditionSet,
    /// An error that the rest of the pass could do without. The work queue gets it at the end.
    pub(crate) deferred: Mutex<Option<Error>>,
    /// What the ASO objects of this pass report as differing from their specs for good.
    pub(crate) remaining: Mutex<Vec<String>>,
    /// How often the planner has been called in this pass.
    pub(crate) plans: usize,
    /// Whether a request for a direct resource waits for its turn within Azure's limits.
    pub(crate) is_queued: bool,
}

impl Scope<'_> {
    /// Whether the whole cluster is being deleted: its Cluster or its Namespace is being deleted, or is
    /// gone.
    pub(crate) fn is_ending(&self) -> bool {
        let name = self.object.namespace();
        let namespace = self.pass.get(&self.ctx.namespaces, "", name);
        self.cluster.as_ref().is_none_or(Cluster::is_deleting)
            || namespace.is_some_and(|it| it.is_deleting())
    }

    /// The cluster's objects of a kind that may still have resources in Azure.
    pub(crate) async fn unfinished(&self, kind: Kind) -> Result<Vec<Arc<Object>>, Error> {
        let cache = self.ctx.cache(kind).await?;
        let namespace = self.object.namespace();
        let mut all = self.pass.of_cluster(&cache, namespace, &self.cluster_name);
        all.retain(|it| is_unfinished(it));
        Ok(all)
    }

    /// The content of a Secret in the object's namespace.
    pub(crate) async fn secret(&self, name: &str) -> Result<Option<Data>, Error> {
        let namespace = self.object.namespace();
        secrets::read(self.ctx, self.pass, Store::Secret, namespace, name).await
    }

    /// Patches the object's metadata or spec at once.
    pub(crate) async fn patch(&mut self, patch: &Value) -> Result<(), Error> {
        self.object = self.cache.patch(&self.object, patch).await?;
        Ok(())
    }

    pub(crate) fn parse_machine_pool(&self) -> Result<Option<MachinePool>, Error> {
        self.machine_pool.as_deref().map(Object::parse).transpose()
    }

    pub(crate) async fn patch_machine_pool(&self, patch: &Value) -> Result<(), Error> {
        if let Some(owner) = &self.machine_pool {
            let cache = self.ctx.caches.of(&MachinePool::api_resource()).await?;
            cache.patch(owner, patch).await?;
        }
        Ok(())
    }

    /// The Cluster's control plane, which must be of `kind`.
    pub(crate) async fn control_plane(&self, kind: Kind) -> Result<Arc<Object>, ReconcileError> {
        let cluster = self.cluster.as_ref();
        let reference = cluster.and_then(|cluster| cluster.spec.control_plane_ref.as_ref());
        let Some(reference) = reference
            .filter(|found| found.group() == infrastructure::GROUP && found.kind == kind.name())
        else {
            let message = format!(
                "an {} needs a Cluster whose spec.controlPlaneRef names an {kind}",
                self.object.kind
            );
            return Err(NotReady::error(Reason::WrongControlPlane, message).into());
        };
        let (cache, name) = (self.ctx.cache(kind).await?, &reference.name);
        let found = self.pass.get(&cache, self.object.namespace(), name);
        found.ok_or_else(|| {
            let message = format!("waiting for {kind} {name} to be created");
            NotReady::info(Reason::WaitingForControlPlane, message).into()
        })
    }

    /// Takes the status of a plan whose steps have been executed. `None` means that the planner must be
    /// called again.
    pub(crate) fn conclude<S, A>(
        &mut self,
        plan: Plan<S, A>,
        status: &mut S,
    ) -> Option<Result<(), ReconcileError>> {
        *status = plan.status;
        self.plans += 1;
        let Some(readiness) = plan.result else {
            return (self.plans >= MAX_PLANS).then(|| Err(Error::Superseded.into()));
        };
        plan.requeue_after
            .into_iter()
            .for_each(|delay| self.pass.wake_in(delay));
        self.conditions.extend(plan.conditions);
        Some(readiness.map_err(Into::into))
    }

    /// Takes the conditions of a deletion. `Ok` means that it has ended.
    pub(crate) fn report(&mut self, conditions: ConditionSet) -> Result<(), ReconcileError> {
        let readiness = conditions.readiness();
        self.conditions.extend(conditions);
        Ok(readiness?)
    }

    /// Turns the result of one step into its readiness, so that the other steps still run and report.
    /// Only a conflict with another writer ends the pass.
    pub(crate) fn readiness_of(
        &self,
        result: Result<(), ReconcileError>,
    ) -> Result<Readiness, Error> {
        let not_ready = result.as_ref().err().and_then(ReconcileError::not_ready);
        match (split(result), not_ready) {
            (Err(error), Some(not_ready)) => {
                *self.deferred.lock() = Some(error);
                Ok(Err(not_ready))
            }
            (other, _) => other,
        }
    }

    /// The time since the object or its Cluster was created, whichever was later.
    pub(crate) fn age(&self) -> Duration {
        let of_cluster =
            (self.cluster.as_ref()).and_then(|it| it.metadata.creation_timestamp.as_ref());
        let created = (self.object.metadata.creation_timestamp.as_ref()).max(of_cluster);
        let since = created.map(|time| time.0).unwrap_or_default();
        jiff::Timestamp::now().duration_since(since).unsigned_abs()
    }

    /// The deletion protection of an infrastructure cluster or a control plane of this Cluster.
    pub(crate) fn cluster_protection(&self, object: &Object) -> Option<Spared> {
        let cluster = self.cluster.as_ref().map(|it| &it.metadata);
        protection::of(
            &object.kind,
            &object.metadata.expanded(),
            Cluster::KIND,
            cluster,
        )
    }

    pub(crate) fn region<'a>(&'a self, access: &'a Access, name: &'a str) -> Region<'a> {
        Region {
            regions: &self.ctx.regions,
            pass: self.pass,
            sync_period: self.ctx.settings.sync_period,
            access,
            name,
        }
    }
}

/// The deletion protection of a pool, given its MachinePool if that still exists.
pub(crate) fn pool_protection(pool: &Object, machine_pool: Option<&Object>) -> Option<Spared> {
    let owner = machine_pool.map(|it| it.metadata.expanded());
    protection::of(
        &pool.kind,
        &pool.metadata.expanded(),
        MachinePool::KIND,
        owner.as_ref(),
    )
}

/// Whether the object has a finalizer of Cluster API or a provider. The garbage collector's finalizers
/// do not count.
pub(crate) fn is_unfinished(object: &Object) -> bool {
    let mut finalizers = object.finalizers().iter();
    finalizers.any(|held| held.ends_with("cluster.x-k8s.io"))
}
