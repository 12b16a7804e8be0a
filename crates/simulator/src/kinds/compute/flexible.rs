//! The instances of Flexible scale sets, which are ordinary virtual machines.

use std::sync::Arc;

use serde_json::{Value, json};

use super::machine::VM;
use crate::arm::{Arm, Stored};
use crate::digest::fingerprint;
use crate::id::Id;
use crate::json::Json;
use crate::wire::Outcome;

pub(super) const SCALE_SET: &str = "properties.virtualMachineScaleSet.id";

pub(super) fn is_flexible(scale_set: &Stored) -> bool {
    scale_set
        .body
        .is("properties.orchestrationMode", "Flexible")
}

/// The scale set that made a virtual machine, if one did.
pub(super) fn owning_scale_set(vm: &Stored) -> Option<Id> {
    let id = vm.body.text(SCALE_SET);
    (vm.is(&VM) && vm.notes.has("model")).then(|| id.into())
}

/// The VMs that a Flexible scale set created, oldest first.
pub(super) fn instances(arm: &Arm, scale_set: &Id) -> Vec<Arc<Stored>> {
    let mut machines = arm.store.of_kind(&scale_set.parent(), &VM);
    machines.retain(|vm| owning_scale_set(vm).as_ref() == Some(scale_set));
    machines
}

/// Creates a VM and its network interfaces from the body that a Uniform instance would have. Its disks
/// and interfaces are deleted with it.
pub(super) fn add(arm: &mut Arm, scale_set: &Stored, number: u64, mut vm: Value) -> Outcome<Id> {
    let (group, tenant) = (scale_set.id.parent(), &scale_set.tenant);
    let profile = scale_set.body.at("properties.virtualMachineProfile");
    let suffix = fingerprint(&format!("{} {number}", scale_set.uid));
    let mut interfaces = Vec::new();
    for configuration in profile.items("networkProfile.networkInterfaceConfigurations") {
        let name = format!("{}-{suffix:.8}", configuration.text("name"));
        let id = group.provided("Microsoft.Network/networkInterfaces", &name);
        let mut properties = configuration.at("properties").clone();
        let primary = properties.remove("primary");
        let body = json!({"location": vm.at("location"), "properties": properties});
        arm.provision(&id, &body, tenant)?;
        let properties = json!({"primary": primary, "deleteOption": "Delete"});
        interfaces.push(json!({"id": id.as_str(), "properties": properties}));
    }
    vm.remove("sku");
    vm.set(SCALE_SET, scale_set.id.as_str());
    vm.set("properties.networkProfile.networkInterfaces", interfaces);
    vm.set("properties.priority", profile.at("priority").clone());
    for disks in ["osDisk", "dataDisks.*"] {
        vm.each(&format!("properties.storageProfile.{disks}"), &mut |disk| {
            disk.remove("name");
            disk.fill(json!({"deleteOption": "Delete"}));
        });
    }
    let id = VM.id_in(&group, &format!("{}_{suffix:.8}", scale_set.id.name()));
    arm.provision(&id, &vm, tenant)?;
    Ok(id)
}

/// Whether a resource passes a list's `$filter`. Only the filter for a scale set's VMs is implemented;
/// others match everything.
pub(crate) fn passes_filter(stored: &Stored, filter: &str) -> bool {
    let wanted = filter.strip_prefix("'virtualMachineScaleSet/id' eq ");
    wanted.is_none_or(|id| {
        stored
            .body
            .text(SCALE_SET)
            .eq_ignore_ascii_case(id.trim_matches('\''))
    })
}
