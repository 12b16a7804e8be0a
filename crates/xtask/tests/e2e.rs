//! `cargo xtask e2e`, as far as it gets without a kubelet.

#![expect(clippy::unwrap_used, reason = "test code")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use capz_sandbox::{Options, Sandbox};
use tokio::process::Command;

async fn refusal(kubeconfig: &Path, release: &Path, flags: &[&str]) -> String {
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask.arg("e2e").arg("--kubeconfig").arg(kubeconfig);
    xtask.arg("--cluster-api").arg(release).args(flags);
    // Should a refusal be missing, this ends the run before anything is built.
    let output = xtask.arg("--image=absent.tar").output().await.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// Its clusterctl tells a version, and does nothing else.
fn release() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for part in ["core", "bootstrap", "control-plane"] {
        fs::write(dir.path().join(format!("{part}-components.yaml")), "").unwrap();
    }
    fs::write(dir.path().join("metadata.yaml"), "").unwrap();
    let clusterctl = dir.path().join("clusterctl");
    fs::write(&clusterctl, "#!/bin/sh\necho v1.13.0\n").unwrap();
    fs::set_permissions(clusterctl, fs::Permissions::from_mode(0o755)).unwrap();
    dir
}

#[tokio::test]
async fn bad_input_and_a_cluster_in_use_are_refused() {
    let (release, dir) = (release(), tempfile::tempdir().unwrap());
    let (release, kubeconfig) = (release.path(), dir.path().join("kubeconfig"));

    let said = refusal(&kubeconfig, dir.path(), &[]).await;
    assert!(
        said.contains("--cluster-api") && said.contains("has no clusterctl"),
        "{said}"
    );
    let broken = dir.path().join("broken");
    fs::write(&broken, "users: hunter2").unwrap();
    let said = refusal(&broken, release, &[]).await;
    assert!(
        said.contains("--kubeconfig") && !said.contains("hunter2"),
        "{said}"
    );

    let _sandbox = Sandbox::start(Options::new(dir.path())).await.unwrap();
    let said = refusal(&kubeconfig, release, &[]).await;
    assert!(
        said.contains("not a kind cluster; say with --load"),
        "{said}"
    );
    let said = refusal(&kubeconfig, release, &["--load=true"]).await;
    assert!(
        said.contains("cluster.x-k8s.io, so it may be in use"),
        "{said}"
    );
}
