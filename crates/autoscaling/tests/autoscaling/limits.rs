//! MachineAutoscalers on OpenShift.

use capz_autoscaling::Settings;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::openshift;
use crate::support::samples::machine_set;
use crate::support::*;

pub(crate) const READY: &str = "MachineAutoscalerReady";

pub(crate) fn limits(target: Value, min: i64, max: i64) -> Value {
    json!({"spec": {"minReplicas": min, "maxReplicas": max, "scaleTargetRef": target}})
}

/// Every limit that a group has, under whichever API's keys: `group:min`, `group:max`.
pub(crate) fn limits_of(group: &Value) -> Vec<String> {
    let all = group["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    let limits = all.filter_map(|(key, value)| {
        let (domain, end) = key.split_once("/cluster-api-autoscaler-node-group-")?;
        Some(format!("{domain}:{}={}", &end[..3], text(value)))
    });
    limits.collect()
}

async fn until_limits(admin: &Actor, set: &str, range: Option<(i64, i64)>) {
    for (kind, domain) in [
        (MAPI_SET, "machine.openshift.io"),
        (CAPI_SET, "cluster.x-k8s.io"),
    ] {
        let expected = range
            .iter()
            .flat_map(|(min, max)| [format!("{domain}:max={max}"), format!("{domain}:min={min}")]);
        let expected: Vec<_> = expected.collect();
        admin
            .until(kind, set, |group| limits_of(group) == expected)
            .await;
    }
}

#[tokio::test]
async fn limits_follow_authority_and_are_removed_with_their_autoscaler() {
    let world = openshift().await;
    let admin = world.admin();
    let reason = async |reason| admin.until_reason(LIMITS, "first", "Ready", reason).await;
    // It names the mirror, which does not exist yet.
    admin
        .create(LIMITS, "first", limits(CAPI_SET.reference("grow"), 0, 12))
        .await
        .unwrap();
    assert!(
        reason("FailedGetTarget")
            .await
            .contains("no MachineSet openshift-cluster-api/grow")
    );
    for set in ["grow", "next"] {
        admin
            .create(MAPI_SET, set, machine_set(set, 0))
            .await
            .unwrap();
    }
    reason(if has_openshifts_manifests() {
        "MirrorReadOnly"
    } else {
        READY
    })
    .await;
    until_limits(&admin, "grow", Some((0, 12))).await;

    // Either half, from either namespace, is the same target.
    let dry = world.admin().dry();
    for kind in [LIMITS, LIMITS.within(CAPI_SET.namespace)] {
        let second = limits(MAPI_SET.reference("grow"), 1, 2);
        let refusal = until(async || {
            dry.create(kind, "second", second.clone())
                .await
                .err()
                .ok_or("allowed".to_owned())
        })
        .await;
        assert!(
            refusal.contains("openshift-machine-api/first already has this target"),
            "{refusal}"
        );
    }
    admin
        .create(
            LIMITS.within("default"),
            "tenant",
            limits(MAPI_SET.reference("next"), 9, 9),
        )
        .await
        .unwrap();
    admin
        .until_reason(
            LIMITS.within("default"),
            "tenant",
            "Ready",
            "FailedValidation",
        )
        .await;

    admin
        .patch(LIMITS, "first", json!({"spec": {"minReplicas": 13}}))
        .await
        .unwrap();
    assert!(
        reason("FailedValidation")
            .await
            .starts_with("spec.minReplicas: 13")
    );
    until_limits(&admin, "grow", Some((0, 12))).await;

    admin.hand_over(MAPI_SET, "grow", "ClusterAPI").await;
    admin
        .patch(LIMITS, "first", json!({"spec": {"minReplicas": 1}}))
        .await
        .unwrap();
    until_limits(&admin, "grow", Some((1, 12))).await;

    admin
        .patch(LIMITS, "first", limits(MAPI_SET.reference("next"), 0, 3))
        .await
        .unwrap();
    until_limits(&admin, "grow", None).await;
    until_limits(&admin, "next", Some((0, 3))).await;

    // A newer autoscaler cannot see the mirror, and OpenShift's build needs none.
    for (image, expected, provider) in [
        (
            "images.test/ca:v1.36.0",
            "AutoscalerSkipsMirror",
            "clusterapi",
        ),
        ("images.test/ocp:4.22", READY, "openshift"),
    ] {
        let mut settings = Settings::default();
        settings.autoscaler.image = Some(image.to_owned());
        world.restart_with(settings);
        reason(expected).await;
        let flags = [
            format!("--cloud-provider={provider}"),
            image.to_owned(),
            "clusterapi:namespace=openshift-cluster-api".to_owned(),
        ];
        admin
            .until(DEPLOYMENT, "cluster-autoscaler-default", |found| {
                flags
                    .iter()
                    .all(|flag| found["spec"].to_string().contains(flag))
            })
            .await;
    }
    // The autoscaler's Cluster API support is enabled only while it has a group to scale.
    let is_off = |found: &Value| {
        found["spec"]
            .to_string()
            .contains("OPENSHIFT_CLUSTERAPI_DISABLE")
    };
    admin
        .until(DEPLOYMENT, "cluster-autoscaler-default", is_off)
        .await;
    admin.hand_over(MAPI_SET, "next", "ClusterAPI").await;
    admin
        .until(DEPLOYMENT, "cluster-autoscaler-default", |found| {
            !is_off(found)
        })
        .await;
    world.restart();

    admin.delete(LIMITS, "first", DeleteParams::default()).await;
    admin.until(LIMITS, "first", Value::is_null).await;
    until_limits(&admin, "next", None).await;
}
