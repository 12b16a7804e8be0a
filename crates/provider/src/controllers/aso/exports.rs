//! Writes the Secrets and ConfigMaps of `spec.operatorSpec`.

use std::collections::BTreeMap;

use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_arm::{ArmId, Client};
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::kinds::aso::{AsoResource, Read};
use capz_runtime::{Backoff, Error, Object, ReconcileContext, jitter};
use serde_json::Value;
use tokio::time::Instant;

use super::status::{self, Status};
use crate::context::Context;
use crate::error::{QUEUED, ReconcileError, azure_error, only_waits, retry_delay, split};
use crate::execute::engine::{EngineState, FIRST_RECHECK, SLOWEST_RECHECK};
use crate::secrets::OwnedData;
use crate::shared::Access;
use crate::shared::cached_read::hash;

/// How many sync periods the exports of an unchanged resource last. Azure allows few credential
/// calls, and by default this is the hour after which upstream makes them again.
const PERIODS: u32 = 6;

/// What was last exported for one ASO object, so that Azure is not asked in every pass.
#[derive(Default)]
pub(super) struct Exports {
    destinations: Vec<Destination>,
    /// A hash of the exports' inputs, and when the exports expire.
    last_export: Option<(u64, Instant)>,
    queued: Option<Queued>,
    backoff: Backoff,
}

/// A Secret or a ConfigMap as it was after the last export, so that an edit or a deletion is undone at once.
struct Destination {
    store: Store,
    name: String,
    revision: Option<u64>,
    content_hash: Option<u64>,
}

/// Exports whose calls wait for their turn within Azure's limits.
struct Queued {
    due: Instant,
    remaining: Vec<String>,
    is_drift_check: bool,
}

/// An ASO object whose resource exists in Azure and needs no write.
#[derive(Clone, Copy)]
pub(super) struct SettledResource<'a> {
    pub(super) ctx: &'a Context,
    pub(super) pass: &'a ReconcileContext,
    pub(super) object: &'a Object,
    pub(super) resource: &'a AsoResource,
    pub(super) id: &'a ArmId,
    pub(super) access: &'a Access,
}

/// What the engine has reported about that resource.
pub(super) struct Found<'a> {
    pub(super) usable: Readiness,
    pub(super) status: &'a Value,
    pub(super) remaining: &'a [String],
    pub(super) was_drift_check: bool,
}

impl Exports {
    /// Writes the exports unless they are current. After a failure, `engine` is made to report again soon.
    pub(super) async fn update(
        &mut self,
        settled: SettledResource<'_>,
        found: Found<'_>,
        engine: &mut EngineState,
    ) -> Result<Readiness, Error> {
        let SettledResource {
            ctx,
            pass,
            object,
            resource,
            id,
            access,
        } = settled;
        let (period, spec) = (ctx.settings.sync_period, &resource.object()["spec"]);
        let sources = hash(&(found.status, &spec["operatorSpec"], access.fingerprint));
        let is_current = |(last, due)| last == sources && Instant::now() < due;
        if found.usable.is_ok() && self.last_export.is_some_and(is_current) {
            return Ok(Ok(()));
        }
        let was_urgent = self.queued.take().is_some_and(|it| !it.is_drift_check);
        let is_drift_check = found.was_drift_check && !was_urgent && all_exist(settled);
        self.last_export = None;
        let answers = read(&access.client, id, resource, found.status);
        let answers = match is_drift_check {
            true => capz_arm::as_drift_check(answers).await,
            false => answers.await,
        };
        let answers = match answers {
            Ok(answers) => answers,
            Err(error) => {
                let delay = retry_delay(&error, &mut self.backoff, period);
                if !only_waits(&error, is_drift_check) {
                    engine.expire_in(pass, delay);
                    return Ok(Err(azure_error(&error)));
                }
                match found.usable {
                    Ok(()) => pass.wake_in(delay),
                    Err(_) => engine.expire_in(pass, delay),
                }
                self.queued = found.usable.is_ok().then(|| Queued {
                    due: Instant::now() + delay,
                    remaining: found.remaining.to_vec(),
                    is_drift_check,
                });
                let waiting = NotReady::info(Reason::Reconciling, QUEUED);
                return Ok(found
                    .usable
                    .and(is_drift_check.then_some(()).ok_or(waiting)));
            }
        };
        self.destinations.clear();
        let written = match (found.usable).and_then(|()| resource.exports(found.status, &answers)) {
            Ok(exports) => split(self.write(ctx, pass, object, exports).await)?,
            Err(failure) => Err(failure),
        };
        if written.is_ok() {
            self.backoff.reset();
            self.last_export = Some((sources, Instant::now() + jitter(period * PERIODS)));
        } else {
            let delay = (self.backoff).next_within(FIRST_RECHECK, SLOWEST_RECHECK, period);
            engine.expire_in(pass, delay);
        }
        Ok(written)
    }

    /// Makes the queued calls if their turn has come, without another read of the resource.
    pub(super) async fn resume(
        &mut self,
        settled: SettledResource<'_>,
        engine: &mut EngineState,
    ) -> Result<Option<Status>, Error> {
        let Some(queued) = self.queued.as_mut().filter(|_| engine.is_settled()) else {
            return Ok(None);
        };
        let has_become_urgent = queued.is_drift_check && !all_exist(settled);
        if Instant::now() < queued.due && !has_become_urgent {
            settled.pass.wake_at(queued.due);
            return Ok(None);
        }
        let remaining = std::mem::take(&mut queued.remaining);
        let found = Found {
            usable: Ok(()),
            status: &status::fields_of(settled.object),
            remaining: &remaining,
            was_drift_check: queued.is_drift_check,
        };
        Ok(Some(Status {
            ready: self.update(settled, found, engine).await?,
            fields: None,
            remaining,
        }))
    }

    /// Whether every destination still has the content that it had after the last export.
    pub(super) async fn are_untouched(
        &mut self,
        ctx: &Context,
        pass: &ReconcileContext,
        namespace: &str,
    ) -> Result<bool, Error> {
        for last in &mut self.destinations {
            let revision = pass.revision(ctx.store(last.store), namespace, &last.name);
            if std::mem::replace(&mut last.revision, revision) != revision
                && content_hash(ctx, pass, last.store, namespace, &last.name).await?
                    != last.content_hash
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn write(
        &mut self,
        ctx: &Context,
        pass: &ReconcileContext,
        object: &Object,
        exports: Vec<capz_plan::kinds::aso::Exported>,
    ) -> Result<(), ReconcileError> {
        for export in exports {
            let (store, name) = (export.store, export.name);
            let destination = OwnedData {
                store,
                name: &name,
                data: &export.data,
                labels: Value::Null,
                secret_type: None,
                finalizer: None,
                owner: object,
                controlled: false,
            };
            let is_ours = |existing: &Object| {
                existing
                    .owners()
                    .iter()
                    .any(|owner| owner.uid == object.uid())
                    || destination.is_orphaned_copy(existing)
            };
            let written = destination.write(ctx, pass, is_ours).await?;
            self.destinations.push(Destination {
                store,
                name: name.clone(),
                revision: pass.revision(ctx.store(store), object.namespace(), &name),
                content_hash: content_hash(ctx, pass, store, object.namespace(), &name).await?,
            });
            if written.is_none() {
                let message = format!(
                    "{store} {name} exists and belongs to something else; delete it, or export to another name"
                );
                return Err(NotReady::error(
                    Reason::FailedWritingAdditionalKubernetesObjects,
                    message,
                )
                .into());
            }
        }
        Ok(())
    }
}

fn all_exist(settled: SettledResource<'_>) -> bool {
    let (ctx, namespace) = (settled.ctx, settled.object.namespace());
    let mut names = settled.resource.export_names();
    names.all(|(store, name)| (settled.pass.revision(ctx.store(store), namespace, name)).is_some())
}

/// Makes the further calls that the exports need.
async fn read(
    client: &Client,
    id: &ArmId,
    resource: &AsoResource,
    status: &Value,
) -> Result<BTreeMap<Read, Value>, capz_arm::Error> {
    let mut answers = BTreeMap::new();
    for read in resource.export_reads(status) {
        let answer = match &read {
            Read::Action(action) => client.post(id, action, resource.api_version()).await?,
            Read::Get(other) => client
                .get(other, resource.api_version())
                .await?
                .unwrap_or_default(),
        };
        answers.insert(read, answer);
    }
    Ok(answers)
}

async fn content_hash(
    ctx: &Context,
    pass: &ReconcileContext,
    store: Store,
    namespace: &str,
    name: &str,
) -> Result<Option<u64>, Error> {
    let found = pass.fetch(ctx.store(store), namespace, name).await?;
    Ok(found.map(|object| hash(&(object.field("data"), object.owners().is_empty()))))
}
