//! Deleting an AzureCluster, with as few requests as will do.

use capz_api::infrastructure::Kind;
use capz_api::names::annotation::MACHINE_DELETION;
use capz_arm::ArmId;
use capz_plan::kinds::self_managed::cluster::{self, Removal};
use capz_plan::ownership::deletion::MachineDeletion;
use capz_plan::ownership::leftovers::Leftovers;
use capz_plan::ownership::object::{annotating, resource_ids};
use capz_plan::ownership::survey::{Extent, Survey};

use super::ObjectState;
use crate::credentials::bridge;
use crate::direct::{self, Scope};
use crate::driver::Run;
use crate::family::Member;
use crate::self_managed::home::{Home, hold};
use crate::stall::{Problem, Stall};
use crate::verdicts::DELETING;

/// The kinds whose objects cannot be deleted without their AzureCluster.
const MACHINE_KINDS: [Kind; 2] = [Kind::Machine, Kind::MachinePool];

/// All that the deletion rests on.
struct Findings {
    scope: Scope,
    survey: Survey,
    /// The resources without an ASO object that the spec names or has named.
    direct: Removal,
    machines: MachineDeletion,
    group: ArmId,
}

/// Stops all writes, and tells the cluster's machines what becomes of them. Returns one that remains.
pub(super) async fn prepare(
    run: &mut Run<'_>,
    memo: &mut ObjectState,
) -> Result<Option<String>, Stall> {
    let members = run.family().members(&cluster::child_types()).await?;
    run.family().end(&cluster::child_types()).await?;
    let mut machines = Vec::new();
    for kind in MACHINE_KINDS {
        machines.extend(run.unfinished(kind).await?);
    }
    let is_due = run.is_ending() && run.object.annotation(MACHINE_DELETION).is_none();
    // Each machine sees a restraint for itself, and so sees it being lifted.
    if !machines.is_empty() && is_due && hold(run, &run.object).is_none() {
        let decided = match has_written(run) {
            true => findings(run, &members, memo).await?.machines,
            false => MachineDeletion::Separately,
        };
        run.patch(&annotating(MACHINE_DELETION, &decided)).await?;
    }
    Ok(machines.first().map(ToString::to_string))
}

pub(super) async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
    if let Some(machine) = prepare(run, memo).await? {
        let message =
            format!("waiting for {machine} to be deleted; deleting the Cluster does that");
        return Err(Problem::info(DELETING, message).into());
    }
    let members = run.family().members(&cluster::child_types()).await?;
    if members.is_empty() && !has_written(run) {
        return Ok(());
    }
    let mut members = memo.remover.undecided(&run.family(), members).await?;
    let Findings {
        scope,
        survey,
        mut direct,
        machines,
        group,
    } = findings(run, &members, memo).await?;
    let ObjectState { door, remover } = memo;

    // Unless the group goes first, what uses the network must go before it, even in that group.
    let goes_whole = machines == MachineDeletion::WithGroup;
    let is_first =
        |id: &ArmId| survey.deletion.keeps(id).is_none() && !(goes_whole && group.contains(id));
    let mut ids = survey.leftovers();
    ids.retain(|id| direct.all().all(|it| it.id() != id));
    let first = Leftovers::of(&Vec::from_iter(
        ids.iter().filter(|id| is_first(id)).cloned(),
    ))
    .first;
    ids.retain(|id| survey.needs_request(id));
    let Leftovers { last, unknown, .. } = Leftovers::of(&ids);
    direct.first.retain(|it| is_first(it.id()));
    direct.last.retain(|it| survey.needs_request(it.id()));

    remover.sweep(run, &scope, door, &survey, &first).await?;
    door.delete(run, &scope, &direct.first)
        .await?
        .into_result()?;
    // These tie the cluster's group to the network's, as NAT gateways do the other way round.
    let is_tie = |it: &Member| {
        !goes_whole && ["BastionHost", "PrivateEndpoint"].contains(&it.object.kind.as_str())
    };
    remover
        .delete_next(&run.family(), &mut members, &survey, is_tie)
        .await?;
    remover
        .delete_next(&run.family(), &mut members, &survey, |_| true)
        .await?;
    // Subnets that were handed over may use our security groups, and ours may use theirs.
    let (networks, rest) = last.split_at(Leftovers::networks_among(&last));
    remover.sweep(run, &scope, door, &survey, networks).await?;
    door.delete(run, &scope, &direct.last)
        .await?
        .into_result()?;
    remover.sweep(run, &scope, door, &survey, rest).await?;
    remover
        .finish(&run.family(), members, &survey, &unknown)
        .await
}

/// Upstream has the network's ID on record before it writes anything directly.
fn has_written(run: &Run) -> bool {
    let network = run.object.field("spec")["networkSpec"]["vnet"]["id"].take();
    direct::has_journals(&run.object) || network.as_str().is_some_and(|id| !id.is_empty())
}

async fn findings(
    run: &mut Run<'_>,
    members: &[Member],
    memo: &mut ObjectState,
) -> Result<Findings, Stall> {
    let home = Home::at(run, run.object.clone())?;
    let access = match bridge::sign_in(run, &home.request()).await {
        Ok(granted) => granted.access,
        Err(stall) => bridge::last_copy(run, stall).await?,
    };
    let (mut scope, network) = (home.scope_with(run, access).await?, &home.network);
    let (is_written, hold) = (has_written(run), hold(run, &home.object));
    let mut direct = match is_written {
        true => Removal::of_cluster(network, direct::journalled(&run.object, &scope))?,
        false => Removal::default(),
    };
    let known = |id: &ArmId| {
        let uses = direct::last_sent(&run.object, &scope, id).map(|body| resource_ids(&body));
        (
            id.clone(),
            direct::ownership(&run.object, &scope, id),
            uses.unwrap_or_default(),
        )
    };
    let extent = Extent {
        is_whole_cluster: true,

        direct: direct
            .all()
            .filter(|_| scope.namesake.is_none())
            .map(|it| known(it.id()))
            .collect(),
        workload_group: Some(network.group.clone())
            .filter(|_| is_written && scope.namesake.is_none()),
        hold: hold.clone(),
    };
    let survey = memo
        .remover
        .surveyor
        .survey(&run.family(), members, &extent, Some(&scope.access.client))
        .await?;
    scope.holdings = survey.inventory.holdings().clone();
    let machines = match hold {
        Some(reason) => {
            direct = Removal::default();
            MachineDeletion::Keep(reason)
        }
        None => survey
            .deletion
            .of_machines(&survey.declared(), &network.group, &network.vnet),
    };
    Ok(Findings {
        scope,
        survey,
        direct,
        machines,
        group: network.group.clone(),
    })
}
