//! The objects that the manager needs in its cluster, under upstream's names.

pub mod inventory;
pub mod openshift;
mod rbac;
pub mod settings;
mod workload;

use std::ops::RangeInclusive;

use capz_api::admission::{self, OwnUpdates, Stage};
use capz_api::aso;
use capz_api::names::annotation::DELETION_PROTECTION;
use capz_api::names::label::CLUSTERCTL;
use serde_json::{Value, json};

use crate::context::FIELD_MANAGER;
pub use rbac::subject;
pub(crate) use workload::{CONTAINER, SUBSCRIPTION_SECRET, is_ours, runs_us};
pub use workload::{DEPLOYMENT, Workload, disruption_budget};

pub const NAMESPACE: &str = "capz-system";
/// The provider's name in clusterctl's labels and folders.
pub const PROVIDER: &str = "infrastructure-azure";
/// Upstream's name for the leader Lease, so that the two never lead at once during a takeover.
pub const LEASE: &str = "controller-leader-election-capz";
/// The minor versions of upstream's 1.x that can be taken over.
pub const UPSTREAM_MINORS: RangeInclusive<u64> = 17..=28;
/// Where the manager finds its serving certificate.
pub const CERTIFICATES: &str = "/tmp/k8s-webhook-server/serving-certs";
pub(crate) const ACCOUNT: &str = "capz-manager";
pub(crate) const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";
const SERVICE: &str = "capz-webhook-service";
const CERTIFICATE: &str = "capz-serving-cert";
/// A CEL match condition that keeps updates of metadata alone from calling a webhook.
const SPEC_CHANGES: &str = "oldObject == null || !has(oldObject.spec) || !has(object.spec) || object.spec != oldObject.spec";
/// A CEL condition that recognises `kubectl replace`, even where it leaves the spec as it is.
const IS_REPLACED: &str = "has(oldObject.metadata.finalizers) && !has(object.metadata.finalizers) && object.metadata.?annotations != oldObject.metadata.?annotations";

/// Namespace, ServiceAccount, RBAC, CRDs and webhook configurations. With an external service
/// operator, ASO's CRDs and webhooks are that operator's to install.
pub fn objects(external_operator: bool) -> Vec<Value> {
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": NAMESPACE, "name": ACCOUNT}}),
    ];
    objects.extend(rbac::objects());
    objects.extend(capz_api::crds().iter().map(|crd| json!(crd)));
    if !external_operator {
        objects.extend(aso::crds().iter().map(|crd| json!(crd)));
    }
    objects.push(webhook_configuration(Stage::Mutate, external_operator));
    objects.push(webhook_configuration(Stage::Validate, external_operator));
    objects.iter_mut().for_each(label);
    objects
}

/// Labels an object as clusterctl would, without which `clusterctl move` overlooks a CRD's objects and
/// `clusterctl upgrade` a Deployment. It says whose a CRD is, and asks cert-manager to inject the CA into
/// whatever calls a webhook.
pub fn label(object: &mut Value) {
    let mut metadata = json!({"labels": {CLUSTERCTL: "", PROVIDER_LABEL: PROVIDER}});
    if object["kind"] == "CustomResourceDefinition" {
        metadata["labels"][aso::label::SERVED_BY] = aso::label::BUILT_IN.into();
    }
    if object.get("webhooks").is_some() || object.pointer("/spec/conversion/webhook").is_some() {
        metadata["annotations"] =
            json!({"cert-manager.io/inject-ca-from": format!("{NAMESPACE}/{CERTIFICATE}")});
    }
    capz_json::merge(&mut object["metadata"], &metadata);
}

fn webhook_configuration(stage: Stage, external_operator: bool) -> Value {
    let (kind, name) = match stage {
        Stage::Mutate => ("MutatingWebhookConfiguration", "mutating"),
        Stage::Validate => ("ValidatingWebhookConfiguration", "validating"),
    };
    let name = format!("capz-{name}-webhook-configuration");
    let webhooks = admission::webhooks(external_operator)
        .into_iter()
        .filter(|webhook| webhook.stage == stage);
    let webhooks = webhooks.map(|webhook| {
        let edits = webhook.annotations.iter().map(|key| {
            let path = format!("metadata.?annotations[?'{key}']");
            format!(" || object.{path} != oldObject.{path}")
        });
        let replaced = (stage == Stage::Mutate).then(|| format!(" || {IS_REPLACED}"));
        let expression = format!("{SPEC_CHANGES}{}", edits.chain(replaced).collect::<String>());
        let condition = json!({"name": "spec-changes", "expression": expression});
        let of_others = format!(
            "request.operation != 'UPDATE' || request.userInfo.username != 'system:serviceaccount:{NAMESPACE}:{ACCOUNT}' \
             || !has(request.options.fieldManager) || request.options.fieldManager != '{FIELD_MANAGER}'"
        );
        let needed = match webhook.own_updates {
            OwnUpdates::All => None,
            OwnUpdates::OfSpec => Some(format!("{of_others} || {SPEC_CHANGES}")),
            OwnUpdates::None => Some(of_others),
        };
        let needed = needed.map(|it| json!({"name": "not-own-update", "expression": it}));
        let conditions = webhook.is_for_spec_only.then_some(condition).into_iter().chain(needed);
        json!({
            "name": webhook.name,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "matchConditions": Vec::from_iter(conditions),
            "failurePolicy": "Fail",
            "clientConfig": {"service": {"namespace": NAMESPACE, "name": SERVICE, "path": webhook.path}},
            "rules": [{"apiGroups": [webhook.group], "apiVersions": ["*"], "resources": [webhook.plural], "operations": webhook.operations}],
        })
    });
    let mut webhooks = Vec::from_iter(webhooks);
    if stage == Stage::Validate {
        webhooks.extend(deletion_protection());
    }
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": webhooks})
}

/// The webhooks for deletion protection. While the manager is down, neither blocks the deletion of an
/// object without the annotation.
fn deletion_protection() -> [Value; 2] {
    let webhook = |name: &str, resources: Vec<_>, test: &str, failure_policy: &str| {
        let rule = |(group, resources)| json!({"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": ["DELETE"]});
        let expression =
            format!("oldObject.metadata.?annotations[?'{DELETION_PROTECTION}'].{test}");
        json!({
            "name": format!("{name}.capz-rs.infrastructure.cluster.x-k8s.io"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "matchConditions": [{"name": "annotation", "expression": expression}],
            "failurePolicy": failure_policy,
            "clientConfig": {"service": {"namespace": NAMESPACE, "name": SERVICE, "path": "/validate-deletion"}},
            "rules": Vec::from_iter(resources.into_iter().map(rule)),
        })
    };
    [
        webhook(
            "deletion-protection",
            admission::protectable(),
            "orValue('false') != 'false'",
            "Fail",
        ),
        webhook(
            "cluster-protection",
            admission::cluster_parts(),
            "hasValue() == false",
            "Ignore",
        ),
    ]
}
