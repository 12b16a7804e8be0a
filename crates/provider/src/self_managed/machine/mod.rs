//! AzureMachine: one virtual machine with all that belongs to it.

mod creation;
mod removal;
mod upkeep;

use capz_api::cluster_api::{self, Cluster};
use capz_api::infrastructure::{AzureMachine, GROUP, Kind};
use capz_api::names::{annotation, condition, finalizer};
use capz_plan::kinds::self_managed::machine::Blueprint;
use capz_plan::kinds::self_managed::profile::provider_id;
use capz_runtime::Error;
use serde_json::{Value, json};

use super::azure_json::{self, AzureJson};
use super::bootstrap::Password;
use super::home::Home;
use crate::direct::{Door, NOT_FOUND, Scope};
use crate::driver::{Role, Run};
use crate::lookup::Lookup;
use crate::stall::{Problem, Stall};

pub(super) struct Machine;

#[derive(Default)]
pub(super) struct ObjectState {
    door: Door,
    azure_json: AzureJson,
    password: Password,
    nat_port: Lookup<i64>,
}

impl Role for Machine {
    type ObjectState = ObjectState;
    const KIND: Kind = Kind::Machine;
    const FINALIZER: Option<&'static str> = Some(finalizer::AZURE_MACHINE);
    const IS_MACHINE: bool = true;

    fn door(memo: &mut ObjectState) -> Option<&mut Door> {
        Some(&mut memo.door)
    }

    async fn build(run: &mut Run<'_>, _: &Cluster, memo: &mut ObjectState) -> Result<(), Stall> {
        advance(run, memo).await
    }

    async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
        removal::remove(run, &mut memo.door).await
    }

    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        run.set_readiness(verdict);
    }
}

async fn advance(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
    let (machine, owner): (AzureMachine, _) = (run.object.parse()?, owner(run)?);
    let home = Home::of(run).await?;
    configure_nodes(run, &home, &machine, memo).await?;
    let blueprint = Blueprint::new(&home.network, &owner, &machine)?;
    if !blueprint.is_born() {
        creation::create(run, &home, &blueprint, &owner, memo).await?;
        // It is on record before anything else happens, since it forbids a second creation.
        let born = json!({"spec": {"providerID": provider_id(blueprint.vm())}});
        run.patch(&born).await?;
        if owner.is_control_plane() {
            azure_json::check_credential(run, &home, &machine.spec.identity).await?;
        }
    }
    upkeep::tend(run, &home, &blueprint, &mut memo.door).await
}

/// The Machine, or an empty one if it is gone.
fn owner(run: &Run) -> Result<cluster_api::Machine, Error> {
    let owner = run.machine.as_ref().map(|owner| owner.parse()).transpose();
    Ok(owner?.unwrap_or_default())
}

/// A machine that is not made from a template has an azure.json of its own.
async fn configure_nodes(
    run: &mut Run<'_>,
    home: &Home,
    machine: &AzureMachine,
    memo: &mut ObjectState,
) -> Result<(), Error> {
    let template = format!("{}.{GROUP}", Kind::MachineTemplate);
    if machine.annotation(annotation::CLONED_FROM_KIND) == Some(&template)
        || run.ctx.settings.own_machine_configs
    {
        return Ok(());
    }
    (memo.azure_json.offer(run, home, &machine.spec.identity)).await
}

/// What a read of the virtual machine showed.
enum Sighting {
    Absent,
    /// With what is wrong with it, or with the latest read.
    Present(Value, Result<(), Stall>),
}

async fn look(
    run: &mut Run<'_>,
    scope: &Scope,
    blueprint: &Blueprint<'_>,
    door: &mut Door,
) -> Result<Sighting, Stall> {
    let verdicts = door.converge(run, scope, &[blueprint.probe()], &[]).await?;
    match (door.observed(blueprint.vm()), verdicts.into_result()) {
        (Some(vm), verdict) => Ok(Sighting::Present(vm, verdict)),
        (None, Err(Stall::Waiting(problem))) if problem.reason == NOT_FOUND => Ok(Sighting::Absent),
        (None, verdict) => verdict.map(|()| Sighting::Absent),
    }
}

/// Puts what keeps a step from being taken into the condition VMRunning too.
fn as_vm_verdict<T>(run: &mut Run, outcome: Result<T, Stall>) -> Result<T, Stall> {
    if let Some(problem) = outcome.as_ref().err().and_then(Stall::problem) {
        run.set_condition(condition::VM_RUNNING, Err(&problem));
    }
    outcome
}

/// The other AzureMachine of the cluster that has this virtual machine. Windows names are shortened,
/// and so may coincide.
fn rival(run: &Run<'_>, blueprint: &Blueprint<'_>) -> Option<String> {
    let id = provider_id(blueprint.vm());
    let siblings = (run.pass).of_cluster(run.cache, run.object.namespace(), &run.cluster_name);
    let mut others = siblings
        .iter()
        .filter(|other| other.uid() != run.object.uid());
    let rival = others.find(|it| it.mentions(&id) && it.field("spec")["providerID"] == id.as_str());
    rival.map(|rival| rival.name().to_owned())
}
