//! Kubernetes' cluster autoscaler. There is no scheduler, so the tests say that a Pod fits nowhere.

use capz_harness::kubeadm::WORKERS;
use capz_harness::{CLUSTER, Setup, World};
use capz_json::{items, text};
use capz_sandbox::Process;
use serde_json::{Value, json};

use super::{Server, args_of, assert_had_all_it_needs, file, free_port, program};

const PODS: &str = "/api/v1/namespaces/default/pods";
const NODES: &str = "/api/v1/nodes";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ACCOUNT: &str = "cluster-autoscaler";

async fn world(openshift: bool) -> World {
    let mut flags = vec!["--namespace=".to_owned()];
    flags.extend(openshift.then(capz::install::sync_flag));
    World::with(Setup {
        alone: true,
        openshift,
        flags,
        nodes: true,
        ..Setup::default()
    })
    .await
}

fn impatient_autoscaler() -> Value {
    let spec = json!({"scaleDown": {"enabled": true, "delayAfterAdd": "1s", "unneededTime": "1s"}, "logVerbosity": 4});
    json!({"apiVersion": "autoscaling.openshift.io/v1", "kind": "ClusterAutoscaler", "metadata": {"name": "default"}, "spec": spec})
}

/// Runs what the ClusterAutoscaler's Deployment would. Its Nodes and Pods are in `workload`.
async fn start(world: &World, namespace: &str, workload: &Server) -> Process {
    let management = Server::management(world);
    let path =
        format!("/apis/apps/v1/namespaces/{namespace}/deployments/cluster-autoscaler-default");
    let deployment = management.until(world, &path, Value::is_object).await;
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let [of_groups, of_nodes] = ["groups", "nodes"].map(|name| file(world, name));
    management.sign_in(namespace, ACCOUNT, &of_groups).await;
    workload.sign_in(namespace, ACCOUNT, &of_nodes).await;
    let address = format!("127.0.0.1:{}", free_port());
    let mut program = program("cluster-autoscaler")
        .args(args_of(&deployment))
        .flag("--kubeconfig", of_nodes)
        .flag("--cloud-config", of_groups)
        .flag("--address", &address)
        // A Node that it has once seen busy is otherwise left alone for 5 minutes.
        .flag("--unremovable-node-recheck-timeout", "1s");
    for variable in items(&container["env"]) {
        program = program.env(text(&variable["name"]), text(&variable["value"]));
    }
    let running = world.sandbox.spawn("cluster-autoscaler", program).unwrap();

    let url = format!(
        "http://{address}{}",
        text(&container["livenessProbe"]["httpGet"]["path"])
    );
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let is_alive = async || (http.get(&url).send().await).is_ok_and(|it| it.status() == 200);
    world.until("the autoscaler's probe", is_alive).await;
    running
}

/// A Pod that needs a Node to itself.
async fn add_pending_pod(server: &Server, name: &str) {
    let container = json!({"name": "app", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}], "resources": {"requests": {"cpu": "1"}}});
    let outside_control_plane = json!({"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [outside_control_plane]}}});
    server.create(PODS, &json!({"metadata": {"name": name}, "spec": {"containers": [container], "affinity": affinity}})).await;
    let unschedulable =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    server
        .patch(
            &format!("{PODS}/{name}/status"),
            json!({"status": {"conditions": [unschedulable]}}),
        )
        .await;
}

/// Gives the workload cluster the autoscaler's account and roles, as they are in the management cluster.
async fn copy_rights(world: &World, to: &Server) {
    let from = Server::management(world);
    let own = "/api/v1/namespaces/capz-system/serviceaccounts";
    let bindings = format!("{RBAC}/namespaces/capz-system/rolebindings");
    let (cluster_wide, local) = (
        "capz-cluster-autoscaler",
        "capz-cluster-autoscaler-own-namespace",
    );
    for (collection, name) in [
        ("/api/v1/namespaces", "capz-system"),
        (own, ACCOUNT),
        (&format!("{RBAC}/clusterroles"), cluster_wide),
        (&format!("{RBAC}/clusterroles"), local),
        (&format!("{RBAC}/clusterrolebindings"), cluster_wide),
        (&bindings, local),
    ] {
        let mut object = from
            .until(world, &format!("{collection}/{name}"), Value::is_object)
            .await;
        object["metadata"] = json!({"name": name});
        to.create(collection, &object).await;
    }
}

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn a_machine_deployment_grows_from_zero_and_shrinks() {
    let world = world(false).await;
    let cluster = world
        .self_managed()
        .set("MachineDeployment", WORKERS, json!({"replicas": 0}));
    world.create_self_managed(cluster).await;
    let (management, workload) = (Server::management(&world), Server::workload(&world).await);

    // The management cluster plays the cluster that manages itself, and so has one of its Nodes.
    let of_cluster = json!({"cluster.x-k8s.io/cluster-name": CLUSTER, "cluster.x-k8s.io/cluster-namespace": world.namespace});
    management
        .create(
            NODES,
            &json!({"metadata": {"name": "own", "annotations": of_cluster}}),
        )
        .await;
    world
        .sandbox
        .apply(&[impatient_autoscaler()])
        .await
        .unwrap();
    let target = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment", "name": WORKERS});
    let spec = json!({"minReplicas": 0, "maxReplicas": 3, "scaleTargetRef": target});
    world.apply(json!({"apiVersion": "autoscaling.openshift.io/v1beta1", "kind": "MachineAutoscaler", "metadata": {"name": WORKERS}, "spec": spec})).await;
    world.until_ready("MachineAutoscaler", WORKERS).await;
    copy_rights(&world, &workload).await;
    let running = start(&world, "capz-system", &workload).await;

    add_pending_pod(&workload, "app").await;
    workload
        .until(&world, NODES, |nodes| items(&nodes["items"]).count() == 2)
        .await;
    world.until_machines_ready().await;
    assert_eq!(
        world.get("MachineDeployment", WORKERS).await["spec"]["replicas"],
        1
    );

    workload.delete(&format!("{PODS}/app")).await;
    world
        .until_object("MachineDeployment", WORKERS, |it| {
            it["spec"]["replicas"] == 0
        })
        .await;
    let has_no_worker = async || {
        !world
            .resources()
            .await
            .iter()
            .any(|id| id.contains(WORKERS))
    };
    world.until("the worker to go", has_no_worker).await;
    assert_had_all_it_needs(&world, running.log()).await;
}

/// Registers a Node for each of the Machine API's Machines, as their kubelets would. Returns the names.
async fn register(world: &World, server: &Server, count: usize) -> Vec<String> {
    let poll = async || {
        let machines = world.list("Machine.machine.openshift.io").await;
        let are_built = machines
            .iter()
            .all(|it| it["spec"]["providerID"].is_string());
        (machines.len() == count && are_built).then_some(machines)
    };
    let mut names = Vec::new();
    for machine in world.until_some("the Machines", poll).await {
        let name = text(&machine["metadata"]["name"]);
        let capacity = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
        let status = json!({"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": name}, "spec": {"providerID": machine["spec"]["providerID"]}, "status": status});
        if server.get(&format!("{NODES}/{name}")).await.is_null() {
            server.create(NODES, &node).await;
        }
        names.push(name.to_owned());
    }
    names
}

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn a_machine_api_set_grows_and_shrinks_through_its_mirror() {
    const NAMESPACE: &str = "openshift-machine-api";
    let mut world = world(true).await;
    NAMESPACE.clone_into(&mut world.namespace);
    let example = world.template_with("openshift.yaml", &[("WORKER_MACHINE_COUNT", "0")]);
    let mut example = example.edit("ClusterAutoscaler", "default", impatient_autoscaler());
    example.find("ClusterAutoscaler", "default")["metadata"] = json!({"name": "default"});
    world.sandbox.apply(&example.0).await.unwrap();
    world.until_ready("MachineAutoscaler", WORKERS).await;
    let server = Server::management(&world);
    // The autoscaler does nothing in a cluster without a ready Node.
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    server
        .create(
            NODES,
            &json!({"metadata": {"name": "master"}, "status": ready}),
        )
        .await;
    let running = start(&world, NAMESPACE, &server).await;

    add_pending_pod(&server, "one").await;
    add_pending_pod(&server, "two").await;
    let machines = register(&world, &server, 2).await;

    // Without the mark, the set would remove its newest Machine, which is the last by name among equals.
    let (busy, idle) = (&machines[1], &machines[0]);
    let binding = json!({"metadata": {"name": "one"}, "target": {"kind": "Node", "name": busy}});
    server
        .create(&format!("{PODS}/one/binding"), &binding)
        .await;
    server.delete(&format!("{PODS}/two")).await;
    world.until_gone("Machine.machine.openshift.io", idle).await;
    assert_eq!(register(&world, &server, 1).await, [busy.as_str()]);
    assert!(!world.resources().await.iter().any(|id| id.contains(idle)));
    let carried = world.events("ScaleCarried").await;
    assert!(
        carried
            .iter()
            .any(|it| text(&it["message"]).ends_with("from 2 to 1")),
        "{carried:?}"
    );
    assert_had_all_it_needs(&world, running.log()).await;
}
