//! Converts a refused token request to an [`Error`].

use reqwest::StatusCode;
use serde_json::Value;

use crate::error::masked;
use crate::http::Response;
use crate::{Class, Error};

const CHECK_IDENTITY: &str = "check the identity's tenant ID, client ID and credential";
const WAIT: &str = "if this lasts, check Azure Service Health and any proxy on the way";

/// Remedies by Entra's error number, which it also quotes as `AADSTS<number>`.
const REMEDIES: &[(&[u64], &str)] = &[
    (
        &[7_000_215],
        "store the value of a current client secret, not its ID, in the identity's Secret",
    ),
    (
        &[7_000_222],
        "create a new client secret and store it in the identity's Secret",
    ),
    (&[700_016], "check the identity's client ID and tenant ID"),
    (
        &[700_027],
        "upload the certificate to the application, and check that it has not expired",
    ),
    (
        &[90_002, 900_021, 900_023],
        "check the identity's tenant ID and the cloud",
    ),
    (
        &[70_021, 70_025, 700_211, 700_212, 700_213],
        "give the identity a federated credential for this cluster's issuer and the manager's service account",
    ),
    (
        &[700_024],
        "check this machine's clock, and that the token file is being renewed",
    ),
];

/// The error for a refusal by Entra of a request that held `secrets`.
pub(crate) fn by_entra(response: &Response, secrets: &[&str]) -> Error {
    let body = response.json().unwrap_or_default();
    let description = body["error_description"].as_str().unwrap_or_default();
    let quoted = || {
        let rest = description.strip_prefix("AADSTS")?;
        rest.split(':').next()?.parse().ok()
    };
    let number = body["error_codes"][0].as_u64().or_else(quoted);
    let known = number.and_then(|number| REMEDIES.iter().find(|(all, _)| all.contains(&number)));
    let remedy = known.map_or(CHECK_IDENTITY, |(_, remedy)| remedy);
    let code = match number {
        Some(number) => format!("AADSTS{number}"),
        None => "LoginRefused".to_owned(),
    };
    let message = masked(&describe(response, &body, &code), secrets);
    refusal(response, &code, &message, remedy, false)
}

/// The error for a refusal by the metadata service.
pub(super) fn by_metadata_service(response: &Response) -> Error {
    const CODE: &str = "ManagedIdentityRefused";
    let message = describe(response, &response.json().unwrap_or_default(), CODE);
    // The metadata service returns these statuses while it is being updated.
    let updating = matches!(response.status, StatusCode::NOT_FOUND | StatusCode::GONE);
    let remedy = "assign the managed identity to the machines that run the manager";
    refusal(response, CODE, &message, remedy, updating)
}

/// The error description without its leading code and trailing trace ID. The trace ID differs each
/// time, and would cause a write of every condition that shows it.
fn describe(response: &Response, body: &Value, code: &str) -> String {
    let text = body["error_description"].as_str();
    let text = text.or(body["error"].as_str()).unwrap_or_default();
    let text = text.strip_prefix(&format!("{code}:")).unwrap_or(text);
    match text.split("Trace ID:").next().unwrap_or_default().trim() {
        "" => format!("could not sign in: HTTP {}", response.status),
        reason => format!("could not sign in: {reason}"),
    }
}

/// The error has no HTTP status, because callers would mistake that for Resource Manager's.
fn refusal(
    response: &Response,
    code: &str,
    message: &str,
    remedy: &'static str,
    is_transient: bool,
) -> Error {
    let (class, remedy) = match response.status.as_u16() {
        429 => (Class::Throttled, WAIT),
        408 | 500.. => (Class::RetrySoon, WAIT),
        _ if is_transient => (Class::RetrySoon, WAIT),
        _ => (Class::NeedsUser, remedy),
    };
    Error::new(class, code, message, remedy).with_retry_after(response.retry_after())
}
