//! A MachineSet.

use capz_api::infrastructure::Kind;
use capz_api::names::label;
use capz_json::text;
use serde_json::{Value, json};

use super::fields::{Fields, pruned};
use super::machine::{self, Origin};
use super::metadata::{self, Metadata};
use super::{Conversion, Site, annotations};
use crate::names::Api;

const DEFAULT_ORDER: &str = "Random";

pub fn set_to_cluster_api(set: &Value, site: &Site, prior: &Value) -> Conversion {
    let ((spec, shape), mut faults) = Fields::read(&set["spec"], "spec", Api::Cluster, |spec| {
        spec.take("authoritativeAPI");
        let mut shape = spec.within("template", |template| {
            machine::to_cluster_api(template, site)
        });
        let name = template_name(text(&set["metadata"]["name"]), &shape.azure);
        shape.spec["infrastructureRef"] = machine::reference(Kind::MachineTemplate, &name);
        shape.spec["minReadySeconds"] = spec.take("minReadySeconds");
        shape.spec["deletion"] = prior["spec"]["template"]["spec"]["deletion"].clone();
        shape.metadata.labels.extend(machine::selected_by(prior));

        let mut selector = standing(prior, "selector", spec.take("selector"));
        if selector.is_object() {
            selector["matchLabels"][label::CLUSTER_NAME] = json!(site.cluster);
        }
        let order = spec.take("deletePolicy");
        let converted = json!({
            "clusterName": site.cluster,
            "replicas": standing(prior, "replicas", spec.take("replicas")),
            "selector": selector,
            "deletion": {"order": order.as_str().unwrap_or(DEFAULT_ORDER)},
            "template": {"metadata": shape.metadata, "spec": shape.spec},
        });
        (pruned(converted), shape)
    });
    let own = Metadata::of(&set["metadata"]);
    let metadata = Metadata {
        labels: metadata::labels_to_cluster_api(own.labels, &site.cluster),
        annotations: annotations::set_to_cluster_api(own.annotations, &shape.node, &mut faults),
    };
    Conversion {
        metadata,
        spec,
        azure: shape.azure,
        faults,
    }
}

/// `template` is the set's AzureMachineTemplate.
pub fn set_to_machine_api(set: &Value, template: &Value, site: &Site, prior: &Value) -> Conversion {
    let like = &prior["spec"]["template"];
    let (vm, _) = machine::meaning(&like["spec"]["providerSpec"]["value"], site);
    let name = text(&template["metadata"]["name"]);
    let origin = Origin {
        azure: &template["spec"]["template"]["spec"],
        at: format!("AzureMachineTemplate {name}: spec.template.spec"),
        is_key_generated: name == template_name(text(&set["metadata"]["name"]), &vm.azure),
    };
    let ((spec, shape), mut faults) = Fields::read(&set["spec"], "spec", Api::Machine, |spec| {
        spec.take("clusterName");
        let min_ready = spec.take("template.spec.minReadySeconds");
        let mut shape = spec.within("template", |template| {
            machine::to_machine_api(template, &origin, site, like)
        });
        shape.metadata.labels.extend(machine::selected_by(prior));

        let mut selector = spec.take("selector");
        if let Some(Value::Object(labels)) = selector.get_mut("matchLabels") {
            labels.retain(|key, _| !Api::Cluster.owns(key));
        }
        let is_said =
            |order: &Value| order != DEFAULT_ORDER || prior["spec"]["deletePolicy"] == *order;
        let converted = json!({
            "authoritativeAPI": prior["spec"]["authoritativeAPI"],
            "replicas": standing(prior, "replicas", spec.take("replicas")),
            "selector": standing(prior, "selector", selector),
            "deletePolicy": Some(spec.take("deletion.order")).filter(is_said),
            "minReadySeconds": min_ready,
            "template": {"metadata": shape.metadata, "spec": shape.spec},
        });
        (pruned(converted), shape)
    });
    faults.extend(shape.faults);
    let (own, held) = (
        Metadata::of(&set["metadata"]),
        Metadata::of(&prior["metadata"]),
    );
    let annotations = annotations::set_to_machine_api(
        own.annotations,
        &shape.node,
        &held.annotations,
        &mut faults,
    );
    let labels = metadata::labels_to_machine_api(own.labels, |key| held.labels.contains_key(key));
    Conversion {
        metadata: Metadata {
            labels,
            annotations,
        },
        spec,
        azure: Value::Null,
        faults,
    }
}

/// A field of the spec that an existing half keeps for itself.
fn standing(prior: &Value, field: &str, converted: Value) -> Value {
    let own = pruned(json!({field: prior["spec"][field]}))[field].take();
    if own.is_null() { converted } else { own }
}

/// Templates cannot change, so each spec gets a name of its own: the set's, and its FNV-1a hash.
fn template_name(set: &str, azure: &Value) -> String {
    let mut sorted = azure.clone();
    sorted.sort_all_objects();
    let bytes = sorted.to_string().into_bytes().into_iter();
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    format!("{set}-{hash:08x}")
}
