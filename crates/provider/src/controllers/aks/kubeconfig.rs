//! Builds Cluster API's kubeconfig Secret from the one that the service operator exports.

use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_api::names::{generated, label};
use capz_arm::{Client, Secret};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aks::kubeconfig::{self, TOKEN_SCOPE};
use capz_plan::kinds::aso::Data;
use capz_plan::kinds::embedded::KubeconfigSource;
use capz_runtime::{Error, Object};
use serde_json::json;

use crate::error::{ReconcileError, azure_error, retry_delay};
use crate::scope::Scope;
use crate::secrets::OwnedData;

const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";

/// The value of `key` in an exported Secret.
pub(super) async fn exported(
    scope: &Scope<'_>,
    secret: &str,
    key: &str,
) -> Result<Secret, ReconcileError> {
    let data = scope.secret(secret).await?;
    let message =
        || format!("waiting for the service operator to export the kubeconfig to Secret {secret}");
    Ok(data
        .and_then(|mut data| data.remove(key))
        .ok_or_else(|| NotReady::info(Reason::WaitingForKubeconfig, message()))?)
}

/// Writes `<cluster>-kubeconfig`, and returns its content. For a cluster without local accounts, an
/// Entra token of `client` replaces the login plugin, and the pass runs again halfway through the
/// token's life to renew it. For other clusters `client` is not awaited.
pub(super) async fn publish(
    scope: &Scope<'_>,
    source: &KubeconfigSource,
    client: impl Future<Output = Result<Client, ReconcileError>>,
    backoff: &mut capz_runtime::Backoff,
) -> Result<Secret, ReconcileError> {
    let mut content = exported(scope, &source.secret, &source.key).await?;
    if source.needs_token {
        let token = client.await?.token(TOKEN_SCOPE).await.map_err(|error| {
            scope
                .pass
                .wake_in(retry_delay(&error, backoff, scope.ctx.settings.sync_period));
            azure_error(&error)
        })?;
        backoff.reset();
        let left = token.renew_at.duration_since(jiff::Timestamp::now());
        scope
            .pass
            .wake_in(left.max(jiff::SignedDuration::from_secs(1)).unsigned_abs());
        content = kubeconfig::with_token(&content, &token.secret)?;
    }

    let name = generated::kubeconfig(&scope.cluster_name);
    // If the operator exports to this same Secret, keep the other keys that it wrote there.
    let shared = scope.secret(&name).await?;
    let mut data = shared.filter(|_| source.secret == name).unwrap_or_default();
    data.insert(generated::KUBECONFIG_KEY.to_owned(), content.clone());
    if ensure(scope, &name, &data, |existing| {
        existing.controller().is_none()
    })
    .await?
    {
        return Ok(content);
    }
    let message = format!(
        "the Secret {name} is controlled by another object; delete it, or rename the Cluster"
    );
    Err(NotReady::error(Reason::KubeconfigConflict, message).into())
}

/// Adds `exporter` to the owners of our `<cluster>-kubeconfig`, if it is to export there. The operator
/// writes only to Secrets that the exporting object owns. Ours may predate that object, or date from
/// when it exported to another Secret, as it must while the kubeconfig needs a token.
pub(super) async fn add_exporter_as_owner(
    scope: &Scope<'_>,
    source: &KubeconfigSource,
    exporter: &Object,
) -> Result<(), Error> {
    let (secrets, name) = (
        &scope.ctx.secrets,
        generated::kubeconfig(&scope.cluster_name),
    );
    if source.secret == name
        && let Some(secret) = scope
            .pass
            .fetch(secrets, exporter.namespace(), &name)
            .await?
        && secret.is_controlled_by(&scope.object)
    {
        let owners = secret.owners_with(exporter.as_owner(false));
        let patch = json!({"metadata": {"ownerReferences": owners}});
        secrets.patch(&secret, &patch).await?;
    }
    Ok(())
}

/// Creates or updates one of the cluster's Secrets. An existing one is replaced only if it is ours or
/// `may_take_over` accepts it. Returns whether the Secret now holds `data`.
pub(super) async fn ensure(
    scope: &Scope<'_>,
    name: &str,
    data: &Data,
    may_take_over: impl FnOnce(&Object) -> bool,
) -> Result<bool, ReconcileError> {
    let secret = OwnedData {
        store: Store::Secret,
        name,
        data,
        labels: json!({label::CLUSTER_NAME: scope.cluster_name}),
        secret_type: Some(SECRET_TYPE),
        finalizer: None,
        owner: &scope.object,
        controlled: true,
    };
    let is_ours = |existing: &Object| {
        existing.is_controlled_by(&scope.object)
            || secret.is_orphaned_copy(existing)
            || may_take_over(existing)
    };
    Ok(secret
        .write(scope.ctx, scope.pass, is_ours)
        .await?
        .is_some())
}
