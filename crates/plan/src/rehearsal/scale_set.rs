//! The passes of an AzureMachinePool until it is at rest, with a model of Azure and Cluster API in which
//! a new instance is ready at once, and a deleted Machine takes its instance with it.

use std::collections::BTreeMap;

use capz_api::features::Gates;
use capz_api::infrastructure::IntOrPercent;
use capz_arm_types::ArmId;
use capz_json::text;
use serde_json::{Value, json};

use super::{Rehearsal, accepted};
use crate::conditions::{NotReady, Readiness};
use crate::graph::{Resource, ResourceType};
use crate::kinds::self_managed::pool::{
    self, Action, Input, MachineView, ModelInputs, PoolMachines, ScaleSet,
};

/// More than a pool needs: a write, then a surge, then the removals, then a pass that does nothing.
/// It only keeps a preview from hanging. Reaching it is no error, since the requests collected so far
/// still hold, though the counts of instances may be too low.
const MAX_PASSES: usize = 8;

/// Azure allows a scale set 1,000 instances. A rehearsal doubles that during a rollout.
const MAX_INSTANCES: u64 = 2000;

/// What Azure holds of a pool.
#[derive(Clone, Debug)]
pub struct ScaleSetAnswers {
    pub scale_set: Value,
    /// The items of its [`Listing`](pool::Listing). Without them, it has as many as its capacity says.
    pub instances: Option<Vec<Value>>,
}

/// All that a pool does before it is at rest.
#[derive(Debug, Default)]
pub struct PoolRehearsal {
    /// The first request for the scale set, and then its roles.
    pub resources: Vec<Resource>,
    /// The instances that are drained and deleted.
    pub removed: Vec<ArmId>,
    /// How many instances are created.
    pub added: usize,
}

/// Repeats the pool's passes, applying each to a model of its scale set, until one changes nothing.
/// `existing` is `None` if Azure has no scale set yet. `known` are the pool's Machines, as far as they
/// are known, by the name of their AzureMachinePoolMachine.
pub fn machine_pool(
    inputs: &ModelInputs,
    gates: &Gates,
    size_check: &Readiness,
    known: &BTreeMap<String, MachineView>,
    existing: Option<&ScaleSetAnswers>,
) -> Result<PoolRehearsal, NotReady> {
    let id = pool::scale_set_id(inputs.network, inputs.pool)?;
    let mut azure = SimulatedScaleSet::starting_from(&id, existing);
    let (mut pool, mut done) = (inputs.pool.clone(), PoolRehearsal::default());
    let initial_count = azure.instances.len();
    for _ in 0..MAX_PASSES {
        let at_start_of_pass = (azure.scale_set.clone(), done.removed.len());
        let scale_set = azure
            .scale_set
            .as_ref()
            .map(|body| ScaleSet::read(&id, body, &azure.instances));
        let (live, model) = (
            scale_set.as_ref(),
            &ModelInputs {
                pool: &pool,
                ..*inputs
            },
        );
        let machines = machines_of(pool.name(), live, known);
        let (resources, actions) = one_pass(model, gates, size_check, live, &machines)?;
        for resource in resources {
            if resource.type_ == ResourceType::ScaleSet {
                azure.put(&id, accepted(&resource));
            }
            if done.resources.iter().all(|it| it.id() != resource.id()) {
                done.resources.push(resource);
            }
        }
        let is_removed = |id: &&ArmId| {
            actions.contains(&Action::RemoveInstance(pool::pool_machine_name(
                pool.name(),
                id,
            )))
        };
        for id in scale_set
            .iter()
            .flat_map(|it| &it.instances)
            .map(|it| &it.id)
            .filter(is_removed)
        {
            azure.delete(id);
            done.removed.push(id.clone());
        }
        if at_start_of_pass == (azure.scale_set.clone(), done.removed.len()) {
            break;
        }
        // The first pass used the real maxSurge, so the first request is the manager's. A small surge
        // would now need passes for each batch of instances, only to replace the same ones in the end.
        // So lift it, unless the strategy forbids replacing any.
        let strategy = &mut pool.spec.strategy.rolling_update;
        if strategy.allows_rollout() {
            strategy.max_surge = IntOrPercent::Count(MAX_INSTANCES.cast_signed());
        }
    }
    done.added = (azure.instances.len() + done.removed.len()).saturating_sub(initial_count);
    Ok(done)
}

/// Plans until there is a result, as the controller does in one pass. Returns the requested resources
/// and the last plan's actions.
fn one_pass(
    inputs: &ModelInputs,
    gates: &Gates,
    size_check: &Readiness,
    scale_set: Option<&ScaleSet>,
    machines: &PoolMachines,
) -> Result<(Vec<Resource>, Vec<Action>), NotReady> {
    let mut pass = Rehearsal::default();
    loop {
        let plan = pool::plan(&Input {
            network: inputs.network,
            pool: inputs.pool,
            machine_pool: inputs.machine_pool,
            stored_interfaces: &Value::Null,
            gates,
            catalogue: Ok(inputs.catalogue),
            bootstrap_data: Ok(inputs.bootstrap_data),
            password: inputs.password,
            scale_set,
            is_new_answer: false,
            machines,
            are_machines_fresh: true,
            size_check: Some(size_check),
            observed: &pass.observed,
        });
        pass.execute(&plan, |_| None)?;
        match plan.result {
            Some(Err(refusal)) if pass.resources.is_empty() => return Err(refusal),
            Some(_) => return Ok((pass.resources, plan.actions)),
            None => {}
        }
    }
}

/// Every instance has its objects. One that is not `known` has a ready Node unless it has failed.
fn machines_of(
    pool: &str,
    scale_set: Option<&ScaleSet>,
    known: &BTreeMap<String, MachineView>,
) -> PoolMachines {
    let mut machines = PoolMachines::default();
    for instance in scale_set.iter().flat_map(|it| &it.instances) {
        let name = pool::pool_machine_name(pool, &instance.id);
        let view = known.get(&name).copied().unwrap_or(MachineView {
            has_ready_node: !instance.has_failed(),
            ..MachineView::default()
        });
        let is_deleting = false;
        machines.pool_machines.insert(name.clone(), is_deleting);
        machines.machines.insert(name, view);
    }
    machines
}

#[derive(Default)]
struct SimulatedScaleSet {
    scale_set: Option<Value>,
    instances: Vec<Value>,
    created: usize,
}

impl SimulatedScaleSet {
    /// Operations that are under way count as finished.
    fn starting_from(id: &ArmId, existing: Option<&ScaleSetAnswers>) -> Self {
        let mut azure = Self::default();
        if let Some(ScaleSetAnswers {
            scale_set,
            instances,
        }) = existing
        {
            azure.instances = instances.clone().unwrap_or_default();
            azure
                .instances
                .retain(|it| it["properties"]["provisioningState"] != "Deleting");
            // `latestModelApplied` would stay true after a write changes the model. Without it, the
            // planner compares sizes and images.
            azure.instances.iter_mut().for_each(|it| {
                capz_json::merge(it, &json!({"properties": {"latestModelApplied": null}}))
            });
            let mut body = scale_set.clone();
            // The capacity may count instances that are not in the list, such as those just dropped,
            // and `put` would create new ones in their place.
            if instances.is_some() {
                body["sku"]["capacity"] = Value::Null;
            }
            azure.put(id, body);
        }
        azure
    }

    fn put(&mut self, id: &ArmId, mut body: Value) {
        let wanted = body["sku"]["capacity"].as_u64().unwrap_or_default();
        while (self.instances.len() as u64) < wanted.min(MAX_INSTANCES) {
            self.created += 1;
            let storage = &body["properties"]["virtualMachineProfile"]["storageProfile"];
            // Instances are ordered by `timeCreated` as text, and "later" sorts after any date.
            let properties = json!({"timeCreated": "later", "storageProfile": {"imageReference": storage["imageReference"]}});
            let id = format!("{id}/virtualMachines/new{}", self.created);
            self.instances.push(
                json!({"id": id, "sku": {"name": body["sku"]["name"]}, "properties": properties}),
            );
        }
        // Azure keeps the principal across writes. With the placeholder from `accepted`, the role
        // assignments would be planned for another principal.
        if let Some(identity) = self
            .scale_set
            .as_ref()
            .map(|it| &it["identity"])
            .filter(|it| it["principalId"].is_string())
        {
            body["identity"] = identity.clone();
        }
        body["sku"]["capacity"] = self.instances.len().into();
        body["properties"]["provisioningState"] = "Succeeded".into();
        self.scale_set = Some(body);
    }

    fn delete(&mut self, id: &ArmId) {
        self.instances
            .retain(|it| !text(&it["id"]).eq_ignore_ascii_case(id.as_str()));
        if let Some(scale_set) = &mut self.scale_set {
            scale_set["sku"]["capacity"] = self.instances.len().into();
        }
    }
}
