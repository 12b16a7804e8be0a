//! The Secret with a machine's Ignition configuration, which each API reads in its own namespace.

use capz_runtime::{Error, ReconcileContext};
use k8s_openapi::ByteString;
use serde_json::json;

use super::pair::Pair;
use super::{ClusterScope, Syncer, machine_spec};
use crate::names::{Api, SYNC_STATE};

impl Syncer {
    /// Copies the Secret to the namespace of `to`, unless a Secret that is not our copy is there.
    pub(super) async fn sync_user_data(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
        scope: &ClusterScope,
        to: Api,
    ) -> Result<(), Error> {
        let twin = pair.value(Api::Cluster);
        let Some(name) = machine_spec(&twin)["bootstrap"]["dataSecretName"].as_str() else {
            return Ok(());
        };
        let copied_from = format!("{SYNC_STATE}copied-from");
        let is_copy = |secret: &capz_runtime::Object| secret.annotation(&copied_from).is_some();
        let mut secrets = (
            pass.fetch(&self.secrets, to.other().namespace(), name)
                .await?,
            pass.fetch(&self.secrets, to.namespace(), name).await?,
        );
        // The original stays the source after a handover, because OpenShift keeps renewing it.
        let mut to = to;
        if secrets.0.as_deref().is_some_and(is_copy) {
            (secrets, to) = ((secrets.1, secrets.0), to.other());
        }
        let (Some(source), stored) = secrets else {
            return Ok(());
        };
        let key = |api| {
            if api == Api::Machine {
                "userData"
            } else {
                "value"
            }
        };
        let mut data = json!({key(to): source.value()["data"][key(to.other())]});
        if data[key(to)].is_null() {
            return Ok(());
        }
        let mut metadata = json!({"namespace": to.namespace(), "name": name, "annotations": {&copied_from: to.other().namespace()}});
        if to == Api::Cluster {
            data["format"] = json!(ByteString(b"ignition".into()));
            metadata["ownerReferences"] = json!([scope.cluster.as_owner(false)]);
        }
        match stored {
            Some(stored) if is_copy(&stored) => self
                .secrets
                .patch(&stored, &json!({"data": data}))
                .await
                .map(drop),
            Some(_) => Ok(()),
            None => {
                let copy = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
                self.secrets.create(&copy).await.map(drop)
            }
        }
    }
}
