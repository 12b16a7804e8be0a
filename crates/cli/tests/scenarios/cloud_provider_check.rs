//! `capz cloud-provider` on files.

use capz::manifests::{Manifests, Variables};
use capz_harness::{Ran, capz_binary};
use tokio::process::Command;

/// Runs in the folder of our templates.
async fn run(version: &str, arguments: &str) -> Ran {
    let mut command = Command::new(capz_binary());
    command.env_clear().env("KUBERNETES_VERSION", version);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../templates"));
    Ran::of(
        command
            .arg("cloud-provider")
            .args(arguments.split_whitespace()),
    )
    .await
}

#[tokio::test]
async fn the_way_out_of_the_in_tree_provider_is_shown_for_people() {
    let ran = run("v1.28.15", "check -f self-managed-in-tree.yaml --to 1.34").await;
    assert_eq!((ran.status, &*ran.stderr), (Some(1), ""));
    insta::assert_snapshot!(ran.stdout);
}

#[tokio::test]
async fn only_a_safe_upgrade_exits_with_zero() {
    for (version, arguments, status, text) in [
        (
            "v1.34.3",
            "-f self-managed.yaml --to v1.36.1",
            0,
            "1.34 to 1.36: safe",
        ),
        ("v1.34.3", "-f self-managed-acr.yaml --to 1.35", 0, "safe"),
        (
            "v1.22.17",
            "-f self-managed-in-tree.yaml --to 1.28",
            0,
            "safe",
        ),
        (
            "v1.23.17",
            "-f self-managed.yaml --from 1.22 --to 1.23",
            1,
            "set external-cloud-volume-plugin: azure",
        ),
        (
            "v1.23.17",
            "-f self-managed.yaml --from 1.22 --to 1.23 --no-in-tree-volumes",
            0,
            "safe",
        ),
        (
            "v1.34.3",
            "-f self-managed.yaml --to 1.37",
            1,
            "Kubernetes 1.37 is unknown",
        ),
        (
            "v1.34.3",
            "-f self-managed.yaml --to 1.33",
            1,
            "cannot go back",
        ),
        (
            "v1.34.3",
            "-f aks.yaml --to 1.35",
            1,
            "no Cluster with an AzureCluster",
        ),
        (
            "v1.34.3",
            "-f self-managed.yaml --to latest",
            2,
            "give a Kubernetes version",
        ),
        (
            "v1.34.3",
            "-f self-managed.yaml --to 1.35 --installed disks",
            2,
            "disk-driver",
        ),
        (
            "v1.34.3",
            "-f self-managed.yaml --to 1.35 -- example",
            2,
            "cannot be used with",
        ),
        ("v1.34.3", "--to 1.35", 2, "required"),
    ] {
        let ran = run(version, &format!("check {arguments}")).await;
        let output = ran.stdout + &ran.stderr;
        assert_eq!(ran.status, Some(status), "{arguments}: {output}");
        assert!(output.contains(text), "{arguments}: {output}");
    }
}

#[tokio::test]
async fn the_manifests_can_be_read_before_they_are_delivered() {
    let printed = run("v1.34.3", "manifests -f self-managed.yaml --windows")
        .await
        .text();
    let manifests = Manifests::parse("printed", &printed, Variables::default()).unwrap();
    let count = |kind| {
        manifests
            .documents
            .iter()
            .filter(|found| found.kind() == kind)
            .count()
    };
    assert_eq!(
        ["Deployment", "DaemonSet", "CSIDriver", "StorageClass"].map(count),
        [3, 6, 2, 2]
    );
}
