//! The planner of AzureMachinePool.

use std::collections::HashMap;

use capz_api::cluster_api::MachinePool;
use capz_api::conditions::Reason;
use capz_api::features::{Gate, Gates};
use capz_api::infrastructure::{AzureMachinePool, Kind, ScaleSetStatus};
use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_api::names::condition;
use capz_arm_types::{ArmId, Secret};
use capz_json::text;
use serde_json::{Value, json};

use super::rollout::{self, PoolMember, RolloutLimits, ScaleActions};
use super::{
    Instance, ModelInputs, PoolMachines, ScaleSet, ScaleSetModel, demand, interfaces,
    pool_machine_name, replicas, scale_set_id, status,
};
use crate::conditions::{NotReady, Readiness};
use crate::graph::{
    ManagementPolicy, Observed, Resource, ResourceRecord, ResourceState, ResourceType, Stop,
};
use crate::kinds::self_managed::Network;
use crate::kinds::self_managed::sizes::Catalogue;
use crate::ownership::Evidence;

#[derive(Clone)]
pub struct Input<'a> {
    pub network: &'a Network,
    pub pool: &'a AzureMachinePool,
    pub machine_pool: &'a MachinePool,
    /// Its `spec.template.networkInterfaces` as they are stored.
    pub stored_interfaces: &'a Value,
    pub gates: &'a Gates,
    /// `Ok(None)` only in a preview, for a region that the bundled catalogue lacks.
    pub catalogue: Result<Option<&'a Catalogue>, NotReady>,
    pub bootstrap_data: Result<&'a Secret, NotReady>,
    /// The administrator password of Windows instances.
    pub password: &'a Secret,
    /// `None` if Azure says that there is none.
    pub scale_set: Option<&'a ScaleSet>,
    /// Whether [`Action::SyncMachines`] is due for this answer. Objects are created and deleted only for
    /// a new answer, since an earlier one may list an instance that has been deleted since.
    pub is_new_answer: bool,
    pub machines: &'a PoolMachines,
    /// Whether [`Action::ListMachines`] has been done in this pass.
    pub are_machines_fresh: bool,
    /// The result of [`Action::CheckSize`].
    pub size_check: Option<&'a Readiness>,
    pub observed: &'a Observed,
}

/// What the controller is asked to do. Names are those of AzureMachinePoolMachines.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Create the missing object of each instance, and update the status of all.
    SyncMachines,
    /// Delete the objects of an instance that someone else has deleted, or is deleting.
    ReportVanished { name: String, is_gone: bool },
    /// Delete a Machine whose AzureMachinePoolMachine was deleted. Cluster API leaves it.
    DeleteOrphan(String),
    /// Delete a Machine, so that its instance is drained and deleted.
    RemoveInstance(String),
    /// Check that the region offers the size, and has quota for `count` more instances.
    CheckSize { count: u64 },
    /// Read the scale set again, since a write may have begun or ended.
    ReadScaleSet,
    /// List the Machines from the API server rather than the cache.
    ListMachines,
    /// Write the count that an autoscaler has chosen into the MachinePool.
    SetReplicas(usize),
}

pub(super) type Plan = crate::graph::Plan<ScaleSetStatus, Action>;

pub fn plan(input: &Input) -> Plan {
    Plan::build(input.pool.status.clone(), |plan| {
        let id = scale_set_id(input.network, input.pool)?;
        check_ownership(input, &id)?;
        if input.is_new_answer {
            plan.actions.push(Action::SyncMachines);
            plan.actions.extend(input.vanished());
            return Err(Stop::Pending);
        }
        let result = converge(input, plan);
        if !matches!(result, Err(Stop::Pending)) {
            plan.actions.extend(input.orphans());
            status::publish(input, &id, plan);
        }
        result
    })
}

fn check_ownership(input: &Input, id: &ArmId) -> Readiness {
    let Some(scale_set) = input.scale_set else {
        return Ok(());
    };
    let record = ResourceRecord::find(&input.observed.records, id);
    let evidence = Evidence {
        id,
        claim: &ManagementPolicy::default().claim(
            &input.network.cluster_id,
            id,
            input.pool.annotation(ADOPT_RESOURCES),
        ),
        record: &record.map(|it| it.ownership.clone()).unwrap_or_default(),
        parent: None,
        earlier_claim: None,
    };
    let owner = format!("{} {}", Kind::MachinePool, input.pool.name());
    let taken = evidence.name_taken(&evidence.decide(&scale_set.marks).0, true, &owner);
    taken.map_or(Ok(()), |message| {
        Err(NotReady::error(Reason::NameTaken, message))
    })
}

/// Writes the scale set and its roles, and removes the instances that the rollout chooses.
fn converge(input: &Input, plan: &mut Plan) -> Result<(), Stop> {
    let model = model(input, plan)?;
    let scaling = input.scaling(&model);
    let request = model.scale_set(input.scale_set, input.capacity(scaling.add));
    let written = plan
        .apply_one(input.observed, &request)
        .inspect_err(|_| plan.actions.push(Action::ReadScaleSet))?;
    status::report_scale_set(input, written, plan);
    grant_roles(input, &model, plan)?;

    let is_busy = matches!(written, ResourceState::InProgress(_))
        || input.scale_set.is_some_and(ScaleSet::is_busy);
    if !is_busy && !scaling.remove.is_empty() {
        // An autoscaler marks a Machine and then lowers the count, but our watches may see the count first.
        plan.require(input.are_machines_fresh.then_some(()), || {
            Action::ListMachines
        })?;
        // An instance without a Machine waits for one: it may run pods, and only a Machine is drained.
        let with_machine = scaling
            .remove
            .into_iter()
            .filter(|name| input.machines.machines.contains_key(name));
        plan.actions
            .extend(with_machine.map(Action::RemoveInstance));
    }
    Ok(())
}

/// Builds the desired scale set, and checks everything that must hold before a write.
fn model(input: &Input, plan: &mut Plan) -> Result<ScaleSetModel, Stop> {
    let (network, pool, machine_pool) = (input.network, input.pool, input.machine_pool);
    let catalogue = input.catalogue.clone()?;
    if let Some(catalogue) = catalogue {
        catalogue.report_capacity(&pool.spec.template.vm, &mut plan.status.node);
    }
    let bootstrap_data = input.bootstrap_data.clone()?;
    let model = ScaleSetModel::of(&ModelInputs {
        network,
        pool,
        machine_pool,
        catalogue,
        bootstrap_data,
        password: input.password,
    })?;
    let count = match input.scale_set {
        None => Some(demand(pool, machine_pool).count),
        // Azure checks the quota of a scale set that exists, since it knows what that holds already.
        Some(live) => model.changes_placement(live).then_some(0),
    };
    if let Some(count) = count {
        plan.require(input.size_check, || Action::CheckSize { count })?
            .clone()?;
    }
    // The default subnet goes into the spec, so that a subnet added later cannot change the choice.
    if let Some(interfaces) = interfaces::with_subnet(network, input.stored_interfaces) {
        plan.patch_spec(json!({"template": {"networkInterfaces": interfaces}}));
    }
    plan.status.version = machine_pool.version().unwrap_or_default().to_owned();
    plan.status.image = Some(model.image.clone());
    Ok(model)
}

/// The roles of the scale set's system-assigned identity.
fn grant_roles(input: &Input, model: &ScaleSetModel, plan: &mut Plan) -> Result<(), Stop> {
    const CONDITION: &str = condition::ROLE_ASSIGNMENT_READY;
    let (observed, principal) = (
        input.observed,
        input.scale_set.and_then(|live| live.principal.as_deref()),
    );
    let wanted = model.roles(principal.unwrap_or_default());
    let granted = ResourceRecord::written(&observed.records, ResourceType::RoleAssignment);
    let (kept, dropped): (Vec<_>, Vec<_>) =
        granted.partition(|old| wanted.iter().any(|it| it.id() == old.id()));
    plan.conditions.remove_unused([CONDITION]);
    // Azure allows a name once in a tenant, so an assignment at another scope is deleted first.
    if !plan.delete(observed, dropped)? || wanted.is_empty() {
        return Ok(());
    }
    if principal.is_none() {
        plan.conditions.add(
            CONDITION,
            Err(NotReady::info(
                Reason::Creating,
                "waiting for the scale set's identity",
            )),
        );
        return Ok(());
    }
    for role in wanted {
        let state = plan.apply_one(observed, &role)?;
        plan.conditions.add(CONDITION, state.readiness());
        if *state != ResourceState::Done
            || observed
                .answer(role.id())
                .is_none_or(|found| grants(&found, &role))
        {
            continue;
        }
        // An assignment cannot be edited, so one of ours is deleted and then created again.
        if kept.iter().any(|old| old.id() == role.id())
            && !plan.delete(observed, vec![role.clone()])?
        {
            continue;
        }
        let message = format!(
            "the role assignment {} is for another principal or role, and this pool did not make it; delete it",
            role.id()
        );
        plan.conditions.add(
            CONDITION,
            Err(NotReady::error(Reason::RoleAssignmentNameTaken, message)),
        );
    }
    Ok(())
}

/// Whether an assignment that exists has the principal and the role of the `wanted` one.
fn grants(observed: &Value, wanted: &Resource) -> bool {
    // A role's ID may be given at any scope.
    let name = |body: &Value, key: &str| {
        text(&body["properties"][key])
            .rsplit('/')
            .next()
            .map(str::to_lowercase)
    };
    ["principalId", "roleDefinitionId"]
        .iter()
        .all(|key| name(observed, key) == name(&wanted.desired.body, key))
}

impl Input<'_> {
    pub(super) fn is_autoscaled(&self) -> bool {
        self.machine_pool.replicas_managed_by().is_some()
    }

    /// Whether instances with another image or size are replaced.
    pub(super) fn has_rollouts(&self) -> bool {
        self.pool.spec.strategy.rolling_update.allows_rollout()
            && !self.is_autoscaled()
            && !self.gates.enabled(Gate::SkipMachinePoolModelReconciliation)
    }

    /// Each instance with the name of its AzureMachinePoolMachine.
    pub(super) fn instances(&self) -> impl Iterator<Item = (String, &Instance)> {
        let instances = self.scale_set.into_iter().flat_map(|live| &live.instances);
        instances.map(|instance| (pool_machine_name(self.pool.name(), &instance.id), instance))
    }

    /// The instances as a rollout sees them. Without a `model`, none counts as outdated.
    pub(super) fn members(&self, model: Option<&ScaleSetModel>) -> Vec<PoolMember> {
        let members = self.instances().map(|(name, instance)| {
            let machine = self
                .machines
                .machines
                .get(&name)
                .copied()
                .unwrap_or_default();
            PoolMember {
                outdated: model
                    .zip(self.scale_set)
                    .is_some_and(|(model, live)| model.replaces(live, instance)),
                ready: machine.has_ready_node,
                failed: instance.has_failed(),
                marked: machine.is_marked,
                leaving: instance.is_deleting() || self.machines.is_leaving(&name),
                name,
            }
        });
        members.collect()
    }

    fn scaling(&self, model: &ScaleSetModel) -> ScaleActions {
        if self.is_autoscaled() {
            return ScaleActions::default();
        }
        let limits = RolloutLimits::of(
            &self.pool.spec.strategy.rolling_update,
            replicas(self.machine_pool),
        );
        rollout::decide(&limits, &self.members(self.has_rollouts().then_some(model)))
    }

    /// The capacity to write in order to add `more` instances, if any is to be written.
    fn capacity(&self, more: usize) -> Option<usize> {
        // Deleting an instance lowers the capacity at a moment that we cannot know.
        let is_shrinking = self
            .instances()
            .any(|(name, _)| self.machines.is_released(&name));
        match self.scale_set {
            None => Some(replicas(self.machine_pool)),
            Some(_) if self.is_autoscaled() || is_shrinking => None,
            Some(live) => live.capacity_for(more),
        }
    }

    /// An action for each AzureMachinePoolMachine whose instance was deleted by someone else.
    fn vanished(&self) -> impl Iterator<Item = Action> {
        let instances: HashMap<_, _> = self.instances().collect();
        let in_service = self
            .machines
            .pool_machines
            .keys()
            .filter(|name| !self.machines.is_leaving(name));
        in_service.filter_map(move |name| {
            let instance = instances.get(name);
            instance
                .is_none_or(|it| it.is_deleting())
                .then(|| Action::ReportVanished {
                    name: name.clone(),
                    is_gone: instance.is_none(),
                })
        })
    }

    /// An action for each Machine whose AzureMachinePoolMachine is deleting, or gone with its instance.
    fn orphans(&self) -> impl Iterator<Item = Action> {
        let instances: HashMap<_, _> = self.instances().collect();
        let orphans = self
            .machines
            .machines
            .iter()
            .filter(move |(name, machine)| {
                let pool_machine = self.machines.pool_machines.get(*name);
                !machine.is_deleting
                    && pool_machine
                        .copied()
                        .unwrap_or(!instances.contains_key(*name))
            });
        orphans.map(|(name, _)| Action::DeleteOrphan(name.clone()))
    }
}
