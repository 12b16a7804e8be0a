//! Cluster API objects for an AKS cluster that so far exists only as ASO objects.
//!
//! The ASO objects are passed in the version that they were written in, and are embedded in it.

use capz_api::aso::annotation::CREDENTIAL_FROM;
use capz_api::cluster_api::{self, Cluster, MachinePool};
use capz_api::infrastructure::{self, Kind};
use capz_api::names::{annotation, label};
use serde_json::{Value, json};

use crate::kinds::aks::EMBEDDED_MARK;

/// Whether the user marked this ASO object for adoption.
pub fn asks_for_adoption(object: &Value) -> bool {
    object["metadata"]["annotations"][annotation::ADOPT] == "true"
}

/// A Cluster, an AzureASOManagedCluster and an AzureASOManagedControlPlane, all named like the
/// ManagedCluster. `group` is the ResourceGroup that is to live and die with it, or null.
///
/// The control plane leaves out `agentPoolProfiles`; the caller removes them from the live object.
pub fn adopt_cluster(managed_cluster: &Value, group: &Value) -> Vec<Value> {
    let name = &managed_cluster["metadata"]["name"];
    let scaffold = Scaffold {
        source: managed_cluster,
        cluster: name,
    };
    let cluster = json!({
        "infrastructureRef": scaffold.reference(Kind::AsoManagedCluster),
        "controlPlaneRef": scaffold.reference(Kind::AsoManagedControlPlane),
    });
    let pools = ["agentPoolProfiles"];
    vec![
        scaffold.core(Cluster::KIND, cluster),
        scaffold.embedding(Kind::AsoManagedCluster, group, &[]),
        scaffold.embedding(Kind::AsoManagedControlPlane, managed_cluster, &pools),
    ]
}

/// A MachinePool and an AzureASOManagedMachinePool of `cluster`, named like the agent pool.
pub fn adopt_pool(pool: &Value, cluster: &str) -> Vec<Value> {
    let scaffold = Scaffold {
        source: pool,
        cluster: &cluster.into(),
    };
    // Declare an autoscaler that runs in Azure, or it would conflict with the replicas.
    let mut declared = pool.clone();
    if pool["status"]["enableAutoScaling"] == true
        && let Some(Value::Object(spec)) = declared.get_mut("spec")
        && !spec.contains_key("enableAutoScaling")
    {
        let range = ["enableAutoScaling", "minCount", "maxCount"];
        spec.extend(range.map(|key| (key.to_owned(), pool["status"][key].clone())));
    }
    let is_autoscaled = declared["spec"]["enableAutoScaling"] == true;
    // The present size, so that adoption adds or removes no node.
    let count_in = |part: &str| pool[part]["count"].as_i64();
    let count = count_in("status").or(count_in("spec"));
    let machine = json!({
        "clusterName": cluster,
        "bootstrap": {"dataSecretName": ""},
        "infrastructureRef": scaffold.reference(Kind::AsoManagedMachinePool),
    });
    let spec = json!({"clusterName": cluster, "replicas": count.unwrap_or(1), "template": {"spec": machine}});
    let mut machine_pool = scaffold.core(MachinePool::KIND, spec);
    if is_autoscaled {
        machine_pool["metadata"]["annotations"] =
            json!({annotation::REPLICAS_MANAGED_BY: EMBEDDED_MARK});
    }
    let infrastructure = scaffold.embedding(Kind::AsoManagedMachinePool, &declared, &["count"]);
    vec![machine_pool, infrastructure]
}

/// Whether an existing object with the name of a `scaffolded` one can be used in its place.
pub fn fits_adoption(existing: &Value, scaffolded: &Value) -> bool {
    let references = [
        "/spec/clusterName",
        "/spec/controlPlaneRef/kind",
        "/spec/controlPlaneRef/name",
        "/spec/template/spec/infrastructureRef/kind",
        "/spec/template/spec/infrastructureRef/name",
    ];
    (references.iter()).all(|pointer| existing.pointer(pointer) == scaffolded.pointer(pointer))
}

/// Makes objects with the name and namespace of `source`, labelled as parts of `cluster`.
struct Scaffold<'a> {
    source: &'a Value,
    cluster: &'a Value,
}

impl Scaffold<'_> {
    fn object(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let source = &self.source["metadata"];
        let mut labels = json!({label::CLUSTER_NAME: self.cluster});
        // The manager that adopts the cluster must go on seeing it.
        if let Some(filter) = source["labels"].get(label::WATCH_FILTER) {
            labels[label::WATCH_FILTER] = filter.clone();
        }
        let metadata =
            json!({"name": source["name"], "namespace": source["namespace"], "labels": labels});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn core(&self, kind: &str, spec: Value) -> Value {
        let api_version = format!("{}/{}", cluster_api::GROUP, cluster_api::VERSION);
        self.object(&api_version, kind, spec)
    }

    fn reference(&self, kind: Kind) -> Value {
        json!({"apiGroup": infrastructure::GROUP, "kind": kind.name(), "name": self.source["metadata"]["name"]})
    }

    /// An object of `kind` that embeds `resource`, `without` the fields that Cluster API will set.
    fn embedding(&self, kind: Kind, resource: &Value, without: &[&str]) -> Value {
        let mut spec = resource["spec"].as_object().cloned().unwrap_or_default();
        spec.retain(|key, _| !without.contains(&key.as_str()));
        let mut metadata = json!({"name": resource["metadata"]["name"]});
        if let Some(secret) = resource["metadata"]["annotations"].get(CREDENTIAL_FROM) {
            metadata["annotations"] = json!({CREDENTIAL_FROM: secret});
        }
        let embedded = json!({
            "apiVersion": resource["apiVersion"],
            "kind": resource["kind"],
            "metadata": metadata,
            "spec": spec,
        });
        let spec = json!({"resources": Vec::from_iter((!resource.is_null()).then_some(embedded))});
        self.object(infrastructure::API_VERSION, kind.name(), spec)
    }
}
