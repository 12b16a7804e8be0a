//! The planner of AzureMachine.

use capz_api::Fault;
use capz_api::conditions::Reason;
use capz_api::infrastructure::AzureMachineStatus;
use capz_api::names::condition::*;
use capz_json::{is_empty, text};
use serde_json::{Value, json};

use super::{CreationInputs, MachineResources};
use crate::azure::provider_id;
use crate::conditions::{NotReady, Readiness};
use crate::graph::{
    Observed, Resource, ResourceRecord, ResourceState, ResourceStep, ResourceType, Stop,
    UpdatePolicy,
};
use crate::kinds::self_managed::sizes::Catalogue;

pub struct Input<'a> {
    pub machine: &'a MachineResources<'a>,
    /// `None` once the machine has been created.
    pub creation: Option<CreationInputs<'a>>,
    /// Its `spec.networkInterfaces` as they are stored.
    pub stored_interfaces: &'a Value,
    /// The region's VM sizes. A machine that runs can do without them, and so can a preview.
    pub catalogue: Option<&'a Catalogue>,
    /// The result of [`CheckSize`].
    pub size_check: Option<&'a Readiness>,
    /// Finds another AzureMachine that has the same virtual machine. Windows names are shortened, and
    /// may collide.
    pub other_owner: &'a dyn Fn() -> Option<String>,
    pub observed: &'a Observed,
}

/// Asks whether the region offers the size, and has quota for `count` more machines.
#[derive(Debug)]
pub struct CheckSize {
    pub count: u64,
}

type Plan = crate::graph::Plan<AzureMachineStatus, CheckSize>;

pub fn plan(input: &Input) -> Plan {
    Plan::build(input.machine.machine.status.clone(), |plan| {
        let running = match &input.creation {
            Some(creation) => create(input, creation, plan).map(Ok)?,
            None => read(input, plan)?,
        };
        maintain(input, running, plan)
    })
}

/// Ends the plan, and also reports the cause in the condition VMRunning.
fn vm_fails(plan: &mut Plan, why: NotReady) -> Stop {
    plan.conditions.inform(VM_RUNNING, Err(why.clone()));
    why.into()
}

/// Creates the virtual machine and what it needs. `Ok` means that it exists, and is this machine's.
fn create(input: &Input, creation: &CreationInputs, plan: &mut Plan) -> Result<(), Stop> {
    let (machine, observed) = (input.machine, input.observed);
    let count = match observed.records.is_empty() {
        // The size may still be edited. The quota is not checked again, since this machine may hold it.
        false => Some(0),
        true => match (
            plan.apply_one(observed, &machine.probe())?,
            observed.answer(machine.vm()),
        ) {
            (ResourceState::Missing(_), _) => Some(machine.demand().count),
            // Upstream may have been replaced in the middle of the creation.
            (_, Some(vm)) => check_owner(input, &vm)
                .map(|()| None)
                .map_err(|why| vm_fails(plan, why))?,
            (read_result, None) => read_result
                .readiness()
                .map(|()| None)
                .map_err(|why| vm_fails(plan, why))?,
        },
    };
    if let Some(count) = count {
        let fits = plan.require(input.size_check, || CheckSize { count })?;
        fits.clone().map_err(|why| vm_fails(plan, why))?;
    }
    // A catalogue that could not be read stops a takeover too, since it gives defaults of the interfaces.
    if let Some(Err(why)) = input.size_check {
        return Err(vm_fails(plan, why.clone()));
    }
    let resources = machine
        .creation(creation, input.catalogue)
        .map_err(|fault| vm_fails(plan, fault.into()))?;
    pin_subnet(input, plan)?;
    plan.apply(observed, &resources, &[])?;

    let vm = observed.answer(machine.vm()).unwrap_or_default();
    plan.status.vm_state = text(&vm["properties"]["provisioningState"]).to_owned();
    // The last machine to leave an availability set deletes it, perhaps just after we read it.
    if resources
        .iter()
        .any(|it| matches!(observed.applied(it), Some(ResourceState::Failed(_))))
    {
        plan.resources
            .extend(machine.availability_set_id()?.map(ResourceStep::Refresh));
    }
    plan.conditions.readiness()?;
    check_owner(input, &vm).map_err(|why| vm_fails(plan, why))?;
    // This is saved before any further step, since it forbids a second creation.
    plan.patch_spec(json!({"providerID": provider_id(machine.vm())}));
    Ok(())
}

/// Fails with `NameTaken` if the virtual machine of this name is someone else's.
fn check_owner(input: &Input, vm: &Value) -> Readiness {
    let whose = match (input.other_owner)() {
        Some(other) => format!("belongs to AzureMachine {other}"),
        None if input.machine.is_ours(vm) => return Ok(()),
        None => "lacks this cluster's ownership tag".to_owned(),
    };
    let name = input.machine.vm().name();
    let message = format!(
        "a virtual machine named {name} exists and {whose}; replace this machine with one of another name"
    );
    Err(NotReady::error(Reason::NameTaken, message))
}

/// Writes the default subnet into the spec, so that a subnet added later cannot change the choice.
fn pin_subnet(input: &Input, plan: &mut Plan) -> Result<(), Fault> {
    let mut interfaces = input.stored_interfaces.clone();
    if let Some(Value::Object(first)) = interfaces.get_mut(0)
        && first.get("subnetName").is_none_or(is_empty)
    {
        first.insert("subnetName".into(), input.machine.default_subnet()?.into());
        plan.patch_spec(json!({"networkInterfaces": interfaces}));
    }
    Ok(())
}

/// Reads the virtual machine of a machine that has been created, and gives its readiness.
fn read(input: &Input, plan: &mut Plan) -> Result<Readiness, Stop> {
    let (machine, observed) = (input.machine, input.observed);
    // Its bootstrap data cannot be sent again, so no PUT could repair it.
    let vm = machine.probe().with_update_policy(UpdatePolicy::Reapply);
    let (state, name) = (plan.apply_one(observed, &vm)?, machine.vm().name());
    let Some(vm) = observed.answer(machine.vm()) else {
        if let ResourceState::InProgress(read_result) | ResourceState::Failed(read_result) = state {
            return Err(vm_fails(plan, read_result.clone()));
        }
        let message = format!(
            "the virtual machine {name} was deleted, and is not created again; delete the Machine to have it replaced"
        );
        plan.status.vm_state = "Deleted".to_owned();
        (plan.status.failure_reason, plan.status.failure_message) =
            ("UpdateError".to_owned(), message.clone());
        return Err(vm_fails(plan, NotReady::error(Reason::VMDeleted, message)));
    };
    if let Some(other) = machine.network.cluster_id.other_tagged_on(&vm) {
        let message = format!(
            "the virtual machine {name} now belongs to Cluster {other}; delete the Machine to have it replaced"
        );
        return Err(vm_fails(plan, NotReady::error(Reason::NameTaken, message)));
    }
    Ok(state.readiness())
}

/// Maintains the role, the extensions and the tags of a virtual machine that exists.
fn maintain(input: &Input, running: Readiness, plan: &mut Plan) -> Result<(), Stop> {
    let (machine, observed) = (input.machine, input.observed);
    let vm = observed.answer(machine.vm()).unwrap_or_default();
    plan.conditions.add(VM_RUNNING, running);
    // These are not read again. The provider ID shows that they were created.
    plan.conditions.add(DISKS_READY, Ok(()));
    for (condition, id) in [
        (INBOUND_NAT_RULES_READY, machine.nat_rule_id()),
        (AVAILABILITY_SET_READY, machine.availability_set_id()),
    ] {
        if let Ok(Some(_)) = id {
            plan.conditions.add(condition, Ok(()));
        }
    }
    report_identities(machine, &vm, plan);

    let sent =
        ResourceRecord::find(&observed.records, machine.vm()).and_then(|it| it.last_sent.as_ref());
    let resources = machine.maintenance(&vm, sent, input.catalogue)?;
    let mut dropped = Vec::from_iter(ResourceRecord::written(
        &observed.records,
        ResourceType::VmExtension,
    ));
    dropped.retain(|old| resources.iter().all(|it| it.id() != old.id()));
    let (bootstrap, others): (Vec<_>, Vec<_>) = resources
        .into_iter()
        .partition(|it| it.condition == BOOTSTRAP_SUCCEEDED);
    Stop::first_of([
        plan.apply(observed, &others, &[]),
        bootstrap
            .iter()
            .try_for_each(|extension| apply_bootstrap(observed, extension, plan)),
        plan.delete(observed, dropped).map(drop),
    ])?;
    for role in others
        .iter()
        .filter(|it| it.type_ == ResourceType::RoleAssignment)
    {
        let principal = |body: &Value| text(&body["properties"]["principalId"]).to_lowercase();
        if observed
            .answer(role.id())
            .is_some_and(|found| principal(&found) != principal(&role.desired.body))
        {
            let message = format!(
                "the role assignment {} is for another principal; delete it, if it was left by an earlier machine",
                role.id()
            );
            plan.conditions.add(
                ROLE_ASSIGNMENT_READY,
                Err(NotReady::error(Reason::RoleAssignmentNameTaken, message)),
            );
        }
    }
    report_vm(machine, observed, &vm, plan);
    plan.conditions.remove_unused([
        ROLE_ASSIGNMENT_READY,
        VM_EXTENSIONS_READY,
        BOOTSTRAP_SUCCEEDED,
        TAGS_READY,
        VM_UP_TO_DATE,
    ]);
    Ok(())
}

/// The extension only waits for the bootstrap, so its failure is reported as that of the bootstrap.
fn apply_bootstrap(observed: &Observed, extension: &Resource, plan: &mut Plan) -> Result<(), Stop> {
    let readiness = match plan.apply_one(observed, extension)? {
        ResourceState::InProgress(_) => Err(NotReady::info(
            Reason::BootstrapInProgress,
            "waiting for the machine to bootstrap",
        )),
        ResourceState::Failed(why) if observed.answer(extension.id()).is_some() => {
            let message = format!(
                "the machine has not finished bootstrapping; see its boot diagnostics or cloud-init's log ({why})"
            );
            Err(NotReady::error(Reason::BootstrapFailed, message))
        }
        other => other.readiness(),
    };
    plan.conditions.add(BOOTSTRAP_SUCCEEDED, readiness);
    Ok(())
}

fn report_identities(machine: &MachineResources, vm: &Value, plan: &mut Plan) {
    (plan.status.failure_reason, plan.status.failure_message) = Default::default();
    let readiness = machine.missing_identity(vm).map_or(Ok(()), |id| {
        let message = format!("the virtual machine has lost the identity {id}; assign it again, or delete the Machine to have it replaced");
        (plan.status.failure_reason, plan.status.failure_message) = ("UnsupportedChange".to_owned(), message.clone());
        Err(NotReady::error(Reason::UserAssignedIdentityMissing, message))
    });
    plan.conditions.add(VM_IDENTITIES_READY, readiness);
}

fn report_vm(machine: &MachineResources, observed: &Observed, vm: &Value, plan: &mut Plan) {
    plan.status.vm_state = text(&vm["properties"]["provisioningState"]).to_owned();
    plan.status.failure_domain = text(&vm["zones"][0]).to_owned();
    if let Some(addresses) = machine.addresses(vm, |id| observed.answer(id)) {
        plan.status.addresses = addresses;
    }
    let fields = machine.unapplied(vm, |id| observed.answer(id));
    if !fields.is_empty() {
        // The machine still works, so this does not count towards Ready.
        let message = format!(
            "the virtual machine differs in {}, and is never changed; replace the machine",
            fields.join(", ")
        );
        plan.conditions.inform(
            VM_UP_TO_DATE,
            Err(NotReady::warning(Reason::ReplacementNeeded, message)),
        );
    }
}
