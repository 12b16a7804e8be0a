//! A machine's second life: its role, extensions and tags, and what Azure says about it.

use capz_api::names::condition;
use capz_plan::graph::Resource;
use capz_plan::kinds::self_managed::machine::Blueprint;
use capz_plan::kinds::self_managed::profile::is_bootstrap_extension;
use capz_runtime::conditions::Severity;
use serde_json::{Value, json};

use super::{Sighting, as_vm_verdict, look};
use crate::direct::{self, Door, Scope};
use crate::driver::Run;
use crate::self_managed::home::Home;
use crate::self_managed::sizes;
use crate::stall::{Problem, Stall};
use crate::verdicts::Verdicts;

/// The conditions of parts that not every machine has.
const OPTIONAL: [&str; 4] = [
    condition::ROLE_ASSIGNMENT_READY,
    condition::VM_EXTENSIONS_READY,
    condition::BOOTSTRAP_SUCCEEDED,
    condition::TAGS_READY,
];

pub(super) async fn tend(
    run: &mut Run<'_>,
    home: &Home,
    blueprint: &Blueprint<'_>,
    door: &mut Door,
) -> Result<(), Stall> {
    let scope = home.scope(run).await?;
    let sighting = look(run, &scope, blueprint, door).await;
    let Sighting::Present(vm, state) = as_vm_verdict(run, sighting)? else {
        let message = format!(
            "the virtual machine {} was deleted, and is not created again; delete the Machine to have it replaced",
            blueprint.vm().name()
        );
        run.set_status(json!({"vmState": "Deleted", "failureReason": "UpdateError", "failureMessage": message}));
        return as_vm_verdict(run, Err(Problem::error("VMDeleted", message).into()));
    };
    if let Some(other) = scope.cluster.other_tagged_on(&vm) {
        let message = format!(
            "the virtual machine {} now belongs to Cluster {other}; delete the Machine to have it replaced",
            blueprint.vm().name()
        );
        return as_vm_verdict(run, Err(Problem::error("NameTaken", message).into()));
    }
    let mut verdicts = Verdicts::default();
    verdicts.add(condition::VM_RUNNING, state)?;
    for type_ in built_once(blueprint) {
        verdicts.add(type_, Ok(()))?;
    }
    verdicts.add(
        condition::VM_IDENTITIES_READY,
        identities(run, blueprint, &vm),
    )?;

    // A machine that runs can do without the catalogue.
    let catalogue = sizes::catalogue(run, &scope.access, &home.network.spec.location).await;
    let sent = direct::last_sent(&run.object, &scope, blueprint.vm());
    let resources = blueprint.upkeep(&vm, sent.as_ref(), catalogue.as_deref().ok())?;
    verdicts.extend(keep(run, &scope, &resources, door).await?);
    describe(run, blueprint, &vm, door);
    verdicts.drop_unused(run, OPTIONAL);
    verdicts.report(run)
}

/// The conditions of the parts that are not looked at again. The provider ID is the record that
/// they were built, since the pass that wrote it may not have lived to report.
fn built_once(blueprint: &Blueprint) -> impl Iterator<Item = &'static str> {
    let has = |id| matches!(id, Ok(Some(_)));
    let parts = [
        (condition::DISKS_READY, true),
        (
            condition::INBOUND_NAT_RULES_READY,
            has(blueprint.nat_rule_id()),
        ),
        (
            condition::AVAILABILITY_SET_READY,
            has(blueprint.availability_set_id()),
        ),
    ];
    parts
        .into_iter()
        .filter_map(|(type_, has)| has.then_some(type_))
}

async fn keep(
    run: &mut Run<'_>,
    scope: &Scope,
    resources: &[Resource],
    door: &mut Door,
) -> Result<Verdicts, Stall> {
    let (bootstrap, others): (Vec<_>, Vec<_>) =
        (resources.iter().cloned()).partition(|each| is_bootstrap_extension(each.id().name()));
    let mut verdicts = door.converge(run, scope, &others, &[]).await?;
    if let Some(extension) = bootstrap.first() {
        let verdict = door.converge(run, scope, &bootstrap, &[]).await?;
        let has_run = door.observed(extension.id()).is_some();
        let verdict = verdict
            .into_result()
            .map_err(|stall| about_bootstrap(stall, has_run));
        verdicts.add(condition::BOOTSTRAP_SUCCEEDED, verdict)?;
    }
    if let Some(id) = Blueprint::foreign_role(resources, |id| door.observed(id)) {
        let message = format!(
            "the role assignment {id} is for another principal; delete it, if it was left by an earlier machine"
        );
        let problem = Problem::error("RoleAssignmentNameTaken", message);
        verdicts.add::<()>(condition::ROLE_ASSIGNMENT_READY, Err(problem.into()))?;
    }

    let dropped = Blueprint::dropped(&direct::written(&run.object, scope), resources);
    verdicts.extend(door.delete(run, scope, &dropped).await?);
    door.forget_deleted(run, scope, &dropped).await?;
    Ok(verdicts)
}

/// The extension does nothing but wait for the bootstrap, so its failure is that one's.
fn about_bootstrap(stall: Stall, has_run: bool) -> Stall {
    match stall {
        Stall::Waiting(problem) if problem.severity == Severity::Info => Problem::info(
            "BootstrapInProgress",
            "waiting for the machine to bootstrap",
        )
        .into(),
        Stall::Waiting(problem) if has_run => {
            let message = format!(
                "the machine has not finished bootstrapping; see its boot diagnostics or cloud-init's log ({})",
                problem.message
            );
            Problem::error("BootstrapFailed", message).into()
        }
        other => other,
    }
}

fn identities(run: &mut Run, blueprint: &Blueprint, vm: &Value) -> Result<(), Stall> {
    let message = blueprint.missing_identity(vm).map(|id| {
        format!("the virtual machine has lost the identity {id}; assign it again, or delete the Machine to have it replaced")
    });
    let reason = message.as_ref().map(|_| "UnsupportedChange");
    run.set_status(json!({"failureReason": reason, "failureMessage": message}));
    message.map_or(Ok(()), |message| {
        Err(Problem::error("UserAssignedIdentityMissing", message).into())
    })
}

fn describe(run: &mut Run, blueprint: &Blueprint, vm: &Value, door: &Door) {
    run.set_status(json!({
        "vmState": vm["properties"]["provisioningState"],
        "failureDomain": vm["zones"][0],
    }));
    if let Some(addresses) = blueprint.addresses(vm, |id| door.observed(id)) {
        run.set_status(json!({ "addresses": addresses }));
    }
    // The machine works all the same, so this is no part of Ready.
    match blueprint.unapplied(vm, |id| door.observed(id)).as_slice() {
        [] => run.drop_condition(condition::VM_UP_TO_DATE),
        fields => {
            let message = format!(
                "the virtual machine differs in {}, and is never changed; replace the machine",
                fields.join(", ")
            );
            let problem = Problem::warning("ReplacementNeeded", message);
            run.set_condition(condition::VM_UP_TO_DATE, Err(&problem));
        }
    }
}
