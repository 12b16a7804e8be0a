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
    // If an expected refusal is missing, the absent image ends the run before anything is built.
    let output = xtask.arg("--image=absent.tar").output().await.unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// A fake Cluster API release, whose clusterctl only prints a version.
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

    let stderr = refusal(&kubeconfig, dir.path(), &[]).await;
    assert!(
        stderr.contains("--cluster-api") && stderr.contains("has no clusterctl"),
        "{stderr}"
    );
    let broken = dir.path().join("broken");
    fs::write(&broken, "users: hunter2").unwrap();
    let stderr = refusal(&broken, release, &[]).await;
    assert!(
        stderr.contains("--kubeconfig") && !stderr.contains("hunter2"),
        "{stderr}"
    );

    let _sandbox = Sandbox::start(Options::new(dir.path())).await.unwrap();
    let stderr = refusal(&kubeconfig, release, &[]).await;
    assert!(
        stderr.contains("not a kind cluster; say with --load"),
        "{stderr}"
    );
    let stderr = refusal(&kubeconfig, release, &["--load=true"]).await;
    assert!(
        stderr.contains("cluster.x-k8s.io, so it may be in use"),
        "{stderr}"
    );
}
