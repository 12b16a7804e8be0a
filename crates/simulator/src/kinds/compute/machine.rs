//! Virtual machines and availability sets.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::attachments::{self, ATTACHED, DATA_DISKS};
use super::disk::DISK;
use super::{
    COMPUTE, EXTENSION_REQUIRED, capacity, check_data_disks, extension_defaults,
    fill_machine_profile,
};
use crate::arm::{Arm, Draft, Stored};
use crate::digest::{guid, hex_digits};
use crate::json::Json;
use crate::kinds::{BackRef, Kind, Naming, Pace, Reference, identity};
use crate::wire::{Failure, Outcome, require};

const OS_DISK: &str = "properties.storageProfile.osDisk";
const INTERFACES: &str = "properties.networkProfile.networkInterfaces";
const SET: &str = "properties.availabilitySet.id";

pub(super) static VM: Kind = Kind {
    name: "Microsoft.Compute/virtualMachines",
    create: Pace::slow(201, 37).retry_after(10),
    update: Pace::slow(200, 11),
    delete: Pace::slow(202, 31).retry_after(10),
    poll_waits: &[35],
    in_inventory: true,
    required: &[INTERFACES],
    immutable: &[
        "zones",
        SET,
        "properties.osProfile.computerName",
        "properties.osProfile.adminUsername",
        "properties.osProfile.customData",
    ],
    read_only: &[
        "properties.vmId",
        "properties.timeCreated",
        "properties.instanceView",
    ],
    secrets: &[
        "properties.osProfile.adminPassword",
        "properties.osProfile.customData",
    ],
    keeps_omitted: Some(&["tags", "identity"]),
    defaults: || {
        json!({"properties": {
            "vmId": guid(), "timeCreated": Timestamp::now(),
            "storageProfile": {"osDisk": {"deleteOption": "Detach"}, "dataDisks": []},
        }})
    },
    references: &[
        Reference::blocking(
            "properties.networkProfile.networkInterfaces.*.id",
            BackRef::One("properties.virtualMachine"),
        ),
        Reference::blocking(
            "properties.storageProfile.osDisk.managedDisk.id",
            BackRef::Text("managedBy"),
        ),
        ATTACHED,
        Reference::blocking(SET, BackRef::List("properties.virtualMachines")),
    ],
    admit,
    check: |arm, vm| {
        let is_shared = |interface: &Value| {
            arm.store
                .referrers(&interface.text("id").into())
                .any(|(other, _)| other.is(&VM) && other.id != vm.id)
        };
        require(
            !vm.body.items(INTERFACES).iter().any(is_shared),
            "NicInUse",
            "A network interface belongs to another VM.",
        )
    },
    on_complete,
    after_delete: |arm, vm| {
        erase_attachments(arm, vm);
        if let Some(scale_set) = super::flexible::owning_scale_set(vm) {
            super::scale_set::lose_instance(arm, &scale_set);
        }
    },
    ..COMPUTE
};

pub(super) static EXTENSION: Kind = Kind {
    name: "Microsoft.Compute/virtualMachines/extensions",
    create: Pace::slow(201, 10),
    update: Pace::slow(200, 10),
    delete: Pace::slow(202, 21),
    not_found: Some(|message| Failure::new(404, "NotFound", message).target("extensionName")),
    required: EXTENSION_REQUIRED,
    secrets: &["properties.protectedSettings"],
    defaults: extension_defaults,
    ..COMPUTE
};

pub(super) static AVAILABILITY_SET: Kind = Kind {
    name: "Microsoft.Compute/availabilitySets",
    naming: Naming::Common(80),
    create: Pace::at_once(200),
    has_state: false,
    in_use: (409, "OperationNotAllowed"),
    immutable: &[
        "properties.platformFaultDomainCount",
        "properties.platformUpdateDomainCount",
    ],
    read_only: &["properties.virtualMachines"],
    defaults: || {
        json!({
            "sku": {"name": "Classic"},
            "properties": {"platformFaultDomainCount": 3, "platformUpdateDomainCount": 5, "virtualMachines": []},
        })
    },
    edit_put_response: |_, answer| drop(answer.remove("properties.virtualMachines")),
    ..COMPUTE
};

fn admit(draft: &mut Draft) -> Outcome {
    capacity::check_allowed(draft.arm, &draft.new, 1)?;
    check_data_disks(draft.new.body.at("properties"))?;
    let set = draft.arm.store.get(&draft.new.body.text(SET).into());
    if set.is_some_and(|set| set.body.is("sku.name", "Classic")) {
        return Err(Failure::new(
            409,
            "OperationNotAllowed",
            "A VM with managed disks needs an Aligned availability set.",
        ));
    }
    attachments::admit(draft)?;
    identity::assign(&mut draft.new);
    let body = &mut draft.new.body;
    body.each("properties", &mut |properties| {
        fill_machine_profile(properties, "ReadWrite")
    });
    body.each("properties.osProfile.linuxConfiguration", &mut |linux| {
        linux.fill(json!({"patchSettings": {"patchMode": "ImageDefault", "assessmentMode": "ImageDefault"}}));
    });
    body.each("properties.storageProfile.imageReference", &mut |image| {
        let exact = image
            .at("version")
            .as_str()
            .filter(|version| *version != "latest")
            .unwrap_or("1.0.0")
            .to_owned();
        image.set("exactVersion", exact);
    });
    Ok(())
}

/// Checks that there is capacity for the VM, and creates the disks that do not exist yet.
fn on_complete(arm: &mut Arm, vm: &Stored) -> Outcome {
    capacity::check_capacity(arm, vm, capacity::zone_of(vm))?;
    let mut body = vm.body.clone();
    let mut disks = Vec::new();
    for (path, role) in [(OS_DISK, "OsDisk"), (DATA_DISKS, "disk")] {
        body.each(path, &mut |disk| {
            let generated = format!("{:.38}_{role}_{}_{}", vm.id.name(), disks.len() + 1, hex_digits(&vm.uid, 32));
            disk.fill(json!({"name": generated}));
            disk.fill(json!({"managedDisk": {"id": DISK.id_in(&vm.id.parent(), disk.text("name")).as_str()}}));
            disks.push(disk.clone());
        });
    }
    for disk in disks {
        let id = disk.text("managedDisk.id").into();
        if arm.store.get(&id).is_none() {
            let new = json!({
                "location": vm.body.at("location"), "zones": vm.body.at("zones"),
                "sku": {"name": disk.at("managedDisk.storageAccountType")},
                "properties": {"creationData": {"createOption": disk.at("createOption")}, "diskSizeGB": disk.at("diskSizeGB")},
            });
            arm.provision(&id, &new, &vm.tenant)?;
        }
    }
    arm.store.edit(&vm.id, |stored| stored.body = body);
    attachments::detach_marked(arm, vm);
    Ok(())
}

/// Deletes the VM's disks and network interfaces whose `deleteOption` is `Delete`. The others remain.
fn erase_attachments(arm: &mut Arm, vm: &Stored) {
    let disks = [OS_DISK, DATA_DISKS]
        .into_iter()
        .flat_map(|path| vm.body.all(path));
    let disks = disks
        .filter(|disk| disk.is("deleteOption", "Delete"))
        .map(|disk| disk.text("managedDisk.id"));
    let interfaces = vm
        .body
        .items(INTERFACES)
        .iter()
        .filter(|interface| interface.is("properties.deleteOption", "Delete"));
    for id in disks.chain(interfaces.map(|interface| interface.text("id"))) {
        arm.erase(&id.into());
    }
}
