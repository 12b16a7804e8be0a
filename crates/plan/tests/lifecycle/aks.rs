//! The control planes and pools of both AKS APIs.

use std::time::Duration;

use capz_api::features::Gates;
use capz_api::infrastructure::{AsoControlPlaneStatus, ControlPlaneStatus};
use capz_plan::kinds::aks::plan::ControlPlaneAction;
use capz_plan::kinds::aks::{self, PoolAction, PoolProgress};
use capz_plan::kinds::embedded;
use capz_plan::kinds::embedded::plan::{Action, Embedded};

use super::*;

const HOUR: Duration = Duration::from_hours(1);
const CLUSTER: &str = "apply ManagedCluster fern";
const RUNNING: &str = "
managedCluster:
  spec: {operatorSpec: {secrets: {adminCredentials: {name: fern-kubeconfig, key: value}}}}
  status: {id: '@/Microsoft.ContainerService/managedClusters/fern', provisioningState: Succeeded,
    fqdn: fern.example, currentKubernetesVersion: 1.34.3, nodeResourceGroup: nodes}";
const AGENT_POOL: &str = "
agentPool:
  metadata: {annotations: {serviceoperator.azure.com/resource-id: '@/Microsoft.ContainerService/managedClusters/fern/agentPools/sys0'}}
  status: {count: 3}";

fn managed(
    world: &World,
    age: Duration,
    kubeconfigs: Readiness,
) -> Pass<ControlPlaneStatus, ControlPlaneAction> {
    world.managed(|inputs, pool| {
        let (pools, object) = ([pool], world.0.get("managedCluster").map(ready));
        Azure::default().pass(|observed| {
            aks::plan::control_plane(&aks::plan::ControlPlaneInput {
                inputs,
                managed_cluster: object.as_ref(),
                pools: &pools,
                generated: &[],
                age,
                gates: &Gates::default(),
                kubeconfigs: Some(&kubeconfigs),
                health: None,
                observed,
            })
        })
    })
}

fn embedded(
    world: &World,
    age: Duration,
    embedded: Option<&Embedded>,
    kubeconfig: Readiness,
) -> Plan<AsoControlPlaneStatus, Action> {
    world.embedded(|control_plane, pool| {
        embedded::plan::control_plane(&embedded::plan::ControlPlaneInput {
            cluster: &world.get("cluster"),
            control_plane,
            managed_cluster: world.0.get("managedCluster").map(ready).as_ref(),
            pools: &[pool],
            age,
            embedded,
            kubeconfig: Some(&kubeconfig),
        })
    })
}

fn embedding(readiness: Readiness) -> Embedded {
    Embedded {
        statuses: Vec::new(),
        readiness,
    }
}

/// The `agentPoolProfiles` that each API asks for.
fn first_pools(world: &World) -> [Value; 2] {
    let plan = embedded(world, HOUR, None, Ok(()));
    let [Action::Embed(objects)] = &plan.actions[..] else {
        panic!("{plan:?}")
    };
    [&managed(world, HOUR, Ok(())).sent[CLUSTER], &objects[0]]
        .map(|object| object["spec"]["agentPoolProfiles"].clone())
}

type PoolResult = (Option<Reason>, Value, Option<i32>);

/// The result, the spec patch and the replicas of each API's pool, and the steps of the AzureManaged one.
fn pools(
    world: &World,
    progress: &PoolProgress,
    embedded_readiness: Readiness,
) -> ([PoolResult; 2], Vec<String>) {
    let (managed_cluster, agent_pool) = (world.0.get("managedCluster"), world.0.get("agentPool"));
    let pass = world.managed(|inputs, pool| {
        Azure::default().pass(|observed| {
            aks::plan::machine_pool(&aks::plan::PoolInput {
                inputs,
                pool: &pool,
                managed_cluster: managed_cluster.map(ready).as_ref(),
                agent_pool,
                progress,
                observed,
            })
        })
    });
    let plan: Plan<_, PoolAction> = world.embedded(|control_plane, pool| {
        embedded::plan::machine_pool(&embedded::plan::PoolInput {
            control_plane,
            pool: &pool,
            managed_cluster,
            agent_pool,
            embedded: Some(&embedding(embedded_readiness)),
            progress,
        })
    });
    let results = [
        (pass.reason(), pass.plan.patch, pass.plan.status.replicas),
        (reason(plan.result), plan.patch, plan.status.replicas),
    ];
    (results, pass.steps.concat())
}

#[test]
fn the_first_pools_are_only_in_the_creation() {
    for pools in first_pools(&World::plain()) {
        assert_eq!(
            (&pools[0]["name"], &pools[0]["count"], pools.get(1)),
            (&json!("sys0"), &json!(3), None)
        );
    }
    assert_eq!(
        first_pools(&World::plain().with(RUNNING)),
        [Value::Null, Value::Null]
    );
}

#[test]
fn an_edit_of_a_pool_does_not_change_a_creation_that_is_under_way() {
    let creating = "managedCluster:
      spec: {agentPoolProfiles: [{name: sys0, count: 1}]}
      status: {conditions: [{type: Ready, status: 'False', severity: Info, reason: Reconciling}]}";
    let sent = yaml("[{name: sys0, count: 1}]");
    assert_eq!(
        first_pools(&World::plain().with(creating)),
        [sent.clone(), sent]
    );
}

#[test]
fn without_a_system_pool_a_control_plane_waits_and_then_refuses() {
    let mut world = World::plain().with("managedPool: {spec: {mode: User}}");
    world.0["embeddedPool"]["spec"]["resources"][0]["spec"]["mode"] = "User".into();
    for (age, why, requeue_after) in [
        (
            Duration::from_secs(5),
            Reason::WaitingForSystemPool,
            Some(Duration::from_secs(15)),
        ),
        (HOUR, Reason::NoSystemPool, None),
    ] {
        let (pass, plan) = (
            managed(&world, age, Ok(())),
            embedded(&world, age, None, Ok(())),
        );
        assert!(pass.sent.is_empty() && plan.actions.is_empty());
        assert_eq!(
            (pass.reason(), pass.plan.requeue_after),
            (Some(why.clone()), requeue_after)
        );
        assert_eq!(
            (reason(plan.result), plan.requeue_after),
            (Some(why), requeue_after)
        );
    }
}

#[test]
fn the_endpoint_is_published_only_with_a_kubeconfig() {
    let (running, missing) = (
        World::plain().with(RUNNING),
        NotReady::info(Reason::WaitingForKubeconfig, "not exported yet"),
    );
    for (world, kubeconfig, why, host) in [
        (
            &World::plain(),
            Ok(()),
            Some(Reason::WaitingForEndpoint),
            "",
        ),
        (
            &running,
            Err(missing),
            Some(Reason::WaitingForKubeconfig),
            "",
        ),
        (&running, Ok(()), None, "fern.example"),
    ] {
        let pass = managed(world, HOUR, kubeconfig.clone());
        let published = pass.plan.patch["spec"]["controlPlaneEndpoint"]["host"]
            .as_str()
            .unwrap_or_default();
        assert_eq!((pass.reason(), published), (why.clone(), host));
        let plan = embedded(world, HOUR, Some(&embedding(Ok(()))), kubeconfig);
        assert_eq!(
            (
                reason(plan.result),
                &*plan.status.control_plane_endpoint.host
            ),
            (why, host)
        );
    }
}

#[test]
fn a_pool_waits_for_its_control_plane() {
    let no_owner = Err(NotReady::info(
        Reason::WaitingForOwner,
        "ManagedCluster fern is not ready",
    ));
    let (results, steps) = pools(&World::plain(), &PoolProgress::default(), no_owner);
    assert_eq!(steps, [""; 0]);
    for result in results {
        assert_eq!(
            result,
            (Some(Reason::WaitingForControlPlane), json!({}), None)
        );
    }
}

#[test]
fn a_pool_publishes_its_nodes_and_keeps_them_if_they_cannot_be_listed() {
    let world = World::plain().with(RUNNING).with(AGENT_POOL);
    let progress = |ids| PoolProgress {
        is_signed_in: true,
        provider_ids: Some(ids),
        ..PoolProgress::default()
    };
    let (results, steps) = pools(
        &world,
        &progress(Ok(vec!["a".to_owned(), "b".to_owned()])),
        Ok(()),
    );
    assert_eq!(steps, ["apply ManagedClustersAgentPool sys0"]);
    for (why, patch, replicas) in results {
        assert_eq!(
            (why, &patch["spec"]["providerIDList"], replicas),
            (None, &json!(["a", "b"]), Some(2))
        );
    }
    for (why, patch, _) in pools(
        &world,
        &progress(Err(NotReady::info(Reason::WaitingForNodes, "none found"))),
        Ok(()),
    )
    .0
    {
        assert_eq!((why, patch), (Some(Reason::WaitingForNodes), json!({})));
    }
}
