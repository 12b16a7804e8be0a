//! The sandbox that all scenarios of a test program share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use capz::manifests::{Manifests, Substitution, Variables};
use capz_api::features::Gates;
use capz_sandbox::{ClusterApi, Options, Program, Sandbox, WorkloadApi};
use tokio::sync::OnceCell;

/// The clusters of a subscription whose ID has this prefix get a real API server.
const WITH_NODES: &str = "40de5000";

pub async fn sandbox() -> Arc<Sandbox> {
    static SANDBOX: OnceCell<Arc<Sandbox>> = OnceCell::const_new();
    SANDBOX
        .get_or_init(|| start("shared", false, None))
        .await
        .clone()
}

pub(crate) async fn start(name: &str, openshift: bool, stored: Option<&str>) -> Arc<Sandbox> {
    let _ = capz_runtime::serve::crypto().install_default();
    let mut options = Options::new(folder(name));
    if let Some(state) = stored {
        let simulator = options.dir.join("simulator");
        std::fs::create_dir_all(&simulator).unwrap();
        std::fs::write(simulator.join("state.jsonl"), state).unwrap();
    }
    options.install = match openshift {
        true => capz::install::for_openshift_sandbox(),
        false => capz::install::objects(false),
    };
    options.manager = Some(manager().flag("--controllers", "none"));
    // The real core counts only the Nodes that it can see.
    options.workload_api =
        WorkloadApi::Where(Arc::new(|id| has_real_core() || id.contains(WITH_NODES)));
    options.cluster_api = real_core();
    options.openshift = openshift;
    Arc::new(Sandbox::start(options).await.unwrap())
}

/// `CAPZ_TEST_MANAGER` names another binary than this build's, such as a release.
pub fn manager() -> Program {
    let gates = Gates::permissive().to_string();
    Program::new(std::env::var_os("CAPZ_TEST_MANAGER").unwrap_or_else(|| capz_binary().into()))
        .args(["manager"])
        .flag("--feature-gates", gates)
        // The simulator has no limits, and tests compare with it many times a second.
        .env("CAPZ_REQUEST_SHARE", "unlimited")
}

pub(crate) fn new_subscription(with_nodes: bool) -> String {
    let id = uuid::Uuid::new_v4().to_string();
    let start = if with_nodes { WITH_NODES } else { "00000000" };
    format!("{start}{}", &id[start.len()..])
}

pub fn has_real_core() -> bool {
    std::env::var_os("CAPZ_CLUSTER_API").is_some()
}

fn real_core() -> Option<ClusterApi> {
    let dir = PathBuf::from(std::env::var_os("CAPZ_CLUSTER_API")?);
    let release = ClusterApi::in_folder(&dir, |file| {
        let mut variables = Variables::from_environment().filling(Substitution::Always);
        variables.extend([("CLUSTER_TOPOLOGY", "true")]);
        let read = Manifests::read(&[file.to_owned()], variables);
        read.map(|read| {
            read.documents
                .into_iter()
                .map(|found| found.object)
                .collect()
        })
    });
    Some(release.unwrap())
}

/// The folder for a sandbox of this run. It is kept for its logs until the next run starts.
pub fn folder(name: &str) -> PathBuf {
    let program = std::env::current_exe().unwrap();
    // Cargo appends a hash to the name, as in `scenarios-b06cdbb656c23c31`.
    let program = program
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .split('-')
        .next()
        .unwrap();
    let runs = profile_dir()
        .with_file_name("tmp")
        .join("sandboxes")
        .join(program);
    for run in runs.read_dir().into_iter().flatten().flatten() {
        if !Path::new("/proc").join(run.file_name()).exists() {
            let _ = std::fs::remove_dir_all(run.path());
        }
    }
    runs.join(std::process::id().to_string()).join(name)
}

/// The `capz` command that was built with the running test program.
pub fn capz_binary() -> PathBuf {
    profile_dir().join("capz")
}

/// The folder of the running test program's profile, such as `target/debug`. Cargo tells such paths
/// at compile time only to the test programs, not to this library.
fn profile_dir() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let found = program.ancestors().find(|dir| dir.join("capz").is_file());
    found
        .expect("the test program must run from Cargo's target folder")
        .to_owned()
}
