//! Existing disks that are attached to a VM or a scale set instance, and detached again.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::arm::{Arm, Draft, Stored};
use crate::json::Json;
use crate::kinds::{BackRef, Reference};
use crate::wire::{Failure, Outcome};

const LIST: &str = "properties.storageProfile.dataDisks";
pub(super) const DATA_DISKS: &str = "properties.storageProfile.dataDisks.*";
pub(super) const ATTACHED: Reference = Reference::blocking(
    "properties.storageProfile.dataDisks.*.managedDisk.id",
    BackRef::Text("managedBy"),
);

/// Checks the disks that are to be attached, and takes their size and type from them.
pub(super) fn admit(draft: &mut Draft) -> Outcome {
    let (store, machine) = (&draft.arm.store, &mut draft.new);
    let mut disks = machine.body.items(LIST).to_vec();
    let mut luns = BTreeSet::new();
    for entry in &mut disks {
        if entry
            .at("lun")
            .as_u64()
            .is_some_and(|lun| !luns.insert(lun))
        {
            let message = format!("A disk at LUN {} already exists.", entry.at("lun"));
            return Err(Failure::bad_request("InvalidParameter", message));
        }
        // A missing disk is reported later, by the common check of references.
        let disk = store.get(&entry.text("managedDisk.id").into());
        let Some(disk) = disk.filter(|_| entry.is("createOption", "Attach")) else {
            continue;
        };
        let is_shared = disk.body.at("properties.maxShares").as_u64() > Some(1);
        let mut users = store.referrers(&disk.id).map(|(user, _)| user);
        if let Some(user) = users.find(|user| user.id != machine.id && !is_shared) {
            let message = format!("The disk {} is attached to {}.", disk.id, user.id);
            return Err(Failure::new(409, "OperationNotAllowed", message));
        }
        let zones = disk.body.items("zones");
        if !zones.is_empty() && zones != machine.body.items("zones") {
            let message = format!("The disk {} is not in the zone of the VM.", disk.id);
            return Err(Failure::bad_request("BadRequest", message));
        }
        entry.fill(json!({
            "name": disk.id.name(),
            "diskSizeGB": disk.body.at("properties.diskSizeGB"),
            "managedDisk": {"storageAccountType": disk.body.at("sku.name")},
            "toBeDetached": false,
        }));
    }
    if !disks.is_empty() {
        machine.body.set(LIST, disks);
    }
    Ok(())
}

/// A disk that is marked `toBeDetached` stays listed until the write has completed.
pub(super) fn detach_marked(arm: &mut Arm, machine: &Stored) {
    let is_marked = |disk: &Value| disk.is_true("toBeDetached");
    if machine.body.items(LIST).iter().any(is_marked) {
        arm.store.edit(&machine.id, |stored| {
            let mut disks = stored.body.items(LIST).to_vec();
            disks.retain(|disk| !is_marked(disk));
            stored.body.set(LIST, disks);
        });
    }
}
