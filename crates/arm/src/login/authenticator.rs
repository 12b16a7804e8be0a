//! One login, through Microsoft's SDK and over our own connections.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{AccessToken, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{
    AsyncRawResponse, Body, ClientMethodOptions, ClientOptions, HttpClient, Request, Transport,
};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Method;
use url::Url;

use super::certificate::Certificate;
use super::{Identity, Login, Principal, Token, files, invalid, refusal};
use crate::http::{Http, Response};
use crate::{Class, Error, Options, Secret};

const METADATA_TOKEN_PATH: &str = "/metadata/identity/oauth2/token";

/// Signs identities in. It keeps nothing between logins.
pub(crate) struct Authenticator {
    entra: Route,
    metadata: Route,
    timeout: Duration,
}

#[derive(Clone)]
enum Route {
    Entra(Http),
    /// The metadata service, with the address to use instead of the SDK's, if there is one.
    Metadata(Http, Option<Url>),
}

impl Authenticator {
    pub(crate) fn new(http: Http, options: &Options) -> Result<Self, Error> {
        let host = options.managed_identity_host.as_deref();
        let redirect = host.map(metadata_endpoint).transpose()?;
        Ok(Self {
            entra: Route::Entra(http),
            metadata: Route::Metadata(Http::link_local(options)?, redirect),
            timeout: options.timeout,
        })
    }

    pub(crate) async fn sign_in(&self, identity: &Identity, scope: &str) -> Result<Token, Error> {
        let login = &identity.credential.login;
        let route = match login {
            Login::ManagedIdentity => &self.metadata,
            _ => &self.entra,
        };
        let transport = Arc::new(LoginTransport {
            route: route.clone(),
            failure: Mutex::default(),
        });
        let attempt = async {
            let credential = sdk_credential(identity, &transport).await?;
            let token = credential.get_token(&[scope], None).await;
            let failure = transport.failure.lock().take();
            token.map_err(|error| failure.unwrap_or_else(|| sdk_failure(login, &error)))
        };
        match tokio::time::timeout(self.timeout, attempt).await {
            Ok(token) => validate_token(&token?),
            Err(_) => Err(Error::new(
                Class::RetrySoon,
                "RequestTimedOut",
                "signing in took too long",
                "if this lasts, check DNS, firewalls and HTTPS_PROXY",
            )),
        }
    }
}

fn metadata_endpoint(host: &str) -> Result<Url, Error> {
    match Url::parse(host).and_then(|url| url.join(METADATA_TOKEN_PATH)) {
        Ok(url) if url.scheme() == "http" => Ok(url),
        _ => Err(Error::misconfigured(
            "InvalidEndpoint",
            "the managed identity host is not an HTTP address",
            "give AZURE_POD_IDENTITY_AUTHORITY_HOST as http://<host>[:<port>]",
        )),
    }
}

type SdkCredential = Result<Arc<dyn TokenCredential>, Error>;

/// Builds the SDK's credential for the identity's kind of login, reading any file that it needs.
async fn sdk_credential(identity: &Identity, transport: &Arc<LoginTransport>) -> SdkCredential {
    let mut principal = Principal {
        authority: identity.cloud.authority().to_owned(),
        tenant_id: identity.credential.tenant_id.clone(),
        client_id: identity.credential.client_id.clone(),
    };
    let jwt = match &identity.credential.login {
        Login::ClientSecret(secret) => return with_secret(principal, secret, transport),
        Login::ManagedIdentity => {
            let options = ManagedIdentityCredentialOptions {
                user_assigned_id: non_empty(&principal.client_id).map(UserAssignedId::ClientId),
                client_options: client_options(&principal, transport),
            };
            return checked(ManagedIdentityCredential::new(Some(options)));
        }
        Login::AzureCli => {
            return checked(AzureCliCredential::new(Some(AzureCliCredentialOptions {
                tenant_id: non_empty(&principal.tenant_id),
                ..Default::default()
            })));
        }
        Login::Certificate { data, password } => {
            let certificate = Certificate::load(data.clone(), password.clone()).await?;
            certificate.assertion(&principal, false)?
        }
        Login::CertificateFile(path) => {
            let certificate = Certificate::load(files::read(path).await?.into(), None).await?;
            certificate.assertion(&principal, false)?
        }
        Login::CredentialsFile { path, cloud_type } => {
            let (issued, data) = files::issued_identity(path, cloud_type, &identity.cloud).await?;
            principal = issued;
            let certificate = Certificate::load(data, None).await?;
            certificate.assertion(&principal, true)?
        }
        // The SDK's own credential for this would block an async thread to read the file.
        Login::WorkloadIdentity { token_file } => files::federated_token(token_file).await?,
    };
    let client_options = client_options(&principal, transport);
    checked(ClientAssertionCredential::new(
        principal.tenant_id,
        principal.client_id,
        Assertion(jwt.into()),
        Some(ClientAssertionCredentialOptions { client_options }),
    ))
}

fn with_secret(
    principal: Principal,
    secret: &Secret,
    transport: &Arc<LoginTransport>,
) -> SdkCredential {
    // `echo` and editors add a trailing newline, which an Entra secret never has.
    let secret = secret.expose_str().unwrap_or_default();
    let Some(secret) = non_empty(secret.trim_end_matches(['\r', '\n'])) else {
        let remedy = "store the client secret in the identity's Secret";
        return Err(invalid("the client secret is empty or not text", remedy));
    };
    let client_options = client_options(&principal, transport);
    checked(ClientSecretCredential::new(
        &principal.tenant_id,
        principal.client_id,
        secret.into(),
        Some(ClientSecretCredentialOptions { client_options }),
    ))
}

fn client_options(principal: &Principal, transport: &Arc<LoginTransport>) -> ClientOptions {
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host.clone_from(&principal.authority);
    ClientOptions {
        transport: Some(Transport::new(transport.clone())),
        cloud: Some(Arc::new(cloud.into())),
        ..Default::default()
    }
}

/// Converts the result of one of the SDK's constructors.
fn checked(credential: azure_core::Result<Arc<impl TokenCredential + 'static>>) -> SdkCredential {
    let remedy = "check the identity's tenant ID, client ID and type";
    Ok(credential.map_err(|error| invalid(&error.to_string(), remedy))?)
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

#[derive(Debug)]
struct Assertion(azure_core::credentials::Secret);

#[async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.secret().to_owned())
    }
}

/// The SDK's transport for one login.
///
/// It stores the real error in `failure`, and gives the SDK one that the SDK never retries. Otherwise
/// the SDK would sleep for over a minute, and lose Entra's explanation if that contains a line break.
struct LoginTransport {
    route: Route,
    failure: Mutex<Option<Error>>,
}

impl LoginTransport {
    async fn send(&self, request: &Request) -> Result<Response, Error> {
        let mut url = request.url().clone();
        let (http, method) = match &self.route {
            Route::Entra(http) => (http, Method::POST),
            Route::Metadata(http, redirect) => {
                if let Some(redirect) = redirect {
                    url = redirect.clone();
                    url.set_query(request.url().query());
                }
                (http, Method::GET)
            }
        };
        let mut builder = http.request(method, url);
        let headers = request.headers().iter();
        for (name, value) in headers.filter(|(name, _)| name.as_str() != "user-agent") {
            builder = builder.header(name.as_str(), value.as_str());
        }
        let form: &[u8] = match request.body() {
            Body::Bytes(bytes) => bytes,
            Body::SeekableStream(_) => &[],
        };
        let response = http.send(builder.body(form.to_vec()), "login").await?;
        if response.status.is_success() {
            // The SDK adds this to the present time, and panics if the sum is out of range.
            let plausible = response.json()?["expires_in"]
                .as_i64()
                .is_none_or(|seconds| i32::try_from(seconds).is_ok());
            return plausible.then_some(response).ok_or_else(no_token);
        }
        if matches!(self.route, Route::Metadata(..)) {
            return Err(refusal::by_metadata_service(&response));
        }
        let secrets: Vec<_> = url::form_urlencoded::parse(form)
            .filter(|(name, _)| name == "client_secret" || name == "client_assertion")
            .collect();
        let secrets: Vec<&str> = secrets.iter().map(|(_, value)| &**value).collect();
        Err(refusal::by_entra(&response, &secrets))
    }
}

#[async_trait]
impl HttpClient for LoginTransport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let response = self.send(request).await.map_err(|error| {
            *self.failure.lock() = Some(error);
            azure_core::Error::with_message(ErrorKind::Other, "the token request failed")
        })?;
        let (status, body) = (response.status.as_u16().into(), response.body);
        Ok(AsyncRawResponse::from_bytes(status, Headers::new(), body))
    }
}

impl fmt::Debug for LoginTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginTransport").finish_non_exhaustive()
    }
}

/// Converts an SDK error that is not an HTTP failure. Parser errors may quote a token, so their text is
/// dropped.
fn sdk_failure(login: &Login, error: &azure_core::Error) -> Error {
    if *login != Login::AzureCli {
        return no_token();
    }
    let cause = error.downcast_ref::<azure_core::Error>().unwrap_or(error);
    let why = if *cause.kind() == ErrorKind::Credential {
        cause.to_string()
    } else {
        "its output holds no token".to_owned()
    };
    Error::misconfigured(
        "AzureCliLoginFailed",
        &format!("could not sign in with the Azure CLI: {why}"),
        "install the Azure CLI 2.54 or later, and run `az login`",
    )
}

fn validate_token(token: &AccessToken) -> Result<Token, Error> {
    let secret = token.token.secret();
    let now = Timestamp::now();
    let expires_at =
        Timestamp::from_second(token.expires_on.unix_timestamp()).map_err(|_| no_token())?;
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) || expires_at <= now
    {
        return Err(no_token());
    }
    Ok(Token::new(Secret::new(secret), expires_at, now))
}

fn no_token() -> Error {
    Error::new(
        Class::RetrySoon,
        "UnreadableAnswer",
        "the answer to a login holds no valid token",
        "if this lasts, check this machine's clock, the authority host and any proxy on the way to it",
    )
}
