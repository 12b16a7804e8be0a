//! AzureMachinePool and AzureMachinePoolMachine.

use capz_api::infrastructure::parse;

use super::*;

#[test]
fn a_pool_gets_the_defaults_of_a_machine_and_keeps_them_when_applied_again() {
    let manifest = object(
        Kind::MachinePool,
        "template: {subnetName: a, spotVMOptions: {}, dataDisks: [{nameSuffix: d, diskSizeGB: 8}]}",
    );
    let stored = defaulted(manifest.clone(), None);
    let expected = yaml(
        "
location: westeurope
identity: None
orchestrationMode: Uniform
strategy: {type: RollingUpdate, rollingUpdate: {deletePolicy: Oldest, maxSurge: 1, maxUnavailable: 0}}
template:
  vmSize: Standard_D2s_v5
  osDisk: {osType: Linux, cachingType: None}
  dataDisks: [{nameSuffix: d, diskSizeGB: 8, lun: 0, cachingType: ReadWrite}]
  diagnostics: {boot: {storageAccountType: Managed}}
  networkInterfaces: [{subnetName: a, privateIPConfigs: 1}]
  spotVMOptions: {evictionPolicy: Deallocate}",
    );
    let key = format!("template: {{sshPublicKey: {PLACEHOLDER_SSH_KEY}}}");
    assert_eq!(stored["spec"], patched(expected, &key));

    let mut again = manifest;
    admission::default(&mut again, Some(&stored), || "another key".into());
    assert_eq!(again, stored);
}

#[test]
fn mistakes_in_a_pool_are_refused_by_field() {
    let pace = "spec.strategy.rollingUpdate";
    assert_creations(
        Kind::MachinePool,
        &[
            ("", ACCEPTED),
            ("location: ''", "spec.location: is required"),
            (
                "strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 1}}",
                ACCEPTED,
            ),
            (
                "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}",
                ACCEPTED,
            ),
            ("strategy: {rollingUpdate: {maxSurge: 0}}", ACCEPTED),
            ("strategy: {rollingUpdate: {maxSurge: 0%}}", ACCEPTED),
            (
                "strategy: {rollingUpdate: {maxSurge: -1}}",
                &format!("{pace}.maxSurge: not a number of"),
            ),
            (
                "strategy: {rollingUpdate: {maxUnavailable: half}}",
                &format!("{pace}.maxUnavailable: such as 25%"),
            ),
            (
                "strategy: {rollingUpdate: {deletePolicy: Eldest}}",
                &format!("{pace}.deletePolicy: Oldest"),
            ),
            (
                "platformFaultDomainCount: 0",
                "spec.platformFaultDomainCount: from 1 to 5",
            ),
            ("template: {terminateNotificationTimeout: 15}", ACCEPTED),
            (
                "template: {terminateNotificationTimeout: 4}",
                "spec.template.terminateNotificationTimeout: from 5 to 15",
            ),
            (
                "template: {image: {}}",
                "spec.template.image: has 0 sources",
            ),
            (
                "template: {sshPublicKey: abc}",
                "spec.template.sshPublicKey: not a public key",
            ),
            (
                "template: {dataDisks: [{nameSuffix: d, diskSizeGB: 1}]}",
                "spec.template.dataDisks[0].diskSizeGB: out of range",
            ),
            (
                "template: {securityProfile: {uefiSettings: {vTpmEnabled: true}}}",
                "spec.template.securityProfile.securityType: TrustedLaunch",
            ),
            (
                "template: {subnetName: a, networkInterfaces: [{}]}",
                "spec.template.subnetName: cannot be combined",
            ),
            (
                "identity: UserAssigned",
                "spec.userAssignedIdentities: is required",
            ),
            (
                "identity: SystemAssigned, roleAssignmentName: x",
                "spec.systemAssignedIdentityRole.name: a UUID",
            ),
        ],
    );
    let long = format!("metadata: {{name: {}}}", "a".repeat(59));
    let faults = create(
        patched(object(Kind::MachinePool, ""), &long),
        &Context::default(),
    );
    assert_faults(&faults, "metadata.name: at most 58", "a long name");
}

#[test]
fn flexible_needs_a_recent_machine_pool() {
    let pool = object(Kind::MachinePool, "orchestrationMode: Flexible");
    assert!(admission::needs(Change::Create(&pool)).machine_pools);
    for (name, version, expected) in [
        (
            "fern",
            "v1.25.9",
            "spec.orchestrationMode: v1.26.0 or later",
        ),
        ("fern", "v1.26.0", ACCEPTED),
        ("oak", "v1.25.9", ACCEPTED),
    ] {
        let machine = json!({"version": version, "infrastructureRef": {"kind": "AzureMachinePool", "name": name}});
        let context = Context {
            machine_pools: vec![parse(&json!({"spec": {"template": {"spec": machine}}})).unwrap()],
            ..Context::default()
        };
        assert_faults(&create(pool.clone(), &context), expected, version);
    }
}

#[test]
fn creation_only_fields_are_immutable_once_the_scale_set_exists() {
    let built = "providerID: azure://set";
    assert_updates(
        Kind::MachinePool,
        &[
            (
                "",
                "location: eastus, orchestrationMode: Flexible",
                ACCEPTED,
            ),
            (
                built,
                "template: {vmSize: Standard_D4s_v5, image: {id: i}}",
                ACCEPTED,
            ),
            (built, "location: eastus", "spec.location: cannot change"),
            (
                built,
                "orchestrationMode: Flexible",
                "spec.orchestrationMode: cannot change",
            ),
            (
                built,
                "template: {osDisk: {osType: Windows}}",
                "spec.template.osDisk.osType: cannot change",
            ),
            (
                built,
                "template: {spotVMOptions: {}}",
                "spec.template.spotVMOptions: another pool",
            ),
            (
                "template: {disableVMBootstrapExtension: true}",
                "template: {disableVMBootstrapExtension: false}",
                "spec.template.disableVMBootstrapExtension: cannot change",
            ),
        ],
    );
    assert_updates(
        Kind::MachinePoolMachine,
        &[(
            "providerID: a",
            "providerID: b",
            "spec.providerID: cannot change",
        )],
    );
}
