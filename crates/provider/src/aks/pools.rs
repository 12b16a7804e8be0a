//! What the pools of both APIs have in common.

use std::sync::Arc;
use std::time::Duration;

use capz_api::aso;
use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::{self, Kind};
use capz_plan::children;
use capz_plan::kinds::aks::{Blocked, Pool, Reason, follow_replicas};
use capz_plan::kinds::embedded::AGENT_POOL;
use capz_plan::ownership::object::DeleteAction;
use capz_plan::ownership::survey::Extent;
use capz_runtime::{Error, Object};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::nodes::Nodes;
use crate::driver::Run;
use crate::family::{Member, claiming, name_of, type_of};
use crate::operator::id_of;
use crate::ownership::removal::Remover;
use crate::ownership::restraints;
use crate::stall::{Problem, Stall};
use crate::verdicts::DELETING;

/// How long an edit of an autoscaled pool's replicas stands before it is undone. The commit that
/// ends autoscaling sets them too, and its objects arrive one by one.
const EDIT_GRACE: Duration = Duration::from_secs(10);
/// How long the pools of a new cluster may take to arrive.
const ARRIVAL_GRACE: Duration = Duration::from_secs(20);

/// A cluster's pools of one kind, each with its MachinePool.
pub(super) struct Pools<P>(Vec<(P, MachinePool)>);

impl<P: DeserializeOwned> Pools<P> {
    pub(super) async fn of(run: &Run<'_>, kind: Kind) -> Result<Self, Error> {
        let (namespace, cache) = (run.object.namespace(), run.ctx.cache(kind).await?);
        let machine_pools = run.ctx.caches.of(&MachinePool::api_resource()).await?;
        let mut pools = Vec::new();
        for found in run
            .pass
            .of_cluster(&machine_pools, namespace, &run.cluster_name)
        {
            let machine_pool: MachinePool = found.parse()?;
            let reference = machine_pool.infrastructure_ref();
            if !found.is_deleting()
                && (reference.group(), reference.kind.as_str())
                    == (infrastructure::GROUP, kind.name())
                && let Some(pool) = run.pass.get(&cache, namespace, &reference.name)
            {
                pools.push((pool.parse()?, machine_pool));
            }
        }
        Ok(Self(pools))
    }

    /// The name of another pool than `own` that has the name `in_aks`.
    pub(super) fn namesake(
        &self,
        own: &str,
        in_aks: &str,
        name_in_aks: impl Fn(&P) -> Option<String>,
    ) -> Option<String> {
        let twins = self
            .0
            .iter()
            .filter(|(pool, _)| name_in_aks(pool).as_deref() == Some(in_aks));
        let mut names = twins.map(|(_, owner)| owner.infrastructure_ref().name.clone());
        names.find(|name| name != own)
    }

    pub(super) fn planned(&self) -> Vec<Pool<'_, P>> {
        let pools = self.0.iter();
        pools
            .map(|(infrastructure, owner)| Pool {
                infrastructure,
                machine_pool: Some(owner),
            })
            .collect()
    }
}

pub(super) fn machine_pool(run: &Run) -> Result<Option<MachinePool>, Error> {
    run.machine_pool
        .as_ref()
        .map(|owner| owner.parse())
        .transpose()
}

/// A pool does nothing until its cluster is usable.
pub(super) fn wait_for(initialized: bool, control_plane: &str) -> Result<(), Problem> {
    let message = format!("waiting for the control plane {control_plane} to be initialized");
    if initialized {
        Ok(())
    } else {
        Err(Problem::info("WaitingForControlPlane", message))
    }
}

/// Why a cluster cannot be planned with its first pools. A manifest's objects arrive one by one, so
/// a new control plane that lacks its system pool is only waiting.
pub(super) fn first_pools_problem(run: &Run, blocked: Blocked) -> Problem {
    let created = run.object.metadata.creation_timestamp.as_ref();
    let age = created.map(|created| {
        jiff::Timestamp::now()
            .duration_since(created.0)
            .unsigned_abs()
    });
    match age.and_then(|age| ARRIVAL_GRACE.checked_sub(age)) {
        Some(rest) if blocked.reason == Reason::NoSystemPool => {
            run.pass.wake_in(rest);
            Problem::info(
                "WaitingForSystemPool",
                "waiting for a pool with mode System",
            )
        }
        _ => blocked.into(),
    }
}

/// What is remembered about a pool between passes.
#[derive(Default)]
pub(super) struct ObjectState {
    pub(super) nodes: Nodes,
    pub(super) claimed_unborn: bool,
    pub(super) remover: Remover,
    /// The count that the MachinePool last agreed with, and since when it has said another.
    agreed: Option<(Value, Option<Instant>)>,
}

/// Writes the count of a pool that something else scales into its MachinePool.
async fn follow(
    run: &Run<'_>,
    wanted: &Value,
    pool: &Member,
    memo: &mut ObjectState,
) -> Result<(), Error> {
    let Some((owner, view)) = run.machine_pool.as_ref().zip(machine_pool(run)?) else {
        return Ok(());
    };
    let count = &pool.status()["count"];
    if let Some(patch) = follow_replicas(wanted, &view, pool.status()) {
        if let Some((_, edited)) = memo.agreed.as_mut().filter(|(agreed, _)| agreed == count)
            && patch.get("metadata").is_none()
        {
            let due = *edited.get_or_insert_with(Instant::now) + EDIT_GRACE;
            if Instant::now() < due {
                run.pass.wake_at(due);
                return Ok(());
            }
        }
        let machine_pools = run.ctx.caches.of(&MachinePool::api_resource()).await?;
        machine_pools.patch(owner, &patch).await?;
    }
    memo.agreed = Some((count.clone(), None));
    Ok(())
}

/// Tells Cluster API the pool's members, and its size where something else decides that. They
/// are written together with the fields of `spec`.
pub(super) async fn publish(
    run: &mut Run<'_>,
    wanted: &Value,
    pool: &Member,
    ids: &[String],
    mut spec: Value,
    memo: &mut ObjectState,
) -> Result<(), Error> {
    follow(run, wanted, pool, memo).await?;
    spec["providerIDList"] = json!((!ids.is_empty()).then_some(ids));
    run.patch(&json!({"spec": spec})).await?;
    run.set_status(json!({"replicas": ids.len()}));
    Ok(())
}

/// Deletes a pool's objects. When the whole cluster goes, they pass to `heir`, which deletes all in one
/// request. The last system pool could not be deleted by itself anyway.
///
/// `successor` is another pool of the cluster that has the same name in AKS.
pub(super) async fn remove(
    run: &Run<'_>,
    mut members: Vec<Member>,
    heir: Option<Arc<Object>>,
    successor: Option<String>,
    memo: &mut ObjectState,
) -> Result<(), Stall> {
    let family = run.family();
    let protection = restraints::of_pool(&run.object, run.machine_pool.as_deref());
    if let Some(heir) = heir {
        return Ok(family.pass_on(members, &heir, protection).await?);
    }
    let is_pool = |member: &&mut Member| member.object.kind == AGENT_POOL;
    for pool in members.iter_mut().filter(is_pool) {
        if run.is_ending() {
            // The control plane has gone, and has deleted or kept AKS with its pools.
            family.decide(pool, &DeleteAction::Keep).await?;
        } else if let Some(successor) = &successor
            && pool.view().id().is_some()
            && pool.view().delete_action().is_none()
            && pool.twins().is_empty()
        {
            run.pass.in_namespace(&pool.cache, run.object.namespace());
            let message = format!(
                "waiting for pool {successor}, which has the same name in AKS, to take it over"
            );
            return Err(Problem::info(DELETING, message).into());
        }
    }
    let extent = Extent {
        hold: protection,
        ..Extent::default()
    };
    memo.remover.remove(&family, members, &extent).await
}

/// A pool that went to Azure inside the cluster's first request, and is deleted before an object
/// was tied to it, needs one now or it would run for ever.
pub(super) async fn claim_unborn(
    run: &Run<'_>,
    managed_cluster: &Member,
    pool: &Value,
    done: &mut bool,
) -> Result<(), Stall> {
    let name = aso::azure_name(pool).unwrap_or_default();
    let id =
        id_of(&managed_cluster.object).and_then(|cluster| cluster.child("agentPools", &name).ok());
    let is_unborn = children::lists_pool(&managed_cluster.value, &name)
        && managed_cluster.view().record().basis.is_or_will_be_ours()
        && !managed_cluster.object.is_deleting();
    let (Some(id), true, false) = (id, is_unborn, *done) else {
        return Ok(());
    };

    let family = run.family();
    match family.find(&type_of(pool), name_of(pool)).await? {
        None => drop(family.create(pool, Some(&id)).await?),
        Some(mut waiting) if family.controls(&waiting) && id_of(&waiting.object).is_none() => {
            let mut patch = claiming(&id);
            if waiting.view().is_on_trial() {
                capz_json::combine(
                    &mut patch,
                    children::allowing(true, run.ctx.settings.external_operator),
                );
            }
            waiting.patch(&patch).await?
        }
        Some(_) => {}
    }
    *done = true;
    Ok(())
}
