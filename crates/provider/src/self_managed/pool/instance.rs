//! AzureMachinePoolMachine: one instance.
//!
//! Its pool writes what Azure says into the status, and its Machine knows of its Node. So it calls
//! Azure only to delete the instance, and the workload cluster never.

use capz_api::cluster_api::{self, Cluster, MachinePool};
use capz_api::infrastructure::{AzureMachinePool, AzureMachinePoolMachine, GROUP, Kind};
use capz_api::names::{condition, finalizer};
use capz_plan::kinds::self_managed::pool;
use capz_plan::ownership::deletion::MachineDeletion;
use capz_runtime::Object;
use capz_runtime::conditions::Conditions;
use serde_json::json;

use super::removal::remaining_home;
use crate::direct::Door;
use crate::driver::{Role, Run};
use crate::ownership::restraints;
use crate::stall::{Problem, Stall};
use crate::verdicts::{CREATING, Verdicts};

/// The state of an instance that Azure no longer has.
pub(super) const DELETED: &str = "Deleted";
/// The condition in which a Machine mirrors its Node's.
const NODE_READY: &str = "NodeReady";

pub(in crate::self_managed) struct PoolMachine;

pub(super) fn has_ready_node(machine: &Object) -> bool {
    let conditions = Conditions::of(&machine.value());
    conditions
        .get(NODE_READY)
        .is_some_and(|found| found.is_true())
}

pub(super) fn has_lost_its_node(machine: &Object) -> bool {
    machine.value()["status"]["nodeRef"].is_object() && !has_ready_node(machine)
}

impl Role for PoolMachine {
    type ObjectState = Door;
    const KIND: Kind = Kind::MachinePoolMachine;
    const FINALIZER: Option<&'static str> = Some(finalizer::AZURE_MACHINE_POOL_MACHINE);
    const IS_MACHINE: bool = true;

    fn door(door: &mut Door) -> Option<&mut Door> {
        Some(door)
    }

    async fn build(run: &mut Run<'_>, _: &Cluster, _: &mut Door) -> Result<(), Stall> {
        let status = run.object.parse::<AzureMachinePoolMachine>()?.status;
        let machine = run
            .machine
            .as_ref()
            .map(|machine| machine.value())
            .unwrap_or_default();
        let is_ready = run.machine.as_deref().is_some_and(has_ready_node);
        let node = machine["status"]["nodeRef"]["name"].as_str();
        run.set_status(json!({
            "ready": is_ready,
            "version": machine["status"]["nodeInfo"]["kubeletVersion"],
            "nodeRef": node.map(|name| json!({"apiVersion": "v1", "kind": "Node", "name": name})),
        }));

        let mut verdicts = Verdicts::default();
        let running = match status.provisioning_state.as_str() {
            "Succeeded" | "Updating" => Ok(()),
            "" | CREATING => Err(Problem::info(CREATING, "Azure is creating the instance")),
            state => Err(Problem::warning(
                "VMNotRunning",
                format!("Azure reports the state {state}; see its activity log"),
            )),
        };
        verdicts.add(condition::VM_RUNNING, running.map_err(Stall::from))?;
        let bootstrap = match status.bootstrap_state.as_str() {
            "" => None,
            "Succeeded" => Some(Ok(())),
            "Failed" => Some(Err(Problem::warning(
                "BootstrapFailed",
                "the instance did not finish bootstrapping; see its boot diagnostics",
            ))),
            _ => Some(Err(Problem::info(
                "BootstrapInProgress",
                "the instance is bootstrapping",
            ))),
        };
        if let Some(bootstrap) = bootstrap {
            verdicts.add(
                condition::BOOTSTRAP_SUCCEEDED,
                bootstrap.map_err(Stall::from),
            )?;
        }
        let healthy = match node {
            _ if is_ready => Ok(()),
            None => Err(Problem::info(
                "WaitingForNodeRef",
                "waiting for the instance to join the cluster",
            )),
            Some(name) => Err(Problem::warning(
                "NodeConditionsFailed",
                format!("Node {name} is not ready"),
            )),
        };
        verdicts.add(condition::NODE_HEALTHY, healthy.map_err(Stall::from))?;
        verdicts.drop_unused(run, [condition::BOOTSTRAP_SUCCEEDED]);
        verdicts.report(run)
    }

    async fn remove(run: &mut Run<'_>, door: &mut Door) -> Result<(), Stall> {
        run.set_status(json!({"ready": false}));
        let pools = run.ctx.cache(Kind::MachinePool).await?;
        let owner = run.object.owner(GROUP, Kind::MachinePool.name());
        let owner =
            owner.and_then(|owner| run.pass.get(&pools, run.object.namespace(), &owner.name));
        // A pool that is being deleted takes all its instances with it, in one request.
        let Some(owner) = owner.filter(|owner| !owner.is_deleting()) else {
            return Ok(());
        };
        let machine_pools = run.ctx.caches.of(&MachinePool::api_resource()).await?;
        let machine_pool = owner.owner(cluster_api::GROUP, MachinePool::KIND);
        let machine_pool =
            machine_pool.and_then(|it| run.pass.get(&machine_pools, owner.namespace(), &it.name));
        let is_ending = run.is_ending() || machine_pool.as_ref().is_none_or(|it| it.is_deleting());
        if is_ending && restraints::of_pool(&owner, machine_pool.as_deref()).is_some() {
            return Ok(());
        }
        let (owner, own): (AzureMachinePool, AzureMachinePoolMachine) =
            (owner.parse()?, run.object.parse()?);
        // Without an ID, the pool has not found the scale set to be its own.
        if owner.spec.provider_id.is_empty() {
            return Ok(());
        }
        let Some(home) = remaining_home(run).await? else {
            return Ok(());
        };
        if home.machine_deletion(run)? != MachineDeletion::Separately {
            return Ok(());
        }
        let scale_set = pool::scale_set_id(&home.network, &owner)?;
        let Some(id) = pool::instance_id(&scale_set, &own.spec.provider_id) else {
            return Ok(());
        };
        let scope = home.scope(run).await?;
        let instance = [pool::instance_to_delete(id)];
        door.delete(run, &scope, &instance).await?.report(run)
    }
}
