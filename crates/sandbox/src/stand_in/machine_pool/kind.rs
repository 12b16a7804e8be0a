//! The MachinePool's schema in both versions.

use serde_json::{Value, json};

use crate::stand_in::conversion::{Form, Move, Moves};
use crate::stand_in::crd::{
    self, Kind, Schema, Version, column, count, each, list, object, object_reference, phase, string,
};
use crate::stand_in::machine::schema::{self, COUNTERS, INITIALIZATION_FLAGS, TEMPLATE};

#[rustfmt::skip]
pub(in crate::stand_in) const KIND: Kind = Kind {
    name: "MachinePool",
    short_names: &["mp"],
    is_scalable: true,
    spec,
    status,
    columns,
    moves: &[TEMPLATE, COUNTERS, INITIALIZATION_FLAGS, Moves::top(&[
        Move("spec.minReadySeconds", "spec.template.spec.minReadySeconds", Form::Same),
    ])],
    ..Kind::BASE
};

fn spec(version: Version) -> Value {
    schema::group_spec(version).and(object([
        ("replicas", count().with(json!({ "default": 1 }))),
        ("providerIDList", list(string())),
        ("failureDomains", list(string())),
    ]))
}

fn status(version: Version) -> Value {
    let counters = |third| each(&["readyReplicas", "availableReplicas", third], &count());
    crd::status(
        version,
        counters("unavailableReplicas"),
        counters("upToDateReplicas"),
    )
    .and(schema::initialization_flags(version))
    .and(object([
        ("replicas", count()),
        ("nodeRefs", list(object_reference())),
    ]))
}

fn columns(_: Version) -> Vec<Value> {
    vec![
        column("Cluster", "string", ".spec.clusterName"),
        column("Desired", "integer", ".spec.replicas"),
        column("Current", "integer", ".status.replicas"),
        column("Ready", "integer", ".status.readyReplicas"),
        column("Version", "string", ".spec.template.spec.version"),
        phase(),
    ]
}
