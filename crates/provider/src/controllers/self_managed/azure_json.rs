//! Writes the Secret `<object>-azure-json` of a template, a machine or a pool.

use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_api::features::Gate;
use capz_api::infrastructure::{Kind, VmIdentity, VmIdentityType};
use capz_api::names::{condition, generated, tag};
use capz_arm::{ArmId, Client, Secret};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::self_managed::{Network, azure_json};
use capz_runtime::Error;
use serde_json::json;

use super::cluster_scope::ClusterScope;
use crate::credentials::identity as cluster_identity;
use crate::credentials::identity::{Request, is_generated};
use crate::error::ReconcileError;
use crate::scope::Scope;
use crate::secrets::{OwnedData, data_of};
use crate::shared::cached_read::{CachedRead, hash};

const IDENTITY_NONE: &str = "VMIdentityNone";
const IDENTITY_API: &str = "2024-11-30";

/// Part of the object's state, so that the identity's client ID is cached between passes.
#[derive(Default)]
pub(super) struct AzureJson {
    user_client_id: CachedRead<Option<String>>,
}

impl AzureJson {
    /// Writes the Secret of a machine or a pool. Only its bootstrap config knows whether the Secret is
    /// needed, so a failure is reported in a condition and blocks nothing.
    pub(super) async fn ensure_and_report(
        &mut self,
        scope: &mut Scope<'_>,
        cluster_scope: &ClusterScope,
        identity: &VmIdentity,
    ) -> Result<(), Error> {
        let written = (self.ensure(
            scope,
            &cluster_scope.network,
            &cluster_scope.request(),
            identity,
        ))
        .await;
        let readiness = scope.readiness_of(written)?;
        scope
            .conditions
            .inform(condition::CLOUD_PROVIDER_CONFIG_READY, readiness);
        Ok(())
    }

    /// A Secret of that name that lacks our label is the user's, and is left alone.
    pub(super) async fn ensure(
        &mut self,
        scope: &Scope<'_>,
        network: &Network,
        request: &Request<'_>,
        identity: &VmIdentity,
    ) -> Result<(), ReconcileError> {
        let (ctx, pass, cluster) = (scope.ctx, scope.pass, network.cluster.as_str());
        let name = generated::azure_json(scope.object.name());
        let existing = pass
            .fetch(&ctx.secrets, scope.object.namespace(), &name)
            .await?;
        if existing
            .as_ref()
            .is_some_and(|secret| !is_generated(secret, cluster))
        {
            return Ok(());
        }

        let granted = cluster_identity::grant(scope, request).await?;
        let user_client_id = match identity.user_assigned_identities.first() {
            None => None,
            Some(user) => {
                let (id, access) = (user.id(), &granted.access);
                let cache_key = hash(&(&id, access.fingerprint));
                let read = client_id(&access.client, &id);
                self.user_client_id
                    .get(pass, ctx.settings.sync_period, cache_key, read)
                    .await?
            }
        };
        let (tenant_id, client_id, client_secret) = granted.principal();
        if let Some(secret) = client_secret.filter(|_| identity.identity == VmIdentityType::None)
            && let Some(refusal) = granted.refusal_to_copy()
            && !has_secret_already(scope, cluster, secret).await?
        {
            let message = format!(
                "identity is None, so nodes need the cluster's client secret, but {refusal}, or use UserAssigned"
            );
            return Err(NotReady::error(Reason::SecretNotAllowed, message).into());
        }
        let data = azure_json::data(&azure_json::Inputs {
            network,
            identity,
            tenant_id,
            client_id,
            client_secret,
            user_client_id: user_client_id.as_deref(),
            has_pools: ctx.settings.gates.enabled(Gate::MachinePool),
        });
        let secret = OwnedData {
            store: Store::Secret,
            name: &name,
            data: &data,
            labels: json!({cluster: tag::OWNED}),
            secret_type: None,
            finalizer: None,
            owner: &scope.object,
            controlled: true,
        };
        (secret.write(ctx, pass, |existing| is_generated(existing, cluster))).await?;

        // Without a secret the file holds no credential, and a worker needs none.
        if existing.is_none()
            && identity.identity == VmIdentityType::None
            && client_secret.is_some()
        {
            let note = "identity is None, so every node holds the cluster's client secret; use UserAssigned";
            ctx.events.warning(&scope.object, IDENTITY_NONE, note).await;
        }
        Ok(())
    }
}

/// Whether one of the cluster's azure.json Secrets already holds this secret, as in a cluster that
/// upstream or an earlier release built. Another copy then exposes nothing new.
async fn has_secret_already(
    scope: &Scope<'_>,
    cluster: &str,
    secret: &Secret,
) -> Result<bool, Error> {
    let namespace = scope.object.namespace();
    let mut owners = scope
        .ctx
        .cache(Kind::MachineTemplate)
        .await?
        .peek_namespace(namespace);
    owners.extend(scope.unfinished(Kind::Machine).await?);
    owners.extend(scope.unfinished(Kind::MachinePool).await?);
    for owner in owners.iter().chain([&scope.object]) {
        let found = scope
            .pass
            .fetch(
                &scope.ctx.secrets,
                namespace,
                &generated::azure_json(owner.name()),
            )
            .await?;
        if found.is_some_and(|it| {
            is_generated(&it, cluster) && azure_json::holds(&data_of(Store::Secret, &it), secret)
        }) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Warns if the cloud controller on a new control plane machine would have no Azure credential.
pub(super) async fn check_credential(
    scope: &Scope<'_>,
    cluster_scope: &ClusterScope,
    identity: &VmIdentity,
) -> Result<(), ReconcileError> {
    if identity.identity != VmIdentityType::None {
        return Ok(());
    }
    let granted = cluster_identity::grant(scope, &cluster_scope.request()).await?;
    if let (_, _, None) = granted.principal() {
        let note = "identity is None, so the cloud controller has no credential; use UserAssigned or SystemAssigned";
        scope
            .ctx
            .events
            .warning(&scope.object, IDENTITY_NONE, note)
            .await;
    }
    Ok(())
}

/// `None` for an identity that does not exist yet, or that we may assign but not read.
async fn client_id(client: &Client, id: &str) -> Result<Option<String>, capz_arm::Error> {
    let identity = match client.get(&ArmId::parse(id)?, IDENTITY_API).await {
        Err(error) if error.status() == Some(403) => None,
        other => other?,
    };
    let identity = identity.unwrap_or_default();
    Ok(identity["properties"]["clientId"]
        .as_str()
        .map(str::to_owned))
}
