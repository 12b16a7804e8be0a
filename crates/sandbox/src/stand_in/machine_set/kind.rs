//! The schemas of MachineSet and MachineDeployment in both versions.

use serde_json::{Value, json};

use crate::stand_in::conversion::{Form, Move, Moves};
use crate::stand_in::crd::{
    Kind, Schema, Version, boolean, each, list, map, object, one_of, phase, string, unchecked,
};
use crate::stand_in::machine::schema::{
    self, COUNTERS, TEMPLATE, count_or_percentage, group_columns, rollout_time,
};

const VERSION: &str = ".spec.template.spec.version";
const MIN_READY_SECONDS: Move = Move(
    "minReadySeconds",
    "template.spec.minReadySeconds",
    Form::Same,
);

pub(in crate::stand_in) const KIND: Kind = Kind {
    name: "MachineSet",
    short_names: &["ms"],
    is_scalable: true,
    spec: |version| match version {
        Version::V1Beta1 => common(version).and(object([("deletePolicy", order())])),
        Version::V1Beta2 => common(version),
    },
    status: schema::group_status,
    columns: |_| group_columns(VERSION),
    moves: &[
        TEMPLATE,
        COUNTERS,
        Moves(
            "spec.",
            "spec.",
            &[
                MIN_READY_SECONDS,
                Move("deletePolicy", "deletion.order", Form::Same),
            ],
        ),
    ],
    ..Kind::BASE
};

#[rustfmt::skip]
pub(in crate::stand_in) const DEPLOYMENT: Kind = Kind {
    name: "MachineDeployment",
    short_names: &["md"],
    spec: deployment_spec,
    columns: |_| [group_columns(VERSION), vec![phase()]].concat(),
    moves: &[TEMPLATE, COUNTERS, Moves("spec.", "spec.", &[
        MIN_READY_SECONDS,
        Move("strategy.type", "rollout.strategy.type", Form::Same),
        Move("strategy.rollingUpdate.maxSurge", "rollout.strategy.rollingUpdate.maxSurge", Form::Same),
        Move("strategy.rollingUpdate.maxUnavailable", "rollout.strategy.rollingUpdate.maxUnavailable", Form::Same),
        Move("strategy.rollingUpdate.deletePolicy", "deletion.order", Form::Same),
        Move("strategy.remediation", "remediation", Form::Same),
    ])],
    ..KIND
};

pub(in crate::stand_in) fn selector() -> Value {
    let expression =
        each(&["key", "operator"], &string()).and(object([("values", list(string()))]));
    object([
        // Published templates set it to null.
        (
            "matchLabels",
            map(string()).with(json!({ "nullable": true })),
        ),
        ("matchExpressions", list(expression)),
    ])
}

fn order() -> Value {
    one_of(&["Random", "Newest", "Oldest"])
}

fn common(version: Version) -> Value {
    let spec = schema::group_spec(version)
        .and(schema::naming(version))
        .and(object([("selector", selector())]));
    match version {
        Version::V1Beta1 => spec,
        Version::V1Beta2 => spec.and(object([("deletion", object([("order", order())]))])),
    }
}

fn deployment_spec(version: Version) -> Value {
    let strategy = object([
        ("type", one_of(&["RollingUpdate", "OnDelete"])),
        (
            "rollingUpdate",
            each(&["maxSurge", "maxUnavailable"], &count_or_percentage()),
        ),
    ]);
    let own = match version {
        Version::V1Beta1 => {
            let more = object([
                ("rollingUpdate", object([("deletePolicy", order())])),
                ("remediation", unchecked()),
            ]);
            let ignored = ["progressDeadlineSeconds", "revisionHistoryLimit"];
            object([
                ("strategy", strategy.and(more)),
                ("rolloutAfter", rollout_time()),
            ])
            .and(each(&ignored, &crate::stand_in::crd::count()))
        }
        Version::V1Beta2 => object([
            (
                "rollout",
                object([("strategy", strategy), ("after", rollout_time())]),
            ),
            ("remediation", unchecked()),
        ]),
    };
    common(version)
        .and(own)
        .and(object([("paused", boolean())]))
}
