//! `capz adopt`: a cluster that was made by other means comes under the manager, unchanged.

use capz_harness::{CLUSTER, Objects, World, kind_and_name, promised};
use serde_json::json;

const NAME: &str = "old-fern";

#[tokio::test]
async fn applying_and_deleting_what_adopt_prints_writes_nothing() {
    let mut world = World::new().await;
    let place = json!({"location": "westeurope"});
    let id = |rest: &str| world.id("Legacy", rest);
    let cluster = id("Microsoft.ContainerService/managedClusters/Old_Fern");
    let identity = id("Microsoft.ManagedIdentity/userAssignedIdentities/aks");
    let network = id("Microsoft.Network/virtualNetworks/corp");
    let subnet = format!("{network}/subnets/nodes");
    let pool = |name: &str| format!("{cluster}/agentPools/{name}");
    let resources = [
        (world.group("Legacy"), place.clone()),
        (identity.clone(), place),
        (
            network,
            json!({"location": "westeurope", "properties": {"addressSpace": {"addressPrefixes": ["10.8.0.0/16"]}}}),
        ),
        (
            subnet.clone(),
            json!({"properties": {"addressPrefix": "10.8.0.0/20"}}),
        ),
        (
            cluster.clone(),
            json!({
                "location": "westeurope",
                "tags": {"on": "no", "cost": "0644", "shell": "${HOME} $$", "note": "a: b # ø"},
                "identity": {"type": "UserAssigned", "userAssignedIdentities": {identity: {}}},
                "properties": {
                    "dnsPrefix": "old",
                    "kubernetesVersion": "1.34",
                    "addonProfiles": {"azurepolicy": {"enabled": true}},
                    "windowsProfile": {"adminUsername": "admin1", "adminPassword": "hunter2-Hunter2!"},
                    "httpProxyConfig": {"httpProxy": "http://me:hunter2@proxy.example:3128/"},
                    "agentPoolProfiles": [{"name": "sys", "mode": "System", "count": 2, "vmSize": "Standard_D2s_v3", "vnetSubnetID": subnet}],
                },
            }),
        ),
        (
            pool("spot"),
            json!({"properties": {
                "count": 1, "vmSize": "Standard_D2s_v3", "vnetSubnetID": subnet, "scaleSetPriority": "Spot",
                "enableAutoScaling": true, "minCount": 1, "maxCount": 6, "availabilityZones": ["1", "2"],
                "nodeLabels": {"tier": "gold"}, "nodeTaints": ["batch=yes:NoSchedule"],
            }}),
        ),
    ];
    for (id, body) in resources {
        world.azure.put(id, body).await.unwrap();
    }
    world.azure.autoscale(pool("spot"), 5).await.unwrap();
    let before = world.azure.resources(&world.subscription).await.unwrap();

    let ran = world
        .capz_with_azure(&format!("adopt {cluster} --credential-from azure"))
        .await;
    assert!(
        ran.stderr.contains("httpProxy is left out"),
        "{}",
        ran.stderr
    );
    let manifests = ran.text();
    assert!(!manifests.contains("hunter2"));
    // The hash covers IDs, and so the subscription.
    let lines = manifests.lines().map(|line| {
        line.split_once("as-found: ")
            .map_or(line.to_owned(), |it| format!("{}as-found: HASH", it.0))
    });
    let masked = Vec::from_iter(lines).join("\n");
    insta::assert_snapshot!(masked.replace(&world.subscription, "SUB"));
    world.save("adopted.yaml", &manifests);
    let plan = world
        .capz_with_azure("plan -f adopted.yaml --live --detailed-exitcode")
        .await;
    assert!(plan.text().starts_with("Plan: no changes."));

    let credential = world.credential("azure", Some("anything"));
    world.apply(world.yaml(&manifests).and(credential)).await;
    world.until_ready("AzureASOManagedControlPlane", NAME).await;
    world.until_pool_has("old-fern-sys", 2).await;
    world.until_pool_has("old-fern-spot", 5).await;
    world.assert_quiet().await;

    world.delete_cluster(NAME).await;
    world.until_gone("ManagedCluster", NAME).await;
    assert_eq!(world.writes().await, [""; 0]);
    let after = world.azure.resources(&world.subscription).await.unwrap();
    assert_eq!(json!(before), json!(after));

    let absent = world.capz_with_azure(&format!("adopt {cluster}2")).await;
    assert_eq!((absent.status, absent.stdout.as_str()), (Some(1), ""));
    assert!(
        absent.stderr.contains("Old_Fern2 does not exist"),
        "{}",
        absent.stderr
    );
    let wrong = world.capz_with_azure(&format!("adopt {subnet}")).await;
    assert_eq!(wrong.status, Some(2));
}

#[tokio::test]
async fn what_changes_between_adopt_and_apply_stays_until_the_manifests_change_it() {
    let mut world = World::new().await;
    world.provide(&world.group(CLUSTER), json!({})).await;
    world.plant_aks(&world.aks_id(), None).await;
    let printed = world
        .capz_with_azure(&format!("adopt {}", world.aks_id()))
        .await;
    let objects = world.yaml(&printed.text());
    let (pool, resized) = (world.pool_id("theirs"), json!({"properties": {"count": 4}}));
    world.azure.edit(&pool, resized).await.unwrap();
    world
        .azure
        .edit(
            world.aks_id(),
            json!({"sku": {"name": "Base", "tier": "Standard"}}),
        )
        .await
        .unwrap();
    world
        .apply(world.credential("aso-credential", Some("anything")))
        .await;
    world.save_objects("new.json", &objects);
    let from_cluster = format!("--from-cluster --live -n {}", world.namespace);
    assert_eq!(promised(&world.plan(&from_cluster).await), [""; 0]);

    world.apply(objects.clone()).await;
    world
        .until_ready("AzureASOManagedMachinePool", "fern-theirs")
        .await;
    world.assert_quiet().await;
    assert_eq!(world.writes().await, [""; 0]);

    world
        .apply(objects.set("MachinePool", "fern-theirs", json!({"replicas": 2})))
        .await;
    world.until_property(&pool, "count", json!(2)).await;
    world.until_idle().await;
    assert_eq!(world.writes().await, ["PUT agentPools/theirs"]);
}

#[tokio::test]
async fn a_subscription_is_adopted_without_the_clusters_that_are_managed_already() {
    let mut world = World::new().await;
    world.create_aks(world.aks()).await;
    for (group, name) in [("east", "web"), ("east", "db"), ("west", "web")] {
        world.provide(&world.group(group), json!({})).await;
        let id = world.id(
            group,
            &format!("Microsoft.ContainerService/managedClusters/{name}"),
        );
        world.plant_aks(&id, None).await;
    }
    let clusters = |objects: &Objects| {
        let clusters = objects.0.iter().filter(|it| it["kind"] == "Cluster");
        Vec::from_iter(clusters.map(|it| kind_and_name(it)[1].to_owned()))
    };
    let group = world
        .capz_with_azure(&format!("adopt {}", world.group("east")))
        .await;
    assert_eq!(clusters(&world.yaml(&group.text())), ["db", "web"]);
    let all = world
        .capz_with_azure(&format!("adopt {}", world.subscription))
        .await;
    assert!(
        all.stderr.contains("managedClusters/fern is left out"),
        "{}",
        all.stderr
    );
    let objects = world.yaml(&all.text());
    let names = clusters(&objects);
    assert_eq!(names, ["db", "east-web", "west-web"]);

    let written = world.writes().await.len();
    world
        .apply(objects.and(world.credential("aso-credential", Some("anything"))))
        .await;
    for name in &names {
        world.until_ready("AzureASOManagedControlPlane", name).await;
        world.until_pool_has(&format!("{name}-theirs"), 1).await;
    }
    world.assert_quiet().await;
    for name in &names {
        world.delete_cluster(name).await;
    }
    assert_eq!(world.writes_after(written).await, [""; 0]);
}

/// Azure does not show that these kinds manage a cluster, so `capz adopt` prints it.
#[tokio::test]
async fn adopted_manifests_do_not_replace_those_of_a_managed_cluster() {
    let mut world = World::new().await;
    world.create_aks(world.template("aks-aso.yaml")).await;
    let written = world.writes().await.len();
    let printed = world
        .capz_with_azure(&format!("adopt {}", world.subscription))
        .await;
    for object in world.yaml(&printed.text()).0 {
        let has_resources = object["spec"]["resources"].is_array();
        let refusal = world.try_apply(object).await.err().unwrap_or_default();
        assert_eq!(
            refusal.contains("is managed already"),
            has_resources,
            "{refusal}"
        );
    }
    world.assert_quiet().await;
    assert_eq!(world.writes_after(written).await, [""; 0]);
}
