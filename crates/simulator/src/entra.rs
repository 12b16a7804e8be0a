//! Entra and the VM metadata service: issues and verifies tokens.
//!
//! Any tenant, client and credential is accepted unless a [`Setting`](crate::Setting) says
//! otherwise. Tokens are signed, not stored, so they stay valid over a restart.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Method;
use jiff::Timestamp;
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::digest::{fingerprint, stable_guid};
use crate::json::Json;
use crate::log::Recent;
use crate::settings::Settings;
use crate::wire::{Failure, Outcome, Reply, Request};
use crate::{Cloud, Login, TokenRequest};

pub(crate) const DEFAULT_TENANT: &str = "00000000-0000-0000-0000-000000000002";
pub(crate) const DEFAULT_CLIENT: &str = "00000000-0000-0000-0000-000000000003";
/// The Entra application ID that all AKS API servers use as their token audience.
pub(crate) const AKS_SERVER: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";
const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

#[derive(Serialize, Deserialize)]
pub(crate) struct Claims {
    aud: String,
    exp: i64,
    iat: i64,
    /// Makes each token differ from the last.
    uti: String,
    cloud: Cloud,
    pub(crate) tid: String,
    pub(crate) appid: String,
    pub(crate) oid: String,
}

pub(crate) struct Entra {
    key: hmac::Key,
    https_port: u16,
    pub(crate) requests: Recent<TokenRequest>,
}

/// Whether a path belongs to Entra. Needed on the loopback address, which serves both Entra and ARM.
pub(crate) fn serves(path: &str) -> bool {
    let is_arm = ["subscriptions", "providers"].iter().any(|first| {
        path.split('/')
            .find(|segment| !segment.is_empty())
            .is_some_and(|segment| segment.eq_ignore_ascii_case(first))
    });
    !is_arm
        && ["/oauth2/", "/.well-known/", "/discovery/"]
            .iter()
            .any(|part| path.contains(part))
}

fn claims_of(assertion: &str) -> Option<Value> {
    let payload = URL_SAFE_NO_PAD.decode(assertion.split('.').nth(1)?).ok()?;
    serde_json::from_slice(&payload).ok()
}

impl Entra {
    pub(crate) fn new(signing_key: &str, https_port: u16) -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, signing_key.as_bytes()),
            https_port,
            requests: Recent::default(),
        }
    }

    pub(crate) fn login(&mut self, request: &Request, settings: &Settings) -> Reply {
        let segments: Vec<_> = request
            .path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        match (&request.method, segments.as_slice()) {
            (&Method::GET, ["common", "discovery", "instance"]) => {
                instance(request, self.https_port)
            }
            (&Method::GET, [tenant, "v2.0", ".well-known", "openid-configuration"]) => {
                let base = format!("{}/{tenant}", request.origin);
                Reply::json(
                    200,
                    json!({
                        "issuer": format!("{base}/v2.0"),
                        "authorization_endpoint": format!("{base}/oauth2/v2.0/authorize"),
                        "token_endpoint": format!("{base}/oauth2/v2.0/token"),
                    }),
                )
            }
            (&Method::POST, [tenant, "oauth2", "v2.0", "token"]) => self
                .client_credentials(request, tenant, settings)
                .unwrap_or_else(|refusal| refusal),
            (method, _) => {
                Failure::not_simulated(format_args!("{method} {} on a login host", request.path))
                    .into()
            }
        }
    }

    fn client_credentials(
        &mut self,
        request: &Request,
        tenant: &str,
        settings: &Settings,
    ) -> Result<Reply, Reply> {
        let field = |name| {
            let missing = || {
                refusal(
                    400,
                    "invalid_request",
                    &format!("AADSTS900144: The request lacks '{name}'."),
                )
            };
            request.field(name).ok_or_else(missing)
        };
        if field("grant_type")? != "client_credentials" {
            return Err(refusal(
                400,
                "unsupported_grant_type",
                "AADSTS70003: Only client_credentials is simulated.",
            ));
        }
        let (login, credential) = match request.field("client_assertion_type") {
            Some(kind) if kind == JWT_BEARER => (Login::Assertion, field("client_assertion")?),
            _ => (Login::Secret, field("client_secret")?),
        };
        let scope = field("scope")?;
        let audience = scope
            .split(' ')
            .find_map(|scope| scope.strip_suffix("/.default"))
            .ok_or_else(|| {
                refusal(
                    400,
                    "invalid_scope",
                    "AADSTS1002012: A client's own scope must end in /.default.",
                )
            })?;
        let token_request = TokenRequest {
            cloud: request.cloud,
            tenant: tenant.to_owned(),
            client: field("client_id")?,
            audience: audience.to_owned(),
            login,
            credential_sha256: fingerprint(&credential),
            claims: (login == Login::Assertion)
                .then(|| claims_of(&credential))
                .flatten()
                .unwrap_or_default(),
            granted: false,
        };
        let (token, lifetime) = self
            .issue(token_request, settings)
            .ok_or_else(|| match login {
                Login::Secret => refusal(
                    401,
                    "invalid_client",
                    "AADSTS7000215: Invalid client secret provided.",
                ),
                _ => refusal(
                    401,
                    "invalid_client",
                    "AADSTS700027: The client assertion is not valid.",
                ),
            })?;
        Ok(Reply::json(
            200,
            json!({
                "token_type": "Bearer", "access_token": token, "expires_in": lifetime, "ext_expires_in": lifetime,
            }),
        ))
    }

    pub(crate) fn managed_identity(&mut self, request: &Request, settings: &Settings) -> Reply {
        // App Service's form of the request has a header of its own.
        let has_header = request.header("metadata") == Some("true")
            || request.header("x-identity-header").is_some();
        let Some(audience) = request.parameter("resource").filter(|_| has_header) else {
            return refusal(
                400,
                "invalid_request",
                "The header 'Metadata: true' and a resource are required.",
            );
        };
        let chosen = ["client_id", "object_id", "msi_res_id"]
            .iter()
            .find_map(|name| request.parameter(name));
        let client = chosen.unwrap_or_else(|| DEFAULT_CLIENT.to_owned());
        let token_request = TokenRequest {
            // The metadata service belongs to the VM's cloud, which only the audience reveals.
            cloud: Cloud::of_audience(&audience).unwrap_or_default(),
            tenant: DEFAULT_TENANT.to_owned(),
            client: client.clone(),
            audience: audience.clone(),
            login: Login::ManagedIdentity,
            credential_sha256: String::new(),
            claims: Value::Null,
            granted: false,
        };
        let Some((token, lifetime)) = self.issue(token_request, settings) else {
            return refusal(400, "invalid_request", "Identity not found");
        };
        // This service writes its numbers as strings.
        Reply::json(
            200,
            json!({
                "token_type": "Bearer", "access_token": token, "client_id": client, "resource": audience,
                "expires_in": lifetime.to_string(),
                "expires_on": (Timestamp::now().as_second() + lifetime).to_string(),
            }),
        )
    }

    /// Records the request, and returns a token with its lifetime in seconds unless it is refused.
    fn issue(
        &mut self,
        mut token_request: TokenRequest,
        settings: &Settings,
    ) -> Option<(String, i64)> {
        token_request.granted =
            !settings.is_revoked(&token_request.client, &token_request.credential_sha256);
        self.requests.push(token_request.clone());
        if !token_request.granted {
            return None;
        }
        let (now, lifetime) = (
            Timestamp::now().as_second(),
            settings.token_lifetime(&token_request.client),
        );
        let claims = Claims {
            aud: token_request.audience,
            exp: now + lifetime,
            iat: now,
            uti: crate::digest::guid(),
            cloud: token_request.cloud,
            tid: token_request.tenant,
            oid: stable_guid(&token_request.client),
            appid: token_request.client,
        };
        let parts = [json!({"alg": "HS256", "typ": "JWT"}), json!(claims)];
        let signed = parts
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let signature = URL_SAFE_NO_PAD.encode(hmac::sign(&self.key, signed.as_bytes()));
        Some((format!("{signed}.{signature}"), lifetime))
    }

    fn verify(&self, token: &str) -> Option<Claims> {
        let (signed, signature) = token.rsplit_once('.')?;
        hmac::verify(
            &self.key,
            signed.as_bytes(),
            &URL_SAFE_NO_PAD.decode(signature).ok()?,
        )
        .ok()?;
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()
    }

    /// Verifies an ARM request's bearer token, and returns its claims.
    pub(crate) fn authenticate(&self, request: &Request) -> Outcome<Claims> {
        let refuse = |code, message| Failure::gateway(401, code, message);
        let token = request
            .header("authorization")
            .and_then(|header| header.strip_prefix("Bearer "))
            .ok_or_else(|| refuse("AuthenticationFailed", "The request has no bearer token."))?;
        let claims = self
            .verify(token)
            .filter(|claims| claims.cloud == request.cloud)
            .ok_or_else(|| {
                refuse(
                    "InvalidAuthenticationToken",
                    "This cloud did not issue the token.",
                )
            })?;
        let is_ours = Cloud::of_audience(&claims.aud) == Some(request.cloud);
        if !is_ours && claims.aud.trim_end_matches('/') != request.origin {
            return Err(refuse(
                "InvalidAuthenticationTokenAudience",
                "The token is for another audience.",
            ));
        }
        if claims.exp <= Timestamp::now().as_second() {
            return Err(refuse(
                "ExpiredAuthenticationToken",
                "The token has expired.",
            ));
        }
        Ok(claims)
    }

    /// Answers a Kubernetes `TokenReview`, so that a real API server can play an AKS cluster with
    /// Entra sign-in.
    pub(crate) fn review(&self, request: &Request) -> Reply {
        let review: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let claims = self.verify(review.text("spec.token"));
        let status = match claims
            .filter(|claims| claims.aud == AKS_SERVER && claims.exp > Timestamp::now().as_second())
        {
            Some(claims) => {
                json!({"authenticated": true, "user": {"username": claims.oid, "groups": ["system:masters"]}})
            }
            None => json!({"authenticated": false}),
        };
        Reply::json(
            200,
            json!({"apiVersion": review.at("apiVersion"), "kind": "TokenReview", "status": status}),
        )
    }
}

/// Answers instance discovery, but only for the authorities that the simulator serves.
fn instance(request: &Request, https_port: u16) -> Reply {
    let endpoint = request
        .parameter("authorization_endpoint")
        .unwrap_or_default();
    let authority = url::Url::parse(&endpoint).ok().and_then(|url| {
        let (host, tenant) = (url.host_str()?, url.path_segments()?.next()?);
        match host {
            // Python's MSAL leaves the port out of its request, and then uses the URL in the response.
            "127.0.0.1" | "localhost" => Some(format!("https://{host}:{https_port}/{tenant}")),
            _ => Cloud::ALL
                .iter()
                .any(|cloud| cloud.login_host() == host)
                .then(|| format!("https://{host}/{tenant}")),
        }
    });
    let Some(authority) = authority else {
        return refusal(
            400,
            "invalid_instance",
            "AADSTS50049: Unknown or invalid instance.",
        );
    };
    let hosts = Cloud::ALL.map(Cloud::login_host);
    Reply::json(
        200,
        json!({
            "tenant_discovery_endpoint": format!("{authority}/v2.0/.well-known/openid-configuration"),
            "api-version": "1.1",
            "metadata": hosts.map(|host| json!({"preferred_network": host, "preferred_cache": host, "aliases": [host]})),
        }),
    )
}

fn refusal(status: u16, error: &str, description: &str) -> Reply {
    Reply::json(
        status,
        json!({"error": error, "error_description": description}),
    )
}
