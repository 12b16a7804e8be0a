//! A ClusterClass: its templates, its variables and its inline patches.

use capz_api::admission::{self, PLACEHOLDER_SSH_KEY};
use capz_api::infrastructure::{Kind, non_empty};
use capz_api::{Fault, cluster_api};
use capz_json::{fields_of, group_of, items, text};
use serde_json::{Value, json};

use super::{Objects, either, template};
use crate::gaps;
use crate::index::Entry;

const ONCE_APPLIED: &str =
    "review this change by hand; once it is applied, --from-cluster plans its objects";

pub(super) struct Class<'a> {
    pub(super) name: &'a str,
    pub(super) namespace: &'a str,
    pub(super) spec: &'a Value,
    objects: &'a Objects<'a>,
}

/// Which part of a cluster a template is for.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Infrastructure,
    ControlPlane,
    /// With the key under `matchResources`, and the name of the workers' class.
    Workers(&'static str, &'a Value),
}

/// A patch that fails on another provider's template, and a hash of all that it reads.
pub(super) type FailedPatch = (Fault, u64);

/// The group, kind, namespace and name of a Cluster's class.
pub(crate) fn class_key(cluster: Entry<'_>) -> [&str; 4] {
    let topology = cluster.field("spec.topology");
    let name = text(either(topology, &["/classRef/name", "/class"]));
    let namespace = either(topology, &["/classRef/namespace", "/classNamespace"]).as_str();
    let namespace = namespace.and_then(non_empty).unwrap_or(cluster.namespace());
    [cluster_api::GROUP, "ClusterClass", namespace, name]
}

/// A Cluster's class and the templates that it names, as far as the input has them.
pub(super) fn parts<'a>(cluster: Entry, objects: &Objects<'a>) -> Vec<Entry<'a>> {
    let class = objects.get(class_key(cluster));
    class.map_or(Vec::new(), |class| with_templates(class, objects))
}

pub(super) fn with_templates<'a>(class: Entry<'a>, objects: &Objects<'a>) -> Vec<Entry<'a>> {
    let mut parts = vec![class];
    let workers =
        ["machineDeployments", "machinePools"].map(|list| &class.field("spec.workers")[list]);
    // Version v1beta1 nests a worker's templates in `template`.
    let workers = workers
        .into_iter()
        .flat_map(items)
        .map(|it| it.get("template").unwrap_or(it));
    let own = [
        "spec.infrastructure",
        "spec.controlPlane",
        "spec.controlPlane.machineInfrastructure",
    ];
    let holders = workers.flat_map(|it| [&it["bootstrap"], &it["infrastructure"]]);
    let holders = holders.chain(own.map(|it| class.field(it)));
    parts.extend(holders.filter_map(|it| objects.get(template_key(it, class.namespace()))));
    parts
}

fn template_key<'a>(holder: &'a Value, namespace: &'a str) -> [&'a str; 4] {
    let reference = either(holder, &["/templateRef", "/ref"]);
    [
        group_of(reference),
        text(&reference["kind"]),
        namespace,
        text(&reference["name"]),
    ]
}

impl<'a> Class<'a> {
    pub(super) fn of(cluster: Entry<'a>, objects: &'a Objects<'a>) -> Result<Self, Fault> {
        let key @ [.., namespace, name] = class_key(cluster);
        let spec = objects
            .get(key)
            .ok_or_else(|| absent("ClusterClass", name))?
            .field("spec");
        if let Some(patch) = items(&spec["patches"]).find(|patch| patch["external"].is_object()) {
            let problem = format!("the patch {} calls a runtime extension", patch["name"]);
            return Err(Fault::new("", problem, ONCE_APPLIED));
        }
        Ok(Self {
            name,
            namespace,
            spec,
            objects,
        })
    }

    /// The values that a topology gives, with the class's defaults for the rest.
    pub(super) fn variables(&self, given: &Value) -> Result<Value, Fault> {
        let mut variables = json!({});
        self.override_with(&mut variables, given);
        for variable in items(&self.spec["variables"]) {
            let value = &mut variables[text(&variable["name"])];
            default(&variable["schema"]["openAPIV3Schema"], value);
            if value.is_null() && variable["required"] == true {
                let problem = format!("the variable {} is required", variable["name"]);
                return Err(Fault::new("", problem, "set it in spec.topology.variables"));
            }
        }
        Ok(variables)
    }

    pub(super) fn override_with(&self, variables: &mut Value, given: &Value) {
        for variable in items(given) {
            let mut value = variable["value"].clone();
            let mut defined = items(&self.spec["variables"]);
            if let Some(found) = defined.find(|found| found["name"] == variable["name"]) {
                default(&found["schema"]["openAPIV3Schema"], &mut value);
            }
            variables[text(&variable["name"])] = value;
        }
    }

    /// The template that `holder` refers to, with the patches applied. A patch that fails on another
    /// provider's template is only a warning, since no Azure resource depends on that template.
    pub(super) fn template(
        &self,
        holder: &Value,
        part: Part,
        variables: &Value,
        failed_patches: &mut Vec<FailedPatch>,
    ) -> Result<Value, Fault> {
        let key @ [_, kind, _, name] = template_key(holder, self.namespace);
        let mut template = self
            .objects
            .get(key)
            .ok_or_else(|| absent(kind, name))?
            .object
            .clone();
        admission::default(&mut template, None, || PLACEHOLDER_SSH_KEY.to_owned());

        for patch in items(&self.spec["patches"]) {
            let Err(cause) = apply(patch, part, variables, &mut template) else {
                continue;
            };
            let problem = format!(
                "the patch {} fails on {kind} {name}: {cause}",
                patch["name"]
            );
            if Kind::of(&template).is_some() {
                let remedy = format!("correct it, or {ONCE_APPLIED}");
                return Err(Fault::new("", problem, remedy));
            }
            let remedy = "expect new nodes if what it gives has changed";
            let own = fields_of(variables).filter(|(name, _)| *name != "builtin");
            let input = gaps::hash((patch, Vec::from_iter(own)));
            failed_patches.push((Fault::new("spec.topology", problem, remedy), input));
        }
        Ok(template)
    }
}

fn absent(kind: &str, name: &str) -> Fault {
    let problem = format!("{kind} {name} is not among the manifests");
    Fault::new("", problem, "add it, to see this cluster's resources")
}

/// Fills in the defaults of an OpenAPI schema, recursively.
fn default(schema: &Value, value: &mut Value) {
    if value.is_null() {
        value.clone_from(&schema["default"]);
    }
    match value {
        Value::Array(list) => list.iter_mut().for_each(|it| default(&schema["items"], it)),
        Value::Object(fields) => {
            for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
                if fields.contains_key(key) || schema.get("default").is_some() {
                    default(schema, fields.entry(key).or_insert(Value::Null));
                }
            }
        }
        _ => {}
    }
}

fn apply(patch: &Value, part: Part, variables: &Value, target: &mut Value) -> Result<(), String> {
    let selected = |definition: &&Value| selects(&definition["selector"], part, target);
    let definitions: Vec<_> = items(&patch["definitions"]).filter(selected).collect();
    if !definitions.is_empty()
        && let Some(condition) = patch["enabledIf"].as_str()
        && template::render(condition, variables)?.trim() != "true"
    {
        return Ok(());
    }
    for step in definitions.iter().flat_map(|it| items(&it["jsonPatches"])) {
        let value = value_of(step, variables)?;
        let steps = json!([{"op": step["op"], "path": step["path"], "value": value}]);
        let steps: json_patch::Patch = serde_json::from_value(steps).map_err(|e| e.to_string())?;
        json_patch::patch(target, &steps)
            .map_err(|_| format!("there is no place for {} at {}", step["op"], step["path"]))?;
    }
    Ok(())
}

fn selects(selector: &Value, part: Part, template: &Value) -> bool {
    let matches = &selector["matchResources"];
    let is_part = match part {
        Part::Infrastructure => matches["infrastructureCluster"] == true,
        Part::ControlPlane => matches["controlPlane"] == true,
        Part::Workers(key, class) => {
            items(&matches[key]["names"]).any(|it| is_match(text(it), class))
        }
    };
    is_part
        && selector["apiVersion"] == template["apiVersion"]
        && selector["kind"] == template["kind"]
}

/// Whether a class's name matches a pattern, which may start or end with `*`.
fn is_match(pattern: &str, class: &Value) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => text(class).ends_with(end),
        (_, Some(start)) => text(class).starts_with(start),
        _ => class == pattern,
    }
}

fn value_of(step: &Value, variables: &Value) -> Result<Value, String> {
    let from = &step["valueFrom"];
    if let Some(source) = from["template"].as_str() {
        // The parser's message would quote the text, which may hold a secret.
        let yaml = template::render(source, variables)?;
        serde_saphyr::from_str(&yaml).map_err(|_| "its template does not give YAML".to_owned())
    } else if let Some(path) = from["variable"].as_str() {
        let pointer = format!("/{}", path.replace(['.', '['], "/").replace(']', ""));
        let value = variables.pointer(&pointer).filter(|value| !value.is_null());
        value
            .cloned()
            .ok_or(format!("the variable {path} has no value"))
    } else {
        Ok(step["value"].clone())
    }
}
