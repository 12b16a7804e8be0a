//! The instances of Uniform scale sets. Each has its own copy of the model's network configuration,
//! which the cloud provider edits.

use serde_json::{Value, json};

use super::attachments::{self, ATTACHED, DATA_DISKS};
use super::disk::DISK;
use super::{COMPUTE, scale_set};
use crate::arm::{Arm, Draft, Stored};
use crate::digest::hex_digits;
use crate::json::Json;
use crate::kinds::network::INSTANCE_INTERFACE;
use crate::kinds::{Kind, Naming, Pace};
use crate::wire::Outcome;

pub(super) const CONFIGURATIONS: &str =
    "properties.networkProfileConfiguration.networkInterfaceConfigurations";
const INTERFACES: &str = "properties.networkProfile.networkInterfaces";

pub(in crate::kinds) static INSTANCE: Kind = Kind {
    name: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines",
    naming: Naming::Any,
    create: Pace::NOT_SIMULATED,
    update: Pace::slow(200, 11),
    delete: Pace::slow(202, 31).retry_after(10),
    poll_waits: &[30],
    in_inventory: true,
    read_only: &[INTERFACES, "properties.instanceView"],
    keeps_omitted: Some(&["tags"]),
    references: &[ATTACHED],
    admit,
    on_complete,
    render,
    after_delete: |arm, instance| scale_set::lose_instance(arm, &instance.id.parent()),
    ..COMPUTE
};

fn admit(draft: &mut Draft) -> Outcome {
    // The disks that come from the model are not stored, so nothing may refer to them.
    draft.new.body.each(DATA_DISKS, &mut |disk| {
        if !disk.is("createOption", "Attach") {
            disk.remove("managedDisk.id");
        }
    });
    attachments::admit(draft)
}

/// Makes the instance's network interfaces match its configuration.
fn on_complete(arm: &mut Arm, instance: &Stored) -> Outcome {
    attachments::detach_marked(arm, instance);
    let mut interfaces = Vec::new();
    for configuration in instance.body.items(CONFIGURATIONS) {
        let id = INSTANCE_INTERFACE.id_in(&instance.id, configuration.text("name"));
        let mut body = json!({"properties": configuration.at("properties")});
        body.set("properties.virtualMachine.id", instance.id.as_str());
        arm.provision(&id, &body, &instance.tenant)?;
        let is_primary = configuration.is_true("properties.primary");
        interfaces.push(json!({"id": id.as_str(), "properties": {"primary": is_primary}}));
    }
    if !interfaces.is_empty() {
        arm.store.edit(&instance.id, |stored| {
            stored.body.set(INTERFACES, interfaces)
        });
    }
    Ok(())
}

fn render(arm: &Arm, instance: &Stored, body: &mut Value) {
    let Some(set) = arm.store.get(&instance.id.parent()) else {
        return;
    };
    let name = format!("{}_{}", set.id.name(), instance.id.name());
    body.each(DATA_DISKS, &mut |disk| {
        let own = format!(
            "{name}_disk{}_{}",
            disk.at("lun"),
            hex_digits(&instance.uid, 32)
        );
        let id = DISK.id_in(&set.id.parent(), &own);
        disk.fill(json!({"name": own, "managedDisk": {"id": id.as_str()}}));
    });
    body.set("name", name);
    body.set("instanceId", instance.id.name());
    let is_latest = instance.notes.text("model") == scale_set::model(set);
    body.set("properties.latestModelApplied", is_latest);
}
