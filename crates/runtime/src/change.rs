//! The tracing span that covers one change of one object, until the object has settled.
//!
//! A write to another object makes the writer's span the parent of that object's.
//! The link is kept in memory, since an annotation would cost a write and wake every watcher.

use tokio::time::Instant;
use tracing::{Id, Span};

use crate::conditions::Conditions;
use crate::{Key, Object};

/// The target of spans that belong in traces, and not in logs.
pub const TARGET: &str = "trace";
/// A span is exported only when it ends, so the span of an object that never settles ends after this.
const LONGEST: std::time::Duration = std::time::Duration::from_secs(60 * 60);

tokio::task_local! {
    static CURRENT: Current;
}

/// These spans are never entered. A connection that opened meanwhile would inherit one, and keep it
/// from ending, and so from being exported, for as long as it stayed open.
struct Current {
    change: Span,
    pass: Span,
    kind: smol_str::SmolStr,
    key: Key,
}

/// The span of one change, with the ID of the span whose write caused it.
pub(crate) struct Change {
    span: Span,
    cause: Option<Id>,
    began: Instant,
}

impl Change {
    /// The change that a pass over `object` belongs to: `ongoing`, unless there is a new `cause`.
    pub(crate) fn of(object: &Object, cause: Option<Span>, ongoing: Option<Self>) -> Self {
        let parent = cause.as_ref().and_then(Span::id);
        let ongoing = ongoing.filter(|change| {
            (parent.is_none() || parent == change.cause) && change.began.elapsed() < LONGEST
        });
        ongoing.unwrap_or_else(|| Self {
            span: tracing::info_span!(
                target: TARGET,
                parent: parent.clone(),
                "change",
                otel.name = object.kind.as_str(),
                k8s.namespace.name = object.namespace(),
                k8s.object.name = object.name(),
            ),
            cause: parent,
            began: Instant::now(),
        })
    }

    /// Runs a pass, whose writes then name this change as their cause.
    pub(crate) async fn during<T>(&self, object: &Object, pass: impl Future<Output = T>) -> T {
        let current = Current {
            change: self.span.clone(),
            pass: tracing::info_span!(target: TARGET, parent: &self.span, "reconcile"),
            kind: object.kind.clone(),
            key: object.key(),
        };
        CURRENT.scope(current, pass).await
    }

    /// Ends the change if `object` is gone or ready, or if tracing is off. An object without a Ready
    /// condition counts as ready once it asks for no requeue.
    pub(crate) fn unless_settled(
        self,
        wakes_again: bool,
        object: impl FnOnce() -> Option<std::sync::Arc<Object>>,
    ) -> Option<Self> {
        let object = (!self.span.is_disabled()).then(object)??;
        let conditions = Conditions::of(&object.value());
        let is_ready = match conditions.get("Ready") {
            Some(_) => conditions
                .current("Ready")
                .is_some_and(|ready| ready.is_true()),
            None => !wakes_again,
        };
        (object.is_deleting() || !is_ready).then_some(self)
    }
}

/// The span of the running change, if it is traced and this write goes to a different object.
pub(crate) fn cause(kind: &str, key: &Key) -> Option<Span> {
    let of_another = |current: &Current| {
        let is_another = (current.kind.as_str(), &current.key) != (kind, key);
        (is_another && !current.change.is_disabled()).then(|| current.change.clone())
    };
    CURRENT.try_with(of_another).ok().flatten()
}

/// The span of the running pass, as a parent for those of its requests.
pub fn pass_span() -> Span {
    CURRENT
        .try_with(|current| current.pass.clone())
        .unwrap_or_else(|_| Span::none())
}
