//! The built-in service operator: one controller for each ASO kind, all running this reconciler.

use std::sync::Arc;
use std::time::Duration;

use capz_api::aso;
use capz_api::conditions::Reason;
use capz_api::names::annotation::{DELETION, JOURNAL};
use capz_api::names::condition::READY;
use capz_arm::ArmId;
use capz_plan::children::GENERATED;
use capz_plan::conditions::NotReady;
use capz_plan::converge;
use capz_plan::graph::ManagementPolicy;
use capz_plan::kinds::aso::deletion::Step;
use capz_plan::kinds::aso::{self as planner, AsoResource, Next};
use capz_plan::ownership::Purpose;
use capz_plan::ownership::contents::OwnedResources;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::{AsoObject, DeleteAction, annotating};
use capz_runtime::conditions::Conditions;
use capz_runtime::{Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::context::Context;
use crate::credentials;
use crate::error::{ReconcileError, split};
use crate::execute::aso::{claim, other_claims};
use crate::execute::deletion_events;
use crate::execute::engine::{
    self, Activity, EngineState, Intent, Job, Journal, OwnershipEvidence, Sharing,
};
use crate::execute::object_host::{self, ObjectHost};
use crate::shared::aso_metadata::{id_of, metadata_of};
use crate::shared::bundled_aso;
use crate::shared::cached_read::hash;
use crate::shared::shared_reads::Reader;
use exports::SettledResource;
use status::{FirstProgress, Status};

mod deletion;
mod exports;
mod inputs;
mod status;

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
    roles: Option<Box<inputs::Roles>>,
    reader: Option<Reader>,
    first_progress: FirstProgress,
    /// Whether a pass has come as far as the engine.
    has_begun: bool,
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
        let has_status = conditions.get(READY).is_some();
        if !has_status && !state.first_progress.is_pending() {
            state.engine.forget();
        }
        let may_wait =
            !has_status && !object.is_deleting() && object.annotation(GENERATED).is_some();
        let delay = self.ctx.settings.progress_delay() * may_wait.into();
        let found = object.clone();
        let status = self.advance(pass, &mut object, state).await;
        let outcome = match status.map(|it| state.first_progress.pass_on(pass, it, delay)) {
            Ok(None) => Ok(()),
            Ok(Some(status)) => {
                let written = self.report(&object, conditions, status).await;
                written.map(|written| pass.ignore_own_writes(&found, &written))
            }
            Err(error) => {
                // The engine's last report is about to be overwritten, and its lock would go stale.
                (state.engine, state.first_progress) = Default::default();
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
        let roles = &mut state.roles;
        let desired = inputs::desired(ctx, pass, object, &resource, &id, &access, roles);
        let wanted = match plan.purpose {
            Purpose::Write => Some(desired.await?),
            Purpose::Read if plan.may_end_initial_skip => split(desired.await)?.ok(),
            Purpose::Read | Purpose::Delete => {
                drop(desired);
                None
            }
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
        let api_version = resource.api_version();
        (ctx.shared_reads).register(&mut state.reader, &access, &id, api_version);
        let is_as_reported =
            |answer: &Value| resource.status(answer) == status::fields_of(&initial);
        let job = Job {
            client: &access.client,
            id: &id,
            api_version,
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
            context: hash(&object.generation()),
            credential: access.fingerprint,
            unmet_need: plan
                .hold
                .or(wanted.as_ref().and_then(|(_, unmet)| unmet.as_deref())),
            need_delays_updates: plan.hold.is_some(),
            parent_revision: owner
                .as_ref()
                .and_then(|owner| owner.metadata.resource_version.as_deref()),
            has_initial_skip: plan.may_end_initial_skip,
            sharing: state.reader.as_ref().map(|reader| Sharing {
                reader,
                is_as_reported: &is_as_reported,
            }),
        };
        if !std::mem::replace(&mut state.has_begun, true) && was_left_ready(object) {
            let reported = json!({"properties": resource.object()["status"]});
            let is_autoscaled = (wanted.as_ref())
                .is_some_and(|(desired, _)| converge::is_scaled_elsewhere(desired, &reported));
            let period = match is_autoscaled {
                true => ctx.settings.autoscaled_period(),
                false => ctx.settings.sync_period,
            };
            let (subscription, arm_type) = (id.subscription(), resource.kind().arm_type);
            let due = ctx
                .startup_stagger
                .next_slot(subscription, arm_type, period);
            state.engine.assume_settled(&job, is_autoscaled, due);
        }
        let host = ObjectHost {
            ctx,
            pass,
            writer: &self.cache,
            object,
        };
        let journal = Journal::open(host, JOURNAL).of_aso_object(&plan);
        let engine = object_host::engine(ctx);
        let report = engine.run(&job, journal, &mut state.engine).await?;
        let settled = SettledResource {
            ctx,
            pass,
            object: &object.clone(),
            resource: &resource,
            id: &id,
            access: &access,
        };
        let Some(report) = report else {
            return Ok(state.exports.resume(settled, &mut state.engine).await?);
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
                let found = exports::Found {
                    usable: resource.post_check(&report.observed.unwrap_or_default()),
                    status: fields.as_ref().unwrap_or(&Value::Null),
                    remaining: &report.remaining,
                    was_drift_check: report.was_drift_check,
                };
                (state.exports.update(settled, found, &mut state.engine)).await?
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
