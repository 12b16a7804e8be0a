//! The built-in service operator: one controller for each ASO kind, all running this reconciler.

use capz_plan::kinds::aso::ReadyChange;
use std::sync::Arc;
use std::time::Duration;

use capz_api::aso;
use capz_api::conditions::Reason;
use capz_api::names::annotation::{DELETION, JOURNAL};
use capz_api::names::condition::READY;
use capz_arm::ArmId;
use capz_plan::children::GENERATED;
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::graph::ManagementPolicy;
use capz_plan::kinds::aso::deletion::Step;
use capz_plan::kinds::aso::{self as planner, AsoResource, Next};
use capz_plan::ownership::Purpose;
use capz_plan::ownership::contents::OwnedResources;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::{AsoObject, DeleteAction, annotating};
use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{
    Backoff, Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler,
};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::context::Context;
use crate::credentials;
use crate::error::{ReconcileError, azure_error, retry_delay, split, to_condition};
use crate::execute::aso::{claim, other_claims};
use crate::execute::deletion_events;
use crate::execute::engine::{
    self, Activity, EngineState, FIRST_RECHECK, Intent, Job, Journal, OwnershipEvidence,
    SLOWEST_RECHECK,
};
use crate::execute::object_host::{self, ObjectHost};
use crate::shared::aso_metadata::{id_of, metadata_of};
use crate::shared::cached_read::hash;
use crate::shared::{Access, bundled_aso};

mod deletion;
mod exports;
mod inputs;

/// How long to wait for an owner to allow the creation of a missing resource before Azure is read
/// again. In a large fleet the owner may need half of that.
const WAIT_FOR_OWNER: Duration = Duration::from_secs(60);

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    let mut tasks = vec![
        bundled_aso::watch(
            ctx.bundled_aso.clone(),
            &ctx.caches,
            ctx.settings.own_namespace.clone(),
        )
        .await?
        .boxed(),
    ];
    for cache in try_join_all(ctx.built_in_kinds().map(|kind| ctx.stored(kind))).await? {
        let operator = Operator {
            ctx: ctx.clone(),
            cache: cache.clone(),
        };
        let controller = Controller::new(
            &cache.resource().kind.to_lowercase(),
            &cache,
            operator,
            metrics,
        );
        tasks.push(
            controller
                .concurrency(ctx.settings.operator_concurrency)
                .run()
                .boxed(),
        );
    }
    Ok(tasks)
}

struct Operator {
    ctx: Arc<Context>,
    cache: Cache,
}

#[derive(Default)]
struct ObjectState {
    engine: EngineState,
    exports: exports::Exports,
    roles: inputs::Roles,
    /// For failures after Azure has the resource as desired.
    backoff: Backoff,
    /// Whether a pass has come as far as the engine.
    has_begun: bool,
}

/// The status that a pass reports. Without `fields`, the stored fields are kept.
struct Status {
    ready: Readiness,
    fields: Option<Value>,
    /// The message of a true condition: what is not as the spec says, and is left so.
    remaining: Vec<String>,
}

impl Reconciler for Operator {
    type ObjectState = ObjectState;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        mut object: Arc<Object>,
        state: &mut ObjectState,
    ) -> Result<(), Error> {
        if self.ctx.bundled_aso.notice(pass).is_some()
            || !self.ctx.watches(&object)
            || object.is_deleting() && !object.has_finalizer(aso::FINALIZER)
        {
            *state = ObjectState::default();
            return Ok(());
        }
        // Saving the journal may return a newer generation, which these conditions must not claim to
        // cover.
        let conditions = Conditions::of_status(&object.field("status"), object.metadata.generation);
        if conditions.get(READY).is_none() {
            state.engine.forget();
        }
        let found = object.clone();
        let outcome = match self.advance(pass, &mut object, state).await {
            Ok(None) => Ok(()),
            Ok(Some(status)) => {
                let written = self.report(&object, conditions, status).await;
                written.map(|written| pass.ignore_own_writes(&found, &written))
            }
            Err(error) => {
                // The engine's last report is about to be overwritten, and its lock would go stale.
                state.engine = EngineState::default();
                if let Some(not_ready) = error.not_ready() {
                    self.report(
                        &object,
                        conditions,
                        Status {
                            ready: Err(not_ready),
                            fields: None,
                            remaining: Vec::new(),
                        },
                    )
                    .await?;
                }
                split::<()>(Err(error)).map(drop)
            }
        };
        outcome.inspect_err(|_| state.engine.forget())
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        self.ctx.watches(object) && !self.ctx.bundled_aso.is_running()
    }
}

impl Operator {
    /// Claims the resource, runs the engine and writes the exports. `None` leaves the status as it is.
    async fn advance(
        &self,
        pass: &ReconcileContext,
        object: &mut Arc<Object>,
        state: &mut ObjectState,
    ) -> Result<Option<Status>, ReconcileError> {
        let ctx = &*self.ctx;
        let default = ctx.default_policy(pass, object.namespace());
        let mut owned_resources = OwnedResources::default();
        if object.is_deleting() {
            match deletion::next_step(ctx, pass, object, &default).await? {
                Step::Delete(_, owned) => owned_resources = owned.unwrap_or_default(),
                Step::Spare(reason) => return self.spare(object, reason).await,
                Step::Release { resource_stays } => {
                    if resource_stays && object.annotation(GENERATED).is_some() {
                        deletion::orphan_children(ctx, pass, object).await?;
                    }
                    self.cache.remove_finalizer(object, aso::FINALIZER).await?;
                    return Ok(None);
                }
                Step::Wait => {
                    return Err(NotReady::info(
                        Reason::Deleting,
                        "waiting for its owner to decide about the resource",
                    )
                    .into());
                }
            }
        }
        // An object marked `Keep` is left alone: its ownership record may be moving to a successor,
        // which would now count as the earlier claim.
        if AsoObject(&metadata_of(object)).delete_action() == Some(DeleteAction::Keep)
            && !object.is_deleting()
        {
            return Ok(None);
        }
        let resource = AsoResource::read(object.whole()?)?;
        let access = credentials::for_object(ctx, pass, object).await?;
        // Deleting needs nothing but the ID.
        let deleting = object.is_deleting();
        let owner = if deleting {
            None
        } else {
            claim::owner_of(ctx, pass, object, &resource).await?
        };
        let id = claim::claim(
            ctx,
            pass,
            &self.cache,
            object,
            &resource,
            owner.as_deref(),
            &access.subscription,
        )
        .await?;

        let (metadata, parent_metadata) = (metadata_of(object), owner.as_deref().map(metadata_of));
        let view = AsoObject(&metadata);
        let plan = planner::plan(&planner::Input {
            object: view,
            parent: parent_metadata.as_ref().map(AsoObject),
            default_policy: &default,
        });
        let wanted = match plan.purpose == Purpose::Write {
            true => Some(
                inputs::desired(ctx, pass, object, &resource, &id, &access, &mut state.roles)
                    .await?,
            ),
            false => None,
        };
        if !state
            .exports
            .are_untouched(ctx, pass, object.namespace())
            .await?
        {
            state.exports = exports::Exports::default();
            state.engine.forget();
        }

        let (initial, owner_label) = (
            object.clone(),
            view.owner()
                .map_or(object.to_string(), |it| format!("{} {}", it.kind, it.name)),
        );
        // After a write, the object in the cache has the newest record.
        let earlier_claim = || {
            let newest = self.cache.peek(initial.namespace(), initial.name());
            other_claims::earlier_claim(pass, &self.cache, newest.as_ref().unwrap_or(&initial), &id)
        };
        let job = Job {
            client: &access.client,
            id: &id,
            api_version: resource.api_version(),
            intent: match &wanted {
                Some((desired, _)) => Intent::Write(desired),
                None if deleting => Intent::Delete,
                None => Intent::Read,
            },
            policy: &ManagementPolicy {
                inherited: owner
                    .as_deref()
                    .and_then(|cluster| as_created_with(cluster, object, &id)),
                ..ManagementPolicy::default()
            },
            evidence: OwnershipEvidence {
                claim: &plan.claim,
                parent: plan.parent.as_ref(),
                earlier_claim: &earlier_claim,
                owner: &owner_label,

                owned_resources: &owned_resources,
            },
            context: hash(&(access.fingerprint, object.generation())),
            unmet_need: plan
                .hold
                .or(wanted.as_ref().and_then(|(_, unmet)| unmet.as_deref())),
            need_delays_updates: plan.hold.is_some(),
            parent_revision: owner
                .as_ref()
                .and_then(|owner| owner.metadata.resource_version.as_deref()),
        };
        if !std::mem::replace(&mut state.has_begun, true)
            && was_left_ready(object)
            && let Some(due) = ctx
                .startup_stagger
                .next_slot(id.subscription(), resource.kind().arm_type)
        {
            state.engine.postpone(&job, due);
        }
        let host = ObjectHost {
            ctx,
            pass,
            writer: &self.cache,
            object,
        };
        let journal = Journal::open(host, JOURNAL)
            .of_aso_object(plan.record.clone(), plan.claim.generated_by.is_some());
        let Some(report) = object_host::engine(ctx)
            .run(&job, journal, &mut state.engine)
            .await?
        else {
            return Ok(None);
        };
        let exported = std::mem::take(&mut state.exports);
        let fields = report
            .observed
            .as_ref()
            .map(|answer| resource.status(answer));
        let mut fields = fields.or(report.was_missing.then(|| json!({})));
        let ready = match plan.after(&id, report.outcome, earlier_claim) {
            Next::Export => {
                state.exports = exported;
                let settled = SettledResource {
                    object,
                    resource: &resource,
                    id: &id,
                    access: &access,
                };
                self.check_and_export(pass, settled, &report.observed.unwrap_or_default(), state)
                    .await?
            }
            Next::RemoveFinalizer => {
                self.cache.remove_finalizer(object, aso::FINALIZER).await?;
                return Ok(None);
            }
            Next::Spare(reason) => return self.spare(object, reason).await,
            Next::NotReady(why) => Err(why),
            Next::NoResource { why, awaits_owner } => {
                if awaits_owner {
                    state.engine.postpone(
                        &job,
                        Instant::now() + WAIT_FOR_OWNER.min(ctx.settings.sync_period),
                    );
                }
                fields = Some(json!({}));
                Err(why)
            }
        };
        Ok(Some(Status {
            ready,
            fields,
            remaining: report.remaining,
        }))
    }

    /// Handles a resource that must not be deleted. An owned object is annotated, so that its owner
    /// decides again. Any other object loses its finalizer.
    async fn spare(
        &self,
        object: &Arc<Object>,
        reason: Spared,
    ) -> Result<Option<Status>, ReconcileError> {
        if object.annotation(GENERATED).is_some() {
            let refusal = annotating(DELETION, &DeleteAction::Refused(reason));
            self.cache.patch(object, &refusal).await?;
        } else if let Some(id) = id_of(object) {
            deletion_events::spared(&self.ctx, object, &id, &reason).await;
            self.cache.remove_finalizer(object, aso::FINALIZER).await?;
        }
        Ok(None)
    }

    /// Checks that a resource is usable, and writes its exports.
    async fn check_and_export(
        &self,
        pass: &ReconcileContext,
        settled: SettledResource<'_>,
        observed: &Value,
        state: &mut ObjectState,
    ) -> Result<Readiness, Error> {
        let SettledResource {
            object,
            resource,
            id,
            access,
        } = settled;
        let status = resource.status(observed);
        let spec = &resource.object()["spec"]["operatorSpec"];
        let sources = hash(&(observed, spec, access.fingerprint));
        if state.exports.are_current(sources) {
            return Ok(Ok(()));
        }
        state.exports = exports::Exports::default();
        let exports = match exports::read(&access.client, id, resource, &status).await {
            Ok(answers) => resource
                .post_check(observed)
                .and_then(|()| resource.exports(&status, &answers)),
            Err(error) => {
                state.engine.expire_in(
                    pass,
                    retry_delay(&error, &mut state.backoff, self.ctx.settings.sync_period),
                );
                return Ok(Err(azure_error(&error)));
            }
        };
        let written = match exports {
            Ok(exports) => state.exports.write(&self.ctx, pass, object, exports).await,
            Err(failure) => Err(failure.into()),
        };
        let written = split(written)?;
        match written {
            Ok(()) => {
                state.backoff.reset();
                state
                    .exports
                    .set_sources(sources, self.ctx.settings.sync_period);
            }
            Err(_) => state
                .engine
                .expire_in(pass, state.backoff.next(FIRST_RECHECK, SLOWEST_RECHECK)),
        }
        Ok(written)
    }

    /// Writes the status and the Ready condition, with an event for a new error.
    async fn report(
        &self,
        object: &Arc<Object>,
        mut conditions: Conditions,
        status: Status,
    ) -> Result<Arc<Object>, Error> {
        let before = conditions
            .current(READY)
            .filter(|it| !it.is_true())
            .map(|it| it.reason.clone());
        if let Some(ReadyChange {
            ready,
            is_new_error,
        }) = planner::ready_change(before.as_deref(), status.ready)
        {
            let condition = match ready {
                Ok(()) => Condition::new(READY, true, Reason::Succeeded.as_str())
                    .with_message(&status.remaining.join("; ")),
                not_ready => to_condition(READY, &not_ready),
            };
            if is_new_error {
                self.ctx
                    .events
                    .warning(object, &condition.reason, &condition.message)
                    .await;
            }
            conditions.set(condition);
        }
        let conditions = json!({"conditions": conditions});
        match status.fields {
            None => self.cache.patch_status(object, &conditions).await,
            Some(mut fields) => {
                capz_json::combine(&mut fields, conditions);
                self.cache.set_status(object, &fields).await
            }
        }
    }
}

/// An ASO object whose resource exists in Azure and needs no write.
#[derive(Clone, Copy)]
struct SettledResource<'a> {
    object: &'a Object,
    resource: &'a AsoResource,
    id: &'a ArmId,
    access: &'a Access,
}

/// What the creation of `cluster` set on this pool. The pool's spec may have lost some of it meanwhile.
fn as_created_with(cluster: &Object, pool: &Object, id: &ArmId) -> Option<Value> {
    let journal = cluster
        .annotation(JOURNAL)
        .filter(|_| pool.kind == planner::AGENT_POOL)?;
    engine::first_pool(journal, id.name())
}

/// Whether an earlier manager left the object ready, with no operation in flight.
fn was_left_ready(object: &Object) -> bool {
    let is_done = |journal: &Activity| journal.operation.is_none() && !journal.is_unconfirmed;
    !object.is_deleting()
        && aso::is_ready(&object.value())
        && engine::activities(object).first().is_some_and(is_done)
}
