//! The built-in service operator: one controller for each ASO kind, all running this reconciler.

use std::sync::Arc;
use std::time::Duration;

use capz_api::aso;
use capz_api::conditions::Reason;
use capz_api::names::annotation::DELETION;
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
    self, Activity, EngineState, Intent, Job, Journal, OwnershipEvidence,
};
use crate::execute::object_host::{self, ObjectHost};
use crate::shared::aso_metadata::{head, id_of};
use crate::shared::cached_read::hash;
use crate::shared::{Access, external_aso};

mod deletion;
mod exports;
mod inputs;

/// The annotation with the engine's record and its operation in flight.
const JOURNAL: &str = capz_runtime::NOTES;
/// For a resource that exists but is not usable yet, such as an endpoint that awaits approval.
const FIRST_RECHECK: Duration = Duration::from_secs(5);
const SLOWEST_RECHECK: Duration = Duration::from_secs(180);
/// How long an owner has to take charge of a missing resource before Azure is asked again. In a
/// large fleet it may take half of that.
const OWNERS_TURN: Duration = Duration::from_secs(60);

pub(crate) async fn tasks(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<Vec<BoxFuture<'static, ()>>, Error> {
    let mut tasks = vec![
        external_aso::watch(ctx.external_aso.clone(), &ctx.caches)
            .await?
            .boxed(),
    ];
    for cache in try_join_all(aso::KINDS.iter().map(|kind| ctx.stored(kind))).await? {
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

/// What a pass has to say. Without `fields`, the last ones stand.
struct Status {
    ready: Readiness,
    fields: Option<Value>,
}

impl Reconciler for Operator {
    type ObjectState = ObjectState;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        mut object: Arc<Object>,
        state: &mut ObjectState,
    ) -> Result<(), Error> {
        if self.ctx.external_aso.notice(pass).is_some()
            || !self.ctx.watches(&object)
            || object.is_deleting() && !object.has_finalizer(aso::FINALIZER)
        {
            *state = ObjectState::default();
            return Ok(());
        }
        // Saving the journal may bring a newer spec, of which this pass says nothing.
        let conditions = Conditions::of_status(&object.field("status"), object.metadata.generation);
        if conditions.get(READY).is_none() {
            state.engine.forget();
        }
        let found = object.clone();
        let outcome = match self.advance(pass, &mut object, state).await {
            Ok(None) => Ok(()),
            Ok(Some(status)) => {
                let left = self.report(&object, conditions, status).await;
                left.map(|left| pass.ignore_echo(&found, &left))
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
        self.ctx.watches(object) && !self.ctx.external_aso.is_running()
    }
}

impl Operator {
    async fn advance(
        &self,
        pass: &ReconcileContext,
        object: &mut Arc<Object>,
        state: &mut ObjectState,
    ) -> Result<Option<Status>, ReconcileError> {
        let ctx = &*self.ctx;
        let default = ctx.default_policy(pass, object.namespace());
        let mut holdings = OwnedResources::default();
        if object.is_deleting() {
            match deletion::next_step(ctx, pass, object, &default).await? {
                Step::Delete(_, owned) => holdings = owned.unwrap_or_default(),
                Step::Spare(reason) => return self.spare(object, reason).await,
                Step::Release { resource_stays } => {
                    if resource_stays && object.annotation(GENERATED).is_some() {
                        deletion::free_children(ctx, pass, object).await?;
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
        // Its record may be on the way to a successor, which would by now count as the earlier claim.
        if AsoObject(&head(object)).delete_action() == Some(DeleteAction::Keep)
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

        let (own, owners) = (head(object), owner.as_deref().map(head));
        let view = AsoObject(&own);
        let plan = planner::plan(&planner::Input {
            object: view,
            parent: owners.as_ref().map(AsoObject),
            default_policy: &default,
        });
        let wish = match plan.purpose == Purpose::Write {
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

        let (this, holder) = (
            object.clone(),
            view.owner()
                .map_or(object.to_string(), |it| format!("{} {}", it.kind, it.name)),
        );
        // After a write, the object in the cache has the newest record.
        let earlier_claim = || {
            let newest = self.cache.peek(this.namespace(), this.name());
            other_claims::earlier_claim(pass, &self.cache, newest.as_ref().unwrap_or(&this), &id)
        };
        let job = Job {
            client: &access.client,
            id: &id,
            api_version: resource.api_version(),
            intent: match &wish {
                Some((desired, _)) => Intent::Write(desired),
                None if deleting => Intent::Delete,
                None => Intent::Read,
            },
            policy: &ManagementPolicy::default(),
            evidence: OwnershipEvidence {
                claim: &plan.claim,
                parent: plan.parent.as_ref(),
                earlier_claim: &earlier_claim,
                owner: &holder,

                holdings: &holdings,
            },
            context: hash(&(access.fingerprint, object.generation())),
            unmet_need: plan
                .hold
                .or(wish.as_ref().and_then(|(_, unmet)| unmet.as_deref())),
            need_delays_updates: plan.hold.is_some(),
            parent_revision: owner
                .as_ref()
                .and_then(|owner| owner.metadata.resource_version.as_deref()),
        };
        if !std::mem::replace(&mut state.has_begun, true)
            && is_at_rest(object)
            && let Some(due) = ctx
                .startup_stagger
                .turn(id.subscription(), resource.kind().arm_type)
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
                let settled = Settled {
                    object,
                    resource: &resource,
                    id: &id,
                    access: &access,
                };
                self.put_to_use(pass, settled, &report.observed.unwrap_or_default(), state)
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
                        Instant::now() + OWNERS_TURN.min(ctx.settings.sync_period),
                    );
                }
                fields = Some(json!({}));
                Err(why)
            }
        };
        Ok(Some(Status { ready, fields }))
    }

    /// An owner decides anew when a deletion is refused. Any other object goes.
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
    async fn put_to_use(
        &self,
        pass: &ReconcileContext,
        settled: Settled<'_>,
        observed: &Value,
        state: &mut ObjectState,
    ) -> Result<Result<(), NotReady>, Error> {
        let Settled {
            object,
            resource,
            id,
            access,
        } = settled;
        let status = resource.status(observed);
        let spec = &resource.object()["spec"]["operatorSpec"];
        let sources = hash(&(observed, spec, access.fingerprint));
        if state.exports.stand(sources) {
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
        match written {
            Ok(()) => {
                state.backoff.reset();
                (state.exports).made_from(sources, self.ctx.settings.sync_period);
            }
            Err(ReconcileError::Kubernetes(error)) => return Err(error),
            Err(ReconcileError::NotReady(not_ready)) => {
                state
                    .engine
                    .expire_in(pass, state.backoff.next(FIRST_RECHECK, SLOWEST_RECHECK));
                return Ok(Err(not_ready));
            }
        }
        Ok(Ok(()))
    }

    async fn report(
        &self,
        object: &Arc<Object>,
        mut conditions: Conditions,
        status: Status,
    ) -> Result<Arc<Object>, Error> {
        let before = conditions.current(READY).cloned();
        let condition = match status.ready {
            Ok(()) => Condition::new(READY, true, Reason::Succeeded.as_str()),
            // ASO reports an invalid spec with its general reason.
            Err(why) if why.reason == Reason::InvalidSpec => to_condition(
                READY,
                &Err(NotReady {
                    reason: Reason::Failed,
                    ..why
                }),
            ),
            not_ready => to_condition(READY, &not_ready),
        };
        // Azure's error stays in sight while the write is tried again.
        let retrying = condition.severity == Some(capz_runtime::conditions::Severity::Info)
            && before.as_ref().is_some_and(is_azure_error);
        if is_azure_error(&condition)
            && before.is_none_or(|before| before.reason != condition.reason)
        {
            self.ctx
                .events
                .warning(object, &condition.reason, &condition.message)
                .await;
        }
        if !retrying {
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

#[derive(Clone, Copy)]
struct Settled<'a> {
    object: &'a Object,
    resource: &'a AsoResource,
    id: &'a ArmId,
    access: &'a Access,
}

/// Whether an earlier manager left the object as its spec asks, with nothing under way.
fn is_at_rest(object: &Object) -> bool {
    let is_done = |journal: &Activity| journal.operation.is_none() && !journal.is_unconfirmed;
    !object.is_deleting()
        && aso::is_ready(&object.value())
        && engine::activities(object).first().is_some_and(is_done)
}

/// Whether the reason is a code of Azure's rather than one of the operator's own.
fn is_azure_error(condition: &Condition) -> bool {
    !condition.is_true() && matches!(Reason::of_operator(&condition.reason), Reason::Azure(_))
}
