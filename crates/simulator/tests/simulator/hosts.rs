//! Hosts, clouds and tokens.

use std::collections::BTreeMap;

use capz_simulator::{Cloud, Control, Filter, Login, Setting};
use serde_json::{Value, json};

use crate::client::{Answer, Client};
use crate::world::{GROUP, SUBSCRIPTION, VERSION, World, id, network};

const ARM: &str = "https://management.core.windows.net/";

fn direct() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .expect("a client")
}

#[tokio::test]
async fn the_proxy_refuses_every_other_host() {
    let world = World::new().await;
    // A listener of our own shows whether the proxy ever connects onwards.
    let elsewhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    let host = elsewhere.local_addr().unwrap().to_string();

    assert!(
        world
            .client
            .http
            .get(format!("https://{host}/"))
            .send()
            .await
            .is_err()
    );
    let plain = Answer::to(world.client.http.get(format!("http://{host}/control"))).await;
    assert_eq!(plain.refusal(), (403, "HostRefused"));
    assert!(elsewhere.accept().is_err());
    assert_eq!(world.control.refused_hosts().await.unwrap(), [host]);
}

#[tokio::test]
async fn each_cloud_has_its_own_resources_tokens_and_poll_urls() {
    let world = World::new().await;
    let mut government = Client::signed_in(&world.simulator, Cloud::UsGovernment).await;
    let group = format!("{GROUP}?{VERSION}");
    assert_eq!(
        Answer::to(government.request("GET", &group, &Value::Null))
            .await
            .status,
        404
    );

    world
        .control
        .in_cloud(Cloud::UsGovernment)
        .put(GROUP, json!({"location": "usgovvirginia"}))
        .await
        .unwrap();
    let hub = id("Network/virtualNetworks/hub");
    let accepted =
        Answer::to(government.request("PUT", &format!("{hub}?{VERSION}"), &network(&[]))).await;
    assert!(
        accepted.headers["azure-asyncoperation"]
            .starts_with("https://management.usgovcloudapi.net/")
    );
    assert_eq!(world.get(&hub).await.status, 404);
    let writes = world.control.writes(SUBSCRIPTION).await.unwrap();
    assert_eq!(
        writes.iter().map(|write| write.cloud).collect::<Vec<_>>(),
        [Cloud::UsGovernment]
    );

    government.token.clone_from(&world.client.token);
    let refused = Answer::to(government.request("GET", &group, &Value::Null)).await;
    assert_eq!(refused.refusal(), (401, "InvalidAuthenticationToken"));
}

#[tokio::test]
async fn arm_takes_only_unexpired_tokens_meant_for_it() {
    let mut world = World::new().await;
    world
        .set(Setting::TokenLifetime {
            client: "brief".into(),
            seconds: 0,
        })
        .await;
    let cases = [
        ("lasting", ARM, (200, "")),
        (
            "lasting",
            "https://vault.azure.net",
            (401, "InvalidAuthenticationTokenAudience"),
        ),
        ("brief", ARM, (401, "ExpiredAuthenticationToken")),
    ];
    for (client, audience, expected) in cases {
        let token =
            world.client.login(client, "secret", audience).await.body["access_token"].take();
        world.client.token = token.as_str().unwrap().to_owned();
        assert_eq!(world.get(GROUP).await.refusal(), expected);
    }
    world.client.token.push('A');
    assert_eq!(
        world.get(GROUP).await.refusal(),
        (401, "InvalidAuthenticationToken")
    );
}

#[tokio::test]
async fn discovery_leads_to_the_simulator_and_nowhere_else() {
    let world = World::new().await;
    let discover = |host: &str| {
        let question = [(
            "authorization_endpoint",
            format!("https://{host}/tenant/oauth2/v2.0/authorize"),
        )];
        Answer::to(
            world
                .client
                .http
                .get("https://login.microsoftonline.com/common/discovery/instance")
                .query(&question),
        )
    };
    let own = &BTreeMap::from_iter(world.simulator.environment())["AZURE_AUTHORITY_HOST"];
    let found = discover("127.0.0.1").await.body["tenant_discovery_endpoint"].take();
    assert_eq!(
        found,
        format!("{own}/tenant/v2.0/.well-known/openid-configuration")
    );
    assert_eq!(
        discover("login.invalid").await.body["error"],
        "invalid_instance"
    );
}

#[tokio::test]
async fn a_revoked_secret_is_refused_and_its_successor_is_not() {
    let world = World::new().await;
    world
        .set(Setting::Revoked {
            client: "App".into(),
            secret: Some("old".into()),
        })
        .await;
    let refused = world.client.login("app", "old", ARM).await;
    assert!(
        refused.body["error_description"]
            .as_str()
            .unwrap()
            .starts_with("AADSTS7000215")
    );
    assert_eq!(world.client.login("app", "new", ARM).await.status, 200);

    let seen = world.control.token_requests("app").await.unwrap();
    let seen: Vec<_> = seen
        .iter()
        .map(|request| (request.used("new"), request.granted))
        .collect();
    assert_eq!(seen, [(false, false), (true, true)]);
}

#[tokio::test]
async fn a_federated_login_is_listed_with_its_claims() {
    let world = World::new().await;
    let url = "https://login.microsoftonline.com/tenant/oauth2/v2.0/token";
    // The middle part of the first is {"sub":"pod"}.
    for assertion in ["e30.eyJzdWIiOiJwb2QifQ.c2ln", "opaque"] {
        let request = world.client.http.post(url).form(&[
            ("grant_type", "client_credentials"),
            ("client_id", "federated"),
            ("scope", &format!("{ARM}/.default")),
            (
                "client_assertion_type",
                "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            ),
            ("client_assertion", assertion),
        ]);
        assert_eq!(Answer::to(request).await.status, 200);
    }
    let seen = world.control.token_requests("federated").await.unwrap();
    let claims = Vec::from_iter(seen.into_iter().map(|request| request.claims));
    assert_eq!(claims, [json!({"sub": "pod"}), Value::Null]);
}

#[tokio::test]
async fn the_control_endpoint_gives_the_certificate_to_trust() {
    let world = World::new().await;
    let file = &BTreeMap::from_iter(world.simulator.environment())["SSL_CERT_FILE"];
    let published = std::fs::read_to_string(file).unwrap();
    assert_eq!(world.control.authority().await.unwrap(), published);
}

#[tokio::test]
async fn the_metadata_service_signs_in_a_managed_identity() {
    let mut world = World::new().await;
    let host =
        &BTreeMap::from_iter(world.simulator.environment())["AZURE_POD_IDENTITY_AUTHORITY_HOST"];
    let ask = || {
        direct()
            .get(format!("{host}/metadata/identity/oauth2/token"))
            .query(&[("resource", ARM), ("client_id", "node")])
    };
    assert_eq!(Answer::to(ask()).await.status, 400);

    let granted = Answer::to(ask().header("Metadata", "true")).await;
    world.client.token = granted.body["access_token"].as_str().unwrap().to_owned();
    assert_eq!(world.get(GROUP).await.status, 200);
    assert_eq!(
        world.control.token_requests("node").await.unwrap()[0].login,
        Login::ManagedIdentity
    );
}

#[tokio::test]
async fn an_api_server_can_ask_whether_a_token_is_for_aks() {
    let world = World::new().await;
    for (audience, expected) in [("6dae42f8-4368-4678-94ff-3960e28e3630", true), (ARM, false)] {
        let token = world.client.login("app", "secret", audience).await.body["access_token"].take();
        let review = direct()
            .post(world.control.token_review_url())
            .json(&json!({"spec": {"token": token}}));
        assert_eq!(
            Answer::to(review).await.body["status"]["authenticated"],
            expected
        );
    }
}

#[tokio::test]
async fn the_control_endpoint_is_found_by_its_folder_and_explains_a_bad_command() {
    let world = World::new().await;
    world.get(GROUP).await;
    let control = Control::connect(world.dir.path()).await.unwrap();
    assert_eq!(
        control.wait_for(Filter::under(GROUP)).await.unwrap().client,
        "tester"
    );

    let url = &BTreeMap::from_iter(world.simulator.environment())["CAPZ_SIMULATOR_CONTROL"];
    let misspelt = Answer::to(
        direct()
            .post(url)
            .json(&json!({"command": "requests", "filter": {"scop": ""}})),
    )
    .await;
    assert!(
        misspelt.body["error"]
            .as_str()
            .unwrap()
            .contains("unknown field `scop`")
    );
    let untyped = Answer::to(direct().post(url).body(r#"{"command": "refusedHosts"}"#)).await;
    assert!(
        untyped.body["error"]
            .as_str()
            .unwrap()
            .contains("Content-Type")
    );
}
