//! Computed defaults of machines and pools. `old` is the same part of the object that an update
//! replaces: what was generated or moved then must survive the same manifest being applied again.

use capz_json::text;
use serde_json::{Map, Value, json};

use crate::admission::defaults::{fill, set_ssh_key, slot};
use crate::infrastructure::{DataDisk, parse};

/// The defaults that also apply to templates: the SSH key, data disks and network interfaces.
pub(in crate::admission) fn default_vm(
    spec: &mut Value,
    old: Option<&Value>,
    ssh_key: impl FnOnce() -> String,
) {
    let Value::Object(fields) = spec else { return };
    if fields.get("sshPublicKey").is_none_or(|key| key == "") {
        set_ssh_key(fields, old, ssh_key);
    }
    if let Some(disks) = fields.get_mut("dataDisks") {
        data_disks(disks);
    }
    interfaces(fields, old);
}

/// The defaults that do not apply to templates: boot diagnostics and the eviction policy.
pub(in crate::admission) fn default_non_template(spec: &mut Value) {
    if spec["diagnostics"]["boot"].is_null() {
        fill(spec, "diagnostics.boot.storageAccountType", "Managed");
    }
    if spec["spotVMOptions"].is_object() {
        let is_ephemeral = spec["osDisk"]["diffDiskSettings"].is_object();
        let policy = if is_ephemeral { "Delete" } else { "Deallocate" };
        fill(spec, "spotVMOptions.evictionPolicy", policy);
    }
}

/// Moves `roleAssignmentName` into `systemAssignedIdentityRole`, and keeps that role's stored fields.
/// The role's defaults depend on the cluster, which may not exist yet, so the planner supplies them.
pub(in crate::admission) fn default_identity(spec: &mut Value, old: Option<&Value>) {
    const ROLE: &str = "systemAssignedIdentityRole";
    if spec["identity"] != "SystemAssigned" {
        return;
    }
    if let Some(name) = spec["roleAssignmentName"].as_str().map(str::to_owned) {
        fill(spec, &format!("{ROLE}.name"), &name);
        if spec[ROLE]["name"] == name
            && let Value::Object(fields) = spec
        {
            fields.remove("roleAssignmentName");
        }
    }
    for field in ["name", "definitionID", "scope"] {
        let earlier = old.map_or("", |old| text(&old[ROLE][field]));
        fill(spec, &format!("{ROLE}.{field}"), earlier);
    }
}

fn data_disks(disks: &mut Value) {
    let (Ok(typed), Value::Array(disks)) = (parse::<Vec<DataDisk>>(disks), disks) else {
        return;
    };
    for ((disk, typed), lun) in disks.iter_mut().zip(&typed).zip(DataDisk::luns(&typed)) {
        if let Value::Object(fields) = disk {
            fields.insert("lun".into(), lun.into());
            fields.insert("cachingType".into(), json!(typed.caching()));
        }
    }
}

/// Moves the older fields `subnetName` and `acceleratedNetworking` into `networkInterfaces`, and
/// defaults the number of addresses of each interface.
fn interfaces(spec: &mut Map<String, Value>, old: Option<&Value>) {
    const LIST: &str = "networkInterfaces";
    spec.retain(|field, value| field != "subnetName" || value != "");
    let given = spec.get(LIST).filter(|list| **list != json!([]));
    // Reapplying a manifest with the older fields sets them next to the list that they were moved to.
    let is_generated =
        |list: &Value| list.get(1).is_none() && old.is_some_and(|old| old[LIST] == *list);
    if given.is_none_or(is_generated) {
        let mut only = given.map_or_else(|| json!({}), |list| list[0].clone());
        for field in ["subnetName", "acceleratedNetworking"] {
            if let Some(value) = spec.remove(field).filter(|value| value != "")
                && let Some(slot) = slot(&mut only, [field])
            {
                *slot = value;
            }
        }
        spec.insert(LIST.into(), json!([only]));
    }
    let list = spec.get_mut(LIST).and_then(Value::as_array_mut);
    for interface in list.into_iter().flatten() {
        if let Some(count) = slot(interface, ["privateIPConfigs"])
            && (count.is_null() || *count == 0)
        {
            *count = 1.into();
        }
    }
}
