//! AzureMachine and its template.

use super::*;

const KEY: &str = "c3NoLWVkMjU1MTkgQUFBQUMzTnphQzFsWkRJMU5URTVBQUFBSUFFQ0F3UUZCZ2NJQ1FvTERBME9EeEFSRWhNVUZSWVhHQmthR3h3ZEhoOGcK";
const UUID: &str = "7c9d0b52-3e41-4a6f-8d17-5b2e9f0c4a83";

/// The rules hold for a machine and, at the same fields of its spec, for a template.
#[track_caller]
fn assert_both(cases: &[(&str, &str)]) {
    assert_creations(Kind::Machine, cases);
    for (spec, expected) in cases {
        let refusals = expected.split(" | ");
        let refusals = refusals.map(|one| one.replacen("spec.", "spec.template.spec.", 1));
        let expected = Vec::from_iter(refusals).join(" | ");
        assert_creations(Kind::MachineTemplate, &[(spec, &expected)]);
    }
}

#[test]
fn an_image_has_one_complete_source() {
    assert_both(&[
        ("", ACCEPTED),
        ("image: {id: '@/Microsoft.Compute/images/i'}", ACCEPTED),
        (
            "image: {computeGallery: {gallery: g, name: i, version: latest}}",
            ACCEPTED,
        ),
        ("image: {}", "spec.image: 0 sources"),
        (
            "image: {id: i, marketplace: {publisher: p, offer: o, sku: s, version: v}}",
            "spec.image: 2 sources",
        ),
        ("image: {id: ''}", "spec.image.id: required"),
        (
            "image: {marketplace: {publisher: p, offer: o, version: v}}",
            "spec.image.marketplace.sku: required",
        ),
        (
            "image: {sharedGallery: {subscriptionID: s, gallery: g, name: i, version: v}}",
            "spec.image.sharedGallery.resourceGroup: required",
        ),
        (
            "image: {computeGallery: {gallery: g, name: i, version: v, subscriptionID: s}}",
            "spec.image.computeGallery.resourceGroup: set both",
        ),
    ]);
}

#[test]
fn the_os_disk_must_be_valid_for_azure() {
    const SET: &str = "diskEncryptionSet: {id: '@/Microsoft.Compute/diskEncryptionSets/k'}";
    let managed = |more: &str| format!("managedDisk: {{storageAccountType: Premium_LRS, {more}}}");
    assert_both(&[
        (
            &format!("osDisk: {{diskSizeGB: 2048, {}}}", managed(SET)),
            ACCEPTED,
        ),
        (
            "osDisk: {diffDiskSettings: {option: Local, placement: NvmeDisk}}",
            ACCEPTED,
        ),
        (
            "osDisk: {diskSizeGB: 0}",
            "spec.osDisk.diskSizeGB: 1 to 2048",
        ),
        (
            "osDisk: {diskSizeGB: 2049}",
            "spec.osDisk.diskSizeGB: 1 to 2048",
        ),
        ("osDisk: {osType: ''}", "spec.osDisk.osType: required"),
        (
            "osDisk: {osType: windows}",
            "spec.osDisk.osType: Linux or Windows",
        ),
        (
            "osDisk: {cachingType: Some}",
            "spec.osDisk.cachingType: ReadOnly",
        ),
        (
            "osDisk: {managedDisk: {}}",
            "spec.osDisk.managedDisk.storageAccountType: required",
        ),
        (
            "osDisk: {managedDisk: {storageAccountType: UltraSSD_LRS}}",
            "spec.osDisk.managedDisk.storageAccountType: Premium_LRS",
        ),
        (
            &format!(
                "osDisk: {{diffDiskSettings: {{option: Local}}, {}}}",
                managed(SET)
            ),
            "spec.osDisk.managedDisk.diskEncryptionSet: ephemeral",
        ),
        (
            "osDisk: {diffDiskSettings: {placement: CacheDisk}}",
            "spec.osDisk.diffDiskSettings.option: required",
        ),
        (
            &format!("osDisk: {{{}}}", managed("diskEncryptionSet: {id: k}")),
            "spec.osDisk.managedDisk.diskEncryptionSet.id: diskEncryptionSets",
        ),
        (
            &format!(
                "osDisk: {{{}}}",
                managed(&format!("securityProfile: {{{SET}}}"))
            ),
            "spec.osDisk.managedDisk.securityProfile.diskEncryptionSet: DiskWithVMGuestState",
        ),
    ]);
}

#[test]
fn data_disks_differ_in_name_and_number() {
    let disk = |more: &str| format!("dataDisks: [{{nameSuffix: a, diskSizeGB: 4, {more}}}]");
    let ultra = "managedDisk: {storageAccountType: UltraSSD_LRS}";
    assert_both(&[
        (&disk(ultra), ACCEPTED),
        (
            "dataDisks: [{nameSuffix: a, diskSizeGB: 3}]",
            "spec.dataDisks[0].diskSizeGB: 4 to 32767",
        ),
        (
            "dataDisks: [{nameSuffix: '', diskSizeGB: 4}]",
            "spec.dataDisks[0].nameSuffix: required",
        ),
        (
            "dataDisks: [{nameSuffix: osdisk, diskSizeGB: 4}]",
            "spec.dataDisks[0].nameSuffix: system disk",
        ),
        (
            "dataDisks: [{nameSuffix: a/b, diskSizeGB: 4}]",
            "spec.dataDisks[0].nameSuffix: letters",
        ),
        (
            "dataDisks: [{nameSuffix: a, diskSizeGB: 4}, {nameSuffix: A, diskSizeGB: 4}]",
            "spec.dataDisks[1].nameSuffix: twice",
        ),
        (
            "dataDisks: [{nameSuffix: a, diskSizeGB: 4, lun: 1}, {nameSuffix: b, diskSizeGB: 4, lun: 1}]",
            "spec.dataDisks[1].lun: twice",
        ),
        (&disk("lun: 64"), "spec.dataDisks[0].lun: 0 to 63"),
        (
            &disk("cachingType: Some"),
            "spec.dataDisks[0].cachingType: ReadOnly",
        ),
        (
            &disk("managedDisk: {storageAccountType: Fast}"),
            "spec.dataDisks[0].managedDisk.storageAccountType: UltraSSD_LRS",
        ),
        (
            &disk(&format!("{ultra}, cachingType: ReadOnly")),
            "spec.dataDisks[0].cachingType: use None",
        ),
    ]);
}

#[test]
fn trusted_launch_and_confidential_machines_are_consistent() {
    let confidential = |encryption: &str, profile: &str| {
        format!(
            "osDisk: {{managedDisk: {{storageAccountType: Premium_LRS, securityProfile: {{securityEncryptionType: {encryption}}}}}}}, \
             securityProfile: {{{profile}}}"
        )
    };
    let (state, disk) = ("VMGuestStateOnly", "DiskWithVMGuestState");
    let tpm = "securityType: ConfidentialVM, uefiSettings: {vTpmEnabled: true}";
    let both =
        "securityType: ConfidentialVM, uefiSettings: {vTpmEnabled: true, secureBootEnabled: true}";
    assert_both(&[
        (
            "securityProfile: {securityType: TrustedLaunch, uefiSettings: {secureBootEnabled: true}}",
            ACCEPTED,
        ),
        (&confidential(state, tpm), ACCEPTED),
        (&confidential(disk, both), ACCEPTED),
        (
            "securityProfile: {uefiSettings: {vTpmEnabled: true}}",
            "spec.securityProfile.securityType: TrustedLaunch",
        ),
        (
            "securityProfile: {securityType: ConfidentialVM}",
            "spec.securityProfile.securityType: not confidential",
        ),
        (
            &confidential(state, "securityType: TrustedLaunch"),
            "spec.securityProfile.securityType: ConfidentialVM | spec.securityProfile.uefiSettings.vTpmEnabled: true",
        ),
        (
            &confidential(disk, tpm),
            "spec.securityProfile.uefiSettings.secureBootEnabled: true",
        ),
        (
            &confidential(disk, &format!("{both}, encryptionAtHost: true")),
            "spec.securityProfile.encryptionAtHost: VMGuestStateOnly",
        ),
    ]);
}

#[test]
fn identities_and_roles_fit_the_identity_type() {
    let user = "userAssignedIdentities: [{providerID: 'azure://@/Microsoft.ManagedIdentity/userAssignedIdentities/u'}]";
    let role = |fields: &str| {
        format!("identity: SystemAssigned, systemAssignedIdentityRole: {{{fields}}}")
    };
    assert_both(&[
        (&format!("identity: UserAssigned, {user}"), ACCEPTED),
        (&role("scope: /subscriptions/s/resourceGroups/g"), ACCEPTED),
        (
            "identity: UserAssigned",
            "spec.userAssignedIdentities: at least one",
        ),
        (user, "spec.userAssignedIdentities: only for"),
        (
            "identity: UserAssigned, userAssignedIdentities: [{providerID: u}]",
            "spec.userAssignedIdentities[0].providerID: ID of such",
        ),
        (
            "systemAssignedIdentityRole: {scope: /subscriptions/s}",
            "spec.systemAssignedIdentityRole: only for",
        ),
        (
            &format!("roleAssignmentName: {UUID}"),
            "spec.roleAssignmentName: only for",
        ),
        (
            &role("scope: everything"),
            "spec.systemAssignedIdentityRole.scope: subscription",
        ),
        (
            &role("definitionID: Owner"),
            "spec.systemAssignedIdentityRole.definitionID: role definition",
        ),
    ]);
    let named = role(&format!("name: {UUID}"));
    let twice = format!("{named}, roleAssignmentName: {}", UUID.replace('7', "8"));
    assert_creations(
        Kind::Machine,
        &[
            (&named, ACCEPTED),
            (
                &role("name: mine"),
                "spec.systemAssignedIdentityRole.name: UUID",
            ),
            (&twice, "spec.roleAssignmentName: combined"),
        ],
    );
    assert_creations(
        Kind::MachineTemplate,
        &[
            (
                &named,
                "spec.template.spec.systemAssignedIdentityRole.name: same name",
            ),
            (
                &format!("identity: SystemAssigned, roleAssignmentName: {UUID}"),
                "spec.template.spec.roleAssignmentName: same name",
            ),
            (
                "providerID: azure:///vm",
                "spec.template.spec.providerID: same virtual machine",
            ),
        ],
    );
}

#[test]
fn other_fields_are_checked_by_name() {
    let boot = |fields: &str| format!("diagnostics: {{boot: {{{fields}}}}}");
    let account = "userManaged: {storageAccountURI: 'https://a.example'}";
    let extension = "{name: CustomScript, publisher: p, version: '2.1'}";
    assert_both(&[
        (&format!("sshPublicKey: {KEY}"), ACCEPTED),
        ("sshPublicKey: aGVsbG8=", "spec.sshPublicKey: base64 -w0"),
        (
            &boot(&format!("storageAccountType: UserManaged, {account}")),
            ACCEPTED,
        ),
        (
            &boot("storageAccountType: UserManaged"),
            "spec.diagnostics.boot.userManaged: required",
        ),
        (
            &boot(
                "storageAccountType: UserManaged, userManaged: {storageAccountURI: 'http://a.example'}",
            ),
            "spec.diagnostics.boot.userManaged.storageAccountURI: https",
        ),
        (
            &boot(&format!("storageAccountType: Disabled, {account}")),
            "spec.diagnostics.boot.userManaged: only for",
        ),
        (
            "subnetName: a, networkInterfaces: [{}]",
            "spec.subnetName: networkInterfaces[0]",
        ),
        (
            "acceleratedNetworking: true, networkInterfaces: [{}]",
            "spec.acceleratedNetworking: networkInterfaces[0]",
        ),
        (
            "networkInterfaces: [{}, {privateIPConfigs: -1}]",
            "spec.networkInterfaces[1].privateIPConfigs: 1 to 256",
        ),
        (
            "dnsServers: [10.0.0.10, dns.example]",
            "spec.dnsServers[1]: IP address",
        ),
        (
            "capacityReservationGroupID: mine",
            "spec.capacityReservationGroupID: capacityReservationGroups",
        ),
        (
            "virtualMachineScaleSetID: '@/Microsoft.Compute/disks/d'",
            "spec.virtualMachineScaleSetID: virtualMachineScaleSets",
        ),
        (
            &format!("disableExtensionOperations: true, vmExtensions: [{extension}]"),
            "spec.vmExtensions: disableExtensionOperations",
        ),
        (
            &format!("vmExtensions: [{extension}, {extension}]"),
            "spec.vmExtensions[1].name: twice",
        ),
        (
            "vmExtensions: [{name: ../x, publisher: p, version: '1'}]",
            "spec.vmExtensions[0].name: extension's type",
        ),
        ("spotVMOptions: {maxPrice: '0.04'}", ACCEPTED),
        (
            "spotVMOptions: {maxPrice: -2}",
            "spec.spotVMOptions.maxPrice: not a price",
        ),
        (
            "spotVMOptions: {evictionPolicy: Deallocate}, osDisk: {diffDiskSettings: {option: Local}}",
            "spec.spotVMOptions.evictionPolicy: use Delete",
        ),
        (
            "additionalTags: {'a/b': c}",
            "spec.additionalTags.a/b: tag name",
        ),
    ]);
    // A ClusterClass fills the size in.
    assert_creations(
        Kind::MachineTemplate,
        &[("vmSize: ''", ACCEPTED), ("vmSize: null", ACCEPTED)],
    );
    assert_creations(Kind::Machine, &[("vmSize: ''", "spec.vmSize: required")]);
}

#[test]
fn names_that_azure_would_reject_are_refused() {
    let disk = "dataDisks: [{nameSuffix: a-rather-long-suffix, diskSizeGB: 4}]";
    for (name, spec, expected) in [
        ("m".repeat(64), "", ACCEPTED),
        ("m".repeat(65), "", "metadata.name: at most 64"),
        ("m".repeat(65), "osDisk: {osType: Windows}", ACCEPTED),
        (
            "a.b".to_owned(),
            "osDisk: {osType: Windows}",
            "metadata.name: Windows",
        ),
        (
            "m".repeat(64),
            disk,
            "spec.dataDisks[0].nameSuffix: longer than 80",
        ),
    ] {
        let mut machine = object(Kind::Machine, spec);
        machine["metadata"]["name"] = json!(name);
        assert_faults(&create(machine, &Context::default()), expected, &name);
    }
}

#[test]
fn a_machine_gets_its_defaults_once() {
    let given = object(
        Kind::Machine,
        &format!(
            "subnetName: a, acceleratedNetworking: false, spotVMOptions: {{}}, identity: SystemAssigned, roleAssignmentName: {UUID}, \
             dataDisks: [{{nameSuffix: a, diskSizeGB: 4, managedDisk: {{storageAccountType: UltraSSD_LRS}}}}, {{nameSuffix: b, diskSizeGB: 4, lun: 0}}]"
        ),
    );
    let stored = defaulted(given.clone(), None);
    let expected = yaml(&format!(
        "{{vmSize: Standard_D2s_v5, osDisk: {{osType: Linux, cachingType: None}}, sshPublicKey: {PLACEHOLDER_SSH_KEY},
          networkInterfaces: [{{subnetName: a, acceleratedNetworking: false, privateIPConfigs: 1}}],
          spotVMOptions: {{evictionPolicy: Deallocate}}, diagnostics: {{boot: {{storageAccountType: Managed}}}},
          identity: SystemAssigned, systemAssignedIdentityRole: {{name: {UUID}}},
          dataDisks: [
            {{nameSuffix: a, diskSizeGB: 4, lun: 1, cachingType: None, managedDisk: {{storageAccountType: UltraSSD_LRS}}}},
            {{nameSuffix: b, diskSizeGB: 4, lun: 0, cachingType: ReadWrite}}]}}"
    ));
    assert_eq!(stored["spec"], expected);
    // The same manifest again, whole or merged into what is stored.
    let merged = patched(stored.clone(), &given.to_string());
    for again in [given, merged] {
        assert_eq!(defaulted(again, Some(&stored)), stored);
    }
}

#[test]
fn virtual_machine_settings_are_immutable() {
    let user = |name: &str| {
        format!(
            "identity: UserAssigned, userAssignedIdentities: [{{providerID: '@/Microsoft.ManagedIdentity/userAssignedIdentities/{name}'}}]"
        )
    };
    let role = |scope: &str| {
        format!(
            "identity: SystemAssigned, systemAssignedIdentityRole: {{scope: /subscriptions/{scope}}}"
        )
    };
    let fixed = [
        ("", "image: {id: i}", "image"),
        ("", "identity: SystemAssigned", "identity"),
        (&user("a"), &user("b"), "userAssignedIdentities"),
        (&role("a"), &role("b"), "systemAssignedIdentityRole.scope"),
        ("", "osDisk: {diskSizeGB: 64}", "osDisk"),
        (
            "",
            "dataDisks: [{nameSuffix: a, diskSizeGB: 4}]",
            "dataDisks",
        ),
        ("", &format!("sshPublicKey: {KEY}"), "sshPublicKey"),
        ("", "allocatePublicIP: true", "allocatePublicIP"),
        ("", "enableIPForwarding: true", "enableIPForwarding"),
        ("", "spotVMOptions: {}", "spotVMOptions"),
        (
            "",
            "securityProfile: {encryptionAtHost: true}",
            "securityProfile",
        ),
        (
            "",
            "capacityReservationGroupID: '@/Microsoft.Compute/capacityReservationGroups/c'",
            "capacityReservationGroupID",
        ),
        (
            "",
            "virtualMachineScaleSetID: '@/Microsoft.Compute/virtualMachineScaleSets/s'",
            "virtualMachineScaleSetID",
        ),
        (
            "",
            "disableExtensionOperations: true",
            "disableExtensionOperations",
        ),
        (
            "",
            "diagnostics: {boot: {storageAccountType: Disabled}}",
            "diagnostics",
        ),
        (
            "disableVMBootstrapExtension: true",
            "disableVMBootstrapExtension: false",
            "disableVMBootstrapExtension",
        ),
        (
            "subnetName: a",
            "networkInterfaces: [{subnetName: b}]",
            "networkInterfaces",
        ),
        ("", "networkInterfaces: [{}, {}]", "networkInterfaces"),
        (
            "acceleratedNetworking: true",
            "acceleratedNetworking: false",
            "networkInterfaces",
        ),
    ];
    for (before, edit, field) in fixed {
        let expected = format!("spec.{field}: cannot change");
        assert_updates(Kind::Machine, &[(before, edit, &expected)]);
    }
    assert_updates(
        Kind::Machine,
        &[
            (
                "",
                "networkInterfaces: [{subnetName: a}], providerID: azure:///vm",
                ACCEPTED,
            ),
            (
                "",
                "additionalTags: {a: b}, disableVMBootstrapExtension: false",
                ACCEPTED,
            ),
            (
                "",
                "vmSize: Standard_D4s_v5, failureDomain: '2', dnsServers: [10.0.0.10]",
                ACCEPTED,
            ),
            ("", "allocatePublicIP: false", ACCEPTED),
            (
                "spotVMOptions: {maxPrice: 40m}",
                "spotVMOptions: {maxPrice: '0.04'}",
                ACCEPTED,
            ),
        ],
    );
}

#[test]
fn a_template_changes_only_in_a_dry_run_of_a_cluster_class() {
    let old = defaulted(object(Kind::MachineTemplate, ""), None);
    let edit = "spec: {template: {spec: {vmSize: Standard_D4s_v5}}}";
    let mark = "metadata: {annotations: {topology.cluster.x-k8s.io/dry-run: ''}}";
    let refused = "spec.template.spec.vmSize: cannot change";
    for (dry_run, marked, expected) in [
        (false, false, refused),
        (true, false, refused),
        (false, true, refused),
        (true, true, ACCEPTED),
    ] {
        let new = patched(patched(old.clone(), edit), if marked { mark } else { "{}" });
        let context = Context {
            dry_run,
            ..Context::default()
        };
        let case = format!("dry run {dry_run}, marked {marked}");
        assert_faults(&update(&old, new, &context), expected, &case);
    }

    // A template that an older release stored lacks defaults, but its manifest can be applied again.
    let stored = object(
        Kind::MachineTemplate,
        "subnetName: a, dataDisks: [{nameSuffix: a, diskSizeGB: 4}]",
    );
    assert_faults(
        &update(&stored, stored.clone(), &Context::default()),
        ACCEPTED,
        "older",
    );
}
