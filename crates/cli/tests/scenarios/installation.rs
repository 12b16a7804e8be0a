//! Installing the provider, checking before a takeover, and moving to another management cluster.

use std::process::Output;

use capz_api::aso::annotation;
use capz_harness::{CLUSTER, Objects, Setup, World, capz_binary};
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};

const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";

async fn capz(world: &World, args: &[&str]) -> Output {
    let mut command = tokio::process::Command::new(capz_binary());
    command
        .args(args)
        .env("KUBECONFIG", world.sandbox.dir().join("kubeconfig"));
    command.output().await.unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// These change what every namespace sees, so they share a sandbox of their own.
#[tokio::test]
async fn installing_upgrading_and_the_check_before_a_takeover() {
    let setup = Setup {
        alone: true,
        ..Setup::default()
    };
    let mut world = World::with(setup).await;
    the_manifests_are_small_and_run_restricted(&world, &[], "capz-webhook-service").await;
    the_manifests_are_small_and_run_restricted(&world, &["--openshift"], "capz-metrics").await;
    objects_of_an_older_release_can_be_applied_again(&mut world).await;
    preflight_names_what_would_not_carry_over(&world).await;
}

async fn the_manifests_are_small_and_run_restricted(world: &World, flags: &[&str], service: &str) {
    let printed = capz(
        world,
        &[&["manifests", "--image=registry.example/capz:v1"], flags].concat(),
    )
    .await;
    let mut objects = world.yaml(std::str::from_utf8(&printed.stdout).unwrap());
    for object in &objects.0 {
        assert!(
            object.to_string().len() < 256_000,
            "{}",
            object["metadata"]["name"]
        );
    }
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    world.patch("Namespace", &world.namespace, restricted).await;

    let strictly = PatchParams::apply("test").dry_run().validation_strict();
    let mut pod = objects.find("Deployment", "capz-controller-manager")["spec"]["template"].clone();
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "manager"}}),
    );
    let architecture = &pod["spec"]["nodeSelector"]["kubernetes.io/arch"];
    assert_eq!(architecture == "amd64", cfg!(target_arch = "x86_64"));
    let deployment = objects
        .find("Deployment", "capz-controller-manager")
        .clone();
    for mut object in [
        pod.clone(),
        deployment,
        objects.find("Service", service).clone(),
    ] {
        object["metadata"]["namespace"] = json!(world.namespace);
        let api = world.api(text(&object["kind"])).await;
        api.patch(
            text(&object["metadata"]["name"]),
            &strictly,
            &Patch::Apply(&object),
        )
        .await
        .unwrap();
    }
    // With --help after them, the flags are checked and nothing runs.
    let flags = pod["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(text);
    let parsed = capz(
        world,
        &[&["manager"], &*Vec::from_iter(flags), &["--help"]].concat(),
    )
    .await;
    assert!(parsed.status.success(), "{parsed:?}");
}

async fn objects_of_an_older_release_can_be_applied_again(world: &mut World) {
    const CONTROL_PLANE: &str = "AzureManagedControlPlane";
    let template = world
        .self_managed()
        .find("AzureMachineTemplate", "fern-workers")
        .clone();
    world.create_aks(world.aks()).await;

    // With the webhooks off, objects are stored as a release without their defaults stored them.
    let mut saved = Vec::new();
    for (kind, name) in [
        (
            "MutatingWebhookConfiguration",
            "capz-mutating-webhook-configuration",
        ),
        (
            "ValidatingWebhookConfiguration",
            "capz-validating-webhook-configuration",
        ),
    ] {
        saved.push((kind, name, world.get(kind, name).await["webhooks"].take()));
        world.patch(kind, name, json!({"webhooks": null})).await;
    }
    let has_prefix = async |patch: Value| {
        let _ = world.try_patch(CONTROL_PLANE, CLUSTER, patch).await;
        world.get(CONTROL_PLANE, CLUSTER).await["spec"]["dnsPrefix"] == CLUSTER
    };
    let no_prefix = json!({"spec": {"dnsPrefix": null}});
    world
        .until("the webhooks to be off", async || {
            !has_prefix(no_prefix.clone()).await
        })
        .await;
    world.apply(template.clone()).await;
    let stored = world.get("AzureMachineTemplate", "fern-workers").await;
    for (kind, name, webhooks) in saved.into_iter().rev() {
        world.patch(kind, name, json!({"webhooks": webhooks})).await;
    }
    world
        .until("the webhooks to be on", async || {
            has_prefix(json!({})).await
        })
        .await;

    world.create_aks(world.aks().and(template)).await;
    let defaulted = world.get("AzureMachineTemplate", "fern-workers").await;
    assert_ne!(
        defaulted["spec"], stored["spec"],
        "the template gains its defaults"
    );
    world.assert_quiet().await;
    assert_eq!(world.writes().await.len(), 4);
}

async fn preflight_names_what_would_not_carry_over(world: &World) {
    let clean = capz(world, &["preflight"]).await;
    assert_eq!(
        String::from_utf8_lossy(&clean.stdout),
        "Errors: 0, warnings: 0.\n",
        "{clean:?}"
    );
    assert!(clean.status.success());

    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    world
        .apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "vaults.keyvault.azure.com"},
            "spec": {
                "group": "keyvault.azure.com",
                "scope": "Namespaced",
                "names": {"kind": "Vault", "plural": "vaults"},
                "versions": [{"name": "v1api20230701", "served": true, "storage": true, "schema": schema}],
            },
        }))
        .await;
    let vault = json!({"apiVersion": "keyvault.azure.com/v1api20230701", "kind": "Vault", "metadata": {"name": "keys"}});
    world
        .until("the kind to be served", async || {
            world.try_apply(vault.clone()).await.is_ok()
        })
        .await;
    let mut borrowed = world.credential("borrowed", None);
    borrowed["stringData"]["AZURE_CLIENT_ID"] = json!("00000000-0000-0000-0000-00000000000b");
    let group = world.resource_group("loose", json!({annotation::CREDENTIAL_FROM: "borrowed"}));
    world.apply(Objects(vec![borrowed, group])).await;

    let found = capz(world, &["preflight", "-o", "json"]).await;
    assert_eq!(found.status.code(), Some(1));
    let findings = serde_json::from_slice::<Value>(&found.stdout).unwrap()["findings"].take();
    let expected = [
        ("vaults.keyvault.azure.com", "run an ASO for it", true),
        ("borrowed", "create an AzureClusterIdentity", true),
        (
            "00000000000b",
            "system:serviceaccount:capz-system:capz-manager",
            false,
        ),
    ];
    assert_eq!(
        findings.as_array().unwrap().len(),
        expected.len(),
        "{findings:#}"
    );
    for (finding, (subject, remedy, blocks)) in findings.as_array().unwrap().iter().zip(expected) {
        assert!(
            text(&finding["subject"]).contains(subject)
                && text(&finding["message"]).contains(remedy),
            "{finding}"
        );
        assert_eq!(finding["blocks"], blocks);
    }
    let external = capz(world, &["preflight", "--service-operator=external"]).await;
    let external = String::from_utf8(external.stdout).unwrap();
    assert!(
        external.contains("kubectl label crd vaults.keyvault.azure.com")
            && external.ends_with("Errors: 1, warnings: 0.\n"),
        "{external}"
    );
}

/// The steps are those of `clusterctl move`, and the target is another namespace with a manager of its own.
#[tokio::test]
async fn a_cluster_moves_with_its_credential_and_its_policies() {
    let (source, mut target) = (World::new().await, World::new().await);
    target.subscription = source.subscription.clone();
    source
        .azure
        .put(source.group(CLUSTER), json!({"location": "westeurope"}))
        .await
        .unwrap();
    let unmarked = json!({"metadata": {"labels": null}});
    let admitted =
        json!({"spec": {"allowedNamespaces": {"list": [source.namespace, target.namespace]}}});
    let mut objects = source
        .template("aks-aso.yaml")
        .edit("Secret", "fern-credential", unmarked)
        .edit("AzureClusterIdentity", CLUSTER, admitted);
    let group = &mut objects.find("AzureASOManagedCluster", CLUSTER)["spec"]["resources"][0];
    group["metadata"]["annotations"][annotation::RECONCILE_POLICY] = json!("skip");
    source.apply(objects).await;
    let control_plane = source
        .until_ready("AzureASOManagedControlPlane", CLUSTER)
        .await;
    for (pool, replicas) in [("fern-system", 1), ("fern-apps", 2)] {
        source.until_pool_has(pool, replicas).await;
    }
    assert!(control_plane["metadata"]["annotations"][BLOCK_MOVE].is_string());
    let (writes, resources) = (source.writes().await, source.resources().await);

    source
        .patch("Cluster", CLUSTER, json!({"spec": {"paused": true}}))
        .await;
    let unblocked = async || {
        let all = source.everything().await;
        all.iter()
            .all(|object| object["metadata"]["annotations"][BLOCK_MOVE].is_null())
            .then_some(all)
    };
    let moved = copy(source.until_some("the pause", unblocked).await, &target).await;
    for (kind, name) in moved.iter().rev() {
        let leaving = json!({"metadata": {"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}});
        source.patch(kind, name, leaving).await;
        source.delete(kind, name).await;
        let _ = source
            .try_patch(kind, name, json!({"metadata": {"finalizers": null}}))
            .await;
    }
    target
        .patch("Cluster", CLUSTER, json!({"spec": {"paused": false}}))
        .await;

    target
        .until_ready("AzureASOManagedControlPlane", CLUSTER)
        .await;
    target.until_pool_has("fern-apps", 2).await;
    target.assert_quiet().await;
    assert_eq!(
        (target.writes().await, target.resources().await),
        (writes, resources)
    );
    let policy = async |kind| {
        target.get(kind, CLUSTER).await["metadata"]["annotations"][annotation::RECONCILE_POLICY]
            .clone()
    };
    assert_eq!(policy("ResourceGroup").await, "skip");
    assert_ne!(policy("ManagedCluster").await, "skip");
}

/// Creates the Cluster and the marked objects with all that they own: owners first, without status.
async fn copy(mut waiting: Vec<Value>, target: &World) -> Vec<(String, String)> {
    let (mut moved, mut uids) = (
        Vec::new(),
        std::collections::HashMap::<String, Value>::new(),
    );
    let is_due = |object: &Value, uids: &std::collections::HashMap<String, Value>| {
        let labels = object["metadata"]["labels"].to_string();
        match object["metadata"]["ownerReferences"].as_array() {
            Some(owners) => owners
                .iter()
                .all(|owner| uids.contains_key(text(&owner["uid"]))),
            None => {
                object["kind"] == "Cluster" || labels.contains("clusterctl.cluster.x-k8s.io/move")
            }
        }
    };
    while let Some(next) = waiting.iter().position(|object| is_due(object, &uids)) {
        let mut object = waiting.remove(next);
        let [kind, name, uid] = [
            &object["kind"],
            &object["metadata"]["name"],
            &object["metadata"]["uid"],
        ]
        .map(|value| text(value).to_owned());
        let fresh = json!({"namespace": target.namespace, "uid": null, "resourceVersion": null, "managedFields": null});
        json_patch::merge(&mut object, &json!({"metadata": fresh, "status": null}));
        let owners = object["metadata"]
            .get_mut("ownerReferences")
            .and_then(Value::as_array_mut);
        for owner in owners.into_iter().flatten() {
            owner["uid"] = uids[text(&owner["uid"])].clone();
        }
        let created = target
            .api(&kind)
            .await
            .create(
                &PostParams::default(),
                &serde_json::from_value(object).unwrap(),
            )
            .await;
        uids.insert(uid, json!(created.unwrap().metadata.uid));
        moved.push((kind, name));
    }
    moved
}
