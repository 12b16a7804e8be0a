//! The Machine API's MachineSet and Machine CRDs, with only the fields and rules that the stand-in and
//! the Cluster API sync controllers rely on.

use capz_runtime::ApiResource;
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use super::GROUP;
use crate::stand_in::crd::{
    Schema, column, count, each, list, metadata, object, one_of, string, unchecked,
};

const APIS: [&str; 2] = ["MachineAPI", "ClusterAPI"];

pub(super) fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta1", kind))
}

pub(super) fn machine_sets() -> Value {
    let spec = object([
        ("authoritativeAPI", authority()),
        ("replicas", count().with(json!({ "default": 1 }))),
        ("minReadySeconds", count()),
        ("deletePolicy", one_of(&["Random", "Newest", "Oldest"])),
        ("selector", unchecked()),
        (
            "template",
            object([("metadata", metadata()), ("spec", machine_spec())]),
        ),
    ]);
    let counters = [
        "replicas",
        "readyReplicas",
        "availableReplicas",
        "observedGeneration",
    ];
    let status = each(&counters, &count()).and(object([("labelSelector", string())]));
    let columns = [
        column("Desired", "integer", ".spec.replicas"),
        column("Current", "integer", ".status.replicas"),
        column("Ready", "integer", ".status.readyReplicas"),
    ];
    let mut crd = definition("MachineSet", spec, status, &columns);
    crd["spec"]["versions"][0]["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.labelSelector",
    });
    crd
}

pub(super) fn machines() -> Value {
    let status = each(&["phase", "errorMessage"], &string()).and(object([
        ("nodeRef", each(&["kind", "name"], &string())),
        ("addresses", list(each(&["type", "address"], &string()))),
    ]));
    let columns = [
        column("Phase", "string", ".status.phase"),
        column("Node", "string", ".status.nodeRef.name"),
    ];
    definition("Machine", machine_spec(), status, &columns)
}

fn machine_spec() -> Value {
    let hooks = list(each(&["name", "owner"], &string()));
    object([
        ("authoritativeAPI", authority()),
        ("metadata", metadata()),
        (
            "lifecycleHooks",
            each(&["preDrain", "preTerminate"], &hooks),
        ),
        ("taints", list(each(&["key", "value", "effect"], &string()))),
        ("providerID", string()),
        ("providerSpec", object([("value", unchecked())])),
    ])
}

fn authority() -> Value {
    one_of(&APIS).with(json!({ "default": APIS[0] }))
}

fn definition(kind: &str, spec: Value, status: Value, columns: &[Value]) -> Value {
    let status_authority = one_of(&[APIS[0], APIS[1], "Migrating"]).rules(&[(
        "self == oldSelf || 'Migrating' in [self, oldSelf]",
        "authority passes from one API to the other only through Migrating",
    )]);
    let condition = [
        "type",
        "status",
        "severity",
        "reason",
        "message",
        "lastTransitionTime",
    ];
    let status = status.and(object([
        ("authoritativeAPI", status_authority),
        ("synchronizedAPI", one_of(&APIS)),
        ("synchronizedGeneration", count()),
        ("conditions", list(each(&condition, &string()))),
    ]));
    let mut columns = columns.to_vec();
    columns.push(column("Authority", "string", ".status.authoritativeAPI"));
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    let ApiResource {
        plural, version, ..
    } = resource(kind);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{GROUP}") },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "additionalPrinterColumns": columns,
                "schema": { "openAPIV3Schema": object([("spec", spec), ("status", status)]) },
            }],
        },
    })
}
