//! Upstream's templates, and the cloud provider that they leave to the user.

use capz_harness::cloud_provider::labelled;
use capz_harness::{CLUSTER, Ran, World, capz_binary};
use serde_json::json;
use tokio::process::Command;

use crate::reference;

fn all_at(cloud_provider: &str) -> [String; 10] {
    [
        &format!("cloud-controller-manager {cloud_provider}"),
        "csi-azuredisk-controller v1.34.5",
        "csi-azurefile-controller v1.35.7",
        &format!("cloud-node-manager {cloud_provider}"),
        "csi-azuredisk-node v1.34.5",
        "csi-azurefile-node v1.35.7",
        "disk.csi.azure.com CSIDriver",
        "file.csi.azure.com CSIDriver",
        "azurefile-csi StorageClass",
        "managed-csi StorageClass",
    ]
    .map(str::to_owned)
}

#[tokio::test]
async fn the_default_template_with_the_label_gets_all_components_and_their_upgrades() {
    let world = World::with_nodes().await;
    let variables = [
        ("KUBERNETES_VERSION", "v1.33.5"),
        ("WORKER_MACHINE_COUNT", "1"),
    ];
    let cluster =
        crate::upstream_template(&world, "cluster-template.yaml", &variables).with_strict_nodes();
    world
        .create_self_managed(cluster.edit("Cluster", CLUSTER, labelled("managed")))
        .await;
    world.until_cloud_provider("Installed", "v1.33.12").await;
    let guest = world.guest().await;
    assert_eq!(guest.delivered().await, all_at("v1.33.12"));
    let controller = guest.get("Deployment", "cloud-controller-manager").await;
    let flags = controller["spec"]["template"]["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap();
    for flag in [
        "--cluster-name=fern",
        "--cluster-cidr=192.168.0.0/16",
        "--allocate-node-cidrs=true",
    ] {
        assert!(flags.contains(&json!(flag)), "{flag}");
    }

    world.upgrade_machines("v1.34.3").await;
    world.until_cloud_provider("Installed", "v1.34.9").await;
    assert_eq!(guest.delivered().await, all_at("v1.34.9"));
    world
        .until("the taints to go", async || {
            world.waiting_nodes().await.is_empty()
        })
        .await;
    world.delete_cluster(CLUSTER).await;
}

#[tokio::test]
async fn each_kubeadm_template_can_be_upgraded() {
    let flavours = "aad azure-bastion dual-stack ephemeral flatcar ipv6 machinepool nvidia-gpu private windows";
    let mut inputs = Vec::from_iter(
        flavours
            .split(' ')
            .map(|flavour| format!("cluster-template-{flavour}.yaml")),
    );
    inputs.extend(
        [
            "cluster-template.yaml",
            "cluster-template-topology.yaml cluster-template-clusterclass.yaml",
        ]
        .map(str::to_owned),
    );
    for files in inputs {
        let mut command = Command::new(capz_binary());
        command.env_clear().current_dir(reference("templates"));
        command.args("cloud-provider check --to 1.36 --env-file example.env -f".split(' '));
        let text = Ran::of(command.args(files.split(' '))).await.text();
        assert!(text.contains("1.34 to 1.36: safe"), "{files}: {text}");
    }
}
