//! Azure Resource Health's opinion of a cluster.

use capz_api::names::condition::AZURE_RESOURCE_AVAILABLE;
use capz_arm::ArmId;
use capz_plan::kinds::aks::Health;
use capz_runtime::conditions::Severity;
use serde_json::Value;

use crate::credentials::Access;
use crate::driver::Run;
use crate::engine::hash;
use crate::lookup::Lookup;
use crate::stall::Problem;

const API_VERSION: &str = "2022-10-01";

pub(super) async fn check(
    run: &Run<'_>,
    access: &Access,
    cluster: &ArmId,
    lookup: &mut Lookup<Value>,
) -> Result<(), Problem> {
    let read = async {
        let id = cluster.provided("Microsoft.ResourceHealth/availabilityStatuses", "current")?;
        Ok::<_, capz_arm::Error>(
            access
                .client
                .get(&id, API_VERSION)
                .await?
                .unwrap_or_default(),
        )
    };
    let created = run
        .object
        .metadata
        .creation_timestamp
        .as_ref()
        .map(|time| time.0)
        .unwrap_or_default();
    let age = jiff::Timestamp::now()
        .duration_since(created)
        .unsigned_abs();
    let is_well = |answer: &Value| Health::of(answer, age) == Health::Available;
    let answer = lookup.until(run.ctx, run.pass, hash(&access.fingerprint), read, is_well);
    // A verdict that cannot be read is no outage.
    let answer =
        (answer.await).map_err(|unread| Problem::warning(unread.reason, unread.message))?;
    match Health::of(&answer, age) {
        Health::Available => Ok(()),
        Health::Doubtful { reason, message } => Err(Problem::warning(reason, message)),
        Health::Unavailable { reason, message } => Err(Problem::error(reason, message)),
    }
}

/// What this pass has heard from Azure, if that is that the cluster is down.
pub(super) fn outage(run: &Run) -> Option<Problem> {
    let found = run.condition(AZURE_RESOURCE_AVAILABLE)?;
    (found.severity == Some(Severity::Error)).then(|| Problem::error(&found.reason, &found.message))
}
