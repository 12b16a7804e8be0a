//! After a hand-back, the API server takes upstream's CRDs, and they take every stored object.

use capz_harness::{Ran, Setup, World};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use serde_json::{Value, json};

const CRD: &str = "CustomResourceDefinition";

#[tokio::test]
async fn upstreams_crds_replace_ours_and_lose_nothing() {
    let mut world = World::with(Setup {
        alone: true,
        nodes: true,
        ..Setup::default()
    })
    .await;
    world.create_aks(world.aks()).await;
    world
        .apply(world.self_managed_example("self-managed.yaml", "oak"))
        .await;
    world.until_ready("AzureCluster", "oak").await;
    world.until_machines_ready().await;
    world.stop_managers().await;

    let mut crds = Vec::new();
    for file in ["crds/capz.yaml", "crds/aso.yaml"] {
        let text = std::fs::read_to_string(crate::reference(file)).unwrap();
        let mut options = serde_saphyr::Options::default();
        options.budget = None;
        crds.extend(serde_saphyr::from_multiple_with_options::<Value>(&text, options).unwrap());
    }
    // The release's components add this label.
    for crd in &mut crds {
        crd["metadata"]["labels"]["cluster.x-k8s.io/v1beta1"] = json!("v1beta1");
        crd["spec"]["conversion"] = json!({"strategy": "None"});
    }
    world.save("crds.json", json!(crds).to_string());
    Ran::of(&mut world.command("hand-back --crds crds.json"))
        .await
        .text();

    let mut count = 0;
    for mut crd in crds {
        let name = crd["metadata"]["name"].as_str().unwrap().to_owned();
        let present = world.get(CRD, &name).await;
        if present.is_null() {
            continue;
        }
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let (group, kind) = (
            text(&crd["spec"]["group"]),
            text(&crd["spec"]["names"]["kind"]),
        );
        let kind = GroupVersionKind::gvk(
            &group,
            &text(&present["status"]["storedVersions"][0]),
            &kind,
        );
        let resource =
            ApiResource::from_gvk_with_plural(&kind, &text(&crd["spec"]["names"]["plural"]));
        let api = Api::<DynamicObject>::namespaced_with(
            world.client.clone(),
            &world.namespace,
            &resource,
        );
        let stored = api.list(&ListParams::default()).await.unwrap().items;

        crd["metadata"]["resourceVersion"] = present["metadata"]["resourceVersion"].clone();
        let crd = serde_json::from_value(crd).unwrap();
        world
            .api(CRD)
            .await
            .replace(&name, &PostParams::default(), &crd)
            .await
            .unwrap();
        // Under a new name, since an update is validated only where it differs.
        for mut object in stored {
            object.metadata = kube::api::ObjectMeta {
                name: Some("copy".to_owned()),
                ..Default::default()
            };
            let params = PostParams {
                dry_run: true,
                field_manager: None,
            };
            let taken = api.create(&params, &object).await.unwrap();
            let mut merged = taken.data["spec"].clone();
            json_patch::merge(&mut merged, &object.data["spec"]);
            assert_eq!(merged, taken.data["spec"], "{name}");
            count += 1;
        }
    }
    assert!(count > 15, "{count}");
}
