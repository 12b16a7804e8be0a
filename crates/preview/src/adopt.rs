//! Generates manifests that describe an existing AKS cluster as it is, so that applying them changes
//! nothing.

use std::collections::HashSet;

use capz_api::aso::annotation::{CREDENTIAL_FROM, RECONCILE_POLICY};
use capz_api::aso::{Field, Policy};
use capz_api::names::annotation::AS_FOUND;
use capz_api::names::tag;
use capz_api::version::prefixed;
use capz_arm_types::ArmId;
use capz_json::{drop_nulls, text};
use capz_plan::azure::{AKS_PREFIX, MANAGED_CLUSTERS};
use capz_plan::children::{GROUP_API, object_name};
use capz_plan::converge::{State, as_found_hash, writable};
use capz_plan::kinds::embedded::{AGENT_POOL, MANAGED_CLUSTER, adopt_cluster, adopt_pool};
use serde_json::{Map, Value, json};

use crate::{Draft, Options};

type Fields = Map<String, Value>;

pub const CLUSTER_TYPE: &str = MANAGED_CLUSTERS;
/// The version to read a cluster and its pools in, and that of the manifests.
pub const API_VERSION: &str = "2025-08-01";
const AKS_API: &str = "containerservice.azure.com/v1api20250801";
pub const GROUP_API_VERSION: &str = "2020-06-01";
/// A Cluster's name is used as a label value, which has this limit.
pub const MAX_NAME_LENGTH: usize = 63;

/// The fields with the running Kubernetes version, and with the requested one.
const CLUSTER_VERSIONS: [&str; 2] = ["currentKubernetesVersion", "kubernetesVersion"];
const POOL_VERSIONS: [&str; 2] = ["currentOrchestratorVersion", "orchestratorVersion"];

/// Fields that can be written, but that AKS, an operator or Cluster API's own objects decide.
const OMITTED_FIELDS: [&str; 6] = [
    "agentPoolProfiles",
    "kubernetesVersion",
    "orchestratorVersion",
    "powerState",
    "privateLinkResources",
    "virtualMachineNodesStatus",
];

/// A cluster, its pools and its resource group, as Azure returned them.
pub struct Found<'a> {
    pub id: &'a ArmId,
    pub cluster: &'a Value,
    pub pools: &'a [Value],
    pub group: &'a Value,
}

/// What the user decides about the manifests.
pub struct Choices<'a> {
    /// The Cluster's name. By default, it is derived from the name in Azure.
    pub name: Option<&'a str>,
    pub namespace: Option<&'a str>,
    /// The credential Secret; by default, the namespace's.
    pub credential: Option<&'a str>,
    /// For the cluster and its pools.
    pub policy: Policy,
    /// Whether the manifests of another cluster have its resource group already.
    pub shares_group: bool,
}

pub struct Adopted {
    pub objects: Vec<Value>,
    pub warnings: Vec<String>,
}

pub fn manifests(found: &Found, choices: &Choices) -> Adopted {
    let name = (choices.name).map_or_else(|| object_name(found.id.name()), str::to_owned);
    let mut warnings = state_warnings(found.id.name(), found.cluster);
    let object = |api_version: &str, kind: &str, name: &str, spec: Value| {
        let annotations = json!({CREDENTIAL_FROM: choices.credential});
        let metadata =
            json!({"name": name, "namespace": choices.namespace, "annotations": annotations});
        let mut object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        drop_nulls(&mut object);
        object
    };

    // Others may use the group too, so its tags are left to them.
    let group =
        json!({"azureName": found.id.resource_group(), "location": found.group["location"]});
    let group = object(GROUP_API, "ResourceGroup", &name, group);
    let mut spec = spec_of(found.id, found.cluster, &name, &mut warnings);
    drop_aks_kubelet_identity(&mut spec);
    let mut objects = adopt_cluster(&object(AKS_API, MANAGED_CLUSTER, &name, spec), &group);
    let version = version_of(found.cluster, CLUSTER_VERSIONS);
    for object in &mut objects {
        if object["spec"]["resources"][0]["kind"] == MANAGED_CLUSTER {
            object["spec"]["version"] = json!(version);
        }
    }

    for pool in found.pools {
        let pool_name = text(&pool["name"]);
        let id = found.id.child("agentPools", pool_name).ok();
        let Some(id) = id.filter(|_| pool["properties"]["type"] != "VirtualMachines") else {
            warnings.push(format!(
                "pool {pool_name} is left out, and stays as it is: a MachinePool needs a scale set"
            ));
            continue;
        };
        warnings.extend(state_warnings(&format!("pool {pool_name}"), pool));
        let mut spec = spec_of(&id, pool, &name, &mut warnings);
        drop_aks_pool_fields(&mut spec);
        let embedded = object(AKS_API, AGENT_POOL, &format!("{name}-{pool_name}"), spec);
        let version = version_of(pool, POOL_VERSIONS);
        for mut object in adopt_pool(&embedded, &name) {
            if let Some(machine) = object.pointer_mut("/spec/template/spec") {
                machine["version"] = json!(version);
            }
            objects.push(object);
        }
    }

    for object in &mut objects {
        if let Some(resource) = object.pointer_mut("/spec/resources/0") {
            // Deleting a group would also delete whatever else is in it.
            let policy = match choices.policy {
                _ if choices.shares_group && resource["kind"] == "ResourceGroup" => Policy::Skip,
                Policy::Manage if resource["kind"] == "ResourceGroup" => Policy::DetachOnDelete,
                policy => policy,
            };
            resource["metadata"]["annotations"][RECONCILE_POLICY] = policy.as_str().into();
        }
        drop_nulls(object);
    }
    mark_as_found(&mut objects, found.id);
    Adopted { objects, warnings }
}

/// Annotates each resource with the hash of its request, so that the manager leaves alone
/// what changes in Azure before these objects are applied.
fn mark_as_found(objects: &mut [Value], cluster: &ArmId) {
    let options = Options {
        subscription: Some(cluster.subscription()),
        ..Options::default()
    };
    let draft = Draft::earlier(objects.to_vec(), options);
    for resource in &draft.resources {
        let annotations =
            objects[resource.source].pointer_mut("/spec/resources/0/metadata/annotations");
        if let Some(annotations) = annotations {
            annotations[AS_FOUND] = as_found_hash(&resource.desired).into();
        }
    }
}

/// A name for each of the `clusters` that no other has: like its name in Azure, else with its group.
pub fn names(clusters: &[&ArmId]) -> Vec<String> {
    let plain = Vec::from_iter(clusters.iter().map(|id| object_name(id.name())));
    let mut taken = HashSet::new();
    let names = clusters.iter().zip(&plain).map(|(id, name)| {
        let is_unique = plain.iter().filter(|other| *other == name).count() == 1;
        let with_group = || {
            object_name(&format!(
                "{}-{name}",
                id.resource_group().unwrap_or_default()
            ))
        };
        let stem = if is_unique {
            name.clone()
        } else {
            with_group()
        };
        let numbered = (2..)
            .map(|number| format!("{}-{number}", &stem[..stem.len().min(MAX_NAME_LENGTH - 6)]));
        let mut candidates = std::iter::once(stem.clone()).chain(numbered);
        candidates
            .find(|it| it.len() <= MAX_NAME_LENGTH && taken.insert(it.clone()))
            .unwrap_or_default()
    });
    names.collect()
}

/// Warnings about why the manifests should not be applied yet.
fn state_warnings(what: &str, answer: &Value) -> Vec<String> {
    let mut problems = Vec::from_iter(match State::of(answer) {
        State::Succeeded => None,
        State::Failed(it) => Some(format!("in state {it}, so the manager will write it again")),
        State::Busy(it) => Some(format!("in state {it}; run this again once that has ended")),
    });
    if answer["properties"]["powerState"]["code"] == "Stopped" {
        problems.push("stopped, so its nodes are not counted; start it, and run this again".into());
    }
    let mut tags = answer["tags"].as_object().into_iter().flat_map(Map::keys);
    if let Some(owner) = tags.find_map(|key| key.strip_prefix(&tag::ownership(""))) {
        let remedy = "make sure that no other manager still has it";
        problems.push(format!("tagged as Cluster {owner}'s; {remedy}"));
    }
    Vec::from_iter(problems.iter().map(|it| format!("{what} is {it}")))
}

fn version_of(answer: &Value, keys: [&str; 2]) -> Option<String> {
    let [running, requested] = keys.map(|key| answer["properties"][key].as_str());
    running.or(requested).map(prefixed)
}

/// The ASO spec that produces the resource which Azure returned.
fn spec_of(id: &ArmId, answer: &Value, owner: &str, warnings: &mut Vec<String>) -> Value {
    let body = writable(id, answer);
    let mut fields = body.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(properties)) = fields.remove("properties") {
        fields.extend(properties);
    }
    fields.retain(|key, _| key != "name" && !OMITTED_FIELDS.contains(&key.as_str()));
    let mut secrets = Vec::new();
    let mut spec = aso_fields("spec", fields, &mut secrets);
    warnings.extend(secrets.iter().map(|field| {
        format!("{field} is left out, since it may hold a secret; Azure keeps its value")
    }));
    spec.insert("azureName".to_owned(), id.name().into());
    spec.insert("owner".to_owned(), json!({"name": owner}));
    spec.into()
}

/// Converts the fields of the object under `parent` to ASO's names, and omits secrets and empty values.
fn aso_fields(parent: &str, fields: Fields, secrets: &mut Vec<String>) -> Fields {
    let mut aso_fields = Fields::new();
    for (key, value) in fields {
        let field = Field::of(parent, &key);
        if matches!(field, Field::Secret | Field::SecretMap) || is_secret(&key, &value) {
            secrets.push(format!("{parent}.{key}"));
            continue;
        }
        let (key, value) = match (field, value) {
            (_, value) if let Some(reference) = as_reference(parent, &key, &value) => reference,
            (Field::Identities, Value::Object(ids)) => {
                let references = ids.keys().map(|id| json!({"reference": {"armId": id}}));
                (key, references.collect())
            }
            (Field::StringMap, Value::Object(entries)) => {
                let (hidden, kept): (Fields, Fields) = entries
                    .into_iter()
                    .partition(|(name, value)| key == "config" && is_secret(name, value));
                secrets.extend(hidden.keys().map(|name| format!("{key}.{name}")));
                (key, kept.into())
            }
            (_, value) => (key.clone(), aso_value(&key, value, secrets)),
        };
        if value != json!({}) && value != json!([]) {
            aso_fields.insert(key, value);
        }
    }
    aso_fields
}

fn aso_value(key: &str, value: Value, secrets: &mut Vec<String>) -> Value {
    match value {
        Value::Object(fields) => aso_fields(key, fields, secrets).into(),
        Value::Array(items) => items
            .into_iter()
            .map(|item| aso_value(key, item, secrets))
            .collect(),
        scalar => scalar,
    }
}

/// Whether a string looks secret, by its key or because it is a proxy URL with a login.
fn is_secret(key: &str, value: &Value) -> bool {
    if !value.is_string() {
        return false;
    }
    let key = key.to_lowercase();
    let endings = ["secret", "password", "token", "key", "connectionstring"];
    endings.iter().any(|ending| key.ends_with(ending)) || capz_plan::graph::is_login(&key, value)
}

/// Converts a resource ID, or a list of them, to the ASO reference field that is sent as `key`.
fn as_reference(parent: &str, key: &str, value: &Value) -> Option<(String, Value)> {
    let reference = |id: &Value| Some(json!({"armId": ArmId::parse(id.as_str()?).ok()?}));
    let endings = ["Ids", "Id", "ID"];
    let stem = endings.iter().find_map(|end| key.strip_suffix(end));
    let (spelling, expected, references) = match value {
        Value::Array(ids) => (
            format!("{}References", stem.unwrap_or(key)),
            Field::References(key.to_owned()),
            ids.iter().map(reference).collect::<Option<_>>()?,
        ),
        id => (
            stem.map_or("reference".to_owned(), |stem| format!("{stem}Reference")),
            Field::Reference(key.to_owned()),
            reference(id)?,
        ),
    };
    (Field::of(parent, &spelling) == expected).then_some((spelling, references))
}

/// Omits the kubelet identity if AKS created it, in which case it is in the node resource group.
fn drop_aks_kubelet_identity(spec: &mut Value) {
    let nodes = text(&spec["nodeResourceGroup"]);
    let id = spec["identityProfile"]["kubeletidentity"]["resourceReference"]["armId"].as_str();
    let id = id.and_then(|id| ArmId::parse(id).ok());
    let group = id.as_ref().and_then(ArmId::resource_group);
    if group.is_some_and(|group| group.eq_ignore_ascii_case(nodes)) {
        spec["identityProfile"] = Value::Null;
    }
}

fn drop_aks_pool_fields(spec: &mut Value) {
    if let Some(Value::Object(labels)) = spec.get_mut("nodeLabels") {
        labels.retain(|key, _| !key.starts_with(AKS_PREFIX));
    }
    if let Some(Value::Array(taints)) = spec.get_mut("nodeTaints") {
        taints.retain(|taint| !text(taint).starts_with(AKS_PREFIX));
    }
    // Azure returns this field, but this API version does not accept it.
    if let Some(Value::Object(security)) = spec.get_mut("securityProfile") {
        security.remove("sshAccess");
    }
    if let Value::Object(fields) = spec {
        fields.retain(|_, value| *value != json!({}) && *value != json!([]));
    }
}
