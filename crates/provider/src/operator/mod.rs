//! The built-in service operator: one controller for each ASO kind, all running this reconciler.

mod claim;
mod deletion;
mod exports;
mod inputs;
mod rival;

use std::sync::Arc;
use std::time::Duration;

use capz_api::aso::{self, Reason};
use capz_api::names::annotation::DELETION;
use capz_api::names::condition::READY;
use capz_arm::ArmId;
use capz_plan::children::{ENDING, GENERATED};
use capz_plan::graph::Terms;
use capz_plan::kinds::aso::Resource;
use capz_plan::ownership::contents::Holdings;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::{AsoObject, DeleteAction, annotating};
use capz_runtime::conditions::{Condition, Conditions, Severity};
use capz_runtime::{
    Backoff, Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler,
};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::deletion::Step;
use crate::context::Context;
use crate::credentials::{self, Access};
use crate::engine::{self, Activity, Intent, Job, Journal, Outcome, Report, Rights};
use crate::ownership::claims::{self, head};
use crate::ownership::{report, restraints};
use crate::stall::{Problem, Stall, retry_delay};

pub(crate) use claim::{claim_ahead, id_of};
pub(crate) use rival::{LEASE as RIVAL_LEASE, Rival};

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
    let mut tasks = vec![rival::watch(ctx.clone()).await?.boxed()];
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
    engine: engine::ObjectState,
    exports: exports::Exports,
    roles: inputs::Roles,
    /// For failures after Azure has the resource as desired.
    backoff: Backoff,
    /// Whether a pass has come as far as the engine.
    has_begun: bool,
}

/// What a pass has to say. Without `fields`, the last ones stand.
struct Status {
    ready: Result<(), Problem>,
    fields: Option<Value>,
}

impl Reconciler for Operator {
    type ObjectState = ObjectState;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        mut object: Arc<Object>,
        memo: &mut ObjectState,
    ) -> Result<(), Error> {
        if self.ctx.rival.notice(pass).is_some()
            || !self.ctx.watches(&object)
            || object.is_deleting() && !object.has_finalizer(aso::FINALIZER)
        {
            *memo = ObjectState::default();
            return Ok(());
        }
        // Saving the journal may bring a newer spec, of which this pass says nothing.
        let conditions = Conditions::of_status(&object.field("status"), object.metadata.generation);
        if conditions.get(READY).is_none() {
            memo.engine.forget();
        }
        let found = object.clone();
        let outcome = match self.advance(pass, &mut object, memo).await {
            Ok(None) => Ok(()),
            Ok(Some(status)) => {
                let left = self.report(&object, conditions, status).await;
                left.map(|left| pass.ignore_echo(&found, &left))
            }
            Err(stall) => {
                // The engine's last report is about to be overwritten, and its lock would go stale.
                memo.engine = engine::ObjectState::default();
                if let Some(problem) = stall.problem() {
                    self.report(
                        &object,
                        conditions,
                        Status {
                            ready: Err(problem),
                            fields: None,
                        },
                    )
                    .await?;
                }
                stall.into_result()
            }
        };
        outcome.inspect_err(|_| memo.engine.forget())
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        self.ctx.watches(object) && !self.ctx.rival.is_running()
    }
}

impl Operator {
    async fn advance(
        &self,
        pass: &ReconcileContext,
        object: &mut Arc<Object>,
        memo: &mut ObjectState,
    ) -> Result<Option<Status>, Stall> {
        let ctx = &*self.ctx;
        let default = restraints::default_policy(ctx, pass, object.namespace());
        let mut holdings = Holdings::default();
        if object.is_deleting() {
            match deletion::next_step(ctx, pass, object, &default).await? {
                Step::Delete(decided) => holdings = decided,
                Step::Spare(reason) => return self.spare(object, reason).await,
                Step::Drop { resource_stays } => {
                    if resource_stays && object.annotation(GENERATED).is_some() {
                        deletion::free_children(ctx, pass, object).await?;
                    }
                    self.cache.remove_finalizer(object, aso::FINALIZER).await?;
                    return Ok(None);
                }
                Step::Wait => {
                    return Err(Problem::info(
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
        let resource = Resource::read(object.whole()?)?;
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
        let (view, parent) = (AsoObject(&own), owners.as_ref().map(AsoObject));
        let (policy, claim, record) = (view.policy(&default), view.claim(), view.record());
        let wish = match !deleting && policy.may_write() {
            true => Some(
                inputs::desired(ctx, pass, object, &resource, &id, &access, &mut memo.roles)
                    .await?,
            ),
            false => None,
        };
        if !memo
            .exports
            .are_untouched(ctx, pass, object.namespace())
            .await?
        {
            memo.exports = exports::Exports::default();
            memo.engine.forget();
        }
        let is_ending = |it: AsoObject| {
            it.annotation(ENDING).is_some()
                || it
                    .delete_action()
                    .is_some_and(|it| it != DeleteAction::Keep)
        };
        let ending =
            is_ending(view) || view.delete_action().is_some() || parent.is_some_and(is_ending);
        let ending = ending
            .then_some("its cluster is being deleted, so it is not changed, and not created again");
        let parent = parent
            .filter(|it| it.cluster() == view.cluster())
            .map(AsoObject::record);
        let (this, holder) = (
            object.clone(),
            view.owner()
                .map_or(object.to_string(), |it| format!("{} {}", it.kind, it.name)),
        );
        // After a write, the object in the cache has the newest record.
        let earlier_claim = || {
            let newest = self.cache.peek(this.namespace(), this.name());
            claims::earlier_claim(pass, &self.cache, newest.as_ref().unwrap_or(&this), &id)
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
            terms: &Terms::default(),
            rights: Rights {
                claim: &claim,
                parent: parent.as_ref(),
                earlier_claim: &earlier_claim,
                owner: &holder,
                restraint: None,
                holdings: &holdings,
            },
            context: engine::hash(&(access.fingerprint, object.generation())),
            unmet_need: ending.or(wish.as_ref().and_then(|(_, unmet)| unmet.as_deref())),
            need_delays_updates: ending.is_some(),
            parent_revision: owner
                .as_ref()
                .and_then(|owner| owner.metadata.resource_version.as_deref()),
        };
        if !std::mem::replace(&mut memo.has_begun, true)
            && is_at_rest(object)
            && let Some(due) = ctx.spread.turn(id.subscription(), resource.kind().arm_type)
        {
            memo.engine.postpone(&job, due);
        }
        let journal = Journal::open(&self.cache, object, JOURNAL)
            .of_aso_object(record, claim.generated_by.is_some());
        let Some(Report {
            outcome,
            observed,
            was_missing,
        }) = ctx
            .engine
            .run(ctx, pass, &job, journal, &mut memo.engine)
            .await?
        else {
            return Ok(None);
        };

        let exported = std::mem::take(&mut memo.exports);
        let fields = observed.as_ref().map(|answer| resource.status(answer));
        let mut fields = fields.or(was_missing.then(|| json!({})));
        let ready = match outcome {
            Outcome::Settled => {
                memo.exports = exported;
                let settled = Settled {
                    object,
                    resource: &resource,
                    id: &id,
                    access: &access,
                };
                self.put_to_use(pass, settled, &observed.unwrap_or_default(), memo)
                    .await?
            }
            Outcome::Absent if deleting => {
                self.cache.remove_finalizer(object, aso::FINALIZER).await?;
                return Ok(None);
            }
            Outcome::Absent => {
                if capz_plan::children::is_on_trial(resource.object()) {
                    let wait = OWNERS_TURN.min(ctx.settings.sync_period);
                    memo.engine.postpone(&job, Instant::now() + wait);
                }
                fields = Some(json!({}));
                let message = match earlier_claim() {
                    Some(other) => format!("{id} does not exist, and is for {other} to create"),
                    None => format!(
                        "{id} does not exist, and the reconcile policy {policy} forbids creating it"
                    ),
                };
                Err(Problem::warning(Reason::AzureResourceNotFound, message))
            }
            Outcome::NameTaken(message) => {
                fields = Some(json!({}));
                Err(Problem::error(Reason::NameTaken, message))
            }
            Outcome::Spared(reason) => return self.spare(object, reason).await,
            Outcome::Working(text) => Err(Problem::info(
                if deleting {
                    Reason::Deleting
                } else {
                    Reason::Reconciling
                },
                text,
            )),
            Outcome::Blocked(text) => Err(Problem::warning(Reason::ReconciliationBlocked, text)),
            Outcome::Failed(error) => Err(Problem::from(&error)),
        };
        Ok(Some(Status { ready, fields }))
    }

    /// An owner decides anew when a deletion is refused. Any other object goes.
    async fn spare(&self, object: &Arc<Object>, reason: Spared) -> Result<Option<Status>, Stall> {
        if object.annotation(GENERATED).is_some() {
            let refusal = annotating(DELETION, &DeleteAction::Refused(reason));
            self.cache.patch(object, &refusal).await?;
        } else if let Some(id) = id_of(object) {
            report::spared(&self.ctx, object, &id, &reason).await;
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
        memo: &mut ObjectState,
    ) -> Result<Result<(), Problem>, Error> {
        let Settled {
            object,
            resource,
            id,
            access,
        } = settled;
        let status = resource.status(observed);
        let spec = &resource.object()["spec"]["operatorSpec"];
        let sources = engine::hash(&(observed, spec, access.fingerprint));
        if memo.exports.stand(sources) {
            return Ok(Ok(()));
        }
        memo.exports = exports::Exports::default();
        let exports = match exports::read(&access.client, id, resource, &status).await {
            Ok(answers) => resource
                .post_check(observed)
                .and_then(|()| resource.exports(&status, &answers)),
            Err(error) => {
                memo.engine.expire_in(
                    pass,
                    retry_delay(&error, &mut memo.backoff, self.ctx.settings.sync_period),
                );
                return Ok(Err(Problem::from(&error)));
            }
        };
        let written = match exports {
            Ok(exports) => memo.exports.write(&self.ctx, pass, object, exports).await,
            Err(failure) => Err(failure.into()),
        };
        match written {
            Ok(()) => {
                memo.backoff.reset();
                (memo.exports).made_from(sources, self.ctx.settings.sync_period);
            }
            Err(Stall::Kubernetes(error)) => return Err(error),
            Err(Stall::Waiting(problem)) => {
                memo.engine
                    .expire_in(pass, memo.backoff.next(FIRST_RECHECK, SLOWEST_RECHECK));
                return Ok(Err(problem));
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
        let condition = match &status.ready {
            Ok(()) => Condition::new(READY, true, Reason::Succeeded.as_str()),
            Err(problem) => problem.condition(READY),
        };
        // Azure's error stays in sight while the write is tried again.
        let retrying = condition.severity == Some(Severity::Info)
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
    resource: &'a Resource,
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
    !condition.is_true()
        && !Reason::ALL
            .iter()
            .any(|own| own.as_str() == condition.reason)
        && condition.reason != credentials::NOT_ALLOWED
}
