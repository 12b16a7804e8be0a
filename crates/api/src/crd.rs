//! CustomResourceDefinitions, generated from the Rust types.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::infrastructure::*;
use crate::names::label;
use crate::{Fault, aso};

/// The definitions of all kinds in group `infrastructure.cluster.x-k8s.io`.
pub fn crds() -> Vec<CustomResourceDefinition> {
    Kind::ALL.into_iter().map(definition).collect()
}

/// The OpenAPI schema of a whole object of this kind.
pub(crate) fn schema(kind: Kind) -> &'static Value {
    static SCHEMAS: LazyLock<BTreeMap<Kind, Value>> =
        LazyLock::new(|| Kind::ALL.map(|kind| (kind, generate(kind))).into());
    &SCHEMAS[&kind]
}

fn generate(kind: Kind) -> Value {
    match kind {
        Kind::Cluster => object::<AzureClusterSpec, AzureClusterStatus>(),
        Kind::ClusterTemplate => cluster_template(),
        Kind::ClusterIdentity => object::<IdentitySpec, IdentityStatus>(),
        Kind::Machine => object::<AzureMachineSpec, AzureMachineStatus>(),
        Kind::MachineTemplate => {
            with_status::<MachineTemplateStatus>(template::<AzureMachineSpec>(&[]))
        }
        Kind::MachinePool => scale_set(),
        Kind::MachinePoolMachine => object::<PoolMachineSpec, PoolMachineStatus>(),
        Kind::ManagedCluster => object::<ManagedClusterSpec, ManagedClusterStatus>(),
        Kind::ManagedControlPlane => object::<ControlPlaneSpec, ControlPlaneStatus>(),
        Kind::ManagedMachinePool => object::<MachinePoolSpec, MachinePoolStatus>(),
        Kind::AsoManagedCluster => object::<AsoClusterSpec, AsoClusterStatus>(),
        Kind::AsoManagedControlPlane => object::<AsoControlPlaneSpec, AsoControlPlaneStatus>(),
        Kind::AsoManagedMachinePool => object::<AsoMachinePoolSpec, AsoMachinePoolStatus>(),
        Kind::ManagedClusterTemplate => template::<ManagedClusterSpec>(&["controlPlaneEndpoint"]),
        Kind::ManagedControlPlaneTemplate => template::<ControlPlaneSpec>(&[
            "controlPlaneEndpoint",
            "dnsPrefix",
            "fleetsMember.name",
            "nodeResourceGroupName",
            "sshPublicKey",
        ]),
        Kind::ManagedMachinePoolTemplate => template::<MachinePoolSpec>(&["providerIDList"]),
        Kind::AsoManagedClusterTemplate => template::<AsoClusterSpec>(&["controlPlaneEndpoint"]),
        Kind::AsoManagedControlPlaneTemplate => template::<AsoControlPlaneSpec>(&[]),
        Kind::AsoManagedMachinePoolTemplate => template::<AsoMachinePoolTemplateSpec>(&[]),
    }
}

pub(crate) fn object<Spec: JsonSchema, Status: JsonSchema>() -> Value {
    with_status::<Status>(root_schema(structural::<Spec>()))
}

fn with_status<Status: JsonSchema>(mut schema: Value) -> Value {
    let mut status = structural::<Status>();
    status["description"] = "What the controller last saw.".into();
    schema["properties"]["status"] = status;
    schema
}

/// The schema of a template: the spec of its kind, `without` the fields that are specific to one
/// object.
fn template<Spec: Default + JsonSchema>(without: &[&str]) -> Value {
    let mut spec = structural::<TemplateSpec<Spec>>();
    spec["description"] = "A pattern from which a ClusterClass makes objects.".into();
    let template = &mut spec["properties"]["template"];
    if template["properties"]["spec"].get("required").is_some() {
        template["required"] = json!(["spec"]);
    }
    for field in without {
        let pointer = format!(".template.spec.{field}").replace('.', "/properties/");
        if let Some((parent, name)) = pointer.rsplit_once('/')
            && let Some(Value::Object(fields)) = spec.pointer_mut(parent)
        {
            fields.remove(name);
        }
    }
    root_schema(spec)
}

/// AzureMachinePool's schema, with the default of `strategy`: [`simplify`] drops object defaults.
fn scale_set() -> Value {
    let mut schema = object::<ScaleSetSpec, ScaleSetStatus>();
    schema["properties"]["spec"]["properties"]["strategy"]["default"] =
        json!(PoolStrategy::default());
    schema
}

/// AzureClusterTemplate's schema. It omits most names, since its clusters must not share resources.
fn cluster_template() -> Value {
    let top_level = "controlPlaneEnabled controlPlaneEndpoint resourceGroup";
    let subnet = "id routeTable natGateway.id natGateway.ip natGateway.zones securityGroup.id securityGroup.name";
    let balancer = "availabilityZones backendPool frontendIPs frontendIPsCount id name";
    let bastion = "enableTunneling name publicIP sku";
    let parts = [
        ("", top_level),
        ("bastionSpec.azureBastion.", bastion),
        ("bastionSpec.azureBastion.subnet.", subnet),
        ("networkSpec.", "privateDNSZone"),
        ("networkSpec.vnet.", "id name resourceGroup"),
        ("networkSpec.subnets/items.", subnet),
        ("networkSpec.apiServerLB.", balancer),
        ("networkSpec.nodeOutboundLB.", balancer),
        ("networkSpec.controlPlaneOutboundLB.", balancer),
    ];
    let paths = parts
        .iter()
        .flat_map(|(part, fields)| fields.split(' ').map(move |field| format!("{part}{field}")));
    let without = Vec::from_iter(paths);
    template::<AzureClusterSpec>(&Vec::from_iter(without.iter().map(String::as_str)))
}

/// Turns the map of failure domains in an AzureCluster's schema into a list.
fn failure_domains_as_list(schema: &mut Value) {
    let domains = &mut schema["properties"]["status"]["properties"]["failureDomains"];
    let mut item = domains["additionalProperties"].take();
    item["properties"]["name"] = json!({"type": "string", "description": "The zone."});
    item["required"] = json!(["name"]);
    *domains = json!({
        "type": "array",
        "description": domains["description"],
        "items": item,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    });
}

/// How the API server reaches our conversion webhook.
pub(crate) fn conversion() -> Value {
    json!({
        "strategy": "Webhook",
        "webhook": {
            "conversionReviewVersions": ["v1"],
            "clientConfig": {"service": {
                "namespace": "capz-system",
                "name": "capz-webhook-service",
                "path": "/convert",
                "port": 443,
            }},
        },
    })
}

/// Converts an AzureCluster in the unserved version v1beta2, as in an old manifest or export, to the
/// storage version. Any other object is returned unchanged.
pub fn unretired(mut object: Value) -> Value {
    if Kind::of(&object) == Some(Kind::Cluster)
        && let Value::Object(fields) = &mut object
        && fields["apiVersion"] == format!("{GROUP}/{RETIRED_VERSION}")
    {
        convert_cluster(fields, API_VERSION);
    }
    object
}

/// Converts an AzureCluster or an ASO object to another API version.
pub fn convert(mut object: Value, api_version: &str) -> Result<Value, Fault> {
    match (Kind::of(&object), &mut object) {
        (Some(Kind::Cluster), Value::Object(fields)) => convert_cluster(fields, api_version),
        _ => return aso::convert(object, api_version),
    }
    Ok(object)
}

fn root_schema(spec: Value) -> Value {
    json!({
        "type": "object",
        "description": spec["description"],
        "properties": {
            "apiVersion": {"type": "string", "description": "The object's API group and version."},
            "kind": {"type": "string", "description": "The object's kind."},
            "metadata": {"type": "object"},
            "spec": spec,
        },
    })
}

/// The schema of `T` in the subset of OpenAPI that Kubernetes calls structural.
fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(simplify));
    let schema = generator.into_generator().into_root_schema_for::<T>();
    schema.to_value()
}

/// Rewrites one node of a generated JSON schema into the form that a CRD needs.
fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.remove("title");
    // `Option` allows null. A stored object never holds one: the API server drops it.
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null").cloned()
    {
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    // Rust's empty values mean "not set", and must not be written into objects.
    let is_empty =
        |value: &Value| value.is_null() || value.is_object() || value.is_array() || value == "";
    if schema.get("default").is_some_and(is_empty) {
        schema.remove("default");
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

fn definition(kind: Kind) -> CustomResourceDefinition {
    let plural = kind.plural();
    let retired = (kind == Kind::Cluster).then_some(&RETIRED_VERSION);
    let names = kind.versions().iter().chain(retired);
    let versions = Vec::from_iter(names.map(|name| version(kind, name)));
    let mut definition = json!({
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            "labels": {label::CONTRACT_V1BETA1: VERSION, label::CONTRACT_V1BETA2: VERSION},
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name(),
                "listKind": format!("{kind}List"),
                "plural": plural,
                "singular": kind.name().to_lowercase(),
                "shortNames": short_name(kind).map(|name| [name]),
                "categories": ["cluster-api"],
            },
            "versions": versions,
        },
    });
    if kind == Kind::Cluster {
        definition["metadata"]["labels"][label::CONTRACT_V1BETA2] = LIST_VERSION.into();
        definition["spec"]["conversion"] = conversion();
    }
    serde_json::from_value(definition).expect("the definition is built from constants")
}

fn version(kind: Kind, name: &str) -> Value {
    let mut version = json!({
        "name": name,
        "served": kind.versions().contains(&name),
        "storage": name == VERSION,
        "schema": {"openAPIV3Schema": schema(kind)},
    });
    if kind.has_status() {
        version["subresources"] = json!({"status": {}});
    }
    if !kind.is_template() {
        version["additionalPrinterColumns"] = columns(kind).into();
    }
    if [LIST_VERSION, RETIRED_VERSION].contains(&name) {
        failure_domains_as_list(&mut version["schema"]["openAPIV3Schema"]);
    } else if name != VERSION {
        version["deprecated"] = true.into();
        version["deprecationWarning"] = format!(
            "{kind} {name} is deprecated; write apiVersion {API_VERSION}, which has the same fields"
        )
        .into();
    }
    version
}

fn short_name(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::MachinePool => "amp",
        Kind::MachinePoolMachine => "ampm",
        Kind::ManagedCluster => "amc",
        Kind::ManagedClusterTemplate => "amct",
        Kind::ManagedControlPlane => "amcp",
        Kind::ManagedControlPlaneTemplate => "amcpt",
        Kind::ManagedMachinePool => "ammp",
        Kind::ManagedMachinePoolTemplate => "ammpt",
        _ => return None,
    })
}

/// Upstream's columns in upstream's order, since scripts cut them by position.
fn columns(kind: Kind) -> Vec<Value> {
    let text = |name: &str, path: &str| column(name, "string", path);
    let label = r".metadata.labels.cluster\.x-k8s\.io/cluster-name";
    let cluster = text("Cluster", label);
    let [ready, severity, reason, message] =
        ["Ready", "Severity", "Reason", "Message"].map(ready_column);
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let wide = |mut column: Value| {
        column["priority"] = 1.into();
        column
    };
    match kind {
        Kind::Cluster => vec![
            cluster,
            ready,
            reason,
            wide(message),
            wide(text("Resource Group", ".spec.resourceGroup")),
            wide(text("SubscriptionID", ".spec.subscriptionID")),
            wide(text("Location", ".spec.location")),
            wide(text("Endpoint", ".spec.controlPlaneEndpoint.host")),
            age,
        ],
        Kind::ClusterIdentity => vec![text("Type", ".spec.type"), age],
        Kind::Machine => {
            let owner = r#".metadata.ownerReferences[?(@.kind=="Machine")].name"#;
            vec![
                wide(cluster),
                ready,
                severity,
                reason,
                wide(message),
                text("State", ".status.vmState"),
                wide(text("Machine", owner)),
                wide(text("VM ID", ".spec.providerID")),
                wide(text("VM Size", ".spec.vmSize")),
                age,
            ]
        }
        Kind::MachinePool => {
            let owner = r#".metadata.ownerReferences[?(@.kind=="MachinePool")].name"#;
            vec![
                text("Replicas", ".status.replicas"),
                text("Ready", ".status.ready"),
                text("State", ".status.provisioningState"),
                wide(cluster),
                wide(text("MachinePool", owner)),
                wide(text("VMSS ID", ".spec.providerID")),
                wide(text("VM Size", ".spec.template.vmSize")),
                age,
                reason,
            ]
        }
        Kind::MachinePoolMachine => vec![
            text("Version", ".status.version"),
            text("Ready", ".status.ready"),
            text("State", ".status.provisioningState"),
            wide(cluster),
            wide(text("VMSS VM ID", ".spec.providerID")),
            age,
        ],
        Kind::ManagedCluster => vec![cluster, text("Ready", ".status.ready"), age],
        _ => {
            let mut columns = vec![cluster, ready, severity, reason, wide(message), age];
            columns.extend((kind == Kind::ManagedMachinePool).then(|| text("Mode", ".spec.mode")));
            columns
        }
    }
}

pub(crate) fn column(name: &str, type_: &str, path: &str) -> Value {
    json!({"name": name, "type": type_, "jsonPath": path})
}

/// The column for the Ready condition's status, or for its field of this name.
pub(crate) fn ready_column(name: &str) -> Value {
    let field = if name == "Ready" { "status" } else { name }.to_lowercase();
    let path = format!(".status.conditions[?(@.type=='Ready')].{field}");
    column(name, "string", &path)
}
