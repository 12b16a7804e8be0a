//! `capz status` names in its first lines why a cluster is stuck.

use std::process::Stdio;

use capz_harness::{CLUSTER, Objects, Ran, World, patience};
use capz_simulator::Setting;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

const CONTROL_PLANE: &str = "AzureManagedControlPlane";
const IDENTITY: &str = "AzureClusterIdentity";
const POOL: &str = "AzureManagedMachinePool";

/// Applies `objects`, and waits for the control plane to report `reason`. The status of the cluster and
/// that of the namespace must both start with it, as the only cause.
async fn opening(world: &World, objects: Objects, reason: &str) -> String {
    world.apply(objects).await;
    world.until_reason(CONTROL_PLANE, CLUSTER, reason).await;
    let first_lines = |text: String| text.split("\n\n").next().unwrap().to_owned();
    let tree = world.timeless(&first_lines(world.status(CLUSTER).await.text()));
    assert_eq!(
        tree,
        world.timeless(&first_lines(world.status("").await.text()))
    );
    assert_eq!(tree.lines().count(), 4, "{tree}");
    tree
}

#[tokio::test]
async fn a_wrong_secret_is_named() {
    let world = World::new().await;
    let revoked = Setting::Revoked {
        client: world.client_id.clone(),
        secret: Some("hunter2".to_owned()),
    };
    world.azure.set(revoked).await.unwrap();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"clientSecret": "hunter2"}});
    let login = json!({"spec": {"type": "ServicePrincipal", "clientSecret": {"name": "login", "namespace": world.namespace}}});
    let objects = world.aks().edit(IDENTITY, CLUSTER, login).and(secret);
    let text = opening(&world, objects, "AADSTS7000215").await;
    insta::assert_snapshot!(text.replace(&world.client_id, "CLIENT"));
}

#[tokio::test]
async fn exhausted_quota_is_named() {
    let world = World::new().await;
    world.limit_cores(Some(2)).await;
    insta::assert_snapshot!(opening(&world, world.aks(), "QuotaExceeded").await);
}

#[tokio::test]
async fn a_missing_subnet_is_named() {
    let world = World::new().await;
    let objects = world.aks().edit(
        POOL,
        "fern-apps",
        json!({"spec": {"subnetName": "nowhere"}}),
    );
    insta::assert_snapshot!(opening(&world, objects, "InvalidParameter").await);
}

#[tokio::test]
async fn a_denied_namespace_is_named() {
    let world = World::new().await;
    let objects = world.aks().edit(
        IDENTITY,
        CLUSTER,
        json!({"spec": {"allowedNamespaces": {"list": ["red"]}}}),
    );
    insta::assert_snapshot!(opening(&world, objects, "NamespaceNotAllowedByIdentity").await);
}

#[tokio::test]
async fn a_missing_system_pool_is_named() {
    let world = World::new().await;
    let objects = world
        .aks()
        .without("MachinePool", "fern-system")
        .without(POOL, "fern-system");
    insta::assert_snapshot!(opening(&world, objects, "NoSystemPool").await);

    // A pool that merely comes later in the manifest has time to arrive.
    let plane = world.get("AzureManagedControlPlane", CLUSTER).await;
    let warning = async || world.events("NoSystemPool").await.pop();
    let warning = world.until_some("the warning", warning).await;
    let [created, warned] = [
        &plane["metadata"]["creationTimestamp"],
        &warning["eventTime"],
    ]
    .map(|time| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(warned.duration_since(created).as_secs() >= 20);
}

#[tokio::test]
async fn a_cluster_is_followed_from_its_creation_and_shown_to_one_with_few_rights() {
    let world = World::new().await;
    let none = world.status(CLUSTER).await;
    assert_eq!(none.status, Some(1));
    assert!(
        none.stderr.contains("there is no Cluster \"fern\""),
        "{}",
        none.stderr
    );

    let mut watch = world.command(&format!(
        "status fern --watch -o json -n {}",
        world.namespace
    ));
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut reports = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut until_told = async |state: &str, problem: Value| loop {
        let line = tokio::time::timeout(patience(), reports.next_line()).await;
        let report: Value = serde_json::from_str(&line.unwrap().unwrap().unwrap()).unwrap();
        let cluster = &report["clusters"][0];
        if cluster["state"] == state && cluster["causes"][0]["object"] == problem {
            break;
        }
    };
    let creation = world.hold_next_put("managedClusters").await;
    world.apply(world.aks()).await;
    until_told("Working", json!("ManagedCluster/fern")).await;
    world
        .until_message(CONTROL_PLANE, CLUSTER, "Azure is creating")
        .await;
    let creating = world.status(CLUSTER).await.text();
    assert!(
        creating.contains("Azure is creating managedClusters/fern"),
        "{creating}"
    );
    creation.finish().await.unwrap();
    until_told("Ready", Value::Null).await;
    watch.kill().await.unwrap();

    let [tree, fleet] = [world.status(CLUSTER).await, world.status("").await].map(Ran::text);
    insta::assert_snapshot!(world.timeless(&format!("{tree}\n{fleet}")));
    let everywhere = Ran::of(&mut world.command("status -A")).await.text();
    assert!(
        everywhere
            .lines()
            .any(|line| line.starts_with(&world.namespace)),
        "{everywhere}"
    );

    world.apply(world.yaml(VIEWER)).await;
    let admin = std::fs::read_to_string(world.sandbox.dir().join("kubeconfig")).unwrap();
    let mut config: Value = serde_saphyr::from_str(&admin).unwrap();
    config["users"][0]["user"]["as"] = "viewer".into();
    let mut context = config["contexts"][0].clone();
    (context["name"], context["context"]["namespace"]) = (json!("team"), json!(world.namespace));
    config["contexts"].as_array_mut().unwrap().push(context);
    world.save("viewer", config.to_string());
    let as_viewer = "status fern --kubeconfig viewer --context team";
    let look = async || {
        Some(Ran::of(&mut world.command(as_viewer)).await).filter(|ran| ran.status == Some(0))
    };
    world.until_some("the role to apply", look).await;
    // The role may have come into force halfway through that run.
    let limited = Ran::of(&mut world.command(as_viewer)).await;
    assert_eq!(limited.status, Some(0), "{}", limited.stderr);
    let warning = &limited.stderr;
    assert!(
        warning.contains("ManagedCluster") && warning.contains("you may not list them"),
        "{warning}"
    );
    insta::assert_snapshot!(world.timeless(&limited.stdout));
}

const VIEWER: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: viewer}
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: ['*'], verbs: [list]}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [azuremanagedcontrolplanes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: viewer}
subjects: [{kind: User, name: viewer}]
";
