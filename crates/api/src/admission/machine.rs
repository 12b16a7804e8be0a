//! The defaults and rules for AzureMachine and its template.

use std::net::IpAddr;

use capz_json::text;
use serde_json::Value;

use super::check::Check;
use super::defaults::fill;
use super::update::{Field, Update, fields};
use super::vm;
use crate::infrastructure::{AzureMachine, AzureMachineSpec, Price, parse};

/// Azure's limits on names.
const MAX_VM_NAME_LEN: usize = 64;
const MAX_DISK_NAME_LEN: usize = 80;
/// The number of tags that the controller adds: name, role and two ownership tags.
const RESERVED_TAGS: usize = 4;

pub(super) fn default(spec: &mut Value, old: Option<&Value>, ssh_key: impl FnOnce() -> String) {
    vm::default_vm(spec, old, ssh_key);
    vm::default_non_template(spec);
    vm::default_identity(spec, old);
    // Keep the subnet that the controller chose, which a reapplied manifest lacks.
    let subnet = old.map(|old| &old["networkInterfaces"][0]["subnetName"]);
    if let Some(first) = spec.pointer_mut("/networkInterfaces/0") {
        fill(first, "subnetName", subnet.map_or("", text));
    }
}

pub(super) fn validate(check: &mut Check, machine: &AzureMachine) {
    let spec = &machine.spec;
    vm::validate(check, "spec", &spec.vm);
    vm::identity(check, &spec.identity);
    check.tags("spec.additionalTags", &spec.additional_tags, RESERVED_TAGS);
    let field = "spec.capacityReservationGroupID";
    let arm_type = "Microsoft.Compute/capacityReservationGroups";
    check.resource_id(field, &spec.capacity_reservation_group_id, arm_type);
    let field = "spec.virtualMachineScaleSetID";
    let arm_type = "Microsoft.Compute/virtualMachineScaleSets";
    check.resource_id(field, &spec.virtual_machine_scale_set_id, arm_type);
    if spec.disable_extension_operations == Some(true) && !spec.vm.vm_extensions.is_empty() {
        let problem = "cannot be installed with disableExtensionOperations";
        check.refuse("spec.vmExtensions", problem, "remove one of the two");
    }
    for (index, server) in spec.dns_servers.iter().enumerate() {
        let field = format!("spec.dnsServers[{index}]");
        let is_valid = server.parse::<IpAddr>().is_ok() || server == "AzureProvidedDNS";
        let remedy = "write one such as 10.0.0.10";
        check.format(&field, server, is_valid, "an IP address", remedy);
    }
    if !check.is_template {
        names(check, machine);
    } else if !spec.provider_id.is_empty() {
        let problem = "would make every machine the same virtual machine";
        check.refuse("spec.providerID", problem, "remove it");
    }
}

fn names(check: &mut Check, machine: &AzureMachine) {
    let name = machine.vm_name();
    let (field, is_windows) = ("metadata.name", machine.spec.vm.is_windows());
    if name.len() > MAX_VM_NAME_LEN {
        let length = name.len();
        let problem = format!("has {length} characters, too many for a virtual machine");
        let remedy = format!(
            "use at most {MAX_VM_NAME_LEN}, by shortening the name of the MachineDeployment or control plane"
        );
        check.refuse(field, problem, remedy);
    }
    let is_valid = !is_windows || vm::is_windows_name(&name);
    let what = "the name of a Windows computer";
    let remedy = "leave out dots, and include a letter";
    check.format(field, &name, is_valid, what, remedy);
    for (index, disk) in machine.spec.vm.data_disks.iter().enumerate() {
        if name.len().min(MAX_VM_NAME_LEN) + 1 + disk.name_suffix.len() > MAX_DISK_NAME_LEN {
            let field = format!("spec.dataDisks[{index}].nameSuffix");
            let problem =
                format!("makes the disk's name longer than {MAX_DISK_NAME_LEN} characters");
            check.refuse(&field, problem, "shorten it");
        }
    }
}

fields! {
    Machine {
        IMMUTABLE = [
            "spec.image", "spec.identity", "spec.userAssignedIdentities", "spec.roleAssignmentName",
            "spec.osDisk", "spec.dataDisks", "spec.sshPublicKey", "spec.allocatePublicIP",
            "spec.enableIPForwarding", "spec.spotVMOptions", "spec.securityProfile",
            "spec.capacityReservationGroupID", "spec.virtualMachineScaleSetID",
            "spec.disableExtensionOperations",
        ];
        IMMUTABLE_ONCE_SET = [
            "spec.diagnostics", "spec.disableVMBootstrapExtension",
            "spec.systemAssignedIdentityRole.name", "spec.systemAssignedIdentityRole.definitionID",
            "spec.systemAssignedIdentityRole.scope",
        ];
        INTERFACES = "spec.networkInterfaces";
    }
}

pub(super) fn validate_update(check: &mut Check, update: Update) {
    let (Some(old), Some(new)) = (canonical(update.old), canonical(update.new)) else {
        return;
    };
    check.compare_specs([old, new], |check, update| {
        check.immutable(update, IMMUTABLE);
        check.immutable_once_set(update, IMMUTABLE_ONCE_SET);
        // The interfaces are immutable, except that the first one's subnet may be filled in.
        let mut interfaces = update.at(INTERFACES);
        let mut old = interfaces.old.clone();
        if let Some(first) = old.get_mut(0) {
            fill(first, "subnetName", text(&interfaces.new[0]["subnetName"]));
        }
        interfaces.old = &old;
        check.unchanged(interfaces);
    });
}

/// The spec in a normal form, so that equivalent values compare equal. Upstream omits `false`, and
/// stores prices with a suffix.
fn canonical(object: &Value) -> Option<AzureMachineSpec> {
    let mut spec: AzureMachineSpec = parse(&object["spec"]).ok()?;
    if let Some(spot) = &mut spec.vm.spot_vm_options {
        let amount = spot.max_price.as_ref().and_then(Price::amount);
        spot.max_price = Some(Price::Text(amount.unwrap_or(-1.0).to_string()));
    }
    Some(spec)
}
