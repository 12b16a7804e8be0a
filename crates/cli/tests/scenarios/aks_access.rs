//! How an AKS cluster is reached: its endpoint, its kubeconfigs and their tokens.

use std::collections::BTreeSet;

use capz_harness::{AksApi, CLUSTER, World, on_both_apis};
use capz_simulator::{Call, Setting};
use serde_json::{Value, json};

const KUBECONFIG: &str = "fern-kubeconfig";

on_both_apis!(a_private_cluster_is_reached_by_its_private_name);

fn entra_only() -> Value {
    let admins = ["0b1d7e2a-5c44-4f0e-9d36-7a8c1e2f3b45"];
    json!({"aadProfile": {"managed": true, "adminGroupObjectIDs": admins}, "disableLocalAccounts": true})
}

async fn limit_tokens(world: &World, seconds: u32) {
    let client = world.client_id.clone();
    world
        .azure
        .set(Setting::TokenLifetime { client, seconds })
        .await
        .unwrap();
}

async fn user(world: &World, secret: &str) -> Value {
    let text = world.secret(secret, "value").await.unwrap();
    serde_saphyr::from_str::<Value>(&text).unwrap()["users"][0]["user"].take()
}

/// Waits for the token to be replaced twice, while the manager has nothing else to do.
async fn until_renewed(world: &World) {
    let mut tokens = BTreeSet::new();
    world
        .until("new tokens", async || {
            let user = user(world, KUBECONFIG).await;
            assert_eq!(user.get("exec"), None);
            tokens.insert(user["token"].as_str().unwrap().to_owned());
            tokens.len() == 3
        })
        .await;
}

#[tokio::test]
async fn without_local_accounts_the_kubeconfig_has_a_token_that_is_renewed() {
    let (mut world, api) = (World::with_nodes().await, AksApi::Managed);
    limit_tokens(&world, 4).await;
    world
        .apply(world.aks().set(api.control_plane(), CLUSTER, entra_only()))
        .await;
    world.until_ready(api.control_plane(), CLUSTER).await;
    assert_eq!(
        user(&world, "fern-kubeconfig-user").await["exec"]["command"],
        "kubelogin"
    );
    until_renewed(&world).await;

    // A long-lived token can only come from a renewal. The API server validates each token with Entra.
    limit_tokens(&world, 3600).await;
    until_lasting(&world).await;
    world.until_aks_ready().await;
    assert_eq!(world.nodes(CLUSTER).await.len(), 3);
    let client = world
        .sandbox
        .workload_client(&world.namespace, CLUSTER)
        .await
        .unwrap();
    let public =
        kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(client, "kube-public");
    world
        .until("cluster-info", async || {
            public.get("cluster-info").await.is_ok()
        })
        .await;

    let calls = world.requests(world.filter().call(Call::Post)).await;
    assert!(
        calls
            .iter()
            .all(|call| call.url.contains("listClusterUserCredential"))
    );
    world.assert_quiet().await;
}

async fn until_lasting(world: &World) {
    let issued = async || {
        let requests = world.azure.token_requests(&world.client_id).await.unwrap();
        requests
            .iter()
            .filter(|request| request.audience.starts_with("6dae42f8"))
            .count()
    };
    let before = issued().await;
    world
        .until("a token that lasts", async || issued().await > before)
        .await;
    world.until_idle().await;
}

#[tokio::test]
async fn an_embedded_cluster_gains_and_loses_its_local_accounts() {
    let (mut world, api) = (World::new().await, AksApi::Embedded);
    limit_tokens(&world, 2).await;
    world
        .apply(
            world
                .template(api.template())
                .set(api.control_plane(), CLUSTER, entra_only()),
        )
        .await;
    world.until_ready(api.control_plane(), CLUSTER).await;
    until_renewed(&world).await;
    limit_tokens(&world, 3600).await;
    until_lasting(&world).await;
    let with_token = user(&world, KUBECONFIG).await;

    for disabled in [false, true] {
        world
            .set(
                api.control_plane(),
                CLUSTER,
                json!({"disableLocalAccounts": disabled}),
            )
            .await;
        world.until_aks_ready().await;
        assert_eq!(user(&world, KUBECONFIG).await == with_token, disabled);
    }
    let secret = world.get("Secret", KUBECONFIG).await;
    assert_eq!(
        secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"],
        CLUSTER
    );
    let calls = world.requests(world.filter().call(Call::Post)).await;
    assert!(calls.iter().all(|call| call.status == 200), "{calls:?}");
    world.assert_quiet().await;
}

async fn a_private_cluster_is_reached_by_its_private_name(api: AksApi) {
    let world = World::new().await;
    let access = json!({"enablePrivateCluster": true, "enablePrivateClusterPublicFQDN": false});
    let fields = json!({"apiServerAccessProfile": access});
    world
        .create_aks(
            world
                .template(api.template())
                .set(api.control_plane(), CLUSTER, fields),
        )
        .await;

    let host = &world.resource(&world.aks_id()).await["properties"]["privateFQDN"];
    let has_endpoint =
        |cluster: &Value| cluster["spec"]["controlPlaneEndpoint"]["host"].is_string();
    let cluster = world.until_object("Cluster", CLUSTER, has_endpoint).await;
    assert_eq!(
        cluster["spec"]["controlPlaneEndpoint"],
        json!({"host": host, "port": 443})
    );
}
