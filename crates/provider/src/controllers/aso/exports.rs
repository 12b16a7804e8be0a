//! Writes the Secrets and ConfigMaps of `spec.operatorSpec`.

use std::collections::BTreeMap;
use std::time::Duration;

use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_arm::{ArmId, Client};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aso::{AsoResource, Read};
use capz_runtime::{Error, Object, ReconcileContext, jitter};
use serde_json::Value;
use tokio::time::Instant;

use crate::context::Context;
use crate::error::ReconcileError;
use crate::secrets::OwnedData;
use crate::shared::cached_read::hash;

/// How many sync periods the exports of an unchanged resource last. Azure allows few credential
/// calls, and by default this is the hour after which upstream makes them again.
const PERIODS: u32 = 6;

/// What was last exported for one ASO object, so that Azure is not asked in every pass.
#[derive(Default)]
pub(super) struct Exports {
    /// Each destination with a hash of its last known content, so that an edit or a deletion is undone
    /// at once.
    destinations: Vec<(Store, String, Option<u64>)>,
    /// A hash of the exports' inputs, and when the exports expire.
    last_export: Option<(u64, Instant)>,
}

impl Exports {
    pub(super) fn set_sources(&mut self, sources: u64, sync_period: Duration) {
        self.last_export = Some((sources, Instant::now() + jitter(sync_period * PERIODS)));
    }

    pub(super) fn are_current(&self, sources: u64) -> bool {
        (self.last_export).is_some_and(|(last, due)| last == sources && Instant::now() < due)
    }

    /// Whether every destination still has the content that it had after the last export.
    pub(super) async fn are_untouched(
        &self,
        ctx: &Context,
        pass: &ReconcileContext,
        namespace: &str,
    ) -> Result<bool, Error> {
        for (store, name, last_hash) in &self.destinations {
            if content_hash(ctx, pass, *store, namespace, name).await? != *last_hash {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn write(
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
            let last_hash = content_hash(ctx, pass, store, object.namespace(), &name).await?;
            self.destinations.push((store, name.clone(), last_hash));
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

/// Makes the further calls that the exports need.
pub(super) async fn read(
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
