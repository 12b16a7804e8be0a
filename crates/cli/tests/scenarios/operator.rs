//! The built-in service operator, on objects that users write themselves.

use std::collections::BTreeSet;

use capz_api::aso::{self, annotation};
use capz_harness::{CLUSTER, Objects, Setup, World, kind_and_name};
use serde_json::{Value, json};

fn policy(name: &str) -> Value {
    json!({annotation::RECONCILE_POLICY: name})
}

#[tokio::test]
async fn every_kind_is_created_exports_its_values_and_goes_with_its_group() {
    let mut world = World::new().await;
    let objects = world.yaml(include_str!("fixtures/every-kind.yaml"));
    let names = objects.0.iter().filter(|object| object["kind"] != "Secret");
    let names = Vec::from_iter(names.map(kind_and_name));
    let kinds = BTreeSet::from_iter(names.iter().map(|[kind, _]| *kind));
    // A private link service needs a load balancer, which is no kind of ours. `private_links` has it.
    let others = aso::KINDS
        .iter()
        .map(|kind| kind.name)
        .filter(|it| *it != "PrivateLinkService");
    assert_eq!(kinds, BTreeSet::from_iter(others));

    world
        .apply(
            objects
                .clone()
                .and(world.credential("aso-credential", Some("s"))),
        )
        .await;
    for [kind, name] in &names {
        world.until_ready(kind, name).await;
    }
    assert_eq!(
        world.writes().await.len(),
        names.len(),
        "{:?}",
        world.writes().await
    );

    let cluster = world.resource(&world.aks_id()).await["properties"].clone();
    let facts = world.get("ConfigMap", "facts-of-fern").await["data"].clone();
    assert_eq!(
        facts["server"],
        format!("https://{}", cluster["fqdn"].as_str().unwrap())
    );
    let federated = &world.bodies("federatedIdentityCredentials").await[0];
    assert_eq!(
        federated["properties"]["issuer"],
        cluster["oidcIssuerProfile"]["issuerURL"]
    );
    let address = world.get("ConfigMap", "facts-of-blobs").await["data"]["address"].to_string();
    assert!(address.contains("10.8.0."), "{address}");
    assert!(
        world
            .secret("access-to-fern", "admin")
            .await
            .unwrap()
            .contains("clusters")
    );
    world.assert_quiet().await;

    // A rotated secret is a difference, although Azure never shows it.
    let rotated = json!({"stringData": {"password": "Rotated-9-password"}});
    world.patch("Secret", "windows", rotated).await;
    let arrived = async || {
        let (path, value) = (
            "properties.windowsProfile.adminPassword",
            json!("Rotated-9-password"),
        );
        world
            .azure
            .received_secret(world.aks_id(), path, value)
            .await
            .unwrap()
    };
    world.until("the new password", arrived).await;

    world.delete("ResourceGroup", "fern").await;
    for [kind, name] in &names {
        world.until_gone(kind, name).await;
    }
    assert_eq!(world.resources().await, [""; 0]);
    world.until_gone("Secret", "access-to-fern").await;
}

#[tokio::test]
async fn the_policy_decides_what_is_written_and_deleted() {
    let mut world = World::watchful().await;
    let theirs = json!({"location": "westeurope", "tags": {"owner": "them"}});
    world
        .azure
        .put(world.group("skipped"), theirs)
        .await
        .unwrap();
    let groups = [
        ("managed", "manage"),
        ("detached", "detach-on-delete"),
        ("skipped", "skip"),
        ("missing", "skip"),
    ];
    let mut objects = Objects::from(world.credential("aso-credential", Some("s")));
    for (name, wanted) in groups {
        let tagged = json!({"spec": {"tags": {"owner": "us"}}});
        objects = objects
            .and(world.resource_group(name, policy(wanted)))
            .edit("ResourceGroup", name, tagged);
    }
    world.apply(objects).await;
    world
        .until_reason("ResourceGroup", "missing", "AzureResourceNotFound")
        .await;
    let skipped = world.until_ready("ResourceGroup", "skipped").await;
    assert_eq!(skipped["status"]["tags"]["owner"], "them");
    world.until_ready("ResourceGroup", "detached").await;
    world.until_ready("ResourceGroup", "managed").await;

    let drift = json!({"tags": {"owner": "someone", "cost": "77"}});
    world
        .azure
        .edit(world.group("managed"), drift)
        .await
        .unwrap();
    let is_corrected = |group: &Value| group["tags"] == json!({"owner": "us", "cost": "77"});
    world
        .until_resource(&world.group("managed"), is_corrected)
        .await;
    world.assert_quiet().await;

    for (name, _) in groups {
        world.delete("ResourceGroup", name).await;
        world.until_gone("ResourceGroup", name).await;
    }
    assert_eq!(
        world.resources().await,
        [world.group("detached"), world.group("skipped")]
    );
    assert_eq!(world.writes().await.len(), 4, "{:?}", world.writes().await);
}

#[tokio::test]
async fn a_write_of_a_parent_keeps_its_children() {
    let mut world = World::new().await;
    let id = |rest: &str| world.id("net", &format!("Microsoft.Network/{rest}"));
    let located = |properties: Value| json!({"location": "westeurope", "properties": properties});
    let subnet =
        |name: &str, range: &str| json!({"name": name, "properties": {"addressPrefix": range}});
    let route = |name: &str, range: &str| json!({"name": name, "properties": {"addressPrefix": range, "nextHopType": "Internet"}});
    let (hub, table) = (id("virtualNetworks/hub"), id("routeTables/routes"));
    let subnets = [subnet("a", "10.8.0.0/24"), subnet("b", "10.8.1.0/24")];
    let user =
        json!([{"name": "first", "properties": {"subnet": {"id": format!("{hub}/subnets/a")}}}]);
    for (id, body) in [
        (world.group("net"), json!({"location": "westeurope"})),
        (
            hub.clone(),
            located(
                json!({"addressSpace": {"addressPrefixes": ["10.8.0.0/16"]}, "subnets": subnets}),
            ),
        ),
        (
            id("networkInterfaces/user"),
            located(json!({"ipConfigurations": user})),
        ),
        (
            table.clone(),
            located(json!({"routes": [route("one", "1.0.0.0/8"), route("two", "2.0.0.0/8")]})),
        ),
    ] {
        world.azure.put(id, body).await.unwrap();
    }
    let before = world.resources().await;

    // The second round is a rebuilt management cluster: new objects, with no record of the first.
    for round in ["first", "second"] {
        let parent = |kind: &str, name: &str| {
            json!({
                "apiVersion": "network.azure.com/v1api20201101",
                "kind": kind,
                "metadata": {"name": name, "annotations": policy("detach-on-delete")},
                "spec": {"owner": {"armId": world.group("net")}, "location": "westeurope", "tags": {"round": round}},
            })
        };
        let range = json!({"spec": {"addressSpace": {"addressPrefixes": ["10.8.0.0/16"]}}});
        let objects = Objects(vec![
            parent("VirtualNetwork", "hub"),
            parent("RouteTable", "routes"),
        ]);
        let objects = objects.edit("VirtualNetwork", "hub", range);
        world
            .apply(objects.and(world.credential("aso-credential", Some("s"))))
            .await;
        let parents = [
            ("VirtualNetwork", "hub", &hub),
            ("RouteTable", "routes", &table),
        ];
        for (kind, name, id) in parents {
            world.until_ready(kind, name).await;
            assert_eq!(world.resource(id).await["tags"]["round"], round);
        }
        assert_eq!(world.resources().await, before);
        world.assert_quiet().await;
        for (kind, name, _) in parents {
            world.delete(kind, name).await;
            world.until_gone(kind, name).await;
        }
    }
    assert_eq!(world.writes().await.len(), 4);
}

#[tokio::test]
async fn a_very_large_answer_makes_no_large_object() {
    let mut world = World::new().await;
    world.create_aks(world.aks()).await;
    let subnet = world.id(
        CLUSTER,
        "Microsoft.Network/virtualNetworks/fern/subnets/fern",
    );
    let interface = "Microsoft.Compute/virtualMachineScaleSets/aks-apps-12345678-vmss/virtualMachines/0/networkInterfaces/aks-apps-12345678-vmss";
    let address = |n| json!({"id": format!("{}/ipConfigurations/ipconfig{n}", world.id("MC_fern_fern_westeurope", interface))});
    let addresses = Vec::from_iter((0..15_000).map(address));
    let answer = world.azure.edit(
        &subnet,
        json!({"properties": {"ipConfigurations": addresses}}),
    );
    assert!(answer.await.unwrap().to_string().len() > 3_500_000);

    let seen = world.requests(world.filter()).await.last().unwrap().number;
    world.restart_manager().await;
    world
        .azure
        .wait_for(capz_simulator::Filter::under(&subnet).after(seen))
        .await
        .unwrap();
    world
        .patch("MachinePool", "fern-apps", json!({"spec": {"replicas": 3}}))
        .await;
    world.until_pool_has("fern-apps", 3).await;
    world.until_idle().await;
    let stored = world
        .until_ready("VirtualNetworksSubnet", "fern-fern")
        .await
        .to_string();
    assert!(stored.len() < 100_000, "{} bytes", stored.len());
    assert_eq!(world.bodies("subnets").await.len(), 1);
}

#[tokio::test]
async fn a_namespace_cannot_help_itself_to_the_managers_identity() {
    let mut world = World::new().await;
    let objects = Objects::from(world.credential("aso-credential", None));
    world
        .apply(objects.and(world.resource_group("first", json!({}))))
        .await;
    let message = world
        .until_reason("ResourceGroup", "first", "NamespaceNotAllowedByIdentity")
        .await;
    assert!(
        message.contains("--unrestricted-manager-identity"),
        "{message}"
    );
    assert_eq!(
        world
            .azure
            .token_requests(&world.client_id)
            .await
            .unwrap()
            .len(),
        0
    );

    world
        .apply(world.aks().find("AzureClusterIdentity", CLUSTER).clone())
        .await;
    world.until_ready("ResourceGroup", "first").await;

    world.delete("AzureClusterIdentity", CLUSTER).await;
    world
        .until_reason("ResourceGroup", "first", "NamespaceNotAllowedByIdentity")
        .await;
    world
        .restart_manager_with(&["--unrestricted-manager-identity"])
        .await;
    world.until_ready("ResourceGroup", "first").await;
}

/// These objects affect every namespace, so the tests share a sandbox of their own.
#[tokio::test]
async fn the_global_credential_and_another_operator() {
    let setup = Setup {
        alone: true,
        ..Setup::default()
    };
    let mut world = World::with(setup).await;
    the_nearest_credential_is_used(&world).await;
    ours_stands_down_while_another_operator_runs(&world).await;
    a_kind_is_served_by_the_operator_whose_crd_it_is(&mut world).await;

    world
        .restart_manager_with(&["--service-operator=external"])
        .await;
    world.apply(world.aks()).await;
    let group = world
        .until_object("ResourceGroup", CLUSTER, Value::is_object)
        .await;
    world.until_idle().await;
    assert_eq!(group["metadata"]["finalizers"], Value::Null);
    assert_eq!(
        world.get("ResourceGroup", CLUSTER).await["status"],
        Value::Null
    );
    a_kubeconfig_is_published_while_a_kind_cannot_be_listed(&mut world).await;
}

async fn a_kubeconfig_is_published_while_a_kind_cannot_be_listed(world: &mut World) {
    world.restart_manager_with(&[]).await;
    world.until_aks_ready().await;

    let role = world.get("ClusterRole", "capz-base-manager-role").await;
    let rules = role["rules"].to_string().replace("fleetsmembers", "others");
    let patch = json!({"rules": rules.parse::<Value>().unwrap()});
    world
        .patch("ClusterRole", "capz-base-manager-role", patch)
        .await;
    let lacks_right = |role: &Value| !role["rules"].to_string().contains("fleetsmembers");
    world
        .until_object("ClusterRole", "capz-manager-role", lacks_right)
        .await;

    world.manager.kill();
    world.delete("Secret", "fern-kubeconfig").await;
    world
        .restart_manager_with(&["--service-operator=external"])
        .await;
    world
        .until_object("Secret", "fern-kubeconfig", Value::is_object)
        .await;
    world
        .until_message("AzureManagedControlPlane", CLUSTER, "FleetsMember")
        .await;
}

async fn the_nearest_credential_is_used(world: &World) {
    let mut global = world.credential("aso-controller-settings", Some("global"));
    global["metadata"]["namespace"] = json!("capz-system");
    let named = json!({annotation::CREDENTIAL_FROM: "own"});
    world.apply(world.resource_group("global", json!({}))).await;
    world
        .until_message(
            "ResourceGroup",
            "global",
            "create the Secret aso-credential",
        )
        .await;

    for (secret, group, annotations) in [
        (global, "global", json!({})),
        (
            world.credential("aso-credential", Some("namespace")),
            "namespace",
            json!({}),
        ),
        (world.credential("own", Some("object")), "object", named),
    ] {
        world.apply(secret).await;
        world.until_idle().await;
        world.apply(world.resource_group(group, annotations)).await;
        world.until_ready("ResourceGroup", group).await;
        let logins = world.azure.token_requests(&world.client_id).await.unwrap();
        assert!(
            logins.iter().any(|login| login.used(group)),
            "the {group} credential"
        );
    }
}

async fn ours_stands_down_while_another_operator_runs(world: &World) {
    let name = "controllers-leader-election-azinfra-generated";
    let now = format!("{:.6}", jiff::Timestamp::now());
    let mut lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name},
        "spec": {"holderIdentity": "theirs", "leaseDurationSeconds": 3600, "renewTime": now},
    });
    // This one is a tenant's, and stays to the end without any effect.
    world.apply(lease.clone()).await;
    lease["metadata"]["namespace"] = json!("capz-system");
    world.apply(lease.clone()).await;
    let has_said = async || world.manager_log().contains("--service-operator external");
    world.until("the notice", has_said).await;

    // The annotations that the other operator leaves when it is stopped in the middle of a write.
    let left = json!({
        annotation::RESOURCE_ID: world.group("left"),
        annotation::OPERATOR_NAMESPACE: "azureserviceoperator-system",
        annotation::POLLER_RESUME_TOKEN: "{}",
    });
    let writes = world.writes().await.len();
    world.apply(world.resource_group("left", left)).await;
    world.until_idle().await;
    assert_eq!(
        world.get("ResourceGroup", "left").await["status"],
        Value::Null
    );

    world
        .azure
        .put(world.group("left"), json!({"location": "westeurope"}))
        .await
        .unwrap();
    lease["spec"]["holderIdentity"] = json!("");
    world.apply(lease).await;
    world.until_ready("ResourceGroup", "left").await;
    assert_eq!(world.writes().await.len(), writes);
}

async fn a_kind_is_served_by_the_operator_whose_crd_it_is(world: &mut World) {
    let give_to = async |world: &mut World, operator: &str| {
        let patch = json!({"metadata": {"labels": {aso::label::SERVED_BY: operator}}});
        world
            .patch(
                "CustomResourceDefinition",
                "routetables.network.azure.com",
                patch,
            )
            .await;
        let has_ended = async || world.manager_log().contains("must start again");
        if operator == aso::label::ASO {
            world.until("the manager to end", has_ended).await;
        }
        world.restart_manager().await;
    };
    give_to(world, aso::label::ASO).await;
    let of_kind = |kind: &str| {
        let spec = json!({"location": "westeurope", "owner": {"name": "left"}});
        json!({"apiVersion": "network.azure.com/v1api20240301", "kind": kind, "metadata": {"name": "a"}, "spec": spec})
    };
    world
        .apply(Objects(
            ["RouteTable", "NetworkSecurityGroup"].map(of_kind).into(),
        ))
        .await;
    world.until_ready("NetworkSecurityGroup", "a").await;
    world.until_idle().await;
    let theirs = world.get("RouteTable", "a").await;
    assert_eq!(
        [&theirs["status"], &theirs["metadata"]["finalizers"]],
        [&Value::Null; 2]
    );

    give_to(world, aso::label::BUILT_IN).await;
    world.until_ready("RouteTable", "a").await;
}
