//! Any valid spec becomes ready or names a cause, and then stays quiet.
//!
//! `CAPZ_TEST_SEED` draws other specs.

mod specs;

use capz_harness::{AksApi, CLUSTER, Objects, World, condition, is_ours, is_ready, kind_and_name};
use serde_json::{Value, json};

use self::specs::{Specs, is_admitted};

/// The number of valid values for a price in the list that is drawn from.
const DRAWS: usize = 5;

fn specs(kind: &str) -> Specs {
    let seed = std::env::var("CAPZ_TEST_SEED").ok();
    Specs::of(kind, seed.map_or(1, |seed| seed.parse().unwrap()))
}

/// Objects that a manager has been given, of which some have a drawn spec.
#[derive(Default)]
struct Drawn {
    manifests: Vec<Value>,
}

impl Drawn {
    async fn apply(
        &mut self,
        world: &World,
        specs: &mut Specs,
        mut objects: Objects,
        [kind, name]: [&str; 2],
    ) {
        let object = objects.find(kind, name);
        *object = specs.draw(object);
        eprintln!("{object}");
        self.manifests.push(object.clone());
        world.apply(objects).await;
    }

    async fn assert_settles(&self, world: &mut World) {
        let mut ready = Vec::new();
        for manifest in &self.manifests {
            let [kind, name] = kind_and_name(manifest);
            let has_ended = |object: &Value| is_ready(object) || names_a_cause(object);
            world.until_object(kind, name, has_ended).await;
        }
        world.assert_no_loop().await;
        for manifest in &self.manifests {
            let [kind, name] = kind_and_name(manifest);
            let has_ended = |object: &Value| is_ready(object) || names_a_cause(object);
            let mut stored = world.until_object(kind, name, has_ended).await;
            eprintln!("{kind} {name}: {}", condition(&stored, "Ready"));
            ready.push(is_ready(&stored));
            // A move or a restore creates it as the controller has left it.
            stored["metadata"] = manifest["metadata"].clone();
            assert!(is_admitted(&stored), "{stored}");
        }
        // An error stops the rest of a spec from being tested, so enough objects must be ready.
        assert!(
            ready.iter().filter(|ready| **ready).count() * 3 >= ready.len(),
            "{ready:?}"
        );

        let accepted = accepted_writes(world).await;
        let generations = field_of_each(world, "/metadata/generation").await;
        world.restart_manager().await;
        world.assert_no_loop().await;
        assert_eq!(
            field_of_each(world, "/metadata/generation").await,
            generations
        );

        let specs = field_of_each(world, "/spec").await;
        for manifest in &self.manifests {
            world.try_replace(manifest).await.unwrap();
        }
        world.assert_no_loop().await;
        for (after, before) in field_of_each(world, "/spec").await.iter().zip(&specs) {
            assert_eq!(after, before);
        }
        assert_eq!(accepted_writes(world).await, accepted);
        let log = world.manager_log();
        let faults = ["denied the request", "is invalid", "panicked"];
        let mut lines = log.lines();
        assert_eq!(
            lines.find(|line| faults.iter().any(|fault| line.contains(fault))),
            None
        );
    }
}

/// Whether the object says what is wrong with it, or who else must act.
fn names_a_cause(object: &Value) -> bool {
    let ready = condition(object, "Ready");
    let is_cause = ["Warning", "Error"]
        .iter()
        .any(|grave| ready["severity"] == *grave)
        || ready["reason"] == "ExternallyManagedControlPlane";
    is_cause
        && ready["message"].is_string()
        && ready["observedGeneration"] == object["metadata"]["generation"]
}

/// One field of each provider object and each ASO object.
async fn field_of_each(world: &World, pointer: &str) -> Vec<String> {
    let all = world.everything().await;
    let ours = all.iter().filter(|object| is_ours(object));
    let describe = |object: &Value| {
        let field = object.pointer(pointer).unwrap_or(&Value::Null);
        format!("{} {} {field}", object["kind"], object["metadata"]["name"])
    };
    ours.map(describe).collect()
}

/// A write that Azure refuses is tried again, with back-off.
async fn accepted_writes(world: &World) -> Vec<String> {
    let writes = world.requests(world.filter().writes()).await.into_iter();
    let accepted = writes.filter(|write| write.status < 400);
    accepted.map(|write| write.id).collect()
}

#[tokio::test]
async fn drawn_aks_clusters() {
    const KIND: &str = "AzureManagedControlPlane";
    let (mut world, mut drawn, mut specs) = (World::new().await, Drawn::default(), specs(KIND));
    for number in 0..DRAWS {
        let name = format!("drawn{number}");
        let objects = world.template_with("aks.yaml", &[("CLUSTER_NAME", &name)]);
        drawn
            .apply(&world, &mut specs, objects, [KIND, &name])
            .await;
    }
    drawn.assert_settles(&mut world).await;
}

#[tokio::test]
async fn drawn_aks_pools() {
    const KIND: &str = "AzureManagedMachinePool";
    let (mut world, mut drawn, mut specs) = (World::new().await, Drawn::default(), specs(KIND));
    world.create_aks(world.aks()).await;
    for number in 0..DRAWS {
        let name = format!("drawn{number}");
        let (objects, full) = (
            world.pool_of(AksApi::Managed, &name, 1),
            format!("{CLUSTER}-{name}"),
        );
        drawn
            .apply(&world, &mut specs, objects, [KIND, &full])
            .await;
    }
    drawn.assert_settles(&mut world).await;
}

#[tokio::test]
async fn drawn_self_managed_clusters() {
    const KIND: &str = "AzureCluster";
    let (mut world, mut drawn, mut specs) = (World::new().await, Drawn::default(), specs(KIND));
    for number in 0..DRAWS {
        let name = format!("drawn{number}");
        let renamed = json!({"metadata": {"name": name}});
        let reference = json!({"spec": {"infrastructureRef": {"name": name}}});
        let objects = (world.bare_cluster(json!({})))
            .edit("Cluster", CLUSTER, reference)
            .edit("Cluster", CLUSTER, renamed.clone())
            .edit(KIND, CLUSTER, renamed);
        drawn
            .apply(&world, &mut specs, objects, [KIND, &name])
            .await;
    }
    drawn.assert_settles(&mut world).await;
}

#[tokio::test]
async fn drawn_machines_and_scale_sets() {
    let (mut world, mut drawn) = (World::new().await, Drawn::default());
    world
        .create_self_managed(world.self_managed_without_workers())
        .await;
    let (mut machines, mut pools) = (specs("AzureMachine"), specs("AzureMachinePool"));
    for number in 0..DRAWS {
        let name = format!("vm{number}");
        let objects = world.worker(&name, json!({}));
        drawn
            .apply(&world, &mut machines, objects, ["AzureMachine", &name])
            .await;
        let name = format!("set{number}");
        let key = json!({"template": {"sshPublicKey": capz_harness::kubeadm::SSH_KEY}});
        let objects = world.scale_set_pool(&name, 1, key);
        drawn
            .apply(&world, &mut pools, objects, ["AzureMachinePool", &name])
            .await;
    }
    drawn.assert_settles(&mut world).await;
}
