//! AzureMachine.

use capz_api::infrastructure::AzureMachineStatus;
use capz_api::names::condition::VM_UP_TO_DATE;
use capz_arm_types::Secret;
use capz_plan::kinds::self_managed::machine::{self, CheckSize, CreationInputs, Input};
use capz_plan::kinds::self_managed::sizes::Catalogue;

use super::*;

const PROVIDER_ID: &str = "azure://@/Microsoft.Compute/virtualMachines/m";
const WRITE: &str = "write VirtualMachine m";

fn pass_with(
    world: &World,
    azure: &Azure,
    size_check: &Readiness,
    other_owner: Option<&str>,
) -> Pass<AzureMachineStatus, CheckSize> {
    let (secret, catalogue) = (Secret::new("join"), Catalogue::bundled("westeurope"));
    let creation = CreationInputs {
        bootstrap_data: &secret,
        password: &secret,
        nat_port: 22,
    };
    world.machine(|machine| {
        azure.pass(|observed| {
            machine::plan(&Input {
                machine,
                creation: (!machine.is_created()).then_some(creation),
                stored_interfaces: &world.0["azureMachine"]["spec"]["networkInterfaces"],
                catalogue: catalogue.as_ref(),
                size_check: Some(size_check),
                other_owner: &|| other_owner.map(str::to_owned),
                observed,
            })
        })
    })
}

fn pass(world: &World, azure: &Azure) -> Pass<AzureMachineStatus, CheckSize> {
    pass_with(world, azure, &Ok(()), None)
}

fn created() -> World {
    World::plain().with(&format!(
        "azureMachine: {{spec: {{providerID: '{PROVIDER_ID}'}}}}"
    ))
}

/// Azure with the virtual machine of [`World::plain`], changed by `patch`.
fn with_vm(patch: &str) -> Azure {
    let mut vm = pass(&World::plain(), &Azure::default()).sent[WRITE].clone();
    json_patch::merge(&mut vm, &yaml(patch));
    Azure {
        existing: [("m", vm)].into(),
        ..Azure::default()
    }
}

#[test]
fn creation_looks_first_then_writes_and_pins_the_subnet() {
    let pass = pass(&World::plain(), &Azure::default());
    assert_eq!(pass.steps[0], ["read VirtualMachine m"]);
    assert_eq!(pass.steps[1], ["write NetworkInterface m-nic", WRITE]);
    assert!(pass.round("write Tags default") > 1);
    assert_eq!(
        pass.plan.patch["spec"]["networkInterfaces"],
        yaml("[{privateIPConfigs: 1, subnetName: fern-node-subnet}]")
    );
    assert_eq!(pass.reason(), None);
}

#[test]
fn the_provider_id_is_set_only_once_the_virtual_machine_is_complete() {
    let waiting = pass(
        &World::plain(),
        &Azure {
            unfinished: WRITE,
            ..Azure::default()
        },
    );
    assert_eq!(waiting.reason(), Some(Reason::Creating));
    assert_eq!(waiting.plan.patch["spec"].get("providerID"), None);
    assert_eq!(
        pass(&World::plain(), &Azure::default()).plan.patch["spec"]["providerID"],
        yaml(PROVIDER_ID)
    );
}

#[test]
fn nothing_is_written_for_a_size_that_the_region_lacks() {
    let refusal = Err(NotReady::error(Reason::SizeNotAvailable, "not here"));
    let pass = pass_with(&World::plain(), &Azure::default(), &refusal, None);
    assert_eq!(pass.steps.concat(), ["read VirtualMachine m"]);
    assert_eq!(pass.plan.result, Some(refusal));
}

#[test]
fn a_virtual_machine_that_was_deleted_is_not_created_again() {
    let lost = pass(&created(), &Azure::default());
    assert_eq!(lost.steps.concat(), ["read VirtualMachine m"]);
    assert_eq!(lost.reason(), Some(Reason::VMDeleted));
    assert_eq!(
        [lost.plan.status.vm_state, lost.plan.status.failure_reason],
        ["Deleted", "UpdateError"]
    );

    let unread = pass(
        &created(),
        &Azure {
            unfinished: "read VirtualMachine m",
            ..Azure::default()
        },
    );
    assert_eq!(
        (unread.reason(), &*unread.plan.status.failure_reason),
        (Some(Reason::Creating), "")
    );
}

#[test]
fn a_resized_virtual_machine_is_only_reported() {
    assert!(
        pass(&created(), &with_vm("{}"))
            .plan
            .conditions
            .is_removed(VM_UP_TO_DATE)
    );
    let pass = pass(
        &created(),
        &with_vm("properties: {hardwareProfile: {vmSize: Standard_D8s_v3}}"),
    );
    assert!(!pass.sent.contains_key(WRITE));
    assert_eq!(pass.reason(), None);
    let why = pass
        .plan
        .conditions
        .get(VM_UP_TO_DATE)
        .unwrap()
        .unwrap_err();
    assert!(
        why.reason == Reason::ReplacementNeeded && why.to_string().contains("spec.vmSize"),
        "{why:?}"
    );
}

#[test]
fn an_edit_of_the_capabilities_is_reported() {
    let reported = |wanted: bool, vm: &str| {
        let spec = format!("additionalCapabilities: {{ultraSSDEnabled: {wanted}}}");
        let world = created().with(&format!("azureMachine: {{spec: {{{spec}}}}}"));
        let condition = pass(&world, &with_vm(vm))
            .plan
            .conditions
            .get(VM_UP_TO_DATE);
        condition.is_some_and(|it| {
            it.unwrap_err()
                .to_string()
                .contains("additionalCapabilities")
        })
    };
    let ultra = "properties: {additionalCapabilities: {ultraSSDEnabled: true}}";
    assert!(reported(true, "{}") && reported(false, ultra));
    assert!(!reported(true, ultra) && !reported(false, "{}"));
}

#[test]
fn a_taken_name_stops_the_creation_before_any_write() {
    for (patch, other_owner, words) in [
        ("tags: null", None, "ownership tag"),
        ("{}", Some("twin"), "AzureMachine twin"),
    ] {
        let pass = pass_with(&World::plain(), &with_vm(patch), &Ok(()), other_owner);
        assert_eq!(pass.steps.concat(), ["read VirtualMachine m"]);
        assert_eq!(pass.plan.patch, json!({}));
        let why = pass.plan.result.unwrap().unwrap_err();
        assert!(
            why.reason == Reason::NameTaken && why.to_string().contains(words),
            "{why:?}"
        );
    }
}

#[test]
fn a_creation_that_upstream_began_is_finished() {
    let pass = pass(&World::plain(), &with_vm("{}"));
    assert_eq!(
        (pass.reason(), &pass.plan.patch["spec"]["providerID"]),
        (None, &yaml(PROVIDER_ID))
    );
}

#[test]
fn a_takeover_writes_nothing_while_the_sizes_cannot_be_read() {
    let unread = Err(NotReady::warning(Reason::Failed, "no catalogue"));
    let pass = pass_with(&World::plain(), &with_vm("{}"), &unread, None);
    assert_eq!(pass.steps.concat(), ["read VirtualMachine m"]);
    assert_eq!(pass.plan.result, Some(unread));
}

#[test]
fn the_users_extension_takes_the_place_of_the_built_in_one_of_its_name() {
    let world = World::plain().with(
        "azureMachine: {spec: {disableVMBootstrapExtension: false,
          vmExtensions: [{name: CAPZ.Linux.Bootstrapping, publisher: mine, version: '9.0'}]}}",
    );
    let pass = pass(&world, &Azure::default());
    let sent = &pass.sent["write VmExtension CAPZ.Linux.Bootstrapping"];
    assert_eq!(sent["properties"]["publisher"], "mine");
    assert_eq!(pass.reason(), None);
}
