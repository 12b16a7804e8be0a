//! The way back to upstream. The compatibility tests take it with upstream's real CRDs.

use capz_api::aso::{annotation::RECONCILE_POLICY, label};
use capz_api::names::finalizer;
use capz_api::names::label::{CONTRACT_V1BETA1, CONTRACT_V1BETA2};
use capz_harness::{CLUSTER, Objects, Ran, Setup, World};
use serde_json::{Value, json};

const CRD: &str = "CustomResourceDefinition";
const NETWORKS: &str = "virtualnetworks.network.azure.com";
const CLUSTERS: &str = "azureclusters.infrastructure.cluster.x-k8s.io";
const INVENTORY: &str = "infrastructure-azure";

async fn hand_back(world: &World, flags: &str) -> Ran {
    Ran::of(&mut world.command(&format!("hand-back --crds crds.json {flags}"))).await
}

async fn assert_refused(world: &World, reason: &str) {
    let Ran {
        status,
        stdout,
        stderr,
    } = hand_back(world, "").await;
    assert!(
        stdout.contains(reason) && status == Some(1),
        "{stdout}{stderr}"
    );
}

fn lease(holder: &str) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": "capz-system", "name": "controller-leader-election-capz"},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", jiff::Timestamp::now())},
    })
}

/// Ours, cut down as those of an older release of upstream are.
async fn older_crds(world: &World) -> Objects {
    let mut crds = world.list(CRD).await;
    crds.retain(|it| it["metadata"]["labels"][label::SERVED_BY] == label::BUILT_IN);
    for crd in &mut crds {
        (crd["apiVersion"], crd["kind"]) = ("apiextensions.k8s.io/v1".into(), CRD.into());
        crd["metadata"] =
            json!({"name": crd["metadata"]["name"], "labels": {CONTRACT_V1BETA1: "v1beta1"}});
        let versions = crd["spec"]["versions"].as_array_mut().unwrap();
        versions.retain(|it| {
            !["v1alpha2", "v20250301", "v20250301storage"].contains(&it["name"].as_str().unwrap())
        });
        if versions.iter().all(|it| it["storage"] != true) {
            versions.last_mut().unwrap()["storage"] = true.into();
        }
    }
    Objects(crds)
}

#[tokio::test]
async fn it_checks_first_and_goes_on_after_an_interruption() {
    let setup = Setup {
        alone: true,
        env: vec![("POD_NAME", "manager".to_owned())],
        ..Setup::default()
    };
    let mut world = World::with(setup).await;
    the_manager_puts_the_inventory_right(&mut world).await;
    world
        .azure
        .put(world.group("found"), json!({"location": "westeurope"}))
        .await
        .unwrap();
    let found = Objects::from(world.resource_group("found", json!({})));
    world
        .create_aks(
            world
                .aks()
                .and(found)
                .and(world.credential("aso-credential", Some("s"))),
        )
        .await;
    world.until_ready("ResourceGroup", "found").await;
    let crds = older_crds(&world).await;
    world.save_objects("crds.json", &crds);
    assert_refused(&world, "answers its webhooks").await;
    world.stop_managers().await;
    world.apply(lease("a manager")).await;
    assert_refused(&world, "holds the Lease").await;
    world.apply(lease("")).await;

    let all = async || {
        (
            world.list(CRD).await,
            world.list("Secret").await,
            world.list("ManagedCluster").await,
        )
    };
    let (before, writes) = (world.list(CRD).await, world.writes().await);
    world.save_objects("crds.json", &crds.clone().without(CRD, NETWORKS));
    assert_refused(&world, NETWORKS).await;
    world.save_objects("crds.json", &crds);
    let shown = hand_back(&world, "--dry-run").await.text();
    assert!(
        shown.contains("Store every object") && shown.ends_with("Nothing was changed.\n"),
        "{shown}"
    );
    assert_eq!(world.list(CRD).await, before);

    world
        .apply(world.yaml(include_str!("fixtures/no-crd-status.yaml")))
        .await;
    world.save_kubeconfig_of("limited");
    let is_interrupted = async || {
        hand_back(&world, "--kubeconfig limited")
            .await
            .stderr
            .contains("run it again")
    };
    world.until("the role to take effect", is_interrupted).await;
    let rest = hand_back(&world, "").await.text();
    assert!(rest.starts_with("1. Store every object"), "{rest}");
    let done = all().await;
    assert!(
        hand_back(&world, "")
            .await
            .text()
            .starts_with("Nothing is left to do.")
    );
    assert_eq!((all().await, world.writes().await), (done, writes));

    let networks = world.get(CRD, NETWORKS).await;
    assert_eq!(
        networks["status"]["storedVersions"],
        json!(["v1api20240301storage"])
    );
    let labels = &networks["metadata"]["labels"];
    assert_eq!(
        [&labels[label::SERVED_BY], &labels[label::ASO_VERSION]],
        [&json!(label::ASO), &Value::Null]
    );
    assert_eq!(
        world.get(CRD, CLUSTERS).await["metadata"]["labels"][CONTRACT_V1BETA2],
        Value::Null
    );
    let found = world.get("ResourceGroup", "found").await;
    assert_eq!(
        found["metadata"]["annotations"][RECONCILE_POLICY],
        "detach-on-delete"
    );
    let identity = world.get("AzureClusterIdentity", CLUSTER).await;
    assert!(
        !identity["metadata"]["finalizers"]
            .to_string()
            .contains(finalizer::CREDENTIAL)
    );
    assert_eq!(
        world.get("ClusterRole", "capz-manager-role").await,
        Value::Null
    );
    assert_eq!(inventory(&world).await, Value::Null);
}

async fn inventory(world: &World) -> Value {
    let path = format!(
        "/apis/clusterctl.cluster.x-k8s.io/v1alpha3/namespaces/capz-system/providers/{INVENTORY}"
    );
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    world.client.request(request).await.unwrap_or_default()
}

/// An install by kubectl leaves clusterctl's entry missing, or at upstream's version.
async fn the_manager_puts_the_inventory_right(world: &mut World) {
    let version = json!({"name": "v1alpha3", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": "clusterctl.cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": "Provider", "plural": "providers"}, "versions": [version]});
    world.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD, "metadata": {"name": "providers.clusterctl.cluster.x-k8s.io"}, "spec": spec})).await;
    let upstreams = json!({
        "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Provider", "metadata": {"namespace": "capz-system", "name": INVENTORY},
        "type": "InfrastructureProvider", "providerName": "azure", "version": "v1.26.0",
    });
    world
        .until("the kind to be served", async || {
            world.try_apply(upstreams.clone()).await.is_ok()
        })
        .await;
    world.restart_manager().await;
    let is_ours =
        async || inventory(world).await["version"] == concat!("v", env!("CARGO_PKG_VERSION"));
    world.until("our version", is_ours).await;
}
