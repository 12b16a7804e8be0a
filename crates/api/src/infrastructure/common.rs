//! Parts that several kinds share.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Fault;
use crate::names::label;

/// Tags of an Azure resource, or any other map of strings.
pub type Tags = BTreeMap<String, String>;

/// A Kubernetes object. An absent spec or status reads as an empty one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default, Status: Default> {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

impl<Spec: Default, Status: Default> Object<Spec, Status> {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The Cluster that this object is labelled as a part of.
    pub fn cluster_name(&self) -> Option<&str> {
        non_empty(self.metadata.labels.as_ref()?.get(label::CLUSTER_NAME)?)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

/// Reads a typed object or view from JSON, naming the field that does not fit.
pub fn parse<T: DeserializeOwned>(object: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        let path = error.path().to_string();
        let problem = format!("cannot be read ({})", error.inner());
        Fault::new(path.trim_start_matches('.'), problem, "correct the value")
    })
}

/// `text`, unless it is empty and so counts as not set.
pub fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// Gives `field` its default, unless it is set.
pub(super) fn fill(field: &mut String, default: &str) {
    if field.is_empty() {
        default.clone_into(field);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct TemplateSpec<Spec: Default> {
    /// What each object made from this template starts as.
    pub template: Template<Spec>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Template<Spec: Default> {
    /// Labels and annotations for the new object.
    pub metadata: Option<TemplateMetadata>,
    /// The new object's spec.
    #[serde(default)]
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateMetadata {
    /// Labels for the new object.
    pub labels: Tags,
    /// Annotations for the new object.
    pub annotations: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Endpoint {
    /// The API server's host name or address.
    #[schemars(length(max = 512))]
    pub host: String,
    /// The API server's port.
    #[serde(skip_serializing_if = "is_default")]
    pub port: i32,
}

impl Endpoint {
    pub fn is_set(&self) -> bool {
        !self.host.is_empty() && self.port != 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 256))]
    pub type_: String,
    /// True, False or Unknown.
    pub status: String,
    /// How serious a False condition is: Info, Warning or Error.
    #[schemars(length(max = 32))]
    pub severity: Option<String>,
    /// The cause, as one word for programs.
    #[schemars(length(min = 1, max = 256))]
    pub reason: Option<String>,
    /// The cause and its remedy, for people.
    #[schemars(length(min = 1, max = 10240))]
    pub message: Option<String>,
    /// The generation of the object that the condition describes.
    pub observed_generation: Option<i64>,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Provisioning {
    /// Whether the infrastructure was completed once. It never turns false again.
    pub provisioned: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ControlPlaneInitialization {
    /// Whether the API server was usable once. It never turns false again.
    pub control_plane_initialized: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct RunningVersion {
    /// A Kubernetes version that an API server runs.
    pub version: String,
    /// How many API servers run it, where that is known.
    pub replicas: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpstreamOperation {
    /// The HTTP method that began the operation.
    #[serde(rename = "type")]
    pub type_: String,
    /// The part of upstream that began it.
    pub service_name: String,
    /// The Azure resource's name.
    pub name: String,
    /// The Azure resource's group.
    #[serde(default)]
    pub resource_group: String,
    /// The token with which upstream resumes it.
    pub data: String,
}

/// Marks a field whose zero value is not a default to publish in the schema.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
