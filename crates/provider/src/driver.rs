//! What Cluster API asks of every provider object: wait for its owner, honour a pause, hold a
//! finalizer, and report in conditions. A [`Role`] supplies the rest.

use std::sync::Arc;

use capz_api::cluster_api::{self, Cluster, Machine, MachinePool};
use capz_api::infrastructure::{self, Kind};
use capz_api::names::{annotation, condition, label};
use capz_plan::kinds::self_managed::node_role_scope;
use capz_runtime::conditions::{Condition, Conditions, Severity};
use capz_runtime::{Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler};
use futures::FutureExt;
use futures::future::BoxFuture;
use kube::core::GroupVersionKind;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::context::Context;
use crate::direct::Door;
use crate::family::Family;
use crate::gather::{Gathering, Unsent};
use crate::ownership::restraints;
use crate::stall::{Problem, Stall};

/// The part of a controller that is special to one kind.
pub(crate) trait Role: Send + Sync + 'static {
    type ObjectState: Default + Send + 'static;
    const KIND: Kind;
    /// None for a kind that leaves nothing behind.
    const FINALIZER: Option<&'static str>;
    /// Whether a MachinePool owns it, rather than the Cluster.
    const IS_POOL: bool = false;
    /// Whether a Machine owns it, rather than the Cluster.
    const IS_MACHINE: bool = false;

    /// The types of the ASO objects that it may control.
    fn types(_run: &Run) -> Vec<GroupVersionKind> {
        Vec::new()
    }

    /// `Ok` means ready.
    fn build(
        run: &mut Run,
        cluster: &Cluster,
        memo: &mut Self::ObjectState,
    ) -> impl Future<Output = Result<(), Stall>> + Send;

    /// `Ok` means that the object may go. The Cluster may be gone already.
    fn remove(
        run: &mut Run,
        memo: &mut Self::ObjectState,
    ) -> impl Future<Output = Result<(), Stall>> + Send;

    /// The resources that it keeps without an ASO object.
    fn door(_memo: &mut Self::ObjectState) -> Option<&mut Door> {
        None
    }

    /// Reports what can be found by reading alone, while the object is paused but its Cluster is not.
    fn while_paused(_run: &mut Run) -> impl Future<Output = Result<(), Stall>> + Send {
        async { Ok(()) }
    }

    /// Derives further status from the verdict of a pass.
    fn summarise(_run: &mut Run, _verdict: Result<(), &Problem>) {}
}

/// One pass over one provider object.
pub(crate) struct Run<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) pass: &'a ReconcileContext,
    pub(crate) object: Arc<Object>,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) cluster_name: String,
    /// The owner, if this is a pool.
    pub(crate) machine_pool: Option<Arc<Object>>,
    /// The owner, if this is a machine.
    pub(crate) machine: Option<Arc<Object>>,
    pub(crate) cache: &'a Cache,
    /// A merge patch, sent with the conditions at the end of the pass.
    status: Value,
    conditions: Vec<Condition>,
    outdated: Vec<&'static str>,
}

impl Run<'_> {
    pub(crate) fn family(&self) -> Family<'_> {
        Family {
            ctx: self.ctx,
            pass: self.pass,
            owner: &self.object,
            cache: self.cache,
            cluster: &self.cluster_name,
            is_ending: self.is_ending(),
        }
    }

    /// Whether the whole cluster is going: its Cluster or its Namespace is being deleted, or is gone.
    pub(crate) fn is_ending(&self) -> bool {
        let namespace = self
            .pass
            .get(&self.ctx.namespaces, "", self.object.namespace());
        self.cluster.as_ref().is_none_or(Cluster::is_deleting)
            || namespace.is_some_and(|it| it.is_deleting())
    }

    /// The cluster's objects of a kind that may still have resources in Azure.
    pub(crate) async fn unfinished(&self, kind: Kind) -> Result<Vec<Arc<Object>>, Error> {
        let cache = self.ctx.cache(kind).await?;
        let mut all = self
            .pass
            .of_cluster(&cache, self.object.namespace(), &self.cluster_name);
        all.retain(|it| is_unfinished(it));
        Ok(all)
    }

    /// Patches the object's metadata or spec at once.
    pub(crate) async fn patch(&mut self, patch: &Value) -> Result<(), Error> {
        self.object = self.cache.patch(&self.object, patch).await?;
        Ok(())
    }

    pub(crate) fn set_status(&mut self, fields: Value) {
        capz_json::combine(&mut self.status, fields);
    }

    /// A field of the status as it will be after this pass.
    pub(crate) fn status(&self, field: &str) -> Value {
        self.status
            .get(field)
            .cloned()
            .unwrap_or_else(|| self.object.field("status")[field].clone())
    }

    pub(crate) fn set_condition(&mut self, type_: &str, verdict: Result<(), &Problem>) {
        self.conditions.push(match verdict {
            Ok(()) => Condition::new(type_, true, type_),
            Err(problem) => problem.condition(type_),
        });
    }

    /// A condition that this pass has set.
    pub(crate) fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().rfind(|found| found.type_ == type_)
    }

    pub(crate) fn drop_condition(&mut self, type_: &'static str) {
        self.outdated.push(type_);
    }

    /// For infrastructure: `ready` follows each pass, and `provisioned` never reverts.
    pub(crate) fn set_readiness(&mut self, verdict: Result<(), &Problem>) {
        self.set_status(json!({"ready": verdict.is_ok()}));
        if verdict.is_ok() {
            self.set_status(json!({"initialization": {"provisioned": true}}));
        }
    }

    /// The Cluster's control plane, which must be of `kind`.
    pub(crate) async fn control_plane(&self, kind: Kind) -> Result<Arc<Object>, Stall> {
        let reference = self
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.spec.control_plane_ref.as_ref());
        let Some(reference) = reference
            .filter(|found| found.group() == infrastructure::GROUP && found.kind == kind.name())
        else {
            let message = format!(
                "an {} needs a Cluster whose spec.controlPlaneRef names an {kind}",
                self.object.kind
            );
            return Err(Problem::error("WrongControlPlane", message).into());
        };
        let found = self.pass.get(
            &self.ctx.cache(kind).await?,
            self.object.namespace(),
            &reference.name,
        );
        Ok(found.ok_or_else(|| {
            Problem::info(
                "WaitingForControlPlane",
                format!("waiting for {kind} {} to be created", reference.name),
            )
        })?)
    }

    async fn report(
        mut self,
        gathering: &Gathering,
        unsent: &mut Option<Unsent>,
    ) -> Result<(), Error> {
        // Another controller may have written a condition of its own during this pass.
        let latest = self.cache.peek(self.object.namespace(), self.object.name());
        let stored = latest.as_ref().unwrap_or(&self.object).field("status");
        let mut conditions = Conditions::of_status(&stored, self.object.metadata.generation);
        let before = conditions.get(condition::READY).cloned();
        conditions.retain(|found| !self.outdated.contains(&found.type_.as_str()));
        self.conditions
            .drain(..)
            .for_each(|condition| conditions.set(condition));
        self.set_status(json!({"conditions": conditions}));
        let Some(changes) = capz_json::effective(&stored, &self.status) else {
            *unsent = None;
            return Ok(());
        };
        let is_progress = [before.as_ref(), conditions.get(condition::READY)]
            .iter()
            .all(|ready| ready.is_some_and(|it| it.severity == Some(Severity::Info)))
            && (changes.as_object()).is_some_and(|all| all.keys().eq(["conditions"]));
        if is_progress && let Some(due) = gathering.hold(unsent) {
            self.pass.wake_at(due);
            return Ok(());
        }
        *unsent = None;
        self.cache.patch_status(&self.object, &self.status).await?;

        if conditions
            .get(condition::READY)
            .is_some_and(Condition::is_true)
            && let Some(since) = unready_since(&self.object, before.as_ref())
        {
            self.ctx.measures.became_ready(&self.object.kind, since);
        }
        let changed = |now: &&Condition| {
            before
                .as_ref()
                .is_none_or(|before| before.reason != now.reason)
        };
        match conditions.get(condition::READY).filter(changed) {
            Some(now) if now.is_true() => {
                self.ctx
                    .events
                    .normal(
                        &self.object,
                        &now.reason,
                        &format!("{} is ready", self.object),
                    )
                    .await
            }
            Some(now) if now.severity > Some(Severity::Info) => {
                self.ctx
                    .events
                    .warning(&self.object, &now.reason, &now.message)
                    .await
            }
            _ => {}
        }
        Ok(())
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

pub(crate) async fn task<R: Role>(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<BoxFuture<'static, ()>, Error> {
    let cache = ctx.cache(R::KIND).await?;
    let driver = Driver::<R> {
        ctx: ctx.clone(),
        cache: cache.clone(),
        clusters: ctx.caches.of(&Cluster::api_resource()).await?,
        machine_pools: ctx.caches.of(&MachinePool::api_resource()).await?,
        gathering: Gathering::default(),
        role: std::marker::PhantomData,
    };
    let concurrency = if R::IS_POOL {
        ctx.settings.pool_concurrency
    } else if R::KIND == Kind::MachinePoolMachine {
        ctx.settings.pool_machine_concurrency
    } else if R::IS_MACHINE {
        ctx.settings.machine_concurrency
    } else {
        ctx.settings.cluster_concurrency
    };
    let controller = Controller::new(&R::KIND.name().to_lowercase(), &cache, driver, metrics);
    Ok(controller.concurrency(concurrency).run().boxed())
}

struct Driver<R> {
    ctx: Arc<Context>,
    cache: Cache,
    clusters: Cache,
    machine_pools: Cache,
    gathering: Gathering,
    role: std::marker::PhantomData<R>,
}

impl<R: Role> Reconciler for Driver<R> {
    type ObjectState = (R::ObjectState, Option<Unsent>);

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        (memo, unsent): &mut Self::ObjectState,
    ) -> Result<(), Error> {
        let outcome = self.advance(pass, object, memo, unsent).await;
        // However the pass ended, an operation that it did not follow must not keep its lock.
        if let Some(door) = R::door(memo) {
            door.close();
        }
        outcome
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        self.is_in_charge(object)
    }
}

impl<R: Role> Driver<R> {
    fn is_in_charge(&self, object: &Object) -> bool {
        let released =
            object.is_deleting() && !R::FINALIZER.is_some_and(|ours| object.has_finalizer(ours));
        !released && self.ctx.watches(object) && object.annotation(annotation::MANAGED_BY).is_none()
    }

    async fn advance(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        memo: &mut R::ObjectState,
        unsent: &mut Option<Unsent>,
    ) -> Result<(), Error> {
        if !self.is_in_charge(&object) {
            (*memo, *unsent) = Default::default();
            return Ok(());
        }
        let mut run = self.begin(pass, object).await?;
        // Cluster API is about to adopt the object. Until then it is not ours to write.
        if run.cluster.is_none() && !run.object.is_deleting() {
            return Ok(());
        }

        let is_cluster_paused = run.cluster.as_ref().is_some_and(Cluster::is_paused);
        if is_cluster_paused || run.object.annotation(annotation::PAUSED).is_some() {
            *memo = R::ObjectState::default();
            run.family().pause(&R::types(&run)).await?;
            run.patch(&json!({"metadata": {"annotations": {annotation::BLOCK_MOVE: null}}}))
                .await?;
            run.conditions
                .push(Condition::new(condition::PAUSED, true, "Paused"));
            if !is_cluster_paused {
                (R::while_paused(&mut run).await).or_else(Stall::into_result)?;
            }
            return run.report(&self.gathering, unsent).await;
        }
        run.conditions
            .push(Condition::new(condition::PAUSED, false, "NotPaused"));

        let outcome = match (R::FINALIZER, run.cluster.clone()) {
            (Some(finalizer), _) if run.object.is_deleting() => {
                match Box::pin(R::remove(&mut run, memo)).await {
                    Ok(()) => return self.cache.remove_finalizer(&run.object, finalizer).await,
                    stalled => stalled,
                }
            }
            (_, Some(cluster)) => Self::build(&mut run, &cluster, memo).await,
            (_, None) => return Ok(()),
        };

        let problem = outcome.as_ref().err().and_then(Stall::problem);
        if outcome.is_ok() || problem.is_some() {
            let verdict = problem.as_ref().map_or(Ok(()), Err);
            run.set_condition(condition::READY, verdict);
            R::summarise(&mut run, verdict);
            run.report(&self.gathering, unsent).await?;
        }
        outcome.or_else(Stall::into_result)
    }

    async fn build(
        run: &mut Run<'_>,
        cluster: &Cluster,
        memo: &mut R::ObjectState,
    ) -> Result<(), Stall> {
        if let Some(finalizer) = R::FINALIZER {
            let finalizers = run.object.finalizers_with(finalizer);
            let mut annotations = json!({annotation::BLOCK_MOVE: "true"});
            if !R::IS_MACHINE {
                annotations[annotation::PROTECTED_BY] =
                    json!(restraints::protected_by(run, R::IS_POOL));
            }
            if matches!(R::KIND, Kind::Cluster | Kind::ManagedControlPlane) {
                annotations[annotation::NODE_ROLE_SCOPE] =
                    node_role_scope(&run.object.metadata).into();
            }
            let metadata = json!({"finalizers": finalizers, "annotations": annotations});
            run.patch(&json!({"metadata": metadata})).await?;
        }
        // Boxed, like the removal: the futures are too large for the stack of a debug build.
        Box::pin(R::build(run, cluster, memo)).await
    }

    async fn begin<'a>(
        &'a self,
        pass: &'a ReconcileContext,
        object: Arc<Object>,
    ) -> Result<Run<'a>, Error> {
        let owner = |kind| {
            object
                .owner(cluster_api::GROUP, kind)
                .map(|owner| owner.name.clone())
        };
        let namespace = object.namespace();
        let machine_pool = owner(MachinePool::KIND)
            .and_then(|name| pass.get(&self.machine_pools, namespace, &name));
        // Machines are watched only once one of them is ours.
        let machine = match owner(Machine::KIND).filter(|_| R::IS_MACHINE) {
            Some(name) => pass.get(
                &self.ctx.caches.of(&Machine::api_resource()).await?,
                namespace,
                &name,
            ),
            None => None,
        };
        let owning_cluster = match (&machine_pool, &machine) {
            (Some(pool), _) => Some(cluster_name_in(pool)?),
            (_, Some(machine)) => Some(cluster_name_in(machine)?),
            _ => owner(Cluster::KIND).filter(|_| !R::IS_POOL && !R::IS_MACHINE),
        };
        // An object may outlive its owner.
        let labelled = object
            .label(label::CLUSTER_NAME)
            .filter(|_| object.is_deleting())
            .map(str::to_owned);
        let cluster_name = owning_cluster.or(labelled).unwrap_or_default();
        let cluster = pass
            .get_spec(&self.clusters, namespace, &cluster_name)
            .map(|found| {
                let (metadata, spec) = (found.metadata.clone(), found.parse_field("spec")?);
                Ok::<_, Error>(Cluster { metadata, spec })
            })
            .transpose()?;
        Ok(Run {
            ctx: &self.ctx,
            pass,
            object,
            cluster,
            cluster_name,
            machine_pool,
            machine,
            cache: &self.cache,
            status: json!({}),
            conditions: Vec::new(),
            outdated: Vec::new(),
        })
    }
}

/// Whether a controller still has to see to the object's deletion. The garbage collector's finalizers
/// do not count.
pub(crate) fn is_unfinished(object: &Object) -> bool {
    object
        .finalizers()
        .iter()
        .any(|held| held.ends_with("cluster.x-k8s.io"))
}
