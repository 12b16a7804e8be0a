//! The rules that machines and scale sets share. `path` is the path of the [`VmSpec`] in the object.

mod defaults;
mod disks;

pub(super) use self::defaults::{default_identity, default_non_template, default_vm};
use super::check::{Check, is_match};
use super::ssh;
use crate::infrastructure::{
    ConfidentialEncryption, DiagnosticsStorage, EvictionPolicy, Image, NetworkInterface,
    SecurityType, VmIdentity, VmIdentityType, VmSpec,
};

pub(super) fn validate(check: &mut Check, path: &str, vm: &VmSpec) {
    if !check.is_template {
        let remedy = "set it to a size such as Standard_D2s_v5";
        check.required(&format!("{path}.vmSize"), &vm.vm_size, remedy);
    }
    if !ssh::is_valid(&vm.ssh_public_key) {
        let problem = "is not a public key in base64";
        let remedy = "use the output of `base64 -w0 < key.pub`, or leave it empty";
        check.refuse(&format!("{path}.sshPublicKey"), problem, remedy);
    }
    if let Some(found) = &vm.image {
        image(check, &format!("{path}.image"), found);
    }
    disks::validate(check, path, vm);
    security(check, path, vm);
    interfaces(check, path, vm);
    diagnostics(check, path, vm);
    spot(check, path, vm);

    let list = format!("{path}.vmExtensions");
    check.unique(&list, "name", vm.vm_extensions.iter().map(|e| &e.name));
    for (index, extension) in vm.vm_extensions.iter().enumerate() {
        let (field, name) = (format!("{list}[{index}].name"), &extension.name);
        let remedy = "use the type that its publisher documents, such as CustomScript";
        check.required(&field, name, remedy);
        let valid = is_match!(name, r"\w[-\w.]*");
        check.format(&field, name, valid, "an extension's type", remedy);
    }
}

/// Whether Windows accepts the characters of `name` in a computer name.
pub(super) fn is_windows_name(name: &str) -> bool {
    !(name.contains('.') || is_match!(name, r"\d+"))
}

fn image(check: &mut Check, field: &str, image: &Image) {
    let sources = [
        image.id.is_some(),
        image.marketplace.is_some(),
        image.compute_gallery.is_some(),
        image.shared_gallery.is_some(),
    ];
    let count = sources.into_iter().filter(|is_set| *is_set).count();
    if count != 1 {
        let remedy = "set exactly one of id, marketplace, computeGallery and sharedGallery";
        check.refuse(field, format!("has {count} sources"), remedy);
    }
    if let Some(id) = &image.id {
        check.required(&format!("{field}.id"), id, "set it to the image's ARM ID");
    }
    if let Some(gallery) = &image.compute_gallery
        && gallery.subscription_id.is_empty() != gallery.resource_group.is_empty()
    {
        let remedy = "set both subscriptionID and resourceGroup for a private gallery, and neither for a community gallery";
        let field = |name: &str| format!("{field}.computeGallery.{name}");
        check.required(&field("subscriptionID"), &gallery.subscription_id, remedy);
        check.required(&field("resourceGroup"), &gallery.resource_group, remedy);
    }
}

fn security(check: &mut Check, path: &str, vm: &VmSpec) {
    let profile = vm.security_profile.clone().unwrap_or_default();
    let mut refuse = |field: &str, problem: &str, remedy: &str| {
        check.refuse(&format!("{path}.securityProfile.{field}"), problem, remedy);
    };
    let Some(encryption) = vm.os_disk.confidential_encryption() else {
        match profile.security_type {
            Some(SecurityType::ConfidentialVm) => refuse(
                "securityType",
                "is ConfidentialVM, but the system disk is not confidential",
                "set osDisk.managedDisk.securityProfile.securityEncryptionType",
            ),
            None if profile.has_secure_boot() || profile.has_tpm() => refuse(
                "securityType",
                "is required for secure boot and for a virtual TPM",
                "set it to TrustedLaunch",
            ),
            _ => {}
        }
        return;
    };
    let needed = "is required by the system disk's securityEncryptionType";
    if profile.security_type != Some(SecurityType::ConfidentialVm) {
        refuse("securityType", needed, "set it to ConfidentialVM");
    }
    if !profile.has_tpm() {
        refuse("uefiSettings.vTpmEnabled", needed, "set it to true");
    }
    if encryption == ConfidentialEncryption::DiskWithGuestState {
        if !profile.has_secure_boot() {
            refuse("uefiSettings.secureBootEnabled", needed, "set it to true");
        }
        if profile.encryption_at_host == Some(true) {
            refuse(
                "encryptionAtHost",
                "cannot be combined with DiskWithVMGuestState",
                "remove it, or use VMGuestStateOnly",
            );
        }
    }
}

fn interfaces(check: &mut Check, path: &str, vm: &VmSpec) {
    for (name, is_set) in [
        ("subnetName", !vm.subnet_name.is_empty()),
        ("acceleratedNetworking", vm.accelerated_networking.is_some()),
    ] {
        if is_set && !vm.network_interfaces.is_empty() {
            let problem = "cannot be combined with networkInterfaces";
            let remedy = format!("move it to networkInterfaces[0].{name}");
            check.refuse(&format!("{path}.{name}"), problem, remedy);
        }
    }
    for (index, interface) in vm.network_interfaces.iter().enumerate() {
        check.within(
            &format!("{path}.networkInterfaces[{index}].privateIPConfigs"),
            interface.private_ip_configs,
            1..=NetworkInterface::MAX_ADDRESSES,
        );
    }
}

fn diagnostics(check: &mut Check, path: &str, vm: &VmSpec) {
    let Some(boot) = vm.diagnostics.as_ref().and_then(|all| all.boot.as_ref()) else {
        return;
    };
    let field = format!("{path}.diagnostics.boot.userManaged");
    let is_user_managed = boot.storage_account_type == DiagnosticsStorage::UserManaged;
    if is_user_managed && boot.user_managed.is_none() {
        let problem = "is required for UserManaged";
        check.refuse(&field, problem, "set its storageAccountURI");
    } else if !is_user_managed && boot.user_managed.is_some() {
        let problem = "is only for storageAccountType UserManaged";
        check.refuse(&field, problem, "remove it");
    }
}

fn spot(check: &mut Check, path: &str, vm: &VmSpec) {
    let Some(spot) = &vm.spot_vm_options else {
        return;
    };
    if let Some(price) = &spot.max_price
        && !price.is_spot_limit()
    {
        let problem = "is not a price";
        let remedy = "use an amount above 0, or -1 for up to the regular price";
        check.refuse(&format!("{path}.spotVMOptions.maxPrice"), problem, remedy);
    }
    if spot.eviction_policy == Some(EvictionPolicy::Deallocate)
        && vm.os_disk.diff_disk_settings.is_some()
    {
        let field = format!("{path}.spotVMOptions.evictionPolicy");
        let problem = "is Deallocate, which an ephemeral system disk does not survive";
        check.refuse(&field, problem, "use Delete");
    }
}

/// Validates the identity fields, which are directly under `spec` in both machines and pools.
pub(super) fn identity(check: &mut Check, spec: &VmIdentity) {
    let list = "spec.userAssignedIdentities";
    let is_user_assigned = spec.identity == VmIdentityType::UserAssigned;
    if is_user_assigned && spec.user_assigned_identities.is_empty() {
        let problem = "is required for identity UserAssigned";
        check.refuse(list, problem, "list at least one");
    } else if !is_user_assigned && !spec.user_assigned_identities.is_empty() {
        let remedy = "set spec.identity to UserAssigned, or remove the list";
        check.refuse(list, "is only for identity UserAssigned", remedy);
    }
    for (index, user) in spec.user_assigned_identities.iter().enumerate() {
        let arm_type = "Microsoft.ManagedIdentity/userAssignedIdentities";
        check.resource_id(&format!("{list}[{index}].providerID"), &user.id(), arm_type);
    }

    let role_field = "spec.systemAssignedIdentityRole";
    let role = spec.system_assigned_identity_role.clone();
    let role = role.unwrap_or_default();
    let legacy_name = ("spec.roleAssignmentName", &spec.role_assignment_name);
    if spec.identity != VmIdentityType::SystemAssigned {
        for (field, is_set) in [
            (role_field, role != Default::default()),
            (legacy_name.0, !legacy_name.1.is_empty()),
        ] {
            if is_set {
                let remedy = "set spec.identity to SystemAssigned, or remove it";
                check.refuse(field, "is only for identity SystemAssigned", remedy);
            }
        }
        return;
    }
    for (field, name) in [(&*format!("{role_field}.name"), &role.name), legacy_name] {
        if check.is_template && !name.is_empty() {
            let problem = "would give every machine's role assignment the same name";
            check.refuse(field, problem, "remove it");
        } else {
            let valid = uuid::Uuid::try_parse(name).is_ok();
            check.format(field, name, valid, "a UUID", "use one, or leave it out");
        }
    }
    if !role.name.is_empty() && !legacy_name.1.is_empty() {
        let problem = format!("cannot be combined with {role_field}.name");
        check.refuse(legacy_name.0, problem, "remove it");
    }
    let field = format!("{role_field}.scope");
    let is_valid = is_match!(&role.scope, "(?i)/?subscriptions/[^/]+(/[^/]+/[^/]+)*/?");
    let what = "the ID of a subscription, or of a group or resource in one";
    let remedy = "write /subscriptions/<ID>/resourceGroups/<group>, for example";
    check.format(&field, &role.scope, is_valid, what, remedy);
    let field = format!("{role_field}.definitionID");
    let is_valid = is_match!(&role.definition_id, "(?i).*/roleDefinitions/[^/]+");
    let what = "the ID of a role definition";
    let remedy =
        "write /subscriptions/<ID>/providers/Microsoft.Authorization/roleDefinitions/<UUID>";
    check.format(&field, &role.definition_id, is_valid, what, remedy);
}
