//! Turns credential Secrets into Azure clients, and checks which namespaces may use them.

pub(crate) mod identity;
pub(crate) mod lending;
pub(crate) mod sharing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use capz_api::aso::Store;
use capz_api::aso::annotation::CREDENTIAL_FROM;
use capz_api::conditions::Reason;
use capz_api::infrastructure::IdentitySpec;
use capz_api::names::{finalizer, label};
use capz_arm::Cloud;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aso::{Credential, Data, Endpoints, Login};
use capz_runtime::{Error, Object, ReconcileContext, Writer};
use serde_json::json;

use crate::context::Context;
use crate::error::{ReconcileError, azure_error};
use crate::shared::Access;
use crate::shared::cached_read::hash;
use crate::{clusterctl_move, secrets};

const GLOBAL_SECRET: &str = Credential::GLOBAL_SECRET;

/// The access of an ASO object: through the Secret that it names, else its namespace's, else the
/// global one.
pub(crate) async fn for_object(
    ctx: &Context,
    pass: &ReconcileContext,
    object: &Object,
) -> Result<Access, ReconcileError> {
    let named = object.annotation(CREDENTIAL_FROM);
    let name = named.unwrap_or(Credential::NAMESPACE_SECRET);
    // A cluster's object moves with the cluster, so its credential must move too.
    if object.controller().is_some() && !object.is_deleting() {
        clusterctl_move::mark_secret(ctx, pass, object.namespace(), name).await?;
    }
    let (access, lender) = from_secret(ctx, pass, object.namespace(), named).await?;
    let secret = pass.fetch(&ctx.secrets, object.namespace(), name).await?;
    if let Some(secret) = &secret {
        add_finalizer(&ctx.secrets, secret).await?;
    }
    // If a cluster generated the Secret, that cluster has its own finalizer on the identity.
    let is_generated = secret.is_some_and(|secret| secret.controller().is_some());
    if let Some(identity) =
        lender.filter(|it| it.namespace() == object.namespace() && !is_generated)
    {
        add_finalizer(&ctx.identities, &identity).await?;
    }
    Ok(access)
}

/// The access through a credential Secret, and the identity that allows its login if one is needed.
async fn from_secret(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    named: Option<&str>,
) -> Result<(Access, Option<Arc<Object>>), ReconcileError> {
    let name = named.unwrap_or(Credential::NAMESPACE_SECRET);
    let secret = secrets::read(ctx, pass, Store::Secret, namespace, name).await?;
    let (source, credential) = match secret {
        Some(data)
            if let Some(access) =
                Box::pin(identity::access_via_identity(ctx, pass, namespace, &data)).await? =>
        {
            return Ok((access, None));
        }
        Some(data) => (format!("{namespace}/{name}"), Credential::scoped(&data)),
        None if named.is_some() => {
            let remedy = format!("create it, or correct the annotation {CREDENTIAL_FROM}");
            return Err(failed(format!(
                "the credential Secret {name} does not exist in namespace {namespace}; {remedy}"
            )));
        }
        None => {
            let global = global_secret(ctx, pass).await?;
            let client_id = global.get("AZURE_CLIENT_ID");
            if client_id.is_none_or(|id| id.expose().is_empty()) {
                return Err(failed(format!(
                    "no credential; create the Secret {name} in namespace {namespace}, or name one in the annotation {CREDENTIAL_FROM}"
                )));
            }
            let source = format!("{}/{GLOBAL_SECRET}", ctx.settings.own_namespace);
            (source, Credential::global(&global))
        }
    };
    let credential = credential
        .map_err(|error| failed(format!("in the credential Secret {source}, {error}")))?;
    let lender = lender(ctx, pass, namespace, &credential)?;
    let spec = lender
        .as_ref()
        .map(|it| it.parse_field("spec"))
        .transpose()?;
    Ok((access(ctx, pass, credential, spec.as_ref()).await?, lender))
}

/// The identity that lets `namespace` use a login which is really the manager's own.
fn lender(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    credential: &Credential,
) -> Result<Option<Arc<Object>>, ReconcileError> {
    let labels = labels_of(ctx, pass, namespace);
    let among = |identities: &[Arc<Object>]| {
        let specs = || Vec::from_iter(identities.iter().flat_map(|it| it.parse_field("spec")));
        lending::lender(credential, namespace, &labels, specs)
    };
    let Err(refusal) = among(&[]) else {
        return Ok(None);
    };
    // With one identity per cluster, reading all of them in every pass would be quadratic. So the pass
    // subscribes only to the first that allows the login.
    let lends = |it: &Arc<Object>| among(std::slice::from_ref(it)).is_ok();
    let first = ctx.identities.find(namespace, |it| {
        it.mentions(&credential.client_id) && lends(it)
    });
    let first = first.and_then(|it| pass.get_spec(&ctx.identities, it.namespace(), it.name()));
    let any_other = || pass.all(&ctx.identities).into_iter().find(lends);
    match first.filter(lends).or_else(any_other) {
        None if !ctx.settings.unrestricted_manager_identity => {
            Err(NotReady::warning(Reason::NamespaceNotAllowedByIdentity, refusal).into())
        }
        found => Ok(found),
    }
}

fn labels_of(ctx: &Context, pass: &ReconcileContext, namespace: &str) -> BTreeMap<String, String> {
    let found = pass.get(&ctx.namespaces, "", namespace);
    let labels = found.and_then(|found| found.metadata.labels.to_map());
    labels.unwrap_or_default()
}

/// Builds the Azure client for a credential.
async fn access(
    ctx: &Context,
    pass: &ReconcileContext,
    credential: Credential,
    identity: Option<&IdentitySpec>,
) -> Result<Access, ReconcileError> {
    if !credential.additional_tenants.is_empty() {
        return Err(failed(
            "AZURE_ADDITIONAL_TENANTS is not supported; remove it, or use --service-operator external",
        ));
    }
    let cloud = cloud_of(ctx, pass, &credential).await?;
    let login = match credential.login {
        Login::ClientSecret(secret) => capz_arm::Login::ClientSecret(secret),
        Login::Certificate { data, password } => capz_arm::Login::Certificate { data, password },
        Login::ManagedIdentity => capz_arm::Login::ManagedIdentity,
        Login::WorkloadIdentity => capz_arm::Login::WorkloadIdentity {
            token_file: ctx.settings.federated_token_file.clone(),
        },
        Login::CredentialsFile(path) => capz_arm::Login::CredentialsFile {
            path: PathBuf::from(path),
            cloud_type: identity
                .map(|spec| spec.user_assigned_identity_credentials_cloud_type.clone())
                .unwrap_or_default(),
        },
    };
    let subscription = credential.subscription_id;
    let credential = capz_arm::Credential {
        tenant_id: credential.tenant_id,
        client_id: credential.client_id,
        login,
    };
    let client = ctx.azure.client(&cloud, &credential);
    Ok(Access {
        client: client.map_err(|error| azure_error(&error))?,
        fingerprint: hash(&(&cloud, &credential, &subscription)),
        subscription,
    })
}

/// The cloud for a credential. Its endpoints receive the login, so a Secret must not
/// send the manager's own token to an arbitrary host.
async fn cloud_of(
    ctx: &Context,
    pass: &ReconcileContext,
    credential: &Credential,
) -> Result<Cloud, ReconcileError> {
    let global = Endpoints::read(&global_secret(ctx, pass).await?)
        .map_err(|error| failed(format!("in the Secret {GLOBAL_SECRET}, {error}")))?;
    let configured = overridden(&Cloud::public(), &ctx.settings.default_endpoints)?;
    let default = overridden(&configured, &global)?;
    let cloud = overridden(&default, &credential.endpoints)?;

    let azure_clouds = [Cloud::public(), Cloud::us_government(), Cloud::china()];
    let secret_cloud = ctx.settings.secret_cloud.as_ref().map(|file| &file.cloud);
    let trusted = azure_clouds
        .iter()
        .chain(secret_cloud)
        .chain([&default])
        .any(|known| {
            known.authority() == cloud.authority()
                && known.resource_manager() == cloud.resource_manager()
        });
    let own_secret = matches!(
        credential.login,
        Login::ClientSecret(_) | Login::Certificate { .. }
    );
    if trusted || own_secret && ctx.settings.custom_endpoints_in_secrets {
        return Ok(cloud);
    }
    Err(failed(
        "the credential names endpoints outside Azure's clouds; set them for the whole manager, or use a client \
         secret or certificate and run the manager with ALLOW_MULTI_ENV_MANAGEMENT=true",
    ))
}

fn overridden(cloud: &Cloud, endpoints: &Endpoints) -> Result<Cloud, NotReady> {
    let resource_manager = endpoints.resource_manager.as_deref();
    Cloud::custom(
        endpoints.authority.as_deref().unwrap_or(cloud.authority()),
        resource_manager.unwrap_or(cloud.resource_manager()),
        endpoints.audience.as_deref().unwrap_or(cloud.audience()),
    )
    .map_err(|error| azure_error(&error))
}

async fn global_secret(ctx: &Context, pass: &ReconcileContext) -> Result<Data, ReconcileError> {
    let namespace = &ctx.settings.own_namespace;
    let found = secrets::read(ctx, pass, Store::Secret, namespace, GLOBAL_SECRET).await?;
    Ok(found.unwrap_or_default())
}

fn failed(message: impl ToString) -> ReconcileError {
    NotReady::warning(Reason::Failed, message).into()
}

/// Adds the finalizer that keeps a Secret or an identity until the deletions that need it have ended.
async fn add_finalizer(writer: &Writer, object: &Arc<Object>) -> Result<(), Error> {
    if !object.is_deleting() && !object.has_finalizer(finalizer::CREDENTIAL) {
        let metadata = json!({"finalizers": object.finalizers_with(finalizer::CREDENTIAL), "labels": {label::CREDENTIAL: ""}});
        writer.patch(object, &json!({"metadata": metadata})).await?;
    }
    Ok(())
}
