//! From the kubeconfig that the service operator exports to the one that Cluster API uses.

use capz_api::aso::Store;
use capz_api::names::{generated, label};
use capz_arm::{Client, Secret};
use capz_plan::kinds::aks::kubeconfig::{self, TOKEN_SCOPE, Unusable};
use capz_plan::kinds::aso::Data;
use capz_plan::kinds::embedded::KubeconfigSource;
use capz_runtime::{Error, Object};
use serde_json::json;

use crate::driver::Run;
use crate::keyed::{self, Kept};
use crate::stall::{Problem, Stall, retry_delay};

const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";

/// The value of `key` in an exported Secret.
pub(super) async fn exported(run: &Run<'_>, secret: &str, key: &str) -> Result<Secret, Stall> {
    let data = keyed::read(
        run.ctx,
        run.pass,
        Store::Secret,
        run.object.namespace(),
        secret,
    )
    .await?;
    let message =
        || format!("waiting for the service operator to export the kubeconfig to Secret {secret}");
    Ok(data
        .and_then(|mut data| data.remove(key))
        .ok_or_else(|| Problem::info("WaitingForKubeconfig", message()))?)
}

/// Keeps `<cluster>-kubeconfig`, and returns its content. `client` is awaited only for a cluster
/// without local accounts, whose token is renewed halfway through its life.
pub(super) async fn publish(
    run: &Run<'_>,
    source: &KubeconfigSource,
    client: impl Future<Output = Result<Client, Stall>>,
    backoff: &mut capz_runtime::Backoff,
) -> Result<Secret, Stall> {
    let mut content = exported(run, &source.secret, &source.key).await?;
    if source.needs_token {
        let token = client.await?.token(TOKEN_SCOPE).await.map_err(|error| {
            run.pass
                .wake_in(retry_delay(&error, backoff, run.ctx.settings.sync_period));
            Problem::from(&error)
        })?;
        backoff.reset();
        let left = token.renew_at.duration_since(jiff::Timestamp::now());
        run.pass
            .wake_in(left.max(jiff::SignedDuration::from_secs(1)).unsigned_abs());
        content = kubeconfig::with_token(&content, &token.secret)?;
    }

    let name = generated::kubeconfig(&run.cluster_name);
    // Where the operator exports to this very Secret, its other keys are the operator's.
    let shared = keyed::read(
        run.ctx,
        run.pass,
        Store::Secret,
        run.object.namespace(),
        &name,
    )
    .await?;
    let mut data = shared.filter(|_| source.secret == name).unwrap_or_default();
    data.insert(generated::KUBECONFIG_KEY.to_owned(), content.clone());
    if keep(run, &name, &data, |existing| {
        existing.controller().is_none()
    })
    .await?
    {
        return Ok(content);
    }
    let message = format!(
        "the Secret {name} is controlled by another object; delete it, or rename the Cluster"
    );
    Err(Problem::error("KubeconfigConflict", message).into())
}

/// Lets `exporter` write `<cluster>-kubeconfig` if it is to export there. The operator touches only
/// Secrets that its object owns, and ours may date from an earlier object or another way to sign in.
pub(super) async fn share(
    run: &Run<'_>,
    source: &KubeconfigSource,
    exporter: &Object,
) -> Result<(), Error> {
    let (secrets, name) = (&run.ctx.secrets, generated::kubeconfig(&run.cluster_name));
    if source.secret == name
        && let Some(secret) = run.pass.fetch(secrets, exporter.namespace(), &name).await?
        && secret.is_controlled_by(&run.object)
    {
        let owners = secret.owners_with(exporter.as_owner(false));
        let patch = json!({"metadata": {"ownerReferences": owners}});
        secrets.patch(&secret, &patch).await?;
    }
    Ok(())
}

/// Keeps a Secret of the cluster's. One that exists is replaced only if it is ours or `is_free`.
pub(super) async fn keep(
    run: &Run<'_>,
    name: &str,
    data: &Data,
    is_free: impl FnOnce(&Object) -> bool,
) -> Result<bool, Stall> {
    let secret = Kept {
        store: Store::Secret,
        name,
        data,
        labels: json!({label::CLUSTER_NAME: run.cluster_name}),
        secret_type: Some(SECRET_TYPE),
        owner: &run.object,
        controlled: true,
    };
    let is_ours = |existing: &Object| {
        existing.is_controlled_by(&run.object)
            || secret.is_orphaned_copy(existing)
            || is_free(existing)
    };
    Ok(secret.write(run.ctx, run.pass, is_ours).await?.is_some())
}

impl From<Unusable> for Problem {
    fn from(unusable: Unusable) -> Self {
        Self::warning("UnusableKubeconfig", unusable)
    }
}
