//! Blames a refused login on the identity and the Secret, and not on the resource that met it first.

use capz_api::aso::annotation::CREDENTIAL_FROM;
use capz_api::infrastructure::{Kind, non_empty};
use capz_json::text;
use capz_plan::kinds::aso::Credential;
use serde_json::Value;

use super::cause::Cause;

pub(super) const IDENTITY: &str = Kind::ClusterIdentity.name();

/// Whether a reason is Entra's, as in `AADSTS7000215`.
fn is_refused_login(reason: &str) -> bool {
    reason.starts_with("AADSTS") || reason == "LoginRefused"
}

/// `parts` are the Cluster's infrastructure and control plane. `find` gives an object by namespace, kind and
/// name.
pub(super) fn attribute(
    causes: &mut Vec<Cause>,
    namespace: &str,
    parts: &[Value],
    find: impl Fn([&str; 3]) -> Option<Value>,
) {
    let reference = parts
        .iter()
        .map(|it| &it["spec"]["identityRef"])
        .find(|it| it["name"].is_string());
    for cause in causes.iter_mut().filter(|it| is_refused_login(&it.reason)) {
        let secret = if let Some(reference) = reference {
            let (name, home) = (
                text(&reference["name"]),
                non_empty(text(&reference["namespace"])).unwrap_or(namespace),
            );
            cause.object = format!("{IDENTITY}/{name}");
            let secret = find([home, IDENTITY, name]).map(|it| it["spec"]["clientSecret"].clone());
            secret.and_then(|it| {
                Some(format!(
                    "{}/{}",
                    non_empty(text(&it["namespace"])).unwrap_or(home),
                    it["name"].as_str()?
                ))
            })
        } else {
            let (kind, name) = cause.object.split_once('/').unwrap_or_default();
            let Some(object) =
                find([namespace, kind, name]).filter(|_| Kind::named(kind).is_none())
            else {
                continue;
            };
            let name = object["metadata"]["annotations"][CREDENTIAL_FROM]
                .as_str()
                .unwrap_or(Credential::NAMESPACE_SECRET);
            cause.object = format!("Secret/{name}");
            Some(format!("{namespace}/{name}"))
        };
        cause.id = None;
        // An owner's message starts with the object that reported to it.
        if let Some(at) = cause.problem.find("could not sign in") {
            cause.problem.drain(..at);
        }
        if let Some((remedy, secret)) = cause.remedy.as_mut().zip(secret) {
            *remedy = remedy.replace("the identity's Secret", &format!("the Secret {secret}"));
        }
    }
    causes.dedup_by(|a, b| {
        is_refused_login(&a.reason) && (&a.object, &a.reason) == (&b.object, &b.reason)
    });
}
