//! Changes whose effect does not follow from the difference between two request bodies.

use capz_harness::kubeadm::WORKERS;
use capz_harness::{AksApi, CLUSTER, Objects, World, condition, on_both_apis};
use serde_json::{Value, json};

use super::{LIVE, OFFLINE, Run, detached, paused};
use crate::plan_accuracy::with_policy;

const POOL: &str = "AzureMachinePool";
const SCALE_SET: &str = "/virtualMachineScaleSets/web";
const INSTANCES: &str = "/virtualMachineScaleSets/web/virtualMachines/(instances)";
const WORKER_VMS: &str = "/virtualMachines/fern-workers-(random)";
const LARGER: &str = "Standard_D4s_v5";

on_both_apis!(
    the_pools_of_a_detached_aks_cluster_stay,
    a_narrower_range_removes_the_nodes_above_it
);

/// The entry whose ID ends so, or null.
fn entry<'a>(plan: &'a Value, end: &str) -> &'a Value {
    let mut resources = plan["resources"].as_array().unwrap().iter();
    let found = resources.find(|it| it["id"].as_str().unwrap().ends_with(end));
    found.unwrap_or(&Value::Null)
}

fn cluster_with_pool(world: &World, replicas: u32) -> Objects {
    let pool = world.scale_set_pool("web", replicas, json!({}));
    world.self_managed_without_workers().and(pool)
}

fn resized(run: &Run) -> Objects {
    let size = json!({"template": {"vmSize": LARGER}});
    run.applied.clone().set(POOL, "web", size)
}

fn assert_no_instance_goes(plans: &[Value], action: &str) {
    for plan in plans {
        let scale_set = entry(plan, SCALE_SET);
        assert_eq!(scale_set["action"], action);
        assert_eq!(scale_set["replacesNodes"], Value::Null);
        assert_eq!(entry(plan, INSTANCES), &Value::Null);
    }
}

/// Gives a pool of two a new size, which must reach the scale set and none of its instances.
async fn assert_only_the_model_changes(mut run: Run) {
    let plans = run.change(resized(&run), &[LIVE, OFFLINE]).await;
    assert_no_instance_goes(&plans, "update");
    assert_eq!(
        entry(&plans[0], SCALE_SET)["remark"],
        "its instances keep their size"
    );
    let is_outdated = |pool: &Value| {
        let message = &condition(pool, "ScaleSetModelUpdated")["message"];
        message.to_string().contains("2 of 2 instances")
    };
    run.world.until_object(POOL, "web", is_outdated).await;
    run.finish().await;
}

#[tokio::test]
async fn a_pool_that_shrinks_loses_instances() {
    let world = World::new().await;
    let objects = cluster_with_pool(&world, 5);
    let mut run = Run::start(world, objects.clone()).await;
    let fewer = objects.set("MachinePool", "web", json!({"replicas": 3}));

    run.save(&run.applied, &fewer);
    for mode in [LIVE, OFFLINE, "--live"] {
        let arguments = format!("plan -f new.json --detailed-exitcode {mode}");
        let ran = run.world.capz_with_azure(&arguments).await;
        assert_eq!(ran.status, Some(2), "{mode}: {}{}", ran.stdout, ran.stderr);
        let headline = "Plan: deletes 2 of the instances of virtualMachineScaleSets/web in ";
        assert!(ran.stdout.contains(headline), "{mode}: {}", ran.stdout);
    }
    for plan in run.change(fewer, &[LIVE, OFFLINE, "--live"]).await {
        assert_eq!(entry(&plan, INSTANCES)["action"], "delete");
        assert_eq!(entry(&plan, INSTANCES)["count"], 2);
    }
    assert_eq!(run.world.instances("web").await.len(), 3);
    run.finish().await;
}

#[tokio::test]
async fn a_new_size_replaces_the_instances_of_an_ordinary_pool() {
    let world = World::new().await;
    let objects = cluster_with_pool(&world, 2);
    let mut run = Run::start(world, objects).await;
    for plan in run.change(resized(&run), &[LIVE, OFFLINE]).await {
        assert_eq!(entry(&plan, SCALE_SET)["replacesNodes"], true);
        assert_eq!(entry(&plan, INSTANCES)["count"], 2);
    }
    run.finish().await;
}

#[tokio::test]
async fn a_new_size_replaces_nothing_in_a_pool_that_is_scaled_from_outside() {
    let world = World::new().await;
    let annotations = json!({"cluster.x-k8s.io/replicas-managed-by": "outside"});
    let outside = json!({"metadata": {"annotations": annotations}});
    let objects = cluster_with_pool(&world, 2).edit("MachinePool", "web", outside);
    assert_only_the_model_changes(Run::start(world, objects).await).await;
}

#[tokio::test]
async fn a_new_size_replaces_nothing_while_the_gate_turns_rollouts_off() {
    const GATE: &str = "--feature-gates=SkipMachinePoolModelReconciliation=true";
    let world = World::with_flags(&[GATE]).await;
    let objects = cluster_with_pool(&world, 2);
    let mut run = Run::start(world, objects).await;
    run.flags = GATE;
    assert_only_the_model_changes(run).await;
}

#[tokio::test]
async fn a_new_size_changes_nothing_in_a_paused_cluster() {
    let world = World::new().await;
    let objects = cluster_with_pool(&world, 2);
    let mut run = Run::start(world, objects.clone()).await;
    run.change(paused(objects), &[LIVE, OFFLINE]).await;
    let plans = run.change(resized(&run), &[LIVE, OFFLINE]).await;
    assert_no_instance_goes(&plans, "none");
    run.finish().await;
}

#[tokio::test]
async fn a_new_size_changes_nothing_in_a_paused_pool() {
    let world = World::new().await;
    let objects = cluster_with_pool(&world, 2);
    let run = Run::start(world, objects.clone()).await;
    let pause = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}});
    let new = resized(&run).edit(POOL, "web", pause);
    let plans = run.plans(&objects, &new, &[LIVE, OFFLINE]).await;
    assert_no_instance_goes(&plans, "none");
    let removal = &run.plans(&new, &run.credentials(), &[LIVE]).await[0];
    assert_eq!(entry(removal, SCALE_SET)["action"], "none");

    run.world.apply(new).await;
    let is_paused = |pool: &Value| condition(pool, "Paused")["status"] == "True";
    run.world.until_object(POOL, "web", is_paused).await;
    run.finish().await;
}

/// A cluster with two workers of a MachineDeployment and the Machine `single`, and the name of one
/// of the two.
async fn cluster_with_machines() -> (Run, String) {
    let world = World::new().await;
    let objects = world.self_managed().and(world.worker("single", json!({})));
    let run = Run::start(world, objects).await;
    let machines = run.world.list("AzureMachine").await;
    let mut names = machines.iter().map(|it| it["metadata"]["name"].as_str());
    let worker = names.find_map(|name| name.filter(|name| name.starts_with(WORKERS)));
    (run, worker.unwrap().to_owned())
}

#[tokio::test]
async fn a_vm_that_was_resized_in_azure_is_not_replaced() {
    let (mut run, worker) = cluster_with_machines().await;
    for name in [&worker, "single"] {
        let size = json!({"properties": {"hardwareProfile": {"vmSize": LARGER}}});
        let id = run.world.vm_id(name);
        run.world.azure.edit(id, size).await.unwrap();
    }
    let same = run.applied.clone();

    // Without the earlier manifests, this looks the same as a template with a new size.
    let alone = &run.plans(&same, &same, &["--live"]).await[0];
    assert_eq!(entry(alone, WORKER_VMS)["action"], "unknown");
    assert_eq!(entry(alone, "/virtualMachines/single")["action"], "none");

    run.world.restart_manager().await;
    for plan in run.change(same, &[LIVE, OFFLINE]).await {
        assert_eq!(entry(&plan, WORKER_VMS)["action"], "none");
        assert!(!plan.to_string().contains("replacesNodes"), "{plan}");
    }
    run.finish().await;
}

#[tokio::test]
async fn running_machines_show_a_new_tag_and_stay_under_their_namespaces_policy() {
    let (mut run, _) = cluster_with_machines().await;
    let tag = json!({"additionalTags": {"team": "blue"}});
    let tagged = run.applied.clone().set("AzureCluster", CLUSTER, tag);
    let plans = run.change(tagged, &["--live"]).await;
    assert_eq!(entry(&plans[0], WORKER_VMS)["action"], "update");

    let mut namespace = with_policy("detach-on-delete");
    json_patch::merge(
        &mut namespace,
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": run.world.namespace}}),
    );
    let [old, new] = [run.applied.clone(), run.credentials()];
    run.save(&old, &new);
    run.world
        .save_objects("namespace.json", &Objects::from(namespace));
    let plan = run
        .world
        .plan(&format!("{LIVE} --from namespace.json"))
        .await;
    let resources = plan["resources"].as_array().unwrap();
    assert!(
        resources.len() > 10 && resources.iter().all(|it| it["action"] == "none"),
        "{plan}"
    );
}

#[tokio::test]
async fn a_vm_that_was_deleted_in_azure_is_not_created_again() {
    let (mut run, worker) = cluster_with_machines().await;
    for name in [&worker, "single"] {
        run.world.azure.delete(run.world.vm_id(name)).await.unwrap();
    }
    let same = &run.applied;
    for plan in run.plans(same, same, &[LIVE, OFFLINE, "--live"]).await {
        for resource in plan["resources"].as_array().unwrap() {
            assert_eq!(resource["action"], "none", "{resource}");
        }
    }

    run.world.restart_manager().await;
    for name in [&worker, "single"] {
        let lost = run.world.until_reason("AzureMachine", name, "VMDeleted");
        lost.await;
    }
    run.finish().await;
}

async fn the_pools_of_a_detached_aks_cluster_stay(api: AksApi) {
    let world = World::new().await;
    let objects = detached(world.template(api.template()), api.control_plane(), CLUSTER);
    let mut run = Run::start(world, objects).await;
    for plan in run.change(run.credentials(), &[LIVE, OFFLINE]).await {
        for end in ["/managedClusters/fern", "/system", "/apps"] {
            assert_eq!(entry(&plan, end)["action"], "none", "{end}");
        }
    }
    for pool in ["system", "apps"] {
        let id = run.world.pool_id(pool);
        assert!(run.world.resource(&id).await.is_object(), "{id} is gone");
    }
    run.finish().await;
}

async fn a_narrower_range_removes_the_nodes_above_it(api: AksApi) {
    let world = World::new().await;
    let range = |most: u64| {
        api.pick(
            json!({"scaling": {"minSize": 1, "maxSize": most}}),
            json!({"enableAutoScaling": true, "minCount": 1, "maxCount": most}),
        )
    };
    let objects = world
        .template(api.template())
        .set(api.pool(), "fern-apps", range(9));
    world.create_aks(objects.clone()).await;
    world
        .azure
        .autoscale(world.pool_id("apps"), 8)
        .await
        .unwrap();
    let narrower = objects.set(api.pool(), "fern-apps", range(3));
    world.save_objects("new.json", &narrower);
    for mode in ["--live", "--live --from-cluster"] {
        assert_eq!(
            entry(&world.plan(mode).await, "/agentPools/apps")["removesNodes"],
            5,
            "{mode}"
        );
    }
    world.apply(narrower).await;
    world
        .until_property(&world.pool_id("apps"), "count", json!(3))
        .await;
}

#[tokio::test]
async fn a_deployment_whose_replicas_are_removed_falls_back_to_one() {
    let world = World::new().await;
    let objects = world.self_managed();
    let mut run = Run::start(world, objects.clone()).await;
    let without = objects.set("MachineDeployment", WORKERS, json!({"replicas": null}));
    for plan in run.change(without, &[LIVE, OFFLINE]).await {
        assert_eq!(entry(&plan, WORKER_VMS)["removesNodes"], 1);
    }
    run.finish().await;
}
