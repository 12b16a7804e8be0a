//! The kinds of group `autoscaling.openshift.io`, with the fields of OpenShift's own.
//!
//! They have no webhook: what the schema cannot check is reported in the `Ready` condition.

mod cluster;
mod machine;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

pub use self::cluster::*;
pub use self::machine::*;
use crate::crd::{self, column, ready_column};
use crate::names::label::MOVE;

pub const GROUP: &str = "autoscaling.openshift.io";

pub fn cluster_autoscalers() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "ClusterAutoscaler"))
}

pub fn machine_autoscalers() -> ApiResource {
    let kind = GroupVersionKind::gvk(GROUP, "v1beta1", "MachineAutoscaler");
    ApiResource::from_gvk(&kind)
}

/// The definitions of both kinds.
pub fn crds() -> [CustomResourceDefinition; 2] {
    let columns = [
        column("Ref Kind", "string", ".spec.scaleTargetRef.kind"),
        column("Ref Name", "string", ".spec.scaleTargetRef.name"),
        column("Min", "integer", ".spec.minReplicas"),
        column("Max", "integer", ".spec.maxReplicas"),
        column("Age", "date", ".metadata.creationTimestamp"),
        ready_column("Ready"),
        ready_column("Reason"),
    ];
    [
        definition(
            &cluster_autoscalers(),
            ("Cluster", "ca"),
            crd::object::<ClusterAutoscalerSpec, ClusterAutoscalerStatus>(),
            &columns[4..],
        ),
        definition(
            &machine_autoscalers(),
            ("Namespaced", "ma"),
            crd::object::<MachineAutoscalerSpec, MachineAutoscalerStatus>(),
            &columns,
        ),
    ]
}

fn definition(
    resource: &ApiResource,
    (scope, short_name): (&str, &str),
    schema: Value,
    columns: &[Value],
) -> CustomResourceDefinition {
    let definition = json!({
        // No Cluster owns these objects, so `clusterctl move` needs to be told to take them.
        "metadata": {"name": format!("{}.{GROUP}", resource.plural), "labels": {MOVE: ""}},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": resource.kind, "plural": resource.plural, "shortNames": [short_name]},
            "versions": [{
                "name": resource.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    serde_json::from_value(definition).expect("the definition is built from constants")
}
