//! The AzureASOManaged kinds, which embed whole ASO objects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::common::is_default;
use super::{
    Condition, ControlPlaneInitialization, Endpoint, Object, Provisioning, RunningVersion,
};

pub type AzureAsoManagedCluster = Object<AsoClusterSpec, AsoClusterStatus>;
pub type AzureAsoManagedControlPlane = Object<AsoControlPlaneSpec, AsoControlPlaneStatus>;
pub type AzureAsoManagedMachinePool = Object<AsoMachinePoolSpec, AsoMachinePoolStatus>;

fn embedded_objects(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "array",
        "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    })
}

/// The infrastructure that an AKS cluster needs, such as its resource group, given as ASO objects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AsoClusterSpec {
    /// ASO objects to keep in this namespace. One that leaves the list is deleted.
    #[schemars(schema_with = "embedded_objects")]
    pub resources: Vec<Value>,
    /// Where the API server answers. Copied from the control plane by the controller.
    pub control_plane_endpoint: Endpoint,
}

/// An AKS cluster, given as ASO objects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AsoControlPlaneSpec {
    /// ASO objects to keep in this namespace, among them a ManagedCluster. One that leaves the list
    /// is deleted.
    #[schemars(schema_with = "embedded_objects")]
    pub resources: Vec<Value>,
    /// The Kubernetes version, which becomes the ManagedCluster's kubernetesVersion.
    pub version: String,
}

/// An AKS agent pool, given as ASO objects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AsoMachinePoolSpec {
    /// ASO objects to keep in this namespace, among them a ManagedClustersAgentPool. One that leaves
    /// the list is deleted.
    #[schemars(schema_with = "embedded_objects")]
    pub resources: Vec<Value>,
    /// The provider IDs of the pool's nodes. Written by the controller.
    #[serde(rename = "providerIDList")]
    pub provider_id_list: Vec<String>,
}

/// An AKS agent pool, given as ASO objects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AsoMachinePoolTemplateSpec {
    /// ASO objects for each pool, among them a ManagedClustersAgentPool.
    #[schemars(schema_with = "embedded_objects")]
    pub resources: Vec<Value>,
    /// Must be empty: a pool takes its version from its MachinePool.
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AsoClusterStatus {
    /// Whether all resources are ready and the endpoint is known.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Progress of the first provisioning.
    pub initialization: Provisioning,
    /// The state of each embedded resource.
    pub resources: Vec<ResourceStatus>,
    /// The state of the object, naming any resource that is not ready.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AsoControlPlaneStatus {
    /// Whether all resources are ready and the endpoint is known.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Whether the API server was usable once.
    #[serde(skip_serializing_if = "is_default")]
    pub initialized: bool,
    /// Progress of the first provisioning.
    pub initialization: ControlPlaneInitialization,
    /// True, since Azure runs the control plane and it has no Machines.
    pub external_managed_control_plane: Option<bool>,
    /// Where the API server answers.
    pub control_plane_endpoint: Endpoint,
    /// The Kubernetes version that AKS runs.
    pub version: String,
    /// The Kubernetes versions that AKS runs, oldest first.
    pub versions: Vec<RunningVersion>,
    /// The state of each embedded resource.
    pub resources: Vec<ResourceStatus>,
    /// The state of the object, naming any resource that is not ready.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AsoMachinePoolStatus {
    /// Whether all resources are ready and the nodes are known.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: bool,
    /// Progress of the first provisioning.
    pub initialization: Provisioning,
    /// The number of nodes that AKS reports.
    pub replicas: Option<i32>,
    /// The state of each embedded resource.
    pub resources: Vec<ResourceStatus>,
    /// The state of the object, naming any resource that is not ready.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ResourceStatus {
    /// The ASO object.
    pub resource: ResourceName,
    /// Whether Azure has its latest spec.
    pub ready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ResourceName {
    /// The object's API group.
    pub group: String,
    /// The object's API version.
    pub version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
}
