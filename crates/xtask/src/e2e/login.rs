//! Checks that the manager signs in by workload identity.

use anyhow::ensure;
use capz_simulator::Login;
use serde_json::json;

use super::azure::Azure;
use super::management::{Management, POD};
use super::manager;

/// The subject that `docs/install.md` tells users to put in a federated credential.
const SUBJECT: &str = "system:serviceaccount:capz-system:capz-manager";
const AUDIENCE: &str = "api://AzureADTokenExchange";

/// Checks that every login so far was federated, and that one used the token of the leader's pod.
pub(super) async fn check(management: &Management, azure: &Azure) -> anyhow::Result<()> {
    let logins = azure.logins().await?;
    for login in &logins {
        let (kind, subject, audience) = (login.login, &login.claims["sub"], &login.claims["aud"]);
        ensure!(
            kind == Login::Assertion && subject == SUBJECT && *audience == json!([AUDIENCE]),
            "there was a login by {kind:?}, with the subject {subject} and the audience {audience}"
        );
    }
    let leader = manager::leader(management).await?.pod;
    let uid = &management.get(POD, manager::NAMESPACE, &leader).await?["metadata"]["uid"];
    let mut granted = logins.iter().filter(|login| login.granted);
    ensure!(
        granted.any(|login| login.claims["kubernetes.io"]["pod"]["uid"] == *uid),
        "no login had a token of the pod {leader}"
    );
    Ok(())
}
