//! Converts a Machine, or the template of a MachineSet, which has the same shape.

use capz_api::Fault;
use capz_api::infrastructure::{self, Kind, Tags};
use capz_api::names::label;
use capz_json::{items, text};
use serde_json::{Value, json};

use super::annotations::{self, NodeMetadata};
use super::azure_spec::{self, Vm};
use super::fields::{Fields, pruned};
use super::metadata::{self, Metadata};
use super::{ClusterInfo, Conversion, provider_spec};
use crate::names::{Api, CLUSTER_LABEL};

const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/";
const PRE_TERMINATE: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/";
/// Each Machine API list of lifecycle hooks, and the prefix of the equivalent Cluster API annotations.
const HOOKS: [(&str, &str); 2] = [("preDrain", PRE_DRAIN), ("preTerminate", PRE_TERMINATE)];
/// What Cluster API defaults a Machine's `nodeDeletionTimeoutSeconds` to.
const NODE_DELETION_TIMEOUT: i64 = 10;

/// `set` is the Cluster API half of the Machine's MachineSet, or null.
pub(crate) fn machine_to_cluster_api(
    machine: &Value,
    cluster: &ClusterInfo,
    existing: &Value,
    set: &Value,
) -> Conversion {
    let (mut converted, faults) = Fields::read(&input(machine), "", Api::Cluster, |fields| {
        let mut converted = to_cluster_api(fields, cluster);
        converted.spec["providerID"] = fields.take("spec.providerID");
        converted.azure["providerID"] = converted.spec["providerID"].clone();
        converted
    });
    let name = existing["spec"]["infrastructureRef"]["name"].as_str();
    let name = name.unwrap_or(text(&machine["metadata"]["name"]));
    converted.spec["infrastructureRef"] = reference(Kind::Machine, name);
    // Cluster API fills these in.
    for field in ["deletion", "minReadySeconds"] {
        converted.spec[field] = existing["spec"][field].clone();
    }
    converted.metadata.match_selector(set);
    Conversion {
        spec: pruned(converted.spec),
        azure: pruned(converted.azure),
        faults,
        ..converted
    }
}

/// Adds to a Machine's mirror what its authoritative set in Cluster API writes to all its Machines, even
/// to paused ones. The set then has nothing to write, so it neither fights with the sync nor is refused by
/// OpenShift's admission policies, which do not exempt Cluster API's core.
pub(crate) fn follow_set(mirror: &mut Conversion, set: &Value) {
    let template = &set["spec"]["template"];
    let Metadata {
        labels,
        annotations,
        ..
    } = Metadata::of(&template["metadata"]);
    mirror.metadata.labels.extend(labels);
    mirror.metadata.annotations.extend(annotations);
    // Cluster API hashes a longer name, which the Machine API's own label rules out.
    let name = Some(text(&set["metadata"]["name"])).filter(|name| name.len() <= 63);
    (mirror.metadata.labels).extend(name.map(|name| (label::SET_NAME.to_owned(), name.to_owned())));

    let (shared, spec) = (&template["spec"], &mut mirror.spec);
    let is_shared = |own: &&Value| {
        items(&shared["taints"])
            .any(|it| ["key", "effect"].iter().all(|part| it[part] == own[part]))
    };
    let own = items(&spec["taints"]).filter(|own| !is_shared(own));
    spec["taints"] = items(&shared["taints"]).chain(own).cloned().collect();
    spec["minReadySeconds"] = shared["minReadySeconds"].clone();
    *spec = pruned(spec.take());
}

/// `azure` is the Machine's AzureMachine, and `set` the Machine API half of its MachineSet, or null.
pub(crate) fn machine_to_machine_api(
    machine: &Value,
    azure: &Value,
    cluster: &ClusterInfo,
    existing: &Value,
    set: &Value,
) -> Conversion {
    let model = if existing.is_null() {
        &set["spec"]["template"]
    } else {
        existing
    };
    let source = AzureSource {
        azure: &azure["spec"],
        at: format!("AzureMachine {}: spec", text(&azure["metadata"]["name"])),
        is_key_generated: true,
    };
    let (mut converted, mut faults) = Fields::read(&input(machine), "", Api::Machine, |fields| {
        // The Machine API has this on the set alone.
        fields.take("spec.minReadySeconds");
        let mut converted = to_machine_api(fields, &source, cluster, model);
        converted.spec["providerID"] = fields.take("spec.providerID");
        converted
    });
    if existing.is_null() {
        converted.spec["authoritativeAPI"] = json!(Api::Cluster);
    }
    converted.metadata.match_selector(set);
    faults.extend(converted.faults);
    Conversion {
        spec: pruned(converted.spec),
        faults,
        ..converted
    }
}

/// Whether a stored, defaulted AzureMachine spec describes the same VM as `converted`.
pub(crate) fn is_same_vm(stored: &Value, converted: &Value, cluster: &ClusterInfo) -> bool {
    let has_key = !converted["sshPublicKey"].is_null();
    let [stored, converted] = [stored, converted].map(|azure| {
        let mut azure = azure.clone();
        if let Value::Object(fields) = &mut azure {
            fields.remove("failureDomain");
            fields.retain(|field, _| has_key || field != "sshPublicKey");
        }
        let vm = Vm {
            azure,
            ..Vm::default()
        };
        provider_spec::convert(&vm, "", cluster).0
    });
    stored == converted
}

pub(super) fn to_cluster_api(fields: &mut Fields, cluster: &ClusterInfo) -> Conversion {
    fields.take("spec.authoritativeAPI");
    let vm = fields.within("spec.providerSpec.value", |spec| {
        azure_spec::convert(spec, cluster)
    });
    let (labels, node_labels) = merged(fields, "labels");
    let labels = metadata::labels_to_cluster_api(labels, &cluster.name);
    let mut annotations = annotations::convert(merged(fields, "annotations").0, Api::Cluster);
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
    let node = node_metadata(&node_labels, &taints);
    for taint in &mut taints {
        taint["propagation"] = "Always".into();
    }
    Conversion {
        metadata: Metadata {
            labels,
            annotations,
        },
        spec: json!({
            "clusterName": cluster.name,
            "bootstrap": {"dataSecretName": vm.user_data},
            "failureDomain": vm.zone,
            "taints": taints,
        }),
        azure: vm.azure,
        node,
        faults: Vec::new(),
    }
}

/// The AzureMachine spec that is being converted to the Machine API, and its field path.
pub(super) struct AzureSource<'a> {
    pub(super) azure: &'a Value,
    pub(super) at: String,
    /// Whether its SSH key was generated by the webhook, assuming that the Machine API half has no key.
    pub(super) is_key_generated: bool,
}

/// `existing` is the current Machine API Machine or template. Where it is equivalent, its form is kept.
pub(super) fn to_machine_api(
    fields: &mut Fields,
    source: &AzureSource,
    cluster: &ClusterInfo,
    existing: &Value,
) -> Conversion {
    fields.take("spec.clusterName");
    fields.take("spec.infrastructureRef");
    let timeout = "spec.deletion.nodeDeletionTimeoutSeconds";
    fields.implied(timeout, NODE_DELETION_TIMEOUT);
    let mut vm = Vm {
        azure: source.azure.clone(),
        zone: fields.text("spec.failureDomain"),
        user_data: fields.text("spec.bootstrap.dataSecretName"),
    };
    let existing_spec = &existing["spec"]["providerSpec"]["value"];
    if let Value::Object(azure) = &mut vm.azure
        && source.is_key_generated
        && text(&existing_spec["sshPublicKey"]).is_empty()
    {
        azure.remove("sshPublicKey");
    }
    let (mut value, faults) = provider_spec::convert(&vm, &source.at, cluster);
    if normalized(existing_spec, cluster) == normalized(&value, cluster) {
        value = existing_spec.clone();
    }

    let meta = Metadata::of(&existing["metadata"]);
    let node = Metadata::of(&existing["spec"]["metadata"]);
    let exists = |key: &str| meta.labels.contains_key(key) || node.labels.contains_key(key);
    let labels = metadata::labels_to_machine_api(fields.map("metadata.labels"), exists);
    let (mut labels, node_labels) =
        split(labels, &meta.labels, &node.labels, metadata::is_node_label);
    let cluster_label = labels.entry(CLUSTER_LABEL.to_owned());
    cluster_label.or_insert_with(|| cluster.name.clone());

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
        split(all, &meta.annotations, &node.annotations, |_| false);
    let taints = fields.each("spec.taints", |fields| {
        fields.implied("propagation", "Always");
        taint(fields)
    });
    Conversion {
        metadata: Metadata {
            labels,
            annotations,
        },
        node: node_metadata(&node_labels, &taints),
        spec: json!({
            "authoritativeAPI": existing["spec"]["authoritativeAPI"],
            "metadata": {"labels": node_labels, "annotations": node_annotations},
            "lifecycleHooks": hooks,
            "taints": taints,
            "providerSpec": {"value": value},
        }),
        azure: Value::Null,
        faults,
    }
}

/// Converts a provider spec to a [`Vm`], so that specs that are written differently can be compared.
pub(super) fn normalized(provider_spec: &Value, cluster: &ClusterInfo) -> (Vm, Vec<Fault>) {
    Fields::read(provider_spec, "", Api::Cluster, |spec| {
        azure_spec::convert(spec, cluster)
    })
}

pub(super) fn reference(kind: Kind, name: &str) -> Value {
    json!({"apiGroup": infrastructure::GROUP, "kind": kind.name(), "name": name})
}

/// The parts of a Machine that are converted.
fn input(machine: &Value) -> Value {
    json!({"metadata": Metadata::of(&machine["metadata"]), "spec": machine["spec"]})
}

/// Merges the Machine's and the Node's labels or annotations, since Cluster API has one map for both.
/// Returns the merged map and the Node's entries.
fn merged(fields: &mut Fields, map: &str) -> (Tags, Tags) {
    let mut all = fields.map(&format!("metadata.{map}"));
    let node = fields.map(&format!("spec.metadata.{map}"));
    for (key, value) in &node {
        let old = all.insert(key.clone(), value.clone());
        if old.is_some_and(|old| old != *value) {
            fields.refuse(
                &format!("spec.metadata.{map}.{key}"),
                "has another value on the Machine, and Cluster API keeps one for both",
                "make them equal",
            );
        }
    }
    (all, node)
}

/// Splits a merged map into the Machine's and the Node's. Known keys return to where they were.
fn split(all: Tags, meta: &Tags, node: &Tags, is_for_node: fn(&str) -> bool) -> (Tags, Tags) {
    let (mut for_machine, mut for_node) = (all.clone(), all);
    for_node.retain(|key, _| node.contains_key(key) || !meta.contains_key(key) && is_for_node(key));
    for_machine.retain(|key, _| meta.contains_key(key) || !for_node.contains_key(key));
    (for_machine, for_node)
}

fn taint(taint: &mut Fields) -> Value {
    json!({"key": taint.text("key"), "value": taint.text("value"), "effect": taint.text("effect")})
}

fn node_metadata(labels: &Tags, taints: &[Value]) -> NodeMetadata {
    let label = |(key, value): (&String, &String)| format!("{key}={value}");
    let taint = |taint: &Value| {
        let [key, value, effect] = ["key", "value", "effect"].map(|field| text(&taint[field]));
        format!("{key}={value}:{effect}")
    };
    NodeMetadata {
        labels: labels.iter().map(label).collect(),
        taints: taints.iter().map(taint).collect(),
    }
}
