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
async fn a_secret_that_expires_under_a_running_cluster_is_blamed_and_no_pool() {
    let mut world = World::new().await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"clientSecret": "hunter2"}});
    let login = json!({"type": "ServicePrincipal", "clientSecret": {"name": "login", "namespace": world.namespace}});
    world
        .create_aks(world.aks().set(IDENTITY, CLUSTER, login).and(secret))
        .await;
    assert_eq!(world.status("--fail-on stuck").await.status, Some(0));
    until_counted_as(&world, "Ready").await;

    let revoked = Setting::Revoked {
        client: world.client_id.clone(),
        secret: Some("hunter2".to_owned()),
    };
    world.azure.set(revoked).await.unwrap();
    world.restart_manager_with(&["--sync-period=1s"]).await;
    world.until_reason(POOL, "fern-apps", "AADSTS7000215").await;
    let ran = world.status("--fail-on stuck -o json").await;
    assert_eq!(ran.status, Some(3));
    let causes = &ran.json()["clusters"][0]["causes"];
    assert_eq!(causes.as_array().unwrap().len(), 1, "{causes}");
    assert_eq!(causes[0]["object"], "AzureClusterIdentity/fern");
    let secret = format!("the Secret {}/login", world.namespace);
    assert!(
        causes[0]["remedy"].to_string().contains(&secret),
        "{causes}"
    );
    until_counted_as(&world, "Stuck").await;
}

/// Waits until the cluster's metric has this state, and no other.
async fn until_counted_as(world: &World, state: &str) {
    let namespace = &world.namespace;
    let expected = format!(
        "capz_cluster_state{{cluster_namespace=\"{namespace}\",cluster_name=\"fern\",state=\"{state}\"}} 1"
    );
    let is_counted = async || {
        let metrics = world.manager.metrics().await.unwrap();
        metrics
            .lines()
            .filter(|it| it.starts_with("capz_cluster_state"))
            .eq([&expected])
    };
    world.until(&expected, is_counted).await;
}

#[tokio::test]
async fn the_deletion_of_the_last_system_pool_is_named_as_refused() {
    let world = World::new().await;
    world.create_aks(world.aks()).await;
    world.delete("MachinePool", "fern-system").await;
    let report =
        async || Some(world.status(CLUSTER).await.text()).filter(|it| it.contains("is stuck"));
    let text = world.timeless(&world.until_some("the refusal", report).await);
    insta::assert_snapshot!(text.split("\n\n").next().unwrap());

    world.delete_cluster(CLUSTER).await;
    let is_uncounted = async || world.metric("capz_cluster_state").await == 0.0;
    world.until("the metric to go", is_uncounted).await;
}

#[tokio::test]
async fn a_fleet_shows_its_skew_and_its_last_drift_by_label() {
    let world = World::watchful().await;
    let labels = json!({"metadata": {"labels": {"stage": "prod"}}});
    world
        .create_aks(world.aks().edit("Cluster", CLUSTER, labels))
        .await;
    world
        .apply(world.template_with("aks.yaml", &[("CLUSTER_NAME", "oak")]))
        .await;
    world
        .set(CONTROL_PLANE, CLUSTER, json!({"version": "v1.35.0"}))
        .await;
    let (pool, resized) = (world.pool_id("apps"), json!({"properties": {"count": 5}}));
    world
        .until_property(&world.aks_id(), "currentKubernetesVersion", json!("1.35.0"))
        .await;
    world.azure.edit(&pool, resized).await.unwrap();
    let settled = async || {
        let mut clusters = world.status("-l stage=prod -o json").await.json()["clusters"].take();
        let fern = &clusters[0];
        let is_done = fern["lastDrift"].is_object()
            && fern["state"] == "Ready"
            && fern["nodes"] == json!({"ready": 3, "wanted": 3});
        is_done.then(|| clusters.take())
    };
    let clusters = world.until_some("the drift to be put right", settled).await;
    assert_eq!(clusters.as_array().unwrap().len(), 1);
    assert_eq!(
        [&clusters[0]["version"], &clusters[0]["oldestPoolVersion"]],
        ["v1.35.0", "v1.34.3"]
    );
    assert_eq!(clusters[0]["lastDrift"]["id"], pool);
    let tree = world.status(CLUSTER).await.text();
    for line in [
        "the control plane runs v1.35.0, and the oldest pool v1.34.3",
        "properties.count of agentPools/apps was put back",
    ] {
        assert!(tree.contains(line), "{tree}");
    }

    let none = world.status("-l stage=test --fail-on stuck").await;
    assert!(
        none.status == Some(1) && none.stderr.contains("stage=test"),
        "{}",
        none.stderr
    );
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
    world.save_kubeconfig_of("viewer");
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
