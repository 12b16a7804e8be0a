//! Management clusters that are older than this release, in what they store or in their core.

use std::net::TcpListener;

use capz_harness::{CLUSTER, Setup, World};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
const CRD: &str = "CustomResourceDefinition";

/// These change what every namespace sees, so they share a sandbox of their own.
#[tokio::test]
async fn older_objects_open_and_an_older_core_is_named() {
    let setup = Setup {
        alone: true,
        ..Setup::default()
    };
    let mut world = World::with(setup).await;
    every_kind_is_served_in_the_groups_preferred_version(&world).await;
    objects_that_name_v1beta2_still_open(&mut world).await;
    a_manager_without_the_core_is_not_ready(&world).await;
}

/// Sets whether a CRD serves v1beta2, and waits until discovery agrees.
async fn serve_v1beta2(world: &World, plural: &str, group: &str, served: bool) {
    let name = format!("{plural}.{group}");
    let mut versions = world.get(CRD, &name).await["spec"]["versions"].take();
    let all = versions.as_array_mut().unwrap();
    all.iter_mut().find(|it| it["name"] == "v1beta2").unwrap()["served"] = json!(served);
    world
        .patch(CRD, &name, json!({"spec": {"versions": versions}}))
        .await;
    let api_version = format!("{group}/v1beta2");
    let agrees = async || {
        let list = world.client.list_api_group_resources(&api_version).await;
        list.is_ok_and(|list| list.resources.iter().any(|it| it.name == plural)) == served
    };
    world.until("discovery", agrees).await;
}

/// The cluster autoscaler reads machine templates in that version, and waits for ever without them.
async fn every_kind_is_served_in_the_groups_preferred_version(world: &World) {
    let groups = world.client.list_api_groups().await.unwrap().groups;
    let group = groups
        .into_iter()
        .find(|group| group.name == GROUP)
        .unwrap();
    let preferred = group.preferred_version.unwrap().group_version;
    let served = world
        .client
        .list_api_group_resources(&preferred)
        .await
        .unwrap()
        .resources;
    for kind in capz_api::infrastructure::Kind::ALL {
        assert!(
            served.iter().any(|it| it.kind == kind.name()),
            "{preferred} lacks {kind}"
        );
    }
}

/// Release 2.1 served AzureCluster as v1beta2, and Cluster API wrote to it in that version.
async fn objects_that_name_v1beta2_still_open(world: &mut World) {
    let older = format!("{GROUP}/v1beta2");
    serve_v1beta2(world, "azureclusters", GROUP, true).await;
    world.create_bare_cluster(json!({})).await;
    let metadata = json!({"name": CLUSTER, "labels": {"written": "earlier"}});
    let manifest = json!({"apiVersion": older, "kind": "AzureCluster", "metadata": metadata});
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta2", "AzureCluster"));
    let api =
        Api::<DynamicObject>::namespaced_with(world.client.clone(), &world.namespace, &resource);
    let (params, patch) = (PatchParams::apply("earlier"), Patch::Apply(&manifest));
    api.patch(CLUSTER, &params, &patch).await.unwrap();
    let writes = world.writes().await;

    world.manager.kill();
    let owners = |group: &Value| group["metadata"]["ownerReferences"].clone();
    let current = owners(&world.get("ResourceGroup", CLUSTER).await);
    let mut earlier = current.clone();
    earlier[0]["apiVersion"] = json!(older);
    world
        .patch(
            "ResourceGroup",
            CLUSTER,
            json!({"metadata": {"ownerReferences": earlier}}),
        )
        .await;
    serve_v1beta2(world, "azureclusters", GROUP, false).await;
    world.restart_manager().await;

    world
        .until_object("ResourceGroup", CLUSTER, |group| owners(group) == current)
        .await;
    let stored = world.get("AzureCluster", CLUSTER).await;
    assert!(
        stored["metadata"]["managedFields"]
            .to_string()
            .contains(&older)
    );
    world.apply(world.bare_cluster(json!({}))).await;
    let cluster = world.get("Cluster", CLUSTER).await;
    assert_eq!(
        cluster["status"]["failureDomains"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    world.assert_quiet().await;
    assert_eq!(world.writes().await, writes);
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

async fn a_manager_without_the_core_is_not_ready(world: &World) {
    serve_v1beta2(world, "machinepools", "cluster.x-k8s.io", false).await;
    let health = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let log = world.sandbox.dir().join("logs/without-core.log");
    let _manager = (world.manager_command(&log))
        .args([
            "--webhook-port=0",
            "--diagnostics-address=0",
            "--leader-elect",
            "--namespace=kube-public",
        ])
        .arg(format!("--health-addr={health}"))
        .spawn()
        .unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let probe = async || {
        let answer = http
            .get(format!("http://{health}/readyz"))
            .send()
            .await
            .ok()?;
        let outcome = (answer.status().as_u16(), answer.text().await.ok()?);
        (outcome.1 != "starting").then_some(outcome)
    };
    let (status, reason) = world.until_some("a reason", probe).await;
    assert_eq!(status, 503);
    assert!(
        reason.contains("MachinePool") && reason.contains("Cluster API 1.11"),
        "{reason}"
    );
    assert!(std::fs::read_to_string(log).unwrap().contains(&reason));

    serve_v1beta2(world, "machinepools", "cluster.x-k8s.io", true).await;
    let is_ready = async || probe().await.is_some_and(|(status, _)| status == 200);
    world.until("the manager to be ready", is_ready).await;
}
