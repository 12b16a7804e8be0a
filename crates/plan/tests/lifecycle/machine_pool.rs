//! AzureMachinePool. Its instances are called `p-0`, `p-1` and so on, the oldest first.

use capz_api::features::{Gate, Gates};
use capz_api::infrastructure::ScaleSetStatus;
use capz_api::names::condition::{SCALE_SET_MODEL_UPDATED, SCALE_SET_RUNNING};
use capz_plan::kinds::self_managed::pool::{
    self, Action, Input, MachineView, PoolMachines, ScaleSet, ScaleSetModel,
};

use super::*;

pub(crate) const OLD: &str = "Standard_D2s_v3";
pub(crate) const NEW: &str = "Standard_D4s_v3";
pub(crate) const RESIZED: &str = "azureMachinePool: {spec: {template: {vmSize: Standard_D4s_v3}}}";
const WRITE: &str = "write ScaleSet p";

/// Azure's answers for the scale set of `world`, and for instances of these sizes.
pub(crate) fn answers(world: &World, sizes: &[&str]) -> (Value, Vec<Value>) {
    let model = world.machine_pool(ScaleSetModel::of).unwrap();
    let desired = model.scale_set(None, Some(sizes.len())).desired;
    let instance = |(number, size): (usize, &&str)| {
        let id = format!("{}/virtualMachines/{number}", desired.id);
        json!({"id": id, "name": format!("p_{number}"), "sku": {"name": size}, "properties": {"provisioningState": "Succeeded"}})
    };
    let instances = sizes.iter().enumerate().map(instance).collect();
    let mut body = desired.body;
    body["properties"]["provisioningState"] = "Succeeded".into();
    (body, instances)
}

#[derive(Default)]
struct Pool {
    answers: Option<(Value, Vec<Value>)>,
    machines: PoolMachines,
    gates: Gates,
    azure: Azure,
}

impl Pool {
    /// Each instance has its objects and a ready Node.
    fn running(world: &World, sizes: &[&str]) -> Self {
        let mut pool = Self {
            answers: Some(answers(world, sizes)),
            ..Self::default()
        };
        for name in (0..sizes.len()).map(|number| format!("p-{number}")) {
            pool.machines.pool_machines.insert(name.clone(), false);
            pool.machines.machines.insert(
                name,
                MachineView {
                    has_node: true,
                    has_ready_node: true,
                    ..MachineView::default()
                },
            );
        }
        pool
    }

    fn input<T>(&self, world: &World, ask: impl FnOnce(Input) -> T) -> T {
        world.machine_pool(|inputs| {
            let id = pool::scale_set_id(inputs.network, inputs.pool).unwrap();
            let scale_set = self
                .answers
                .as_ref()
                .map(|(body, instances)| ScaleSet::read(&id, body, instances));
            ask(Input {
                network: inputs.network,
                pool: inputs.pool,
                machine_pool: inputs.machine_pool,
                stored_interfaces: &Value::Null,
                gates: &self.gates,
                catalogue: Ok(inputs.catalogue),
                bootstrap_data: Ok(inputs.bootstrap_data),
                password: inputs.password,
                scale_set: scale_set.as_ref(),
                is_new_answer: false,
                machines: &self.machines,
                are_machines_fresh: true,
                size_check: Some(&Ok(())),
                observed: &Observed::default(),
            })
        })
    }

    fn pass(&self, world: &World) -> Pass<ScaleSetStatus, Action> {
        self.input(world, |input| {
            self.azure.pass(|observed| {
                pool::plan(&Input {
                    observed,
                    ..input.clone()
                })
            })
        })
    }
}

fn capacity(pass: &Pass<ScaleSetStatus, Action>) -> Option<u64> {
    pass.sent[WRITE]["sku"]["capacity"].as_u64()
}

fn remove(name: &str) -> Action {
    Action::RemoveInstance(name.to_owned())
}

#[test]
fn a_new_pool_checks_its_quota_and_is_ready_once_its_instances_are() {
    let (world, mut new) = (World::plain(), Pool::default());
    let unchecked = new.input(&world, |input| {
        pool::plan(&Input {
            size_check: None,
            ..input
        })
    });
    assert_eq!(unchecked.actions, [Action::CheckSize { count: 3 }]);
    assert!(unchecked.resources.is_empty());

    new.azure.unfinished = WRITE;
    let creating = new.pass(&world);
    assert_eq!(capacity(&creating), Some(3));
    assert_eq!(
        reason(creating.plan.conditions.get(SCALE_SET_RUNNING)),
        Some(Reason::ScaleSetCreating)
    );
    assert!(!creating.plan.status.ready);

    let done = Pool::running(&world, &[OLD; 3]).pass(&world);
    assert_eq!((done.reason(), capacity(&done)), (None, None));
    assert_eq!(
        (done.plan.status.ready, done.plan.status.replicas),
        (true, Some(3))
    );
    let ids = [0, 1, 2].map(|number| {
        yaml(&format!(
            "azure://@/Microsoft.Compute/virtualMachineScaleSets/p/virtualMachines/{number}"
        ))
    });
    assert_eq!(done.plan.patch["spec"]["providerIDList"], json!(ids));
    assert_eq!(done.plan.actions, []);
}

#[test]
fn scaling_out_raises_the_capacity() {
    let world = World::plain().with("machinePool: {spec: {replicas: 5}}");
    let pass = Pool::running(&world, &[OLD; 3]).pass(&world);
    assert_eq!(
        (capacity(&pass), pass.reason()),
        (Some(5), Some(Reason::ScaleSetScalingUp))
    );
    assert!(
        pass.plan.status.ready,
        "Cluster API reads the provider IDs only while this is true"
    );
}

#[test]
fn scaling_in_deletes_machines_and_never_lowers_the_capacity() {
    let world = World::plain();
    let mut pool = Pool::running(&world, &[OLD; 5]);
    let pass = pool.pass(&world);
    assert_eq!(pass.plan.actions, [remove("p-0"), remove("p-1")]);
    assert_eq!(
        (capacity(&pass), pass.reason()),
        (None, Some(Reason::ScaleSetScalingDown))
    );

    let stale = pool.input(&world, |input| {
        let mut observed = Observed::default();
        let plan = pool::plan(&input);
        let [ResourceStep::Apply { resources, .. }] = &plan.resources[..] else {
            panic!("{:?}", plan.resources)
        };
        observed.insert(&resources[0], Purpose::Write, ResourceState::Done, None);
        pool::plan(&Input {
            are_machines_fresh: false,
            observed: &observed,
            ..input
        })
    });
    assert_eq!(stale.actions, [Action::ListMachines]);

    pool.machines.machines.get_mut("p-3").unwrap().is_marked = true;
    pool.machines.machines.get_mut("p-0").unwrap().is_deleting = true;
    assert_eq!(pool.pass(&world).plan.actions, [remove("p-3")]);
}

#[test]
fn a_new_size_changes_the_model_then_surges_then_removes() {
    let world = World::plain().with(RESIZED);
    let edited = Pool::running(&World::plain(), &[OLD; 3]).pass(&world);
    assert_eq!(
        edited.sent[WRITE]["sku"],
        json!({"name": NEW, "tier": "Standard"})
    );
    assert_eq!(edited.plan.actions, []);

    let surging = Pool::running(&world, &[OLD; 3]).pass(&world);
    assert_eq!(
        (capacity(&surging), surging.reason()),
        (Some(4), Some(Reason::ScaleSetModelOutOfDate))
    );
    assert_eq!(surging.plan.actions, []);

    let mut surged = Pool::running(&world, &[OLD, OLD, OLD, NEW]);
    assert_eq!(surged.pass(&world).plan.actions, [remove("p-0")]);
    surged
        .machines
        .machines
        .get_mut("p-3")
        .unwrap()
        .has_ready_node = false;
    assert_eq!(surged.pass(&world).plan.actions, []);

    assert_eq!(Pool::running(&world, &[NEW; 3]).pass(&world).reason(), None);
}

#[test]
fn an_autoscaled_or_gated_pool_keeps_its_outdated_instances() {
    let world = World::plain().with(RESIZED);
    let autoscaled = world.clone().with("machinePool: {metadata: {annotations: {cluster.x-k8s.io/replicas-managed-by: autoscaler}}}");
    for (world, is_gated, actions) in [
        (autoscaled, false, vec![Action::SetReplicas(3)]),
        (world, true, vec![]),
    ] {
        let mut pool = Pool::running(&world, &[OLD; 3]);
        pool.gates = Gates::default().with(Gate::SkipMachinePoolModelReconciliation, is_gated);
        let pass = pool.pass(&world);
        assert_eq!((capacity(&pass), pass.reason()), (None, None));
        assert_eq!(pass.plan.actions, actions);
        assert_eq!(
            reason(pass.plan.conditions.get(SCALE_SET_MODEL_UPDATED)),
            Some(Reason::ScaleSetModelOutOfDate)
        );
    }
}

#[test]
fn a_vanished_instance_is_reported_and_replaced() {
    let world = World::plain();
    let pool = Pool {
        answers: Some(answers(&world, &[OLD; 2])),
        ..Pool::running(&world, &[OLD; 3])
    };
    let noticed = pool.input(&world, |input| {
        pool::plan(&Input {
            is_new_answer: true,
            ..input
        })
    });
    assert_eq!(
        noticed.actions,
        [
            Action::SyncMachines,
            Action::ReportVanished {
                name: "p-2".to_owned(),
                is_gone: true
            }
        ]
    );
    assert!(noticed.result.is_none() && noticed.resources.is_empty());

    let pass = pool.pass(&world);
    assert_eq!(capacity(&pass), Some(3));
    assert_eq!(
        pass.plan.patch["spec"]["providerIDList"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn nothing_is_removed_from_a_busy_scale_set() {
    let world = World::plain();
    let (mut by_others, mut by_us) = (
        Pool::running(&world, &[OLD; 5]),
        Pool::running(&world, &[OLD; 5]),
    );
    by_others.answers.as_mut().unwrap().0["properties"]["provisioningState"] = "Updating".into();
    by_us.azure.unfinished = WRITE;
    for pass in [by_others, by_us].map(|pool| pool.pass(&world)) {
        assert_eq!(pass.plan.actions, []);
        assert_eq!(pass.plan.conditions.get(SCALE_SET_RUNNING), Some(Ok(())));
        assert_eq!(
            pass.plan.patch["spec"]["providerIDList"]
                .as_array()
                .unwrap()
                .len(),
            5
        );
    }
}

#[test]
fn anothers_scale_set_is_neither_written_nor_published() {
    let world = World::plain();
    let mut pool = Pool::running(&world, &[OLD; 5]);
    pool.answers.as_mut().unwrap().0["tags"] = json!({});
    let pass = pool.pass(&world);
    assert_eq!(
        (pass.reason(), pass.sent.len()),
        (Some(Reason::NameTaken), 0)
    );
    assert_eq!((pass.plan.actions, pass.plan.patch), (vec![], json!({})));
}
