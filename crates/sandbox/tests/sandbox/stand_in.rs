use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::{CORE, Demo, PROVIDER, cluster, condition, kubeconfig_secret, sandbox};

/// Names no server, like the kubeconfig of a cluster that is simulated without one.
const NO_SERVER: &str = r#"{"clusters": [{"name": "demo", "cluster": {}}]}"#;

fn is_owned(object: &Value) -> bool {
    object["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] == "demo"
        && object["metadata"]["ownerReferences"].is_array()
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

async fn start(namespace: &str) -> [Demo; 5] {
    let mut objects = cluster(namespace);
    objects.push(kubeconfig_secret(namespace, NO_SERVER));
    sandbox().await.apply(&objects).await.unwrap();
    [
        Demo::of(CORE, "Cluster", namespace).await,
        Demo::of(CORE, "MachinePool", namespace).await,
        Demo::of(PROVIDER, "InfraCluster", namespace).await,
        Demo::of(PROVIDER, "Plane", namespace).await,
        Demo::of(PROVIDER, "Pool", namespace).await,
    ]
}

#[tokio::test]
async fn a_cluster_follows_each_provider_by_its_own_contract() {
    let [cluster, _, infra_cluster, plane, _] = start("contract").await;
    let owner = &infra_cluster.until(is_owned).await["metadata"]["ownerReferences"][0];
    assert_eq!(
        (&owner["kind"], &owner["controller"]),
        (&json!("Cluster"), &Value::Null)
    );

    // The Plane uses the v1beta2 contract, so the v1beta1 field `initialized` must be ignored.
    plane
        .patch(json!({ "status": { "initialized": true, "conditions": [
            { "type": "Available", "status": "False", "message": "warming up" },
        ]}}))
        .await;
    infra_cluster.patch(json!({
        "spec": { "controlPlaneEndpoint": { "host": "first", "port": 443 } },
        "status": { "ready": true, "failureDomains": { "2": {}, "1": { "controlPlane": true } } },
    }))
    .await;
    let seen = cluster
        .until(|cluster| {
            cluster["status"]["phase"] == "Provisioned"
                && condition(cluster, "ControlPlaneAvailable")["reason"] == "NoReasonReported"
        })
        .await;
    assert_eq!(
        condition(&seen, "ControlPlaneInitialized")["status"],
        "False"
    );
    assert_eq!(
        condition(&seen, "Available")["message"],
        "* ControlPlaneAvailable: warming up"
    );
    assert_eq!(
        seen["status"]["failureDomains"][0],
        json!({ "name": "1", "controlPlane": true })
    );

    plane.patch(json!({ "status": { "conditions": null, "initialization": { "controlPlaneInitialized": true } } })).await;
    cluster
        .until(|cluster| condition(cluster, "Available")["status"] == "True")
        .await;

    infra_cluster
        .patch(json!({
            "spec": { "controlPlaneEndpoint": { "host": "second" } },
            "status": { "ready": false, "conditions": [{ "type": "Ready", "status": "False" }] },
        }))
        .await;
    cluster
        .until(|cluster| condition(cluster, "Available")["status"] == "False")
        .await;
    let older = Demo::of("cluster.x-k8s.io/v1beta1", "Cluster", "contract")
        .await
        .get()
        .await;
    assert_eq!(older["status"]["infrastructureReady"], true);
    assert_eq!(older["spec"]["controlPlaneEndpoint"]["host"], "first");
    assert_eq!(older["spec"]["infrastructureRef"]["apiVersion"], PROVIDER);
}

#[tokio::test]
async fn a_pool_mirrors_its_members_and_scales_without_an_api_server() {
    let [_, machines, _, _, pool] = start("members").await;
    assert_eq!(
        pool.until(is_owned).await["metadata"]["ownerReferences"][0]["controller"],
        true
    );

    pool.patch(json!({ "spec": { "providerIDList": ["a", "b"] }, "status": { "ready": true, "replicas": 2 } })).await;
    let seen = machines
        .until(|pool| pool["status"]["phase"] == "Running")
        .await;
    assert_eq!(seen["spec"]["providerIDList"], json!(["a", "b"]));
    assert_eq!(seen["spec"]["template"]["spec"]["version"], "v1.34.3");
    assert_eq!(seen["status"]["readyReplicas"], 2);

    let scale = kube::api::Patch::Merge(json!({ "spec": { "replicas": 3 } }));
    machines
        .0
        .patch_scale("demo", &Default::default(), &scale)
        .await
        .unwrap();
    machines
        .until(|pool| pool["status"]["phase"] == "ScalingUp")
        .await;

    pool.patch(json!({ "spec": { "providerIDList": [] }, "status": { "replicas": 3 } }))
        .await;
    let seen = machines.until(|pool| pool["status"]["replicas"] == 3).await;
    assert_eq!(
        seen["spec"]["providerIDList"],
        json!(["a", "b"]),
        "an empty list is not believed"
    );
}

#[tokio::test]
async fn deletion_waits_while_paused_and_then_removes_workers_control_plane_and_infrastructure() {
    let [cluster, machines, infra_cluster, plane, pool] = start("deletion").await;
    pool.until(is_owned).await;
    plane.until(is_owned).await;
    cluster.patch(json!({ "spec": { "paused": true } })).await;
    cluster
        .0
        .delete("demo", &DeleteParams::default())
        .await
        .unwrap();
    cluster
        .until(|cluster| {
            let paused = condition(cluster, "Paused");
            paused["status"] == "True"
                && paused["observedGeneration"] == cluster["metadata"]["generation"]
        })
        .await;
    assert!(!is_deleting(&machines.get().await));

    cluster.patch(json!({ "spec": { "paused": false } })).await;
    let layers = [
        (&pool, "Workers"),
        (&plane, "ControlPlane"),
        (&infra_cluster, "Infrastructure"),
    ];
    for (at, (layer, name)) in layers.iter().enumerate() {
        let reason = format!("WaitingFor{name}Deletion");
        cluster
            .until(|cluster| condition(cluster, "Deleting")["reason"] == *reason)
            .await;
        layer.until(is_deleting).await;
        for (inner, _) in &layers[at + 1..] {
            assert!(!is_deleting(&inner.get().await));
        }
        layer
            .patch(json!({ "metadata": { "finalizers": null } }))
            .await;
    }
    cluster.until(Value::is_null).await;
    assert!(machines.get().await.is_null());
}
