//! The MachineAutoscaler controller. It writes the limits as annotations on the target node group,
//! where the autoscaler reads them.

mod scalability;
mod target;

use std::sync::Arc;

use capz_api::autoscaling::{self, MachineAutoscaler, ScaleTarget};
use capz_api::infrastructure::Kind;
use capz_json::text;
use capz_runtime::conditions::Condition;
use capz_runtime::{Cache, Controller, Error, Object, ReconcileContext, Reconciler, chain};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::scalability::ACCELERATOR;
use self::target::Target;
use crate::authority::Authority;
use crate::context::{Context, not_ready, ready, standing_down};
use crate::names::{Api, LIMITS_OWNER, MAX_SIZE, MIN_SIZE};

const FINALIZER: &str = "machinetarget.autoscaling.openshift.io";

pub(crate) async fn start(ctx: &Arc<Context>, tasks: &mut JoinSet<()>) -> Result<(), Error> {
    let cache = ctx.caches.of(&autoscaling::machine_autoscalers()).await?;
    let reconciler = MachineAutoscalerReconciler {
        ctx: ctx.clone(),
        cache: cache.clone(),
    };
    tasks.spawn(Controller::new("machineautoscaler", &cache, reconciler, &ctx.metrics).run());
    Ok(())
}

struct MachineAutoscalerReconciler {
    ctx: Arc<Context>,
    cache: Cache,
}

/// A target node group that exists, with its mirror if it has one.
struct Group {
    active: Api,
    is_migrating: bool,
    authoritative: Arc<Object>,
    mirror: Option<Arc<Object>>,
}

impl Reconciler for MachineAutoscalerReconciler {
    type ObjectState = Option<Condition>;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        mut object: Arc<Object>,
        reported: &mut Self::ObjectState,
    ) -> Result<(), Error> {
        if !self.ctx.is_watched(&object) {
            return Ok(());
        }
        let outcome = self.sync_limits(pass, &mut object).await;
        let condition = match &outcome {
            Ok(Some(condition)) => condition.clone(),
            Err(error) if !error.is_stale() => not_ready("FailedUpdateTarget", chain(error)),
            _ => return outcome.map(drop),
        };
        let Self { ctx, cache } = self;
        ctx.report(cache, &object, condition, reported).await?;
        outcome.map(drop)
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        self.ctx.is_watched(object)
    }
}

impl MachineAutoscalerReconciler {
    /// Returns the Ready condition, or `None` once the MachineAutoscaler is finalized.
    async fn sync_limits(
        &self,
        pass: &ReconcileContext,
        object: &mut Arc<Object>,
    ) -> Result<Option<Condition>, Error> {
        if self.ctx.platform.has_openshift_operator {
            return Ok(Some(standing_down()));
        }
        let MachineAutoscaler { spec, status, .. } = object.parse()?;
        let resolve = |reference| self.resolve(object, reference);
        let target = resolve(&spec.scale_target_ref);
        let last = status.last_target_ref.as_ref();
        let is_target = |group: &Target| target.as_ref().is_ok_and(|it| it.is_same_group(group));
        if let Some(Ok(last)) = last.map(resolve)
            && (object.is_deleting() || !is_target(&last))
            && let Some(waiting) = self.remove_limits(pass, object, &last).await?
        {
            return Ok(Some(waiting));
        }
        if object.is_deleting() {
            self.cache.remove_finalizer(object, FINALIZER).await?;
            return Ok(None);
        }
        // Write the finalizer and `lastTargetRef` before the limits, so that the limits can always be
        // found and removed later.
        *object = self.cache.add_finalizer(object, FINALIZER).await?;
        let last = json!({"lastTargetRef": spec.scale_target_ref});
        *object = self.cache.patch_shared_status(object, &last).await?;

        let target = match (target, spec.fault()) {
            (Ok(target), None) => target,
            (Err(fault), _) | (_, Some(fault)) => {
                return Ok(Some(not_ready("FailedValidation", fault.to_string())));
            }
        };
        if let Some(first) = self.older_duplicate(pass, object, &target) {
            let message = format!("{first} was created first for {target}; delete one of the two");
            return Ok(Some(not_ready("DuplicateTarget", message)));
        }
        let groups = self.ctx.cache_of(target.api, &target.kind).await?;
        let named = pass.get(&groups, &target.namespace, &target.name);
        let Some(group) = self.group(pass, &target).await?.filter(|_| named.is_some()) else {
            let message = format!(
                "spec.scaleTargetRef: there is no {target}; create it, or correct the reference"
            );
            return Ok(Some(not_ready("FailedGetTarget", message)));
        };
        if group.is_migrating {
            return Ok(Some(migrating(&target)));
        }

        let (min, max) = (spec.min_replicas, spec.max_replicas);
        let limits = [min, max].map(|count| Some(count.to_string()));
        let patch = limits_patch(group.active, limits, Some(object.key().to_string()));
        let groups = self.ctx.cache_of(group.active, &target.kind).await?;
        let written = groups.patch(&group.authoritative, &patch).await?;
        let capacity = self.capacity(pass, &group).await?;
        let summary = format!("{written} may have {min} to {max} machines");
        if !Arc::ptr_eq(&written, &group.authoritative) {
            let events = &self.ctx.events;
            events.normal(object, "SuccessfulUpdate", &summary).await;
            if scalability::lacks_accelerator_label(&written, &capacity) {
                let note = format!(
                    "{written} has GPUs but no Node label {ACCELERATOR}, so the autoscaler may add Nodes while drivers start"
                );
                let reason = "InvalidOrMissingGPUAcceleratorLabel";
                events.warning(object, reason, &note).await;
            }
        }
        let blocker = scalability::blocker(&group, &self.ctx, &capacity);
        Ok(blocker.or_else(|| Some(ready("MachineAutoscalerReady", &summary))))
    }

    fn resolve(&self, object: &Object, reference: &ScaleTarget) -> Result<Target, capz_api::Fault> {
        Target::resolve(reference, object.namespace(), self.ctx.platform)
    }

    /// Removes this MachineAutoscaler's limits from a group. Returns a condition if that has to wait.
    async fn remove_limits(
        &self,
        pass: &ReconcileContext,
        object: &Object,
        target: &Target,
    ) -> Result<Option<Condition>, Error> {
        let group = match self.group(pass, target).await {
            Ok(Some(group)) => group,
            Ok(None) | Err(Error::Unlistable { unserved: true, .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        if group.is_migrating {
            return Ok(Some(migrating(target)));
        }
        let halves = [
            (group.active, Some(group.authoritative)),
            (group.active.other(), group.mirror),
        ];
        for (api, half) in halves {
            // A duplicate MachineAutoscaler must not remove the limits that another one has set.
            let owner = object.key().to_string();
            if let Some(half) = half.filter(|half| half.annotation(LIMITS_OWNER) == Some(&owner)) {
                if api != group.active && self.ctx.platform.has_openshift_sync {
                    continue;
                }
                let groups = self.ctx.cache_of(api, &target.kind).await?;
                let patch = limits_patch(api, [None, None], None);
                groups.patch(&half, &patch).await?;
            }
        }
        Ok(None)
    }

    /// The oldest other MachineAutoscaler for `target`, if it is older than `object`. Creation times
    /// are whole seconds, so the name breaks ties.
    fn older_duplicate(
        &self,
        pass: &ReconcileContext,
        object: &Object,
        target: &Target,
    ) -> Option<Arc<Object>> {
        let mut namespaces = vec![object.namespace()];
        if self.ctx.platform.has_machine_api {
            namespaces = Api::BOTH.map(Api::namespace).into();
        }
        let rank = |object: &Object| {
            let created = object.metadata.creation_timestamp.clone();
            (created, object.name().to_owned(), object.key())
        };
        let in_namespace = |namespace| pass.in_namespace(&self.cache, namespace);
        let others = namespaces.into_iter().flat_map(in_namespace);
        let older = others.filter(|other| !other.is_deleting() && rank(other) < rank(object));
        let claims = older.filter(|other| {
            other.parse().is_ok_and(|theirs: MachineAutoscaler| {
                let theirs = self.resolve(other, &theirs.spec.scale_target_ref);
                theirs.is_ok_and(|theirs| theirs.is_same_group(target))
            })
        });
        claims.min_by_key(|other| rank(other))
    }

    /// Looks the target up in both APIs. `None` if its authoritative half does not exist.
    async fn group(
        &self,
        pass: &ReconcileContext,
        target: &Target,
    ) -> Result<Option<Group>, Error> {
        let platform = self.ctx.platform;
        let (mut machine_api, mut cluster_api) = (None, None);
        let mut namespace = target.namespace.as_str();
        if platform.has_machine_api {
            let sets = self.ctx.cache_of(Api::Machine, &target.kind).await?;
            machine_api = pass.get(&sets, Api::Machine.namespace(), &target.name);
            namespace = Api::Cluster.namespace();
        }
        if !platform.lacks_cluster_api {
            let groups = self.ctx.cache_of(Api::Cluster, &target.kind).await?;
            cluster_api = pass.get(&groups, namespace, &target.name);
        }
        let authority = machine_api.as_ref().map(|set| Authority::of(&set.value()));
        let active = authority.map_or(Api::Cluster, |authority| authority.active);
        let (authoritative, mirror) = match active {
            Api::Machine => (machine_api, cluster_api),
            Api::Cluster => (cluster_api, machine_api),
        };
        Ok(authoritative.map(|authoritative| Group {
            active,
            is_migrating: authority.is_some_and(|authority| authority.is_migrating),
            authoritative,
            mirror,
        }))
    }

    /// `status.capacity` of the group's infrastructure. Another provider's is assumed to report one.
    async fn capacity(&self, pass: &ReconcileContext, group: &Group) -> Result<Value, Error> {
        let half = match (group.active, &group.mirror) {
            (Api::Cluster, _) => &group.authoritative,
            (Api::Machine, Some(mirror)) => mirror,
            (Api::Machine, None) => return Ok(Value::Null),
        };
        let reference = &half.value()["spec"]["template"]["spec"]["infrastructureRef"];

        match Kind::named(text(&reference["kind"])) {
            None => Ok(json!({"cpu": true, "memory": true})),
            Some(kind) if kind.embeds_resources() || kind == Kind::ManagedMachinePool => {
                Ok(Value::Null)
            }
            Some(kind) => {
                let caches = self.ctx.caches_of(Api::Cluster);
                let cache = caches.of(&kind.api_resource()).await?;
                let found = pass.get(&cache, half.namespace(), text(&reference["name"]));
                Ok(found.map_or(Value::Null, |it| it.value()["status"]["capacity"].clone()))
            }
        }
    }
}

/// One request writes all three annotations, so the autoscaler never sees only one of the limits.
fn limits_patch(api: Api, [min, max]: [Option<String>; 2], owner: Option<String>) -> Value {
    json!({"metadata": {"annotations": {api.key(MIN_SIZE): min, api.key(MAX_SIZE): max, LIMITS_OWNER: owner}}})
}

fn migrating(target: &Target) -> Condition {
    let message = format!("waiting for the handover of {target} to end");
    not_ready("TargetMigrating", message)
}
