//! The controller of the Azure Disk CSI driver. The test makes the calls that its sidecars would.

use capz_harness::{CLUSTER, Objects, World};
use capz_json::{items, text};
use serde_json::Value;

use super::{Server, assert_had_all_it_needs, azure_json, csi, delivered, free_port, program};

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn a_volume_outlives_its_virtual_machine() {
    let world = World::with_nodes().await;
    trial(&world, world.self_managed()).await;
}

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn a_volume_outlives_its_scale_set_instance() {
    let world = World::with_nodes().await;
    trial(
        &world,
        world.self_managed_example("self-managed-pool.yaml", CLUSTER),
    )
    .await;
}

fn zone(node: &Value) -> &str {
    // A machine outside any zone has its fault domain here.
    Some(text(
        &node["metadata"]["labels"]["topology.kubernetes.io/zone"],
    ))
    .filter(|it| it.contains('-'))
    .unwrap_or_default()
}

/// Waits for two workers, none of which is called `gone`.
async fn workers(world: &World, gone: &str) -> Vec<Value> {
    let poll = async || {
        let mut nodes = world.nodes(CLUSTER).await;
        nodes.retain(|node| text(&node["metadata"]["name"]).contains("workers"));
        (nodes.len() == 2 && nodes.iter().all(|it| it["metadata"]["name"] != gone)).then_some(nodes)
    };
    world.until_some("two workers", poll).await
}

async fn trial(world: &World, cluster: Objects) {
    world.create_self_managed(cluster).await;
    let workload = Server::workload(world).await;
    let (args, kubeconfig) = delivered(world, &workload, "csi-azuredisk-controller").await;
    let driver = csi::Controller(free_port());
    let program = program("azurediskplugin")
        .args(args)
        .flag("--endpoint", format!("tcp://127.0.0.1:{}", driver.0))
        .flag("--kubeconfig", kubeconfig)
        .env("AZURE_CREDENTIAL_FILE", azure_json(world).await);
    let running = world
        .sandbox
        .spawn(&format!("{}-disk-driver", world.namespace), program)
        .unwrap();
    let listens = async || std::net::TcpStream::connect(("127.0.0.1", driver.0)).is_ok();
    world.until("the driver", listens).await;

    let path = "/apis/storage.k8s.io/v1/storageclasses/managed-csi";
    let mut parameters = workload.until(world, path, Value::is_object).await["parameters"].take();
    // The provisioner adds these with --extra-create-metadata.
    for (key, value) in [
        ("pv/name", "pvc-1"),
        ("pvc/name", "data"),
        ("pvc/namespace", "default"),
    ] {
        parameters[format!("csi.storage.k8s.io/{key}")] = value.into();
    }
    let node = workers(world, "").await.remove(0);
    let parameters = serde_json::from_value(parameters).unwrap();
    let volume = driver
        .create("pvc-1", zone(&node), parameters)
        .await
        .unwrap();
    let attach = async |node: &Value| {
        let name = text(&node["metadata"]["name"]);
        driver.set_attached(&volume, name, true).await.unwrap();
        let vm = text(&node["spec"]["providerID"]).trim_start_matches("azure://");
        let disk = world.resource(&volume).await;
        assert_eq!(text(&disk["managedBy"]).to_lowercase(), vm.to_lowercase());
        let attached = world.resource(vm).await["properties"]["storageProfile"]["dataDisks"].take();
        assert!(
            items(&attached).any(|it| it["name"] == "pvc-1"),
            "{attached}"
        );
        disk["properties"]["uniqueId"].clone()
    };
    let identity = attach(&node).await;

    // The machine goes with the volume still attached, as after a drain that timed out.
    let has_node = async || {
        let mut machines = world.list("Machine").await.into_iter();
        machines.find(|it| it["spec"]["providerID"] == node["spec"]["providerID"])
    };
    let machine = world.until_some("the Node's Machine", has_node).await;
    world
        .delete("Machine", text(&machine["metadata"]["name"]))
        .await;
    let after = workers(world, text(&node["metadata"]["name"])).await;
    world
        .until_gone("Machine", text(&machine["metadata"]["name"]))
        .await;
    assert_eq!(
        world.resource(&volume).await["properties"]["diskState"],
        "Unattached"
    );
    let next = after.iter().rfind(|it| zone(it) == zone(&node)).unwrap();
    assert_eq!(attach(next).await, identity);
    driver
        .set_attached(&volume, text(&next["metadata"]["name"]), false)
        .await
        .unwrap();
    assert_eq!(
        world.resource(&volume).await["properties"]["diskState"],
        "Unattached"
    );
    assert_had_all_it_needs(world, running.log()).await;

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}
