//! A machine that exists, and its deletion.

use capz_plan::converge::{LastApplied, Step, next_step};
use capz_plan::graph::UpdatePolicy;
use capz_plan::ownership::{Claim, ClusterId, Evidence};

use super::*;

const CREATED: &str = "providerID: azure://@/Microsoft.Compute/virtualMachines/m";

fn vm(interface: &str, more: &str) -> Value {
    yaml(&format!(
        "{{properties: {{networkProfile: {{networkInterfaces: [{{id: '@/Microsoft.Network/networkInterfaces/{interface}'}}]}}}}, {more}}}"
    ))
}

fn maintenance(world: &World, vm: &Value) -> Vec<Resource> {
    let catalogue = Catalogue::bundled("westeurope");
    world.resources(|machine| machine.maintenance(vm, None, catalogue.as_ref()).unwrap())
}

#[test]
fn a_machine_that_another_tool_made_is_only_read() {
    let world = World::plain()
        .spec(CREATED)
        .spec("additionalTags: {env: dev}");
    let resources = maintenance(&world, &vm("theirs", ""));
    assert_eq!(names(&resources), ["theirs"]);
    assert_eq!(resources[0].policy.update, UpdatePolicy::Observe);

    let owned = "tags: {sigs.k8s.io_cluster-api-provider-azure_cluster_fern: owned}";
    assert_eq!(
        names(&maintenance(&world, &vm("m-nic", owned))),
        ["m-nic", "default"]
    );
}

#[test]
fn repairing_an_interface_keeps_the_cloud_providers_pools() {
    let world = World::plain().spec(CREATED).with(CONTROL_PLANE);
    let desired = &maintenance(&world, &vm("m-nic", ""))[0].desired;
    let pools = "/properties/ipConfigurations/0/properties/loadBalancerBackendAddressPools";
    let mut failed = desired.body.clone();
    failed["properties"]["provisioningState"] = "Failed".into();
    let held = failed.pointer_mut(pools).unwrap().as_array_mut().unwrap();
    held.push(yaml(
        "id: '@/Microsoft.Network/loadBalancers/fern/backendAddressPools/fern'",
    ));

    let Step::Write(write) = next_step(desired, Some(&failed), &LastApplied::new("salt")) else {
        panic!("a failed interface is written again");
    };
    assert_eq!(write.body.pointer(pools), failed.pointer(pools));
}

#[test]
fn deletion_begins_with_the_virtual_machine_and_needs_nothing_but_names() {
    let world = World::plain()
        .with(CONTROL_PLANE)
        .with("owner: {spec: null}");
    let world = world.spec(
        "allocatePublicIP: true, sshPublicKey: '', dataDisks: [{nameSuffix: etcd, diskSizeGB: 4}]",
    );
    let deletion = world.resources(|machine| machine.deletion(&[]).unwrap());
    let expected = [
        "pip-m",
        "m",
        "m-nic",
        "fern_control-plane-as",
        "m_OSDisk",
        "m_etcd",
        "m",
    ];
    assert_eq!(names(&deletion), expected);
    assert_eq!(deletion[6].desired.depends_on.len(), 6);
    assert_eq!(deletion[2].desired.depends_on.len(), 2);

    // Until it has been created, what has its name may be a stranger's.
    let strangers = yaml("managedBy: '@/Microsoft.Compute/virtualMachines/m'");
    for each in &deletion {
        let claim = Claim {
            generated_by: Some(ClusterId::new("default", "fern")),
            part_of: each.policy.part_of.clone(),
            ..Claim::default()
        };
        let evidence = Evidence {
            id: each.id(),
            claim: &claim,
            record: &Default::default(),
            parent: None,
            earlier_claim: None,
        };
        assert!(!evidence.decide(&strangers).0.may_delete(), "{}", each.id());
    }
}
