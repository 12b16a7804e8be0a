//! An object of the service operator.

use capz_api::aso::Policy;
use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_api::names::annotation::{MAY_CREATE, OWNER, OWNERSHIP, PRE_PAUSE_POLICY};
use capz_plan::children::{CLUSTER_DELETING, GENERATED};
use capz_plan::kinds::aso::{self, Input, Next};
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy};
use capz_plan::ownership::{Basis, OwnershipRecord};

use super::*;

fn annotated(annotations: Value) -> Value {
    json!({"kind": "VirtualNetwork", "metadata": {"namespace": "default", "name": "n", "annotations": annotations}})
}

fn generated(cluster: &str, policy: &str, basis: Basis) -> Value {
    let owner = json!({"kind": "AzureCluster", "name": cluster, "cluster": cluster});
    annotated(
        json!({GENERATED: "{}", OWNER: owner.to_string(), RECONCILE_POLICY: policy, OWNERSHIP: json!(OwnershipRecord::from(basis)).to_string()}),
    )
}

fn plan_with(object: &Value, parent: Option<&Value>, policy: Policy) -> aso::Plan {
    let default_policy = &DefaultPolicy {
        policy,
        source: "the manager".to_owned(),
    };
    aso::plan(&Input {
        object: AsoObject(object),
        parent: parent.map(AsoObject),
        default_policy,
    })
}

fn after(object: &Value, outcome: Outcome) -> Next {
    let id = format!("{}/Microsoft.Network/virtualNetworks/n", world::GROUP)
        .parse()
        .unwrap();
    plan_with(object, None, Policy::Manage).after(&id, outcome, || None)
}

#[test]
fn a_users_policy_overrides_the_default_and_an_owners_does_not() {
    for (object, default, purpose) in [
        (annotated(json!({})), Policy::Manage, Purpose::Write),
        (annotated(json!({})), Policy::Skip, Purpose::Read),
        (
            annotated(json!({RECONCILE_POLICY: "skip"})),
            Policy::Manage,
            Purpose::Read,
        ),
        (
            annotated(json!({RECONCILE_POLICY: "manage"})),
            Policy::Skip,
            Purpose::Write,
        ),
        (
            generated("fern", "manage", Basis::Created),
            Policy::Skip,
            Purpose::Read,
        ),
    ] {
        assert_eq!(
            plan_with(&object, None, default).purpose,
            purpose,
            "{object}"
        );
    }
}

#[test]
fn nothing_is_written_once_the_object_or_its_parent_is_ending() {
    let (living, ending) = (
        annotated(json!({})),
        annotated(json!({CLUSTER_DELETING: "true"})),
    );
    let is_held = |object, parent| {
        plan_with(object, Some(parent), Policy::Manage)
            .hold
            .is_some()
    };
    assert_eq!(
        [
            is_held(&living, &living),
            is_held(&ending, &living),
            is_held(&living, &ending)
        ],
        [false, true, true]
    );
}

#[test]
fn a_parents_record_counts_only_in_the_same_cluster() {
    let object = generated("fern", "skip", Basis::Unknown);
    let parent = |cluster| {
        plan_with(
            &object,
            Some(&generated(cluster, "manage", Basis::Created)),
            Policy::Manage,
        )
        .parent
    };
    assert_eq!(
        [parent("fern"), parent("oak")],
        [Some(Basis::Created.into()), None]
    );
}

#[test]
fn the_operator_ends_an_initial_skip_only_if_the_owner_and_the_user_let_it() {
    let may_end = |basis, extra: &[&str], default| {
        let mut object = generated("fern", "skip", basis);
        for key in extra {
            object["metadata"]["annotations"][key] = "skip".into();
        }
        plan_with(&object, None, default).may_end_initial_skip
    };
    let (new, manage) = (Basis::Unknown, Policy::Manage);
    assert!(may_end(new, &[MAY_CREATE], manage));
    assert!(!may_end(new, &[], manage));
    assert!(!may_end(new, &[MAY_CREATE], Policy::Skip));
    assert!(!may_end(new, &[MAY_CREATE, PRE_PAUSE_POLICY], manage));
    assert!(!may_end(new, &[MAY_CREATE, CLUSTER_DELETING], manage));
    assert!(!may_end(Basis::Foreign, &[MAY_CREATE], manage));
    assert!(!may_end(Basis::Created, &[MAY_CREATE], manage));
}

#[test]
fn a_missing_resource_awaits_the_owner_only_while_the_object_is_on_trial() {
    for (object, has_initial_skip) in [
        (generated("fern", "skip", Basis::Unknown), true),
        (annotated(json!({RECONCILE_POLICY: "skip"})), false),
    ] {
        let Next::NoResource { why, awaits_owner } = after(&object, Outcome::Absent) else {
            panic!("{object} has no resource")
        };
        assert_eq!(
            (why.reason, awaits_owner),
            (Reason::AzureResourceNotFound, has_initial_skip)
        );
    }
}

#[test]
fn secrets_are_exported_only_from_a_settled_resource_of_ours() {
    let object = annotated(json!({}));
    assert_eq!(after(&object, Outcome::Settled), Next::Export);
    assert_eq!(
        after(&object, Outcome::Working("busy".to_owned())),
        Next::NotReady(NotReady::info(Reason::Reconciling, "busy"))
    );
    assert_eq!(
        after(&object, Outcome::NameTaken("taken".to_owned())),
        Next::NoResource {
            why: NotReady::error(Reason::NameTaken, "taken"),
            awaits_owner: false
        }
    );
}

#[test]
fn the_finalizer_stays_until_the_resource_is_gone_or_spared() {
    let mut object = annotated(json!({}));
    object["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    assert_eq!(
        plan_with(&object, None, Policy::Manage).purpose,
        Purpose::Delete
    );
    assert_eq!(
        after(&object, Outcome::Working("busy".to_owned())),
        Next::NotReady(NotReady::info(Reason::Deleting, "busy"))
    );
    assert_eq!(after(&object, Outcome::Absent), Next::RemoveFinalizer);
    assert_eq!(
        after(&object, Outcome::Spared(Spared::NotOurs)),
        Next::Spare(Spared::NotOurs)
    );
}
