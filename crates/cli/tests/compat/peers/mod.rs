//! The real programs that work beside us, run with the arguments, roles and `azure.json` that we give them.
//!
//! `CAPZ_PEERS` names a folder with the programs. See "Real programs" in docs/development.md.

mod autoscaler;
mod cloud_controller;
mod csi;
mod disk_driver;
mod server;

use std::path::{Path, PathBuf};

use capz_harness::{CLUSTER, World};
use capz_json::{items, text};
use capz_sandbox::Program;
use serde_json::Value;

use self::server::Server;

const SYSTEM: &str = "kube-system";

/// One of the programs. Their defaults lead to a metadata address, so there must be no way to one.
fn program(name: &str) -> Program {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        routes.lines().count() <= 1,
        "run these tests in a network namespace that has only loopback"
    );
    let folder = std::env::var_os("CAPZ_PEERS").expect("CAPZ_PEERS must name the programs' folder");
    Program::new(Path::new(&folder).join(name))
}

/// The arguments of a Deployment's first container. Of two flags of one name, the later counts.
fn args_of(deployment: &Value) -> Vec<String> {
    let args = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
    args.map(|arg| text(arg).to_owned()).collect()
}

fn free_port() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

fn file(world: &World, name: &str) -> PathBuf {
    (world.sandbox.dir()).join(format!("{}-{name}", world.namespace))
}

/// A controller as it was delivered to the workload cluster, with a kubeconfig of its ServiceAccount.
async fn delivered(world: &World, workload: &Server, name: &str) -> (Vec<String>, PathBuf) {
    let path = format!("/apis/apps/v1/namespaces/{SYSTEM}/deployments/{name}");
    let deployment = workload.until(world, &path, Value::is_object).await;
    let account = text(&deployment["spec"]["template"]["spec"]["serviceAccountName"]);
    let kubeconfig = file(world, &format!("{name}.kubeconfig"));
    workload.sign_in(SYSTEM, account, &kubeconfig).await;
    (args_of(&deployment), kubeconfig)
}

/// The control plane's `azure.json`, changed only in that it reads no instance metadata.
async fn azure_json(world: &World) -> PathBuf {
    let name = format!("{CLUSTER}-control-plane-azure-json");
    let content = world
        .secret(&name, "control-plane-azure.json")
        .await
        .unwrap();
    let mut config: Value = serde_json::from_str(&content).unwrap();
    config["useInstanceMetadata"] = false.into();
    let path = file(world, "azure.json");
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

/// Fails if a program was refused something by Kubernetes, or asked the simulator for what it lacks.
async fn assert_had_all_it_needs(world: &World, log: &Path) {
    let log = std::fs::read_to_string(log).unwrap();
    let refused = Vec::from_iter(log.lines().filter(|line| line.contains("is forbidden")));
    assert_eq!(refused, [""; 0]);
    let requests = world.requests(world.filter()).await;
    let unknown = requests.iter().filter(|request| request.status == 501);
    assert_eq!(Vec::from_iter(unknown.map(|it| &*it.url)), [""; 0]);
}
