//! What `check` finds.

use capz_addons::Component;
use capz_addons::check::Verdict;

use super::*;

#[test]
fn to_1_23_without_changes_needs_the_disk_driver_first() {
    let report = TestCluster::in_tree(22).check(23);
    assert_eq!(report.verdict, Verdict::Unsafe);
    assert_eq!(breaks(&report), ["1.23 DriverMissing"]);
    assert!(report.breaks[0].message.contains("disk.csi.azure.com"));
    assert_eq!(titles(&report), ["Install disk-driver", "Upgrade to 1.23"]);
    assert_eq!(report.steps[0].edits[0].changes[0].name, LABEL);

    let installed = Question {
        installed: [Component::DiskDriver].into(),
        ..to(23)
    };
    assert_eq!(
        TestCluster::in_tree(22)
            .check_with(None, &installed)
            .verdict,
        Verdict::Safe
    );
    let labelled = TestCluster::in_tree(22).labelled().check(23);
    assert_eq!(labelled.verdict, Verdict::Safe);
    assert!(labelled.warnings[0].contains("must run before the version changes"));
}

#[test]
fn with_disk_migration_off_it_is_safe_until_1_25() {
    let cluster = TestCluster::in_tree(22).gates(&VOLUME_HANDLERS, "CSIMigrationAzureDisk=false");
    let report = cluster.check(23);
    assert_eq!(
        (report.verdict, titles(&report)),
        (Verdict::Safe, vec!["Upgrade to 1.23"])
    );

    let report = cluster.check(25);
    assert_eq!(
        breaks(&report),
        [
            "1.24 DriverMissing",
            "1.25 DriverMissing",
            "1.25 GateLocked"
        ]
    );
    assert_eq!(
        titles(&report),
        [
            "Upgrade to 1.23",
            "Install file-driver",
            "Upgrade to 1.24",
            "Install disk-driver",
            "Prepare the control plane for 1.25",
            "Prepare the workers for 1.25",
            "Upgrade to 1.25",
        ]
    );
}

/// Each gate is GA in that minor, and can still be false.
#[test]
fn going_external_keeps_the_volume_plugin_while_a_migration_is_off() {
    for (minor, gate) in [(24, "CSIMigrationAzureDisk"), (26, "CSIMigrationAzureFile")] {
        let cluster = TestCluster::in_tree(minor).labelled();
        let cluster = cluster.gates(&VOLUME_HANDLERS, &format!("{gate}=false"));
        let external = Question {
            external: true,
            ..to(minor)
        };
        let report = cluster.check_with(None, &external);
        let edits = report.steps.iter().flat_map(|step| &step.edits);
        let changes = edits.flat_map(|edit| &edit.changes);
        let plugin = changes.filter(|change| change.name == "external-cloud-volume-plugin");
        let values = Vec::from_iter(plugin.map(|change| change.value.as_deref()));
        assert_eq!(values, [Some("azure")], "1.{minor}");
    }
}

#[test]
fn a_leftover_volume_plugin_is_harmless_from_1_32() {
    let cluster = TestCluster::external(32).labelled();
    let cluster = cluster.flag(&[CONTROLLER], "external-cloud-volume-plugin", "azure");
    assert_eq!(breaks(&cluster.check(33)), [""; 0]);
}

#[test]
fn the_gate_must_be_off_on_the_kubelets_too() {
    let cluster = TestCluster::in_tree(22).labelled().gates(
        &[CONTROLLER, INIT_KUBELET, JOIN_KUBELET],
        "CSIMigrationAzureDisk=false",
    );
    let report = cluster.check(23);
    assert_eq!(breaks(&report), ["1.23 MigrationUneven"]);
    assert_eq!(report.breaks[0].objects, ["KubeadmConfigTemplate fern"]);
    assert_eq!(
        report.steps[0].edits[0].changes[0].value.as_deref(),
        Some("CSIMigrationAzureDisk=false")
    );
}

#[test]
fn going_external_at_the_same_time_needs_the_volume_plugin() {
    let running_1_22 = Question {
        from: "1.22".parse().ok(),
        ..to(23)
    };
    let cluster = TestCluster::external(23).labelled();
    let report = cluster.check_with(None, &running_1_22);
    assert_eq!(breaks(&report), ["1.23 VolumePluginMissing"]);
    let changes = &report.steps[0].edits[0].changes;
    let changes = Vec::from_iter(
        changes
            .iter()
            .map(|change| (&*change.name, change.value.as_deref())),
    );
    assert_eq!(
        changes,
        [
            ("external-cloud-volume-plugin", Some("azure")),
            ("cloud-config", Some(AZURE_JSON))
        ]
    );

    let without_volumes = Question {
        no_in_tree_volumes: true,
        ..running_1_22.clone()
    };
    assert_eq!(
        cluster.check_with(None, &without_volumes).verdict,
        Verdict::Safe
    );
    let fixed = cluster.flag(&[CONTROLLER], "external-cloud-volume-plugin", "azure");
    assert_eq!(fixed.check_with(None, &running_1_22).verdict, Verdict::Safe);
}

#[test]
fn each_removal_breaks_its_version_and_not_the_one_before() {
    let gate = |minor, code, gates| (minor, code, &VOLUME_HANDLERS[..], "feature-gates", gates);
    for (minor, code, places, flag, value) in [
        gate(25, "GateLocked", "CSIMigrationAzureDisk=false"),
        gate(25, "GateLocked", "CSIMigration=false"),
        gate(26, "GateLocked", "KubeletCredentialProviders=false"),
        gate(27, "GateLocked", "CSIMigrationAzureFile=false"),
        gate(27, "GateRemoved", "CSIMigrationAzureDisk=true"),
        gate(27, "GateRemoved", "Other=true, CSIMigration=true"),
        gate(28, "GateRemoved", "KubeletCredentialProviders=true"),
        (
            29,
            "ProviderDisabled",
            &[CONTROLLER],
            "cloud-provider",
            "azure",
        ),
        (
            29,
            "ProviderDisabled",
            &[API_SERVER],
            "cloud-provider",
            "azure",
        ),
        (29, "ProviderDisabled", &[WORKER], "cloud-provider", "azure"),
        gate(30, "GateRemoved", "CSIMigrationAzureFile=true"),
        (
            30,
            "FlagRemoved",
            &KUBELETS,
            "azure-container-registry-config",
            AZURE_JSON,
        ),
        (31, "ProviderRefused", &[WORKER], "cloud-provider", "gce"),
        gate(31, "GateRemoved", "InTreePluginAzureDiskUnregister=true"),
        gate(31, "GateRemoved", "InTreePluginAzureFileUnregister=true"),
        gate(31, "GateLocked", "DisableCloudProviders=false"),
        gate(
            31,
            "GateLocked",
            "DisableKubeletCloudCredentialProviders=false",
        ),
        gate(33, "GateRemoved", "DisableCloudProviders=true"),
        gate(
            33,
            "GateRemoved",
            "DisableKubeletCloudCredentialProviders=true",
        ),
        (
            33,
            "FlagRemoved",
            &[API_SERVER],
            "cloud-provider",
            "external",
        ),
        (33, "FlagRemoved", &[API_SERVER], "cloud-config", AZURE_JSON),
        (34, "FlagRemoved", &KUBELETS, "cloud-config", AZURE_JSON),
    ] {
        let mut cluster = TestCluster::external(minor - 2)
            .labelled()
            .flag(places, flag, value);
        if minor < 29 {
            cluster = cluster.flag(&[CONTROLLER], "external-cloud-volume-plugin", "azure");
        }
        for cluster in [cluster.clone(), cluster.in_v1beta2()] {
            assert_eq!(breaks(&cluster.check(minor - 1)), [""; 0], "{flag}={value}");
            assert_eq!(
                breaks(&cluster.check(minor)),
                [format!("1.{minor} {code}")],
                "{flag}={value}"
            );
        }
    }
}

#[test]
fn the_provider_and_its_volume_plugin_can_be_kept_until_1_30() {
    let kept = TestCluster::in_tree(28)
        .labelled()
        .gates(&EVERYWHERE, "DisableCloudProviders=false");
    let plugin =
        TestCluster::external(28).flag(&[CONTROLLER], "external-cloud-volume-plugin", "azure");
    for (cluster, expected) in [(kept, "1.30 ProviderRemoved"), (plugin, "1.30 FlagRemoved")] {
        assert_eq!(cluster.check(29).verdict, Verdict::Safe);
        assert_eq!(breaks(&cluster.check(30)), [expected]);
    }
}

#[test]
fn azure_file_volumes_need_their_driver_from_1_24() {
    let cluster = TestCluster::in_tree(23)
        .labelled()
        .option("file-driver", "disabled");
    let report = cluster.check(24);
    assert_eq!(breaks(&report), ["1.24 DriverMissing"]);
    let change = &report.steps[0].edits[0].changes[0];
    assert!(change.name.ends_with("/file-driver") && change.value.is_none());
}

#[test]
fn private_registries_are_pointed_out_when_the_kubelets_login_ends() {
    let warns = |cluster: &TestCluster, minor| {
        (cluster.check(minor).warnings.iter()).any(|text| text.contains("credential provider"))
    };
    let cluster = TestCluster::in_tree(27);
    assert!(!warns(&cluster, 28) && warns(&cluster, 29));
    let kept = cluster
        .clone()
        .gates(&KUBELETS, "DisableKubeletCloudCredentialProviders=false");
    assert!(!warns(&kept, 29) && warns(&kept, 30));
    assert!(!warns(
        &cluster.flag(&KUBELETS, "image-credential-provider-config", "/etc/x"),
        30
    ));
    assert!(!warns(&TestCluster::external(33), 34));
}

#[test]
fn what_cannot_be_checked_is_never_safe() {
    let unknown = |report: Report| {
        assert_eq!(report.verdict, Verdict::Unknown);
        report.unknown.join("\n")
    };
    assert!(unknown(TestCluster::external(35).check(37)).contains("Kubernetes 1.37 is unknown"));
    assert!(
        unknown(TestCluster::external(38).check(u32::MAX)).contains("Kubernetes 1.38 is unknown")
    );
    assert!(unknown(TestCluster::in_tree(19).check(21)).contains("Kubernetes 1.19 is unknown"));
    assert!(
        unknown(
            TestCluster::external(33)
                .option("registry", "a b")
                .check(34)
        )
        .contains("/registry")
    );
    let mut cluster = TestCluster::external(33);
    cluster.0.pop();
    assert!(unknown(cluster.check(34)).contains("KubeadmConfigTemplate fern was not found"));
    cluster.0[0]["spec"]["controlPlaneRef"]["kind"] = json!("RKE2ControlPlane");
    assert!(unknown(cluster.check(34)).contains("not set up by kubeadm"));
    // A known break makes the verdict unsafe even if the target version is unknown.
    assert_eq!(TestCluster::in_tree(28).check(40).verdict, Verdict::Unsafe);

    let cluster = TestCluster::external(33);
    assert!(
        check::check(&cluster.0[0], &cluster.objects(), None, &to(32))
            .unwrap_err()
            .contains("cannot go back")
    );
}

#[test]
fn a_topology_is_checked_through_the_templates_of_its_class() {
    let mut cluster = TestCluster::in_tree(28);
    let named = |kind| json!({"ref": {"kind": kind, "name": "fern"}});
    cluster.0[0]["spec"] = json!({"topology": {"class": "fern", "version": "v1.28.3", "workers": {"machineDeployments": [{"class": "small", "name": "a"}]}}});
    cluster.0[1]["kind"] = json!("KubeadmControlPlaneTemplate");
    cluster.0[1]["spec"] = json!({"template": {"spec": cluster.0[1]["spec"]}});
    assert!(cluster.check(29).unknown[0].contains("ClusterClass was not found"));

    cluster.0[2]["kind"] = json!("ClusterClass");
    cluster.0[2]["spec"] = json!({
        "infrastructure": named("AzureClusterTemplate"),
        "controlPlane": named("KubeadmControlPlaneTemplate"),
        "workers": {"machineDeployments": [{"class": "small", "template": {"bootstrap": named("KubeadmConfigTemplate")}}]},
        "patches": [{"name": "hook", "external": {}}],
    });
    assert_eq!(check::clusters(&cluster.objects()).count(), 1);
    let report = cluster.check(29);
    assert_eq!(
        report.breaks[0].objects,
        [
            "KubeadmControlPlaneTemplate fern",
            "KubeadmConfigTemplate fern"
        ]
    );
    assert!(report.unknown[0].contains("patch hook"));
}

#[test]
fn a_running_cluster_needs_drivers_only_for_its_volumes_and_on_every_node() {
    let check =
        |objects: &[Value]| TestCluster::in_tree(22).check_with(Some(&workload(objects)), &to(24));
    let mut objects = vec![node("a", "linux", false), node("b", "linux", false)];
    assert_eq!(check(&objects).verdict, Verdict::Safe);

    objects.push(json!({"kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": {"azureDisk": {}}}));
    assert!(
        check(&objects).breaks[0]
            .message
            .ends_with("is not installed; this affects PersistentVolume data")
    );

    let registered = |node| json!({"kind": "CSINode", "metadata": {"name": node}, "spec": {"drivers": [{"name": "disk.csi.azure.com"}]}});
    objects.extend([
        running("DaemonSet", "csi-azuredisk-node", "x"),
        registered("a"),
    ]);
    let report = check(&objects);
    assert!(
        report.breaks[0]
            .message
            .contains("has not registered on b;")
    );
    assert!(
        report.steps[0].edits.is_empty(),
        "the driver is someone else's"
    );
    objects.push(registered("b"));
    assert_eq!(check(&objects).verdict, Verdict::Safe);

    for user in [
        json!({"kind": "StorageClass", "metadata": {"name": "shared"}, "provisioner": "kubernetes.io/azure-file"}),
        json!({"kind": "Pod", "metadata": {"name": "inline"}, "spec": {"volumes": [{"azureFile": {}}]}}),
    ] {
        assert_eq!(
            breaks(&check(&[&objects[..], &[user]].concat())),
            ["1.24 DriverMissing"]
        );
    }
}

#[test]
fn a_running_external_cluster_needs_a_node_manager() {
    let pinned = json!({"kind": "PersistentVolume", "metadata": {"name": "old"}, "spec": {"nodeAffinity": {"key": "failure-domain.beta.kubernetes.io/zone"}}});
    let report = TestCluster::external(33).check_with(
        Some(&workload(&[node("a", "linux", true), pinned])),
        &to(34),
    );
    assert_eq!(breaks(&report), ["1.34 NodeManagerMissing"]);
    assert!(report.warnings[0].contains("no cloud controller runs"));
    assert!(report.warnings[1].contains("beta-topology-labels=true"));

    let offline = TestCluster::external(33).check(34);
    assert_eq!(offline.verdict, Verdict::Safe);
    assert!(offline.warnings[0].contains("new Nodes never become usable"));
}

#[test]
fn a_cloud_controller_beside_the_in_tree_one_is_pointed_out() {
    let theirs = workload(&[running("Deployment", "cloud-controller-manager", "x")]);
    let report = TestCluster::in_tree(26).check_with(Some(&theirs), &to(27));
    assert!(report.warnings[0].contains("a second cloud controller"));
}
