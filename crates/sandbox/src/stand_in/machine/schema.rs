//! The Machine's schema, and the parts of it that the kinds which make Machines share.

use serde_json::{Value, json};

use crate::stand_in::conversion::{Form, Move, Moves};
use crate::stand_in::crd::{
    self, Kind, Schema, Version, boolean, column, count, each, gates, list, metadata, object,
    object_reference, phase, reference, string, unchecked, unsupported,
};

const VERSION_PATTERN: &str = r"^(v?\d+\.\d+\.\d+([-+][-+.0-9A-Za-z]+)?)?$";

pub(in crate::stand_in) const KIND: Kind = Kind {
    name: "Machine",
    short_names: &["ma"],
    spec,
    status,
    columns: |_| {
        vec![
            column("Cluster", "string", ".spec.clusterName"),
            column("Node", "string", ".status.nodeRef.name"),
            column("Version", "string", ".spec.version"),
            phase(),
        ]
    },
    moves: &[Moves("spec.", "spec.", SPEC), INITIALIZATION_FLAGS],
    ..Kind::BASE
};

#[rustfmt::skip]
pub(in crate::stand_in) const SPEC: &[Move] = &[
    Move("infrastructureRef", "infrastructureRef", Form::Reference),
    Move("bootstrap.configRef", "bootstrap.configRef", Form::Reference),
    Move("nodeDrainTimeout", "deletion.nodeDrainTimeoutSeconds", Form::Duration),
    Move("nodeVolumeDetachTimeout", "deletion.nodeVolumeDetachTimeoutSeconds", Form::Duration),
    Move("nodeDeletionTimeout", "deletion.nodeDeletionTimeoutSeconds", Form::Duration),
];

pub(in crate::stand_in) const TEMPLATE: Moves =
    Moves("spec.template.spec.", "spec.template.spec.", SPEC);

#[rustfmt::skip]
pub(in crate::stand_in) const INITIALIZATION_FLAGS: Moves = Moves("status.", "status.initialization.", &[
    Move("bootstrapReady", "bootstrapDataSecretCreated", Form::Same),
    Move("infrastructureReady", "infrastructureProvisioned", Form::Same),
]);

#[rustfmt::skip]
pub(in crate::stand_in) const COUNTERS: Moves = Moves("status.", "status.", &[
    Move("readyReplicas", "deprecated.v1beta1.readyReplicas", Form::Same),
    Move("availableReplicas", "deprecated.v1beta1.availableReplicas", Form::Same),
    Move("unavailableReplicas", "deprecated.v1beta1.unavailableReplicas", Form::Same),
    Move("updatedReplicas", "deprecated.v1beta1.updatedReplicas", Form::Same),
    Move("v1beta2.readyReplicas", "readyReplicas", Form::Same),
    Move("v1beta2.availableReplicas", "availableReplicas", Form::Same),
    Move("v1beta2.upToDateReplicas", "upToDateReplicas", Form::Same),
]);

fn spec(version: Version) -> Value {
    let bootstrap = object([
        ("configRef", reference(version)),
        ("dataSecretName", string()),
    ]);
    let bootstrap = bootstrap.rules(&[(
        "has(self.configRef) || has(self.dataSecretName)",
        r#"set configRef or dataSecretName; a managed pool takes dataSecretName: """#,
    )]);
    let own = match version {
        Version::V1Beta1 => object([]),
        Version::V1Beta2 => object([("minReadySeconds", count())]),
    };
    object([
        ("clusterName", string().with(json!({ "maxLength": 63 }))),
        ("bootstrap", bootstrap),
        ("version", kubernetes_version()),
        ("providerID", string()),
        ("failureDomain", string()),
    ])
    .and(common_spec(version))
    .and(own)
    .required(&["clusterName", "bootstrap", "infrastructureRef"])
}

/// The part of a Machine's spec that a control plane's template has too.
pub(in crate::stand_in) fn common_spec(version: Version) -> Value {
    let names = [
        "nodeDrainTimeout",
        "nodeVolumeDetachTimeout",
        "nodeDeletionTimeout",
    ];
    let timeouts = match version {
        Version::V1Beta1 => each(&names, &string()),
        Version::V1Beta2 => {
            let names = names.map(|name| format!("{name}Seconds"));
            object([(
                "deletion",
                each(&names.each_ref().map(String::as_str), &count()),
            )])
        }
    };
    timeouts.and(object([
        ("infrastructureRef", reference(version)),
        ("readinessGates", gates()),
        (
            "taints",
            unsupported(list(unchecked()), "taints on Machines"),
        ),
    ]))
}

pub(in crate::stand_in) fn kubernetes_version() -> Value {
    string().with(json!({ "pattern": VERSION_PATTERN }))
}

pub(in crate::stand_in) fn initialization_flags(version: Version) -> Value {
    match version {
        Version::V1Beta1 => each(&["bootstrapReady", "infrastructureReady"], &boolean()),
        Version::V1Beta2 => {
            let initialization_flags = ["bootstrapDataSecretCreated", "infrastructureProvisioned"];
            object([("initialization", each(&initialization_flags, &boolean()))])
        }
    }
}

fn status(version: Version) -> Value {
    let node = match version {
        Version::V1Beta1 => object_reference(),
        Version::V1Beta2 => object([("name", string())]),
    };
    crd::status(version, object([]), object([]))
        .and(initialization_flags(version))
        .and(object([
            ("nodeRef", node),
            ("nodeInfo", unchecked()),
            ("addresses", list(each(&["type", "address"], &string()))),
            ("failureDomain", string()),
        ]))
}

/// The common spec of MachineSet, MachineDeployment and MachinePool.
pub(in crate::stand_in) fn group_spec(version: Version) -> Value {
    let cluster_name = string()
        .with(json!({ "minLength": 1, "maxLength": 63 }))
        .rules(&[("self == oldSelf", "it cannot move to another cluster")]);
    let template = object([("metadata", metadata()), ("spec", spec(version))]);
    let common = object([
        ("clusterName", cluster_name),
        ("replicas", count().with(json!({ "format": "int32" }))),
        ("template", template.required(&["spec"])),
    ])
    .required(&["clusterName", "template"])
    .rules(&[(
        "self.clusterName == self.template.spec.clusterName",
        "clusterName and template.spec.clusterName must be the same",
    )]);
    match version {
        Version::V1Beta1 => common.and(object([("minReadySeconds", count())])),
        Version::V1Beta2 => common,
    }
}

pub(in crate::stand_in) fn naming(version: Version) -> Value {
    let field = match version {
        Version::V1Beta1 => "machineNamingStrategy",
        Version::V1Beta2 => "machineNaming",
    };
    object([(field, unsupported(unchecked(), "templates for names"))])
}

pub(in crate::stand_in) fn rollout_time() -> Value {
    unsupported(string(), "rollouts at a given time")
}

pub(in crate::stand_in) fn count_or_percentage() -> Value {
    json!({ "x-kubernetes-int-or-string": true, "pattern": r"^\d+%?$" })
}

/// The status of a kind that counts its Machines.
pub(in crate::stand_in) fn group_status(version: Version) -> Value {
    let both = ["readyReplicas", "availableReplicas"];
    let v1beta1 = each(&["unavailableReplicas", "updatedReplicas"], &count());
    let v1beta2 = each(&["upToDateReplicas"], &count());
    crd::status(
        version,
        v1beta1.and(each(&both, &count())),
        v1beta2.and(each(&both, &count())),
    )
    .and(object([("replicas", count()), ("selector", string())]))
}

/// `version` is the path of the Kubernetes version.
pub(in crate::stand_in) fn group_columns(version: &str) -> Vec<Value> {
    vec![
        column(
            "Cluster",
            "string",
            r".metadata.labels.cluster\.x-k8s\.io/cluster-name",
        ),
        column("Desired", "integer", ".spec.replicas"),
        column("Current", "integer", ".status.replicas"),
        column("Ready", "integer", ".status.readyReplicas"),
        column("Version", "string", version),
    ]
}
