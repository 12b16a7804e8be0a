//! Reconciles Cluster API objects without a Machine API half. A Machine of a paired set gets a mirror.

use std::sync::Arc;

use capz_api::names::annotation;
use capz_runtime::{Error, Key, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

use super::Syncer;
use super::pair::{mirror_metadata, new_object};
use super::report::Failure;
use crate::names::{Api, SYNC_FINALIZER};

pub(super) struct Unpaired(pub(super) Arc<Syncer>);

impl Reconciler for Unpaired {
    /// The failure that was last reported in an event.
    type ObjectState = String;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        reported: &mut String,
    ) -> Result<(), Error> {
        let (syncer, caches) = (&self.0, self.0.caches(&object.kind));
        if caches.get(pass, Api::Machine, object.name()).is_some()
            || !syncer.ctx.is_watched(&object)
        {
            return Ok(());
        }
        let (machine_api, cluster_api) = (&caches.machine_api, &caches.cluster_api);
        if object.is_deleting() {
            let key = Key::new(Api::Machine.namespace(), object.name());
            if object.has_finalizer(SYNC_FINALIZER) && machine_api.get_fresh(&key).await?.is_none()
            {
                cluster_api
                    .remove_finalizer(&object, SYNC_FINALIZER)
                    .await?;
            }
            return Ok(());
        }
        let sets = syncer.sets_of(pass, &object, Api::Cluster);
        let Some(sets) = sets.filter(|_| object.annotation(annotation::PAUSED).is_none()) else {
            return Ok(());
        };
        let spec = object.field("spec");
        let scope = syncer
            .cluster_scope(pass, capz_json::text(&spec["clusterName"]))
            .await;
        let conversion = scope.and_then(|scope| {
            let conversion = syncer.convert_machine(pass, &object, &scope, &Value::Null)?;
            Failure::from_faults(Api::Machine, &conversion.faults).map(|()| conversion)
        });
        let conversion = match conversion {
            Ok(conversion) => conversion,
            Err(Failure { message, .. }) => {
                // There is no object yet that could carry a condition.
                if *reported != message {
                    let events = &syncer.ctx.events;
                    events.warning(&object, "NotMirrored", &message).await;
                    *reported = message;
                }
                return Ok(());
            }
        };

        // Add the finalizer first. Otherwise, if the Machine were deleted now, its new mirror would
        // recreate it.
        let stored = cluster_api.add_finalizer(&object, SYNC_FINALIZER).await?;
        let fresh = cluster_api.get_fresh(&stored.key()).await?;
        if fresh.is_none_or(|fresh| fresh.is_deleting()) {
            return Ok(());
        }
        let metadata = mirror_metadata(&conversion, json!([sets.machine_api.as_owner(true)]));
        let mut mirror = new_object(machine_api, Api::Machine, object.name(), metadata);
        mirror["spec"] = conversion.spec;
        machine_api.create(&mirror).await.map(drop)
    }
}
