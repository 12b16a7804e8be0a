//! The condition that reports a reconcile loop. It exists only while the loop lasts.

use serde_json::{Value, json};

use super::{Finding, subject};
use crate::conditions::{Condition, Conditions, Severity};
use crate::{Cache, Error, Key};

/// This condition does not affect `Ready`, because Cluster API replaces machines that are not ready.
const SETTLED: &str = "Settled";

/// Sets or removes the condition. One that another controller of the object has set is left alone.
pub(crate) async fn publish(
    cache: &Cache,
    key: &Key,
    controller: &str,
    finding: Option<&Finding>,
) -> Result<(), Error> {
    let object = cache.peek(&key.namespace, &key.name);
    let Some(object) = object.filter(|object| finding.is_some() || object.mentions(SETTLED)) else {
        return Ok(());
    };
    let status = object.field("status");
    // Leave out `observedGeneration`, since a loop may increase the generation on each pass.
    let mut settled = Conditions::of_status(&status, None);
    let old = settled.get(SETTLED);
    if old.is_some_and(|old| !old.message.starts_with(&subject(controller))) {
        return Ok(());
    }
    settled.retain(|old| old.type_ == SETTLED && finding.is_some());
    if let Some(finding) = finding {
        let condition = Condition::new(SETTLED, false, finding.reason());
        let condition = condition.with_severity(Severity::Warning);
        settled.set(condition.with_message(&finding.message(controller)));
    }
    let stored = capz_json::items(&status["conditions"]);
    let others = stored.filter(|old| old["type"] != SETTLED).cloned();
    let all: Vec<Value> = others.chain(settled.iter().map(|it| json!(it))).collect();
    let patch = json!({"conditions": (!all.is_empty()).then_some(all)});
    cache.patch_shared_status(&object, &patch).await.map(drop)
}
