//! The schemas of ClusterResourceSet and its binding, which are the same in both versions.

use serde_json::json;

use crate::stand_in::crd::{self, Kind, Schema, boolean, each, list, object, one_of, string};
use crate::stand_in::machine_set::selector;

pub(in crate::stand_in) const KIND: Kind = Kind {
    group: "addons.cluster.x-k8s.io",
    name: "ClusterResourceSet",
    spec: |_| {
        let source = object([
            ("kind", one_of(&["Secret", "ConfigMap"])),
            ("name", string()),
        ]);
        let strategy = one_of(&["ApplyOnce", "Reconcile"]).with(json!({ "default": "ApplyOnce" }));
        let fixed = [("self == oldSelf", "it cannot be changed")];
        object([
            ("clusterSelector", selector().rules(&fixed)),
            ("resources", list(source.required(&["kind", "name"]))),
            ("strategy", strategy.rules(&fixed)),
        ])
        .required(&["clusterSelector"])
    },
    status: |version| crd::status(version, object([]), object([])),
    ..Kind::BASE
};

pub(in crate::stand_in) const BINDING: Kind = Kind {
    group: KIND.group,
    name: "ClusterResourceSetBinding",
    spec: |_| {
        let record = each(&["kind", "name", "hash", "lastAppliedTime"], &string())
            .and(object([("applied", boolean())]));
        let entry = object([
            ("clusterResourceSetName", string()),
            ("resources", list(record)),
        ]);
        object([("clusterName", string()), ("bindings", list(entry))])
    },
    ..Kind::BASE
};
