//! Ordinary manifests, from beside the reference data, that must become ready and then stay quiet.

use capz_harness::{CLUSTER, Objects, World};
use serde_json::{Value, json};

/// The file's objects in this world's namespace and subscription.
fn input(world: &World, name: &str) -> Objects {
    let file = crate::reference("../cases/inputs").join(name);
    let text = std::fs::read_to_string(file).unwrap();
    let subscription = "00000000-0000-0000-0000-000000000001";
    let mut objects = world.yaml(&text.replace(subscription, &world.subscription));
    for object in &mut objects.0 {
        object["metadata"]["namespace"] = json!(world.namespace);
    }
    objects
}

#[tokio::test]
async fn a_spot_pool_without_a_price_limit_is_created() {
    let mut world = World::new().await;
    world.create_aks(input(&world, "spot-max-price.yaml")).await;
    world.assert_quiet().await;
    let pool = world
        .resource(&format!("{}/agentPools/apps", world.aks_id()))
        .await;
    assert_eq!(pool["properties"]["spotMaxPrice"], -1);
    assert_eq!(world.writes().await.len(), 4);
    world.delete_cluster(CLUSTER).await;
}

#[tokio::test]
async fn the_api_servers_port_listed_again_gives_one_rule() {
    let mut world = World::new().await;
    world.apply(input(&world, "api-port-twice.yaml")).await;
    let cluster = world.until_ready("AzureCluster", "birch").await;
    assert_eq!(cluster["spec"]["controlPlaneEndpoint"]["port"], 443);
    world.assert_quiet().await;
    let balancer = world
        .resource(&world.network_id("birch", "loadBalancers/birch-public-lb"))
        .await;
    let rules = balancer["properties"]["loadBalancingRules"]
        .as_array()
        .unwrap();
    let ports = |rule: &Value| {
        json!([
            rule["properties"]["frontendPort"],
            rule["properties"]["backendPort"]
        ])
    };
    assert_eq!(Vec::from_iter(rules.iter().map(ports)), [json!([443, 443])]);

    // A move or a restore creates the object as the controller has left it.
    let copy = json!({"apiVersion": cluster["apiVersion"], "kind": "AzureCluster", "metadata": {"name": "copy"}, "spec": cluster["spec"]});
    world.apply(copy).await;
}

#[tokio::test]
async fn a_pool_without_surge_is_accepted() {
    let mut world = World::new().await;
    let control_plane = world.control_plane_for_real_core("maple");
    world
        .apply(input(&world, "no-surge.yaml").and(control_plane))
        .await;
    world.until_scale_set_has("maple-pool", 1).await;
    world.assert_quiet().await;
}

/// `capz plan -o json` for one of the files, after `edit`, against the file as it is.
fn planned(name: &str, edit: [&str; 2]) -> Value {
    let file = crate::reference("../cases/inputs").join(name);
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(text.contains(edit[0]));
    let edited = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&edited, text.replacen(edit[0], edit[1], 1)).unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_capz"));
    command.env_clear().env("HOSTNAME", "runner");
    command
        .args(["plan", "-o", "json", "-f"])
        .arg(edited.path());
    let output = command.arg("--from").arg(file).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn rendered_manifests_keep_their_dollars() {
    let plan = planned("rendered.yaml", ["$$500", "$$600"]).to_string();
    assert!(
        plan.contains(r#""after":"$$600","before":"$$500""#),
        "{plan}"
    );
}

#[test]
fn another_providers_control_plane_is_scaled() {
    let plan = planned("other-control-plane.yaml", ["replicas: 3", "replicas: 5"]);
    assert!(plan.to_string().contains("adds 2 nodes"), "{plan}");
}

#[test]
fn the_gate_of_a_second_load_balancer_is_named() {
    let plan = planned("needs-gate.yaml", ["10.0.0.50", "10.0.0.50 "]);
    assert!(
        plan["warnings"].to_string().contains("APIServerILB"),
        "{plan}"
    );
}
