//! The entry point for the fuzz target, which calls the error parsers without a server.

use reqwest::StatusCode;
use serde_json::Value;

use crate::Error;
use crate::error::{ArmErrorBody, secrets_in};
use crate::http::Response;
use crate::login::by_entra;

/// Parses one response as a Resource Manager error, as an Entra error and as a failed operation.
pub fn errors(request: &Value, status: u16, body: &[u8]) -> Option<[Error; 3]> {
    let response = Response {
        status: StatusCode::from_u16(status).ok()?,
        headers: Default::default(),
        body: body.to_vec(),
    };
    let (error_body, secrets) = (ArmErrorBody::from_response(&response), secrets_in(request));
    Some([
        error_body.refusal(&response, &secrets),
        by_entra(&response, &secrets),
        error_body.failure("Failed", &secrets),
    ])
}
