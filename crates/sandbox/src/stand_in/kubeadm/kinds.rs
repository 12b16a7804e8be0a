//! The schemas of the four kubeadm kinds. Fields that only kubeadm itself reads are not validated.

use serde_json::{Value, json};

use crate::stand_in::conversion::{Form, Move, Moves};
use crate::stand_in::crd::{
    self, Kind, Schema, Version, boolean, count, each, list, metadata, object, one_of, string,
    unchecked,
};
use crate::stand_in::machine::schema::{self, COUNTERS, count_or_percentage, rollout_time};

pub(in crate::stand_in) const CONFIG: Kind = Kind {
    group: "bootstrap.cluster.x-k8s.io",
    name: "KubeadmConfig",
    spec: |_| config(),
    status: |version| {
        let own = initialization_flag(version, "ready", "dataSecretCreated");
        crd::status(version, object([]), object([]))
            .and(own)
            .and(object([("dataSecretName", string())]))
    },
    moves: &[
        Moves("spec.", "spec.", CONFIGURATION),
        Moves::top(&[Move(
            "status.ready",
            "status.initialization.dataSecretCreated",
            Form::Same,
        )]),
    ],
    ..Kind::BASE
};

pub(in crate::stand_in) const CONFIG_TEMPLATE: Kind = Kind {
    group: CONFIG.group,
    name: "KubeadmConfigTemplate",
    spec: |_| template(config()),
    moves: &[Moves(
        "spec.template.spec.",
        "spec.template.spec.",
        CONFIGURATION,
    )],
    ..Kind::BASE
};

#[rustfmt::skip]
pub(in crate::stand_in) const CONTROL_PLANE: Kind = Kind {
    group: "controlplane.cluster.x-k8s.io",
    name: "KubeadmControlPlane",
    short_names: &["kcp"],
    is_scalable: true,
    spec: control_plane_spec,
    status: |version| {
        schema::group_status(version)
            .and(initialization_flag(version, "initialized", "controlPlaneInitialized"))
            .and(object([("version", string())]))
    },
    columns: |_| schema::group_columns(".spec.version"),
    moves: &[
        COUNTERS,
        Moves("spec.", "spec.", PLANE),
        Moves("spec.kubeadmConfigSpec.", "spec.kubeadmConfigSpec.", CONFIGURATION),
        Moves("spec.machineTemplate.", "spec.machineTemplate.spec.", schema::SPEC),
        Moves::top(&[Move("status.initialized", "status.initialization.controlPlaneInitialized", Form::Same)]),
    ],
};

#[rustfmt::skip]
pub(in crate::stand_in) const CONTROL_PLANE_TEMPLATE: Kind = Kind {
    group: CONTROL_PLANE.group,
    name: "KubeadmControlPlaneTemplate",
    spec: |version| template(control_plane(version)),
    moves: &[
        Moves("spec.template.spec.", "spec.template.spec.", PLANE),
        Moves("spec.template.spec.kubeadmConfigSpec.", "spec.template.spec.kubeadmConfigSpec.", CONFIGURATION),
        Moves("spec.template.spec.machineTemplate.", "spec.template.spec.machineTemplate.spec.", schema::SPEC),
    ],
    ..Kind::BASE
};

const fn flags(path: &'static str) -> Move {
    Move(path, path, Form::Flags)
}

const CONFIGURATION: &[Move] = &[
    flags("clusterConfiguration.apiServer.extraArgs"),
    flags("clusterConfiguration.controllerManager.extraArgs"),
    flags("clusterConfiguration.scheduler.extraArgs"),
    flags("clusterConfiguration.etcd.local.extraArgs"),
    flags("initConfiguration.nodeRegistration.kubeletExtraArgs"),
    flags("joinConfiguration.nodeRegistration.kubeletExtraArgs"),
    Move(
        "clusterConfiguration.apiServer.timeoutForControlPlane",
        "initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
        Form::Duration,
    ),
    Move(
        "clusterConfiguration.apiServer.timeoutForControlPlane",
        "joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
        Form::Duration,
    ),
];

#[rustfmt::skip]
const PLANE: &[Move] = &[
    Move("rolloutStrategy", "rollout.strategy", Form::Same),
    Move("rolloutBefore", "rollout.before", Form::Same),
    Move("remediationStrategy", "remediation", Form::Same),
    Move("machineTemplate.readinessGates", "machineTemplate.spec.readinessGates", Form::Same),
];

fn config() -> Value {
    let sections = [
        "clusterConfiguration",
        "initConfiguration",
        "joinConfiguration",
        "diskSetup",
        "ignition",
        "ntp",
    ];
    let commands = ["bootCommands", "preKubeadmCommands", "postKubeadmCommands"];
    let source = each(&["name", "key"], &string()).required(&["name", "key"]);
    let file = each(
        &["path", "owner", "permissions", "encoding", "content"],
        &string(),
    )
    .and(object([
        ("append", boolean()),
        ("contentFrom", object([("secret", source)])),
    ]))
    .required(&["path"]);
    each(&sections, &unchecked())
        .and(each(&commands, &list(string())))
        .and(object([
            ("files", list(file)),
            ("format", one_of(&["cloud-config", "ignition"])),
            ("mounts", list(list(string()))),
            ("users", list(unchecked())),
            ("verbosity", count()),
            ("useExperimentalRetryJoin", boolean()),
        ]))
}

fn template(spec: Value) -> Value {
    object([(
        "template",
        object([("metadata", metadata()), ("spec", spec)]),
    )])
}

fn control_plane(version: Version) -> Value {
    let strategy = object([
        ("type", one_of(&["RollingUpdate"])),
        (
            "rollingUpdate",
            object([("maxSurge", count_or_percentage())]),
        ),
    ]);
    let own = match version {
        Version::V1Beta1 => {
            each(&["rolloutBefore", "remediationStrategy"], &unchecked()).and(object([
                ("machineTemplate", schema::common_spec(version)),
                ("rolloutStrategy", strategy),
                ("rolloutAfter", rollout_time()),
            ]))
        }
        Version::V1Beta2 => {
            let rollout = [
                ("strategy", strategy),
                ("before", unchecked()),
                ("after", rollout_time()),
            ];
            object([
                (
                    "machineTemplate",
                    object([("spec", schema::common_spec(version))]),
                ),
                ("rollout", object(rollout)),
                ("remediation", unchecked()),
            ])
        }
    };
    own.and(schema::naming(version)).and(object([
        ("kubeadmConfigSpec", control_plane_config(version)),
        ("machineTemplate", object([("metadata", metadata())])),
    ]))
}

/// v1beta1 has one timeout for the control plane's health. v1beta2 has two, which must be equal.
fn control_plane_config(version: Version) -> Value {
    const TIMEOUT: &str = "controlPlaneComponentHealthCheckSeconds";
    if version == Version::V1Beta1 {
        return config();
    }
    let sections = ["initConfiguration", "joinConfiguration"];
    let timeouts = unchecked().and(object([(TIMEOUT, count())]));
    let [init, join] =
        sections.map(|section| format!("self.?{section}.?timeouts.?{TIMEOUT}.orValue(-1)"));
    let message = format!(
        "{TIMEOUT} must be the same in initConfiguration.timeouts and joinConfiguration.timeouts"
    );
    config()
        .and(each(&sections, &object([("timeouts", timeouts)])))
        .rules(&[(&format!("{init} == {join}"), &message)])
}

fn control_plane_spec(version: Version) -> Value {
    let infrastructure = match version {
        Version::V1Beta1 => "has(self.machineTemplate.infrastructureRef)",
        Version::V1Beta2 => {
            "has(self.machineTemplate.spec) && has(self.machineTemplate.spec.infrastructureRef)"
        }
    };
    let replicas = json!({ "type": "integer", "format": "int32", "minimum": 1, "default": 1 });
    control_plane(version)
        .and(object([
            ("replicas", replicas),
            ("version", schema::kubernetes_version()),
        ]))
        .required(&["version", "machineTemplate"])
        .rules(&[(infrastructure, "machineTemplate needs an infrastructureRef")])
}

fn initialization_flag(version: Version, v1beta1: &str, v1beta2: &str) -> Value {
    match version {
        Version::V1Beta1 => object([(v1beta1, boolean())]),
        Version::V1Beta2 => object([("initialization", object([(v1beta2, boolean())]))]),
    }
}
