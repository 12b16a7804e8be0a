//! `kubectl replace`, and the tools that work like it, with the manifests that made a cluster.

use capz_harness::{CLUSTER, Objects, World, is_ours, kind_and_name};
use serde_json::{Value, json};

/// Each of our objects must keep its spec, its finalizers and its journals, and Azure must get no write.
async fn assert_replaceable(world: &mut World, manifests: &Objects) {
    world.assert_no_loop().await;
    let writes = world.writes().await;
    let essence = |object: &Value| {
        let mut journals = object["metadata"]["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        journals.retain(|name, _| name.starts_with(capz_runtime::JOURNAL_PREFIX));
        json!([object["spec"], object["metadata"]["finalizers"], journals])
    };
    for manifest in manifests.0.iter().filter(|manifest| is_ours(manifest)) {
        let [kind, name] = kind_and_name(manifest);
        let before = world.get(kind, name).await;
        let after = world.try_replace(manifest).await.unwrap();
        if kind == "AzureClusterIdentity" {
            // It has no record, and its clusters put their finalizers back.
            assert_eq!(after["spec"], before["spec"]);
        } else {
            assert_eq!(essence(&after), essence(&before), "{kind} {name}");
        }
    }
    world.assert_quiet().await;
    assert_eq!(world.writes().await, writes);
}

#[tokio::test]
async fn the_manifests_of_an_aks_cluster_replace_its_objects_without_a_write() {
    for template in ["aks.yaml", "aks-aso.yaml"] {
        let mut world = World::new().await;
        let manifests = world.template(template);
        world.create_aks(manifests.clone()).await;
        assert_replaceable(&mut world, &manifests).await;
        world.until_aks_ready().await;
        world.delete_cluster(CLUSTER).await;
        assert_eq!(world.resources().await, [""; 0]);
    }
}

#[tokio::test]
async fn the_manifests_of_a_self_managed_cluster_replace_its_objects_without_a_write() {
    let mut world = World::new().await;
    // With its one default written out, replacing it leaves its spec as it is.
    let mut named = world.resource_group("named", json!({}));
    named["spec"]["azureName"] = json!("named");
    let manifests = (world.self_managed_without_workers())
        .and(world.scale_set_pool("web", 1, json!({})))
        .and(world.worker("single", json!({"identity": "SystemAssigned"})))
        .and(world.credential("aso-credential", Some("s")))
        .and(named)
        .and(world.resource_group("loose", json!({})));
    world.create_self_managed(manifests.clone()).await;
    world.until_scale_set_has("web", 1).await;
    world.until_ready("AzureMachine", "single").await;
    for group in ["loose", "named"] {
        world.until_ready("ResourceGroup", group).await;
    }
    assert_replaceable(&mut world, &manifests).await;
}
