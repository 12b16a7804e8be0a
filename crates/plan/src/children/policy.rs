//! The reconcile policy of a generated object. It starts as `skip`, so that Azure is only read
//! until the resource has proved to be missing or ours.

use capz_api::aso::annotation::{RECONCILE_POLICY, RESOURCE_ID};
use capz_api::aso::{Policy, Ready, Reason};
use capz_api::names::annotation::PRE_PAUSE_POLICY;
use serde_json::{Value, json};

use super::GENERATED;
use crate::direct::is_tagged;

/// The policy to give an object, if it needs another. `adoptable` says whether a resource that
/// exists already would be ours.
pub fn policy(existing: &Value, adoptable: bool) -> Option<Policy> {
    let ready = Ready::of(existing).filter(|ready| ready.current)?;
    let missing = ready.has_reason(Reason::AzureResourceNotFound);
    let ours = adoptable && ready.ready;
    (Policy::of(existing) == Some(Policy::Skip) && (missing || ours)).then_some(Policy::Manage)
}

/// Whether the object's `skip` is the one that it starts with, and not a user's choice or a pause.
pub fn is_on_trial(existing: &Value) -> bool {
    let annotations = &existing["metadata"]["annotations"];
    let generated = annotations[GENERATED].as_str();
    Policy::of(existing) == Some(Policy::Skip)
        && annotations[PRE_PAUSE_POLICY].is_null()
        && generated.is_some_and(|fields| !fields.contains(RECONCILE_POLICY))
}

/// Whether the object has come from another management cluster or a backup, and its status has yet
/// to be read anew. A plan made without it could undo what Azure added or scaled.
pub fn awaits_status(existing: &Value) -> bool {
    existing["metadata"]["annotations"][RESOURCE_ID].is_string() && Ready::of(existing).is_none()
}

/// Whether Azure shows the object's resource with the ownership tag of `cluster`.
pub fn is_owned(object: &Value, cluster: &str) -> bool {
    is_tagged(&object["status"], cluster)
}

/// The patch that sets a policy.
pub fn with_policy(policy: Policy) -> Value {
    json!({"metadata": {"annotations": {RECONCILE_POLICY: policy.as_str()}}})
}

/// The patch that takes an object out of the operator's hands, and remembers its policy.
pub fn pause(existing: &Value) -> Value {
    let annotations = &existing["metadata"]["annotations"];
    let earlier = annotations[PRE_PAUSE_POLICY]
        .as_str()
        .or(annotations[RECONCILE_POLICY].as_str());
    json!({"metadata": {"annotations": {
        RECONCILE_POLICY: Policy::Skip.as_str(),
        PRE_PAUSE_POLICY: earlier.unwrap_or_default(),
    }}})
}

/// The patch that undoes [`pause`], if the object is paused.
pub fn resume(existing: &Value) -> Option<Value> {
    let earlier = existing["metadata"]["annotations"][PRE_PAUSE_POLICY].as_str()?;
    let policy = Some(earlier).filter(|policy| !policy.is_empty());
    Some(json!({"metadata": {"annotations": {RECONCILE_POLICY: policy, PRE_PAUSE_POLICY: null}}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::children::recorded;

    fn object(policy: &str, status: &str, reason: &str) -> Value {
        json!({
            "metadata": {"generation": 1, "annotations": {RECONCILE_POLICY: policy}},
            "status": {"conditions": [{"type": "Ready", "status": status, "reason": reason, "observedGeneration": 1}]},
        })
    }

    #[test]
    fn only_a_missing_or_an_own_resource_is_managed() {
        let decide = |object: Value, adoptable| policy(&object, adoptable);
        assert_eq!(
            decide(object("skip", "False", "AzureResourceNotFound"), false),
            Some(Policy::Manage)
        );
        assert_eq!(
            decide(object("skip", "True", "Succeeded"), true),
            Some(Policy::Manage)
        );
        assert_eq!(decide(object("skip", "True", "Succeeded"), false), None);
        assert_eq!(
            decide(object("skip", "False", "AuthorizationFailed"), true),
            None
        );
        assert_eq!(
            decide(object("detach-on-delete", "True", "Succeeded"), true),
            None
        );
    }

    #[test]
    fn only_the_skip_that_an_owner_starts_with_is_a_trial() {
        let with = |mut object: Value, patch: Value| {
            json_patch::merge(&mut object, &patch);
            object
        };
        let skip = || with_policy(Policy::Skip);
        let new = with(recorded(&json!({"spec": {}})), skip());
        assert!(is_on_trial(&new));
        assert!(!is_on_trial(&with(new.clone(), pause(&new))));
        assert!(!is_on_trial(&with(new, with_policy(Policy::Manage))));
        assert!(!is_on_trial(&recorded(&skip())));
        assert!(!is_on_trial(&skip()));
    }

    #[test]
    fn pausing_twice_and_resuming_gives_the_earlier_policy_back() {
        for annotations in [
            json!({}),
            json!({RECONCILE_POLICY: "skip"}),
            json!({RECONCILE_POLICY: "detach-on-delete"}),
        ] {
            let before = json!({"metadata": {"annotations": annotations}});
            let mut object = before.clone();
            for _ in 0..2 {
                let patch = pause(&object);
                json_patch::merge(&mut object, &patch);
                assert_eq!(Policy::of(&object), Some(Policy::Skip));
            }
            let patch = resume(&object).unwrap();
            json_patch::merge(&mut object, &patch);
            assert_eq!(object, before);
        }
    }
}
