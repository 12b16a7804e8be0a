//! What Cluster API does to the machines of a control plane, a MachineDeployment or a MachineSet.
//!
//! It never changes a machine. It creates new ones when the set's own spec changes, and it does not
//! notice what happens to a virtual machine in Azure. Only `capz plan` needs this model.

use capz_api::infrastructure::{IntOrPercent, parse};
use capz_json::text;
use serde_json::{Value, json};

/// Where a VM names its image. Azure cannot change that, so another image means another spec.
const IMAGE_FIELDS: [&str; 3] = [
    "/properties/storageProfile/imageReference/communityGalleryImageId",
    "/properties/storageProfile/imageReference/id",
    "/properties/storageProfile/imageReference/version",
];
/// Where the kinds of set, in their API versions, say how many machines a rollout may add.
const SURGE_FIELDS: [&str; 3] = [
    "/rollout/strategy/rollingUpdate/maxSurge",
    "/rolloutStrategy/rollingUpdate/maxSurge",
    "/strategy/rollingUpdate/maxSurge",
];
/// The fields of any provider's control plane whose effect we know.
const KNOWN_FIELDS: [&str; 5] = [
    "infrastructureRef",
    "infrastructureTemplate",
    "machineTemplate",
    "replicas",
    "version",
];
/// What may change in a kubeadm configuration without a rollout.
const WITHOUT_ROLLOUT: [(&str, &str); 6] = [
    ("/clusterConfiguration", "controlPlaneEndpoint"),
    ("/clusterConfiguration", "dns"),
    ("/clusterConfiguration/apiServer", "timeoutForControlPlane"),
    (
        "/initConfiguration/timeouts",
        "controlPlaneComponentHealthCheckSeconds",
    ),
    (
        "/joinConfiguration/timeouts",
        "controlPlaneComponentHealthCheckSeconds",
    ),
    ("/joinConfiguration", "discovery"),
];
const BOOTSTRAP: &str = "bootstrap configuration";
const SIZE_FIELD: &str = "/properties/hardwareProfile/vmSize";

/// The fields of a set's object that decide about its machines.
#[derive(Clone, Debug, PartialEq)]
pub struct SetSpec {
    /// `None` if someone else decides, such as an autoscaler.
    pub replicas: Option<u64>,
    /// The range into which Cluster API puts the count when `replicas` is removed.
    fallback: (u64, u64),
    /// The values whose change starts a rollout, each with its name in a message.
    rollout: Vec<(&'static str, Value)>,
    /// The rest of the spec of a control plane that is not kubeadm's. Only its provider knows what an
    /// edit of that does.
    opaque: Value,
    max_surge: IntOrPercent,
    /// The API version of a kubeadm configuration, whose fields differ between versions.
    config_version: Value,
}

pub struct Input<'a> {
    pub spec: &'a SetSpec,
    /// The set's spec before the edit, if known.
    pub earlier: Option<&'a SetSpec>,
    /// The body that a new virtual machine would get.
    pub body: &'a Value,
    /// Azure's answer for each of the set's machines, if Azure was asked. It is `None` for a machine whose
    /// virtual machine is missing.
    pub machines: Option<&'a [Option<&'a Value>]>,
}

#[derive(Debug, PartialEq)]
pub struct SetPlan {
    /// The number of machines now. `after` is the number once the spec is applied.
    pub before: u64,
    pub after: u64,
    pub rollout: Rollout,
    /// A JSON pointer at which a running machine differs from a new one, and the value that it has.
    pub difference: Option<(&'static str, Value)>,
    /// How many machines have lost their virtual machine. None is created again.
    pub lost: usize,
}

#[derive(Debug, PartialEq)]
pub enum Rollout {
    None,
    /// All machines are replaced. The text says why.
    Replace(String),
    /// The machines may be replaced. The text says what that depends on.
    Unknown(&'static str),
}

impl SetSpec {
    /// `template` is the name of the set's AzureMachineTemplate.
    pub fn of(set: &Value, template: &str) -> Self {
        let spec = &set["spec"];
        let machine_and_bootstrap = match text(&set["kind"]) {
            // A MachineSet never replaces its machines.
            "MachineSet" => None,
            "MachineDeployment" => {
                let machine = &spec["template"]["spec"];
                let bootstrap = &machine["bootstrap"];
                Some((
                    machine,
                    json!([bootstrap["configRef"]["name"], bootstrap["dataSecretName"]]),
                ))
            }
            _ => Some((spec, significant(spec["kubeadmConfigSpec"].clone()))),
        };
        let rollout = machine_and_bootstrap
            .into_iter()
            .flat_map(|(machine, bootstrap)| {
                [
                    ("version", machine["version"].clone()),
                    ("machine template", json!(template)),
                    (BOOTSTRAP, bootstrap),
                    ("failure domain", machine["failureDomain"].clone()),
                    (
                        "rollout time",
                        json!([spec["rolloutAfter"], spec["rollout"]["after"]]),
                    ),
                ]
            });
        let is_known = ["MachineSet", "MachineDeployment", "KubeadmControlPlane"];
        let opaque = capz_json::fields_of(spec).filter(|(key, _)| {
            !is_known.contains(&text(&set["kind"])) && !KNOWN_FIELDS.contains(&key.as_str())
        });
        let max_surge = SURGE_FIELDS
            .iter()
            .find_map(|it| parse(spec.pointer(it)?).ok());
        let size = |end: &str| {
            let key = format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size");
            text(&set["metadata"]["annotations"][key]).parse().ok()
        };
        Self {
            replicas: spec["replicas"].as_u64(),
            fallback: size("min").zip(size("max")).unwrap_or((1, 1)),
            rollout: rollout.collect(),
            opaque: opaque.map(|(key, value)| (key, value.clone())).collect(),
            max_surge: max_surge.unwrap_or(IntOrPercent::Count(1)),
            config_version: json!(spec.get("kubeadmConfigSpec").map(|_| &set["apiVersion"])),
        }
    }

    /// How many machines a rollout adds for a while to a set of `replicas`.
    pub fn surge(&self, replicas: u64) -> u64 {
        let hundredths = self.max_surge.hundredths_of(replicas).unwrap_or_default();
        hundredths.div_ceil(100).min(replicas)
    }

    /// The number of machines that a new set starts with.
    pub fn initial_replicas(&self) -> u64 {
        self.replicas.unwrap_or(self.fallback.0)
    }
}

/// The part of a kubeadm configuration whose change starts a rollout. The API server adds and drops the
/// defaults and the empty values.
fn significant(mut config: Value) -> Value {
    for (parent, key) in WITHOUT_ROLLOUT {
        if let Some(Value::Object(fields)) = config.pointer_mut(parent) {
            fields.remove(key);
        }
    }
    if config["format"] == "cloud-config" {
        config["format"].take();
    }
    for section in ["/initConfiguration", "/joinConfiguration"] {
        if let Some(Value::Object(node)) =
            config.pointer_mut(&format!("{section}/nodeRegistration"))
        {
            node.retain(|key, value| key != "imagePullPolicy" || value != "IfNotPresent");
            // An empty list removes the control plane's taint.
            if let Some(taints) = node.get_mut("taints").filter(|it| **it == json!([])) {
                *taints = json!("none");
            }
        }
    }
    capz_json::without_empty(&config)
}

pub fn plan(
    &Input {
        spec,
        earlier,
        body,
        machines,
    }: &Input,
) -> SetPlan {
    let before = machines.map_or(earlier.map_or(0, SetSpec::initial_replicas), |all| {
        all.len() as u64
    });
    let machines = machines.unwrap_or_default();
    let differs_at = |pointer: &'static str| {
        let wanted = body.pointer(pointer)?.as_str()?;
        let mut held = machines
            .iter()
            .flatten()
            .filter_map(|vm| vm.pointer(pointer));
        Some((
            pointer,
            held.find(|held| !text(held).eq_ignore_ascii_case(wanted))?
                .clone(),
        ))
    };
    let edited = earlier
        .into_iter()
        .flat_map(|old| old.rollout.iter().zip(&spec.rollout));
    let edited = Vec::from_iter(edited.filter(|(old, new)| old != new).map(|(_, new)| new.0));
    let (image, size) = (
        IMAGE_FIELDS.into_iter().find_map(differs_at),
        differs_at(SIZE_FIELD),
    );
    let rollout = match () {
        _ if before == 0 || spec.rollout.is_empty() => Rollout::None,
        _ if edited == [BOOTSTRAP]
            && earlier.is_some_and(|old| old.config_version != spec.config_version) =>
        {
            Rollout::Unknown(
                "its kubeadm configuration is in another API version than before; --from-cluster can compare the two",
            )
        }
        _ if !edited.is_empty() => Rollout::Replace(format!("for a new {}", edited.join(" and "))),
        _ if image.is_some() => Rollout::Replace("since they run another image".to_owned()),
        _ if size.is_some() && earlier.is_none() => Rollout::Unknown(
            "replaced if its template is new, but not if it was resized in Azure; give the earlier manifests to tell",
        ),
        _ if earlier.is_some_and(|old| old.opaque != spec.opaque) => Rollout::Unknown(
            "only its control plane provider knows whether this edit replaces them",
        ),
        _ => Rollout::None,
    };
    let (fewest, most) = spec.fallback;
    let without_replicas = match earlier.and_then(|old| old.replicas) {
        Some(_) => before.max(fewest).min(most),
        None if before == 0 => fewest,
        None => before,
    };
    SetPlan {
        before,
        after: spec.replicas.unwrap_or(without_replicas),
        rollout,
        difference: image.or(size),
        lost: machines.iter().filter(|vm| vm.is_none()).count(),
    }
}
