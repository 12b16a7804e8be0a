//! Checks that the manager signs in by workload identity.

use anyhow::ensure;
use capz_simulator::Login;
use serde_json::json;

use super::azure::Azure;
use super::management::Management;
use super::manager;

/// What a federated credential must name, by `docs/install.md`.
const SUBJECT: &str = "system:serviceaccount:capz-system:capz-manager";
const AUDIENCE: &str = "api://AzureADTokenExchange";

/// Every login so far was federated, and one had the token that was made for the leader's pod.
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
    let uid = &manager::pod(management, &leader).await?["metadata"]["uid"];
    let mut granted = logins.iter().filter(|login| login.granted);
    ensure!(
        granted.any(|login| login.claims["kubernetes.io"]["pod"]["uid"] == *uid),
        "no login had a token of the pod {leader}"
    );
    Ok(())
}
