//! A machine's first life: the checks before its first write, and then the writes.

use capz_api::cluster_api::Machine;
use capz_api::infrastructure::non_empty;
use capz_arm::Secret;
use capz_plan::kinds::self_managed::NETWORK_API;
use capz_plan::kinds::self_managed::machine::{Blueprint, Supplies, nat_port};
use capz_plan::kinds::self_managed::sizes::Demand;
use capz_runtime::conditions::Severity;
use serde_json::{Value, json};

use super::{ObjectState, Sighting, as_vm_verdict, look, rival};
use crate::direct::{self, Door, Scope};
use crate::driver::Run;
use crate::engine::hash;
use crate::self_managed::home::Home;
use crate::self_managed::{bootstrap, sizes};
use crate::stall::{Problem, Stall};

/// `Ok` means that the virtual machine exists, and is this machine's.
pub(super) async fn create(
    run: &mut Run<'_>,
    home: &Home,
    blueprint: &Blueprint<'_>,
    owner: &Machine,
    memo: &mut ObjectState,
) -> Result<(), Stall> {
    let prepared = prepare(run, home, blueprint, owner, &mut memo.door).await;
    let (scope, bootstrap_data) = as_vm_verdict(run, prepared)?;
    let catalogue = sizes::catalogue(run, &scope.access, &home.network.spec.location).await?;
    let nat_port = free_port(run, &scope, blueprint, memo).await?;
    let planned = blueprint.creation(&Supplies {
        catalogue: Some(&catalogue),
        bootstrap_data: &bootstrap_data,
        password: memo.password.secret(),
        nat_port,
    });
    let resources = as_vm_verdict(run, planned.map_err(Stall::from))?;
    record_subnet(run, blueprint).await?;

    let verdicts = memo.door.converge(run, &scope, &resources, &[]).await?;
    let vm = memo.door.observed(blueprint.vm()).unwrap_or_default();
    let state = vm["properties"]["provisioningState"].as_str();
    run.set_status(json!({ "vmState": state }));
    let outcome = verdicts.report(run);
    // The last machine to leave a set deletes it, perhaps just after we saw it.
    if matches!(&outcome, Err(Stall::Waiting(problem)) if problem.severity > Severity::Info)
        && let Some(set) = blueprint.availability_set_id()?
    {
        memo.door.refresh(&set);
    }
    outcome?;
    let claimed = claim(run, blueprint, &vm);
    as_vm_verdict(run, claimed)
}

/// Everything that must hold before a write.
async fn prepare(
    run: &mut Run<'_>,
    home: &Home,
    blueprint: &Blueprint<'_>,
    owner: &Machine,
    door: &mut Door,
) -> Result<(Scope, Secret), Stall> {
    home.provisioned()?;
    let bootstrap_data = bootstrap::data(run, &owner.spec).await?;
    let scope = home.scope(run).await?;
    let mut demand = blueprint.demand();
    if direct::has_journals(&run.object) {
        // The size may still be edited. Of the quota, this very machine may hold the last.
        demand = Demand { count: 0, ..demand };
    } else if let Sighting::Present(vm, _) = look(run, &scope, blueprint, door).await? {
        // As after a takeover in mid-creation.
        claim(run, blueprint, &vm)?;
        return Ok((scope, bootstrap_data));
    }
    sizes::check(run, &scope.access, &home.network.spec.location, &demand).await?;
    Ok((scope, bootstrap_data))
}

/// A virtual machine of the right name may still be somebody else's.
fn claim(run: &Run, blueprint: &Blueprint, vm: &Value) -> Result<(), Stall> {
    let holder = match rival(run, blueprint) {
        Some(rival) => format!("belongs to AzureMachine {rival}"),
        None if blueprint.is_ours(vm) => return Ok(()),
        None => "lacks this cluster's ownership tag".to_owned(),
    };
    let message = format!(
        "a virtual machine named {} exists and {holder}; replace this machine with one of another name",
        blueprint.vm().name()
    );
    Err(Problem::error("NameTaken", message).into())
}

/// It is asked for again until the rule stands, since a sibling may take it first.
async fn free_port(
    run: &Run<'_>,
    scope: &Scope,
    blueprint: &Blueprint<'_>,
    memo: &mut ObjectState,
) -> Result<i64, Stall> {
    let rule = blueprint.nat_rule_id()?;
    let Some((balancer, rule)) = rule.and_then(|rule| Some((rule.parent()?, rule))) else {
        return Ok(0);
    };
    let read = async {
        let found = scope.access.client.get(&balancer, NETWORK_API).await;
        found.map(|found| nat_port(&found.unwrap_or_default(), rule.name()))
    };
    let (question, stands) = (hash(&scope.access.fingerprint), memo.door.is_ready(&rule));
    let port = (memo.nat_port).until(run.ctx, run.pass, question, read, |_| stands);
    Ok(port.await?)
}

/// Writes the chosen subnet into the spec, so that a subnet added later cannot change the choice.
async fn record_subnet(run: &mut Run<'_>, blueprint: &Blueprint<'_>) -> Result<(), Stall> {
    let mut interfaces = run.object.value()["spec"]["networkInterfaces"].take();
    if let Some(Value::Object(first)) = interfaces.get_mut(0)
        && (first
            .get("subnetName")
            .and_then(Value::as_str)
            .and_then(non_empty))
        .is_none()
    {
        first.insert("subnetName".into(), blueprint.default_subnet()?.into());
        run.patch(&json!({"spec": {"networkInterfaces": interfaces}}))
            .await?;
    }
    Ok(())
}
