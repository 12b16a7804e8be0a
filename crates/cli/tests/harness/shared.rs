//! The sandbox that all scenarios of a test program share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use capz::manifests::{Manifests, Variables};
use capz_api::features::Gates;
use capz_sandbox::{ClusterApi, Options, Program, Sandbox, WorkloadApi};
use tokio::sync::OnceCell;

pub(crate) const CAPZ: &str = env!("CARGO_BIN_EXE_capz");
/// How the ID of a subscription begins whose clusters get a real API server.
const WITH_NODES: &str = "40de5000";

pub(crate) async fn sandbox() -> Arc<Sandbox> {
    static SANDBOX: OnceCell<Arc<Sandbox>> = OnceCell::const_new();
    SANDBOX
        .get_or_init(|| start("shared", false, None))
        .await
        .clone()
}

pub(super) async fn start(name: &str, openshift: bool, stored: Option<&str>) -> Arc<Sandbox> {
    let _ = capz_runtime::serve::crypto().install_default();
    let mut options = Options::new(folder(name));
    if let Some(state) = stored {
        let simulator = options.dir.join("simulator");
        std::fs::create_dir_all(&simulator).unwrap();
        std::fs::write(simulator.join("state.jsonl"), state).unwrap();
    }
    options.install = capz::install::objects(false);
    options.manager = Some(manager().flag("--controllers", "none"));
    options.workload_api = WorkloadApi::Where(Arc::new(|id| id.contains(WITH_NODES)));
    options.cluster_api = real_core();
    options.openshift = openshift;
    Arc::new(Sandbox::start(options).await.unwrap())
}

/// `CAPZ_TEST_MANAGER` names another binary than this build's, such as a release.
pub(crate) fn manager() -> Program {
    let gates = Gates::permissive().to_string();
    Program::new(std::env::var_os("CAPZ_TEST_MANAGER").unwrap_or(CAPZ.into()))
        .args(["manager"])
        .flag("--feature-gates", gates)
}

pub(super) fn new_subscription(with_nodes: bool) -> String {
    let id = uuid::Uuid::new_v4().to_string();
    let start = if with_nodes { WITH_NODES } else { "00000000" };
    format!("{start}{}", &id[start.len()..])
}

pub(crate) fn has_real_core() -> bool {
    std::env::var_os("CAPZ_CLUSTER_API").is_some()
}

fn real_core() -> Option<ClusterApi> {
    let dir = PathBuf::from(std::env::var_os("CAPZ_CLUSTER_API")?);
    let release = ClusterApi::in_folder(&dir, |file| {
        let mut variables = Variables::from_environment();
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

/// Where a sandbox of this run lives. Folders outlast a run, for their logs, until the next begins.
pub(crate) fn folder(name: &str) -> PathBuf {
    let runs = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("sandboxes")
        .join(env!("CARGO_CRATE_NAME"));
    for run in runs.read_dir().into_iter().flatten().flatten() {
        if !Path::new("/proc").join(run.file_name()).exists() {
            let _ = std::fs::remove_dir_all(run.path());
        }
    }
    runs.join(std::process::id().to_string()).join(name)
}
