//! The planner of AzureMachinePoolMachine. Its pool copies Azure's answer into its status, and its
//! Machine knows its Node, so it needs neither Azure nor the workload cluster.

use capz_api::conditions::Reason;
use capz_api::infrastructure::{NodeReference, PoolMachineStatus};
use capz_api::names::condition::{BOOTSTRAP_SUCCEEDED, NODE_HEALTHY, VM_RUNNING};
use capz_json::{items, text};
use serde_json::Value;

use super::{Instance, ScaleSet};
use crate::conditions::NotReady;
use crate::graph::Plan;

pub struct Input<'a> {
    pub status: &'a PoolMachineStatus,
    /// The status of its Machine, or null.
    pub machine: &'a Value,
}

/// Whether a Machine, given by its status, has a Node that is ready.
pub fn has_ready_node(machine: &Value) -> bool {
    items(&machine["conditions"]).any(|it| it["type"] == "NodeReady" && it["status"] == "True")
}

/// Copies what Azure reports about an instance into the status of its object.
pub fn report(scale_set: &ScaleSet, instance: &Instance, status: &mut PoolMachineStatus) {
    status.provisioning_state.clone_from(&instance.state);
    status.bootstrap_state = instance.bootstrap_state.clone().unwrap_or_default();
    status.instance_name.clone_from(&instance.host_name);
    status.failure_domain = instance.zone.clone().unwrap_or_default();
    status.latest_model_applied = Some(scale_set.is_current(instance));
    // Only then does Cluster API look for the Node, which a failed instance may have too.
    if instance.is_running() || instance.has_failed() {
        status.initialization.provisioned = Some(true);
    }
}

pub fn plan(&Input { status, machine }: &Input) -> Plan<PoolMachineStatus> {
    Plan::build(status.clone(), |plan| {
        let node = machine["nodeRef"]["name"].as_str();
        plan.status.ready = has_ready_node(machine);
        plan.status.version = text(&machine["nodeInfo"]["kubeletVersion"]).to_owned();
        plan.status.node_ref = node.map(|name| NodeReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: name.to_owned(),
            ..NodeReference::default()
        });

        let running = match status.provisioning_state.as_str() {
            "Succeeded" | "Updating" => Ok(()),
            "" | "Creating" => Err(NotReady::info(
                Reason::Creating,
                "Azure is creating the instance",
            )),
            state => Err(NotReady::warning(
                Reason::VMNotRunning,
                format!("Azure reports the state {state}; see its activity log"),
            )),
        };
        plan.conditions.add(VM_RUNNING, running);
        let bootstrap = match status.bootstrap_state.as_str() {
            "Succeeded" => Ok(()),
            "Failed" => Err(NotReady::warning(
                Reason::BootstrapFailed,
                "the instance did not finish bootstrapping; see its boot diagnostics",
            )),
            _ => Err(NotReady::info(
                Reason::BootstrapInProgress,
                "the instance is bootstrapping",
            )),
        };
        match status.bootstrap_state.is_empty() {
            true => plan.conditions.remove_unused([BOOTSTRAP_SUCCEEDED]),
            false => plan.conditions.add(BOOTSTRAP_SUCCEEDED, bootstrap),
        }
        let healthy = match node {
            _ if plan.status.ready => Ok(()),
            None => Err(NotReady::info(
                Reason::WaitingForNodeRef,
                "waiting for the instance to join the cluster",
            )),
            Some(name) => Err(NotReady::warning(
                Reason::NodeConditionsFailed,
                format!("Node {name} is not ready"),
            )),
        };
        plan.conditions.add(NODE_HEALTHY, healthy);
        Ok(())
    })
}
