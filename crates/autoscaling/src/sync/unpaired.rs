//! Objects of Cluster API that have no twin. A Machine gets one if its set has.

use std::sync::Arc;

use capz_api::names::annotation;
use capz_runtime::{Error, Key, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

use super::Mirrors;
use super::pair::new_object;
use super::report::Failure;
use crate::names::{Api, SYNC_FINALIZER};

pub(super) struct Unpaired(pub(super) Arc<Mirrors>);

impl Reconciler for Unpaired {
    /// What was last reported.
    type ObjectState = String;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        reported: &mut String,
    ) -> Result<(), Error> {
        let (mirrors, kinds) = (&self.0, self.0.kinds(&object.kind));
        if kinds.get(pass, Api::Machine, object.name()).is_some()
            || !mirrors.ctx.is_watched(&object)
        {
            return Ok(());
        }
        if object.is_deleting() {
            let twin = Key::new(Api::Machine.namespace(), object.name());
            if object.has_finalizer(SYNC_FINALIZER)
                && kinds.machine_api.get_fresh(&twin).await?.is_none()
            {
                kinds
                    .cluster_api
                    .remove_finalizer(&object, SYNC_FINALIZER)
                    .await?;
            }
            return Ok(());
        }
        let sets = mirrors.sets_of(pass, &object, Api::Cluster);
        let Some(sets) = sets.filter(|_| object.annotation(annotation::PAUSED).is_none()) else {
            return Ok(());
        };
        let cluster = object.value()["spec"]["clusterName"].take();
        let home = mirrors.home(pass, cluster.as_str().unwrap_or_default());
        let conversion = home.and_then(|home| {
            let conversion = mirrors.convert_machine(pass, &object, &home, &Value::Null)?;
            Failure::unless_sound(Api::Machine, &conversion.faults).map(|()| conversion)
        });
        let conversion = match conversion {
            Ok(conversion) => conversion,
            Err(failure) => {
                // There is no object yet that could carry a condition.
                if *reported != failure.message {
                    let events = &mirrors.ctx.events;
                    events
                        .warning(&object, "NotMirrored", &failure.message)
                        .await;
                    *reported = failure.message;
                }
                return Ok(());
            }
        };

        // Held first, or a deletion in between would leave a mirror that brings the Machine back.
        let held = kinds
            .cluster_api
            .add_finalizer(&object, SYNC_FINALIZER)
            .await?;
        let fresh = kinds.cluster_api.get_fresh(&held.key()).await?;
        if fresh.is_none_or(|fresh| fresh.is_deleting()) {
            return Ok(());
        }
        let mut metadata = conversion.metadata.patch(&Value::Null);
        metadata["finalizers"] = json!([SYNC_FINALIZER]);
        metadata["ownerReferences"] = json!([sets.machine_api.as_owner(true)]);
        let mut mirror = new_object(&kinds.machine_api, Api::Machine, object.name(), metadata);
        mirror["spec"] = conversion.spec;
        kinds.machine_api.create(&mirror).await.map(drop)
    }
}
