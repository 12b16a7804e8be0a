//! The Cluster that a pair belongs to, with the settings that its machines share.

use std::sync::Arc;

use capz_api::infrastructure::{AzureCluster, Kind};
use capz_runtime::{Error, Object, ReconcileContext};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::Syncer;
use super::report::{Failure, Reason};
use crate::convert::ClusterInfo;
use crate::names::{Api, CLUSTER_LABEL};

/// Where OpenShift's provider gets its default subscription: a Secret, and its key.
const CREDENTIALS: &str = "capz-manager-bootstrap-credentials";
const SUBSCRIPTION: &str = "azure_subscription_id";

pub(super) struct ClusterScope {
    pub(super) cluster: Arc<Object>,
    pub(super) info: ClusterInfo,
}

impl ClusterScope {
    pub(super) fn as_owner(&self) -> Value {
        let mut owner = self.cluster.as_owner(false);
        owner.block_owner_deletion = Some(true);
        json!([owner])
    }
}

impl Syncer {
    pub(super) async fn cluster_scope(
        &self,
        pass: &ReconcileContext,
        name: &str,
    ) -> Result<ClusterScope, Failure> {
        let namespace = Api::Cluster.namespace();
        let missing = |message| Err(Failure::new(Reason::Infrastructure, message));
        if name.is_empty() {
            return missing(format!(
                "the label {CLUSTER_LABEL} is missing; set it to the name of the Cluster in {namespace}"
            ));
        }
        let Some(cluster) = pass.get(&self.clusters, namespace, name) else {
            return missing(format!(
                "there is no Cluster {namespace}/{name}; create it and its AzureCluster"
            ));
        };
        let reference = &cluster.value()["spec"]["infrastructureRef"];
        let is_azure = reference["kind"] == Kind::Cluster.name();
        let azure = reference["name"].as_str().filter(|_| is_azure);
        let Some(azure) = azure.and_then(|name| pass.get(&self.azure_clusters, namespace, name))
        else {
            return missing(format!(
                "{cluster} has no AzureCluster; create one and name it in spec.infrastructureRef"
            ));
        };
        let failed = Failure::from_error(Reason::Infrastructure);
        let mut parsed: AzureCluster = azure.parse().map_err(failed)?;
        if parsed.spec.subscription_id.is_empty() {
            let Some(default) = self.default_subscription(pass).await.map_err(failed)? else {
                return missing(format!(
                    "{azure} has no spec.subscriptionID, and the Secret {namespace}/{CREDENTIALS} no {SUBSCRIPTION}; give the manager AZURE_SUBSCRIPTION_ID"
                ));
            };
            parsed.spec.subscription_id = default;
        }
        let info = ClusterInfo::of(name, &parsed);
        Ok(ClusterScope { cluster, info })
    }

    /// The manager's own default, or else that of OpenShift's provider.
    async fn default_subscription(&self, pass: &ReconcileContext) -> Result<Option<String>, Error> {
        if let Some(own) = &self.ctx.settings.default_subscription {
            return Ok(Some(own.clone()));
        }
        let found = pass.fetch(
            &self.secrets.cluster_api,
            Api::Cluster.namespace(),
            CREDENTIALS,
        );
        let secret: Option<Secret> = found.await?.as_deref().map(Object::parse).transpose()?;
        let value = secret.and_then(|secret| secret.data?.remove(SUBSCRIPTION));
        let text = value.map(|value| String::from_utf8_lossy(&value.0).trim().to_owned());
        Ok(text.filter(|text| !text.is_empty()))
    }
}
