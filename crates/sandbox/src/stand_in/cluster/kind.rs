//! The Cluster's schema in both versions.

use serde_json::Value;

use crate::stand_in::conversion::{Form, Move, Moves};
use crate::stand_in::crd::{
    self, Kind, Schema, Version, boolean, column, count, each, gates, list, map, object, phase,
    reference, string, unchecked,
};

pub(in crate::stand_in) const KIND: Kind = Kind {
    name: "Cluster",
    short_names: &["cl"],
    spec,
    status,
    columns,
    moves: &[Moves::top(&[
        Move(
            "spec.infrastructureRef",
            "spec.infrastructureRef",
            Form::Reference,
        ),
        Move(
            "spec.controlPlaneRef",
            "spec.controlPlaneRef",
            Form::Reference,
        ),
        Move(
            "spec.topology.class",
            "spec.topology.classRef.name",
            Form::Same,
        ),
        Move(
            "spec.topology.classNamespace",
            "spec.topology.classRef.namespace",
            Form::Same,
        ),
        Move(
            "status.failureDomains",
            "status.failureDomains",
            Form::Named,
        ),
        Move(
            "status.infrastructureReady",
            "status.initialization.infrastructureProvisioned",
            Form::Same,
        ),
        Move(
            "status.controlPlaneReady",
            "status.initialization.controlPlaneInitialized",
            Form::Same,
        ),
    ])],
    ..Kind::BASE
};

fn spec(version: Version) -> Value {
    let ranges = object([("cidrBlocks", list(string()))]).required(&["cidrBlocks"]);
    let network = object([("apiServerPort", count()), ("serviceDomain", string())])
        .and(each(&["pods", "services"], &ranges));
    object([
        ("paused", boolean()),
        ("clusterNetwork", network),
        (
            "controlPlaneEndpoint",
            object([("host", string()), ("port", count())]),
        ),
        ("controlPlaneRef", reference(version)),
        ("infrastructureRef", reference(version)),
        ("availabilityGates", gates()),
        ("topology", unchecked()),
    ])
    .rules(&[(
        "has(self.infrastructureRef) || has(self.controlPlaneRef) || has(self.topology)",
        "set infrastructureRef, controlPlaneRef or both",
    )])
}

fn status(version: Version) -> Value {
    let domain = object([("controlPlane", boolean()), ("attributes", map(string()))]);
    let own = match version {
        Version::V1Beta1 => each(&["infrastructureReady", "controlPlaneReady"], &boolean())
            .and(object([("failureDomains", map(domain))])),
        Version::V1Beta2 => {
            let initialization_flags = ["infrastructureProvisioned", "controlPlaneInitialized"];
            object([
                ("initialization", each(&initialization_flags, &boolean())),
                (
                    "failureDomains",
                    list(domain.and(object([("name", string())]))),
                ),
            ])
        }
    };
    crd::status(version, object([]), object([])).and(own)
}

fn columns(version: Version) -> Vec<Value> {
    let conditions = match version {
        Version::V1Beta1 => ".status.v1beta2.conditions",
        Version::V1Beta2 => ".status.conditions",
    };
    let available = format!(r#"{conditions}[?(@.type=="Available")].status"#);
    vec![
        column("Available", "string", &available),
        column("Endpoint", "string", ".spec.controlPlaneEndpoint.host"),
        phase(),
    ]
}
