//! Self-managed clusters, from manifests in the form that the published templates have.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{DeleteParams, Patch};
use serde_json::{Value, json};

use crate::{CORE, Demo, PROVIDER, condition, object, provider, sandbox, until};

const V1BETA1: &str = "cluster.x-k8s.io/v1beta1";
const PLANES: &str = "controlplane.cluster.x-k8s.io/v1beta1";
const CONFIGS: &str = "bootstrap.cluster.x-k8s.io/v1beta1";

fn manifests(namespace: &str) -> Vec<Value> {
    let to = |api_version: &str, kind: &str| json!({ "apiVersion": api_version, "kind": kind, "name": "demo" });
    let kubelet =
        json!({ "nodeRegistration": { "kubeletExtraArgs": { "cloud-provider": "external" } } });
    let file =
        json!({ "path": "/a", "contentFrom": { "secret": { "name": "demo", "key": "file" } } });
    let domains = json!({ "1": { "controlPlane": true }, "2": { "controlPlane": true }, "3": {} });
    let contents = [
        (
            V1BETA1,
            "Cluster",
            json!({
                "metadata": { "labels": { "addons": "yes" }, "annotations": { capz_sandbox::STRICT_NODES: "true" } },
                "spec": { "infrastructureRef": to(PROVIDER, "InfraCluster"), "controlPlaneRef": to(PLANES, "KubeadmControlPlane") },
            }),
        ),
        (
            PROVIDER,
            "InfraCluster",
            json!({
                "spec": { "controlPlaneEndpoint": { "host": "demo.invalid", "port": 6443 } },
                "status": { "ready": true, "failureDomains": domains },
            }),
        ),
        (
            PLANES,
            "KubeadmControlPlane",
            json!({ "spec": {
                "version": "v1.33.0",
                "machineTemplate": { "infrastructureRef": to(PROVIDER, "ServerTemplate") },
                "kubeadmConfigSpec": {
                    "initConfiguration": kubelet, "joinConfiguration": kubelet, "files": [file], "preKubeadmCommands": [],
                },
            }}),
        ),
        (
            V1BETA1,
            "MachineDeployment",
            json!({ "spec": {
                "clusterName": "demo", "replicas": 2, "selector": { "matchLabels": null },
                "template": { "spec": {
                    "clusterName": "demo", "version": "v1.33.0",
                    "bootstrap": { "configRef": to(CONFIGS, "KubeadmConfigTemplate") },
                    "infrastructureRef": to(PROVIDER, "ServerTemplate"),
                }},
            }}),
        ),
        (
            CONFIGS,
            "KubeadmConfigTemplate",
            json!({ "spec": { "template": { "spec": { "joinConfiguration": kubelet } } } }),
        ),
        (
            PROVIDER,
            "ServerTemplate",
            json!({ "spec": { "template": { "spec": { "size": "small" } } } }),
        ),
        (
            V1BETA1,
            "MachineHealthCheck",
            json!({ "spec": { "clusterName": "demo", "maxUnhealthy": "40%" } }),
        ),
    ];
    let objects =
        contents.map(|(api_version, kind, rest)| object(api_version, kind, namespace, rest));
    objects.into()
}

fn file_secret(namespace: &str) -> Value {
    object(
        "v1",
        "Secret",
        namespace,
        json!({ "stringData": { "file": "text" } }),
    )
}

/// Runs a scenario while the test provider is running.
async fn with_provider(namespace: &str, scenario: impl Future<Output = ()>) {
    tokio::select! {
        () = provider::run(namespace) => {}
        () = Box::pin(scenario) => {}
    }
}

/// Waits until there are exactly `count` Machines, all ready and on `version`.
async fn settled(machines: &Demo, count: usize, version: &str) -> Vec<Value> {
    let is_good = |one: &Value| {
        condition(one, "Ready")["status"] == "True" && one["spec"]["version"] == version
    };
    until(
        || machines.all(),
        |all| all.len() == count && all.iter().all(is_good),
    )
    .await
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn is_worker(machine: &&Value) -> bool {
    machine["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"] == "demo"
}

#[tokio::test]
async fn machines_are_created_scaled_upgraded_and_deleted_without_an_api_server() {
    const NAMESPACE: &str = "machines";
    with_provider(NAMESPACE, async {
        let sandbox = sandbox().await;
        sandbox.apply(&manifests(NAMESPACE)).await.unwrap();
        let machines = Demo::of(CORE, "Machine", NAMESPACE).await;
        let waits = |machine: &Value| {
            condition(machine, "BootstrapConfigReady")["message"]
                == "waiting for the key file of the Secret demo"
        };
        let first = until(|| machines.all(), |all| all.iter().any(waits)).await;
        assert_eq!(first.len(), 1, "workers wait for the control plane");

        sandbox.apply(&[file_secret(NAMESPACE)]).await.unwrap();
        let all = settled(&machines, 3, "v1.33.0").await;
        let marked = name(all.iter().find(is_worker).unwrap());
        let servers = Demo::of(PROVIDER, "Server", NAMESPACE).await;
        let server = json!(servers.0.get(marked).await.unwrap());
        assert_eq!(server["spec"]["size"], "small");
        let (owners, annotations) = (
            &server["metadata"]["ownerReferences"],
            &server["metadata"]["annotations"],
        );
        assert_eq!(
            (&owners[0]["kind"], &owners[1]),
            (&json!("Machine"), &Value::Null)
        );
        assert_eq!(
            annotations["cluster.x-k8s.io/cloned-from-groupkind"],
            "ServerTemplate.infrastructure.cluster.x-k8s.io"
        );

        let plane = Demo::of(PLANES, "KubeadmControlPlane", NAMESPACE).await;
        let deployment = Demo::of(V1BETA1, "MachineDeployment", NAMESPACE).await;
        let scale = async |group: &Demo, replicas: u32| {
            let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
            group
                .0
                .patch_scale("demo", &Default::default(), &patch)
                .await
                .unwrap();
        };
        scale(&deployment, 3).await;
        scale(&plane, 3).await;
        let all = settled(&machines, 6, "v1.33.0").await;
        let mut domains: Vec<_> = all
            .iter()
            .filter_map(|one| one["spec"]["failureDomain"].as_str())
            .collect();
        domains.sort_unstable();
        assert_eq!(domains, ["1", "1", "2"]);

        let hook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test";
        let marks = json!({ "cluster.x-k8s.io/delete-machine": "yes", hook: "test" });
        machines
            .patch_named(marked, json!({ "metadata": { "annotations": marks } }))
            .await;
        scale(&deployment, 2).await;
        let is_held =
            |one: &Value| condition(one, "Deleting")["reason"] == "WaitingForPreTerminateHook";
        until(|| machines.all(), |all| all.iter().any(is_held)).await;
        assert!(
            servers
                .0
                .get(marked)
                .await
                .unwrap()
                .metadata
                .deletion_timestamp
                .is_none()
        );
        machines
            .patch_named(
                marked,
                json!({ "metadata": { "annotations": { hook: null } } }),
            )
            .await;
        scale(&plane, 1).await;
        settled(&machines, 3, "v1.33.0").await;

        plane
            .patch(json!({ "spec": { "version": "v1.34.0" } }))
            .await;
        deployment
            .patch(json!({ "spec": { "template": { "spec": { "version": "1.34.0" } } } }))
            .await;
        settled(&machines, 3, "v1.34.0").await;
        let seen = plane
            .until(|plane| plane["status"]["version"] == "v1.34.0")
            .await;
        assert_eq!(seen["status"]["initialized"], true);
        let sent = &manifests(NAMESPACE)[2]["spec"]["kubeadmConfigSpec"];
        assert_eq!(
            seen["spec"]["kubeadmConfigSpec"]["joinConfiguration"],
            sent["joinConfiguration"]
        );

        let cluster = Demo::of(CORE, "Cluster", NAMESPACE).await;
        cluster
            .until(|cluster| condition(cluster, "Available")["status"] == "True")
            .await;
        cluster
            .0
            .delete("demo", &DeleteParams::default())
            .await
            .unwrap();
        cluster.until(Value::is_null).await;
        assert_eq!(
            (machines.all().await, servers.all().await),
            (vec![], vec![])
        );
    })
    .await;
}

fn node_manager(namespace: &str, image: &str) -> Vec<Value> {
    let labels = json!({ "app": "nodes" });
    let daemon_set = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "namespace": "kube-system", "name": "nodes" },
        "spec": { "selector": { "matchLabels": labels }, "template": {
            "metadata": { "labels": labels },
            "spec": { "containers": [{ "name": "main", "image": image }], "tolerations": [{ "operator": "Exists" }] },
        }},
    });
    let set = json!({ "spec": {
        "strategy": "Reconcile",
        "clusterSelector": { "matchLabels": { "addons": "yes" } },
        "resources": [{ "kind": "ConfigMap", "name": "demo" }],
    }});
    vec![
        object(
            "v1",
            "ConfigMap",
            namespace,
            json!({ "data": { "all": daemon_set.to_string() } }),
        ),
        object(
            "addons.cluster.x-k8s.io/v1beta1",
            "ClusterResourceSet",
            namespace,
            set,
        ),
    ]
}

#[tokio::test]
async fn strict_nodes_wait_for_the_node_manager_that_a_resource_set_delivers() {
    const NAMESPACE: &str = "real-nodes";
    with_provider(NAMESPACE, async {
        let sandbox = sandbox().await;
        let objects = [
            manifests(NAMESPACE),
            vec![file_secret(NAMESPACE)],
            node_manager(NAMESPACE, "other"),
        ];
        sandbox.apply(&objects.concat()).await.unwrap();
        let plane = Demo::of(PLANES, "KubeadmControlPlane", NAMESPACE).await;
        plane
            .until(|plane| plane["status"]["initialized"] == true)
            .await;

        let workload = sandbox.workload_client(NAMESPACE, "demo").await.unwrap();
        let api = Api::<Node>::all(workload.clone());
        let nodes = async || {
            json!(api.list(&Default::default()).await.unwrap().items)
                .as_array()
                .cloned()
                .unwrap()
        };
        let daemon_sets = Api::<DaemonSet>::namespaced(workload, "kube-system");
        until(
            async || daemon_sets.get_opt("nodes").await.unwrap().is_some(),
            |exists| *exists,
        )
        .await;
        let is_tainted =
            |node: &Value| node["spec"]["taints"].to_string().contains("uninitialized");
        let bare = until(nodes, |all| all.len() == 3).await;
        assert!(
            bare.iter()
                .all(|node| is_tainted(node) && node["spec"]["providerID"].is_null())
        );

        sandbox
            .apply(&node_manager(NAMESPACE, "azure-cloud-node-manager"))
            .await
            .unwrap();
        let machines = Demo::of(CORE, "Machine", NAMESPACE).await;
        let all = settled(&machines, 3, "v1.33.0").await;
        for node in nodes().await {
            assert!(!is_tainted(&node));
            assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], "v1.33.0");
            assert_eq!(node["status"]["addresses"][0]["type"], "InternalIP");
        }

        let deleted = name(all.iter().find(is_worker).unwrap());
        machines
            .0
            .delete(deleted, &DeleteParams::default())
            .await
            .unwrap();
        until(
            || machines.all(),
            |all| all.iter().all(|one| name(one) != deleted),
        )
        .await;
        let names =
            |all: Vec<Value>| BTreeSet::from_iter(all.iter().map(|one| name(one).to_owned()));
        let replaced = names(settled(&machines, 3, "v1.33.0").await);
        assert_eq!(names(nodes().await), replaced);

        let cluster = Demo::of(CORE, "Cluster", NAMESPACE).await;
        let uid = cluster.get().await["metadata"]["uid"].take();
        let state = sandbox
            .dir()
            .join("sandbox-state/self-managed")
            .join(uid.as_str().unwrap());
        assert!(state.exists());
        cluster
            .0
            .delete("demo", &DeleteParams::default())
            .await
            .unwrap();
        until(async || state.exists(), |exists| !exists).await;
        assert!(api.list(&Default::default()).await.is_err());
    })
    .await;
}
