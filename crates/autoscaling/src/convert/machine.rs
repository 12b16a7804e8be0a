//! A Machine, or the template of a MachineSet, which has the same shape.

use capz_api::Fault;
use capz_api::infrastructure::{self, Kind, Tags};
use capz_json::text;
use serde_json::{Value, json};

use super::annotations::{self, NodeFacts};
use super::azure_spec::{self, Vm};
use super::fields::{Fields, pruned};
use super::metadata::{self, Metadata};
use super::{Conversion, Site, provider_spec};
use crate::names::{Api, CLUSTER_LABEL};

/// Each list of lifecycle hooks, and what begins the annotations that Cluster API has for it.
const HOOKS: [(&str, &str); 2] = [
    (
        "preDrain",
        "pre-drain.delete.hook.machine.cluster.x-k8s.io/",
    ),
    (
        "preTerminate",
        "pre-terminate.delete.hook.machine.cluster.x-k8s.io/",
    ),
];
/// What Cluster API defaults a Machine's `nodeDeletionTimeoutSeconds` to.
const NODE_DELETION_TIMEOUT: i64 = 10;

/// The converted metadata and spec.
pub(super) struct Shape {
    pub(super) metadata: Metadata,
    pub(super) spec: Value,
    pub(super) azure: Value,
    pub(super) node: NodeFacts,
    pub(super) faults: Vec<Fault>,
}

/// `set` is the twin of the Machine's set, or null.
pub(crate) fn machine_to_cluster_api(
    machine: &Value,
    site: &Site,
    prior: &Value,
    set: &Value,
) -> Conversion {
    let (mut shape, faults) = Fields::read(&own_part(machine), "", Api::Cluster, |fields| {
        let mut shape = to_cluster_api(fields, site);
        let provider_id = fields.take("spec.providerID");
        shape.azure["providerID"] = provider_id.clone();
        shape.spec["providerID"] = provider_id;
        shape
    });
    let name = prior["spec"]["infrastructureRef"]["name"].as_str();
    let name = name.unwrap_or(text(&machine["metadata"]["name"]));
    shape.spec["infrastructureRef"] = reference(Kind::Machine, name);
    // Cluster API fills these in.
    for field in ["deletion", "minReadySeconds"] {
        shape.spec[field] = prior["spec"][field].clone();
    }
    shape.metadata.labels.extend(selected_by(set));
    Conversion {
        metadata: shape.metadata,
        spec: pruned(shape.spec),
        azure: pruned(shape.azure),
        faults,
    }
}

/// `azure` is the Machine's AzureMachine, and `set` the twin of its set, or null.
pub(crate) fn machine_to_machine_api(
    machine: &Value,
    azure: &Value,
    site: &Site,
    prior: &Value,
    set: &Value,
) -> Conversion {
    let like = if prior.is_null() {
        &set["spec"]["template"]
    } else {
        prior
    };
    let origin = Origin {
        azure: &azure["spec"],
        at: format!("AzureMachine {}: spec", text(&azure["metadata"]["name"])),
        is_key_generated: true,
    };
    let (mut shape, mut faults) = Fields::read(&own_part(machine), "", Api::Machine, |fields| {
        // The Machine API has this on the set alone.
        fields.take("spec.minReadySeconds");
        let mut shape = to_machine_api(fields, &origin, site, like);
        shape.spec["providerID"] = fields.take("spec.providerID");
        shape
    });
    if prior.is_null() {
        shape.spec["authoritativeAPI"] = json!(Api::Cluster);
    }
    shape.metadata.labels.extend(selected_by(set));
    faults.extend(shape.faults);
    Conversion {
        metadata: shape.metadata,
        spec: pruned(shape.spec),
        azure: Value::Null,
        faults,
    }
}

/// Whether the spec of a stored AzureMachine, defaults and all, is the one that was converted.
pub(crate) fn is_same_vm(stored: &Value, converted: &Value, site: &Site) -> bool {
    let has_key = !converted["sshPublicKey"].is_null();
    let [stored, converted] = [stored, converted].map(|azure| {
        let mut azure = azure.clone();
        if let Value::Object(fields) = &mut azure {
            fields.retain(|field, _| {
                field != "failureDomain" && (has_key || field != "sshPublicKey")
            });
        }
        let (zone, user_data) = Default::default();
        provider_spec::convert(
            &Vm {
                azure,
                zone,
                user_data,
            },
            "",
            site,
        )
        .0
    });
    stored == converted
}

pub(super) fn to_cluster_api(fields: &mut Fields, site: &Site) -> Shape {
    fields.take("spec.authoritativeAPI");
    let vm = fields.within("spec.providerSpec.value", |spec| {
        azure_spec::convert(spec, site)
    });
    let (mut labels, node_labels) = with_node(fields, "labels");
    labels = metadata::labels_to_cluster_api(labels, &site.cluster);
    let mut annotations = annotations::convert(with_node(fields, "annotations").0, Api::Cluster);
    for (list, prefix) in HOOKS {
        annotations.extend(fields.each(&format!("spec.lifecycleHooks.{list}"), |hook| {
            let name = hook.text("name");
            if name.contains('/') || name.len() > 63 {
                let remedy = "use at most 63 characters and no slash";
                hook.refuse("name", "cannot be the name of an annotation", remedy);
            }
            (format!("{prefix}{name}"), hook.text("owner"))
        }));
    }
    let mut taints = fields.each("spec.taints", taint);
    let node = node_facts(&node_labels, &taints);
    for taint in &mut taints {
        taint["propagation"] = "Always".into();
    }
    Shape {
        metadata: Metadata {
            labels,
            annotations,
        },
        spec: json!({
            "clusterName": site.cluster,
            "bootstrap": {"dataSecretName": vm.user_data},
            "failureDomain": vm.zone,
            "taints": taints,
        }),
        azure: vm.azure,
        node,
        faults: Vec::new(),
    }
}

/// The infrastructure of what is being converted to the Machine API.
pub(super) struct Origin<'a> {
    pub(super) azure: &'a Value,
    pub(super) at: String,
    /// Whether its SSH key is the webhook's random one, given that the Machine API's half has none.
    pub(super) is_key_generated: bool,
}

/// `like` is the Machine or template of the Machine API whose ways of saying things are kept.
pub(super) fn to_machine_api(
    fields: &mut Fields,
    origin: &Origin,
    site: &Site,
    like: &Value,
) -> Shape {
    fields.take("spec.clusterName");
    fields.take("spec.infrastructureRef");
    fields.implied(
        "spec.deletion.nodeDeletionTimeoutSeconds",
        NODE_DELETION_TIMEOUT,
    );
    let mut vm = Vm {
        azure: origin.azure.clone(),
        zone: fields.text("spec.failureDomain"),
        user_data: fields.text("spec.bootstrap.dataSecretName"),
    };
    let standing = &like["spec"]["providerSpec"]["value"];
    if let Value::Object(azure) = &mut vm.azure
        && origin.is_key_generated
        && text(&standing["sshPublicKey"]).is_empty()
    {
        azure.remove("sshPublicKey");
    }
    let (mut value, faults) = provider_spec::convert(&vm, &origin.at, site);
    if meaning(standing, site) == meaning(&value, site) {
        value = standing.clone();
    }

    let (own, node) = (
        Metadata::of(&like["metadata"]),
        Metadata::of(&like["spec"]["metadata"]),
    );
    let is_own = |key: &str| own.labels.contains_key(key) || node.labels.contains_key(key);
    let labels = metadata::labels_to_machine_api(fields.map("metadata.labels"), is_own);
    let (mut labels, node_labels) =
        split(labels, &own.labels, &node.labels, metadata::reaches_nodes);
    labels
        .entry(CLUSTER_LABEL.to_owned())
        .or_insert_with(|| site.cluster.clone());

    let all = fields.map("metadata.annotations");
    let mut hooks = json!({});
    for (list, prefix) in HOOKS {
        let named = all.iter().filter_map(|(key, owner)| {
            Some(json!({"name": key.strip_prefix(prefix)?, "owner": owner}))
        });
        hooks[list] = named.collect();
    }
    let all = annotations::convert(all, Api::Machine);
    let (annotations, node_annotations) =
        split(all, &own.annotations, &node.annotations, |_| false);
    let taints = fields.each("spec.taints", |fields| {
        fields.implied("propagation", "Always");
        taint(fields)
    });
    Shape {
        metadata: Metadata {
            labels,
            annotations,
        },
        node: node_facts(&node_labels, &taints),
        spec: json!({
            "authoritativeAPI": like["spec"]["authoritativeAPI"],
            "metadata": {"labels": node_labels, "annotations": node_annotations},
            "lifecycleHooks": hooks,
            "taints": taints,
            "providerSpec": {"value": value},
        }),
        azure: Value::Null,
        faults,
    }
}

/// What a provider spec says, however it is spelled.
pub(super) fn meaning(provider_spec: &Value, site: &Site) -> (Vm, Vec<Fault>) {
    Fields::read(provider_spec, "", Api::Cluster, |spec| {
        azure_spec::convert(spec, site)
    })
}

pub(super) fn reference(kind: Kind, name: &str) -> Value {
    json!({"apiGroup": infrastructure::GROUP, "kind": kind.name(), "name": name})
}

/// The labels without which a set would not count a Machine.
pub(super) fn selected_by(set: &Value) -> Tags {
    serde_json::from_value(set["spec"]["selector"]["matchLabels"].clone()).unwrap_or_default()
}

fn own_part(machine: &Value) -> Value {
    json!({"metadata": Metadata::of(&machine["metadata"]), "spec": machine["spec"]})
}

/// Cluster API has one map for a Machine and its Node. Returns that, and the Node's part of it.
fn with_node(fields: &mut Fields, map: &str) -> (Tags, Tags) {
    let mut all = fields.map(&format!("metadata.{map}"));
    let node = fields.map(&format!("spec.metadata.{map}"));
    for (key, value) in &node {
        if all
            .insert(key.clone(), value.clone())
            .is_some_and(|own| own != *value)
        {
            fields.refuse(
                &format!("spec.metadata.{map}.{key}"),
                "has another value on the Machine, and Cluster API keeps one for both",
                "make them equal",
            );
        }
    }
    (all, node)
}

/// Parts one map into the Machine's and the Node's, each key going where it was before.
fn split(all: Tags, own: &Tags, node: &Tags, is_for_node: fn(&str) -> bool) -> (Tags, Tags) {
    let (mut for_machine, mut for_node) = (all.clone(), all);
    for_node.retain(|key, _| node.contains_key(key) || !own.contains_key(key) && is_for_node(key));
    for_machine.retain(|key, _| own.contains_key(key) || !for_node.contains_key(key));
    (for_machine, for_node)
}

fn taint(taint: &mut Fields) -> Value {
    json!({"key": taint.text("key"), "value": taint.text("value"), "effect": taint.text("effect")})
}

fn node_facts(labels: &Tags, taints: &[Value]) -> NodeFacts {
    let taint = |taint: &Value| {
        let [key, value, effect] = ["key", "value", "effect"].map(|field| text(&taint[field]));
        format!("{key}={value}:{effect}")
    };
    NodeFacts {
        labels: labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect(),
        taints: taints.iter().map(taint).collect(),
    }
}
