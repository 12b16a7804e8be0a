//! What `capz manifests` writes for clusterctl, and the flags that a patched Deployment may have.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

use std::process::Command;

use serde_json::Value;

fn capz(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_capz"))
        .args(args)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_command_the_image_and_the_provider_have_one_version() {
    let printed = capz(&["--version"]);
    let version = format!("v{}", printed.split_whitespace().nth(1).unwrap());
    let dir = tempfile::tempdir().unwrap();
    capz(&[
        "manifests",
        "--architecture=arm64",
        "--repository",
        dir.path().to_str().unwrap(),
    ]);
    let release = dir.path().join("infrastructure-azure").join(&version);
    let components =
        std::fs::read_to_string(release.join("infrastructure-components.yaml")).unwrap();
    assert!(components.contains(&format!("localhost/capz-rs:{version}")));
    assert!(components.contains("kubernetes.io/arch: arm64"));

    // Without this, Go's proxy lists the tag as `v2.2.0+incompatible`, which names no release.
    let module = include_str!("../../../go.mod");
    let major = version.split('.').next().unwrap();
    assert!(
        module.trim_end().ends_with(&format!("/{major}")),
        "{module}"
    );
}

/// The flags of CAPZ 1.26, including klog's. With --help after them, they are checked and nothing runs.
#[test]
fn every_flag_of_upstreams_manager_is_accepted() {
    let flags = "
        --add_dir_header --alsologtostderr --api-call-timeout=2s --azurecluster-concurrency=5
        --azuremachine-concurrency=5 --azuremachinepool-concurrency=5
        --azuremachinepoolmachine-concurrency=5 --bootstrap-config-gvk=a --debouncing-timer=10s
        --diagnostics-address=0 --disable-controllers-or-webhooks=DisableASOSecretController
        --enable-tracing=false --feature-gates=MachinePool=true --health-addr=[::]:9440
        --insecure-diagnostics=true --kubeconfig=a --leader-elect --leader-elect-lease-duration=15s
        --leader-elect-renew-deadline=10s --leader-elect-retry-period=2s --leader-election-id=ns/name
        --leader-election-namespace=ns --log_backtrace_at=:0 --log_dir=/tmp --log_file=/tmp/log
        --log_file_max_size=1800 --logtostderr=true --namespace=a --one_output
        --profiler-address=localhost:6060 --reconcile-timeout=90m --reconciler-requeue=15s
        --service-reconcile-timeout=12s --skip_headers --skip_log_headers=false --stderrthreshold=2
        --sync-period=10m --tls-cipher-suites=a,b --tls-min-version=VersionTLS12 --v=2 --vmodule=a=1
        --watch-filter=a --webhook-cert-dir=/tmp --webhook-port=9443 --help";
    let args = Vec::from_iter(["manager"].into_iter().chain(flags.split_whitespace()));
    assert!(capz(&args).contains("Usage: capz manager"));
}

#[test]
fn settings_reach_the_deployment_as_text_and_two_replicas_get_a_budget() {
    let dir = tempfile::tempdir().unwrap();
    let (settings, repository) = (
        dir.path().join("settings.yaml"),
        dir.path().to_str().unwrap(),
    );
    let part = "apiVersion: apps/v1
kind: Deployment
metadata: {name: capz-controller-manager}
spec: {template: {spec: {containers: [{name: manager, args: [FLAG], env: [{name: A, value: 'a${B}'}]}]}}}";
    std::fs::write(&settings, part.replace("FLAG", "--watch-filter=red")).unwrap();
    let flags = ["manifests", "--settings", settings.to_str().unwrap()];
    let has_budget = |text: &str| text.contains("kind: PodDisruptionBudget");
    let one = capz(&flags);
    assert!(one.contains("--watch-filter=red") && one.contains("a${B}") && !has_budget(&one));

    capz(&[&flags[..], &["--replicas=2", "--repository", repository]].concat());
    let file = concat!(
        "infrastructure-azure/v",
        env!("CARGO_PKG_VERSION"),
        "/infrastructure-components.yaml"
    );
    let two = std::fs::read_to_string(dir.path().join(file)).unwrap();
    assert!(two.contains("a$${B}") && two.contains("replicas: 2") && has_budget(&two));

    for (wrong, mode) in [
        ("--watch-filtre", None),
        ("--controllers=aks", Some("--openshift")),
        ("--webhook-port=9443", Some("--openshift")),
    ] {
        std::fs::write(&settings, part.replace("FLAG", wrong)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_capz"));
        let refused = command.args(flags).args(mode).output().unwrap();
        let message = String::from_utf8(refused.stderr).unwrap();
        assert!(
            refused.stdout.is_empty() && message.contains(wrong),
            "{message}"
        );
    }
}

fn objects(args: &[&str]) -> Vec<Value> {
    let text = capz(args);
    let documents = text.split("\n---\n");
    documents
        .map(|it| serde_saphyr::from_str(it).unwrap())
        .collect()
}

#[test]
fn the_install_for_openshift_has_nothing_that_openshift_has_or_refuses() {
    let objects = objects(&["manifests", "--openshift"]);
    let openshifts = [
        "capz-base-manager-role",
        "capz-manager-role",
        "capz-manager-rolebinding",
        "capi-controllers",
    ];
    for object in &objects {
        let (kind, metadata) = (object["kind"].as_str().unwrap(), &object["metadata"]);
        assert!(
            !kind.contains("Webhook") && kind != "CustomResourceDefinition",
            "{kind}"
        );
        assert!(
            openshifts.iter().all(|name| metadata["name"] != *name),
            "{metadata}"
        );
        if metadata["namespace"]
            .as_str()
            .is_some_and(|it| it != "capz-system")
        {
            assert!(
                kind.starts_with("Role") && metadata["name"] == "capz-machine-sync",
                "{metadata}"
            );
        }
        for word in [
            "cert-manager",
            "runAsUser",
            "runAsGroup",
            "fsGroup",
            "aggregate-to",
            "clusterctl",
        ] {
            assert!(!object.to_string().contains(word), "{word} in {metadata}");
        }
        assert!(
            kind != "ClusterRole" || !object.to_string().contains("\"secrets\""),
            "{metadata}"
        );
    }
    let deployment = objects
        .iter()
        .find(|it| it["kind"] == "Deployment")
        .unwrap();
    let template = &deployment["spec"]["template"];
    assert_eq!(
        template["metadata"]["annotations"]["openshift.io/required-scc"],
        "restricted-v2"
    );
    let args = template["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap();
    assert!(
        args.contains(&"--controllers=autoscaling".into()),
        "{args:?}"
    );
}

/// No Cluster owns their objects, and clusterctl takes such objects only if their CRD says so.
#[test]
fn the_autoscaling_kinds_are_labelled_to_move() {
    let mut crds = objects(&["manifests", "--service-operator=external"]);
    crds.retain(|it| it["spec"]["group"] == "autoscaling.openshift.io");
    assert_eq!(crds.len(), 2);
    for key in [
        "clusterctl.cluster.x-k8s.io",
        "clusterctl.cluster.x-k8s.io/move",
    ] {
        assert!(
            crds.iter().all(|crd| crd["metadata"]["labels"][key] == ""),
            "{key}"
        );
    }
}
