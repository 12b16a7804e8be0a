//! Writes the status of an ASO object.

use std::sync::Arc;
use std::time::Duration;

use capz_api::conditions::Reason;
use capz_api::names::condition::READY;
use capz_plan::conditions::Readiness;
use capz_plan::kinds::aso::{self as planner, ReadyChange};
use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Operator;
use crate::error::to_condition;

/// The status that a pass reports. Without `fields`, the stored fields are kept.
pub(super) struct Status {
    pub(super) ready: Readiness,
    pub(super) fields: Option<Value>,
    /// The message of a true condition: what is not as the spec says, and is left so.
    pub(super) remaining: Vec<String>,
}

/// The first status of a generated object while it only says that work has begun, with the time when it is
/// due. A quick creation is then reported with one write.
#[derive(Default)]
pub(super) struct FirstProgress(Option<Box<(Status, Instant)>>);

impl FirstProgress {
    pub(super) fn is_pending(&self) -> bool {
        self.0.is_some()
    }

    /// The status to write now, given the one that the pass has found. `delay` is zero unless the object
    /// is generated and has no status.
    pub(super) fn pass_on(
        &mut self,
        pass: &ReconcileContext,
        found: Option<Status>,
        delay: Duration,
    ) -> Option<Status> {
        let (earlier, due) = self.0.take().map(|pending| *pending).unzip();
        let due = due.unwrap_or_else(|| Instant::now() + delay);
        let status = found.or(earlier)?;
        let is_progress = matches!(&status.ready, Err(why) if why.reason == Reason::Reconciling);
        if !is_progress || delay.is_zero() || due <= Instant::now() {
            return Some(status);
        }
        pass.wake_at(due);
        self.0 = Some(Box::new((status, due)));
        None
    }
}

/// The stored status without its conditions.
pub(super) fn fields_of(object: &Object) -> Value {
    let mut status = object.field("status");
    if let Value::Object(fields) = &mut status {
        fields.remove("conditions");
    }
    status
}

impl Operator {
    /// Writes the status and the Ready condition, with an event for a new error.
    pub(super) async fn report(
        &self,
        object: &Arc<Object>,
        mut conditions: Conditions,
        status: Status,
    ) -> Result<Arc<Object>, Error> {
        let before = conditions
            .current(READY)
            .filter(|it| !it.is_true())
            .map(|it| it.reason.clone());
        if let Some(ReadyChange {
            ready,
            is_new_error,
        }) = planner::ready_change(before.as_deref(), status.ready)
        {
            let condition = match ready {
                Ok(()) => Condition::new(READY, true, Reason::Succeeded.as_str())
                    .with_message(&status.remaining.join("; ")),
                not_ready => to_condition(READY, &not_ready),
            };
            if is_new_error {
                self.ctx
                    .events
                    .warning(object, &condition.reason, &condition.message)
                    .await;
            }
            conditions.set(condition);
        }
        let conditions = json!({"conditions": conditions});
        match status.fields {
            None => self.cache.patch_status(object, &conditions).await,
            Some(mut fields) => {
                capz_json::combine(&mut fields, conditions);
                self.cache.set_status(object, &fields).await
            }
        }
    }
}
