//! Autoscaling on plain Kubernetes. The last step turns the cluster into an OpenShift with its own
//! operator.

use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::limits::{READY, limits, limits_of};
use crate::support::samples::CLUSTER;
use crate::support::*;

const NAMESPACE: &str = "default";
const OWN_LIMITS: Kind = LIMITS.within(NAMESPACE);
const RUNNING: Kind = DEPLOYMENT.within("capz-system");
const NAME: &str = "cluster-autoscaler-default";
const BINDING: Kind = Kind::new(
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding",
    "",
);

#[tokio::test]
async fn autoscaling_needs_no_machine_api() {
    let world = World::new("plain", false).await;
    world
        .sandbox
        .apply(&samples::cluster(NAMESPACE))
        .await
        .unwrap();
    world.restart();
    the_spec_becomes_a_deployment(&world.admin()).await;
    a_gpu_limit_that_no_label_can_match_is_pointed_out(&world.admin()).await;
    the_autoscaler_may_read_the_infrastructure_of_every_group(&world).await;
    every_kind_of_group_gets_limits(&world).await;
    let policies = world.admin().list(BINDING, "capz").await;
    assert!(
        policies
            .iter()
            .all(|policy| name(policy).starts_with("capz-one-"))
    );
    openshifts_own_operator_is_left_in_charge(&world).await;
    world.stop().await;
}

fn args(deployment: &Value) -> Vec<&str> {
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array();
    args.into_iter().flatten().map(text).collect()
}

async fn the_spec_becomes_a_deployment(admin: &Actor) {
    let reason = async |name, reason| {
        admin
            .until_reason(CLUSTER_AUTOSCALER, name, "Ready", reason)
            .await
    };
    // The autoscaler would remove the machines of any other cluster that it saw.
    let node = Kind::new("v1", "Node", "");
    admin
        .create(CLUSTER_AUTOSCALER, "default", json!({}))
        .await
        .unwrap();
    reason("default", "NotSelfManaged").await;
    admin.create(node, "one", json!({})).await.unwrap();
    let owner = json!({"cluster.x-k8s.io/cluster-name": CLUSTER, "cluster.x-k8s.io/cluster-namespace": NAMESPACE});
    admin
        .patch(node, "one", json!({"metadata": {"annotations": owner}}))
        .await
        .unwrap();

    let spec = json!({
        "startupTaints": ["a", "$(b)"], "maxPodGracePeriod": 60, "maxNodeProvisionTime": "20m", "podPriorityThreshold": -5,
        "resourceLimits": {
            "maxNodesTotal": 24, "cores": {"min": 8, "max": 128}, "memory": {"min": 4, "max": 256},
            "gpus": [{"type": "nvidia-t4", "min": 0, "max": 4}],
        },
        "scaleDown": {
            "enabled": true, "delayAfterAdd": "1m", "delayAfterDelete": "2m", "delayAfterFailure": "3m",
            "unneededTime": "4m", "utilizationThreshold": "0.4", "cordonNodeBeforeTerminating": "Disabled",
        },
        "scaleUp": {"newPodScaleUpDelay": "10s"},
        "balanceSimilarNodeGroups": false, "ignoreDaemonsetsUtilization": true, "skipNodesWithLocalStorage": false,
        "balancingIgnoredLabels": ["rack"], "logVerbosity": 4, "expanders": ["Priority", "LeastWaste"],
    });
    admin
        .patch(CLUSTER_AUTOSCALER, "default", json!({"spec": spec}))
        .await
        .unwrap();
    reason("default", "Progressing").await;
    let expected = "--logtostderr --record-duplicated-events --cloud-provider=clusterapi --namespace=capz-system
        --leader-elect-lease-duration=137s --leader-elect-renew-deadline=107s --leader-elect-retry-period=26s
        --max-bulk-soft-taint-count=0 --kube-api-content-type=application/json
        --node-group-auto-discovery=clusterapi:namespace=default,clusterName=larch-7k2qp
        --startup-taint=a --startup-taint=$$(b) --max-graceful-termination-sec=60 --max-node-provision-time=20m
        --expendable-pods-priority-cutoff=-5 --max-nodes-total=24 --cores-total=8:128 --memory-total=4:256
        --gpu-total=nvidia-t4:0:4 --scale-down-enabled=true --scale-down-delay-after-add=1m
        --scale-down-delay-after-delete=2m --scale-down-delay-after-failure=3m --scale-down-unneeded-time=4m
        --scale-down-utilization-threshold=0.4 --cordon-node-before-terminating=false --new-pod-scale-up-delay=10s
        --balance-similar-node-groups=false --balancing-ignore-label=topology.disk.csi.azure.com/zone
        --balancing-ignore-label=agentpool --balancing-ignore-label=kubernetes.azure.com/agentpool
        --ignore-daemonsets-utilization=true --skip-nodes-with-local-storage=false --balancing-ignore-label=rack
        --v=4 --expander=priority,least-waste --enforce-node-group-min-size=false";
    let expected: Vec<_> = expected.split_whitespace().collect();
    assert_eq!(args(&admin.get(RUNNING, NAME).await), expected);

    let drift = json!({"spec": {"template": {"spec": {"containers": [{"name": "cluster-autoscaler", "image": "other"}]}}}});
    admin.patch(RUNNING, NAME, drift).await.unwrap();
    let running = admin
        .until(RUNNING, NAME, |found| args(found) == expected)
        .await;
    let counts = json!({"observedGeneration": running["metadata"]["generation"], "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    admin.patch_status(RUNNING, NAME, counts).await;
    reason("default", "ClusterAutoscalerReady").await;

    let probe = &running["spec"]["template"]["spec"]["containers"][0]["livenessProbe"];
    assert_eq!(probe["httpGet"]["path"], "/health-check");

    let wrong = json!({"scaleDown": {"unneededTime": "1d", "utilizationThreshold": "1.5"}, "resourceLimits": {"cores": {"min": 200}}});
    admin
        .patch(CLUSTER_AUTOSCALER, "default", json!({"spec": wrong}))
        .await
        .unwrap();
    let message = reason("default", "FailedValidation").await;
    for field in [
        "scaleDown.unneededTime",
        "scaleDown.utilizationThreshold",
        "resourceLimits.cores.min",
    ] {
        assert!(message.contains(&format!("spec.{field}: ")), "{message}");
    }
    assert_eq!(args(&admin.get(RUNNING, NAME).await), expected);
    admin
        .create(CLUSTER_AUTOSCALER, "other", json!({}))
        .await
        .unwrap();
    assert!(
        reason("other", "FailedValidation")
            .await
            .starts_with("metadata.name")
    );
}

async fn a_gpu_limit_that_no_label_can_match_is_pointed_out(admin: &Actor) {
    let gpus =
        ["nvidia-t4", "nvidia.com/gpu"].map(|type_| json!({"type": type_, "min": 0, "max": 1}));
    let spec =
        json!({"spec": {"scaleDown": null, "resourceLimits": {"cores": null, "gpus": gpus}}});
    admin
        .patch(CLUSTER_AUTOSCALER, "default", spec)
        .await
        .unwrap();
    let message = admin
        .until_reason(CLUSTER_AUTOSCALER, "default", "Ready", "Progressing")
        .await;
    assert!(
        message.contains("gpus[1].type") && !message.contains("gpus[0]"),
        "{message}"
    );
    let has_event = async || {
        let events = admin
            .api(EVENT.within(""))
            .list(&Default::default())
            .await
            .unwrap();
        let events = json!(events.items).to_string();
        events
            .contains("IneffectiveLimit")
            .then_some(())
            .ok_or(events)
    };
    until(has_event).await;
}

async fn the_autoscaler_may_read_the_infrastructure_of_every_group(world: &World) {
    let reviews = world.admin().api(Kind::new(
        "authorization.k8s.io/v1",
        "SubjectAccessReview",
        "",
    ));
    for resource in [
        "azuremachinetemplates",
        "azuremachinepools",
        "azuremanagedmachinepools",
        "azureasomanagedmachinepools",
    ] {
        let attributes = json!({"group": "infrastructure.cluster.x-k8s.io", "resource": resource, "verb": "watch"});
        let spec = json!({"user": "system:serviceaccount:capz-system:cluster-autoscaler", "resourceAttributes": attributes});
        let review = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let answer = reviews.create(&Default::default(), &review).await.unwrap();
        assert_eq!(answer.data["status"]["allowed"], true, "{resource}");
    }
}

async fn every_kind_of_group_gets_limits(world: &World) {
    let admin = world.admin();
    let reason = async |name, reason| admin.until_reason(OWN_LIMITS, name, "Ready", reason).await;
    let templates = TEMPLATE.within(NAMESPACE);
    let template =
        json!({"spec": {"template": {"spec": {"vmSize": "Standard_D2s_v5", "osDisk": {}}}}});
    admin.create(templates, "size", template).await.unwrap();
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AzureMachineTemplate", "name": "size"});
    let machine = json!({"clusterName": CLUSTER, "bootstrap": {"dataSecretName": "data"}, "infrastructureRef": reference});
    let kinds = ["MachineDeployment", "MachineSet", "MachinePool"]
        .map(|kind| Kind::new("cluster.x-k8s.io/v1beta2", kind, NAMESPACE));
    let names = ["a", "b", "c"];
    for (kind, name) in kinds.into_iter().zip(names) {
        let mut group =
            json!({"spec": {"clusterName": CLUSTER, "replicas": 0, "template": {"spec": machine}}});
        if kind.kind != "MachinePool" {
            group["spec"]["selector"] = json!({});
        }
        admin.create(kind, "workers", group).await.unwrap();
        admin
            .create(OWN_LIMITS, name, limits(kind.reference("workers"), 0, 12))
            .await
            .unwrap();
        reason(name, "CapacityUnknown").await;
    }
    admin
        .patch_status(
            templates,
            "size",
            json!({"capacity": {"cpu": 2, "memory": "8Gi"}}),
        )
        .await;
    let expected = ["cluster.x-k8s.io:max=12", "cluster.x-k8s.io:min=0"];
    for (kind, name) in kinds.into_iter().zip(names) {
        reason(name, READY).await;
        assert_eq!(limits_of(&admin.get(kind, "workers").await), expected);
    }
    admin
        .create(OWN_LIMITS, "d", limits(MAPI_SET.reference("other"), 0, 1))
        .await
        .unwrap();
    assert!(
        reason("d", "FailedValidation")
            .await
            .starts_with("spec.scaleTargetRef.apiVersion")
    );

    // The policy reads a cache, so a duplicate may be admitted. It must not change or remove the
    // limits.
    admin
        .delete(
            BINDING,
            "capz-one-machineautoscaler",
            DeleteParams::default(),
        )
        .await;
    until(async || {
        admin
            .create(
                OWN_LIMITS,
                "second",
                limits(kinds[0].reference("workers"), 1, 2),
            )
            .await
    })
    .await;
    assert!(
        reason("second", "DuplicateTarget")
            .await
            .contains("default/a was created first")
    );
    admin
        .delete(OWN_LIMITS, "second", DeleteParams::default())
        .await;
    admin.until(OWN_LIMITS, "second", Value::is_null).await;
    assert_eq!(limits_of(&admin.get(kinds[0], "workers").await), expected);
}

async fn openshifts_own_operator_is_left_in_charge(world: &World) {
    let admin = world.admin();
    let crd = |group: &str, version: &str, kind: &str, scope: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions =
            json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions});
        Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "")
            .object(&format!("{plural}.{group}"), json!({"spec": spec}))
    };
    let labels = json!({"app": "operator"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "operator", "image": "operator"}]}});
    let operator = json!({"spec": {"selector": {"matchLabels": labels}, "template": pod}});
    let objects = [
        crd("machine.openshift.io", "v1beta1", "Machine", "Namespaced"),
        crd(
            "machine.openshift.io",
            "v1beta1",
            "MachineSet",
            "Namespaced",
        ),
        crd("config.openshift.io", "v1", "FeatureGate", "Cluster"),
        DEPLOYMENT.object("cluster-autoscaler-operator", operator),
    ];
    world.sandbox.apply(&objects).await.unwrap();
    admin
        .until_reason(CLUSTER_AUTOSCALER, "default", "Ready", "StandingDown")
        .await;
    admin
        .until_reason(OWN_LIMITS, "a", "Ready", "StandingDown")
        .await;

    // We keep running the sync until OpenShift's feature gate enables its own.
    let guard = "capz-mirrors.machinesets.cluster.x-k8s.io";
    admin.until(BINDING, guard, Value::is_object).await;
    let gates =
        json!({"status": {"featureGates": [{"enabled": [{"name": "MachineAPIMigrationAzure"}]}]}});
    admin
        .create(
            Kind::new("config.openshift.io/v1", "FeatureGate", ""),
            "cluster",
            gates,
        )
        .await
        .unwrap();
    admin.until(BINDING, guard, Value::is_null).await;
}
