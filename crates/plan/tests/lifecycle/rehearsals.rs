//! What `capz plan` learns by running each planner to its end.

use capz_api::features::Gates;
use capz_plan::graph::{ResourceType, UNKNOWN, UpdatePolicy};
use capz_plan::rehearsal::{self, PoolRehearsal, ScaleSetAnswers};

use super::*;
use crate::machine_pool::{OLD, RESIZED, answers};

/// The pool of `world`, when Azure has `count` instances of the plain one.
fn pool(world: &World, count: Option<usize>) -> PoolRehearsal {
    let existing = count.map(|count| answers(&World::plain(), &vec![OLD; count]));
    let existing = existing.map(|(scale_set, instances)| ScaleSetAnswers {
        scale_set,
        instances: Some(instances),
    });
    world
        .machine_pool(|inputs| {
            rehearsal::machine_pool(
                inputs,
                &Gates::default(),
                &Ok(()),
                &Default::default(),
                existing.as_ref(),
            )
        })
        .unwrap()
}

#[test]
fn a_pool_ends_with_the_instances_that_it_should_have() {
    let (plain, resized) = (World::plain(), World::plain().with(RESIZED));
    let autoscaled = resized.clone().with("machinePool: {metadata: {annotations: {cluster.x-k8s.io/replicas-managed-by: autoscaler}}}");
    let large = resized.clone().with("machinePool: {spec: {replicas: 40}}");
    for (world, count, added, removed) in [
        (&plain, None, 3, 0),
        (&plain, Some(3), 0, 0),
        (&plain, Some(1), 2, 0),
        (&plain, Some(5), 0, 2),
        (&resized, Some(3), 3, 3),
        (&resized, Some(5), 3, 5),
        (&large, Some(40), 40, 40),
        (&autoscaled, Some(5), 0, 0),
    ] {
        let done = pool(world, count);
        assert_eq!(
            (done.added, done.removed.len()),
            (added, removed),
            "from {count:?}"
        );
    }
}

#[test]
fn a_new_pool_grants_a_role_to_an_identity_that_is_not_known_yet() {
    let done = pool(
        &World::plain().with("azureMachinePool: {spec: {identity: SystemAssigned}}"),
        None,
    );
    assert_eq!(
        Vec::from_iter(done.resources.iter().map(|it| it.type_)),
        [ResourceType::ScaleSet, ResourceType::RoleAssignment]
    );
    assert_eq!(done.resources[0].desired.body["sku"]["capacity"], 3);
    assert_eq!(
        done.resources[1].desired.body["properties"]["principalId"],
        UNKNOWN
    );
}

#[test]
fn a_machine_never_updates_its_virtual_machine_and_a_lost_one_gets_none() {
    let rehearse = |is_lost| {
        World::plain().machine(|machine| rehearsal::machine(machine, None, &Ok(()), is_lost))
    };
    let resources = rehearse(false).unwrap();
    assert_eq!(
        Vec::from_iter(resources.iter().map(|it| it.type_)),
        [
            ResourceType::NetworkInterface,
            ResourceType::VirtualMachine,
            ResourceType::Tags
        ]
    );
    assert_eq!(
        [resources[1].policy.update, resources[2].policy.update],
        [UpdatePolicy::Create, UpdatePolicy::Converge]
    );
    assert_eq!(rehearse(true).unwrap_err().reason, Reason::VMDeleted);
}

#[test]
fn a_cluster_builds_security_groups_only_in_a_network_of_its_own() {
    let (world, theirs) = (
        World::plain(),
        yaml("id: '@/Microsoft.Network/virtualNetworks/fern-vnet'"),
    );
    for (status, groups) in [(&Value::Null, 2), (&theirs, 0)] {
        let done = rehearsal::azure_cluster(
            &world.get("azureCluster"),
            &world.network(),
            |_| status,
            |_| None,
        )
        .unwrap();
        assert_eq!(
            done.objects
                .iter()
                .filter(|it| it.key.kind == "VirtualNetworksSubnet")
                .count(),
            2
        );
        assert_eq!(
            done.resources
                .iter()
                .filter(|it| it.type_ == ResourceType::SecurityGroup)
                .count(),
            groups
        );
    }
}

#[test]
fn an_aks_pool_is_planned_as_after_its_control_planes_upgrade() {
    let world = World::plain()
        .with("managedCluster: {status: {id: fern, currentKubernetesVersion: 1.33.1}}");
    let status = yaml("{orchestratorVersion: 1.33.1, currentOrchestratorVersion: 1.33.1}");
    let objects = world
        .managed(|inputs, pool| rehearsal::managed_pool(inputs, &pool, &status))
        .unwrap();
    assert_eq!(objects[0].object["spec"]["orchestratorVersion"], "1.34.3");
    let objects = world
        .embedded(|control_plane, pool| rehearsal::embedded_pool(control_plane, &pool, &status))
        .unwrap();
    assert_eq!(objects[0]["spec"]["orchestratorVersion"], "1.34.3");
}

#[test]
fn an_aks_control_plane_without_pools_is_refused_at_once() {
    let world = World::plain();
    let managed =
        world.managed(|inputs, _| rehearsal::managed_control_plane(inputs, &[], &Gates::default()));
    let embedded = world.embedded(|control_plane, _| {
        rehearsal::embedded_control_plane(&world.get("cluster"), control_plane, &[], &Value::Null)
    });
    assert_eq!(
        [managed.unwrap_err().reason, embedded.unwrap_err().reason],
        [Reason::NoSystemPool, Reason::NoSystemPool]
    );
}
