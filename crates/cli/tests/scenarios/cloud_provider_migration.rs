//! A running in-tree cluster is migrated by the steps that `capz cloud-provider check` gives.

use std::time::Duration;

use capz_harness::cloud_provider::{Guest, labelled};
use capz_harness::{CLUSTER, Ran, World};
use capz_simulator::Call;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

const CONTROLLER: &str = "cloud-controller-manager";
/// Each driver's agent and name, and the first version that needs it.
const DRIVERS: [(&str, &str, &str); 2] = [
    ("csi-azuredisk-node", "disk.csi.azure.com", "v1.23"),
    ("csi-azurefile-node", "file.csi.azure.com", "v1.24"),
];

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

async fn check(world: &World) -> (Option<i32>, Value) {
    let arguments = format!(
        "cloud-provider check {CLUSTER} -n {} --to 1.24 --external -o json",
        world.namespace
    );
    let ran = Ran::of(&mut world.command(&arguments)).await;
    (ran.status, ran.json()["clusters"][0].take())
}

/// Reads the workload cluster first, so that a change between the reads cannot hide a fault.
async fn assert_sound(world: &World, guest: &Guest) {
    let has_controller = !guest.get("Deployment", CONTROLLER).await.is_null();
    let mut absent = Vec::new();
    for (agent, driver, needed_from) in DRIVERS {
        if guest.get("DaemonSet", agent).await.is_null() {
            absent.push((driver, needed_from));
        }
    }
    let configs = world.list("KubeadmConfig").await;
    for machine in world.list("Machine").await {
        let name = &machine["metadata"]["name"];
        for (driver, needed_from) in &absent {
            assert!(
                text(&machine["spec"]["version"]) < *needed_from,
                "{name} lacks {driver}"
            );
        }
        let config = configs
            .iter()
            .find(|config| config["metadata"]["name"] == *name);
        let flags = config.and_then(|config| {
            config.pointer("/spec/clusterConfiguration/controllerManager/extraArgs")
        });
        let is_in_tree = flags.is_some_and(|flags| {
            items(flags).contains(&json!({"name": "cloud-provider", "value": "azure"}))
        });
        assert!(
            !(has_controller && is_in_tree),
            "{CONTROLLER} runs beside {name}"
        );
    }
}

/// No container runs here, so this stands in for the drivers' registration with each kubelet.
async fn register_drivers(world: &World, guest: &Guest) {
    for node in world.nodes(CLUSTER).await {
        let name = &node["metadata"]["name"];
        let drivers = DRIVERS.map(|(_, driver, _)| json!({"name": driver, "nodeID": name}));
        let object = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}});
        guest.apply(object).await;
    }
}

async fn make_edits(world: &World, step: &Value) {
    for edit in items(&step["edits"]) {
        let patch = Patch::<()>::Json(serde_json::from_value(edit["patch"].clone()).unwrap());
        let api = world.api(text(&edit["kind"])).await;
        api.patch(text(&edit["name"]), &PatchParams::default(), &patch)
            .await
            .unwrap();
    }
}

async fn follow(world: &World, guest: &Guest, step: &Value) {
    match text(&step["action"]) {
        "install" if step["components"] == json!([CONTROLLER]) => {
            make_edits(world, step).await;
            world
                .until_cloud_provider("Installed", "cloud-controller-manager v1.1.27")
                .await;
        }
        "install" => {
            make_edits(world, step).await;
            world
                .until_cloud_provider("Installed", "held back by the in-tree provider")
                .await;
            let (_, report) = check(world).await;
            assert!(text(&report["breaks"][0]["message"]).contains("has not registered on"));
            register_drivers(world, guest).await;
        }
        "editControlPlane" => {
            // The last in-tree machine still exists, beside a new one that is ready.
            let deletions = world.filter().call(Call::Delete).of_type("virtualMachines");
            let deletion = world.azure.hold_next(deletions).await.unwrap();
            make_edits(world, step).await;
            deletion.reached().await.unwrap();
            world
                .until_cloud_provider(
                    "WaitingForInTreeProvider",
                    "once Machine fern-control-plane",
                )
                .await;
            assert!(guest.get("Deployment", CONTROLLER).await.is_null());
            deletion.finish().await.unwrap();
            world.until_machines_ready().await;
        }
        "editWorkers" => {
            make_edits(world, step).await;
            for machine in world.list("Machine").await {
                let group =
                    machine["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"].as_str();
                if group.is_some_and(|name| {
                    items(&step["replace"]).contains(&json!(format!("MachineDeployment {name}")))
                }) {
                    world
                        .delete("Machine", text(&machine["metadata"]["name"]))
                        .await;
                    world
                        .until_gone("Machine", text(&machine["metadata"]["name"]))
                        .await;
                }
            }
            world.until_machines_ready().await;
        }
        _ => {
            for version in items(&step["versions"]) {
                world
                    .upgrade_machines(&format!("v{}.17", text(version)))
                    .await;
            }
        }
    }
}

#[tokio::test]
async fn following_the_steps_never_gives_two_controllers_or_a_volume_without_its_driver() {
    let world = World::with_nodes().await;
    let variables = [
        ("KUBERNETES_VERSION", "v1.22.17"),
        ("WORKER_MACHINE_COUNT", "1"),
    ];
    let cluster = world
        .template_with("self-managed-in-tree.yaml", &variables)
        .with_strict_nodes();
    world
        .create_self_managed(cluster.edit("Cluster", CLUSTER, labelled(Value::Null)))
        .await;
    world
        .until_cloud_provider("NotManaged", "the in-tree provider")
        .await;
    let guest = world.guest().await;
    guest.apply(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "shared"}, "provisioner": "kubernetes.io/azure-file"})).await;
    guest.apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "azureDisk": {"kind": "Managed", "diskName": "data", "diskURI": world.id(CLUSTER, "Microsoft.Compute/disks/data")},
    }})).await;

    let (status, report) = check(&world).await;
    assert_eq!((status, text(&report["verdict"])), (Some(1), "unsafe"));
    assert!(text(&report["breaks"][0]["message"]).ends_with("PersistentVolume data"));
    assert!(text(&report["breaks"][1]["message"]).ends_with("StorageClass shared"));
    assert_eq!(items(&report["steps"]).len(), 5);

    let watch = async {
        loop {
            assert_sound(&world, &guest).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let migrate = async {
        for step in items(&report["steps"]) {
            follow(&world, &guest, step).await;
            assert_sound(&world, &guest).await;
        }
    };
    tokio::select! { () = watch => {}, () = migrate => {} }

    world
        .until_cloud_provider("Installed", "cloud-controller-manager v1.24.22")
        .await;
    register_drivers(&world, &guest).await;
    let (status, report) = check(&world).await;
    assert_eq!(
        (status, &report["steps"], &report["warnings"]),
        (Some(0), &json!([]), &json!([]))
    );
    world
        .until("the taints to go", async || {
            world.waiting_nodes().await.is_empty()
        })
        .await;
    world.delete_cluster(CLUSTER).await;
}
