//! The Cluster conditions that summarise its Machines. As in Cluster API, MachinePools are not counted.

use capz_runtime::conditions::Condition;

use super::ClusterObjects;
use crate::stand_in::objects::{is_condition_true, is_control_plane};
use crate::stand_in::status::bool_condition;

pub(super) fn of_machines(parts: &ClusterObjects) -> Vec<Condition> {
    let (control_plane, workers): (Vec<_>, Vec<_>) = parts
        .machines
        .iter()
        .partition(|machine| is_control_plane(machine));
    let is_available = parts
        .deployments
        .iter()
        .all(|one| is_condition_true(one, "Available"));
    let mut conditions = vec![
        match parts.deployments.is_empty() {
            true => Condition::new("WorkersAvailable", true, "NoWorkers"),
            false => bool_condition("WorkersAvailable", is_available, "Available"),
        },
        bool_condition("Remediating", false, "Remediating"),
    ];
    for (type_, machines) in [
        ("ControlPlaneMachinesReady", control_plane),
        ("WorkerMachinesReady", workers),
    ] {
        conditions.push(match machines.is_empty() {
            true => Condition::new(type_, true, "NoReplicas"),
            false => bool_condition(
                type_,
                machines.iter().all(|one| parts.summaries.of(one).is_ready),
                "Ready",
            ),
        });
    }
    for type_ in ["RollingOut", "ScalingUp", "ScalingDown"] {
        let control_plane = parts.control_plane.iter().map(|part| &part.object);
        let mut owners = parts.deployments.iter().chain(control_plane);
        conditions.push(bool_condition(
            type_,
            owners.any(|one| is_condition_true(one, type_)),
            type_,
        ));
    }
    conditions
}
