//! The condition that tells of a loop. It is there only while the loop lasts.

use serde_json::{Value, json};

use super::{Finding, subject};
use crate::conditions::{Condition, Conditions, Severity};
use crate::{Cache, Error, Key};

/// It is no part of `Ready`: Cluster API replaces machines that are not ready.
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
    // Without a generation, since a loop may raise that with each pass.
    let mut own = Conditions::of_status(&status, None);
    let held = own.get(SETTLED);
    if held.is_some_and(|held| !held.message.starts_with(&subject(controller))) {
        return Ok(());
    }
    own.retain(|held| held.type_ == SETTLED && finding.is_some());
    if let Some(finding) = finding {
        let condition = Condition::new(SETTLED, false, finding.reason());
        let condition = condition.with_severity(Severity::Warning);
        own.set(condition.with_message(&finding.message(controller)));
    }
    let stored = status["conditions"].as_array().into_iter().flatten();
    let others = stored.filter(|held| held["type"] != SETTLED).cloned();
    let all: Vec<Value> = others.chain(own.iter().map(|own| json!(own))).collect();
    let patch = json!({"conditions": (!all.is_empty()).then_some(all)});
    cache.patch_shared_status(&object, &patch).await.map(drop)
}
