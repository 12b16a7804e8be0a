//! The managed identity of a virtual machine or a scale set, and the role that it is granted.

use capz_api::Fault;
use capz_api::infrastructure::{VmIdentity, VmIdentityType, non_empty};
use capz_arm_types::{ArmId, InvalidId};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::azure::{ROLE_ASSIGNMENTS, role_definition_id};
use crate::graph::{Resource, ResourceType, UpdatePolicy};

const CONTRIBUTOR: &str = "b24988ac-6180-42a0-ab88-20f7382dd24c";

/// The resource's `identity`, or null.
pub(crate) fn identity(spec: &VmIdentity) -> Value {
    match spec.identity {
        VmIdentityType::None => Value::Null,
        VmIdentityType::SystemAssigned => json!({"type": "SystemAssigned"}),
        VmIdentityType::UserAssigned => {
            let users = spec.user_assigned_identities.iter();
            let users: Map<_, _> = users.map(|user| (user.id(), json!({}))).collect();
            json!({"type": "UserAssigned", "userAssignedIdentities": users})
        }
    }
}

/// The role of a system-assigned identity.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RoleAssignment {
    id: ArmId,
    definition: String,
    compute: ArmId,
}

/// The assignments for the virtual machine or scale set `compute`, if its identity is SystemAssigned.
/// `default_scopes` are for a spec that names none.
pub(crate) fn role_assignments(
    spec: &VmIdentity,
    compute: &ArmId,
    default_scopes: &[ArmId],
) -> Result<Vec<RoleAssignment>, Fault> {
    if spec.identity != VmIdentityType::SystemAssigned {
        return Ok(Vec::new());
    }
    let given = spec.system_assigned_identity_role.clone();
    let given = given.unwrap_or_default();
    let invalid = |error: InvalidId| {
        let remedy = "correct its scope or its name";
        Fault::new("spec.systemAssignedIdentityRole", error.to_string(), remedy)
    };
    let scopes = match non_empty(&given.scope) {
        Some(scope) => {
            vec![ArmId::parse(&format!("/{}", scope.trim_matches('/'))).map_err(invalid)?]
        }
        None => default_scopes.to_vec(),
    };
    let contributor = role_definition_id(compute.subscription(), CONTRIBUTOR);
    let definition = non_empty(&given.definition_id).unwrap_or(&contributor);
    let name = non_empty(&given.name).or(non_empty(&spec.role_assignment_name));

    // The same on every pass and in every management cluster, so it is never granted twice.
    let derived =
        |from: &str| Uuid::new_v5(&Uuid::NAMESPACE_URL, from.to_lowercase().as_bytes()).to_string();
    let assignment = |(index, scope): (usize, ArmId)| {
        // Azure allows a name once in a tenant, whatever the scope.
        let name = match name.filter(|_| index == 0) {
            Some(name) => name.to_owned(),
            None if !given.scope.is_empty() || scope.resource_group().is_none() => {
                derived(compute.as_str())
            }
            None => derived(&format!("{compute} {scope}")),
        };
        Ok(RoleAssignment {
            id: scope.provided(ROLE_ASSIGNMENTS, &name).map_err(invalid)?,
            definition: definition.to_owned(),
            compute: compute.clone(),
        })
    };
    scopes.into_iter().enumerate().map(assignment).collect()
}

impl RoleAssignment {
    /// `principal` is `identity.principalId` of the holder, which Azure chooses.
    pub(crate) fn to(&self, principal: &str) -> Resource {
        // An assignment cannot be edited. With the type given, Azure does not wait for the new principal to replicate.
        let body = json!({"properties": {
            "principalId": principal,
            "principalType": "ServicePrincipal",
            "roleDefinitionId": self.definition,
        }});
        let mut resource = Resource::new(ResourceType::RoleAssignment, self.id.clone(), body)
            .with_update_policy(UpdatePolicy::Create)
            .after([self.compute.clone()]);
        resource.policy.principal = Some(principal.to_owned());
        resource
    }
}
