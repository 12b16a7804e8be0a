use super::*;

const OLDER: &str = "cluster.x-k8s.io/v1beta1";
const NEWER: &str = "cluster.x-k8s.io/v1beta2";

fn to(api_version: &str, object: &Value) -> Result<Value, String> {
    convert(object.clone(), api_version, &|_, _| Some("v7".to_owned()))
}

fn object(api_version: &str, kind: &str, spec: &Value, status: &Value) -> Value {
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": { "namespace": "team", "name": "demo" },
        "spec": spec,
        "status": status,
    })
}

fn assert_both_ways(older: &Value, newer: &Value) {
    assert_eq!(&to(NEWER, older).unwrap(), newer);
    assert_eq!(&to(OLDER, newer).unwrap(), older);
}

#[test]
fn a_cluster_converts_both_ways() {
    let older = object(
        OLDER,
        "Cluster",
        &json!({ "infrastructureRef": {
            "apiVersion": "example.test/v7", "kind": "Site", "name": "a", "namespace": "team",
        }}),
        &json!({
            "infrastructureReady": true,
            "failureDomains": { "2": {}, "1": { "controlPlane": true } },
            "conditions": [{ "type": "Ready" }],
            "v1beta2": { "conditions": [{ "type": "Available" }] },
        }),
    );
    let newer = object(
        NEWER,
        "Cluster",
        &json!({ "infrastructureRef": { "apiGroup": "example.test", "kind": "Site", "name": "a" } }),
        &json!({
            "initialization": { "infrastructureProvisioned": true },
            "failureDomains": [{ "name": "1", "controlPlane": true }, { "name": "2" }],
            "conditions": [{ "type": "Available" }],
            "deprecated": { "v1beta1": { "conditions": [{ "type": "Ready" }] } },
        }),
    );
    assert_both_ways(&older, &newer);
}

#[test]
fn a_machine_pool_converts_both_ways() {
    let older = object(
        OLDER,
        "MachinePool",
        &json!({ "minReadySeconds": 5, "template": { "spec": { "nodeDrainTimeout": "1m30s" } } }),
        &json!({ "readyReplicas": 1, "v1beta2": { "readyReplicas": 2 } }),
    );
    let newer = object(
        NEWER,
        "MachinePool",
        &json!({ "template": { "spec": {
            "minReadySeconds": 5, "deletion": { "nodeDrainTimeoutSeconds": 90 },
        }}}),
        &json!({ "readyReplicas": 2, "deprecated": { "v1beta1": { "readyReplicas": 1 } } }),
    );
    assert_both_ways(&older, &newer);
}

#[test]
fn empty_values_are_dropped_unless_they_mean_something() {
    let kept = json!({
        "metadata": { "labels": { "flag": "" } },
        "spec": { "bootstrap": { "dataSecretName": "" } },
    });
    let mut template = kept.clone();
    let empty = json!({ "metadata": { "annotations": {} }, "spec": { "version": "" } });
    capz_json::merge(&mut template, &empty);
    let spec = json!({ "failureDomains": [], "template": template });

    let newer = to(NEWER, &object(OLDER, "MachinePool", &spec, &json!({}))).unwrap();
    assert_eq!(newer["spec"], json!({ "template": kept }));
}

#[test]
fn a_malformed_duration_is_refused_by_name() {
    let spec = json!({ "template": { "spec": { "nodeDrainTimeout": "soon" } } });
    let problem = to(NEWER, &object(OLDER, "MachinePool", &spec, &json!({}))).unwrap_err();
    assert!(
        problem.starts_with("spec.template.spec.nodeDrainTimeout: \"soon\""),
        "{problem}"
    );
}

#[test]
fn the_control_planes_one_timeout_becomes_two() {
    let of = |version: &str, config: Value| {
        let api_version = format!("controlplane.cluster.x-k8s.io/{version}");
        json!({ "apiVersion": api_version, "kind": "KubeadmControlPlane", "spec": { "kubeadmConfigSpec": config } })
    };
    let server = json!({ "apiServer": { "timeoutForControlPlane": "15m0s" } });
    let older = of("v1beta1", json!({ "clusterConfiguration": server }));
    let section = json!({ "timeouts": { "controlPlaneComponentHealthCheckSeconds": 900 } });
    let newer = of(
        "v1beta2",
        json!({ "initConfiguration": section, "joinConfiguration": section }),
    );
    for (from, into) in [(&older, &newer), (&newer, &older)] {
        assert_eq!(
            &to(into["apiVersion"].as_str().unwrap(), from).unwrap(),
            into
        );
    }
}
