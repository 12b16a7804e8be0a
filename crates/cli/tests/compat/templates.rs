//! Upstream's templates, unchanged but for their namespace.

use capz_harness::kubeadm::SSH_KEY;
use capz_harness::{CLUSTER, Objects, World, condition, has_real_core};
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams, TypeMeta};
use serde_json::Value;

use crate::reference;
use crate::requests::assert_sent_what_upstream_did;

const WITH_POOL: &str = "cluster-template-machinepool.yaml";

fn templates() -> Vec<String> {
    let files = reference("templates").read_dir().unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter(|name| name.ends_with(".yaml")));
    names.sort();
    names
}

/// Cluster API refuses the Windows template without a key, and generating keys takes time.
fn filled(world: &World, template: &str, cluster: &str) -> Objects {
    let variables = [
        ("CLUSTER_NAME", cluster),
        ("WORKER_MACHINE_COUNT", "1"),
        ("AZURE_SSH_PUBLIC_KEY", "ssh-ed25519 AAAA"),
        ("AZURE_SSH_PUBLIC_KEY_B64", SSH_KEY),
    ];
    crate::upstream_template(world, template, &variables)
}

#[tokio::test]
async fn every_template_is_accepted() {
    let world = World::new().await;
    let params = PatchParams::apply("test").dry_run().validation_strict();
    let templates = templates();
    assert_eq!(templates.len(), 20);
    for template in templates {
        for object in filled(&world, &template, CLUSTER).0 {
            let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
            let [kind, name] = [kind, name].map(|text| text.as_str().unwrap());
            // The sandbox has no RKE2 provider, and only the real core takes a topology.
            let has_topology = object["spec"]["topology"].is_object();
            if kind.starts_with("RKE2") || has_topology && !has_real_core() {
                continue;
            }
            let type_: TypeMeta = serde_json::from_value(object.clone()).unwrap();
            let resource = ApiResource::from_gvk(&type_.try_into().unwrap());
            let served: Api<DynamicObject> =
                Api::namespaced_with(world.client.clone(), &world.namespace, &resource);
            let outcome = served.patch(name, &params, &Patch::Apply(&object)).await;
            outcome.unwrap_or_else(|error| panic!("{template}: {kind} {name}: {error}"));
        }
    }
}

/// Waits until each cluster is available with all its machines, none of which Azure has refused.
async fn until_available(world: &World, clusters: &[String], machines: usize) {
    for cluster in clusters {
        world.until_ready("AzureCluster", cluster).await;
    }
    world
        .until("every Machine to be ready", async || {
            let all = world.list("Machine").await;
            let is_ready =
                |machine: &Value| condition(machine, "InfrastructureReady")["status"] == "True";
            all.len() == machines && all.iter().all(is_ready)
        })
        .await;
    for cluster in clusters {
        let is_available = |cluster: &Value| condition(cluster, "Available")["status"] == "True";
        world.until_object("Cluster", cluster, is_available).await;
    }
    let mut writes = world.requests(world.filter().writes()).await;
    writes.retain(|write| write.status >= 400);
    assert!(writes.is_empty(), "Azure refused {writes:#?}");
}

async fn delete_without_remains(world: &World, clusters: &[String]) {
    for cluster in clusters {
        world.delete("Cluster", cluster).await;
    }
    for cluster in clusters {
        world.until_gone("Cluster", cluster).await;
    }
    assert_eq!(world.resources().await, [""; 0]);
    world
        .until("only the identity to be left", async || {
            let left = world.everything().await;
            left.iter()
                .all(|object| object["kind"] == "AzureClusterIdentity")
        })
        .await;
}

#[tokio::test]
async fn each_template_of_single_machines_becomes_ready_and_leaves_nothing() {
    let world = World::new().await;
    let (mut clusters, mut machines) = (Vec::new(), 0);
    for template in templates() {
        let elsewhere = ["aks", "clusterclass", "topology", WITH_POOL];
        if elsewhere.iter().any(|word| template.contains(word)) {
            continue;
        }
        let cluster = template
            .replace("cluster-template", "demo")
            .replace(".yaml", "");
        let objects = filled(&world, &template, &cluster);
        let replicas = objects
            .0
            .iter()
            .filter_map(|object| object["spec"]["replicas"].as_u64());
        machines += replicas.sum::<u64>() as usize;
        world.apply(objects).await;
        clusters.push(cluster);
    }
    assert_eq!(clusters.len(), 10);
    until_available(&world, &clusters, machines).await;
    for cluster in &clusters {
        let flavour = cluster.strip_prefix("demo-").unwrap_or("default");
        assert_sent_what_upstream_did(&world, flavour, cluster).await;
    }
    delete_without_remains(&world, &clusters).await;
}

/// The machines of a pool are ready only once they are Nodes.
#[tokio::test]
async fn the_template_with_a_pool_becomes_ready_and_leaves_nothing() {
    let world = World::with_nodes().await;
    world.apply(filled(&world, WITH_POOL, CLUSTER)).await;
    world.until_ready("AzureCluster", CLUSTER).await;
    world.until_ready("AzureMachinePool", "fern-mp-0").await;
    world.until_pool_has("fern-mp-0", 1).await;
    let clusters = [CLUSTER.to_owned()];
    until_available(&world, &clusters, 2).await;
    delete_without_remains(&world, &clusters).await;
}
