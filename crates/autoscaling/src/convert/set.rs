//! Converts a MachineSet.

use capz_api::infrastructure::Kind;
use capz_api::names::label;
use capz_json::text;
use serde_json::{Value, json};

use super::fields::{Fields, pruned};
use super::machine::{self, AzureSource};
use super::metadata::{self, Metadata};
use super::{ClusterInfo, Conversion, annotations};
use crate::names::Api;

const DEFAULT_ORDER: &str = "Random";

pub fn set_to_cluster_api(set: &Value, cluster: &ClusterInfo, existing: &Value) -> Conversion {
    let ((spec, machine), mut faults) = Fields::read(&set["spec"], "spec", Api::Cluster, |spec| {
        spec.take("authoritativeAPI");
        let mut machine = spec.within("template", |template| {
            machine::to_cluster_api(template, cluster)
        });
        let name = template_name(text(&set["metadata"]["name"]), &machine.azure);
        machine.spec["infrastructureRef"] = machine::reference(Kind::MachineTemplate, &name);
        machine.spec["minReadySeconds"] = spec.take("minReadySeconds");
        machine.spec["deletion"] = existing["spec"]["template"]["spec"]["deletion"].clone();
        machine.metadata.match_selector(existing);

        let mut selector = existing_or(existing, "selector", spec.take("selector"));
        if selector.is_object() {
            selector["matchLabels"][label::CLUSTER_NAME] = json!(cluster.name);
        }
        let order = spec.take("deletePolicy");
        let converted = json!({
            "clusterName": cluster.name,
            "replicas": existing_or(existing, "replicas", spec.take("replicas")),
            "selector": selector,
            "deletion": {"order": order.as_str().unwrap_or(DEFAULT_ORDER)},
            "template": {"metadata": machine.metadata, "spec": machine.spec},
        });
        (pruned(converted), machine)
    });
    let meta = Metadata::of(&set["metadata"]);
    let metadata = Metadata {
        labels: metadata::labels_to_cluster_api(meta.labels, &cluster.name),
        annotations: annotations::set_to_cluster_api(meta.annotations, &machine.node, &mut faults),
    };
    Conversion {
        metadata,
        spec,
        faults,
        ..machine
    }
}

/// `template` is the set's AzureMachineTemplate.
pub fn set_to_machine_api(
    set: &Value,
    template: &Value,
    cluster: &ClusterInfo,
    existing: &Value,
) -> Conversion {
    let old_template = &existing["spec"]["template"];
    let (vm, _) = machine::normalized(&old_template["spec"]["providerSpec"]["value"], cluster);
    let name = text(&template["metadata"]["name"]);
    let source = AzureSource {
        azure: &template["spec"]["template"]["spec"],
        at: format!("AzureMachineTemplate {name}: spec.template.spec"),
        is_key_generated: name == template_name(text(&set["metadata"]["name"]), &vm.azure),
    };
    let ((spec, machine), mut faults) = Fields::read(&set["spec"], "spec", Api::Machine, |spec| {
        spec.take("clusterName");
        let min_ready = spec.take("template.spec.minReadySeconds");
        let mut machine = spec.within("template", |template| {
            machine::to_machine_api(template, &source, cluster, old_template)
        });
        machine.metadata.match_selector(existing);

        let mut selector = spec.take("selector");
        if let Some(Value::Object(labels)) = selector.get_mut("matchLabels") {
            labels.retain(|key, _| !Api::Cluster.owns(key));
        }
        let is_explicit =
            |order: &Value| order != DEFAULT_ORDER || existing["spec"]["deletePolicy"] == *order;
        let converted = json!({
            "authoritativeAPI": existing["spec"]["authoritativeAPI"],
            "replicas": existing_or(existing, "replicas", spec.take("replicas")),
            "selector": existing_or(existing, "selector", selector),
            "deletePolicy": Some(spec.take("deletion.order")).filter(is_explicit),
            "minReadySeconds": min_ready,
            "template": {"metadata": machine.metadata, "spec": machine.spec},
        });
        (pruned(converted), machine)
    });
    faults.extend(machine.faults);
    let [meta, stored] = [set, existing].map(|object| Metadata::of(&object["metadata"]));
    let annotations = annotations::set_to_machine_api(
        meta.annotations,
        &machine.node,
        &stored.annotations,
        &mut faults,
    );
    let labels =
        metadata::labels_to_machine_api(meta.labels, |key| stored.labels.contains_key(key));
    Conversion {
        metadata: Metadata {
            labels,
            annotations,
        },
        spec,
        faults,
        ..machine
    }
}

/// The existing object's value of a spec field, or `converted` if it has none.
fn existing_or(existing: &Value, field: &str, converted: Value) -> Value {
    let stored = pruned(json!({field: existing["spec"][field]}))[field].take();
    if stored.is_null() { converted } else { stored }
}

/// Templates are immutable, so each spec gets its own name: the set's name and the spec's FNV-1a hash.
fn template_name(set: &str, azure: &Value) -> String {
    let mut sorted = azure.clone();
    sorted.sort_all_objects();
    let bytes = sorted.to_string().into_bytes().into_iter();
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    format!("{set}-{hash:08x}")
}
