//! What Cluster API asks of every provider object: wait for its owner, honour a pause, hold a finalizer,
//! and report in conditions. An [`InfraReconciler`] supplies the rest.

use std::marker::PhantomData;
use std::sync::Arc;

use capz_api::cluster_api::{self, Cluster, Machine, MachinePool};
use capz_api::conditions::Reason;
use capz_api::infrastructure::Kind;
use capz_api::names::{annotation, condition, label};
use capz_json::without_empty;
use capz_plan::conditions::{ConditionSet, NotReady, Readiness};
use capz_plan::kinds::is_paused;
use capz_plan::kinds::self_managed::node_role_scope;
use capz_plan::ownership::{ClusterId, protection};
use capz_runtime::conditions::{Condition, Conditions, Severity};
use capz_runtime::{Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler};
use futures::FutureExt;
use futures::future::BoxFuture;
use kube::core::GroupVersionKind;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::restart;
use super::status_debounce::{PendingStatus, StatusDebounce};
use crate::cluster_states::{Counted, State};
use crate::context::Context;
use crate::error::{ReconcileError, to_condition};
use crate::execute::aso::objects::OwnedAsoObjects;
use crate::execute::direct::DirectResources;
use crate::scope::Scope;

/// The fields of a status that nothing waits for while the object is still being worked on.
const PROGRESS: [&str; 3] = ["conditions", "version", "versions"];

/// The part of a controller that is particular to one kind.
pub(super) trait InfraReconciler: Send + Sync + 'static {
    /// What is remembered about an object between passes.
    type ObjectState: Default + Send + 'static;
    type Status: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync;
    const KIND: Kind;
    /// `None` for a kind that has nothing to clean up.
    const FINALIZER: Option<&'static str>;
    /// Whether a MachinePool owns it, rather than the Cluster.
    const IS_POOL: bool = false;
    /// Whether a Machine owns it, rather than the Cluster.
    const IS_MACHINE: bool = false;

    /// The types of the ASO objects that it may control.
    fn aso_types(_scope: &Scope) -> Vec<GroupVersionKind> {
        Vec::new()
    }

    /// The part of `state` that tracks direct resources, if the kind has any.
    fn direct(_state: &mut Self::ObjectState) -> Option<&mut DirectResources> {
        None
    }

    /// `Ok` means that the object is ready.
    fn reconcile_normal(
        scope: &mut Scope,
        cluster: &Cluster,
        state: &mut Self::ObjectState,
        status: &mut Self::Status,
    ) -> impl Future<Output = Result<(), ReconcileError>> + Send;

    /// `Ok` means that the finalizer may go. The Cluster may be gone already.
    fn reconcile_delete(
        _scope: &mut Scope,
        _state: &mut Self::ObjectState,
    ) -> impl Future<Output = Result<(), ReconcileError>> + Send {
        async { Ok(()) }
    }

    /// Updates the status from reads alone, while the object is paused but its Cluster is not.
    fn reconcile_paused(
        _scope: &mut Scope,
        _status: &mut Self::Status,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// Sets the status fields and the conditions that follow from the readiness after a pass.
    fn update_status(_scope: &mut Scope, _status: &mut Self::Status, _readiness: &Readiness) {}
}

pub(super) async fn task<R: InfraReconciler>(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<BoxFuture<'static, ()>, Error> {
    let cache = ctx.cache(R::KIND).await?;
    let clusters = ctx.caches.of(&Cluster::api_resource()).await?;
    let machine_pools = ctx.caches.of(&MachinePool::api_resource()).await?;
    let owners = if R::IS_POOL {
        &machine_pools
    } else {
        &clusters
    }
    .clone();
    let reconciler = InfraController::<R> {
        ctx: ctx.clone(),
        cache: cache.clone(),
        clusters,
        machine_pools,
        debounce: StatusDebounce::default(),
        kind: PhantomData,
    };
    let concurrency = match R::KIND {
        Kind::MachinePoolMachine => ctx.settings.pool_machine_concurrency,
        Kind::Machine => ctx.settings.machine_concurrency,
        _ if R::IS_POOL => ctx.settings.pool_concurrency,
        _ => ctx.settings.cluster_concurrency,
    };
    let controller = Controller::new(&R::KIND.name().to_lowercase(), &cache, reconciler, metrics);
    let controller = controller.concurrency(concurrency).batching();
    Ok(controller.following_owners(&owners).run().boxed())
}

/// The merge patch with the fields that differ between two statuses.
pub(super) fn status_patch<S: PartialEq + Serialize>(before: &S, after: &S) -> Value {
    if before == after {
        return json!({});
    }
    // A status without any field must not read as null, which would remove the conditions too.
    let [before, after] = [before, after].map(|status| match without_empty(&json!(status)) {
        fields @ Value::Object(_) => fields,
        _ => json!({}),
    });
    capz_json::effective(&before, &capz_json::replacing(&before, &after)).unwrap_or(json!({}))
}

struct InfraController<R> {
    ctx: Arc<Context>,
    cache: Cache,
    clusters: Cache,
    machine_pools: Cache,
    debounce: StatusDebounce,
    kind: PhantomData<R>,
}

/// What is remembered about an object's status.
#[derive(Default)]
struct Reported {
    pending: Option<PendingStatus>,
    /// Its share in the state of its cluster.
    state: Option<Counted>,
    /// Whether a pass has come as far as reconciling it.
    has_begun: bool,
}

impl<R: InfraReconciler> Reconciler for InfraController<R> {
    type ObjectState = (R::ObjectState, Reported);

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        (state, reported): &mut Self::ObjectState,
    ) -> Result<(), Error> {
        let result = self.advance(pass, object, state, reported).await;
        R::direct(state)
            .into_iter()
            .for_each(DirectResources::end_pass);
        result
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        self.is_responsible_for(object)
    }
}

impl<R: InfraReconciler> InfraController<R> {
    fn is_responsible_for(&self, object: &Object) -> bool {
        let released =
            object.is_deleting() && !R::FINALIZER.is_some_and(|ours| object.has_finalizer(ours));
        !released && self.ctx.watches(object) && object.annotation(annotation::MANAGED_BY).is_none()
    }

    /// One pass: pauses, deletes or reconciles the object, and then writes its status.
    async fn advance(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        state: &mut R::ObjectState,
        reported: &mut Reported,
    ) -> Result<(), Error> {
        if !self.is_responsible_for(&object) {
            (*state, *reported) = Default::default();
            return Ok(());
        }
        let scope = &mut self.build_scope(pass, object).await?;
        // Cluster API is about to set its owner reference. Until then the object is not ours to write.
        if scope.cluster.is_none() && !scope.object.is_deleting() {
            return Ok(());
        }
        let before: R::Status = scope.object.parse_field("status")?;
        let mut status = before.clone();
        if is_paused(scope.cluster.as_ref(), |key| scope.object.annotation(key)) {
            *state = R::ObjectState::default();
            let types = R::aso_types(scope);
            OwnedAsoObjects::of(scope).pause(&types).await?;
            let unblock = json!({"metadata": {"annotations": {annotation::BLOCK_MOVE: null}}});
            scope.patch(&unblock).await?;
            if !scope.cluster.as_ref().is_some_and(Cluster::is_paused) {
                R::reconcile_paused(scope, &mut status).await?;
            }
            self.report(scope, status_patch(&before, &status), true, reported)
                .await?;
            return scope.deferred.lock().take().map_or(Ok(()), Err);
        }

        if !std::mem::replace(&mut reported.has_begun, true)
            && let Some(due) = restart::first_check(scope).filter(|due| Instant::now() < *due)
        {
            pass.wake_at(due);
            restart::follow_cluster(scope).await?;
            return self.report(scope, json!({}), false, reported).await;
        }

        // The futures are boxed because they are too large for the stack of a debug build.
        let result = match (R::FINALIZER, scope.cluster.clone()) {
            (Some(finalizer), _) if scope.object.is_deleting() => {
                match Box::pin(R::reconcile_delete(scope, state)).await {
                    Ok(()) => return self.cache.remove_finalizer(&scope.object, finalizer).await,
                    unfinished => unfinished,
                }
            }
            (_, Some(cluster)) => match Self::hold_finalizer(scope).await {
                Ok(()) => Box::pin(R::reconcile_normal(scope, &cluster, state, &mut status)).await,
                Err(error) => Err(error.into()),
            },
            (_, None) => return Ok(()),
        };
        let readiness = scope.readiness_of(result)?;
        // A check that waits for its turn has learnt nothing, so a ready object stays as it is.
        let is_queued = |why: &NotReady| {
            why.reason == Reason::WaitingForRequestLimit
                || scope.is_queued && why.severity == capz_api::conditions::Severity::Info
        };
        if readiness.as_ref().is_err_and(is_queued) && restart::is_at_rest(scope) {
            scope.conditions = ConditionSet::default();
            self.report(scope, json!({}), false, reported).await?;
            return scope.deferred.lock().take().map_or(Ok(()), Err);
        }
        R::update_status(scope, &mut status, &readiness);
        let mut remaining = std::mem::take(scope.remaining.get_mut());
        remaining.extend(
            R::direct(state)
                .iter()
                .flat_map(|direct| direct.remaining()),
        );
        scope.conditions.report_remaining(remaining, &readiness);
        scope.conditions.add(condition::READY, readiness);
        let mut patch = status_patch(&before, &status);
        // The structs leave out `ready: false`, but users and printer columns read it.  Some kinds have
        // no such field until they are first ready.
        let starts_unset = matches!(
            R::KIND,
            Kind::Cluster | Kind::MachinePool | Kind::MachineTemplate
        );
        let is_missing = || !starts_unset && scope.object.field("status")["ready"].is_null();
        if patch.get("ready").map_or_else(is_missing, Value::is_null) {
            patch["ready"] = false.into();
        }
        self.report(scope, patch, false, reported).await?;
        scope.deferred.lock().take().map_or(Ok(()), Err)
    }

    /// Saves the finalizer, and the annotations that must exist before anything is created.
    async fn hold_finalizer(scope: &mut Scope<'_>) -> Result<(), Error> {
        let Some(finalizer) = R::FINALIZER else {
            return Ok(());
        };
        let object_meta = &scope.object.metadata.expanded();
        let mut annotations = json!({annotation::BLOCK_MOVE: "true"});
        if R::IS_POOL {
            let machine_pool = scope.machine_pool.as_ref().map(|it| it.metadata.expanded());
            annotations[annotation::PROTECTED_BY] = json!(protection::inherited(
                object_meta,
                MachinePool::KIND,
                machine_pool.as_ref()
            ));
        } else if !R::IS_MACHINE {
            let cluster = scope.cluster.as_ref().map(|it| &it.metadata);
            annotations[annotation::PROTECTED_BY] =
                json!(protection::inherited(object_meta, Cluster::KIND, cluster));
        }
        if matches!(R::KIND, Kind::Cluster | Kind::ManagedControlPlane) {
            annotations[annotation::NODE_ROLE_SCOPE] = node_role_scope(object_meta).into();
        }
        let metadata = json!({"finalizers": scope.object.finalizers_with(finalizer), "annotations": annotations});
        scope.patch(&json!({"metadata": metadata})).await
    }

    /// Writes the status with the conditions of this pass, and an event if Ready has a new reason.
    async fn report(
        &self,
        scope: &Scope<'_>,
        mut status: Value,
        is_paused: bool,
        reported: &mut Reported,
    ) -> Result<(), Error> {
        let object = &scope.object;
        // Another controller may have written a condition of its own during this pass.
        let latest = self.cache.peek(object.namespace(), object.name());
        let stored = latest.as_ref().unwrap_or(object).field("status");
        let mut conditions = Conditions::of_status(&stored, object.metadata.generation);
        let before = conditions.get(condition::READY).cloned();
        conditions.retain(|found| !scope.conditions.is_removed(&found.type_));
        let reason = if is_paused { "Paused" } else { "NotPaused" };
        conditions.set(Condition::new(condition::PAUSED, is_paused, reason));
        for (type_, readiness) in scope.conditions.iter() {
            conditions.set(to_condition(type_, &readiness));
        }
        if !scope.cluster_name.is_empty() {
            let cluster = ClusterId::new(object.namespace(), &scope.cluster_name);
            let state = State::of(&conditions, scope.is_ending());
            reported.state = Some(self.ctx.metrics.cluster_states.count(cluster, state));
        }
        status["conditions"] = json!(conditions);
        let Some(changes) = capz_json::effective(&stored, &status) else {
            reported.pending = None;
            return Ok(());
        };

        let now = conditions.get(condition::READY);
        let is_in_progress =
            |ready: Option<&Condition>| ready.is_some_and(|it| it.severity == Some(Severity::Info));
        let is_only_progress = is_in_progress(before.as_ref())
            && is_in_progress(now)
            && matches!(&changes, Value::Object(all) if all.keys().all(|key| PROGRESS.contains(&key.as_str())));
        let (step, delay) = (
            now.map_or("", |it| &it.message),
            self.ctx.settings.progress_delay(),
        );
        if is_only_progress
            && let Some(due) = self.debounce.hold(&mut reported.pending, step, delay)
        {
            scope.pass.wake_at(due);
            return Ok(());
        }
        reported.pending = None;
        self.cache.patch_status(object, &status).await?;
        if now.is_some_and(Condition::is_true)
            && let Some(since) = unready_since(object, before.as_ref())
        {
            self.ctx.metrics.became_ready(&object.kind, since);
        }
        let events = &self.ctx.events;
        // A cluster has many parts, which get an event only when a problem of theirs has ended.
        let is_notable = matches!(
            R::KIND,
            Kind::Cluster | Kind::ManagedControlPlane | Kind::AsoManagedControlPlane
        ) || before.is_some() && !is_in_progress(before.as_ref());
        match now.filter(|now| before.is_none_or(|before| before.reason != now.reason)) {
            Some(now) if now.is_true() && is_notable => {
                let note = format!("{object} is ready");
                events.normal(object, &now.reason, &note).await
            }
            Some(now) if now.is_true() => tracing::info!("{object} is ready"),
            Some(now) if !is_in_progress(Some(now)) => {
                events.warning(object, &now.reason, &now.message).await
            }
            _ => {}
        }
        Ok(())
    }

    /// Looks up the object's Machine or MachinePool, and its Cluster.
    async fn build_scope<'a>(
        &'a self,
        pass: &'a ReconcileContext,
        object: Arc<Object>,
    ) -> Result<Scope<'a>, Error> {
        let owner = |kind| Some(object.owner(cluster_api::GROUP, kind)?.name.clone());
        let namespace = object.namespace();
        // The pools of AKS use nothing of its status, which changes with each Node.
        let machine_pool = owner(MachinePool::KIND).and_then(|name| match R::KIND {
            Kind::MachinePool => pass.get(&self.machine_pools, namespace, &name),
            _ => pass.get_spec(&self.machine_pools, namespace, &name),
        });
        // Machines are watched only once one of them is ours.
        let machine = match owner(Machine::KIND).filter(|_| R::IS_MACHINE) {
            Some(name) => {
                let machines = self.ctx.caches.of(&Machine::api_resource()).await?;
                pass.get(&machines, namespace, &name)
            }
            None => None,
        };
        let owning_cluster = match machine_pool.as_ref().or(machine.as_ref()) {
            Some(owner) => Some(cluster_name_in(owner)?),
            None => owner(Cluster::KIND).filter(|_| !R::IS_POOL && !R::IS_MACHINE),
        };
        // An object may outlive its owner.
        let labelled = object
            .label(label::CLUSTER_NAME)
            .filter(|_| object.is_deleting())
            .map(str::to_owned);
        let cluster_name = owning_cluster.or(labelled).unwrap_or_default();
        let cluster = match pass.get_spec(&self.clusters, namespace, &cluster_name) {
            Some(found) => Some(Cluster {
                metadata: found.metadata.expanded(),
                spec: found.parse_field("spec")?,
            }),
            None => None,
        };
        Ok(Scope {
            ctx: &self.ctx,
            pass,
            object,
            cluster,
            cluster_name,
            machine_pool,
            machine,
            cache: &self.cache,
            conditions: ConditionSet::default(),
            deferred: Mutex::default(),
            remaining: Mutex::default(),
            plans: 0,
            is_queued: false,
        })
    }
}

fn cluster_name_in(owner: &Object) -> Result<String, Error> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Spec {
        cluster_name: String,
    }
    Ok(owner.parse_field::<Spec>("spec")?.cluster_name)
}

/// Since when an object has not been ready, given its Ready condition.
fn unready_since(object: &Object, ready: Option<&Condition>) -> Option<jiff::Timestamp> {
    match ready {
        Some(ready) if ready.is_true() => None,
        Some(ready) => ready.last_transition_time.parse().ok(),
        None => Some(object.metadata.creation_timestamp.as_ref()?.0),
    }
}
