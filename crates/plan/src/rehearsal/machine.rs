//! The life of one AzureMachine up to the point where it is ready.

use capz_arm_types::Secret;
use serde_json::Value;

use super::{Rehearsal, accepted};
use crate::conditions::{NotReady, Readiness};
use crate::graph::{Resource, UNKNOWN, UpdatePolicy};
use crate::kinds::self_managed::machine::{
    CreationInputs, Input, MachineResources, nat_port, plan,
};
use crate::kinds::self_managed::sizes::Catalogue;
use crate::ownership::Purpose;

/// The resources that the machine writes, with markers for what is only known once it is applied.
/// With `is_lost`, it was created earlier and Azure no longer has its virtual machine.
pub fn machine(
    machine: &MachineResources,
    catalogue: Option<&Catalogue>,
    size_check: &Readiness,
    is_lost: bool,
) -> Result<Vec<Resource>, NotReady> {
    let unknown = Secret::new(UNKNOWN);
    let creation = placeholders(&unknown);
    let mut rehearsal = Rehearsal::default();
    loop {
        let plan = plan(&Input {
            machine,
            creation: (!is_lost).then_some(creation),
            stored_interfaces: &Value::Null,
            catalogue,
            size_check: Some(size_check),
            other_owner: &|| None,
            observed: &rehearsal.observed,
        });
        // The virtual machine is only read before it is created. Its address is read afterwards.
        let is_probe = |it: &Resource| it.purpose() == Purpose::Read && it.id() == machine.vm();
        rehearsal.execute(&plan, |it| (!is_probe(it)).then(|| accepted(it)))?;
        if let Some(result) = plan.result {
            break result?;
        }
    }
    // A machine that has been created writes only what it maintains.
    let vm = rehearsal.observed.answer(machine.vm()).unwrap_or_default();
    let maintained = machine.maintenance(&vm, None, catalogue)?;
    for resource in &mut rehearsal.resources {
        let later = maintained
            .iter()
            .find(|it| it.id() == resource.id() && it.purpose() == Purpose::Write);
        resource.policy.update = later.map_or(UpdatePolicy::Create, |it| it.policy.update);
    }
    Ok(rehearsal.resources)
}

/// The resources of a machine that has been created.
pub struct RunningMachine {
    /// What it was created with, the virtual machine last. None of these is written again.
    pub created: Vec<Resource>,
    pub maintained: Vec<Resource>,
}

/// `vm` is Azure's answer, if it was asked. `sent` is the body that we created it with, if we did.
pub fn running_machine(
    machine: &MachineResources,
    catalogue: Option<&Catalogue>,
    vm: Option<&Value>,
    sent: Option<&Value>,
) -> Result<RunningMachine, NotReady> {
    let mut created = machine.creation(&placeholders(&Secret::new(UNKNOWN)), catalogue)?;
    let assumed = created.last().map(accepted).unwrap_or_default();
    let mut maintained = machine.maintenance(vm.unwrap_or(&assumed), sent, catalogue)?;
    maintained.retain(|it| it.purpose() == Purpose::Write);
    created.retain(|old| maintained.iter().all(|it| it.id() != old.id()));
    Ok(RunningMachine {
        created,
        maintained,
    })
}

fn placeholders(unknown: &Secret) -> CreationInputs<'_> {
    CreationInputs {
        bootstrap_data: unknown,
        password: unknown,
        nat_port: nat_port(&Value::Null, ""),
    }
}
