//! Who signs in to which cloud, and what happens when Azure throttles.

use capz_harness::{CLUSTER, Objects, World, kind_and_name};
use capz_simulator::{Call, Cloud, Effect, Filter, Login, Setting};
use serde_json::{Value, json};

const IDENTITY: &str = "AzureClusterIdentity";
const CONTROL_PLANE: &str = "AzureManagedControlPlane";
const DENIED: &str = "NamespaceNotAllowedByIdentity";

fn client_secret(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"clientSecret": value}})
}

/// A further cluster, which signs in with the identity of `fern`.
pub(crate) fn sibling(world: &World, name: &str, variables: &[(&str, &str)]) -> Objects {
    let variables = [variables, &[("CLUSTER_NAME", name)]].concat();
    let shared = json!({"spec": {"identityRef": {"name": CLUSTER}}});
    let objects = world.template_with("aks.yaml", &variables);
    objects
        .without(IDENTITY, name)
        .edit(CONTROL_PLANE, name, shared)
}

#[tokio::test]
async fn a_changed_credential_is_used_without_a_restart() {
    let mut world = World::new().await;
    let by_secret = json!({"spec": {"type": "ServicePrincipal", "clientSecret": {"name": "login", "namespace": world.namespace}}});
    world
        .create_aks(
            world
                .aks()
                .edit(IDENTITY, CLUSTER, by_secret)
                .and(client_secret("old")),
        )
        .await;
    let last_login = async || {
        world
            .azure
            .token_requests(&world.client_id)
            .await
            .unwrap()
            .pop()
            .unwrap()
    };
    let derived = async |key| world.secret("fern-aso-secret", key).await;
    assert!(last_login().await.used("old"));

    world.apply(client_secret("new")).await;
    let revoked = Setting::Revoked {
        client: world.client_id.clone(),
        secret: Some("old".to_owned()),
    };
    world.azure.set(revoked).await.unwrap();
    let is_new = async || {
        last_login().await.used("new") && derived("AZURE_CLIENT_SECRET").await.unwrap() == "new"
    };
    world.until("the new secret to be used", is_new).await;

    // The type is immutable and the cluster has a finalizer on the identity, so the user removes that by
    // hand.
    world.delete(IDENTITY, CLUSTER).await;
    world
        .patch(IDENTITY, CLUSTER, json!({"metadata": {"finalizers": null}}))
        .await;
    world
        .apply(world.aks().find(IDENTITY, CLUSTER).clone())
        .await;
    let is_federated = async || {
        last_login().await.login == Login::Assertion
            && derived("AZURE_CLIENT_SECRET").await.is_none()
    };
    world
        .until("workload identity to be used", is_federated)
        .await;
    assert_eq!(derived("AUTH_MODE").await.unwrap(), "workloadidentity");

    world
        .patch("MachinePool", "fern-apps", json!({"spec": {"replicas": 3}}))
        .await;
    world.until_pool_has("fern-apps", 3).await;
    let logins = world.azure.token_requests(&world.client_id).await.unwrap();
    assert_eq!(
        Vec::from_iter(logins.iter().map(|login| login.granted)),
        [true; 3]
    );
    world.assert_quiet().await;
}

#[tokio::test]
async fn an_identity_serves_only_the_namespaces_that_it_admits() {
    let (red, mut blue) = (World::new().await, World::new().await);
    blue.client_id = red.client_id.clone();
    let admit = async |allowed: Value| {
        for allowed in [Value::Null, allowed] {
            red.patch(
                IDENTITY,
                CLUSTER,
                json!({"spec": {"allowedNamespaces": allowed}}),
            )
            .await;
        }
    };
    let borrowed = json!({"spec": {"identityRef": {"namespace": red.namespace}}});
    let closed = json!({"spec": {"allowedNamespaces": null}});
    red.apply(red.aks().edit(IDENTITY, CLUSTER, closed)).await;
    blue.apply(
        blue.aks()
            .without(IDENTITY, CLUSTER)
            .edit(CONTROL_PLANE, CLUSTER, borrowed),
    )
    .await;
    let logins = async || {
        red.azure
            .token_requests(&red.client_id)
            .await
            .unwrap()
            .len()
    };

    red.until_reason(CONTROL_PLANE, CLUSTER, DENIED).await;
    let message = blue.until_reason(CONTROL_PLANE, CLUSTER, DENIED).await;
    assert!(message.contains("spec.allowedNamespaces"), "{message}");
    assert_eq!(logins().await, 0);

    admit(json!({"list": [red.namespace]})).await;
    red.until_aks_ready().await;
    blue.until_idle().await;
    blue.until_reason(CONTROL_PLANE, CLUSTER, DENIED).await;
    assert_eq!(logins().await, 1, "red's manager alone signs in");
    assert_eq!(blue.requests(blue.filter()).await.len(), 0);
    assert_eq!(blue.get("Secret", "fern-aso-secret").await, Value::Null);

    admit(json!({})).await;
    blue.until_aks_ready().await;
    red.until_aks_ready().await;
}

#[tokio::test]
async fn a_deleted_identity_lingers_until_its_last_cluster_has_gone() {
    let world = World::new().await;
    world
        .create_aks(world.aks().and(sibling(&world, "moss", &[])))
        .await;

    for object in world.aks().0 {
        let [kind, name] = kind_and_name(&object);
        // The Cluster's deletion may have taken some of the others already.
        if let Err(refusal) = world.try_delete(kind, name).await {
            assert!(refusal.contains("not found"), "{refusal}");
        }
    }
    world.until_gone("Cluster", CLUSTER).await;
    assert_eq!(world.resource(&world.group(CLUSTER)).await, Value::Null);
    assert!(world.get(IDENTITY, CLUSTER).await["metadata"]["deletionTimestamp"].is_string());

    world.delete_cluster("moss").await;
    world.until_gone(IDENTITY, CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn each_cluster_talks_to_its_own_cloud_alone() {
    let mut world = World::new().await;
    let government = json!({"spec": {"azureEnvironment": "AzureUSGovernmentCloud"}});
    let gov = sibling(&world, "gov", &[("AZURE_LOCATION", "usgovvirginia")]);
    world
        .create_aks(world.aks().and(gov.edit(CONTROL_PLANE, "gov", government)))
        .await;
    world.assert_quiet().await;
    let plan = format!("plan --from-cluster --live -n {}", world.namespace);
    let refusal = world.capz_with_azure(&plan).await.stderr;
    assert!(refusal.contains("--live reads one cloud"), "{refusal}");
    world.delete_cluster("gov").await;

    let requests = world.requests(world.filter()).await;
    for request in &requests {
        let is_for_gov = ["/resourcegroups/gov", "/resourcegroups/mc_gov_"]
            .iter()
            .any(|part| request.id.to_lowercase().contains(part));
        assert_eq!(
            request.cloud == Cloud::UsGovernment,
            is_for_gov,
            "{}",
            request.url
        );
    }
    let created = world.requests(world.filter().call(Call::Put).in_cloud(Cloud::UsGovernment));
    assert_eq!(created.await.len(), 4);
    for login in world.azure.token_requests(&world.client_id).await.unwrap() {
        assert_eq!(
            login.cloud == Cloud::UsGovernment,
            login.audience.contains("usgov"),
            "{}",
            login.audience
        );
    }
}

#[tokio::test]
async fn a_throttled_subscription_slows_no_other() {
    let world = throttled_for(3600).await;
    let other = uuid::Uuid::new_v4().to_string();
    let variables = [("AZURE_SUBSCRIPTION_ID", other.as_str())];
    world.apply(sibling(&world, "other", &variables)).await;
    world.until_ready("AzureManagedControlPlane", "other").await;
    for kind in [world.filter().call(Call::Poll), world.filter().writes()] {
        assert_eq!(world.requests(kind).await.last().unwrap().status, 429);
    }
}

/// Throttles the polls of one cluster and then the writes of another, with nothing else in flight.
async fn throttled_for(seconds: u64) -> World {
    let world = World::new().await;
    let throttle = async |filter: Filter| {
        let injected = world
            .azure
            .inject_once(filter, Effect::Throttle { seconds });
        injected.await.unwrap()
    };
    let polls = throttle(world.filter().call(Call::Poll)).await;
    world.apply(world.aks()).await;
    polls.reached().await.unwrap();
    let writes = throttle(world.filter().writes()).await;
    world.apply(sibling(&world, "fern1", &[])).await;
    writes.reached().await.unwrap();
    world.until_idle().await;
    world
}

#[tokio::test]
async fn a_throttled_subscription_is_left_alone() {
    const SECONDS: u64 = 30;
    let world = throttled_for(SECONDS).await;
    for name in ["fern2", "fern3", "fern4"] {
        world.apply(sibling(&world, name, &[])).await;
    }
    world.until_aks_ready().await;

    for kind in [world.filter().call(Call::Poll), world.filter().writes()] {
        let calls = world.requests(kind).await;
        let throttled = calls.iter().position(|call| call.status == 429).unwrap();
        let [refused, next] = [&calls[throttled], &calls[throttled + 1]];
        assert!(
            next.time.duration_since(refused.time).as_secs() >= SECONDS as i64,
            "{}",
            next.url
        );
    }
    assert_eq!(
        world.writes().await.len(),
        5 * 4 + 1,
        "only the refused write is repeated"
    );
}
