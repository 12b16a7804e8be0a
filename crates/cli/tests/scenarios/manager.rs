//! The manager as a process: leading, stopping, sharing a fleet, and serving.

use std::net::TcpListener;
use std::path::Path;

use capz_harness::{CLUSTER, Objects, World};
use capz_sandbox::Manager;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

fn signal(manager: &Manager, signal: Signal) {
    kill_process(Pid::from_raw(manager.pid() as i32).unwrap(), signal).unwrap();
}

async fn until_logged(world: &World, manager: &Manager, text: &str) {
    let has_said = async || {
        std::fs::read_to_string(manager.log())
            .unwrap()
            .contains(text)
    };
    world.until(text, has_said).await;
}

#[tokio::test]
async fn one_manager_leads_and_a_frozen_one_sends_nothing_on_waking() {
    let mut world = World::with_flags(&["--leader-elect", "--leader-election-id=handover"]).await;
    until_logged(&world, &world.manager, "leading as").await;
    let survivor = world.start_replica("second").await;

    let creation = world.hold_next_put("managedClusters").await;
    world.apply(world.aks()).await;
    creation.reached().await.unwrap();
    let follower = survivor.metrics().await.unwrap();
    assert!(
        follower.contains(r#"leader_election_master_status{name="handover"} 0"#),
        "{follower}"
    );
    world.manager.kill();
    creation.finish().await.unwrap();
    world.until_aks_ready().await;
    assert_eq!(world.writes().await.len(), 4);

    // The second manager is suspended. A third takes over, and then shuts down cleanly.
    let first = std::mem::replace(&mut world.manager, survivor);
    drop(first);
    world.until_idle().await;
    signal(&world.manager, Signal::STOP);
    let third = world.start_replica("third").await;
    until_logged(&world, &third, "is running").await;
    signal(&third, Signal::TERM);
    let leases = Api::<Lease>::namespaced(world.client.clone(), "capz-system");
    let is_free = async || {
        leases
            .get("handover")
            .await
            .unwrap()
            .spec
            .unwrap()
            .holder_identity
            .is_none()
    };
    world.until("the Lease to be given up", is_free).await;

    // These edits would make the suspended manager write as soon as it resumes.
    world
        .patch("MachinePool", "fern-apps", json!({"spec": {"replicas": 5}}))
        .await;
    world
        .patch(
            "ResourceGroup",
            CLUSTER,
            json!({"spec": {"tags": {"late": "yes"}}}),
        )
        .await;
    let pools = world.list("ManagedClustersAgentPool").await;
    assert_eq!(pools.len(), 2);
    let requests = world.requests(world.filter()).await.len();
    signal(&world.manager, Signal::CONT);
    until_logged(&world, &world.manager, "no longer holds the Lease").await;
    assert_eq!(world.requests(world.filter()).await.len(), requests);
    assert_eq!(world.list("ManagedClustersAgentPool").await, pools);
}

#[tokio::test]
async fn a_watch_filter_leaves_other_clusters_to_their_own_manager() {
    let world = World::with_flags(&["--watch-filter=red"]).await;
    let labelled = |mut objects: Objects, team: &str| {
        for object in &mut objects.0 {
            object["metadata"]["labels"]["cluster.x-k8s.io/watch-filter"] = json!(team);
        }
        objects
    };
    let theirs = world.template_with("aks.yaml", &[("CLUSTER_NAME", "moss")]);
    let theirs = theirs.and(world.resource_group("loose", json!({})));
    world
        .apply(labelled(theirs, "blue").and(world.credential("aso-credential", Some("s"))))
        .await;
    world.apply(labelled(world.aks(), "red")).await;

    world.until_pool_has("fern-apps", 2).await;
    world.until_idle().await;
    assert_eq!(world.writes().await.len(), 4);
    assert_eq!(
        world.get("AzureManagedControlPlane", "moss").await["status"],
        Value::Null
    );
    assert_eq!(
        world.get("ResourceGroup", "loose").await["status"],
        Value::Null
    );
}

/// Writes a new serving certificate, and returns a client that trusts no other.
fn renew_certificate(dir: &Path) -> reqwest::Client {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(dir.join("tls.key"), pair.signing_key.serialize_pem()).unwrap();
    std::fs::write(dir.join("tls.crt"), pair.cert.pem()).unwrap();
    let trusted = reqwest::Certificate::from_der(pair.cert.der()).unwrap();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([trusted])
        .build()
        .unwrap()
}

#[tokio::test]
async fn metrics_need_permission_and_certificates_reload() {
    let world = World::with_flags(&["--controllers=none"]).await;
    let dir = tempfile::tempdir().unwrap();
    let client = renew_certificate(dir.path());
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [webhooks, metrics] = listeners.map(|listener| listener.local_addr().unwrap());
    let log = dir.path().join("log");
    let _manager = (world.manager_command(&log))
        .args([
            "--controllers=none",
            "--health-addr=127.0.0.1:0",
            "--webhook-bind-address=127.0.0.1",
        ])
        .args([
            "--logging-format=json",
            "--reconcile-timeout=90m",
            "--tls-min-version=VersionTLS13",
        ])
        .args([
            format!("--webhook-port={}", webhooks.port()),
            format!("--diagnostics-address={metrics}"),
        ])
        .arg("--webhook-cert-dir")
        .arg(dir.path())
        .spawn()
        .unwrap();

    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "prometheus"}});
    world.apply(account).await;
    let accounts = Api::<ServiceAccount>::namespaced(world.client.clone(), &world.namespace);
    let issued = accounts
        .create_token_request("prometheus", &Default::default(), &TokenRequest::default())
        .await;
    let token = issued.unwrap().status.unwrap().token;
    let scrape = async |token: &str| {
        let request = client
            .get(format!("https://{metrics}/metrics"))
            .bearer_auth(token);
        request
            .send()
            .await
            .ok()
            .map(|answer| answer.status().as_u16())
    };
    assert_eq!(
        world
            .until_some("the manager", async || scrape("wrong").await)
            .await,
        401
    );
    assert_eq!(scrape(&token).await, Some(403));
    world
        .apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": world.namespace},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "capz-metrics-reader"},
            "subjects": [{"kind": "ServiceAccount", "namespace": world.namespace, "name": "prometheus"}],
        }))
        .await;
    world
        .until("the permission", async || scrape(&token).await == Some(200))
        .await;

    let review = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "ConversionReview",
        "request": {"uid": "1", "desiredAPIVersion": "v1", "objects": []},
    });
    let renewed = renew_certificate(dir.path()).post(format!("https://{webhooks}/convert"));
    assert_eq!(renewed.json(&review).send().await.unwrap().status(), 200);

    let log = std::fs::read_to_string(log).unwrap();
    let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert!(
        first["message"]
            .to_string()
            .contains("--reconcile-timeout has no effect"),
        "{log}"
    );
}

#[tokio::test]
async fn metrics_report_readiness_and_drift() {
    let world = World::with_flags(&["--sync-period=1s"]).await;
    world.create_aks(world.aks()).await;
    let drift = json!({"properties": {"count": 7}});
    world
        .azure
        .edit(format!("{}/agentPools/apps", world.aks_id()), drift)
        .await
        .unwrap();
    world
        .until("the correction", async || {
            world.metric("capz_drift_corrections_total").await == 1.0
        })
        .await;
    assert!(world.metric("capz_time_to_ready_seconds_count").await >= 4.0);
    assert!(world.metric("rest_client_requests_total").await > 0.0);

    // `.ci/run` gives this file to promtool.
    let metrics = world.manager.metrics().await.unwrap();
    std::fs::write(world.sandbox.dir().join("metrics.txt"), &metrics).unwrap();
    assert!(
        metrics.contains("# TYPE azure_successful_requests_total counter"),
        "{metrics}"
    );
}
