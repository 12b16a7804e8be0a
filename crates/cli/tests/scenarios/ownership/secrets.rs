//! Secrets stay where they are, and nodes get no more access than they need.

use capz_api::names::annotation::ALLOWED_NAMESPACES;
use capz_harness::{CLUSTER, Objects, Ran, World};
use serde_json::{Value, json};

use super::CONTROL_PLANE;

const PASSWORD: &str = "hunter2-of-another-team";

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

async fn has_password<M>(world: &World<M>) -> bool {
    let mut found = json!(world.everything().await)
        .to_string()
        .contains(PASSWORD);
    for secret in world.list("Secret").await {
        for key in secret["data"]
            .as_object()
            .into_iter()
            .flat_map(|data| data.keys())
        {
            found |= world
                .secret(secret["metadata"]["name"].as_str().unwrap(), key)
                .await
                .unwrap()
                .contains(PASSWORD);
        }
    }
    found
}

#[tokio::test]
async fn an_identity_needs_permission_for_a_secret_of_another_namespace() {
    let world = World::new().await;
    let other = world.neighbour().await;
    other
        .apply(secret("login", json!({"clientSecret": PASSWORD})))
        .await;
    let identity = json!({"spec": {"type": "ServicePrincipal", "clientSecret": {"name": "login", "namespace": other.namespace}}});
    world
        .apply(
            world
                .bare_cluster(json!({}))
                .edit("AzureClusterIdentity", CLUSTER, identity),
        )
        .await;
    let message = world
        .until_reason("AzureCluster", CLUSTER, "SecretNotAllowed")
        .await;
    assert!(
        message.ends_with(&format!("{ALLOWED_NAMESPACES}={}", world.namespace)),
        "{message}"
    );
    assert!(!has_password(&world).await);
    let preflight = Ran::of(&mut world.command("preflight")).await;
    assert!(
        preflight
            .stdout
            .contains(&format!("AzureClusterIdentity {}/fern", world.namespace)),
        "{}",
        preflight.stdout
    );

    // A cluster keeps using a copy of the secret that upstream or an earlier release made.
    let mut copy = secret(
        "fern-aso-secret",
        json!({"AZURE_CLIENT_ID": world.client_id, "AZURE_CLIENT_SECRET": PASSWORD}),
    );
    copy["metadata"]["labels"] = json!({CLUSTER: "owned"});
    world.apply(copy).await;
    let ready = world.until_ready("AzureCluster", CLUSTER).await;
    assert_eq!(
        capz_harness::condition(&ready, "CredentialUpToDate")["reason"],
        "SecretNotAllowed"
    );

    other
        .annotate(
            "Namespace",
            &other.namespace,
            ALLOWED_NAMESPACES,
            Some(&format!("a, {}", world.namespace)),
        )
        .await;
    world
        .until("the copy to go", async || !has_password(&world).await)
        .await;
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn the_secret_of_a_central_identity_is_not_copied() {
    let world = World::new().await;
    let central = world.neighbour().await;
    let mut objects = world.bare_cluster(json!({"identityRef": {"namespace": central.namespace}}));
    let mut identity = objects.0.remove(0);
    let patch = json!({"metadata": {"namespace": central.namespace}, "spec": {"type": "ServicePrincipal", "clientSecret": {"name": "login"}}});
    json_patch::merge(&mut identity, &patch);
    central
        .apply(Objects(vec![
            secret("login", json!({"clientSecret": PASSWORD})),
            identity,
        ]))
        .await;
    world
        .apply(objects.and(world.worker("one", json!({}))))
        .await;
    let machine = world.until_ready("AzureMachine", "one").await;
    assert_eq!(
        capz_harness::condition(&machine, "CloudProviderConfigReady")["reason"],
        "SecretNotAllowed"
    );
    assert!(!has_password(&world).await);

    // Nodes without an identity of their own need it, and get it where that is allowed.
    central
        .annotate("Secret", "login", ALLOWED_NAMESPACES, Some("*"))
        .await;
    world
        .until("azure.json", async || {
            world.secret("one-azure-json", "azure.json").await.is_some()
        })
        .await;
    assert_eq!(
        world.secret("fern-aso-secret", "AZURE_CLIENT_SECRET").await,
        None
    );
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_proxys_password_is_in_no_plan_status_or_record() {
    let mut world = World::new().await;
    let address = format!("http://user:{PASSWORD}@proxy.example:3128");
    let proxy = json!({"httpProxyConfig": {"httpProxy": address, "httpsProxy": address}});
    world.save_objects("new.json", &world.aks());
    world
        .create_aks(world.aks().set(CONTROL_PLANE, CLUSTER, proxy.clone()))
        .await;
    assert_eq!(
        world.resource(&world.aks_id()).await["properties"]["httpProxyConfig"]["httpProxy"],
        address
    );
    let mut object = world.get("ManagedCluster", CLUSTER).await;
    object["spec"].take();
    assert!(!object.to_string().contains(PASSWORD), "{object}");
    world.assert_quiet().await;

    let tagged = json!({"additionalTags": {"team": "red"}});
    world.save_objects(
        "plain.json",
        &world.aks().set(CONTROL_PLANE, CLUSTER, tagged),
    );
    world.save_objects(
        "proxy.json",
        &world.aks().set(CONTROL_PLANE, CLUSTER, proxy),
    );
    for form in ["text", "json", "markdown"] {
        for input in [
            "-f proxy.json",
            "-f plain.json --live",
            "-f plain.json --from proxy.json",
        ] {
            let ran = world
                .capz_with_azure(&format!("plan {input} -o {form}"))
                .await;
            assert!(
                ran.stdout.contains("managedClusters")
                    && !(ran.stdout + &ran.stderr).contains(PASSWORD),
                "{input} {form}"
            );
        }
    }
}

#[tokio::test]
async fn a_new_cluster_admits_ssh_from_its_network_and_gives_nodes_a_role_on_its_groups() {
    let world = World::new().await;
    let cluster = world.bare_cluster(json!({"networkSpec": {"vnet": {"resourceGroup": "net"}}}));
    let identity = json!({"identity": "SystemAssigned"});
    world
        .apply(
            cluster
                .and(world.worker("one", identity.clone()))
                .and(world.control_plane_for_real_core(CLUSTER))
                .and(world.scale_set_pool("pool", 1, identity)),
        )
        .await;
    world.until_ready("AzureMachine", "one").await;
    world.until_scale_set_has("pool", 1).await;
    let group = world
        .resource(&world.network_id("net", "networkSecurityGroups/fern-controlplane-nsg"))
        .await;
    let mut rules = group["properties"]["securityRules"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| &rule["properties"]);
    assert_eq!(
        rules
            .find(|rule| rule["destinationPortRange"] == "22")
            .unwrap()["sourceAddressPrefix"],
        "VirtualNetwork"
    );
    let roles = world.requests(world.puts("roleAssignments")).await;
    let mut scopes = Vec::from_iter(
        roles
            .iter()
            .map(|role| role.id.split_once("/providers/").unwrap().0),
    );
    scopes.sort();
    assert_eq!(
        scopes,
        [CLUSTER, CLUSTER, "net", "net"].map(|name| world.group(name))
    );
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, [""; 0]);
}
