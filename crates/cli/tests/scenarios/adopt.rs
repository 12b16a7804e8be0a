//! `capz adopt`: a cluster that was made by other means comes under the manager, unchanged.

use capz_harness::World;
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
    insta::assert_snapshot!(manifests.replace(&world.subscription, "SUB"));
    world.save("adopted.yaml", &manifests);
    let plan = world
        .capz_with_azure("plan -f adopted.yaml --live --detailed-exitcode")
        .await;
    assert!(plan.text().starts_with("Plan: no changes."));

    let credential = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "azure"}, "stringData": {
        "AZURE_SUBSCRIPTION_ID": world.subscription, "AZURE_TENANT_ID": world.tenant,
        "AZURE_CLIENT_ID": world.client_id, "AZURE_CLIENT_SECRET": "anything",
    }});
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
    let wrong = world
        .capz_with_azure(&format!("adopt {}", world.group("Legacy")))
        .await;
    assert_eq!(wrong.status, Some(2));
}
