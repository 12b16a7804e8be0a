//! The built-in service operator: one controller for each ASO kind, all running this reconciler.

mod claim;
mod exports;
mod inputs;
mod rival;

use std::sync::Arc;
use std::time::Duration;

use capz_api::aso::{self, Policy, Reason, annotation};
use capz_api::names::condition::READY;
use capz_arm::ArmId;
use capz_plan::aso::Resource;
use capz_plan::direct::Terms;
use capz_runtime::conditions::{Condition, Conditions, Severity};
use capz_runtime::{
    Backoff, Cache, Controller, Error, Metrics, Object, Pass, Reconciler, json as tree,
};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use serde_json::{Value, json};
use tokio::time::Instant;

pub(crate) use claim::{claim_ahead, id_of};
pub(crate) use rival::{LEASE as RIVAL_LEASE, Rival};

use crate::context::Context;
use crate::credentials::{self, Access};
use crate::engine::{self, Activity, Intent, Job, Journal, Outcome, Report};
use crate::stall::{Problem, Stall, retry_delay};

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
struct Memo {
    engine: engine::Memo,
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
    type Memo = Memo;

    async fn reconcile(
        &self,
        pass: &Pass,
        mut object: Arc<Object>,
        memo: &mut Memo,
    ) -> Result<(), Error> {
        if self.ctx.rival.notice(pass).is_some()
            || !self.ctx.watches(&object)
            || object.is_deleting() && !object.has_finalizer(aso::FINALIZER)
        {
            *memo = Memo::default();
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
                memo.engine = engine::Memo::default();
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
        pass: &Pass,
        object: &mut Arc<Object>,
        memo: &mut Memo,
    ) -> Result<Option<Status>, Stall> {
        let ctx = &*self.ctx;
        let policy = self.policy(pass, object);
        if object.is_deleting()
            && !(policy.may_delete() && object.annotation(annotation::RESOURCE_ID).is_some())
        {
            self.cache.remove_finalizer(object, aso::FINALIZER).await?;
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
            &self.cache,
            object,
            &resource,
            owner.as_deref(),
            &access.subscription,
        )
        .await?;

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
        let ending = object.annotation(capz_plan::children::ENDING);
        let ending = ending.map(|_| "its cluster is being deleted, so it is not created again");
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
            context: engine::hash(&(access.fingerprint, object.generation())),
            unmet_need: ending.or(wish.as_ref().and_then(|(_, unmet)| unmet.as_deref())),
            need_delays_updates: false,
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
        let journal = Journal::open(&self.cache, object, JOURNAL);
        let Some(Report { outcome, observed }) = ctx
            .engine
            .run(ctx, pass, &job, journal, &mut memo.engine)
            .await?
        else {
            return Ok(None);
        };

        let exported = std::mem::take(&mut memo.exports);
        let mut fields = observed.as_ref().map(|answer| resource.status(answer));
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
                let message = format!(
                    "{id} does not exist, and the reconcile policy {policy} forbids creating it"
                );
                Err(Problem::warning(Reason::AzureResourceNotFound, message))
            }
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

    fn policy(&self, pass: &Pass, object: &Object) -> Policy {
        let of = |object: &Object| Policy::parse(object.annotation(annotation::RECONCILE_POLICY)?);
        of(object)
            .or_else(|| of(&*pass.get(&self.ctx.namespaces, "", object.namespace())?))
            .unwrap_or(self.ctx.settings.default_policy)
    }

    /// Checks that a resource is usable, and writes its exports.
    async fn put_to_use(
        &self,
        pass: &Pass,
        settled: Settled<'_>,
        observed: &Value,
        memo: &mut Memo,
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
                tree::overlay(&mut fields, conditions);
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
