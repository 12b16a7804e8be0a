//! The Secret with a machine's Ignition configuration, which each API reads in its own namespace.

use capz_runtime::Error;
use k8s_openapi::ByteString;
use serde_json::json;

use super::pair::Pair;
use super::{ClusterScope, machine_spec};
use crate::names::{Api, SYNC_STATE};

impl Pair<'_> {
    /// Keeps a copy of the Secret in the namespace that lacks the original. That is the namespace of
    /// `mirror`, unless our copy is already in the other. Only our own copy is ever overwritten.
    ///
    /// A missing Secret or key is no error: the fetch runs the pass again when the Secret changes, and
    /// an AzureMachine that needs it reports `WaitingForBootstrapData`.
    pub(super) async fn sync_user_data(
        &self,
        scope: &ClusterScope,
        mirror: Api,
    ) -> Result<(), Error> {
        let capi = self.value(Api::Cluster);
        let Some(name) = machine_spec(&capi)["bootstrap"]["dataSecretName"].as_str() else {
            return Ok(());
        };
        let copied_from = format!("{SYNC_STATE}copied-from");
        let is_copy = |secret: &capz_runtime::Object| secret.annotation(&copied_from).is_some();
        let secrets = &self.syncer.secrets;
        let fetch = |api: Api| self.pass.fetch(secrets.of(api), api.namespace(), name);
        let (at_other, at_mirror) = (fetch(mirror.other()).await?, fetch(mirror).await?);
        // The original stays the source after a handover, because OpenShift keeps renewing it.
        let (source, to, stored) = if at_other.as_deref().is_some_and(is_copy) {
            (at_mirror, mirror.other(), at_other)
        } else {
            (at_other, mirror, at_mirror)
        };
        let Some(source) = source else {
            return Ok(());
        };
        let key = |api| match api {
            Api::Machine => "userData",
            Api::Cluster => "value",
        };
        let mut data = json!({key(to): source.value()["data"][key(to.other())]});
        if data[key(to)].is_null() {
            return Ok(());
        }
        let mut metadata = json!({"namespace": to.namespace(), "name": name, "annotations": {&copied_from: to.other().namespace()}});
        if to == Api::Cluster {
            data["format"] = json!(ByteString(b"ignition".into()));
            // An owner must be in the same namespace, so the Cluster can own only this copy.
            metadata["ownerReferences"] = json!([scope.cluster.as_owner(false)]);
        }
        let cache = secrets.of(to);
        if stored.is_none() {
            let copy =
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
            cache.create(&copy).await?;
        } else if let Some(stored) = stored.filter(|stored| is_copy(stored)) {
            cache.patch(&stored, &json!({"data": data})).await?;
        }
        Ok(())
    }
}
