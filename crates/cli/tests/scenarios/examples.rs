//! The examples under `templates/`.

use capz_harness::kubeadm::CONTROL_PLANE;
use capz_harness::{CLUSTER, Objects, World, condition, kind_and_name, promised};
use serde_json::{Value, json};

const VARIANTS: [&str; 4] = ["pool", "private", "dual-stack", "spot"];

#[tokio::test]
async fn each_variant_builds_its_shape_and_leaves_nothing() {
    let world = World::new().await;
    let mut all = Objects::default();
    for name in VARIANTS {
        let mut objects = world.self_managed_example(&format!("self-managed-{name}.yaml"), name);
        let labels = &objects.find("Cluster", name)["metadata"]["labels"];
        assert_eq!(
            labels["infrastructure.cluster.x-k8s.io/azure-addons"],
            "managed"
        );
        all = all.and(objects);
    }
    world.save_objects("new.json", &all);
    let plan = world.plan("").await;
    world.apply(all).await;
    world.until_machines_ready().await;
    world.until_pool_has("pool-workers", 2).await;
    assert_eq!(world.sent_for(&plan, 0).await, promised(&plan));
    assert_eq!(promised(&world.plan("--live").await), [""; 0]);
    for config in world.list("KubeadmConfig").await {
        let (spec, external) = (
            &config["spec"],
            json!([{"name": "cloud-provider", "value": "external"}]),
        );
        let is_external =
            |section| spec[section]["nodeRegistration"]["kubeletExtraArgs"] == external;
        assert!(is_external("initConfiguration") || is_external("joinConfiguration"));
        assert_eq!(condition(&config, "Ready")["status"], "True");
    }

    let resources = world.azure.resources(&world.subscription).await.unwrap();
    let all = |group: &str, type_: &str| -> Vec<&Value> {
        let start = world.id(group, &format!("{type_}/"));
        let is_meant = |id: &str| {
            id.strip_prefix(&start)
                .is_some_and(|name| !name.contains('/'))
        };
        resources
            .iter()
            .filter(|one| is_meant(&one.id))
            .map(|one| &one.body)
            .collect()
    };
    let [scale_set] = all("pool", "Microsoft.Compute/virtualMachineScaleSets")[..] else {
        panic!("there must be one scale set");
    };
    assert_eq!(scale_set["sku"]["capacity"], 2);

    assert_eq!(all("private", "Microsoft.Network/bastionHosts").len(), 1);
    let endpoint = &world.get("Cluster", "private").await["spec"]["controlPlaneEndpoint"];
    assert_eq!(endpoint["host"], "apiserver.private.capz.io");

    let interfaces = all("dual-stack", "Microsoft.Network/networkInterfaces");
    let has_ipv6 = |interface: &&Value| interface.to_string().contains("fd12:3456:789a:");
    assert!(interfaces.len() == 3 && interfaces.iter().all(has_ipv6));

    let machines = all("spot", "Microsoft.Compute/virtualMachines");
    let spot = machines
        .iter()
        .filter(|vm| vm["properties"]["priority"] == "Spot");
    assert_eq!((machines.len(), spot.count()), (3, 2));

    for name in VARIANTS {
        world.delete("Cluster", name).await;
    }
    for name in VARIANTS {
        world.until_gone("Cluster", name).await;
    }
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn the_cloud_provider_examples_send_what_they_plan() {
    let world = World::new().await;
    let example = |name| world.self_managed_example(&format!("self-managed-{name}.yaml"), name);
    let both = example("acr").and(example("in-tree"));
    world.save_objects("new.json", &both);
    let plan = world.plan("").await;
    world.create_self_managed(both).await;
    assert_eq!(world.sent_for(&plan, 0).await, promised(&plan));
}

#[tokio::test]
async fn the_production_example_borrows_its_network_and_sends_what_it_plans() {
    let mut world = World::new().await;
    world.provide(&world.group("network"), json!({})).await;
    let network = world.network_id("network", "virtualNetworks/shared");
    let subnet = json!({"name": "aks", "properties": {"addressPrefix": "10.50.0.0/22"}});
    let properties =
        json!({"addressSpace": {"addressPrefixes": ["10.50.0.0/16"]}, "subnets": [subnet]});
    world.provide(&network, properties).await;
    let borrowed = world.resources().await;

    let objects = world.template("aks-production.yaml");
    world.save_objects("new.json", &objects);
    let plan = world.plan("--live").await;
    assert_eq!(
        [&plan["warnings"], &plan["refusals"]],
        [&json!([]), &Value::Null]
    );
    world.apply(objects.clone()).await;
    for (pool, nodes) in [("fern-system", 3), ("fern-apps", 3)] {
        world.until_pool_has(pool, nodes).await;
    }
    world
        .until_ready("AzureManagedMachinePool", "fern-spot")
        .await;
    assert_eq!(world.sent_for(&plan, 0).await, promised(&plan));
    let cluster = &world.resource(&world.aks_id()).await["properties"];
    for (pointer, expected) in [
        ("/disableLocalAccounts", json!(true)),
        ("/aadProfile/managed", json!(true)),
        (
            "/apiServerAccessProfile/authorizedIPRanges",
            json!(["203.0.113.0/24"]),
        ),
        ("/securityProfile/workloadIdentity/enabled", json!(true)),
    ] {
        assert_eq!(cluster.pointer(pointer), Some(&expected), "{pointer}");
    }

    // A sync of a GitOps tool leaves the autoscaler's count alone.
    world
        .azure
        .autoscale(world.pool_id("apps"), 7)
        .await
        .unwrap();
    world.restart_manager().await;
    world.until_pool_has("fern-apps", 7).await;
    world.apply(objects).await;
    world.assert_quiet().await;
    assert_eq!(world.sent_for(&plan, 0).await, promised(&plan));
    assert_eq!(
        world.get("MachinePool", "fern-apps").await["spec"]["replicas"],
        7
    );
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, borrowed);
}

/// With `CAPZ_CLUSTER_API`, this is the check of each example against Cluster API's real programs.
#[tokio::test]
async fn every_example_becomes_ready_scales_and_goes_without_a_warning() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../templates");
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut files = Vec::from_iter(files.map(|name| name.into_string().unwrap()));
    files.retain(|name| name != "openshift.yaml");
    files.sort();
    assert!(files.len() >= 9, "{files:?}");
    for file in files {
        eprintln!("{file}");
        let world = World::new().await;
        let objects = world.self_managed_example(&file, CLUSTER);
        let is_group = |object: &&Value| {
            ["MachineDeployment", "MachinePool"]
                .iter()
                .any(|kind| object["kind"] == *kind)
        };
        // An autoscaled group has no replicas.
        let mut scalable = objects
            .0
            .iter()
            .filter(|it| it["spec"]["replicas"].is_u64());
        let workers = scalable.rfind(is_group).unwrap().clone();
        let [kind, name] = kind_and_name(&workers);
        world.apply(objects).await;
        for replicas in [2, 3, 1] {
            world.scale(kind, name, replicas).await;
            if file.starts_with("aks") {
                world.until_aks_ready().await;
            } else {
                world.until_machines_ready().await;
            }
            if kind == "MachinePool" {
                world.until_pool_has(name, replicas.into()).await;
            }
            let is_available =
                |cluster: &Value| condition(cluster, "Available")["status"] == "True";
            world.until_object("Cluster", CLUSTER, is_available).await;
        }
        world.assert_no_loop().await;
        world.delete_cluster(CLUSTER).await;
        assert_eq!(world.resources().await, [""; 0], "{file}");

        let mut warnings = world.list("Event.").await;
        warnings.retain(|event| {
            event["type"] == "Warning" && event["reportingComponent"] == "capz-controller-manager"
        });
        assert_eq!(warnings, [Value::Null; 0], "{file}");
    }
}

#[tokio::test]
async fn a_control_plane_with_two_different_timeouts_is_refused_as_by_cluster_api() {
    let world = World::new().await;
    let edit = json!({"spec": {"kubeadmConfigSpec": {"joinConfiguration": {"timeouts": null}}}});
    let objects = world
        .self_managed()
        .edit("KubeadmControlPlane", CONTROL_PLANE, edit);
    let refusal = world.try_apply(objects).await.unwrap_err();
    assert!(
        refusal.contains("controlPlaneComponentHealthCheckSeconds"),
        "{refusal}"
    );
}

/// The commands run here, with a folder in place of the machine's root.
#[tokio::test]
async fn a_private_control_plane_machine_finds_its_own_api_server_at_the_right_time() {
    let world = World::new().await;
    let mut objects = world.self_managed_example("self-managed-private.yaml", CLUSTER);
    let config = &objects.find("KubeadmControlPlane", CONTROL_PLANE)["spec"]["kubeadmConfigSpec"];
    let entry = "127.0.0.1 apiserver.fern.capz.io\n";
    for (kubeadm_file, expected) in [
        ("kubeadm.yaml", [entry, entry]),
        ("kubeadm-join-config.yaml", ["", entry]),
    ] {
        let root = tempfile::tempdir().unwrap();
        for file in [kubeadm_file, "hosts"] {
            std::fs::write(root.path().join(file), "").unwrap();
        }
        let hosts = ["preKubeadmCommands", "postKubeadmCommands"].map(|stage| {
            for command in config[stage].as_array().unwrap() {
                let command = command
                    .as_str()
                    .unwrap()
                    .replace("/run/kubeadm/", "")
                    .replace("/etc/", "");
                let mut shell = std::process::Command::new("sh");
                assert!(
                    shell
                        .args(["-c", &command])
                        .current_dir(&root)
                        .status()
                        .unwrap()
                        .success()
                );
            }
            std::fs::read_to_string(root.path().join("hosts")).unwrap()
        });
        assert_eq!(hosts, expected, "{kubeadm_file}");
    }
}

/// Cluster API fills in only an empty selector, and the cluster's name alone also matches control plane
/// Machines.
#[tokio::test]
async fn each_deployment_selects_only_its_own_machines() {
    let world = World::new().await;
    for variant in ["", "-acr", "-dual-stack", "-in-tree", "-private", "-spot"] {
        let mut objects = world.self_managed_example(&format!("self-managed{variant}.yaml"), "elm");
        let spec = &objects.find("MachineDeployment", "elm-workers")["spec"];
        let own = json!({"cluster.x-k8s.io/deployment-name": "elm-workers"});
        assert_eq!(spec["selector"]["matchLabels"], own, "{variant}");
        assert_eq!(spec["template"]["metadata"]["labels"], own, "{variant}");
    }
}
