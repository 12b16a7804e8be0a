//! The managed identities of a virtual machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// Flattened into the specs of machines and pools.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VmIdentity {
    /// The managed identity that the cloud provider signs in with. With None, nodes are given the
    /// cluster's own client secret.
    pub identity: VmIdentityType,
    /// The identities for UserAssigned. The cloud provider uses the first. No role is granted to them.
    pub user_assigned_identities: Vec<VmUserIdentity>,
    /// The role that is granted for SystemAssigned.
    pub system_assigned_identity_role: Option<SystemIdentityRole>,
    /// The older spelling of systemAssignedIdentityRole.name.
    pub role_assignment_name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum VmIdentityType {
    #[default]
    None,
    SystemAssigned,
    UserAssigned,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct VmUserIdentity {
    /// The identity's ARM ID, with or without azure:// before it.
    #[serde(rename = "providerID")]
    pub provider_id: String,
}

impl VmUserIdentity {
    /// The ARM ID. Manifests have the prefix with two slashes and with three.
    pub fn id(&self) -> String {
        let id = &self.provider_id;
        let path = id.strip_prefix("azure://").unwrap_or(id);
        format!("/{}", path.trim_start_matches('/'))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SystemIdentityRole {
    /// The role assignment's name, a UUID. By default one that follows from the machine's ARM ID.
    pub name: String,
    /// The ARM ID of the role definition; by default Contributor.
    #[serde(rename = "definitionID")]
    pub definition_id: String,
    /// The ARM ID of what the role applies to; by default the cluster's resource group and its network's.
    pub scope: String,
}
