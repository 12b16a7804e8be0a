//! The reconcile policy of a generated object. It starts as `skip`, so that Azure is only read
//! until the resource has proved to be missing or ours.

use capz_api::aso::annotation::{RECONCILE_POLICY, RESOURCE_ID};
use capz_api::aso::{Policy, Ready};
use capz_api::conditions::Reason;
use capz_api::names::annotation::{MAY_CREATE, OWNERSHIP, PRE_PAUSE_POLICY};
use serde_json::{Value, json};

use crate::ownership::object::{AsoObject, DETACHED};
use crate::ownership::{Basis, Evidence, IfMissing, Purpose};

/// The patch that records who owns the resource and sets the matching policy, once the object's status
/// shows the owner. `is_external` means that the service operator is not the built-in one, and so keeps
/// no ownership record itself.
pub fn ownership_patch(existing: &Value, evidence: &Evidence, is_external: bool) -> Option<Value> {
    let ready = Ready::of(existing).filter(|ready| ready.current)?;
    let (object, is_undecided) = (AsoObject(existing), has_initial_skip(existing));
    if !(is_undecided || is_external) {
        return None;
    }
    let (may_write, mut record) = if ready.has_reason(Reason::AzureResourceNotFound) {
        let is_left = evidence.if_missing(Purpose::Write) == IfMissing::Leave;
        if is_left || !is_undecided {
            return None;
        }
        let basis = if is_external {
            Basis::Creating
        } else {
            Basis::Missing
        };
        (true, basis.into())
    } else if object.exists() {
        let (ownership, record) = evidence.decide(&existing["status"]);
        (ownership.may_update(), record)
    } else {
        return None;
    };
    if is_external && record.basis.is_or_will_be_ours() {
        record.note_pools(&json!({"properties": existing["spec"]}));
    }
    // In all other cases the user chose the policy, and it is kept.
    let is_ours_to_set = is_undecided
        || object.claim().generated_by.is_some() && object.own_policy() == Some(Policy::Manage)
        || object.annotation(DETACHED).is_some()
        || object.own_policy().is_none();
    let mut patch = if is_ours_to_set {
        policy_patch(may_write, is_external)
    } else {
        json!({})
    };
    patch["metadata"]["annotations"][OWNERSHIP] = json!(record).to_string().into();
    Some(patch)
}

/// The patch that sets the policy for a writable or a read-only resource. An external operator would
/// delete the resource if its object were lost, so it gets `manage` only for a planned deletion.
pub fn policy_patch(may_write: bool, is_external: bool) -> Value {
    let policy = match (may_write, is_external) {
        (false, _) => Policy::Skip,
        (true, false) => Policy::Manage,
        (true, true) => Policy::DetachOnDelete,
    };
    let mark = (policy == Policy::DetachOnDelete).then_some("true");
    let annotations = json!({RECONCILE_POLICY: policy.as_str(), DETACHED: mark, MAY_CREATE: null});
    json!({"metadata": {"annotations": annotations}})
}

/// Makes `patch` remove a generated object's managed fields. Nobody uses server-side apply on it, and
/// they are a third of what the API server stores and parses for it.
pub fn drop_managed_fields(patch: &mut Value) {
    patch["metadata"]["managedFields"] = json!([{}]);
}

/// Whether the object still has its initial policy `skip`, as opposed to a user's choice or a pause.
pub fn has_initial_skip(existing: &Value) -> bool {
    let object = AsoObject(existing);
    object.is_owned() && object.has_initial_skip() && object.annotation(PRE_PAUSE_POLICY).is_none()
}

/// Whether the object was moved from another management cluster or restored from a backup, and has no
/// status yet. A plan made without the status could undo what Azure added or scaled.
pub fn awaits_status(existing: &Value) -> bool {
    existing["metadata"]["annotations"][RESOURCE_ID].is_string() && Ready::of(existing).is_none()
}

/// The patch that sets a policy.
pub fn with_policy(policy: Policy) -> Value {
    json!({"metadata": {"annotations": {RECONCILE_POLICY: policy.as_str()}}})
}

/// The patch that pauses an object: it sets the policy `skip`, and saves the current policy.
pub fn pause(existing: &Value) -> Value {
    let earlier = AsoObject(existing).unpaused_policy();
    json!({"metadata": {"annotations": {
        RECONCILE_POLICY: Policy::Skip.as_str(),
        PRE_PAUSE_POLICY: earlier.unwrap_or_default(),
    }}})
}

/// The patch that undoes [`pause`], if the object is paused.
pub fn resume(existing: &Value) -> Option<Value> {
    let earlier = AsoObject(existing).annotation(PRE_PAUSE_POLICY)?;
    let policy = Some(earlier).filter(|policy| !policy.is_empty());
    Some(json!({"metadata": {"annotations": {RECONCILE_POLICY: policy, PRE_PAUSE_POLICY: null}}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::children::recorded;
    use crate::ownership::{Claim, ClusterId};
    use capz_api::names::tag;

    const GROUP: &str = "/subscriptions/s/resourceGroups/g";

    /// The policy and the basis that an object with this policy and status is given.
    fn settled(
        policy: Policy,
        reason: &str,
        tags: Option<Value>,
        is_external: bool,
    ) -> Option<(Option<Policy>, Basis)> {
        let mut object = recorded(&json!({"spec": {}}));
        let condition = json!({"type": "Ready", "status": "False", "reason": reason});
        let status =
            json!({"conditions": [condition], "id": tags.as_ref().map(|_| GROUP), "tags": tags});
        for patch in [with_policy(policy), json!({"status": status})] {
            capz_json::merge(&mut object, &patch);
        }
        let claim = Claim {
            generated_by: Some(ClusterId::new("team", "fern")),
            ..Claim::default()
        };
        let (id, record) = (GROUP.parse().unwrap(), Basis::Unknown.into());
        let evidence = Evidence {
            id: &id,
            claim: &claim,
            record: &record,
            parent: None,
            earlier_claim: None,
        };
        let patch = ownership_patch(&object, &evidence, is_external)?;
        Some((Policy::of(&patch), AsoObject(&patch).record().basis))
    }

    #[test]
    fn only_a_missing_or_an_own_resource_is_managed() {
        use Policy::{DetachOnDelete, Manage, Skip};
        let ours = || Some(json!({tag::ownership("fern"): "owned"}));
        assert_eq!(
            settled(Skip, "AzureResourceNotFound", None, false),
            Some((Some(Manage), Basis::Missing))
        );
        assert_eq!(
            settled(Skip, "Succeeded", ours(), false),
            Some((Some(Manage), Basis::Tagged))
        );
        assert_eq!(
            settled(Skip, "Succeeded", Some(json!({})), false),
            Some((Some(Skip), Basis::Foreign))
        );
        assert_eq!(settled(Skip, "AuthorizationFailed", None, false), None);
        assert_eq!(settled(DetachOnDelete, "Succeeded", ours(), false), None);
    }

    #[test]
    fn an_external_operator_may_write_but_not_delete() {
        let settled = settled(Policy::Skip, "AzureResourceNotFound", None, true);
        assert_eq!(
            settled,
            Some((Some(Policy::DetachOnDelete), Basis::Creating))
        );
    }

    #[test]
    fn only_the_skip_that_an_owner_starts_with_is_a_trial() {
        let with = |mut object: Value, patch: Value| {
            capz_json::merge(&mut object, &patch);
            object
        };
        let skip = || with_policy(Policy::Skip);
        let new = with(recorded(&json!({"spec": {}})), skip());
        assert!(has_initial_skip(&new));
        assert!(!has_initial_skip(&with(new.clone(), pause(&new))));
        assert!(!has_initial_skip(&with(new, with_policy(Policy::Manage))));
        assert!(!has_initial_skip(&recorded(&skip())));
        assert!(!has_initial_skip(&skip()));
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
                capz_json::merge(&mut object, &patch);
                assert_eq!(Policy::of(&object), Some(Policy::Skip));
            }
            let patch = resume(&object).unwrap();
            capz_json::merge(&mut object, &patch);
            assert_eq!(object, before);
        }
    }
}
