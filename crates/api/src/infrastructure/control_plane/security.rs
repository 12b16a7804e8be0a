//! Identity and security settings of an AKS cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterIdentity {
    /// Whether Azure assigns the identity or you bring one.
    #[serde(rename = "type")]
    pub type_: ManagedIdentityType,
    /// The ARM ID of your identity; only for UserAssigned.
    #[serde(rename = "userAssignedIdentityResourceID")]
    pub user_assigned_identity_resource_id: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ManagedIdentityType {
    #[default]
    SystemAssigned,
    UserAssigned,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AadProfile {
    /// Lets AKS manage the Entra integration, and switches Azure RBAC for Kubernetes on.
    pub managed: bool,
    /// Object IDs of the Entra groups whose members administer the cluster.
    #[serde(rename = "adminGroupObjectIDs")]
    pub admin_group_object_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OidcIssuerProfile {
    /// Whether AKS publishes the issuer. It cannot be switched off again.
    pub enabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OidcIssuerStatus {
    /// The issuer's URL, for federated credentials.
    #[serde(rename = "issuerURL")]
    pub issuer_url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SecurityProfile {
    /// Encrypts Secrets with a key from Key Vault. Needs a UserAssigned identity.
    pub azure_key_vault_kms: Option<KeyVaultKms>,
    /// Microsoft Defender for Containers.
    pub defender: Option<Defender>,
    /// Removes unused images from the nodes.
    pub image_cleaner: Option<ImageCleaner>,
    /// Lets pods sign in to Entra with service account tokens. Needs the OIDC issuer.
    pub workload_identity: Option<Switch>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Switch {
    /// Whether the feature is on.
    pub enabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyVaultKms {
    /// Whether the key is used.
    pub enabled: bool,
    /// The key's URL, with its version.
    #[serde(rename = "keyID")]
    pub key_id: String,
    /// Public, or Private for a vault that is reached by private link.
    #[serde(default)]
    #[schemars(extend("default" = "Public"))]
    pub key_vault_network_access: String,
    /// The vault's ARM ID; only for Private access.
    #[serde(default, rename = "keyVaultResourceID")]
    pub key_vault_resource_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Defender {
    /// The ARM ID of the Log Analytics workspace that receives the findings.
    #[serde(rename = "logAnalyticsWorkspaceResourceID")]
    pub log_analytics_workspace_resource_id: String,
    /// Threat detection.
    pub security_monitoring: Switch,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageCleaner {
    /// Whether images are removed.
    pub enabled: bool,
    /// Hours between two runs.
    #[schemars(range(min = 24, max = 2160))]
    pub interval_hours: Option<i64>,
}
