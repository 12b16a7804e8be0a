//! Signs in with a cluster's AzureClusterIdentity, and writes the credential Secret for its ASO
//! objects.

use std::sync::Arc;
use std::time::Duration;

use capz_api::Fault;
use capz_api::aso::Store;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{IdentityReference, IdentitySpec, IdentityType, non_empty};
use capz_api::names::{condition, finalizer, generated, label, tag};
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
pub(crate) const ENVIRONMENT_KEY: &str = "CAPZ_ENVIRONMENT";

const SECRET_KEYS: [&str; 2] = ["AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE"];

/// An identity that a namespace is allowed to use, in one subscription and cloud.
pub(crate) struct ClusterCredential {
    pub(crate) access: Access,
    identity: Arc<Object>,
    /// `login` and `endpoints` are entries of a credential Secret, under ASO's keys.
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
            granted.publish(scope).await?;
            granted.mark_for_move(scope).await?;
            let type_ = condition::CREDENTIAL_UP_TO_DATE;
            if let Source::EarlierCopy(refusal) = &granted.source {
                let message = format!(
                    "the cluster uses an earlier copy of its credential, which is not renewed: {refusal}"
                );
                let warning = NotReady::warning(Reason::SecretNotAllowed, message);
                scope.conditions.inform(type_, Err(warning));
            } else if let Some(refusal) = granted
                .refusal_to_copy()
                .filter(|_| scope.ctx.has_external_kinds())
            {
                let message =
                    format!("the other service operator gets no credential, since {refusal}");
                let warning = NotReady::warning(Reason::SecretNotAllowed, message);
                scope.conditions.inform(type_, Err(warning));
            } else {
                scope.conditions.remove_unused([type_]);
            }
        }
        Err(ReconcileError::NotReady(problem))
            if problem.reason == Reason::NamespaceNotAllowedByIdentity =>
        {
            let type_ = condition::NETWORK_INFRASTRUCTURE_READY;
            scope.conditions.inform(type_, Err(problem.clone()));
            revoke(scope).await?;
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
    let namespace = scope.object.namespace();
    match super::from_secret(scope.ctx, scope.pass, namespace, Some(&secret)).await {
        // A copy for another service operator does not say which cloud it is for.
        Ok((access, _)) if !scope.ctx.settings.external_operator => Ok(access),
        Err(ReconcileError::Kubernetes(error)) => Err(error.into()),
        _ => Err(failure),
    }
}

/// Checks that the object's namespace may use the identity, and builds a client. It writes nothing.
pub(crate) async fn grant(
    scope: &Scope<'_>,
    request: &Request<'_>,
) -> Result<ClusterCredential, ReconcileError> {
    let copy = generated::aso_credential(&scope.cluster_name);
    let namespace = scope.object.namespace();
    grant_to(scope.ctx, scope.pass, namespace, request, Some(&copy)).await
}

/// The access through the identity that a credential Secret names, if it names one. The same checks
/// apply as for a cluster in that namespace.
pub(super) async fn access_via_identity(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
    secret: &Data,
) -> Result<Option<Access>, ReconcileError> {
    let text = |key| text_of(secret, key).unwrap_or_default();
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
    let granted = grant_to(ctx, pass, namespace, &request, None).await?;
    Ok(Some(granted.access))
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
            let source = Source::EarlierCopy(refusal.to_string());
            (earlier.ok_or(refusal)?, source)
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
    let endpoints = endpoints(ctx, request.environment)?;
    let credential = Credential::scoped(&joined(&login, &endpoints))
        .map_err(|error| invalid(&identity, error))?;
    let access = super::access(ctx, pass, credential, Some(&spec)).await?;
    // For an external operator the file is copied into the user's namespace, so it must prove to be
    // this identity's certificate and not some other key of the manager's.
    if !spec.cert_path.is_empty() && ctx.has_external_kinds() {
        let scope = format!("{}/.default", access.client.cloud().audience());
        let token = access.client.token(&scope).await;
        token.map_err(|error| azure_error(&error))?;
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
    let is_same_client = text_of(&data, "AZURE_CLIENT_ID") == Some(&spec.client_id);
    data.retain(|key, _| {
        is_same_client && SECRET_KEYS.iter().any(|secret| key.starts_with(secret))
    });
    Ok(Some(data).filter(|data| !data.is_empty()))
}

impl ClusterCredential {
    /// The tenant, the client and, if it signs in with one, its secret.
    pub(crate) fn principal(&self) -> (&str, &str, Option<&Secret>) {
        let tenant = text_of(&self.login, "AZURE_TENANT_ID").unwrap_or_default();
        let client = text_of(&self.login, "AZURE_CLIENT_ID").unwrap_or_default();
        (tenant, client, self.login.get("AZURE_CLIENT_SECRET"))
    }

    /// Why the identity's secret must not be copied into the cluster's namespace, with the remedy.
    pub(crate) fn refusal_to_copy(&self) -> Option<String> {
        let Source::Elsewhere(Some(remedy)) = &self.source else {
            return None;
        };
        let problem = "keeps its secret in another namespace";
        Some(format!("{} {problem}; {remedy}", self.identity))
    }

    /// Keeps `<cluster>-aso-secret` up to date, unless it is the user's.
    async fn publish(&self, scope: &Scope<'_>) -> Result<(), Error> {
        let (ctx, cluster) = (scope.ctx, scope.cluster_name.as_str());
        if ctx.settings.own_credential_secrets {
            return Ok(());
        }
        // Upstream's operator serves one cloud, and by default refuses a Secret that names any.
        let data = match &self.source {
            _ if ctx.settings.external_operator => self.login.clone(),
            Source::Elsewhere(None) if ctx.has_external_kinds() => {
                joined(&self.login, &self.endpoints)
            }
            Source::Elsewhere(_) => self.reference.clone(),
            Source::Local | Source::EarlierCopy(_) => joined(&self.login, &self.endpoints),
        };
        let secret = OwnedData {
            store: Store::Secret,
            name: &generated::aso_credential(cluster),
            data: &data,
            labels: json!({cluster: tag::OWNED, label::CREDENTIAL: ""}),
            secret_type: None,
            finalizer: Some(finalizer::CREDENTIAL),
            owner: &scope.object,
            controlled: true,
        };
        let is_ours = |existing: &Object| is_generated(existing, cluster);
        match secret.write(ctx, scope.pass, is_ours).await? {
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
        match spec.client_secret {
            Some(secret) if ["", namespace].contains(&secret.namespace.as_str()) => {
                clusterctl_move::mark_secret(ctx, scope.pass, namespace, &secret.name).await
            }
            _ => Ok(()),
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
async fn revoke(scope: &Scope<'_>) -> Result<(), Error> {
    let (secrets, namespace) = (&scope.ctx.secrets, scope.object.namespace());
    let name = generated::aso_credential(&scope.cluster_name);
    match scope.pass.fetch(secrets, namespace, &name).await? {
        Some(secret) if is_generated(&secret, &scope.cluster_name) => {
            secrets
                .remove_finalizer(&secret, finalizer::CREDENTIAL)
                .await?;
            secrets.delete(&secret).await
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
                let remedy = "mount the file in the manager's pod";
                let problem = format!("spec.certPath cannot be read: {error}; {remedy}");
                invalid(identity, problem)
            })?;
            return Ok((certificate(file, None), Source::Elsewhere(None)));
        }
        _ => {}
    }

    let unset = || invalid(identity, "spec.clientSecret is not set; name a Secret");
    let reference = spec.client_secret.as_ref().ok_or_else(unset)?;
    let namespace = non_empty(&reference.namespace).unwrap_or(identity.namespace());
    let name = &reference.name;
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
        let message = format!("{identity}: the Secret {namespace}/{name} {what}");
        NotReady::warning(Reason::SecretNotFound, message)
    };
    let mut data = secrets::read(ctx, pass, Store::Secret, namespace, name)
        .await?
        .ok_or_else(|| missing("does not exist; create it"))?;
    let secret = data.remove("clientSecret");
    if spec.type_ == IdentityType::ServicePrincipalCertificate {
        let found = data.remove("certificate").or(secret);
        let found = found.ok_or_else(|| missing("has no key certificate; add it"))?;
        return Ok((certificate(found, data.remove("password")), source));
    }
    let secret = secret.ok_or_else(|| missing("has no key clientSecret; add it"))?;
    let login = Data::from([("AZURE_CLIENT_SECRET".to_owned(), secret)]);
    Ok((login, source))
}

async fn read_file(path: &str) -> std::io::Result<Secret> {
    use tokio::io::AsyncReadExt;
    let mut content = Vec::new();
    let mut file = tokio::fs::File::open(path).await?.take(LARGEST_CERTIFICATE);
    file.read_to_end(&mut content).await?;
    Ok(content.into())
}

fn certificate(data: Secret, password: Option<Secret>) -> Data {
    let password = password.unwrap_or_else(|| Secret::new(""));
    Data::from([
        ("AZURE_CLIENT_CERTIFICATE".to_owned(), data),
        ("AZURE_CLIENT_CERTIFICATE_PASSWORD".to_owned(), password),
    ])
}

/// Empty for the public cloud, which is also how a cluster says "the manager's default".
fn endpoints(ctx: &Context, environment: &str) -> Result<Data, NotReady> {
    let cloud = Cloud::named(environment, ctx.settings.secret_cloud.as_ref())
        .map_err(|error| azure_error(&error))?;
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
    Data::from(pairs.map(|(key, text)| (key.to_owned(), Secret::new(text))))
}

fn text_of<'d>(data: &'d Data, key: &str) -> Option<&'d str> {
    data.get(key)?.expose_str()
}

fn joined(first: &Data, second: &Data) -> Data {
    first.clone().into_iter().chain(second.clone()).collect()
}

fn invalid(identity: &Object, problem: impl std::fmt::Display) -> NotReady {
    NotReady::error(Reason::InvalidIdentity, format!("{identity}: {problem}"))
}
