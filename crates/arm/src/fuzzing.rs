//! The way in for the fuzz target, which has no time for a server.

use reqwest::StatusCode;
use serde_json::Value;

use crate::Error;
use crate::error::{ArmErrorBody, secrets_in};
use crate::http::Answer;
use crate::login::by_entra;

/// What an answer to `request` means from Resource Manager, from Entra and as a failed operation.
pub fn errors(request: &Value, status: u16, body: &[u8]) -> Option<[Error; 3]> {
    let answer = Answer {
        status: StatusCode::from_u16(status).ok()?,
        headers: Default::default(),
        body: body.to_vec(),
    };
    let (error_body, secrets) = (ArmErrorBody::from_answer(&answer), secrets_in(request));
    Some([
        error_body.refusal(&answer, &secrets),
        by_entra(&answer, &secrets),
        error_body.failure("Failed", &secrets),
    ])
}
