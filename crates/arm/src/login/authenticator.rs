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
use super::files::{self, IssuedIdentity};
use super::{Credential, Identity, Login, Token, invalid, refusal};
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
    Metadata { http: Http, redirect: Option<Url> },
}

impl Authenticator {
    pub(crate) fn new(http: Http, options: &Options) -> Result<Self, Error> {
        let redirect = options
            .managed_identity_host
            .as_deref()
            .map(metadata_endpoint)
            .transpose()?;
        Ok(Self {
            entra: Route::Entra(http),
            metadata: Route::Metadata {
                http: Http::link_local(options)?,
                redirect,
            },
            timeout: options.timeout,
        })
    }

    pub(crate) async fn sign_in(&self, identity: &Identity, scope: &str) -> Result<Token, Error> {
        let login = &identity.credential.login;
        let route = if *login == Login::ManagedIdentity {
            &self.metadata
        } else {
            &self.entra
        };
        let transport = Arc::new(LoginTransport {
            route: route.clone(),
            failure: Mutex::default(),
        });
        let attempt = async {
            let credential = sdk_credential(identity, &transport).await?;
            let token = credential.get_token(&[scope], None).await;
            token.map_err(|error| {
                transport
                    .failure
                    .lock()
                    .take()
                    .unwrap_or_else(|| sdk_failure(login, &error))
            })
        };
        let token = tokio::time::timeout(self.timeout, attempt)
            .await
            .map_err(|_| {
                Error::new(
                    Class::RetrySoon,
                    "RequestTimedOut",
                    "signing in took too long",
                    "if this lasts, check DNS, firewalls and HTTPS_PROXY",
                )
            })??;
        validate_token(&token)
    }
}

fn metadata_endpoint(host: &str) -> Result<Url, Error> {
    Url::parse(host)
        .and_then(|url| url.join(METADATA_TOKEN_PATH))
        .ok()
        .filter(|url| url.scheme() == "http")
        .ok_or_else(|| {
            Error::misconfigured(
                "InvalidEndpoint",
                "the managed identity host is not an HTTP address",
                "give AZURE_POD_IDENTITY_AUTHORITY_HOST as http://<host>[:<port>]",
            )
        })
}

async fn sdk_credential(
    identity: &Identity,
    transport: &Arc<LoginTransport>,
) -> Result<Arc<dyn TokenCredential>, Error> {
    let Credential {
        tenant_id,
        client_id,
        login,
    } = &identity.credential;
    let issued;
    let mut builder = CredentialBuilder {
        transport,
        authority: identity.cloud.authority(),
        tenant_id,
        client_id,
    };
    let credential = match login {
        Login::ClientSecret(secret) => {
            // `echo` and editors add a trailing newline, which an Entra secret never has.
            let secret = secret
                .expose_str()
                .map(|text| text.trim_end_matches(['\r', '\n']))
                .filter(|text| !text.is_empty());
            let secret = secret.ok_or_else(|| {
                invalid(
                    "the client secret is empty or not text",
                    "store the client secret in the identity's Secret",
                )
            })?;
            builder.with_secret(secret)
        }
        Login::Certificate { data, password } => {
            let certificate = Certificate::load(data.clone(), password.clone()).await?;
            builder.with_assertion(builder.sign(&certificate, false)?)
        }
        Login::CertificateFile(path) => {
            let certificate = Certificate::load(files::read(path).await?.into(), None).await?;
            builder.with_assertion(builder.sign(&certificate, false)?)
        }
        Login::CredentialsFile { path, cloud_type } => {
            issued = IssuedIdentity::read(path, cloud_type, &identity.cloud).await?;
            builder = CredentialBuilder {
                transport,
                authority: &issued.authority,
                tenant_id: &issued.tenant_id,
                client_id: &issued.client_id,
            };
            let certificate = Certificate::load(issued.certificate.clone(), None).await?;
            builder.with_assertion(builder.sign(&certificate, true)?)
        }
        // The SDK's own credential for this would block an async thread to read the file.
        Login::WorkloadIdentity { token_file } => {
            builder.with_assertion(files::federated_token(token_file).await?)
        }
        Login::ManagedIdentity => builder.as_managed_identity(),
        Login::AzureCli => builder.as_cli_user(),
    };
    credential.map_err(|error| {
        invalid(
            &error.to_string(),
            "check the identity's tenant ID, client ID and type",
        )
    })
}

type SdkCredential = azure_core::Result<Arc<dyn TokenCredential>>;

/// Builds the SDK's credentials for one client, tenant and authority.
struct CredentialBuilder<'a> {
    transport: &'a Arc<LoginTransport>,
    authority: &'a str,
    tenant_id: &'a str,
    client_id: &'a str,
}

impl CredentialBuilder<'_> {
    fn with_secret(&self, secret: &str) -> SdkCredential {
        let options = ClientSecretCredentialOptions {
            client_options: self.options(),
        };
        Ok(ClientSecretCredential::new(
            self.tenant_id,
            self.client_id.to_owned(),
            secret.to_owned().into(),
            Some(options),
        )?)
    }

    fn sign(&self, certificate: &Certificate, send_chain: bool) -> Result<String, Error> {
        certificate.assertion(
            self.client_id,
            &format!("{}/{}/oauth2/v2.0/token", self.authority, self.tenant_id),
            send_chain,
        )
    }

    fn with_assertion(&self, jwt: String) -> SdkCredential {
        let options = ClientAssertionCredentialOptions {
            client_options: self.options(),
        };
        Ok(ClientAssertionCredential::new(
            self.tenant_id.to_owned(),
            self.client_id.to_owned(),
            Assertion(jwt.into()),
            Some(options),
        )?)
    }

    fn as_managed_identity(&self) -> SdkCredential {
        let user_assigned_id = non_empty(self.client_id).map(UserAssignedId::ClientId);
        Ok(ManagedIdentityCredential::new(Some(
            ManagedIdentityCredentialOptions {
                user_assigned_id,
                client_options: self.options(),
            },
        ))?)
    }

    fn as_cli_user(&self) -> SdkCredential {
        Ok(AzureCliCredential::new(Some(AzureCliCredentialOptions {
            tenant_id: non_empty(self.tenant_id),
            ..Default::default()
        }))?)
    }

    fn options(&self) -> ClientOptions {
        let mut cloud = CustomConfiguration::default();
        self.authority.clone_into(&mut cloud.authority_host);
        ClientOptions {
            transport: Some(Transport::new(self.transport.clone())),
            cloud: Some(Arc::new(cloud.into())),
            ..Default::default()
        }
    }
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
            Route::Metadata { http, redirect } => {
                if let Some(redirect) = redirect {
                    url = redirect.clone();
                    url.set_query(request.url().query());
                }
                (http, Method::GET)
            }
        };
        let mut builder = http.request(method, url);
        for (name, value) in request
            .headers()
            .iter()
            .filter(|(name, _)| name.as_str() != "user-agent")
        {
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
            return if plausible {
                Ok(response)
            } else {
                Err(no_token())
            };
        }
        if matches!(self.route, Route::Metadata { .. }) {
            return Err(refusal::by_metadata_service(&response));
        }
        let secrets: Vec<_> = url::form_urlencoded::parse(form)
            .filter(|(name, _)| name == "client_secret" || name == "client_assertion")
            .collect();
        Err(refusal::by_entra(
            &response,
            &secrets
                .iter()
                .map(|(_, value)| &**value)
                .collect::<Vec<_>>(),
        ))
    }
}

#[async_trait]
impl HttpClient for LoginTransport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        match self.send(request).await {
            Ok(response) => Ok(AsyncRawResponse::from_bytes(
                response.status.as_u16().into(),
                Headers::new(),
                response.body,
            )),
            Err(error) => {
                *self.failure.lock() = Some(error);
                Err(azure_core::Error::with_message(
                    ErrorKind::Other,
                    "the token request failed",
                ))
            }
        }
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
