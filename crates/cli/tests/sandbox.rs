//! `capz sandbox up` as a person runs it.

#![cfg(feature = "sandbox")]
#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use capz_harness::{capz_binary, folder, patience};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

fn up(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(capz_binary());
    command.args(["sandbox", "up", "--dir"]).arg(dir).args(args);
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

/// Returns once it has printed the command for the management cluster.
async fn running(dir: &Path, args: &[&str]) -> Child {
    let mut sandbox = up(dir, args).spawn().unwrap();
    let mut lines = BufReader::new(sandbox.stdout.as_mut().unwrap()).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        if line.contains("kubectl") {
            return sandbox;
        }
    }
    panic!("{}", errors(&sandbox.wait_with_output().await.unwrap()));
}

fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(patience(), waiting).await.expect(what);
}

/// The ID and name of each child of a process.
fn children(parent: &Child) -> Vec<(u32, String)> {
    let child = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let (start, rest) = stat.rsplit_once(") ")?;
        let (pid, name) = start.split_once(" (")?;
        let is_child = rest.split(' ').nth(1)?.parse().ok() == parent.id();
        is_child.then(|| (pid.parse().unwrap(), name.to_owned()))
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(child)
        .collect()
}

async fn until_ended(processes: &[(u32, String)]) {
    // A zombie process has no `exe` link.
    let runs = |(pid, _): &(u32, String)| PathBuf::from(format!("/proc/{pid}/exe")).exists();
    until("the children to end", || !processes.iter().any(runs)).await;
}

fn kill(pid: u32) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
}

fn writes(dir: &Path) -> usize {
    let log = std::fs::read_to_string(dir.join("azure-requests.jsonl")).unwrap();
    let is_write = |line: &&str| {
        let exchange: serde_json::Value = serde_json::from_str(line).unwrap();
        ["PUT", "PATCH", "DELETE"].contains(&exchange["method"].as_str().unwrap())
    };
    log.lines().filter(is_write).count()
}

#[tokio::test]
async fn the_example_becomes_ready_and_is_resumed_after_sigkill() {
    let dir = folder("example");
    let mut sandbox = running(&dir, &[]).await;
    assert_eq!(writes(&dir), 4);

    let manager = || std::fs::read_to_string(dir.join("manager.pid")).unwrap();
    let first = manager();
    kill(first.trim().parse().unwrap());
    until("another manager", || manager() != first).await;

    let processes = children(&sandbox);
    assert_eq!(processes.len(), 5, "{processes:?}");
    sandbox.kill().await.unwrap();
    until_ended(&processes).await;

    let resumed = up(&dir, &["--once"]).output().await.unwrap();
    assert!(resumed.status.success(), "{}", errors(&resumed));
    let commands = String::from_utf8(resumed.stdout).unwrap();
    assert!(
        commands.contains("kubeconfigs/default/example.kubeconfig"),
        "{commands}"
    );
    assert_eq!(writes(&dir), 4);
}

/// This runs beside the test above, so two sandboxes are up at once.
#[tokio::test]
async fn a_child_that_dies_ends_the_sandbox_and_names_its_log() {
    let dir = folder("dying");
    let sandbox = running(&dir, &["--no-manager"]).await;
    let second = up(&dir, &["--no-manager"]).output().await.unwrap();
    assert_eq!(second.status.code(), Some(1));
    assert!(
        errors(&second).contains("another sandbox is running"),
        "{}",
        errors(&second)
    );

    let processes = children(&sandbox);
    kill(processes.iter().find(|(_, name)| name == "etcd").unwrap().0);
    let ended = sandbox.wait_with_output().await.unwrap();
    assert_eq!(ended.status.code(), Some(1));
    assert!(
        errors(&ended).contains("logs/etcd.log"),
        "{}",
        errors(&ended)
    );
    until_ended(&processes).await;
}

#[tokio::test]
async fn a_wrong_manifest_is_refused_before_anything_starts() {
    let files = tempfile::tempdir().unwrap();
    let (dir, file) = (
        files.path().join("sandbox"),
        files.path().join("wrong.yaml"),
    );
    let text = include_str!("../../../templates/aks.yaml").replace("mode: User", "mode: user");
    let line = text
        .lines()
        .position(|line| line.contains("mode: user"))
        .unwrap()
        + 1;
    std::fs::write(&file, text).unwrap();

    let refused = up(&dir, &["-f", file.to_str().unwrap()])
        .output()
        .await
        .unwrap();
    assert_eq!(refused.status.code(), Some(1));
    for part in [&format!("wrong.yaml:{line}"), "spec.mode", "User"] {
        assert!(errors(&refused).contains(part), "{}", errors(&refused));
    }
    assert!(!dir.join("kubeconfig").exists());
}

#[tokio::test]
async fn a_cluster_of_a_class_is_refused_without_the_real_core() {
    let files = tempfile::tempdir().unwrap();
    let (dir, file) = (
        files.path().join("sandbox"),
        files.path().join("classy.yaml"),
    );
    let cluster = serde_json::json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "a"},
        "spec": {"topology": {"classRef": {"name": "b"}, "version": "v1.34.3"}},
    });
    std::fs::write(&file, cluster.to_string()).unwrap();
    let refused = up(&dir, &["-f", file.to_str().unwrap()])
        .output()
        .await
        .unwrap();
    assert_eq!(refused.status.code(), Some(1));
    for part in ["spec.topology", "--cluster-api"] {
        assert!(errors(&refused).contains(part), "{}", errors(&refused));
    }
}

/// With strict Nodes, it becomes ready only if the cloud provider is delivered.
#[tokio::test]
async fn once_waits_for_every_machine_of_a_self_managed_cluster() {
    let example = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../templates/self-managed.yaml"
    );
    let mut command = up(
        &folder("self-managed"),
        &["-f", example, "--once", "--strict-nodes"],
    );
    command
        .env("CONTROL_PLANE_MACHINE_COUNT", "3")
        .env("AZURE_SSH_PUBLIC_KEY_B64", capz_harness::kubeadm::SSH_KEY);
    let output = command.output().await.unwrap();
    let progress = errors(&output);
    assert!(output.status.success(), "{progress}");
    let is_ready_machine =
        |line: &&str| line.contains("  Machine default/") && line.ends_with(": Ready");
    assert_eq!(
        progress.lines().filter(is_ready_machine).count(),
        5,
        "{progress}"
    );
    let commands = String::from_utf8(output.stdout).unwrap();
    assert!(
        commands.contains("kubeconfigs/default/example.kubeconfig"),
        "{commands}"
    );
}

#[tokio::test]
async fn another_program_is_the_manager_and_has_its_rights_once_there_is_a_kubeconfig() {
    let (dir, elsewhere) = (folder("other-manager"), folder("other-program"));
    let program = elsewhere.join("capz");
    let flags = [
        "--empty",
        "--no-progress",
        "--manager",
        program.to_str().unwrap(),
    ];
    let refused = up(&dir, &flags).output().await.unwrap();
    assert!(errors(&refused).contains("--manager <FILE>': there is no such file"));

    std::fs::create_dir_all(&elsewhere).unwrap();
    std::os::unix::fs::symlink(capz_binary(), &program).unwrap();
    let _sandbox = up(&dir, &flags).spawn().unwrap();
    let kubeconfig = dir.join("kubeconfig");
    until("the kubeconfig", || kubeconfig.exists()).await;
    let _ = capz_runtime::serve::crypto().install_default();
    let client = capz_runtime::connect(Some(&kubeconfig)).await.unwrap();
    let roles = kube::Api::<k8s_openapi::api::rbac::v1::ClusterRole>::all(client);
    let role = roles.get("capz-manager-role").await.unwrap();
    assert_ne!(role.rules.unwrap_or_default(), []);

    let pid = std::fs::read_to_string(dir.join("manager.pid")).unwrap();
    let command = std::fs::read_to_string(format!("/proc/{}/cmdline", pid.trim())).unwrap();
    assert_eq!(command.split('\0').next(), program.to_str());
    let environment = std::fs::read_to_string(format!("/proc/{}/environ", pid.trim())).unwrap();
    assert!(
        environment
            .split('\0')
            .any(|pair| pair == "CAPZ_SANDBOX=true")
    );
}

#[tokio::test]
async fn without_progress_the_files_are_applied_and_any_well_formed_size_is_offered() {
    let (dir, example) = (
        folder("no-progress"),
        "/../../templates/self-managed-pool.yaml",
    );
    let example = format!("{}{example}", env!("CARGO_MANIFEST_DIR"));
    let mut command = up(
        &dir,
        &["-f", &example, "--no-progress", "--workload-api=none"],
    );
    command
        .env("AZURE_CONTROL_PLANE_MACHINE_TYPE", "Standard_A4_v2")
        .env("AZURE_NODE_MACHINE_TYPE", "Standard_E20ads_v6")
        .env("AZURE_SSH_PUBLIC_KEY_B64", capz_harness::kubeadm::SSH_KEY);
    let _sandbox = command.spawn().unwrap();
    let is_sent = |size: &str| {
        let log = std::fs::read_to_string(dir.join("azure-requests.jsonl")).unwrap_or_default();
        log.lines()
            .any(|line| line.contains("\"PUT\"") && line.contains(size))
    };
    for size in ["Standard_A4_v2", "Standard_E20ads_v6"] {
        until(size, || is_sent(size)).await;
    }

    // A size that is set later, as with kubectl.
    let _ = capz_runtime::serve::crypto().install_default();
    let client = capz_runtime::connect(Some(&dir.join("kubeconfig")))
        .await
        .unwrap();
    let resource = capz_api::infrastructure::Kind::MachinePool.api_resource();
    let pools =
        kube::Api::<kube::api::DynamicObject>::namespaced_with(client, "default", &resource);
    let patch = serde_json::json!({"spec": {"template": {"vmSize": "Standard_L8s_v3"}}});
    let (params, patch) = (Default::default(), kube::api::Patch::Merge(patch));
    pools
        .patch("example-workers", &params, &patch)
        .await
        .unwrap();
    until("the later size", || is_sent("Standard_L8s_v3")).await;
}

#[tokio::test]
async fn the_openshift_example_becomes_ready_and_can_be_applied_again_on_resuming() {
    let (dir, timeout) = (
        folder("openshift"),
        format!("--timeout={}s", patience().as_secs()),
    );
    let example = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../templates/openshift.yaml"
    );
    for files in [&[][..], &["-f", example]] {
        let mut command = up(
            &dir,
            &["--openshift", "--once", "--workload-api=none", &timeout],
        );
        let output = command
            .args(files)
            .env_remove("AZURE_SUBSCRIPTION_ID")
            .output()
            .await
            .unwrap();
        let said = errors(&output);
        assert!(
            output.status.success() && !said.contains("subscription"),
            "{said}"
        );
        assert!(
            said.contains("AzureCluster openshift-cluster-api/example: Ready"),
            "{said}"
        );
    }
}
