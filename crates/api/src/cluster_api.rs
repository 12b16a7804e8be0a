//! Views of Cluster API's kinds: only the fields that we read, from v1beta1 and v1beta2 alike.
//!
//! They cannot be serialised, since writing one back would erase every other field.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_core::{ApiResource, GroupVersionKind};
use serde::Deserialize;

use crate::infrastructure::{Endpoint, non_empty};
use crate::names::{annotation, label};

pub const GROUP: &str = "cluster.x-k8s.io";
pub const ADDONS_GROUP: &str = "addons.cluster.x-k8s.io";
pub const BOOTSTRAP_GROUP: &str = "bootstrap.cluster.x-k8s.io";
pub const CONTROL_PLANE_GROUP: &str = "controlplane.cluster.x-k8s.io";
/// The version that we ask the API server for, and write.
pub const VERSION: &str = "v1beta2";

fn api_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, kind))
}

/// A reference to a provider's object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    api_group: String,
    api_version: String,
    pub kind: String,
    pub name: String,
}

impl Reference {
    pub fn group(&self) -> &str {
        non_empty(capz_json::api_group(&self.api_version)).unwrap_or(&self.api_group)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Cluster {
    pub metadata: ObjectMeta,
    pub spec: ClusterSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterSpec {
    pub paused: Option<bool>,
    cluster_network: Option<ClusterNetwork>,
    pub control_plane_endpoint: Option<Endpoint>,
    pub control_plane_ref: Option<Reference>,
    pub infrastructure_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct ClusterNetwork {
    #[serde(rename = "apiServerPort")]
    api_server_port: Option<i32>,
    pods: Option<Ranges>,
    services: Option<Ranges>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Ranges {
    cidr_blocks: Vec<String>,
}

impl Cluster {
    pub const KIND: &str = "Cluster";

    pub fn api_resource() -> ApiResource {
        api_resource(Self::KIND)
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    pub fn is_paused(&self) -> bool {
        self.spec.paused == Some(true)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The port on which the API servers listen.
    pub fn api_server_port(&self) -> i32 {
        let network = self.spec.cluster_network.as_ref();
        let port = network.and_then(|network| network.api_server_port);
        port.filter(|port| *port != 0).unwrap_or(6443)
    }

    pub fn pod_cidrs(&self) -> &[String] {
        self.ranges(|network| network.pods.as_ref())
    }

    pub fn service_cidrs(&self) -> &[String] {
        self.ranges(|network| network.services.as_ref())
    }

    fn ranges(&self, pick: fn(&ClusterNetwork) -> Option<&Ranges>) -> &[String] {
        let ranges = self.spec.cluster_network.as_ref().and_then(pick);
        ranges.map_or(&[], |ranges| &ranges.cidr_blocks)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MachinePool {
    pub metadata: ObjectMeta,
    pub spec: MachinePoolSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachinePoolSpec {
    pub cluster_name: String,
    pub replicas: Option<i64>,
    pub failure_domains: Vec<String>,
    template: MachineTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct MachineTemplate {
    spec: MachineSpec,
}

impl MachinePool {
    pub const KIND: &str = "MachinePool";

    pub fn api_resource() -> ApiResource {
        api_resource(Self::KIND)
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The number of machines asked for, with Cluster API's default.
    pub fn replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(1)
    }

    /// The Kubernetes version of the machines, as written.
    pub fn version(&self) -> Option<&str> {
        self.machine().version()
    }

    /// The spec of the pool's Machine template.
    pub fn machine(&self) -> &MachineSpec {
        &self.spec.template.spec
    }

    pub fn infrastructure_ref(&self) -> &Reference {
        &self.spec.template.spec.infrastructure_ref
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The external autoscaler that sets the number of machines, if `spec.replicas` does not.
    pub fn replicas_managed_by(&self) -> Option<&str> {
        let annotations = self.metadata.annotations.as_ref()?;
        let manager = annotations.get(annotation::REPLICAS_MANAGED_BY)?;
        (manager != "false").then_some(manager)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub metadata: ObjectMeta,
    pub spec: MachineSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSpec {
    pub cluster_name: String,
    pub infrastructure_ref: Reference,
    version: String,
    failure_domain: String,
    bootstrap: Bootstrap,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Bootstrap {
    data_secret_name: String,
}

impl MachineSpec {
    /// The Kubernetes version, as written.
    pub fn version(&self) -> Option<&str> {
        non_empty(&self.version)
    }

    pub fn failure_domain(&self) -> Option<&str> {
        non_empty(&self.failure_domain)
    }

    /// The Secret whose key `value` holds the bootstrap data, once there is one.
    pub fn bootstrap_secret(&self) -> Option<&str> {
        non_empty(&self.bootstrap.data_secret_name)
    }
}

impl Machine {
    pub const KIND: &str = "Machine";

    pub fn api_resource() -> ApiResource {
        api_resource(Self::KIND)
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        Some(self.metadata.labels.as_ref()?.get(key)?)
    }

    pub fn is_control_plane(&self) -> bool {
        self.label(label::CONTROL_PLANE).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn references_of_both_versions_name_the_same_group() {
        for reference in [
            json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1"}),
            json!({"apiGroup": "infrastructure.cluster.x-k8s.io"}),
        ] {
            let reference: Reference = from_value(reference).unwrap();
            assert_eq!(reference.group(), "infrastructure.cluster.x-k8s.io");
        }
    }

    #[test]
    fn only_false_switches_the_replicas_annotation_off() {
        for (value, manager) in [("false", None), ("", Some("")), ("aks", Some("aks"))] {
            let metadata = json!({"annotations": {annotation::REPLICAS_MANAGED_BY: value}});
            let pool: MachinePool = from_value(json!({ "metadata": metadata })).unwrap();
            assert_eq!(pool.replicas_managed_by(), manager);
        }
    }
}
