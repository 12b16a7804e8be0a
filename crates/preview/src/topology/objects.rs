//! The objects of one topology, named and linked as Cluster API does it.

use capz_api::names::label;
use capz_api::{Fault, cluster_api};
use capz_json::{drop_nulls, group_of, items, text};
use serde_json::{Value, json};

use super::class::{Class, FailedPatch, Part};
use super::{FAKE_SUFFIX, Objects, either, template};
use crate::gaps;
use crate::index::Entry;

pub(super) struct Generated {
    /// Merge patches for objects of the input, by their position.
    pub(super) patches: Vec<(usize, Value)>,
    pub(super) objects: Vec<Value>,
    /// The positions of the objects that the topology no longer has.
    pub(super) removed: Vec<usize>,
    pub(super) failed_patches: Vec<FailedPatch>,
}

/// Cluster API's kind and field names for one kind of workers.
struct Workers {
    kind: &'static str,
    list: &'static str,
    builtin: &'static str,
    selector: &'static str,
}

const DEPLOYMENTS: Workers = Workers {
    kind: "MachineDeployment",
    list: "machineDeployments",
    builtin: "machineDeployment",
    selector: "machineDeploymentClass",
};
const POOLS: Workers = Workers {
    kind: "MachinePool",
    list: "machinePools",
    builtin: "machinePool",
    selector: "machinePoolClass",
};

pub(super) fn of<'a>(cluster: Entry<'a>, objects: &'a Objects<'a>) -> Result<Generated, Fault> {
    let spec = &cluster.object["spec"];
    let (class, topology) = (Class::of(cluster, objects)?, &spec["topology"]);
    let mut variables = class.variables(&topology["variables"])?;
    let network = &spec["clusterNetwork"];
    variables["builtin"] = json!({"cluster": {
        "name": cluster.name(),
        "namespace": cluster.namespace(),
        "metadata": metadata([&cluster.object["metadata"]]),
        "network": network.is_object().then(|| json!({
            "serviceDomain": network["serviceDomain"],
            "services": network["services"]["cidrBlocks"],
            "pods": network["pods"]["cidrBlocks"],
        })),
        "topology": {
            "version": topology["version"],
            "class": class.name,
            "classNamespace": class.namespace,
            "classRef": {"name": class.name, "namespace": class.namespace},
        },
    }});
    let mut generator = Generator {
        cluster,
        input: objects,
        topology,
        class: &class,
        variables,
        objects: Vec::new(),
        failed_patches: Vec::new(),
    };
    let references = json!({
        "infrastructureRef": generator.infrastructure()?,
        "controlPlaneRef": generator.control_plane()?,
    });
    for kind in [DEPLOYMENTS, POOLS] {
        for workers in items(&topology["workers"][kind.list]) {
            generator.workers(&kind, workers)?;
        }
    }
    Ok(Generated {
        patches: vec![(cluster.at, json!({"spec": references}))],
        objects: generator.objects,
        removed: Vec::new(),
        failed_patches: generator.failed_patches,
    })
}

struct Generator<'a> {
    cluster: Entry<'a>,
    input: &'a Objects<'a>,
    topology: &'a Value,
    class: &'a Class<'a>,
    variables: Value,
    objects: Vec<Value>,
    failed_patches: Vec<FailedPatch>,
}

/// Each method that adds an object returns a reference to it.
impl Generator<'_> {
    fn infrastructure(&mut self) -> Result<Value, Fault> {
        let class = self.class.spec;
        let naming = ["/infrastructure/naming", "/infrastructureNamingStrategy"];
        let name = self.name(either(class, &naming), "infrastructureRef", None)?;
        let (holder, part) = (&class["infrastructure"], Part::Infrastructure);
        let (variables, failed_patches) = (&self.variables, &mut self.failed_patches);
        let template = self
            .class
            .template(holder, part, variables, failed_patches)?;
        Ok(self.instance(&template, &name, &json!({})))
    }

    fn control_plane(&mut self) -> Result<Value, Fault> {
        let class = &self.class.spec["controlPlane"];
        let given = &self.topology["controlPlane"];
        let naming = either(class, &["/naming", "/namingStrategy"]);
        let name = self.name(naming, "controlPlaneRef", None)?;
        let (machines, stem) = (&class["machineInfrastructure"], self.cluster.name());
        let builtin = json!({
            "name": name,
            "version": self.topology["version"],
            "replicas": given["replicas"],
            "metadata": metadata([&class["metadata"], &given["metadata"]]),
            "machineTemplate": {"infrastructureRef": {"name": format!("{stem}-{FAKE_SUFFIX}")}},
        });
        let variables = self.variables_for(given, "controlPlane", builtin);
        let (part, failed_patches) = (Part::ControlPlane, &mut self.failed_patches);
        let template = self
            .class
            .template(class, part, &variables, failed_patches)?;

        let mut spec = json!({"version": self.topology["version"], "replicas": given["replicas"]});
        if machines.is_object() {
            let machines = self
                .class
                .template(machines, part, &variables, failed_patches)?;
            let reference = json!({"infrastructureRef": self.template_copy(machines, stem)});
            let is_nested = match self.input.control_plane(self.cluster) {
                Some(existing) => existing.field("spec.machineTemplate.spec").is_object(),
                None => !text(&template["apiVersion"]).ends_with("/v1beta1"),
            };
            spec["machineTemplate"] = if is_nested {
                json!({"spec": reference})
            } else {
                reference
            };
        }
        Ok(self.instance(&template, &name, &spec))
    }

    /// Adds the MachineDeployment or MachinePool for `given`, an item under `spec.topology.workers`.
    fn workers(&mut self, kind: &Workers, given: &Value) -> Result<Value, Fault> {
        let mut classes = items(&self.class.spec["workers"][kind.list]);
        let chosen = &given["class"];
        let Some(class) = classes.find(|class| class["class"] == *chosen) else {
            let problem = format!("its ClusterClass has no {} class {chosen}", kind.kind);
            return Err(Fault::new("", problem, "correct the name"));
        };
        let naming = either(class, &["/naming", "/namingStrategy"]);
        let key = [
            kind.kind,
            self.cluster.namespace(),
            self.cluster.name(),
            text(&given["name"]),
        ];
        let existing = self.input.workers(key);
        let name = match existing {
            Some(existing) => existing.name().to_owned(),
            None => self.name(naming, "", Some((kind.builtin, text(&given["name"]))))?,
        };
        // Version v1beta1 nests these in `template`.
        let parts = class.get("template").unwrap_or(class);
        let stem = format!("{}-{}", self.cluster.name(), text(&given["name"]));
        let random_name = format!("{stem}-{FAKE_SUFFIX}");
        let mut metadata = metadata([&parts["metadata"], &given["metadata"]]);
        let builtin = json!({
            "name": name,
            "class": given["class"],
            "topologyName": given["name"],
            "version": self.topology["version"],
            "replicas": given["replicas"],
            "metadata": metadata,
            "bootstrap": {"configRef": {"name": random_name}},
            "infrastructureRef": {"name": random_name},
        });
        let variables = self.variables_for(given, kind.builtin, builtin);
        let part = Part::Workers(kind.selector, &given["class"]);
        let mut make = |key: &str, reference: &str| {
            let name = existing.and_then(|it| it.field(reference)["name"].as_str());
            let (holder, failed_patches) = (&parts[key], &mut self.failed_patches);
            let template = self
                .class
                .template(holder, part, &variables, failed_patches)?;
            Ok::<_, Fault>(match kind.kind == POOLS.kind {
                true => self.instance(&template, name.unwrap_or(&random_name), &json!({})),
                false => self.template_copy(template, &stem),
            })
        };
        let bootstrap = make("bootstrap", "spec.template.spec.bootstrap.configRef")?;
        let infrastructure = make("infrastructure", "spec.template.spec.infrastructureRef")?;

        let chosen = |key: &str| given.get(key).unwrap_or(&class[key]).clone();
        metadata["name"] = name.into();
        let mut object = json!({
            "apiVersion": format!("{}/{}", cluster_api::GROUP, cluster_api::VERSION),
            "kind": kind.kind,
            "metadata": metadata,
            "spec": {
                "clusterName": self.cluster.name(),
                "replicas": given["replicas"],
                "failureDomains": chosen("failureDomains"),
                "template": {"spec": {
                    "clusterName": self.cluster.name(),
                    "version": self.topology["version"],
                    "failureDomain": chosen("failureDomain"),
                    "bootstrap": {"configRef": bootstrap},
                    "infrastructureRef": infrastructure,
                }},
            },
        });
        drop_nulls(&mut object);
        Ok(self.add(object))
    }

    /// The name that the Cluster's own `reference` already gives, or else a new one.
    fn name(
        &self,
        naming: &Value,
        reference: &str,
        workers: Option<(&str, &str)>,
    ) -> Result<String, Fault> {
        if let Some(name) = self.cluster.object["spec"][reference]["name"].as_str() {
            return Ok(name.to_owned());
        }
        let cluster = self.cluster.name();
        let mut values = json!({"cluster": {"name": cluster}, "random": FAKE_SUFFIX});
        if let Some((key, name)) = workers {
            values[key] = json!({"topologyName": name});
        }
        match (naming["template"].as_str(), workers) {
            (Some(source), _) => template::render(source, &values).map_err(|cause| {
                let problem = format!("a naming template fails: {cause}");
                Fault::new("", problem, "correct it")
            }),
            (None, Some((_, name))) => Ok(format!("{cluster}-{name}-{FAKE_SUFFIX}")),
            (None, None) => Ok(format!("{cluster}-{FAKE_SUFFIX}")),
        }
    }

    fn variables_for(&self, given: &Value, key: &str, builtin: Value) -> Value {
        let mut variables = self.variables.clone();
        variables["builtin"][key] = builtin;
        (self.class).override_with(&mut variables, &given["variables"]["overrides"]);
        variables
    }

    /// Adds the object that a template describes, with `fields` merged into its spec.
    fn instance(&mut self, template: &Value, name: &str, fields: &Value) -> Value {
        let inner = &template["spec"]["template"];
        let mut object = json!({
            "apiVersion": template["apiVersion"],
            "kind": text(&template["kind"]).trim_end_matches("Template"),
            "metadata": metadata([&inner["metadata"]]),
            "spec": inner["spec"],
        });
        object["metadata"]["name"] = name.into();
        let mut fields = fields.clone();
        drop_nulls(&mut fields);
        capz_json::merge(&mut object["spec"], &fields);
        self.add(object)
    }

    /// Adds a copy of a template, named by a hash of its spec: Cluster API creates a new copy, with a
    /// new name, whenever the content changes.
    fn template_copy(&mut self, mut template: Value, stem: &str) -> Value {
        let hash = gaps::hash(&template["spec"]);
        template["metadata"] = json!({"name": format!("{stem}-{:08x}", hash >> 32)});
        self.add(template)
    }

    fn add(&mut self, mut object: Value) -> Value {
        let place = json!({"namespace": self.cluster.namespace(), "labels": {label::CLUSTER_NAME: self.cluster.name()}});
        capz_json::merge(&mut object["metadata"], &place);
        let reference = json!({"apiGroup": group_of(&object), "kind": object["kind"], "name": object["metadata"]["name"]});
        self.objects.push(object);
        reference
    }
}

/// The labels and annotations of several sources, of which the last wins.
fn metadata<const N: usize>(sources: [&Value; N]) -> Value {
    let mut merged = json!({});
    for source in sources {
        let mut maps = json!({"labels": source["labels"], "annotations": source["annotations"]});
        drop_nulls(&mut maps);
        capz_json::merge(&mut merged, &maps);
    }
    merged
}
