//! Signs in with a cluster's AzureClusterIdentity, and writes the credential Secret for its ASO
//! objects.

use std::sync::Arc;
use std::time::Duration;

use capz_api::Fault;
use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{IdentityReference, IdentitySpec, IdentityType, non_empty};
use capz_api::names::{condition, finalizer, generated, tag};
use capz_arm::{Cloud, Secret};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aso::{Credential, Data};
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::json;

use super::sharing;
use crate::clusterctl_move;
use crate::context::Context;
use crate::error::{ReconcileError, azure_error};
use crate::scope::Scope;
use crate::secrets::{self, OwnedData};
use crate::shared::Access;

/// Files are not watched, so a renewed or newly mounted one is found by polling.
const FILE_RECHECK: Duration = Duration::from_secs(60);
/// Far above any certificate, and keeps a device file from filling the memory.
const LARGEST_CERTIFICATE: u64 = 1 << 20;

/// The keys by which a credential Secret names an AzureClusterIdentity, as `<namespace>/<name>`, and a cloud.
pub(crate) const IDENTITY_KEY: &str = "CAPZ_IDENTITY";
const ENVIRONMENT_KEY: &str = "CAPZ_ENVIRONMENT";

const SECRET_KEYS: [&str; 2] = ["AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE"];

/// An identity that a namespace is allowed to use, in one subscription and cloud.
pub(crate) struct ClusterCredential {
    pub(crate) access: Access,
    identity: Arc<Object>,
    login: Data,
    endpoints: Data,
    /// What the cluster's Secret holds in place of a login that must not be copied.
    reference: Data,
    source: Source,
}

/// Where a login's secret comes from, as seen from the cluster's namespace.
#[derive(Clone, PartialEq)]
enum Source {
    /// The login has no secret, or its Secret is in the cluster's namespace.
    Local,
    /// The secret is in another namespace or a file. If it must not be copied, this holds the remedy.
    Elsewhere(Option<String>),
    /// The identity may no longer read its Secret, so the cluster keeps using its earlier copy. This
    /// holds the reason for the refusal.
    EarlierCopy(String),
}

/// What a cluster's spec says about signing in.
pub(crate) struct Request<'a> {
    pub(crate) identity: Option<&'a IdentityReference>,
    pub(crate) subscription: &'a str,
    pub(crate) environment: &'a str,
}

/// Signs in for an AzureCluster or an AzureManagedControlPlane, and keeps the credential Secret of its
/// ASO objects up to date with its identity.
pub(crate) async fn sign_in(
    scope: &mut Scope<'_>,
    request: &Request<'_>,
) -> Result<ClusterCredential, ReconcileError> {
    let granted = grant(scope, request).await;
    match &granted {
        Ok(granted) => {
            let published =
                granted.publish(scope.ctx, scope.pass, &scope.object, &scope.cluster_name);
            published.await?;
            granted.mark_for_move(scope).await?;
            match &granted.source {
                Source::EarlierCopy(refusal) => {
                    let message = format!(
                        "the cluster uses an earlier copy of its credential, which is not renewed: {refusal}"
                    );
                    scope.conditions.inform(
                        condition::CREDENTIAL_UP_TO_DATE,
                        Err(NotReady::warning(Reason::SecretNotAllowed, message)),
                    );
                }
                Source::Local | Source::Elsewhere(_) => scope
                    .conditions
                    .remove_unused([condition::CREDENTIAL_UP_TO_DATE]),
            }
        }
        Err(ReconcileError::NotReady(problem))
            if problem.reason == Reason::NamespaceNotAllowedByIdentity =>
        {
            scope.conditions.inform(
                condition::NETWORK_INFRASTRUCTURE_READY,
                Err(problem.clone()),
            );
            revoke(
                scope.ctx,
                scope.pass,
                scope.object.namespace(),
                &scope.cluster_name,
            )
            .await?;
        }
        Err(_) => {}
    }
    granted
}

/// Falls back on the credential Secret of the cluster's ASO objects during a deletion, since the
/// identity or its Secret may have been deleted first. Otherwise returns `failure`.
pub(crate) async fn fallback_access(
    scope: &Scope<'_>,
    failure: ReconcileError,
) -> Result<Access, ReconcileError> {
    let is_lost = matches!(&failure, ReconcileError::NotReady(problem) if problem.reason != Reason::NamespaceNotAllowedByIdentity);
    if !(is_lost && (scope.object.is_deleting() || scope.is_ending())) {
        return Err(failure);
    }
    let secret = generated::aso_credential(&scope.cluster_name);
    match super::from_secret(
        scope.ctx,
        scope.pass,
        scope.object.namespace(),
        Some(&secret),
    )
    .await
    {
        // A copy for another service operator does not say which cloud it is for.
        Ok((access, _)) if !scope.ctx.settings.external_operator => Ok(access),
        Err(ReconcileError::Kubernetes(error)) => Err(error.into()),
        _ => Err(failure),
    }
}

pub(crate) async fn grant(
    scope: &Scope<'_>,
    request: &Request<'_>,
) -> Result<ClusterCredential, ReconcileError> {
    let copy = generated::aso_credential(&scope.cluster_name);
    grant_to(
        scope.ctx,
        scope.pass,
        scope.object.namespace(),
        request,
        Some(&copy),
    )
    .await
}

/// The access through the identity that a credential Secret names, if it names one. The same checks
/// apply as for a cluster in that namespace.
pub(super) async fn access_via_identity(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    secret: &Data,
) -> Result<Option<Access>, ReconcileError> {
    let text = |key: &str| {
        secret
            .get(key)
            .and_then(Secret::expose_str)
            .unwrap_or_default()
    };
    let Some((identity_namespace, name)) = text(IDENTITY_KEY).split_once('/') else {
        return Ok(None);
    };
    let identity = IdentityReference {
        namespace: identity_namespace.to_owned(),
        name: name.to_owned(),
        ..IdentityReference::default()
    };
    let request = Request {
        identity: Some(&identity),
        subscription: text("AZURE_SUBSCRIPTION_ID"),
        environment: text(ENVIRONMENT_KEY),
    };
    Ok(Some(
        grant_to(ctx, pass, namespace, &request, None).await?.access,
    ))
}

/// `copy` names the Secret that may hold an earlier copy of the login.
async fn grant_to(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    request: &Request<'_>,
    copy: Option<&str>,
) -> Result<ClusterCredential, ReconcileError> {
    let reference = request.identity.ok_or_else(|| {
        let remedy = "name an AzureClusterIdentity";
        Fault::new("spec.identityRef", "is not set", remedy)
    })?;
    let identity_namespace = non_empty(&reference.namespace).unwrap_or(namespace);
    let identity = pass.get_spec(&ctx.identities, identity_namespace, &reference.name).ok_or_else(|| {
        let message = format!("AzureClusterIdentity {identity_namespace}/{} does not exist; create it, or correct spec.identityRef", reference.name);
        NotReady::warning(Reason::IdentityNotFound, message)
    })?;
    let spec: IdentitySpec = identity.parse_field("spec")?;
    if !spec.allows(namespace, &super::labels_of(ctx, pass, namespace)) {
        let message = format!(
            "{identity} does not admit namespace {namespace}; add it to the identity's spec.allowedNamespaces"
        );
        return Err(NotReady::error(Reason::NamespaceNotAllowedByIdentity, message).into());
    }

    let (mut login, source) = match login(ctx, pass, &identity, &spec, namespace).await {
        Err(ReconcileError::NotReady(refusal)) if refusal.reason == Reason::SecretNotAllowed => {
            let earlier = earlier_copy(ctx, pass, namespace, copy, &spec).await?;
            (
                earlier.ok_or_else(|| refusal.clone())?,
                Source::EarlierCopy(refusal.to_string()),
            )
        }
        other => other?,
    };
    let mut reference = entries([
        ("AZURE_SUBSCRIPTION_ID", request.subscription),
        ("AZURE_TENANT_ID", &spec.tenant_id),
        ("AZURE_CLIENT_ID", &spec.client_id),
    ]);
    login.extend(reference.clone());
    reference.extend(entries([
        (IDENTITY_KEY, &identity.key().to_string()),
        (ENVIRONMENT_KEY, request.environment),
    ]));
    let endpoints = endpoints(request.environment)?;
    let credential = Credential::scoped(&joined(&login, &endpoints))
        .map_err(|error| invalid(&identity, error))?;
    let access = super::access(ctx, pass, credential, Some(&spec)).await?;
    // For an external operator the file is copied into the user's namespace, so it must prove to be
    // this identity's certificate and not some other key of the manager's.
    if !spec.cert_path.is_empty() && ctx.settings.external_operator {
        let scope = format!("{}/.default", access.client.cloud().audience());
        access
            .client
            .token(&scope)
            .await
            .map_err(|error| azure_error(&error))?;
    }
    Ok(ClusterCredential {
        access,
        identity,
        login,
        endpoints,
        reference,
        source,
    })
}

/// The secret that upstream or an earlier release copied for this client into the namespace.
async fn earlier_copy(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    name: Option<&str>,
    spec: &IdentitySpec,
) -> Result<Option<Data>, Error> {
    let Some(name) = name else { return Ok(None) };
    let mut data = secrets::read(ctx, pass, Store::Secret, namespace, name)
        .await?
        .unwrap_or_default();
    let is_same_client =
        data.get("AZURE_CLIENT_ID").and_then(Secret::expose_str) == Some(&spec.client_id);
    data.retain(|key, _| {
        is_same_client && SECRET_KEYS.iter().any(|secret| key.starts_with(secret))
    });
    Ok(Some(data).filter(|data| !data.is_empty()))
}

impl ClusterCredential {
    /// The tenant, the client and, if it signs in with one, its secret.
    pub(crate) fn principal(&self) -> (&str, &str, Option<&Secret>) {
        let text = |key: &str| self.login.get(key).and_then(Secret::expose_str);
        let [tenant, client] =
            ["AZURE_TENANT_ID", "AZURE_CLIENT_ID"].map(|key| text(key).unwrap_or_default());
        (tenant, client, self.login.get("AZURE_CLIENT_SECRET"))
    }

    /// Why the identity's secret must not be copied into the cluster's namespace, with the remedy.
    pub(crate) fn refusal_to_copy(&self) -> Option<String> {
        let Source::Elsewhere(Some(remedy)) = &self.source else {
            return None;
        };
        Some(format!(
            "{} keeps its secret in another namespace; {remedy}",
            self.identity
        ))
    }

    /// Keeps `<cluster>-aso-secret` up to date, unless it is the user's.
    async fn publish(
        &self,
        ctx: &Context,
        pass: &ReconcileContext,
        owner: &Object,
        cluster: &str,
    ) -> Result<(), Error> {
        if ctx.settings.own_credential_secrets {
            return Ok(());
        }
        // Upstream's operator serves one cloud, and by default refuses a Secret that names any.
        let data = match ctx.settings.external_operator {
            true => self.login.clone(),
            false if matches!(self.source, Source::Elsewhere(_)) => self.reference.clone(),
            false => joined(&self.login, &self.endpoints),
        };
        let secret = OwnedData {
            store: Store::Secret,
            name: &generated::aso_credential(cluster),
            data: &data,
            labels: json!({cluster: tag::OWNED}),
            secret_type: None,
            owner,
            controlled: true,
        };
        match secret
            .write(ctx, pass, |existing| is_generated(existing, cluster))
            .await?
        {
            Some(written) => super::add_finalizer(&ctx.secrets, &written).await,
            None => Ok(()),
        }
    }

    /// Labels an identity in the cluster's namespace, and its Secret, for `clusterctl move`. A move
    /// deletes both from this cluster, so an identity that other namespaces may use must be labelled by
    /// its user.
    async fn mark_for_move(&self, scope: &Scope<'_>) -> Result<(), Error> {
        let (ctx, namespace) = (scope.ctx, scope.object.namespace());
        let spec: IdentitySpec = self.identity.parse_field("spec")?;
        if self.identity.namespace() != namespace
            || !(clusterctl_move::is_marked(&self.identity) || spec.allows_only(namespace))
        {
            return Ok(());
        }
        clusterctl_move::mark(&ctx.identities, &self.identity).await?;
        match spec
            .client_secret
            .filter(|secret| ["", namespace].contains(&secret.namespace.as_str()))
        {
            Some(secret) => {
                clusterctl_move::mark_secret(ctx, scope.pass, namespace, &secret.name).await
            }
            None => Ok(()),
        }
    }

    /// Adds `user`'s finalizer to the identity, and removes it from any identity that `user` had
    /// before.
    pub(crate) async fn hold(
        &self,
        ctx: &Context,
        user: &Object,
        finalizer: &str,
    ) -> Result<(), Error> {
        ctx.identity_finalizers
            .hold(&self.identity, user, finalizer)
            .await
    }
}

/// Deletes the copy of a credential that the namespace may no longer use.
async fn revoke(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    cluster: &str,
) -> Result<(), Error> {
    match pass
        .fetch(&ctx.secrets, namespace, &generated::aso_credential(cluster))
        .await?
    {
        Some(secret) if is_generated(&secret, cluster) => {
            ctx.secrets
                .remove_finalizer(&secret, finalizer::CREDENTIAL)
                .await?;
            ctx.secrets.delete(&secret).await
        }
        _ => Ok(()),
    }
}

pub(crate) fn is_generated(secret: &Object, cluster: &str) -> bool {
    secret.label(cluster) == Some(tag::OWNED)
}

/// The login of an identity, for a cluster in namespace `user`.
async fn login(
    ctx: &Context,
    pass: &ReconcileContext,
    identity: &Object,
    spec: &IdentitySpec,
    user: &str,
) -> Result<(Data, Source), ReconcileError> {
    let plain = |key, value| Ok((entries([(key, value)]), Source::Local));
    let path = &spec.user_assigned_identity_credentials_path;
    match spec.type_ {
        IdentityType::WorkloadIdentity => return plain("AUTH_MODE", "workloadidentity"),
        IdentityType::UserAssignedMsi => return plain("AUTH_MODE", "podidentity"),
        IdentityType::UserAssignedIdentityCredential => {
            return plain("AZURE_USER_ASSIGNED_IDENTITY_CREDENTIALS", path);
        }
        _ if !spec.cert_path.is_empty() => {
            pass.wake_in(FILE_RECHECK);
            let file = read_file(&spec.cert_path).await.map_err(|error| {
                invalid(
                    identity,
                    format!(
                        "spec.certPath cannot be read: {error}; mount the file in the manager's pod"
                    ),
                )
            })?;
            return Ok((certificate(file, None), Source::Elsewhere(None)));
        }
        _ => {}
    }

    let reference = spec
        .client_secret
        .as_ref()
        .ok_or_else(|| invalid(identity, "spec.clientSecret is not set; name a Secret"))?;
    let (namespace, name) = (
        non_empty(&reference.namespace).unwrap_or(identity.namespace()),
        &reference.name,
    );
    let holders = [
        pass.fetch(&ctx.secrets, namespace, name).await?,
        pass.get(&ctx.namespaces, "", namespace),
    ];
    let allows = |user| sharing::allows(namespace, holders.each_ref().map(Option::as_deref), user);
    if !allows(identity.namespace()) {
        let remedy = sharing::remedy(namespace, name, identity.namespace());
        let message = format!("{identity} names a Secret of another namespace; {remedy}");
        return Err(NotReady::error(Reason::SecretNotAllowed, message).into());
    }
    let source = match namespace == user {
        true => Source::Local,
        false => Source::Elsewhere(
            (!allows(user) && !ctx.settings.external_operator)
                .then(|| sharing::remedy(namespace, name, user)),
        ),
    };
    let missing = |what: &str| {
        NotReady::warning(
            Reason::SecretNotFound,
            format!("{identity}: the Secret {namespace}/{name} {what}"),
        )
    };
    let mut data = secrets::read(ctx, pass, Store::Secret, namespace, name)
        .await?
        .ok_or_else(|| missing("does not exist; create it"))?;
    if spec.type_ == IdentityType::ServicePrincipalCertificate {
        let found = data
            .remove("certificate")
            .or_else(|| data.remove("clientSecret"));
        let found = found.ok_or_else(|| missing("has no key certificate; add it"))?;
        return Ok((certificate(found, data.remove("password")), source));
    }
    let secret = data
        .remove("clientSecret")
        .ok_or_else(|| missing("has no key clientSecret; add it"))?;
    Ok((
        Data::from([("AZURE_CLIENT_SECRET".to_owned(), secret)]),
        source,
    ))
}

async fn read_file(path: &str) -> std::io::Result<Secret> {
    use tokio::io::AsyncReadExt;
    let mut content = Vec::new();
    tokio::fs::File::open(path)
        .await?
        .take(LARGEST_CERTIFICATE)
        .read_to_end(&mut content)
        .await?;
    Ok(content.into())
}

fn certificate(data: Secret, password: Option<Secret>) -> Data {
    Data::from([
        ("AZURE_CLIENT_CERTIFICATE".to_owned(), data),
        (
            "AZURE_CLIENT_CERTIFICATE_PASSWORD".to_owned(),
            password.unwrap_or_else(|| Secret::new("")),
        ),
    ])
}

/// Empty for the public cloud, which is also how a cluster says "the manager's default".
fn endpoints(environment: &str) -> Result<Data, NotReady> {
    let cloud = Cloud::named(environment).map_err(|error| azure_error(&error))?;
    if cloud == Cloud::public() {
        return Ok(Data::new());
    }
    Ok(entries([
        ("AZURE_AUTHORITY_HOST", cloud.authority()),
        ("AZURE_RESOURCE_MANAGER_ENDPOINT", cloud.resource_manager()),
        ("AZURE_RESOURCE_MANAGER_AUDIENCE", cloud.audience()),
    ]))
}

fn entries<const N: usize>(pairs: [(&str, &str); N]) -> Data {
    pairs
        .into_iter()
        .map(|(key, text)| (key.to_owned(), Secret::new(text)))
        .collect()
}

fn joined(first: &Data, second: &Data) -> Data {
    first.clone().into_iter().chain(second.clone()).collect()
}

fn invalid(identity: &Object, problem: impl std::fmt::Display) -> NotReady {
    NotReady::error(Reason::InvalidIdentity, format!("{identity}: {problem}"))
}
