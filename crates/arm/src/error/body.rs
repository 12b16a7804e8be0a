//! Reading Resource Manager's error bodies, whatever their shape.

use reqwest::StatusCode;
use serde_json::Value;

use super::{Error, ErrorKind, classes, text};
use crate::http::Response;

/// Enough to find the cause among a deployment's worth of details.
const MAX_PARTS: usize = 16;

/// An ARM error body, flattened: the outer error first, then its details, depth first.
#[derive(Debug, Default)]
pub(crate) struct ArmErrorBody {
    parts: Vec<Part>,
    /// Whether the body lacked the `error` wrapper, as the errors of AKS itself do.
    pub(super) bare: bool,
}

#[derive(Debug, Default)]
struct Part {
    code: String,
    message: String,
    target: String,
}

impl ArmErrorBody {
    /// Reads `{"error": {..}}` or, as AKS sends it, the same without the wrapper.
    pub(crate) fn from_body(body: &Value) -> Self {
        let wrapped = Some(field(body, "error")).filter(|error| error.is_object());
        let mut error_body = Self {
            parts: Vec::new(),
            bare: wrapped.is_none(),
        };
        error_body.add(wrapped.unwrap_or(body));
        error_body
    }

    pub(crate) fn from_response(response: &Response) -> Self {
        let mut error_body = Self::from_body(&response.json().unwrap_or_default());
        if let Some(code) = response.header("x-ms-error-code")
            && let Some(outer) = error_body.parts.first_mut()
        {
            code.clone_into(&mut outer.code);
        }
        error_body
    }

    fn add(&mut self, error: &Value) {
        if self.parts.len() == MAX_PARTS {
            return;
        }
        let text = |name| field(error, name).as_str().unwrap_or_default().to_owned();
        self.parts.push(Part {
            // One provider spells its code "Subscription Not Registered".
            code: text("code").replace(' ', ""),
            message: text("message"),
            target: text("target"),
        });
        for detail in field(error, "details").as_array().into_iter().flatten() {
            self.add(detail);
        }
    }

    /// Whether any part has one of `codes`.
    pub(crate) fn has(&self, codes: &[&str]) -> bool {
        self.codes()
            .any(|found| codes.iter().any(|code| found.eq_ignore_ascii_case(code)))
    }

    /// Whether any part's message holds `phrase`, which is given in lower case.
    pub(super) fn mentions(&self, phrase: &str) -> bool {
        self.parts
            .iter()
            .any(|part| part.message.to_ascii_lowercase().contains(phrase))
    }

    pub(super) fn codes(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| part.code.as_str())
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| part.target.as_str())
    }

    /// The error for a refused request, which held `secrets`.
    pub(crate) fn refusal(&self, response: &Response, secrets: &[&str]) -> Error {
        let status = response.status;
        let code = status.canonical_reason().unwrap_or_default();
        let error = self
            .error(Some(status), code, &format!("HTTP {status}"), secrets)
            .with_status(status)
            .with_retry_after(response.retry_after());
        if self.has(classes::NO_SUBSCRIPTION) {
            // A provider that is not registered uses the same code for a subscription that does exist.
            // Resource Manager's own response is known by a header or by its wording.
            let from_gateway = response.header("x-ms-failure-cause") == Some("gateway")
                || self.mentions("could not be found");
            let proven = match error.code() {
                "InvalidSubscriptionId" => true,
                "SubscriptionNotFound" => from_gateway,
                _ => false,
            };
            if proven && status.is_client_error() {
                return error.with_kind(ErrorKind::NoSubscription);
            }
        } else if status == StatusCode::NOT_FOUND {
            // An HTML 404 comes from a proxy, and an unknown type does not prove the resource absent.
            if response.json().is_ok() && !self.has(classes::UNKNOWN_API) {
                return error.with_kind(ErrorKind::NotFound);
            }
        }
        error
    }

    /// The error for an operation that ended in `state`, and whose request held `secrets`.
    pub(crate) fn failure(&self, state: &str, secrets: &[&str]) -> Error {
        let code = match state.eq_ignore_ascii_case("Failed") {
            true => "OperationFailed",
            false => "Canceled",
        };
        let message = format!("the operation ended as {state}");
        self.error(None, code, &message, secrets)
            .with_kind(ErrorKind::OperationFailed)
    }

    fn error(
        &self,
        status: Option<StatusCode>,
        default_code: &str,
        default_message: &str,
        secrets: &[&str],
    ) -> Error {
        let code = self.codes().find_map(text::reason);
        let code = code.as_deref().unwrap_or(default_code);
        let (class, remedy) = classes::classify(self, code, status);
        let message = self.message().unwrap_or_else(|| default_message.to_owned());
        Error::new(class, code, &text::masked(&message, secrets), remedy)
    }

    fn message(&self) -> Option<String> {
        let (outer, details) = self.parts.split_first()?;
        let mut message = outer.message.clone();
        for detail in details.iter().filter(|part| part.message != outer.message) {
            match (&*detail.code, &*detail.message) {
                ("", "") => {}
                ("", text) | (text, "") => message.extend([" (", text, ")"]),
                (code, text) => message.extend([" (", code, ": ", text, ")"]),
            }
        }
        message.contains(char::is_alphanumeric).then_some(message)
    }
}

/// Looks up a field without regard to case, since some providers capitalise the names. A missing
/// field is null.
fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    let found = fields.find(|(key, _)| key.eq_ignore_ascii_case(name));
    found.map_or(&Value::Null, |(_, value)| value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::Class::{NeedsSpecChange, NeedsUser, RetryLater, RetrySoon, Throttled};

    fn refusal(response: &Response) -> Error {
        ArmErrorBody::from_response(response).refusal(response, &[])
    }

    #[test]
    fn codes_statuses_and_wording_decide_the_class() {
        for (status, code, message, class) in [
            (400, "InvalidResourceReference", "", RetrySoon),
            (400, "propertychangenotallowed", "", NeedsSpecChange),
            (400, "NeverHeardOf", "", NeedsUser),
            (400, "InUseSubnetCannotBeDeleted", "", RetryLater),
            (
                409,
                "OperationNotAllowed",
                "It results in exceeding approved Total Regional Cores quota.",
                NeedsUser,
            ),
            (
                409,
                "OperationNotAllowed",
                "There's an in progress upgrade operation.",
                RetrySoon,
            ),
            (
                409,
                "OperationNotAllowed",
                "The VM is marked for deletion.",
                RetryLater,
            ),
            (429, "OperationNotAllowed", "", Throttled),
            (412, "", "", RetrySoon),
            (403, "", "", NeedsUser),
            (503, "", "", RetrySoon),
        ] {
            let response = Response::of(
                status,
                &[],
                json!({"error": {"code": code, "message": message}}),
            );
            assert_eq!(
                refusal(&response).class(),
                class,
                "{status} {code} {message}"
            );
        }
    }

    #[test]
    fn every_shape_of_body_gives_a_code_and_a_message() {
        let detailed = json!({"error": {"code": "Outer", "message": "Failed.", "details": [{"code": "Inner", "message": "Why."}]}});
        for (response, text) in [
            (
                Response::of(400, &[], detailed),
                "Outer: Failed. (Inner: Why.)",
            ),
            (
                Response::of(
                    400,
                    &[],
                    json!({"code": "Bare", "message": "From AKS.", "details": null}),
                ),
                "Bare: From AKS.",
            ),
            (
                Response::of(
                    400,
                    &[],
                    json!({"Error": {"Code": "Odd code!", "Message": "Two\nlines."}}),
                ),
                "Oddcode: Two lines.",
            ),
            (
                Response::of(
                    400,
                    &[("x-ms-error-code", "Header")],
                    json!({"code": "Body", "message": "M"}),
                ),
                "Header: M",
            ),
            (
                Response::of(429, &[], json!({"error": {"code": "429", "message": "M"}})),
                "TooManyRequests: M",
            ),
            (
                Response::of(500, &[], "<html>Oops</html>"),
                "InternalServerError: HTTP 500 Internal Server Error",
            ),
        ] {
            assert_eq!(refusal(&response).to_string(), text);
        }
    }

    #[test]
    fn a_detail_can_hold_the_real_cause() {
        let body = json!({"status": "Failed", "error": {"code": "CreateVMSSAgentPoolFailed", "details": [{"code": "SubnetIsFull"}]}});
        let error = ArmErrorBody::from_body(&body).failure("Failed", &[]);
        assert_eq!(
            (error.code(), error.class()),
            ("CreateVMSSAgentPoolFailed", NeedsUser)
        );
    }

    /// JSON that is often nearly an error body.
    fn body() -> impl Strategy<Value = Value> {
        let text = prop_oneof![
            any::<String>(),
            "[a-zé\n ]{0,2500}",
            Just("see https://arm.test/op?t=1&s=SIGNED".to_owned())
        ];
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec(("error|code|message|details|target", inner), 0..6)
                    .prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_response_gives_an_error_fit_for_a_condition(status in 300..600_u16, body in body(), cut in any::<Option<u8>>()) {
            let mut response = Response::of(status, &[], body);
            response.body.truncate(cut.map_or(usize::MAX, usize::from));
            let error = refusal(&response);

            prop_assert!(error.code().starts_with(|c: char| c.is_ascii_alphabetic()));
            prop_assert!(error.code().len() <= 128 && error.code().chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
            prop_assert!((1..=2001).contains(&error.message().chars().count()));
            prop_assert!(!error.message().contains(char::is_control) && !error.message().contains("SIGNED"));
            prop_assert!(!error.is_not_found() || status == 404);
        }
    }
}
