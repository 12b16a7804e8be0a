//! Defaults: those of the schema, which an API server would apply, and those that are computed.

use capz_json::text;
use serde_json::{Map, Value, json};

use super::{is_aso, machine, replacement, scale_set, structure, vm};
use crate::infrastructure::{AzureManagedControlPlane, Kind, SkuTier, parse};
use crate::names::label;
use crate::{aso, crd, version};

/// Sets the defaults of `object`. `old` is the object that an update replaces.
///
/// It is idempotent, and leaves invalid fields for validation to report. `ssh_key` is called at most
/// once: pass [`super::generate_ssh_key`], or a function that returns [`super::PLACEHOLDER_SSH_KEY`].
pub fn default(object: &mut Value, old: Option<&Value>, ssh_key: impl FnOnce() -> String) {
    if let Some(old) = old.filter(|_| Kind::of(object).is_some() || is_aso(object)) {
        replacement::keep_controller_writes(object, old);
    }
    let Some(kind) = Kind::of(object) else {
        if is_aso(object) {
            aso::default(object);
        }
        return;
    };
    schema_defaults(kind, object);
    let name = text(&object["metadata"]["name"]).to_owned();
    let old_spec = old.map(|old| &old["spec"]);
    match kind {
        Kind::Cluster | Kind::ClusterTemplate => super::cluster::default(kind, object, old),
        Kind::ManagedControlPlane => {
            control_plane(object);
            // An empty key asks for a generated one.
            if let Some(Value::Object(spec)) = object.get_mut("spec")
                && spec.get("sshPublicKey").is_some_and(|key| key == "")
            {
                spec.remove("sshPublicKey");
                set_ssh_key(spec, old_spec, ssh_key);
            }
        }
        Kind::Machine => {
            if let Some(spec) = object.get_mut("spec").filter(|spec| spec.is_object()) {
                machine::default(spec, old_spec, ssh_key);
            }
        }
        Kind::MachinePool => {
            if let Some(spec) = object.get_mut("spec").filter(|spec| spec.is_object()) {
                scale_set::default(spec, old_spec, ssh_key);
            }
        }
        Kind::MachineTemplate => {
            if let Some(spec) = object.pointer_mut("/spec/template/spec") {
                // The schema requires a size, but a ClusterClass may leave it to its patches.
                if let Some(size @ Value::Null) = slot(spec, ["vmSize"]) {
                    *size = "".into();
                }
                vm::default_vm(spec, old_spec.map(|old| &old["template"]["spec"]), ssh_key);
            }
        }
        Kind::ManagedControlPlaneTemplate => {
            if let Some(spec) = object.pointer_mut("/spec/template/spec") {
                normalise(spec);
                // The schema's defaults then add the ranges. Each cluster names its own network.
                fill(spec, "virtualNetwork.subnet.name", &name);
            }
        }
        Kind::ManagedMachinePool => {
            if let Some(mode) = object["spec"]["mode"].as_str().map(Value::from)
                && let Some(slot) = slot(object, ["metadata", "labels", label::AGENT_POOL_MODE])
            {
                *slot = mode;
            }
            fill(object, "spec.name", &name);
            // Keep the subnet that the controller chose, which a reapplied manifest lacks.
            let subnet = old_spec.map_or("", |old| text(&old["subnetName"]));
            fill(object, "spec.subnetName", subnet);
        }
        Kind::ManagedMachinePoolTemplate => fill(object, "spec.template.spec.name", &name),
        _ => return,
    }
    // As in an API server, objects that were just added get their schema's defaults too.
    schema_defaults(kind, object);
}

fn schema_defaults(kind: Kind, object: &mut Value) {
    fn apply(schema: &Value, value: &mut Value) {
        match value {
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| apply(&schema["items"], item)),
            Value::Object(fields) if schema["x-kubernetes-preserve-unknown-fields"] != true => {
                fields.retain(|_, field| !field.is_null());
                for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
                    if let Some(default) = schema.get("default") {
                        fields.entry(key).or_insert_with(|| default.clone());
                    }
                    if let Some(field) = fields.get_mut(key) {
                        apply(schema, field);
                    }
                }
            }
            _ => {}
        }
    }
    if let Some(spec) = object.get_mut("spec") {
        apply(&crd::schema(kind)["properties"]["spec"], spec);
    }
}

/// The value at `path`, created as null if it is missing. `None` if a parent is not an object.
pub(super) fn slot<'a>(
    root: &mut Value,
    path: impl IntoIterator<Item = &'a str>,
) -> Option<&mut Value> {
    path.into_iter().try_fold(root, |parent, key| {
        (parent.is_object() || parent.is_null()).then(|| &mut parent[key])
    })
}

/// Sets the string at a dotted path to `default`, unless it is set already.
pub(super) fn fill(root: &mut Value, path: &str, default: &str) {
    if !default.is_empty()
        && let Some(slot) = slot(root, path.split('.'))
        && (slot.is_null() || slot == "")
    {
        *slot = default.into();
    }
}

/// The defaults that a control plane shares with its template: the version's `v` and the SKU tier.
fn normalise(spec: &mut Value) {
    if let Some(Value::String(given)) = spec.get_mut("version")
        && !given.is_empty()
    {
        *given = version::prefixed(given);
    }
    fill(spec, "sku.tier", "Free");
    if spec["sku"]["tier"] == json!(SkuTier::Paid) {
        spec["sku"]["tier"] = json!(SkuTier::Standard);
    }
}

fn control_plane(object: &mut Value) {
    let (valid, _) = structure::check(Kind::ManagedControlPlane, object);
    let typed = parse::<AzureManagedControlPlane>(&valid);
    let (Ok(typed), Some(spec)) = (typed, object.get_mut("spec")) else {
        return;
    };
    normalise(spec);
    // With generateName, the object has no name yet. The planner then falls back on the same values.
    if typed.name().is_empty() {
        return;
    }
    let network = typed.virtual_network();
    let subnet = &network.subnet;
    for (path, default) in [
        ("resourceGroupName", typed.resource_group()),
        ("dnsPrefix", typed.dns_prefix()),
        ("virtualNetwork.name", &network.name),
        ("virtualNetwork.resourceGroup", &network.resource_group),
        ("virtualNetwork.cidrBlock", &network.cidr_block),
        ("virtualNetwork.subnet.name", &subnet.name),
        ("virtualNetwork.subnet.cidrBlock", &subnet.cidr_block),
    ] {
        fill(spec, path, default);
    }
    if !typed.resource_group().is_empty() {
        fill(spec, "nodeResourceGroupName", &typed.node_resource_group());
    }
    if typed.spec.fleets_member.is_some() {
        let cluster = typed.cluster_name().unwrap_or_default();
        fill(spec, "fleetsMember.name", cluster);
    }
    for (index, extension) in typed.spec.extensions.iter().enumerate() {
        if let Some(plan) = &extension.plan
            && let Some(given) = spec.pointer_mut(&format!("/extensions/{index}"))
        {
            fill(given, "plan.name", &plan.name_for(typed.name()));
        }
    }
}

/// Keeps the SSH key of the `old` spec on an update, so that reapplying a manifest does not change a
/// generated key. On creation, generates one.
pub(super) fn set_ssh_key(
    spec: &mut Map<String, Value>,
    old: Option<&Value>,
    generate: impl FnOnce() -> String,
) {
    const FIELD: &str = "sshPublicKey";
    let key = old.map_or_else(|| Some(generate().into()), |old| old.get(FIELD).cloned());
    spec.extend(key.map(|key| (FIELD.to_owned(), key)));
}
