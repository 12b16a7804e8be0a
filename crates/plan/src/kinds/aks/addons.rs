//! The ASO objects for the fleet membership and the extensions of an AKS cluster.

use capz_api::infrastructure::{Extension, ScopeType, non_empty};
use capz_api::names::condition;
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::types::{EXTENSION_API, FLEET_API};
use super::{Child, Inputs, Key, managed_cluster_key};
use crate::children::reference;
use crate::conditions::NotReady;

pub(super) fn fleet_member(inputs: &Inputs) -> Result<Option<Child>, NotReady> {
    let Some(member) = &inputs.control_plane.spec.fleets_member else {
        return Ok(None);
    };
    let group = inputs.group_id(&member.manager_resource_group)?;
    let fleet = group.provided("Microsoft.ContainerService/fleets", &member.manager_name)?;
    let name = non_empty(&member.name).unwrap_or(inputs.cluster.name());
    let spec = json!({
        "azureName": name,
        "owner": reference(fleet.as_str()),
        "group": non_empty(&member.group),
        "clusterResourceReference": reference(inputs.managed_cluster_id()?.as_str()),
    });
    let key = Key::new("FleetsMember", name);
    let child = Child::new(FLEET_API, key, condition::FLEET_READY, spec);
    Ok(Some(child.after(managed_cluster_key(inputs.control_plane))))
}

pub(super) fn extensions(inputs: &Inputs) -> Result<Vec<Child>, NotReady> {
    let control_plane = inputs.control_plane;
    let cluster = inputs.managed_cluster_id()?;
    let child = |extension: &Extension| {
        let spec = json!({
            "azureName": extension.name,
            "owner": reference(cluster.as_str()),
            "extensionType": extension.extension_type,
            "version": non_empty(&extension.version),
            "releaseTrain": non_empty(&extension.release_train),
            "autoUpgradeMinorVersion": extension.auto_upgrade_minor_version.unwrap_or(true),
            "configurationSettings": null_if_empty(&extension.configuration_settings),
            "aksAssignedIdentity": extension.aks_assigned_identity_type.map(|t| json!({"type": t})),
            "identity": extension.identity.map(|t| json!({"type": t})),
            "plan": plan(extension, control_plane.name()),
            "scope": scope(extension),
        });
        let key = Key::new("Extension", &extension.name);
        Child::new(EXTENSION_API, key, condition::AKS_EXTENSIONS_READY, spec)
            .after(managed_cluster_key(control_plane))
    };
    Ok(control_plane.spec.extensions.iter().map(child).collect())
}

fn plan(extension: &Extension, control_plane: &str) -> Option<Value> {
    let plan = extension.plan.as_ref()?;
    Some(json!({
        "name": plan.name_for(control_plane),
        "product": plan.product,
        "publisher": plan.publisher,
        "promotionCode": non_empty(&plan.promotion_code),
        "version": non_empty(&plan.version),
    }))
}

fn scope(extension: &Extension) -> Option<Value> {
    let scope = extension.scope.as_ref()?;
    Some(match scope.scope_type {
        ScopeType::Cluster => json!({"cluster": {"releaseNamespace": scope.release_namespace}}),
        ScopeType::Namespace => json!({"namespace": {"targetNamespace": scope.target_namespace}}),
    })
}
