//! A virtual machine that the Machine API built passes to this provider, and is not built again.

use capz_harness::{Ran, Setup, World, condition, is_ready, promised};
use serde_json::{Value, json};

const MACHINE_API: &str = "openshift-machine-api";
const CLUSTER_API: &str = "openshift-cluster-api";
const SET: &str = "fern-workers";
const SUBSCRIPTION: &str = "00000000-0000-4000-8000-0000000000c9";

#[tokio::test]
async fn machines_pass_from_the_machine_api_to_the_provider() {
    let mut world = World::with(Setup {
        alone: true,
        openshift: true,
        flags: vec!["--namespace=".to_owned(), capz::install::sync_flag()],
        subscription: Some(SUBSCRIPTION.to_owned()),
        env: vec![("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION.to_owned())],
        ..Setup::default()
    })
    .await;
    MACHINE_API.clone_into(&mut world.namespace);
    let example = world.template("openshift.yaml");
    world.save_objects("new.json", &example);
    let plan = world.plan("").await;
    world.apply(example).await;
    let is_running = |set: &Value| set["status"]["readyReplicas"] == 1;
    world
        .until_object("MachineSet.machine.openshift.io", SET, is_running)
        .await;
    world.until_ready("MachineAutoscaler", SET).await;
    let has_sent_all = async || world.sent_for(&plan, 0).await == promised(&plan);
    world.until("the planned writes", has_sent_all).await;
    CLUSTER_API.clone_into(&mut world.namespace);
    let has_mirror = async || !world.list("Machine.cluster.x-k8s.io").await.is_empty();
    world.until("the Machine's mirror", has_mirror).await;
    MACHINE_API.clone_into(&mut world.namespace);
    let tree = Ran::of(&mut world.command("status fern -n openshift-cluster-api"))
        .await
        .text();
    assert!(
        tree.contains("a mirror") && !tree.contains("paused") && !tree.contains("ControlPlane"),
        "{tree}"
    );
    let machine = world.list("Machine.machine.openshift.io").await.remove(0);
    let name = machine["metadata"]["name"].as_str().unwrap();
    let vm = world.id(
        "fern-rg",
        &format!("Microsoft.Compute/virtualMachines/{name}"),
    );
    let built = world.resource(&vm).await;

    for (kind, name) in [("Machine", name), ("MachineSet", SET)] {
        let kind = format!("{kind}.machine.openshift.io");
        world
            .patch(
                &kind,
                name,
                json!({"spec": {"authoritativeAPI": "ClusterAPI"}}),
            )
            .await;
        world
            .until_object(&kind, name, |object| {
                object["status"]["authoritativeAPI"] == "ClusterAPI"
                    && condition(object, "Synchronized")["status"] == "True"
            })
            .await;
    }
    CLUSTER_API.clone_into(&mut world.namespace);
    world.until_ready("AzureMachine", name).await;
    assert_eq!(world.resource(&vm).await["properties"], built["properties"]);
    assert_eq!(world.bodies("virtualMachines").await, [] as [Value; 0]);

    // The next one is the provider's, built from the converted template.
    let sets = "MachineSet.cluster.x-k8s.io";
    grow_once_openshifts_provider_has_gone(&world).await;
    // The real core counts no Machine as ready in a Cluster without a control plane.
    world
        .until("the second machine", async || {
            let all = world.list("AzureMachine").await;
            all.len() == 2 && all.iter().all(is_ready)
        })
        .await;
    let body = world.bodies("virtualMachines").await.remove(0);
    assert_eq!(body["zones"], built["zones"]);
    for part in [
        "/properties/hardwareProfile/vmSize",
        "/properties/storageProfile/imageReference/id",
    ] {
        assert_eq!(body.pointer(part), built.pointer(part));
    }

    let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": "yes"}}});
    world.patch("Machine.cluster.x-k8s.io", name, mark).await;
    world.scale(sets, SET, 1).await;
    MACHINE_API.clone_into(&mut world.namespace);
    world.until_gone("Machine.machine.openshift.io", name).await;
    let left = world.resources().await;
    assert!(!left.iter().any(|id| id.contains(name)), "{left:?}");
    assert_eq!(world.list("Machine.machine.openshift.io").await.len(), 1);
}

/// Scales the set to 2 while OpenShift's provider is there, first by its Deployment and then by its Lease.
async fn grow_once_openshifts_provider_has_gone(world: &World) {
    const DEPLOYMENT: &str = "capz-controller-manager";
    const LEASE: &str = "controller-leader-election-capz";
    let starts = || world.manager_log().matches("is running\n").count();
    let before = starts();
    let labels = json!({"app": "theirs"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "theirs"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
    world.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": DEPLOYMENT}, "spec": spec})).await;
    world
        .until("the manager to stand down", async || starts() > before)
        .await;
    assert!(
        world
            .manager_log()
            .contains("OpenShift's own Azure provider is running")
    );
    let found = Ran::of(&mut world.command("preflight")).await.stdout;
    assert!(found.contains("capz manifests --openshift"), "{found}");

    let held = json!({"holderIdentity": "theirs", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
    world.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": held})).await;
    world.scale("MachineSet.cluster.x-k8s.io", SET, 2).await;
    let new_machine = async || {
        let mut all = world.list("AzureMachine").await.into_iter();
        all.find(|it| {
            it["spec"]["providerID"].is_null()
                && it["metadata"]["ownerReferences"]
                    .to_string()
                    .contains("\"Machine\"")
        })
    };
    world.until_some("a new AzureMachine", new_machine).await;
    world.delete("Deployment", DEPLOYMENT).await;

    // The sync goes on meanwhile.
    let sets = world.client.clone();
    let mirrors =
        kube::Api::<kube::api::DynamicObject>::namespaced_with(sets, MACHINE_API, &machines());
    let is_mirrored = async || mirrors.list(&Default::default()).await.unwrap().items.len() == 2;
    world.until("the new Machine's mirror", is_mirrored).await;
    world.until_idle().await;
    let untouched = new_machine().await.unwrap();
    assert!(
        untouched["metadata"]["finalizers"].is_null() && untouched["status"].is_null(),
        "{untouched}"
    );
    assert_eq!(starts(), before + 1);
    world
        .patch("Lease", LEASE, json!({"spec": {"holderIdentity": null}}))
        .await;
}

fn machines() -> kube::api::ApiResource {
    let kind = kube::api::GroupVersionKind::gvk("machine.openshift.io", "v1beta1", "Machine");
    kube::api::ApiResource::from_gvk(&kind)
}
