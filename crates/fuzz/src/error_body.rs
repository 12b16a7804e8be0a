//! Fuzzes the parsing of error bodies from Resource Manager and Entra.

use capz_arm::Class;
use serde_json::json;

use crate::SECRET;
use crate::input::{Dictionary, Input};

#[rustfmt::skip]
const DICTIONARY: Dictionary = Dictionary {
    keys: &["error", "Error", "code", "message", "Message", "details", "target", "error_description", "error_codes"],
    words: &[
        "SubscriptionNotFound", "InvalidSubscriptionId", "InvalidResourceType", "OperationNotAllowed", "RetryableError",
        "TooManyRequests", "could not be found", "quota", "in progress", "AADSTS7000215:", "Trace ID:", SECRET,
        " https://arm.test/op?t=1&s=SÏGNED ", "?", "=", "é", " ", "\n", "\u{1b}[2J", "\u{9b}", "\u{2028}",
    ],
    samples: &[
        r#"{"code": "ResourceNotFound", "message": "It is not there."}"#,
        r#"[{"code": "QuotaExceeded", "details": [{"code": "Throttled"}]}]"#,
        "[7000215]",
    ],
};

pub(crate) fn target(input: &mut Input) {
    let status = *input.pick(&[400, 404, 429, 409, 401, 403, 408, 412, 302, 500, 503, 599]);
    let body = match input.below(4) {
        0 => input.object(&DICTIONARY).to_string(),
        1 => json!({"error": input.object(&DICTIONARY)}).to_string(),
        2 => {
            let long = input.text(DICTIONARY.words).repeat(input.below(64));
            json!({"code": long, "message": long, "error_description": long}).to_string()
        }
        _ => input.text(DICTIONARY.words),
    };
    let request = json!({"properties": {"osProfile": {"adminPassword": SECRET}}});
    let errors = capz_arm::fuzzing::errors(&request, status, body.as_bytes()).unwrap();
    let case = format!("{status} {body:?}: {errors:?}");

    for error in &errors {
        let (code, message) = (error.code(), error.message());
        let is_reason = code.starts_with(|c: char| c.is_ascii_alphabetic())
            && code.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        assert!(is_reason && code.len() <= 128, "{case}");
        assert!((1..=2001).contains(&message.chars().count()), "{case}");
        assert!(!message.contains(char::is_control), "{case}");
        assert!(
            !message.contains("SÏGNED") && !error.remedy().is_empty(),
            "{case}"
        );
    }

    assert!(!format!("{errors:?}").contains(SECRET), "{case}");
    let [refusal, login, failure] = errors;
    // A finalizer may be removed because of these two classifications, so they must never be wrong.
    let is_json =
        body.trim_ascii().is_empty() || serde_json::from_str::<serde_json::Value>(&body).is_ok();
    assert!(
        !refusal.is_not_found() || status == 404 && is_json,
        "{case}"
    );
    assert!(
        !refusal.is_subscription_missing() || (400..500).contains(&status),
        "{case}"
    );
    for other in [login, failure] {
        assert!(
            !other.is_not_found() && !other.is_subscription_missing(),
            "{case}"
        );
    }
    assert!(
        refusal.class() != Class::Throttled || status == 429,
        "{case}"
    );
}
