//! AKS cluster extensions, such as Flux, in the spec of an AzureManagedControlPlane.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ManagedIdentityType;
use crate::infrastructure::Tags;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extension {
    /// A name for this installation.
    pub name: String,
    /// What to install, such as microsoft.flux. Cannot change.
    pub extension_type: String,
    /// Whether Azure installs newer minor versions by itself.
    #[schemars(extend("default" = true))]
    pub auto_upgrade_minor_version: Option<bool>,
    /// The version to install. Needs autoUpgradeMinorVersion false; cannot change once set.
    #[serde(default)]
    pub version: String,
    /// The series of releases to follow, such as Stable. Cannot change once set.
    #[serde(default)]
    pub release_train: String,
    /// The extension's settings.
    #[serde(default)]
    pub configuration_settings: Tags,
    /// The type of identity that AKS gives the extension.
    pub aks_assigned_identity_type: Option<ManagedIdentityType>,
    /// Gives the extension resource an identity of its own. Cannot change.
    pub identity: Option<ExtensionIdentity>,
    /// The Marketplace plan, for an extension that is bought. Cannot change once set.
    pub plan: Option<ExtensionPlan>,
    /// Where the extension is installed. Cannot change.
    pub scope: Option<ExtensionScope>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ExtensionIdentity {
    SystemAssigned,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ExtensionPlan {
    /// The plan's ID; by default `<control plane>-<product>`.
    pub name: String,
    /// The offer's ID.
    pub product: String,
    /// The publisher's ID.
    pub publisher: String,
    /// A promotion code from the publisher.
    pub promotion_code: String,
    /// The product's version.
    pub version: String,
}

impl ExtensionPlan {
    /// The plan's ID, with its default for an extension of `control_plane`.
    pub fn name_for(&self, control_plane: &str) -> String {
        if self.name.is_empty() {
            format!("{control_plane}-{}", self.product)
        } else {
            self.name.clone()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionScope {
    /// Whether the extension serves the whole cluster or one namespace.
    pub scope_type: ScopeType,
    /// For Cluster: the namespace that holds the extension.
    #[serde(default)]
    pub release_namespace: String,
    /// For Namespace: the namespace that the extension serves.
    #[serde(default)]
    pub target_namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ScopeType {
    Cluster,
    Namespace,
}
